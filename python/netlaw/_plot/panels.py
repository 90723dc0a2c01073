"""What all pictures share."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

type Panel = Callable[[Axes], None]
RECORD, FORMULA, NETWORK = "0.25", "C0", "C1"  # Colours.
_WIDTH, _HEIGHT = 3.9, 3.0  # Of a panel, in inches.


def literal(name: Any, longest: int = 24) -> str:
    """A user's name as text, which Matplotlib would typeset between dollar signs, or hide after an underscore."""
    if len(text := str(name)) > longest:
        text = text[: longest // 2] + "\N{HORIZONTAL ELLIPSIS}" + text[1 - longest // 2 :]
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def time_label(unit: str) -> str:
    return f"time ({literal(unit)})" if unit else "time"


def figure_of(rows: list[list[Panel]], *, shown: bool = True) -> Figure:
    """On a figure of pyplot's if it may be `shown`, and else on one that pyplot never holds."""
    new_figure: Callable[..., Figure] = Figure
    if shown:
        from matplotlib import pyplot

        new_figure = pyplot.figure
    figure = new_figure(figsize=(_WIDTH * max(3, *map(len, rows)), _HEIGHT * len(rows)), layout="constrained")
    for row, strip in zip(rows, figure.subfigures(len(rows), squeeze=False)[:, 0], strict=True):
        for draw, axes in zip(row, strip.subplots(1, len(row), squeeze=False)[0], strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes)
            axes.title.set_fontsize("medium")
            if axes.get_legend_handles_labels()[0]:
                axes.legend(edgecolor="none", fontsize="small")
    return figure
