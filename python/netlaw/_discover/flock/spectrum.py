"""What the residual accelerations are made of, from their correlations over a few steps.

Differencing leaves a signature. One Euler step a sample gives white residuals, continuous motion
a correlation of 1/4 between neighbours, and errors of position the pattern (1, -2, 1).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import toeplitz
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import softmax

_WINDOW = 12
_ANGLES = np.pi * (np.arange(512) + 0.5) / 512
_PRIOR = {0.0: 0.45, 0.25: 0.03, 0.375: 0.03, 0.45: 0.09, 0.5: 0.4}  # By theta.
_EVIDENCE = 25.0  # Twice the log-likelihood that sensor noise, or persistence, must gain.


@dataclass(frozen=True)
class Spectrum:
    """In units of the step.

    Attributes:
        theta: Of the theta scheme: (1 - 1/m) / 2 for m Euler steps a sample.
        process: The variance that the noise alone would give one Euler step's acceleration.
        sensor: The variance of a position's error.
        persistence: The noise's correlation time.
        friction: The share of an error in its own velocity that an animal's drift takes back over a whole step.
    """

    theta: float = 0.5
    process: float = 1.0
    sensor: float = 0.0
    persistence: float = 0.0
    friction: float = 0.0

    @property
    def lag(self) -> int:
        """How many of the latest samples share noise with a step, and so cannot be its instruments."""
        return 2 if self.sensor else 1 if self.theta else 0

    @cached_property
    def shapes(self) -> np.ndarray:
        """(2, frequency): the spectra of a unit of process noise, and of sensor noise."""
        z = np.exp(1j * _ANGLES)
        half = np.sin(_ANGLES / 2) ** 2
        process = (1 - 8 / 3 * self.theta * (1 - self.theta) * half) / (1 + 4 * self.persistence**2 * half)
        sensor = (z - 1) * (z - 1 + self.friction) / (1 - self.theta * self.friction)
        return np.array([process, np.abs(sensor) ** 2])

    def covariances(self, count: int) -> np.ndarray:
        return np.cos(np.outer(np.arange(count), _ANGLES)) @ ([self.process, self.sensor] @ self.shapes) / len(_ANGLES)

    @cached_property
    def roots(self) -> np.ndarray:
        """Of the moving average that the residuals are."""
        if self.persistence or not self.lag:
            return np.zeros(1)
        c = self.covariances(3)
        roots = np.roots(np.append(c[:0:-1], c) if self.sensor else c[[1, 0, 1]])
        roots = roots[np.argsort(np.abs(roots))[: len(roots) // 2]]
        return roots * np.minimum(1, 0.97 / (np.abs(roots) + 1e-300))

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """Filtered backwards in time, so that residuals become white yet stay independent of the past."""
        if not self.roots.any():
            return values
        return lfilter([1], np.poly(self.roots).real, values[..., ::-1])[..., ::-1]

    @property
    def shares(self) -> np.ndarray:
        """The variance of the whitened residual for a unit of process noise, and of sensor noise."""
        return (self.shapes / np.abs(np.polyval(np.poly(self.roots), np.exp(1j * _ANGLES))) ** 2).mean(1)


def fit_spectrum(residuals: np.ndarray, friction: float) -> tuple[Spectrum, bool]:
    """From residuals (axis, node, step) with NaN for gaps. Also returns whether the record decided theta."""
    products, counts = _lagged(residuals, _WINDOW)
    width = max(3, int(np.sum(counts > 0.2 * counts[0])))
    size = products[0] / counts[0] + 1e-300
    observed = toeplitz(products[:width] / np.maximum(counts[:width], 1) / size)
    # Residuals of uneven size are fewer samples than they seem.
    samples = counts[width - 1] * min(1.0, 3 / (np.nanmean((residuals**2 / size) ** 2) + 1e-300))

    def misfit(model: Spectrum) -> float:
        """Twice the negative log-likelihood of each residual, given those before it."""
        last = np.linalg.inv(toeplitz(model.covariances(width)) + 1e-10 * np.eye(width))[-1]
        return float(last @ observed @ last / last[-1] - np.log(last[-1]))

    def best(theta: float, extra: str | None) -> tuple[float, Spectrum]:
        def model(logs: np.ndarray) -> Spectrum:
            found = Spectrum(theta, float(np.exp(logs[0])), friction=friction)
            return replace(found, **{extra: float(np.exp(logs[1]))}) if extra else found

        start = {None: [0.0], "sensor": [-1.0, -3.0], "persistence": [1.5, 0.5]}[extra]
        result = minimize(lambda logs: misfit(model(logs)), start, bounds=[(-14, 8)] * len(start), tol=1e-10)
        return samples * result.fun + bool(extra) * (_EVIDENCE + 1e-4 * samples), model(result.x)

    plain, noisy = ([best(theta, extra) for theta in _PRIOR] for extra in (None, "sensor"))
    fits = min(plain, noisy, [best(0.5, "persistence")], key=lambda fits: min(cost for cost, _ in fits))
    chances = softmax([np.log(_PRIOR[model.theta]) - cost / 2 for cost, model in fits])
    model, thetas = fits[chances.argmax()][1], np.array([model.theta for _, model in fits])
    decided = bool(chances @ np.abs(thetas - model.theta) < 0.05)
    if not decided:
        model = best(float(chances @ thetas), "sensor" if model.sensor else None)[1]
    if model.persistence:
        return _lasting(residuals, model), True
    return replace(model, process=model.process * size, sensor=model.sensor * size), decided


def _lagged(values: np.ndarray, count: int) -> np.ndarray:
    """(2, lag): the sums of products that many steps apart, and how many there are."""
    known = np.isfinite(values)
    length = values.shape[2]
    parts = np.where(known, values, 0), known.astype(float)
    return np.array(
        [
            [np.einsum("ant,ant->", part[..., lag:], part[..., : max(0, length - lag)]) for lag in range(count)]
            for part in parts
        ]
    )


def individual(residuals: np.ndarray) -> np.ndarray:
    """Less what the animals share at each step, and rescaled so that independent noise keeps its size."""
    count = np.isfinite(residuals).sum(1, keepdims=True)
    shared = np.nansum(residuals, 1, keepdims=True) / np.maximum(count, 1)
    return np.where(count > 2, (residuals - shared) * np.sqrt(count / np.maximum(count - 1, 1)), residuals)


def _lasting(residuals: np.ndarray, model: Spectrum) -> Spectrum:
    """Smoothing makes one step follow the last closely. A forecast needs the area under the whole correlation."""
    products, counts = _lagged(individual(residuals), 60)
    covariances = products / np.maximum(counts, 1)
    area = covariances[: np.argmax(np.append(covariances, 0) <= 0)].sum() / covariances[0] - 0.5
    model = replace(model, process=1.0, persistence=float(area))
    return replace(model, process=float(covariances[0] / model.covariances(1)[0]))
