"""reconstruct on others' records whose wiring is known, beside a vector autoregression."""

import netlaw as nl
import numpy as np
import pandas
from common import header, row, timed
from sklearn.metrics import average_precision_score, roc_auc_score
from yardstick import baselines, problems
from yardstick.problems import DATA

SERIES = ("rivers/danube", "rivers/elbe_flood", "finance/20_1A", "netsim/sim4_one", "netsim/sim2_one", "netsim/sim3")


def records():
    for name in SERIES:
        data = np.load(DATA / f"{name}.npz")
        yield name, nl.Series(list(data["X"]), float(data.get("dt", 1))), data["A"]
    data = np.load(DATA / "lorenz96/F10_T250.npz")
    for k, x in enumerate(data["X"]):
        yield f"lorenz96 {k}", nl.Series(x, float(data["dt"])), data["A"]
    for name in ("spikes/ren20", "spikes/spycon_tiny"):
        yield name, nl.read_spikes(DATA / f"{name}.npz"), np.load(DATA / f"{name}.npz")["A"]


def autoregression(series, A):
    """Granger's test at the best of 1 to 3 lags, which flatters it."""
    runs = np.array([pandas.DataFrame(x[..., 0]).interpolate(limit_direction="both") for x in series.runs])
    off = ~np.eye(len(A), dtype=bool)
    found = [baselines.granger(problems.WiringProblem(runs, series.dt, A), lags)[off] for lags in (1, 2, 3)]
    return " / ".join(
        f"{max(score(A[off] != 0, s) for s in found):.2f}" for score in (roc_auc_score, average_precision_score)
    )


def main():
    header("Others' records", "Record", "Model", "AUROC", "Average precision", "Links", "False", "VAR", "Seconds")
    for name, series, A in records():
        wiring, seconds = timed(lambda series=series: nl.reconstruct(series))
        cut = wiring.links().toarray()
        peer = autoregression(series, A) if isinstance(series, nl.Series) else ""
        row(
            name,
            wiring.settings["model"],
            wiring.auroc(A),
            wiring.average_precision(A),
            cut.sum(),
            np.sum(cut & (A == 0)),
            peer,
            seconds,
        )
