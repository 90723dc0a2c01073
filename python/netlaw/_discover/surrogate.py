"""A small stand-in for a long and noisy record: the drift of a flexible fit, at a few of its steps.

The fit is a network of one hidden layer for a node and its summed inputs, and one for each kind of link. Its hidden
weights are random, and its readout has the prior that the evidence sets (MacKay, Neural Comput. 4, 415, 1992).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.grammar import Grammar
from netlaw._discover.moments import Request, gather
from netlaw._discover.rows import Rows
from netlaw._discover.shapes import columns_with_constants
from netlaw._engine.program import LinkSum
from netlaw._engine.tape import hidden_unit
from netlaw._infer.estimation import is_smooth
from netlaw._infer.grams import eliminated, solve_scaled, whitened
from netlaw._infer.record import Record

GATHERED = 250_000  # Node-steps.
_MOST_ROWS = 1500
_FEWEST_ROWS = 150
_MOST_LINKS = 6000
_POOL = 6  # Times the rows that are drawn from it.
_UNITS_A_PART = 14
_MOST_UNITS = 56
_PRIORS = np.geomspace(1e-2, 1e9, 45)  # Variances, for columns of unit length.
_LOOSE = 30  # Times the likeliest prior variance. The likeliest would draw every formula towards the present one.
# A noiseless record's steps give its rates to within these shares of the rates, and of the present law's error.
_SMOOTH_ERROR = 2e-4
_LINEARISED_ERROR = 0.03
# A misfit counts as a deviance up to so much, and by its logarithm beyond, as a surrogate has errors of its own.
# Where it is smooth any term would lower it, so few are trusted: a term must cut it to about a third.
_TRUSTED = 250
_TRUSTED_IF_SMOOTH = 20


@dataclass(frozen=True)
class Surrogate:
    """The squared length of roots * (target - a drift) is about what that drift adds to the deviance.

    Args:
        nodes: Each row's.
        evidence: Twice the log Bayes factor of the flexible fit over the equation.
        basis: (column, row): what the flexible fit is made of, times the roots.
        noise: The squared length that the target's own error has.
        floor: A squared length s counts as `trusted` * log(1 + s / floor).
    """

    rows: Rows
    nodes: np.ndarray
    roots: np.ndarray
    target: np.ndarray
    evidence: float
    basis: np.ndarray
    noise: float
    floor: float = _TRUSTED
    trusted: float = _TRUSTED

    @property
    def is_smooth(self) -> bool:
        return self.trusted == _TRUSTED_IF_SMOOTH

    def first(self, count: int) -> Surrogate:
        """On so many of its rows, which are in no order."""
        roots = self.roots[:count] * np.sqrt(max(1, len(self.roots) / count))
        return replace(
            self, rows=self.rows.first(count), nodes=self.nodes[:count], roots=roots, target=self.target[:count]
        )


def surrogate_of(design: Design, grammar: Grammar, equation: Equation, errors: np.ndarray | None) -> Surrogate:
    """With `errors`, or if what the equation leaves is smooth, the record's own targets serve."""
    record = design.record
    rng = np.random.default_rng(0)
    is_fitted = equation.weights > 0
    if errors is None and is_smooth(np.where(is_fitted, equation.residuals, np.nan)[None])[0]:
        errors = _LINEARISED_ERROR * np.abs(equation.residuals)
    variance = max(equation.long_run_variance(design.batch))
    weights = equation.weights / variance
    if errors is not None:
        least = _SMOOTH_ERROR**2 * np.mean(record.targets[equation.index][is_fitted] ** 2)
        weights = is_fitted / (np.nan_to_num(errors) ** 2 + np.quantile(errors[is_fitted], 0.75) ** 2 + least)
    known = columns_with_constants(equation)
    blocks = _flexible(grammar, rng)
    columns = [*known, *chain(*blocks)]
    nodes, times, shares, values = _drawn(record, weights, columns, rng)
    rows = Rows.of(record, record.filled, nodes, times)
    roots = np.sqrt(weights[nodes, times] * shares)
    if errors is not None:
        left = equation.residuals[nodes, times]
        floor = float(shares.sum())
        target = equation.coefficients @ values[: len(equation.terms)] + left
        evidence = _TRUSTED_IF_SMOOTH * np.log1p(np.sum((roots * left) ** 2) / floor)
        return Surrogate(rows, nodes, roots, target, evidence, values * roots, floor, floor, _TRUSTED_IF_SMOOTH)
    moments = gather(replace(design, most=design.most or GATHERED), [Request(equation, columns)])[0]
    gram = (moments if equation.constants is None else moments.within_nodes()).products / variance
    coefficients, evidence, noise = _readout(np.nan_to_num(gram), len(known), [len(block) for block in blocks])
    roots *= np.sqrt(moments.samples / equation.samples)
    return Surrogate(rows, nodes, roots, coefficients @ values, evidence, values * roots, noise)


