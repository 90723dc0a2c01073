"""The kinds of instrument, as parameters of the filter, and the choice among them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import chi2

from netlaw._infer.estimation import CLEAR, Estimation
from netlaw._infer.filter import Filter
from netlaw._infer.scoring import Errors, Maximum, Parameter, Parameters, errors_at
from netlaw._infer.selection import by_node_cost
from netlaw._infer.state_model import FINENESS, VARIANCES, sensor_name
from netlaw._runtime.log import log

# Errors that are new at each sample, with what each must gain. Their variances go as 1, the square and the size.
ERRORS = {"white": CLEAR, "relative": CLEAR + 2, "counts": CLEAR + 4}
RESPONSES = {"coloured": ("coloured", "memory"), "lagging": ("keep", "instant"), "averaged": ("keep", "instant")}
KINDS = (*ERRORS, *RESPONSES, "glitches")
_LAGS = 6
_WHITE_ENOUGH = 0.05  # An autocorrelation.
_DECISIVE = 0.15  # A gain in deviance, for each sample, beside which no other response is tried.
_STEERING = 0.3
_LONGEST_MEMORY = 0.97
_UNEVEN = 0.2  # Variances that differ by less among nodes cost a fit under 2% of its precision.
_WILDEST = 25  # A squared innovation, so that a glitch makes no node noisy.
_SCALE_RANGE = 1e-3, 1e3


def stated_kinds(sensor: Any) -> tuple[str, ...] | None:
    """From a user's `sensor=`. None stands for "auto"."""
    names = [sensor] if isinstance(sensor, str) else list(getattr(sensor, "kinds", sensor) or ())
    if names == ["auto"]:
        return None
    kinds = tuple(name for name in names if name not in ("none", "clean"))
    if unknown := [name for name in kinds if name not in KINDS]:
        raise ValueError(f"sensor must be 'auto', 'none', or one or more of {list(KINDS)}, not {unknown[0]!r}")
    if len(responses := [name for name in kinds if name in RESPONSES]) > 1:
        raise ValueError(f"a sensor cannot be both {responses[0]} and {responses[1]}; state one of them")
    return kinds


def first_sensor(whole: Filter, kinds: Collection[str] | None, variances: np.ndarray) -> tuple[str, Parameters]:
    """The response and the parameters from which a fit starts. `variances` are those of a law's errors over a step."""
    record = whole.record
    response = next((kind for kind in kinds or () if kind in RESPONSES), "prompt")
    parameters = {}
    for name, values, variance in zip(record.variables, record.sample, variances, strict=False):
        mean = np.abs(values).mean()
        is_positive = np.quantile(values, 0.05) >= 0
        for kind, size in zip(ERRORS, (1, mean**2, mean), strict=True):
            if kinds is None:
                is_tried = kind == "white" or (is_positive and name not in record.wrapped)
            else:
                is_tried = kind in kinds or (kind == "white" and response != "prompt")
            if is_tried:
                parameters[sensor_name(kind, name)] = Parameter(0.0, variance / size, 0.0)
    return _state_of(response), parameters | _response_parameters(whole, response, variances)


def with_relative_errors(fitted: Estimation) -> Estimation:
    """For variables of both signs too, where the sensor dominates. Elsewhere that would pose as a noise that varies."""
    record = fitted.whole.record
    added = {}
    for name, x in zip(record.variables, record.sample, strict=False):
        white = fitted.parameters.get(sensor_name("white", name))
        if white and white.value > 0 and name not in record.wrapped:
            added[sensor_name("relative", name)] = Parameter(0.0, white.value / np.mean(x**2), 0.0)
    if added.keys() <= fitted.parameters.keys() or not np.all(error_shares(fitted) > 2 * _STEERING):
        return fitted
    return fitted.refitted(fitted.model, {**added, **fitted.parameters})


