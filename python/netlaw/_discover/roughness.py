"""Notices sensor noise and coarse steps in a record, and sets the design to correct for them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy.optimize import minimize_scalar

from netlaw import _core
from netlaw._discover.choose import request_for, selection_of, solved, starts_for
from netlaw._discover.design import Design, defect_share
from netlaw._discover.equation import Equation, drifts, with_residuals
from netlaw._discover.library import Library
from netlaw._discover.moments import gather
from netlaw._engine.program import Program
from netlaw._model.formula import at_source

_DETECTED, _KEPT = 4.5, 2.5  # Standard errors that show sensor noise in one variable, then in others.
_LEAST_GAIN = 0.08  # An observer that trusted its law more would follow that law's errors.
_PREFERRED = 4.0  # Twice the log-likelihood by which continuous steps must beat Euler's.


def with_sensor_noise(design: Design, equations: Sequence[Equation]) -> Design:
    """A sample's error enters two neighbouring residuals with opposite signs, which gives its size."""
    record = design.record
    scales = record.sample.std((1, 2))
    changes = []
    for equation, name, scale in zip(equations, record.variables, scales, strict=False):
        u, h = sympy.Symbol(name), float(1e-5 * scale)
        changes.append((equation.drift.xreplace({u: u + h}) - equation.drift) / h)
    slopes = design.evaluate(changes, design.instrument_states[..., 1:-1])
    variances, evidence, totals = np.zeros((3, len(equations)))
    for k, (equation, slope) in enumerate(zip(equations, slopes, strict=True)):
        kicks = equation.residuals * np.nan_to_num(record.steps)
        passed = slope if record.discrete else 1 + (1 - 2 * design.theta) * record.steps[1:] * slope
        paired = (equation.weights[:, :-1] > 0) & (equation.weights[:, 1:] > 0) & np.isfinite(passed)
        if paired.sum() < 20 or np.abs(kicks).max() < 1e-9 * scales[k]:
            continue
        echoes, passed = -(kicks[:, :-1] * kicks[:, 1:])[paired], passed[paired]
        first, second = equation.weights[:, :-1][paired], equation.weights[:, 1:][paired]
        sharp = echoes * passed * np.sqrt(first * second)
        evidence[k] = sharp.sum() / (np.linalg.norm(sharp) + 1e-300)
        # The estimate's weights must not depend on the sample whose error is sought.
        even = passed / (1 / first + 0.3 * np.mean(1 / first)) ** 2
        variances[k] = max(even @ echoes / (even @ passed + 1e-300), 0)
        totals[k] = np.mean(kicks[equation.weights > 0] ** 2)
    variances[evidence < _KEPT] = 0
    if evidence.max() < _DETECTED or not variances.any():
        return replace(design, sensor=np.zeros(0), predicted=None)
    # The steady gain of a Kalman filter for a random walk.
    ratios = np.maximum(totals / np.maximum(variances, 1e-100 * totals + 1e-300) - 2, 1e-6)
    gains = np.maximum(2 / (1 + np.sqrt(1 + 4 / ratios)), 1.0 if record.discrete else _LEAST_GAIN)
    return observed(replace(design, sensor=np.sqrt(variances), gains=gains), equations)


def observed(design: Design, equations: Sequence[Equation]) -> Design:
    """The design with the states that these equations foresee, for the variables with sensor noise."""
    predicted = design.record.states.copy()
    noisy = np.flatnonzero(design.sensor)
    predicted[noisy] = _foreseen(design, equations, design.gains)[noisy]
    return replace(design, predicted=predicted)


def _foreseen(design: Design, equations: Sequence[Equation], gains: np.ndarray) -> np.ndarray:
    """Each state as the law foresees it from the samples before it; NaN until its run has one."""
    record, count = design.record, len(equations)
    x = record.states[:count]
    seen = np.isfinite(x)
    starts = np.flatnonzero(np.isnan(np.append(np.nan, record.steps)))
    totals = np.cumsum(seen, 2)
    run = np.searchsorted(starts, np.arange(x.shape[2]), "right") - 1
    so_far = totals - (totals - seen)[..., starts[run]]
    trust = seen * np.maximum(gains[:, None, None], 1 / np.maximum(so_far, 1))

    corrected = {}
    for k, name in enumerate(record.variables):
        u, sample, gain = sympy.symbols([name, f"_sample{k}", f"_gain{k}"])
        low, high = np.nanmin(x[k]), np.nanmax(x[k])
        corrected[u] = sympy.Min(sympy.Max(u + gain * (sample - u), low, evaluate=False), high, evaluate=False)
    ends = corrected | {at_source(u): at_source(value) for u, value in corrected.items()}
    outputs = []
    for k, (equation, state) in enumerate(zip(equations, corrected.values(), strict=True)):
        drift = equation.drift.xreplace(ends) + sympy.Symbol(f"_constant{k}")
        outputs.append(drift if record.discrete else state + sympy.Symbol("_step") * drift)
    names = [*(f"_{kind}{k}" for kind in ("sample", "gain") for k in range(count)), "_step"]
    constants = {
        f"_constant{k}": np.zeros(record.size) if e.constants is None else e.constants for k, e in enumerate(equations)
    }
    program = Program(outputs, [*record.fields, *names], list(constants))
    steps = np.broadcast_to(np.nan_to_num(record.steps), (1, record.size, len(record.steps)))
    inputs = np.concatenate([record.filled[count:, :, :-1], record.filled[:count, :, :-1], trust[..., :-1], steps])
    out = np.full((1, *x.T.shape), np.nan)
    out[0, 0] = record.filled[:count, :, 0].T
    schedule = _core.Schedule(0, len(record.steps), 1, 1.0, 0, 0)
    stage = _core.Stage(program.core, *program.bind(record.network, constants), 0.0, [], [])
    no_past = np.empty((1, 1, record.size, 0))
    failed = _core.simulate([stage], schedule, out[:, 0], inputs.T, [], no_past, out, design.threads, None)
    foreseen = out[0].T
    if failed:  # A first guess at the law may be undefined somewhere; the last sample still serves.
        foreseen = np.roll(record.filled[:count], 1, 2)
    return np.where(so_far - seen > 0, foreseen, np.nan)


