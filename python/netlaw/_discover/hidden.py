"""Adds variables that nobody measured, where the innovations remember what the measured ones cannot hold.

A hidden variable is known only up to a transformation. A flow gets the rate of another, and a map its last value.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.diagnosis import filter_findings
from netlaw._discover.fit import first_fit
from netlaw._discover.hypothesis import Hypothesis, without_law
from netlaw._discover.search import Search
from netlaw._discover.splines import is_differentiable
from netlaw._discover.terms import CONSTANT, Drift, Term
from netlaw._engine.derivative import derivative
from netlaw._infer.estimation import CLEAR, UNKNOWN_STEPS, Estimation
from netlaw._infer.record import Record
from netlaw._infer.scoring import SLIGHT, Parameter
from netlaw._infer.sensors import first_sensor, for_smoothness, scales_of
from netlaw._infer.smoother import smoothed
from netlaw._infer.state_model import EULER, sensor_name
from netlaw._runtime.checks import unused_name, whole_number
from netlaw._runtime.log import log

MOST_HIDDEN = 3
_LAGS = 20
_MEMORY = 0.015  # A sum of squared autocorrelations: about the deviance that a sample could gain.
_HOPELESS = 1.0  # A start that is so far behind, in deviance for each sample, is given up.


def stated_hidden(hidden: Any) -> int | None:
    """From a user's `hidden=`. None stands for "auto"."""
    if hidden is None or hidden is False or (isinstance(hidden, str) and hidden in ("auto", "none")):
        return None if hidden == "auto" else 0
    if isinstance(hidden, str):
        raise ValueError(f"hidden must be 'auto', 'none' or the number of hidden variables, not {hidden!r}")
    return whole_number("hidden", int(hidden) if hidden is True else hidden, 0, MOST_HIDDEN)


def may_hide(search: Search) -> bool:
    """Whether a further variable is stated, or might explain what is left."""
    fitted = search.fitted
    stated = search.stated.hidden
    if stated is not None:
        return search.hidden < stated
    if not search.library.open or search.hidden == MOST_HIDDEN - 1 or fitted.exact.all():
        return False
    # At first, a lagging sensor may stand in for one.
    is_lagging = fitted.model.response == "lagging" and not search.stated.sensor and search.rounds == 1
    remembers = _memories(fitted).max() > _MEMORY or is_lagging
    return bool(remembers and filter_findings(fitted))


def with_hidden(
    search: Search, report: Callable[[float], None], part: Callable[[Record], Record] = lambda record: record
) -> Search:
    """With the stated variables, or with one more if it lowers the criterion and accounts for the memory.

    Its terms are sought on a `part` of the record.
    """
    if not may_hide(search):
        return search
    if search.stated.hidden is None and search.stated.is_late:
        search.cut_short = True
        return search
    record = search.fitted.whole.record
    deeper = replace(search)
    deeper.extend(part(record))
    for _ in range(search.hidden, search.stated.hidden or search.hidden + 1):
        start = deeper
        deeper = _deepened(deeper, int(np.argmax(_memories(deeper.fitted))))
        if not (search.stated.hidden or _catches_up(deeper, start)):
            return search
        deeper.settle(report, shapes=False, most=3)
        driven = _as_drive(deeper)
        if driven and deeper.gain_a_sample(driven) > -_HOPELESS:
            driven.settle(report, shapes=False, most=4)
            log.info("as a drive, the hidden variable gains %.3f a sample more", deeper.gain_a_sample(driven))
            deeper = deeper.better(driven, margin=3 * CLEAR)
    deeper.extend(record)
    before, after = (_memories(found.fitted).sum() for found in (search, deeper))
    gain = search.gain_a_sample(deeper)
    log.info("a hidden variable gains %.3f a sample, and takes the memory from %.3f to %.3f", gain, before, after)
    # A lagging sensor is a hidden variable too. Where it leaves no memory, a slight gain is only that of more terms.
    is_needed = before > _MEMORY or gain > SLIGHT
    is_accounted = is_needed and (after < before / 2 or not filter_findings(deeper.fitted))
    return deeper if search.stated.hidden or (is_accounted and search.better(deeper) is deeper) else search


