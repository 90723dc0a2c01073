"""Chooses a drift's terms, and those whose coefficients differ by node, from each node's Gram matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlaw._discover.choose import shape_costs
from netlaw._discover.terms import Term
from netlaw._infer.grams import eliminated, restored
from netlaw._infer.scoring import without_own
from netlaw._infer.selection import Selection

_MOST_BY_NODE = 4  # In one equation.


@dataclass(frozen=True)
class Subsets:
    """A subset is the numbers of its `own` terms, which differ by node, and the `support` of the shared ones.

    Args:
        terms: Each with the number of its equation.
        grams: By node, of [terms, the other parameters, innovation], in units of the deviance.
        values: (node, term): the coefficients at which those were taken.
        costs: Of each term as a shared one.
        own_costs: Of each as one that differs by node.
        most: Shared terms.
    """

    terms: Sequence[tuple[int, Term]]
    grams: np.ndarray
    values: np.ndarray
    costs: np.ndarray
    own_costs: np.ndarray
    most: int

    def best(self, own: list[int], allowed: Sequence[int], is_stated: bool) -> tuple[list[int], list[int]]:
        """From the present subset. If the `allowed` terms were stated, all that are in the law differ by node."""
        count = len(self.terms)
        support = np.flatnonzero(self.values.any(0)).tolist()
        for _ in range(count + 1):
            support = self.selection(own)[0].search([support, [], range(count)])
            trials = self._with_one_more(own, allowed) if is_stated else self._neighbours(own, allowed)
            best = min([own, *trials], key=lambda trial: self._criterion(trial, [*support, *own], len(own)))
            if is_stated:
                best = sorted({*best, *(k for k in allowed if k in support)})
            if best == own:
                break
            support = [*support, *own]
            own = best
        return own, self.selection(own)[0].independent(support)

    def coefficients(self, own: Sequence[int], support: Sequence[int]) -> dict[int, Any]:
        """By the term's number: a number, or one a node."""
        selection, responses = self.selection(own)
        shared = selection.coefficients(support)
        steps = responses[..., -1] - responses[..., support] @ shared
        by_node = {k: self.values[:, k] + step for k, step in zip(own, steps.T, strict=True)}
        return dict(zip(support, shared.tolist(), strict=True)) | by_node

    def selection(self, own: Sequence[int]) -> tuple[Selection, np.ndarray]:
        """Among shared terms, once each node has fitted its own; and those fits."""
        count = len(self.terms)
        # The target is the innovation with the shared terms taken out of the prediction.
        shared = np.where(np.isin(np.arange(count), own), 0, self.values)
        total, responses = without_own(restored(self.grams, shared), own)
        gram = eliminated(total, range(count, len(total) - 1), [*range(count), -1])
        twins = self._twins(own)
        gram[twins] = 0
        gram[:, twins] = 0
        shapes = shape_costs([term for _, term in self.terms])
        return Selection(gram, self.costs, None, *shapes, self.most), responses

    def _criterion(self, own: Sequence[int], support: Sequence[int], present: int) -> float:
        selection = self.selection(own)[0]
        support = selection.independent(support)
        if len(own) < present:  # Other terms may do what a coefficient by node did.
            support = selection.search([support], thorough=False)
        return selection.criterion(support) + self.own_costs[list(own)].sum()

    def _with_one_more(self, own: Sequence[int], allowed: Sequence[int]) -> Iterator[list[int]]:
        return (sorted([*own, k]) for k in allowed if k not in own)

    def _neighbours(self, own: Sequence[int], allowed: Sequence[int]) -> Iterator[list[int]]:
        """With one term more or fewer, or with one swapped for another of its equation."""
        equations = np.array([index for index, _ in self.terms], int)
        swaps = [{a, b} for a in own for b in allowed if b not in own and equations[a] == equations[b]]
        for change in [*({k} for k in allowed), *swaps]:
            trial = sorted({*own} ^ change)
            if np.bincount(equations[trial], minlength=1).max() <= _MOST_BY_NODE:
                yield trial

    def _twins(self, own: Sequence[int]) -> list[int]:
        """The couplings that are a cheaper one but for terms that differ by node, as x_j - x is x_j where x does.

        The scores are differences, whose errors would tell such columns apart.
        """
        absorbed = {(index, term.formula) for index, term in (self.terms[k] for k in own) if term.layer is None}
        if not absorbed:
            return []
        seen = set()
        twins = []
        for k in np.argsort(self.costs, kind="stable").tolist():
            index, term = self.terms[k]
            if term.layer is not None:
                parts = term.formula.as_coefficients_dict().items()
                left = frozenset(part for part in parts if (index, part[0]) not in absorbed)
                if not left or (index, term.layer, left) in seen:
                    twins.append(k)
                seen.add((index, term.layer, left))
        return twins