def with_scales(fitted: Estimation) -> Estimation:
    """With a size of the sensor's error for each node, where the innovations' sizes differ and that explains it.

    The sizes are then held, so that other fits need no Gram matrix for each node.
    """
    record = fitted.whole.record
    opened = {}
    for name, z, share in zip(record.variables, fitted.trace.standardised, error_shares(fitted), strict=True):
        if (share > _STEERING or fitted.model.response == "coloured") and _differs_in_size(z):
            present = fitted.parameters.get(sensor_name("scale", name))
            opened[name] = Parameter(present.value if present else np.ones(record.size), 1.0, *_SCALE_RANGE)
    if not opened:
        return fitted
    variances = {name: _present(fitted.parameters, VARIANCES, name) for name in opened}
    held = {key: replace(p, free=False) for own in variances.values() for key, p in own.items()}
    scales = {sensor_name("scale", name): scale for name, scale in opened.items()}
    trial = fitted.refitted(fitted.model, {**fitted.parameters, **held, **scales}, record.targeted)
    gain = (fitted.deviance - trial.deviance) / trial.persistence
    log.info("a sensor's error that differs by node gains %.1f", gain)
    if not gain > by_node_cost(record.targeted) * len(scales.keys() - fitted.parameters.keys()):
        return fitted
    parameters = dict(trial.parameters)
    for name, own in variances.items():
        sizes = trial.parameters[sensor_name("scale", name)].value
        parameters[sensor_name("scale", name)] = Parameter(sizes / sizes.mean(), 1.0, free=False)
        parameters |= {key: replace(p, value=p.value * sizes.mean()) for key, p in own.items()}
    return fitted.refitted(fitted.model, parameters)


def scales_of(fitted: Estimation) -> dict[str, Parameter]:
    names = (sensor_name("scale", name) for name in fitted.whole.record.variables)
    return {name: fitted.parameters[name] for name in names if name in fitted.parameters}


def _present(parameters: Parameters, fields: Sequence[str], variable: str) -> dict[str, Parameter]:
    names = (sensor_name(field, variable) for field in fields)
    return {name: parameters[name] for name in names if name in parameters}


def _differs_in_size(z: np.ndarray) -> bool:
    """Whether the mean squares of the nodes' innovations (node, time) differ by much, and beyond chance."""
    counts = np.isfinite(z).sum(1)
    squares = np.nansum(np.minimum(z**2, _WILDEST), 1)[counts > 0] / counts[counts > 0]
    spread = np.average((squares / squares.mean() - 1) ** 2, weights=counts[counts > 0]) if squares.any() else 0.0
    return bool(spread > _UNEVEN**2 and spread * counts.sum() / 2 > 2 * by_node_cost(len(squares)))


def for_smoothness(parameters: Parameters, variables: Sequence[str], smooth: np.ndarray) -> dict[str, Parameter]:
    """With no error of measurement for variables whose residuals are smooth, and a free one for the others."""
    # Without noise, the error of integration is all that is left.
    changed = {**parameters, FINENESS: Parameter(9.0 if smooth.all() else 1.0, 1.0, free=False)}
    for (name, is_smooth), kind in product(zip(variables, smooth, strict=True), ERRORS):
        if parameter := parameters.get(sensor_name(kind, name)):
            changed[sensor_name(kind, name)] = parameter.held_at(0.0) if is_smooth else replace(parameter, free=True)
    return changed


def with_response(fitted: Estimation, only_decisive: bool = False) -> Estimation:
    """With the response that explains the innovations' autocorrelation best, if any does."""
    correlations = fitted.autocorrelations(_LAGS)
    portmanteau = np.sum(correlations**2)
    is_white = portmanteau * fitted.maximum.scores.samples / len(correlations) < chi2.isf(1e-3, correlations.size)
    if is_white or (fitted.smooth | fitted.exact).all():
        return fitted
    best = fitted
    decisive = _DECISIVE * fitted.maximum.scores.samples
    for response in ("lagging",) if only_decisive else ("lagging", "coloured"):
        if response == fitted.model.response or _gain(fitted, best) > decisive:
            continue
        candidate = _with(fitted, response, fitted.deviance + decisive)
        if _implausible(candidate):
            continue
        # It must account for the autocorrelation, and not merely gain from it.
        left = candidate.autocorrelations(_LAGS)
        is_accounted = np.sum(left**2) < portmanteau / 2 or np.abs(left).max() < _WHITE_ENOUGH
        if is_accounted and _gain(best, candidate) > (decisive if only_decisive else 0):
            best = candidate
    return best


