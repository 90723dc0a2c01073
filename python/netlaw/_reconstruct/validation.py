"""Compares settings by their losses on held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netlaw._reconstruct.sources import Settings
from netlaw._reconstruct.target import Target

_NOISELESS = 1e-3  # Of the variance of a step.


@dataclass(frozen=True)
class Trial:
    """Held-out losses (probe, time), NaN elsewhere, with the chosen sources and without any."""

    settings: Settings
    losses: np.ndarray
    alone: np.ndarray
    targets: Sequence[Target]

    @property
    def links(self) -> int:
        return sum(len(target.chosen) for target in self.targets)

    @property
    def noiseless(self) -> bool:
        """Whether steps are foreseen so well that what is left may be misfit."""
        steps = [np.log(target.y[target.known].var() + 1e-300) for target in self.targets if target.usable]
        return bool(steps) and bool(np.nanmean(self.losses) < np.mean(steps) + np.log(_NOISELESS))

    @property
    def gain(self) -> float:
        """What the sources add to the held-out likelihood, or 0 if that may be chance."""
        mean, error = difference(self.alone, self.losses)
        return mean if mean > 1.5 * error else 0.0


def difference(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The mean of first - second on the samples that both have, and its standard error."""
    changes = first - second
    changes = changes[np.isfinite(changes)]
    if len(changes) < max(20, 0.5 * np.isfinite(first).sum()):
        return -np.inf, 0.0
    means = [part.mean() for part in np.array_split(changes, 20)]
    return float(changes.mean()), float(np.std(means) / np.sqrt(19))


def improves(old: np.ndarray, new: np.ndarray, errors: float = 2.0, margin: float = 0.0) -> bool:
    mean, error = difference(old, new)
    return mean > errors * error + margin


def held_out_losses(residuals: np.ndarray) -> np.ndarray:
    """The log of the local mean square: twice the negative log-likelihood, were that variance known."""
    squares = np.pad(residuals**2, (0, -len(residuals) % 4), mode="edge").reshape(-1, 4).mean(1)
    return np.log(np.repeat(squares, 4)[: len(residuals)] + 1e-26)


def losses_of(residuals: np.ndarray) -> np.ndarray:
    """For residuals (probe, time) that are NaN where they are not held out."""
    losses = np.full(residuals.shape, np.nan)
    for out, row in zip(losses, residuals, strict=True):
        if (known := np.isfinite(row)).any():
            out[known] = held_out_losses(row[known])
    return losses
