"""Each node's regression on its possible sources, given the law: one unknown a pair and layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.equation import ROUNDING, Equation
from netlaw._engine.program import compiled, separated
from netlaw._infer.selection import persistence_factor

# A coupling: by the number of the variable that it drives, a formula of both ends.
type Coupling = Mapping[int, sympy.Expr]
_STRETCH = 1 << 21  # Node-steps in one product.


def couplings_of(equations: Sequence[Equation], layers: int) -> list[Coupling]:
    couplings: list[dict[int, sympy.Expr]] = [{} for _ in range(layers)]
    for equation in equations:
        for c, term in zip(equation.coefficients, equation.terms, strict=True):
            if term.layer is not None:
                coupling = couplings[term.layer]
                coupling[equation.index] = coupling.get(equation.index, 0) + float(c) * term.formula
    return list(couplings)


def _within_solver_error(design: Design, equation: Equation) -> Equation:
    """No step of a noiseless record is surer than its solver. Else steps at rest would drown a transient's links."""
    least = design.solver_error**2 * np.nanmean(design.record.targets[equation.index] ** 2)
    return replace(equation, weights=np.minimum(equation.weights, 1 / (least + 1e-300)))


def _variance(design: Design, equation: Equation) -> float:
    """Of the weighted residual. A solver's error, which no length of record averages out, adds to it."""
    step, summed = equation.long_run_variance(design.batch)
    span = slice(0, max(100, 200_000 // design.record.size))
    weights = equation.weights[:, span]
    systematic = max(1e-6, design.solver_error / 30) ** 2 * np.nansum(
        weights * design.record.targets[equation.index, :, span] ** 2
    )
    per_node = systematic / weights.size * equation.weights.shape[1]
    return float(step * persistence_factor(summed / step) + per_node)


@dataclass(frozen=True)
class NodeSystem:
    """A Gram matrix of [law's columns, a constant a variable, pairs, residual], in units of chi-square."""

    gram: np.ndarray
    sources: np.ndarray
    pairs: np.ndarray  # (coupling, source): the column of each.
    own: list[int]  # The columns of the node's own terms, and the constants.
    shared: int  # How many columns the law has.


class Pairs:
    """The residuals of a fit, against the couplings' values on pairs of nodes."""

    def __init__(self, design: Design, equations: Sequence[Equation]) -> None:
        if design.solver_error > ROUNDING:
            equations = [_within_solver_error(design, equation) for equation in equations]
        self._design = design
        self._equations = equations
        self._states = design.record.filled[..., :-1]
        self._variances = [_variance(design, equation) for equation in equations]
        self._fields = design.record.fields
        self._law: np.ndarray | None = None

    def values(self, formulas: Sequence[sympy.Expr], target: int, sources: np.ndarray) -> np.ndarray:
        """(formula, source, step)"""
        used = {symbol.name for formula in formulas for symbol in formula.free_symbols} | {self._fields[0]}
        ends = {
            name + end: (k, nodes)
            for end, nodes in (("", [target]), ("_j", sources))
            for k, name in enumerate(self._fields)
            if name + end in used
        }
        states = np.empty((len(ends), len(sources), self._states.shape[2]))
        for row, (k, nodes) in zip(states, ends.values(), strict=True):
            row[:] = self._states[k, nodes]
        values = compiled(tuple(formulas), tuple(ends)).evaluate(None, states)
        # On a self-link, c*x_j - c*x is zero, but a fused multiply-add leaves its rounding error, and a
        # regression would scale that up to a column like any other. SymPy cancels it exactly.
        to_self = {sympy.Symbol(f"{name}_j"): sympy.Symbol(name) for name in self._fields}
        for row, formula in zip(values, formulas, strict=True):
            if formula.xreplace(to_self) == 0:
                row[sources == target] = 0
        return values if np.isfinite(values.sum()) else np.nan_to_num(values, posinf=0, neginf=0)

    def is_separable(self, coupling: Coupling) -> bool:
        return all(self._factors(formula) is not None for formula in coupling.values())

    def screen(self, coupling: Coupling, targets: np.ndarray) -> np.ndarray:
        """(target, source): the z-score of a change in each pair's weight, taken alone."""
        size = self._design.record.size
        slope, curvature = np.zeros((2, len(targets), size))
        for index, formula in coupling.items():
            weights = self._equations[index].weights[targets] / self._variances[index]
            residuals = self._equations[index].residuals[targets]
            totals = np.maximum(weights.sum(1, keepdims=True), 1e-300)
            residuals -= (weights * residuals).sum(1, keepdims=True) / totals
            if (factors := self._factors(formula)) is not None:
                first, level, second = self._products(factors, targets, weights, residuals)
            else:
                first, level, second = np.zeros((3, len(targets), size))
                for row, target in enumerate(targets):
                    values = self.values([formula], target, np.arange(size))[0]
                    first[row] = values @ (weights[row] * residuals[row])
                    level[row] = values @ weights[row]
                    second[row] = values**2 @ weights[row]
            slope += first
            curvature += np.maximum(second - level**2 / totals, 1e-6 * np.abs(second).max(1, keepdims=True))
        return slope / np.sqrt(curvature + 1e-300)

    def system(self, couplings: Sequence[Coupling], target: int, sources: np.ndarray) -> NodeSystem:
        terms = [(e.index, term) for e in self._equations for term in e.terms]
        count = len(self._equations)
        shared = len(terms)
        pairs = shared + count + np.arange(len(couplings) * len(sources)).reshape(len(couplings), -1)
        gram = np.zeros((shared + count + pairs.size + 1,) * 2)
        for equation in self._equations:
            v = equation.index
            driving = [k for k, coupling in enumerate(couplings) if v in coupling]
            if not driving:
                continue
            law = [k for k, (index, _) in enumerate(terms) if index == v]
            values = self.values([couplings[k][v] for k in driving], target, sources)
            rows = np.vstack(
                [self._law_columns()[law, target], np.ones_like(values[0, 0]), *values, equation.residuals[target]]
            )
            rows *= np.sqrt(equation.weights[target] / self._variances[v])
            place = [*law, shared + v, *pairs[driving].ravel(), -1]
            gram[np.ix_(place, place)] += rows @ rows.T
        own = [k for k, (_, term) in enumerate(terms) if term.layer is None] + [*range(shared, shared + count)]
        return NodeSystem(gram, sources, pairs, own, shared)

    def _law_columns(self) -> np.ndarray:
        if self._law is None:
            columns = [term.column for equation in self._equations for term in equation.terms]
            self._law = np.nan_to_num(self._design.evaluate(columns, self._states), copy=False, posinf=0, neginf=0)
        return self._law

    def _factors(self, formula: sympy.Expr) -> dict[sympy.Expr, sympy.Expr] | None:
        here = {sympy.Symbol(name) for name in self._fields}
        there = {sympy.Symbol(f"{name}_j"): sympy.Symbol(name) for name in self._fields}
        factors = separated(formula, here, set(there))
        if any(b.free_symbols & here for b in factors):
            return None
        return {b.xreplace(there): a for b, a in factors.items()}

    def _products(
        self, factors: dict[sympy.Expr, sympy.Expr], targets: np.ndarray, weights: np.ndarray, residuals: np.ndarray
    ) -> np.ndarray:
        """The sums of w r g, w g and w g^2 for all pairs, as products of matrices."""
        size = self._design.record.size
        count = len(factors)
        sums = np.zeros((3, len(targets), size))
        width = max(64, _STRETCH // size // count)
        for start in range(0, weights.shape[1], width):
            span = slice(start, start + width)
            values = np.nan_to_num(
                self._design.evaluate([*factors.values(), *factors], self._states[..., span]), copy=False
            )
            a = values[:count, targets]
            b = values[count:]
            w = weights[:, span]
            for k in range(count):
                sums[0] += (a[k] * w * residuals[:, span]) @ b[k].T
                sums[1] += (a[k] * w) @ b[k].T
                for m in range(k + 1):
                    sums[2] += (2 - (m == k)) * (a[k] * a[m] * w) @ (b[k] * b[m]).T
        return sums
