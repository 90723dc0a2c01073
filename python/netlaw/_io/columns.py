"""Wide and long tables as runs."""

import re
from collections.abc import Sequence

import numpy as np
import pandas

from netlaw._io.roles import EXACT, INPUT, Roles, roles_of, unit_of
from netlaw._io.runs import Layout, Run, left_out
from netlaw._io.table import Table, bare_and_unit
from netlaw._runtime.checks import first_place, spelling

MAP = "dynamics", "map"  # The heading and the cells of the column by which netlaw marks a map.


def table_runs(table: Table, layout: Layout) -> list[Run]:
    if not table.shape[0]:
        raise ValueError(f"{table.name} has a header but no rows")
    if all((k := table.column(end)) is not None and not table.units[k] for end in ("source", "target")):
        raise ValueError(f"{table.name} has the columns source and target, so it is a list of links and no series")
    roles = roles_of(table, layout)
    inputs = [table.given("inputs", name) for name in layout.inputs]
    inputs += [k for k, unit in enumerate(table.units) if unit == INPUT and k not in inputs]
    used = {*roles.time, roles.node, roles.run, *inputs}
    marks = [k for k, label in enumerate(table.labels) if label == MAP[0] and set(table.texts(k)) == {MAP[1]}]
    others = [k for k in range(table.shape[1]) if k not in used and k not in marks]
    columns = [k for k in others if k >= table.levels and k not in roles.spare_clocks and _holds_values(table, k)]
    columns = _picked(table, columns, layout.variables)
    if not columns:
        raise ValueError(f"{table.name} has no column of values")
    if not roles.time and roles.node is not None:
        raise ValueError(f"{table.name} has a column of nodes, so it needs one of times; name it with time=")
    if not roles.time and table.empty_lines:
        raise ValueError(
            f"{table.name}, line {table.empty_lines[0]}: an empty row may be a lost sample or nothing, as there are no "
            "times; write NA in it, or delete it"
        )
    unused = sorted(set(others) - set(columns))
    whole = _timed(table, roles, layout)._replace(discrete=bool(marks))
    whole = whole._replace(reading=[*whole.reading, *left_out([*map(table.title, unused), *table.notes])])
    labels = np.zeros(table.shape[0], int) if roles.run is None else _labels(table, roles.run)[0]
    by_run = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    if roles.node is not None:
        return _long_runs(table, whole, by_run, roles.node, columns, inputs)
    x, nodes, variables = _wide(table, columns, layout.variables)
    signals = dict(zip(_identifiers(table, inputs), table.numbers(inputs).T, strict=True))
    whole = whole._replace(x=x, nodes=nodes, variables=variables, inputs=signals)
    if whole.times is not None:
        parts = [part for rows in by_run for part in _in_order(table, rows, whole.times[rows])]
        if len(parts) > len(by_run) and layout.node is None and layout.run is None:
            _check_restarts(table, parts, [k for k in others if k not in roles.spare_clocks])
        by_run = parts
    return [whole] if len(by_run) == 1 and (np.diff(by_run[0]) > 0).all() else [whole.rows(rows) for rows in by_run]


def _holds_values(table: Table, column: int) -> bool:
    """Remarks hold words and nothing like a number. A column with neither heading nor cells is a margin."""
    if not table.is_numeric(column):
        return all(re.match(r"\W*\d", cell) for cell in table.factorized(column)[1] if cell) or not table.header
    return bool(table.labels[column]) or not table.header or not np.isnan(table.parsed(column)[0]).all()


def _picked(table: Table, columns: list[int], variables: Sequence[str] | None) -> list[int]:
    """The columns that `variables` names, if it names columns."""
    by_name = dict(zip(_identifiers(table, columns), columns, strict=True)) if variables else {}
    return [by_name[name] for name in variables] if variables and set(variables) <= set(by_name) else columns


def _timed(table: Table, roles: Roles, layout: Layout) -> Run:
    """A run without values: each row's time, and how the roles were read."""
    reading = [
        f"{role} are named by {table.title(k)}."
        for role, k in (("Nodes", roles.node), ("Runs", roles.run))
        if k is not None
    ]
    if not roles.time:
        return Run(np.empty(0), reading=["No column is the time.", *reading])
    column = roles.time[-1]
    unit = unit_of(table, column)
    times = table.times(roles.time, unit or ("s" if layout.has_step else ""))
    if roles.node is not None and np.isnan(times).any():
        is_blank = table.texts(column) == ""  # Merged cells, of which only the first holds the time.
        times = times[np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(times))))]
    if place := first_place(np.isnan(times)):
        (row,) = place
        raise table.error(
            row, f"the time {table.texts(column)[row]!r} is neither a number nor a date written like the others"
        )
    if not table.is_numeric(column):
        unit = "s"
    reading.insert(0, f"The time is {' and '.join(map(table.title, roles.time))}.")
    return Run(np.empty(0), times, time_unit=unit, exact_times=table.units[column].endswith(EXACT), reading=reading)


