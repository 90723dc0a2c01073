"""Weighted products of instruments, columns and targets, summed over a record block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from netlaw._discover.design import FOLDS, Block, Design, batch_sums
from netlaw._discover.equation import Equation
from netlaw._infer.selection import whitened

_BY_NODE = {"fold_instruments", "node_columns", "node_rise", "node_weights", "node_scores"}


@dataclass(frozen=True)
class Request:
    """The columns wanted for one equation, and arrays (node, step) to use as further ones."""

    equation: Equation
    columns: Sequence[sympy.Expr]
    arrays: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class Moments:
    """With instruments Z and columns X, each followed by the request's arrays, and the target y."""

    folds: np.ndarray  # (fold, p + 1, p + 1): [Z, y]' W [X, y]
    rise: np.ndarray | None  # [Z, y]' W [X at the step's end - X at its start, 0]
    squares: np.ndarray  # Z' W Z
    fold_instruments: np.ndarray  # (fold, p + 1, node): sums of W [Z, y]
    node_columns: np.ndarray  # (p + 1, node): sums of W [X, y]
    node_rise: np.ndarray | None
    node_weights: np.ndarray  # (node,)
    samples: int
    # A score is the sum over a node's batch of steps of W [Z, 1] times the equation's residual.
    score_squares: np.ndarray | None  # (p + 1, p + 1)
    node_scores: np.ndarray | None  # (p + 1, node): sums of each score times the last
    batches: int

    def __add__(self, other: "Moments") -> "Moments":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if value is not None}
        return replace(self, **sums)

    def pooled(self, nodes: bool) -> "Moments":
        """Over the folds, and with `nodes`, over those too."""
        merged = {name: getattr(self, name).sum(0, keepdims=True) for name in ("folds", "fold_instruments")}
        if nodes:
            merged |= {
                name: merged.get(name, getattr(self, name)).sum(-1, keepdims=True) for name in _BY_NODE - {"node_rise"}
            }
        return replace(self, **merged)

    @property
    def products(self) -> np.ndarray:
        return self.folds.sum(0)

    @property
    def node_instruments(self) -> np.ndarray:
        return self.fold_instruments.sum(0)

    def within_nodes(self) -> "Moments":
        """After each node's mean is taken out, which gives each node a constant of its own."""
        means = self.node_instruments / np.maximum(self.node_weights, 1e-300)
        folds = self.folds - means @ self.node_columns.T / len(self.folds)
        squares = self.squares - means[:-1] @ self.node_instruments[:-1].T
        # What is left of a column that differs only by node is rounding error.
        varies = np.append(np.diagonal(squares) > 1e-11 * np.diagonal(self.squares), True)
        kept = np.outer(varies, varies)
        scores = self.score_squares
        if scores is not None and self.node_scores is not None:
            shifts = np.vstack([means[:-1], np.zeros(means.shape[1])])
            cross = shifts @ self.node_scores.T
            scores = (scores - cross - cross.T + shifts * self.node_scores[-1] @ shifts.T) * kept
        rise = None if self.rise is None or self.node_rise is None else (self.rise - means @ self.node_rise.T) * kept
        return replace(self, folds=folds * kept, squares=squares * kept[:-1, :-1], score_squares=scores, rise=rise)

    def node_constants(self, support: Sequence[int], coefficients: np.ndarray) -> np.ndarray:
        """Each node's weighted mean residual; the mean of all for a node that was never seen."""
        sums = self.node_columns[-1] - coefficients @ self.node_columns[list(support)]
        seen = self.node_weights > 0
        return np.where(seen, sums / np.where(seen, self.node_weights, 1), sums.sum() / self.node_weights.sum())

    def covariance(self, variance: float) -> np.ndarray:
        """Of Z' W residual, from its sums over batches, drawn towards variance * Z' W Z if they are few."""
        assert self.score_squares is not None
        prior = max(0.1, 2 * len(self.squares) / (2 * len(self.squares) + self.batches))
        return (1 - prior) * self.score_squares[:-1, :-1] + prior * variance * self.squares

    def conditions(self, variance: float, theta: float = 0.0) -> np.ndarray:
        """(condition, p + 1): Z' W [X, y], whitened. `theta` is added to the design's."""
        products = self.products if self.rise is None else self.products + theta * self.rise
        return whitened(products[:-1], self.covariance(variance))


