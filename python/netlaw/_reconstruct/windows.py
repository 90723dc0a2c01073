"""A record on a common scale, and as delay windows."""

from dataclasses import replace

import numpy as np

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


def delayed(record: Record, values: np.ndarray, lags: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """For values (..., time): their delay matrix (..., lag, row), and each row's time.

    At uneven times a lag is a usual step, and is interpolated among samples up to the row's own. The lag -1 is
    where the next step would lead, at its own rate, in a usual step.
    """
    if not record.is_even:
        return _interpolated(record, values, lags)
    z, rows = _core.delay_matrix(values.reshape(-1, values.shape[-1]).T, record.ends, lags, 1)
    return z.reshape(*values.shape[:-1], len(lags), len(rows)), rows


def _interpolated(record: Record, values: np.ndarray, lags: list[int]) -> tuple[np.ndarray, np.ndarray]:
    clock = np.append(0, np.nancumsum(record.steps)) / record.dt
    firsts = np.repeat([run.start for run in record.runs], np.diff([0, *record.ends]))
    has_next = np.append(np.isfinite(record.steps), False) | (min(lags) >= 0)
    rows = np.flatnonzero(has_next & (clock - clock[firsts] >= max(*lags, 0) - 1e-9))
    z = np.empty((*values.shape[:-1], len(lags), len(rows)))
    for k, lag in enumerate(lags):
        before = (
            rows if lag < 0 else np.clip(np.searchsorted(clock, clock[rows] - lag, "right") - 1, firsts[rows], rows)
        )
        after = rows + 1 if lag < 0 else np.minimum(before + 1, rows)
        share = (
            (clock[rows] - lag - clock[before]) / np.maximum(clock[after] - clock[before], 1e-300) * (after > before)
        )
        z[..., k, :] = values[..., before] + share * (values[..., after] - values[..., before])
    return z, rows


def by_node(states: np.ndarray) -> np.ndarray:
    """A view as (node, variable, time)."""
    return states.swapaxes(0, 1)


def spread(nodes: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the nodes, taken evenly."""
    return nodes[np.unique(np.linspace(0, len(nodes) - 1, most).astype(int))]
