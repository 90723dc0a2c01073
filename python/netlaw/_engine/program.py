"""Formulas with sums over links, compiled for the core. It serves simulation and libraries alike."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import Protocol

import numpy as np
import sympy

from netlaw import _core
from netlaw._engine.tape import Constants, Opaque, lower

TIME = sympy.Symbol("_time")
_MOST_PRODUCTS = 16  # A term that splits into more is cheaper to compute on each link.


class Links(Protocol):
    """What a program needs of a network."""

    size: int
    graphs: list[_core.Graph]

    def in_strength(self, layer: int) -> np.ndarray: ...


class LinkSum(Opaque):
    """LinkSum(layer, g) is the sum over j of A[i, j] * g, in the layer with that number."""


class Program:
    """Computes `outputs` at every node.

    `varying` names the fields that change in time, `fixed` those that differ only by node, and
    `scalars` the numbers that are given at each call. `lagged` numbers the layers
    whose links have delays. Preparing does not depend on the graph.
    """

    def __init__(
        self,
        outputs: Sequence[sympy.Expr],
        varying: Sequence[str],
        fixed: Sequence[str] = (),
        scalars: Sequence[str] = (),
        noises: Sequence[str] = (),
        lagged: Collection[int] = (),
    ) -> None:
        self.given = (*varying, *fixed)
        self._lagged = lagged
        self._fixed = fixed
        here = [sympy.Symbol(name) for name in (*varying, *fixed)]
        there = [sympy.Symbol(f"{name}_j") for name in (*varying, *fixed)]
        self._here = set(here)
        self._there = dict(zip(there, here, strict=True))
        self._sums: dict[tuple[int, sympy.Expr], sympy.Symbol] = {}
        outputs = [self._without_sums(output) for output in outputs]

        in_strengths = {layer: name for (layer, b), name in self._sums.items() if b == 1}
        by_link = [key for key in self._sums if self._is_by_link(*key)]
        by_field = {key: key[1].xreplace(self._there) for key in self._sums if key[1] != 1 and key not in by_link}
        self._strength_layers = list(in_strengths)
        given = [*here, *in_strengths.values()]
        derived = [b for b in dict.fromkeys(by_field.values()) if b not in self._here]
        fields = {field: k for k, field in enumerate([*given, *derived])}
        constants = self._constants = Constants(TIME, [sympy.Symbol(name) for name in scalars])

        both_ends = {
            end: k + side * len(fields) for side, ends in enumerate((here, there)) for k, end in enumerate(ends)
        }
        by_link.sort(key=lambda key: key[0])
        link_sums = [
            (layer, lower([b for k, b in by_link if k == layer], both_ends, 2 * len(fields), constants))
            for layer in dict.fromkeys(layer for layer, _ in by_link)
        ]
        supplied = [*fields, *(self._sums[key] for key in (*by_field, *by_link)), *map(sympy.Symbol, noises)]
        self.core = _core.Program(
            len(varying),
            len(given) - len(varying),
            len(noises),
            lower(derived, {field: fields[field] for field in given}, len(given), constants),
            [(layer, fields[b]) for (layer, _), b in by_field.items()],
            link_sums,
            lower(outputs, {expr: k for k, expr in enumerate(supplied)}, len(supplied), constants),
        )

    def bind(
        self, network: Links, values: Mapping[str, float | np.ndarray]
    ) -> tuple[tuple[_core.Graph, ...], list[float], np.ndarray]:
        """The layers, constants and fixed fields that the core's calls take. A field may be (run, node)."""
        fields = [values[name] for name in self._fixed] + [network.in_strength(k) for k in self._strength_layers]
        runs = max([1, *(np.shape(field)[0] for field in fields if np.ndim(field) == 2)])
        fixed = np.empty((runs, len(fields), network.size))
        for k, field in enumerate(fields):
            fixed[:, k] = field
        return tuple(network.graphs), self._constants.values(values), fixed

    def evaluate(
        self,
        network: Links | None,
        states: np.ndarray,
        values: Mapping[str, float | np.ndarray] | None = None,
        threads: int = 1,
    ) -> np.ndarray:
        """From states (field, node, time) to outputs (output, node, time). Without link sums, no network is needed."""
        if network is None:
            return self.core.evaluate(
                [], self._constants.values(values or {}), np.empty((1, 0, states.shape[1])), states, threads
            )
        return self.core.evaluate(*self.bind(network, values or {}), states, threads)

    def _is_by_link(self, layer: int, b: sympy.Expr) -> bool:
        """A function of a source is computed once for all of its links, unless they have delays."""
        return bool(b.free_symbols & self._here) or (layer in self._lagged and not b.is_Atom)

    def _without_sums(self, expr: sympy.Expr) -> sympy.Expr:
        return expr.xreplace({total: self._separated(*total.args) for total in _link_sums(expr)})

    def _separated(self, layer: sympy.Integer, summand: sympy.Expr) -> sympy.Expr:
        """A link sum as own factors times named sums, most of them one sparse product each."""
        factors = separated(summand, self._here, set(self._there))
        if layer in self._lagged and any(self._is_by_link(int(layer), b) for b in factors):
            factors = {summand: sympy.S.One}
        for b in factors:
            self._sums.setdefault((int(layer), b), sympy.Symbol(f"_sum{len(self._sums):04}"))
        return sympy.Add(*(a * self._sums[int(layer), b] for b, a in factors.items()))


