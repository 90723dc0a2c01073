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


class Group(NamedTuple):
    first_run: int
    starts: np.ndarray  # (run, node, variable)
    past: np.ndarray  # (run, time, node, remembered variable), up to the start


class Runs(NamedTuple):
    kept: np.ndarray  # (run, time, node, variable)
    ends: np.ndarray  # (run, node, variable)
    past: np.ndarray  # Up to the end.
    overflow: Overflow | None


def integrate(job: Job, group: Group, threads: int) -> Runs:
    step = job.step
    stages = _stages(job, step, slice(group.first_run, group.first_run + len(group.starts)))
    remembered = [job.law.variables.index(name) for name in step.remembered]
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


def _stages(job: Job, step: Step, runs: slice) -> list[_core.Stage]:
    values = {
        name: value[runs] if np.ndim(value) == 2 and len(value) > 1 else value for name, value in job.values.items()
    }
    values |= {STEP: job.dt, ROOT_STEP: job.dt**0.5}
    lags = [job.link_lags.get(layer) for layer in range(len(job.network.layers))]
    stages = []
    for program, offset in step.stages:
        field = program.given.index
        recalls = [(field(name), k, -1) for k, name in enumerate(step.remembered)]
        recalls += [(field(d.field), step.remembered.index(d.variable), field(d.lag)) for d in step.delays]
        stages.append(_core.Stage(program.core, *program.bind(job.network, values), offset, recalls, lags))
    return stages
