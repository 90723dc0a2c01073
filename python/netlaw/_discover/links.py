"""The links of each node given the shared law, as changes to a base network (which may be empty)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.stats import norm

from netlaw._discover.pairs import Coupling, NodeSystem, Pairs
from netlaw._infer.grams import eliminated, inverse_scaled, restored, solve_scaled
from netlaw._infer.selection import Selection
from netlaw._model.network import absolute_sum
from netlaw._runtime.threads import parallel_map

_CANDIDATES = 24  # Sources tried for a node in one round, beside those that it has.
_SELF_CANDIDATES = 200
_EXPECTED_COST = 6.0
_FEWEST_FAINT = 10
_TARGETS = 512  # Screened at once.


@dataclass(frozen=True)
class Links:
    """By layer, as sparse matrices: the changes to the base network, and their standard errors."""

    changes: list[sparse.csr_array]
    errors: list[sparse.csr_array]
    evidence: sparse.csr_array  # |z| of each candidate, given the others
    gain: float  # in the criterion, over the base network
    ambiguous: int  # changes for which another source does about as well


def link_cost(size: int, layers: int) -> float:
    """A false link then turns up in about one network of a hundred."""
    return float(2 * np.log(20 * layers * size**2) + 2)


def with_rivals(swaps: np.ndarray) -> int:
    """How many links another source could replace, from the changes of misfit (link, other source)."""
    return int((swaps.min(1, initial=np.inf) < 6).sum())


def faint_rebate(links: Links) -> float:
    """Where links are faint, many lie just short of the cost. It then falls to where 9 in 10 are real (Efron, 2004)."""
    z = np.concatenate(
        [np.abs(change.data) / error.data for change, error in zip(links.changes, links.errors, strict=True)]
    )
    size = links.evidence.shape[0]
    cost = link_cost(size, len(links.changes))
    z = z[z**2 > cost]
    if len(z) < _FEWEST_FAINT:
        return 0.0
    typical = np.median(z)
    grid = np.linspace(2, np.sqrt(cost), 50)
    odds = np.log(len(z) / size**2 / 2) + norm.logpdf(grid, typical, np.hypot(1, 0.3 * typical)) - norm.logpdf(grid)
    likely = grid[odds > np.log(9)]
    return float(cost - likely.min() ** 2) if len(likely) else 0.0


@dataclass(frozen=True)
class _Node:
    target: int
    system: NodeSystem
    chosen: list[int]
    evidence: np.ndarray
    gain: float
    ambiguous: int


def _one_kind_each(selection: Selection, support: list[int], sources: int) -> list[int]:
    """Of a pair's columns in several layers, only the best stays."""
    while twice := [k for k in support if sum(other % sources == k % sources for other in support) > 1]:
        support = min(([other for other in support if other != k] for k in twice), key=selection.criterion)
    return support


