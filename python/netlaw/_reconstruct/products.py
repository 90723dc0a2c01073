"""Sources that act as products: a sparse polynomial of second degree in all nodes, for each node's rate of change."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netlaw._infer.grams import bordered, solve_scaled
from netlaw._infer.record import Record
from netlaw._infer.selection import Selection, persistence_factor, term_costs
from netlaw._reconstruct.calibration import neg_log_chi2
from netlaw._reconstruct.windows import delayed
from netlaw._reconstruct.witness import PARTS, Witness

MOST_NODES = 40
_MOST_ROWS = 4000
_MOST_TERMS = 12
_SLIGHT = 2e-3  # Of the square of the steps.


@dataclass(frozen=True)
class Products:
    """A flow's step is regressed on terms at its middle, and a map's on terms at its start.

    Args:
        terms: (term, row), less their means.
        pairs: (term, 2): the nodes in each term. A linear term has -1 first.
    """

    terms: np.ndarray
    pairs: np.ndarray
    steps: np.ndarray  # (node, row)
    rows: np.ndarray

    @classmethod
    def of(cls, record: Record) -> Products:
        windows, rows = delayed(record, record.states[0], [-1, 0])
        whole = np.flatnonzero(np.isfinite(windows).all((0, 1)) & record.free[:, rows + 1].all(0))
        kept = whole[np.arange(len(whole)) // 100 % math.ceil(max(len(whole), 1) / _MOST_ROWS) == 0]
        after, before = windows[..., kept].swapaxes(0, 1)
        x = np.vstack([before if record.discrete else (before + after) / 2, np.ones(len(kept))])
        pairs = np.array([(a, b) for b in range(record.size) for a in range(-1, b + 1)])
        terms = x[pairs[:, 0]] * x[pairs[:, 1]]
        steps = after - before
        centred = (part - part.sum(1, keepdims=True) / max(len(kept), 1) for part in (terms, steps))
        return cls(next(centred), pairs, next(centred), rows[kept])

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.terms @ self.terms.T

    def _selection(self, node: int, gram: np.ndarray, rows: np.ndarray, samples: float) -> Selection:
        y = self.steps[node] * rows
        costs = term_costs(1.0 + (self.pairs[:, 0] >= 0), samples)
        return Selection(bordered(gram, self.terms, y), costs, samples, most=_MOST_TERMS)

    def held_out_residuals(self, training: np.ndarray, nodes: list[int]) -> tuple[np.ndarray, int]:
        """(node, time), NaN at the training times; and how many terms are products of different nodes."""
        rows = training[self.rows]
        gram = self._gram - self.terms[:, ~rows] @ self.terms[:, ~rows].T
        residuals = np.full((len(nodes), len(training)), np.nan)
        products = 0
        for out, node in zip(residuals, nodes, strict=True):
            selection = self._selection(node, gram, rows, rows.sum())
            support = selection.search([[]], thorough=False)
            out[self.rows[~rows]] = (self.steps[node] - selection.coefficients(support) @ self.terms[support])[~rows]
            products += sum(min(a, b) >= 0 and a != b for a, b in self.pairs[support])
        return residuals, products

    def witness(self) -> Witness:
        size, count = self.steps.shape
        statistics, weights, errors, stability = np.zeros((4, size, size))
        for node in range(size):
            everywhere = np.ones(count, bool)
            selection = self._selection(node, self._gram, everywhere, count)
            support = selection.search([[]], thorough=False)
            left = self.steps[node] - selection.coefficients(support) @ self.terms[support]
            sums = np.add.reduceat(left, np.arange(0, count, 8))
            selection = self._selection(
                node, self._gram, everywhere, count / persistence_factor(sums @ sums / (left @ left + 1e-300))
            )
            support = selection.search([support, []])
            additions, removals, _ = selection.moves(support)
            # What a term gains may be the error of the difference scheme, if it is slight beside the whole step.
            slight = selection.misfit(
                selection.residual(support) + _SLIGHT * selection.gram[-1, -1]
            ) - selection.misfit(selection.residual(support))
            gains = -additions
            gains[support] = removals
            gains = np.where(gains > slight, gains, gains * np.minimum(1, 4 / (slight + 1e-300)))
            coefficients = selection.coefficients(support)
            # A weight is a root mean square, so that of no link is about the residuals' over the root of their number.
            errors[node] = np.sqrt(max(selection.residual(support), 0) / count / (selection.samples or count))
            for source in np.setdiff1d(range(size), node):
                involved = (self.pairs == source).any(1)
                statistics[node, source] = gains[involved].max()
                if (own := involved[support]).any():
                    weights[node, source], stability[node, source] = self._effect(node, support, coefficients, own)
        neg_log_p = np.maximum(neg_log_chi2(statistics, 1) - np.log(size + 1), 0)
        errors = np.where(weights != 0, np.abs(weights) / np.sqrt(statistics + 1e-9), errors)
        return Witness(
            statistics / 2 - 2 * np.log(size) - 2, neg_log_p, weights, errors, np.ones((size, size)), stability
        )

    def _effect(self, node: int, support: list[int], coefficients: np.ndarray, own: np.ndarray) -> tuple[float, float]:
        """The size of a source's terms with the sign of the largest, and how often that sign recurs in parts."""
        terms = self.terms[support]
        largest = np.argmax(own * np.abs(coefficients) * terms.std(1))
        parts = zip(np.array_split(terms, PARTS, 1), np.array_split(self.steps[node], PARTS), strict=True)
        signs = [solve_scaled(x @ x.T, x @ y)[largest] * coefficients[largest] > 0 for x, y in parts]
        return float(np.copysign(np.std((coefficients * own) @ terms), coefficients[largest])), float(np.mean(signs))
