"""Arrays with named axes, and the objects of pandas and xarray, as runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from netlaw._io.columns import WORDS, table_runs
from netlaw._io.runs import Run
from netlaw._io.table import FrameTable

AXES = ("run", "time", "node", "variable")
_MEANINGS = {word: axis for axis, words in WORDS.items() for word in words}


def in_order(x: np.ndarray, axes: Sequence[str], what: str) -> np.ndarray:
    """A view as (run, time, node, variable)."""
    if len(axes) != x.ndim or len(set(axes)) < len(axes) or not {"time", "node"} <= set(axes) <= set(AXES):
        raise ValueError(
            f"{what} has shape {x.shape} and the axes {list(axes)}; it needs one name an axis: time, node, and perhaps "
            "run and variable"
        )
    absent = [axis for axis in AXES if axis not in axes]
    return x[(..., *[None] * len(absent))].transpose([[*axes, *absent].index(axis) for axis in AXES])


def labelled_runs(value: Any, variables: Sequence[str] | None, what: str) -> list[Run]:
    """From a pandas DataFrame, or an xarray DataArray or Dataset."""
    if not isinstance(value, pandas.DataFrame):
        return _xarray_runs(value.to_dataarray() if hasattr(value, "data_vars") else value, what)
    if value.columns.nlevels == 2:
        first, second = (_MEANINGS.get(str(name).lower()) for name in value.columns.names)
        value = value.swaplevel(axis=1) if first == "variable" or second == "node" else value
        nodes, names = (list(value.columns.unique(level)) for level in (0, 1))
        flat = value.reindex(columns=pandas.MultiIndex.from_product([nodes, names])).set_axis(
            range(len(nodes) * len(names)), axis=1
        )
        return [run._replace(nodes=_names(nodes)) for run in labelled_runs(flat, [str(name) for name in names], what)]
    runs, index = table_runs(FrameTable(value, what), variables), value.index
    if (
        len(runs) == 1
        and runs[0].times is None
        and index.dtype.kind in "iu"
        and len(index) > 1
        and (steps := np.diff(index)).min() > 0
    ):
        # Rows that were dropped are gaps.
        return [runs[0]._replace(times=index.to_numpy() / np.median(steps))]
    return runs


def _names(labels: Any) -> list[str] | None:
    return None if list(labels) == list(range(len(labels))) else [str(label) for label in labels]


def _xarray_runs(array: Any, what: str) -> list[Run]:
    axes = [_MEANINGS.get(str(name).lower(), str(name).lower()) for name in array.dims]
    unknown = [k for k, axis in enumerate(axes) if axis not in AXES]
    for k, axis in zip(unknown, (axis for axis in AXES[1:] if axis not in axes), strict=False):
        axes[k] = axis
    x = in_order(array.values, axes, what)
    labels = {axis: array.indexes[name] for axis, name in zip(axes, array.dims, strict=True) if name in array.indexes}
    times = FrameTable(pandas.DataFrame({"time": labels["time"]}), what).times([0]) if "time" in labels else None
    return [Run(run, times, _names(labels.get("node", ())), _names(labels.get("variable", ()))) for run in x]
