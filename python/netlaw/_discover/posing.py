"""A whole `Law` and a series in the filter's terms, for fitting the law, scoring it and smoothing with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import sympy

from netlaw._discover.excerpts import check_shapes, excerpt, steps_of
from netlaw._discover.findings import Estimate
from netlaw._discover.sensor import Sensor
from netlaw._engine.program import TIME
from netlaw._infer.filter import Filter
from netlaw._infer.glitches import found_glitches, suspects
from netlaw._infer.scoring import Parameter, Parameters
from netlaw._infer.state_model import EULER, LEAST_VARIANCE, StateModel, sensor_name
from netlaw._model.formula import delayed
from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._model.past import with_pasts
from netlaw._model.series import Series


def filter_for(
    law: Law, series: Series, network: Network, threads: int, most: int = 2**62, substeps: float = np.inf
) -> Filter:
    """On about `most` node-steps. The series' variables are matched to the law's by name."""
    check_shapes(series, network)
    if unknown := [name for name in series.variables if name not in law.variables]:
        raise ValueError(
            f"the series has the variable {unknown[0]!r}, but the law's are {list(law.variables)}; "
            "name the series' variables as the law does"
        )
    if lacking := [name for name in law.inputs if name not in series.inputs]:
        raise ValueError(f"the law needs the input {lacking[0]!r}, which the series lacks")
    if series.discrete and not law.discrete:
        raise ValueError("the series is a map's, with no step of time, but the law is a flow's; give the series its dt")
    if pasts := _pasts(law):
        if unseen := sorted({variable for _, variable, _ in pasts.values()} - {*series.variables}):
            raise ValueError(
                f"the law delays {unseen[0]}, which the series lacks; only a measured variable can be delayed"
            )
        held = held_for(float(np.nanmedian(steps_of(series))), 1 if law.discrete else substeps)
        inputs = {name: (variable, delay - held) for name, variable, delay in pasts.values()}
        series = with_pasts(series, inputs, max(delay for _, _, delay in pasts.values()))
    record = excerpt(series, network, most)
    if law.discrete:
        record = replace(record, discrete=True, steps=np.where(np.isnan(record.steps), np.nan, 1.0))
    return Filter(record, threads, law.bounds, restarts=False)


def held_for(dt: float, substeps: float) -> float:
    """The filter holds an input over a step, which delays it by so much on average."""
    return dt * (1 - 1 / substeps) / 2


def _pasts(law: Law) -> dict[sympy.Expr, tuple[str, str, float]]:
    """By delayed symbol, the name of the input that stands for it, its variable, and its delay."""
    atoms = {past for formula in (*law.drifts, *chain(*law.noise_matrix)) for past in formula.atoms(delayed)}
    values = {sympy.Symbol(name): value for name, value in law.parameters.items() if isinstance(value, float)}
    return {
        past: (f"_past{k}", past.args[0].name.removesuffix("_j"), float(past.args[1].xreplace(values)))
        for k, past in enumerate(sorted(atoms, key=sympy.default_sort_key))
    }


def model_of(law: Law, response: str) -> StateModel:
    """Each variable's noise has a floor, and a slack beside it for what the law leaves out."""
    inputs = {
        past: sympy.Symbol(name if past.args[0].name == variable else f"{name}_j")
        for past, (name, variable, _) in _pasts(law).items()
    }
    rows = [[law.for_engine(amplitude.xreplace(inputs), TIME) for amplitude in row] for row in law.noise_matrix]
    diffusion = []
    for a, name in enumerate(law.variables):
        row = [sympy.Add(*(u * v for u, v in zip(rows[a], rows[b], strict=True))) for b in range(a + 1)]
        row[a] += sympy.Symbol(sensor_name("floor", name)) + sympy.Symbol(sensor_name("slack", name))
        diffusion.append(tuple(row))
    drifts = tuple(law.for_engine(drift.xreplace(inputs), TIME) for drift in law.drifts)
    return StateModel(law.variables, drifts, tuple(diffusion), response, law.discrete)


def held_parameters(law: Law, whole: Filter) -> dict[str, Parameter]:
    """All that `model_of` needs, none of them free. A hidden variable starts as a measured one would."""
    record = whole.record
    values = law.values_for(record.size, None)
    squares = dict(zip(record.variables, whole.record.step_squares, strict=True))
    for name in law.variables:
        values[sensor_name("floor", name)] = LEAST_VARIANCE * squares.get(name, 0.0) / record.dt
        values[sensor_name("slack", name)] = 0.0
        if name not in squares:
            values[sensor_name("start", name)] = float(np.clip(0, *law.bounds.get(name, (0, 0))))
            values[sensor_name("doubt", name)] = float(record.sample[0].var())
    return {name: Parameter(value, float(np.abs(value).mean()) or 1.0, free=False) for name, value in values.items()}


def start_estimates(variables: Sequence[str], parameters: Parameters, errors: Mapping[str, Any]) -> list[Estimate]:
    """The mean and variance of each hidden variable at the start of a run."""
    names = [(v, term, sensor_name(field, v)) for v in variables for term, field in _STARTS.items()]
    return [
        Estimate(v, "start", term, float(np.mean(parameters[name].value)), float(np.mean(errors[name])))
        for v, term, name in names
        if name in parameters
    ]


_STARTS = {"mean": "start", "variance": "doubt"}


def as_found(
    law: Law, sensor: Sensor, estimates: Sequence[Estimate], substeps: float, whole: Filter
) -> tuple[Filter, StateModel, Parameters]:
    """A result's law on this record: the filter without glitches, the model and its parameters."""
    parameters = held_parameters(law, whole) | sensor.parameters(whole.record.size)
    for estimate in estimates:
        if estimate.part == "start" and estimate.variable not in whole.record.variables:
            parameters[sensor_name(_STARTS[estimate.term], estimate.variable)] = Parameter(
                estimate.value, 1.0, free=False
            )
    model = replace(model_of(law, sensor.response), euler=substeps == 1)
    parameters[EULER] = Parameter(1 / substeps, 1.0, free=False)
    if "glitches" in sensor.kinds:
        whole = whole.without(found_glitches(whole, suspects(whole.record), model, parameters))
    return whole, model, parameters
