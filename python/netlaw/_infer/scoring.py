"""Maximises a Gaussian likelihood by Fisher scoring, with parameters that all nodes share or that each has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from netlaw._infer.grams import deviations, whitened
from netlaw._infer.trace import Trace
from netlaw._runtime.log import log

SLIGHT = 3e-3  # A fall in deviance, for each sample.
_RIDGE = 1e-10  # Of a parameter's information: what settles those that the record says nothing of.
_MOST_DAMPING = 1e3
_STEEPEST_FALL = 30
_HOPE = 4


@dataclass(frozen=True)
class Parameter:
    """`value` is a number, or one for each node. `scale` is about the change that doubles the misfit."""

    value: Any
    scale: float
    low: float = -np.inf
    high: float = np.inf
    free: bool = True
    steers: bool = False  # Whether it is fitted to the innovations alone, so that no fault of their variance biases it.
    precision: float = 0.0  # Of a normal prior about zero, for one that differs by node.

    @property
    def by_node(self) -> bool:
        return np.ndim(self.value) > 0

    @property
    def inside(self) -> bool:
        """Whether it is free to move both ways."""
        return self.free and bool(np.all((self.low < self.value) & (self.value < self.high)))

    @property
    def lowest_next(self) -> float:
        """A variance that matters may not fall to zero in one step, as the likelihood has a pole there."""
        return self.value / _STEEPEST_FALL if self.low == 0 and self.value > self.scale / _STEEPEST_FALL else self.low

    def held_at(self, value: float) -> Parameter:
        return replace(self, value=value, free=False)


type Parameters = Mapping[str, Parameter]


@dataclass(frozen=True)
class Scores:
    """The likelihood near a point, as a least-squares problem for each node.

    Args:
        names: The parameters that were moved.
        parts: (node, 2, name + 1, name + 1): Gram matrices of [derivatives, target], for the innovations and for
            their variances. Their sum holds the Fisher information, and the score in its last column.
        deviance: Twice the negative log-likelihood.
        trace: The filter's course at the point, if it was kept.
    """

    names: tuple[str, ...]
    parts: np.ndarray
    deviance: float
    samples: int
    trace: Trace | None = None

    def __add__(self, other: Scores) -> Scores:
        return Scores(
            self.names, self.parts + other.parts, self.deviance + other.deviance, self.samples + other.samples
        )

    def restricted(self, names: Sequence[str]) -> Scores:
        """As if only these parameters had been moved."""
        kept = [*map(self.names.index, names), -1]
        return replace(self, names=tuple(names), parts=self.parts[..., kept, :][..., kept])

    def with_priors(self, parameters: Parameters) -> Scores:
        """A prior is one more innovation at each node: zero less the value."""
        parts = self.parts.copy()
        deviance = self.deviance
        for k, parameter in enumerate(parameters[name] for name in self.names):
            if parameter.precision:
                rows = np.zeros((len(parts), parts.shape[-1]))
                rows[:, k] = 1
                rows[:, -1] = -parameter.value
                parts[:, 0] += parameter.precision * rows[:, :, None] * rows[:, None]
                deviance += parameter.precision * np.sum(parameter.value**2)
        return replace(self, parts=parts, deviance=deviance)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.deviance) and np.isfinite(self.parts).all())

    @property
    def grams(self) -> np.ndarray:
        """The two parts' sum. One whose target scatters far more than it should counts for that much less."""
        scatter = self.parts[..., -1, -1].sum(0) / max(self.samples, 1)
        return np.einsum("npab,p->nab", self.parts, 1 / np.maximum(1, scatter / 2))


@dataclass(frozen=True)
class Maximum:
    parameters: Parameters
    scores: Scores
    converged: bool


def maximise(
    score: Callable[[Parameters], Scores],
    parameters: Parameters,
    tolerance: float = 0.1,
    most: int = 30,
    bar: float = np.inf,
    known: Scores | None = None,
) -> Maximum:
    """Damped as by Levenberg and Marquardt. It ends when a full step promises less than `tolerance` in deviance.

    It gives up when a deviance below `bar` is far beyond what a step promises. `known` are the scores at the start.
    """
    scores = known or score(parameters)
    damping = 0.0
    if not scores.finite:
        return Maximum(parameters, replace(scores, deviance=np.inf), False)
    for _ in range(most):
        proposed, promised = stepped(parameters, scores, 0.0)
        if promised < tolerance:
            return Maximum(parameters, scores, True)
        if scores.deviance - _HOPE * promised > bar:
            return Maximum(parameters, scores, False)
        if damping:
            proposed, promised = stepped(parameters, scores, damping)
        trial = score(proposed)
        gain = scores.deviance - trial.deviance if trial.finite else -np.inf
        log.debug("a step that promised %.4g gains %.4g", promised, gain)
        # Parameters that only steer have their estimate a little off the likelihood's maximum.
        if gain > 0 or (gain > -SLIGHT * scores.samples and stepped(proposed, trial, 0.0)[1] < promised / 4):
            gain = max(gain, promised * (gain <= 0))
            parameters = proposed
            scores = trial
        if promised < tolerance or damping > _MOST_DAMPING:
            break
        damping = damping / 10 if gain > promised / 4 else max(6 * damping, 0.5)
    # Steps that are left may be far within the errors, and only fail because the sources' errors are left out.
    count = sum(np.size(parameters[name].value) for name in scores.names)
    return Maximum(parameters, scores, stepped(parameters, scores, 0.0)[1] < 4 + count)


