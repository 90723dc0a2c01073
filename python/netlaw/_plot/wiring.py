"""A wiring: its scores, their cut, the graph, and the ROC curve against a known network."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import networkx
import numpy as np
from matplotlib.axes import Axes
from scipy import sparse
from scipy.sparse import csgraph

from netlaw._plot.panels import FORMULA, Panel, literal
from netlaw._runtime.checks import node_name

_PIXELS = 250
_NAMED = 24
_DRAWN = 400


def wiring_panels(
    scores: Any, links: sparse.csr_array, nodes: Sequence[str] | None, positions: np.ndarray | None, roc: Any
) -> list[list[Panel]]:
    """`links` holds the weights of the pairs that pass the cut, and `roc` the curve's two rates, if any."""
    panels: list[Panel] = [partial(_matrix, scores, nodes), partial(_histogram, scores, links)]
    if roc is not None:
        panels.append(partial(_roc, *roc))
    graph = partial(_graph, scores, links, nodes, positions)
    return [[*panels, graph]]


def _matrix(scores: Any, nodes: Sequence[str] | None, axes: Axes) -> None:
    entries = sparse.coo_array(scores)
    size = scores.shape[0]
    merged = math.ceil(size / _PIXELS)
    image = np.zeros((math.ceil(size / merged),) * 2)
    np.maximum.at(image, (entries.row // merged, entries.col // merged), entries.data)
    shown = axes.imshow(np.log1p(image), "Blues", extent=(-0.5, size - 0.5, size - 0.5, -0.5), interpolation="nearest")
    axes.figure.colorbar(shown, ax=axes, label="log(1 + score)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
        if nodes and size <= _NAMED:
            names = [literal(name, 10) for name in nodes]
            axis.set_ticks(range(size), names, fontsize="x-small", rotation=90 * (axis is axes.xaxis))
    title = f"Scores, the largest of {merged} x {merged}" if merged > 1 else "Scores"
    axes.set(xlabel="source", ylabel="target", title=title)


def _histogram(scores: Any, links: sparse.csr_array, axes: Axes) -> None:
    entries = sparse.coo_array(scores)
    axes.set(xlabel="log(1 + score)", ylabel="pairs", title="Scores and the cut")
    if not entries.nnz:
        return
    kept = _pattern(links)[entries.row, entries.col]
    values = np.log1p(entries.data)
    axes.hist(
        [values[~kept], values[kept]], 40, stacked=True, log=True, color=["0.7", FORMULA], label=["no link", "link"]
    )
    if kept.any():
        axes.axvline(values[kept].min(), color="0.2", linestyle=":", label="weakest link")


def _roc(false: np.ndarray, true: np.ndarray, axes: Axes) -> None:
    axes.plot(false, true, color=FORMULA)
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    axes.set(
        xlabel="false positive rate", ylabel="true positive rate", title=f"ROC, of area {np.trapezoid(true, false):.3f}"
    )


def _pattern(links: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(links.nnz, bool), links.indices, links.indptr), shape=links.shape)


def _graph(
    scores: Any, links: sparse.csr_array, nodes: Sequence[str] | None, positions: np.ndarray | None, axes: Axes
) -> None:
    entries = links.tocoo()
    size = links.shape[0]
    best = np.argsort(-scores[entries.row, entries.col], kind="stable")[:_DRAWN] if links.nnz else entries.row
    graph = networkx.DiGraph()
    if size <= _NAMED or positions is not None:
        graph.add_nodes_from(range(size))
    graph.add_weighted_edges_from(zip(entries.col[best], entries.row[best], entries.data[best], strict=True))
    places = _layout(graph) if positions is None else dict(enumerate(positions))
    few = len(graph) <= _NAMED
    colours = [FORMULA if weight >= 0 else "C3" for *_, weight in graph.edges(data="weight")]
    area = 170 if few else 8
    networkx.draw_networkx_edges(
        graph, places, ax=axes, edge_color=colours, width=0.7, alpha=0.7, arrowsize=7 if few else 4, node_size=area
    )
    networkx.draw_networkx_nodes(graph, places, ax=axes, node_size=area, node_color="0.88" if few else "0.3")
    if few:
        names = {node: literal(node_name(nodes, node), 10) for node in graph}
        networkx.draw_networkx_labels(graph, places, names, font_size=7, ax=axes, clip_on=False)
    title = f"The best {_DRAWN} links" if links.nnz > _DRAWN else f"{links.nnz} links"
    axes.set_title(title + ("; red is negative" if "C3" in colours else ""))
    axes.set_axis_off()
    if positions is not None:
        axes.set_aspect("equal", "datalim")


def _layout(graph: networkx.DiGraph) -> dict[int, np.ndarray]:
    """Distances on the page follow those along links (Kamada and Kawai). Unconnected parts lie a step further."""
    if len(graph) < 3:
        return networkx.circular_layout(graph)
    hops = csgraph.shortest_path(networkx.to_scipy_sparse_array(graph, weight=None), directed=False)
    hops = np.minimum(hops, 0.6 * hops[np.isfinite(hops)].max() + 2, where=np.isinf(hops), out=hops)
    distances = {node: dict(zip(graph, row, strict=True)) for node, row in zip(graph, hops, strict=True)}
    # From a circle, a long chain takes thousands of steps to unwind. Classical scaling starts near the end.
    squares = hops**2 - np.mean(hops**2, 0)
    spreads, axes = np.linalg.eigh((squares.mean(1, keepdims=True) - squares) / 2)
    start = axes[:, -2:] * np.sqrt(np.abs(spreads[-2:])) + np.random.default_rng(0).normal(0, 0.01, (len(hops), 2))
    return networkx.kamada_kawai_layout(graph, distances, dict(zip(graph, start, strict=True)))
