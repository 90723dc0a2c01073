"""Writes files so that a reader never sees half a file, and a spreadsheet never runs a name."""

import gzip
import re
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas
import pyarrow
from pyarrow import csv

from netlaw._io.arrays import INPUT_PREFIX
from netlaw._io.atomic import writing
from netlaw._io.columns import MAP
from netlaw._io.formats import NPY_NAMES
from netlaw._io.roles import EXACT, INPUT, VARIABLE, is_role_word
from netlaw._io.runs import Run, on_grid
from netlaw._io.table import tidied

_NO_TABLES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nwb", ".fif", ".graphml", ".netlaw", ".toml", ".json"}
_NO_TABLES |= {".html", ".xls", ".xlsm", ".pdf", ".png", ".edf", ".bdf", ".vhdr", ".set", ".zip", ".bz2", ".xz"}
_SHEET_ROWS = 1_048_576


def check_ending(path: Path | None, *others: str) -> None:
    """Refuses the ending of a format that is no table, unless it is among the others."""
    if path and path.suffix.lower() in _NO_TABLES - set(others):
        raise ValueError(
            f"cannot write this to {path}; use {', '.join(['.csv', '.tsv', '.xlsx', '.parquet', *others])}"
        )


def check_page(path: Path | None) -> None:
    if path and path.is_fifo():
        return
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"a report is a web page, so its name must end in .html, not {path.name}")


def write_table(table: pandas.DataFrame, path: Path) -> None:
    """By the path's ending; else as CSV. Text that a spreadsheet would run gets an apostrophe in front."""
    check_ending(path)
    ending = path.suffix.lower()
    table = table.copy()
    needs_quotes = False
    for column in table.columns[[not pandas.api.types.is_numeric_dtype(kind) for kind in table.dtypes]]:
        places, names = pandas.factorize(table[column])
        texts = [str(name) for name in names]
        if ending != ".parquet":
            texts = [re.sub(r"^(?='*[=+\-@])", "'", text) for text in texts]
        for name, text in zip(names, texts, strict=True):
            if not text or (ending != ".parquet" and (tidied(text) != str(name) or not text.isprintable())):
                raise ValueError(f"cannot write {path}: the name {name!r} would not read back from a table")
        table[column] = pandas.Categorical.from_codes(places, texts)
        needs_quotes |= any("," in text or '"' in text for text in texts)
    if ending == ".xlsx" and len(table) >= _SHEET_ROWS:
        raise ValueError(f"cannot write {path}: a sheet holds {_SHEET_ROWS:,} rows, and this needs {len(table) + 1:,}")
    with writing(path) as draft:
        if ending == ".parquet":
            table.astype(dict.fromkeys(table.select_dtypes("category"), str)).to_parquet(draft, index=False)
        elif ending == ".xlsx":
            _write_sheet(table, draft)
        else:
            # Arrow writes numbers ten times as fast as pandas does.
            separator = "\t" if ".tsv" in path.name.lower() else ","
            style = "needed" if needs_quotes else "none"
            options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
            with gzip.open(draft, "wb", 1) if ending == ".gz" else nullcontext(draft) as file:
                file.write(table.head(0).to_csv(index=False, sep=separator, lineterminator="\n").encode())
                csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False, nthreads=1), file, options)


def _write_sheet(table: pandas.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        """openpyxl would keep 16 digits of a number's 17, and take a name such as #N/A for an error."""
        if isinstance(value, float) and not np.isfinite(value):
            return None if np.isnan(value) else str(value)
        written = WriteOnlyCell(sheet, str(value))
        written.data_type = "s" if isinstance(value, str) else "n"
        return written

    for row in chain([table.columns], table.itertuples(index=False)):
        sheet.append([cell(value) for value in row])
    book.save(file)


def write_runs(runs: Sequence[Run], path: Path) -> None:
    """So that they read back whole."""
    exact = any(run.times is not None and on_grid(run.times) is not run.times for run in runs)
    if path.suffix.lower() in (".npy", ".npz"):
        _write_arrays(runs, exact, path)
        return
    first = runs[0]
    size = runs[0].x.shape[1]
    numbers = [str(k) for k in range(size)]
    if first.nodes and set(first.nodes) == set(numbers) and list(first.nodes) != numbers:
        raise ValueError(f"cannot write {path}: a table puts numbered nodes in order, and these are not; use .npz")
    about_time = ", ".join(filter(None, [first.time_unit, EXACT if exact else ""]))
    times = np.concatenate([np.asarray(run.times) for run in runs])
    columns: dict[str, Any] = {
        "run": np.repeat(np.arange(len(runs)), [run.x[..., 0].size for run in runs]),
        f"time ({about_time})" if about_time else "time": times.repeat(size),
    }
    places = np.tile(np.arange(size), len(columns["run"]) // size)
    columns["node"] = pandas.Categorical.from_codes(places, first.nodes) if first.nodes else places
    for k, name in enumerate(first.variables or ()):
        is_taken = is_role_word(name.lower()) or name.lower() in (MAP[0], "source", "target")
        columns[f"{name} ({VARIABLE})" if is_taken else name] = np.concatenate(
            [run.x[..., k].ravel() for run in runs], dtype=float
        )
    for name in first.inputs:
        columns[f"{name} ({INPUT})"] = np.concatenate([run.inputs[name].ravel() for run in runs], dtype=float)
    if first.discrete:
        columns[MAP[0]] = pandas.Categorical.from_codes(np.zeros(len(places), int), [MAP[1]])
    write_table(pandas.DataFrame(columns, copy=False), path)


def _write_arrays(runs: Sequence[Run], exact: bool, path: Path) -> None:
    """An array is (time, node, variable), with runs first if there are several."""
    if len({len(run.x) for run in runs}) > 1:
        raise ValueError(f"runs of different lengths make no array; write a table instead of {path}")

    def stacked(parts: list[Any]) -> np.ndarray:
        return np.stack(parts) if len(parts) > 1 else parts[0]

    first = runs[0]
    same_times = all(np.array_equal(run.times, first.times) for run in runs)  # type: ignore[arg-type]
    labels: dict[str, Any] = {"time": first.times if same_times else stacked([run.times for run in runs])}
    others = {"nodes": first.nodes, "time_unit": first.time_unit, "discrete": first.discrete, "exact_times": exact}
    labels |= {"variables": first.variables} | {name: value for name, value in others.items() if value}
    for name in first.inputs:
        is_shared = all(run.inputs[name].strides[1] == 0 for run in runs)
        labels[INPUT_PREFIX + name] = stacked(
            [run.inputs[name][:, 0] if is_shared else run.inputs[name] for run in runs]
        )
    x = stacked([run.x for run in runs])
    with writing(path) as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, x=x, **labels)
        else:
            for array in (x, np.array([NPY_NAMES, *labels]), *labels.values()):
                np.save(file, array)
