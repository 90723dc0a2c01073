"""Chooses among a pool of terms by score tests: one pass of the filter gives the likelihood of every subset."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from netlaw._discover.choose import shape_costs
from netlaw._discover.hypothesis import Hypothesis, drift_name, noise_name, without_law
from netlaw._discover.library import Library
from netlaw._discover.proposals import Noises
from netlaw._discover.subsets import Subsets
from netlaw._discover.terms import CONSTANT, Term
from netlaw._infer.estimation import Estimation
from netlaw._infer.grams import eliminated, restored
from netlaw._infer.selection import Selection, by_node_cost, term_costs
from netlaw._infer.sensors import is_steering
from netlaw._model.formula import as_formula, names_in, rounded, with_names
from netlaw._runtime.log import log

# Leftovers that persist are no noise, and any term gains on them. There it must change the drift by this share.
_RELEVANT_DRIFT = 7e-4
_RELEVANT_VARIANCE = 2e-3  # Of the deviance, for each sample: a change of the variance by about 6%.
_SELDOM = 0.02  # A share of the samples.
_FULLY_SCORED = 150_000  # Samples.
_MOST_TERMS = 12  # In one equation.


@dataclass(frozen=True)
class ByNode:
    """Which coefficients differ by node: any that the record shows to, or exactly those of the stated terms."""

    stated: Collection[sympy.Expr] | None = None
    couplings: bool = True  # Not where the weights are being found, as those differ already.
    only_constants: bool = False

    def allows(self, term: Term) -> bool:
        if self.stated is not None:
            return term.formula in self.stated
        if term.layer is None:
            return term == CONSTANT or not self.only_constants
        # By node, a coupling that ignores its source is an own term.
        return term.has_source and self.couplings and not self.only_constants


def stated_by_node(by_node: Any, fields: Collection[str]) -> ByNode:
    """From a user's `by_node=`."""
    texts = [by_node] if isinstance(by_node, str | int) and by_node is not False else list(by_node or ())
    if by_node is True:
        raise ValueError("by_node takes 'auto', 'none' or the terms that differ, such as ['1', 'x'], and not True")
    if texts in (["auto"], ["none"]):
        return ByNode(() if texts == ["none"] else None)
    formulas = [with_names(as_formula(text, f"by_node's term {text!r}"), fields) for text in texts]
    for formula in formulas:
        if unknown := names_in([formula]) - {*fields}:
            raise ValueError(
                f"by_node takes 'auto', 'none' or terms of {list(fields)}, and {min(unknown)!r} is none of those"
            )
    return ByNode(formulas)


