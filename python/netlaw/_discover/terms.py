"""The terms of which a drift is a sum, and the families of shapes with constants inside."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy

from netlaw._engine.program import LinkSum
from netlaw._engine.tape import sigmoid
from netlaw._model.formula import link_sum

type Starts = list[tuple[float, ...]]


@dataclass(frozen=True)
class Family:
    """Functions of one argument u that differ by constants."""

    name: str
    constants: tuple[str, ...]
    formula: Callable[..., sympy.Expr]  # of u and the constants
    starts: Callable[[np.ndarray], Starts]  # constants that suit these values of u
    plain: Callable[..., tuple[float, ...]]  # the nearest constants that need no fitting
    units: Callable[..., tuple[float, ...]]  # for each constant, a change that alters the shape fully
    complexity: float = 3.5
    mixing: float = 1.0  # What each further part of its argument adds to that. Few laws take a power of a sum.


def with_named_sums(formula: sympy.Expr, layers: Sequence[str]) -> sympy.Expr:
    return formula.replace(LinkSum, lambda layer, summand: link_sum(summand, layers[int(layer)]))


def written_out(formula: sympy.Expr, layers: Sequence[str]) -> sympy.Expr:
    """In the functions that a Law knows."""
    formula = with_named_sums(formula, layers)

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


def _rates(u: np.ndarray, low: float, high: float, count: int) -> Starts:
    return [(rate,) for rate in np.geomspace(low, high, count) / u.std()]


def _sigmoid_starts(u: np.ndarray) -> Starts:
    thresholds = np.quantile(u, [0.1, 0.5, 0.9])
    return [(slope / u.std(), threshold) for slope in (1.3, 4.0, 12.0, -1.3, -4.0, -12.0) for threshold in thresholds]


def _hill_starts(u: np.ndarray) -> Starts:
    constants = np.quantile(np.abs(u), [0.1, 0.5, 0.9])
    return [(constant, exponent) for exponent in (2, 4, -2, -4) for constant in constants if constant > 0]


def _exp_starts(u: np.ndarray) -> Starts:
    rates = [sign * rate for (rate,) in _rates(u, 0.25, 4, 4) for sign in (1, -1)]
    return [(rate,) for rate in rates if np.max(rate * u) < 30 and np.min(np.abs(rate * u)) < 30]


def _shifts(u: np.ndarray) -> Starts:
    """Constants c for which c + u is positive throughout."""
    lowest = u.min()
    spread = np.ptp(np.quantile(u, [0.15, 0.85])) or u.std()
    return [(share * spread - min(lowest, 0),) for share in (0.03, 0.15, 0.6, 2.5)]


def _rate_family(name: str, function: Callable[..., sympy.Expr], starts: Callable, complexity: float = 3.5) -> Family:
    return Family(
        name,
        ("rate",),
        lambda u, a: function(a * u),
        starts,
        lambda a: (int(np.copysign(1, a)),),
        lambda a: (a,),
        complexity,
    )


def _half(exponent: float) -> sympy.Expr:
    return sympy.Rational(round(2 * exponent) or 1, 2)


SIGMOID = Family(
    "sigmoid",
    ("slope", "threshold"),
    lambda u, a, b: sigmoid(a * (u - b)),
    _sigmoid_starts,
    lambda a, b: (int(np.copysign(1, a)), 0),
    lambda a, b: (a, 2 / (a or 1)),
)
FAMILIES = (
    SIGMOID,
    Family(
        "hill",
        ("constant", "exponent"),
        _hill,
        _hill_starts,
        lambda k, n: (1, round(n) or 1),
        lambda k, n: (k, n),
        3,
        2.5,
    ),
    Family(
        "reciprocal",
        ("shift",),
        lambda u, c: 1 / (c + u),
        _shifts,
        lambda c: (round(np.clip(c, 0, 1)),),
        lambda c: (c or 1,),
        1.9,
        0.5,
    ),
    _rate_family("tanh", sympy.tanh, lambda u: _rates(u, 0.4, 4, 3)),
    _rate_family("log", sympy.log, lambda u: [(1 / np.median(u),)] if u.min() > 0 else [], 3),
    _rate_family("exp", sympy.exp, _exp_starts),
    _rate_family("sin", sympy.sin, lambda u: _rates(u, 0.5, 6, 7), 5.5),
    _rate_family("cos", sympy.cos, lambda u: _rates(u, 0.5, 6, 7), 5.5),
    Family(
        "shifted log",
        ("shift",),
        lambda u, c: sympy.log(c + u),
        _shifts,
        lambda c: (round(np.clip(c, 0, 1)),),
        lambda c: (c or 1,),
        4,
        2.5,
    ),
    Family(
        "power",
        ("exponent",),
        lambda u, n: u**n,
        lambda u: [(-1.5,), (-0.5,), (0.5,), (1.5,), (2.5,)] if u.min() > 0 else [],
        lambda n: (_half(n),),
        lambda n: (1.0,),
        3,
        2.5,
    ),
    Family(
        "shifted power",
        ("shift", "exponent"),
        lambda u, c, n: (c + u) ** n,
        lambda u: [(c, n) for (c,) in _shifts(u)[1::2] for n in (-2, -0.5, 0.5)],
        lambda c, n: (1, _half(n)),
        lambda c, n: (c, 1.0),
        4.5,
        2.5,
    ),
    Family(
        "ramp",
        ("threshold",),
        lambda u, b: sympy.Max(u - b, 0),
        lambda u: [(threshold,) for threshold in np.quantile(u, [0.15, 0.5, 0.85])],
        lambda b: (0,),
        lambda b: (b or 1,),
        4,
    ),
)


@dataclass(frozen=True)
class Shape:
    """One member of a family, whose argument is the first of its parts plus a weight times each other one.

    Args:
        constants: The family's, then those weights.
        free: The numbers of the constants that are fitted.
        fitted: False while the constants are only a point of a grid.
    """

    family: Family
    parts: tuple[sympy.Expr, ...]
    constants: tuple[float, ...]
    free: tuple[int, ...]
    fitted: bool = True

    @property
    def own_constants(self) -> tuple[float, ...]:
        return self.constants[: len(self.family.constants)]

    @property
    def weights(self) -> tuple[float, ...]:
        """Of all parts."""
        return 1, *self.constants[len(self.family.constants) :]

    @cached_property
    def argument(self) -> sympy.Expr:
        return sympy.Add(*(weight * part for weight, part in zip(self.weights, self.parts, strict=True)))

    @cached_property
    def formula(self) -> sympy.Expr:
        return self.family.formula(self.argument, *self.own_constants)

    def with_constants(self, changed: Mapping[int, Any]) -> Shape:
        constants = tuple(changed.get(which, constant) for which, constant in enumerate(self.constants))
        return replace(self, constants=constants, fitted=True)

    def moved(self, which: int, change: float) -> Shape:
        return self.with_constants({which: float(self.constants[which] + change)})

    def simpler(self) -> Iterator[tuple[int, float, Shape]]:
        """Each with a free constant at a plain value, or without a part; after its number and its change."""
        count = len(self.family.constants)
        plain = *self.family.plain(*self.own_constants), *(int(np.copysign(1, weight)) for weight in self.weights[1:])
        for which in self.free:
            held = replace(self.with_constants({which: plain[which]}), free=tuple(k for k in self.free if k != which))
            if self.family.name != "shifted power" or plain[1] not in (-1, 1, 2, 3):
                yield which, float(plain[which]) - self.constants[which], held
            if which >= count:
                parts = tuple(part for k, part in enumerate(self.parts, count - 1) if k != which)
                constants = self.constants[:which] + self.constants[which + 1 :]
                free = tuple(k - (k > which) for k in held.free)
                yield which, -self.constants[which], Shape(self.family, parts, constants, free)

    def widened(self, part: sympy.Expr, weight: float) -> Shape:
        free = *self.free, len(self.constants)
        return replace(self, parts=(*self.parts, part), constants=(*self.constants, weight), free=free)

    def unit(self, which: int) -> float:
        return abs(float((*self.family.units(*self.own_constants), *self.weights[1:])[which])) or 1.0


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

    @property
    def has_source(self) -> bool:
        return any(symbol.name.endswith("_j") for symbol in self.formula.free_symbols)

    @cached_property
    def formula(self) -> sympy.Expr:
        return self.factor if self.shape is None else self.factor * self.shape.formula

    @property
    def form(self) -> object:
        """What stays the same when a shape's constants move."""
        return self.factor, self.layer, self.shape and (self.shape.family.name, frozenset(self.shape.parts))

    @cached_property
    def column(self) -> sympy.Expr:
        return self.formula if self.layer is None else LinkSum(self.layer, self.formula)


