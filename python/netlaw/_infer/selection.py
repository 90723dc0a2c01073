"""Chooses the columns of a least-squares problem by a likelihood criterion, from its Gram matrix."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from netlaw._infer.grams import INDEPENDENT

# Residuals below this fraction of the target's square are the Gram matrix's rounding error.
_ROUNDING = 1e-12


def by_node_cost(nodes: int) -> float:
    """What a value by node must gain: beyond this, a random effect has more evidence than a term costs."""
    return 2.4 * (nodes - 1) + 16


def term_costs(complexities: np.ndarray, samples: float, library: np.ndarray | None = None) -> np.ndarray:
    """What each term must gain, in twice the log-likelihood: an extended BIC.

    The size of the library counts only the terms that are no more complex, so that a plain term
    is not taxed for the exotic ones beside it. The library is these terms, unless its complexities are given.
    """
    rivals = np.searchsorted(np.sort(complexities if library is None else library), complexities, "right").clip(1)
    return np.log(max(samples, 8000)) + 2 * np.log(rivals) + 2.5 * (complexities - 1)


def persistence_factor(ratio: float) -> float:
    """How many samples count as one, from the ratio of residuals' long-run variance to their variance."""
    return max(1.0, ratio / 1.2)


@dataclass
class Selection:
    """Minimises misfit + the costs of the chosen columns.

    Args:
        gram: The Gram matrix of [columns, target].
        costs: Each column's cost.
        samples: The misfit is samples * log(residual square); if None, the residual square itself.
        groups: Columns with the same number here, if not 0, share one further cost.
        group_costs: That cost, by group number.
        most: The most columns to choose.
        floor: The share of the target's square below which a residual is not worth lowering.
    """

    gram: np.ndarray
    costs: np.ndarray
    samples: float | None = None
    groups: np.ndarray | None = None
    group_costs: np.ndarray = field(default_factory=lambda: np.zeros(1))
    most: int = 24
    floor: float = _ROUNDING

    def __post_init__(self) -> None:
        is_finite = np.isfinite(np.diagonal(self.gram))
        self.gram = np.where(np.outer(is_finite, is_finite), self.gram, 0)
        squares = np.diagonal(self.gram)[:-1]
        self._scales = np.sqrt(np.where(squares > 1e-290, squares, np.inf))
        self._products = self.gram[:-1, :-1] / self._scales / self._scales[:, None]
        self._cross = self.gram[:-1, -1] / self._scales
        self._square = float(self.gram[-1, -1])
        self._norms = np.diagonal(self._products)
        self._groups = np.zeros(len(self.costs), int) if self.groups is None else self.groups

    def coefficients(self, support: Sequence[int]) -> np.ndarray:
        s = list(support)
        return np.linalg.solve(self._products[np.ix_(s, s)], self._cross[s]) / self._scales[s]

    def residual(self, support: Sequence[int]) -> float:
        return self._square - float(self.coefficients(support) @ self.gram[list(support), -1])

    def misfit(self, residual: np.ndarray | float) -> np.ndarray:
        floored = np.maximum(residual, 0) + self.floor * self._square + 1e-300
        return floored if self.samples is None else self.samples * np.log(floored)

    def criterion(self, support: Sequence[int]) -> float:
        s = list(support)
        shared = self.group_costs[np.unique(self._groups[s])].sum()
        return float(self.misfit(self.residual(s)) + self.costs[s].sum() + shared)

    def gain(self, support: Sequence[int]) -> float:
        return self.criterion([]) - self.criterion(support)

    def independent(self, columns: Iterable[int]) -> list[int]:
        """The columns, in order, less each that the earlier ones span."""
        order = list(dict.fromkeys(columns))
        left = self._products[np.ix_(order, order)]
        kept = []
        for k, column in enumerate(order):
            if left[k, k] > 100 * INDEPENDENT:
                left = left - np.outer(left[k], left[k] / left[k, k])
                kept.append(column)
        return kept

    def in_order(self, ranking: Iterable[int]) -> list[int]:
        """Takes the ranked columns in turn, up to where the criterion is least."""
        ranked = self.independent(ranking)[: self.most]
        return min((ranked[:size] for size in range(len(ranked) + 1)), key=self.criterion)

    def search(self, starts: Iterable[Iterable[int]], thorough: bool = True) -> list[int]:
        """The best support that additions, removals and swaps reach from any of the starts."""
        best = min((self._descend(self.independent(start)) for start in starts), key=self.criterion)
        # Nearly collinear columns can stand in for each other in pairs, which no single move undoes.
        pending = sorted(best, key=lambda column: self.costs[column]) if thorough else []
        while pending:
            barred = pending.pop()
            trial = self._descend(self._descend([k for k in best if k != barred], barred))
            if self.criterion(trial) < self.criterion(best) - 1e-3:
                pending = [k for k in trial if k in pending or k not in best]
                best = trial
        return sorted(best)

    def moves(self, support: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The change of misfit on adding each column, removing each member, and each swap (member, column)."""
        s = list(support)
        rows = self._products[s]
        root = np.linalg.inv(np.linalg.cholesky(rows[:, s] + 1e-14 * np.eye(len(s))))
        inside = root @ rows
        fitted = root @ self._cross[s]
        residual = self._square - fitted @ fitted
        outside = self._norms - np.einsum("kp,kp->p", inside, inside)
        slope = self._cross - fitted @ inside
        outside[s] = 0
        slope[s] = 0
        # Removing a member frees the direction that it alone spans.
        alone = (root / np.linalg.norm(root, axis=0)).T
        freed = alone @ inside
        lost = alone @ fitted

        def gain(slope: np.ndarray, outside: np.ndarray) -> np.ndarray:
            new = outside > INDEPENDENT
            return np.where(new, slope**2 / np.where(new, outside, 1), 0)

        now = self.misfit(residual)
        swapped = (residual + lost**2)[:, None] - gain(slope + freed * lost[:, None], outside + freed**2)
        swaps = self.misfit(swapped) - now
        swaps[:, s] = np.inf
        return (self.misfit(residual - gain(slope, outside)) - now, self.misfit(residual + lost**2) - now, swaps)

    def _descend(self, support: list[int], barred: int | None = None) -> list[int]:
        seen: set[frozenset[int]] = set()
        before = support
        while frozenset(support) not in seen:
            seen.add(frozenset(support))
            try:
                additions, removals, swaps = self.moves(support)
            except np.linalg.LinAlgError:  # The last move was made on rounding error.
                return before
            before = support
            members = np.bincount(self._groups[support], minlength=len(self.group_costs))
            entry = self.costs + (self.group_costs * (members == 0))[self._groups]
            refund = (self.costs + (self.group_costs * (members == 1))[self._groups])[support]
            if barred is not None:
                entry[barred] = np.inf
            additions = additions + entry
            removals = removals - refund
            swaps = swaps + entry - refund[:, None]
            swaps += (self._groups[support, None] == self._groups) * (refund - self.costs[support])[:, None]
            if support and (removals.min() < 0 or len(support) > self.most):
                support = [k for k in support if k != support[removals.argmin()]]
            elif support and swaps.min() < -1e-3:
                member, column = np.unravel_index(swaps.argmin(), swaps.shape)
                support = [*(k for k in support if k != support[member]), int(column)]
            elif len(support) < self.most and additions.min(initial=0) < 0:
                support = [*support, int(additions.argmin())]
        return support
