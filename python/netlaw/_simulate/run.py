"""The `simulate` verb."""

import os
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._model.series import Resume, Series, checked_input, simulated_series
from netlaw._runtime.checks import one_of, positive_number, real_array, whole_number
from netlaw._runtime.threads import progress
from netlaw._runtime.workers import Workers
from netlaw._simulate.delays import first_past, formula_delay, in_steps, link_delays, place_of
from netlaw._simulate.integrate import Group, Job, Runs, integrate
from netlaw._simulate.ranks import Share, agreeing, rows_of
from netlaw._simulate.scheme import SCHEMES, Step, clamp_fields, step_of
from netlaw._simulate.starts import check_bounds, clamp_levels, implied_runs, implied_size, starts_of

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
        self.series, self.time, self.run, self.node, self.variable = series, time, run, node, variable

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
            goes on with its own step, scheme and noise, so two half runs equal one whole run. Under a
            delay, a Series also gives the past; a single state is taken to have always held.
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
    if comm is not None:
        return _on_ranks(
            comm,
            law,
            network,
            delays,
            clamp,
            inputs,
            executor,
            threads,
            lambda: _Course.of(law, x0, dt, steps, every, runs, seed, scheme),
        )
    course, workers = _Course.of(law, x0, dt, steps, every, runs, seed, scheme), Workers(threads, executor)
    links = law.network_for(network, implied_size(law, course.x0), course.earlier.nodes if course.earlier else None)
    job, whole, levels = _prepared(law, links, course, link_delays(delays, law, links), clamp, inputs or {})
    if executor is None:
        return _as_series(job, [integrate(job, whole, workers.local_threads)], levels)
    # Small networks run eight at a time in the core's lanes.
    count = len(whole.starts)
    size = -(-count // _MOST_GROUPS // 8) * 8 if links.size <= 256 else -(-count // _MOST_GROUPS)
    groups = [Group(k, whole.starts[k : k + size], whole.past[k : k + size]) for k in range(0, count, size)]
    with progress("Simulating") as report:
        return _as_series(job, list(workers.map(integrate, job, groups, report)), levels)


class _Course(NamedTuple):
    """Where a simulation starts, and how it steps."""

    x0: np.ndarray
    earlier: Series | None
    runs: int | None
    dt: float
    first_step: int
    steps: int
    every: int
    scheme: str
    seed: int

    @classmethod
    def of(cls, law: Law, x0: Any, dt: Any, steps: Any, every: Any, runs: Any, seed: Any, scheme: Any) -> "_Course":
        if not isinstance(law, Law):
            raise TypeError(f"law must be a netlaw.Law, not {type(law).__name__}")
        steps, every = whole_number("steps", steps, 0, 2**50), whole_number("every", every, 1)
        earlier = x0 if isinstance(x0, Series) else None
        resume = earlier._resume if earlier else None
        if resume is not None:
            if dt not in (None, resume.dt):
                raise ValueError(
                    f"the series was simulated with dt={resume.dt}; to go on with {dt}, pass its last state"
                )
            x0, dt, scheme = resume.ends, resume.dt, scheme or resume.scheme
            seed = resume.seed if seed is None else seed
        elif earlier:
            x0 = np.stack([run[-1] for run in earlier.runs])
            dt = earlier.dt if dt is None else dt
        if dt is None and not law.discrete:
            raise ValueError("a flow needs its step: simulate(law, network, x0, dt=0.01, steps=...)")
        dt = positive_number("dt", 1.0 if dt is None else dt)
        seed = secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        scheme = _checked_scheme(law, scheme or "euler")
        return cls(real_array("x0", x0), earlier, runs, dt, resume.step if resume else 0, steps, every, scheme, seed)


def _prepared(
    law: Law, links: Network, course: _Course, delays: Mapping[int, np.ndarray], clamp: Any, inputs: Mapping[str, Any]
) -> tuple[Job, Group, np.ndarray | None]:
    """The job, all of its runs, and the levels at which nodes are held."""
    dt, runs = course.dt, implied_runs(law, course.x0, clamp) if course.runs is None else course.runs
    x0 = starts_of(course.x0, links.size, len(law.variables), runs)
    _check_room(
        (len(x0), course.steps // course.every + 1, *x0.shape[1:]), "the output", "keep fewer steps with every="
    )
    values = law.values_for(links.size, len(x0))
    levels = clamp_levels(clamp, law, links, len(x0))
    clamped = () if levels is None else law.variables
    if levels is not None:
        x0 = np.where(np.isnan(levels), x0, levels)
        for variable, level in zip(clamped, np.moveaxis(levels, 2, 0), strict=True):
            values |= dict(zip(clamp_fields(variable), (np.isfinite(level), level), strict=True))
    check_bounds(law, x0, links)

    link_lags = {layer: in_steps(times, dt) for layer, times in delays.items()}
    step = step_of(law, course.scheme, tuple(link_lags), clamped)
    values |= {delay.lag: in_steps(formula_delay(delay, values), dt) for delay in step.delays}
    remembered = tuple(law.variables.index(name) for name in step.remembered)
    past = first_past(x0, course.earlier, remembered, _past_length(step, values, link_lags, x0.shape), dt)
    drive = _stacked_inputs(law, inputs, course.steps, links.size)
    job = Job(
        law, links, values, link_lags, clamped, course.scheme, drive, dt, course.seed, course.first_step, course.every
    )
    return job, Group(0, x0, past), levels


def _on_ranks(
    comm: Any,
    law: Law,
    network: Any,
    delays: Any,
    clamp: Any,
    inputs: Mapping[str, Any] | None,
    executor: Executor | None,
    threads: int | None,
    course_of: Callable[[], _Course],
) -> Series:
    if not hasattr(comm, "Create_dist_graph_adjacent"):
        raise TypeError(f"comm must be an mpi4py communicator such as MPI.COMM_WORLD, not {type(comm).__name__}")
    with agreeing(comm):
        if executor is not None:
            raise ValueError("comm= shares one network among ranks, and executor= shares runs; give one of them")
        course, rows = course_of(), rows_of(network)
        # Ranks on one machine would each take all of its cores.
        threads = Workers(1 if threads is None and comm.size > 1 else threads).local_threads
    course = course._replace(seed=comm.bcast(course.seed))
    with Share(comm, rows, implied_size(law, course.x0)) as share:
        with agreeing(comm):
            times = [] if delays is None else share.link_delays(delays, law)
        longest = np.max(
            list(zip_longest(*comm.allgather([t.max(initial=0) for t in times]), fillvalue=0)), -1, initial=0
        )
        with agreeing(comm):
            own_law, starts = (
                share.own_law(law),
                share.own(course.x0, -1 if course.x0.ndim == len(law.variables) == 1 else -2),
            )
            signals = {
                name: share.own(values) if np.ndim(values) == 2 else values for name, values in (inputs or {}).items()
            }
            links = own_law.network_for(share.blank, share.size)
            reaches = {k: np.array([reach]) for k, reach in enumerate(np.atleast_1d(longest)) if reach}
            job, group, levels = _prepared(
                own_law, links, course._replace(x0=starts), reaches, share.own_clamp(clamp), signals
            )
            link_lags = {k: in_steps(times[k], job.dt) for k in reaches}
        described = law.drifts, law.noise_matrix, len(group.starts), *course[3:]
        if len(set(comm.allgather(str(described)))) > 1:
            raise ValueError("with comm=, all ranks need the same law, runs, dt, steps, every and scheme")
        finished = integrate(*share.widened(job, group, link_lags), threads)
        return _as_series(job, [share.narrowed(finished)], levels)


def _checked_scheme(law: Law, scheme: str) -> str:
    if one_of("scheme", scheme, SCHEMES) != "euler" and law.discrete:
        raise ValueError(f"scheme={scheme!r} is for flows, and this law is a map")
    if scheme == "rk4" and law.noise_matrix[0]:
        raise ValueError("scheme='rk4' is for laws without noise; use scheme='heun', or law.noiseless()")
    return scheme


def _past_length(
    step: Step, values: Mapping[str, Any], link_lags: Mapping[int, np.ndarray], shape: tuple[int, ...]
) -> int:
    """How many states the delays reach back over, the present one included."""
    in_formulas = {place_of(delay): values[delay.lag].max() for delay in step.delays}
    on_links = max((lags.max() for lags in link_lags.values()), default=0)
    length = np.ceil(max(in_formulas.values(), default=0) + on_links) + 1
    if step.remembered:
        place = max(in_formulas, key=in_formulas.__getitem__, default="")
        place = "delays=" if on_links > in_formulas.get(place, 0) else place
        # It is held for the start, in the core, and for the end.
        _check_room(
            (3 * shape[0], length, shape[1], len(step.remembered)),
            f"the history for the delay in {place}",
            "use a larger dt",
        )
    return int(length) if step.remembered else 1


def _check_room(shape: tuple[float, ...], what: str, advice: str) -> None:
    """Refuses at once what the system would grant now and kill the process for later."""
    needed = 8 * np.prod(shape, dtype=float)
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"{what}, of {shape[1]:,.0f} steps, needs {needed / 1e9:,.1f} GB and this machine has "
            f"{memory / 1e9:,.1f}; {advice}"
        )


def _as_series(job: Job, groups: list[Runs], levels: np.ndarray | None) -> Series:
    law, dt, nodes = job.law, job.dt, job.network.nodes
    overflow = min((group.overflow for group in groups if group.overflow), default=None)
    rows = ((overflow[0] - 1) if overflow else len(job.drive)) // job.every + 1
    runs, inputs = [run[:rows] for group in groups for run in group.kept], {}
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
            f"variable {law.variables[v]} of node {nodes[node] if nodes else node} stopped being "
            f"finite at time {time:g} (step {job.first_step + step} of run {run}). Try a smaller dt, and check that "
            "no formula leaves its domain. The error's .series holds the record up to there",
            *(series, time, run, node, law.variables[v]),
        )
    ends, past = groups[0].ends, groups[0].past
    if len(groups) > 1:
        ends = np.concatenate([group.ends for group in groups])
        past = np.concatenate([group.past for group in groups])
    remembered = tuple(map(law.variables.index, job.step.remembered))
    series._resume = Resume(ends, remembered, past, job.first_step + len(job.drive), dt, job.seed, job.scheme)
    return series


def _stacked_inputs(law: Law, inputs: Mapping[str, Any], steps: int, size: int) -> np.ndarray:
    """(step, node, input), or (step, 1, input) if all nodes get the same."""
    if set(inputs) != set(law.inputs):
        raise ValueError(f"the law has the inputs {list(law.inputs)}, but inputs= gives {list(inputs)}")
    signals = [checked_input(name, inputs[name], steps, size) for name in law.inputs]
    if not signals:
        return np.empty((steps, 1, 0))
    if all(signal.strides[1] == 0 for signal in signals):
        signals = [signal[:, :1] for signal in signals]
    return np.stack(signals, 2, dtype=float)
