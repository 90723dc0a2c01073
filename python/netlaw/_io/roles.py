"""Which column of a table is the time, the node and the run.

A column takes a role only if both its heading and its values suit that. Any other is data, or is named as left
out. Where two readings remain, the table is refused with the option that settles it.
"""

import re
from typing import NamedTuple

import numpy as np

from netlaw._io.runs import Layout
from netlaw._io.table import Column, Table

_UNITS = r"[nmuµ]?s|m?secs?|(?:milli)?seconds?|min|minutes?|h|hours?|days?|weeks?|months?|years?"
# By rank: the time beyond doubt, a name that a variable might have too, and a count of rows.
_CLOCKS = (
    re.compile(r"(.*[ _])?(time|times|timestamps?|datetime|date|elapsed|clock)([ _/.].*|m?s|sec)?"),
    re.compile(rf"t([ _/.].*)?|{_UNITS.partition('|')[2].replace('|h|', '|')}"),
    re.compile(r"(step|frame|sample|index)s?([ _]?(no|nr|num|number|id|idx|index|#))?|"),
)
WORDS = {
    "node": ("node", "nodes", "node_id", "cell", "neuron", "channel", "unit", "roi", "id"),
    "run": ("run", "runs", "trial", "epoch"),
}
# In brackets after a heading, as netlaw writes them. The first two mark data whatever its name.
VARIABLE = "variable"
INPUT = "input"
EXACT = "exact"


class Roles(NamedTuple):
    time: list[int]  # One column, a date and a time, or none.
    node: int | None
    run: int | None
    spare_clocks: list[int]


def is_role_word(label: str) -> bool:
    return any(label in words for words in WORDS.values()) or any(clock.fullmatch(label) for clock in _CLOCKS)


def unit_of(table: Table, column: int) -> str:
    suffix = re.search(rf"(?:^|[ _/.]|time)({_UNITS})$", table.labels[column])
    return table.units[column].removesuffix(EXACT).strip(", ") or (suffix[1] if suffix else "")


def roles_of(table: Table, layout: Layout) -> Roles:
    stated = {role: _stated(table, role, getattr(layout, role)) for role in ("time", "node", "run")}
    taken = {*stated.values(), *(table.given("inputs", name) for name in layout.inputs)}
    free = [k for k in range(table.shape[1]) if k not in taken and table.units[k] not in (VARIABLE, INPUT)]
    clocks = {k: rank for k in free if (rank := _clock_rank(table, k)) is not None}
    time = [] if stated["time"] is None else [stated["time"]]
    if layout.time is None:
        time = _time(table, clocks, free)
    spare = [k for k, rank in clocks.items() if k not in time and _repeats_the_time(table, k, rank, time)]
    free = [k for k in free if k not in (*time, *spare)]
    node, run = (
        _label(table, role, free, time) if getattr(layout, role) is None else stated[role] for role in ("node", "run")
    )
    # Unnamed levels of a pandas index: the one inside the time is the node, and the one outside it the run.
    for level in (k for k in range(table.levels) if table.levels > 1 and not table.labels[k] and k not in time):
        if time and level > time[0] and node is None and layout.node is None:
            node = level
        elif run is None and layout.run is None:
            run = level
    return Roles(time, node, run, [k for k in spare if k not in (node, run)])


def _stated(table: Table, role: str, column: Column) -> int | None:
    return None if column is None or column is False else table.given(role, column)


def _steps(table: Table, column: int) -> np.ndarray:
    values = table.parsed(column)[0]
    return np.diff(values[np.isfinite(values)])


