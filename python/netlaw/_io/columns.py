"""Wide and long tables as runs."""

import re
from collections.abc import Sequence

import numpy as np
import pandas

from netlaw._io.runs import Run
from netlaw._io.table import Table, is_number
from netlaw._runtime.checks import spelling

_TIMES = ("time", "times", "timestamp", "datetime", "date")
# These may also be a node's name, and are the time only if they rise.
_COUNTS = re.compile(r"(time|t|elapsed)([ _/].*)?|seconds|step|frame|sample")
_ROW_LABELS = ("", "index")
WORDS = {
    "time": (*_TIMES, "t", "step", "frame", "sample"),
    "node": ("node", "nodes", "node_id", "cell", "neuron", "channel", "unit", "roi", "id"),
    "run": ("run", "runs", "trial", "epoch"),
    "variable": ("variable", "variables"),
}


def table_runs(table: Table, variables: Sequence[str] | None) -> list[Run]:
    if not table.shape[0]:
        raise ValueError(f"{table.name} has a header but no rows")
    if table.column("source") is not None and table.column("target") is not None:
        raise ValueError(f"{table.name} has the columns source and target, so it is a list of links and no series")
    node, run, index = table.column(*WORDS["node"]), table.column(*WORDS["run"]), table.column(*_ROW_LABELS)
    clocks = [k for name in _TIMES if (k := table.column(name)) is not None]
    for k, label in enumerate(table.labels):
        if (
            k not in clocks
            and _COUNTS.fullmatch(label)
            and (node is not None or _rises(table, k) or not table.is_numeric(k))
        ):
            clocks.append(k)
    columns = [k for k in range(table.shape[1]) if k not in (*clocks, node, run, index)]
    if (
        not clocks
        and node is None
        and len(columns) > 1
        and (not table.is_numeric(columns[0]) or _ticks(table, *columns[:2]))
    ):
        clocks.append(columns.pop(0))
    if not clocks and node is None and index is not None and (_rises(table, index) or not table.is_numeric(index)):
        clocks.append(index)
    columns = _without_remarks(table, columns) if table.header else columns
    if not columns:
        raise ValueError(f"{table.name} has no column of values")
    labels = np.zeros(table.shape[0], int) if run is None else pandas.factorize(table.texts([run])[:, 0])[0]
    if node is None:
        return _wide_runs(table, _times(table, clocks) if clocks else None, labels, columns, variables)
    if not clocks:
        raise ValueError(f"{table.name} has a column of nodes, so it needs one headed time")
    return _long_runs(table, _times(table, clocks), labels, node, columns, variables)


def _without_remarks(table: Table, columns: list[int]) -> list[int]:
    """Less the columns that hold words and no number at all."""

    def is_remark(k: int) -> bool:
        cells = set(table.texts([k])[:, 0])
        return not all(map(is_number, cells)) and not any(re.match(r"\W*\d", cell) for cell in cells)

    top = table.texts(columns, 20).T
    worded = [k for k, cells in zip(columns, top, strict=True) if not all(map(is_number, cells))]
    remarks = set(filter(is_remark, worded[:20]))
    return [k for k in columns if k not in remarks]


def _rises(table: Table, column: int) -> bool:
    return table.is_numeric(column) and bool(
        np.sum(~(np.diff(table.numbers([column])[:, 0]) > 0)) <= table.shape[0] // 8
    )


def _ticks(table: Table, column: int, neighbour: int) -> bool:
    """Whether a column rises in equal steps, as no measurement does; but a noiseless neighbour may do so too."""

    def even(k: int) -> bool:
        steps = np.diff(table.numbers([k])[:, 0])
        return len(steps) >= 7 and np.mean(np.abs(steps - np.median(steps)) < 0.04 * np.median(steps)) > 0.9

    return even(column) and not (table.is_numeric(neighbour) and even(neighbour))


def _times(table: Table, clocks: list[int]) -> np.ndarray:
    date, time = table.column("date"), table.column("time")
    apart = date is not None and time is not None and not table.is_numeric(time)
    return table.times([date, time] if apart else clocks[:1])  # type: ignore[list-item]


def _wide_runs(
    table: Table, times: np.ndarray | None, labels: np.ndarray, columns: list[int], variables: Sequence[str] | None
) -> list[Run]:
    names = [table.header[k] for k in columns] if table.header else None
    variables = variables or _coordinates(names or [])
    count = len(variables or "x")
    if len(columns) % count:
        raise ValueError(
            f"{table.name} has {len(columns)} columns of values, which is no multiple of the {count} variables"
        )
    x, nodes = table.numbers(columns).reshape(table.shape[0], -1, count), names
    if names and variables and count > 1:
        x, nodes = _by_variable(x, names, variables)
    if nodes == [str(k) for k in range(x.shape[1])]:
        nodes = None
    if times is None and not labels.any():
        return [Run(x, None, nodes, variables)]
    runs = []
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        for part in [rows] if times is None else _in_order(table, rows, times[rows]):
            whole = len(part) == len(x) and (np.diff(part) > 0).all()
            runs.append(Run(x if whole else x[part], None if times is None else times[part], nodes, variables))
    if len(runs) > labels.max() + 1:
        for k in np.flatnonzero(np.all([np.ptp(run.x, axis=0).ravel() == 0 for run in runs], 0)):
            if len({run.x[0].flat[k] for run in runs}) == len(runs):
                raise ValueError(
                    f"{table.name}: column {columns[k] + 1} changes only where the time starts again; "
                    "head it node or run"
                )
    return runs


