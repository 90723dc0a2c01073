"""The `simulate` verb."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from netlaw._model.law import Law
from netlaw._model.series import Resume, Series, simulated_series
from netlaw._runtime.checks import node_name
from netlaw._runtime.threads import progress
from netlaw._runtime.workers import Workers
from netlaw._simulate.delays import in_steps, link_delays
from netlaw._simulate.integrate import Group, Job, Runs, integrate
from netlaw._simulate.prepare import Course, prepared
from netlaw._simulate.ranks import Share, agreeing, rows_of
from netlaw._simulate.starts import implied_size

_MOST_GROUPS = 512


class Diverged(FloatingPointError):
    """A simulated state stopped being finite. `series` holds every run up to there.

    >>> try:
    ...     nl.simulate(nl.Law({"x": "x*x"}, discrete=True), None, 2.0, steps=50)
    ... except nl.Diverged as error:
    ...     print(error.time, len(error.series.runs[0]))
    10.0 10
    """

    def __init__(self, message: str, series: Series, time: float, run: int, node: int, variable: str) -> None:
        super().__init__(message, series, time, run, node, variable)
        self.series = series
        self.time = time
        self.run = run
        self.node = node
        self.variable = variable

    def __str__(self) -> str:
        return str(self.args[0])


def simulate(
    law: Law,
    network: Any,
    x0: Any,
    dt: float | None = None,
    steps: int = 1000,
    every: int = 1,
    runs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    *,
    scheme: str | None = None,
    delays: Any = None,
    clamp: Any = None,
    inputs: Mapping[str, Any] | None = None,
    dtype: Any = None,
    executor: Executor | None = None,
    comm: Any = None,
) -> Series:
    """Integrate a law on a network in Itô's sense, or iterate a map.

    Args:
        law: What every node obeys.
        network: A[i, j] is the weight of the link j -> i: an array, a sparse array, a networkx
            graph, or a dict of those by layer. None for a law without coupling.
        x0: The start: (node, variable), (run, node, variable), one state for all nodes, or
            (node,) for one variable. A Series is continued from its end; one that was simulated
            goes on with its own step, scheme, dtype and noise, so two half runs equal one whole run.
            Under a delay, a Series also gives the past; a single state is taken to have always held.
        dt: The step. A map needs none.
        steps: How many steps to take.
        every: Row 0 of a run is x0, and then each `every`-th step is kept.
        runs: How many independent runs; by default one, or as many as `x0`, `by_run` or `clamp` hold.
        seed: Gives the same bits on any number of threads. By default, a fresh one.
        threads: By default, all that the process may use.
        scheme: "euler" (Euler-Maruyama), the default; "heun", of second order in the drift; or "rk4", without noise.
        delays: D[i, j] delays the source's variables on the link j -> i: a matrix, or a dict of those by layer.
        clamp: By node, the value at which it is held, or a dict of those by variable. A list gives one for each run.
        inputs: For each of the law's inputs, its value at each step: (steps,) or (steps, node).
        dtype: "float64", the default, or "float32", in which states are computed and kept. The noise is the same.
        executor: Its workers share the runs. The result is the same.
        comm: An mpi4py communicator, all of whose ranks make this call. Each gives its own rows of the network and
            gets its own nodes' states, with the same bits as on one machine.

    Returns:
        The kept states of each run.

    Raises:
        Diverged: If a state becomes infinite or NaN.

    >>> series = nl.simulate(nl.Law({"x": "-x"}), None, [1.0], dt=0.5, steps=2)
    >>> series.runs[0].ravel().tolist()
    [1.0, 0.5, 0.25]
    """
    course_of = partial(Course.of, law, x0, dt, steps, every, runs, seed, scheme, dtype)
    if comm is not None:
        return _on_ranks(comm, law, network, delays, clamp, inputs, executor, threads, course_of)
    course = course_of()
    workers = Workers(threads, executor)
    links = law.network_for(network, implied_size(law, course.x0), course.earlier.nodes if course.earlier else None)
    job, whole, levels = prepared(law, links, course, link_delays(delays, law, links), clamp, inputs or {})
    if executor is None:
        return _as_series(job, [integrate(job, whole, workers.local_threads)], levels)
    # The runs of a small network fill the lanes of a pack.
    count = len(whole.starts)
    lanes = 64 // job.dtype.itemsize if links.size <= 256 else 1
    size = math.ceil(count / _MOST_GROUPS / lanes) * lanes
    groups = [Group(k, whole.starts[k : k + size], whole.past[k : k + size]) for k in range(0, count, size)]
    with progress("Simulating") as report:
        return _as_series(job, list(workers.map(integrate, job, groups, report)), levels)


def _on_ranks(
    comm: Any,
    law: Law,
    network: Any,
    delays: Any,
    clamp: Any,
    inputs: Mapping[str, Any] | None,
    executor: Executor | None,
    threads: int | None,
    course_of: Callable[[], Course],
) -> Series:
    if not hasattr(comm, "Create_dist_graph_adjacent"):
        raise TypeError(f"comm must be an mpi4py communicator such as MPI.COMM_WORLD, not {type(comm).__name__}")
    with agreeing(comm):
        if executor is not None:
            raise ValueError("comm= shares one network among ranks, and executor= shares runs; give one of them")
        course = course_of()
        rows = rows_of(network)
        # Ranks on one machine would each take all of its cores.
        threads = Workers(1 if threads is None and comm.size > 1 else threads).local_threads
    course = course._replace(seed=comm.bcast(course.seed))
    with Share(comm, rows, implied_size(law, course.x0)) as share:
        with agreeing(comm):
            times = [np.zeros(0)] * len(rows) if delays is None else share.link_delays(delays, law)
        # Every rank keeps as long a past as any link reaches back.
        longest = [
            max(reaches) for reaches in zip_longest(*comm.allgather([t.max(initial=0) for t in times]), fillvalue=0)
        ]
        reaches = {layer: np.array([reach]) for layer, reach in enumerate(longest) if reach}
        with agreeing(comm):
            own_law = share.own_law(law)
            own_course = course._replace(x0=share.own_starts(course.x0, law))
            signals = {name: share.own(u) if np.ndim(u) == 2 else u for name, u in (inputs or {}).items()}
            links = own_law.network_for(share.blank, share.size)
            job, group, levels = prepared(own_law, links, own_course, reaches, share.own_clamp(clamp), signals)
            link_lags = {layer: in_steps(times[layer], job.dt) for layer in reaches}
        described = law.drifts, law.noise_matrix, len(group.starts), *course[3:]
        if len(set(comm.allgather(str(described)))) > 1:
            raise ValueError("with comm=, all ranks need the same law, runs, dt, steps, every, scheme and dtype")
        finished = integrate(*share.widened(job, group, link_lags), threads)
        return _as_series(job, [share.narrowed(finished)], levels)


def _as_series(job: Job, groups: list[Runs], levels: np.ndarray | None) -> Series:
    law = job.law
    dt = job.dt
    nodes = job.network.nodes
    overflow = min((group.overflow for group in groups if group.overflow), default=None)
    rows = ((overflow[0] - 1) if overflow else len(job.drive)) // job.every + 1
    runs = [run[:rows] for group in groups for run in group.kept]
    inputs = {}
    for k, name in enumerate(law.inputs):
        # The value after the last step was not given; it is a gap.
        values = np.pad(job.drive[:: job.every, :, k], ((0, 1), (0, 0)), constant_values=np.nan)[:rows]
        inputs[name] = [np.broadcast_to(values, (rows, job.network.size))] * len(runs)
    series = simulated_series(runs, dt * job.every, law.variables, law.discrete, nodes, inputs, job.first_step * dt)
    if levels is not None:
        held = np.broadcast_to(np.isfinite(levels).any(2), (len(runs), job.network.size))
        series.clamped = [np.broadcast_to(nodes, (rows, len(nodes))) for nodes in held]
    if overflow:
        step, run, node, v = overflow
        time = (job.first_step + step) * dt
        raise Diverged(
            f"variable {law.variables[v]} of node {node_name(nodes, node)} stopped being "
            f"finite at time {time:g} (step {job.first_step + step} of run {run}). Try a smaller dt, and check that "
            "no formula leaves its domain. The error's .series holds the record up to there",
            *(series, time, run, node, law.variables[v]),
        )
    ends = groups[0].ends
    past = groups[0].past
    if len(groups) > 1:
        ends = np.concatenate([group.ends for group in groups])
        past = np.concatenate([group.past for group in groups])
    remembered = tuple(map(law.variables.index, job.step.remembered))
    series._resume = Resume(ends, remembered, past, job.first_step + len(job.drive), dt, job.seed, job.scheme)
    return series