def without_response(fitted: Estimation, keeps_terms: bool) -> Estimation | None:
    """With a prompt sensor, unless it has one already or its response is beyond doubt.

    Where the terms will stay as they are, the fit gives up once it cannot come within the response's cost.
    """
    if fitted.model.response == "prompt":
        return None
    doubt = _DECISIVE * fitted.maximum.scores.samples + 100 * CLEAR
    bar = fitted.deviance + (response_cost(fitted) * fitted.persistence if keeps_terms else np.inf)
    prompt = _with(fitted, "prompt", bar)
    return None if _gain(prompt, fitted) > doubt and not _implausible(fitted) else prompt


def response_cost(fitted: Estimation) -> float:
    """That of its two constants for each variable."""
    if fitted.model.response == "prompt":
        return 0.0
    return np.inf if _implausible(fitted) else 2 * CLEAR * len(fitted.whole.record.variables) + _incidental(fitted)


def _with(fitted: Estimation, response: str, bar: float) -> Estimation:
    variables = fitted.whole.record.variables
    fields = {sensor_name(field, name) for name in variables for pair in RESPONSES.values() for field in pair}
    shared = {name: parameter for name, parameter in fitted.parameters.items() if name not in fields}
    own = _response_parameters(fitted.whole, response, np.nanmean(fitted.trace.innovations**2, (1, 2)))
    if response == "coloured":
        for name, share in zip(variables, error_shares(fitted), strict=True):
            # An error that makes up the innovations is all there is to be coloured, and is larger than it looks.
            white, coloured = (sensor_name(field, name) for field in ("white", "coloured"))
            if share > 2 * _STEERING and white in shared:
                own[coloured] = replace(own[coloured], value=3 * shared[white].value)
                shared[white] = replace(shared[white], value=shared[white].value / 10)
    candidate = fitted.refitted(replace(fitted.model, response=response), shared | own, CLEAR / 2, 10, bar)
    if 0 < len(slow := _implausible(candidate)) < len(variables):
        # While one variable's error was unknown, another's may have made up for the law. It waits its turn.
        start = {key: p for name in slow for key, p in _present(own, RESPONSES["coloured"], name).items()}
        held = {key: replace(p, free=False) for key, p in start.items()}
        candidate = candidate.refitted(candidate.model, {**candidate.parameters, **held}, CLEAR / 2, 10, bar)
        candidate = candidate.refitted(candidate.model, {**candidate.parameters, **start}, CLEAR / 2, 10, bar)
    log.info("a %s sensor changes the deviance by %.1f", response, candidate.deviance - fitted.deviance)
    return candidate


def _implausible(fitted: Estimation) -> list[str]:
    """The variables whose coloured error makes up much of the record, or never fades. That is a hidden variable."""
    if fitted.model.response != "coloured":
        return []
    record = fitted.whole.record
    found = []
    for name, x in zip(record.variables, record.sample, strict=False):
        variance, memory = (fitted.parameters[sensor_name(field, name)].value for field in RESPONSES["coloured"])
        if variance > x.var() / 4 or (variance and memory >= _LONGEST_MEMORY):
            found.append(name)
    return found


def _gain(before: Estimation, after: Estimation) -> float:
    """Beyond the cost of a response's two constants for each variable."""
    cost = 2 * CLEAR * len(before.whole.record.variables) * min(before.persistence, after.persistence)
    cost += _incidental(before)
    added = (after.model.response != "prompt") - (before.model.response != "prompt")
    return before.deviance - after.deviance - cost * added


