"""What passes between regression and the filter: a record to regress, and the terms and noises that it proposes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from netlaw._discover.design import Design
from netlaw._discover.fit import Fit
from netlaw._discover.hypothesis import Hypothesis, Pair
from netlaw._discover.noise import NoiseFit, rough_noise
from netlaw._discover.terms import Term
from netlaw._infer.record import Record
from netlaw._infer.trace import Trace

type Noises = dict[Pair, dict[sympy.Expr, float]]
_CORRELATED = 0.2  # Residuals so correlated get a covariance from the start.
_RUNNERS_UP = 8  # Over all equations.


def first_noises(record: Record, residuals: np.ndarray, levels: np.ndarray, is_noise: np.ndarray) -> Noises:
    """From a first regression's residuals (variable, node, step). Those that are no noise get their level."""
    noises = {
        (k, k): rough_noise(record, k, residuals[k]) if is_noise[k] else {sympy.S.One: float(level)}
        for k, level in enumerate(levels)
    }
    some = np.ma.masked_invalid(residuals.reshape(len(levels), -1)[:, ::5])
    is_correlated = np.abs(np.atleast_2d(np.ma.corrcoef(some))) > _CORRELATED
    for a, b in np.argwhere(np.tril(is_correlated, -1)).tolist():
        if len(noises[a, a]) == len(noises[b, b]) == 1 and is_noise[[a, b]].all():
            noises[a, b] = {sympy.S.One: 0.0}
    return noises


def filtered_record(record: Record, trace: Trace, hypothesis: Hypothesis, like: Record, threads: int) -> Record:
    """The filtered means. A step's target is the shared drift plus what the next samples add to its forecast.

    A term that the law lacks shows in those additions, which are independent of the means before them.
    The variables, hidden ones too, are those of `like`.
    """
    count = len(record.variables)
    states = np.concatenate([trace.after, record.filled[count:]])
    filtered = replace(record, variables=like.variables, ties=like.ties, loose=like.loose, states=states, usable=None)
    drifts = [equation.drift for equation in hypothesis.equations()]
    targets = Design(filtered, threads).evaluate(drifts, states[..., :-1])
    targets += (trace.after - trace.before)[..., 1:] / record.steps
    unseen = np.isnan(trace.innovations[..., 1:])
    targets[:count][unseen] = targets[count:, unseen.all(0)] = np.nan
    return replace(filtered, filtered_targets=targets)


def pooled(hypothesis: Hypothesis, fit: Fit) -> Hypothesis:
    """With coefficients of zero for the regression's terms, their runners-up, and those apt to differ by node."""
    drifts = []
    variables = fit.design.record.variables
    for name, drift, equation, choice in zip(variables, hypothesis.drifts, fit.equations, fit.choices, strict=True):
        # A present shape stands for the regression's refit of it.
        known = {(term.form, term.shape.free) for term in drift if term.shape and term.shape.fitted}
        terms = [term for term in equation.terms if not term.shape or (term.form, term.shape.free) not in known]
        terms += choice.runners_up[: _RUNNERS_UP // len(variables)]
        terms += _divisors([*drift, *terms], fit.library.terms_for(name))
        terms += _differences([*drift, *terms], fit.library.terms_for(name))
        own = (term for term in fit.library.terms_for(name, 1.1) if term.layer is None)
        terms += [term for term in own if term.formula in (1, fit.library.bases[name])]
        drifts.append({**drift, **{term: 0.0 for term in terms if term not in drift}})
    return Hypothesis(tuple(drifts), _pooled_noises(hypothesis, fit))


def _divisors(terms: Sequence[Term], library: Sequence[Term]) -> list[Term]:
    """Monomials of one factor less, which a regression that leans to the present terms can miss."""
    higher = [term for term in terms if term.complexity > 2 and term.formula.is_polynomial()]
    lower = {(term.formula / u, term.layer) for term in higher for u in term.formula.free_symbols}
    return [term for term in library if term.shape is None and (term.formula, term.layer) in lower]


def _differences(terms: Sequence[Term], library: Sequence[Term]) -> list[Term]:
    """x_j - x beside x_j, as a coefficient by node can hide the second half from a regression."""
    sources = [term for term in terms if term.layer is not None and term.formula.is_Symbol]
    wanted = {(term.formula - sympy.Symbol(term.formula.name.removesuffix("_j")), term.layer) for term in sources}
    return [term for term in library if term.shape is None and (term.formula, term.layer) in wanted]


def _pooled_noises(hypothesis: Hypothesis, fit: Fit) -> Noises:
    noise_fit = NoiseFit(fit.design, fit.equations, fit.library.variance_terms())
    variances = noise_fit.variances()
    proposals = {(k, k): noise for k, noise in enumerate(variances)}
    proposals |= {(b, a): noise for (a, b), noise in noise_fit.covariances(variances).items()}
    noises = {pair: dict(terms) for pair, terms in hypothesis.noises.items()}
    for pair, noise in proposals.items():
        terms = [a * b for a in noise.terms for b in noise.terms] if noise.squared else noise.terms
        own = fit.library.bases[fit.design.record.variables[pair[0]]]
        is_plain = pair[0] == pair[1] and own.is_Symbol and own.name not in fit.design.record.wrapped
        further = [sympy.S.One, own**2] if is_plain and len(terms) > 1 else [sympy.S.One]
        for term in [*terms, *further]:
            noises.setdefault(pair, {}).setdefault(term, 0.0)
    return noises
