"""A node's own dynamics, as local linear models blended over its delay space.

It is the misfit of this model, more than noise, that buries links, so it must be flexible.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import uniform_filter1d

_GATING = 3  # The leading coordinates that decide which local model holds.
_COORDINATES = 6
_RIDGE = 1e-7
_TAILS = 4  # Degrees of freedom of the Student distribution that discounts badly fitted samples.


@cache
def filters(window: int, count: int) -> np.ndarray:
    """(filter, lag): the lags themselves if they are few, else smooth averages, finer near the present."""
    if window <= count:
        return np.eye(window)
    place = np.linspace(0, 1, window) ** (0.5 if window > 2 * count else 1)
    return np.linalg.qr(legendre.legvander(2 * place - 1, count - 1))[0].T


def whitening(z: np.ndarray) -> np.ndarray:
    """The map from centred z (coordinate, row) to its principal components at unit variance, the largest first."""
    values, vectors = np.linalg.eigh(z @ z.T / z.shape[1])
    return (vectors / np.sqrt(np.maximum(values, 1e-13 * values[-1] + 1e-300))).T[::-1]


@dataclass(frozen=True)
class OwnModel:
    """Turns a node's window (variable * lag, row) into columns."""

    mean: np.ndarray
    local: np.ndarray  # To the coordinates in which each local model is linear.
    linear: np.ndarray  # To those of one further, global linear model, for a long window.
    centres: np.ndarray
    widths: np.ndarray
    knots: np.ndarray  # (lag, knot): for a further curve of each lag alone, which is how many maps act.

    @property
    def width(self) -> int:
        return len(self.centres) * (len(self.local) + 1) + len(self.linear) + self.knots.size

    def coordinates(self, window: np.ndarray) -> np.ndarray:
        """1, then the local coordinates, then the global ones."""
        parts = [np.ones(window.shape[1]), np.vstack([self.local, self.linear]) @ (window - self.mean)]
        if self.knots.size:
            reach = 2 * np.gradient(self.knots, axis=1)[..., None] + 1e-9
            distances = np.minimum(((window[:, None] - self.knots[..., None]) / reach) ** 2, 60)
            parts.append(np.exp(-distances).reshape(self.knots.size, -1))
        return np.vstack(parts)

    def gates(self, coordinates: np.ndarray) -> np.ndarray:
        """(local model, row): how far each holds. They sum to 1."""
        place = coordinates[1 : 1 + self.centres.shape[1]]
        lifted = np.vstack([coordinates[0], place, (place**2).sum(0)])
        slopes = np.column_stack([-(self.centres**2).sum(1), 2 * self.centres, -np.ones(len(self.centres))])
        nearness = slopes / self.widths[:, None] @ lifted
        nearness -= nearness.max(0)
        # The floor keeps products of gates from becoming denormal numbers, which are slow.
        gates = np.exp(np.maximum(nearness, -60, out=nearness), out=nearness)
        gates /= gates.sum(0)
        return gates

    def columns(self, coordinates: np.ndarray, gates: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((self.width, gates.shape[1])) if out is None else out
        count = len(self.local) + 1
        np.multiply(gates[:, None], coordinates[:count], out=out[: len(gates) * count].reshape(len(gates), count, -1))
        out[len(gates) * count :] = coordinates[count:]
        return out

    def predict(self, coefficients: np.ndarray, coordinates: np.ndarray, gates: np.ndarray) -> np.ndarray:
        """coefficients @ columns, without forming the columns. Further coefficients are ignored."""
        count = len(self.local) + 1
        slopes = coefficients[: len(gates) * count].reshape(len(gates), count).T @ gates
        return (slopes * coordinates[:count]).sum(0) + coefficients[len(gates) * count : self.width] @ coordinates[
            count:
        ]


def own_model(window: np.ndarray, variables: int, pieces: int, knots: int = 0) -> OwnModel:
    """Places the local models where the samples are."""
    lags, rng = len(window) // variables, np.random.default_rng(0)
    mean = window.mean(1, keepdims=True)
    few = window[:, rng.permutation(window.shape[1])[:1500]] - mean

    def components(count: int) -> np.ndarray:
        smoothing = np.kron(np.eye(variables), filters(lags, count))
        return whitening(smoothing @ few) @ smoothing

    local = components(_COORDINATES)[: _COORDINATES + variables - 1]
    linear = components(2 * _COORDINATES) if len(window) > len(local) else local[:0]
    points = (local[: max(_GATING, variables)] @ few).T
    centres = points[:pieces]
    for _ in range(6 if pieces > 1 else 0):
        members = np.eye(len(centres))[(points @ (-2 * centres.T) + (centres**2).sum(1)).argmin(1)]
        counts = members.sum(0)[:, None]
        centres = np.where(counts > 0, members.T @ points / np.maximum(counts, 1), centres)
    distances = np.sort(((centres[:, None] - centres) ** 2).sum(2), 1)
    widths = 1.5 * distances[:, 1:3].mean(1) + 1e-6 if len(centres) > 1 else np.ones(1)
    # Knots lie halfway between an even spacing and one by quantiles.
    shares = np.linspace(0, 1, knots)
    even = window.min(1, keepdims=True) + np.outer(np.ptp(window, axis=1), shares)
    places = (even + np.quantile(few + mean, shares, axis=1).T) / 2 if knots else even
    return OwnModel(mean, local, linear, centres, widths, places)


def solve_ridge(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Neighbouring local models overlap, and a faint ridge settles their shares."""
    diagonal = np.diagonal(gram)
    ridged = gram + np.diag(_RIDGE * diagonal + 1e-12 * diagonal.mean() + 1e-300)
    return cho_solve(cho_factor(ridged, check_finite=False), right, check_finite=False)


def sample_weights(residuals: np.ndarray, gates: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The inverse of each sample's variance, from its place in delay space and its neighbours in time."""
    squares = residuals**2 * fitted
    floor = 1e-3 * np.median(squares[fitted]) + 1e-26
    # The mean log of a squared normal lies 1.27 below the log of its variance.
    logs, totals = np.stack([np.log(squares + floor) * fitted, fitted]) @ gates.T
    typical = np.exp((logs + logs.sum() / totals.sum()) / (totals + 1) @ gates + 1.27)
    return fitted * (_TAILS + 1) / (_TAILS * typical + np.abs(uniform_filter1d(squares, 5)))
