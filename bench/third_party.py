"""reconstruct on others' records whose wiring is known, beside a vector autoregression, PCMCI+ and VARLiNGAM."""

from functools import partial

import netlaw as nl
import numpy as np
import pandas
from common import header, row, timed
from sklearn.metrics import average_precision_score, roc_auc_score
from yardstick import baselines, problems
from yardstick.problems import DATA

PEER_SAMPLES = 4000  # Of a run, for the two slow peers.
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


def filled(series):
    return np.array([pandas.DataFrame(x[..., 0]).interpolate(limit_direction="both") for x in series.runs])


def autoregression(series, A):
    """Granger's test at the best of 1 to 3 lags, which flatters it."""
    found = [baselines.granger(problems.WiringProblem(filled(series), series.dt, A), lags) for lags in (1, 2, 3)]
    return max(found, key=lambda scores: scored(scores, A)[1])


def pcmci_plus(series, A):
    """With same-sample links, two lags, and at most three conditions."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    search = PCMCI(DataFrame(filled(series)[:, :PEER_SAMPLES], analysis_mode="multiple"), ParCorr())
    found = search.run_pcmciplus(tau_max=2, pc_alpha=0.01, max_conds_dim=3, max_conds_py=3, max_conds_px=3)
    is_link = np.isin(found["graph"], ["-->", "o-o", "x-x"])
    return (np.abs(found["val_matrix"]) + is_link).max(2).T


def var_lingam(series, A):
    from lingam import VARLiNGAM

    x = filled(series)[:, :PEER_SAMPLES].reshape(-1, len(A))
    return np.abs(VARLiNGAM(lags=2, criterion=None, prune=False).fit(x / x.std(0)).adjacency_matrices_).max(0)


def scored(scores, A):
    off = ~np.eye(len(A), dtype=bool)
    return [score(A[off] != 0, scores[off]) for score in (roc_auc_score, average_precision_score)]


def main(peers=(autoregression, pcmci_plus, var_lingam)):
    header(
        "Others' records: AUROC / average precision, and seconds",
        "Record",
        "Model",
        "Links",
        "False",
        "netlaw",
        *(peer.__name__ for peer in peers),
    )
    for name, series, A in records():
        wiring, seconds = timed(lambda series=series: nl.reconstruct(series))
        found, cut = [(wiring.scores, seconds)], wiring.links().toarray()
        if isinstance(series, nl.Series):
            found += [timed(partial(peer, series, A)) for peer in peers]
        cells = ["{:.3f} / {:.2f} in {:.1f} s".format(*scored(scores, A), seconds) for scores, seconds in found]
        row(name, wiring.settings["model"], cut.sum(), np.sum(cut & (A == 0)), *cells)
