"""Takes a group of runs through the core. This is the part of a simulation that a worker can do."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netlaw import _core
from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._runtime.threads import progress
from netlaw._simulate.scheme import ROOT_STEP, STEP, step_program

Overflow = tuple[int, int, int, int]  # Steps taken, run, node and variable.


@dataclass(frozen=True)
class Job:
    """What all runs share."""

    law: Law
    network: Network
    drive: np.ndarray  # (step, node or 1, input)
    dt: float
    seed: int
    first_step: int
    every: int


@dataclass(frozen=True)
class Runs:
    """A past is (run, time, node, variable): the states over the law's delay, ending with the present one."""

    kept: np.ndarray  # (run, time, node, variable)
    past: np.ndarray
    overflow: Overflow | None


def integrate(job: Job, group: tuple[int, np.ndarray], threads: int) -> Runs:
    """For the number of the group's first run, and the runs' past."""
    first_run, past = group
    program, steps = step_program(job.law), len(job.drive)
    system = program.bind(job.network, job.law.parameters | {STEP: job.dt, ROOT_STEP: job.dt**0.5})
    drive = np.broadcast_to(job.drive, (steps, job.network.size, job.drive.shape[2]))

    def advance(
        start: np.ndarray, run: int, first: int, inputs: np.ndarray, stride: int, report: Callable | None = None
    ) -> tuple[np.ndarray, Overflow | None]:
        out = np.empty((len(start), len(inputs) // stride + 1, *start.shape[1:]))
        schedule = _core.Schedule(job.first_step + first, len(inputs), stride, job.dt, job.seed, first_run + run)
        found = program.core.simulate(*system, schedule, start, inputs, out, threads, report)
        out[:, 0] = start
        return out, found and (first + found[0], first_run + run + found[1], found[2], found[3])

    with progress("Simulating") as report:
        if past.shape[1] > 1:
            return _by_delays(advance, past.astype(float), drive, job.every, report)
        # Steps after the last kept row are taken too, so that a continued run starts in the right place.
        last = steps - steps % job.every
        kept, overflow = advance(past[:, 0], 0, 0, drive[:last], job.every, report)
        end = kept
        if last < steps and not overflow:
            end, overflow = advance(kept[:, -1], 0, last, drive[last:], steps - last, report)
        return Runs(kept, end[:, -1:], overflow)


def _by_delays(advance: Callable, past: np.ndarray, drive: np.ndarray, every: int, report: Callable) -> Runs:
    """The method of steps: over one delay, the delayed states are known, and enter as inputs."""
    lag, steps, overflows = past.shape[1] - 1, len(drive), []
    kept = np.empty((len(past), steps // every + 1, *past.shape[2:]))
    kept[:, 0] = past[:, -1]
    for run, window in enumerate(past):
        for first in range(0, steps, lag):
            count = min(lag, steps - first)
            inputs = np.concatenate([drive[first : first + count], window[:count]], 2)
            (piece,), overflow = advance(window[None, -1], run, first, inputs, 1)
            kept[run, first // every + 1 : (first + count) // every + 1] = piece[every - first % every :: every]
            if overflow:
                overflows.append(overflow)
                break
            window[:] = np.concatenate([window[count:], piece[1:]])
            report((run + first / steps) / len(past))
    return Runs(kept, past, min(overflows, default=None))


def check_room(shape: tuple[int, ...]) -> None:
    """Refuses at once what the system would grant now and kill the process for later."""
    needed = 8 * np.prod(shape, dtype=float)
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"the output, (run, time, node, variable) = {shape}, needs {needed / 1e9:,.1f} GB and this machine "
            f"has {memory / 1e9:,.1f}; keep fewer steps with every="
        )
