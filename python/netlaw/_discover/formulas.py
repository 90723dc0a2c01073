"""The search for a drift beyond the library: a beam of sums of terms, grown a shape at a time on a surrogate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from netlaw._discover.choose import choose
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.expressions import Candidate, Expressions
from netlaw._discover.grammar import Grammar, Site
from netlaw._discover.library import Library
from netlaw._discover.moments import Request, gather
from netlaw._discover.screening import Argument, screened
from netlaw._discover.shapes import columns_with_constants, fit_constants
from netlaw._discover.surrogate import GATHERED, Surrogate, surrogate_of
from netlaw._discover.terms import CONSTANT, Drift, Shape, Term, shapes_of
from netlaw._infer.grams import eliminated
from netlaw._infer.selection import by_node_cost
from netlaw._runtime.log import log

_SCREENED_ROWS = 400
_SETTLED, _VARIED = 14, 6  # Of all screened sums, and of those that vary a shape.
_BEAM = 3
_DEPTH = 4
_CONFIRMED = 5
_PAIRED = 3
_MARGIN = 30.0  # About what a shape costs, and how far a screened criterion may be off.
_SHARPENING = 10
_BLURRED_TRIES = 8
_MISFIT = 12.0  # The evidence of a flexible fit that shows a fault.
_LONG = 5  # Terms.


def is_odd(drift: Drift) -> bool:
    """Whether its terms, or its coefficients by node, may be standing in for a formula."""
    return _is_long(drift) or any(map(np.ndim, drift.values()))


def _is_long(drift: Drift) -> bool:
    return len(drift) >= _LONG or any(term.complexity > 2.5 or term.shape for term in drift)


def formulas(
    design: Design,
    library: Library,
    equation: Equation,
    drift: Drift,
    errors: np.ndarray | None = None,
    may_share: bool = True,
    is_blurred: bool = False,
) -> list[Drift]:
    """Drifts that promise a lower criterion, the best first.

    Args:
        drift: The equation's, with its coefficients by node.
        errors: Of a noiseless record's targets, if they are known.
        may_share: Whether a law for all nodes may take the place of coefficients by node.
        is_blurred: Whether the sensor's error outweighs the noise. An error of the drift then adds up over many
            steps, which regression does not see, so the closest few are all returned.
    """
    grammar = Grammar(library, design.record.variables[equation.index], equation.terms, bool(design.tolerance))
    if not library.open or equation.samples < 20 or grammar.variable in dict(design.record.ties):
        return []
    surrogate = surrogate_of(design, grammar, equation, errors)
    log.info("d%s: a flexible fit has an evidence of %.1f", grammar.variable, surrogate.evidence)
    sharpening = _SHARPENING if is_blurred else 1
    # While links are in doubt, so is any small gain.
    surrogate = replace(surrogate, roots=surrogate.roots * np.sqrt(sharpening / (1 + design.tolerance / _MARGIN)))

    private = {term: c - np.mean(c) for term, c in drift.items() if np.ndim(c)}
    found: list[Drift] = []
    with np.errstate(all="ignore"):
        own = _Search(surrogate, grammar, surrogate.target, private, equation.samples)
        present = own.expressions.fitted(equation.terms)
        if private and may_share:
            # What differs by node may be one law, of the nodes' summed inputs.
            target = surrogate.target + _by_node_part(surrogate, private)
            limit = present.criterion + len(private) * by_node_cost(design.record.targeted) + _MARGIN
            alike = _Search(surrogate, grammar, target, {}, equation.samples)
            if alike.least_misfit() < limit:
                # The target has the errors of the coefficients by node, so even the true law misfits it.
                found += [candidate.by_term for candidate in alike.better_than(2 * limit, present)[:1]]
        if is_blurred and not private:
            own.better_than(np.inf, present)
            found += [candidate.by_term for candidate in own.closest(present)]
        elif not found and (_is_long(drift) or surrogate.evidence > _MISFIT):
            candidates = own.better_than(present.criterion + _MARGIN / 3, present)
            for candidate in _confirmed(design, equation, candidates, present, surrogate.is_smooth):
                shared = candidate.by_term
                found.append(shared | {term: shared[term] + spread for term, spread in private.items()})
    return found


def _confirmed(
    design: Design, equation: Equation, candidates: Sequence[Candidate], present: Candidate, is_smooth: bool
) -> list[Candidate]:
    """The best of them on the record itself, if it is finite there and beats the present; and a far shorter one."""
    if not candidates:
        return []
    trials = [replace(equation, terms=c.terms, coefficients=c.coefficients) for c in (present, *candidates)]
    requests = [Request(equation, columns_with_constants(trial)) for trial in trials]
    gathered = gather(replace(design, most=design.most or GATHERED), requests)
    variance = max(equation.long_run_variance(design.batch)) * (1 + design.tolerance / _MARGIN)
    ranked = []
    for candidate, moments in zip((present, *candidates), gathered, strict=True):
        products = (moments if equation.constants is None else moments.within_nodes()).products
        if moments.samples >= gathered[0].samples and np.isfinite(products).all():
            left = eliminated(products, range(len(products) - 1), [-1])[0, 0]
            ranked.append((candidate.misfit if is_smooth else left / variance, candidate))
    best = min(ranked, key=lambda item: item[0] + item[1].cost, default=(0, present))[1]
    # Where the sensor's error outweighs the noise, regression overrates a misfit.
    shorter = min(ranked, key=lambda item: item[0] / 4 + item[1].cost, default=(0, present))[1]
    return [
        c for c in candidates if c is best or (c is shorter and c.cost < min(best.cost, present.cost) - _MARGIN / 3)
    ]


def with_formulas(design: Design, library: Library, equation: Equation) -> Equation:
    """The equation with a formula in place of the terms that imitate it, if regression on the record agrees."""
    drifts = formulas(design, library, equation, equation.by_term)
    if not drifts:
        return equation
    drift = drifts[0]
    constants = drift[CONSTANT] if np.ndim(drift.get(CONSTANT, 0)) else None
    shared = {term: c for term, c in drift.items() if not np.ndim(c)}
    trial = replace(equation, terms=tuple(shared), coefficients=np.array([*shared.values()]), constants=constants)
    simple = library.terms_for(design.record.variables[equation.index], 2.5)
    choice = choose(design, [fit_constants(design, trial)], [[*equation.terms, *simple]], rival=equation.terms)[0]
    return fit_constants(design, choice.equation, only_fitted=True)


def _by_node_part(surrogate: Surrogate, private: Drift) -> np.ndarray:
    columns = surrogate.rows.at_nodes([term.column for term in private])
    return np.sum([spread[surrogate.nodes] for spread in private.values()] * columns, 0)


class _Search:
    def __init__(
        self, surrogate: Surrogate, grammar: Grammar, target: np.ndarray, private: Drift, samples: int
    ) -> None:
        self._surrogate = surrogate
        self._grammar = grammar
        self.expressions = Expressions(surrogate, grammar, target, private, samples)
        self._few = Expressions(surrogate.first(_SCREENED_ROWS), grammar, target[:_SCREENED_ROWS], private, samples)
        self._plain = [term for term in grammar.plain if term.complexity <= 3.5 or term in grammar.present]
        self._varied: set[frozenset[object]] = set()
        self._found: dict[frozenset[object], Candidate] = {}

    def least_misfit(self) -> float:
        """That of the flexible fit, which no formula is likely to beat."""
        unit = self._surrogate.basis / (np.linalg.norm(self._surrogate.basis, axis=1, keepdims=True) + 1e-300)
        target = self.expressions.target
        left = target - np.linalg.lstsq(unit.T, target)[0] @ unit
        return float(self.expressions.misfit(left @ left))

    def better_than(self, limit: float, present: Candidate) -> list[Candidate]:
        """The best few sums of other forms, if their criterion is below the limit, or would be with less misfit."""
        self._polish(self._fit(term for term in present.terms if term.shape is None))
        self._polish(self._fit(present.terms))
        single = [(site, ((part,), ())) for site in self._grammar.sites for part in site.parts]
        self._grow([], single, _SETTLED, limit)
        self._climb(single, limit)
        if self._leaves_much(self._ranked()[0]):
            self._grow([], list(self._pairs()), _SETTLED, limit)
            self._climb(single, limit)
        ranked = self._ranked()
        for candidate in ranked[:3]:
            log.debug("%.1f + %.1f: %s", candidate.misfit, candidate.cost, [term.column for term in candidate.terms])
        is_grid = any(not shape.fitted for shape in shapes_of(self._grammar.present))
        ranked = [found for found in ranked if is_grid or found.outline != present.outline]
        best = [found for found in ranked[:_CONFIRMED] if found.criterion < limit]
        shorter = sorted(ranked[len(best) :], key=lambda found: found.misfit / 4 + found.cost)[:1]
        best += [found for found in shorter if found.misfit / 4 + found.cost < limit]
        # The surrogate may not tell curves of like shape apart, so each family's plainest sum is put to the record.
        rivals: dict[frozenset[str], Candidate] = {}
        for found in ranked:
            is_plain = found.cost < ranked[0].cost + _MARGIN / 2
            if is_plain and found.criterion < min(limit, ranked[0].criterion + 2 * _MARGIN):
                rivals.setdefault(frozenset(shape.family.name for shape in shapes_of(found.terms)), found)
        return list({found.outline: found for found in [*best, *islice(rivals.values(), _CONFIRMED)]}.values())

    def closest(self, present: Candidate) -> list[Candidate]:
        """The best few that cost less than the present sum, and the best few of all."""
        for terms in self.expressions.best_subsets([*self._plain, *self._grammar.products], min(len(present.terms), 4)):
            self._fit(terms)
        others = [found for found in self._ranked() if found.outline != present.outline]
        cheaper = [found for found in others if found.cost < present.cost][:_BLURRED_TRIES]
        cheaper += [min(others, key=lambda found: found.misfit + _SHARPENING * found.cost)] if others else []
        return list({found.outline: found for found in [*others[:3], *cheaper]}.values())

    def _climb(self, single: Sequence[tuple[Site, Argument]], limit: float) -> None:
        for _ in range(_DEPTH):
            best = self._ranked()[0]
            beam = [found for found in self._ranked() if shapes_of(found.terms)][:_BEAM]
            for candidate in beam:
                is_near = candidate.criterion < min(limit, best.criterion) + _MARGIN + self._excess(candidate) / 2
                if is_near and candidate.outline not in self._varied:
                    self._varied.add(candidate.outline)
                    self._polish(candidate)
                    self._vary(candidate, single if candidate is beam[0] else [])
            if self._ranked()[0].criterion > best.criterion - 1:
                break

    def _pairs(self) -> Iterator[tuple[Site, Argument]]:
        """Sums and differences of two parts of the same size."""
        for site in self._grammar.sites:
            spreads = dict(zip(site.parts, self.expressions.values(site.parts, site.on_links).std(1), strict=True))
            squared = [(u, u**2) for u in site.linear[:1] if u**2 in spreads]
            for (a, b), sign in product([*combinations(site.linear[:_PAIRED], 2), *squared], (1, -1)):
                yield site, ((a, b), (float(sign * spreads[a] / spreads[b]),))

    def _excess(self, candidate: Candidate) -> float:
        return candidate.misfit - float(self.expressions.misfit(self._surrogate.noise))

    def _leaves_much(self, candidate: Candidate) -> bool:
        """Whether one more shape could pay, or another start could lead to a shorter sum."""
        is_mixed = any(len(shape.parts) > 1 for shape in shapes_of(candidate.terms))
        return self._excess(candidate) > _MARGIN or len(candidate.terms) > _LONG or is_mixed

    def _ranked(self) -> list[Candidate]:
        return sorted(self._found.values(), key=lambda candidate: candidate.criterion)

    def _fit(self, terms: Iterable[Term]) -> Candidate:
        candidate = self.expressions.fitted(terms)
        if self.expressions.has_straight_shape(candidate):
            return replace(candidate, misfit=np.inf)
        known = self._found.setdefault(candidate.outline, candidate)
        if candidate.criterion < known.criterion:
            self._found[candidate.outline] = candidate
        return candidate

    def _settle(self, candidate: Candidate, plain: Sequence[Term]) -> Candidate:
        """Chooses its terms and fits its constants in turn, and then leaves out whatever it does not need."""
        for _ in range(4):
            terms = self.expressions.reselected(candidate, plain)
            if replace(candidate, terms=terms).outline == candidate.outline:
                break
            other = self._fit(terms)
            if other.criterion > candidate.criterion:
                break
            candidate = other
        while True:
            limit = candidate.criterion - 1e-3
            simpler = map(self._fit, islice(self.expressions.simpler(candidate), 3))
            if not (better := next((found for found in simpler if found.criterion < limit), None)):
                return candidate
            candidate = better

    def _polish(self, candidate: Candidate) -> None:
        """With any of the rarer plain terms."""
        self._settle(candidate, [*self._grammar.plain, *self._grammar.products])

    def _grow(
        self, known: Sequence[Term], arguments: Sequence[tuple[Site, Argument]], count: int, limit: float
    ) -> None:
        known = list(dict.fromkeys([*self.expressions.private, *known]))
        promising = screened(self._few, known, arguments, count)
        best = self._ranked()[0]
        # The few rows may happen to fit better or worse, so the best sum so far is their measure.
        offset = self._few.fitted(best.terms).criterion - best.criterion
        if promising and promising[0][0] - offset < min(limit, best.criterion) + _MARGIN + max(self._excess(best), 0):
            for _, terms in promising:
                self._settle(self._fit(terms), self._plain)

    def _vary(self, candidate: Candidate, single: Sequence[tuple[Site, Argument]]) -> None:
        """Tries other families, factors and parts for each shape, and one more shape if much is left."""
        shaped = [term for term in candidate.terms if term.shape or term.complexity > 3.5]
        for shape in shapes_of(shaped):
            others = [term for term in shaped if term.shape != shape]
            site = self._grammar.site_of(next(term for term in shaped if term.shape == shape))
            arguments = [(site, argument) for argument in _arguments(shape)]
            self._grow(others, [*arguments, *(single if shapes_of(others) else ())], _VARIED, candidate.criterion)
        if self._excess(candidate) > _MARGIN and single:
            self._grow(shaped, single, _SETTLED, candidate.criterion)


def _arguments(shape: Shape) -> Iterator[Argument]:
    """Its own, led by each of its parts in turn, and each that lacks a part."""
    weights = dict(zip(shape.parts, map(float, shape.weights), strict=True))
    orders = [[lead, *(part for part in weights if part != lead)] for lead in weights]
    if len(weights) > 1:
        orders += [[part for part in weights if part != left] for left in weights]
    for lead, *rest in orders:
        if weights[lead]:
            yield (lead, *rest), tuple(weights[part] / weights[lead] for part in rest)
