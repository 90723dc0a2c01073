"""The `fit` verb: the parameters of a law that the user gives."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import sympy

from netlaw._discover.assembly import node_estimates
from netlaw._discover.diagnosis import filter_findings, innovation_equations, unsettled
from netlaw._discover.excerpts import check_fittable, steps_of
from netlaw._discover.findings import Estimate
from netlaw._discover.posing import filter_for, held_parameters, model_of, start_estimates
from netlaw._discover.result import Discovery
from netlaw._discover.sample import sample_of
from netlaw._discover.sensor import Sensor
from netlaw._infer.estimation import CLEAR, UNKNOWN_STEPS, Estimation
from netlaw._infer.filter import Filter
from netlaw._infer.glitches import suspects
from netlaw._infer.scoring import Errors, Parameter, Parameters
from netlaw._infer.sensors import cautious_errors, first_sensor, sensor_costs, stated_kinds, with_response, with_scales
from netlaw._infer.state_model import EULER, StateModel, sensor_name
from netlaw._model.formula import delayed, names_in, rounded
from netlaw._model.law import Law, changed, substituted
from netlaw._model.network import Network
from netlaw._model.series import as_series
from netlaw._runtime.checks import abridged
from netlaw._runtime.log import log
from netlaw._runtime.threads import parallel_map, progress, serial_blas, thread_count

_TRIAL_SAMPLES = 20_000  # Node-steps on which starts are compared.
_MOST_STARTS = 12
_START_FACTOR = 3.0  # Further starts lie within this factor of the given values.


def fit(
    law: Law | Discovery,
    series: Any,
    network: Any = None,
    *,
    sensor: Any = "auto",
    fixed: Iterable[str] = (),
    threads: int | None = None,
) -> Discovery:
    """Fit a law's parameters to a record, from their present values. Variables that the series lacks are hidden.

    They maximise the likelihood of the innovations of a Gaussian filter for each node, with the sensor's constants.

    Args:
        law: Its decimal numbers are fitted too, if it is a Discovery or has no parameter that nodes share.
        series: Its variables have the law's names.
        network: As for `simulate`.
        sensor: "auto", "none", or one or more of "white", "relative", "counts", "coloured", "lagging", "averaged"
            and "glitches".
        fixed: The names of parameters that keep their values. Delays always do.
        threads: By default, all that the process may use.

    Returns:
        The law with fitted parameters, their errors, the sensor, and whether the law explains the record.

    Reference:
        Kristensen, Madsen and Jørgensen, Automatica 40, 225 (2004).

    >>> law = nl.Law({"x": "-k*x"}, noise={"x": "s"}, parameters={"k": 1, "s": 0.5})
    >>> series = nl.simulate(law, None, 0, dt=0.01, steps=400_000, every=10, seed=0)
    >>> found = nl.fit(law.with_parameters(k=3, s=1), series)
    >>> {name: round(value, 1) for name, value in found.law.parameters.items()}
    {'k': 1.0, 's': 0.5}
    """
    given = law.law if isinstance(law, Discovery) else law
    if not isinstance(given, Law):
        raise TypeError(f"fit takes a Law or a Discovery first, not {type(law).__name__}")
    series = as_series(series)
    kinds = stated_kinds(sensor)
    fixed = {*([fixed] if isinstance(fixed, str) else fixed)}
    if unknown := sorted(fixed - given.parameters.keys()):
        raise ValueError(f"fixed names {unknown[0]!r}, but the law's parameters are {list(given.parameters)}")
    if network is None and isinstance(law, Discovery) and given.layers:
        network = law.network
    lags = [past.args[1] for drift in given.drifts for past in drift.atoms(delayed)]
    fixed |= {symbol.name for lag in lags for symbol in lag.free_symbols}
    links = given.network_for(network, series.size, series.nodes)
    threads = thread_count(threads)
    has_shared = any(isinstance(value, float) for value in given.parameters.values())
    opened, numbers = (given, {}) if has_shared and law is given else _with_numbers_named(given)
    with serial_blas, progress("Fitting the law") as report:
        part = filter_for(opened, series, links, threads, _TRIAL_SAMPLES)
        check_fittable(part.record)
        trial = _best_start(opened, part, kinds, fixed)
        report(0.5)
        whole = filter_for(opened, series, links, threads)
        # Noisy variables that are all measured forget their past, so threads can take stretches of a run.
        forgets = set(opened.variables) <= set(series.variables) and all(map(any, opened.noise_matrix))
        fitted = _refined(opened, trial, replace(whole, restarts=forgets), kinds)
        errors = cautious_errors(fitted)
        design, equations = innovation_equations(fitted)
        unexplained = [*unsettled(fitted), *_lacking_noise(opened, fitted), *filter_findings(fitted)]
    values = {name: fitted.parameters[name].value for name in opened.parameters}
    numbered = {sympy.Symbol(name): sympy.Float(values.pop(name)) for name in numbers}
    found = changed(opened, **substituted(opened, numbered), parameters=values)
    instrument = Sensor.of(fitted, errors)
    record = fitted.masked.record
    return Discovery(
        law=found,
        estimates=(
            *_estimates(opened, numbers, fitted.parameters, errors, links),
            *start_estimates(opened.variables, fitted.parameters, errors.of),
        ),
        network=links,
        dt=1.0 if given.discrete else float(np.nanmedian(steps_of(series))),
        substeps=fitted.substeps,
        sensor=instrument,
        sensor_noise={
            name: instrument.deviation(name, x) for name, x in zip(record.variables, record.sample, strict=False)
        },
        unexplained=tuple(unexplained),
        ambiguities=tuple(_ambiguities(opened, numbers, fitted.parameters, errors)),
        reading=series.description(),
        time_unit=series.time_unit,
        checks=("The filter's innovations were tested for persistence and for dependence on the state and the time.",),
        sample=sample_of(design, equations, series, given.variables),
    )


def _best_start(law: Law, whole: Filter, kinds: Collection[str] | None, fixed: Collection[str]) -> Estimation:
    """The best of the maxima that the given values and others near them lead to. It ends when two agree."""
    glitches = suspects(whole.record) & (kinds is None or "glitches" in kinds)
    masked = whole.without(glitches)
    rng = np.random.default_rng(0)
    response, instrument = first_sensor(masked, kinds, masked.record.step_squares)
    model = model_of(law, response)
    given = _opened(law, masked, fixed)
    starts = [given]
    for _ in range(_MOST_STARTS - 1):
        free = ((name, p) for name, p in given.items() if p.free and name in law.parameters)
        starts.append(
            given | {name: replace(p, value=p.value * _START_FACTOR ** rng.uniform(-1, 1)) for name, p in free}
        )
    # On so few samples, threads are better spent on two starts at a time than within the filter.
    side_by_side = min(2, whole.threads)
    whole = replace(whole, threads=whole.threads // side_by_side)

    def climbed(start: Parameters) -> Estimation:
        return _from_start(law, whole, glitches, model, {**start, **instrument})

    found: list[Estimation] = []
    for first in range(0, _MOST_STARTS, 2):
        found += parallel_map(climbed, starts[first : first + 2], side_by_side)
        log.info("two starts lead to deviances of %.1f and %.1f", found[-2].deviance, found[-1].deviance)
        found.sort(key=lambda fitted: fitted.deviance)
        if found[1].deviance - found[0].deviance < CLEAR and found[0].persistence < 1.5:
            break
    if not np.isfinite(found[0].deviance):
        raise ValueError(
            "the law is infinite or undefined on this record, for the given parameters and others near them"
        )
    return found[0]


def _opened(law: Law, masked: Filter, fixed: Collection[str]) -> dict[str, Parameter]:
    """With the law's parameters free. One that only scales the noise keeps its sign, and does not start from zero."""
    parameters = held_parameters(law, masked)
    in_drift = names_in(law.drifts)
    for name in sorted(law.parameters.keys() - fixed):
        parameter = replace(parameters[name], free=True)
        if name not in in_drift and np.all(parameter.value >= 0):
            value = (
                parameter.value
                + (not np.any(parameter.value)) * np.sqrt(masked.record.step_squares.mean() / masked.record.dt) / 3
            )
            parameter = Parameter(value, float(np.mean(value)), 1e-3 * np.min(value))
        parameters[name] = parameter
    return parameters