def stepped(parameters: Parameters, scores: Scores, damping: float) -> tuple[Parameters, float]:
    """The parameters after one step within their bounds, and the fall in deviance that it promises."""
    moved = [parameters[name] for name in scores.names]
    own, shared = split(moved)
    grams = scores.grams
    information = np.einsum("nkk->k", grams)[:-1]
    damped = grams.copy()
    np.einsum("nkk->nk", damped)[:, :-1] *= 1 + damping
    total, responses = without_own(damped, own)
    steps = np.zeros((len(grams), len(moved) + 1))
    steps[:, shared] = _bounded_step(total[np.ix_([*shared, -1], [*shared, -1])], [moved[k] for k in shared])
    steps[:, -1] = -1
    steps[:, own] = -np.einsum("nok,nk->no", responses, steps)
    promised = grams[:, -1, -1].sum() - np.einsum("na,nab,nb->", steps, grams, steps)
    updated = dict(parameters)
    for name, parameter, step, known in zip(scores.names, moved, steps.T, information, strict=False):
        value = np.clip(parameter.value + (step if parameter.by_node else step[0]), parameter.low, parameter.high)
        scale = np.clip(np.sqrt(scores.samples / (known + 1e-300)), parameter.scale / 100, parameter.scale * 10)
        updated[name] = replace(parameter, value=value, scale=float(scale) if known else parameter.scale)
    return updated, float(promised)


def split(parameters: Sequence[Parameter]) -> tuple[list[int], list[int]]:
    """The places of those by node, and of the shared ones."""
    own = [k for k, parameter in enumerate(parameters) if parameter.by_node]
    return own, [k for k in range(len(parameters)) if k not in own]


def without_own(grams: np.ndarray, own: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the nodes' Gram matrices once each has fitted its `own` columns, and those fits."""
    rows = grams[:, list(own)]
    responses = _own_inverses(grams, own) @ rows
    total = grams.sum(0) - np.einsum("noa,nob->ab", rows, responses)
    is_left = np.diagonal(total) > 100 * _RIDGE * np.einsum("nkk->k", grams)
    return total * np.outer(is_left, is_left), responses


def _own_inverses(grams: np.ndarray, own: Sequence[int]) -> np.ndarray:
    blocks = grams[:, list(own)][:, :, list(own)]
    ridge = _RIDGE * np.einsum("nkk->k", blocks) / len(blocks) + 1e-300
    return np.linalg.inv(blocks + np.diag(ridge))


def _bounded_step(gram: np.ndarray, parameters: Sequence[Parameter]) -> np.ndarray:
    sizes = np.sqrt(np.diagonal(gram)[:-1])
    known = np.flatnonzero(sizes > 0)
    step = np.zeros(len(parameters))
    if len(known):
        rows = whitened(gram[np.ix_(known, np.append(known, -1))], gram[np.ix_(known, known)])
        room = np.array([[p.lowest_next - p.value, p.high - p.value] for p in parameters])[known].T * sizes[known]
        matrix = np.vstack([rows[:, :-1] / sizes[known], np.sqrt(_RIDGE) * np.eye(len(known))])
        target = np.append(rows[:, -1], np.zeros(len(known)))
        solution = lsq_linear(matrix, target, tuple(room), "bvls")
        # One that reaches its bound must lie on it exactly, so it is sent beyond and then clipped.
        step[known] = solution.x / sizes[known] * np.where(solution.active_mask, 1 + 1e-9, 1)
    return step


@dataclass(frozen=True)
class Errors:
    """Standard errors by name, the covariance of the shared parameters, and those that the record cannot identify."""

    of: Mapping[str, Any]
    shared: tuple[str, ...]
    covariance: np.ndarray
    unidentified: tuple[str, ...]


def errors_at(maximum: Maximum) -> Errors:
    """From the inverse of the information. Parameters on a bound count as known."""
    scores = maximum.scores
    parameters = maximum.parameters
    own, shared = split([parameters[name] for name in scores.names])
    shared = [k for k in shared if parameters[scores.names[k]].inside]
    grams = scores.grams
    total, responses = without_own(grams, own)
    sizes = np.sqrt(np.einsum("nkk->k", grams)[shared]) + 1e-100
    inflation = np.linalg.inv(total[np.ix_(shared, shared)] / np.outer(sizes, sizes) + _RIDGE * np.eye(len(shared)))
    covariance = inflation / sizes / sizes[:, None]
    loadings = responses[:, :, shared]
    variances = np.einsum("nkk->nk", _own_inverses(grams, own)) + np.einsum(
        "noa,ab,nob->no", loadings, covariance, loadings
    )
    names = tuple(scores.names[k] for k in shared)
    errors = dict.fromkeys(parameters, 0.0) | dict(zip(names, deviations(covariance), strict=True))
    errors |= {scores.names[k]: np.sqrt(np.abs(column)) for k, column in zip(own, variances.T, strict=True)}
    # Differences give derivatives to about five digits, so a direction with less information than this has none.
    lost = [name for name, factor in zip(names, np.diagonal(inflation), strict=True) if factor > 1e7]
    return Errors(errors, names, covariance, tuple(lost))