def with_theta(design: Design, library: Library, equations: Sequence[Equation]) -> tuple[Design, list[Equation], bool]:
    """Compares Euler steps with continuous ones, each with its own best terms among a few.

    Also returns whether the record decided between the two.
    """
    record = design.record
    if record.discrete:
        return design, list(equations), True
    bend, defect = along_step(design, equations)
    neutral = replace(design, theta=0.0, defect=defect, most=design.most or 500_000)
    pools = [
        list(dict.fromkeys([*e.terms, *library.terms_for(v, 2)[:40]]))
        for e, v in zip(equations, record.variables, strict=True)
    ]
    requests = [request_for(neutral, e, pool, b) for e, pool, b in zip(equations, pools, bend, strict=True)]
    gathered = gather(neutral, requests, scores=True, rise=True)
    moments = [m if e.constants is None else m.within_nodes() for e, m in zip(equations, gathered, strict=True)]
    variances = [equation.long_run_variance(design.batch)[1] for equation in equations]
    ends = [(m.conditions(v), m.conditions(v, 0.5)) for m, v in zip(moments, variances, strict=True)]

    def selections(theta: float) -> list:
        found = []
        for equation, pool, m, (euler, continuous) in zip(equations, pools, moments, ends, strict=True):
            conditions = euler + 2 * theta * (continuous - euler)
            conditions[:, -1] -= defect_share(theta) * conditions[:, -2]
            found.append(selection_of(neutral, equation, pool, m, conditions.T @ conditions))
        return found

    def best_terms(theta: float) -> tuple[float, list[list[int]]]:
        searches = selections(theta)
        supports = [
            s.search(starts_for(e, pool)[::2], thorough=False)
            for s, e, pool in zip(searches, equations, pools, strict=True)
        ]
        return total(theta, supports), supports

    def total(theta: float, supports: list[list[int]]) -> float:
        return sum(s.criterion(support) for s, support in zip(selections(theta), supports, strict=True))

    def settled(theta: float, supports: list[list[int]]) -> tuple[float, float, list[list[int]]]:
        for turn in range(2):
            supports = best_terms(theta)[1] if turn else supports
            theta = float(minimize_scalar(total, bounds=(0.225, 0.5), args=(supports,), options={"xatol": 5e-4}).x)
        # A theta of its own costs as much as a constant does.
        return min((total(0.5, supports), 0.5, supports), (total(theta, supports) + _PREFERRED, theta, supports))

    euler = best_terms(0.0)[0]
    trials = {start: best_terms(start) for start in (0.3, 0.5)}
    if min(criterion for criterion, _ in trials.values()) > euler + 10 * _PREFERRED:
        return replace(design, theta=0.0, defect=None), list(equations), True
    criterion, theta, supports = min(settled(start, supports) for start, (_, supports) in trials.items())
    decided = abs(criterion - euler) > _PREFERRED
    if criterion > euler - _PREFERRED:
        return replace(design, theta=0.0, defect=None), list(equations), decided
    design = replace(design, theta=theta, defect=defect)
    chosen = [[pool[k] for k in support] for pool, support in zip(pools, supports, strict=True)]
    regathered = gather(design, [request_for(design, e, terms) for e, terms in zip(equations, chosen, strict=True)])
    fits = [
        solved(e, terms, m, range(len(terms)), e.constants is not None)
        for e, terms, m in zip(equations, chosen, regathered, strict=True)
    ]
    return design, with_residuals(design, fits), decided


def along_step(design: Design, equations: Sequence[Equation]) -> tuple[np.ndarray, np.ndarray]:
    """How the drift changes over a step of the noiseless flow, and what the trapezoid rule misses of its mean."""
    record, count = design.record, len(equations)
    start = design.filled_instrument_states()[..., :-1]
    steps = np.nan_to_num(record.steps)

    def rate(shift: np.ndarray | float) -> np.ndarray:
        states = start.copy()
        states[:count] += shift
        return drifts(design, equations, states)

    with np.errstate(all="ignore"):
        first = rate(0.0)
        second = rate(steps / 2 * first)
        third = rate(steps / 2 * second)
        mean = (first + 2 * second + 2 * third + rate(steps * third)) / 6
        last = rate(steps * mean)
        defect = mean - (first + last) / 2

        # The rule misses a twelfth of the drift's second difference, to which noise adds through
        # the drift's curvature. Kicks of one deviation either way measure that.
        kicks = np.array(
            [
                np.where(e.weights > 0, steps * np.sqrt(e.long_run_variance(design.batch)[1] / e.weights), 0)
                for e in equations
            ]
        )
        kicks *= np.random.default_rng(0).integers(0, 2, kicks.shape, np.int8) * 2 - 1
        ahead = steps * first
        defect += (rate(ahead) - first) / 6
        for kick in (kicks, -kicks):
            kicked = rate(kick)
            defect -= (rate(kick + steps * kicked) + rate(kick + ahead) - 2 * kicked) / 24
        limit = 10 * np.nanmax(np.abs(record.targets), (1, 2), keepdims=True)
        bend, defect = (np.where(np.abs(part) < limit, part, 0) for part in (last - first, defect))
    return bend, defect
