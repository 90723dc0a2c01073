"""Sums the chosen terms' moments over the whole record, a block of time at a time, on any machine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.excerpts import steps_of, with_gaps_bridged
from netlaw._discover.fit import Fit, carried
from netlaw._discover.moments import Moments, Request, gather
from netlaw._discover.noise import Noise
from netlaw._discover.shapes import columns_with_constants
from netlaw._discover.terms import Term
from netlaw._infer.record import Record, joined_states
from netlaw._model.network import Network
from netlaw._model.series import Series, part_of
from netlaw._runtime.threads import parallel_map
from netlaw._runtime.workers import Workers

_PIECE = 1 << 18  # Node-steps that are held at once, if that is enough steps.
_MOST_BLOCKS = 64
_Stretch = tuple[Series, np.ndarray]  # Views of a series, and its steps.
_HELD = 1 << 21  # Node-steps that a process holds over all of its threads.


@dataclass(frozen=True)
class Totals:
    """One equation's moments, and its weighted residual's variance within a step and over a batch."""

    moments: Moments
    variances: np.ndarray

    def __add__(self, other: "Totals") -> "Totals":
        share = other.moments.samples / (self.moments.samples + other.moments.samples)
        return Totals(self.moments + other.moments, (1 - share) * self.variances + share * other.variances)


@dataclass(frozen=True)
class _Plan:
    """The law and the corrections that the search settled on. Its record holds no samples."""

    design: Design
    noisy: bool
    bridged: bool
    equations: list[Equation]
    columns: list[list[sympy.Expr]]
    noises: list[Noise]
    width: int


def totals(
    fit: Fit, equations: Sequence[Equation], series: Series, network: Network, workers: Workers, report: Callable
) -> list[Totals | None]:
    """For each equation's terms, then its free constants. None if the equation has no step to fit."""
    design, empty = fit.design, np.zeros(0)
    record = Record(
        design.record.variables,
        design.record.inputs,
        empty,
        empty,
        design.record.discrete,
        network,
        design.record.wrapped,
    )
    noisy, steps = design.predicted is not None, steps_of(series)
    length = len(steps)
    # With its last sample, a piece fills the core's packs of eight. An observer needs time to settle.
    width = max(31 if noisy else 7, _PIECE // network.size // 8 * 8 - 1)
    plan = _Plan(
        Design(record, 1, design.theta, None, design.sensor, design.gains),
        noisy,
        design.record.usable is not None,
        [
            Equation(e.index, empty, tuple(Term(t.column) for t in e.terms), e.coefficients, e.constants)
            for e in equations
        ],
        [columns_with_constants(equation) for equation in equations],
        fit.noises,
        width,
    )
    size = -(-length // width // _MOST_BLOCKS) * width
    blocks = _stretches((series, steps), size)
    return _summed(workers.map(_block, plan, blocks, report, at_once=max(2, _HELD // (width * network.size))))


def _stretches(whole: _Stretch, width: int) -> list[_Stretch]:
    """Of so many steps each, with the samples at both ends."""
    series, steps = whole
    starts = range(0, len(steps), width)
    return [(part_of(series, start, start + width + 1), steps[start : start + width]) for start in starts]


def _summed(parts: Iterable[list[Totals | None]]) -> list[Totals | None]:
    return reduce(lambda sums, part: [a + b if a and b else a or b for a, b in zip(sums, part, strict=True)], parts)


def _block(plan: _Plan, block: _Stretch, threads: int) -> list[Totals | None]:
    pieces = _stretches(block, plan.width)
    return _summed(parallel_map(lambda piece: _piece(plan, piece, threads), pieces, 1))


def _piece(plan: _Plan, piece: _Stretch, threads: int) -> list[Totals | None]:
    series, steps = piece
    record = replace(plan.design.record, states=joined_states([series]), steps=steps)
    if record.complete_steps().sum() < 2:
        return [None] * len(plan.equations)
    record.unwrap()
    record = with_gaps_bridged(record) if plan.bridged else record
    design, equations = carried(
        replace(plan.design, record=record, threads=threads), plan.equations, plan.noises, plan.noisy
    )
    found: list[Totals | None] = []
    for equation, columns in zip(equations, plan.columns, strict=True):
        moments = gather(design, [Request(equation, columns)], scores=True)[0] if equation.samples else None
        if moments and moments.samples:
            found.append(
                Totals(moments.pooled(equation.constants is None), np.array(equation.long_run_variance(design.batch)))
            )
        else:
            found.append(None)
    return found
