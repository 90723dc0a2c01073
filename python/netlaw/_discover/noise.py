"""A formula for the noise, from the squares and products of the residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import sympy
from scipy.optimize import least_squares
from scipy.signal import lfilter

from netlaw._discover.design import Block, Design
from netlaw._discover.equation import ROUNDING, Equation
from netlaw._discover.findings import Estimate
from netlaw._discover.terms import Term
from netlaw._infer.grams import deviations, inverse_scaled, whitened
from netlaw._infer.record import Record
from netlaw._infer.selection import Selection, term_costs
from netlaw._model.formula import rounded
from netlaw._runtime.threads import parallel_map

_SAMPLES = 60_000
_NODES = 100
_MOST_RECENT = 2_000_000
_LARGEST_SQUARE = 25  # In variances: a normal draw all but never exceeds it.
_CACHED = 2048  # Samples whose columns stay in cache.
RELEVANT = 1e-4  # A term must change the variance by about 1.4% (root mean square), or more.


@dataclass(frozen=True)
class Noise:
    """sum(coefficients * terms) is a variance per unit time, or if `squared`, its root."""

    terms: tuple[sympy.Expr, ...] = ()
    coefficients: tuple[float, ...] = ()
    errors: tuple[float, ...] = ()
    squared: bool = False

    @property
    def total(self) -> sympy.Expr:
        return sympy.Add(*(c * term for c, term in zip(self.coefficients, self.terms, strict=True)))

    @property
    def variance(self) -> sympy.Expr:
        return self.total**2 if self.squared else self.total

    @property
    def amplitude(self) -> sympy.Expr:
        return sympy.Abs(self.total) if self.squared else sympy.sqrt(sympy.Max(self.total, 0))

    def estimates(self, variable: str, part: str) -> list[Estimate]:
        numbers = zip(self.terms, self.coefficients, self.errors, strict=True)
        return [Estimate(variable, part, rounded(term), value, error) for term, value, error in numbers]


class NoiseFit:
    """Holds the candidates' columns on a sample of steps, for all variables."""

    def __init__(
        self, design: Design, equations: Sequence[Equation], terms: Sequence[Term], samples: int = _SAMPLES
    ) -> None:
        self._design = design
        self._terms = terms
        # A few moments of many nodes may all lie in a transient, so a wide record gives many moments of fewer.
        stride = math.ceil(design.record.targeted / _NODES)
        nodes = self._nodes = slice(0, design.record.targeted, stride)
        self._silent = [equation.leaves(design) < ROUNDING for equation in equations]

        def visit(block: Block) -> tuple[np.ndarray, np.ndarray]:
            return block.columns[:, nodes].copy(), np.arange(block.span.start, block.span.stop)

        z, steps = zip(*design.map([term.column for term in terms], visit, most=samples * stride), strict=True)
        self._steps = np.concatenate(steps)
        roots = np.sqrt(np.nan_to_num(design.record.steps[self._steps]))
        self._known = np.array([e.weights[nodes, self._steps] > 0 for e in equations])
        self._kicks = np.array([e.residuals[nodes, self._steps] for e in equations]) * roots
        columns = np.concatenate(z, 2).reshape(len(terms), -1)
        self._usable = np.isfinite(columns.sum(0)) & self._known.any(0).ravel()
        self._z = columns.compress(self._usable, 1)

    def variances(self) -> list[Noise]:
        return list(parallel_map(self._variance, range(len(self._kicks)), self._design.threads))

    def covariances(self, variances: Sequence[Noise]) -> dict[tuple[int, int], Noise]:
        """The pairs of variables whose noises are correlated."""
        found = {}
        levels = self._design.evaluate(
            [noise.variance for noise in variances], self._design.record.states[..., self._steps]
        )
        for a, b in combinations(range(len(variances)), 2):
            if variances[a].terms and variances[b].terms:
                z, y, rows = self._rows(a, b)
                first, second = (np.maximum(levels[k, self._nodes].ravel()[rows], 0) for k in (a, b))
                spread = (first + 0.1 * first.mean()) * (second + 0.1 * second.mean())
                selection = self._selection(z, y, 1 / spread, relevant=20 * RELEVANT)
                if support := selection.search([[]]):
                    found[a, b] = self._noise(selection, support)
        return found

    def _rows(self, a: int, b: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns and the product of two variables' noises, on the steps that have all."""
        y = (self._kicks[a] * self._kicks[b]).ravel()
        rows = self._known[[a, b]].all(0).ravel() & np.isfinite(y) & self._usable
        kept = rows[self._usable]
        return self._z if kept.all() else self._z.compress(kept, 1), y[rows], rows

    def _selection(self, z: np.ndarray, y: np.ndarray, weights: np.ndarray, relevant: float = RELEVANT) -> Selection:
        """The search whose misfit is a chi-square."""
        roots = np.sqrt(weights)
        products = np.zeros((len(z), len(z) + 1))
        for start in range(0, len(y), _CACHED):
            rows = slice(start, start + _CACHED)
            weighted = z[:, rows] * roots[rows]
            products[:, :-1] += weighted @ weighted.T
            products[:, -1] += weighted @ (y[rows] * roots[rows])
        conditions = whitened(products, products[:, :-1])
        gram = conditions.T @ conditions
        variance = max((weights @ y**2 - gram[-1, -1]) / len(y), 1e-6 * gram[-1, -1] / len(y), 1e-300)
        complexities = np.array([term.complexity for term in self._terms[: len(z)]])
        return Selection(gram / variance, term_costs(complexities, len(y)) + relevant * len(y), most=6)

    def _noise(self, selection: Selection, support: Sequence[int]) -> Noise:
        s = list(support)
        errors = deviations(inverse_scaled(selection.gram[np.ix_(s, s)]))
        return Noise(
            tuple(self._terms[k].formula for k in s), tuple(selection.coefficients(s).tolist()), tuple(errors.tolist())
        )

    def _variance(self, index: int) -> Noise:
        if self._silent[index]:
            return Noise()
        z, y, rows = self._rows(index, index)
        if not len(y) or not y.mean() > 0:
            return Noise()
        # The weights come from the fit. A variance may span many decades, so they start from the
        # recent residuals, which also keep a fit that falls short from giving a step all the weight.
        recent = _recent(self._kicks[index] ** 2, self._known[index]).ravel()[rows]
        least = np.maximum(0.2 * recent, y / _LARGEST_SQUARE)
        fitted = recent
        support = [0]
        for floor in (0.3, 0.1, 0.05):
            spread = np.maximum(fitted, least)
            spread += floor * max(np.median(spread), 1e-6 * spread.mean())
            selection = self._selection(z, y, (spread.mean() / spread) ** 2)
            support = selection.search([support, []], thorough=floor < 0.25)
            support = support or [0]
            fitted = np.maximum(selection.coefficients(support) @ z[support], 0)
            if not fitted.any():
                return Noise()
        return self._as_square(selection, support, z, y) or self._noise(selection, support)

    def _as_square(self, selection: Selection, support: list[int], z: np.ndarray, y: np.ndarray) -> Noise | None:
        """The variance as the square of a polynomial, if that fits as well with fewer coefficients."""
        position = {term.formula: k for k, term in enumerate(self._terms)}
        coefficients = dict(zip(support, selection.coefficients(support), strict=True))
        roots = [u for u in position if coefficients.get(position.get(u**2, -1), 0) > 0][:3]
        pairs = list(product(range(len(roots)), repeat=2))
        if not roots or any(roots[a] * roots[b] not in position for a, b in pairs):
            return None
        columns = [position[roots[a] * roots[b]] for a, b in pairs]
        used = sorted(set(columns))
        spread = (np.array(columns) == np.array(used)[:, None]).astype(float)
        sizes = np.sqrt([coefficients[position[u**2]] for u in roots])

        def fit(gram: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            conditions = whitened(gram[:-1], gram[:-1, :-1])
            result = least_squares(
                lambda a: conditions[:, :-1] @ (spread @ np.outer(a * sizes, a * sizes).ravel()) - conditions[:, -1],
                start / sizes,
            )
            errors = sizes * deviations(inverse_scaled(result.jac.T @ result.jac))
            return (2 * result.cost + gram[-1, -1] - conditions[:, -1] @ conditions[:, -1], result.x * sizes, errors)

        gram = selection.gram[np.ix_([*used, -1], [*used, -1])]
        signs = product([1], *[(1, -1)] * (len(roots) - 1))
        misfit, amplitudes, errors = min((fit(gram, sizes * sign) for sign in signs), key=lambda found: found[0])
        if misfit + selection.costs[[position[u**2] for u in roots]].sum() > selection.criterion(support) + 1e-3:
            return None
        if len(roots) > 1:
            # The steps nearest to where the noise vanishes weigh most, so that place must be sharp.
            fitted = (amplitudes @ z[[position[u] for u in roots]]) ** 2
            weights = (fitted.mean() / (fitted + 2e-3 * max(np.median(fitted), 1e-4 * fitted.mean()))) ** 2
            rows = np.vstack([z[used], y]) * np.sqrt(weights)
            sharp = fit(rows @ rows.T, amplitudes)[1]
            amplitudes = sharp if np.all(np.abs(sharp - amplitudes) < 5 * errors) else amplitudes
        return Noise(tuple(roots), tuple(amplitudes.tolist()), tuple(errors.tolist()), squared=True)


def _recent(squares: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean of the squares shortly before each step. The nearest is skipped, as it shares a sample."""
    totals, counts = (lfilter([0, 0, 1], [1, -0.85], values) for values in (squares, known))
    overall = squares[known].mean()
    recent = np.where(counts > 2, totals / np.maximum(counts, 2), overall) + 1e-12 * overall
    return np.maximum(recent, squares / _LARGEST_SQUARE)


def reweighted(design: Design, equations: Sequence[Equation], noises: Sequence[Noise]) -> list[Equation]:
    """Each step weighted by the inverse of its variance: the noise's, plus a floor for all else."""
    steps = design.record.steps
    variances = design.evaluate([noise.variance for noise in noises], design.record.states[..., :-1])
    updated = []
    for equation, variance in zip(equations, np.maximum(variances, 0, out=variances), strict=True):
        unknown = ~(np.isfinite(design.record.targets[equation.index]) & np.isfinite(variance))
        stride = max(1, equation.samples // 50_000) | 1
        fitted = stride * np.flatnonzero(~unknown.flat[::stride] & (equation.weights.flat[::stride] > 0))
        squares = equation.residuals.flat[fitted] ** 2 * steps[fitted % len(steps)]
        levels = variance.flat[fitted]
        if not (levels.any() and squares.any()):
            variance[:] = 0
            floor = 1.0
        else:
            floors = np.geomspace(1e-5 * max(np.median(levels), 1e-4 * levels.mean()), squares.mean(), 16)

            def cost(guess: np.ndarray, squares: np.ndarray = squares) -> float:
                return float(np.mean(np.log(guess) + squares / guess))

            floor = floors[np.argmin([cost(levels + level) for level in floors])]
            # While the drift is far off, so is the noise's formula, and the recent residuals are the better guide.
            if len(steps) > 16 and variance.size <= _MOST_RECENT:
                recent = _recent(equation.residuals**2 * np.nan_to_num(steps), equation.weights > 0)
                least = 1e-3 * max(np.median(recent.flat[fitted]), 1e-4 * squares.mean())
                if cost(recent.flat[fitted] + least) < cost(levels + max(floor, least)):
                    variance[:] = recent
                    floor = least
        variance += floor
        weights = np.divide(steps, variance, out=variance)
        weights[unknown] = 0
        updated.append(replace(equation, weights=weights))
    return updated


def rough_noise(record: Record, k: int, residuals: np.ndarray) -> dict[sympy.Expr, float]:
    """For a start: the likeliest of a few variances that are constant, or grow as a positive variable or its square."""
    known = np.isfinite(residuals)
    squares = (residuals**2 * record.steps)[known]
    x = record.states[k, :, :-1][known]
    found = [(np.log(squares.mean()), {sympy.S.One: float(squares.mean())})]
    if np.quantile(x, 0.05) >= 0:
        for power, share in product((1, 2), (0.3, 0.03)):
            sizes = np.abs(x) ** power
            base = share * sizes.mean()
            scale = float(np.mean(squares / (sizes + base)))
            terms = {sympy.S.One: scale * float(base), sympy.Symbol(record.variables[k]) ** power: scale}
            found.append((np.log(scale * (sizes + base)).mean() + 20 * RELEVANT, terms))
    return min(found, key=lambda option: option[0])[1]
