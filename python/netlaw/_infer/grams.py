"""Least squares on Gram matrices. Where one holds a target, that is its last column."""

from collections.abc import Sequence

import numpy as np

INDEPENDENT = 1e-11  # A column is new only if this fraction of its square lies outside the others' span.


def whitened(moments: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Moment conditions (instrument, column) recombined to be independent and of unit variance."""
    scales = np.sqrt(np.where(np.diagonal(covariance) > 0, np.diagonal(covariance), np.inf))
    values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    kept = values > 1e-12 * values.max(initial=1e-300)
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ (moments / scales[:, None])


def inverse_scaled(matrix: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of a Gram matrix whose columns differ widely in size."""
    scales = deviations(matrix)
    scales[scales == 0] = 1
    return np.linalg.pinv(matrix / scales / scales[:, None], 1e-14) / scales / scales[:, None]


def solve_scaled(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The least-norm solution of its normal equations."""
    return inverse_scaled(matrix) @ right


def deviations(covariance: np.ndarray) -> np.ndarray:
    """The roots of its diagonal, which rounding may have left just below zero."""
    return np.sqrt(np.abs(np.diagonal(covariance)))


def bordered(gram: np.ndarray, columns: np.ndarray, added: np.ndarray) -> np.ndarray:
    """From the Gram matrix of columns (column, row), that of [columns, added]."""
    added = np.atleast_2d(added)
    cross = columns @ added.T
    return np.block([[gram, cross], [cross.T, added @ added.T]])


def eliminated(gram: np.ndarray, free: Sequence[int], kept: Sequence[int]) -> np.ndarray:
    """The Gram matrix of the kept columns, after the free ones are projected out of them."""
    free = list(free)
    kept = list(kept)
    left = gram[np.ix_(kept, kept)]
    if not free:
        return left
    inside = whitened(gram[np.ix_(free, kept)], gram[np.ix_(free, free)])
    remainder = left - inside.T @ inside
    alive = np.diagonal(remainder) > INDEPENDENT * np.diagonal(left)
    return remainder * np.outer(alive, alive)


def restored(grams: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """From Gram matrices of [columns, residual], those of [columns, target]. Both may have leading axes."""
    mix = np.zeros(grams.shape[:-1])
    mix[..., : np.shape(coefficients)[-1]] = coefficients
    mix[..., -1] = 1
    crossed = np.einsum("...ab,...b->...a", grams, mix)
    changed = grams.copy()
    changed[..., -1, :] = changed[..., :, -1] = crossed
    changed[..., -1, -1] = np.sum(crossed * mix, -1)
    return changed
