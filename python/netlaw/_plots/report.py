"""One web page that needs no other file, and runs nothing."""

import base64
import io
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from netlaw._files.write import atomically, check_page
from netlaw._plots.run import plot
from netlaw._result import Result

_ROWS = 2000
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


def write_report(result: Result, path: str | PathLike[str], truth: Any) -> None:
    check_page(Path(path))
    picture, wiring = io.BytesIO(), getattr(result, "wiring", None)
    plot(result, truth, Figure).savefig(picture, format="png", dpi=130)
    page = _PAGE.format(
        title=type(result).__name__,
        text=result.html(_ROWS),
        picture=base64.b64encode(picture.getvalue()).decode(),
        more="" if wiring is None else f"<h2>Links</h2>{wiring.html(_ROWS)}",
    )
    with atomically(Path(path)) as draft:
        draft.write_text(page, encoding="utf-8")
