"""The `simulate` verb."""

import secrets
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from netlaw._model.law import Law
from netlaw._model.network import DEFAULT_LAYER, Network, as_network
from netlaw._model.series import Resume, Series, checked_input, simulated_series
from netlaw._runtime.checks import check_finite, positive_number, real_array, whole_number
from netlaw._runtime.threads import progress
from netlaw._runtime.workers import Workers
from netlaw._simulate.integrate import Job, Runs, check_room, integrate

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
    inputs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> Series:
    """Integrate a law on a network by the Euler-Maruyama scheme, or iterate a map.

    Args:
        law: What every node obeys.
        network: A[i, j] is the weight of the link j -> i: an array, a sparse array, a networkx
            graph, or a dict of those by layer. None for a law without coupling.
        x0: The start: (node, variable), (run, node, variable), one state for all nodes, or
            (node,) for one variable. A Series is continued from its end; one that was simulated
            goes on with its own step and noise, so two half runs equal one whole run. Under a
            delay, a Series also gives the past; a single state is taken to have always held.
        dt: The step. A map needs none.
        steps: How many steps to take.
        every: Row 0 of a run is x0, and then each `every`-th step is kept.
        runs: How many independent runs; by default one, or as many as `x0` holds.
        seed: Gives the same bits on any number of threads. By default, a fresh one.
        threads: By default, all that the process may use.
        inputs: For each of the law's inputs, its value at each step: (steps,) or (steps, node).
        executor: Its workers share the runs. The result is the same.

    Returns:
        The kept states of each run.

    Raises:
        Diverged: If a state becomes infinite or NaN.

    >>> series = nl.simulate(nl.Law({"x": "-x"}), None, [1.0], dt=0.5, steps=2)
    >>> series.runs[0].ravel().tolist()
    [1.0, 0.5, 0.25]
    """
    if not isinstance(law, Law):
        raise TypeError(f"law must be a netlaw.Law, not {type(law).__name__}")
    steps, every = whole_number("steps", steps, 0, 2**50), whole_number("every", every, 1)
    workers = Workers(threads, executor)
    earlier = x0 if isinstance(x0, Series) else None
    resume = earlier._resume if earlier else None
    if resume is not None:
        if dt not in (None, resume.dt):
            raise ValueError(f"the series was simulated with dt={resume.dt}; to go on with {dt}, pass its last state")
        x0, dt, seed = resume.past[:, -1], resume.dt, resume.seed if seed is None else seed
    elif earlier:
        dt, x0 = earlier.dt if dt is None else dt, np.stack([run[-1] for run in earlier.runs])
    if dt is None and not law.discrete:
        raise ValueError("a flow needs its step: simulate(law, network, x0, dt=0.01, steps=...)")
    dt = positive_number("dt", 1.0 if dt is None else dt)
    seed = secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
    x0 = real_array("x0", x0)
    wiring = _layers_of(law, network, x0, earlier.nodes if earlier else None)
    x0 = _starts(x0, wiring.size, len(law.variables), runs)
    for name, value in law.parameters.items():
        if np.shape(value) not in ((), (wiring.size,)):
            raise ValueError(f"parameter {name!r} has {np.size(value)} values, but there are {wiring.size} nodes")
    check_room((len(x0), steps // every + 1 + int(min(law.delay / dt, 1e18)), *x0.shape[1:]))
    drive = _stacked_inputs(law, inputs or {}, steps, wiring.size)
    job = Job(law, wiring, drive, dt, seed, resume.step if resume else 0, every)
    past = _past(x0, earlier, law.delay, dt)
    if executor is None:
        return _as_series(job, [integrate(job, (0, past), workers.local_threads)])
    # Small networks run eight at a time in the core's lanes.
    size = -(-len(past) // _MOST_GROUPS // 8) * 8 if wiring.size <= 256 else -(-len(past) // _MOST_GROUPS)
    groups = [(first, past[first : first + size]) for first in range(0, len(past), size)]
    with progress("Simulating") as report:
        return _as_series(job, list(workers.map(integrate, job, groups, report)))


def _as_series(job: Job, groups: list[Runs]) -> Series:
    law, dt, nodes = job.law, job.dt, job.network.nodes
    overflow = min((group.overflow for group in groups if group.overflow), default=None)
    rows = ((overflow[0] - 1) if overflow else len(job.drive)) // job.every + 1
    runs, inputs = [run[:rows] for group in groups for run in group.kept], {}
    for k, name in enumerate(law.inputs):
        # The value after the last step was not given; it is a gap.
        values = np.pad(job.drive[:: job.every, :, k], ((0, 1), (0, 0)), constant_values=np.nan)[:rows]
        inputs[name] = [np.broadcast_to(values, (rows, job.network.size))] * len(runs)
    series = simulated_series(runs, dt * job.every, law.variables, law.discrete, nodes, inputs, job.first_step * dt)
    if overflow:
        step, run, node, v = overflow
        time = (job.first_step + step) * dt
        raise Diverged(
            f"variable {law.variables[v]} of node {nodes[node] if nodes else node} stopped being "
            f"finite at time {time:g} (step {job.first_step + step} of run {run}). Try a smaller dt, and check that "
            "no formula leaves its domain. The error's .series holds the record up to there",
            *(series, time, run, node, law.variables[v]),
        )
    past = groups[0].past if len(groups) == 1 else np.concatenate([group.past for group in groups])
    series._resume = Resume(past, job.first_step + len(job.drive), dt, job.seed)
    return series


def _past(x0: np.ndarray, earlier: Series | None, delay: float, dt: float) -> np.ndarray:
    """(run, time, node, variable): the states at each step of the delay, ending with x0."""
    lag = round(delay / dt)
    if abs(delay / dt - lag) > 1e-6 * lag:
        raise ValueError(f"the law's delay, {delay:g}, must be a whole number of steps, but dt is {dt:g}")
    past = x0[:, None]
    if earlier and lag and earlier._resume and earlier._resume.past.shape[1] == lag + 1:
        past = earlier._resume.past
    elif earlier and lag:
        windows = []
        for run, times in zip(earlier.runs, earlier.times, strict=True):
            place = np.interp(times[-1] - dt * np.arange(lag, 0, -1), times, np.arange(len(run)))
            share = (place % 1)[:, None, None]
            windows.append((1 - share) * run[place.astype(int)] + share * run[np.ceil(place).astype(int)])
        past = np.concatenate([np.broadcast_to(windows, (len(x0), lag, *x0.shape[1:])), past], 1)
        check_finite("the series, over the law's delay,", past, ("run", "step", "node", "variable"))
    return np.broadcast_to(past, (len(x0), lag + 1, *x0.shape[1:]))


def _layers_of(law: Law, network: Any, x0: np.ndarray, nodes: tuple[str, ...] | None) -> Network:
    """The network with the law's layers, in the law's order."""
    if network is None:
        if any(g != 0 for formulas in law.coupling.values() for g in formulas.values()):
            raise ValueError("the law has a coupling, so it needs a network")
        sizes = [np.size(value) for value in law.parameters.values()]
        size = x0.shape[-2] if x0.ndim > 1 else x0.size if len(law.variables) == 1 else 1
        return Network({}, size if size > 1 else max([1, *sizes]), nodes)
    given = as_network(network, nodes, as_is=True)
    if not law.coupling or list(given.layers) == list(law.coupling):
        return given
    if len(law.coupling) == 1 == len(given.layers) and DEFAULT_LAYER in (*law.coupling, *given.layers):
        return given
    if given.layers.keys() != law.coupling.keys():
        raise ValueError(
            f"the law has the layers {list(law.coupling)}, and the network has {list(given.layers)}; "
            "give the network as a dict with the law's layers"
        )
    return Network({layer: given.layers[layer] for layer in law.coupling}, given.size, given.nodes, as_is=True)


def _starts(x0: np.ndarray, size: int, dimension: int, runs: int | None) -> np.ndarray:
    """x0 as (run, node, variable)."""
    shape = x0.shape
    if dimension == 1 and shape == (size,):
        x0 = x0[:, None]
    held = len(x0) if x0.ndim == 3 else 1
    runs = held if runs is None else whole_number("runs", runs, 1, 2**32 - 1)
    if x0.shape not in ((), (dimension,), (size, dimension), (1, size, dimension), (runs, size, dimension)):
        raise ValueError(
            f"x0 has shape {shape}, but {size} nodes with {dimension} variables need ({size}, {dimension}): "
            f"(node, variable), or ({runs}, {size}, {dimension}) for a start of its own in each run"
        )
    check_finite("x0", x0, ("run", "node", "variable")[3 - x0.ndim :])
    return np.broadcast_to(x0, (runs, size, dimension))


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
