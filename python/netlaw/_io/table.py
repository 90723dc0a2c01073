"""What the layouts need of a table, and a pandas one that gives it."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas

_GAPS = {"", "-", "--", "?", ".", "na", "nan", "n/a", "#n/a", "#na", "null", "none", "<na>"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand times 1.234.
_CLOCK = re.compile(r"\d+:\d\d(:\d\d([.,]\d+)?)?")


class Table(ABC):
    name: str
    header: list[str] | None
    shape: tuple[int, int]

    @abstractmethod
    def texts(self, columns: Sequence[int], rows: int | None = None) -> np.ndarray:
        """(row, column), of all rows or the first so many."""

    @abstractmethod
    def plain_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        """(row, column), if these are numbers that need no tidying."""

    @abstractmethod
    def error(self, row: int, problem: str) -> ValueError: ...

    @cached_property
    def labels(self) -> list[str]:
        """The header in small letters, without units in brackets unless those tell columns apart."""
        whole = ["" if label.startswith("Unnamed: ") else label.lower() for label in self.header or ()]
        counts = Counter(bare := [re.sub(r"\s*[(\[].*", "", label) for label in whole])
        return [short if counts[short] == 1 else label for short, label in zip(bare, whole, strict=True)]

    def column(self, *names: str) -> int | None:
        """The first column with one of the labels."""
        return next((self.labels.index(name) for name in names if name in self.labels), None)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(row, column); an empty cell or a word for one is NaN."""
        if (values := self.plain_numbers(columns)) is None:
            values = self._tidied_numbers(columns)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise self.error(row, f"column {columns[column] + 1} is infinite; leave a missing value empty")
        return values

    def is_numeric(self, column: int) -> bool:
        """By its first rows. One word among numbers is a fault to be named, not a column of words."""
        numbers = [as_number(cell) for cell in self.texts([column], 20)[:, 0]]
        return None not in numbers or any(number is not None and not np.isnan(number) for number in numbers)

    def times(self, columns: Sequence[int]) -> np.ndarray:
        """Numbers as they are, and dates as seconds since the first. Two columns are a date and a time."""
        if len(columns) == 1 and self.is_numeric(columns[0]):
            times = self.numbers(columns)[:, 0]
        else:
            cells = np.array([" ".join(row) for row in self.texts(columns)], object)
            # A clock time may come again on the next day, so only dates are read once each.
            places, cells = (np.arange(len(cells)), cells) if _CLOCK.fullmatch(cells[0]) else pandas.factorize(cells)
            readings = _as_seconds(pandas.Series(cells).where(lambda texts: texts.str.contains(r"\d"), ""))
            if len(readings) > 1:
                raise self.error(
                    0, f"the time {cells[0]!r} may have the day or the month first; write it like 2024-01-31"
                )
            times = readings[0][places]
        if (bad := np.flatnonzero(~np.isfinite(times))).size:
            shown = " ".join(self.texts(columns)[bad[0]])
            raise self.error(bad[0], f"the time {shown!r} is neither a number nor a date written like the others")
        return times

    def _tidied_numbers(self, columns: Sequence[int]) -> np.ndarray:
        cells = self.texts(columns)
        flat = cells.ravel().tolist()
        values = [as_number(cell) for cell in flat]
        if None in values:
            row, column = divmod(values.index(None), len(columns))
            raise self.error(row, f"{cells[row, column]!r} in column {columns[column] + 1} is not a number")
        commas = [cell for cell in flat if "," in cell]
        if commas and (any("." in cell[:-1] for cell in flat) or all(map(_GROUPED.fullmatch, commas))):
            raise self.error(
                flat.index(commas[0]) // len(columns),
                f"the comma in {commas[0]!r} may mark decimals or thousands; save numbers with a point alone",
            )
        return np.array(values, float).reshape(cells.shape)


def as_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        return np.nan if cell.lower() in _GAPS else None


def is_number(cell: str) -> bool:
    return as_number(cell) is not None


def _as_seconds(cells: pandas.Series) -> list[np.ndarray]:
    """The distinct readings that fit all cells; else the one that fits most, with NaN for the rest."""
    if _CLOCK.fullmatch(cells[0]):
        spans = pandas.to_timedelta(
            cells.str.replace(",", ".").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True), errors="coerce"
        )
        seconds = (spans - spans[0]).dt.total_seconds().to_numpy()
        return [seconds + 86400 * np.cumsum(np.diff(seconds, prepend=0) < -43200)]  # A clock falls back at midnight.
    spellings = [cells]
    if (parts := cells.str.extract(r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b(.*)")).iloc[0].notna().all():
        year = parts[2].str.replace(r"^(?=[7-9]\d$)", "19", regex=True).str.replace(r"^(?=\d\d$)", "20", regex=True)
        spellings = [
            (year + "-" + month + "-" + day + parts[3]).where(month.astype(float) <= 12)
            for month, day in ((parts[0], parts[1]), (parts[1], parts[0]))
        ]
    dates = [pandas.to_datetime(texts, errors="coerce", utc=True, format="mixed") for texts in spellings]
    readings = [(moments - moments[0]).dt.total_seconds().to_numpy() for moments in dates]
    whole = [reading for reading in readings if np.isfinite(reading).all()]
    return list(np.unique(whole, axis=0)) if whole else [max(readings, key=lambda reading: np.isfinite(reading).sum())]


class FrameTable(Table):
    """A DataFrame whose index, if it is named or holds times, is its first column."""

    def __init__(self, frame: pandas.DataFrame, name: str) -> None:
        if frame.index.nlevels == 1 and frame.index.name is None and frame.index.dtype.kind in "fmM":
            frame = frame.rename_axis("time")
        self._frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        self.name, self.shape = name, self._frame.shape
        self.header = [str(label) for label in self._frame.columns]

    def texts(self, columns: Sequence[int], rows: int | None = None) -> np.ndarray:
        part = self._frame.iloc[:rows, list(columns)]
        return part.astype(str).where(part.notna(), "").to_numpy(object)

    def plain_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        part = self._frame.iloc[:, list(columns)]
        if not (kinds := {kind.kind for kind in part.dtypes}) <= set("biuf"):
            return None
        return part.to_numpy(
            np.float32 if kinds == {"f"} and set(part.dtypes) == {np.dtype("f4")} else float, na_value=np.nan
        )

    def times(self, columns: Sequence[int]) -> np.ndarray:
        values = self._frame.iloc[:, columns[0]]
        if len(columns) == 1 and values.dtype.kind in "mM" and values.notna().all():
            return (values - values.iloc[0]).dt.total_seconds().to_numpy()
        return super().times(columns)

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, row {row}: {problem}")
