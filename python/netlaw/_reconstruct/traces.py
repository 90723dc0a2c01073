"""A series as the estimators see it: standardised, with its runs end to end."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from netlaw import _core
from netlaw._resample import even_runs
from netlaw._series import Series


@dataclass(frozen=True)
class Traces:
    x: np.ndarray  # (node, variable, time); NaN is a gap
    ends: list[int]  # where each run ends
    centres: np.ndarray  # (node, variable)
    scales: np.ndarray
    dt: float
    discrete: bool

    @property
    def size(self) -> int:
        return len(self.x)

    @property
    def runs(self) -> list[slice]:
        return [slice(start, end) for start, end in zip([0, *self.ends], self.ends, strict=False)]

    @property
    def typical_run(self) -> float:
        """The length of the run that a typical sample is in."""
        lengths = np.diff([0, *self.ends])
        return float(lengths @ lengths / lengths.sum())

    @cached_property
    def held(self) -> np.ndarray:
        """With the last value held through each gap, which uses nothing from the future."""
        gaps = np.isnan(self.x)
        if not gaps.any():
            return self.x
        gaps[..., [0, *self.ends[:-1]]] = False
        last = np.maximum.accumulate(np.where(gaps, 0, np.arange(gaps.shape[2])), axis=2)
        return np.nan_to_num(np.take_along_axis(self.x, last, 2))

    def delays(self, values: np.ndarray, lags: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """For values (..., time): their delay matrix (..., lag, row), and each row's time."""
        z, rows = _core.delay_matrix(values.reshape(-1, values.shape[-1]).T, self.ends, lags, 1)
        return z.reshape(*values.shape[:-1], len(lags), len(rows)), rows

    def detrended(self, degree: int | None) -> "Traces":
        """Less a polynomial in time, fitted to each node in each run."""
        if degree is None:
            return self
        x = self.x.copy()
        for run in self.runs:
            basis = np.linalg.qr(legendre.legvander(np.linspace(-1, 1, run.stop - run.start), degree))[0]
            x[..., run] -= self.held[..., run] @ basis @ basis.T
        return replace(self, x=x)

    def window(self, series: Series, length: int) -> np.ndarray:
        """(node, variable, lag): the end of another series on this scale, the latest sample first."""
        run = series.runs[-1]
        if run.shape[1:] != self.centres.shape or len(run) < length or np.isnan(run[-length:]).any():
            raise ValueError(
                f"a forecast starts from the last {length} samples, without gaps, of a series (time, node, variable) = "
                f"(any, {self.size}, {self.centres.shape[1]}), but this one has shape {run.shape}"
                + " and gaps"
                * bool(np.isnan(run[-length:]).any())
            )
        return ((run[: -length - 1 : -1] - self.centres) / self.scales).transpose(1, 2, 0)

    def emptied(self) -> "Traces":
        """Only the scales, which is all that a fitted model needs to keep."""
        return replace(self, x=self.x[..., :0].copy(), ends=[])


def as_traces(series: Series) -> Traces:
    runs, dt = even_runs(series, 1)  # One missing row marks a pause of any length, as no window spans it.
    x = np.ascontiguousarray(np.concatenate(runs).transpose(1, 2, 0), float)
    seen = np.maximum(np.isfinite(x).sum(2), 1)
    centres = np.nansum(x, 2) / seen
    x -= centres[..., None]
    scales = np.sqrt(np.nansum(x**2, 2) / seen)
    still = scales <= 1e-14 * np.abs(centres)
    x[still] *= 0
    scales[still] = 1
    x /= scales[..., None]
    return Traces(x, np.cumsum([len(run) for run in runs]).tolist(), centres, scales, dt, series.discrete)


def spread(nodes: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the nodes, taken evenly."""
    return nodes[np.unique(np.linspace(0, len(nodes) - 1, most).astype(int))]
