"""Checks of arguments, with errors that name the cause and the place."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int, most: int = 2**62) -> int:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not (isinstance(value, Integral) or float(value).is_integer()):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    number = int(value)  # type: ignore[call-overload]
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if number > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return number


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def real_array(name: str, value: Any) -> np.ndarray:
    """A float32 or float64 array, not copied if it is one already. Masked entries become NaN."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype in (np.float32, np.float64) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def check_finite(name: str, array: np.ndarray, axes: Sequence[str], gaps: bool = False) -> None:
    """Refuses infinite values, and NaN unless it stands for a gap."""
    with np.errstate(all="ignore"):
        if np.isfinite(array.sum()):
            return
    rows = np.atleast_1d(array)
    step = max(1, 2**22 * len(rows) // rows.size)  # A file that is mapped may be far larger than memory.
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        if (bad := np.isinf(part) if gaps else ~np.isfinite(part)).any():
            index = np.unravel_index(first * (rows.size // len(rows)) + bad.argmax(), array.shape)
            place = ", ".join(f"{axis} {k}" for axis, k in zip(axes, index, strict=False))
            advice = "; mark a missing sample with NaN" if gaps else ""
            raise ValueError(f"{name} holds {array[index]}{' at ' if place else ''}{place}{advice}")


def check_distinct(what: str, names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{what} must be distinct, but {name!r} is used {count} times")


def abridged(names: Iterable[Any], most: int = 8) -> str:
    """The first few of a list, for a message."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def node_name(nodes: Sequence[str] | None, node: Any) -> Any:
    """Its name, or its number where nodes have none."""
    return nodes[node] if nodes else node


def first_place(is_bad: np.ndarray) -> tuple[int, ...]:
    """The index of the first true entry; empty if there is none."""
    return tuple(map(int, np.unravel_index(is_bad.argmax(), is_bad.shape))) if is_bad.any() else ()


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken or name.endswith("_j"):
        name += "0"
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def places_of(names: Collection[str], among: Sequence[str], what: str) -> np.ndarray:
    """Where each name is among the others. Letter case counts only where it tells two of those apart."""
    folded = Counter(spelling(name) for name in among)
    places = {spelling(name): k for k, name in enumerate(among) if folded[spelling(name)] == 1}
    exact = {name: k for k, name in enumerate(among)}
    found = {name: exact.get(name, places.get(spelling(name), -1)) for name in names}
    if unknown := [name for name, k in found.items() if k < 0]:
        raise ValueError(f"{what} has names ({abridged(unknown)}) that are not among {abridged(among)}")
    return np.array([found[name] for name in names], int)


def spelling(name: str) -> str:
    """What a name has in common with itself as typed in other ways."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")