class Pool:
    """The present hypothesis, with more terms whose coefficients are zero."""

    def __init__(self, fitted: Estimation, pooled: Hypothesis, library: Library) -> None:
        self._pooled = pooled
        self._library = library
        self._persistence = fitted.persistence
        model, parameters = pooled.posed(fitted.model, library, fitted.masked, trials=True)
        # A term then acts through the covariance too. Scoring that is slow, and matters most while terms are lacking.
        is_in_doubt = is_steering(fitted) or fitted.model.response == "lagging"
        if is_in_doubt and fitted.maximum.scores.samples < _FULLY_SCORED:
            model = replace(model, drifts=tuple(map(sympy.Add, model.drifts, model.trials, strict=True)), trials=())
        others = {name: replace(p, free=p.inside) for name, p in without_law(fitted.parameters).items()}
        self._scores = fitted.masked.scores(model, {**parameters, **others}, by_node=True)
        self._position = {name: k for k, name in enumerate(self._scores.names)}
        self._others = [self._position[name] for name, parameter in others.items() if parameter.free]
        self._ties = [library.tie_of(name) for name in library.record.variables]
        places = [(k, *item) for k, drift in enumerate(pooled.drifts) for item in enumerate(drift)]
        places = [(k, place, term) for k, place, term in places if term != self._ties[k]]
        self._terms = [(k, term) for k, _, term in places]
        self._values = [pooled.drifts[k][term] for k, term in self._terms]
        self._columns = [self._position[drift_name(k, place)] for k, place, _ in places]

    @property
    def finite(self) -> bool:
        return self._scores.finite

    @property
    def scatter(self) -> float:
        """The variance of the squared innovations, over that of normal ones."""
        return float(self._scores.parts[:, 1, -1, -1].sum() / self._scores.samples)

    def drifts(self, by_node: ByNode) -> tuple[dict[Term, Any], ...]:
        grams = self._drift_grams()
        nodes = int(np.count_nonzero(grams[:, -1, -1]))
        values = np.array([np.broadcast_to(value, len(grams)) for value in self._values]).reshape(-1, len(grams)).T
        relevance = self._relevance(grams, values)
        costs = self._drift_costs() + relevance
        most = min(_MOST_TERMS * len(self._pooled.drifts), self._scores.samples // 5)
        subsets = Subsets(self._terms, grams, values, costs, costs + relevance + by_node_cost(nodes), most)

        allowed = [k for k, (_, term) in enumerate(self._terms) if by_node.allows(term) and nodes > 1]
        present = [k for k in allowed if np.ndim(self._values[k])]
        own, support = subsets.best(present, allowed, by_node.stated is not None)
        if log.isEnabledFor(logging.INFO):
            self._explain(subsets.selection(own)[0], support, own)
        chosen = subsets.coefficients(own, support)
        drifts: list[dict[Term, Any]] = [{tie: 1.0} if tie else {} for tie in self._ties]
        for k, (index, term) in enumerate(self._terms):
            if k in chosen:
                drifts[index][term] = chosen[k]
        return tuple(drifts)

    def noises(self) -> Noises:
        noises = self._pooled.noises
        scores = self._scores
        keys = [(pair, term) for pair, terms in noises.items() for term in terms]
        present = self._noise_values()
        columns = [self._position[name] for name in present]
        gram = eliminated(scores.grams.sum(0), self._others, [*columns, -1])
        values = np.array(list(present.values()))
        # Heavy tails scatter the squares more than the likelihood thinks.
        scatter = np.clip(self.scatter, 1, 2) * self._persistence
        complexities = {term.formula: term.complexity for term in self._library.variance_terms()}
        costs = term_costs(np.array([complexities.get(term, 3.0) for _, term in keys]), scores.samples)
        relevance = _RELEVANT_VARIANCE * scores.samples / len(self._pooled.drifts) / scatter
        selection = Selection(restored(gram, values) / scatter, costs + relevance, most=len(keys))
        support = selection.search([np.flatnonzero(values), []])
        chosen: Noises = {}
        for k, value in zip(support, selection.coefficients(support).tolist(), strict=True):
            chosen.setdefault(keys[k][0], {})[keys[k][1]] = value
        chosen = possible_noises(chosen, self._library)
        # Whether a variable has any noise is for the last fit to say.
        for k in range(len(self._pooled.drifts)):
            chosen.setdefault((k, k), {sympy.S.One: self._pooled.usual_variance(self._library, k)})
        return chosen

    def _noise_values(self) -> dict[str, float]:
        """By the name of its parameter."""
        noises = self._pooled.noises.items()
        return {noise_name(pair, place): c for pair, terms in noises for place, c in enumerate(terms.values())}

    def _drift_grams(self) -> np.ndarray:
        """By node, of [terms, the other parameters, innovation]."""
        noises = [self._position[name] for name, value in self._noise_values().items() if value]
        order = [*self._columns, *noises, *self._others, -1]
        return self._scores.parts[..., order, :][..., order].sum(1) / self._persistence

    def _drift_costs(self) -> np.ndarray:
        record = self._library.record
        samples = self._scores.samples / len(self._pooled.drifts)
        by_equation = [[term for index, term in self._terms if index == k] for k in range(len(record.variables))]
        pairs = zip(record.variables, by_equation, strict=True)
        return np.concatenate([drift_costs(self._library, name, terms, samples) for name, terms in pairs])

    def _relevance(self, grams: np.ndarray, values: np.ndarray) -> np.ndarray:
        """By term, the deviance that a slight change of its equation's whole drift would make."""
        equation = np.array([index for index, _ in self._terms])
        products = np.einsum("na,nab,nb->ab", values, grams[:, : len(equation), : len(equation)], values)
        wholes = np.array([products[np.ix_(equation == k, equation == k)].sum() for k in equation])
        return _RELEVANT_DRIFT**2 * wholes * (1 - 1 / self._persistence)

    def _explain(self, selection: Selection, support: Sequence[int], own: Sequence[int]) -> None:
        variables = self._library.record.variables
        for k in support:
            gain = selection.residual([other for other in support if other != k]) - selection.residual(support)
            index, term = self._terms[k]
            column = rounded(term.column)
            log.info("d%s: %s gains %.1f, and costs %.1f", variables[index], column, gain, selection.costs[k])
        for index, term in (self._terms[k] for k in own):
            log.info("d%s: the coefficient of %s differs by node", variables[index], rounded(term.column))


def possible_noises(noises: Noises, library: Library) -> Noises:
    """Without variances that are mostly negative, and covariances that are often far beyond their variances."""
    values = {pair: sum(c * library.values(term) for term, c in terms.items()) for pair, terms in noises.items()}
    variances = {a: np.maximum(v, 0) for (a, b), v in values.items() if a == b and np.median(v) > 0}

    def is_possible(a: int, b: int) -> bool:
        if a not in variances or b not in variances:
            return False
        return a == b or bool(np.mean(values[a, b] ** 2 > 2 * variances[a] * variances[b]) < _SELDOM)

    return {pair: terms for pair, terms in noises.items() if is_possible(*pair)}


def drift_costs(
    library: Library, variable: str, terms: Collection[Term] | Mapping[Term, Any], samples: float
) -> np.ndarray:
    """Of these terms, among their rivals in the library."""
    own, rivals = (np.array([term.complexity for term in group]) for group in (terms, library.terms_for(variable)))
    return term_costs(own, samples, rivals)


def cost_of(hypothesis: Hypothesis, library: Library, samples: float) -> float:
    """What a hypothesis adds to the deviance in the criterion."""
    total = sum(map(len, hypothesis.noises.values())) * float(term_costs(np.ones(1), samples)[0])
    for name, drift in zip(library.record.variables, hypothesis.drifts, strict=True):
        total += drift_costs(library, name, drift, samples).sum() + shape_costs(list(drift))[1].sum()
        total += sum(by_node_cost(library.record.targeted) for c in drift.values() if np.ndim(c))
    return float(total)
