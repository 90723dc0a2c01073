"""Propose, fit, choose: regression proposes terms on the filter's states, and the filter's likelihood judges them."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from netlaw._discover.design import Design
from netlaw._discover.diagnosis import filter_findings
from netlaw._discover.equation import ROUNDING, Equation
from netlaw._discover.fit import Fit, carried
from netlaw._discover.formulas import formulas, is_odd
from netlaw._discover.hypothesis import Hypothesis, noise_name, with_floors_of, without_law
from netlaw._discover.library import Library
from netlaw._discover.links import link_cost
from netlaw._discover.pool import ByNode, Pool, cost_of
from netlaw._discover.proposals import filtered_record, first_noises, pooled
from netlaw._discover.splines import is_differentiable, with_slopes
from netlaw._discover.terms import Drift, outline_of
from netlaw._infer.estimation import CLEAR, SOLVER_ERROR, UNKNOWN_STEPS, Estimation, is_smooth
from netlaw._infer.filter import Filter
from netlaw._infer.glitches import found_glitches, suspects
from netlaw._infer.record import Record
from netlaw._infer.scoring import SLIGHT, Parameters, errors_at
from netlaw._infer.sensors import (
    error_shares,
    first_sensor,
    for_smoothness,
    is_steering,
    kinds_of,
    response_cost,
    sensor_costs,
    with_relative_errors,
    with_response,
    with_scales,
    without_response,
)
from netlaw._infer.state_model import EULER, StateModel
from netlaw._runtime.log import log

_MOST_ROUNDS = 6
_RESPONSE_ROUNDS = 3  # The first rounds try the sensor anew, and so does one after a change of record or network.
_SLIGHT_ERROR = 0.02  # Of an innovation's variance.
_SCATTERED = 2.0
_SHORT = 20_000  # Samples, of which a fit costs less than a proposal.
_MOST_PROPOSED = 10  # In one equation.


@dataclass(frozen=True)
class Stated:
    """What the user has said of the record. A sensor, or a number of hidden variables, of None is to be inferred."""

    sensor: Collection[str] | None
    by_node: ByNode
    hidden: int | None = 0
    deadline: float = np.inf  # By `time.monotonic`. After it, no further formula or variable is sought.

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def allows_glitches(self) -> bool:
        return self.sensor is None or "glitches" in self.sensor


@dataclass
class Search:
    library: Library
    stated: Stated
    hypothesis: Hypothesis
    fitted: Estimation
    proposed: Fit  # The last regression on the filter's states.
    settled: bool = False
    cut_short: bool = False  # By the deadline.
    rounds: int = 0
    euler_lead: float = 0.0  # As last measured.
    tried: set[object] = field(default_factory=set)

    @classmethod
    def start(cls, first: Fit, record: Record, glitches: np.ndarray, stated: Stated) -> Search:
        """From a regression on the record's own steps."""
        whole = Filter(record, first.design.threads)
        masked = whole.without(glitches)
        residuals = first.residuals
        levels = np.nanmean(residuals**2 * first.design.record.steps, (1, 2))
        # Euler steps may have fitted far better than the flow will at first.
        least = 1e-3 * masked.record.step_squares / record.dt
        smooth = is_smooth(residuals) | is_differentiable(record)
        noises = first_noises(first.design.record, residuals, np.maximum(levels, least), ~smooth & (levels > least))
        hypothesis = Hypothesis.of(first.equations, noises)
        response, others = first_sensor(masked, stated.sensor, (levels + least) * record.dt)
        others = for_smoothness(others, record.variables, smooth)
        like = StateModel(record.variables, (), (), response, record.discrete)
        fitted = _fitted(hypothesis, like, others, first.library, whole, glitches, SLIGHT * record.states.size)
        if not np.isfinite(fitted.deviance):  # The first terms may overflow between samples. None cannot.
            hypothesis = Hypothesis(tuple({} for _ in record.variables), noises)
            fitted = _fitted(hypothesis, like, others, first.library, whole, glitches, SLIGHT * record.states.size)
        if not record.discrete:
            fitted = fitted.refitted(fitted.model, {**fitted.parameters, EULER: UNKNOWN_STEPS}).with_scheme()
        return cls(first.library, stated, hypothesis.at(fitted.parameters), fitted, first)

    @property
    def hidden(self) -> int:
        return len(self.library.record.variables) - len(self.fitted.whole.record.variables)

    def on(
        self, library: Library, hypothesis: Hypothesis, others: Parameters, response: str, bar: float = np.inf
    ) -> Search:
        """From another start, with the library's variables and network, and these parameters beside the law's."""
        fitted = self.fitted
        like = replace(fitted.model, response=response, euler=fitted.whole.record.discrete)
        count = len(fitted.whole.record.variables)
        hidden = zip(library.record.variables[count:], library.record.sample[count:], strict=False)
        bounds = {name: (x.min() - np.ptp(x), x.max() + np.ptp(x)) for name, x in hidden}
        whole = replace(fitted.whole, record=fitted.whole.record.on(library.record.network), bounds=bounds)
        trial = _fitted(hypothesis, like, others, library, whole, fitted.glitches, 2 + fitted.slack, bar)
        return Search(library, self.stated, hypothesis.at(trial.parameters), trial, self.proposed)

    def gain_a_sample(self, other: Search) -> float:
        return (self.fitted.deviance - other.fitted.deviance) / self.fitted.maximum.scores.samples

    def better(self, other: Search, margin: float = 0.0) -> Search:
        return other if self._gain(other) > margin else self

    def settle(self, report: Callable[[float], None], shapes: bool = True, most: int = _MOST_ROUNDS) -> None:
        """Ends early where regression on the record itself is the right fit. `shapes` allows any formula."""
        self.settled = False
        for turn in range(most):
            if self.fitted.exact.all() and self.is_regression():
                return
            if turn and self.stated.is_late:
                self.cut_short = True
                return
            response = self.fitted.model.response
            if self.stated.sensor is None and self.fitted.maximum.scores.samples < _SHORT:
                self._take(with_relative_errors(self.fitted))
            if self.rounds:
                self._take(with_scales(self.fitted))
            self.look_for_glitches()
            if self.stated.sensor is None and (not turn or self.rounds < _RESPONSE_ROUNDS):
                # At first, a response could as well make up for what differs by node.
                self._take(with_response(self.fitted, only_decisive=not self.rounds))
            before = self.fitted
            if changed := (shapes and self._try_formulas()) | self.improve():
                self._take_with_steps(self.fitted, before)
            self.rounds += 1
            report(1 - 0.7**self.rounds)
            if not changed and self.rounds > 1 and response == self.fitted.model.response:
                self.settled = True
                return
            if self.rounds > 1 and self.fitted.persistence < 1.5 and self.is_regression():
                return

    def extend(self, record: Record) -> None:
        """Goes on to another record of the same nodes."""
        if record is self.fitted.whole.record:
            return
        whole = replace(self.fitted.whole, record=record)
        fitted = self.fitted
        glitches = suspects(record) & self._may_have_glitches
        if fitted.glitches.any():
            glitches = found_glitches(whole, glitches, fitted.model, fitted.parameters)
        longer = Estimation.of(whole, glitches, fitted.model, fitted.parameters, 2 + fitted.slack)
        self._take(longer if self.euler_lead > 5 * CLEAR and fitted.model.euler else longer.with_scheme())

    def look_for_glitches(self) -> None:
        if self._may_have_glitches or self.fitted.glitches.any():
            self._take(self.fitted.with_glitches())

    def gains_from(self, fit: Fit) -> bool:
        """Goes on from a regression on a repaired network, if the likelihood bears the repair out.

        Links make up for any fault of a law a little, so the record must also be explained afterwards.
        """
        trial = replace(self)
        trial.adopt(fit)
        if not self.is_rewired_by(trial) or filter_findings(trial.fitted):
            return False
        vars(self).update(vars(trial))
        return True

    def is_rewired_by(self, other: Search) -> bool:
        """Whether the other gains the cost of the links in which its network differs."""
        before = self.fitted.whole.record.network
        after = other.fitted.whole.record.network
        changed = sum((old != new).nnz for old, new in zip(before.layers.values(), after.layers.values(), strict=True))
        return self._gain(other) >= changed * link_cost(after.size, len(after.layers))

    def is_regression(self) -> bool:
        """Whether the likelihood is that of weighted least squares on the record's steps, with constants by node."""
        costs = sensor_costs(self.fitted)
        names = self.fitted.maximum.scores.names
        if not self.is_stepwise() or self.hypothesis.has_private_terms:
            return False
        return {name for name in costs if name in names} <= {*self.fitted.needless(costs)}

    def is_stepwise(self) -> bool:
        """Whether the record is sharp, with one Euler step a sample."""
        return self.fitted.model.euler and self.is_sharp()

    def is_sharp(self) -> bool:
        """Whether the record is whole and all but exact, and nothing else was stated."""
        fitted = self.fitted
        if self.hidden or self.library.pasts or self.stated.sensor or self.stated.by_node.stated:
            return False
        if np.isnan(fitted.masked.record.states).any():
            return False
        is_slight = (error_shares(fitted) < _SLIGHT_ERROR) | fitted.exact
        return fitted.model.response == "prompt" and bool(is_slight.all())

    def finish(self) -> None:
        """Holds what the record does not show at zero, and fits the rest closely."""
        self._try_prompt_sensor()
        self._fit_closely()
        longest = self.hypothesis
        while any(map(self.tries, self._simpler())):
            pass
        if self.hypothesis is not longest:
            self._fit_closely()
        log.info("the sensor is %s", " and ".join(kinds_of(self.fitted)) or "exact")

    def _try_prompt_sensor(self) -> None:
        """A response may have made up for terms, and so hidden them. On a short record they are sought again."""
        is_short = self.fitted.maximum.scores.samples < _SHORT
        if self.stated.sensor or not (prompt := without_response(self.fitted, keeps_terms=not is_short)):
            return
        rival = replace(self, stated=replace(self.stated, sensor=["glitches"]), tried=set())
        rival._take(prompt)
        if is_short:
            rival.settle(lambda _: None)
        if self._gain(rival) + response_cost(self.fitted) > 0:
            vars(self).update(vars(rival) | {"stated": self.stated})

    def _fit_closely(self) -> None:
        fitted = self.fitted.with_scheme().with_whole_steps()
        costs = {} if self.stated.sensor else sensor_costs(fitted)
        costs |= {noise_name(pair, 0): CLEAR for pair, terms in self.hypothesis.noises.items() if len(terms) == 1}
        fitted = fitted.pruned(costs)
        self._take(fitted.refitted(fitted.model, fitted.parameters, 0.05, 30))

    def _simpler(self) -> Iterator[Hypothesis]:
        errors = errors_at(self.fitted.maximum)
        yield from self.hypothesis.with_simpler_shapes(errors)
        yield from self.hypothesis.without_idle_terms(errors)

    def regression(self, record: Record | None = None) -> Fit:
        """The hypothesis as a regression on the filter's states: of its own record, or of a longer one."""
        fitted = self.fitted
        trace = fitted.trace
        threads = fitted.whole.threads
        record = fitted.whole.record if record is None else record.on(fitted.whole.record.network)
        if record.states.shape != fitted.whole.record.states.shape:
            whole = replace(fitted.whole, record=record)
            if fitted.glitches.any():
                whole = whole.without(found_glitches(whole, suspects(record), fitted.model, fitted.parameters))
            trace = whole.trace(fitted.model, fitted.parameters)
        design = Design(
            filtered_record(record, trace, self.hypothesis, self.library.record, threads),
            threads,
            by_node=False,
            most_terms=_MOST_PROPOSED,
            solver_error=SOLVER_ERROR if fitted.is_noiseless else ROUNDING,
            deadline=self.stated.deadline,
        )
        equations = carried(design, self.hypothesis.equations(), [])
        fit = Fit(design, self.library, equations, differing=self.hypothesis.differing)
        fit.reweight()
        return fit

    def hypothesis_of(self, fit: Fit) -> Hypothesis:
        """The regression's drifts, with the present noises and ties."""
        hypothesis = Hypothesis.of(fit.equations, self.hypothesis.noises)
        for k, name in enumerate(self.library.record.variables):
            if tie := self.library.tie_of(name):
                hypothesis = hypothesis.with_drift(k, {**hypothesis.drifts[k], tie: 1.0})
        return hypothesis

    def adopt(self, fit: Fit, on_steps: bool = False) -> None:
        """Goes on from a regression that has another network: on the filter's states, or on the record's steps."""
        whole = replace(self.fitted.whole, record=self.fitted.whole.record.on(fit.design.record.network))
        self.library = self.library.on(self.library.record.on(whole.record.network))
        self.tried = set()
        hypothesis = self.hypothesis_of(fit)
        drifts = [dict(drift) for drift in hypothesis.drifts]
        for k, term in self.hypothesis.differing:
            values = self.hypothesis.drifts[k][term]
            if term in drifts[k] and term.layer is None:
                drifts[k][term] += values - values.mean()
        self.hypothesis = replace(hypothesis, drifts=tuple(drifts))
        fitted = self._fit_of(self.hypothesis, whole)
        self._take_with_steps(fitted.in_single_steps() if on_steps else fitted, self.fitted)
        self.look_for_glitches()

    def _fit_of(
        self, hypothesis: Hypothesis, whole: Filter, bar: float = np.inf, like: StateModel | None = None
    ) -> Estimation:
        """From the present sensor and steps."""
        fitted = self.fitted
        others = for_smoothness(without_law(fitted.parameters), whole.record.variables, fitted.smooth | fitted.exact)
        model, parameters = hypothesis.posed(like or fitted.model, self.library, whole.without(fitted.glitches))
        parameters = {**with_floors_of(fitted.parameters, parameters), **others}
        return Estimation.of(whole, fitted.glitches, model, parameters, 2 + fitted.slack, bar=bar)

    def _gain(self, other: Search) -> float:
        """How far the other's criterion is below this one's."""
        return (self.fitted.deviance - other.fitted.deviance) / self.fitted.persistence + self._cost - other._cost

    @property
    def criterion(self) -> float:
        """Comparable among searches on one record whose innovations do not persist."""
        return self.fitted.deviance + self._cost

    @property
    def _cost(self) -> float:
        return cost_of(self.hypothesis, self.library, self.fitted.maximum.scores.samples / len(self.hypothesis.drifts))

    @property
    def _may_have_glitches(self) -> bool:
        return self.stated.allows_glitches and not (self.fitted.smooth | self.fitted.exact).all()

    def _take(self, fitted: Estimation) -> None:
        self.fitted = fitted
        self.hypothesis = self.hypothesis.at(fitted.parameters)
        self.euler_lead = fitted.euler_lead or self.euler_lead

    def _take_with_steps(self, fitted: Estimation, before: Estimation) -> None:
        """Tests the steps anew, unless their lead is far beyond what the law has gained."""
        is_same = fitted.model.euler == before.model.euler
        is_safe = is_same and abs(self.euler_lead) > 5 * (CLEAR + abs(before.deviance - fitted.deviance))
        self._take(fitted if is_safe else fitted.with_scheme())

    def _try_formulas(self) -> bool:
        """Returns whether any took the place of an equation's terms."""
        before = self.hypothesis
        for k in range(len(before.drifts)):
            is_exact = self.fitted.by_state(self.fitted.exact)[k]
            if not is_exact or (self.fitted.model.euler and is_odd(self.hypothesis.drifts[k])):
                self._try_equation(k)
        return self.hypothesis.outline != before.outline

    def try_slopes(self) -> None:
        """Splines do not depend on the present law, so all equations are replaced at once."""
        if self.hidden or self.fitted.is_rounding or not is_differentiable(self.fitted.masked.record):
            return
        record, errors = with_slopes(self.fitted.masked.record)
        design = Design(record, self.fitted.whole.threads, by_node=False)
        hypothesis = self.hypothesis
        record.targets[:] -= hypothesis.by_node_parts(design)
        for k, equation in enumerate(carried(design, hypothesis.equations(), [])):
            if not self.fitted.exact[k] or is_odd(hypothesis.drifts[k]):
                drifts = self._formulas(design, equation, errors[k])
                hypothesis = hypothesis.with_drift(k, drifts[0]) if drifts else hypothesis
        if hypothesis is not self.hypothesis:
            self.tries(hypothesis, replace(self.fitted.model, euler=False, response="prompt"))
            self._take(self.fitted.with_scheme())

    def _try_equation(self, k: int) -> None:
        if (outline := outline_of(k, self.hypothesis.drifts[k])) in self.tried:
            return
        if self.stated.is_late:
            self.cut_short = True
            return
        self.tried.add(outline)
        fit = self.regression()
        for drift in self._formulas(fit.design, fit.equations[k]):
            if self.tries(self.hypothesis.with_drift(k, drift)) and not self.fitted.by_state(self.fitted.smooth)[k]:
                self.tried.add(outline_of(k, drift))

    def _formulas(self, design: Design, equation: Equation, errors: np.ndarray | None = None) -> list[Drift]:
        drift = self.hypothesis.drifts[equation.index]
        may_share = self.stated.by_node.stated is None
        is_blurred = errors is None and self.fitted.maximum.scores.samples < _SHORT and is_steering(self.fitted)
        return formulas(design, self.library, equation, drift, errors, may_share, is_blurred)

    def improve(self) -> bool:
        """One round among the library's terms. Returns whether the law's form changed."""
        fit = self.proposed = self.regression()
        fit.select()
        pool = Pool(self.fitted, pooled(self.hypothesis, fit), self.library)
        if not pool.finite:
            return False
        present = self.hypothesis
        by_node = self.stated.by_node
        # What is smooth or exact is no noise, and is given no formula.
        is_noise = ~self.fitted.by_state(self.fitted.smooth | self.fitted.exact)
        found = {pair: terms for pair, terms in present.noises.items() if not is_noise[list(pair)].all()}
        found |= {pair: terms for pair, terms in pool.noises().items() if is_noise[list(pair)].all()}
        # While the noise's form is far off, so are the tests by node, whose steps are few.
        is_far_off = (
            not self.rounds and pool.scatter > _SCATTERED and replace(present, noises=found).outline != present.outline
        )
        if is_far_off and not present.has_private_terms:
            by_node = replace(by_node, only_constants=True)
        drifts = pool.drifts(by_node)
        for noises in (found, present.noises):
            hypothesis = Hypothesis(drifts, noises)
            if hypothesis.outline == present.outline:
                return False
            move = hypothesis.outline, self.fitted.deviance  # From the same fit, it would fail again.
            if move not in self.tried and self.tries(hypothesis):
                return True
            self.tried.add(move)
        return False

    def tries(self, hypothesis: Hypothesis, like: StateModel | None = None) -> bool:
        """Fits it, and takes it if the criterion falls. Where it is exact, being shorter is enough."""
        trial = replace(self, hypothesis=hypothesis)
        fitted = self.fitted
        bar = np.inf if fitted.smooth.any() else fitted.deviance + (self._cost - trial._cost) * fitted.persistence
        trial.fitted = self._fit_of(hypothesis, fitted.whole, bar, like)
        gain = self._gain(trial)
        log.info("other terms gain %.1f beyond their cost", gain)
        if not np.isfinite(trial.fitted.deviance):
            return False
        is_better = gain > 0 or not np.isfinite(fitted.deviance)
        if is_taken := is_better or (trial._cost < self._cost and trial.fitted.exact.all()):
            self.hypothesis = hypothesis
            self._take(trial.fitted)
        return bool(is_taken)


def _fitted(
    hypothesis: Hypothesis,
    like: StateModel,
    others: Parameters,
    library: Library,
    whole: Filter,
    glitches: np.ndarray,
    tolerance: float,
    bar: float = np.inf,
) -> Estimation:
    masked = whole.without(glitches)
    model, parameters = hypothesis.posed(like, library, masked)
    return Estimation.of(whole, glitches, model, {**parameters, **others}, tolerance, bar=bar)
