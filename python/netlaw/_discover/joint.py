"""Alternates between the links given the law and the law given the links."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy import sparse
from scipy.stats import chi2

from netlaw._discover.fit import Fit
from netlaw._discover.kinds import split_kinds, with_alike_kinds_merged, with_layers
from netlaw._discover.links import Links, LinkSearch, faint_rebate, link_cost
from netlaw._discover.pairs import Coupling, couplings_of
from netlaw._discover.probes import named, probes_for, unlike_probes, with_new_layer
from netlaw._engine.derivative import derivative
from netlaw._infer.record import Record
from netlaw._infer.selection import persistence_factor
from netlaw._model.formula import rounded
from netlaw._model.network import count_links
from netlaw._runtime.log import log

# While links are wrong, a law would grow terms to make up for them. So, round by round, a term
# must gain this share of what all links gain.
_ROUGH = (1e-2, 1e-2)
_FINE = (1e-3, 1e-4, 1e-5, 0.0)
_MOST_ROUNDS = 8
_ROUGH_SAMPLES = 300_000
_AUDITED = 4e10  # The most pair-steps that checking a given network may take.


@dataclass(frozen=True)
class Rewired:
    """A fit on the network that the record supports, and the last search for its links."""

    fit: Fit
    links: Links | None
    hidden_links: bool = False  # Whether nodes drive each other though the law has no coupling.
    audited: bool = True  # Whether a given network could be checked.


def rough_network(fit: Fit, whole: Record, barred: np.ndarray, report: Callable[[float], None]) -> Rewired:
    """Links of one kind, from a fit without coupling on an excerpt of the whole record."""
    probed = with_new_layer(fit, whole, barred, probes_for(fit), 4, 0.0) if (~barred).sum() > 1 else None
    if probed is None:
        return Rewired(fit, None)
    return _alternate(probed, whole, None, barred, report, _ROUGH, formulas=False)


def with_all_kinds(found: Rewired, whole: Record, barred: np.ndarray, report: Callable[[float], None]) -> Rewired:
    """From a rough network."""
    if found.links is not None and found.fit.is_doubted:
        _law_round(found.fit, _ROUGH[0], found.links.gain)
        found = _alternate(found.fit, whole, None, barred, report, _ROUGH[:1])
    # A kind of link that looks nothing like the first is not among the links found so far.
    if found.links is not None:
        least = max(link_cost(whole.size, 2), 0.02 * found.links.gain / whole.size)
        if probed := with_new_layer(found.fit, whole, barred, unlike_probes(found.fit), 2, least):
            found = _alternate(probed, whole, None, barred, report, _ROUGH)
    for attempt in range(2):
        one_kind = found.links is not None and len(found.fit.design.record.network.layers) == 1
        if one_kind and (kinds := split_kinds(found.fit)):
            fit = found.fit.on_layers(named(kinds[0]), kinds[1])
            _law_round(fit, _FINE[1], found.links.gain)  # type: ignore[union-attr]
            found = _alternate(fit, whole, None, barred, report, _FINE[2:])
        elif attempt == 0 and found.links is not None:
            found = _alternate(found.fit, whole, None, barred, report, _FINE)
            if plain := _with_equal_weights(found.fit):
                found = _alternate(plain, whole, None, barred, report, _FINE[-1:])
        else:
            break
    return found


def refine_network(
    fit: Fit, whole: Record, barred: np.ndarray, report: Callable[[float], None], is_alike: bool
) -> Rewired:
    """From a fit on links that were found before. If nodes are alike, their own terms are not doubted."""
    return _alternate(fit, whole, None, barred, report, _FINE[-1:], is_alike)


def _with_equal_weights(fit: Fit) -> Fit | None:
    """The law chosen anew on the same links at one size, without self-links, if that fits better.

    Weights and self-links can make up for a coupling's missing term of the target, which then never shows.
    """
    layers = fit.design.record.network.layers
    plain = {name: sparse.csr_array(sparse.tril(m, -1) + sparse.triu(m, 1)).sign() for name, m in layers.items()}
    if not any((plain[name] != matrix).nnz for name, matrix in layers.items()):
        return None
    trial = fit.on_layers(plain, fit.equations)
    trial.refit()
    trial.select()
    before, after = (
        sum(np.log(np.sum(e.weights * e.residuals**2) + 1e-300) for e in f.equations) for f in (fit, trial)
    )
    return trial if after < before else None


def audit_network(
    fit: Fit, whole: Callable[[], Record], barred: np.ndarray, report: Callable[[float], None]
) -> Rewired:
    """Repairs a given network if the residuals point at particular pairs, and at few enough of them."""
    record = fit.design.record
    couplings = [g for g in couplings_of(fit.equations, len(record.network.layers)) if g]
    pairs = fit.pairs()
    nodes = np.flatnonzero(~barred)
    effort = record.size**2 * len(record.steps) * (1 if all(map(pairs.is_separable, couplings)) else 100)
    # With hardly more steps than candidates, any node's residuals can be explained by some of them.
    short = len(record.steps) < 4 * min(record.size, 50)
    if len(nodes) < 2 or effort > _AUDITED or short or record.fitted:
        return Rewired(fit, None, audited=False)
    probes = couplings or [{index: term.formula} for index, term in probes_for(fit) if term.complexity <= 2]
    strongest = max(
        (
            np.abs(pairs.screen(g, nodes)[:, nodes] * (bool(couplings) | (nodes != nodes[:, None]))).max()
            for g in probes
        ),
        default=0,
    )
    if strongest**2 < link_cost(record.size, max(1, len(probes))):
        return Rewired(fit, None)
    if not couplings:
        return Rewired(fit, None, hidden_links=True)
    given = list(record.network.layers.values())
    found = _alternate(replace(fit), whole(), given, barred, report, [0.0])
    changed = 0 if found.links is None else count_links(found.links.changes)
    return found if changed else Rewired(fit, None)


def _alternate(
    fit: Fit,
    whole: Record,
    given: Sequence[sparse.csr_array] | None,
    barred: np.ndarray,
    report: Callable[[float], None],
    tolerances: Sequence[float],
    is_alike: bool = False,
    formulas: bool = True,
) -> Rewired:
    """Ends when the tolerances run out, or, if the last is 0, when neither links nor terms change."""
    links = None
    pending = list(tolerances)
    for turn in range(_MOST_ROUNDS):
        fit = fit if given else with_alike_kinds_merged(fit)
        network = fit.design.record.network
        couplings = couplings_of(fit.equations, len(network.layers))
        if not any(couplings):
            return Rewired(replace(fit, design=replace(fit.design, tolerance=0.0, most=None)), None)
        base = given or [sparse.csr_array(matrix.shape) for matrix in network.layers.values()]
        present = [matrix - start for matrix, start in zip(network.layers.values(), base, strict=True)]
        doubt = 2 * fit.design.tolerance / max(1, count_links(present))
        if not (given or doubt) and links is not None:
            doubt = -faint_rebate(links)
        pairs = fit.on(whole.on(network)).pairs()
        search = LinkSearch(pairs, couplings, present, barred, fit.design.threads, doubt, is_alike)
        links = search.links(_private(fit), _movable(fit, given is None))
        del search, pairs
        if given:
            layers = [_repaired(*parts) for parts in zip(given, links.changes, links.errors, strict=True)]
            fit = fit.on_layers(dict(zip(network.layers, layers, strict=True)), fit.equations)
        else:
            fit = normalised(fit, links)
        fit.refit()
        # Among many links, some are always at the edge of detection, and come and go.
        now = fit.design.record.network.layers.values()
        moved = sum(((old != 0) != (new != 0)).nnz for old, new in zip(network.layers.values(), now, strict=False))
        count = count_links(now)
        steady = moved <= 0.05 * max(count - 200, 0) and (count > 200 or doubt <= 0 or not moved)
        before = fit.outline
        # Regression would take coefficients that differ by node for lacking terms, so those laws are the filter's.
        if fit.has_private_terms or fit.design.is_late:
            break
        while True:
            _law_round(fit, pending.pop(0) if pending else 0.0, links.gain, formulas)
            if fit.outline != before or not pending:
                break
            del pending[:-1]
        log.info("on %d links, the drifts are %s", count, [rounded(e.drift) for e in fit.equations])
        report(1 - 0.6 ** (turn + 1))
        if not pending and (
            tolerances[-1] or (steady and (turn or given or not faint_rebate(links)) and fit.outline == before)
        ):
            break
    return Rewired(fit, links)


def _law_round(fit: Fit, share: float, gain: float, formulas: bool = True) -> None:
    """A term must gain this share of the links' chi-square, as that counts in a likelihood of unknown variance."""
    equation = fit.equations[0]
    step, summed = equation.long_run_variance(fit.design.batch)
    samples = equation.samples / persistence_factor(summed / step)
    tolerance = share * samples * float(np.log1p(gain / samples))
    if tolerance <= 10:
        tolerance = 0.0
    fit.design = replace(fit.design, tolerance=tolerance, most=_ROUGH_SAMPLES if tolerance else None)
    fit.round(False, formulas)


