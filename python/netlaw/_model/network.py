"""Networks in any of their forms, as checked sparse layers. A[i, j] is the link j -> i."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from netlaw import _core
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._runtime.checks import abridged, check_distinct, places_of, real_array


class Network:
    """One sparse matrix a kind of link, on the same nodes.

    SciPy sorts a matrix's rows in place when it needs to, behind the back of the core and of the
    matrix's owner. So an unsorted one is copied, unless it is taken `as_is` for the core alone.
    """

    def __init__(
        self, layers: Mapping[str, sparse.csr_array], size: int, nodes: Sequence[str] | None = None, as_is: bool = False
    ) -> None:
        self.layers = {name: matrix if as_is else _canonical(matrix) for name, matrix in layers.items()}
        self.size = size
        self.nodes = None if nodes is None else tuple(nodes)
        self.graphs = [as_graph(matrix) for matrix in self.layers.values()]
        self.reading: Sequence[str] = ()  # How its file or table was read.
        self._strengths: dict[int, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.layers, self.size, self.nodes, True)

    def __repr__(self) -> str:
        return f"<Network: {self.size} nodes, {', '.join(f'{m.nnz} {name}' for name, m in self.layers.items())}>"

    @property
    def link_count(self) -> int:
        return count_links(self.layers.values())

    @property
    def linked(self) -> sparse.csr_array:
        """Which pairs have a link in any layer."""
        return absolute_sum(self.layers.values(), self.size) > 0

    def in_strength(self, layer: int) -> np.ndarray:
        """The total weight of each node's incoming links in the layer with that number."""
        if layer not in self._strengths:
            self._strengths[layer] = list(self.layers.values())[layer].sum(1)
        return self._strengths[layer]


def count_links(layers: Iterable[sparse.csr_array]) -> int:
    return sum(matrix.nnz for matrix in layers)


def absolute_sum(layers: Iterable[sparse.csr_array], size: int) -> sparse.csr_array:
    return sum(map(abs, layers), sparse.csr_array((size, size)))


def _canonical(matrix: sparse.csr_array) -> sparse.csr_array:
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def as_network(network: Any, nodes: Sequence[str] | None = None, as_is: bool = False) -> Network:
    """From an array, a sparse array, a networkx graph, a labelled table, a dict of those by
    layer, or a Wiring.

    A network that names its nodes is put in the order of `nodes`.
    """
    if isinstance(network, list) and network and all(isinstance(link, tuple) for link in network):
        raise ValueError(
            "a list of tuples may be links or a matrix's rows; give links as networkx.DiGraph(links), or as a "
            "table with the columns source and target, and a matrix as an array"
        )
    if hasattr(network, "columns") and list(network.columns) != list(network.index):
        from netlaw._io.table import Table

        if links := from_links(Table.of_frame(network, "the table of links"), nodes):
            return links
    if hasattr(network, "is_directed") and (
        "edge_default" in network.graph or any(kind for *_, kind in network.edges(data="kind"))
    ):
        network = _by_kind(network)
    if isinstance(network, Network) and not network.layers:
        return network
    if hasattr(network, "layers"):
        network, nodes = _layers_by_name(network, nodes)
    given = network if isinstance(network, Mapping) and not sparse.issparse(network) else {DEFAULT_LAYER: network}
    if not given:
        raise ValueError("the network is an empty dict; give one matrix for each layer")
    layers = {}
    for layer, value in given.items():
        if not isinstance(layer, str):
            raise TypeError(f"layers are named by text, not by {layer!r}")
        what = "the network" if layer == DEFAULT_LAYER else f"layer {layer!r}"
        matrix, names = _named_matrix(value, what)
        if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
            raise ValueError(f"{what} must be square, (target, source), but its shape is {matrix.shape}")
        nodes = names if nodes is None else nodes
        layers[layer] = matrix if names is None or nodes is None else _reordered(matrix, names, nodes, what)
    sizes = {layer: matrix.shape[0] for layer, matrix in layers.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"all layers need the same nodes, but their sizes are {sizes}")
    return Network(layers, next(iter(sizes.values())), nodes, as_is)


def from_links(table: Any, nodes: Sequence[str] | int | None) -> Network | None:
    """The network on these nodes, or on so many, if the table is an edge list."""
    from netlaw._io.links import link_ends, link_layers
    from netlaw._io.runs import left_out

    if (ends := link_ends(table)) is None:
        return None
    layers, names = link_layers(table, ends, nodes, DEFAULT_LAYER)
    network = Network(layers, next(iter(layers.values())).shape[0], names)
    network.reading = left_out(table.notes)
    return network