def _labels(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the labels, and those. A blank cell repeats the one above, as in merged cells."""
    places, labels = table.factorized(column)
    is_blank = (labels == "")[places]
    if is_blank[0]:
        raise table.error(0, f"{table.title(column)} is empty")
    places, kept = pandas.factorize(places[np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(places))))])
    return places, labels[kept]


def _identifiers(table: Table, columns: Sequence[int]) -> list[str]:
    """Formulas must be able to use them: "Voltage (mV)" becomes Voltage, and "dF/F" dF_F."""
    bare = [bare_and_unit(table.header[k])[0] if table.header else str(k) for k in columns]
    names = [name if name.isidentifier() else re.sub(r"\W+", "_", name).strip("_") for name in bare]
    return [name if name.isidentifier() else f"x{name}" for name in names]


def _wide(
    table: Table, columns: list[int], variables: Sequence[str] | None
) -> tuple[np.ndarray, list[str] | None, Sequence[str] | None]:
    """(time, node, variable), the nodes and the variables."""
    names = [table.header[k] or table.title(k) for k in columns] if table.header else []
    letters = [match[1].lower() for name in names if (match := re.fullmatch(r"([xyzXYZ])_?\d+", name))]
    if not variables and len(letters) == len(names) > len(set(letters)) > 1 and len(names) % len(set(letters)) == 0:
        variables = list(dict.fromkeys(letters))  # A header such as x1, y1, x2, y2.
    count = len(variables or "x")
    if len(columns) % count:
        raise ValueError(
            f"{table.name} has {len(columns)} columns of values, which is no multiple of the {count} variables"
        )
    values = table.numbers(columns)
    x = values.reshape(len(values), -1, count)
    if not variables or count == 1:
        return x, None if names in ([], [str(k) for k in range(len(columns))]) else names, variables
    # Columns named by node and variable, such as a.x or x1, may come in any order.
    either = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
    for pattern in (rf"(?P<node>.+?)[ ._:]?(?P<name>{either})", rf"(?P<name>{either})[ ._:]?(?P<node>.+?)"):
        matches = [re.fullmatch(pattern, bare_and_unit(name)[0], re.IGNORECASE) for name in names]
        places = {(match["node"], match["name"].lower()): k for k, match in enumerate(matches) if match}
        nodes = list(dict.fromkeys(node for node, _ in places))
        if nodes and len(places) == len(names) == len(nodes) * count:
            order = [[places[node, name.lower()] for name in variables] for node in nodes]
            # Numbers count the columns, from 0 or from 1. They are no names for a network to match.
            return values[:, order], None if all(map(str.isdecimal, nodes)) else nodes, variables
    return x, None, variables


def _in_order(table: Table, rows: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """Rows are sorted by their times. If those repeat, a run starts wherever the time falls back."""
    if len(np.unique(times)) == len(times):
        return [rows[np.argsort(times)]]
    falls = np.flatnonzero(np.diff(times) <= 0) + 1
    if len(falls) > len(times) // 4 or (times[falls] == times[falls - 1]).any():
        again = int(pandas.Series(times).duplicated().argmax())
        raise table.error(
            rows[again], "the time is that of an earlier line; if a column tells them apart, give node= or run="
        )
    return np.split(rows, falls)


def _check_restarts(table: Table, runs: list[np.ndarray], columns: list[int]) -> None:
    for k in columns:
        places = table.factorized(k)[0]
        if places.max() and not any(np.ptp(places[rows]) for rows in runs):
            raise ValueError(
                f"{table.name}: column {k + 1} changes only where the time starts again, so it is a node or run; give "
                f"node={table.option(k)} or run={table.option(k)}"
            )


def _long_runs(
    table: Table, whole: Run, by_run: list[np.ndarray], node: int, columns: list[int], inputs: list[int]
) -> list[Run]:
    assert whole.times is not None
    values = table.numbers(columns + inputs)
    (places, nodes) = _labels(table, node)
    moments = [np.unique(whole.times[rows], return_inverse=True) for rows in by_run]

    def repeated(places: np.ndarray) -> list[int]:
        cells = (
            pandas.Series(steps * len(nodes) + places[rows]) for rows, (_, steps) in zip(by_run, moments, strict=True)
        )
        return [row for rows, taken in zip(by_run, cells, strict=True) for row in rows[taken.duplicated()][:1]]

    # Two spellings are one node, unless both have a line at the same time.
    merged = pandas.factorize(np.array([spelling(name) for name in nodes], object))[0]
    if merged.max() + 1 < len(nodes) and not repeated(merged[places]):
        places = merged[places]
        nodes = nodes[np.unique(merged, return_index=True)[1]]
    if again := repeated(places):
        raise table.error(
            again[0], "this node has another line for the same time; if a column tells them apart, give run="
        )
    if numbered := set(nodes) == {str(k) for k in range(len(nodes))}:
        places = nodes.astype(int)[places]
    whole = whole._replace(nodes=None if numbered else list(nodes), variables=_identifiers(table, columns))
    runs = []
    for rows, (times, steps) in zip(by_run, moments, strict=True):
        # Nodes that come and go leave gaps, but each one's lines are still mostly at neighbouring times.
        by_node = np.lexsort((steps, places[rows]))
        strides = np.diff(steps[by_node])[np.diff(places[rows][by_node]) == 0]
        if (len(strides) and np.mean(strides == 1) < 0.5) or len(times) * len(nodes) > 10**6 + 1000 * len(rows):
            raise ValueError(
                f"{table.name}: the nodes were sampled at different times; put them on one grid with netlaw.resample"
            )
        x = np.full((len(times), len(nodes), values.shape[1]), np.nan)
        x[steps, places[rows]] = values[rows]
        signals = {name: x[..., k] for k, name in enumerate(_identifiers(table, inputs), len(columns))}
        runs.append(whole._replace(x=x[..., : len(columns)], times=times, inputs=signals))
    return runs
