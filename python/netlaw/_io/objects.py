"""The objects of pandas, xarray and MNE as runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from netlaw._io.arrays import AXES, in_order
from netlaw._io.columns import table_runs
from netlaw._io.roles import WORDS
from netlaw._io.runs import Layout, Run, left_out
from netlaw._io.table import Table
from netlaw._runtime.checks import places_of

_MEANINGS = {word: axis for axis, words in WORDS.items() for word in words} | {"variables": "variable"}
_MEANINGS |= dict.fromkeys(["times", "timestamp", "datetime", "date", "t", "step", "frame", "sample"], "time")


def object_runs(value: Any, layout: Layout, what: str) -> list[Run]:
    if isinstance(value, pandas.DataFrame):
        return _frame_runs(value, layout, what)
    if hasattr(value, "ch_names"):
        return _mne_runs(value, layout, what)
    return _xarray_runs(value, layout, what)


def _meaning(name: Any) -> str:
    return _MEANINGS.get(str(name).lower(), str(name).lower())


def _names(labels: Sequence[Any]) -> list[str] | None:
    return None if list(labels) == list(range(len(labels))) else [str(label) for label in labels]


def _frame_runs(frame: pandas.DataFrame, layout: Layout, what: str) -> list[Run]:
    if frame.columns.nlevels > 2:
        raise ValueError(f"{what} has {frame.columns.nlevels} levels of columns; it may have two: node and variable")
    if frame.columns.nlevels == 2:
        first, second = map(_meaning, frame.columns.names)
        if first == "run" or second == "run":
            level = int(second == "run")
            parts = (frame.xs(run, axis=1, level=level) for run in frame.columns.unique(level))
            return [run for part in parts for run in _frame_runs(part, layout, what)]
        frame = frame.swaplevel(axis=1) if first == "variable" or second == "node" else frame
        nodes, variables = (list(frame.columns.unique(level)) for level in (0, 1))
        flat = frame.reindex(columns=pandas.MultiIndex.from_product([nodes, variables]))
        flat.columns = pandas.RangeIndex(flat.shape[1])
        runs = _frame_runs(flat, layout._replace(variables=[str(name) for name in variables]), what)
        return [run._replace(nodes=_names(nodes)) for run in runs]
    if _meaning(frame.columns.name) == "time" or (
        _meaning(frame.index.name) == "node" != _meaning(frame.columns.name) and frame.index.is_unique
    ):
        frame = frame.T
    return table_runs(Table.of_frame(frame, what), layout)


def _xarray_runs(array: Any, layout: Layout, what: str) -> list[Run]:
    inputs = {}
    if hasattr(array, "data_vars"):
        inputs = {name: array[name] for name in layout.inputs}
        array = array.drop_vars(list(inputs)).to_dataarray()
    stated = {getattr(layout, role): role for role in ("time", "node", "run")}
    axes = [stated.get(name, _meaning(name)) for name in array.dims]
    unknown = [k for k, axis in enumerate(axes) if axis not in AXES]
    for k, axis in zip(unknown, (axis for axis in AXES[1:] if axis not in axes), strict=False):
        axes[k] = axis
    x = in_order(array.values, axes, what)
    dims = dict(zip(axes, array.dims, strict=True))
    labels = {axis: array[name] for axis, name in dims.items() if name in array.coords}
    for name, coordinate in array.coords.items():  # Such as times along an axis that counts frames.
        role = stated.get(name, "time" if name == "time" else "")
        if coordinate.dims == (dims.get(role),):
            labels[role] = coordinate
    used = {*array.dims, *(coordinate.name for coordinate in labels.values())}
    unused = [f"the coordinate {name!r}" for name in array.coords if name not in used]
    reading = [f"The axes {', '.join(map(str, array.dims))} are {', '.join(axes)}."]
    nodes, variables = (_names(labels[axis].values) if axis in labels else None for axis in AXES[2:])
    whole = Run(x[0], None, nodes, variables)
    if "time" in labels:
        clock = Table.of_frame(pandas.DataFrame({"time": labels["time"].values}), what)
        unit = labels["time"].attrs.get("units", "") if clock.is_numeric(0) else "s"
        whole = whole._replace(times=clock.times([0]), time_unit=unit)
    elif "dt" in array.attrs:
        whole = whole._replace(times=float(array.attrs["dt"]) * np.arange(x.shape[1]))
    unused += [f"the attribute {name!r}" for name in array.attrs if name != "dt" or "time" in labels]
    whole = whole._replace(reading=reading + left_out(unused))
    template = array.isel({dims["variable"]: 0}, drop=True) if "variable" in dims else array
    order = [dims[axis] for axis in AXES[:3] if axis in dims]
    signals = {
        name: u.broadcast_like(template).transpose(*order).values.reshape(x.shape[:3]) for name, u in inputs.items()
    }
    return [whole._replace(x=run, inputs={name: u[k] for name, u in signals.items()}) for k, run in enumerate(x)]


def _mne_runs(recording: Any, layout: Layout, what: str) -> list[Run]:
    """Raw is one run, in which spans annotated as bad are gaps. Each of Epochs is a run."""
    names = recording.ch_names
    kinds = recording.get_channel_types()
    inputs = places_of(layout.inputs, names, f"inputs= for {what}")
    reasons = {k: "marked bad" for k, name in enumerate(names) if name in recording.info["bads"]}
    auxiliary = {k: kind for k, kind in enumerate(kinds) if kind in ("stim", "eog", "ecg", "emg", "resp", "misc")}
    if len(auxiliary) == len(names):  # Then they are what was recorded.
        auxiliary = {k: kind for k, kind in auxiliary.items() if kind == "stim"}
    reasons |= auxiliary
    nodes = [k for k in range(len(names)) if k not in reasons and k not in inputs]
    options = {"reject_by_annotation": "NaN", "verbose": "error"} if hasattr(recording, "n_times") else {}
    data = recording.get_data(picks=list(range(len(names))), **options).reshape(-1, len(names), len(recording.times))
    unused = [f"the channel {names[k]!r} ({reason})" for k, reason in reasons.items() if k not in inputs]
    reading = [f"Channels are nodes, sampled at {recording.info['sfreq']:g} Hz.", *left_out(unused)]
    whole = Run(data, recording.times, [names[k] for k in nodes], time_unit="s", reading=reading)
    return [whole._replace(x=run[nodes].T[..., None], inputs={names[k]: run[k] for k in inputs}) for run in data]
