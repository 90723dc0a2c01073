"""NIPS as published (Singhal, Kiss and Li): ordinary least squares on a node's own delays and the others' values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import comb
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from netlaw._infer.least_squares import node_least_squares
from netlaw._infer.record import Record
from netlaw._reconstruct.embedding import false_neighbour_dimension, first_minimum_delay, is_map
from netlaw._reconstruct.windows import by_node, delayed
from netlaw._results.polynomial import exponents, polynomial_predictor
from netlaw._results.predictor import Predictor, Units
from netlaw._runtime.checks import one_of, whole_number
from netlaw._runtime.threads import progress
from netlaw._runtime.workers import Workers

_MOST_COLUMNS = 20_000
_TARGETS = 256  # Solved in one call, which bounds the memory of their delays.


def _fourier(u: np.ndarray, order: int) -> np.ndarray:
    angles = np.pi * u[..., None] * np.arange(1, order + 1)
    return np.concatenate([np.ones((*u.shape, 1)), np.sin(angles), np.cos(angles)], -1)


_BASES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "polynomial": polynomial.polyvander,
    "legendre": legendre.legvander,
    "chebyshev": chebyshev.chebvander,
    "fourier": _fourier,
}


def _monomials(z: np.ndarray, table: np.ndarray) -> np.ndarray:
    """From (node, variable, row) to (node, monomial, row)."""
    return np.stack([np.prod(z ** powers[:, None], 1) for powers in table], 1)


@dataclass(frozen=True)
class Terms:
    """The columns of the model, for delay vectors z of shape (node, variable, lag, row)."""

    lags: list[int]
    own_order: int
    source_order: int
    basis: str
    whole_network: bool
    low: np.ndarray  # (node, variable): the range, which the bases other than powers take as [-1, 1]
    high: np.ndarray

    def own_exponents(self) -> np.ndarray:
        return exponents(self.low.shape[1] * len(self.lags), self.own_order)

    def sources(self, z: np.ndarray, nodes: Any = slice(None)) -> np.ndarray:
        if self.whole_network:
            flat = z.reshape(len(z), -1, z.shape[3])
            return _monomials(flat, exponents(flat.shape[1], self.source_order)[1:])
        u = z[:, :, 0]
        low = self.low[nodes, :, None]
        high = self.high[nodes, :, None]
        if self.basis != "polynomial":
            u = (2 * u - low - high) / np.maximum(high - low, 1e-300)
        return _BASES[self.basis](u, self.source_order)[..., 1:].transpose(0, 1, 3, 2).reshape(len(z), -1, z.shape[3])


@dataclass(frozen=True)
class _Problem:
    record: Record
    terms: Terms
    nodes: np.ndarray
    complete: np.ndarray  # The rows that are fitted.
    as_map: bool

    def delayed(self, nodes: np.ndarray, lags: list[int]) -> np.ndarray:
        ends = [-1, self.terms.lags[-1] + 1]  # So that all calls have the same rows.
        windows = delayed(self.record, by_node(self.record.states)[nodes], [*ends, *lags])[0]
        return windows[:, :, len(ends) :, self.complete]

    @cached_property
    def sources(self) -> np.ndarray:
        parts = np.array_split(self.nodes, math.ceil(len(self.nodes) / _TARGETS))
        lags = self.terms.lags if self.terms.whole_network else [0]
        return np.concatenate([self.terms.sources(self.delayed(part, lags), part) for part in parts])


def _solve(problem: _Problem, part: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """These targets' own coefficients (target, variable, monomial), and (target, variable, source, column)."""
    z = problem.delayed(problem.nodes[part], [-1, 1, *problem.terms.lags])
    powers = problem.terms.own_exponents()
    y = z[:, :, 0] if problem.as_map else z[:, :, 0] - z[:, :, 1]
    delays = z[:, :, 2:].reshape(len(z), -1, z.shape[3])
    solve = partial(node_least_squares, problem.sources, delays, exponents=powers, nodes=part, threads=threads)
    own, coupling = zip(*map(solve, y.swapaxes(0, 1)), strict=True)
    return np.stack(own, 1), np.stack(coupling, 1)


