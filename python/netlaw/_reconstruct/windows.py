"""A record on a common scale, without its trend, and as delay windows."""

from dataclasses import replace

import numpy as np
from numpy.polynomial import legendre

from netlaw import _core
from netlaw._infer.record import Record
from netlaw._results.predictor import Units


def standardised(record: Record) -> tuple[Record, Units]:
    """With each trace at mean 0 and variance 1, and the way back."""
    seen = np.maximum(np.isfinite(record.states).sum(2), 1)
    centres = np.nansum(record.states, 2) / seen
    x = record.states - centres[..., None]
    scales = np.sqrt(np.nansum(x**2, 2) / seen)
    still = scales <= 1e-14 * np.abs(centres)
    x[still] *= 0
    scales[still] = 1
    x /= scales[..., None]
    return replace(record, states=x), Units(centres.T, scales.T)


def detrended(record: Record, degree: int | None) -> Record:
    """Less a polynomial in time, fitted to each node in each run."""
    if degree is None:
        return record
    x = record.states.copy()
    for run in record.runs:
        basis = np.linalg.qr(legendre.legvander(np.linspace(-1, 1, run.stop - run.start), degree))[0]
        x[..., run] -= record.held[..., run] @ basis @ basis.T
    return replace(record, states=x)


def delayed(record: Record, values: np.ndarray, lags: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """For values (..., time): their delay matrix (..., lag, row), and each row's time."""
    z, rows = _core.delay_matrix(values.reshape(-1, values.shape[-1]).T, record.ends, lags, 1)
    return z.reshape(*values.shape[:-1], len(lags), len(rows)), rows


def by_node(states: np.ndarray) -> np.ndarray:
    """A view as (node, variable, time)."""
    return states.swapaxes(0, 1)


def spread(nodes: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the nodes, taken evenly."""
    return nodes[np.unique(np.linspace(0, len(nodes) - 1, most).astype(int))]
