"""Text tables as people save them: a header, and rows that remember their lines."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas

from netlaw._io.table import Table, as_number, is_number

_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENT = re.compile(r"#(?!\d|N/?A\b|[A-Z/0]+[!?])")  # But not a name such as #1, or a spreadsheet's #VALUE!
_GUARD = re.compile(r"^'(?=[=+\-@])")  # What netlaw puts before a name that a spreadsheet would run.


def text_table(path: Path) -> "TextTable":
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            return TextTable(file, str(path))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as CSV in UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


class TextTable(Table):
    """Skips empty lines, comments, and a title above the table. A first row with words is the header."""

    def __init__(self, lines: Iterable[str], name: str) -> None:
        self.name = name
        numbered = [(k, line.strip("\r\n \xa0")) for k, line in enumerate(lines, 1) if line.strip(' \t\r\n,;|"\xa0')]
        remarks = [line for _, line in numbered[:200] if _COMMENT.match(line)]
        numbered = [(k, line) for k, line in numbered if not _COMMENT.match(line)]
        if not numbered:
            raise ValueError(f"{name} holds no table")
        self._lines, self._rows = map(list, zip(*numbered, strict=True))
        last = [re.sub('"[^"]*"', "", line) for line in self._rows[-20:]]
        self._separator = next((s for s in _SEPARATORS if 2 * sum(s in line for line in last) > len(last)), ";")
        if self._separator == " ":
            self._rows = [re.sub(" +", " ", line) for line in self._rows]
        widths = [
            len(self._cells(k)) if '"' in line else line.count(self._separator) + 1 for k, line in enumerate(self._rows)
        ]
        width, first = Counter(reversed(widths)).most_common(1)[0][0], 0
        while first + 1 < len(widths) and _is_title(self._cells(first), width):
            first += 1
        del self._lines[:first], self._rows[:first], widths[:first]
        for k in np.flatnonzero(np.not_equal(widths, width)).tolist():
            if widths[k] < width or any(self._cells(k)[width:]):
                raise self.error(k, f"{widths[k]} cells, where most lines have {width}")
        top = self._cells(0)[:width]
        while width > 1 and not top[width - 1] and not self.texts([width - 1]).any():
            width -= 1
        self.header = None
        if _is_header(
            top[:width], [self._cells(k)[:width] for k in range(1, min(20, len(self._rows)))] or [top[:width]]
        ):
            self.header = top[:width]
            del self._lines[0], self._rows[0]
        elif remarks and len(labels := self._split(remarks[-1].lstrip("# "))) == width and self._separator != " ":
            self.header = labels  # As numpy.savetxt writes it.
        self.shape = len(self._rows), width

    def texts(self, columns: Sequence[int], rows: int | None = None) -> np.ndarray:
        cells = self._read(columns, object, rows)
        places, distinct = pandas.factorize(cells.ravel())
        return np.array([_tidied(cell) for cell in distinct], object)[places].reshape(cells.shape)

    def plain_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        try:
            return self._read(columns, float)
        except ValueError:
            return None

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, line {self._lines[row]}: {problem}")

    def _read(self, columns: Sequence[int], kind: type, rows: int | None = None) -> np.ndarray:
        if not self._rows:
            return np.empty((0, len(columns)), kind)
        return np.loadtxt(self._rows[:rows], kind, None, self._separator, usecols=list(columns), ndmin=2, quotechar='"')

    def _cells(self, row: int) -> list[str]:
        if self._rows[row].count('"') % 2 and re.search(f'(^|[{self._separator}])"', self._rows[row]):
            raise self.error(row, "a quotation mark is not closed; a cell cannot span lines")
        try:
            return self._split(self._rows[row])
        except csv.Error as error:
            raise self.error(row, str(error)) from None

    def _split(self, line: str) -> list[str]:
        return [_tidied(cell) for cell in next(csv.reader([line], delimiter=self._separator), [])]


def _tidied(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"':  # A space before the mark hides it from the reader.
        return cell[1:-1]
    return _GUARD.sub("", cell) if cell.startswith("'") else cell


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    return not all(map(is_number, filled)) and (len(row) < width or (len(filled) == 1 < width and bool(row[0])))


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    filled = [cell for cell in first if cell]
    if not any(map(is_number, filled)) or any(
        not is_number(a) and re.search(r"\d", b) and (is_number(b) or not re.search(r"\d", a))
        for a, b in zip(first, rows[0], strict=True)
    ):
        return True
    if not all(map(str.isdecimal, filled)) or not 1 < len(set(filled)) == len(filled):
        return False
    # Whole numbers name columns if they count them, as pandas does, or lie far above values that have decimals.
    numbers = [int(cell) for cell in filled]
    values = [
        abs(number) for row in rows for cell in row[not first[0] :] if (number := as_number(cell)) and number < np.inf
    ]
    fractional = any(value % 1 for value in values)
    counted = numbers == list(range(numbers[0], numbers[0] + len(numbers))) and numbers[0] < 2
    return (counted and (len(numbers) > 2 or (fractional and not numbers[0]))) or (
        fractional and min(numbers) > 10 * max(values)
    )
