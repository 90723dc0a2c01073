"""Lowers SymPy expressions to the core's straight-line code."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
import sympy

from netlaw import _core

_CODES = {name: code for code, name in enumerate(_core.OPERATIONS)}
_REWRITTEN: dict[type, Callable[[sympy.Expr], sympy.Expr]] = {
    sympy.im: lambda u: sympy.S.Zero,
    sympy.re: lambda u: u,
    sympy.conjugate: lambda u: u,
    sympy.arg: lambda u: sympy.pi * sympy.Heaviside(-u, 0),
    sympy.cot: lambda u: 1 / sympy.tan(u),
    sympy.sec: lambda u: 1 / sympy.cos(u),
    sympy.csc: lambda u: 1 / sympy.sin(u),
    sympy.coth: lambda u: 1 / sympy.tanh(u),
    sympy.acot: lambda u: sympy.atan(1 / u),
}
_LONGEST_CHAIN = 64  # Higher whole powers go to pow.

# Where a value is: ("input", k), ("constant", k), or ("step", k) for the result of step k.
type _Value = tuple[str, int]


class Opaque(sympy.Function):
    """A function of which SymPy knows nothing, and so rewrites nothing."""

    is_number = False
    is_commutative = True

    def _eval_evalf(self, precision: int) -> None:
        return None


class sigmoid(Opaque):
    """1 / (1 + exp(-u)) as one node. SymPy is slow to build the long form, and takes factors out of it."""


class hidden_unit(Opaque):
    """tanh(u), which SymPy would examine anew at each substitution."""


class positive_part(Opaque):
    """Max(u, 0), likewise."""


class if_positive(Opaque):
    """if_positive(u, a, b) is a where u > 0, and else b."""


_DIRECT = {hidden_unit: "tanh"} | {
    getattr(sympy, name): name.lower()
    for name in (
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
        *("exp", "log", "Abs", "sign", "floor"),
    )
}


def real_valued(expr: sympy.Expr) -> sympy.Expr:
    """In the engine's functions. SymPy takes symbols for complex, and rewrites into functions of its own."""
    for function, plain in _REWRITTEN.items():
        if expr.has(function):
            expr = expr.replace(function, plain)
    return expr


class Constants:
    """The values that a program's tapes share across all lanes. Slot 0 is the time.

    The others are numbers and formulas of the scalars, computed once a call instead of once a lane.
    """

    def __init__(self, time: sympy.Symbol, scalars: Sequence[sympy.Symbol]) -> None:
        self.slots: dict[sympy.Expr | float, int] = {time: 0}
        self._scalars = set(scalars)

    def covers(self, expr: sympy.Expr) -> bool:
        return bool(expr.free_symbols <= self._scalars) and not expr.has(Opaque)

    def slot(self, value: sympy.Expr | float) -> _Value:
        key = value if getattr(value, "free_symbols", None) else _real(value)
        return "constant", self.slots.setdefault(key, len(self.slots))

    def values(self, scalars: Mapping[str, float | np.ndarray]) -> list[float]:
        numbers = {symbol: sympy.Float(float(scalars[symbol.name])) for symbol in self._scalars}
        return [0.0, *(key if isinstance(key, float) else _real(key.xreplace(numbers)) for key in [*self.slots][1:])]


def _real(number: sympy.Expr | float) -> float:
    try:
        return float(number)
    except TypeError:  # As in floating point, the root of a negative number is NaN.
        return math.nan


def lower(
    outputs: Sequence[sympy.Expr], inputs: Mapping[sympy.Expr, int], count: int, constants: Constants
) -> _core.Tape:
    """A tape for `outputs`. `inputs` gives the register, below `count`, of each expression supplied."""
    builder = _Builder(inputs, constants)
    homes: dict[_Value, int] = {}
    for k, output in enumerate(outputs):
        value = builder.value(output)
        if value[0] != "step" or value in homes:
            builder.steps.append(("copy", (value,)))
            value = "step", len(builder.steps) - 1
        homes[value] = count + k

    # A temporary is free again after its last use, which keeps the registers within the cache.
    last_use = {value: k for k, (_, operands) in enumerate(builder.steps) for value in operands}
    first_temporary = count + len(outputs)
    temporaries = 0
    free: list[int] = []
    for k, (_, operands) in enumerate(builder.steps):
        for value in dict.fromkeys(operands):
            if last_use[value] == k and homes.get(value, 0) >= first_temporary:
                free.append(homes[value])
        if ("step", k) not in homes:
            if not free:
                free.append(first_temporary + temporaries)
                temporaries += 1
            homes["step", k] = free.pop()

    def register(value: _Value) -> int:
        kind, index = value
        if kind == "step":
            return homes[value]
        return first_temporary + temporaries + index if kind == "constant" else index

    code = [
        [_CODES[name], homes["step", k], *map(register, (*operands, operands[0], operands[0])[:3])]
        for k, (name, operands) in enumerate(builder.steps)
    ]
    return _core.Tape(code, count, len(outputs), temporaries, len(constants.slots))