def _catches_up(deeper: Search, start: Search) -> bool:
    """Whether it fits better than the law that it would replace, at once or after one round among the terms."""
    if not start.gain_a_sample(deeper) > -_HOPELESS:
        return False
    if start.gain_a_sample(deeper) <= 0:
        deeper.improve()
    return start.gain_a_sample(deeper) > 0 and _outlasts_a_step(deeper)


def _outlasts_a_step(deeper: Search) -> bool:
    """A variable that fades between samples is a noise."""
    record = deeper.library.record
    slope = derivative(deeper.hypothesis.equations()[-1].drift, sympy.Symbol(record.variables[-1]))
    return record.discrete or bool(np.nanmedian(deeper.library.values(slope)) * record.dt > -1)


def _memories(fitted: Estimation) -> np.ndarray:
    """By measured variable, beyond chance."""
    correlations = fitted.autocorrelations(_LAGS)
    chance = (_LAGS + 4 * np.sqrt(2 * _LAGS)) * len(correlations) / max(fitted.maximum.scores.samples, 1)
    return np.sum(correlations**2, 1) - chance


def _deepened(search: Search, measured: int) -> Search:
    """A linear law gives the new variable's course, and regression on that course proposes its terms."""
    fitted = search.fitted
    known = search.library.record
    record = _rough_record(search, measured)
    start = _linear_start(search, record)
    whole = fitted.whole.record
    response, others = _fresh_sensor(search, record, measured)
    others |= {EULER: UNKNOWN_STEPS.held_at(0.0)}
    linear = search.on(search.library.anew(record), start, others, response)

    means = smoothed(linear.fitted.masked, linear.fitted.model, linear.fitted.parameters).T
    if not np.isfinite(means).all():
        return linear
    record = replace(record, states=np.concatenate([means, record.states[len(means) :]]))
    library = search.library.anew(record)
    others = without_law(linear.fitted.parameters) | _starts(record, len(whole.variables))
    others |= {} if known.discrete else {EULER: UNKNOWN_STEPS}
    deeper = linear.on(library, linear.hypothesis, others, response)
    design = Design(record, fitted.whole.threads, by_node=False, most_terms=8)
    deeper.tries(deeper.hypothesis_of(first_fit(design, library, None)))
    return deeper


def _as_drive(search: Search) -> Search | None:
    """From x' = v and v' = a(x) v + b, Liénard's form: x' = A(x) + h and h' = b, where A' = a.

    Noise and links that act on x are then as plain as they are in a neuron with a slow current.
    """
    fitted = search.fitted
    known = search.library.record
    measured, rate = known.ties[-1]
    if known.discrete or measured in known.hidden:
        return None
    x = sympy.Symbol(measured)
    v = sympy.Symbol(rate)
    drive = unused_name(f"{measured}_drive", known.fields)
    k = known.variables.index(measured)
    new = len(known.variables) - 1
    slow = search.hypothesis.equations()[new].by_term
    damping = sympy.Add(*(c * term.formula / v for term, c in slow.items() if _is_damping(term, x, v)))
    bend = sympy.integrate(sympy.expand(damping), x)
    if sympy.degree(bend, x) < 2:
        return None
    means = smoothed(fitted.masked, fitted.model, fitted.parameters).T
    means[new] -= sympy.lambdify(x, bend)(means[k])
    whole = fitted.masked.record
    states = np.concatenate([means, whole.filled[len(whole.variables) :]])
    variables = (*known.variables[:-1], drive)
    ties = (*known.ties[:-1], (measured, drive))
    record = replace(whole, variables=variables, states=states, ties=ties, loose=(*known.loose, measured))

    fast = {
        Term(term, complexity=1 + (sympy.degree(term, x) - 1) / 2): float(c)
        for term, c in bend.as_coefficients_dict().items()
    }
    hypothesis = search.hypothesis.without_variable(v).with_drift(k, {Term(sympy.Symbol(drive)): 1.0, **fast})
    noises = {pair: terms for pair, terms in hypothesis.noises.items() if not {k, new} & {*pair}}
    noises[k, k] = {sympy.S.One: float(np.nanmean(fitted.trace.innovations[k] ** 2)) / whole.dt / 2}
    noises[new, new] = {sympy.S.One: search.hypothesis.usual_variance(search.library, new) / 2}
    response, others = _fresh_sensor(search, record, k)
    return search.on(
        search.library.anew(record), replace(hypothesis, noises=noises), others | {EULER: UNKNOWN_STEPS}, response
    )