def cautious_errors(fitted: Estimation) -> Errors:
    """Standard errors that allow for a white error too slight to be shown, as that passes for noise of the dynamics."""
    record = fitted.whole.record
    unseen = {}
    for name, variance, is_exact in zip(record.variables, error_variances(fitted), fitted.exact, strict=True):
        white = fitted.parameters.get(sensor_name("white", name))
        if white and not (variance or is_exact) and fitted.model.response == "prompt":
            unseen[sensor_name("white", name)] = replace(white, low=-np.inf, free=True)
    if not unseen or fitted.smooth.any():
        return errors_at(fitted.maximum)
    parameters = {**fitted.parameters, **unseen}
    return errors_at(Maximum(parameters, fitted.masked.scores(fitted.model, parameters), True))


def sensor_costs(fitted: Estimation) -> dict[str, float]:
    """What each of a sensor's optional constants must gain."""
    costs = ERRORS | dict.fromkeys(("keep", "instant"), CLEAR)
    variables = fitted.whole.record.variables
    return {sensor_name(field, name): cost + _incidental(fitted) for field, cost in costs.items() for name in variables}


def _incidental(fitted: Estimation) -> float:
    """What any sensor gains, as a short trace's own coefficients leave its innovations correlated (Nickell, 1981)."""
    count = fitted.whole.record.targeted * sum(p.by_node for p in fitted.parameters.values() if p.free)
    return min(count, 100 * count**2 / max(fitted.maximum.scores.samples, 1))


def error_variances(fitted: Estimation) -> np.ndarray:
    """By variable, of the errors that are new at each sample."""
    record = fitted.masked.record
    variances = []
    for name, x in zip(record.variables, record.sample, strict=False):
        found = (fitted.parameters.get(sensor_name(kind, name)) for kind in ERRORS)
        sizes = zip(found, (1, np.mean(x**2), np.mean(np.abs(x))), strict=True)
        variances.append(sum(parameter.value * size for parameter, size in sizes if parameter))
    return np.array(variances)


def kinds_of(fitted: Estimation) -> tuple[str, ...]:
    def has(field: str) -> bool:
        found = (fitted.parameters.get(sensor_name(field, name)) for name in fitted.whole.record.variables)
        return any(parameter and parameter.value > 0 for parameter in found)

    kinds = [kind for kind in (*ERRORS, "coloured") if has(kind)]
    if fitted.model.response == "lagging":
        kinds.append("lagging" if has("keep") else "averaged")
    if fitted.glitches.any():
        kinds.append("glitches")
    return tuple(kinds)


def _state_of(response: str) -> str:
    """A frame's mean is a lagging sensor that keeps nothing of the frame before."""
    return "lagging" if response == "averaged" else response


def _response_parameters(whole: Filter, response: str, variances: np.ndarray) -> dict[str, Parameter]:
    """A lagging sensor keeps a share of its last reading, and takes the rest from the instant or the frame's mean."""
    parameters: dict[str, Parameter] = {}
    for name, variance in zip(whole.record.variables, variances, strict=True):
        if response == "coloured":
            pair = Parameter(0.2 * variance, variance, 0.0), Parameter(0.6, 1.0, 0.0, _LONGEST_MEMORY)
        else:
            pair = Parameter(0.5, 1.0, 0.0, _LONGEST_MEMORY), Parameter(0.7, 1.0, 0.0, 1.0)
            if response == "averaged":
                pair = pair[0].held_at(0.0), pair[1].held_at(0.0)
            if whole.record.discrete:
                pair = pair[0], pair[1].held_at(1.0)
        parameters |= {sensor_name(field, name): p for field, p in zip(RESPONSES.get(response, ()), pair, strict=False)}
    return parameters


def is_steering(fitted: Estimation) -> bool:
    """Whether the sensor's error is much of an innovation. The state is then in doubt over many steps."""
    return bool(np.any(error_shares(fitted) > _STEERING))


def error_shares(fitted: Estimation) -> np.ndarray:
    """By variable, of an innovation's variance."""
    return error_variances(fitted) / np.nanmean(fitted.trace.innovations**2, (1, 2)).clip(1e-300)
