"""The `simulate` verb."""

import os
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from netlaw import _core
from netlaw._checks import check_finite, positive_number, real_array, whole_number
from netlaw._law import Law
from netlaw._network import DEFAULT_LAYER, Network, as_network
from netlaw._series import Resume, Series, checked_input, simulated_series
from netlaw._simulate.scheme import ROOT_STEP, STEP, step_program
from netlaw._work import progress, thread_count


class Diverged(FloatingPointError):
    """A simulated state stopped being finite. `series` holds every run up to there."""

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
) -> Series:
    """Integrate a law on a network by the Euler-Maruyama scheme, or iterate a map.

    Args:
        law: What every node obeys.
        network: A[i, j] is the weight of the link j -> i: an array, a sparse array, a networkx
            graph, or a dict of those by layer. None for a law without coupling.
        x0: The start: (node, variable), (run, node, variable), one state for all nodes, or
            (node,) for one variable. A Series is continued from its end; one that was simulated
            goes on with its own step and noise, so two half runs equal one whole run.
        dt: The step. A map needs none.
        steps: How many steps to take.
        every: Row 0 of a run is x0, and then each `every`-th step is kept.
        runs: How many independent runs; by default one, or as many as `x0` holds.
        seed: Gives the same bits on any number of threads. By default, a fresh one.
        threads: By default, all that the process may use.
        inputs: For each of the law's inputs, its value at each step: (steps,) or (steps, node).

    Raises:
        Diverged: If a state becomes infinite or NaN.

    >>> series = simulate(Law({"x": "-x"}), None, [1.0], dt=0.5, steps=2)
    >>> series.runs[0].ravel().tolist()
    [1.0, 0.5, 0.25]
    """
    if not isinstance(law, Law):
        raise TypeError(f"law must be a netlaw.Law, not {type(law).__name__}")
    steps, every = whole_number("steps", steps, 0), whole_number("every", every, 1)
    first_step, start_time, nodes = 0, 0.0, None
    if isinstance(x0, Series):
        resume, nodes = x0._resume, x0.nodes
        if resume is None:
            dt, x0 = x0.dt if dt is None else dt, np.stack([run[-1] for run in x0.runs])
        else:
            if dt not in (None, resume.dt):
                raise ValueError(
                    f"the series was simulated with dt={resume.dt}; to go on with {dt}, pass its last state"
                )
            x0, first_step, dt, start_time = resume.state, resume.step, resume.dt, resume.step * resume.dt
            seed = resume.seed if seed is None else seed
    if dt is None and not law.discrete:
        raise ValueError("a flow needs its step: simulate(law, network, x0, dt=0.01, steps=...)")
    dt = positive_number("dt", 1.0 if dt is None else dt)
    seed = secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
    x0 = real_array("x0", x0)
    wiring = _layers_of(law, network, x0, nodes)
    x0 = _starts(x0, wiring.size, len(law.variables), runs)
    for name, value in law.parameters.items():
        if np.shape(value) not in ((), (wiring.size,)):
            raise ValueError(f"parameter {name!r} has {np.size(value)} values, but there are {wiring.size} nodes")
    drive = _stacked_inputs(law, inputs or {}, steps, wiring.size)

    program = step_program(law)
    system = program.bind(wiring, law.parameters | {STEP: dt, ROOT_STEP: dt**0.5})

    def advance(start: np.ndarray, first: int, last: int, stride: int) -> tuple[np.ndarray, Any]:
        out = _allocate((len(start), (last - first) // stride + 1, *start.shape[1:]))
        out[:, 0] = start
        schedule = _core.Schedule(first_step + first, last - first, stride, dt, seed)
        with progress("Simulating") as report:
            overflow = program.core.simulate(*system, schedule, drive[first:last], out, thread_count(threads), report)
        return out, overflow and (first + overflow[0], *overflow[1:])

    # Steps after the last kept row are taken too, so that a continued run starts in the right place.
    kept = steps - steps % every
    out, overflow = advance(x0, 0, kept, every)
    end = out
    if kept < steps and not overflow:
        end, overflow = advance(out[:, -1], kept, steps, steps - kept)
    rows = (overflow[0] - 1) // every + 1 if overflow else out.shape[1]
    # The value after the last step was not given; it is a gap.
    padded = np.concatenate([drive[::every], np.full((1, *drive.shape[1:]), np.nan)]) if law.inputs else drive
    series = simulated_series(
        list(out[:, :rows]),
        dt * every,
        law.variables,
        law.discrete,
        wiring.nodes,
        {name: [padded[:rows, :, k]] * len(out) for k, name in enumerate(law.inputs)},
        start_time,
    )
    if overflow:
        step, run, node, v = overflow
        time = start_time + step * dt
        raise Diverged(
            f"variable {law.variables[v]} of node {wiring.nodes[node] if wiring.nodes else node} stopped being "
            f"finite at time {time:g} (step {first_step + step} of run {run}). Try a smaller dt, and check that "
            "no formula leaves its domain. The error's .series holds the record up to there",
            *(series, time, run, node, law.variables[v]),
        )
    series._resume = Resume(end[:, -1], first_step + steps, dt, seed)
    return series


def _layers_of(law: Law, network: Any, x0: np.ndarray, nodes: tuple[str, ...] | None) -> Network:
    """The network with the law's layers, in the law's order."""
    if network is None:
        if any(g != 0 for formulas in law.coupling.values() for g in formulas.values()):
            raise ValueError("the law has a coupling, so it needs a network")
        sizes = [np.size(value) for value in law.parameters.values()]
        size = x0.shape[-2] if x0.ndim > 1 else x0.size if len(law.variables) == 1 else 1
        return Network({}, size if size > 1 else max([1, *sizes]), nodes)
    given = as_network(network, nodes)
    if not law.coupling or list(given.layers) == list(law.coupling):
        return given
    if len(law.coupling) == 1 == len(given.layers) and DEFAULT_LAYER in (*law.coupling, *given.layers):
        return given
    if given.layers.keys() != law.coupling.keys():
        raise ValueError(
            f"the law has the layers {list(law.coupling)}, and the network has {list(given.layers)}; "
            "give the network as a dict with the law's layers"
        )
    return Network({layer: given.layers[layer] for layer in law.coupling}, given.size, given.nodes)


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
    """(step, node, input)"""
    if set(inputs) != set(law.inputs):
        raise ValueError(f"the law has the inputs {list(law.inputs)}, but inputs= gives {list(inputs)}")
    signals = [checked_input(name, inputs[name], steps, size) for name in law.inputs]
    if not signals:
        return np.empty((steps, size, 0))
    if all(signal.strides[1] == 0 for signal in signals):
        signals = [signal[:, :1] for signal in signals]
    return np.broadcast_to(np.stack(signals, 2, dtype=float), (steps, size, len(signals)))


def _allocate(shape: tuple[int, ...]) -> np.ndarray:
    """Refuses at once what the system would grant now and kill the process for later."""
    needed = 8 * np.prod(shape, dtype=float)
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"the output, (run, time, node, variable) = {shape}, needs {needed / 1e9:,.1f} GB and this machine "
            f"has {memory / 1e9:,.1f}; keep fewer steps with every="
        )
    return np.empty(shape)
