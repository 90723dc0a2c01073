"""A series: some traces, and all nodes as an image."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from netlaw._plot.panels import Panel, literal
from netlaw._runtime.checks import node_name

_TRACES = 6
_SAMPLES = 2000
_PIXELS = 1000
_VARIABLES = 6


def series_panels(
    run: np.ndarray, times: np.ndarray, variables: Sequence[str], nodes: Sequence[str] | None, runs: int
) -> list[list[Panel]]:
    """For the first run (time, node, variable) of so many."""
    start = ", at the start" if runs > 1 or len(run) > _SAMPLES else ""
    first = ", in the first run" if runs > 1 else ""
    return [
        [
            partial(_traces, run[:_SAMPLES, :, v], times[:_SAMPLES], nodes, name + start),
            partial(_image, run[..., v], times, f"{name} of all nodes{first}"),
        ]
        for v, name in enumerate(variables[:_VARIABLES])
    ]


def _traces(x: np.ndarray, times: np.ndarray, nodes: Sequence[str] | None, title: str, axes: Axes) -> None:
    shown = np.unique(np.linspace(0, x.shape[1] - 1, _TRACES).astype(int))
    traces = np.ma.masked_invalid(x[:, shown].astype(float))
    spacing = float(np.ma.filled(np.ma.ptp(traces, 0), 0).max()) or 1.0
    levels = -spacing * np.arange(len(shown))
    axes.plot(times, traces - traces.mean(0) + levels, linewidth=0.7)
    axes.set_yticks(levels, [literal(node_name(nodes, k)) for k in shown])
    axes.set(xlabel="time", ylabel="node", title=f"{title}; traces are {spacing:.3g} apart")


def _image(x: np.ndarray, times: np.ndarray, title: str, axes: Axes) -> None:
    rows = np.searchsorted(times, np.linspace(times[0], times[-1], min(len(times), _PIXELS)), "right") - 1
    pixels = x[rows, :: math.ceil(x.shape[1] / _PIXELS)]
    extent = times[0], times[-1] + (len(times) == 1), x.shape[1] - 0.5, -0.5
    axes.figure.colorbar(axes.imshow(pixels.T, aspect="auto", extent=extent, interpolation="nearest"), ax=axes)
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="time", ylabel="node", title=title)
