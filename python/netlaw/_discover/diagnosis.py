"""Whether a law explains its record, and what the record cannot tell apart."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy
from scipy.stats import chi2, norm

from netlaw._discover.choose import Choice
from netlaw._discover.design import Design, batch_sums, defect_share
from netlaw._discover.equation import ROUNDING, Equation
from netlaw._discover.shapes import crowded_slots
from netlaw._engine.program import LinkSum
from netlaw._model.formula import rounded

_FALSE_ALARM = 2e-3  # Over all the tests of one fit.
_SLIGHT = 0.03  # A correlation below this is not worth reporting, however sure.
_TESTED = 1_000_000


def is_exact(design: Design, equation: Equation) -> bool:
    """Whether the residuals are no more than the error of rounding or of the difference scheme."""
    fitted = equation.weights > 0
    size = np.linalg.norm(equation.residuals[fitted])
    if design.theta and design.defect is not None:
        persistent = np.sum(equation.residuals[:, 1:] * equation.residuals[:, :-1]) > 0.5 * size**2
        if persistent and size < 3 * defect_share(design.theta) * np.linalg.norm(design.defect[equation.index][fitted]):
            return True
    return equation.leaves(design) < 10 * ROUNDING


def findings(design: Design, equations: Sequence[Equation]) -> list[str]:
    """What is left in the held-out residuals that a right law would not leave."""
    record = design.record
    span = slice(0, min(len(record.steps), max(8, _TESTED // record.size)))
    probes = dict(_probes(design, span))
    level = _FALSE_ALARM / (len(record.variables) * (len(probes) + 3))
    found = []
    for equation in equations:
        name = record.variables[equation.index]
        weights = equation.weights[:, span]
        z = equation.residuals[:, span] * np.sqrt(weights)
        if design.predicted is not None:  # Sensor noise gives all steps about the same variance.
            z = np.where(weights > 0, equation.residuals[:, span], 0)
        tests = {what: _binned(z, weights > 0, bins) for what, bins in probes.items()}
        worst = min(tests, key=tests.__getitem__)
        if tests[worst] < level:
            found.append(f"the residuals of {name} still depend on {worst}")
        elif _persistence(z, design, level):
            found.append(f"the residuals of {name} persist in time, as under a hidden variable, input or link")
        elif _shared(z, level):
            found.append(f"the residuals of {name} are shared among nodes, as under a common drive or noise")
        for (argument, _), terms in crowded_slots(equation):
            curves = {term.formula / dict(term.curves)[argument] for term in terms}
            exotic = sum(not curve.is_polynomial() for curve in curves)
            if exotic > 2 + any(curve.has(sympy.sin, sympy.cos) for curve in curves) * 2 or any(
                t.shape and not t.shape.fitted for t in terms
            ):
                found.append(
                    f"the terms in {rounded(argument)} that drive {name} imitate a shape that the library lacks"
                )
    return found


def _probes(design: Design, span: slice) -> Iterator[tuple[str, np.ndarray]]:
    """For each quantity that the drift might depend on, the bin of every step."""
    record = design.record
    quantities = {name: sympy.Symbol(name) for name in record.fields}
    for k, layer in enumerate(record.network.layers):
        for name in record.variables:
            quantities[f"the sources' {name} ({layer})"] = LinkSum(k, sympy.Symbol(f"{name}_j"))
    values = np.nan_to_num(design.evaluate(list(quantities.values()), design.instrument_states[..., span]), copy=False)
    few = values.reshape(len(values), -1)[:, :: max(1, values[0].size // 5000)]
    bins = [
        np.searchsorted(np.quantile(sample, np.arange(1, 48) / 48), row)
        for sample, row in zip(few, values, strict=True)
    ]
    yield from zip(quantities, bins, strict=True)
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
    kept = (counts >= 10) & (squares > 0)
    return float(chi2.sf((sums[kept] ** 2 / squares[kept]).sum(), kept.sum())) if kept.any() else 1.0


def _significant(products: np.ndarray, scale: float, level: float) -> bool:
    total = products.sum()
    return bool(abs(total) > norm.isf(level / 2) * np.linalg.norm(products) and abs(total) > _SLIGHT * scale)


def _persistence(z: np.ndarray, design: Design, level: float) -> bool:
    first = 2 if design.predicted is not None else 1
    square = float(np.sum(z**2))
    near = batch_sums(z[:, first:] * z[:, :-first], 8) if z.shape[1] > first else np.zeros(1)
    # Sums over stretches show slow leftovers that single steps hide. A step is skipped between them.
    sums = batch_sums(z * (np.arange(z.shape[1]) % 32 > 0), 32)
    return _significant(near, square, level / 2) or _significant(sums[:, 1:] * sums[:, :-1], np.sum(sums**2), level / 2)


def _shared(z: np.ndarray, level: float) -> bool:
    excess = z.sum(0) ** 2 - (z**2).sum(0)
    return len(z) > 1 and _significant(excess, np.sum(z**2) * (len(z) - 1), level)


def rivals(choice: Choice, layers: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each chosen term that another candidate could replace with about the same likelihood."""
    if not choice.support:
        return
    swaps = choice.selection.moves(choice.support)[2]
    costs = choice.selection.costs

    def shown(k: int) -> str:
        term = choice.candidates[k]
        return rounded(term.formula) + ("" if term.layer is None else f" ({layers[term.layer]})")

    for member, changes in zip(choice.support, swaps, strict=True):
        close = np.flatnonzero((changes < 4) & (changes + costs - costs[member] < 10))
        # A rival that spans the same columns is the same law, written another way.
        if len(close := close[np.abs(changes[close]) > 1e-3]):
            yield shown(member), [shown(k) for k in close[np.argsort((changes + costs)[close])[:3]]]
