"""A spreading model beside the measured means."""

import numpy as np
from matplotlib.axes import Axes

from netlaw._plot.panels import FORMULA, NETWORK

IN_A_ROW = 4


def regions_panel(model: np.ndarray, measured: np.ndarray, seeded: np.ndarray, title: str, axes: Axes) -> None:
    for which, colour, label in ((~seeded, FORMULA, "regions"), (seeded, NETWORK, "seeds")):
        shown = which & (model > 0) & (measured > 0)
        axes.loglog(model[shown], measured[shown], ".", color=colour, markersize=4, label=label)
    axes.axline((1, 1), (10, 10), color="0.7", linewidth=0.7)
    axes.set(xlabel="model", ylabel="measured mean", title=title)


def growth_panel(ages: np.ndarray, snapshots: np.ndarray, times: np.ndarray, model: np.ndarray, axes: Axes) -> None:
    """Snapshots are (animal, region), and the model (time, region)."""
    measured = np.isfinite(snapshots).any(0)
    axes.plot(ages, np.ma.masked_invalid(snapshots).mean(1), "o", color="0.25", markersize=3, label="animals")
    axes.plot(times, model[:, measured].mean(1), color=FORMULA, label="model")
    axes.set(xlabel="time", ylabel="mean over regions", title="Growth")
