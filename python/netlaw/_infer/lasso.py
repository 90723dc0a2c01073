"""The LASSO, by the core's coordinate descent."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlaw import _core
from netlaw._runtime.checks import check_finite, positive_number, real_array, whole_number
from netlaw._runtime.threads import thread_count


@dataclass(frozen=True)
class LassoPath:
    """Solutions for falling penalties.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> path = nl.kernels.lasso(x, 2 * x[:, 0])
    >>> round(float(path.coefficients[path.best, 0]), 1)
    2.0
    """

    penalties: np.ndarray
    coefficients: np.ndarray  # (penalty, column)
    intercepts: np.ndarray
    errors: np.ndarray  # (fold, penalty): held-out mean squared error; no rows without folds
    gap: float  # the largest relative duality gap at which a solution was accepted

    @property
    def best(self) -> int:
        """The index of the penalty with the least held-out error; the last one without folds."""
        return int(self.errors.mean(0).argmin()) if len(self.errors) else len(self.penalties) - 1


def lasso(
    x: Any,
    y: Any,
    penalties: int | Sequence[float] = 100,
    *,
    folds: int = 5,
    weights: Any = None,
    intercept: bool = True,
    smallest: float = 1e-3,
    tolerance: float = 1e-4,
    max_sweeps: int = 10_000,
    threads: int | None = None,
) -> LassoPath:
    """Minimise sum_i w_i (y_i - c - x_i b)^2 / (2 sum_i w_i) + penalty |b|_1 for each penalty.

    Args:
        x: (sample, column). Columns are not rescaled.
        y: (sample,).
        penalties: The penalties, or how many to space geometrically from the least that gives
            b = 0 down to `smallest` times that.
        folds: Consecutive stretches of samples for cross-validation; 1 for none.
        weights: Each sample's weight w.
        intercept: Whether to fit c.
        tolerance: Stop at a duality gap of this times the variance of y, as scikit-learn does.
        max_sweeps: The most passes over the coordinates for one penalty.

    Returns:
        The solution and the held-out errors for each penalty.

    Reference:
        Friedman, Hastie and Tibshirani, J. Stat. Softw. 33, 1 (2010).

    >>> x = np.array([[1.0], [-1.0]])
    >>> nl.kernels.lasso(x, 3 * x[:, 0], [1.0], folds=1).coefficients.tolist()
    [[2.0]]
    """
    x = real_array("x", x)
    y = real_array("y", y)
    if x.ndim != 2 or y.shape != x.shape[:1] or not x.size:
        raise ValueError(f"x must be (sample, column) and y (sample,), but their shapes are {x.shape} and {y.shape}")
    folds = whole_number("folds", folds, 1, len(x))
    weights = np.ones(len(y)) if weights is None else real_array("weights", weights)
    if weights.shape != y.shape or (weights < 0).any() or not all(w.any() for w in np.array_split(weights, folds)):
        raise ValueError("weights need one value a sample, none negative, and some above zero in every fold")
    for name, array in (("x", x), ("y", y), ("weights", weights)):
        check_finite(name, array, ("sample", "column"))
    relative = np.ndim(penalties) == 0
    if relative:
        grid = np.geomspace(1, positive_number("smallest", smallest), whole_number("penalties", penalties, 1, 10_000))
    else:
        grid = np.array([positive_number("a penalty", value) for value in np.ravel(penalties)])
    options = _core.LassoOptions(
        np.sort(grid)[::-1],
        relative,
        intercept,
        positive_number("tolerance", tolerance),
        whole_number("max_sweeps", max_sweeps, 1),
        thread_count(threads),
    )
    path = LassoPath(*_core.lasso_rows(x, y, weights, folds, options))
    if path.gap > tolerance:
        warnings.warn(
            f"the LASSO reached a duality gap of {path.gap:.2g}, not tolerance={tolerance:g}, within "
            f"max_sweeps={max_sweeps}; raise either, or leave out the smallest penalties",
            RuntimeWarning,
            stacklevel=2,
        )
    return path


def rank_columns(grams: np.ndarray) -> list[int]:
    """The columns that a cross-validated LASSO keeps, the largest contribution first.

    `grams` is each fold's Gram matrix of [columns, target], and no column may be all zero.
    """
    scales = np.sqrt(np.diagonal(grams.sum(0)))
    moments = np.pad(grams / np.outer(scales, scales), ((0, 0), (0, 1), (0, 1)))
    moments[:, -1, -1] = 1
    # A ranking needs no precision, and nearly collinear columns would take long to give it.
    options = _core.LassoOptions(np.geomspace(1, 1e-4, 30), True, False, 1e-6, 60, 1)
    path = LassoPath(*_core.lasso_moments(list(moments), options))
    sizes = np.abs(path.coefficients[path.best])
    return [int(k) for k in np.argsort(-sizes, kind="stable") if sizes[k]]
