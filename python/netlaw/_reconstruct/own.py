"""A node's own dynamics, as local linear models blended over its delay space.

It is the misfit of this model, more than noise, that buries links, so it must be flexible.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from netlaw import _core

_GATING = 3  # The leading coordinates that decide which local model holds.
_COORDINATES = 6


@cache
def filters(window: int, count: int, variables: int = 1) -> np.ndarray:
    """(filter, lag): the lags themselves if they are few, else smooth averages, finer near the present."""
    if variables > 1:
        return np.kron(np.eye(variables), filters(window, count))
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
        if len(self.centres) == 1:
            return coordinates[:1]
        place = coordinates[1 : 1 + self.centres.shape[1]]
        lifted = np.vstack([coordinates[0], place, (place**2).sum(0)])
        slopes = np.column_stack([-(self.centres**2).sum(1), 2 * self.centres, -np.ones(len(self.centres))])
        nearness = slopes / self.widths[:, None] @ lifted
        nearness -= nearness.max(0)
        # The floor keeps products of gates from becoming denormal numbers, which are slow.
        gates = np.exp(np.maximum(nearness, -60, out=nearness), out=nearness)
        gates /= gates.sum(0)
        return gates

    def columns(
        self, coordinates: np.ndarray, gates: np.ndarray, out: np.ndarray | None = None, factors: Any = 1.0
    ) -> np.ndarray:
        """With each row times its factor."""
        out = np.empty((self.width, gates.shape[1])) if out is None else out
        count = len(self.local) + 1
        local = out[: len(gates) * count].reshape(len(gates), count, -1)
        np.multiply(gates[:, None], coordinates[:count] * factors, out=local)
        np.multiply(coordinates[count:], factors, out=out[len(gates) * count :])
        return out

    def predict(self, coefficients: np.ndarray, coordinates: np.ndarray, gates: np.ndarray) -> np.ndarray:
        """coefficients @ columns, without forming the columns. Further coefficients are ignored."""
        count = len(self.local) + 1
        slopes = coefficients[: len(gates) * count].reshape(len(gates), count).T @ gates
        rest = coefficients[len(gates) * count : self.width] @ coordinates[count:]
        return np.einsum("kt,kt->t", slopes, coordinates[:count]) + rest


@lru_cache(maxsize=64)
def _shuffled(samples: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(samples)[:1500].copy()


def own_model(window: np.ndarray, variables: int, pieces: int, knots: int = 0) -> OwnModel:
    """Places the local models where the samples are."""
    lags = len(window) // variables
    mean = window.mean(1, keepdims=True)
    few = window[:, _shuffled(window.shape[1])] - mean

    def components(count: int) -> np.ndarray:
        smoothing = filters(lags, count, variables)
        return whitening(smoothing @ few) @ smoothing

    local = components(_COORDINATES)[: _COORDINATES + variables - 1]
    linear = components(2 * _COORDINATES) if len(window) > len(local) else local[:0]
    centres = _core.k_means(local[: max(_GATING, variables)] @ few, pieces, 6 if pieces > 1 else 0).T
    distances = np.sort(((centres[:, None] - centres) ** 2).sum(2), 1)
    widths = 1.5 * distances[:, 1:3].mean(1) + 1e-6 if len(centres) > 1 else np.ones(1)
    # Knots lie halfway between an even spacing and one by quantiles.
    shares = np.linspace(0, 1, knots)
    even = window.min(1, keepdims=True) + np.outer(np.ptp(window, axis=1), shares)
    places = (even + mean + np.sort(few)[:, np.round(shares * (few.shape[1] - 1)).astype(int)]) / 2 if knots else even
    return OwnModel(mean, local, linear, centres, widths, places)


def solve_ridge(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _core.solve_ridge(gram, right).reshape(right.shape)


def sample_weights(residuals: np.ndarray, gates: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The inverse of each sample's variance, from its place in delay space and its neighbours in time."""
    return _core.sample_weights(residuals, gates.T, fitted.astype(float))
