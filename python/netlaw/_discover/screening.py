"""Ranks thousands of shaped terms at once, each with the plain terms that would best go with it."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy

from netlaw._discover.choose import CONSTANT_COST
from netlaw._discover.expressions import Expressions, curves, tamed
from netlaw._discover.grammar import Site
from netlaw._discover.terms import FAMILIES, Shape, Term, shaped

type Argument = tuple[tuple[sympy.Expr, ...], tuple[float, ...]]  # Parts, and the weights of all but the first.
_MOST_PLAIN = 30
_STEPS = 5


def screened(
    few: Expressions, known: Sequence[Term], arguments: Sequence[tuple[Site, Argument]], count: int
) -> list[tuple[float, list[Term]]]:
    """The most promising sums of the known terms, a new shaped one and plain ones, with about their criteria.

    Half are the best at a point of a grid, and half the best to first order in the constants.
    """
    simple = sorted(few.grammar.plain, key=lambda term: (term not in few.grammar.present, term.complexity))
    plain = [term for term in simple[:_MOST_PLAIN] if term not in known]
    columns, slopes = few.linearised(known)
    held = np.linalg.qr(tamed(np.vstack([columns, slopes(np.ones(len(known)))])).T)[0]
    base = np.vstack([few.plain_columns(plain), few.target])
    base -= base @ held @ held.T
    base[:-1] /= np.linalg.norm(few.plain_columns(plain), axis=1, keepdims=True) + 1e-300
    terms = []
    blocks = []
    for site, argument in arguments:
        for shapes, factor, layer, block in _groups(few, site, argument):
            terms += [(shape, factor, layer) for shape in shapes]
            blocks.append(_whitened(block, base, held))
    if not terms:
        return []
    costs = few.costs(plain)
    gram = base @ base.T
    own_costs = few.costs([shaped(*term) for term in terms]) + few.cost(known)
    own_costs += CONSTANT_COST * np.array([len(shape.free) for shape, _, _ in terms])
    explained = np.concatenate(blocks)
    found: dict[object, tuple[float, list[Term]]] = {}
    for directions, most in ((explained[:, :1], count // 2), (explained, count)):
        criteria, supports = _forward(few, gram, costs, directions)
        criteria += own_costs
        for k in np.argsort(criteria):
            term = shaped(*terms[k])
            found.setdefault(term.form, (criteria[k], [*known, term, *(plain[p] for p in supports[k] if p >= 0)]))
            if len(found) >= most:
                break
    return sorted(found.values(), key=lambda item: item[0])


def _groups(
    few: Expressions, site: Site, argument: Argument
) -> Iterator[tuple[list[Shape], sympy.Expr, int | None, np.ndarray]]:
    """For each factor and layer, all shapes of a grid with their columns (shape, value or slope, row)."""
    (parts, weights) = argument
    on_links = site.on_links
    u = np.array([1, *weights], float) @ few.values(parts, on_links)
    if not (len(u) and u.std() > 0):
        return
    shapes = []
    values = []
    for family in FAMILIES:
        if starts := family.starts(u):
            free = tuple(range(len(family.constants) + len(weights)))
            shapes += [Shape(family, parts, (*map(float, start), *weights), free) for start in starts]
            outputs = np.delete(curves(family, u, np.array(starts, float)), 1, 0)
            values.append(np.pad(outputs, [(0, 3 - len(outputs)), (0, 0), (0, 0)]).swapaxes(0, 1))
    flat = tamed(np.concatenate(values).reshape(-1, len(u)))
    if on_links:
        flat = np.asfortranarray(flat)
    for factor, scale in zip(site.factors, few.values(site.factors, on_links), strict=True):
        for layer in site.layers:
            yield shapes, factor, layer, few.summed(flat * scale, layer).reshape(len(shapes), 3, -1)


def _whitened(block: np.ndarray, base: np.ndarray, held: np.ndarray) -> np.ndarray:
    """(shape, direction, column): the base's products with the block's orthonormal directions, beside the held."""
    flat = block.reshape(-1, block.shape[2])
    grams = block @ block.mT
    inside = (flat @ held).reshape(len(block), 3, -1)
    sizes = np.sqrt(np.einsum("kaa->ka", grams))[..., None] + 1e-150
    grams = (grams - inside @ inside.mT) / sizes / sizes.mT + 1e-10 * np.eye(3)
    return np.linalg.solve(np.linalg.cholesky(np.nan_to_num(grams)), (flat @ base.T).reshape(len(block), 3, -1) / sizes)


def _forward(few: Expressions, gram: np.ndarray, costs: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Forward selection for all shapes at once: the least criterion of each, and its columns, padded with -1."""
    each = np.arange(len(taken))
    squares = np.diagonal(gram) - np.sum(taken**2, 1)
    slopes = gram[-1] - np.einsum("kdc,kd->kc", taken, taken[..., -1])
    best = few.misfit(squares[:, -1])
    spent = np.zeros(len(taken))
    supports = np.full((len(taken), _STEPS), -1)
    lengths = np.zeros(len(taken), int)
    for step in range(min(_STEPS, len(costs))):
        gains = np.where(squares[:, :-1] > 1e-9, slopes[:, :-1] ** 2 / np.maximum(squares[:, :-1], 1e-9), 0)
        chosen = supports[:, step] = np.argmin(few.misfit(squares[:, -1:] - gains) + costs, 1)
        direction = gram[chosen] - np.einsum("kdc,kd->kc", taken, taken[each, :, chosen])
        direction *= (gains[each, chosen] > 0)[:, None] / np.sqrt(np.maximum(squares[each, chosen], 1e-9))[:, None]
        squares = squares - direction**2
        slopes = slopes - direction * direction[:, -1:]
        taken = np.concatenate([taken, direction[:, None]], 1)
        spent += costs[chosen]
        criteria = few.misfit(squares[:, -1]) + spent
        lengths[criteria < best] = step + 1
        best = np.minimum(criteria, best)
    return best, np.where(np.arange(_STEPS) < lengths[:, None], supports, -1)
