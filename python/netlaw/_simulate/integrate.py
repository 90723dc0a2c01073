"""Takes a group of runs through the core. This is the part of a simulation that a worker can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netlaw import _core
from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._runtime.threads import progress
from netlaw._simulate.scheme import ROOT_STEP, STEP, Step, step_of

type Overflow = tuple[int, int, int, int]  # Steps taken, run, node and variable.


class Exchange(NamedTuple):
    """Where a rank's nodes lie in the whole network, and what brings in the others' states: see `_core.simulate`."""

    first_node: int
    all_nodes: int
    function: Callable[[np.ndarray, bool], bool]


class Group(NamedTuple):
    first_run: int
    starts: np.ndarray  # (run, node, variable)
    past: np.ndarray  # (run, time, node, remembered variable), up to the start


@dataclass(frozen=True)
class Job:
    """What all runs share."""

    law: Law
    network: Network
    values: Mapping[str, Any]  # Of the programs' scalars and fixed fields. Those of two axes are (run or 1, node or 1).
    link_lags: Mapping[int, np.ndarray]  # By layer, in steps.
    clamped: tuple[str, ...]
    scheme: str
    drive: np.ndarray  # (step, node or 1, input)
    dt: float
    seed: int
    first_step: int
    every: int
    dtype: np.dtype
    exchange: Exchange | None = None

    @property
    def step(self) -> Step:
        return step_of(self.law, self.scheme, tuple(self.link_lags), self.clamped)

    @property
    def remembered(self) -> tuple[int, ...]:
        """The numbers of the variables whose past is read."""
        return tuple(map(self.law.variables.index, self.step.remembered))

    def values_for(self, group: Group) -> dict[str, Any]:
        """All that the programs need, for these runs."""
        runs = slice(group.first_run, group.first_run + len(group.starts))
        by_run = {name: value[runs] for name, value in self.values.items() if np.ndim(value) == 2 and len(value) > 1}
        return {**self.values, **by_run, STEP: self.dt, ROOT_STEP: self.dt**0.5}


class Runs(NamedTuple):
    kept: np.ndarray  # (run, time, node, variable)
    ends: np.ndarray  # (run, node, variable)
    past: np.ndarray  # Up to the end.
    overflow: Overflow | None


def integrate(job: Job, group: Group, threads: int) -> Runs:
    stages = _stages(job, group)
    remembered = job.remembered
    steps = len(job.drive)
    past = np.require(group.past, requirements=["C", "W"])
    drive = np.broadcast_to(job.drive, (steps, job.network.size, job.drive.shape[2]))

    def advance(start: np.ndarray, first: int, last: int, stride: int) -> tuple[np.ndarray, Overflow | None]:
        out = np.empty((len(start), (last - first) // stride + 1, *start.shape[1:]), job.dtype)
        schedule = _core.Schedule(job.first_step + first, last - first, stride, job.dt, job.seed, group.first_run)
        found = _core.simulate(
            stages, schedule, start, drive[first:last], remembered, past, out, threads, report, *job.exchange or ()
        )
        out[:, 0] = start
        return out, found and (first + found[0], group.first_run + found[1], found[2], found[3])

    with progress("Simulating") as report:
        # Steps after the last kept row are taken too, so that a continued run starts in the right place.
        last = steps - steps % job.every
        kept, overflow = advance(group.starts, 0, last, job.every)
        end = kept
        if last < steps and (job.exchange or not overflow):  # Ranks stop together.
            end, later = advance(kept[:, -1], last, steps, steps - last)
            overflow = overflow or later
    return Runs(kept, end[:, -1], past, overflow)


def _stages(job: Job, group: Group) -> list[_core.Stage]:
    step = job.step
    values = job.values_for(group)
    lags = [job.link_lags.get(layer) for layer in range(len(job.network.layers))]
    return [
        _core.Stage(program.core, *program.bind(job.network, values), offset, step.recalls(program), lags)
        for program, offset in step.stages
    ]
