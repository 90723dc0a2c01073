"""Text to SymPy, without running it: SymPy's own parser calls eval, so Python's syntax tree is read."""

import ast
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import sympy
from sympy.core.symbol import Str
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from netlaw._engine.tape import Opaque, real_valued

MAX_LENGTH = 10_000
MAX_DEPTH = 40
MAX_EXPONENT = 1000

FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {
    name: getattr(sympy, name)
    for name in (
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
        *("exp", "log", "sqrt", "Abs", "sign", "floor", "Min", "Max", "Mod", "Heaviside"),
    )
}
FUNCTIONS |= {"abs": sympy.Abs, "min": sympy.Min, "max": sympy.Max}
FUNCTIONS["sigmoid"] = lambda u: 1 / (1 + sympy.exp(-u))
T = sympy.Symbol("t")
DEFAULT_LAYER = "links"


class sum_j(Opaque):
    """sum_j(g, layer) is the sum over j of A[i, j] * g."""

    @property
    def layer(self) -> str:
        return str(self.args[1])

    def _sympystr(self, printer: Any) -> str:
        layer = (
            "" if self.layer == DEFAULT_LAYER else f", {self.layer if self.layer.isidentifier() else repr(self.layer)}"
        )
        return f"sum_j({printer.doprint(self.args[0])}{layer})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\left({link_sum_latex(self.layer)} \left({printer._print(self.args[0])}\right)\right)"
        return text if exp is None else f"{text}^{{{exp}}}"


class delayed(Opaque):
    """delayed(x, tau) is x(t - tau)."""

    def _sympystr(self, printer: Any) -> str:
        return f"{self.args[0]}(t - {printer.parenthesize(self.args[1], PRECEDENCE['Add'])})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"{printer._print(self.args[0])}\left({printer._print(T - self.args[1])}\right)"
        return text if exp is None else f"{text}^{{{exp}}}"


def link_sum(summand: sympy.Expr, layer: Any = DEFAULT_LAYER) -> sympy.Expr:
    if summand.has(sum_j):
        raise ValueError("a sum over links cannot hold another")
    return sum_j(summand, Str(str(layer)))


def link_sum_latex(layer: str) -> str:
    kind = "" if layer == DEFAULT_LAYER else rf"^{{\text{{{re.sub('[^A-Za-z0-9 -]', ' ', layer)}}}}}"
    return rf"\sum_j A{kind}_{{ij}}"


def _at_time(name: str, arguments: Sequence[sympy.Expr]) -> sympy.Expr:
    """A call of anything but a function is a variable at an earlier time."""
    if len(arguments) != 1 or not arguments[0].has(T):
        raise ValueError(
            f"unknown function {name!r}; known are {', '.join(FUNCTIONS)} and sum_j. A delay is written {name}(t - 5)"
        )
    delay = T - arguments[0]
    if delay.has(T, delayed, sum_j) or (delay.is_number and not (delay.is_real and delay >= 0)):
        raise ValueError(f"the delay in {name}({arguments[0]}) must be a constant, and not negative")
    return delayed(sympy.Symbol(name), delay) if delay != 0 else sympy.Symbol(name)


def with_names(expr: sympy.Expr, names: Iterable[str]) -> sympy.Expr:
    """With these names as they are spelled. Python's parser turns the micro sign, for one, into a Greek letter."""
    spellings = {unicodedata.normalize("NFKC", name + end): name + end for name in names for end in ("", "_j")}
    return expr.xreplace(
        {sympy.Symbol(parsed): sympy.Symbol(name) for parsed, name in spellings.items() if parsed != name}
    )


def check_name(what: str, name: Any) -> str:
    """A name that formulas can use."""
    name = name.name if isinstance(name, sympy.Symbol) else name
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
        raise ValueError(f"the {what} {name!r} needs a name of letters, digits and _ that is no Python keyword")
    if name in FUNCTIONS or name == "pi" or name.endswith("_j") or name.startswith("_"):
        raise ValueError(
            f"the {what} {name!r} needs another name: functions, pi, and names that end in _j or start with _ are taken"
        )
    return str(name)


def as_formula(formula: Any, place: str, longest: int = MAX_LENGTH) -> sympy.Expr:
    """A formula from text, a number or SymPy, with plain symbols. `place` names it in errors."""
    if isinstance(formula, sympy.Expr):
        expr = formula.xreplace({s: sympy.Symbol(s.name) for s in formula.free_symbols if s != sympy.Symbol(s.name)})
        try:
            expr = real_valued(expr).replace(lambda part: isinstance(part, sympy.Function), _known_call)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    elif isinstance(formula, str):
        try:
            if len(formula) > longest:
                raise ValueError(f"the formula has {len(formula):,} characters, and the limit is {longest:,}")
            expr = _parse(formula)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    elif isinstance(formula, Real):
        expr = sympy.sympify(formula)
    else:
        raise TypeError(f"{place} must be text, a number or a SymPy expression, not {type(formula).__name__}")
    if expr.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I):
        raise ValueError(f"{place} is not a finite, real formula: {expr}")
    return expr


def _known_call(call: sympy.Function) -> sympy.Expr:
    if call.func in (*FUNCTIONS.values(), sum_j, delayed):
        return call
    name = call.func.__name__
    return link_sum(*call.args[:2]) if name == "sum_j" else _at_time(name, call.args)


