"""The regression that a record poses, with its corrections for coarse steps and sensor noise.

A step's target is regressed on columns that are unbiased for the terms' true values along the
step. Where those columns share noise with the target, instruments that do not stand in for them: the
generalised method of moments (GMM), with a HAC covariance from sums over batches of steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import sympy

from netlaw._engine.program import Program, compiled
from netlaw._infer.record import Record
from netlaw._runtime.threads import parallel_map

Result = TypeVar("Result")
FOLDS = 5
_BLOCK = 1 << 20  # Numbers in one block of columns.


@dataclass(frozen=True)
class Block:
    """Columns as (column, node, time), for the steps in `span`."""

    span: slice
    fold: int
    instruments: np.ndarray
    before: np.ndarray
    after: np.ndarray | None  # At the steps' ends, if they are needed.
    theta: float

    def at(self, nodes: slice) -> "Block":
        after = None if self.after is None else self.after[:, nodes]
        return replace(self, instruments=self.instruments[:, nodes], before=self.before[:, nodes], after=after)

    def regressors(self, which: Any = slice(None)) -> np.ndarray:
        before = self.before[which]
        return before if self.after is None else before + self.theta * (self.after[which] - before)


@dataclass(frozen=True)
class Design:
    """A record, and what is known of how it was made.

    Args:
        theta: The weight of a step's end in the theta scheme: 0 if each step is one Euler step, 1/2 if the
            dynamics are continuous within it, and (1 - 1/m) / 2 for m Euler steps.
        defect: (variable, node, step): what the trapezoid rule misses of a continuous step.
        sensor: The standard deviation of each variable's sensor noise.
        gains: How far the observer moves each variable towards a new sample.
        predicted: The states as foreseen from the past alone, where there is sensor noise.
        most: Moments are gathered on about this many node-steps, if not on all.
        tolerance: What a term must gain beyond its cost in a coupled equation, while the network is in doubt.
    """

    record: Record
    threads: int
    theta: float = 0.0
    defect: np.ndarray | None = None
    sensor: np.ndarray = field(default_factory=lambda: np.zeros(0))
    gains: np.ndarray = field(default_factory=lambda: np.zeros(0))
    predicted: np.ndarray | None = None
    most: int | None = None
    tolerance: float = 0.0

    @property
    def plain(self) -> bool:
        return not self.theta and self.predicted is None

    @property
    def instrument_states(self) -> np.ndarray:
        """States that are independent of the noise in the step that follows them."""
        return self.record.states if self.predicted is None else self.predicted

    def filled_instrument_states(self) -> np.ndarray:
        """The instrument_states, with the record's bridged states where they have gaps."""
        gaps = np.isnan(self.instrument_states)
        return np.where(gaps, self.record.filled, self.instrument_states) if gaps.any() else self.instrument_states

    @cached_property
    def targets(self) -> np.ndarray:
        if self.defect is None or not self.theta:
            return self.record.targets
        return self.record.targets - defect_share(self.theta) * self.defect

    @cached_property
    def jitter(self) -> np.ndarray:
        """Plus or minus one deviation of the sensor noise, at random, for each sample."""
        states = self.record.states
        sizes = np.pad(self.sensor, (0, len(states) - len(self.sensor)))
        return sizes[:, None, None] * np.random.default_rng(0).choice([-1.0, 1.0], states.shape)

    @cached_property
    def batch(self) -> int:
        """Steps over which residuals are summed, so that the sums are nearly independent."""
        length = len(self.record.steps)
        wanted = 128 if self.predicted is not None else 16
        return int(np.clip(length * self.record.targeted // 1500, min(4, max(1, length // FOLDS)), wanted))

    def on(self, record: Record) -> "Design":
        return replace(self, record=record)

    def program(self, columns: Sequence[sympy.Expr]) -> Program:
        return compiled(tuple(columns), self.record.fields)

    def evaluate(self, columns: Sequence[sympy.Expr], states: np.ndarray) -> np.ndarray:
        return self.program(columns).evaluate(self.record.network, states, threads=self.threads)

    def map(
        self,
        columns: Sequence[sympy.Expr],
        function: Callable[[Block], Result],
        *,
        both_ends: bool = False,
        most: int | None = None,
    ) -> Iterator[Result]:
        """The function of each block of columns in turn; with `most`, of about that many node-steps."""
        program, record = self.program(columns), self.record
        ends = both_ends or bool(self.theta)

        def at(states: np.ndarray) -> np.ndarray:
            return program.evaluate(record.network, states)

        def visit(place: tuple[int, slice]) -> Result:
            fold, span = place
            reach = slice(span.start, span.stop + ends)
            states = record.states[..., reach]
            values = at(states)
            if self.predicted is not None:
                # Noise adds half its variance times a term's curvature, and jitter adds that again.
                jitter = self.jitter[..., reach]
                values *= 4
                values -= at(states + jitter)
                values -= at(states - jitter)
                values /= 2
            before = values[..., :-1] if ends else values
            instruments = before if self.predicted is None else at(self.predicted[..., span])
            with np.errstate(all="ignore"):
                return function(Block(span, fold, instruments, before, values[..., 1:] if ends else None, self.theta))

        if self.predicted is not None:
            _ = self.jitter
        return parallel_map(visit, self._spans(len(columns), most), self.threads)

    def _spans(self, columns: int, most: int | None) -> list[tuple[int, slice]]:
        """Blocks of whole batches, each within one fold. They do not depend on the thread count."""
        length, size = len(self.record.steps), self.record.size
        wanted = max(8, min(_BLOCK // max(columns, 32), (most or _BLOCK) // 20) // size)
        width = max(1, wanted // self.batch) * self.batch
        batches = -(-length // self.batch)
        edges = [min(length, batches * k // FOLDS * self.batch) for k in range(FOLDS + 1)]
        spans = [
            (fold, slice(start, min(start + width, edges[fold + 1])))
            for fold in range(FOLDS)
            for start in range(edges[fold], edges[fold + 1], width)
        ]
        return spans if most is None else spans[:: max(1, length * self.record.targeted // most)]


def defect_share(theta: float) -> float:
    """The part of a continuous step's defect that m Euler steps have, from their third-order terms."""
    return 4 * theta * (1 - theta)


def batch_sums(values: np.ndarray, batch: int) -> np.ndarray:
    """Sums over consecutive stretches of the last axis."""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], batch), axis=-1)


def substeps_of(theta: float) -> float:
    """The Euler steps between samples that a theta stands for."""
    return round(1 / (1 - 2 * theta)) if theta < 0.495 else np.inf
