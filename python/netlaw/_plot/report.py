"""One web page that needs no other file, and runs nothing."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from netlaw._io.atomic import writing
from netlaw._plot.panels import Panel, figure_of

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin: 1.4em 0 0.3em }
p { margin: 0.3em 0; max-width: 55em; overflow-wrap: anywhere }
pre { background: #f4f5f7; padding: 0.8em; white-space: pre-wrap; overflow-wrap: anywhere }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
table { display: block; overflow: auto; max-height: 30em; margin: 1em 0 }
th, td { text-align: right; padding: 0.15em 0.8em; border-bottom: 1px solid #e3e3e3 }
th { position: sticky; top: 0; background: #fff }
</style>
"""


def paragraphs(sentences: Sequence[str]) -> str:
    return "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)


def picture(rows: list[list[Panel]]) -> str:
    image = io.BytesIO()
    figure_of(rows, shown=False).savefig(image, format="png", dpi=130)
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="The result beside its record" src="data:image/png;base64,{data}">'


def write_page(title: str, sections: Mapping[str, str], path: Path) -> None:
    """Sections are HTML by heading. Empty ones are left out."""
    body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items() if content)
    with writing(path) as file:
        file.write(f"{_HEAD}<title>netlaw: {title}</title>\n<h1>{title}</h1>\n{body}\n</html>\n".encode())
