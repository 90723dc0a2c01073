"""Describes a network that was found or repaired: its Wiring, and how it differs from the given one."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import sparse
from scipy.stats import norm

from netlaw._discover.findings import Link
from netlaw._discover.links import Links, link_cost
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._model.network import Network, count_links
from netlaw._results.wiring import LARGEST_DENSE, Wiring
from netlaw._runtime.checks import abridged, node_name


def as_wiring(network: Network, links: Links | None, unjudged: Mapping[int, str], given: Network | None) -> Wiring:
    empty = sparse.csr_array((network.size, network.size))
    kinds = network.layers or {DEFAULT_LAYER: empty}
    weights = sparse.csr_array(sum(kinds.values()))
    scores = empty if links is None else links.evidence
    if given is not None:
        # The evidence is for changes. A given link that needed none ranks with the surest.
        kept = given.linked
        scores = scores - scores.multiply(kept) + scores.max() * kept.multiply(abs(weights) > 0)
    neg_log_p = scores.copy()
    neg_log_p.data = -np.log(2) - norm.logsf(scores.data)
    matrices = [
        matrix.toarray() if network.size <= LARGEST_DENSE else matrix for matrix in (scores, weights, neg_log_p)
    ]
    names = {node_name(network.nodes, node): reason for node, reason in unjudged.items()}
    return Wiring(*matrices, nodes=network.nodes, unjudged=names, kinds=kinds, tested=network.size**2)  # type: ignore[misc]


def differences(given: Network, repaired: Network) -> tuple[list[Link], list[Link], list[Link]]:
    """The links that are missing, unsupported, and of another weight."""
    found: tuple[list[Link], list[Link], list[Link]] = [], [], []
    names = given.nodes or range(given.size)
    for layer, old in given.layers.items():
        new = repaired.layers[layer]
        for target, source in zip(*(new - old).nonzero(), strict=True):
            before = float(old[target, source])
            after = float(new[target, source])
            found[0 if not before else 1 if not after else 2].append(
                Link(names[source], names[target], layer, after or before)
            )
    return found


def describe(missing: list[Link], unsupported: list[Link], reweighted: list[Link]) -> Iterator[str]:
    kinds = ("missing from the given network", "given but not supported", "of another weight than given")
    for links, kind in zip((missing, unsupported, reweighted), kinds, strict=True):
        if links:
            shown = abridged(f"{link.source} -> {link.target}" for link in links)
            yield f"{len(links)} link(s) {kind}, which the law was fitted with repaired: {shown}"


def doubts(network: Network, links: Links | None, unjudged: Mapping[int, str]) -> Iterator[str]:
    """Why a network that was found from the record alone may be far from the true one."""
    if unjudged:
        reasons = " or ".join(sorted(set(unjudged.values())))
        yield f"the links of {len(unjudged)} node(s), {reasons}: it cannot identify that part of the network"
    count = 0 if links is None else count_links(links.changes)
    if links is None or not count:
        yield "any link: the nodes are independent, or it is too short or synchronised to identify the network"
        return
    if links.ambiguous > 0.1 * count:
        yield f"{links.ambiguous} of {count} sources from nodes in synchrony with them: it cannot identify the network"
    z = [change.data / error.data for change, error in zip(links.changes, links.errors, strict=True)]
    if np.median(np.concatenate(z) ** 2) < 2 * link_cost(network.size, len(links.changes)):
        yield "weak links from none: most are barely above the noise, so it is too short to identify the whole network"