class LinkSearch:
    """`present` is what the fit's network adds to the base, by layer. Barred nodes get and give no links.

    `tolerance` is what a link must gain beyond its cost, while the law is in doubt. If nodes are known to be
    alike, their own terms are not.
    """

    def __init__(
        self,
        pairs: Pairs,
        couplings: Sequence[Coupling],
        present: Sequence[sparse.csr_array],
        barred: np.ndarray,
        threads: int,
        tolerance: float = 0.0,
        is_alike: bool = False,
    ) -> None:
        self._is_alike = is_alike
        self._pairs = pairs
        self._couplings = couplings
        self._present = present
        self._barred = barred
        self._threads = threads
        self._size = len(barred)
        self._cost = link_cost(self._size, len(couplings)) + tolerance
        # Where nearly every link has its reverse, the few that lack one are no blind search.
        sizes = absolute_sum(present, self._size)
        linked = sizes > 0
        loops = np.count_nonzero(linked.diagonal())
        mutual = linked.multiply(linked.T).nnz - loops > max(10, 0.9 * (linked.nnz - loops))
        self._expected = sparse.csr_array(0.6 * sizes.sum() / max(sizes.nnz, 1) < sizes.T)
        self._rebate = (link_cost(self._size, len(couplings)) - _EXPECTED_COST) * mutual

    def gain(self, targets: np.ndarray, taken: sparse.csr_array) -> float:
        """What these targets gain from links on pairs that are not taken."""
        return sum(node.gain for node in self._nodes(targets, taken))

    def links(self, private: list[int], law: list[int]) -> Links:
        """`private` are the columns that each node fits for itself, and `law` those that all may move together."""
        everyone = np.flatnonzero(~self._barred)
        parts = np.array_split(everyone, math.ceil(len(everyone) / _TARGETS))
        nodes = [node for targets in parts for node in self._nodes(targets)]
        supports = self._with_self_links(nodes, private, law)

        # The law's columns are common to all nodes: solve for them first, then for each node's weights.
        reduced = [eliminated(n.system.gram, [*private, *s], [*law, -1]) for n, s in zip(nodes, supports, strict=True)]
        total = np.sum(reduced, 0)
        step = solve_scaled(total[:-1, :-1], total[:-1, -1])
        entries = []
        for node, support in zip(nodes, supports, strict=True):
            gram = node.system.gram
            free = [*support, *private]
            inverse = inverse_scaled(gram[np.ix_(free, free)])
            weights = inverse @ (gram[free, -1] - gram[np.ix_(free, law)] @ step)
            for k, column in enumerate(support):
                layer, place = divmod(column - node.system.pairs[0, 0], len(node.system.sources))
                entries.append((layer, node.target, node.system.sources[place], weights[k], abs(inverse[k, k]) ** 0.5))
        table = np.array(entries).reshape(-1, 5)
        layers = [table[table[:, 0] == k] for k in range(len(self._couplings))]
        evidence = np.concatenate(
            [[np.full(len(n.evidence), n.target), n.system.sources, n.evidence] for n in nodes], 1
        )
        return Links(
            [self._matrix(rows[:, 1], rows[:, 2], rows[:, 3]) for rows in layers],
            [self._matrix(rows[:, 1], rows[:, 2], rows[:, 4]) for rows in layers],
            self._matrix(*evidence),
            sum(node.gain for node in nodes),
            sum(node.ambiguous for node in nodes),
        )

    def _matrix(self, targets: np.ndarray, sources: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, (targets.astype(int), sources.astype(int))), shape=(self._size, self._size))

    def _nodes(self, targets: np.ndarray, taken: sparse.csr_array | None = None) -> list[_Node]:
        promise = np.zeros((len(targets), self._size))
        if self._size > 2 * _CANDIDATES:
            parts = np.array_split(targets, min(len(targets) // 32 + 1, 4))
            for coupling in self._couplings:
                scores = parallel_map(partial(self._pairs.screen, coupling), parts, self._threads)
                promise = np.maximum(promise, np.abs(np.concatenate(list(scores))))
        promise[:, self._barred] = -1
        if taken is not None:
            promise[taken[targets].nonzero()] = -1
        return list(parallel_map(lambda k: self._node(targets[k], promise[k]), range(len(targets)), self._threads))

    def _node(self, target: int, promise: np.ndarray) -> _Node:
        rows = np.array([matrix[[target]].toarray()[0] for matrix in self._present])
        best = np.argsort(-promise, kind="stable")[: _CANDIDATES if self._size > 2 * _CANDIDATES else None]
        sources = np.union1d(
            np.append(best[promise[best] >= 0], target),
            np.append(rows.nonzero()[1], self._expected[[target]].indices if self._rebate else []).astype(int),
        )
        system = self._pairs.system(self._couplings, target, sources)
        # The target becomes the residual on the base network.
        weights = np.zeros(len(system.gram) - 1)
        weights[system.pairs] = rows[:, sources]
        system.gram[:] = restored(system.gram, weights)

        # Here the node has own terms to itself, so that an error in them cannot pose as a link.
        others = sources != target
        columns = system.pairs[:, others].ravel()
        own = [] if self._is_alike else [*system.own, *system.pairs[:, ~others].ravel()]
        gram = eliminated(system.gram, own, [*columns, -1])
        costs = np.where(self._expected[[target]].toarray()[0, sources[others]], self._cost - self._rebate, self._cost)
        selection = Selection(gram, np.tile(costs, len(rows)), most=len(columns))
        start = np.flatnonzero(rows[:, sources[others]].ravel())
        support = selection.search([start, [], range(len(columns))], thorough=False)
        support = _one_kind_each(selection, support, int(others.sum()))
        additions, removals, swaps = selection.moves(support)
        strength = np.abs(additions)
        strength[support] = removals
        evidence = np.zeros(len(sources))
        evidence[others] = np.sqrt(np.abs(strength)).reshape(len(rows), -1).max(0, initial=0)
        # The same source in another layer is no rival.
        swaps[np.equal.outer(np.array(support, int) % others.sum(), np.arange(len(columns)) % others.sum())] = np.inf
        return _Node(target, system, columns[support].tolist(), evidence, selection.gain(support), with_rivals(swaps))

    def _with_self_links(self, nodes: Sequence[_Node], private: list[int], law: list[int]) -> list[list[int]]:
        """A self-link looks like an own term, so the fewest that explain how nodes differ are taken."""
        p = len(law)
        layers = len(self._couplings)
        loops = [node.system.pairs[:, node.system.sources == node.target].ravel() for node in nodes]
        blocks = np.array(
            [
                eliminated(n.system.gram, [*private, *n.chosen], [*law, -1, *own])
                for n, own in zip(nodes, loops, strict=True)
            ]
        )
        common = blocks[:, : p + 1, : p + 1].sum(0)
        step = solve_scaled(common[:-1, :-1], common[:-1, -1])
        slopes = blocks[:, p + 1 :, p] - blocks[:, p + 1 :, :p] @ step
        promise = (slopes**2 / (np.diagonal(blocks, axis1=1, axis2=2)[:, p + 1 :] + 1e-300)).max(1)
        tried = np.sort(np.argsort(-promise)[:_SELF_CANDIDATES])
        gram = np.zeros((p + 1 + layers * len(tried),) * 2)
        gram[: p + 1, : p + 1] = common
        for k, block in enumerate(blocks[tried]):
            place = slice(p + 1 + k * layers, p + 1 + (k + 1) * layers)
            gram[place, : p + 1] = block[p + 1 :, : p + 1]
            gram[place, place] = block[p + 1 :, p + 1 :]
            gram[: p + 1, place] = block[: p + 1, p + 1 :]
        count = layers * len(tried)
        # Self-links in proportion to in-strength are a coupling of differences, which is for the law to say.
        strengths = np.array([matrix.sum(1) - matrix.diagonal() for matrix in self._present])
        strengths = strengths[:, [nodes[k].target for k in tried]]
        mixes = np.hstack([np.eye(count), (strengths.T[:, :, None] * np.eye(layers)).reshape(count, layers)])
        mixes = block_diag(mixes, 1)
        gram = mixes.T @ eliminated(gram, range(p), [*range(p + 1, len(gram)), p]) @ mixes
        selection = Selection(gram, np.full(count + layers, self._cost), most=count)
        supports = [list(node.chosen) for node in nodes]
        found = selection.search([[], range(count, count + layers)], thorough=count <= 60)
        for column, strength in zip(found, selection.moves(found)[1], strict=True):
            if column >= count:
                continue
            k = tried[column // layers]
            supports[k].append(int(loops[k][column % layers]))
            nodes[k].evidence[nodes[k].system.sources == nodes[k].target] = strength**0.5
        return supports