def _from_start(law: Law, whole: Filter, glitches: np.ndarray, model: StateModel, parameters: Parameters) -> Estimation:
    """Noise is added at first, which keeps the filter on the record while the drift is far off."""
    masked = whole.without(glitches)
    record = whole.record
    slack = {
        sensor_name("slack", name): Parameter(square / record.dt, square / record.dt, 0.0)
        for name, square in zip(record.variables, masked.record.step_squares, strict=True)
    }
    parameters = _with_hidden_starts(law, masked, model, {**parameters, **slack})
    steering = names_in(model.drifts) | {sensor_name("start", name) for name in law.variables}
    held = {name: replace(p, free=p.free and name in steering) for name, p in parameters.items()}
    rough = Estimation.of(whole, glitches, model, held, 1.0, 15).parameters
    freed = {name: replace(p, free=parameters[name].free) for name, p in rough.items()}
    for name, row in zip(law.variables, law.noise_matrix, strict=True):
        # Where the law's own noise can grow, it takes the place of the added one.
        if any(
            freed[symbol.name].free
            for amplitude in row
            for symbol in amplitude.free_symbols
            if symbol.name in law.parameters
        ):
            freed[sensor_name("slack", name)] = freed[sensor_name("slack", name)].held_at(0.0)
    return Estimation.of(whole, glitches, model, freed, 0.5, 50)


