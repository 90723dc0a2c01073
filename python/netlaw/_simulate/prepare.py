"""From the arguments of `simulate` to a job for the core."""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._model.series import Series, checked_input
from netlaw._runtime.checks import one_of, positive_number, real_array, whole_number
from netlaw._simulate.delays import first_past, formula_delay, in_steps, place_of
from netlaw._simulate.integrate import Group, Job
from netlaw._simulate.scheme import SCHEMES, Step, clamp_fields, step_of
from netlaw._simulate.starts import check_bounds, clamp_levels, implied_runs, starts_of


class Course(NamedTuple):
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
    dtype: np.dtype

    @classmethod
    def of(
        cls, law: Law, x0: Any, dt: Any, steps: Any, every: Any, runs: Any, seed: Any, scheme: Any, dtype: Any
    ) -> Course:
        if not isinstance(law, Law):
            raise TypeError(f"law must be a netlaw.Law, not {type(law).__name__}")
        steps = whole_number("steps", steps, 0, 2**50)
        every = whole_number("every", every, 1)
        earlier = x0 if isinstance(x0, Series) else None
        resume = earlier._resume if earlier else None
        if resume is not None:
            if dt not in (None, resume.dt):
                raise ValueError(
                    f"the series was simulated with dt={resume.dt}; to go on with {dt}, pass its last state"
                )
            x0 = resume.ends
            dt = resume.dt
            scheme = scheme or resume.scheme
            seed = resume.seed if seed is None else seed
            dtype = resume.ends.dtype if dtype is None else dtype
        elif earlier:
            x0 = np.stack([run[-1] for run in earlier.runs])
            dt = earlier.dt if dt is None else dt
        if dt is None and not law.discrete:
            raise ValueError("a flow needs its step: simulate(law, network, x0, dt=0.01, steps=...)")
        dt = positive_number("dt", 1.0 if dt is None else dt)
        seed = secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        scheme = _checked_scheme(law, scheme or "euler")
        first_step = resume.step if resume else 0
        return cls(real_array("x0", x0), earlier, runs, dt, first_step, steps, every, scheme, seed, _precision(dtype))


def prepared(
    law: Law, links: Network, course: Course, delays: Mapping[int, np.ndarray], clamp: Any, inputs: Mapping[str, Any]
) -> tuple[Job, Group, np.ndarray | None]:
    """The job, all of its runs, and the levels at which nodes are held."""
    dt = course.dt
    runs = implied_runs(law, course.x0, clamp) if course.runs is None else course.runs
    x0 = starts_of(course.x0, links.size, len(law.variables), runs)
    kept = len(x0), course.steps // course.every + 1, *x0.shape[1:]
    _check_room(kept, "the output", "keep fewer steps with every=", course.dtype.itemsize)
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
        law,
        links,
        values,
        link_lags,
        clamped,
        course.scheme,
        drive,
        dt,
        course.seed,
        course.first_step,
        course.every,
        course.dtype,
    )
    return job, Group(0, x0, past), levels


def _checked_scheme(law: Law, scheme: str) -> str:
    if one_of("scheme", scheme, SCHEMES) != "euler" and law.discrete:
        raise ValueError(f"scheme={scheme!r} is for flows, and this law is a map")
    if scheme == "rk4" and law.noise_matrix[0]:
        raise ValueError("scheme='rk4' is for laws without noise; use scheme='heun', or law.noiseless()")
    return scheme


def _precision(dtype: Any) -> np.dtype:
    for known in (np.dtype("float64"), np.dtype("float32")):
        with suppress(TypeError):
            if np.dtype(dtype) == known:
                return known
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}")


def _past_length(
    step: Step, values: Mapping[str, Any], link_lags: Mapping[int, np.ndarray], shape: tuple[int, ...]
) -> int:
    """How many states the delays reach back over, the present one included."""
    in_formulas = {place_of(delay): values[delay.lag].max() for delay in step.delays}
    on_links = max((lags.max() for lags in link_lags.values()), default=0)
    length = float(np.ceil(max(in_formulas.values(), default=0) + on_links)) + 1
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


def _check_room(shape: tuple[float, ...], what: str, advice: str, itemsize: int = 8) -> None:
    """Refuses at once what the system would grant now and kill the process for later."""
    needed = itemsize * np.prod(shape, dtype=float)
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"{what}, of {shape[1]:,.0f} steps, needs {needed / 1e9:,.1f} GB and this machine has "
            f"{memory / 1e9:,.1f}; {advice}"
        )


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
