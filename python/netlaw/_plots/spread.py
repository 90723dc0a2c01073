"""A spreading model beside the measured means."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from netlaw._plots.panels import FORMULA, NETWORK, Panel
from netlaw._spread.result import Spread

_IN_A_ROW = 4


def spread_panels(found: Spread) -> list[list[Panel]]:
    times = np.unique(np.linspace(0, len(found.study.times) - 1, _IN_A_ROW).astype(int))
    return [[partial(_regions, found, k) for k in times], [partial(_course, found)]]


def _regions(found: Spread, k: int, axes: Axes) -> None:
    model, measured, seeded = found.predict(vulnerability=False)[k], found.study.means[k], found.study.seeds > 0
    for which, colour, label in ((~seeded, FORMULA, "regions"), (seeded, NETWORK, "seeds")):
        shown = which & (model > 0) & (measured > 0)
        axes.loglog(model[shown], measured[shown], ".", color=colour, markersize=4, label=label)
    axes.axline((1, 1), (10, 10), color="0.7", linewidth=0.7)
    axes.set(
        xlabel="model", ylabel="measured mean", title=f"Time {found.study.times[k]:g}: r = {found.correlations[k]:.2f}"
    )


def _course(found: Spread, axes: Axes) -> None:
    study = found.study
    times = study.times if found.equation else np.linspace(0, study.times[-1], 60)[1:]
    measured = np.isfinite(study.snapshots).any(0)
    axes.plot(
        study.ages, np.ma.masked_invalid(study.snapshots).mean(1), "o", color="0.25", markersize=3, label="animals"
    )
    axes.plot(times, found.predict(times)[:, measured].mean(1), color=FORMULA, label="model")
    axes.set(xlabel="time", ylabel="mean over regions", title="Growth")
