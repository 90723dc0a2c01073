"""Gives each kind of thing its panels."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from netlaw._plots.panels import Panel
from netlaw._series import Series
from netlaw._wiring import Wiring

_WIDTH, _HEIGHT = 3.9, 3.0  # Of a panel, in inches.


def _rows(thing: Any, truth: Any) -> list[list[Panel]]:
    # Each kind's module loads its verb, so only the one that is needed is imported.
    if isinstance(thing, Series):
        from netlaw._plots.series import series_panels

        return series_panels(thing)
    if isinstance(thing, Wiring):
        from netlaw._plots.wiring import wiring_panels

        return wiring_panels(thing, truth)
    if hasattr(thing, "study"):
        from netlaw._plots.spread import spread_panels

        return spread_panels(thing)
    if hasattr(thing, "kernels"):
        from netlaw._plots.flock import flock_panels

        return flock_panels(thing)
    from netlaw._plots.law import law_panels

    return law_panels(thing) + ([] if thing.wiring is None else _rows(thing.wiring, truth))


def plot(thing: Any, truth: Any, new_figure: Callable[..., Figure] | None = None) -> Figure:
    """On a figure of pyplot's, so that it can be shown, unless `new_figure` makes another."""
    if new_figure is None:
        from matplotlib.pyplot import figure as new_figure  # type: ignore[assignment]
    assert new_figure is not None
    rows = _rows(thing, truth)
    figure = new_figure(figsize=(_WIDTH * max(3, *map(len, rows)), _HEIGHT * len(rows)), layout="constrained")
    for row, strip in zip(rows, figure.subfigures(len(rows), squeeze=False)[:, 0], strict=True):
        for draw, axes in zip(row, strip.subplots(1, len(row), squeeze=False)[0], strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes)
            axes.title.set_fontsize("medium")
            if axes.get_legend_handles_labels()[0]:
                axes.legend(edgecolor="none", fontsize="small")
    return figure
