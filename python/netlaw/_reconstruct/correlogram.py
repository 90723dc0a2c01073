"""A Poisson model of a pair's correlogram, after Kobayashi et al. (Nat. Commun. 10, 4468, 2019).

log(count) = what the units share, such as bursts and rhythms + the reverse link + size * a synapse's kernel
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

# In seconds. These are the time scales of chemical synapses.
_LATENCIES = np.arange(0.75e-3, 4e-3, 0.5e-3)
_DECAYS = (1e-3, 3e-3)
_KNOT = 10e-3
_NEAR = 6e-3
_SHARED = (0.8e-3, 1.6e-3)  # The widths of a peak around zero, from an input that both units share.
_REVERSE = (1e-3, 2.5e-3, 4e-3, 5.5e-3)
_REVERSE_WIDTH = 1e-3
# Precisions of normal priors. Most pairs have no sharp feature, so those are held to about a third.
_VAGUE = 0.1
_SHARP = 9.0
_REFITTED = 2.5  # Beyond this z, a score test is too rough.
_MOST_STEPS = 15
_LONGEST_STEP = 1.5
_SETTLED = 0.3


class Tests(NamedTuple):
    """By pair and kernel."""

    z: np.ndarray
    scores: np.ndarray  # The z of the score test alone, which shows the spread of pairs without a synapse.
    excess: np.ndarray  # The spikes that the synapse adds.
    errors: np.ndarray
    at_zero: np.ndarray  # By pair, the z of a peak at zero.


class _Fit(NamedTuple):
    coefficients: np.ndarray  # (pair, column)
    means: np.ndarray  # (pair, lag)
    information: np.ndarray
    log_posterior: np.ndarray


@dataclass(frozen=True)
class Model:
    lags: np.ndarray
    columns: np.ndarray  # (lag, column): all but the kernel.
    slow: int  # How many of them, the first, are the spline's.
    precisions: np.ndarray
    kernels: np.ndarray  # (kernel, lag), each of height 1
    latencies: np.ndarray

    @classmethod
    def of(cls, lags: np.ndarray) -> Model:
        spacing = max(_KNOT, 4 * (lags[1] - lags[0]))
        ends = np.ceil(lags[-1] / spacing) + 3
        spline = BSpline.design_matrix(lags, spacing * np.arange(-ends, ends + 1), 3).toarray().T
        sharp = [np.exp(-((lags / width) ** 2) / 2) for width in _SHARED]
        sharp += [np.exp(-(((lags + lag) / _REVERSE_WIDTH) ** 2) / 2) * (lags < 0) for lag in _REVERSE]
        # The bin at zero is free, as sorters lose spikes there, or count one twice.
        columns = np.vstack([spline, lags == 0, *sharp]).T
        precisions = np.repeat([_VAGUE, _SHARP], [len(spline) + 1, len(sharp)])
        since = np.array([np.maximum(lags - latency, 0) / decay for latency, decay in product(_LATENCIES, _DECAYS)])
        kernels = np.exp(-since) - np.exp(-4 * since)
        latencies = np.repeat(_LATENCIES, len(_DECAYS))
        return cls(lags, columns, len(spline), precisions, kernels / kernels.max(1, keepdims=True), latencies)

    def tests(self, counts: np.ndarray, refit: bool) -> Tests:
        """Score tests of counts (pair, lag). With `refit`, likelihood ratios for the pairs that stand out."""
        null = _fitted(counts, self.columns, self.precisions, np.zeros((len(counts), len(self.precisions))))
        crossed = np.stack([null.means @ (self.columns * kernel[:, None]) for kernel in self.kernels], 2)
        covariance = np.linalg.inv(null.information)
        information = null.means @ self.kernels.T**2 + _VAGUE - np.sum(crossed * (covariance @ crossed), 1)
        z = (counts - null.means) @ self.kernels.T / np.sqrt(information)
        errors = null.means @ self.kernels.T / np.sqrt(information)
        scores = z.copy()
        excess = z * errors
        rows = np.flatnonzero(refit & (np.abs(z).max(1) > _REFITTED))
        for k, kernel in enumerate(self.kernels):
            columns = np.column_stack([self.columns, kernel])
            precisions = np.append(self.precisions, _VAGUE)
            full = _fitted(counts[rows], columns, precisions, np.pad(null.coefficients[rows], [(0, 0), (0, 1)]))
            sizes = full.coefficients[:, -1]
            gains = np.maximum(full.log_posterior - null.log_posterior[rows], 0)
            z[rows, k] = np.sign(sizes) * np.sqrt(2 * gains)
            excess[rows, k] = -np.sum(full.means * np.expm1(-np.outer(sizes, kernel)), 1)
            # So the interval leaves out zero just where the test does.
            errors[rows, k] = np.abs(excess[rows, k]) / np.maximum(np.abs(z[rows, k]), 1e-9)
        # The side of a peak is no trough.
        z[rows] = np.maximum(z[rows], np.minimum(self._beyond_flanks(counts[rows]), 0))
        sharp = self.columns[self.lags == 0][0] * (np.arange(len(self.precisions)) >= self.slow)
        at_zero = null.coefficients @ sharp / np.sqrt(covariance @ sharp @ sharp)
        return Tests(z, scores, excess, errors, at_zero)

    def _beyond_flanks(self, counts: np.ndarray) -> np.ndarray:
        """(pair, kernel): the z of the counts over the slow part, as the lags far from zero give it."""
        spline = self.columns[:, : self.slow]
        is_far = np.abs(self.lags) > _NEAR
        flanks = _fitted(
            counts[:, is_far], spline[is_far], self.precisions[: self.slow], np.zeros((len(counts), self.slow))
        )
        means = np.exp(_level(counts[:, is_far]) + flanks.coefficients @ spline.T)
        return (counts - means) @ self.kernels.T / np.sqrt(means @ self.kernels.T**2)


def _level(counts: np.ndarray) -> np.ndarray:
    return np.log(counts.mean(1, keepdims=True) + 0.01)


def _fitted(counts: np.ndarray, columns: np.ndarray, precisions: np.ndarray, start: np.ndarray) -> _Fit:
    """By Newton's method, for all pairs at once. Coefficients of zero give each pair's mean count."""
    width = len(precisions)
    products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    level = _level(counts)
    coefficients = start.copy()
    information = np.empty((len(counts), width, width))
    rows = np.arange(len(counts))
    for _ in range(_MOST_STEPS):
        now = coefficients[rows]
        means = np.exp(level[rows] + now @ columns.T)
        information[rows] = (means @ products).reshape(-1, width, width) + np.diag(precisions)
        slopes = (counts[rows] - means) @ columns - precisions * now
        steps = np.linalg.solve(information[rows], slopes[..., None])[..., 0]
        reach = np.abs(steps @ columns.T).max(1, keepdims=True)
        coefficients[rows] += steps / np.maximum(1, reach / _LONGEST_STEP)
        rows = rows[np.sum(steps * slopes, 1) > _SETTLED]
    logs = level + coefficients @ columns.T
    log_prior = -(coefficients**2) @ precisions / 2
    return _Fit(coefficients, np.exp(logs), information, np.sum(counts * logs - np.exp(logs), 1) + log_prior)
