"""The order of a discovery's work where the network is withheld: first links, and then law and links in turn."""

from dataclasses import replace
from typing import NamedTuple

from netlaw._discover.all_pairs import same_links, with_all_pairs
from netlaw._discover.diagnosis import filter_findings
from netlaw._discover.fit import Fit
from netlaw._discover.hidden import may_hide, with_hidden
from netlaw._discover.job import DECISIVE, Found, Job
from netlaw._discover.joint import Rewired, refine_network, rough_network, with_all_kinds
from netlaw._discover.pool import ByNode
from netlaw._discover.search import Search, Stated
from netlaw._discover.terms import CONSTANT
from netlaw._infer.estimation import CLEAR
from netlaw._infer.record import Record
from netlaw._runtime.log import log

_MOST_NETWORKS = 3


class _Rough(NamedTuple):
    """A first network, the record on which it was found, and the search on it."""

    rewired: Rewired
    whole: Record
    search: Search
    on_steps: bool


def without_network(job: Job) -> Found:
    """Links by the likelihood of all pairs where that serves, and otherwise by regression."""
    if job.record.size == 1:
        return job.on_network(None, None)
    # Without links, further coefficients by node would take their place.
    by_node = ByNode(only_constants=True) if job.stated.by_node.allows(CONSTANT) else ByNode(())
    search = job.first_round(job.library, job.record.network, None, replace(job.stated, by_node=by_node))
    if job.stated.hidden:
        return _refined(job, _roughly_linked(job, with_hidden(search, job.report)))
    pairs = with_all_pairs(replace(search, stated=_unweighted(job)), job.barred, job.report)
    if pairs and not filter_findings(pairs[1].fitted):
        return Found(*pairs)
    found = _by_regression(job, search)
    return Found(*pairs) if pairs and found.search and found.search.better(pairs[1]) is pairs[1] else found


def _unweighted(job: Job) -> Stated:
    """Where weights are being found, a coupling's coefficient cannot differ by node too."""
    return replace(job.stated, by_node=replace(job.stated.by_node, couplings=False))


def _by_regression(job: Job, search: Search) -> Found:
    """A node's memory may be its inputs' or a hidden variable's. The one that gains more is followed first."""
    unweighted = replace(search, stated=_unweighted(job))
    linked = _with_differing_nodes(job, unweighted, _roughly_linked(job, unweighted))
    deeper = with_hidden(replace(search), job.report) if job.hides_first(search) and may_hide(linked.search) else search
    if not deeper.hidden or deeper.better(linked.search) is linked.search:
        return _refined(job, linked)
    found = _refined(job, _roughly_linked(job, deeper))
    if found.search is None or job.stated.is_late or not filter_findings(found.search.fitted):
        return found
    # Links are not worth refining without the hidden variable where that leaves them so far behind.
    if linked.search.gain_a_sample(deeper) > DECISIVE:
        return found
    plain = _refined(job, linked)
    return plain if plain.search is None or found.search.better(plain.search) is plain.search else found


def _with_differing_nodes(job: Job, search: Search, alike: _Rough) -> _Rough:
    """Links beside coefficients by node, if those alone fit better than the links of nodes that are alike.

    A coupling that ignores its source makes nodes differ too, so there the two are compared with their links.
    """
    differing = replace(search)
    if not (differing.improve() and differing.hypothesis.has_private_terms):
        return alike
    log.info("coefficients by node gain %.3f a sample over links", alike.search.gain_a_sample(differing))
    if alike.search.better(differing) is differing:
        return _roughly_linked(job, differing)
    if all(term.has_source for drift in alike.search.hypothesis.drifts for term in drift if term.layer is not None):
        return alike
    linked = _roughly_linked(job, differing)
    return linked if alike.search.better(linked.search) is linked.search else alike


def _roughly_linked(job: Job, search: Search) -> _Rough:
    """On the record's own steps if the sensor is sharp, and otherwise on the filter's states."""
    on_steps = search.is_sharp() and not search.hypothesis.has_private_terms
    if on_steps:
        fit = job.regression(search, None)
        whole = job.whole(job.record.network)
        fit.reweight()
        fit.refit()
    else:
        fit, whole = _filtered(job, search)
    rewired = rough_network(fit, whole, job.barred, job.report)
    linked = replace(search)
    if rewired.links is not None:
        linked.adopt(rewired.fit, on_steps)
    return _Rough(rewired, whole, linked, on_steps)


def _refined(job: Job, rough: _Rough) -> Found:
    """The law is settled by the filter, and links are sought on its states, until they stay the same."""
    rewired = rough.rewired
    search = rough.search
    if not rewired.fit.has_private_terms:
        rewired = with_all_kinds(rewired, rough.whole, job.barred, job.report)
        log.info("the search for links gives %s", rewired.fit.design.record.network)
        if rewired.links is not None:
            search.adopt(rewired.fit, rough.on_steps)
    if rewired.links is None:
        return job.on_network(rewired, None)
    for turn in range(_MOST_NETWORKS * (1 + search.hidden)):
        search.settle(job.report, shapes=False, most=2)
        # Unless the record clearly shows finer steps, the links that its own steps gave need no second search.
        if rough.on_steps and not turn and search.is_sharp() and search.euler_lead > -CLEAR:
            job.extend(search)
            if search.is_regression():
                return Found(rewired, None)
            if search.euler_lead > -CLEAR:
                break
        if search.stated.is_late:
            break
        before = rewired.fit.design.record.network
        # A hidden variable leaves links faint, and nodes that lack some would seem to differ.
        again = refine_network(*_filtered(job, search), job.barred, job.report, is_alike=bool(search.hidden))
        log.info("the search for links gives %s", again.fit.design.record.network)
        if again.links is None:
            break
        rewired = again
        search.adopt(rewired.fit)
        if same_links(before, rewired.fit.design.record.network):
            break
    search.stated = _unweighted(job)
    job.extend(search)
    search.settle(job.report)
    return Found(replace(rewired, fit=search.proposed), search)


def _filtered(job: Job, search: Search) -> tuple[Fit, Record]:
    """The search's law as a regression on the filter's states of the excerpt, and those of the whole record."""
    fit = search.regression(job.record)
    whole = job.whole(job.record.network)
    fit.design = replace(fit.design, by_node=job.stated.by_node.allows(CONSTANT))
    return fit, (fit if whole is job.record else search.regression(whole)).design.record
