"""Text tables as people save them, read into a header and cells that remember their lines."""

import csv
import gzip
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas

_SEPARATORS = ("\t", ";", ",", " ")
_GAPS = {"", "na", "nan", "n/a", "#n/a", "null", "none"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand times 1.234.


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str] | None
    cells: np.ndarray  # (row, column), of text
    lines: list[int]

    def column(self, *names: str) -> int | None:
        """The first column with one of the names, in any letter case and with any unit in brackets."""
        labels = [re.sub(r"\s*[(\[].*", "", label).lower() for label in self.header or ()]
        return next((labels.index(name) for name in names if name in labels), None)

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.lines[row]}: {problem}")

    def numbers(self, columns: list[int]) -> np.ndarray:
        """(row, column); an empty cell or a word for one is NaN."""
        cells = self.cells[:, columns]
        flat = cells.ravel()
        commas = [cell for cell in flat if "," in cell] if "," in "".join(flat) else []
        if commas and (any("." in cell for cell in flat) or all(_GROUPED.fullmatch(cell) for cell in commas)):
            row = int(np.argwhere(cells == commas[0])[0, 0])
            raise self.error(
                row, f"the comma in {commas[0]!r} may mark decimals or thousands; save numbers with a point alone"
            )
        try:
            return cells.astype(float)
        except ValueError:
            values = [_number(cell) for cell in flat]
        if None in values:
            row, column = divmod(values.index(None), len(columns))
            raise self.error(row, f"{cells[row, column]!r} in column {columns[column] + 1} is not a number")
        return np.array(values).reshape(cells.shape)

    def times(self, column: int) -> np.ndarray:
        """Numbers as they are; dates as seconds since the first."""
        cells = self.cells[:, column]
        if is_number(cells[0]):
            times = self.numbers([column])[:, 0]
        else:
            dates = pandas.to_datetime(pandas.Series(cells), format="ISO8601", errors="coerce", utc=True)
            times = (dates - dates[0]).dt.total_seconds().to_numpy()
        if (bad := np.flatnonzero(~np.isfinite(times))).size:
            raise self.error(bad[0], f"the time {cells[bad[0]]!r} is neither a number nor a date like 2024-01-31 13:00")
        return times


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in _GAPS else float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return _number(cell) is not None


def read_table(path: Path) -> Table:
    """Skips empty lines, comments, and a title above the table. A first row with words is the header."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            numbered = [(k, line) for k, line in enumerate(file, 1) if line.strip() and not line.startswith("#")]
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not readable as UTF-8 text ({error}); save it as CSV in UTF-8") from None
    last = [line for _, line in numbered[-20:]]
    separator = next((s for s in _SEPARATORS if 2 * sum(s in line.strip("\n ") for line in last) > len(last)), ",")
    reader = csv.reader((line.strip("\n ") for _, line in numbered), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(numbered[reader.line_num - 1][0], [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{path}, line {numbered[reader.line_num - 1][0]}: {error}") from None
    rows = [(line, row) for line, row in rows if any(row)]
    if not rows:
        raise ValueError(f"{path} holds no table")
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]
    while len(rows) > 1 and _is_title(rows[0][1], width):
        rows.pop(0)
    for line, row in rows:
        if len(row) != width and (len(row) < width or any(row[width:])):
            raise ValueError(f"{path}, line {line}: {len(row)} cells, where most lines have {width}")
    cells = np.array([row[:width] for _, row in rows], object)
    while cells.shape[1] > 1 and not any(cells[:, -1]):
        cells = cells[:, :-1]
    first, second = cells[0], cells[min(1, len(cells) - 1)]
    # pandas heads unnamed columns with their numbers.
    counted = [cell for cell in first if cell] == [str(k) for k in range(sum(map(bool, first)))] and len(first) > 2
    named = (
        counted
        or not any(map(is_number, first))
        or any(is_number(b) and not is_number(a) for a, b in zip(first, second, strict=True))
    )
    return Table(path, list(first) if named else None, cells[named:], [line for line, _ in rows[named:]])


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    return not all(map(is_number, filled)) and (len(row) < width or (len(filled) == 1 < width and bool(row[0])))