def separated(expr: sympy.Expr, here: set[sympy.Symbol], there: set[sympy.Symbol]) -> dict[sympy.Expr, sympy.Expr]:
    """{b: a} such that expr is the sum of a * b, a is of the target, and b of the source alone if it can be."""
    factors: dict[sympy.Expr, sympy.Expr] = {}
    for a, b in _split(expr, here, there):
        factors[b] = factors.get(b, sympy.S.Zero) + a
    return factors


def _split(expr: sympy.Expr, here: set[sympy.Symbol], there: set[sympy.Symbol]) -> list[tuple[sympy.Expr, ...]]:
    one = sympy.S.One
    symbols = expr.free_symbols
    if not symbols & there:
        return [(expr, one)]
    if expr.is_Mul:
        parts = [_split(factor, here, there) for factor in expr.args]
        if prod(map(len, parts)) <= _MOST_PRODUCTS:
            pairs = [tuple(sympy.Mul(*side) for side in zip(*pick, strict=True)) for pick in product(*parts)]
            if len(pairs) == 1 or not any(b.free_symbols & here for _, b in pairs):
                return pairs
    elif symbols & here and expr.is_Add:
        return [pair for term in expr.args for pair in _split(term, here, there)]
    elif symbols & here and expr.func in (sympy.sin, sympy.cos):
        own, source = expr.args[0].as_independent(*there, as_Add=True)
        if not source.free_symbols & here:
            if expr.func is sympy.sin:
                return [(sympy.cos(own), sympy.sin(source)), (sympy.sin(own), sympy.cos(source))]
            return [(sympy.cos(own), sympy.cos(source)), (-sympy.sin(own), sympy.sin(source))]
    return [(one, expr)]


def _link_sums(expr: sympy.Expr) -> list[LinkSum]:
    """In the order of the expression's arguments, which unlike a set's is the same in every process."""
    return [part for part in sympy.preorder_traversal(expr) if isinstance(part, LinkSum)]


@lru_cache(maxsize=256)
def compiled(
    outputs: tuple[sympy.Expr, ...],
    varying: tuple[str, ...],
    fixed: tuple[str, ...] = (),
    scalars: tuple[str, ...] = (),
    noises: tuple[str, ...] = (),
) -> Program:
    """A Program, prepared once for the same formulas."""
    return Program(outputs, varying, fixed, scalars, noises)


def on_pairs(formulas: Sequence[sympy.Expr], fields: Sequence[str], x: np.ndarray, source: np.ndarray) -> np.ndarray:
    """From the states (..., field) of targets and of sources to the formulas' values (..., formula)."""
    program = compiled(tuple(formulas), (*fields, *(f"{name}_j" for name in fields)))
    states = np.concatenate([x, source], -1).reshape(-1, 2 * len(fields))
    return program.evaluate(None, states.T[:, None])[:, 0].T.reshape(*x.shape[:-1], len(formulas))


def values_of(formula: sympy.Expr, *arguments: sympy.Symbol) -> Callable[..., np.ndarray]:
    """The formula as a function of arrays. The first gives the shape."""
    program = compiled((formula,), tuple(symbol.name for symbol in arguments))

    def values(*arrays: np.ndarray) -> np.ndarray:
        states = np.array(np.broadcast_arrays(*arrays), float)
        return program.evaluate(None, states.reshape(len(states), 1, -1))[0].reshape(states.shape[1:])

    return values