class _Builder:
    """Collects steps, doing each distinct one once."""

    def __init__(self, inputs: Mapping[sympy.Expr, int], constants: Constants) -> None:
        self.steps: list[tuple[str, tuple[_Value, ...]]] = []
        self._constants = constants
        self._done: dict[object, _Value] = {expr: ("input", k) for expr, k in inputs.items()}

    def value(self, expr: sympy.Expr) -> _Value:
        if expr not in self._done:
            self._done[expr] = self._lower(expr)
        return self._done[expr]

    def _emit(self, name: str, *operands: _Value) -> _Value:
        step = name, operands
        if step not in self._done:
            self._done[step] = "step", len(self.steps)
            self.steps.append(step)
        return self._done[step]

    def _lower(self, expr: sympy.Expr) -> _Value:
        number = self._constants.slot
        if expr.is_Symbol or self._constants.covers(expr):
            return number(expr)
        if expr.is_Add:
            return self._sum(expr.args)
        if expr.is_Mul:
            return self._product(self._gathered(expr.args, sympy.Mul))
        if expr.func in _REWRITTEN:
            return self.value(real_valued(expr))
        if expr.is_Pow:
            return self._power(*expr.args)
        operands = [self.value(argument) for argument in expr.args]
        if expr.func in _DIRECT:
            return self._emit(_DIRECT[expr.func], *operands)
        if expr.func is sigmoid:
            half = self._emit("tanh", self._emit("multiply", operands[0], number(0.5)))
            return self._emit("multiply_add", half, number(0.5), number(0.5))
        if expr.func is positive_part:
            return self._emit("max", operands[0], number(0.0))
        if expr.func is if_positive:
            return self._emit("if_positive", *operands)
        if expr.func in (sympy.Min, sympy.Max):
            return reduce(lambda a, b: self._emit(expr.func.__name__.lower(), a, b), operands)
        if expr.func is sympy.Mod:
            turns = self._emit("floor", self._emit("divide", *operands))
            return self._emit("multiply_subtract", turns, operands[1], operands[0])
        if expr.func is sympy.Heaviside:
            at_most_zero = self._emit("if_positive", self.value(-expr.args[0]), number(0.0), operands[1])
            return self._emit("if_positive", operands[0], number(1.0), at_most_zero)
        raise ValueError(f"cannot compute {expr}: {expr.func.__name__} is not a known function")

    def _gathered(self, parts: Sequence[sympy.Expr], combine: type[sympy.Expr]) -> list[sympy.Expr]:
        """The parts of a sum or product, with all the constant ones made into one, which is first."""
        constant, varying = sympy.sift(parts, self._constants.covers, binary=True)
        return [combine(*constant), *varying] if constant else varying

    def _sum(self, terms: Sequence[sympy.Expr]) -> _Value:
        # Products go last, so that each is fused with its addition.
        first, *rest = sorted(self._gathered(terms, sympy.Add), key=lambda term: term.is_Mul)
        total = self.value(first)
        for term in rest:
            factors = self._gathered(sympy.Mul.make_args(term), sympy.Mul)
            negative = factors[0] is sympy.S.NegativeOne and len(factors) > 1
            head, *tail = factors[negative:]
            if tail and not self._is_divisor(head) and not all(map(self._is_divisor, tail)):
                name = "multiply_subtract" if negative else "multiply_add"
                total = self._emit(name, self.value(head), self._product(tail), total)
            else:
                total = self._emit("subtract" if negative else "add", total, self._product([head, *tail]))
        return total

    def _product(self, factors: Sequence[sympy.Expr]) -> _Value:
        above = [self.value(factor) for factor in factors if not self._is_divisor(factor)]
        total = reduce(lambda a, b: self._emit("multiply", a, b), above or [self._constants.slot(1.0)])
        for factor in filter(self._is_divisor, factors):
            total = self._emit("divide", total, self._power(factor.base, -factor.exp))
        return total

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> _Value:
        x = self.value(base)
        power = float(exponent) if exponent.is_number else math.nan
        if not (2 * power).is_integer() or not 0 < abs(power) <= _LONGEST_CHAIN:
            return self._emit("pow", x, self.value(exponent))
        result = self._emit("sqrt", x) if power % 1 else None
        whole = int(abs(power))
        while whole:
            if whole % 2:
                result = x if result is None else self._emit("multiply", result, x)
            whole //= 2
            x = self._emit("multiply", x, x) if whole else x
        assert result is not None
        return result if power > 0 else self._emit("divide", self._constants.slot(1.0), result)

    def _is_divisor(self, factor: sympy.Expr) -> bool:
        inverse = factor.is_Pow and factor.exp.is_Number and factor.exp < 0
        return bool(inverse) and not self._constants.covers(factor)
