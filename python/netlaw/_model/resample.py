"""Brings channels that were recorded at different times onto one grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from netlaw._model.series import Series
from netlaw._runtime.checks import check_finite, one_of, positive_number, real_array

_MOST_VALUES = 10**9


def resample(
    channels: Mapping[Any, Any] | Sequence[Any],
    dt: float | None = None,
    *,
    longest_gap: float = 4.0,
    span: str = "common",
) -> Series:
    """A Series on an even grid, by cubic splines.

    Args:
        channels: For each node (by name, or in a list), its times and its values: (time,) or
            (time, variable).
        dt: The new step; by default the slowest channel's median step.
        longest_gap: A pause of more than this many of a channel's median steps stays a gap.
        span: "common" is the time that all channels cover. "all" is the time that any does, with
            gaps before a channel's start and after its end.

    Returns:
        One run, with a node for each channel.

    >>> series = nl.resample({"a": ([0, 1, 2], [0, 2, 4]), "b": ([0, 0.5, 2], [1, 1, 1])}, 1.0)
    >>> series.runs[0][..., 0].round(9).tolist()
    [[0.0, 1.0], [2.0, 1.0], [4.0, 1.0]]
    """
    named = channels if isinstance(channels, Mapping) else dict(enumerate(channels))
    traces = [_checked_channel(name, channel) for name, channel in named.items()]
    if len({values.shape[1] for _, values in traces}) != 1:
        raise ValueError("give at least one channel, and the same number of variables in each")
    steps = [float(np.median(np.diff(times))) for times, _ in traces]
    dt = positive_number("dt", max(steps) if dt is None else dt)
    starts, ends = np.array([times[[0, -1]] for times, _ in traces]).T
    common = one_of("span", span, ("common", "all")) == "common"
    start, end = (starts.max(), ends.min()) if common else (starts.min(), ends.max())
    if end - start < dt:
        raise ValueError(f"the channels share less than one step: one starts at {start:g} and one ends at {end:g}")
    if (end - start) / dt * len(traces) > _MOST_VALUES:
        raise ValueError(f"dt={dt:g} would give more than {_MOST_VALUES:,} values")
    grid = start + dt * np.arange(int((end - start) / dt + 1e-9) + 1)
    x = np.full((len(grid), len(traces), traces[0][1].shape[1]), np.nan)
    for k, ((times, values), step) in enumerate(zip(traces, steps, strict=True)):
        breaks = np.flatnonzero(np.diff(times) > positive_number("longest_gap", longest_gap) * step) + 1
        for moments, part in zip(np.split(times, breaks), np.split(values, breaks), strict=True):
            inside = slice(*np.searchsorted(grid, [moments[0] - 1e-9 * dt, moments[-1] + 1e-9 * dt]))
            x[inside, k] = CubicSpline(moments, part)(grid[inside]) if len(moments) > 1 else part
    series = Series(x, dt, nodes=list(named) if isinstance(channels, Mapping) else None)
    series._start = float(start)
    return series


def _checked_channel(name: Any, channel: Any) -> tuple[np.ndarray, np.ndarray]:
    what = f"channel {name!r}"
    if len(channel) != 2:
        raise ValueError(f"{what} must be a pair: (times, values)")
    times, values = (real_array(what, part).astype(float) for part in channel)
    if times.ndim != 1 or values.shape[:1] != times.shape or values.ndim > 2:
        raise ValueError(f"{what} has times of shape {times.shape} and values of shape {values.shape}")
    check_finite(f"the times of {what}", times, ["sample"])
    check_finite(what, values, ["sample", "variable"], gaps=True)
    values = values[:, None] if values.ndim == 1 else values
    seen = np.isfinite(values).all(1)
    if seen.sum() < 2 or (np.diff(times) <= 0).any():
        raise ValueError(f"{what} needs at least two samples, at rising times")
    return times[seen], values[seen]
