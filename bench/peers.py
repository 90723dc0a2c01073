"""Other estimators of a wiring. Each takes a yardstick problem and returns scores (target, source)."""

import netlaw as nl
import numpy as np
from pyinform import mutual_info, transfer_entropy
from sklearn.covariance import LedoitWolf
from yardstick import baselines


def nips(p):
    """As published, at the automatic embedding; with linear sources where cubic ones are too many."""
    series = nl.Series(list(p.x), p.dt, discrete=p.dt is None)
    for settings in ({}, {"source_order": 1}, {"source_order": 1, "dimension": 2, "delay": 1}):
        try:
            return nl.reconstruct(series, "nips", **settings).scores
        except ValueError:
            continue
    return baselines.nips(p, 2, 1, 3)


def partial_correlation(p):
    x = p.x.reshape(-1, p.x.shape[2])
    precision = LedoitWolf().fit(x / x.std(0)).precision_
    return np.abs(precision) / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def _pairwise(p, measure):
    """On quartile bins."""
    x = p.x.transpose(2, 0, 1)
    codes = [np.searchsorted(np.quantile(trace, [0.25, 0.5, 0.75]), trace).astype(np.int32) for trace in x]
    return np.array([[measure(source, target) for source in codes] for target in codes])


def pcmci(p):
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    search = PCMCI(DataFrame(p.x, analysis_mode="multiple"), ParCorr())
    return (
        np.abs(
            search.run_pcmci(tau_min=1, tau_max=2, pc_alpha=0.01, max_conds_dim=3, max_conds_px=3)["val_matrix"][
                ..., 1:
            ]
        )
        .max(2)
        .T
    )


PEERS = {
    "NIPS": nips,
    "Granger": baselines.granger,
    "Partial correlation": partial_correlation,
    "Mutual information": lambda p: _pairwise(p, lambda a, b: mutual_info(a.ravel(), b.ravel())),
    "Transfer entropy": lambda p: _pairwise(p, lambda a, b: transfer_entropy(a, b, 1)),
}
