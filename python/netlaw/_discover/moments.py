"""Weighted products of columns and targets, summed over a record block by block."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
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
    score_squares: np.ndarray | None = None  # (p + 1, p + 1)
    node_scores: np.ndarray | None = None  # (p + 1, node): sums of each score times the last
    batches: int = 0

    def __add__(self, other: Moments) -> Moments:
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if value is not None}
        return replace(self, **sums)

    def pooled(self, nodes: bool) -> Moments:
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

    def within_nodes(self) -> Moments:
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
    columns = list(dict.fromkeys(column for request in requests for column in request.columns))
    position = {column: k for k, column in enumerate(columns)}
    picks = [[position[column] for column in request.columns] for request in requests]
    targets = design.record.targets[:, : design.record.targeted]
    batch = design.batch if scores else None

    def visit(block: Block) -> tuple[int, list[Moments]]:
        pairs = zip(requests, picks, strict=True)
        return block.fold, [_of_block(block, pick, request.equation, targets, batch) for request, pick in pairs]

    # Each fold is summed alone, so that no block has to carry the others' zeros.
    by_fold: dict[int, list[Moments]] = {}
    for fold, parts in design.map(columns, visit, most=design.most):
        by_fold[fold] = list(map(operator.add, by_fold[fold], parts, strict=True)) if fold in by_fold else parts
    return [
        _of_folds({fold: parts[k] for fold, parts in by_fold.items()}, design.record.size) for k in range(len(requests))
    ]


def _of_block(block: Block, pick: Sequence[int], equation: Equation, targets: np.ndarray, batch: int | None) -> Moments:
    """As one fold, and on the nodes that have targets. Scores are gathered only if a batch is given."""
    place = slice(targets.shape[1]), block.span
    root = np.sqrt(equation.weights[place])
    x = np.empty((len(pick) + 1, *root.shape))
    for k, row in enumerate(pick):
        np.multiply(block.columns[row, place[0]], root, out=x[k])
    np.multiply(targets[equation.index][place], root, out=x[-1])
    sums = np.matmul(x.transpose(1, 0, 2), root[..., None])[..., 0].T
    if not np.isfinite(sums).all():
        gaps = ~np.isfinite(x.sum(0))
        root[gaps] = 0
        np.copyto(x, 0, where=gaps)
        sums = np.einsum("pnt,nt->pn", x, root)
    flat = x.reshape(len(x), -1)
    moments = Moments((flat @ flat.T)[None], sums[None], (root**2).sum(1), int(np.count_nonzero(root)))
    if batch is None:
        return moments
    x[-1] = root
    x *= root * equation.residuals[place]
    batched = batch_sums(x, batch)
    flat = batched.reshape(len(x), -1)
    node_scores = np.einsum("pnb,nb->pn", batched, batched[-1])
    return replace(
        moments, score_squares=flat @ flat.T, node_scores=node_scores, batches=int(np.count_nonzero(flat[-1]))
    )


def _of_folds(by_fold: Mapping[int, Moments], size: int) -> Moments:
    """With all folds and all of so many nodes. Those that had no step are zero."""
    total = reduce(operator.add, by_fold.values())
    folds = np.zeros((FOLDS, *total.folds.shape[1:]))
    fold_columns = np.zeros((FOLDS, *total.fold_columns.shape[1:]))
    for fold, part in by_fold.items():
        folds[fold] = part.folds[0]
        fold_columns[fold] = part.fold_columns[0]
    total = replace(total, folds=folds, fold_columns=fold_columns)
    sources = size - len(total.node_weights)
    padded: dict[str, Any] = {}
    for name in _BY_NODE:
        if sources and (values := getattr(total, name)) is not None:
            padded[name] = np.concatenate([values, np.zeros((*values.shape[:-1], sources))], -1)
    return replace(total, **padded)