@lru_cache(maxsize=4096)
def _parse(text: str) -> sympy.Expr:
    try:
        tree = ast.parse(" ".join(text.replace("^", "**").replace("\N{MINUS SIGN}", "-").split()), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"cannot read {text[:200]!r} as a formula: {error.msg}") from None
    except RecursionError, MemoryError:
        raise ValueError(f"the formula is nested more than {MAX_DEPTH} deep") from None
    return real_valued(_build(tree.body, 0))


def _build(node: ast.expr, depth: int) -> sympy.Expr:
    if depth > MAX_DEPTH:
        raise ValueError(f"the formula is nested more than {MAX_DEPTH} deep")
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return _bounded(sympy.sympify(value))
        case ast.Name(id=name):
            return sympy.pi if name == "pi" else sympy.Symbol(name)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _build(operand, depth + 1) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            # A long sum is a deep tree to Python, but is no nesting to its author.
            terms = []
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                terms.append(_build(node.right, depth + 1) * (-1 if isinstance(node.op, ast.Sub) else 1))
                node = node.left
            return sympy.Add(_build(node, depth + 1), *terms)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _apply(_OPERATORS[type(op)], [left, right], node, depth)
        case ast.Call(func=ast.Name(id="sum_j"), args=[summand], keywords=[]):
            return link_sum(_build(summand, depth + 1))
        case ast.Call(
            func=ast.Name(id="sum_j"), args=[summand, ast.Name(id=layer) | ast.Constant(value=str(layer))], keywords=[]
        ):
            return link_sum(_build(summand, depth + 1), layer)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name != "sum_j":
            if name not in FUNCTIONS:
                return _at_time(name, [_build(arguments[0], depth + 1)] if len(arguments) == 1 else [])
            return _apply(FUNCTIONS[name], arguments, node, depth)
    raise ValueError(f"a formula holds only numbers, names, + - * / ** % and functions, not {_shown(node)}")


def _apply(function: Callable[..., sympy.Expr], operands: list[ast.expr], node: ast.expr, depth: int) -> sympy.Expr:
    values = [_build(operand, depth + 1) for operand in operands]
    try:
        return _bounded(function(*values))
    except TypeError, IndexError:
        raise ValueError(f"wrong arguments in {_shown(node)}") from None
    except ZeroDivisionError:
        raise ValueError(f"division by zero in {_shown(node)}") from None


def _shown(node: ast.expr) -> str:
    try:
        return repr(ast.unparse(node)[:200])
    except RecursionError:
        return "a part nested too deep to show"


def _bounded(expr: sympy.Expr) -> sympy.Expr:
    """Keeps numbers within floating point, so that SymPy never computes with a million digits."""
    factor, rest = expr.as_coeff_Mul()
    if factor.is_Rational and max(abs(factor.p), factor.q) > 2**64:
        expr = sympy.Float(factor, 17) * rest
    size = abs(expr.evalf()) if expr.is_number else abs(factor)
    if size.is_Float and size > sympy.Float("1e308"):
        raise ValueError("a number in the formula is too large for floating point")
    return expr


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if exponent.is_number and exponent.is_finite and abs(exponent) > MAX_EXPONENT:
        raise ValueError(f"an exponent is {exponent}, and the limit is {MAX_EXPONENT}")
    return base**exponent


_OPERATORS: dict[type, Callable[..., sympy.Expr]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: sympy.Mod,
    ast.Pow: _power,
}


def names_in(formulas: Iterable[sympy.Expr]) -> set[str]:
    """The names that they use, at either end of a link."""
    return {symbol.name.removesuffix("_j") for formula in formulas for symbol in formula.free_symbols}


def at_source(expr: sympy.Expr) -> sympy.Expr:
    """The same formula at a link's source: x becomes x_j."""
    return expr.xreplace({s: sympy.Symbol(f"{s.name}_j") for s in expr.free_symbols})


class _Printer(StrPrinter):
    def __init__(self, number_format: str) -> None:
        super().__init__()
        self._format = number_format

    def _print_Float(self, number: sympy.Float) -> str:
        return format(float(number), self._format)

    def _print_Exp1(self, _: sympy.Expr) -> str:
        return "exp(1)"


def rounded(expr: sympy.Expr) -> str:
    """A formula for reading, with its numbers shortened."""
    return str(_Printer(".5g").doprint(expr))


def exact(expr: sympy.Expr) -> str:
    """A formula as text that reads back with the same values."""
    return str(_Printer("").doprint(expr))


def read_back(text: str) -> sympy.Expr:
    """What `exact` wrote, which may be far longer than what a person types."""
    return as_formula(text, "a formula", 100 * MAX_LENGTH)


def typeset(expr: sympy.Expr, by_node: Iterable[str]) -> str:
    """As LaTeX, with its numbers shortened, and the index i or j on the names that belong to a node."""
    names = {
        sympy.Symbol(name + end): sympy.latex(sympy.Symbol(f"{name}_{index}"))
        for name in by_node
        for end, index in (("", "i"), ("_j", "j"))
    }
    with sympy.evaluate(False):
        short = expr.xreplace({number: sympy.Float(number, 5) for number in expr.atoms(sympy.Float)})
    return str(sympy.latex(short, symbol_names=names))