def _is_damping(term: Term, x: sympy.Symbol, v: sympy.Symbol) -> bool:
    """Whether it is v times a polynomial in x."""
    factor = term.formula / v
    return term.layer is None and factor.free_symbols <= {x} and bool(factor.is_polynomial(x))


def _fresh_sensor(search: Search, record: Record, measured: int) -> tuple[str, dict[str, Parameter]]:
    """The response and the parameters beside the law's, for a start with the record's hidden variables."""
    fitted = search.fitted
    variables = search.fitted.whole.record.variables
    variances = np.nanmean(fitted.trace.innovations**2, (1, 2))
    response, others = first_sensor(fitted.masked, search.stated.sensor, variances)
    if (white := sensor_name("white", variables[measured])) in others:
        others = {**others, white: replace(others[white], value=float(variances[measured]) / 4)}
    noiseless = np.full(len(variables), is_differentiable(fitted.masked.record))
    return response, for_smoothness(others, variables, noiseless) | _starts(record, len(variables)) | scales_of(fitted)


def _rough_record(search: Search, measured: int) -> Record:
    """The filter's states, and a guess of the new variable, which extends the chain from this measured one."""
    fitted = search.fitted
    known = search.library.record
    record = fitted.masked.record
    last = known.variables[measured]
    chain = {source: name for name, source in known.ties} if record.discrete else dict(known.ties)
    while last in chain:
        last = chain[last]
    name = unused_name(last + ("_before" if record.discrete else "_rate"), known.fields)
    x = fitted.trace.after[known.variables.index(last)]
    guess = np.concatenate([x[:, :1], x[:, :-1]], 1)
    if not record.discrete:
        guess = np.nan_to_num(np.diff(x) / record.steps)
        guess = np.concatenate([guess, guess[:, -1:]], 1)
    states = np.concatenate([fitted.trace.after, guess[None], record.filled[len(record.variables) :]])
    tie = (name, last) if record.discrete else (last, name)
    return replace(
        record, variables=(*known.variables, name), states=states, ties=(*known.ties, tie), loose=known.loose
    )


def _linear_start(search: Search, record: Record) -> Hypothesis:
    """A map goes on as before. A flow's variable becomes a damped oscillator of the record's own pace."""
    hypothesis = search.hypothesis
    new = len(record.variables) - 1
    tied, other = record.ties[-1]
    drifts: list[Drift] = [*hypothesis.drifts, {}]
    k = record.variables.index(tied)
    drifts[k] = {Term(sympy.Symbol(other)): 1.0}
    noises = {pair: terms for pair, terms in hypothesis.noises.items() if k not in pair}
    noises[k, k] = {sympy.S.One: 0.0}
    if not record.discrete:
        x = record.sample[k]
        v = record.sample[new]
        pace = float(np.sqrt(v.var() / np.var(x - x.mean(1, keepdims=True))))
        drifts[new] = {Term(sympy.Symbol(other)): -pace, CONSTANT: pace * float(v.mean())}
        if tied not in record.wrapped:
            drifts[new] = {**drifts[new], Term(sympy.Symbol(tied)): -(pace**2) / 2}
            drifts[new] = {**drifts[new], CONSTANT: drifts[new][CONSTANT] + pace**2 / 2 * float(x.mean())}
        noises[new, new] = {sympy.S.One: pace * float(v.var())}
        noises[k, k] = {sympy.S.One: 1e-2 * float(record.step_squares[k]) / record.dt}
    return Hypothesis(tuple(drifts), noises)


def _starts(record: Record, measured: int) -> dict[str, Parameter]:
    """A run's hidden variables start anywhere in their range."""
    starts = {}
    for name, values in zip(record.variables[measured:], record.sample[measured:], strict=False):
        starts[sensor_name("start", name)] = Parameter(float(values.mean()), 1.0, free=False)
        starts[sensor_name("doubt", name)] = Parameter(float(values.var()), 1.0, free=False)
    return starts
