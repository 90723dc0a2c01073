"""The terms of which a drift is a sum, and the families of shapes with constants inside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy

from netlaw._engine.program import LinkSum
from netlaw._engine.tape import sigmoid


@dataclass(frozen=True)
class Family:
    """Functions of one argument u that differ by constants."""

    name: str
    constants: tuple[str, ...]
    formula: Callable[..., sympy.Expr]  # of u and the constants
    starts: Callable[[np.ndarray], list[tuple[float, ...]]]  # constants that suit these values of u
    plain: Callable[..., tuple[float, ...]]  # the nearest constants that need no fitting
    units: Callable[..., tuple[float, ...]]  # for each constant, a change that alters the shape fully


def written_out(formula: sympy.Expr) -> sympy.Expr:
    """In the functions that a Law knows."""

    def long_form(u: sympy.Expr) -> sympy.Expr:
        # SymPy may take the exponential of u's constant out as a factor, beyond floating point.
        if abs(u.as_coeff_Add()[0]) > 200:
            return (1 + sympy.tanh(u / 2)) / 2
        return 1 / (1 + sympy.exp(-u, evaluate=False))

    return formula.xreplace({call: long_form(call.args[0]) for call in formula.atoms(sigmoid)})


def _hill(u: sympy.Expr, constant: float, exponent: float) -> sympy.Expr:
    if isinstance(exponent, sympy.Symbol):
        return sigmoid(exponent * (sympy.log(sympy.Abs(u) + 1e-100) - sympy.log(abs(constant))))
    power = (u if exponent % 2 == 0 else sympy.Abs(u)) ** abs(exponent)
    half = sympy.sympify(abs(constant)) ** abs(exponent)
    return (power if exponent > 0 else half) / (half + power)


def _rates(u: np.ndarray, low: float, high: float, count: int) -> list[tuple[float, ...]]:
    return [(rate,) for rate in np.geomspace(low, high, count) / u.std()]


def _sigmoid_starts(u: np.ndarray) -> list[tuple[float, ...]]:
    thresholds = np.quantile(u, [0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97])
    return [(slope / u.std(), threshold) for slope in (1.5, 5.0, -1.5, -5.0) for threshold in thresholds]


def _hill_starts(u: np.ndarray) -> list[tuple[float, ...]]:
    constants = np.quantile(np.abs(u), [0.05, 0.25, 0.5, 0.75, 0.95, 0.95]) * [1, 1, 1, 1, 1, 3]
    exponents = (1, 2, 4, -1, -2, -4) if np.quantile(u, 0.05) >= 0 else (2, 4, -2, -4)
    return [(constant, exponent) for exponent in exponents for constant in constants if constant > 0]


def _exp_starts(u: np.ndarray) -> list[tuple[float, ...]]:
    rates = [sign * rate for (rate,) in _rates(u, 0.15, 2.5, 5) for sign in (1, -1)]
    return [(rate,) for rate in rates if np.abs(rate * u).max() < 50]


def _rate_family(name: str, function: Callable[..., sympy.Expr], starts: Callable) -> Family:
    return Family(name, ("rate",), lambda u, a: function(a * u), starts, lambda a: (int(np.sign(a)),), lambda a: (a,))


SIGMOID = Family(
    "sigmoid",
    ("slope", "threshold"),
    lambda u, a, b: sigmoid(a * (u - b)),
    _sigmoid_starts,
    lambda a, b: (int(np.sign(a)), 0),
    lambda a, b: (a, 2 / a),
)
FAMILIES = (
    SIGMOID,
    Family("hill", ("constant", "exponent"), _hill, _hill_starts, lambda k, n: (1, round(n) or 1), lambda k, n: (k, n)),
    _rate_family("tanh", sympy.tanh, lambda u: _rates(u, 0.3, 8, 6)),
    _rate_family("exp", sympy.exp, _exp_starts),
    _rate_family("sin", sympy.sin, lambda u: _rates(u, 0.4, 8, 16)),
    _rate_family("cos", sympy.cos, lambda u: _rates(u, 0.4, 8, 16)),
    Family(
        "power",
        ("exponent",),
        lambda u, n: u**n,
        lambda u: [(-1.5,), (-0.5,), (0.5,), (1.5,), (2.5,)] if u.min() > 0 else [],
        lambda n: (sympy.Rational(round(2 * n) or 1, 2),),
        lambda n: (1.0,),
    ),
)


@dataclass(frozen=True)
class Shape:
    """One member of a family. `free` numbers the constants that are fitted."""

    family: Family
    argument: sympy.Expr
    constants: tuple[float, ...]
    free: tuple[int, ...]
    fitted: bool = False  # False while the constants are only a point of a grid.

    @cached_property
    def formula(self) -> sympy.Expr:
        return self.family.formula(self.argument, *self.constants)

    def moved(self, which: int, change: float) -> "Shape":
        constants = list(self.constants)
        constants[which] = float(constants[which] + change)
        return replace(self, constants=tuple(constants), fitted=True)

    def snapped(self, which: int) -> "Shape":
        """With that constant at its plain value, and fitted no more."""
        constants = list(self.constants)
        constants[which] = self.family.plain(*constants)[which]
        return replace(self, constants=tuple(constants), free=tuple(k for k in self.free if k != which))

    def mirrored(self) -> "Shape":
        """One minus the shape, if its family has that."""
        signs = {"sigmoid": (-1, 1), "hill": (1, -1)}.get(self.family.name, (1,))
        return replace(self, constants=tuple(sign * c for sign, c in zip(signs, self.constants, strict=True)))

    def unit(self, which: int) -> float:
        return abs(float(self.family.units(*self.constants)[which]))


@dataclass(frozen=True)
class Term:
    """factor * shape, in a node's own drift (no layer) or summed over a layer's links.

    `curves` pairs each argument in which the term is not linear with what multiplies that curve.
    `only` restricts the term to one variable's equation.
    """

    factor: sympy.Expr
    layer: int | None = None
    shape: Shape | None = None
    complexity: float = field(default=1.0, compare=False)
    curves: tuple[tuple[sympy.Expr, sympy.Expr], ...] = field(default=(), compare=False)
    only: str | None = field(default=None, compare=False)

    @cached_property
    def formula(self) -> sympy.Expr:
        return self.factor if self.shape is None else self.factor * self.shape.formula

    @property
    def form(self) -> object:
        """What stays the same when a shape's constants move."""
        return self.factor, self.layer, self.shape and (self.shape.family.name, self.shape.argument)

    @cached_property
    def column(self) -> sympy.Expr:
        return self.formula if self.layer is None else LinkSum(self.layer, self.formula)


CONSTANT = Term(sympy.S.One)


def shaped(shape: Shape, factor: sympy.Expr, layer: int | None, only: str | None = None) -> Term:
    complexity = 3.5 + (factor != 1) + (not shape.fitted) + 2 * (shape.family.name in ("sin", "cos"))
    return Term(factor, layer, shape, complexity, ((shape.argument, factor),), only)


def shapes_of(terms: Sequence[Term]) -> list[Shape]:
    return list(dict.fromkeys(term.shape for term in terms if term.shape is not None))
