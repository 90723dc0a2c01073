"""The predictor of published NIPS: monomials of a node's own delays, plus a basis of every other node's value."""

from itertools import combinations_with_replacement

import numpy as np
import sympy

from netlaw._results.predictor import RANGED, STANDARDISED, Plain, Predictor, Stages, Units


def exponents(variables: int, degree: int) -> np.ndarray:
    """(monomial, variable), for all monomials up to that degree."""
    picks = (pick for size in range(degree + 1) for pick in combinations_with_replacement(range(variables), size))
    return np.array([np.bincount(np.array(pick, int), minlength=variables) for pick in picks])


def polynomial_predictor(
    units: Units, step: float | None, terms: Plain, own: np.ndarray, coupling: np.ndarray
) -> Predictor:
    """From the coefficients (target, variable, monomial) and (target, variable, source, column).

    They give a map's next value if `step` is None, and else a flow's central difference.
    """
    nodes, variables = units.centres.shape
    window = max(terms["lags"]) + 2
    stages = Stages(units, window)
    features = _features(stages, terms, 0)
    if step is not None:  # An Adams-Bashforth step, of a quantity that spans two steps.
        pairs = np.stack([features, _features(stages, terms, 1)], -1).reshape(-1, 2)
        features = np.reshape(stages.add("identity", [(np.array([[0.75, -0.25]]), of) for of in pairs]), (nodes, -1))
    monomials, columns = np.split(features, [own.shape[2]], axis=1)
    kept = np.eye(variables) * (step is not None)
    following = []
    for node in range(nodes):
        matrix = np.hstack([kept, own[node], coupling[node].reshape(variables, -1)])
        following.append((matrix, np.concatenate([stages.samples[node, :, 0], monomials[node], columns.ravel()])))
    stages.add("identity", following)

    basis, mix = _curves(terms, variables)
    target, source = np.nonzero(coupling[:, 0].any(2))
    links = np.column_stack([target, source, np.zeros(len(target))]).astype(np.int32)
    coefficients = coupling[target, 0, source] @ mix * units.scales[target, :1] / (1 if step is None else 2 * step)
    return Predictor(*units, window, None, stages.built, terms["low"], terms["high"], basis, links, coefficients)


def _features(stages: Stages, terms: Plain, shift: int) -> np.ndarray:
    """(node, feature): its own monomials, then its columns as a source, so many samples ago."""
    delays = stages.samples[..., np.add(terms["lags"], shift)]
    flat = delays.reshape(len(delays), -1)
    order = terms["source_order"]
    powers = exponents(flat.shape[1], terms["own_order"])
    own = stages.add("monomials", [(powers, of) for of in flat])
    if terms["whole_network"]:
        powers = exponents(flat.shape[1], order)[1:]
        return np.hstack([own, stages.add("monomials", [(powers, of) for of in flat])])
    values = delays[..., 0]
    if terms["basis"] != "polynomial":
        values = stages.ranged("identity", values, terms["low"], terms["high"])
    if terms["basis"] == "fourier":
        angles = np.pi * np.column_stack([np.repeat([0, 0.5], order), np.tile(np.arange(1, order + 1), 2)])
        columns = np.array(stages.add("sin", [(angles, [0, value]) for value in values.flat]))
    else:
        columns = stages.polynomials(values, _basis(terms, RANGED))
    return np.hstack([own, columns.reshape(len(flat), -1)])


def _basis(terms: Plain, u: sympy.Symbol) -> list[sympy.Expr]:
    degrees = range(1, terms["source_order"] + 1)
    if terms["basis"] == "fourier":
        return [wave(k * sympy.pi * u) for wave in (sympy.sin, sympy.cos) for k in degrees]
    families = {"polynomial": lambda k, u: u**k, "legendre": sympy.legendre, "chebyshev": sympy.chebyshevt}
    return [families[terms["basis"]](k, u) for k in degrees]


def _curves(terms: Plain, variables: int) -> tuple[list[sympy.Expr], np.ndarray]:
    """The coupling functions' basis, and each column as a mix of it while the source's first variable holds still."""
    basis = _basis(terms, STANDARDISED if terms["basis"] == "polynomial" else RANGED)
    if not terms["whole_network"]:
        return basis, np.eye(variables * len(basis), len(basis))
    lags = len(terms["lags"])
    powers = exponents(variables * lags, len(basis))[1:]
    of_first_alone = ~powers[:, lags:].any(1, keepdims=True)
    return basis, np.eye(len(basis))[powers.sum(1) - 1] * of_first_alone
