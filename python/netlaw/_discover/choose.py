"""Chooses each equation's terms from candidates, and fits their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import chi2

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.moments import Moments, Request, gather
from netlaw._discover.terms import CONSTANT, Term, shapes_of
from netlaw._infer.grams import solve_scaled, whitened
from netlaw._infer.lasso import rank_columns
from netlaw._infer.selection import Selection, persistence_factor, term_costs

CONSTANT_COST = 7.0  # For each fitted constant inside a shape.


@dataclass(frozen=True)
class Choice:
    """An equation, and the search over candidates that it came from."""

    equation: Equation
    candidates: list[Term]
    selection: Selection
    support: list[int]

    @property
    def runners_up(self) -> list[Term]:
        """The other candidates, by what adding each, or swapping it in, would do to the criterion."""
        costs = self.selection.costs
        additions, _, swaps = self.selection.moves(self.support)
        changes = np.vstack([additions, swaps - costs[self.support, None]]).min(0) + costs
        return [self.candidates[k] for k in np.argsort(changes) if k not in self.support]


def selection_of(design: Design, equation: Equation, candidates: Sequence[Term], moments: Moments) -> Selection:
    """The search over the candidates, whose columns the moments hold."""
    step, summed = equation.long_run_variance(design.batch)
    costs = term_costs(np.array([term.complexity for term in candidates]), moments.samples)
    if any(term.layer is not None for term in equation.terms):
        # An own term that is too many does little harm, and one too few distorts the rest.
        shares = np.array([0.02 if term.layer is None else 1.0 for term in candidates])
        costs += shares * design.tolerance * min(1.0, moments.samples / equation.samples)
    samples = moments.samples / persistence_factor(summed / step)
    return Selection(
        moments.products,
        costs,
        samples,
        *shape_costs(candidates),
        min(design.most_terms, moments.samples // 5),
        design.solver_error**2,
    )


def shape_costs(candidates: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
    """The number of each candidate's shape, or 0, and by that number the cost of its constants."""
    shapes = {shape: k for k, shape in enumerate(shapes_of(candidates), 1)}
    groups = np.array([shapes[term.shape] if term.shape else 0 for term in candidates], int)
    return groups, np.array([0, *(CONSTANT_COST * len(shape.free) for shape in shapes)])


def starts_for(equation: Equation, candidates: Sequence[Term]) -> list[list[int]]:
    """The present terms, none, and the simplest ones beside the present."""
    present = [candidates.index(term) for term in equation.terms if term in candidates]
    simplest = sorted(range(len(candidates)), key=lambda k: candidates[k].complexity)[:40]
    return [present, [], [k for k in simplest if candidates[k].complexity <= 3] + present]


def choose(
    design: Design,
    equations: Sequence[Equation],
    libraries: Sequence[Sequence[Term]],
    ranked: bool = False,
    rival: Sequence[Term] = (),
) -> list[Choice]:
    """The best terms for each equation among its library and its present terms.

    With `ranked`, the search also starts from the two-phase selection on the increments, and from any `rival`.
    """
    pools = [list(dict.fromkeys([*e.terms, *terms])) for e, terms in zip(equations, libraries, strict=True)]
    requests = [Request(e, [term.column for term in pool]) for e, pool in zip(equations, pools, strict=True)]
    choices = []
    for equation, pool, moments in zip(equations, pools, gather(design, requests), strict=True):
        starts = starts_for(equation, pool)
        by_node = None
        if design.by_node and CONSTANT in pool and 1 < design.record.targeted <= moments.samples / 20:
            by_node = selection_of(design, equation, pool, moments.within_nodes())
            support = by_node.search(starts, thorough=False)
            if not _nodes_differ(design, equation, pool, moments, support):
                by_node = None
            starts[1] = support
        selection = by_node or selection_of(design, equation, pool, moments)
        if ranked:
            live = np.flatnonzero(np.diagonal(selection.gram)[:-1] > 0)
            folds = moments.folds[:, *np.ix_([*live, -1], [*live, -1])]
            starts.append(selection.in_order(live[rank_columns(folds)]) if len(live) else [])
        if rival:
            starts.append([pool.index(term) for term in rival])
        support = selection.search(starts)
        chosen = solved(equation, [pool[k] for k in support], moments, support, by_node is not None)
        choices.append(Choice(chosen, pool, selection, support))
    updated = with_residuals(design, [choice.equation for choice in choices])
    return [replace(choice, equation=equation) for choice, equation in zip(choices, updated, strict=True)]