def gather(design: Design, requests: Sequence[Request], *, scores: bool = False, rise: bool = False) -> list[Moments]:
    """One pass over the record for all requests. A step with a gap in any column is left out."""
    columns = {column: None for request in requests for column in request.columns}
    position = {column: k for k, column in enumerate(columns)}
    picks = [[position[column] for column in request.columns] for request in requests]
    targets, batch, nodes = design.targets, design.batch, design.record.targeted

    def visit(block: Block) -> tuple[int, list[dict[str, np.ndarray]]]:
        block = block.at(slice(nodes))
        return block.fold, [one(block, request, pick) for request, pick in zip(requests, picks, strict=True)]

    def one(block: Block, request: Request, pick: list[int]) -> dict[str, np.ndarray]:
        equation, span, p = request.equation, block.span, len(pick)
        tail = np.array([*(array[:nodes, span] for array in request.arrays), targets[equation.index][:nodes, span]])
        root = np.sqrt(equation.weights[:nodes, span])

        def weighted(head: np.ndarray, rows: Sequence[int], tail: np.ndarray | float) -> np.ndarray:
            out = np.empty((p + len(request.arrays) + 1, *root.shape))
            for k, row in enumerate(rows):
                np.multiply(head[row], root, out=out[k])
            np.multiply(tail, root, out=out[p:])
            return out

        z = weighted(block.instruments, pick, tail)
        x = z if design.plain else weighted(block.regressors(pick), range(p), tail)
        parts = [z] if x is z else [z, x]
        if rise:
            assert block.after is not None
            parts.append(weighted(block.after[pick] - block.before[pick], range(p), 0.0))
        sums = [np.matmul(part.transpose(1, 0, 2), root[..., None])[..., 0].T for part in parts]
        if not all(np.isfinite(total).all() for total in sums):
            gaps = ~np.isfinite(sum(part.sum(0) for part in parts))
            root[gaps] = 0
            for part in parts:
                np.copyto(part, 0, where=gaps)
            sums = [np.einsum("pnt,nt->pn", part, root) for part in parts]
        flat_z, flat_x = z.reshape(len(z), -1), x.reshape(len(x), -1)
        squares = flat_z @ flat_z.T
        out = {
            "folds": squares if x is z else flat_z @ flat_x.T,
            "squares": squares[:-1, :-1],
            "fold_instruments": sums[0],
            "node_columns": sums[x is not z],
            "node_weights": (root**2).sum(1),
            "samples": np.array(np.count_nonzero(root)),
        }
        if rise:
            out |= {"rise": flat_z @ parts[-1].reshape(len(z), -1).T, "node_rise": sums[-1]}
        if scores:
            z[-1] = root
            z *= root * equation.residuals[:nodes, span]
            batched = batch_sums(z, batch)
            flat = batched.reshape(len(z), -1)
            out |= {"score_squares": flat @ flat.T, "batches": np.array(np.count_nonzero(flat[-1]))}
            out["node_scores"] = np.einsum("pnb,nb->pn", batched, batched[-1])
        return out

    totals: list[dict[str, Any]] = [{} for _ in requests]
    for fold, results in design.map(list(columns), visit, both_ends=rise, most=design.most):
        for total, result in zip(totals, results, strict=True):
            for name in ("folds", "fold_instruments"):
                value = result.pop(name)
                if name not in total:
                    total[name] = np.zeros((FOLDS, *value.shape))
                total[name][fold] += value
            for name, value in result.items():
                total[name] = total.get(name, 0) + value
    for total in totals:
        for name in total.keys() & _BY_NODE if design.record.fitted else ():
            total[name] = np.pad(total[name], [*[(0, 0)] * (total[name].ndim - 1), (0, design.record.size - nodes)])
    absent: dict[str, Any] = dict.fromkeys(("rise", "node_rise", "score_squares", "node_scores"))
    counts: list[dict[str, Any]] = [
        {name: int(total.get(name, 0)) for name in ("samples", "batches")} for total in totals
    ]
    return [Moments(**absent | total | count) for total, count in zip(totals, counts, strict=True)]
