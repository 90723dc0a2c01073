"""A flock's kernels with their 95% bands, and a simulated flock beside the recorded one."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from netlaw._flock.result import Flock
from netlaw._plots.panels import FORMULA, NETWORK, Panel
from netlaw._series import Series
from netlaw._simulate.run import Diverged

_LEAD = 5  # The law starts after this share of the stretch, from which it takes its state.


def flock_panels(found: Flock) -> list[list[Panel]]:
    r, lead = found.glimpse, len(found.glimpse) // _LEAD
    try:
        simulated = found.forecast(Series(r[:lead], found.dt), len(r) - lead, 1, seed=2**40).runs[0][..., : r.shape[2]]
    except Diverged as error:
        simulated = error.series.runs[0][..., : r.shape[2]]
    except ValueError:  # Some animal is out of sight throughout.
        simulated = r[:0]
    flocks = {"Recorded": r[lead - 1 :], "Simulated from the same start": simulated}
    tracks: list[Panel] = [partial(_tracks, title, positions, found.dt) for title, positions in flocks.items()]
    return [[partial(_kernel, found, name) for name in found.curves], [*tracks, partial(_spread, flocks, found.dt)]]


def _kernel(found: Flock, name: str, axes: Axes) -> None:
    u, value, error = found.curves[name]
    axes.axhline(0, color="0.8", linewidth=0.7)
    axes.fill_between(u, value - 1.96 * error, value + 1.96 * error, color=FORMULA, alpha=0.25, linewidth=0)
    axes.plot(u, value, color=FORMULA, label="formula, with its 95% band")
    if found.networks and name in found.networks.curves:
        axes.plot(u, found.networks.kernel(name, u), "--", color=NETWORK, label="network")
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
