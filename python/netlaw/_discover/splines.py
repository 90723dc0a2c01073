"""The rates of a record without noise, as the slopes of splines. They need no law, and allow coarse steps."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from netlaw._infer.estimation import SOLVER_ERROR
from netlaw._infer.record import Record

_DEGREES = 7, 5  # The second only shows the first one's error.
_SHORTEST_RUN = 12


def is_differentiable(record: Record) -> bool:
    """Whether differences go on shrinking at high orders, or end at a solver's error. Those of noise grow."""
    if record.discrete or record.typical_run < _SHORTEST_RUN:
        return False
    x = record.states[: len(record.variables), :, :2000]
    rates = np.diff(x) / record.steps[: x.shape[2] - 1]
    first, third, fifth = (np.nanquantile(np.abs(np.diff(rates, k)), 0.9, axis=(1, 2)) for k in (0, 2, 4))
    return bool(np.all(fifth < np.maximum(third, SOLVER_ERROR * first)))


def with_slopes(record: Record) -> tuple[Record, np.ndarray]:
    """The record with those slopes as its targets, and about their errors (variable, node, step)."""
    slopes = np.full((len(_DEGREES), *record.targets.shape), np.nan)
    for run in record.runs:
        times = np.append(0, np.cumsum(record.steps[run.start : run.stop - 1]))
        if len(times) < _SHORTEST_RUN:
            continue
        for out, degree in zip(slopes, _DEGREES, strict=True):
            spline = make_interp_spline(times, record.filled[: len(out), :, run], degree, axis=2)
            out[..., run.start : run.stop - 1] = spline(times[:-1], 1)
    targets = np.where(np.isnan(record.targets), np.nan, slopes[0])
    return replace(record, filtered_targets=targets), np.abs(slopes[0] - slopes[1])