def _private(fit: Fit) -> list[int]:
    """The columns that each node fits for itself: terms, numbered through all equations, and then constants."""
    terms = [(e.index, term) for e in fit.equations for term in e.terms]
    constants = [len(terms) + e.index for e in fit.equations if e.constants is not None]
    own = [k for k, (_, term) in enumerate(terms) if term.layer is None]
    return [k for k in own if terms[k] in fit.differing or fit.has_private_terms] + constants


def _movable(fit: Fit, free_scale: bool) -> list[int]:
    """The law's terms, numbered through all equations. Free weights take over the scale of each layer's largest."""
    terms = [(c, term) for e in fit.equations for c, term in zip(e.coefficients, e.terms, strict=True)]
    largest = {}
    for k in sorted(range(len(terms)), key=lambda k: abs(terms[k][0]) * fit.library.values(terms[k][1].formula).std()):
        largest[terms[k][1].layer] = k
    return [
        k
        for k, (_, term) in enumerate(terms)
        if not (free_scale and term.layer is not None and largest[term.layer] == k)
    ]


def normalised(fit: Fit, links: Links) -> Fit:
    """Weights and coupling share a scale: the mean absolute weight is made 1, and the coupling rise with its source."""
    layers = []
    scales = []
    couplings = couplings_of(fit.equations, len(links.changes))
    for weights, errors, coupling in zip(links.changes, links.errors, couplings, strict=True):
        scale = np.abs(weights.data).mean() * _effect(fit, coupling) if weights.nnz else 1.0
        layers.append(weights / scale)
        if weights.nnz > 3:
            sizes = np.abs(weights.data)
            precisions = errors.data**-2
            common = sizes @ precisions / precisions.sum()
            if (sizes - common) ** 2 @ precisions < chi2.isf(1e-4, weights.nnz - 1):
                layers[-1] = layers[-1].sign()
                scale = np.copysign(common, scale)
        scales.append(scale)
    # A layer that has lost its links or its coupling is dropped, unless it is the last.
    driving = {term.layer for e in fit.equations for term in e.terms}
    kept = [k for k, matrix in enumerate(layers) if matrix.nnz and k in driving] or [0]
    return with_layers(fit, {k: layers[k] for k in kept}, np.array(scales))


