"""Laboratories' formats, through their own libraries: NWB, and those that MNE reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from netlaw._io.formats import damage_named
from netlaw._io.objects import object_runs
from netlaw._io.runs import Layout, Run, left_out
from netlaw._runtime.checks import abridged

MNE_ENDINGS = (".fif", ".fif.gz", ".edf", ".bdf", ".vhdr", ".set")


def _library(name: str, extra: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ImportError(f"reading {path} needs {name}, which netlaw's extra [{extra}] installs") from None


def mne_runs(path: Path, layout: Layout) -> list[Run]:
    mne = _library("mne", "mne", path)
    with damage_named(path):
        has_epochs = ".fif" in path.name.lower() and mne.what(path) == "epochs"
        recording = (mne.read_epochs if has_epochs else mne.io.read_raw)(path, preload=True, verbose="error")
    return object_runs(recording, layout, str(path))


@contextmanager
def opened_nwb(path: Path) -> Iterator[Any]:
    pynwb = _library("pynwb", "nwb", path)
    with ExitStack() as files:
        with damage_named(path):
            content = files.enter_context(pynwb.NWBHDF5IO(path, "r")).read()
        yield content


def nwb_runs(path: Path, layout: Layout) -> list[Run]:
    """One time series in its stated units. Each trial is a run, unless `run` is False."""
    with opened_nwb(path) as content:
        found = _time_series(content)
        inputs = [_named(found, name, "inputs", path) for name in layout.inputs]
        wide = [name for name, series in found.items() if len(series.data.shape) > 1 and name not in inputs]
        if layout.key is None and len(wide or found) != 1:
            raise ValueError(f"{path} holds the time series {abridged(found) or '(none)'}; name one with key=")
        name = _named(found, layout.key, "key", path) if layout.key else next(iter(wide or found))
        series = found[name]
        x = series.get_data_in_units()
        times = np.asarray(series.get_timestamps(), float)
        signals = {found[key].name: _held_at(found[key], times) for key in inputs}
        region = getattr(series, "electrodes", None) or getattr(series, "rois", None)
        nodes = None if region is None else np.asarray(region.table.id[:])[region.data[:]].astype(str).tolist()
        trials = content.trials is not None and layout.run is not False
        spans: Any = np.column_stack([content.trials[end][:] for end in ("start_time", "stop_time")]) if trials else []
        unused = [repr(key) for key in found if key not in (name, *inputs)]
        reading = [f"The time series {name!r} is read in {series.unit}."]
    x = x.reshape(len(x), x.shape[1] if x.ndim > 1 else 1, -1)
    whole = Run(x, times, None if nodes == [str(k) for k in range(x.shape[1])] else nodes, None, signals, "s")
    rows = [slice(*ends) for ends in np.searchsorted(times, np.subtract(spans, 1e-9)) if ends[1] > ends[0]]
    if trials:
        if not rows:
            raise ValueError(f"no trial of {path} holds a sample of {name!r}; run=False reads it whole")
        reading.append("Each trial is a run; run=False reads the recording whole.")
        outside = len(x) - len(np.unique(np.concatenate([np.arange(trial.start, trial.stop) for trial in rows])))
        unused += [f"{outside} samples outside the trials"] if outside else []
    return [whole._replace(reading=reading + left_out(unused)).rows(span) for span in rows or [slice(None)]]


def _time_series(content: Any) -> dict[str, Any]:
    """By the names of their containers and their own."""
    from pynwb import TimeSeries

    found = {}
    for series in content.objects.values():
        if isinstance(series, TimeSeries) and series.data is not None:
            names: list[str] = []
            container = series
            while container is not content:
                names.insert(0, container.name)
                container = container.parent
            found["/".join(names)] = series
    return dict(sorted(found.items()))


def _named(found: dict[str, Any], key: str, option: str, path: Path) -> str:
    wanted = f"/{key.strip('/')}"
    matches = [name for name in found if f"/{name}".endswith(wanted) or wanted.endswith(f"/{name}")]
    if len(matches) != 1:
        raise ValueError(f"{option}={key!r} must name one of the time series of {path}: {abridged(found)}")
    return matches[0]


def _held_at(series: Any, times: np.ndarray) -> np.ndarray:
    """Its latest value at each of the times; NaN before its first."""
    values = series.get_data_in_units().astype(float)
    latest = np.searchsorted(series.get_timestamps(), times + 1e-9) - 1
    return np.concatenate([values, np.full_like(values[:1], np.nan)])[latest]
