"""Reads series, networks and laws."""

import tomllib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from netlaw._checks import abridged, check_distinct
from netlaw._files.tables import Table, is_number, read_table
from netlaw._law import Law
from netlaw._network import Network, as_network, from_links
from netlaw._series import Series

AnyPath = str | PathLike[str]
_TIME = ("time", "t", "date", "datetime", "timestamp", "step")


def read_series(
    paths: AnyPath | Sequence[AnyPath],
    *,
    dt: float | None = None,
    variables: Sequence[str] | None = None,
    discrete: bool = False,
) -> Series:
    """A series from text tables (.csv, .tsv, .txt, gzipped or not) or .npy files, a file a run.

    A wide table has a column a node, or with `variables`, that many in a row for each node. A long
    one has the columns time, node, perhaps run, and one a variable. A time column gives the step.
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    runs = [run for path in files for run in _runs(path, variables)]
    if not runs:
        raise ValueError("no file was given")
    _, _, nodes, names = runs[0]
    arrays = []
    for x, _, own_nodes, own_names in runs:
        if set(own_nodes or ()) != set(nodes or ()) or own_names != names:
            raise ValueError(f"the files {abridged(files)} do not all have the same nodes and variables")
        arrays.append(x if own_nodes == nodes else x[:, pandas.Index(own_nodes).get_indexer(nodes)])
    timed = dt is None and all(times is not None for _, times, _, _ in runs)
    try:
        return Series(
            arrays, dt, names, discrete=discrete, nodes=nodes, times=[run[1] for run in runs] if timed else None
        )
    except ValueError as error:
        raise ValueError(f"{abridged(files)}: {error}") from None


_Run = tuple[np.ndarray, np.ndarray | None, list[str] | None, Sequence[str] | None]


def _runs(path: Path, variables: Sequence[str] | None) -> list[_Run]:
    """Each run's states, times, nodes and variables."""
    if path.suffix.lower() == ".npy":
        x = _array(path)
        return [(run, None, None, variables) for run in (x if x.ndim == 4 else [x])]
    table = read_table(path)
    if not len(table.cells):
        raise ValueError(f"{path} has a header but no rows")
    time, node = table.column(*_TIME), table.column("node")
    index = 0 if table.header and not table.header[0] else None  # The unnamed row labels of pandas and R.
    if time is None and not is_number(table.cells[0, 0]) and node != 0:
        time = 0
    if time is not None and node is not None:
        return _long_runs(table, time, node, index, variables)
    columns = [k for k in range(table.cells.shape[1]) if k not in (time, index)]
    count = len(variables) if variables else 1
    if len(columns) % count:
        raise ValueError(f"{path} has {len(columns)} columns of values, which is no multiple of the {count} variables")
    x = table.numbers(columns).reshape(len(table.cells), -1, count)
    times = None if time is None else table.times(time)
    if times is not None and (stalled := np.flatnonzero(np.diff(times) <= 0)).size:
        raise table.error(stalled[0] + 1, "the time is not after that of the line before")
    return [(x, times, [table.header[k] for k in columns] if table.header and count == 1 else None, variables)]


def _long_runs(table: Table, time: int, node: int, index: int | None, variables: Sequence[str] | None) -> list[_Run]:
    assert table.header is not None
    run = table.column("run")
    columns = [k for k in range(len(table.header)) if k not in (time, node, run, index)]
    values, times = table.numbers(columns), table.times(time)
    places, nodes = pandas.factorize(table.cells[:, node])
    labels = np.zeros(len(times), int) if run is None else pandas.factorize(table.cells[:, run])[0]
    if (twice := pandas.DataFrame({"run": labels, "time": times, "node": places}).duplicated()).any():
        raise table.error(int(twice.argmax()), "this node has another line for the same time")
    runs: list[_Run] = []
    for label in range(labels.max() + 1):
        rows = labels == label
        moments, steps = np.unique(times[rows], return_inverse=True)
        if len(moments) * len(nodes) > 2 * rows.sum():
            raise ValueError(
                f"{table.path}: the nodes were sampled at different times; put them on one grid with netlaw.resample"
            )
        x = np.full((len(moments), len(nodes), len(columns)), np.nan)
        x[steps, places[rows]] = values[rows]
        runs.append((x, moments, list(nodes), variables or [table.header[k] for k in columns]))
    return runs


def _array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers: {error}") from None


def read_network(path: AnyPath, nodes: Sequence[str] | int | None = None) -> Network:
    """A network from a matrix (row = target; text or .npy) or an edge list.

    An edge list has the columns source and target, and perhaps weight and kind. `nodes` (names,
    or a count) adds the nodes that have no links, and sets the order.
    """
    path, names = Path(path), None if isinstance(nodes, int) else nodes
    if path.suffix.lower() == ".npy":
        return as_network(_array(path), names)
    table = read_table(path)
    source, target = table.column("source", "from", "pre"), table.column("target", "to", "post")
    if source is not None and target is not None:
        return _edge_list(table, source, target, nodes)
    rows, width = table.cells.shape
    labelled = table.header is not None and width == rows + 1
    if width != rows + labelled:
        raise ValueError(
            f"{path} has {rows} rows and {width} columns; a network is a square matrix, or an edge list with "
            "the header source,target"
        )
    values = table.numbers(list(range(labelled, width)))
    if (bad := np.argwhere(~np.isfinite(values))).size:
        raise table.error(bad[0, 0], f"column {bad[0, 1] + 1 + labelled} needs a finite weight; 0 is no link")
    if table.header is None:
        return as_network(values, names)
    labels = table.header[labelled:]
    check_distinct(f"the node names in {path}", labels)
    if labelled and set(table.cells[:, 0]) != set(labels):
        raise ValueError(f"{path}: the rows and the columns name different nodes")
    return as_network(pandas.DataFrame(values, table.cells[:, 0] if labelled else labels, labels), names)


def _edge_list(table: Table, source: int, target: int, nodes: Sequence[str] | int | None) -> Network:
    weight, kind = table.column("weight", "synapses"), table.column("kind", "layer", "type")
    links = pandas.DataFrame({"source": table.cells[:, source], "target": table.cells[:, target]})
    if weight is not None:
        links["weight"] = weights = table.numbers([weight])[:, 0]
        if not (finite := np.isfinite(weights)).all():
            raise table.error(int(finite.argmin()), "the link needs a finite weight")
    if kind is not None:
        links["kind"] = table.cells[:, kind]
    return from_links(links, nodes, str(table.path))


def read_law(path: AnyPath) -> Law:
    """A law from a TOML file with the tables own, coupling, noise and parameters, as `Law` takes them."""
    try:
        parts: dict[str, Any] = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if unknown := parts.keys() - {"own", "coupling", "noise", "parameters", "discrete", "inputs"}:
            raise ValueError(f"unknown entries {sorted(unknown)}; a law has own, coupling, noise and parameters")
        return Law(parts.pop("own", {}), **parts)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
