"""Cells of text as numbers and as times."""

import re

import numpy as np
import pandas

_GAPS = {"", "-", "--", "?", ".", "na", "nan", "n/a", "#n/a", "#na", "null", "none", "<na>"}
_CLOCK = r"\d+:\d\d?(?::\d\d?)?(?:[.,]\d+)?"
_DURATION = r"-?\d+ days?,? .*|[\d.]+ ?(?:[nmu]?s|min|h)|PT?\d.*"
_DAY = 86400


def as_number(cell: str) -> float | None:
    """NaN for a gap, and None for words."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        return np.nan if cell.lower() in _GAPS else None


def is_number(cell: str) -> bool:
    return as_number(cell) is not None


def seconds_since_first(moments: pandas.Series) -> np.ndarray:
    return (moments - moments.iloc[0]).dt.total_seconds().to_numpy()


def as_seconds(cells: pandas.Series, unit: str) -> np.ndarray:
    """Clock times, durations or dates, as seconds since the first; NaN where a cell is not like the others."""
    if re.fullmatch(_CLOCK, cells[0]):
        return _clock_seconds(cells.where(cells.str.fullmatch(_CLOCK)), unit)
    if re.fullmatch(_DURATION, cells[0]):
        return seconds_since_first(pandas.to_timedelta(cells, errors="coerce"))
    places, distinct = pandas.factorize(cells.where(cells.str.contains(r"\d"), ""))
    return _date_seconds(pandas.Series(distinct))[places]


def _clock_seconds(cells: pandas.Series, unit: str) -> np.ndarray:
    fields = cells.str.replace(",", ".").str.split(":", expand=True).astype(float).to_numpy()
    has_hours = np.isfinite(fields[:, 2:]).any(1)
    short = 60 * fields[:, 0] + fields[:, 1]
    scale = 1
    if not has_hours.any():
        # Two fields are minutes and seconds if they have decimals or wrap at 60, and hours if they wrap at 24.
        wraps = fields[:-1, 0][np.diff(short) < -720]
        if unit.startswith("h") or (23 in wraps and not unit):
            scale = 60
        elif not (unit or 59 in wraps or (short % 1 > 0).any()):
            raise ValueError(
                f"the time {cells[0]!r} may be hours and minutes or minutes and seconds; give the step as dt=, or "
                "head the column time (hh:mm) or time (mm:ss)"
            )
    seconds = np.where(has_hours, 60 * short + fields[:, -1], scale * short)
    turn = _DAY if has_hours.any() or scale == 60 else 3600
    wrapped = (np.diff(seconds, prepend=0) < -turn / 2) & (np.nanmax(seconds) < turn)
    return seconds - seconds[0] + turn * np.cumsum(wrapped)


def _date_seconds(cells: pandas.Series) -> np.ndarray:
    spellings = [cells]
    parts = cells.str.extract(r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b(.*)")
    if parts.iloc[0].notna().all():
        year = parts[2].str.replace(r"^(?=[7-9]\d$)", "19", regex=True).str.replace(r"^(?=\d\d$)", "20", regex=True)
        spellings = [
            (year + "-" + month + "-" + day + parts[3]).where(month.astype(float) <= 12)
            for month, day in ((parts[0], parts[1]), (parts[1], parts[0]))
        ]
    dates = [pandas.to_datetime(texts, errors="coerce", utc=True, format="mixed") for texts in spellings]
    readings = [seconds_since_first(moments) for moments in dates]
    whole = [reading for reading in readings if np.isfinite(reading).all()]
    if len(np.unique(whole, axis=0)) > 1:
        raise ValueError(f"the time {cells[0]!r} may have the day or the month first; write it like 2024-01-31")
    return max(readings, key=lambda reading: np.isfinite(reading).sum())
