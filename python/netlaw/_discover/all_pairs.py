"""Links by the filter's likelihood, with a weight for every pair of a few nodes.

Where the sensor's error makes up most of a step, a regression on steps sees little of a link. A likelihood of the
whole course sees far more, and for few nodes it can hold all pairs at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import sympy
from scipy import sparse

from netlaw._discover.hypothesis import Hypothesis, drift_name, without_law
from netlaw._discover.joint import Rewired, normalised
from netlaw._discover.links import Links, link_cost, with_rivals
from netlaw._discover.probes import named, probes_for
from netlaw._discover.search import Search
from netlaw._discover.terms import Drift, Term
from netlaw._infer.estimation import CLEAR
from netlaw._infer.grams import deviations, eliminated, inverse_scaled, restored
from netlaw._infer.scoring import Parameters
from netlaw._infer.selection import Selection, by_node_cost
from netlaw._infer.sensors import first_sensor, is_steering
from netlaw._model.network import Network
from netlaw._runtime.log import log

_MOST_NODES = 30
_MOST_SAMPLES = 20_000
_MOST_PROBES = 40
_MOST_ROUNDS = 6
_EVEN_ODDS = 7.0  # The gain at which a link of a small network is about as likely as not.


class _Scored(NamedTuple):
    """A coupling, with a weight for every pair."""

    criterion: float
    equation: int  # In which the weights are fitted. The law may come to have couplings in others.
    coupling: Drift
    dense: Search
    terms: list[Term]  # Those by node: a node's own, and then its weights.
    grams: np.ndarray
    own: list[int]  # The own terms that gain their cost.

    @property
    def links(self) -> list[int]:
        return list(range(len(self.terms) - len(self.grams) + 1, len(self.terms)))


class _Chosen(NamedTuple):
    links: Links
    equation: int
    coupling: Drift
    dense: Search
    selections: list[Selection]  # By node, among its sources.


def with_all_pairs(
    search: Search, barred: np.ndarray, report: Callable[[float], None]
) -> tuple[Rewired, Search] | None:
    """From a search without links. None unless the record is small, its error dominates, and it shows links."""
    fitted = search.fitted
    library = search.library
    if len(barred) > _MOST_NODES or fitted.masked.record.states.size > _MOST_SAMPLES or fitted.exact.any():
        return None
    # At first, each node has a curve of its own, so that a difference between nodes cannot pose as a link.
    curves = [
        {term: np.zeros(len(barred)) for term in library.terms_for(name, 2) if _is_own_curve(term, search, name)}
        for name in library.record.variables
    ]
    variances = np.nanmean(fitted.trace.innovations**2, (1, 2))
    response, sensor = first_sensor(fitted.masked, search.stated.sensor, variances)
    others = without_law(fitted.parameters) if response == fitted.model.response else sensor
    noises = {(k, k): {sympy.S.One: search.hypothesis.usual_variance(library, k)} for k in range(len(curves))}
    search = search.on(library, Hypothesis(tuple(curves), noises), others, response)

    probes = sorted(probes_for(search.proposed), key=lambda probe: probe[1].complexity)[:_MOST_PROBES]
    trials = (_scored(search, index, {replace(term, layer=0): 1.0}, barred) for index, term in probes)
    # Links that are lacking pass for noise of the dynamics, so the sensor's share shows only with them.
    if (first := next(trials, None)) is None or not is_steering(first.dense.fitted):
        return None
    chosen = _chosen(min(chain([first], trials), key=lambda trial: trial.criterion))
    visited = []
    for turn in range(1, _MOST_ROUNDS + 1):
        if not chosen.links.changes[0].nnz:
            return None
        before = search.library.record.network
        search = _on_links(chosen)
        search.settle(report, shapes=False, most=1)
        links = search.library.record.network
        total = search.criterion + link_cost(len(barred), 1) * links.link_count
        log.info("on %s, the criterion is %.1f", links, total)
        visited.append((total, search, chosen))
        coupling = {term: c for term, c in search.hypothesis.drifts[chosen.equation].items() if term.layer is not None}
        if not coupling:
            return None
        # Each round is one step of scoring for the weights, so they may move on after the links have settled.
        is_gaining = turn > 1 and total < visited[-2][0] - CLEAR / 3
        if turn == _MOST_ROUNDS or (same_links(before, links) and not is_gaining):
            break
        chosen = _chosen(_scored(search, chosen.equation, coupling, barred))
    # A round's links are chosen to first order, so it may be worse than the one before.
    _, search, chosen = min(visited, key=lambda found: found[0])
    search.settle(report)
    return Rewired(search.proposed, replace(chosen.links, evidence=_evidence(chosen.selections))), search


def same_links(before: Network, after: Network) -> bool:
    return not (before.linked != after.linked).nnz


def _is_own_curve(term: Term, search: Search, name: str) -> bool:
    own = search.library.bases[name].free_symbols
    return (
        term.layer is None and term.shape is None and term.formula.free_symbols <= own and term.formula.is_polynomial()
    )


def _scored(search: Search, index: int, coupling: Drift, barred: np.ndarray) -> _Scored:
    """Fits a weight for every pair. The criterion is that of the weights and own coefficients that gain their cost."""
    size = len(barred)
    nodes = np.arange(len(barred))
    sources = _sources(size)
    layers = [sparse.csr_array((1.0 * ~(barred | barred[j]), (nodes, j)), (size, size)) for j in sources.T]
    formula = sympy.Add(*(float(c) * term.formula for term, c in coupling.items()))
    present = sum(search.library.record.network.layers.values(), sparse.csr_array((size, size))).toarray()
    weights = {Term(formula, layer): present[nodes, j] for layer, j in enumerate(sources.T)}
    # Weights that the record leaves open wander far, so once links are known, the others are only scored.
    dense = _on_layers(search, layers, index, weights, -np.inf if present.any() else np.inf)
    drift = dense.hypothesis.drifts[index]
    terms = [term for term, c in drift.items() if np.ndim(c)]
    grams = _grams(dense, index, terms)
    own = list(range(len(terms) - len(weights)))
    links = list(range(len(terms) - len(weights), len(terms)))

    def criterion(kept: Sequence[int]) -> float:
        selections = [_selection(gram, kept, links) for gram in grams]
        return sum(s.criterion(s.search([[], range(size - 1)])) for s in selections) + len(kept) * by_node_cost(size)

    while (fewer := min([own, *([j for j in own if j != k] for k in own)], key=criterion)) is not own:
        own = fewer
    least = sum(eliminated(gram, range(len(terms)), [-1]).item() for gram in grams)
    total = dense.fitted.deviance + dense.fitted.persistence * (criterion(own) - least)
    log.info("with a weight for every pair, %s gives a criterion of %.1f", formula, total)
    return _Scored(total if np.isfinite(total) else np.inf, index, coupling, dense, terms, grams, own)


def _chosen(scored: _Scored) -> _Chosen:
    dense = scored.dense
    unshrunk = _grams(dense, scored.equation, scored.terms, is_shrunk=False)
    found, values = _links(scored.grams, unshrunk, scored.own, scored.links)
    kept = {term: c for term, c in dense.hypothesis.drifts[scored.equation].items() if not np.ndim(c)}
    kept |= {scored.terms[k]: column for k, column in zip(scored.own, values.T, strict=True)}
    dense = replace(dense, hypothesis=dense.hypothesis.with_drift(scored.equation, kept))
    selections = [_selection(gram, scored.own, scored.links) for gram in scored.grams]
    return _Chosen(found, scored.equation, scored.coupling, dense, selections)


def _grams(dense: Search, index: int, terms: Sequence[Term], is_shrunk: bool = True) -> np.ndarray:
    """By node, of [terms, the innovation without them], in units of the deviance."""
    fitted = dense.fitted
    drift = dense.hypothesis.drifts[index]
    parameters = {name: replace(p, precision=p.precision * is_shrunk) for name, p in fitted.parameters.items()}
    scores = fitted.masked.scores(fitted.model, parameters, by_node=True)
    columns = [*(scores.names.index(drift_name(index, list(drift).index(term))) for term in terms), -1]
    grams = np.nan_to_num(scores.grams[:, columns][..., columns]) / fitted.persistence
    return restored(grams, np.transpose([drift[term] for term in terms]))


def _selection(gram: np.ndarray, own: Sequence[int], links: Sequence[int]) -> Selection:
    costs = np.full(len(links), link_cost(len(links) + 1, 1))
    return Selection(eliminated(gram, own, [*links, -1]), costs, most=len(links))


def _links(shrunk: np.ndarray, grams: np.ndarray, own: Sequence[int], links: Sequence[int]) -> tuple[Links, np.ndarray]:
    """The links that are chosen under the prior, and the own coefficients (node, term). Both are fitted without it."""
    sources = _sources(len(grams))
    changes, errors = np.zeros((2, len(grams), len(grams)))
    values = np.zeros((len(grams), len(own)))
    gain = 0.0
    ambiguous = 0
    for node, gram in enumerate(grams):
        selection = _selection(shrunk[node], own, links)
        support = selection.search([[], range(len(links))])
        free = [*own, *(links[k] for k in support)]
        inverse = inverse_scaled(gram[np.ix_(free, free)])
        values[node], changes[node, sources[node, support]] = np.split(inverse @ gram[free, -1], [len(own)])
        errors[node, sources[node, support]] = deviations(inverse)[len(own) :]
        gain += selection.gain(support)
        ambiguous += with_rivals(selection.moves(support)[2])
    empty = sparse.csr_array(changes.shape)
    return Links([sparse.csr_array(changes)], [sparse.csr_array(errors)], empty, gain, ambiguous), values


def _evidence(selections: Sequence[Selection]) -> sparse.csr_array:
    """|z| of each link, from the best sources with it and the best without it. Other sources may stand in for it."""
    size = len(selections)
    evidence = np.zeros((size, size))
    sources = _sources(size)
    for (node, selection), k in product(enumerate(selections), range(size - 1)):
        costs = (np.where(np.arange(size - 1) == k, own, _EVEN_ODDS) for own in (0.0, 1e12))
        rivals = [replace(selection, costs=cost) for cost in costs]
        within, without = (rival.criterion(rival.search([[], range(size - 1)])) for rival in rivals)
        evidence[node, sources[node, k]] = np.sqrt(max(without - within, 0))
    return sparse.csr_array(evidence)


def _sources(size: int) -> np.ndarray:
    """(node, layer). Layer k links each node to the k-th next."""
    return (np.arange(size)[:, None] + np.arange(1, size)) % size


def _on_links(chosen: _Chosen) -> Search:
    search = _on_layers(chosen.dense, chosen.links.changes, chosen.equation, chosen.coupling)
    search.adopt(normalised(search.regression(), chosen.links))
    return search


def _on_layers(
    search: Search, layers: Sequence[sparse.csr_array], index: int, couplings: Drift, bar: float = np.inf
) -> Search:
    """The search's own terms and sensor, with these couplings in one equation."""
    record = search.library.record
    library = search.library.on(record.on(Network(named(layers), record.size, record.network.nodes)))
    drifts = [{term: c for term, c in drift.items() if term.layer is None} for drift in search.hypothesis.drifts]
    drifts[index] |= couplings
    others: Parameters = without_law(search.fitted.parameters)
    return search.on(
        library,
        replace(search.hypothesis, drifts=tuple(drifts), is_dense=len(layers) > 1),
        others,
        search.fitted.model.response,
        bar,
    )
