"""Writes files so that a reader never sees half a file, and a spreadsheet never runs a name."""

import gzip
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
from pyarrow import csv

from netlaw._io.atomic import writing


def check_ending(path: Path | None, *others: str) -> None:
    """Refuses the ending of a format that is no table, unless it is among the others."""
    ending = path.suffix.lower() if path else ""
    if ending in {
        ".npy",
        ".npz",
        ".mat",
        ".h5",
        ".hdf5",
        ".graphml",
        ".netlaw",
        ".toml",
        ".json",
        ".html",
        ".xls",
        ".pdf",
        ".png",
    } - set(others):
        raise ValueError(
            f"cannot write this to {path}; use {', '.join(['.csv', '.tsv', '.xlsx', '.parquet', *others])}"
        )


def check_page(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"a report is a web page, so its name must end in .html, not {path.name}")


def write_table(table: pandas.DataFrame, path: Path) -> None:
    """By the path's ending; else as CSV. Text that a spreadsheet would run gets an apostrophe in front."""
    check_ending(path)
    suffixes = [suffix.lower() for suffix in path.suffixes] or [""]
    with writing(path) as draft:
        if suffixes[-1] == ".parquet":
            table.to_parquet(draft, index=False)
            return
        table, quoted = table.copy(), False
        for column in table.columns[[not pandas.api.types.is_numeric_dtype(kind) for kind in table.dtypes]]:
            places, texts = pandas.factorize(table[column].astype(str))
            table[column] = texts.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)[places]
            quoted |= texts.str.contains(r'[,"\t\r\n]').any()
        if suffixes[-1] == ".xlsx":
            table.to_excel(draft, index=False, engine="openpyxl")
            return
        # Arrow writes numbers ten times as fast as pandas does.
        separator = "\t" if ".tsv" in suffixes else ","
        options = csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
        )
        with gzip.open(draft, "wb", 1) if suffixes[-1] == ".gz" else nullcontext(draft) as file:
            file.write(table.head(0).to_csv(index=False, sep=separator, lineterminator="\n").encode())
            csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False, nthreads=1), file, options)


def write_series(series: Any, path: Path) -> None:
    """An array is (time, node, variable), with runs first if there are several."""
    if (suffix := path.suffix.lower()) not in (".npy", ".npz"):
        tables = []
        for k, (x, times) in enumerate(zip(series.runs, series.times, strict=True)):
            axes = [k], [float(f"{time:.14g}") for time in times], series.nodes or range(series.size)
            index = pandas.MultiIndex.from_product(axes, names=["run", "time", "node"])
            signals = {name: runs[k].ravel() for name, runs in series.inputs.items()}
            tables.append(pandas.DataFrame(x.reshape(len(index), -1), index, list(series.variables)).assign(**signals))
        write_table(pandas.concat(tables).reset_index(), path)
        return
    if any(not np.array_equal(times, series.times[0]) for times in series.times[1:]):
        raise ValueError(f"runs of different lengths or times make no array; write a table instead of {path}")
    x = np.stack(series.runs) if len(series.runs) > 1 else series.runs[0]
    with writing(path) as file:
        if suffix == ".npy":
            np.save(file, x)
        else:
            names: dict[str, Any] = {"nodes": series.nodes} if series.nodes else {}
            np.savez(file, x=x, time=series.times[0], variables=series.variables, **names)
