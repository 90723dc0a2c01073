"""One variable's drift, and its fit to the record for given terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from netlaw._discover.design import Design, batch_sums
from netlaw._discover.terms import CONSTANT, Drift, Term

ROUNDING = 1e-6  # Residuals below this share of the targets are the solver's own.


@dataclass(frozen=True)
class Equation:
    """The drift is sum(coefficients * terms), plus a constant of each node's own if it has them.

    `weights` and `residuals` are (node, step), and are zero for steps that are not fitted.
    """

    index: int
    weights: np.ndarray
    terms: tuple[Term, ...] = ()
    coefficients: np.ndarray = field(default_factory=lambda: np.zeros(0))
    constants: np.ndarray | None = None
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def drift(self) -> sympy.Expr:
        """Without the nodes' constants."""
        return sympy.Add(*(float(c) * term.column for c, term in zip(self.coefficients, self.terms, strict=True)))

    @property
    def by_term(self) -> Drift:
        drift: dict[Term, Any] = dict(zip(self.terms, self.coefficients.tolist(), strict=True))
        if self.constants is not None:
            drift[CONSTANT] = self.constants + drift.get(CONSTANT, 0)
        return drift

    @cached_property
    def samples(self) -> int:
        return int(np.count_nonzero(self.weights))

    def leaves(self, design: Design) -> float:
        """The residuals' size, relative to the targets'."""
        fitted = self.weights > 0
        return float(
            np.linalg.norm(self.residuals[fitted])
            / (np.linalg.norm(design.record.targets[self.index][fitted]) + 1e-300)
        )

    def long_run_variance(self, batch: int) -> tuple[float, float]:
        """The weighted residual's variance per step: within one step, and summed over a batch."""
        if batch not in self._variances:
            self._variances[batch] = self._measured(batch)
        return self._variances[batch]

    @cached_property
    def _variances(self) -> dict[int, tuple[float, float]]:
        return {}

    def _measured(self, batch: int) -> tuple[float, float]:
        weighted = self.weights * self.residuals
        totals = batch_sums(self.weights, batch)
        # Both are means over batches, so that a node of very large weight cannot set one and not the other.
        within, summed = (
            float(np.mean(squares[totals > 0] / totals[totals > 0]))
            for squares in (batch_sums(weighted**2, batch), batch_sums(weighted, batch) ** 2)
        )
        return max(within, 1e-300), max(summed, 1e-300)


def with_residuals(design: Design, equations: Sequence[Equation]) -> list[Equation]:
    """The equations with their residuals, and no weight on steps whose drift is unknown."""
    residuals = design.record.targets[[equation.index for equation in equations]]
    for span, fitted in design.map([e.drift for e in equations], lambda block: (block.span, block.columns)):
        residuals[..., span] -= fitted
    return [with_these(equation, left) for equation, left in zip(equations, residuals, strict=True)]


def with_these(equation: Equation, residuals: np.ndarray) -> Equation:
    """Takes over the residuals of the terms alone."""
    if equation.constants is not None:
        residuals -= equation.constants[:, None]
    unknown = ~np.isfinite(residuals)
    weights = np.where(unknown, 0, equation.weights) if equation.weights[unknown].any() else equation.weights
    residuals[weights == 0] = 0
    return replace(equation, residuals=residuals, weights=weights)
