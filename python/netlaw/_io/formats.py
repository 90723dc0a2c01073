"""Opens a file with the library for its format, as a table or as named arrays."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas

from netlaw._io.table import FrameTable, Table
from netlaw._io.text import TextTable, text_table
from netlaw._runtime.checks import abridged

Arrays = Mapping[str, np.ndarray]


@contextmanager
def damage_named(path: Path) -> Iterator[None]:
    """Each library has its own errors for a broken file."""
    path.open("rb").close()
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a {path.suffix} file; it may be truncated or damaged: {error}"
        ) from None


def opened(path: Path, key: str | None) -> Table | Arrays:
    """`key` names a workbook's sheet."""
    suffix = path.suffix.lower()
    if suffix not in (".xlsx", ".parquet", *_ARRAYS):
        return text_table(path)
    with damage_named(path):
        if suffix in _ARRAYS:
            return _ARRAYS[suffix](path)
        if suffix == ".parquet":
            return FrameTable(pandas.read_parquet(path), str(path))
        sheets = pandas.read_excel(path, None, header=None, dtype=object, na_filter=False)
    sheets = {name: sheet for name, sheet in sheets.items() if key == name or (key is None and sheet.size)}
    if len(sheets) != 1:
        raise ValueError(
            f"{path} has the sheets {abridged(sheets)}; name one with key="
            if sheets
            else f"{path} has no sheet {f'named {key!r}' if key else 'with a table'}"
        )
    rows = next(iter(sheets.values())).replace(r"\s+", " ", regex=True).to_csv(sep="\t", header=False, index=False)
    return TextTable(rows.split("\n"), str(path))


def _npz(path: Path) -> Arrays:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: np.asarray(values) for name, values in archive.items()}


def _hdf5(path: Path) -> Arrays:
    import h5py

    arrays = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = (
                np.asarray(item.asstr()[()], str) if h5py.check_string_dtype(item.dtype) else np.asarray(item)
            )
        if "dt" in item.attrs:
            arrays[str(PurePosixPath(item.parent.name if isinstance(item, h5py.Dataset) else item.name, "dt"))[1:]] = (
                np.asarray(item.attrs["dt"])
            )

    with h5py.File(path) as file:
        visit("", file)
        file.visititems(visit)
    return arrays


def _mat(path: Path) -> Arrays:
    from scipy import io

    if io.matlab.matfile_version(path)[0] == 2:  # Version 7.3 is HDF5, with the axes reversed.
        return {name: values.T for name, values in _hdf5(path).items() if not name.startswith("#")}
    pending, arrays = list(io.loadmat(path, simplify_cells=True).items()), {}
    for name, value in pending:
        if isinstance(value, dict):
            pending += [(f"{name}/{field}", part) for field, part in value.items()]
        elif not name.startswith("__"):
            arrays[name] = (
                value if hasattr(value, "shape") else np.asarray(value, object if isinstance(value, list) else None)
            )
    return arrays


_ARRAYS: dict[str, Callable[[Path], Arrays]] = {
    ".npy": lambda path: {path.stem: np.lib.format.open_memmap(path, "r")},
    ".npz": _npz,
    ".mat": _mat,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
}


def named(arrays: Arrays, *names: str) -> np.ndarray | None:
    """The first array with one of these names, in any letter case."""
    by_name = {name.lower(): values for name, values in arrays.items()}
    return next((by_name[name] for name in names if name in by_name), None)


def chosen(
    arrays: Arrays, key: str | None, usual: tuple[str, ...], square: bool, path: Path
) -> tuple[np.ndarray, Arrays]:
    """The array named `key`; else the only one of the wanted shape, or the only one of those with a usual name.

    Also returns the others in its group and in the groups above, by their own names.
    """
    listed = abridged(f"{name} {values.shape}" for name, values in arrays.items())
    found = [name for name, a in arrays.items() if a.dtype.kind in "biuf" and sum(size > 1 for size in a.shape) > 1]
    found = (
        [name for name in found if (arrays[name].shape == arrays[name].shape[:1] * 2) == square]
        or found
        or list(arrays)
    )
    if key is not None:
        found = [key.strip("/")]
        if found[0] not in arrays:
            raise ValueError(f"{path} has no array {key!r}, but {listed}")
    elif len(found) > 1:
        found = [name for name in found if name.rpartition("/")[2].lower() in usual]
    if len(found) != 1:
        raise ValueError(f"{path} holds {listed or 'no array'}; name the {'network' if square else 'series'} with key=")
    places = sorted((PurePosixPath(name) for name in arrays if name != found[0]), key=lambda place: len(place.parts))
    return arrays[found[0]], {
        place.name: arrays[str(place)] for place in places if place.parent in PurePosixPath(found[0]).parents
    }
