"""A series: some traces, and all nodes as an image."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from netlaw._plots.panels import Panel, literal
from netlaw._series import Series

_TRACES, _SAMPLES, _PIXELS, _VARIABLES = 6, 2000, 1000, 6


def series_panels(series: Series) -> list[list[Panel]]:
    return [
        [partial(draw, series, v) for draw in (_traces, _image)] for v in range(min(len(series.variables), _VARIABLES))
    ]


def _traces(series: Series, v: int, axes: Axes) -> None:
    nodes = np.unique(np.linspace(0, series.size - 1, _TRACES).astype(int))
    x = np.ma.masked_invalid(series.runs[0][:_SAMPLES, nodes, v].astype(float))
    x, spacing = x - x.mean(0), float(np.ma.filled(np.ma.ptp(x, 0), 0).max()) or 1.0
    axes.plot(series.times[0][:_SAMPLES], x - spacing * np.arange(len(nodes)), linewidth=0.7)
    axes.set_yticks(-spacing * np.arange(len(nodes)), [literal(series.nodes[k] if series.nodes else k) for k in nodes])
    part = ", at the start" * (len(series.runs) > 1 or len(series.runs[0]) > _SAMPLES)
    axes.set(xlabel="time", ylabel="node", title=f"{series.variables[v]}{part}; traces are {spacing:.3g} apart")


def _image(series: Series, v: int, axes: Axes) -> None:
    run, times = series.runs[0], series.times[0]
    rows = np.searchsorted(times, np.linspace(times[0], times[-1], min(len(times), _PIXELS)), "right") - 1
    x = run[rows, :: -(-series.size // _PIXELS), v]
    extent = times[0], times[-1] + (len(times) == 1), series.size - 0.5, -0.5
    axes.figure.colorbar(axes.imshow(x.T, aspect="auto", extent=extent, interpolation="nearest"), ax=axes)
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(
        xlabel="time",
        ylabel="node",
        title=f"{series.variables[v]} of all nodes" + ", in the first run" * (len(series.runs) > 1),
    )
