"""One web page that needs no other file, and runs nothing."""

import base64
import io
from pathlib import Path

from netlaw._io.atomic import writing
from netlaw._plot.panels import Panel, figure_of

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>netlaw: {title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }}
pre {{ background: #f4f5f7; padding: 0.8em; overflow-wrap: anywhere }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
table {{ display: block; overflow: auto; max-height: 30em; margin: 1em 0 }}
th, td {{ text-align: right; padding: 0.15em 0.8em; border-bottom: 1px solid #e3e3e3 }}
th {{ position: sticky; top: 0; background: #fff }}
</style>
<h1>{title}</h1>
{text}
<img alt="The result beside its record" src="data:image/png;base64,{picture}">
{more}
</html>
"""


def write_report(title: str, text: str, rows: list[list[Panel]], more: str, path: Path) -> None:
    picture = io.BytesIO()
    figure_of(rows, shown=False).savefig(picture, format="png", dpi=130)
    page = _PAGE.format(title=title, text=text, picture=base64.b64encode(picture.getvalue()).decode(), more=more)
    with writing(path) as file:
        file.write(page.encode())
