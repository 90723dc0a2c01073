"""The classical choice of a delay embedding: mutual information and false nearest neighbours."""

import numpy as np
from scipy.spatial import KDTree

from netlaw._infer.record import Record
from netlaw._reconstruct.windows import by_node, delayed, spread

_NODES = 8
_POINTS = 4000
_LARGEST_DIMENSION = 7


def is_map(record: Record, nodes: np.ndarray) -> bool:
    """Whether samples jump, so that differences would be no derivative."""
    z = delayed(record, by_node(record.states)[spread(nodes, _NODES)], [0, 1, 2])[0]
    return bool(np.nansum(np.diff(z, 2, axis=2) ** 2) > np.nansum(np.diff(z, axis=2)[:, :, 0] ** 2))


def mutual_information(a: np.ndarray, b: np.ndarray) -> float:
    """In nats, from a histogram."""
    seen = np.isfinite(a + b)
    counts = np.histogram2d(a[seen], b[seen], int(np.clip(np.sqrt(seen.sum() / 5), 2, 16)))[0]
    joint = counts / max(counts.sum(), 1)
    kept = joint > 0
    return float(joint[kept] @ np.log(joint[kept] / np.outer(joint.sum(1), joint.sum(0))[kept]))


def first_minimum_delay(record: Record, nodes: np.ndarray) -> int:
    """The first minimum of the average mutual information (Fraser and Swinney, 1986)."""
    x = by_node(record.states)[spread(nodes, _NODES), 0]
    best = np.inf
    longest = max(1, min(200, int(record.typical_run) // 10))
    for delay in range(1, longest + 1):
        information = np.mean([mutual_information(*pair) for pair in delayed(record, x, [0, delay])[0]])
        if information >= best:
            return delay - 1
        best = float(information)
    return longest


def false_neighbour_dimension(record: Record, nodes: np.ndarray, delay: int) -> int:
    """The least dimension at which false nearest neighbours (Kennel et al., 1992) vanish or stop falling."""
    x = by_node(record.states)[spread(nodes, _NODES)]
    before = np.inf
    for dimension in range(1, _LARGEST_DIMENSION + 1):
        shares = []
        for z in delayed(record, x, [delay * k for k in range(dimension + 1)])[0]:
            z = z[..., np.isfinite(z).all((0, 1))]
            z = z[..., :: z.shape[2] // _POINTS + 1]
            if z.shape[2] < 10:
                return max(1, dimension - 1)
            points = z[:, :-1].reshape(-1, z.shape[2]).T
            distances, neighbours = (found[:, 1] for found in KDTree(points).query(points, 2))
            added = np.linalg.norm(z[:, -1] - z[:, -1, neighbours], axis=0)
            shares.append(np.mean((added > 15 * distances + 1e-9) | (np.hypot(added, distances) > 2)))
        share = float(np.mean(shares))
        if share < 0.01:
            return dimension
        if share > 0.9 * before:
            return dimension - 1
        before = share
    return _LARGEST_DIMENSION