def solved(
    equation: Equation, terms: Sequence[Term], moments: Moments, support: Sequence[int], by_node: bool
) -> Equation:
    """The equation with these terms. Its residuals are not yet new."""
    products = (moments.within_nodes() if by_node else moments).products
    s = list(support)
    coefficients = solve_scaled(products[np.ix_(s, s)], products[s, -1])
    constants = moments.node_constants(s, coefficients) if by_node else None
    return replace(equation, terms=tuple(terms), coefficients=coefficients, constants=constants)


def refitted(design: Design, equations: Sequence[Equation]) -> list[Equation]:
    """The same terms, with coefficients and residuals for the present design and weights."""
    gathered = gather(design, [Request(e, [term.column for term in e.terms]) for e in equations])
    fits = [
        solved(e, e.terms, moments, range(len(e.terms)), e.constants is not None)
        for e, moments in zip(equations, gathered, strict=True)
    ]
    return with_residuals(design, fits)


def _nodes_differ(
    design: Design, equation: Equation, pool: Sequence[Term], moments: Moments, support: list[int]
) -> bool:
    """Whether the nodes' constants differ by more than their errors, and than in-strength explains."""
    own = solved(equation, [], moments, support, True)
    assert own.constants is not None
    seen = moments.node_weights > 0
    root = np.sqrt(moments.node_weights[seen])
    means = moments.node_columns[:, seen] / root
    common = [k for k, term in enumerate(pool) if term.formula == 1]
    shared = means[common].T
    within = moments.within_nodes()
    # The errors of the coefficients move the constants together, along the columns' means.
    loadings = whitened(means[support], within.products[np.ix_(support, support)]).T
    count = loadings.shape[1]
    free = np.block([[shared, loadings], [np.zeros((count, shared.shape[1])), np.eye(count)]])
    values = np.append(own.constants[seen] * root, np.zeros(count))
    free /= np.linalg.norm(free, axis=0) + 1e-300
    spread = np.sum((values - free @ np.linalg.lstsq(free, values)[0]) ** 2)
    step, summed = equation.long_run_variance(design.batch)
    left = within.products[-1, -1] - own.coefficients @ within.products[support, -1]
    variance = (max(left, 0) + 1e-12 * moments.products[-1, -1]) / moments.samples * max(1.0, summed / step)
    return bool(spread > 1.3 * variance * chi2.isf(1e-5, seen.sum() - 1)) and _offsets_last(
        moments, list(dict.fromkeys([*support, *common])), pool.index(CONSTANT), variance
    )


def _offsets_last(moments: Moments, columns: list[int], constant: int, variance: float) -> bool:
    """Whether a node's mean residual so far foretells its next fold's.

    A short trace's own constant fits more than chance allows, as its noise steered its path. Over
    many nodes that adds up, but it foretells nothing.
    """
    coefficients = solve_scaled(moments.products[np.ix_(columns, columns)], moments.products[columns, -1])
    sums = moments.fold_columns[:, -1] - coefficients @ moments.fold_columns[:, columns]
    weights = moments.fold_columns[:, constant]
    so_far = weights.cumsum(0)
    foretold = (sums.cumsum(0) / (so_far + so_far.mean(1, keepdims=True) + 1e-300))[:-1]
    return bool(np.sum(foretold * sums[1:]) >= 3 * np.sqrt(variance * np.sum(foretold**2 * weights[1:])))
