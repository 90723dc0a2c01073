"""Whether a law explains its record, and what the record cannot tell apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy.stats import chi2, norm

from netlaw._discover.choose import Choice
from netlaw._discover.design import Design, batch_sums
from netlaw._discover.equation import Equation
from netlaw._discover.terms import Term, shapes_of
from netlaw._engine.program import LinkSum
from netlaw._infer.estimation import Estimation
from netlaw._model.formula import rounded

_FALSE_ALARM = 2e-3  # Over all the tests of one fit.
_SLIGHT = 0.03  # A correlation below this is not worth reporting, however sure.
_FORETOLD = 0.02  # The share of a residual's variance, likewise.
_PAIRED_NODES = 50
_TESTED = 1_000_000


def findings(design: Design, equations: Sequence[Equation]) -> list[str]:
    """What is left in the residuals that a right law would not leave."""
    record = design.record
    span = slice(0, min(len(record.steps), max(8, _TESTED // record.size)))
    probes = dict(_probes(design, span))
    level = _FALSE_ALARM / (len(record.variables) * (len(probes) + 3))
    found = []
    for equation in equations:
        name = record.variables[equation.index]
        weights = equation.weights[:, span]
        z = equation.residuals[:, span] * np.sqrt(weights)
        tests = {what: _binned(z, weights > 0, bins) for what, bins in probes.items()}
        worst = min(tests, key=tests.__getitem__)
        if tests[worst] < level:
            found.append(f"the residuals of {name} still depend on {worst}")
        elif _persistence(z, level):
            found.append(f"the residuals of {name} persist in time, as under a hidden variable, input or link")
        elif _shared(z, level) or _foretold(z, level):
            found.append(f"the residuals of {name} are shared among nodes, as under a common drive or noise")
    return found


def imitations(variables: Sequence[str], equations: Sequence[Equation]) -> Iterator[str]:
    """Where several curves of one argument stand in for another."""
    for equation in equations:
        by_argument: dict[tuple[sympy.Expr, bool], set[sympy.Expr]] = defaultdict(set)
        for term in equation.terms:
            for argument, factor in term.curves:
                by_argument[argument, term.layer is None].add(term.formula / factor)
        gridded = {shape.parts[0] for shape in shapes_of(equation.terms) if not shape.fitted}
        for (argument, _), curves in by_argument.items():
            exotic = sum(not curve.is_polynomial() for curve in curves)
            has_waves = any(curve.has(sympy.sin, sympy.cos) for curve in curves)
            if exotic > 2 + 2 * has_waves or argument in gridded:
                name = variables[equation.index]
                yield f"the terms in {rounded(argument)} that drive {name} imitate a shape that was not found"


def innovation_equations(fitted: Estimation) -> tuple[Design, list[Equation]]:
    """The filter's means as a record, with the innovations as the residuals of its steps."""
    record = fitted.masked.record
    trace = fitted.trace
    hidden = [name for name in fitted.model.variables if name not in record.variables]
    variables = (*record.variables, *hidden)
    means = trace.after[[fitted.model.variables.index(name) for name in variables]]
    states = np.concatenate([means, record.filled[len(record.variables) :]])
    residuals = trace.innovations[..., 1:] / record.steps
    known = np.isfinite(residuals)
    weights = np.where(known, record.steps**2 / trace.variances[..., 1:], 0)
    equations = [Equation(k, weights[k], residuals=np.where(known[k], residuals[k], 0)) for k in range(len(weights))]
    return Design(replace(record, variables=variables, states=states), fitted.whole.threads), equations


def filter_findings(fitted: Estimation) -> list[str]:
    design, equations = innovation_equations(fitted)
    return findings(
        design, [equation for equation, is_exact in zip(equations, fitted.exact, strict=True) if not is_exact]
    )


def unsettled(fitted: Estimation) -> list[str]:
    return [] if fitted.maximum.converged or fitted.exact.all() else ["the fit of the likelihood did not converge"]


