"""Text tables as people save them: the separator, the header, and what stands around the rows."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.csv

from netlaw._io.cells import as_number, is_number
from netlaw._io.table import Table, tidied
from netlaw._runtime.checks import abridged

type Header = int | bool | None  # Its line, from 0; True for the table's first; False for none; None to have it found.
_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENT = re.compile(r"#(?!\d|N/?A\b|[A-Z/0]+[!?])")  # But not a name such as #1, or a spreadsheet's #VALUE!


def read_text(path: Path, header: Header, encoding: str) -> Table:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
            return text_table(enumerate(file, 1), str(path), header)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}); save it as CSV in UTF-8, "
            "or give encoding=, such as cp1252 or utf-16"
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def text_table(lines: Iterable[tuple[int, str]], name: str, header: Header = None) -> Table:
    """From numbered lines."""
    rows = _Rows(lines, name, header)
    if header is None:
        rows.skip_title()
    rows.even_out()
    top = rows.cells(0)
    headings = units = None
    if header is not False and (header is not None or rows.starts_with_header()):
        headings = rows.pop(0)
        if rows.starts_with_words():
            second = rows.cells(0)
            if sum(map(bool, headings)) < min(len(headings) - 1, sum(map(bool, second))):
                rows.skipped.append(rows.numbers[0] - 1)  # Headings of groups, above the columns' own.
                headings = rows.pop(0)
            else:
                units = [cell.strip("()[]") for cell in rows.pop(0)]
    elif header is None and rows.separator != " " and len(labels := rows.split(rows.comment.lstrip("# "))) == len(top):
        headings = labels  # As numpy.savetxt writes it.
    cells = rows.parsed()
    while cells.shape[1] > 1 and not top[cells.shape[1] - 1] and cells.iloc[:, -1].str.strip().fillna("").eq("").all():
        cells = cells.iloc[:, :-1]
    table = Table(name, cells, headings and headings[: cells.shape[1]], rows.numbers)
    if units:
        table.units = units
        table.notes.append(f"the row of units ({abridged(dict.fromkeys(units), 4)})")
    table.notes += [f"line {abridged(rows.skipped)} (outside the table)"] if rows.skipped else []
    table.empty_lines = [k for k in rows.empty if rows.numbers and rows.numbers[0] < k < rows.numbers[-1]]
    return table


class _Rows:
    """The lines that hold cells, with their numbers."""

    def __init__(self, lines: Iterable[tuple[int, str]], name: str, header: Header) -> None:
        self.name = name
        self.comment = ""
        self.width = 0
        self.numbers: list[int] = []
        self.texts: list[str] = []
        self.skipped: list[int] = []
        self.empty: list[int] = []
        heading_line = 0 if header is None or isinstance(header, bool) else header + 1
        for number, line in lines:
            line = line.strip("\r\n \xa0\ufeff")
            if not line.strip(' \t,;|"\xa0'):
                self.empty += [number] if line else []
            elif number < heading_line:
                self.skipped.append(number)
            elif line[0] == "#" and number != heading_line and _COMMENT.match(line):
                self.comment = self.comment if self.texts else line
            else:
                self.numbers.append(number)
                self.texts.append(line)
        if not self.texts:
            raise ValueError(f"{name} holds no table")
        last = [re.sub('"[^"]*"', "", line) for line in self.texts[-20:]]
        self.separator = next((s for s in _SEPARATORS if 2 * sum(s in line for line in last) > len(last)), ";")
        if self.separator == " ":
            self.texts = [re.sub(" +", " ", line) for line in self.texts]
        self.widths = [
            len(self.cells(k)) if '"' in line else line.count(self.separator) + 1 for k, line in enumerate(self.texts)
        ]
        self.width = Counter(reversed(self.widths)).most_common(1)[0][0]

    def split(self, line: str) -> list[str]:
        return [tidied(cell) for cell in next(csv.reader([line], delimiter=self.separator), [])]

    def cells(self, row: int) -> list[str]:
        try:
            if self.texts[row].count('"') % 2 and re.search(f'(^|[{self.separator}])"', self.texts[row]):
                raise csv.Error("a quotation mark is not closed; a cell cannot span lines")
            return self.split(self.texts[row])
        except csv.Error as error:
            raise ValueError(f"{self.name}, line {self.numbers[row]}: {error}") from None

    def pop(self, row: int) -> list[str]:
        cells = self.cells(row)
        del self.numbers[row], self.texts[row], self.widths[row]
        return cells

    def skip_title(self) -> None:
        while len(self.texts) > 1:
            cells = self.cells(0)
            filled = [cell for cell in cells if cell]
            if len(cells) == self.width - 1 > 1 and self.widths[1] == self.width and len(filled) == len(cells):
                self.texts[0] = self.separator + self.texts[0]  # R heads no column of row names.
                self.widths[0] += not any(map(_is_value, cells))
                return
            if all(map(is_number, filled)) or not (len(cells) < self.width or (filled == cells[:1] and self.width > 1)):
                return
            self.skipped.append(self.numbers[0])
            self.pop(0)

    def even_out(self) -> None:
        """Drops empty cells beyond the table's width, and refuses any other line of another width."""
        for k in np.flatnonzero(np.not_equal(self.widths, self.width)).tolist():
            if self.widths[k] < self.width or any(self.cells(k)[self.width :]):
                problem = f"{self.widths[k]} cells, where most lines have {self.width}"
                raise ValueError(f"{self.name}, line {self.numbers[k]}: {problem}")
            self.texts[k] = self.texts[k].rsplit(self.separator, self.widths[k] - self.width)[0]

    def starts_with_header(self) -> bool:
        first = self.cells(0)
        rest = [self.cells(k) for k in range(1, min(20, len(self.texts)))] or [first]
        filled = [cell for cell in first if cell]
        words_over_values = (
            not is_number(a) and re.search(r"\d", b) and (is_number(b) or not re.search(r"\d", a))
            for a, b in zip(first, rest[0], strict=True)
        )
        if not any(map(is_number, filled)) or any(words_over_values):
            return True
        if not all(map(str.isdecimal, filled)) or not 1 < len(set(filled)) == len(filled):
            return False
        numbers = [int(cell) for cell in filled]
        values = [abs(as_number(cell) or 0) for row in rest for cell in row[not first[0] :] if _is_value(cell)]
        fractional = any(value % 1 for value in values)
        if numbers == list(range(numbers[0], numbers[0] + len(numbers))) and numbers[0] < 2:
            return len(numbers) > 2 or (fractional and not numbers[0])  # They count the columns, as pandas does.
        if fractional and min(numbers) > 10 * max(values):
            return True
        if fractional and len(numbers) > 2 and numbers == sorted(numbers) and numbers[-1] > max(values):
            raise ValueError(
                f"{self.name}, line {self.numbers[0]}: may be names or values; "
                "say which with header=True or header=False"
            )
        return False

    def starts_with_words(self) -> bool:
        """Whether a further row of headings follows: words without digits, and only above numbers or dates."""
        if len(self.texts) < 2 or any(re.match(r"\W*\d", cell) for cell in self.cells(0)):
            return False
        below_words = [b for a, b in zip(self.cells(0), self.cells(1), strict=True) if not is_number(a)]
        return bool(below_words) and all(is_number(cell) or re.match(r"\d", cell) for cell in below_words)

    def parsed(self) -> pandas.DataFrame:
        names = [str(k) for k in range(self.width)]
        schema = pyarrow.schema(dict.fromkeys(names, pyarrow.string()))
        cells = schema.empty_table()
        if self.texts:
            data = "\n".join([*self.texts, ""]).encode()
            cells = pyarrow.csv.read_csv(
                pyarrow.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=min(len(data) + 1, 2**30), use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
            )
        return cells.to_pandas(types_mapper=pandas.ArrowDtype, use_threads=False)


def _is_value(cell: str) -> bool:
    return (number := as_number(cell)) is not None and bool(np.isfinite(number))
