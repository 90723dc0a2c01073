"""Weighted products of columns and targets, summed over a record block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from netlaw._discover.design import FOLDS, Block, Design, batch_sums
from netlaw._discover.equation import Equation

_BY_NODE = {"fold_columns", "node_weights", "node_scores"}


@dataclass(frozen=True)
class Request:
    """The columns wanted for one equation."""

    equation: Equation
    columns: Sequence[sympy.Expr]


@dataclass(frozen=True)
class Moments:
    """Of the columns X and the target y, with the weights W."""

    folds: np.ndarray  # (fold, p + 1, p + 1): [X, y]' W [X, y]
    fold_columns: np.ndarray  # (fold, p + 1, node): sums of W [X, y]
    node_weights: np.ndarray  # (node,)
    samples: int
    # A score is the sum over a node's batch of steps of W [X, 1] times the equation's residual.
    score_squares: np.ndarray | None  # (p + 1, p + 1)
    node_scores: np.ndarray | None  # (p + 1, node): sums of each score times the last
    batches: int

    def __add__(self, other: "Moments") -> "Moments":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if value is not None}
        return replace(self, **sums)

    def pooled(self, nodes: bool) -> "Moments":
        """Over the folds, and with `nodes`, over those too."""
        merged = {name: getattr(self, name).sum(0, keepdims=True) for name in ("folds", "fold_columns")}
        if nodes:
            merged |= {name: merged.get(name, getattr(self, name)).sum(-1, keepdims=True) for name in _BY_NODE}
        return replace(self, **merged)

    @property
    def products(self) -> np.ndarray:
        return self.folds.sum(0)

    @property
    def node_columns(self) -> np.ndarray:
        return self.fold_columns.sum(0)

    def within_nodes(self) -> "Moments":
        """After each node's mean is taken out, which gives each node a constant of its own."""
        means = self.node_columns / np.maximum(self.node_weights, 1e-300)
        folds = self.folds - means @ self.node_columns.T / len(self.folds)
        # What is left of a column that differs only by node is rounding error.
        varies = np.diagonal(folds.sum(0)) > 1e-11 * np.diagonal(self.products)
        varies[-1] = True
        kept = np.outer(varies, varies)
        scores = self.score_squares
        if scores is not None and self.node_scores is not None:
            shifts = np.vstack([means[:-1], np.zeros(means.shape[1])])
            cross = shifts @ self.node_scores.T
            scores = (scores - cross - cross.T + shifts * self.node_scores[-1] @ shifts.T) * kept
        return replace(self, folds=folds * kept, score_squares=scores)

    def node_constants(self, support: Sequence[int], coefficients: np.ndarray) -> np.ndarray:
        """Each node's weighted mean residual; the mean of all for a node that was never seen."""
        sums = self.node_columns[-1] - coefficients @ self.node_columns[list(support)]
        seen = self.node_weights > 0
        return np.where(seen, sums / np.where(seen, self.node_weights, 1), sums.sum() / (self.node_weights.sum() or 1))

    def covariance(self, variance: float) -> np.ndarray:
        """The HAC covariance of X' W residual, from its sums over batches; drawn towards variance * X' W X if few."""
        assert self.score_squares is not None
        squares = self.products[:-1, :-1]
        prior = max(0.1, 2 * len(squares) / (2 * len(squares) + self.batches))
        return (1 - prior) * self.score_squares[:-1, :-1] + prior * variance * squares


def gather(design: Design, requests: Sequence[Request], *, scores: bool = False) -> list[Moments]:
    """One pass over the record for all requests. A step with a gap in any column is left out."""
    columns = {column: None for request in requests for column in request.columns}
    position = {column: k for k, column in enumerate(columns)}
    picks = [[position[column] for column in request.columns] for request in requests]
    targets, batch, nodes = design.record.targets, design.batch, design.record.targeted

    def visit(block: Block) -> tuple[int, list[dict[str, np.ndarray]]]:
        return block.fold, [one(block, request.equation, pick) for request, pick in zip(requests, picks, strict=True)]

    def one(block: Block, equation: Equation, pick: list[int]) -> dict[str, np.ndarray]:
        root = np.sqrt(equation.weights[:nodes, block.span])
        x = np.empty((len(pick) + 1, *root.shape))
        for k, row in enumerate(pick):
            np.multiply(block.columns[row, :nodes], root, out=x[k])
        np.multiply(targets[equation.index, :nodes, block.span], root, out=x[-1])
        sums = np.matmul(x.transpose(1, 0, 2), root[..., None])[..., 0].T
        if not np.isfinite(sums).all():
            gaps = ~np.isfinite(x.sum(0))
            root[gaps] = 0
            np.copyto(x, 0, where=gaps)
            sums = np.einsum("pnt,nt->pn", x, root)
        flat = x.reshape(len(x), -1)
        out = {
            "folds": flat @ flat.T,
            "fold_columns": sums,
            "node_weights": (root**2).sum(1),
            "samples": np.array(np.count_nonzero(root)),
        }
        if scores:
            x[-1] = root
            x *= root * equation.residuals[:nodes, block.span]
            batched = batch_sums(x, batch)
            flat = batched.reshape(len(x), -1)
            out |= {"score_squares": flat @ flat.T, "batches": np.array(np.count_nonzero(flat[-1]))}
            out["node_scores"] = np.einsum("pnb,nb->pn", batched, batched[-1])
        return out

    totals: list[dict[str, Any]] = [{} for _ in requests]
    for fold, results in design.map(list(columns), visit, most=design.most):
        for total, result in zip(totals, results, strict=True):
            for name in ("folds", "fold_columns"):
                value = result.pop(name)
                if name not in total:
                    total[name] = np.zeros((FOLDS, *value.shape))
                total[name][fold] += value
            for name, value in result.items():
                total[name] = total.get(name, 0) + value
    for total in totals:
        for name in total.keys() & _BY_NODE if design.record.fitted else ():
            total[name] = np.pad(total[name], [*[(0, 0)] * (total[name].ndim - 1), (0, design.record.size - nodes)])
    absent: dict[str, Any] = dict.fromkeys(("score_squares", "node_scores"))
    counts: list[dict[str, Any]] = [
        {name: int(total.get(name, 0)) for name in ("samples", "batches")} for total in totals
    ]
    return [Moments(**absent | total | count) for total, count in zip(totals, counts, strict=True)]
