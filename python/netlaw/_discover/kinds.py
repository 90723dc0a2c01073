"""Tells kinds of link apart: each link's own mix of the coupling terms points along its kind's."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import sympy
from scipy import sparse

from netlaw._discover.equation import Equation
from netlaw._discover.fit import Fit
from netlaw._discover.pairs import Coupling, couplings_of
from netlaw._discover.probes import named
from netlaw._discover.terms import Term, shaped
from netlaw._infer.grams import deviations, eliminated, inverse_scaled, solve_scaled
from netlaw._runtime.threads import parallel_map

_MOST_KINDS = 4
_TERM_COST = 25.0
_ALIKE = 0.95  # Couplings that correlate more closely are one kind.


def split_kinds(fit: Fit) -> tuple[list[sparse.csr_array], list[Equation]] | None:
    """For a fit on one layer: layers and equations for several kinds, if the record needs them."""
    (matrix,) = fit.design.record.network.layers.values()
    present: dict[tuple[int, Term], float] = {}
    for equation in fit.equations:
        present |= {(equation.index, term): c for term, c in equation.by_term.items() if term.layer == 0}
    partners = [partner for key in present for partner in _partners(fit, *key)]
    basis = list(dict.fromkeys([*present, *partners]))[:8]
    if len(basis) < 2 or matrix.nnz < 4:
        return None
    pairs = fit.pairs()
    mix = np.array([present.get(key, 0.0) for key in basis])

    def estimate(target: int) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
        row = matrix[[target]]
        if not row.nnz:
            return []
        system = pairs.system([{index: term.formula} for index, term in basis], target, row.indices)
        gram = eliminated(system.gram, system.own, [*system.pairs.T.ravel(), -1])
        # A faint pull towards the present law settles the mixes that the record cannot see.
        ridge = 1e-9 * np.diagonal(system.gram)[system.pairs.T.ravel()]
        inverse = inverse_scaled(gram[:-1, :-1] + np.diag(ridge))
        mixes = (inverse @ gram[:-1, -1]).reshape(row.nnz, -1) + np.outer(row.data, mix)
        blocks = np.einsum("iaib->iab", inverse.reshape(row.nnz, len(basis), row.nnz, len(basis)))
        precisions = [inverse_scaled(block) for block in blocks]
        return [(target, *link) for link in zip(row.indices, mixes, precisions, strict=True)]

    links = [link for found in parallel_map(estimate, range(matrix.shape[0]), fit.design.threads) for link in found]
    targets, sources, mixes, precisions = map(np.array, zip(*links, strict=True))
    fits = [_lines(mixes, precisions, count) for count in range(1, min(_MOST_KINDS, len(links) // 2) + 1)]
    # Misfit that no number of kinds removes is not evidence for one more.
    excess = max(1.0, fits[-1][0] / (len(links) * (len(basis) - 1)))
    values = fit.library.table([term.formula for _, term in basis])
    driven = np.array([index for index, _ in basis])
    products = np.cov(values.T) * (driven == driven[:, None])
    costs = [
        misfit / excess + 3 * len(links) * np.log(count) + _TERM_COST * len(basis) * count
        if _distinct(directions, products)
        else np.inf
        for count, (misfit, directions, *_) in enumerate(fits, 1)
    ]
    _, directions, labels, weights = fits[int(np.argmin(costs))]
    kinds = sorted(set(labels), key=lambda kind: -np.sum(labels == kind))
    if len(kinds) == 1:
        return None
    layers = [
        sparse.csr_array((weights[labels == k], (targets[labels == k], sources[labels == k])), shape=matrix.shape)
        for k in kinds
    ]
    equations = []
    for e in fit.equations:
        kept = {t: c for t, c in zip(e.terms, e.coefficients, strict=True) if t.layer is None}
        for layer, kind in enumerate(kinds):
            kept |= {
                replace(t, layer=layer): c for (v, t), c in zip(basis, directions[kind], strict=True) if v == e.index
            }
        equations.append(replace(e, terms=tuple(kept), coefficients=np.array(list(kept.values()))))
    return layers, equations


def _distinct(directions: np.ndarray, products: np.ndarray) -> bool:
    """Whether the kinds' couplings differ as functions. Slight differences only mop up what the own law misses."""
    covariances = directions @ products @ directions.T
    sizes = deviations(covariances)
    return not np.triu(np.abs(covariances) > _ALIKE * np.outer(sizes, sizes), 1).any()