CONSTANT = Term(sympy.S.One)
type Drift = Mapping[Term, Any]  # The coefficients: each a number, or one a node.


def shaped(shape: Shape, factor: sympy.Expr, layer: int | None, only: str | None = None) -> Term:
    complexity = shape.family.complexity + (not shape.fitted) + _size(factor)
    complexity += sum(2 * max(_size(part) - 1, 0) for part in shape.parts)
    complexity += shape.family.mixing * (len(shape.parts) - 1)
    # A constant that is held at one of several plain values, such as a whole exponent, was chosen too.
    complexity += sum(k not in shape.free and abs(c) not in (0, 1) for k, c in enumerate(shape.constants))
    return Term(factor, layer, shape, complexity, ((shape.parts[0], factor),), only)


@lru_cache(maxsize=4096)
def _size(formula: sympy.Expr) -> float:
    """1 for a variable or a difference of two, and a half more for each further factor or function."""
    if formula.is_number:
        return 0.0
    if formula.is_Pow:
        return _size(formula.base) + (abs(float(formula.exp)) - bool(formula.exp > 0)) / 2
    if formula.is_Mul:
        sizes = [_size(factor) for factor in formula.args if not factor.is_number]
        return sum(sizes) - (len(sizes) - 1) / 2
    return 1 + formula.is_Function / 2


def with_shapes(terms: Iterable[Term], shapes: Mapping[Shape, Shape]) -> tuple[Term, ...]:
    """With these shapes replaced."""
    return tuple(shaped(shapes[t.shape], t.factor, t.layer) if t.shape and t.shape in shapes else t for t in terms)


def shapes_of(terms: Iterable[Term]) -> list[Shape]:
    return list(dict.fromkeys(term.shape for term in terms if term.shape is not None))


def outline_of(index: int, drift: Drift) -> object:
    """What stays the same of an equation when its numbers change."""
    return index, frozenset((term.form, term.shape and term.shape.free, np.ndim(c)) for term, c in drift.items())
