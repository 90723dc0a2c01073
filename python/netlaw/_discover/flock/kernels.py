"""Formulas for the three kernels.

The record is read once, for a flexible basis. Any candidate function is a mix of that basis, so
choosing terms and fitting their lengths needs the moment conditions alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy.optimize import least_squares

from netlaw._discover.choose import CONSTANT_COST
from netlaw._discover.flock.kinematics import Kinematics
from netlaw._discover.flock.moments import Basis
from netlaw._engine.program import values_of
from netlaw._infer.grams import inverse_scaled, solve_scaled
from netlaw._infer.selection import Selection, term_costs
from netlaw._model.second_order import ARGUMENTS, RHO, SPEED

LENGTH = sympy.Symbol("length")
_U = RHO / LENGTH
_POWERS = {0: 1.0, 2: 1.5, 1: 2.0, -1: 2.5, 4: 3.0}  # Of the speed, with their complexity.
# No candidate grows with distance, so a law stays sane beyond the distances that were visited.
_SHAPES = {
    sympy.S.One: 1.0,
    1 / RHO: 2.0,
    sympy.exp(-_U): 1.0,
    sympy.exp(-(_U**2)): 1.5,
    sympy.exp(-_U) / RHO: 2.0,
    **{1 / (1 + _U**n): 2.0 for n in (2, 4, 6)},
    **{_U**n / (1 + _U ** (2 * n)): 2.0 for n in (1, 2, 3)},
}
_REPRESENTED = 0.02  # A candidate that the basis misses by more is too sharp for the record.


def _near(rho: np.ndarray) -> float:
    """The shortest scale to resolve. In a scattered flock it is far below most distances, yet forces act there."""
    closest, close = np.quantile(rho, [0.002, 0.1]).tolist()
    return close if close < 10 * closest else 2 * closest


def flexible_basis(motion: Kinematics, fine: bool) -> Basis:
    """Powers of the speed, and bells that are evenly spaced in the log of the distance."""
    bells: list[sympy.Expr] = []
    if len(rho := motion.visited[1]):
        near = _near(rho)
        span = np.log1p(motion.farthest / near)
        count = int(np.clip(span / 0.2, 6, 32) if fine else np.clip(span / 1.0, 2, 7))
        place = sympy.log(RHO * (1 / near) + 1) * float(0.7 * count / span)
        bells = [sympy.S.One, *(sympy.exp(-((place - 0.7 * k) ** 2)) for k in range(-fine, count + 2 * fine))]
    powers = [SPEED**p for p in _POWERS][: None if fine else 2]
    cohesion = [*bells, 1 / RHO] if fine and bells else bells
    return {"propulsion": powers, "cohesion": cohesion, "alignment": bells}


@dataclass(frozen=True)
class Term:
    kernel: str
    shape: sympy.Expr  # Of the kernel's argument, and perhaps of LENGTH.
    length: float | None = None
    complexity: float = 1.0

    @property
    def formula(self) -> sympy.Expr:
        return self.shape if self.length is None else self.shape.xreplace({LENGTH: sympy.Float(self.length)})

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return values_of(self.shape, ARGUMENTS[self.kernel], LENGTH)(u, self.length or 0.0)


@dataclass(frozen=True)
class Kernels:
    terms: Sequence[Term]
    coefficients: np.ndarray
    covariance: np.ndarray  # Of the coefficients, then of the logs of the lengths.
    misfit: float = 0.0  # A chi-square,
    freedom: int = 0  # with so many degrees.

    @property
    def formulas(self) -> dict[str, sympy.Expr]:
        pairs = list(zip(self.coefficients.tolist(), self.terms, strict=True))
        return {name: sympy.Add(*(c * t.formula for c, t in pairs if t.kernel == name)) for name in ARGUMENTS}

    @property
    def basis(self) -> Basis:
        return {name: [term.formula for term in self.terms if term.kernel == name] for name in ARGUMENTS}

    def curve(self, name: str, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A kernel's values and their standard errors."""
        values = np.array([term(u) * (term.kernel == name) for term in self.terms]).reshape(-1, len(u))
        stretched = [
            c * (replace(term, length=term.length * 1.0001)(u) * (term.kernel == name) - row) / 1e-4
            for c, term, row in zip(self.coefficients, self.terms, values, strict=True)
            if term.length
        ]
        slopes = np.vstack([values, *stretched])
        return self.coefficients @ values, np.sqrt(np.abs(np.einsum("au,ab,bu->u", slopes, self.covariance, slopes)))