def _rises(steps: np.ndarray) -> bool:
    """Apart from a few falls, at which runs or nodes start again."""
    return bool((steps > 0).any() and np.sum(steps < 0) <= (len(steps) + 1) // 8)


def _is_even(steps: np.ndarray) -> bool:
    return len(steps) > 0 and np.mean(np.abs(steps - np.median(steps)) < 0.06 * np.abs(np.median(steps))) > 0.9


def _clock_rank(table: Table, column: int) -> int | None:
    label = table.labels[column]
    rank = next((k for k, words in enumerate(_CLOCKS) if words.fullmatch(label)), None)
    if not table.is_numeric(column):
        is_dated = rank is not None or (column <= table.levels and not any(label in words for words in WORDS.values()))
        return 0 if is_dated and re.match(r"(\w+ )?\d+[-/.:, ]|\d+ ?\w?s$|PT?\d", table.texts(column)[0]) else None
    if rank is None or (not label and column > 0 and column >= table.levels) or not table.header:
        return None
    values = table.parsed(column)[0]
    steps = _steps(table, column)
    if column < table.levels and (values % 1).any():
        return 0
    if rank == 2 and np.nansum(values % 1):  # No count; but pandas saves an unnamed clock under a blank heading.
        return 1 if label in ("", "index") and _rises(steps) and (not label or _is_even(steps)) else None
    is_grid = rank != 1 and _is_even(np.diff(np.unique(values[np.isfinite(values)])))
    if rank == 2 and is_grid:  # Small counts of anything fill a grid too, but do not step through it.
        is_grid = _is_even(steps[steps > 0]) or len(np.unique(values)) == len(values)
    return rank if _rises(steps) or is_grid or (rank == 0 and not steps.any()) else None


def _time(table: Table, clocks: dict[int, int], free: list[int]) -> list[int]:
    date = table.column("date")
    clock = table.column("time")
    if date in clocks and clock in clocks and not table.is_numeric(clock) and not table.is_numeric(date):
        return [date, clock]
    rank = min(clocks.values(), default=3)
    best = [k for k in clocks if clocks[k] == rank]
    if rank >= 2 and (unheaded := _unheaded_clock(table, [k for k in free if k not in clocks])) is not None:
        return [unheaded]
    if not best:
        if clock in free and not table.is_numeric(clock):
            return [clock]  # Reading it will name the cell that is no time.
        if clock in free:
            raise _doubt(table, clock, "does not rise, so it may be a node")
        return []
    if rank == 2:  # Of counts, one with a name; of the levels of an index, the one that takes most values.
        return [max(best, key=lambda k: (table.labels[k] not in ("", "index"), len(table.factorized(k)[1])))]
    first = clock if clock in best else best[0]
    if rank == 1 and table.header and table.header[first] == "T" and not _is_even(_steps(table, first)):
        raise _doubt(table, first, "rises unevenly, so it may be a node")
    return [first]


def _unheaded_clock(table: Table, columns: list[int]) -> int | None:
    """A first column that rises in equal steps, as no measurement does unless its noiseless neighbours do too."""
    labels = (*WORDS["node"], *WORDS["run"])
    columns = [k for k in columns if table.is_numeric(k) and (table.labels[k] not in labels or table.units[k])]
    if len(columns) < 2 or table.shape[0] < 8:
        return None
    rising = (np.diff(table.numbers(columns), axis=0) > 0).mean(0) >= 0.85
    even = [k for k, rises in zip(columns, rising, strict=True) if rises and _is_even(_steps(table, k))]
    if even == columns[:1]:
        return even[0]
    if len(even) == 1:
        raise _doubt(table, even[0], "rises in equal steps, so it may be the time")
    if rising.sum() == rising[0] == 1 and table.shape[0] >= 20 and (_steps(table, columns[0]) > 0).all():
        raise _doubt(table, columns[0], "only rises, so it may be the time")
    return None


def _doubt(table: Table, column: int, why: str) -> ValueError:
    return ValueError(
        f"{table.name}: {table.title(column)} {why}; give time={table.option(column)} if it is the time, and else "
        "time=False or the column that is"
    )


def _repeats_the_time(table: Table, column: int, rank: int, time: list[int]) -> bool:
    """Whether a further clock-like column is no data: dates, a count, or the time in another unit."""
    if not table.is_numeric(column) or column < table.levels:
        return True
    steps = _steps(table, column)
    if rank == 2:
        return bool(time)
    if len(time) != 1 or not table.is_numeric(time[0]):
        return bool(time) and rank == 0
    others = _steps(table, time[0])
    return len(steps) == len(others) and _is_even(steps[others != 0] / others[others != 0])


def _label(table: Table, role: str, free: list[int], time: list[int]) -> int | None:
    """Names or whole numbers under a word for the role, which mark stretches of rows or rows of one time."""
    for k in (k for word in WORDS[role] for k in free if table.labels[k] == word and not table.units[k]):
        values = table.parsed(k)[0]
        if not table.is_numeric(k) or table.parsed(k)[1].any():
            return k
        if np.nansum(values % 1):
            continue
        distinct = len(np.unique(values[np.isfinite(values)]))
        times_repeat = bool(time) and len(table.factorized(time[-1])[1]) < table.shape[0]
        in_stretches = np.count_nonzero(_steps(table, k)) == distinct - 1 and distinct < table.shape[0]
        if times_repeat or in_stretches or table.shape[0] == 1:
            return k
        if role == "node" and time and 2 * distinct <= table.shape[0]:
            raise ValueError(
                f"{table.name}: {table.title(k)} may name each row's node, or be data; "
                f"give node={table.option(k)} or node=False"
            )
    return None
