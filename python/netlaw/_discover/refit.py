"""The last fit of the chosen terms: on the whole record, with standard errors; and their residuals on held-out time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netlaw._discover.assembly import Final
from netlaw._discover.choose import solved
from netlaw._discover.design import Block, Design
from netlaw._discover.equation import Equation, with_these
from netlaw._discover.fit import Fit
from netlaw._discover.moments import Request, gather
from netlaw._discover.shapes import free_constants, moved
from netlaw._discover.stream import Stream, Totals
from netlaw._discover.terms import CONSTANT, Term
from netlaw._infer.grams import inverse_scaled, solve_scaled

_LINEAR = 0.1  # Over this share of its unit, a shape is linear in its constant.


def cross_validated(design: Design, equation: Equation) -> tuple[Equation, Equation]:
    """The fit, and the same with each fold's residuals from coefficients fitted to the other folds."""
    p = len(equation.terms)
    columns = [term.column for term in equation.terms]
    moments = gather(design, [Request(equation, columns)])[0]
    fitted = solved(equation, equation.terms, moments, range(p), equation.constants is not None)

    # The nodes' constants, each fitted to a whole trace, are taken as known.
    folds = moments.folds.copy()
    if fitted.constants is not None:
        folds[..., -1] -= moments.fold_columns @ fitted.constants
    held_out = [solve_scaled(products[:p, :p], products[:p, -1]) for products in folds.sum(0) - folds]
    residuals, unseen = (design.record.targets[equation.index].copy() for _ in range(2))

    def subtract(block: Block) -> None:
        values = block.columns
        residuals[:, block.span] -= np.tensordot(fitted.coefficients, values, 1)
        unseen[:, block.span] -= np.tensordot(held_out[block.fold], values, 1)

    list(design.map(columns, subtract))
    return with_these(fitted, residuals), with_these(fitted, unseen)


def final_fits(fit: Fit, equations: Sequence[Equation], stream: Stream) -> list[Final]:
    network = stream.network

    def refitted(starts: Sequence[Equation]) -> list[Final]:
        found = stream.totals(fit, starts)
        return [_final(fit.design, equation, sums) for equation, sums in zip(starts, found, strict=True)]

    if network.size != fit.design.record.size and any(e.constants is not None for e in equations):
        # Weights and errors come from residuals, so the constants of nodes outside the sample must be known first.
        guesses = [
            e if e.constants is None else replace(e, constants=np.full(network.size, e.constants.mean()))
            for e in equations
        ]
        equations = [final.equation for final in refitted(guesses)]
    return refitted(equations)


def _final(design: Design, equation: Equation, sums: Totals | None) -> Final:
    if sums is None:
        raise ValueError(
            f"the record has too many gaps: no step of {design.record.variables[equation.index]} can be fitted"
        )
    moments = sums.moments
    (step, summed) = sums.variances
    p = len(equation.terms)
    by_node = equation.constants is not None
    constants = free_constants(equation)
    centred = moments.within_nodes() if by_node else moments
    errors = np.sqrt(step / np.maximum(moments.node_weights, 1e-300))
    fitted = solved(equation, equation.terms, moments, range(p), by_node)

    def own(fitted: Equation) -> dict[Term, tuple[np.ndarray, np.ndarray]]:
        return {} if fitted.constants is None else {CONSTANT: (fitted.constants, errors)}

    if not p:
        return Final(fitted, np.zeros((0, 0)), own(fitted))
    if constants:
        # One Gauss-Newton step takes the shapes' constants from the sample's values to the whole record's.
        joint = solved(equation, equation.terms, moments, range(p + len(constants)), by_node)
        changes = joint.coefficients[p:]
        if all(abs(change) < _LINEAR * shape.unit(k) for (shape, k), change in zip(constants, changes, strict=True)):
            fitted = moved(replace(joint, coefficients=joint.coefficients[:p]), constants, changes)

    # The sandwich over batches falls short where a few steps weigh much, so no variance
    # is let fall below the likelihood's.
    inverse = inverse_scaled(centred.products[:-1, :-1])
    covariance = inverse @ centred.covariance(summed) @ inverse.T
    raised = np.sqrt(np.maximum(1, step * np.diagonal(inverse) / (np.diagonal(covariance) + 1e-300)))
    return Final(fitted, covariance * np.outer(raised, raised), own(fitted))
