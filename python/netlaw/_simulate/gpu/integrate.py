"""Takes a group of runs through the kernel of steps.cu."""

from functools import lru_cache

import cupy
import numpy as np
from scipy import sparse

from netlaw._runtime.threads import progress
from netlaw._simulate.gpu.links import Layer, Rows, arranged, busiest_first, packed
from netlaw._simulate.gpu.source import layers_of_sums, source_of
from netlaw._simulate.gpu.teams import Teams
from netlaw._simulate.integrate import Group, Job, Overflow, Runs

_WORK_PER_SPAN = 1 << 32  # Links' worth, or some hundredths of a second, between looks at overflow and Ctrl-C.
_LINKS_PER_NODE = 10
_LONGEST_SPAN = 4096
_NO_OVERFLOW = np.iinfo(np.int64).max


def integrate(job: Job, group: Group, card: int | None) -> Runs:
    """On the card with that number, or on CuPy's current one."""
    try:
        device = cupy.cuda.Device(card)
        processors = device.attributes["MultiProcessorCount"]
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise ValueError(f"CuPy cannot use device='cuda{'' if card is None else f':{card}'}' here: {error}") from None
    with device:
        try:
            return _Integration(job, group, processors).run()
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(
                f"the card cannot hold the network, the runs and their kept steps: {error} Keep fewer steps with "
                "every=, or simulate in pieces"
            ) from None


@lru_cache(maxsize=128)
def _compiled(source: str, is_cooperative: bool) -> cupy.RawModule:
    # Only what a tape fuses is fused, so that a run's bits do not depend on how its kernel was specialised.
    options = "--std=c++17", "--fmad=false"
    return cupy.RawModule(code=source, options=options, enable_cooperative_groups=is_cooperative)


class _Integration:
    """A group of runs, with all that they need on the card."""

    def __init__(self, job: Job, group: Group, processors: int) -> None:
        self._job = job
        self._group = group
        self._processors = processors
        self._runs, self._size, self._variables = group.starts.shape
        self._teams = Teams.of(self._size, self._runs, processors)
        matrices = list(job.network.layers.values()) or [sparse.csr_array((self._size, self._size))]
        self._rows = [Rows.of(matrix) for matrix in matrices]
        self._numbers = busiest_first(self._rows)
        self._module = _compiled(source_of(job, self._teams, len(matrices)), not self._teams.are_blocks)

    def run(self) -> Runs:
        job = self._job
        group = self._group
        steps = len(job.drive)
        layers = self._layers()
        fields, constants = self._stages()
        inputs = cupy.asarray(np.ascontiguousarray(job.drive.swapaxes(1, 2), job.dtype))
        length = group.past.shape[1]
        past = self._by_site(group.past.swapaxes(1, 2))
        ring = cupy.zeros((length + 2, *past.shape[1:]), job.dtype)
        ring[cupy.arange(1 - length, 1) % len(ring)] = past
        kept = cupy.empty((self._runs, steps // job.every + 1, self._size, self._variables), job.dtype)
        found = cupy.full(1, _NO_OVERFLOW)
        members = [
            *(self._size, self._runs, self._teams.groups),
            *(group.first_run, job.first_step, steps, job.every, job.seed, float(job.dt)),
            *(self._numbers, inputs, inputs.shape[2], ring, len(ring), kept, found),
            *(fields, constants, layers),
        ]
        overflow = self._take_steps(packed(members), max(layer.lines for layer in layers), found)
        states = cupy.asnumpy(kept)
        states[:, 0] = group.starts
        ends = self._by_run(fields[0][steps % len(fields[0]), : self._variables])
        past = self._by_run(ring[(steps + cupy.arange(1 - length, 1)) % len(ring)])
        return Runs(states, ends, np.ascontiguousarray(past.swapaxes(1, 2), float), overflow)

    def _layers(self) -> list[Layer]:
        job = self._job
        sums = max(len(layers_of_sums(program.core)) for program, _ in job.step.stages)
        totals = sums * self._teams.groups * self._teams.lanes
        return [
            arranged(rows, job.link_lags.get(k), self._numbers, totals, job.dtype, self._module)
            for k, rows in enumerate(self._rows)
        ]

    def _stages(self) -> tuple[list[cupy.ndarray], list[cupy.ndarray]]:
        """Each one's fields, as (turn, field, group, node, lane), and its constants."""
        job = self._job
        values = job.values_for(self._group)
        programs = [program for program, _ in job.step.stages]
        turns = 2 if len(programs) == 1 else 1
        sites = self._teams.groups, self._size, self._teams.lanes
        fields = []
        constants = []
        for program in programs:
            _, numbers, fixed = program.bind(job.network, values)
            derive = program.core.derive
            own = cupy.zeros((turns, derive.inputs + derive.outputs, *sites), job.dtype)
            own[:, program.core.varying : derive.inputs] = self._by_site(fixed.swapaxes(1, 2))
            fields.append(own)
            constants.append(cupy.asarray(numbers).astype(job.dtype))
        fields[0][0, : self._variables] = self._by_site(self._group.starts)
        return fields, constants

    def _take_steps(self, job: np.ndarray, lines: int, found: cupy.ndarray) -> Overflow | None:
        kernel = self._module.get_function("take_steps")
        blocks = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            kernel.kernel.ptr, self._teams.most_threads, 0
        )
        grid, block = self._teams.launch(lines, blocks * self._processors)
        steps = len(self._job.drive)
        work = (self._job.network.link_count + _LINKS_PER_NODE * self._size) * self._runs
        span = min(max(_WORK_PER_SPAN // work, 1), _LONGEST_SPAN)
        with progress("Simulating") as report:
            for first in range(0, steps, span):
                kernel(grid, block, (job, np.int64(first), np.int64(min(first + span, steps))))
                if (place := int(found[0])) != _NO_OVERFLOW:
                    shape = span, self._runs, self._size, self._variables
                    step, run, node, variable = map(int, np.unravel_index(place, shape))
                    return first + step + 1, self._group.first_run + run, node, variable
                report(first / steps)
        return None

    def _by_site(self, values: np.ndarray) -> cupy.ndarray:
        """From (run or 1, node, ...) on the host to (..., group, node, lane) on the card."""
        teams = self._teams
        runs = cupy.minimum(cupy.arange(teams.groups * teams.lanes), len(values) - 1)
        picked = cupy.asarray(values)[runs.reshape(teams.groups, 1, teams.lanes), self._numbers[:, None]]
        return cupy.moveaxis(picked, (0, 1, 2), (-3, -2, -1))

    def _by_run(self, values: cupy.ndarray) -> np.ndarray:
        """The other way."""
        by_lane = cupy.moveaxis(values, (-3, -1, -2), (0, 1, 2))
        runs = by_lane.reshape(self._teams.groups * self._teams.lanes, *by_lane.shape[2:])[: self._runs]
        ordered = cupy.empty(runs.shape, runs.dtype)
        ordered[:, self._numbers] = runs
        return cupy.asnumpy(ordered)
