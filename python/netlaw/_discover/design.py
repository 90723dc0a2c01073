"""The regression of a record's steps on terms at their starts. It proposes laws, and fits those of Euler steps."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy

from netlaw._engine.program import Program, compiled
from netlaw._infer.record import Record
from netlaw._runtime.threads import parallel_map

FOLDS = 5
_BLOCK = 1 << 20  # Numbers in one block of columns.


@dataclass(frozen=True)
class Block:
    """Columns as (column, node, time), for the steps in `span`."""

    span: slice
    fold: int
    columns: np.ndarray


@dataclass(frozen=True)
class Design:
    """A record, and how to regress it.

    Args:
        most: Moments are gathered on about this many node-steps, if not on all.
        tolerance: What a term must gain beyond its cost in a coupled equation, while the network is in doubt.
        by_node: Whether nodes may have constants of their own.
        most_terms: In one equation.
        solver_error: Residuals below this share of the targets are not worth a term.
        deadline: By `time.monotonic`. After it no formula is sought, and the search for links ends.
    """

    record: Record
    threads: int
    most: int | None = None
    tolerance: float = 0.0
    by_node: bool = True
    most_terms: int = 24
    solver_error: float = 1e-6
    deadline: float = np.inf

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @cached_property
    def batch(self) -> int:
        """Steps over which residuals are summed, so that the sums are nearly independent."""
        length = len(self.record.steps)
        return int(np.clip(length * self.record.targeted // 1500, min(4, max(1, length // FOLDS)), 16))

    def on(self, record: Record) -> Design:
        return replace(self, record=record)

    def program(self, columns: Sequence[sympy.Expr]) -> Program:
        return compiled(tuple(columns), self.record.fields)

    def evaluate(self, columns: Sequence[sympy.Expr], states: np.ndarray) -> np.ndarray:
        return self.program(columns).evaluate(self.record.network, states, threads=self.threads)

    def map[Result](
        self, columns: Sequence[sympy.Expr], function: Callable[[Block], Result], *, most: int | None = None
    ) -> Iterator[Result]:
        """The function of each block of columns in turn; with `most`, of about that many node-steps."""
        program = self.program(columns)
        record = self.record

        def visit(place: tuple[int, slice]) -> Result:
            fold, span = place
            values = program.evaluate(record.network, record.states[..., span])
            with np.errstate(all="ignore"):
                return function(Block(span, fold, values))

        return parallel_map(visit, self._spans(len(columns), most), self.threads)

    def _spans(self, columns: int, most: int | None) -> list[tuple[int, slice]]:
        """Blocks of whole batches, each within one fold. They do not depend on the thread count."""
        length = len(self.record.steps)
        size = self.record.size
        wanted = max(8, min(_BLOCK // max(columns, 32), (most or _BLOCK) // 20) // size)
        width = max(1, wanted // self.batch) * self.batch
        batches = math.ceil(length / self.batch)
        edges = [min(length, batches * k // FOLDS * self.batch) for k in range(FOLDS + 1)]
        spans = [
            (fold, slice(start, min(start + width, edges[fold + 1])))
            for fold in range(FOLDS)
            for start in range(edges[fold], edges[fold + 1], width)
        ]
        return spans if most is None else spans[:: max(1, length * self.record.targeted // most)]


def batch_sums(values: np.ndarray, batch: int) -> np.ndarray:
    """Sums over consecutive stretches of the last axis."""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], batch), axis=-1)