def _probes(design: Design, span: slice) -> Iterator[tuple[str, np.ndarray]]:
    """For each quantity that the drift might depend on, the bin of every step."""
    record = design.record
    quantities = {name: sympy.Symbol(name) for name in record.fields}
    for k, layer in enumerate(record.network.layers):
        for name in record.variables:
            quantities[f"the sources' {name} ({layer})"] = LinkSum(k, sympy.Symbol(f"{name}_j"))
    values = np.nan_to_num(design.evaluate(list(quantities.values()), design.record.states[..., span]), copy=False)
    few = values.reshape(len(values), -1)[:, :: max(1, values[0].size // 5000)]
    bins = [
        np.searchsorted(np.quantile(sample, np.arange(1, 48) / 48), row)
        for sample, row in zip(few, values, strict=True)
    ]
    yield from zip(quantities, bins, strict=True)
    # A smooth misfit shows better in a few bins, and most in the tails.
    yield from (
        (f"{name}, smoothly", np.searchsorted([1, 6, 24, 42, 47], fine, "right"))
        for name, fine in zip(quantities, bins, strict=True)
    )
    names = record.variables[:5]
    for a, first in enumerate(names):
        for b, second in enumerate(names[:a]):
            yield f"{second} and {first} together", bins[a] // 6 * 8 + bins[b] // 6
    shape = values.shape[1:]
    yield "the node", np.broadcast_to(np.arange(shape[0])[:, None], shape)
    yield "the time", np.broadcast_to(np.arange(shape[1]) * 24 // shape[1], shape)


def _binned(z: np.ndarray, fitted: np.ndarray, bins: np.ndarray) -> float:
    """The p-value of the bins' means being zero."""
    counts, sums, squares = (np.bincount(bins.ravel(), values.ravel()) for values in (fitted, z, z * z))
    # Where a node is at rest, what is left may be all of one sign, but it is too small to matter.
    squares = np.maximum(squares, _SLIGHT * counts * squares.sum() / max(counts.sum(), 1))
    kept = (counts >= 10) & (squares > 0)
    return float(chi2.sf((sums[kept] ** 2 / squares[kept]).sum(), kept.sum())) if kept.any() else 1.0


def _significant(products: np.ndarray, scale: float, level: float) -> bool:
    total = products.sum()
    return bool(abs(total) > norm.isf(level / 2) * np.linalg.norm(products) and abs(total) > _SLIGHT * scale)


def _persistence(z: np.ndarray, level: float) -> bool:
    square = float(np.sum(z**2))
    near = batch_sums(z[:, 1:] * z[:, :-1], 8) if z.shape[1] > 1 else np.zeros(1)
    # Sums over stretches show slow leftovers that single steps hide. A step is skipped between them.
    sums = batch_sums(z * (np.arange(z.shape[1]) % 32 > 0), 32)
    return _significant(near, square, level / 2) or _significant(sums[:, 1:] * sums[:, :-1], np.sum(sums**2), level / 2)


def _shared(z: np.ndarray, level: float) -> bool:
    excess = z.sum(0) ** 2 - (z**2).sum(0)
    return len(z) > 1 and _significant(excess, np.sum(z**2) * (len(z) - 1), level)


def _foretold(z: np.ndarray, level: float) -> bool:
    """Whether other nodes' recent residuals foretell a node's, by Hosking's portmanteau (JASA 75, 602, 1980)."""
    z = z[z.any(1)][:_PAIRED_NODES]
    if len(z) < 2 or z.shape[1] < 100:
        return False
    z = z / np.linalg.norm(z, axis=1, keepdims=True)
    others = ~np.eye(len(z), dtype=bool)
    lags = range(1, 5)
    found = sum(np.sum((z[:, lag:] @ z[:, :-lag].T)[others] ** 2) for lag in lags)
    expected = sum(np.sum((z[:, lag:] ** 2 @ z[:, :-lag].T ** 2)[others]) for lag in lags)
    count = len(lags) * others.sum()
    return bool(count * found > expected * chi2.isf(level, count) and found - expected > _FORETOLD * len(z))


def rivals(choice: Choice, kept: Sequence[Term], layers: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each chosen and `kept` term that another candidate could replace with about the same likelihood."""
    if not choice.support:
        return
    swaps = choice.selection.moves(choice.support)[2]
    costs = choice.selection.costs

    def shown(k: int) -> str:
        term = choice.candidates[k]
        return rounded(term.formula) + ("" if term.layer is None else f" ({layers[term.layer]})")

    for member, changes in zip(choice.support, swaps, strict=True):
        if choice.candidates[member].form not in [term.form for term in kept]:
            continue
        close = np.flatnonzero((changes < 4) & (changes + costs - costs[member] < 10))
        # A rival that spans the same columns is the same law, written another way.
        if len(close := close[np.abs(changes[close]) > 1e-3]):
            yield shown(member), [shown(k) for k in close[np.argsort((changes + costs)[close])[:3]]]