def _in_order(table: Table, rows: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """Rows are sorted by their times. If those repeat, a run starts wherever the time falls back."""
    if len(np.unique(times)) == len(times):
        return [rows[np.argsort(times)]]
    falls = np.flatnonzero(np.diff(times) <= 0) + 1
    if len(falls) > len(times) // 4 or (times[falls] == times[falls - 1]).any():
        again = int(pandas.Series(times).duplicated().argmax())
        raise table.error(rows[again], "the time is that of an earlier line")
    return np.split(rows, falls)


def _coordinates(names: Sequence[str]) -> list[str] | None:
    """The variables of a header such as x1, y1, z1, x2, y2, z2."""
    letters = [match[1].lower() for name in names if (match := re.fullmatch(r"([xyzXYZ])_?\d+", name))]
    found = list(dict.fromkeys(letters))
    return found if len(letters) == len(names) > len(found) > 1 and len(names) % len(found) == 0 else None


def _by_variable(x: np.ndarray, names: list[str], variables: Sequence[str]) -> tuple[np.ndarray, list[str] | None]:
    """Columns named by node and variable, such as a.x or x1, may come in any order."""
    either = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
    for pattern in (rf"(?P<node>.+?)[ ._:]?(?P<name>{either})", rf"(?P<name>{either})[ ._:]?(?P<node>.+?)"):
        matches = [re.fullmatch(rf"{pattern}(\s*[(\[].*)?", name, re.IGNORECASE) for name in names]
        places = {(match["node"], match["name"].lower()): k for k, match in enumerate(matches) if match}
        nodes = list(dict.fromkeys(node for node, _ in places))
        if len(places) == len(names) == len(nodes) * len(variables):
            order = [[places[node, name.lower()] for name in variables] for node in nodes]
            # Those numbers count the columns, from 0 or from 1. They are no names for a network to match.
            return x.reshape(len(x), -1)[:, order], None if all(map(str.isdecimal, nodes)) else nodes
    return x, None


def _long_runs(
    table: Table, times: np.ndarray, labels: np.ndarray, node: int, columns: list[int], variables: Sequence[str] | None
) -> list[Run]:
    assert table.header is not None
    names = _as_identifiers([table.header[k] for k in columns])
    if variables and set(variables) <= set(names):  # The other columns need not be numbers.
        columns, names = [columns[names.index(name)] for name in variables], list(variables)
    values, (places, nodes) = table.numbers(columns), pandas.factorize(table.texts([node])[:, 0])
    if "" in nodes:
        raise table.error(int(np.argmax(nodes[places] == "")), "the node has no name")
    lines = pandas.DataFrame({"run": labels, "time": times, "node": places})
    # Two spellings are one node, unless both have a line at the same time.
    merged = pandas.factorize(np.array([spelling(name) for name in nodes], object))[0]
    if merged.max() + 1 < len(nodes) and not lines.assign(node=merged[places]).duplicated().any():
        places, nodes = merged[places], nodes[np.unique(merged, return_index=True)[1]]
    if (twice := lines.duplicated()).any():
        raise table.error(int(twice.argmax()), "this node has another line for the same time")
    if numbered := set(nodes) == {str(k) for k in range(len(nodes))}:
        places = nodes.astype(int)[places]
    runs = []
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        moments, steps = np.unique(times[rows], return_inverse=True)
        # Nodes that come and go leave gaps, but each one's lines are still mostly at neighbouring times.
        by_node = np.lexsort((steps, places[rows]))
        if len(rows) > len(nodes) and np.mean(np.diff(steps[by_node])[np.diff(places[rows][by_node]) == 0] == 1) < 0.5:
            raise ValueError(
                f"{table.name}: the nodes were sampled at different times; put them on one grid with netlaw.resample"
            )
        x = np.full((len(moments), len(nodes), len(columns)), np.nan)
        x[steps, places[rows]] = values[rows]
        runs.append(Run(x, moments, None if numbered else list(nodes), names))
    return runs


def _as_identifiers(labels: Sequence[str]) -> list[str]:
    """Formulas must be able to use them: "Voltage (mV)" becomes Voltage, and "dF/F" dF_F."""
    names = [re.sub(r"\W+", "_", re.sub(r"\s*[(\[].*", "", label)).strip("_") for label in labels]
    return [name if name.isidentifier() else f"x{name}" for name in names]
