"""A wiring: its scores, their cut, the graph, and the ROC curve against a known network."""

from functools import partial
from typing import Any

import networkx
import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from netlaw._plots.panels import FORMULA, Panel, literal
from netlaw._wiring import Wiring

_PIXELS, _NAMED, _DRAWN = 250, 24, 400


def wiring_panels(wiring: Wiring, truth: Any) -> list[list[Panel]]:
    first: list[Panel] = [partial(_matrix, wiring), partial(_histogram, wiring), partial(_graph, wiring)]
    return [first if truth is None else [*first, partial(_roc, wiring, truth)]]


def _matrix(wiring: Wiring, axes: Axes) -> None:
    entries, size = sparse.coo_array(wiring.scores), wiring.scores.shape[0]
    merged = -(-size // _PIXELS)
    image = np.zeros((-(-size // merged),) * 2)
    np.maximum.at(image, (entries.row // merged, entries.col // merged), entries.data)
    shown = axes.imshow(np.log1p(image), "Blues", extent=(-0.5, size - 0.5, size - 0.5, -0.5), interpolation="nearest")
    axes.figure.colorbar(shown, ax=axes, label="log(1 + score)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
        if wiring.nodes and size <= _NAMED:
            names = [literal(name, 10) for name in wiring.nodes]
            axis.set_ticks(range(size), names, fontsize="x-small", rotation=90 * (axis is axes.xaxis))
    axes.set(xlabel="source", ylabel="target", title="Scores" + f", the largest of {merged} x {merged}" * (merged > 1))


def _histogram(wiring: Wiring, axes: Axes) -> None:
    entries = sparse.coo_array(wiring.scores)
    axes.set(xlabel="log(1 + score)", ylabel="pairs", title="Scores and the cut")
    if not entries.nnz:
        return
    kept, values = wiring.links()[entries.row, entries.col], np.log1p(entries.data)
    axes.hist(
        [values[~kept], values[kept]], 40, stacked=True, log=True, color=["0.7", FORMULA], label=["no link", "link"]
    )
    if kept.any():
        axes.axvline(values[kept].min(), color="0.2", linestyle=":", label="weakest link")


def _graph(wiring: Wiring, axes: Axes) -> None:
    links = wiring.table()
    graph = networkx.from_pandas_edgelist(links.head(_DRAWN), edge_attr="weight", create_using=networkx.DiGraph)
    if wiring.scores.shape[0] <= _NAMED:
        graph.add_nodes_from(wiring.nodes or range(wiring.scores.shape[0]))
    few, connected = len(graph) <= _NAMED, len(graph) > 1 and networkx.is_weakly_connected(graph)
    if few or not connected:
        places = (
            networkx.circular_layout(graph)
            if few
            else networkx.spring_layout(graph.to_undirected(), weight=None, seed=0, iterations=30)
        )
    else:
        places = networkx.kamada_kawai_layout(graph.to_undirected(), weight=None)
    colours = [FORMULA if weight >= 0 else "C3" for *_, weight in graph.edges(data="weight")]
    size = 170 if few else 8
    networkx.draw_networkx_edges(
        graph, places, ax=axes, edge_color=colours, width=0.7, alpha=0.7, arrowsize=7 if few else 4, node_size=size
    )
    networkx.draw_networkx_nodes(graph, places, ax=axes, node_size=size, node_color="0.88" if few else "0.3")
    if few:
        networkx.draw_networkx_labels(graph, places, {node: literal(node, 10) for node in graph}, font_size=7, ax=axes)
    title = f"The best {_DRAWN} links" if len(links) > _DRAWN else f"{len(links)} links"
    axes.set_title(title + "; red is negative" * ("C3" in colours))
    axes.set_axis_off()


def _roc(wiring: Wiring, truth: Any, axes: Axes) -> None:
    axes.plot(*wiring.roc(truth), color=FORMULA)
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", title=f"ROC, of area {wiring.auroc(truth):.3f}")