def as_given(basis: Basis, conditions: np.ndarray) -> Kernels:
    """Every function of the basis, with its coefficient."""
    covariance = inverse_scaled(conditions[:, :-1].T @ conditions[:, :-1])
    terms = [Term(name, function) for name, functions in basis.items() for function in functions]
    return Kernels(terms, covariance @ (conditions[:, :-1].T @ conditions[:, -1]), covariance)


class Search:
    """The kernels named in `fixed` keep the basis' own functions, and the others are chosen."""

    def __init__(self, motion: Kinematics, basis: Basis, conditions: np.ndarray, fixed: Sequence[str]) -> None:
        self._basis = basis
        self._target = conditions[:, -1]
        self._fixed = [Term(name, function) for name in fixed for function in basis[name]]
        parts = np.split(conditions[:, :-1], np.cumsum([len(functions) for functions in basis.values()])[:-1], 1)
        self._conditions = dict(zip(basis, parts, strict=True))
        self._samples = {name: motion.visited[name != "propulsion"][:1000] for name in basis}
        if len(rho := motion.visited[1]):
            rare = np.geomspace(np.median(rho), motion.farthest, 200)
            if (near := _near(rho)) < np.quantile(rho, 0.1):
                rare = np.append(rare, np.geomspace(near, np.median(rho), 300))
            self._samples |= {name: np.append(rho[:800], rare) for name in ("cohesion", "alignment")}
        self._mixes = {}
        self.candidates = list(self._fixed)
        for name in (name for name in basis if basis[name] and name not in fixed):
            u = self._samples[name]
            if name == "propulsion":
                self.candidates += [Term(name, SPEED**p, complexity=c) for p, c in _POWERS.items()]
                continue
            table = np.array([Term(name, function)(u) for function in basis[name]]).T * self._emphasis(name)[:, None]
            scales = np.linalg.norm(table, axis=0) + 1e-300
            self._mixes[name] = table, np.linalg.pinv(table / scales, 1e-7) / scales[:, None]
            lengths = np.geomspace(np.quantile(u, 0.05), 10 * u.max(), 36)
            for shape, complexity in _SHAPES.items():
                grid = [Term(name, shape, length, complexity) for length in lengths.tolist()]
                if not shape.has(LENGTH):
                    grid = [Term(name, shape, None, complexity)]
                self.candidates += [term for term in grid if self._mix(term)[1] < _REPRESENTED]

    def _emphasis(self, name: str) -> np.ndarray:
        u = self._samples[name]
        return u if name == "cohesion" else np.ones(len(u))

    def _mix(self, term: Term) -> tuple[np.ndarray, float]:
        """The term as a mix of the basis, and the share of it that the mix misses."""
        functions = list(self._basis[term.kernel])
        if term.length is None and term.shape in functions:
            return np.eye(len(functions))[functions.index(term.shape)], 0.0
        (table, inverse) = self._mixes[term.kernel]
        values = term(self._samples[term.kernel])
        values = values * self._emphasis(term.kernel)
        mix = inverse @ values
        return mix, float(np.linalg.norm(table @ mix - values) / (np.linalg.norm(values) + 1e-300))

    def _columns(self, terms: Sequence[Term]) -> np.ndarray:
        columns = [self._conditions[term.kernel] @ self._mix(term)[0] for term in terms]
        return np.array(columns).reshape(len(terms), len(self._target)).T

    def _selection(self, terms: Sequence[Term]) -> Selection:
        both = np.column_stack([self._columns(terms), self._target])
        costs = [
            0 if term in self._fixed else 6 + 2.5 * term.complexity + CONSTANT_COST * bool(term.length)
            for term in terms
        ]
        return Selection(
            both.T @ both, np.array(costs) + 1e-6 * self._target @ self._target, most=14 + len(self._fixed)
        )

    def proposed(self, curves: Mapping[str, Callable[[np.ndarray], np.ndarray]]) -> list[Term]:
        """The few candidates that best follow each of these functions."""
        found = []
        for name, curve in curves.items():
            if terms := [term for term in self.candidates if term.kernel == name]:
                u = self._samples[name]
                table = np.array([*(term(u) for term in terms), curve(u)])
                costs = term_costs(np.array([term.complexity for term in terms]), 60)
                found += [terms[k] for k in Selection(table @ table.T, costs, 60, most=3).search([[]])]
        return found

    def best(self, start: Sequence[Term] = ()) -> Kernels:
        """Chooses on a grid of lengths, fits the lengths, and chooses again while that gains."""
        fixed = list(range(len(self._fixed)))
        chosen = list(start)
        least = np.inf
        plain = [term for term in self.candidates if term.length is None and term.complexity <= 1.5]
        best: list[Term] = []
        for turn in range(4):
            pool = list(dict.fromkeys([*self.candidates, *chosen]))
            starts = [[pool.index(term) for term in terms] for terms in ([chosen] if turn else [chosen, plain])]
            support = self._selection(pool).search([fixed + terms for terms in starts])
            chosen = self._stretched(list(dict.fromkeys([*self._fixed, *(pool[k] for k in support)])))
            # Two terms on the grid may stand for one whose length lies between its points.
            for term in [term for term in chosen if term not in self._fixed]:
                fewer = self._stretched(
                    [t for t in chosen if (t.kernel, t.shape, t.length) != (term.kernel, term.shape, term.length)]
                )
                chosen = min(chosen, fewer, key=self._criterion)
            if (criterion := self._criterion(chosen)) > least - 0.5:
                break
            best = chosen
            least = criterion
        return self._estimated(sorted(best, key=lambda term: list(ARGUMENTS).index(term.kernel)))

    def _criterion(self, terms: Sequence[Term]) -> float:
        return float(np.sum(self._left(terms)[1] ** 2) + self._selection(terms).costs.sum())

    def _left(self, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
        x = self._columns(terms)
        coefficients = solve_scaled(x.T @ x, x.T @ self._target) if terms else np.zeros(0)
        return coefficients, self._target - x @ coefficients

    def _stretched(self, terms: list[Term]) -> list[Term]:
        """With their lengths fitted, each within a factor of 2."""
        free = [k for k, term in enumerate(terms) if term.length]

        def moved(logs: np.ndarray) -> list[Term]:
            factors = dict(zip(free, np.exp(logs).tolist(), strict=True))
            return [replace(t, length=t.length * factors[k]) if t.length else t for k, t in enumerate(terms)]

        if not free:
            return terms
        start = np.zeros(len(free))
        result = least_squares(
            lambda logs: self._left(moved(logs))[1], start, "2-point", (-0.7, 0.7), "dogbox", 1e-4, max_nfev=12
        )
        return moved(result.x)

    def _estimated(self, terms: list[Term]) -> Kernels:
        (coefficients, left) = self._left(terms)
        x = self._columns(terms)
        slopes = [
            c * (self._columns([replace(term, length=term.length * 1.0001)])[:, 0] - column) / 1e-4
            for c, term, column in zip(coefficients, terms, x.T, strict=True)
            if term.length
        ]
        x = np.column_stack([x, *slopes])
        covariance = inverse_scaled(x.T @ x) if terms else np.zeros((0, 0))
        return Kernels(terms, coefficients, covariance, float(left @ left), len(left) - x.shape[1])
