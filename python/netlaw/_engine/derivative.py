"""Derivatives of formulas in the engine's functions, for real arguments. SymPy's own take symbols for complex."""

from functools import lru_cache

import sympy

from netlaw._engine.program import LinkSum
from netlaw._engine.tape import if_positive, positive_part, real_valued, sigmoid

_ZERO = sympy.S.Zero
_ONE = sympy.S.One


@lru_cache(maxsize=1 << 14)
def derivative(expr: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    """Almost everywhere: a jump counts as flat."""
    if expr == symbol:
        return _ONE
    if symbol not in expr.free_symbols:
        return _ZERO
    expr = real_valued(expr)
    inner = [derivative(argument, symbol) for argument in expr.args]
    if expr.is_Add:
        return sympy.Add(*inner)
    if expr.func is LinkSum:
        return _ZERO if inner[1] == 0 else LinkSum(expr.args[0], inner[1])
    return sympy.Add(*(_partial(expr, k) * change for k, change in enumerate(inner) if change != 0))


def _partial(expr: sympy.Expr, k: int) -> sympy.Expr:
    """By its argument number k."""
    u = expr.args[k]
    others = expr.args[:k] + expr.args[k + 1 :]
    if expr.is_Mul:
        return sympy.Mul(*others)
    if expr.is_Pow:
        base, exponent = expr.args
        return expr * sympy.log(base) if k else exponent * base ** (exponent - 1)
    if expr.func is sigmoid:
        return expr * (1 - expr)
    if expr.func is sympy.Abs:
        return if_positive(u, 1, -1)
    if expr.func is positive_part:
        return if_positive(u, 1, 0)
    if expr.func is if_positive:
        return if_positive(expr.args[0], int(k == 1), int(k == 2))
    if expr.func in (sympy.Max, sympy.Min):
        lead = u - expr.func(*others)
        return if_positive(lead if expr.func is sympy.Max else -lead, 1, 0)
    if expr.func is sympy.Mod:
        return -sympy.floor(others[0] / u) if k else _ONE
    if expr.func in (sympy.floor, sympy.sign, sympy.Heaviside):
        return _ZERO
    return expr.fdiff(k + 1)
