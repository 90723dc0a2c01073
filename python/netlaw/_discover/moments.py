"""Weighted products of instruments, columns and targets, summed over a record block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from netlaw._discover.design import FOLDS, Block, Design, batch_sums
from netlaw._discover.equation import Equation
from netlaw._regression.selection import whitened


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
    scores: np.ndarray | None  # (p + 1, node, batch): sums of W [Z, 1] times the equation's residual
    samples: int

    @property
    def products(self) -> np.ndarray:
        return self.folds.sum(0)

    @property
    def node_instruments(self) -> np.ndarray:
        return self.fold_instruments.sum(0)

    def within_nodes(self) -> "Moments":
        """After each node's mean is taken out, which gives each node a constant of its own."""
        means = self.node_instruments / np.maximum(self.node_weights, 1e-300)
        folds = self.folds - means @ self.node_columns.T / FOLDS
        squares = self.squares - means[:-1] @ self.node_instruments[:-1].T
        # What is left of a column that differs only by node is rounding error.
        varies = np.append(np.diagonal(squares) > 1e-11 * np.diagonal(self.squares), True)
        kept = np.outer(varies, varies)
        scores = self.scores
        if scores is not None:
            scores = (
                np.concatenate([scores[:-1] - means[:-1, :, None] * scores[-1], scores[-1:]]) * varies[:, None, None]
            )
        rise = None if self.rise is None or self.node_rise is None else (self.rise - means @ self.node_rise.T) * kept
        return replace(self, folds=folds * kept, squares=squares * kept[:-1, :-1], scores=scores, rise=rise)

    def node_constants(self, support: Sequence[int], coefficients: np.ndarray) -> np.ndarray:
        """Each node's weighted mean residual; the mean of all for a node that was never seen."""
        sums = self.node_columns[-1] - coefficients @ self.node_columns[list(support)]
        seen = self.node_weights > 0
        return np.where(seen, sums / np.where(seen, self.node_weights, 1), sums.sum() / self.node_weights.sum())

    def covariance(self, variance: float) -> np.ndarray:
        """Of Z' W residual, from its sums over batches, drawn towards variance * Z' W Z if they are few."""
        assert self.scores is not None
        scores = self.scores[:-1].reshape(len(self.squares), -1)
        batches = np.count_nonzero(self.scores[-1])
        prior = max(0.1, 2 * len(scores) / (2 * len(scores) + batches))
        return (1 - prior) * scores @ scores.T + prior * variance * self.squares

    def conditions(self, variance: float, blend: float = 0.0) -> np.ndarray:
        """(condition, p + 1): Z' W [X, y], whitened. `blend` is added to the design's."""
        products = self.products if self.rise is None else self.products + blend / 2 * self.rise
        return whitened(products[:-1], self.covariance(variance))


def gather(design: Design, requests: Sequence[Request], *, scores: bool = False, rise: bool = False) -> list[Moments]:
    """One pass over the record for all requests. A step with a gap in any column is left out."""
    columns = {column: None for request in requests for column in request.columns}
    position = {column: k for k, column in enumerate(columns)}
    picks = [[position[column] for column in request.columns] for request in requests]
    targets, batch = design.targets, design.batch

    def visit(block: Block) -> tuple[int, list[dict[str, np.ndarray]]]:
        return block.fold, [one(block, request, pick) for request, pick in zip(requests, picks, strict=True)]

    def one(block: Block, request: Request, pick: list[int]) -> dict[str, np.ndarray]:
        equation, span, p = request.equation, block.span, len(pick)
        tail = np.array([*(array[:, span] for array in request.arrays), targets[equation.index][:, span]])
        root = np.sqrt(equation.weights[:, span])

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
            z *= root * equation.residuals[:, span]
            out["scores"] = batch_sums(z, batch)
        return out

    totals: list[dict[str, np.ndarray]] = [{} for _ in requests]
    batches: list[list[np.ndarray]] = [[] for _ in requests]
    for fold, results in design.map(list(columns), visit, both_ends=rise, most=design.most):
        for total, kept, result in zip(totals, batches, results, strict=True):
            for name in ("folds", "fold_instruments"):
                value = result.pop(name)
                if name not in total:
                    total[name] = np.zeros((FOLDS, *value.shape))
                total[name][fold] += value
            if scores:
                kept.append(result.pop("scores"))
            for name, value in result.items():
                total[name] = total.get(name, 0) + value
    return [
        Moments(
            total["folds"],
            total.get("rise"),
            total["squares"],
            total["fold_instruments"],
            total["node_columns"],
            total.get("node_rise"),
            total["node_weights"],
            np.concatenate(kept, 2) if scores else None,
            int(total["samples"]),
        )
        for total, kept in zip(totals, batches, strict=True)
    ]