def _with_hidden_starts(
    law: Law, masked: Filter, model: StateModel, parameters: dict[str, Parameter]
) -> dict[str, Parameter]:
    """Each hidden variable starts from the likeliest of the sizes that the record and the law suggest."""
    seen = masked.record.sample[0]
    sizes = [
        0.0,
        1.0,
        seen.mean(),
        *(np.abs(seen).max() * np.array([3, 30])),
        *(parameters[name].value for name in law.parameters),
    ]
    held = {name: replace(p, free=False) for name, p in parameters.items()}
    for name in (name for name in law.variables if name not in masked.record.variables):
        low, high = law.bounds.get(name, (-np.inf, np.inf))
        guesses = []
        for size in (np.clip(size, low, high) for size in sizes):
            doubt = float(np.mean(size**2) / 25 or seen.var())
            guesses.append(
                {
                    sensor_name("start", name): Parameter(
                        size if np.ndim(size) else float(size), doubt**0.5, low, high, False
                    ),
                    sensor_name("doubt", name): Parameter(doubt, doubt, 0.0, free=False),
                }
            )
        best = min(guesses, key=lambda guess: np.nan_to_num(masked.scores(model, held | guess).deviance, nan=np.inf))
        held |= best
        parameters |= {key: replace(p, free=not p.by_node) for key, p in best.items()}
    return parameters


def _refined(law: Law, trial: Estimation, whole: Filter, kinds: Collection[str] | None) -> Estimation:
    """On the whole record, with the sensor and the steps that it shows."""
    allows_glitches = kinds is None or "glitches" in kinds
    steps = {} if law.discrete else {EULER: UNKNOWN_STEPS}
    fitted = Estimation.of(whole, suspects(whole.record) & allows_glitches, trial.model, {**trial.parameters, **steps})
    fitted = with_scales(fitted)
    fitted = fitted.with_glitches() if allows_glitches else fitted
    fitted = (with_response(fitted) if kinds is None else fitted).with_scheme().with_whole_steps()
    fitted = fitted.pruned({sensor_name("slack", name): 2 * CLEAR for name in law.variables})
    fitted = fitted.pruned(sensor_costs(fitted)) if kinds is None else fitted
    return fitted.refitted(fitted.model, fitted.parameters, 0.01, 50)


def _lacking_noise(law: Law, fitted: Estimation) -> Iterator[str]:
    for name, is_exact in zip(fitted.whole.record.variables, fitted.exact, strict=True):
        if (slack := fitted.parameters[sensor_name("slack", name)].value) > 0 and not is_exact:
            yield f"{name} strays from the law as under a further noise of {slack**0.5:.3g}"


def _estimates(
    law: Law, numbers: Mapping[str, str], parameters: Parameters, errors: Errors, network: Network
) -> Iterator[Estimate]:
    homes: dict[str, tuple[str, str]] = {}
    for variable, part, formula in _formulas(law):
        for name in names_in([formula]):
            homes.setdefault(name, (variable, part))
    for name in sorted(law.parameters, key=lambda name: parameters[name].by_node):
        parameter = parameters[name]
        (variable, part) = homes.get(name, ("", "own"))
        if parameter.free and parameter.by_node:
            yield from node_estimates(variable, part, name, parameter.value, errors.of[name], network)
        elif parameter.free:
            error = np.inf if name in errors.unidentified else float(errors.of[name])
            yield Estimate(variable, part, numbers.get(name, name), float(parameter.value), error)


def _ambiguities(law: Law, numbers: Mapping[str, str], parameters: Parameters, errors: Errors) -> Iterator[str]:
    """A parameter is lost if others can make up for it, or if its error is far beyond any size that it had."""
    lost = [
        numbers.get(name, name)
        for name, start in law.parameters.items()
        if name in errors.unidentified
        or np.median(errors.of[name] - np.maximum(np.abs(parameters[name].value), np.abs(start))) > 0
    ]
    if lost:
        yield f"the value of {abridged(lost, 30)}: it cannot identify that, as other values fit as well"


def _formulas(law: Law) -> Iterator[tuple[str, str, sympy.Expr]]:
    yield from ((variable, "own", formula) for variable, formula in law.own.items())
    for layer, formulas in law.coupling.items():
        yield from ((variable, layer, formula) for variable, formula in formulas.items())
    for variable, row in zip(law.variables, law.noise_matrix, strict=True):
        yield from ((variable, "noise", formula) for formula in row)


def _with_numbers_named(law: Law) -> tuple[Law, dict[str, str]]:
    """The law with a parameter for each decimal number, and by name what that multiplies. Equal sizes are one."""
    symbols: dict[sympy.Expr, sympy.Symbol] = {}
    labels = {}
    delays = {past.args[1] for drift in law.drifts for past in drift.atoms(delayed)}
    for term in chain.from_iterable(sympy.Add.make_args(formula) for _, _, formula in _formulas(law)):
        for number in sorted(term.atoms(sympy.Float) - {*symbols, *delays}, key=float):
            if abs(number) not in symbols and abs(number) > 1e-100:
                symbol = symbols[abs(number)] = sympy.Symbol(f"number{len(symbols)}of{len(law.parameters)}")
                coefficient, rest = term.as_coeff_Mul()
                is_factor = coefficient == number
                labels[symbol.name] = (
                    rounded(sympy.sign(number) * rest) if is_factor else f"{float(abs(number)):.4g} in {rounded(rest)}"
                )
    values = {symbol.name: float(number) for number, symbol in symbols.items()}
    replaced = symbols | {-number: -symbol for number, symbol in symbols.items()}
    return changed(law, **substituted(law, replaced), parameters=law.parameters | values), labels