def _effect(fit: Fit, coupling: Coupling) -> float:
    """1 or -1: the sign of the coupling's mean slope in its source. Its strongest part decides."""
    pulls = [0.0]
    for formula in coupling.values():
        for name, values in zip(fit.library.record.fields, fit.library.ends()[1].T, strict=True):
            source = sympy.Symbol(f"{name}_j")
            slope = derivative(formula, source)
            if formula.has(sympy.sin, sympy.cos):
                # A wave's slope is zero on average over a turn, so it is taken where the ends agree.
                slope = slope.xreplace({source: sympy.Symbol(name)})
            pulls.append(np.nanmean(fit.library.values(slope)) * values.std())
    return float(np.copysign(1, max(pulls, key=abs)))


def _repaired(given: sparse.csr_array, changes: sparse.csr_array, errors: sparse.csr_array) -> sparse.csr_array:
    """A changed weight that agrees with zero, or with the one weight that all given links have, becomes that."""
    if not changes.nnz:
        return given
    old = given[changes.tocoo().coords]
    weights = old + changes.data
    for plain in (*(np.unique(given.data) if np.ptp(given.data) == 0 else ()), 0.0):
        weights[(np.abs(weights - plain) < 4 * errors.data) & (old != plain)] = plain
    repaired = given + sparse.csr_array((weights - old, changes.indices, changes.indptr), shape=given.shape)
    repaired.eliminate_zeros()
    return repaired