def _lags(
    record: Record,
    nodes: np.ndarray,
    as_map: bool,
    delay: int | None,
    dimension: int | None,
    delays: Sequence[int] | None,
) -> list[int]:
    """As given, or else by the classical choice."""
    if delays is None:
        if delay is None:
            delay = 1 if as_map else first_minimum_delay(record, nodes)
        delay = whole_number("delay", delay, 1)
        dimension = false_neighbour_dimension(record, nodes, delay) if dimension is None else dimension
        delays = range(0, delay * whole_number("dimension", dimension, 1, 100), delay)
    elif delay is not None or dimension is not None:
        raise ValueError("give delays, or delay and dimension, not both")
    return sorted({0, *(whole_number("a delay", lag, 0, 2**30) for lag in delays)})


def nips(
    record: Record,
    units: Units,
    judged: np.ndarray,
    workers: Workers,
    *,
    delay: int | None = None,
    dimension: int | None = None,
    delays: Sequence[int] | None = None,
    own_order: int = 3,
    source_order: int = 3,
    basis: str = "polynomial",
    whole_network: bool = False,
) -> tuple[np.ndarray, np.ndarray, dict[str, Any], Predictor]:
    """Strengths, weights in the record's units, the settings, and the model."""
    nodes = np.flatnonzero(judged)
    (size, variables, _) = by_node(record.states).shape
    as_map = record.discrete or (record.dt == 1 and is_map(record, nodes))
    lags = _lags(record, nodes, as_map, delay, dimension, delays)
    orders = whole_number("own_order", own_order, 0, 20), whole_number("source_order", source_order, 1, 20)
    if one_of("basis", basis, _BASES) != "polynomial" and whole_network:
        raise ValueError("whole_network=True uses monomials of the sources' delays, so it takes no other basis")
    terms = Terms(lags, *orders, basis, bool(whole_network), by_node(record.held).min(2), by_node(record.held).max(2))

    embedded = variables * len(lags)
    if whole_network:
        width = comb(embedded + source_order, source_order) - 1
    else:
        width = variables * source_order * (2 if basis == "fourier" else 1)
    unknowns = comb(embedded + own_order, own_order) + (len(nodes) - 1) * width
    if unknowns > _MOST_COLUMNS:
        raise ValueError(f"these settings give {unknowns:,} unknowns a node, and the limit is {_MOST_COLUMNS:,}")
    gaps = np.pad(np.isnan(by_node(record.states)[nodes]).any((0, 1)).cumsum(), (1, 0))
    rows = delayed(record, by_node(record.states)[0, 0], [-1, lags[-1] + 1])[1]
    complete = gaps[rows + 2] == gaps[rows - lags[-1] - 1]
    if complete.sum() <= unknowns:
        raise ValueError(
            f"method='nips' has {unknowns:,} unknowns a node here, but only {complete.sum():,} samples at which no "
            "node has a gap or a run's end within the delays; "
            "lower the orders or the dimension, or use the default method, which needs fewer"
        )

    parts = np.array_split(np.arange(len(nodes)), math.ceil(len(nodes) / _TARGETS))
    own = np.zeros((size, variables, len(terms.own_exponents())))
    coupling = np.zeros((size, variables, size, width))
    with progress("Solving each node") as report:
        solved = workers.map(_solve, _Problem(record, terms, nodes, complete, as_map), parts, report, threaded=True)
        for part, (a, b) in zip(parts, solved, strict=True):
            own[nodes[part]] = a
            coupling[nodes[part, None], :, nodes] = b.swapaxes(1, 2)
    step = None if as_map else record.dt
    predictor = polynomial_predictor(units, step, vars(terms), own, coupling)
    strengths = np.sqrt((coupling**2).sum((1, 3)))
    weights = strengths * units.scales[:, :1] / (1 if as_map else 2 * record.dt) / units.scales[:, 0]
    settings = {"delays": lags, "own_order": own_order, "source_order": source_order, "basis": basis}
    return strengths, weights, settings | {"whole_network": bool(whole_network), "map": as_map}, predictor
