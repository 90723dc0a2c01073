"""Writes tables so that a reader never sees half a file, and a spreadsheet never runs a name."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas

from netlaw._series import Series


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Gives a path beside `path` to write to, which takes its place only once it is whole."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(table: pandas.DataFrame, path: Path) -> None:
    """As CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    table = table.copy()
    for column in table.columns[[not pandas.api.types.is_numeric_dtype(kind) for kind in table.dtypes]]:
        table[column] = table[column].astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    with atomically(path) as draft:
        table.to_csv(draft, index=False, sep="\t" if ".tsv" in path.suffixes else ",")


def write_series(series: Series, path: Path) -> None:
    """As .npy, (time, node, variable) or with runs first if there are several; else as a long table."""
    x = np.stack(series.runs)
    if path.suffix.lower() == ".npy":
        with atomically(path) as draft, draft.open("wb") as file:
            np.save(file, x if len(x) > 1 else x[0])
        return
    axes = range(len(x)), series.times[0].round(12), series.nodes or range(series.size)
    index = pandas.MultiIndex.from_product(axes, names=["run", "time", "node"])
    write_table(pandas.DataFrame(x.reshape(-1, x.shape[3]), index, list(series.variables)).reset_index(), path)
