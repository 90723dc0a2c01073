"""Fits the kernels, the delay and the noise of a flock in turn."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from scipy.stats import chi2

from netlaw._discover.findings import Curve, Estimate
from netlaw._discover.flock.delay import reaction_delay
from netlaw._discover.flock.fit import Fit, corrected
from netlaw._discover.flock.kernels import Kernels, Search, as_given, flexible_basis
from netlaw._discover.flock.kinematics import Kinematics, kinematics_of
from netlaw._discover.flock.moments import Design
from netlaw._discover.flock.spectrum import Spectrum, individual
from netlaw._discover.sensor import Sensor
from netlaw._engine.program import values_of
from netlaw._infer.grams import deviations
from netlaw._model.formula import rounded
from netlaw._model.second_order import ARGUMENTS, as_kernel, flock
from netlaw._model.series import as_series
from netlaw._runtime.checks import one_of, positive_number, whole_number
from netlaw._runtime.threads import progress, serial_blas, thread_count

_FEWEST_STEPS = 200
_MOST_TERMS = 40
_SAMPLED = 150  # Samples kept for the picture.
_MOST_ROUNDS = 6


def fit_flock(
    series: Any,
    network: Any = None,
    method: str = "direct",
    *,
    radius: float | None = None,
    delay: float | None = None,
    terms: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """The fields of a Flock."""
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    seed = whole_number("seed", seed, 0)
    threads = thread_count(threads)
    series = as_series(series)
    motion = kinematics_of(series, network, None if radius is None else positive_number("radius", radius))
    steps = round(positive_number("delay", delay) / motion.dt) if delay else 0
    design = Design(motion, threads, Spectrum(), 2, steps)
    if (count := int(design.fitted.sum()) if motion.r.shape[2] > 4 + steps else 0) < _FEWEST_STEPS:
        raise ValueError(
            f"the record is too short to fit: over all animals it has {count} steps with the samples around them, "
            f"and needs {_FEWEST_STEPS}. Its shape is {motion.r.T.shape}, read as (time, animal, axis)"
        )
    if not np.nanmax(np.abs(motion.accelerations)) * motion.dt**2 > 1e-13 * np.nanmax(np.abs(motion.r)):
        raise ValueError("no animal's velocity ever changes, so there is no law to find")
    given = _given(terms or {}, motion)
    coarse, fine = (dict(flexible_basis(motion, fine)) | given for fine in (False, True))

    with serial_blas, progress("Finding the law") as report:
        fit = corrected(design, as_given(coarse, design.conditions(coarse)).formulas)
        networks = None
        delays = set()
        for turn in range(_MOST_ROUNDS):
            before = fit.design
            search = Search(motion, fine, before.conditions(fine), list(given))
            kernels = search.best(search.proposed(networks.curves) if networks else ())
            fit = corrected(before, kernels.formulas)
            settled = True
            report(1 - 0.6 ** (turn + 1))
            if turn < _MOST_ROUNDS - 2 and not _alike(before.spectrum, fit.design.spectrum):
                settled = False
            if turn < _MOST_ROUNDS - 2 and delay is None and before.delay not in delays and (settled or turn):
                delays.add(before.delay)
                basis = {name: given.get(name, [*coarse[name], kernels.formulas[name]]) for name in ARGUMENTS}
                if (steps := reaction_delay(fit.design, basis)) != before.delay:
                    fit = replace(fit, design=replace(fit.design, delay=steps))
                    settled = False
            if neural and networks is None and (settled or turn == _MOST_ROUNDS - 2):
                from netlaw._discover.flock.neural import train

                networks = train(fit.design, seed, device, report)
                settled = False
            if settled:
                break
        if kernels.terms:
            # The basis only approximates the chosen terms, so their factors come from the terms themselves.
            exact = as_given(kernels.basis, fit.design.conditions(kernels.basis))
            kernels = replace(kernels, coefficients=exact.coefficients)
    return _result(fit, kernels, networks) | {"reading": series.description(), "time_unit": series.time_unit}


def _alike(first: Spectrum, second: Spectrum) -> bool:
    sizes = [spectrum.covariances(1)[0] for spectrum in (first, second)]
    return first.lag == second.lag and abs(first.theta - second.theta) < 0.05 and sizes[1] > 0.9 * sizes[0]


def _given(terms: Mapping[str, Any], motion: Kinematics) -> dict[str, list[sympy.Expr]]:
    if not isinstance(terms, Mapping) or terms.keys() - ARGUMENTS.keys():
        raise ValueError(f"terms is a dict with some of {list(ARGUMENTS)}, not {terms!r}")
    given = {}
    for name, formulas in terms.items():
        formulas = formulas if isinstance(formulas, list | tuple) else [formulas]
        if len(formulas) > _MOST_TERMS:
            raise ValueError(f"{name} has {len(formulas)} terms, and the limit is {_MOST_TERMS}")
        kernels = [as_kernel(formula, f"a term of {name}", ARGUMENTS[name]) for formula in formulas]
        visited = motion.visited[name != "propulsion"]
        for kernel in kernels:
            if not np.isfinite(values_of(kernel, ARGUMENTS[name])(visited)).all():
                raise ValueError(f"the term {kernel} of {name} is infinite or undefined on the record")
        given[name] = [kernel for kernel in dict.fromkeys(kernels) if kernel != 0 and len(visited)]
    if len(given) == len(ARGUMENTS) and not any(given.values()):
        raise ValueError("terms leaves all three kernels out, so there is nothing to fit")
    return given


def _result(fit: Fit, kernels: Kernels, networks: Any) -> dict[str, Any]:
    motion = fit.design.motion
    spectrum = fit.design.spectrum
    noise = fit.noise
    dt = motion.dt
    errors = deviations(kernels.covariance).tolist()
    numbers = zip(kernels.terms, kernels.coefficients.tolist(), errors, strict=False)
    estimates = [Estimate("v", term.kernel, rounded(term.formula), value, error) for term, value, error in numbers]
    for term, error in zip((t for t in kernels.terms if t.length), errors[len(kernels.terms) :], strict=True):
        estimates.append(
            Estimate(
                "v", term.kernel, f"length in {rounded(term.formula)}", term.length or 0, (term.length or 0) * error
            )
        )
    estimates += noise.estimates("v", "variance")
    curves = {}
    for name in ARGUMENTS:
        if len(visited := motion.visited[name != "propulsion"]):
            u = np.quantile(visited, np.linspace(0.005, 0.995, 100))
            curves[name] = Curve(u, *kernels.curve(name, u))
    unexplained = []
    ambiguities = []
    if kernels.misfit > 2 * chi2.isf(1e-3, max(kernels.freedom, 1)):
        unexplained.append("the accelerations still depend on speed or distance in a way that these kernels miss")
    residuals = fit.design.residuals
    assert residuals is not None
    if (shared := 1 - np.nanmean(individual(residuals) ** 2) / np.nanmean(residuals**2)) > 0.1:
        unexplained.append(f"the animals share {shared:.0%} of what the kernels leave, as when they turn together")
    if not fit.theta_decided:
        ambiguities.append("whether the animals move in Euler steps or continuously; a mean of the two was taken")
    if spectrum.persistence:
        ambiguities.append(
            "noise that persists from tracks that were smoothed. Such noise is not independent of the past, so the "
            "kernels predict, but need not be the animals' rules"
        )
    formulas = kernels.formulas
    persistence = spectrum.persistence * dt
    shape = {"dimension": motion.dimension, "radius": motion.radius, "delay": fit.design.delay * dt}
    sensor_noise = dict.fromkeys("xyz"[: motion.dimension], float(spectrum.sensor**0.5 * dt**2))
    return dict(
        law=flock(*formulas.values(), sympy.sqrt(noise.total), **shape, persistence=persistence),  # type: ignore[arg-type, misc]
        estimates=tuple(estimates),
        network=motion.network,
        dt=dt,
        substeps=round(1 / (1 - 2 * spectrum.theta)) if spectrum.theta < 0.495 else np.inf,
        sensor_noise=sensor_noise,
        sensor=Sensor.white(sensor_noise),
        unexplained=tuple(unexplained),
        ambiguities=tuple(ambiguities),
        networks=networks,
        checks=("The accelerations that the kernels leave were tested against speed, distance and each other.",),
        sample=motion.steadiest(_SAMPLED).T.copy(),
        kernels=formulas | {"noise": sympy.sqrt(noise.total)},
        curves=curves,
        radius=motion.radius,
        persistence=persistence,
        diffusion=float(spectrum.process * dt),
    )
