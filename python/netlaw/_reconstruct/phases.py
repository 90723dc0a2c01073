"""Links that act through differences of phase, where phases or their rates were measured.

A rate gives its phase only up to a constant, which drifts. So each stretch of it has a sine and a cosine of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.stats import chi2

from netlaw._infer.grams import inverse_scaled, solve_scaled
from netlaw._infer.record import Record
from netlaw._reconstruct.calibration import inflation, neg_log_chi2
from netlaw._reconstruct.windows import delayed
from netlaw._reconstruct.witness import PARTS, Witness
from netlaw._results.predictor import Units

MOST_NODES = 1000
_LAGS = 4
_STRETCH = 2000
_MOST_ROWS = 40_000
_CANDIDATES = 12
_TURN = 2 * np.pi


@dataclass(frozen=True)
class Phases:
    """One reading of a record as phases.

    Args:
        waves: (node, row): exp(i phase), at the middle of each step.
        windows: (node, 1 + column, row): the step to predict, then a constant and what is known of the node's past.
        stretches: Of the rows. A pair has one phase lag in each.
    """

    waves: np.ndarray
    windows: np.ndarray
    rows: np.ndarray
    stretches: list[slice]
    is_rate: bool

    @classmethod
    def readings(cls, record: Record, units: Units) -> Iterator[Phases]:
        """The record as phases, if they go round; else as their rates, in radians or in turns."""
        if record.states.shape[2] > _MOST_ROWS:
            record = replace(record, states=record.states[..., :_MOST_ROWS], steps=record.steps[: _MOST_ROWS - 1])
        x = record.held[0] * units.scales + units.centres
        jumps = np.abs(np.diff(x))[:, np.isfinite(record.steps)] > np.pi
        travel = np.abs(x[:, record.ends[0] - 1] - x[:, 0])
        is_wrapped = 0.9 * _TURN < np.ptp(x) < 1.25 * _TURN and 0 < jumps.mean() < 0.25
        if is_wrapped or np.median(travel / x[:, : record.ends[0]].std(1).clip(1e-300)) > 3:
            yield cls._of(record, np.unwrap(x), np.unwrap(x) / units.scales, False)
        elif not record.discrete:
            for scale in (1, _TURN):
                if scale * record.dt * x.std() < 1:
                    yield cls._of(record, scale * record.dt * (np.cumsum(x, 1) - x / 2), record.held[0], True)

    @classmethod
    def _of(cls, record: Record, phases: np.ndarray, x: np.ndarray, is_rate: bool) -> Phases:
        windows, rows = delayed(record, x, [-1, *range(_LAGS)])
        changes = -np.diff(windows, axis=1)
        known = [np.ones((len(x), 1, len(rows))), changes[:, 1:]]
        if is_rate:
            known.append(windows[:, 1:2])
        edges = np.array([0, *np.flatnonzero(np.diff(rows) > 1) + 1, len(rows)])
        starts = [np.linspace(a, b, math.ceil((b - a) / _STRETCH) + 1).astype(int)[:-1] for a, b in pairwise(edges)]
        firsts = np.concatenate(starts) if is_rate and len(rows) else np.zeros(1, int)
        stretches = [slice(a, b) for a, b in zip(firsts, [*firsts[1:], len(rows)], strict=True)]
        # Half of the last step on, as the step itself holds the noise that is to be explained.
        middles = phases[:, rows] + (phases[:, rows] - phases[:, rows - 2]) / 4
        return cls(np.exp(1j * middles), np.concatenate([changes[:, :1], *known], 1), rows, stretches, is_rate)

    @property
    def is_fittable(self) -> bool:
        return len(self.rows) > 20 * _CANDIDATES * len(self.stretches)

    @cached_property
    def _alone(self) -> np.ndarray:
        """(node, row): what each node's own past misses."""
        y = self.windows[:, :1]
        known = self.windows[:, 1:]
        return (y - y @ known.mT @ np.linalg.pinv(known @ known.mT, hermitian=True) @ known)[:, 0]

    @cached_property
    def _screened(self) -> np.ndarray:
        """(target, source): each pair's chi-square, taken alone."""
        pulls = self._alone / (self._alone.std(1, keepdims=True) + 1e-300) * self.waves
        squares = sum(
            2 * np.abs(pulls[:, s] @ self.waves[:, s].conj().T) ** 2 / (s.stop - s.start) for s in self.stretches
        )
        return squares * (1 - np.eye(len(pulls)))

    @property
    def is_promising(self) -> bool:
        """Whether a typical node has a source beyond chance."""
        least = chi2.isf(0.01 / len(self.waves), 2 * len(self.stretches))
        return self.is_fittable and bool(np.quantile(self._screened.max(1), 0.75) > least)

    def fit(self, node: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Its likeliest sources, their chi-squares, their effects (source, stretch), and the residuals.

        An effect is the coefficient of the sine, plus i times that of the cosine.
        """
        sources = np.argsort(-self._screened[node], kind="stable")[: min(_CANDIDATES, len(self.waves) - 1)]
        differences = self.waves[sources] * self.waves[node].conj()
        squares = np.zeros(len(sources))
        effects = []
        # The node's own coefficients are shared by the stretches, so the links' are projected out first.
        known = self.windows[node, 1:]
        y = self.windows[node, 0]
        columns = [np.vstack([differences.imag[:, s], differences.real[:, s]]) for s in self.stretches]
        inverses = [inverse_scaled(z @ z.T + 1e-4 * z.shape[1] * np.eye(len(z))) for z in columns]
        left = np.hstack(
            [
                self.windows[node][:, s] - self.windows[node][:, s] @ z.T @ inverse @ z
                for s, z, inverse in zip(self.stretches, columns, inverses, strict=True)
            ]
        )
        own = solve_scaled(left[1:] @ left[1:].T, left[1:] @ left[0])
        residuals = left[0] - own @ left[1:]
        driven = y - own @ known
        for s, z, inverse in zip(self.stretches, columns, inverses, strict=True):
            pairs = (inverse @ (z @ driven[s])).reshape(2, -1).T
            blocks = np.einsum("ajbj->jab", inverse.reshape(2, len(sources), 2, len(sources)))
            squares += np.einsum("ja,jab,jb->j", pairs, np.linalg.inv(blocks), pairs)
            effects.append(pairs @ [1, 1j])
        return sources, squares / (residuals.var() + 1e-300), np.transpose(effects), residuals

    def fair_residuals(self, nodes: list[int], length: int) -> np.ndarray:
        """(node, time), as large as those of held-out samples would be under the clear links alone."""
        residuals = np.full((len(nodes), length), np.nan)
        freedom = 2 * len(self.stretches)
        for out, node in zip(residuals, nodes, strict=True):
            _, squares, _, left = self.fit(node)
            out[self.rows] = left * np.sqrt(1 + np.minimum(squares, 3 * freedom).sum() / len(left))
        return residuals

    def witness(self) -> Witness:
        size = len(self.waves)
        freedom = 2 * len(self.stretches)
        squares = np.minimum(self._screened, chi2.isf(0.2, freedom))
        weights, stability = np.zeros((2, size, size))
        errors = np.outer(self._alone.std(1), np.full(size, np.sqrt(2 / len(self.rows))))
        for node in range(size):
            sources, joint, effects, residuals = self.fit(node)
            squares[node, sources] = joint
            sizes = np.sqrt(np.median(np.abs(effects) ** 2, 1))
            weights[node, sources] = sizes if self.is_rate else np.copysign(sizes, effects[:, 0].real)
            errors[node, sources] = sizes / np.sqrt(squares[node, sources] + 1e-9)
            stability[node, sources] = (
                np.nan if self.is_rate else self._stability(node, sources, effects[:, 0], residuals)
            )
        others = ~np.eye(size, dtype=bool)
        neg_log_p = neg_log_chi2(squares / inflation(squares[others], freedom), freedom) * others
        return Witness(neg_log_p - 2 * np.log(size), neg_log_p, weights, errors, np.ones((size, size)), stability)

    def _stability(self, node: int, sources: np.ndarray, effects: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        pulls = (self.waves[sources] * self.waves[node].conj() * effects[:, None]).imag
        return np.mean([part.sum(1) > 0 for part in np.array_split(pulls * (residuals + pulls), PARTS, 1)], 0)
