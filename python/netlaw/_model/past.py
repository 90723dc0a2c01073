"""A measured variable's earlier values as an input, through which the estimators take a delay."""

from collections.abc import Mapping
from copy import copy

import numpy as np
from scipy.interpolate import make_interp_spline

from netlaw._model.series import Series


def with_pasts(series: Series, pasts: Mapping[str, tuple[str, float]], unknown: float) -> Series:
    """With an input for each of these: a variable, so long before. The first `unknown` time of a run follows no law."""
    extended = copy(series)
    extended.inputs = dict(series.inputs)
    for name, (variable, delay) in pasts.items():
        runs = (run[..., series.variables.index(variable)] for run in series.runs)
        extended.inputs[name] = [earlier(x, times, delay) for x, times in zip(runs, series.times, strict=True)]
    masks = series.clamped or [np.zeros(run.shape[:2], bool) for run in series.runs]
    extended.clamped = [
        mask | (times - times[0] <= unknown)[:, None] for mask, times in zip(masks, series.times, strict=True)
    ]
    return extended


def earlier(x: np.ndarray, times: np.ndarray, delay: float) -> np.ndarray:
    """x (time, ...) at times - delay, by linear interpolation. It is constant beyond its ends."""
    if len(times) < 2:
        return x
    return make_interp_spline(times, x, 1, check_finite=False)(np.clip(times - delay, times[0], times[-1]))
