"""The least-squares problem of published NIPS, for all nodes at once."""

from typing import Any

import numpy as np

from netlaw import _core
from netlaw._runtime.checks import check_finite, real_array
from netlaw._runtime.threads import progress, thread_count


def node_least_squares(
    sources: Any, z: Any, y: Any, exponents: Any, *, nodes: Any = None, threads: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each target i, minimise |y_i - P(z_i) a_i - sum over j != i of sources_j b_ij|.

    The sources are factored once for all targets. Source columns that agree to 3e-7 share their
    coefficient.

    Args:
        sources: (node, column, sample).
        z: (target, delay, sample): the values of which P makes monomials.
        y: (target, sample).
        exponents: (monomial, delay).
        nodes: Which node each target is; by default target i is node i.

    Returns:
        a as (target, monomial), and b as (target, node, column).

    >>> x = np.random.default_rng(0).normal(size=(2, 1, 50))
    >>> own, coupling = nl.kernels.node_least_squares(x, x, 3 * x[::-1, 0], [[0], [1]])
    >>> coupling[..., 0].round(6).tolist()
    [[0.0, 3.0], [3.0, 0.0]]
    """
    arrays = {"sources": real_array("sources", sources), "z": real_array("z", z), "y": real_array("y", y)}
    for name, array in arrays.items():
        check_finite(name, array, ("node", "column", "sample") if array.ndim == 3 else ("node", "sample"))
    nodes = np.arange(len(arrays["y"])) if nodes is None else nodes
    with progress("Solving each node") as report:
        return _core.solve_nodes(
            arrays["sources"], arrays["z"], arrays["y"], nodes, exponents, thread_count(threads), report
        )
