"""A state model as fitted to a record, and the choices that the one likelihood makes around it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import sympy

from netlaw._infer.filter import Filter
from netlaw._infer.glitches import found_glitches
from netlaw._infer.grams import eliminated, restored
from netlaw._infer.scoring import SLIGHT, Maximum, Parameter, Parameters, Scores, maximise, split, without_own
from netlaw._infer.selection import Selection, persistence_factor
from netlaw._infer.state_model import EULER, StateModel
from netlaw._infer.trace import Trace
from netlaw._runtime.log import log

CLEAR = 9.0  # The fall in deviance that shows something clearly: three standard errors.
UNKNOWN_STEPS = Parameter(0.0, 1.0, 0.0, 1.0, steers=True)  # For `EULER`: continuous, until shown otherwise.
_BATCH = 16
_GLITCH_ROUNDS = 2
_OVERFLOWING = 1e100  # Its square can still be summed.
_SETTLING = 5  # Samples.
SOLVER_ERROR, _ROUNDING = 3e-3, 2e-4  # Of a step. The first is smooth.


@dataclass(frozen=True)
class Estimation:
    """`whole` is the record with its glitches, and `masked` without."""

    whole: Filter
    glitches: np.ndarray
    masked: Filter
    model: StateModel
    maximum: Maximum
    euler_lead: float = 0.0  # In deviance, of one Euler step a sample over finer ones, where that was tried.

    @classmethod
    def of(
        cls,
        whole: Filter,
        glitches: np.ndarray,
        model: StateModel,
        parameters: Parameters,
        tolerance: float = 1.0,
        most: int = 12,
        bar: float = np.inf,
    ) -> Estimation:
        masked = whole.without(glitches)
        maximum = maximise(partial(masked.scores, model, traced=True), parameters, tolerance, most, bar)
        return cls(whole, glitches, masked, model, maximum)

    @property
    def parameters(self) -> Parameters:
        return self.maximum.parameters

    @property
    def deviance(self) -> float:
        return self.maximum.scores.deviance

    def refitted(
        self, model: StateModel, parameters: Parameters, tolerance: float = 1.0, most: int = 12, bar: float = np.inf
    ) -> Estimation:
        score = partial(self.masked.scores, model, traced=True)
        known = self._known_scores(parameters) if model == self.model else None
        return replace(self, model=model, maximum=maximise(score, parameters, tolerance + self.slack, most, bar, known))

    def _known_scores(self, parameters: Parameters) -> Scores | None:
        """The present ones, if the parameters have the same values and none was freed."""
        scores = self.maximum.scores
        free = [name for name, parameter in parameters.items() if parameter.free]
        if parameters.keys() != self.parameters.keys() or not {*free} <= {*scores.names}:
            return None
        is_same = all(np.array_equal(p.value, self.parameters[name].value) for name, p in parameters.items())
        has_priors = any(parameter.precision for parameter in self.parameters.values())
        return scores.restricted(free) if is_same and scores.finite and not has_priors else None

    @property
    def trace(self) -> Trace:
        assert self.maximum.scores.trace is not None
        return self.maximum.scores.trace

    @cached_property
    def persistence(self) -> float:
        """How many innovations count as one. Every gain in deviance is divided by it."""
        z = np.nan_to_num(self.trace.standardised, posinf=0, neginf=0)
        sums = np.add.reduceat(z, np.arange(0, z.shape[2], _BATCH), 2)
        return persistence_factor(np.sum(sums**2) / (np.sum(z**2) + 1e-300))

    @property
    def slack(self) -> float:
        """The deviance that is not worth a step of the fit, as the law is so far off."""
        return SLIGHT * self.maximum.scores.samples * (1 - 1 / self.persistence) ** 2

    def autocorrelations(self, lags: int) -> np.ndarray:
        """(variable, lag), of the standardised innovations."""
        z = np.nan_to_num(self.trace.standardised)
        products = [
            np.einsum("vnt,vnt->v", z[..., lag:], z[..., : z.shape[2] - lag])
            for lag in range(min(lags + 1, z.shape[2]))
        ]
        return (np.array(products[1:]) / (products[0] + 1e-300)).T

    @cached_property
    def smooth(self) -> np.ndarray:
        return is_smooth(self._settled)

    @cached_property
    def exact(self) -> np.ndarray:
        """By variable, whether the innovations are no more than the error of a solver or of rounding."""
        return self._shares < np.where(self.smooth, SOLVER_ERROR, _ROUNDING)

    @property
    def is_noiseless(self) -> bool:
        """Whether what the law leaves looks like its own fault, or is too slight to tell."""
        return bool(np.all(self.smooth | (self._shares < SOLVER_ERROR)))

    @property
    def is_rounding(self) -> bool:
        """Whether the law leaves no more than numbers of six digits would."""
        return bool(np.all(self._shares < 1e-5))

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.sqrt(np.nanmean(self._settled**2, (1, 2)) / self.masked.record.step_squares)

    @cached_property
    def _settled(self) -> np.ndarray:
        """The innovations, but for the first of each stretch, which only show where the hidden variables are."""
        hidden = len(self.model.variables) - len(self.trace.innovations)
        innovations = np.clip(self.trace.innovations, -_OVERFLOWING, _OVERFLOWING)
        if hidden:
            for first, last in self.masked.stretches:
                innovations[..., first : min(first + _SETTLING * hidden, (first + last) // 2)] = np.nan
        return innovations

    def by_state(self, flags: np.ndarray) -> np.ndarray:
        """Flags by measured variable, with the hidden ones after them. Those have a flag if all measured ones do."""
        return np.append(flags, [flags.all()] * (len(self.model.variables) - len(flags))).astype(bool)

    def with_glitches(self) -> Estimation:
        """Glitches and the fit are renewed in turn, as a fit without some samples may foresee them after all."""
        fitted = self
        for _ in range(_GLITCH_ROUNDS):
            glitches = found_glitches(self.whole, fitted.glitches, self.model, fitted.parameters, fitted.trace)
            if np.array_equal(glitches, fitted.glitches):
                break
            log.info("%d samples are taken for glitches", glitches.sum())
            fitted = Estimation.of(self.whole, glitches, self.model, fitted.parameters, 1 + fitted.slack)
        return fitted

    def needless(self, costs: Mapping[str, float]) -> list[str]:
        """Those of these parameters that, by the information, do not gain their cost over zero."""
        scores = self.maximum.scores
        if not scores.finite:
            return []
        moved = [self.parameters[name] for name in scores.names]
        own, shared = split(moved)
        optional = [k for k in shared if scores.names[k] in costs and moved[k].value > 0]
        rest = [k for k in shared if k not in optional and moved[k].inside]
        gram = eliminated(without_own(scores.grams, own)[0], rest, [*optional, -1]) / self.persistence
        gram = restored(gram, np.array([moved[k].value for k in optional]))
        selection = Selection(gram, np.array([costs[scores.names[k]] for k in optional]))
        support = selection.search([range(len(optional))], thorough=False) if optional else []
        kept = {scores.names[optional[k]] for k in support}
        return [name for name in costs if name in scores.names and name not in kept]

    def pruned(self, costs: Mapping[str, float]) -> Estimation:
        """With the needless parameters held at zero. The information underrates a variance, so a fit must agree."""

        def without(fitted: Estimation, names: list[str]) -> Estimation:
            zeros = {name: fitted.parameters[name].held_at(0.0) for name in names}
            trial = fitted.refitted(fitted.model, {**fitted.parameters, **zeros})
            saved = sum(costs[name] for name in names if fitted.parameters[name].value) * fitted.persistence
            return trial if trial.deviance <= fitted.deviance + saved + fitted.slack + 1e-6 else fitted

        needless = self.needless(costs)
        if not needless:
            return self
        pruned = without(self, needless)
        if pruned is self:  # Not all of them together, so one at a time.
            for name in sorted(needless, key=lambda name: -costs[name]):
                pruned = without(pruned, [name])
        return pruned

    def with_scheme(self) -> Estimation:
        """In one Euler step a sample if the record clearly shows that, and else in finer steps or none."""
        if EULER not in self.parameters or self.model.response == "lagging":
            return self
        # A single step also shows in the variance, unless a noise that varies could mimic that.
        states = {*map(sympy.Symbol, self.model.variables)}
        is_plain = not any(entry.free_symbols & states for row in self.model.diffusion for entry in row)
        if not (self.model.euler or is_plain or self.smooth.any()) and EULER in self.needless({EULER: CLEAR / 3}):
            return self
        # Without noise, a fit's first step says little of its end.
        bar = np.inf if (self.smooth | self.exact).any() else self.deviance + 5 * CLEAR * self.persistence
        single = self._in_steps(True, bar)
        fine = self._in_steps(False, bar)
        lead = (fine.deviance - single.deviance) / self.persistence
        log.info("one Euler step a sample gains %.1f over finer ones", lead)
        # The finer steps may themselves have come close to a single one.
        is_near = fine.parameters[EULER].value > 2 / 3 and not fine.needless({EULER: CLEAR})
        is_single = lead > CLEAR or (is_near and (lead > -CLEAR or single.exact.all()))
        return replace(single if is_single else fine, euler_lead=lead)

    def in_single_steps(self) -> Estimation:
        return self._in_steps(euler=True)

    def _in_steps(self, euler: bool, bar: float = np.inf) -> Estimation:
        if self.model.euler == euler or EULER not in self.parameters:
            return self
        weight = replace(self.parameters[EULER], value=0.0, free=not euler)
        return self.refitted(replace(self.model, euler=euler), {**self.parameters, EULER: weight}, bar=bar)

    def with_whole_steps(self) -> Estimation:
        """Continuous, unless the record clearly shows a number of Euler steps between samples."""
        if EULER not in self.parameters or not self.parameters[EULER].free:
            return self
        weight = self.parameters[EULER]
        is_continuous = not weight.value or self.needless({EULER: 3 * CLEAR})
        value = 0.0 if is_continuous else 1 / max(2, round(1 / weight.value))
        return self.refitted(self.model, {**self.parameters, EULER: weight.held_at(value)})

    @property
    def substeps(self) -> float:
        """Euler steps between samples; inf if the state moves continuously."""
        weight = self.parameters[EULER].value if EULER in self.parameters else 0
        return 1 if self.model.euler else round(1 / weight) if weight else np.inf


def is_smooth(residuals: np.ndarray) -> np.ndarray:
    """By variable, whether even the changes of residuals (variable, node, time) persist. No noise leaves that."""
    changes = np.nan_to_num(np.diff(residuals))
    lagged = np.sum(changes[..., 1:] * changes[..., :-1], (1, 2))
    square = np.sum(changes**2, (1, 2))
    return lagged > square * (1 / 3 + 2 / np.sqrt(changes[0].size))
