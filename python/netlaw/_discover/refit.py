"""The last fit of the chosen terms: standard errors, and residuals on held-out time."""

from dataclasses import dataclass

import numpy as np

from netlaw._discover.choose import solved
from netlaw._discover.design import Block, Design
from netlaw._discover.equation import Equation, with_these
from netlaw._discover.moments import Moments, Request, gather
from netlaw._discover.shapes import columns_with_constants
from netlaw._regression.selection import solve_scaled


@dataclass(frozen=True)
class Final:
    equation: Equation
    held_out: Equation  # Its residuals in each fold come from coefficients fitted to the other folds.
    covariance: np.ndarray  # Of the coefficients, then the shapes' free constants.


def final_fit(design: Design, equation: Equation) -> Final:
    p, by_node = len(equation.terms), equation.constants is not None
    moments = gather(design, [Request(equation, columns_with_constants(equation))], scores=True)[0]
    fitted = solved(equation, equation.terms, moments, range(p), by_node)
    centred = moments.within_nodes() if by_node else moments

    # The nodes' constants, each fitted to a whole trace, are taken as known.
    folds = moments.folds.copy()
    if fitted.constants is not None:
        folds[..., -1] -= moments.fold_instruments @ fitted.constants
    others = folds.sum(0) - folds
    held_out = [solve_scaled(products[:p, :p], products[:p, -1]) for products in others]
    residuals, unseen = (design.targets[equation.index].copy() for _ in range(2))

    def subtract(block: Block) -> None:
        columns = block.regressors()
        residuals[:, block.span] -= np.tensordot(fitted.coefficients, columns, 1)
        unseen[:, block.span] -= np.tensordot(held_out[block.fold], columns, 1)

    for _ in design.map([term.column for term in equation.terms], subtract):
        pass
    return Final(with_these(fitted, residuals), with_these(fitted, unseen), _covariance(design, equation, centred))


def _covariance(design: Design, equation: Equation, moments: Moments) -> np.ndarray:
    """The sandwich over batches. It falls short where a few steps weigh much, so on a clean record
    no variance is let fall below the likelihood's."""
    step, summed = equation.long_run_variance(design.batch)
    if not len(moments.squares):
        return moments.squares
    inverse = solve_scaled(moments.products[:-1, :-1], np.eye(len(moments.squares)))
    covariance = inverse @ moments.covariance(summed) @ inverse.T
    if design.plain:
        raised = np.sqrt(np.maximum(1, step * np.diagonal(inverse) / (np.diagonal(covariance) + 1e-300)))
        covariance *= np.outer(raised, raised)
    return covariance
