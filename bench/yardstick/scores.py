"""How an answer is compared with the truth."""

import numpy as np
import sympy
from scipy.stats import rankdata

from yardstick.problems import Array, Formulas, LawProblem


def auroc(A: Array, scores: Array) -> float:
    """Area under the ROC curve, over ordered pairs of different nodes."""
    off = ~np.eye(len(A), dtype=bool)
    link, rank = A[off] != 0, rankdata(scores[off])
    return float((rank[link].mean() - (link.sum() + 1) / 2) / (~link).sum())


def _states(p: LawProblem, A: Array | None) -> dict[str, Array]:
    """Recorded states of nodes, or of both ends of the links of A."""
    x = p.x[:: max(1, len(p.x) // 500)]
    ends = {"": slice(None)} if A is None else dict(zip(("", "_j"), np.nonzero(A), strict=True))
    return {v + end: x[:, nodes, c].ravel() for end, nodes in ends.items() for c, v in enumerate(p.variables)}


def _values(formula: sympy.Expr, states: dict[str, Array]) -> Array:
    args = sorted(formula.free_symbols, key=str)
    return sympy.lambdify(args, formula)(*(states[str(a)] for a in args)) + np.zeros(len(next(iter(states.values()))))


def _parsed(formula: object, states: dict[str, Array]) -> sympy.Expr:
    return sympy.sympify(formula, {name: sympy.Symbol(name) for name in states})


def _term_errors(true: object, found: object, states: dict[str, Array]) -> list[float]:
    truth, answer = (
        [t for t in sympy.Add.make_args(sympy.expand_mul(_parsed(f, states))) if t != 0] for f in (true, found)
    )
    if not truth:
        return [1.0] * len(answer)
    basis = np.stack([_values(t, states) for t in truth], 1)
    q, norm = np.linalg.qr(basis)[0], np.linalg.norm

    def outside(values: Array) -> float:
        return float(norm(values - q @ (q.T @ values)))

    terms = [_values(t, states) for t in answer if all(str(s) in states for s in t.free_symbols)]
    native = [t for t in terms if outside(t) <= 0.05 * norm(t)]
    foreign = [t for t in terms if outside(t) > 0.05 * norm(t)]
    # Foreign terms are a true term written another way only if each is needed, and together they make one.
    whole = sum(foreign, 0 * basis[:, 0])
    needed = [t for t in foreign if outside(whole - t) > outside(whole)]
    rewritten = sum(needed, 0 * whole)
    kept = native + (needed if outside(rewritten) <= 0.05 * norm(rewritten) else [])
    total = sum(kept, 0 * whole)
    ratios = np.linalg.lstsq(basis, total, rcond=None)[0]
    misfit = outside(total) / (2 * norm(basis.sum(1)))
    return [min(1.0, abs(r - 1) / (abs(r) + 1) + misfit) for r in ratios] + [1.0] * (len(answer) - len(kept))


def smape(p: LawProblem, own: Formulas, coupling: dict[str, Formulas]) -> float:
    """Mean of |found - true| / (|found| + |true|) over the union of drift terms.

    A missing or extra term counts 1. Terms are compared by their values on the record, so another
    spelling of a term matches, and an inner constant that is slightly off costs its misfit.
    """
    errors = [e for v in p.variables for e in _term_errors(p.own[v], own.get(v, 0), _states(p, None))]
    for layer in p.layers.keys() | coupling.keys():
        true, found = p.coupling.get(layer, {}), coupling.get(layer, {})
        states = _states(p, p.layers.get(layer, sum(p.layers.values())))
        errors += [e for v in p.variables for e in _term_errors(true.get(v, 0), found.get(v, 0), states)]
    return float(np.mean(errors))


def noise_error(p: LawProblem, noise: Formulas) -> float:
    """Relative RMS error of the noise amplitude on the record, for the worst variable."""
    states = _states(p, None)
    pairs = ([abs(_values(_parsed(f[v], states), states)) for f in (p.noise, noise)] for v in p.variables)
    return max(float(np.linalg.norm(found - true) / np.linalg.norm(true)) for true, found in pairs)
