"""Spike times of many units, and the files that hold them."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from netlaw._io.formats import damage_named
from netlaw._io.laboratory import opened_nwb
from netlaw._model.read import read_table
from netlaw._runtime.checks import abridged, check_finite, counted, positive_number, real_array

_TIMES = r"(spike|event)?[ _]?(t|times?|timestamps?)([ _]*\(?(?P<unit>s|sec|seconds|ms)\)?)?"
_UNITS = r"(spike[ _]?)?(units?|clusters?|neurons?|cells?|channels?|nodes?)([ _]?ids?)?"


class Spikes:
    """The times at which units fired.

    Args:
        times: (spike,), in seconds and in any order.
        units: (spike,): the number or name of the unit that fired each.

    Attributes:
        times: In rising order.
        units: Each spike's unit, as its place in `nodes`.
        nodes: The units' names, in the order of their numbers or of the alphabet.

    >>> nl.Spikes([0.2, 0.1, 0.3], [7, 3, 7]).nodes
    ('3', '7')
    """

    def __init__(self, times: Any, units: Any) -> None:
        times = real_array("times", times).astype(float)
        labels = np.asarray(units)
        if times.ndim != 1 or labels.shape != times.shape or not len(times):
            raise ValueError(
                f"times and units need one value for each spike, but their shapes are {times.shape} and {labels.shape}"
            )
        check_finite("times", times, ["spike"])
        places, names = pandas.factorize(labels, sort=True)
        if (places < 0).any():
            raise ValueError(f"spike {places.argmin()} has no unit")
        order = np.argsort(times, kind="stable")
        self.times = times[order]
        self.units = places[order].astype(np.int64)
        self.nodes = tuple(f"{name:.15g}" if isinstance(name, float) else str(name) for name in names.tolist())
        self.reading: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def duration(self) -> float:
        return float(self.times[-1] - self.times[0])

    def description(self) -> tuple[str, ...]:
        """What the record holds, and how it was read."""
        held = f"{counted(len(self.times), 'spike')} of {counted(self.size, 'unit')} over {self.duration:,.4g} s."
        return (held, *self.reading)

    def __repr__(self) -> str:
        return f"<Spikes: {' '.join(self.description())}>"


def read_spikes(
    path: str | PathLike[str], *, time: str | None = None, unit: str | None = None, encoding: str = "utf-8"
) -> Spikes:
    """Spikes from a table or an npz file of times and units, from Kilosort's folder, or from an NWB file's units.

    Args:
        time, unit: The column or array that has this role, if its name does not say so. Times are in seconds,
            unless their heading ends in "ms".
        encoding: Of text.

    Returns:
        All spikes, but those of clusters that Phy has labelled as noise.

    >>> _ = Path("spikes.csv").write_text('unit,time (ms)\\na,500\\nb,250\\n')
    >>> nl.read_spikes("spikes.csv").times.tolist()
    [0.25, 0.5]
    """
    path = Path(path)
    if path.is_dir():
        spikes, reading = _kilosort(path)
    elif path.suffix.lower() == ".nwb":
        spikes, reading = _nwb(path)
    elif path.suffix.lower() == ".npz":
        with damage_named(path), np.load(path) as arrays:
            spikes, reading = _columns(path, arrays, list(arrays), time, unit)
    else:
        table = read_table(path, encoding=encoding).rename(columns=str)
        spikes, reading = _columns(path, table, list(table.columns), time, unit)
    spikes.reading = (f"Read from {path.name}.", *reading)
    return spikes


def _columns(
    path: Path, table: Any, names: Sequence[str], time: str | None, unit: str | None
) -> tuple[Spikes, list[str]]:
    def named(option: str, given: str | None, pattern: str) -> str:
        if given is None:
            found = [name for name in names if re.fullmatch(pattern, name, re.I)]
        else:
            found = [name for name in names if name == str(given)]
        if len(found) != 1:
            raise ValueError(
                f"{path} has the columns {abridged(names)}; name that of the spikes' {option}s with {option}="
            )
        return found[0]

    time = named("time", time, _TIMES)
    unit = named("unit", unit, _UNITS)
    in_milliseconds = bool(re.search(r"[ _(\[]ms[)\]]?$", time, re.I))
    scale = "milliseconds" if in_milliseconds else "seconds"
    reading = [f"{time!r} gives the times, in {scale}, and {unit!r} the units."]
    if others := [repr(name) for name in names if name not in (time, unit)]:
        reading.append(f"Left out: {abridged(others)}.")
    return Spikes(real_array(time, table[time]) / (1000 if in_milliseconds else 1), table[unit]), reading


def _kilosort(folder: Path) -> tuple[Spikes, list[str]]:
    clusters = folder / "spike_clusters.npy"
    if not clusters.exists():  # Nobody has curated the sorting.
        clusters = folder / "spike_templates.npy"
    if not all(path.exists() for path in (clusters, folder / "spike_times.npy", folder / "params.py")):
        raise ValueError(
            f"{folder} is no folder of Kilosort's, which has spike_times.npy, spike_clusters.npy and params.py"
        )
    stated = re.search(r"^sample_rate\s*=\s*([\d.eE+]+)", (folder / "params.py").read_text("latin-1"), re.M)
    if stated is None:
        raise ValueError(f"{folder / 'params.py'} gives no sample_rate")
    rate = positive_number("sample_rate", float(stated[1]))
    samples, units = (np.load(path).ravel() for path in (folder / "spike_times.npy", clusters))
    reading = [f"Times are samples at {rate:g} Hz, and units are from {clusters.name}."]
    if (labels := folder / "cluster_group.tsv").exists():
        groups = pandas.read_csv(labels, sep="\t")
        noise = groups.iloc[:, 0][groups.iloc[:, 1] == "noise"]
        samples, units = (values[~np.isin(units, noise)] for values in (samples, units))
        if not noise.empty:
            reading.append(f"Left out, as labelled noise: the clusters {abridged(noise)}.")
    return Spikes(samples / rate, units), reading


def _nwb(path: Path) -> tuple[Spikes, list[str]]:
    with opened_nwb(path) as content:
        if content.units is None or "spike_times" not in content.units:
            raise ValueError(f"{path} has no units with spike times")
        counts = np.diff(content.units.spike_times_index.data[:].astype(np.int64), prepend=0)
        times = content.units.spike_times.data[:]
        names = np.asarray(content.units.id[:])
    silent = [] if counts.all() else [f"Left out, as they never fire: the units {abridged(names[counts == 0])}."]
    return Spikes(times, np.repeat(names, counts)), silent