def _drawn(
    record: Record, weights: np.ndarray, columns: Sequence[sympy.Expr], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows' nodes and times, how many steps each stands for, and the columns' values."""
    steps = np.flatnonzero(weights[: record.targeted] > 0)
    links = record.network.link_count / record.targeted
    count = int(np.clip(_MOST_LINKS / (links + 1), _FEWEST_ROWS, _MOST_ROWS))
    nodes, times = np.divmod(rng.choice(steps, min(len(steps), _POOL * count), replace=False), len(record.steps))
    values = np.nan_to_num(Rows.of(record, record.filled, nodes, times).at_nodes(columns), posinf=0, neginf=0)
    chances = np.ones(len(nodes))
    if len(nodes) > count:
        # Rows in the tails say most of a formula, so they are drawn by their leverage, and weigh that much less.
        weighted = values * np.sqrt(weights[nodes, times])
        leverages = np.sum(whitened(weighted, weighted @ weighted.T) ** 2, 0)
        chances = np.minimum(1, count * (leverages / leverages.sum() + 1 / len(nodes)) / 2)
    kept = np.flatnonzero(rng.random(len(nodes)) < chances)
    return nodes[kept], times[kept], len(steps) / len(nodes) / chances[kept], values[:, kept]


def _flexible(grammar: Grammar, rng: np.random.Generator) -> list[list[sympy.Expr]]:
    """In blocks that share a prior: of a node's state, of that with its summed inputs, and of each layer's links."""
    fields = [part for part in grammar.own.linear if part.func is not LinkSum]
    simple = [term for term in grammar.plain if term.complexity <= 2.5]
    blocks = [[term.column for term in simple if term.layer is None] + _units(grammar, fields, rng)]
    if len(fields) < len(grammar.own.linear):
        blocks.append([unit for unit in _units(grammar, grammar.own.linear, rng) if unit.has(LinkSum)])
    for layer in grammar.layers:
        units = [LinkSum(layer, unit) for unit in _units(grammar, grammar.link.linear, rng)]
        blocks.append([term.column for term in simple if term.layer == layer] + units)
    return [block for block in blocks if block]


def _units(grammar: Grammar, parts: Sequence[sympy.Expr], rng: np.random.Generator) -> list[sympy.Expr]:
    """Hidden units, each of one to three parts, and centred on a state of the record.

    Half take positive parts by their logarithms. Half of those are times the variable if it is positive, as growth is.
    """
    library = grammar.library
    units = []
    lows, middles = np.quantile(np.nan_to_num(library.table(parts)), [0.02, 0.5], axis=0)
    logs = [
        sympy.log(sympy.Abs(u) + float(low + middle / 100)) if low >= 0 < middle else u
        for u, low, middle in zip(parts, lows, middles, strict=True)
    ]
    own = library.bases[grammar.variable]
    factor = own if np.quantile(library.values(own), 0.02) > 0 else sympy.S.One
    for inputs, scale in ((parts, sympy.S.One), (logs, factor)):
        values = np.nan_to_num(library.table(inputs))
        for k in range(min(_UNITS_A_PART * len(parts), _MOST_UNITS) // 2):
            chosen = rng.permutation(len(parts))[: 1 + k % 3].tolist()
            slopes = rng.choice([0.5, 1, 2]) * rng.normal(size=len(chosen)) / len(chosen) ** 0.5
            slopes /= values[:, chosen].std(0)
            offset = float(slopes @ values[rng.integers(len(values)), chosen])
            argument = sympy.Add(*(float(slope) * inputs[p] for slope, p in zip(slopes, chosen, strict=True)))
            units.append(scale ** (k % 2) * hidden_unit(argument - offset))
    return units


def _readout(gram: np.ndarray, known: int, counts: Sequence[int]) -> tuple[np.ndarray, float, float]:
    """The posterior mean, the evidence, and the chi-square of the fit's own error.

    The first so many columns have no prior, and each block after them has one.
    """
    squares = np.diagonal(gram)[known:-1]
    sizes = np.append(np.sqrt(np.where(squares > 0, squares, np.inf)), 1)  # Constants by node leave nothing of some.
    left = eliminated(gram, range(known), range(known, len(gram))) / np.outer(sizes, sizes)
    blocks = np.repeat(np.arange(len(counts)), counts)
    priors = np.full(len(counts), _PRIORS[0])
    evidences = np.zeros(len(counts))
    for block in [*range(len(counts))] * 2:
        others = np.flatnonzero(blocks != block)
        own = [*np.flatnonzero(blocks == block), -1]
        given = eliminated(left + np.diag(np.append((blocks != block) / priors[blocks], 0)), others.tolist(), own)
        values, axes = np.linalg.eigh(given[:-1, :-1])
        values = np.maximum(values, 1e-12)
        slopes = axes.T @ given[:-1, -1]
        by_prior = np.sum(slopes**2 / (values + 1 / _PRIORS[:, None]) - np.log1p(_PRIORS[:, None] * values), 1)
        priors[block] = _PRIORS[by_prior.argmax()]
        evidences[block] = by_prior.max()
    solution = solve_scaled(left[:-1, :-1] + np.diag(1 / (_LOOSE * priors[blocks])), left[:-1])
    hat = solution[:, :-1]
    flexible = solution[:, -1] / sizes[:-1]
    rest = gram[:known, -1] - gram[:known, known:-1] @ flexible
    return (
        np.append(solve_scaled(gram[:known, :known], rest), flexible),
        float(evidences.sum()),
        float(known + np.sum(hat * hat.T)),
    )
