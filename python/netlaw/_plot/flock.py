"""A flock's kernels with their 95% bands, and a simulated flock beside the recorded one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from netlaw._plot.panels import FORMULA, NETWORK, Panel


def flock_panels(
    curves: Mapping[str, Any], trained: Mapping[str, np.ndarray], recorded: np.ndarray, simulated: np.ndarray, dt: float
) -> list[list[Panel]]:
    """By kernel: its arguments, values and errors, and its network's values. Tracks are (time, animal, axis)."""
    flocks = {"Recorded": recorded, "Simulated from the same start": simulated}
    tracks: list[Panel] = [partial(_tracks, title, positions, dt) for title, positions in flocks.items()]
    return [
        [partial(_kernel, name, curve, trained.get(name)) for name, curve in curves.items()],
        [*tracks, partial(_spread, flocks, dt)],
    ]


def _kernel(name: str, curve: Any, trained: np.ndarray | None, axes: Axes) -> None:
    u, value, error = curve
    axes.axhline(0, color="0.8", linewidth=0.7)
    axes.fill_between(u, value - 1.96 * error, value + 1.96 * error, color=FORMULA, alpha=0.25, linewidth=0)
    axes.plot(u, value, color=FORMULA, label="formula, with its 95% band")
    if trained is not None:
        axes.plot(u, trained, "--", color=NETWORK, label="network")
    axes.set(xlabel="speed" if name == "propulsion" else "distance", title=name.capitalize())


def _tracks(title: str, r: np.ndarray, dt: float, axes: Axes) -> None:
    if r.shape[2] == 1:
        axes.plot(dt * np.arange(len(r)), r[..., 0], linewidth=0.7)
        axes.set(xlabel="time", ylabel="x", title=title)
        return
    axes.plot(r[..., 0], r[..., 1], linewidth=0.7)
    axes.plot(r[-1:, :, 0].T, r[-1:, :, 1].T, ".", color="0.2")
    axes.set(xlabel="x", ylabel="y", title=title)
    axes.set_aspect("equal", "datalim")


def _spread(flocks: dict[str, np.ndarray], dt: float, axes: Axes) -> None:
    for (title, r), colour in zip(flocks.items(), ("0.25", FORMULA), strict=True):
        size = np.ma.masked_invalid(r).var(1).sum(1) ** 0.5
        axes.plot(dt * np.arange(len(r)), size, color=colour, label=title.split()[0].lower())
    axes.set(xlabel="time", ylabel="RMS distance from the centre", title="The flock's size", ylim=(0, None))
