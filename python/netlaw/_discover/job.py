"""The order of a discovery's work on a network: the law, the network's check, and the law again if that changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from netlaw._discover.delay import Delay, scanned
from netlaw._discover.design import Design
from netlaw._discover.diagnosis import filter_findings, findings
from netlaw._discover.equation import ROUNDING
from netlaw._discover.excerpts import check_fittable, excerpt, for_regression, subnetwork_excerpt
from netlaw._discover.fit import Fit, first_fit
from netlaw._discover.hidden import may_hide, with_hidden
from netlaw._discover.joint import Rewired, audit_network
from netlaw._discover.library import Library
from netlaw._discover.search import Search, Stated
from netlaw._discover.splines import is_differentiable, with_slopes
from netlaw._discover.terms import CONSTANT, Term
from netlaw._infer.estimation import CLEAR, SOLVER_ERROR
from netlaw._infer.glitches import suspects
from netlaw._infer.judging import unjudged_nodes
from netlaw._infer.record import Record
from netlaw._model.network import Network, count_links
from netlaw._model.series import Series

# The node-steps on which regression chooses terms, the filter does at first and at last, and links are repaired.
_SEARCHED = 1_200_000
_TRIED = 40_000
_FILTERED = 250_000
_REPAIRED = 20_000_000
DECISIVE = 0.2  # A gain in deviance, for each sample, that no further terms would make up.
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
        self.threads = threads
        self.report = report
        self._series = series
        self.stated = stated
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
        self.barred = np.isin(np.arange(self.record.size), list(self.unjudged))

    def on_network(self, found: Rewired | None, proposals: Sequence[Sequence[Term]] | None) -> Found:
        """The law on the given network, which is then checked, or on one that was found."""
        network = self.record.network if found is None else found.fit.design.record.network
        library = self.library if found is None else found.fit.library
        search = self.first_round(library, network, proposals, self.stated)
        if search.is_sharp() and search.hypothesis.has_private_terms:
            search.settle(self.report, shapes=False, most=3)
        # Where coefficients by node leave much, links or a formula may be missing.
        is_open = not search.hypothesis.has_private_terms or filter_findings(search.fitted)
        regressed = None
        if search.is_stepwise() and search.euler_lead > CLEAR and is_open and not self.stated.hidden:
            regressed = self._by_regression(search, found, proposals)
            if found is None and regressed.links:
                is_enough = self._needs_repair(search, regressed)
            else:
                search, is_enough = self._beside(search, regressed)
            if is_enough:
                return (found is None and self._with_delay(search)) or Found(regressed, None)
        search = self._among_terms(search)
        if found is None and (delayed := self._with_delay(search)):
            return delayed
        search = self._among_formulas(search)
        if search.is_regression():
            return Found(regressed or self._by_regression(search, found, proposals), None)
        if found is not None:
            return Found(replace(found, fit=search.proposed), search)
        return Found(self._audited(search), search)

    def _by_regression(
        self, search: Search, found: Rewired | None, proposals: Sequence[Sequence[Term]] | None
    ) -> Rewired:
        fit = self.regression(search, proposals)
        fit.settle(proposals is None, self.report)
        if found is not None:
            return replace(found, fit=fit)
        return audit_network(fit, lambda: self.whole(self.record.network, _REPAIRED), self.barred, self.report)

    def _needs_repair(self, search: Search, regressed: Rewired) -> bool:
        """Coefficients by node have their turn first. Links may be wrong where those leave much, or fit far worse."""
        trial = replace(search)
        search.settle(self.report, shapes=False, most=1)
        if not explains(regressed):
            return False
        if filter_findings(search.fitted):
            return True
        trial.adopt(regressed.fit, on_steps=True)
        return search.is_rewired_by(trial)

    def _beside(self, search: Search, regressed: Rewired) -> tuple[Search, bool]:
        """The search from the regression's law if that is better, and whether the filter has nothing to add to it."""
        trial = replace(search)
        trial.adopt(regressed.fit, on_steps=True)
        trial.settle(self.report, shapes=False, most=1)
        if not (trial.is_regression() and explains(regressed)):
            return search.better(trial), False
        longer = replace(trial)
        self.extend(longer)
        return trial, longer.is_regression()

    def _audited(self, search: Search) -> Rewired:
        """The search goes on with a repaired network, if the likelihood bears that out."""
        if search.fitted.exact.all():
            return Rewired(search.proposed, None)

        def whole() -> Record:
            return search.regression(self.whole(self.record.network, _REPAIRED)).design.record

        audit = audit_network(search.regression(), whole, self.barred, self.report)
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
        other = job._among_terms(job.first_round(job.library, job.record.network, None, self.stated))
        rival = replace(search)
        rival.extend(replace(search.fitted.whole.record, clamped=other.fitted.whole.record.clamped))
        if rival.better(other) is rival:
            return None
        other = job._among_formulas(other)
        delay = delay.judged(other)
        return Found(job._audited(other), other, delay) if delay else None

    def hides_first(self, search: Search) -> bool:
        """One variable cannot oscillate, so there a hidden one is likelier than further terms."""
        return (len(self.record.variables) == 1 or bool(self.stated.hidden)) and may_hide(search)

    def _among_terms(self, search: Search) -> Search:
        """Settles among the library's terms, on a part of the record."""
        search.try_slopes()
        deeper = with_hidden(replace(search), self.report) if self.hides_first(search) else search
        if deeper.hidden and (self.stated.hidden or search.gain_a_sample(deeper) > DECISIVE):
            return deeper
        search.settle(self.report, shapes=False, most=3)
        return search.better(deeper) if deeper.hidden else search

    def _among_formulas(self, search: Search) -> Search:
        """Settles on all that the filter is run on, with as many hidden variables as that shows."""
        self.extend(search)
        while not search.is_regression():
            search.settle(self.report)
            if (deeper := with_hidden(search, self.report, self._part)) is search:
                break
            search = deeper
        return search

    def _part(self, record: Record) -> Record:
        return record.thinned(_TRIED // self._weight)

    def first_round(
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

    def extend(self, search: Search) -> None:
        """Takes the search to all that the filter is run on."""
        tried = search.fitted.whole.record
        record = self.record.on(tried.network).thinned(
            _FILTERED // self._weight // (1 + search.hidden * bool(search.library.has_responses))
        )
        if record.states.shape != tried.states.shape:
            search.extend(record)

    def regression(self, search: Search, proposals: Sequence[Sequence[Term]] | None) -> Fit:
        """A start on the record's own steps, and on more of them."""
        record = self.record.on(search.fitted.whole.record.network)
        design = Design(
            record, self.threads, by_node=self.stated.by_node.allows(CONSTANT), deadline=self.stated.deadline
        )
        return first_fit(design, search.library, proposals)

    def _cleaned(self, record: Record) -> tuple[Record, np.ndarray]:
        """For a first regression: without the samples that look like glitches, which are returned too."""
        glitches = suspects(record) & self.stated.allows_glitches
        return for_regression(record.without(glitches)), glitches

    def whole(self, network: Network, most: int = 2**62) -> Record:
        if self.record.states.shape[2] == self._series.samples:
            return self.record
        return excerpt(self._series, network, most)


def explains(rewired: Rewired) -> bool:
    """Whether a regression leaves nothing, with links between nodes. Self-links may stand for nodes that differ."""
    changes = [] if rewired.links is None else rewired.links.changes
    loops = sum(np.count_nonzero(matrix.diagonal()) for matrix in changes)
    design = rewired.fit.design
    equations = rewired.fit.equations
    noisy = [equation for equation in equations if equation.leaves(design) > 10 * ROUNDING]
    return bool(count_links(changes) >= 2 * loops) and not findings(design, noisy)
