"""A table from any source: its header, its cells, and where each row came from."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas
import pyarrow

from netlaw._io.cells import as_number, as_seconds, seconds_since_first
from netlaw._runtime.checks import abridged, first_place, spelling

type Column = str | int | bool | None  # A heading, or a position from 0; False for none; None to have it found.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand times 1.234.
_BRACKETS = re.compile(r"\s*[(\[]([^)\]]*).*")


class Table:
    """`cells` holds text, numbers or dates. Its first `levels` columns were a pandas index."""

    def __init__(
        self, name: str, cells: pandas.DataFrame, header: list[str] | None, lines: Sequence[int] = (), levels: int = 0
    ) -> None:
        self.name = name
        self.cells = cells
        self.header = header
        self.levels = levels
        self.shape = cells.shape
        self.notes: list[str] = []  # What was left out.
        self.units = [bare_and_unit(heading)[1] for heading in header or [""] * self.shape[1]]
        self.empty_lines: list[int] = []  # Those between rows that hold separators alone.
        self._lines = lines
        self._kinds = np.array([kind.kind for kind in cells.dtypes])
        self._parsed: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def of_frame(cls, frame: pandas.DataFrame, name: str) -> Table:
        is_plain = frame.index.names == [None] and frame.index.equals(pandas.RangeIndex(len(frame)))
        levels = [] if is_plain else [frame.index.get_level_values(k) for k in range(frame.index.nlevels)]
        header = ["" if label is None else str(label) for label in (*(level.name for level in levels), *frame)]
        cells = pandas.concat([*map(pandas.Series, levels), frame.reset_index(drop=True)], axis=1)
        return cls(name, cells, header, levels=len(levels))

    @cached_property
    def labels(self) -> list[str]:
        """The headings in small letters, without what is in brackets."""
        headings = self.header or [""] * self.shape[1]
        return ["" if heading.startswith("Unnamed: ") else bare_and_unit(heading)[0].lower() for heading in headings]

    def column(self, *names: str) -> int | None:
        """The first column with one of the labels."""
        return next((self.labels.index(name) for name in names if name in self.labels), None)

    def given(self, option: str, column: str | int) -> int:
        """The column that an option names."""
        headings = self.header or []
        for names, wanted in (
            (headings, column),
            (map(spelling, headings), spelling(str(column))),
            (self.labels, str(column).lower()),
        ):
            if isinstance(column, str) and wanted in (names := list(names)):
                return names.index(wanted)
        if re.fullmatch(r"-?\d+", str(column)) and -self.shape[1] <= int(column) < self.shape[1]:
            return int(column) % self.shape[1]
        known = abridged(headings or range(self.shape[1]))
        raise ValueError(f"{option}={column!r} is no column of {self.name}, which has {known}")

    def title(self, column: int) -> str:
        if self.header and self.header[column]:
            return f"the column {self.header[column]!r}"
        return "the index" if column < self.levels else f"column {column + 1 - self.levels}"

    def option(self, column: int) -> str:
        """What names the column in an option."""
        return repr(self.header[column]) if self.header and self.header[column] else str(column)

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, {f'line {self._lines[row]}' if self._lines else f'row {row}'}: {problem}")

    def texts(self, column: int) -> np.ndarray:
        places, distinct = self.factorized(column)
        return distinct[places]

    def factorized(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the column's distinct texts, and those."""
        places, distinct = pandas.factorize(self.cells.iloc[:, column], use_na_sentinel=False)
        tidy = tidied if self._lines else str
        texts = ["" if missing else tidy(str(cell)) for cell, missing in zip(distinct, distinct.isna(), strict=True)]
        merged, texts = pandas.factorize(np.array(texts, object))
        return merged[places], np.asarray(texts)

    def parsed(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The column's numbers, with NaN for gaps and words, and which cells are words."""
        if column not in self._parsed:
            self._parsed[column] = self._parse(column)
        return self._parsed[column]

    def is_numeric(self, column: int) -> bool:
        """One word among numbers is a fault to be named, not a column of words."""
        if self._kinds[column] in "biuf":
            return True
        values, words = self.parsed(column)
        return not words.any() or bool(np.isfinite(values).any())

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(row, column); an empty cell or a word for one is NaN."""
        if set(self._kinds[columns]) <= set("biuf"):
            part = self.cells.iloc[:, list(columns)]
            values = part.to_numpy(np.float32 if set(part.dtypes) == {np.dtype("f4")} else float, na_value=np.nan)
        else:
            values, words = (np.stack(parts, 1) for parts in zip(*map(self.parsed, columns), strict=True))
            if place := first_place(words):
                row, k = place
                raise self.error(row, f"{self.texts(columns[k])[row]!r} in column {columns[k] + 1} is not a number")
        if place := first_place(np.isinf(values)):
            row, k = place
            raise self.error(row, f"column {columns[k] + 1} is infinite; leave a missing value empty")
        return values

    def times(self, columns: Sequence[int], unit: str = "") -> np.ndarray:
        """Numbers as they are, and dates as seconds since the first. Two columns are a date and a time."""
        if len(columns) == 1 and self.is_numeric(columns[0]):
            return self.numbers(columns)[:, 0]
        if len(columns) == 1 and self._kinds[columns[0]] in "mM":
            return seconds_since_first(self.cells.iloc[:, columns[0]])
        cells = pandas.Series(self.texts(columns[0]))
        if len(columns) > 1:
            cells = cells.str.removesuffix(" 00:00:00") + " " + self.texts(columns[1])
        try:
            return as_seconds(cells, unit)
        except ValueError as error:
            raise self.error(0, str(error)) from None

    def _parse(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        cells = self.cells.iloc[:, column]
        no_words = np.zeros(self.shape[0], bool)
        if self._kinds[column] in "biuf":
            return cells.to_numpy(float, na_value=np.nan), no_words
        if isinstance(cells.dtype, pandas.ArrowDtype) and self._kinds[column] not in "mM":
            with suppress(pyarrow.ArrowException):
                return pyarrow.array(cells).cast(pyarrow.float64()).to_numpy(zero_copy_only=False), no_words
        places, distinct = self.factorized(column)
        numbers = [as_number(cell) for cell in distinct]
        commas = [cell for cell, number in zip(distinct, numbers, strict=True) if "," in cell and number is not None]
        if commas and self._commas_are_ambiguous:
            row = int(np.argmax(distinct[places] == commas[0]))
            raise self.error(
                row, f"the comma in {commas[0]!r} may mark decimals or thousands; save numbers with a point alone"
            )
        return np.array(numbers, float)[places], np.array([number is None for number in numbers], bool)[places]

    @cached_property
    def _commas_are_ambiguous(self) -> bool:
        numbers = [cell for cell in map(str, self.cells.head(1000).to_numpy(object).flat) if as_number(cell)]
        has_points = any("." in cell[:-1] for cell in numbers)
        return has_points or all(_GROUPED.fullmatch(cell) for cell in numbers if "," in cell)


def bare_and_unit(heading: str) -> tuple[str, str]:
    """A heading without its brackets, and what they hold."""
    match = _BRACKETS.search(heading)
    return (heading[: match.start()], match[1].strip()) if match else (heading, "")


def tidied(cell: str) -> str:
    """Without outer spaces, quotation marks that those hid, or the apostrophe that guards a name from a spreadsheet."""
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1]
    return re.sub(r"^'(?='*[=+\-@])", "", cell) if cell.startswith("'") else cell
