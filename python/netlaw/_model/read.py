"""Reads series, networks, tables and laws."""

import re
import tomllib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from netlaw._io.arrays import NETWORKS, NODES, Arrays, Companions, array_runs, chosen
from netlaw._io.columns import table_runs
from netlaw._io.formats import damage_named, opened
from netlaw._io.laboratory import MNE_ENDINGS, mne_runs, nwb_runs
from netlaw._io.runs import Layout, Run, left_out
from netlaw._io.table import Column, Table
from netlaw._io.text import Header
from netlaw._model.law import PARTS, Law
from netlaw._model.network import Network, as_network, from_links
from netlaw._model.series import Series, arguments_of
from netlaw._runtime.checks import abridged, check_distinct, first_place, places_of

type AnyPath = str | PathLike[str]


def read_series(
    paths: AnyPath | Sequence[AnyPath],
    *,
    dt: float | None = None,
    variables: Sequence[str] | None = None,
    discrete: bool = False,
    time: Column = None,
    node: Column = None,
    run: Column = None,
    inputs: Sequence[str] = (),
    key: str | None = None,
    axes: Sequence[str] | None = None,
    header: Header = None,
    encoding: str = "utf-8",
) -> Series:
    """A series from files of text, xlsx, Parquet, npy, npz, mat, HDF5, NWB or MNE's formats, each a run or more.

    A wide table has a column a node. A long one has the columns time, node, and one a variable. Printing the
    series says how it was read, and what was left out.

    Args:
        paths: One file or several.
        dt: The usual step. By default it comes from the file's times, or is 1.
        variables: Their names, where a wide table has that many columns for each node.
        discrete: Whether the record comes from a map.
        time, node, run: The column (by heading, or position from 0) or array that has this role; False for none.
        inputs: The columns, arrays or channels that are measured signals, and no nodes.
        key: The sheet, array or time series, where a file has several.
        axes: An array's axes, if they are not (run,) time, node (, variable).
        header: The line of the headings, from 0; True for the table's first; False for none.
        encoding: Of text.

    Returns:
        The runs of all files.

    >>> _ = Path("cells.csv").write_text('time,a,b\\n0,1,2\\n0.5,3,4\\n')
    >>> series = nl.read_series("cells.csv")
    >>> series.nodes, series.dt
    (('a', 'b'), 0.5)
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if not files:
        raise ValueError("no file was given")
    variables = [variables] if isinstance(variables, str) else variables
    inputs = [inputs] if isinstance(inputs, str) else inputs
    layout = Layout(variables, time, node, run, inputs or (), dt is not None, key, axes, header, encoding)
    runs = [run for path in files for run in _runs(path, layout)]
    try:
        arguments, reading = arguments_of(runs, dt, variables, "the files")
        arguments["discrete"] |= bool(discrete)
        series = Series(**arguments)
    except ValueError as error:
        raise ValueError(f"{abridged(files)}: {error}") from None
    series.reading = (f"Read from {abridged(path.name for path in files)}.", *reading)
    return series


def _runs(path: Path, layout: Layout) -> list[Run]:
    if path.suffix.lower() == ".nwb":
        return nwb_runs(path, layout)
    if path.name.lower().endswith(MNE_ENDINGS):
        return mne_runs(path, layout)
    with opened(path, layout) as content:
        if not isinstance(content, Table):
            return array_runs(content, layout, str(path))
        if layout.axes:
            raise ValueError(f"{path} is a table, whose rows are times; axes= is for arrays")
        return table_runs(content, layout)


def read_network(
    path: AnyPath,
    nodes: Sequence[str] | int | None = None,
    *,
    key: str | None = None,
    header: Header = None,
    encoding: str = "utf-8",
) -> Network:
    """A network from a matrix (row = target), an edge list or GraphML, in any format that `read_series` takes.

    An edge list has the columns source and target, and perhaps weight, sign and kind. `nodes` (names,
    or a count) adds the nodes that have no links, and sets the order.

    Returns:
        The network, whose `layers` hold a sparse matrix for each kind of link.

    >>> _ = Path("links.csv").write_text('source,target\\na,b\\n')
    >>> nl.read_network("links.csv").layers["links"].toarray().tolist()
    [[0.0, 0.0], [1.0, 0.0]]
    """
    path = Path(path)
    if path.suffix.lower() == ".graphml":
        matrix, reading = _graph(path)
    else:
        with opened(path, Layout(key=key, header=header, encoding=encoding)) as content:
            if isinstance(content, Table) and (links := from_links(content, nodes)):
                return links
            matrix, reading = (
                _table_matrix(content) if isinstance(content, Table) else _array_matrix(content, key, path)
            )
    try:
        network = as_network(matrix, None if isinstance(nodes, int) else nodes)
        if isinstance(nodes, int) and not all(map(str.isdecimal, network.nodes or ())):
            raise ValueError(f"it names its nodes ({abridged(network.nodes or ())}), but the series does not")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    network.reading = reading
    return network


def _graph(path: Path) -> tuple[Any, list[str]]:
    import networkx

    with damage_named(path):
        graph = networkx.read_graphml(path)
    by_link = [graph.graph.get("edge_default", {}), *(attributes for *_, attributes in graph.edges(data=True))]
    for attributes in by_link:
        attributes |= {name.lower(): attributes.pop(name) for name in list(attributes)}
    others = sorted({name for attributes in by_link for name in attributes} - {"weight", "kind", "id"})
    return graph, left_out([f"the links' attribute {name!r}" for name in others])


def _array_matrix(arrays: Arrays, key: str | None, path: Path) -> tuple[Any, list[str]]:
    name = chosen(arrays, key, NETWORKS, True, str(path))
    others = Companions(arrays, [name])
    matrix = arrays[name] if hasattr(arrays[name], "nnz") else np.asarray(arrays[name])
    if matrix.ndim == 2 and (labels := others.labels(*NODES, count=matrix.shape[0])):
        if matrix.shape != (len(labels),) * 2:
            raise ValueError(f"{path} has {len(labels)} names, but {name} has shape {matrix.shape}")
        matrix = Network(as_network(matrix).layers, len(labels), labels)
    return matrix, [f"The network is the array {name}.", *others.unused()]


def _table_matrix(table: Table) -> tuple[np.ndarray | pandas.DataFrame, list[str]]:
    rows, width = table.shape
    labelled = table.header is not None and width == rows + 1
    if width != rows + labelled:
        raise ValueError(
            f"{table.name} has {rows} rows and {width} columns; a network is a square matrix, or an edge list with "
            "the header source,target"
        )
    values = table.numbers(list(range(labelled, width)))
    if place := first_place(np.isnan(values)):
        row, column = place
        raise table.error(row, f"column {column + 1 + labelled} needs a finite weight; 0 is no link")
    if table.header is None:
        return values, left_out(table.notes)
    labels = table.header[labelled:]
    check_distinct(f"the node names in {table.name}", labels)
    if labelled:
        check_distinct(f"the rows' names in {table.name}", table.texts(0))
        values = values[np.argsort(places_of(table.texts(0), labels, f"the first column of {table.name}"))]
    # A corner such as "source" or "source/target" says what the rows are.
    corner = re.split(r"\W", table.labels[0])[0] if labelled else None
    return pandas.DataFrame(values, pandas.Index(labels, name=corner), labels), left_out(table.notes)


def read_table(
    path: AnyPath, *, key: str | None = None, header: Header = None, encoding: str = "utf-8"
) -> pandas.DataFrame:
    """Any table as people save it, such as positions or snapshots. A column is numbers if all of its cells are.

    Returns:
        Its rows under its header.

    >>> _ = Path("places.csv").write_text('cell;x\\na;1,5\\n')
    >>> nl.read_table("places.csv")["x"].tolist()
    [1.5]
    """
    with opened(Path(path), Layout(key=key, header=header, encoding=encoding)) as table:
        if not isinstance(table, Table):
            raise ValueError(f"{path} holds arrays, not a table")
    columns = {k: table.texts(k) if table.parsed(k)[1].any() else table.parsed(k)[0] for k in range(table.shape[1])}
    return pandas.DataFrame(columns).set_axis(table.header or range(table.shape[1]), axis=1)


def read_law(path: AnyPath) -> Law:
    """A law from a TOML file with the tables own, coupling, noise and parameters, as `Law` takes them.

    Returns:
        The law.

    >>> _ = Path("law.toml").write_text('own.x = "-x"')
    >>> nl.read_law("law.toml").own["x"]
    -x
    """
    try:
        parts: dict[str, Any] = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        parts = {name.lower(): part for name, part in parts.items()}
        if unknown := parts.keys() - set(PARTS):
            raise ValueError(f"unknown entries {sorted(unknown)}; a law has {', '.join(PARTS)}")
        return Law(parts.pop("own", {}), **parts)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