def _by_kind(graph: Any) -> Any:
    """A networkx graph whose edges have a `kind`, as one graph for each."""
    layers: dict[str, Any] = {}
    for source, target, own in graph.edges(data=True):
        attributes = graph.graph.get("edge_default", {}) | own  # GraphML's defaults.
        if (kind := str(attributes.get("kind", DEFAULT_LAYER))) not in layers:
            layers[kind] = type(graph)()
            layers[kind].add_nodes_from(graph)
        layers[kind].add_edge(source, target, weight=attributes.get("weight", 1))
    return layers or graph


def _layers_by_name(wiring: Any, nodes: Sequence[str] | None) -> tuple[Mapping[str, Any], Sequence[str] | None]:
    if wiring.nodes is None or nodes is None:
        return wiring.layers, nodes or wiring.nodes
    return {
        name: _reordered(matrix, wiring.nodes, nodes, "the wiring") for name, matrix in wiring.layers.items()
    }, nodes


def _named_matrix(value: Any, what: str) -> tuple[sparse.csr_array, list[str] | None]:
    value = value.to_pandas() if hasattr(value, "dims") and value.ndim == 2 else value
    graph = hasattr(value, "is_directed")
    if hasattr(value, "columns") and _rows_are_sources(value.index.name, value.columns.name):
        value = value.T
    if hasattr(value, "columns") and list(value.index) == list(range(value.shape[1])) != list(value.columns):
        value = value if set(value.columns) == set(value.index) else value.set_axis(value.columns)
    if not graph and not (hasattr(value, "columns") and set(map(str, value.columns)) == set(map(str, value.index))):
        if (
            hasattr(value, "columns")
            and value.shape[0] == value.shape[1]
            and list(value.columns) != list(range(len(value)))
        ):
            raise ValueError(
                f"{what} names its rows ({abridged(value.index)}) and columns ({abridged(value.columns)}) differently"
            )
        return as_sparse(value, what), None
    if not (labels := list(value)):
        raise ValueError(f"{what} has no nodes")
    if all(str(label).isdecimal() for label in labels):  # A series without names has them in this order.
        labels.sort(key=int)
    names = [str(label) for label in labels]
    check_distinct(f"the node names of {what}", names)
    if graph:
        import networkx

        # networkx has row = source.
        matrix = networkx.to_scipy_sparse_array(value, labels, dtype=float, format="csc").T
    else:
        matrix = value.rename(index=str, columns=str).loc[names, names]
    return as_sparse(matrix, what), None if names == [str(k) for k in range(len(names))] else names


def _rows_are_sources(rows: Any, columns: Any) -> bool:
    """By the names of a table's axes."""
    return str(rows).lower() in ("source", "from", "pre") or str(columns).lower() in ("target", "to", "post")


def _reordered(matrix: sparse.csr_array, names: Sequence[str], nodes: Sequence[str], what: str) -> sparse.csr_array:
    if list(names) == list(nodes):
        return matrix
    index = places_of(names, nodes, what)
    links = matrix.tocoo()
    check_distinct(f"the node names of {what}", (nodes[k] for k in index))
    return sparse.csr_array((links.data, (index[links.row], index[links.col])), shape=(len(nodes), len(nodes)))


def as_sparse(value: Any, what: str) -> sparse.csr_array:
    """A finite float64 matrix by rows, which shares the caller's arrays where it can."""
    if not sparse.issparse(value):
        value = real_array(what, value)
    elif value.dtype.kind == "c":
        raise ValueError(f"{what} must be real, but its type is {value.dtype}")
    if value.ndim != 2:
        raise ValueError(f"{what} must be a matrix, (target, source), but its shape is {value.shape}")
    if sparse.issparse(value):
        _check_structure(value, what)
    matrix = sparse.csr_array(value, dtype=float)
    with np.errstate(all="ignore"):
        suspect = not np.isfinite(matrix.data.sum())
    if suspect and not (finite := np.isfinite(matrix.data)).all():
        k = finite.argmin()
        target = np.searchsorted(matrix.indptr, k, "right") - 1
        raise ValueError(f"{what} holds {matrix.data[k]} for the link {matrix.indices[k]} -> {target}")
    return matrix


def _check_structure(matrix: Any, what: str) -> None:
    """SciPy trusts indices that it was handed, and its conversions would run outside their arrays."""
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape).check_format()
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # SciPy looks only if the last is above 0.
                raise ValueError("indptr must not fall")
        elif matrix.format == "coo":
            sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
    except ValueError as error:
        raise ValueError(f"{what} is a malformed sparse matrix: {error}") from None


def as_graph(matrix: sparse.csr_array) -> _core.Graph:
    if max(matrix.nnz, *matrix.shape) >= 2**31:
        raise ValueError(f"a layer has {matrix.nnz:,} links and shape {matrix.shape}; the limit is 2**31 - 1 of each")
    return _core.Graph(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])
