"""The order of a discovery's work: the law, then the network, and the law again where that changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from netlaw._discover.all_pairs import same_links, with_all_pairs
from netlaw._discover.delay import Delay, scanned
from netlaw._discover.design import Design
from netlaw._discover.diagnosis import filter_findings, findings
from netlaw._discover.equation import ROUNDING
from netlaw._discover.excerpts import check_fittable, excerpt, for_regression, subnetwork_excerpt
from netlaw._discover.fit import Fit, first_fit
from netlaw._discover.hidden import may_hide, with_hidden
from netlaw._discover.joint import Rewired, audit_network, find_network, refine_network
from netlaw._discover.library import Library
from netlaw._discover.pool import ByNode
from netlaw._discover.search import Search, Stated
from netlaw._discover.splines import is_differentiable, with_slopes
from netlaw._discover.terms import CONSTANT, Term
from netlaw._infer.estimation import SOLVER_ERROR
from netlaw._infer.glitches import suspects
from netlaw._infer.judging import unjudged_nodes
from netlaw._infer.record import Record
from netlaw._infer.scoring import log
from netlaw._model.network import Network
from netlaw._model.series import Series

# The node-steps on which regression chooses terms, the filter does at first and at last, and links are repaired.
_SEARCHED, _TRIED, _FILTERED, _REPAIRED = 1_200_000, 40_000, 250_000, 20_000_000
_MOST_NETWORKS = 3
_DECISIVE = 0.2  # A gain in deviance, for each sample, that no further terms would make up.
_FEW_TERMS = 6  # So many candidates can all be fitted at once, which no coarse step misleads.


class Found(NamedTuple):
    rewired: Rewired
    search: Search | None  # None where regression is exact.
    delay: Delay | None = None


class Job:
    def __init__(
        self,
        series: Series,
        given: Network | None,
        stated: Stated,
        terms: Any,
        extra_terms: Any,
        threads: int,
        report: Callable[[float], None],
        pasts: Mapping[str, str] | None = None,
    ) -> None:
        self.threads, self.report = threads, report
        self._series, self._stated = series, stated
        self._others = given, stated, terms, extra_terms, threads, report
        self._weight = max(1, len(series.variables) ** 2 // 8)  # A node's covariance makes the filter that much slower.
        if given is None:
            self.record = excerpt(series, Network({}, series.size, series.nodes), _SEARCHED)
        else:
            self.record = subnetwork_excerpt(series, given, _SEARCHED)
        check_fittable(self.record)
        cleaned = self._cleaned(self.record)[0]
        self.library = Library(cleaned, terms, extra_terms, pasts)
        self.unjudged = unjudged_nodes(np.concatenate(list(self.record.states[: len(series.variables)]), 1))
        # A phase without links of its own is a straight line, and a source like any other.
        self.unjudged = {node: reason for node, reason in self.unjudged.items() if reason != "a straight line"}
        self.unjudged |= dict.fromkeys(cleaned.unrecorded, "hardly recorded")
        self._barred = np.isin(np.arange(self.record.size), list(self.unjudged))

    def on_network(self, found: Rewired | None, proposals: Sequence[Sequence[Term]] | None) -> Found:
        """The law on the given network, which is then checked, or on one that was found."""
        network = self.record.network if found is None else found.fit.design.record.network
        library = self.library if found is None else found.fit.library
        search = self._first_round(library, network, proposals, self._stated)
        # Coefficients by node have had their turn. Where they leave much, links may be missing.
        if (
            search.is_stepwise()
            and not (search.is_regression() or self._stated.hidden)
            and filter_findings(search.fitted)
        ):
            repaired = self._by_regression(search, found, proposals)
            if _explains(repaired):
                return Found(repaired, None)
        search = self._among_terms(search)
        if found is None and (delayed := self._with_delay(search)):
            return delayed
        search = self._among_formulas(search)
        if search.is_regression():
            return Found(self._by_regression(search, found, proposals), None)
        if found is not None:
            return Found(replace(found, fit=search.proposed), search)
        return Found(self._audited(search), search)

    def without_network(self) -> Found:
        """Links by the likelihood of all pairs where that serves, and otherwise by regression on steps."""
        if self.record.size == 1:
            return self.on_network(None, None)
        # Without links, coefficients by node would take their place.
        alike = replace(self._stated, by_node=ByNode(()))
        search = self._first_round(self.library, self.record.network, None, alike)
        pairs = (
            None
            if alike.hidden
            else with_all_pairs(replace(search, stated=self._unweighted), self._barred, self.report)
        )
        if pairs and not filter_findings(pairs[1].fitted):
            return Found(*pairs)
        found = self._by_steps(search)
        return Found(*pairs) if pairs and found.search and found.search.better(pairs[1]) is pairs[1] else found

    @property
    def _unweighted(self) -> Stated:
        """Where weights are being found, a coupling's coefficient cannot differ by node too."""
        return replace(self._stated, by_node=replace(self._stated.by_node, couplings=False))

    def _by_steps(self, search: Search) -> Found:
        """A node's memory may be its inputs' or a hidden variable's, so links are sought with and without one."""
        deeper = with_hidden(replace(search), self.report) if self._hides_first(search) else search
        if not deeper.hidden:
            return self._with_links(search)
        found = self._with_links(deeper)
        if self._stated.hidden or self._stated.is_late or found.search is None:
            return found
        if not filter_findings(found.search.fitted):
            # The links may do all that the hidden variable did.
            network = found.rewired.fit.design.record.network
            rival = self._first_round(self.library.on(self.library.record.on(network)), network, None, self._stated)
            if may_hide(rival):
                return found
        plain = self._with_links(search)
        return plain if plain.search is None or found.search.better(plain.search) is plain.search else found

    def _by_regression(
        self, search: Search, found: Rewired | None, proposals: Sequence[Sequence[Term]] | None
    ) -> Rewired:
        fit = self._regression(search, proposals)
        fit.settle(proposals is None, self.report)
        if found is not None:
            return replace(found, fit=fit)
        return audit_network(fit, lambda: self._whole(self.record.network, _REPAIRED), self._barred, self.report)

    def _audited(self, search: Search) -> Rewired:
        """The search goes on with a repaired network, if the likelihood bears that out."""
        if search.fitted.exact.all():
            return Rewired(search.proposed, None)

        def whole() -> Record:
            return search.regression(self._whole(self.record.network, _REPAIRED)).design.record

        audit = audit_network(search.regression(), whole, self._barred, self.report)
        if audit.links is not None and search.gains_from(audit.fit):
            search.settle(self.report)
        else:
            audit = replace(audit, links=None)
        return replace(audit, fit=search.proposed)

    def _with_delay(self, search: Search) -> Found | None:
        """If the links act with one, and a search with it does better on the same samples."""
        delay = None if search.fitted.exact.all() else scanned(search.regression(), self._series)
        if delay is None:
            return None
        job = Job(delay.extended(self._series), *self._others, delay.pasts)
        other = job._among_terms(job._first_round(job.library, job.record.network, None, self._stated))
        rival = replace(search)
        rival.extend(replace(search.fitted.whole.record, clamped=other.fitted.whole.record.clamped))
        if rival.better(other) is rival:
            return None
        other = job._among_formulas(other)
        delay = delay.judged(other)
        return Found(job._audited(other), other, delay) if delay else None

    def _with_links(self, search: Search) -> Found:
        """Links are sought on the filter's states, which are then filtered anew with those links."""
        # A hidden variable leaves links faint, and nodes that lack some would seem to differ.
        search.stated = search.stated if search.hidden else self._unweighted
        whole, found = self._whole(self.record.network), None
        self._extend(search)
        was_regressed = False
        for attempt in range(1, _MOST_NETWORKS * (1 + search.hidden) + 1):
            is_regression = search.is_regression() if was_regressed else search.is_stepwise()
            was_regressed |= is_regression
            if is_regression:
                fit, longest = self._regression(search, found and [e.terms for e in found.fit.equations]), whole
                fit.reweight()
                fit.refit()
            else:
                fit = search.regression(self.record)
                fit.design = replace(fit.design, by_node=self._stated.by_node.allows(CONSTANT))
                is_whole = whole is self.record
                longest = (fit if is_whole else search.regression(whole)).design.record
            before = found and found.fit.design.record.network
            if found:
                is_alike = search.stated.by_node.stated == () and bool(search.hidden)
                found = refine_network(fit, longest, self._barred, self.report, is_alike)
            else:
                found = find_network(fit, longest, self._barred, self.report)
            log.info("the search for links gives %s", found.fit.design.record.network)
            if found.links is None and search.hidden:
                break
            if found.links is None:
                return self.on_network(found, None)
            if is_regression and _explains(found):
                return Found(found, None)
            search.adopt(found.fit)
            # Euler steps may show only now that the links are there.
            if search.is_stepwise() and not was_regressed and attempt < _MOST_NETWORKS:
                continue
            search.settle(self.report, shapes=not search.hidden)
            if is_regression and search.is_regression():
                return Found(found, None)
            if before and same_links(before, found.fit.design.record.network) and not search.is_regression():
                break
        assert found is not None
        if search.hidden:
            search.stated = self._unweighted
            search.settle(self.report)
        return Found(replace(found, fit=search.proposed), search)

    def _hides_first(self, search: Search) -> bool:
        """One variable cannot oscillate, so there a hidden one is likelier than further terms."""
        return (len(self.record.variables) == 1 or bool(self._stated.hidden)) and may_hide(search)

    def _among_terms(self, search: Search) -> Search:
        """Settles among the library's terms, on a part of the record."""
        search.try_slopes()
        deeper = with_hidden(replace(search), self.report) if self._hides_first(search) else search
        if deeper.hidden and (self._stated.hidden or search.gain_a_sample(deeper) > _DECISIVE):
            return deeper
        search.settle(self.report, shapes=False, most=3)
        return search.better(deeper) if deeper.hidden else search

    def _among_formulas(self, search: Search) -> Search:
        """Settles on all that the filter is run on, with as many hidden variables as that shows."""
        self._extend(search)
        while not search.is_regression():
            search.settle(self.report)
            if (deeper := with_hidden(search, self.report, self._part)) is search:
                break
            search = deeper
        return search

    def _part(self, record: Record) -> Record:
        return record.thinned(_TRIED // self._weight)

    def _first_round(
        self, library: Library, network: Network, proposals: Sequence[Sequence[Term]] | None, stated: Stated
    ) -> Search:
        record = self._part(self.record.on(network))
        cleaned, glitches = self._cleaned(record)
        design = Design(cleaned, self.threads, by_node=stated.by_node.allows(CONSTANT), most_terms=10)
        if proposals is None and not library.open and len(library.terms) <= _FEW_TERMS:
            proposals = [library.terms_for(name) for name in record.variables]
        first = first_fit(design, library, proposals)
        search = Search.start(first, record, glitches, stated)
        if is_differentiable(record) and not search.fitted.exact.all():
            slopes = replace(design.on(with_slopes(for_regression(record))[0]), solver_error=SOLVER_ERROR)
            search = search.better(
                Search.start(first_fit(slopes, library, proposals), record, glitches & False, stated)
            )
        search.settle(self.report, shapes=False, most=1)
        search.look_for_glitches()
        return search

    def _extend(self, search: Search) -> None:
        """Takes the search to all that the filter is run on."""
        tried = search.fitted.whole.record
        record = self.record.on(tried.network).thinned(
            _FILTERED // self._weight // (1 + search.hidden * bool(search.library.has_responses))
        )
        if record.states.shape != tried.states.shape:
            search.extend(record)

    def _regression(self, search: Search, proposals: Sequence[Sequence[Term]] | None) -> Fit:
        """A start on the record's own steps, and on more of them."""
        record = self.record.on(search.fitted.whole.record.network)
        design = Design(record, self.threads, by_node=self._stated.by_node.allows(CONSTANT))
        return first_fit(design, search.library, proposals)

    def _cleaned(self, record: Record) -> tuple[Record, np.ndarray]:
        """For a first regression: without the samples that look like glitches, which are returned too."""
        glitches = suspects(record) & self._stated.allows_glitches
        return for_regression(record.without(glitches)), glitches

    def _whole(self, network: Network, most: int = 2**62) -> Record:
        if self.record.states.shape[2] == sum(map(len, self._series.runs)):
            return self.record
        return excerpt(self._series, network, most)


def _explains(rewired: Rewired) -> bool:
    """Whether a regression leaves nothing, with links between nodes. Self-links may stand for nodes that differ."""
    changes = [] if rewired.links is None else rewired.links.changes
    loops = sum(np.count_nonzero(matrix.diagonal()) for matrix in changes)
    design, equations = rewired.fit.design, rewired.fit.equations
    noisy = [equation for equation in equations if equation.leaves(design) > 10 * ROUNDING]
    return bool(sum(matrix.nnz for matrix in changes) >= 2 * loops) and not findings(design, noisy)