def _partners(fit: Fit, index: int, term: Term) -> list[tuple[int, Term]]:
    """The term with and without the driven variable as a factor, and a sine's cosine."""
    name = fit.design.record.variables[index]
    u = fit.library.bases[name]
    if term.shape is not None:
        return [(index, shaped(term.shape, factor, 0)) for factor in (sympy.S.One, u)]
    if (wave := term.formula.as_coeff_Mul()[1]).func in (sympy.sin, sympy.cos):
        formulas = [(sympy.cos if wave.func is sympy.sin else sympy.sin)(*wave.args)]
    else:
        formulas = [term.formula / u if u in sympy.Mul.make_args(term.formula) else term.formula * u]
    return [(index, Term(formula, 0, complexity=term.complexity + 1)) for formula in formulas if formula != 1]


def _lines(mixes: np.ndarray, precisions: np.ndarray, count: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The lines through zero nearest to the mixes: chi-square, directions, each link's line and weight."""
    rng = np.random.default_rng(0)
    pulled = np.einsum("lab,lb->la", precisions, mixes)
    sizes = np.maximum((pulled * mixes).sum(1), 1e-300)
    found = []
    for _ in range(8):
        directions = mixes[rng.choice(len(mixes), count, replace=False, p=sizes / sizes.sum())]
        for _ in range(30):
            along = pulled @ directions.T
            scales = along / (np.einsum("ka,lab,kb->lk", directions, precisions, directions) + 1e-300)
            labels = (along * scales).argmax(1)
            weights = scales[np.arange(len(mixes)), labels]
            misfit = float(sizes.sum() - (along * scales).max(1).sum())
            found.append((misfit, directions.copy(), labels, weights))
            for kind in np.unique(labels):
                w = weights * (labels == kind)
                directions[kind] = solve_scaled(np.einsum("l,lab->ab", w**2, precisions), w @ pulled)
    return min(found, key=lambda item: item[0])


def with_alike_kinds_merged(fit: Fit) -> Fit:
    """Two layers become one if their couplings differ only in size, and by what the nodes' own coefficients can do."""
    layers = list(fit.design.record.network.layers.values())
    values = [_own_part_removed(fit, coupling) for coupling in couplings_of(fit.equations, len(layers))]
    for a, b in combinations(range(len(layers)), 2):
        product = values[a] @ values[b]
        if abs(product) > _ALIKE * np.linalg.norm(values[a]) * np.linalg.norm(values[b]):
            layers[a] = layers[a] + product / (values[a] @ values[a]) * layers[b]
            kept = [k for k in range(len(layers)) if k != b]
            return with_layers(fit, {k: layers[k] for k in kept}, np.ones(len(layers)))
    return fit


def with_layers(fit: Fit, layers: Mapping[int, sparse.csr_array], scales: np.ndarray) -> Fit:
    """With only the layers of these numbers, as these matrices. Each layer's coupling is multiplied by its scale."""
    numbers = {old: new for new, old in enumerate(layers)}
    equations = []
    for e in fit.equations:
        terms = {t: c for t, c in zip(e.terms, e.coefficients, strict=True) if t.layer is None}
        for t, c in zip(e.terms, e.coefficients, strict=True):
            if t.layer in numbers:
                terms[replace(t, layer=numbers[t.layer])] = c * scales[t.layer]
        equations.append(replace(e, terms=tuple(terms), coefficients=np.array(list(terms.values()))))
    return fit.on_layers(named(list(layers.values())), equations)


def _own_part_removed(fit: Fit, coupling: Coupling) -> np.ndarray:
    """Its values on a sample, through all equations, less a constant and the terms that differ by node."""
    parts = []
    for k in range(len(fit.equations)):
        private = [term.formula for index, term in fit.differing if index == k and term.layer is None]
        table = np.nan_to_num(fit.library.table([coupling.get(k, sympy.S.Zero), sympy.S.One, *private]))
        values = table[:, 0]
        own = table[:, 1:]
        parts.append(values - own @ np.linalg.lstsq(own, values)[0])
    return np.concatenate(parts)
