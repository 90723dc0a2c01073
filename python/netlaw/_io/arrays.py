"""The named arrays of a file: which is the series or the network, and what the others say of it."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas

from netlaw._io.cells import seconds_since_first
from netlaw._io.runs import Layout, Run, left_out
from netlaw._runtime.checks import abridged

type Arrays = Mapping[str, Any]  # By path. An attribute stands under what it belongs to. Values may be read lazily.
AXES = ("run", "time", "node", "variable")
NETWORKS = ("a", "adjacency", "network", "w", "weights")
NODES = ("nodes", "names", "labels", "channels")
INPUT_PREFIX = "input_"
_TIMES = ("time", "times", "t", "timestamps")
_RATES = ("fs", "rate", "sampling_rate", "sample_rate", "srate", "sfreq", "fps")
_FEW = 12  # Of three axes, a longer last one may as well be nodes, and a shorter first one runs.


class Companions:
    """The arrays and attributes beside the chosen one and in the groups above it. The nearest counts."""

    def __init__(self, arrays: Arrays, chosen: Sequence[str]) -> None:
        home = PurePosixPath(chosen[0])
        near = [name for name in arrays if PurePosixPath(name).parent in (home, *home.parents) and name not in chosen]
        self._arrays = arrays
        self._prefix = f"{home.name.lower()}_"
        self._used = set(chosen)
        self._near = sorted(
            near, key=lambda name: (-name.count("/"), not PurePosixPath(name).name.lower().startswith(self._prefix))
        )

    def find(self, *names: str, kinds: str = "") -> str | None:
        for path in self._near:
            word = PurePosixPath(path).name.lower().removeprefix(self._prefix)
            if word in names and self._arrays[path].dtype.kind in (kinds or self._arrays[path].dtype.kind):
                return path
        return None

    def take(self, path: str) -> np.ndarray:
        self._used.add(path)
        return np.asarray(self._arrays[path])

    def labels(self, *names: str, count: int = 0) -> list[str] | None:
        if (path := self.find(*names, kinds="OSU")) is None:
            return None
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in self.take(path).flat]
        if not self._arrays[path].shape and len(texts[0]) == count:  # MATLAB's column of single letters.
            return list(texts[0])
        padded = len(texts) > 1 and len(set(map(len, texts))) == 1  # As in a matrix of characters.
        return [text.rstrip() for text in texts] if padded else texts

    def unused(self) -> list[str]:
        return left_out([repr(name) for name in self._arrays if name not in self._used])


def chosen(arrays: Arrays, key: str | None, usual: tuple[str, ...], square: bool, what: str) -> str:
    """The array named `key`; else the only one of the wanted shape, or the only one of those with a usual name."""
    listed = abridged(f"{name} {values.shape}" for name, values in arrays.items())
    if key is not None:
        if key.strip("/") not in arrays:
            raise ValueError(f"{what} has no array {key!r}, but {listed}")
        return key.strip("/")
    tables = [name for name, a in arrays.items() if a.dtype.kind in "biuf" and sum(size > 1 for size in a.shape) > 1]
    if not square:  # A series of one node, or of one sample, is a table too.
        tables += [name for name, a in arrays.items() if name.lower() in usual and name not in tables and a.ndim > 1]
    found = (
        [name for name in tables if (arrays[name].shape == arrays[name].shape[:1] * 2) == square]
        or tables
        or list(arrays)
    )
    if len(found) > 1:
        found = [name for name in found if name.rpartition("/")[2].lower() in usual]
    if len(found) != 1:
        raise ValueError(f"{what} holds {listed or 'no array'}; name the {'network' if square else 'series'} with key=")
    return found[0]


def in_order(x: np.ndarray, axes: Sequence[str], what: str) -> np.ndarray:
    """A view as (run, time, node, variable)."""
    if len(axes) != x.ndim or len(set(axes)) < len(axes) or "time" not in axes or not set(axes) <= set(AXES):
        raise ValueError(
            f"{what} has shape {x.shape} and the axes {list(axes)}; it needs one name an axis: time, node, and perhaps "
            "run and variable"
        )
    absent = [axis for axis in AXES if axis not in axes]
    return x[(..., *[None] * len(absent))].transpose([[*axes, *absent].index(axis) for axis in AXES])


def array_runs(arrays: Arrays, layout: Layout, what: str) -> list[Run]:
    variables = layout.variables
    names = list(variables or ())
    if layout.key is None and len(names) > 1 and all(name in arrays for name in names):
        x = np.stack([arrays[name] for name in names], -1)
    else:
        names = [chosen(arrays, layout.key, ("x", "series", "data", "traces"), False, what)]
        x = np.asarray(arrays[names[0]])
    others = Companions(arrays, names)
    stated = {role: _stated(arrays, role, getattr(layout, role), what) for role in ("time", "node")}
    clock = stated["time"] if layout.time is not None else others.find(*_TIMES, "dt", *_RATES, kinds="biufmM")
    ticks = None if clock is None else others.take(clock)
    nodes = others.labels(*NODES, count=x.shape[-1]) if layout.node is None else None
    if stated["node"]:
        nodes = others.take(stated["node"]).astype(str).ravel().tolist()
    variables = others.labels("variables") or variables
    network = others.find(*NETWORKS)
    size = len(nodes) if nodes else arrays[network].shape[0] if network and arrays[network].shape else None
    axes = layout.axes or _axes(x.shape, None if ticks is None else ticks.size, size, variables, what)
    x = in_order(x, axes, what)
    if variables and x.shape[3] == 1 and x.shape[2] % len(variables) == 0:
        x = x.reshape(*x.shape[:2], -1, len(variables))

    times, unit = _times(clock, ticks, x.shape, what)
    signals = {name: _stated(arrays, "inputs", name, what) for name in layout.inputs}
    signals |= {name.removeprefix(INPUT_PREFIX): name for name in arrays if name.startswith(INPUT_PREFIX)}
    inputs = {name: _by_run(others.take(path or ""), name, x.shape, what) for name, path in signals.items()}
    unit = "".join(others.labels("time_unit") or unit)
    discrete, exact = (
        bool((path := others.find(name)) and others.take(path).all()) for name in ("discrete", "exact_times")
    )
    reading = [f"The array {', '.join(names)} is read as ({', '.join(axes)})."]
    reading.append(f"The times come from {clock!r}." if clock else "Nothing in the file gives the times.")
    whole = Run(x, None, nodes, variables, {}, unit, discrete, exact, reading + others.unused())
    return [
        whole._replace(
            x=run, times=None if times is None else times[k], inputs={name: u[k] for name, u in inputs.items()}
        )
        for k, run in enumerate(x)
    ]


def _stated(arrays: Arrays, option: str, name: Any, what: str) -> str | None:
    if name is not None and name is not False and name not in arrays:
        raise ValueError(f"{option}={name!r} is no array of {what}, which has {abridged(arrays)}")
    return name or None


def _axes(shape: tuple[int, ...], samples: int | None, size: int | None, variables: Any, what: str) -> Sequence[str]:
    if len(shape) == 2 and (shape[1] == samples != shape[0] or (shape[0] == size != shape[1] and not variables)):
        return "node", "time"
    if len(shape) == 3 and not variables and (shape[2] == size != shape[1] or shape[1] == samples != shape[0]):
        return AXES[:3]
    if len(shape) == 3 and (shape[2] > _FEW or shape[0] < min(_FEW, shape[1])) and not variables and shape[1] != size:
        raise ValueError(
            f"{what} has shape {shape}, which may be (run, time, node) or (time, node, variable); say which with axes="
        )
    return AXES if len(shape) > 3 else AXES[1 : 1 + len(shape)]


def _times(
    clock: str | None, ticks: np.ndarray | None, shape: tuple[int, ...], what: str
) -> tuple[np.ndarray | None, str]:
    """(run, time), from times, a step or a rate; and their unit if that is known."""
    if clock is None or ticks is None:
        return None, ""
    unit = "s" if ticks.dtype.kind in "mM" else ""
    if ticks.dtype.kind == "m":
        ticks = ticks / np.timedelta64(1, "s")
    elif ticks.dtype.kind == "M":
        ticks = seconds_since_first(pandas.Series(ticks.ravel()))
    word = clock.lower().rpartition("/")[2]
    if ticks.size == 1 and (shape[1] > 1 or word.endswith(("dt", *_RATES))):
        is_rate = word.endswith(_RATES)
        if not ticks.item() > 0:
            raise ValueError(f"{what} has {clock} = {ticks.item()}, which must be above 0")
        ticks = np.arange(shape[1]) * (1 / ticks.item() if is_rate else ticks.item())
        unit = "s" if is_rate else unit
    if ticks.size not in (shape[1], shape[0] * shape[1]):
        raise ValueError(
            f"{what} has {ticks.size} times in {clock!r}, but its series has shape {shape}, read as {AXES}; "
            "give time= or axes="
        )
    return np.broadcast_to(ticks.reshape(-1, shape[1]).astype(float), shape[:2]), unit


def _by_run(values: np.ndarray, name: str, shape: tuple[int, ...], what: str) -> np.ndarray:
    """An input as (run, time) or (run, time, node)."""
    for wanted in (shape[:3], shape[:2], (1, *shape[1:3]), (1, shape[1])):
        if np.squeeze(values).shape == tuple(size for size in wanted if size != 1):
            return np.broadcast_to(values.reshape(wanted), shape[: len(wanted)])
    raise ValueError(f"the input {name!r} of {what} has shape {values.shape}, and the series {shape}, read as {AXES}")
