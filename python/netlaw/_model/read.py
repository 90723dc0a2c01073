"""Reads series, networks, tables and laws."""

import tomllib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from netlaw._io.arrays import AXES, in_order
from netlaw._io.columns import table_runs
from netlaw._io.formats import Arrays, chosen, damage_named, named, opened
from netlaw._io.runs import Run, aligned, times_of
from netlaw._io.table import Table, is_number
from netlaw._model.law import PARTS, Law
from netlaw._model.network import Network, as_network, from_links
from netlaw._model.series import Series
from netlaw._runtime.checks import abridged, check_distinct, places_of

AnyPath = str | PathLike[str]
_FEW = 12  # Of three axes, a longer last one may as well be nodes, and a shorter first one runs.
_NETWORKS = ("a", "adjacency", "network", "w", "weights")


def read_series(
    paths: AnyPath | Sequence[AnyPath],
    *,
    dt: float | None = None,
    variables: Sequence[str] | None = None,
    discrete: bool = False,
    key: str | None = None,
    axes: Sequence[str] | None = None,
) -> Series:
    """A series from files of text (gzipped or not), xlsx, Parquet, npy, npz, mat or HDF5, each a run or more.

    A wide table has a column a node. A long one has the columns time, node, and one a variable.

    Args:
        paths: One file or several.
        dt: The usual step. By default it comes from the file's times, or is 1.
        variables: Their names, where a wide table has that many columns for each node.
        discrete: Whether the record comes from a map.
        key: The sheet or the array, where a file has several.
        axes: An array's axes, if they are not (run,) time, node (, variable).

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
    runs: list[Run] = []
    for path in files:
        content = opened(path, key)
        if isinstance(content, Table) and axes:
            raise ValueError(f"{path} is a table, whose rows are times; axes= is for arrays")
        runs += (
            table_runs(content, variables)
            if isinstance(content, Table)
            else _array_runs(content, path, variables, key, axes)
        )
    runs = aligned(runs, variables, abridged(files))
    try:
        times, (_, _, nodes, names) = times_of(runs, dt), runs[0]
        return Series(
            [run.x for run in runs], None if times else dt, names, discrete=discrete, nodes=nodes, times=times
        )
    except ValueError as error:
        raise ValueError(f"{abridged(files)}: {error}") from None


def _array_runs(
    arrays: Arrays, path: Path, variables: Sequence[str] | None, key: str | None, axes: Sequence[str] | None
) -> list[Run]:
    others: Arrays
    if key is None and variables and len(variables) > 1 and all(name in arrays for name in variables):
        x, others = (
            np.stack([arrays[name] for name in variables], -1),
            {k: a for k, a in arrays.items() if k not in variables},
        )
    else:
        x, others = chosen(arrays, key, ("x", "series", "data", "traces"), False, path)
    times, dt, nodes = (
        named(others, "time", "times", "t"),
        named(others, "dt"),
        _labels(others, "nodes", "names", "labels"),
    )
    variables, network = _labels(others, "variables") or variables, named(others, *_NETWORKS)
    size = len(nodes) if nodes else None if network is None else network.shape[0]
    if not axes:
        axes = AXES[x.ndim < 4 : 3 + (x.ndim > 2)]
        if x.ndim == 2 and times is not None and x.shape[1] == times.size != x.shape[0]:
            axes = ("node", "time")
        elif x.ndim == 3 and x.shape[2] == size != x.shape[1]:
            axes = AXES[:3]
        elif (
            x.ndim == 3
            and (x.shape[2] > _FEW or x.shape[0] < min(_FEW, x.shape[1]))
            and not variables
            and x.shape[1] != size
        ):
            raise ValueError(
                f"{path} has shape {x.shape}, which may be (run, time, node) or (time, node, variable); "
                "say which with axes="
            )
    x = in_order(x, axes, str(path))
    if variables and x.shape[3] == 1 and x.shape[2] % len(variables) == 0:
        x = x.reshape(*x.shape[:2], -1, len(variables))
    if times is not None and times.size != x.shape[1]:
        raise ValueError(f"{path} has {times.size} times, but its series has shape {x.shape}, read as {AXES}")
    if times is None and dt is not None and dt.size == 1:
        times = dt.item() * np.arange(x.shape[1])
    return [Run(run, None if times is None else times.ravel().astype(float), nodes, variables) for run in x]


def _labels(arrays: Arrays, *names: str) -> list[str] | None:
    labels = named(arrays, *names)
    return (
        None
        if labels is None or labels.dtype.kind not in "OSU"
        else [label.strip() for label in labels.astype(str).ravel().tolist()]
    )


def read_network(path: AnyPath, nodes: Sequence[str] | int | None = None, *, key: str | None = None) -> Network:
    """A network from a matrix (row = target), an edge list or GraphML, in any format that `read_series` takes.

    An edge list has the columns source and target, and perhaps weight and kind. `nodes` (names,
    or a count) adds the nodes that have no links, and sets the order.

    Returns:
        The network, whose `layers` hold a sparse matrix for each kind of link.

    >>> _ = Path("links.csv").write_text('source,target\\na,b\\n')
    >>> nl.read_network("links.csv").layers["links"].toarray().tolist()
    [[0.0, 0.0], [1.0, 0.0]]
    """
    path, names = Path(path), None if isinstance(nodes, int) else nodes
    if path.suffix.lower() == ".graphml":
        import networkx

        with damage_named(path):
            matrix = networkx.read_graphml(path)
    elif isinstance(content := opened(path, key), Table):
        if links := from_links(content, nodes):
            return links
        matrix = _matrix(content)
    else:
        matrix, others = chosen(content, key, _NETWORKS, True, path)
        if (labels := _labels(others, "nodes", "names", "labels")) and matrix.shape == (len(labels),) * 2:
            matrix = Network(as_network(matrix).layers, len(labels), labels)
    try:
        network = as_network(matrix, names)
        if isinstance(nodes, int) and not all(map(str.isdecimal, network.nodes or ())):
            raise ValueError(f"it names its nodes ({abridged(network.nodes or ())}), but the series does not")
        return network
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _matrix(table: Table) -> np.ndarray | pandas.DataFrame:
    rows, width = table.shape
    labelled = table.header is not None and width == rows + 1
    if width != rows + labelled:
        raise ValueError(
            f"{table.name} has {rows} rows and {width} columns; a network is a square matrix, or an edge list with "
            "the header source,target"
        )
    values = table.numbers(range(labelled, width))
    if (bad := np.argwhere(np.isnan(values))).size:
        raise table.error(bad[0, 0], f"column {bad[0, 1] + 1 + labelled} needs a finite weight; 0 is no link")
    if table.header is None:
        return values
    labels = table.header[labelled:]
    check_distinct(f"the node names in {table.name}", labels)
    order = (
        np.argsort(places_of(table.texts([0])[:, 0], labels, f"the first column of {table.name}"))
        if labelled
        else slice(None)
    )
    if labelled:
        check_distinct(f"the rows' names in {table.name}", table.texts([0])[:, 0])
    return pandas.DataFrame(values[order], labels, labels)


def read_table(path: AnyPath, *, key: str | None = None) -> pandas.DataFrame:
    """Any table as people save it, such as positions or snapshots. A column is numbers if all of its cells are.

    Returns:
        Its rows under its header.

    >>> _ = Path("places.csv").write_text('cell;x\\na;1,5\\n')
    >>> nl.read_table("places.csv")["x"].tolist()
    [1.5]
    """
    table = opened(Path(path), key)
    if not isinstance(table, Table):
        raise ValueError(f"{path} holds arrays, not a table")
    everything = range(table.shape[1])
    if (values := table.plain_numbers(everything)) is not None:
        return pandas.DataFrame(values, columns=table.header)
    cells = table.texts(everything)
    numeric = [k for k in everything if all(map(is_number, cells[:, k]))]
    columns = dict(enumerate(cells.T)) | (dict(zip(numeric, table.numbers(numeric).T, strict=True)) if numeric else {})
    return pandas.DataFrame(columns).set_axis(table.header or everything, axis=1)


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
