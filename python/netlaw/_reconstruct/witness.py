"""What one model of a record says of each pair of nodes."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from netlaw._reconstruct.allowed import Allowed
from netlaw._results.wiring import LARGEST_DENSE

PARTS = 4  # Of the record, over which stability is counted.


class Links(NamedTuple):
    """Tests of links, as lists. A pair may have one for each variable of its target."""

    targets: np.ndarray
    sources: np.ndarray
    odds: np.ndarray  # The log odds of a link.
    neg_log_p: np.ndarray
    weights: np.ndarray
    errors: np.ndarray  # Of the weights.
    delays: np.ndarray
    stability: np.ndarray  # The share of the record's parts in which the effect has the same sign.


class Witness(NamedTuple):
    """The same for all pairs, as matrices (target, source)."""

    odds: np.ndarray
    neg_log_p: np.ndarray
    weights: np.ndarray
    errors: np.ndarray
    delays: np.ndarray
    stability: np.ndarray

    def listed(self) -> Links:
        targets, sources = np.nonzero(~np.eye(len(self.odds), dtype=bool))
        return Links(targets, sources, *(matrix[targets, sources] for matrix in self))


def by_pair(links: Links, size: int, allowed: Allowed, undirected: bool) -> Links:
    """With one test for each allowed pair: the best of those for its variables and, if `undirected`, directions."""
    if allowed.possible is not None:
        kept = allowed.possible[links.targets, links.sources]
        links = Links(*(values[kept] for values in links))
    ends = links.targets, links.sources
    if undirected:
        ends = np.minimum(*ends), np.maximum(*ends)
    pairs, which, tests = np.unique(ends[0] * size + ends[1], return_inverse=True, return_counts=True)
    best = np.lexsort((links.odds, which))[tests.cumsum() - 1]
    neg_log_p = np.zeros(len(pairs))
    np.maximum.at(neg_log_p, which, links.neg_log_p - np.log(tests[which]))
    targets, sources = np.divmod(pairs, size)
    merged = Links(*(values[best] for values in links))._replace(targets=targets, sources=sources, neg_log_p=neg_log_p)
    if not undirected:
        return merged
    if tests.max() <= 2:
        merged = merged._replace(odds=np.bincount(which, links.odds), weights=np.bincount(which, links.weights) / tests)
    return Links(*map(np.append, merged, merged._replace(targets=sources, sources=targets), strict=True))


def matrix_of(size: int, targets: np.ndarray, sources: np.ndarray, values: np.ndarray) -> Any:
    entries = sparse.csr_array((values, (targets, sources)), shape=(size, size))
    return entries.toarray() if size <= LARGEST_DENSE else entries
