"""Sums over a whole record, a block of time at a time, on any machine: moments, or a filter's scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.excerpts import record_of, steps_of
from netlaw._discover.fit import Fit, carried
from netlaw._discover.moments import Moments, Request, gather
from netlaw._discover.noise import Noise
from netlaw._discover.shapes import columns_with_constants
from netlaw._discover.terms import Term
from netlaw._infer.filter import Filter
from netlaw._infer.glitches import found_glitches, suspects
from netlaw._infer.record import Record
from netlaw._infer.scoring import Parameters, Scores
from netlaw._infer.state_model import StateModel
from netlaw._model.network import Network
from netlaw._model.series import Series, part_of
from netlaw._runtime.threads import parallel_map
from netlaw._runtime.workers import Workers

_PIECE = 1 << 18  # Node-steps that are held at once, if that is enough steps.
_MOST_BLOCKS = 64
type _Stretch = tuple[Series, np.ndarray]  # Views of a series, and its steps.
_HELD = 1 << 21  # Node-steps that a process holds over all of its threads.


class _Summand(Protocol):
    def __call__(self, record: Record, threads: int) -> list[Any]:
        """Things that can be added, or None."""


@dataclass(frozen=True)
class Totals:
    """One equation's moments, and its weighted residual's variance within a step and over a batch."""

    moments: Moments
    variances: np.ndarray

    def __add__(self, other: Totals) -> Totals:
        share = other.moments.samples / (self.moments.samples + other.moments.samples)
        return Totals(self.moments + other.moments, self.variances * (1 - share) + other.variances * share)


@dataclass(frozen=True)
class _Regression:
    equations: list[Equation]  # They hold no samples.
    columns: list[list[sympy.Expr]]
    noises: list[Noise]

    def __call__(self, record: Record, threads: int) -> list[Totals | None]:
        design = Design(record, threads)
        found: list[Totals | None] = []
        for equation, columns in zip(carried(design, self.equations, self.noises), self.columns, strict=True):
            moments = gather(design, [Request(equation, columns)], scores=True)[0] if equation.samples else None
            if moments and moments.samples:
                variances = np.array(equation.long_run_variance(design.batch))
                found.append(Totals(moments.pooled(equation.constants is None), variances))
            else:
                found.append(None)
        return found


@dataclass(frozen=True)
class _Likelihood:
    model: StateModel
    parameters: Parameters
    has_glitches: bool

    def __call__(self, record: Record, threads: int) -> list[Scores]:
        piece = Filter(record, threads)
        if self.has_glitches:
            piece = piece.without(found_glitches(piece, suspects(record), self.model, self.parameters))
        return [piece.scores(self.model, self.parameters)]


@dataclass(frozen=True)
class _Plan:
    summand: _Summand
    network: Network
    wrapped: tuple[str, ...]
    width: int


@dataclass(frozen=True)
class Stream:
    """A whole series. `wrapped` names its phases."""

    series: Series
    network: Network
    wrapped: tuple[str, ...]
    workers: Workers
    report: Callable[[float], None]

    def totals(self, fit: Fit, equations: Sequence[Equation]) -> list[Totals | None]:
        """For each equation's terms, then its free constants. None if the equation has no step to fit."""
        bare = [
            Equation(e.index, np.zeros(0), tuple(Term(t.column) for t in e.terms), e.coefficients, e.constants)
            for e in equations
        ]
        regression = _Regression(bare, [columns_with_constants(equation) for equation in equations], fit.noises)
        return self._sums(regression, 7) or [None] * len(equations)

    def scores(self, model: StateModel, parameters: Parameters, has_glitches: bool) -> Scores:
        # A filter needs some steps to settle.
        return self._sums(_Likelihood(model, parameters, has_glitches), 63)[0]

    def _sums(self, summand: _Summand, fewest_steps: int) -> list[Any]:
        steps = steps_of(self.series)
        size = self.network.size
        # With its last sample, a piece fills the core's packs of eight.
        width = max(fewest_steps, _PIECE // size // 8 * 8 - 1)
        blocks = _stretches((self.series, steps), math.ceil(len(steps) / width / _MOST_BLOCKS) * width)
        plan = _Plan(summand, self.network, self.wrapped, width)
        return _summed(self.workers.map(_block, plan, blocks, self.report, at_once=max(2, _HELD // (width * size))))


def _stretches(whole: _Stretch, width: int) -> list[_Stretch]:
    """Of so many steps each, with the samples at both ends."""
    series, steps = whole
    starts = range(0, len(steps), width)
    return [(part_of(series, start, start + width + 1), steps[start : start + width]) for start in starts]


def _summed(parts: Iterable[list[Any]]) -> list[Any]:
    sums: list[Any] = []
    for part in filter(None, parts):
        sums = list(map(_added, sums, part, strict=True)) if sums else part
    return sums


def _added(first: Any, second: Any) -> Any:
    """Either may be None."""
    return first + second if first and second else first or second


def _block(plan: _Plan, block: _Stretch, threads: int) -> list[Any]:
    pieces = _stretches(block, plan.width)
    return _summed(parallel_map(lambda piece: _piece(plan, piece, threads), pieces, 1))


def _piece(plan: _Plan, piece: _Stretch, threads: int) -> list[Any]:
    series, steps = piece
    record = replace(record_of([series], steps, plan.network), wrapped=plan.wrapped)
    if record.complete_steps().sum() < 2:
        return []
    record.unwrap()
    return plan.summand(record, threads)
