"""The core's loops, for use on their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netlaw import _core
from netlaw._infer.lasso import LassoPath, lasso
from netlaw._infer.least_squares import node_least_squares
from netlaw._model.network import as_graph, as_sparse
from netlaw._model.series import as_series
from netlaw._runtime.checks import real_array, whole_number
from netlaw._runtime.threads import thread_count

__all__ = ["LassoPath", "aggregate", "delay_matrix", "lasso", "node_least_squares"]


def aggregate(network: Any, values: Any, *, per_link: bool = False, threads: int | None = None) -> Any:
    """out[i] = sum over links j -> i of A[i, j] * values[j].

    With `per_link`, values has a row for each link instead, in the order of the matrix's rows and
    then columns. Further axes are kept. A torch tensor gives a tensor, with its gradient.

    Returns:
        The sums, with a row for each target.

    >>> nl.kernels.aggregate([[0, 2], [3, 0]], [1.0, 10.0]).tolist()
    [20.0, 3.0]
    """
    matrix = as_sparse(network, "the network")
    if per_link:
        matrix = matrix.sorted_indices()
        matrix = type(matrix)((matrix.data, np.arange(matrix.nnz), matrix.indptr), (matrix.shape[0], matrix.nnz))
    is_tensor = hasattr(values, "requires_grad")
    values = values if is_tensor else real_array("values", values)
    if tuple(values.shape[:1]) != matrix.shape[1:]:
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but needs one row for each of the {matrix.shape[1]} "
            + ("links" if per_link else "sources")
        )
    rows = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if is_tensor:
        from netlaw._infer.autograd import Aggregate

        sums = Aggregate.apply(rows, as_graph(matrix), False, thread_count(threads))
    else:
        sums = as_graph(matrix).apply(np.ascontiguousarray(rows), False, thread_count(threads))
    return sums.reshape(matrix.shape[0], *values.shape[1:])


def delay_matrix(series: Any, lags: Sequence[int], *, threads: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """z[node, variable, k, row] = x(t - lags[k]), for each time t whose lags stay within its run.

    A negative lag looks ahead. A node's row is NaN, whole, if its window holds a gap anywhere,
    between the lags too.

    Returns:
        z, and each row's t, counted through the runs laid end to end.

    >>> z, rows = nl.kernels.delay_matrix([[0.0], [1.0], [2.0]], [0, 1])
    >>> z[0, 0].tolist(), rows.tolist()
    ([[1.0, 2.0], [0.0, 1.0]], [1, 2])
    """
    runs = as_series(series).runs
    lags = [whole_number("a lag", lag, -(2**30), 2**30) for lag in lags]
    if not lags:
        raise ValueError("lags is empty; [0] gives the present values")
    x = np.concatenate(runs) if len(runs) > 1 else runs[0]
    ends = np.cumsum([len(run) for run in runs]).tolist()
    z, rows = _core.delay_matrix(x.reshape(len(x), -1), ends, lags, thread_count(threads))
    z = z.reshape(*x.shape[1:], len(lags), len(rows))
    if (gaps := np.isnan(x).any(2)).any():
        before = np.pad(gaps.cumsum(0), ((1, 0), (0, 0)))
        broken = before[rows - min(*lags, 0) + 1] > before[rows - max(*lags, 0)]
        np.copyto(z, np.nan, where=broken.T[:, None, None])
    return z, rows
