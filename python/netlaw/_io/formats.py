"""Opens a file with the library for its format, as a table or as named arrays."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from scipy import sparse

from netlaw._io.arrays import Arrays
from netlaw._io.runs import Layout
from netlaw._io.table import Table
from netlaw._io.text import read_text, text_table
from netlaw._runtime.checks import abridged

NPY_NAMES = "netlaw"  # The first of the names that follow the array in an npy file that netlaw wrote.
_MOST_EMPTY_CELLS = 10**7  # That a sheet may span beyond 20 for each filled one.


@contextmanager
def damage_named(path: Path) -> Iterator[None]:
    """Each library has its own errors for a broken file."""
    path.open("rb").close()
    try:
        yield
    except ImportError, MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a {path.suffix} file; it may be truncated or damaged: {error}"
        ) from None


@contextmanager
def opened(path: Path, layout: Layout) -> Iterator[Table | Arrays]:
    """Arrays may be read lazily, so they are valid only inside."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        yield _sheet(path, layout)
    elif suffix == ".parquet":
        with damage_named(path):
            frame = pandas.read_parquet(path)
        yield Table.of_frame(frame, str(path))
    elif suffix in _ARRAYS:
        with ExitStack() as files:
            with damage_named(path):
                arrays = _ARRAYS[suffix](path, files)
            yield arrays
    else:
        yield read_text(path, layout.header, layout.encoding)


def _sheet(path: Path, layout: Layout) -> Table:
    import openpyxl

    with damage_named(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: _filled_cells(sheet) for sheet in book.worksheets if layout.key in (None, sheet.title)}
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if len(sheets) != 1:
        raise ValueError(f"{path} has the sheets {abridged(book.sheetnames)}; name one that holds a table with key=")
    (rows,) = sheets.values()
    columns = sorted({column for cells in rows.values() for column in cells})
    if len(rows) * len(columns) > _MOST_EMPTY_CELLS + 20 * sum(map(len, rows.values())):
        raise ValueError(
            f"{path} is no table: its cells are scattered over {len(rows)} rows and {len(columns)} columns"
        )
    # Of a stretch of empty rows, the first stands for all.
    numbers = sorted({*rows, *(number + 1 for number in rows)})
    text = io.StringIO()
    csv.writer(text, "excel-tab").writerows([rows.get(number, {}).get(k, "") for k in columns] for number in numbers)
    return text_table(zip(numbers, text.getvalue().split("\n"), strict=False), str(path), layout.header)


def _filled_cells(sheet: Any) -> dict[int, dict[int, str]]:
    """By row and column, in memory that follows the content, however far a stray cell lies."""
    sheet.reset_dimensions()
    rows = {}
    spanned = 0
    filled = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = {k: " ".join(str(value).splitlines()) for k, value in enumerate(values) if value is not None}
        if cells:
            rows[number] = cells
        spanned = spanned + len(values)
        filled = filled + len(cells)
        if spanned > _MOST_EMPTY_CELLS + 20 * filled:
            raise ValueError(f"its rows reach far beyond their content, as row {number} does")
    return rows


def _npy(path: Path, _: ExitStack) -> Arrays:
    """NumPy reads a file's first array. What netlaw adds after it is a list of names, and those arrays."""
    first = np.lib.format.open_memmap(path, "r")
    with path.open("rb") as file:
        file.seek(first.offset + first.nbytes)
        names = np.load(file).ravel().tolist() if file.peek(1) else []
        if names[:1] != [NPY_NAMES]:
            return {path.stem: first}
        return {"x": first} | {name: np.load(file) for name in names[1:]}


def _npz(path: Path, _: ExitStack) -> Arrays:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return {path.stem: sparse.load_npz(path)}
        return {name: np.asarray(values) for name, values in archive.items()}


def _hdf5(path: Path, files: ExitStack) -> Arrays:
    """Links are followed. Attributes and dimension scales stand under the group or dataset that has them."""
    import h5py

    arrays: dict[str, Any] = {}
    seen = set()
    pending: list[tuple[str, Any]] = [("", files.enter_context(h5py.File(path)))]
    for name, item in pending:
        if item is None or (isinstance(item, h5py.Group) and item.id in seen):
            continue
        seen.add(item.id)
        arrays |= {f"{name}/{key}".lstrip("/"): np.asarray(item.attrs[key]) for key in item.attrs if not key.isupper()}
        if isinstance(item, h5py.Group):
            pending += [(f"{name}/{key}".lstrip("/"), item.get(key)) for key in item]
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            if not item.is_virtual and item.nbytes > 10**8 + 2000 * item.id.get_storage_size():
                raise ValueError(f"{name} claims {item.nbytes:,} bytes, which were never written")
            arrays[name] = item
            arrays |= {f"{name}/{key or axis.label}": scale for axis in item.dims for key, scale in axis.items()}
    return arrays


def _mat(path: Path, _: ExitStack) -> Arrays:
    from pymatreader import read_mat

    with warnings.catch_warnings(action="ignore"):
        pending = sorted(read_mat(path).items())
        arrays = {}
    for name, value in pending:
        if isinstance(value, list) and not all(np.ndim(item) == 0 and not isinstance(item, dict) for item in value):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            pending += [(f"{name}/{field}", part) for field, part in value.items()]
        elif not name.startswith("__"):
            arrays[name] = value if sparse.issparse(value) else np.asarray(value)
    return arrays


_ARRAYS: dict[str, Callable[[Path, ExitStack], Arrays]] = {".npy": _npy, ".npz": _npz, ".mat": _mat}
_ARRAYS |= dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5)
