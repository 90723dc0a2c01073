"""Fits a sum of terms to a surrogate, with the constants inside its shapes, and chooses the terms beside them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy
from scipy.optimize import leastsq

from netlaw._discover.choose import CONSTANT_COST, shape_costs
from netlaw._discover.grammar import Grammar
from netlaw._discover.surrogate import Surrogate
from netlaw._discover.terms import Family, Shape, Term, shaped, shapes_of, with_shapes
from netlaw._engine.derivative import derivative
from netlaw._engine.program import Program
from netlaw._infer.grams import bordered, eliminated
from netlaw._infer.selection import Selection, term_costs

_MOST_TERMS = 8
_LARGEST = 1e60
_STRAIGHT, _GENTLE = 0.02, 0.5  # Shares by which a shape's slope varies.


@dataclass(frozen=True)
class Candidate:
    """`misfit` and `cost` are in twice the log-likelihood."""

    terms: tuple[Term, ...]
    coefficients: np.ndarray
    misfit: float
    cost: float

    @property
    def criterion(self) -> float:
        return self.misfit + self.cost

    @property
    def by_term(self) -> dict[Term, float]:
        return dict(zip(self.terms, self.coefficients.tolist(), strict=True))

    @property
    def outline(self) -> frozenset[object]:
        return frozenset((term.form, term.shape and len(term.shape.free)) for term in self.terms)


@lru_cache
def _program(family: Family) -> Program:
    symbols = sympy.symbols(f"u c:{len(family.constants)}")
    formula = family.formula(*symbols)
    return Program([formula, *(derivative(formula, symbol) for symbol in symbols)], [s.name for s in symbols])


def curves(family: Family, u: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """(output, member, place): the values of members (member, constant), and their slopes in u and each constant."""
    states = np.empty((1 + constants.shape[1], len(constants), len(u)))
    states[0] = u
    states[1:] = constants.T[..., None]
    return _program(family).evaluate(None, states)


class Expressions:
    """The `private` terms, whose coefficients differ by node, are in every sum. Columns are times the rows' roots."""

    def __init__(
        self, surrogate: Surrogate, grammar: Grammar, target: np.ndarray, private: Collection[Term], samples: int
    ) -> None:
        self.grammar = grammar
        self.rows = surrogate.rows
        self.roots = surrogate.roots
        self.private = tuple(private)
        self.target = target * self.roots
        self.floor = surrogate.floor
        self.trusted = surrogate.trusted
        self.layers = [(matrix * self.roots[:, None]).tocsr() for matrix in self.rows.layers]
        self._samples = samples
        self._rivals = np.array([term.complexity for term in grammar.library.terms_for(grammar.variable)])
        self._values: dict[tuple[sympy.Expr, bool], np.ndarray] = {}
        self._columns: dict[Term, np.ndarray] = {}
        self._pools: dict[tuple[Term, ...], tuple[list[Term], np.ndarray, np.ndarray]] = {}

    def values(self, formulas: Sequence[sympy.Expr], on_links: bool) -> np.ndarray:
        if new := [formula for formula in formulas if (formula, on_links) not in self._values]:
            found = self.rows.at_links(new) if on_links else self.rows.at_nodes(new)
            self._values |= {(formula, on_links): row for formula, row in zip(new, found, strict=True)}
        return np.array([self._values[formula, on_links] for formula in formulas])

    def summed(self, values: np.ndarray, layer: int | None) -> np.ndarray:
        """Columns, from values (column, row or link)."""
        return values * self.roots if layer is None else (self.layers[layer] @ values.T).T

    def plain_columns(self, terms: Sequence[Term]) -> np.ndarray:
        if new := [term for term in terms if term not in self._columns]:
            columns = tamed(self.rows.at_nodes([term.column for term in new]) * self.roots)
            self._columns |= zip(new, columns, strict=True)
        return np.array([self._columns[term] for term in terms]).reshape(len(terms), len(self.roots))

    def costs(self, terms: Sequence[Term]) -> np.ndarray:
        costs = term_costs(np.array([term.complexity for term in terms]), self._samples, self._rivals)
        return np.where([term in self.private for term in terms], 0, costs)

    def cost(self, terms: Sequence[Term]) -> float:
        return float(self.costs(terms).sum() + shape_costs(terms)[1].sum())

    def misfit(self, squares: np.ndarray | float) -> np.ndarray:
        return self.trusted * np.log1p(np.maximum(squares, 0) / self.floor)

    def linearised(self, terms: Sequence[Term]) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The terms' columns, and from their coefficients, the sum's slopes in the free constants."""
        shapes = shapes_of(terms)
        firsts = dict(zip(shapes, np.cumsum([0, *(len(shape.free) for shape in shapes)]), strict=False))
        curves_at: dict[tuple[Shape, bool], np.ndarray] = {}
        blocks = []
        for term in terms:
            if term.shape is None:
                blocks.append(self._columns[term][None] if term in self._columns else self.plain_columns([term]))
                continue
            key = term.shape, term.layer is not None
            if key not in curves_at:
                curves_at[key] = self._curve(*key)[0]
            blocks.append(self.summed(curves_at[key] * self.values([term.factor], key[1]), term.layer))

        def slopes(coefficients: np.ndarray) -> np.ndarray:
            total = np.zeros((sum(len(shape.free) for shape in shapes), len(self.roots)))
            for term, block, coefficient in zip(terms, blocks, coefficients, strict=True):
                if term.shape is not None:
                    total[firsts[term.shape] : firsts[term.shape] + len(block) - 1] += coefficient * block[1:]
            return total

        return np.array([block[0] for block in blocks]).reshape(len(terms), len(self.roots)), slopes

    def fitted(self, terms: Iterable[Term]) -> Candidate:
        """By variable projection (Golub and Pereyra, 1973; Kaufman, 1975)."""
        terms = tuple(dict.fromkeys([*self.private, *terms]))
        free = [(shape, which) for shape in shapes_of(terms) for which in shape.free]
        units = np.array([shape.unit(which) for shape, which in free])

        @lru_cache(maxsize=2)
        def solved(place: tuple[float, ...]) -> tuple[tuple[Term, ...], np.ndarray, np.ndarray, np.ndarray]:
            shapes: dict[Shape, Shape] = {}
            for (shape, which), change in zip(free, (np.array(place) - 1) * units, strict=True):
                shapes[shape] = shapes.get(shape, shape).moved(which, change)
            moved = with_shapes(terms, shapes)
            columns, slopes = self.linearised(moved)
            inverse = _inverse(columns)
            coefficients = inverse @ (columns @ self.target)
            left = self.target - coefficients @ columns
            tangents = slopes(coefficients)
            tangents -= tangents @ columns.T @ inverse @ columns
            if not (np.isfinite(left @ left) and np.isfinite(tangents.sum()) and len(tangents) == len(free)):
                return moved, coefficients, np.full(len(left), _LARGEST), np.zeros((len(free), len(left)))
            return moved, coefficients, left, -tangents * units[:, None]

        place = np.ones(len(free))
        if free:
            place = leastsq(
                lambda p: solved(tuple(p))[2],
                place,
                Dfun=lambda p: solved(tuple(p))[3],
                col_deriv=True,
                full_output=True,
                ftol=2e-3,
                maxfev=25,
                factor=0.5,
                diag=place.copy(),
            )[0]
        moved, coefficients, left, _ = solved(tuple(place))
        return Candidate(moved, coefficients, float(self.misfit(left @ left)), self.cost(moved))

    def has_straight_shape(self, candidate: Candidate) -> bool:
        """Such as a ramp whose kink lies outside the record. It stands for plain terms, at less than their cost."""
        for shape, on_links in ((term.shape, term.layer is not None) for term in candidate.terms if term.shape):
            slope = self._curve(shape, on_links)[1]
            bend = np.ptp(slope) / (np.abs(slope).max() + 1e-300) if len(slope) else np.inf
            if bend <= _STRAIGHT or (bend < _GENTLE and self._is_line_enough(candidate, shape)):
                return True
        return False

    def _is_line_enough(self, candidate: Candidate, shape: Shape) -> bool:
        """Whether the shape's argument itself fits as well, but for what a constant costs."""
        columns = [self.linearised([term for term in candidate.terms if term.shape != shape])[0]]
        for term in (term for term in candidate.terms if term.shape == shape):
            factor, *parts = self.values([term.factor, *shape.parts], term.layer is not None)
            columns.append(
                self.summed(np.array([factor, factor * (np.array(shape.weights, float) @ parts)]), term.layer)
            )
        straight = tamed(np.vstack(columns))
        left = self.target - _inverse(straight) @ (straight @ self.target) @ straight
        return bool(self.misfit(left @ left) < candidate.misfit + CONSTANT_COST)

    def simpler(self, candidate: Candidate) -> Iterator[tuple[Term, ...]]:
        """Without a term, or with a constant at its plain value, where Wald's test allows it; the best first."""
        terms = candidate.terms
        free = [(shape, which) for shape in shapes_of(terms) for which in shape.free]
        columns, slopes = self.linearised(terms)
        left = self.target - candidate.coefficients @ columns
        variances = np.abs(np.diagonal(_inverse(np.vstack([columns, slopes(candidate.coefficients)]))))
        options = [
            (k, c, cost, terms[:k] + terms[k + 1 :])
            for k, (c, cost) in enumerate(zip(candidate.coefficients, self.costs(terms), strict=True))
        ]
        for shape in shapes_of(terms):
            for which, change, other in shape.simpler():
                changed = with_shapes(terms, {shape: other})
                options.append(
                    (len(terms) + free.index((shape, which)), change, candidate.cost - self.cost(changed), changed)
                )
        # The test is only to first order, so half of its loss is doubted.
        losses = [
            self.misfit(left @ left + change**2 / variances[k] / 2) - candidate.misfit - saved
            for k, change, saved, _ in options
        ]
        yield from (options[k][-1] for k in np.argsort(losses) if losses[k] < 0)

    def reselected(self, candidate: Candidate, plain: Sequence[Term]) -> tuple[Term, ...]:
        """The best terms beside its shapes' leading ones, and further parts for their arguments, to first order."""
        terms = candidate.terms
        columns, slopes = self.linearised(terms)
        sizes = np.abs(candidate.coefficients) * np.linalg.norm(columns, axis=1)
        leading = {terms[k].shape: terms[k] for k in np.argsort(sizes) if terms[k].shape}
        held = list(dict.fromkeys([*self.private, *leading.values()]))
        plain, plain_columns, plain_gram = self._pool(tuple(plain))
        others = [term for term in terms if term not in held and (term.shape or term not in plain)]
        for term in leading.values():
            site = self.grammar.site_of(term)
            others += [shaped(term.shape, factor, layer) for factor in site.factors for layer in site.layers]
        others = [term for term in dict.fromkeys(others) if term not in held]
        widenings = [(term.shape, part) for term in leading.values() for part in self.grammar.further_parts(term)]
        added = [self.linearised([*others, *held])[0], *self._widenings(candidate, widenings)]
        extra = tamed(np.vstack([*added, slopes(candidate.coefficients), self.target]))
        gram = bordered(plain_gram, plain_columns, extra)
        optional = [*plain, *others]
        first_widening = len(optional) + len(held)
        kept = [*range(len(optional)), *range(first_widening, first_widening + len(widenings)), len(gram) - 1]
        gram = eliminated(gram, np.setdiff1d(range(len(gram)), kept).tolist(), kept)
        costs = np.append(self.costs(optional), np.full(len(widenings), CONSTANT_COST + 5))
        selection = Selection(gram, costs, self.trusted, most=_MOST_TERMS, floor=self.floor / (gram[-1, -1] + 1e-300))
        present = [k for k, term in enumerate(optional) if term in terms]
        support = selection.search([present, []], thorough=not leading)
        shapes: dict[Shape, Shape] = {}
        for k, weight in zip(support, selection.coefficients(support), strict=True):
            if k >= len(optional):
                shape, part = widenings[k - len(optional)]
                shapes[shape] = shapes.get(shape, shape).widened(part, self._moderate(candidate, shape, part, weight))
        return with_shapes([*held, *(optional[k] for k in support if k < len(optional))], shapes)

    def best_subsets(self, plain: Sequence[Term], most: int) -> Iterator[list[Term]]:
        """Of each size up to the most, the plain terms that fit best."""
        plain, columns, gram = self._pool(tuple(plain))
        gram = bordered(gram, columns, self.target)
        for size in range(1, most + 1):
            selection = Selection(gram, self.costs(plain), self.trusted, most=size, floor=self.floor / gram[-1, -1])
            yield [plain[k] for k in selection.search([[]])]

    def _moderate(self, candidate: Candidate, shape: Shape, part: sympy.Expr, weight: float) -> float:
        """A new part starts with no more sway than the argument has, as a first-order step may overshoot."""
        on_links = any(term.shape == shape and term.layer is not None for term in candidate.terms)
        most = np.std(np.array(shape.weights, float) @ self.values(shape.parts, on_links))
        most /= self.values([part], on_links).std() + 1e-300
        return float(np.clip(weight, -most, most))

    def _widenings(self, candidate: Candidate, widenings: Sequence[tuple[Shape, sympy.Expr]]) -> list[np.ndarray]:
        """The sum's slopes in the weights of new parts."""
        found = []
        for shape in dict.fromkeys(shape for shape, _ in widenings):
            parts = [part for owner, part in widenings if owner == shape]
            total = np.zeros((len(parts), len(self.roots)))
            for term, coefficient in zip(candidate.terms, candidate.coefficients, strict=True):
                if term.shape == shape:
                    on_links = term.layer is not None
                    slope = coefficient * self._curve(shape, on_links)[1] * self.values([term.factor], on_links)
                    total += self.summed(slope * self.values(parts, on_links), term.layer)
            found.append(total)
        return found

    def _curve(self, shape: Shape, on_links: bool) -> tuple[np.ndarray, np.ndarray]:
        """The shape with its slopes in its free constants, and its slope in its argument."""
        parts = self.values(shape.parts, on_links)
        own = np.array([shape.own_constants], float)
        value, slope, *by_constant = curves(shape.family, np.array(shape.weights, float) @ parts, own)[:, 0]
        slopes = [*by_constant, *(slope * parts[1:])]
        return np.array([value, *(slopes[which] for which in shape.free)]), slope

    def _pool(self, terms: tuple[Term, ...]) -> tuple[list[Term], np.ndarray, np.ndarray]:
        if terms not in self._pools:
            columns = self.plain_columns(terms)
            self._pools[terms] = list(terms), columns, columns @ columns.T
        return self._pools[terms]


def tamed(columns: np.ndarray) -> np.ndarray:
    """With those that overflow anywhere set to zero, in place."""
    columns[~(np.abs(columns) < _LARGEST).all(1)] = 0
    return columns


def _inverse(columns: np.ndarray) -> np.ndarray:
    """Of their Gram matrix, with a ridge at its rounding error."""
    gram = columns @ columns.T
    return np.linalg.inv(gram + np.diag(1e-13 * np.diagonal(gram) + 1e-300))
