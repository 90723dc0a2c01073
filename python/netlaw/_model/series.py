"""What was recorded."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netlaw._model.formula import check_name
from netlaw._runtime.checks import abridged, check_distinct, check_finite, counted, positive_number, real_array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLAMPED = "_clamped"  # In a file, the mask is an input of this name, which no user's can have.
_AXES = ("time", "node", "variable")


@dataclass(frozen=True)
class Resume:
    """Where a simulation stopped, so that it can go on."""

    ends: np.ndarray  # (run, node, variable)
    remembered: tuple[int, ...]  # The variables that delays read.
    past: np.ndarray  # (run, time, node, remembered variable), up to the end
    step: int
    dt: float
    seed: int
    scheme: str


class Series:
    """The states of a network's nodes over time, in one run or many.

    Args:
        x: An array (time, node) or (time, node, variable), or a list of those, one a run. NaN is
            a gap. Float arrays are not copied. A pandas table, wide or long, or an xarray
            array and MNE's Raw or Epochs bring their names and times.
        dt: The time between samples, or one such number a run. It is 1 if not given.
        variables: The variables' names; by default x, y, z, or x1, x2, ... for more than three.
            With as many names as an array (time, n) has columns, it is one system of n variables.
        discrete: Whether the record comes from a map.
        nodes: The nodes' names; by default the columns' names, if `x` is a table.
        times: Instead of `dt`, the time of each sample, or a list of those, one a run.
        inputs: Measured signals by name, each (time,) or (time, node), or a list of those. For
            a table, they may be a list of its columns instead.
        clamped: Which nodes were held from outside, and so follow no law: a mask (node,) or (time, node), or a
            list of those, one a run.
        time_unit: Such as "s" or "day", for reports.
        time, node, run: For a table, the column that has this role; False for none.

    Attributes:
        runs: One array (time, node, variable) a run.
        samples: Their number, over all runs.
        dt: The step, or None if steps differ; see `times`.
        clamped: None, or one mask (time, node) a run.
        reading: How a file or table was read, and what was left out, in sentences.

    >>> nl.Series(np.zeros((100, 4)), dt=0.1).runs[0].shape
    (100, 4, 1)
    """

    def __init__(
        self,
        x: Any,
        dt: float | Sequence[float] | None = None,
        variables: Sequence[str] | None = None,
        *,
        discrete: bool = False,
        nodes: Sequence[Any] | None = None,
        times: Any = None,
        inputs: Any = None,
        clamped: Any = None,
        time_unit: str = "",
        time: str | int | bool | None = None,
        node: str | int | bool | None = None,
        run: str | int | bool | None = None,
    ) -> None:
        many = isinstance(x, list | tuple) and len(x) > 0 and (_is_labelled(x[0]) or np.ndim(x[0]) > 1)
        given = list(x) if many else [x]
        variables = [variables] if isinstance(variables, str) else variables
        self.reading: tuple[str, ...] = ()
        if all(map(_is_labelled, given)):
            from netlaw._io.objects import object_runs
            from netlaw._io.runs import Layout

            columns = [inputs] if isinstance(inputs, str) else [] if isinstance(inputs, Mapping) else inputs or []
            layout = Layout(variables, False if times is not None else time, node, run, columns, dt is not None)
            runs = [run for value in given for run in object_runs(value, layout, "the table")]
            found, self.reading = arguments_of(runs, dt, variables, "the series")
            many = many or len(runs) > 1
            signals = inputs if isinstance(inputs, Mapping) else {}
            inputs = found["inputs"] | {name: value if many else [value] for name, value in signals.items()}
            times = found["times"] if times is None else times if many else [times]
            given = found["x"]
            dt = found["dt"]
            variables = found["variables"]
            many = True
            nodes = found["nodes"] if nodes is None else nodes
            discrete = discrete or found["discrete"]
            time_unit = time_unit or found["time_unit"]
        elif (time, node, run) != (None,) * 3 or not isinstance(inputs or {}, Mapping):
            raise TypeError(
                "time=, node=, run= and a list of inputs name columns, and an array has none; "
                "give times=, nodes= or a dict of inputs"
            )
        elif variables and len(variables) > 1:
            given = [_as_one_system(values, len(variables)) for values in given]
        self.runs = _checked_runs(given)
        size, dimension = self.runs[0].shape[1:]
        variables = _default_names(dimension) if variables is None else variables
        self.variables = tuple(check_name("variable", name) for name in variables)
        self.nodes = None if nodes is None else tuple(str(node) for node in nodes)
        self._check_names()
        self.discrete = bool(discrete)
        self.time_unit = str(time_unit)
        inputs = dict(inputs or {})
        clamped = inputs.pop(_CLAMPED, None) if clamped is None else clamped
        self.clamped = None if clamped is None else self._checked_masks(clamped)
        self.inputs = {
            check_name("input", name): [
                checked_input(name, values, len(run), size, gaps=True)
                for values, run in zip(self._by_run(f"input {name!r}", value, many), self.runs, strict=True)
            ]
            for name, value in inputs.items()
        }
        check_distinct("the names of variables and inputs", [*self.variables, *self.inputs])
        self._times = self._checked_times(dt, times, many)
        step = 1.0 if dt is None else dt
        self.dt = positive_number("dt", step) if self._times is None else _common_step(self._times)
        self._start = 0.0
        self._resume: Resume | None = None

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self.runs[0].shape[1]

    @property
    def samples(self) -> int:
        """The number of times, over all runs."""
        return sum(map(len, self.runs))

    @property
    def times(self) -> list[np.ndarray]:
        """The time of each sample, by run."""
        return self._times or [self._start + np.arange(len(run)) * (self.dt or 1.0) for run in self.runs]

    def plot(self) -> Figure:
        """A Matplotlib figure: a few nodes' traces, and all nodes as an image."""
        from netlaw._plot.panels import figure_of
        from netlaw._plot.series import series_panels

        return figure_of(series_panels(self.runs[0], self.times[0], self.variables, self.nodes, len(self.runs)))

    def write(self, path: str | PathLike[str]) -> None:
        """By the path's ending: npy, npz, or a long table as CSV, TSV, xlsx or Parquet. It reads back whole."""
        from netlaw._io.runs import Run
        from netlaw._io.write import write_runs

        runs = []
        for k, (x, times) in enumerate(zip(self.runs, self.times, strict=True)):
            inputs = {name: by_run[k] for name, by_run in self.inputs.items()}
            inputs |= {_CLAMPED: self.clamped[k]} if self.clamped else {}
            runs.append(Run(x, times, self.nodes, self.variables, inputs, self.time_unit, self.discrete))
        write_runs(runs, Path(path))

    def description(self) -> tuple[str, ...]:
        """What it holds and how it was read, in sentences."""
        nodes = "One system" if self.size == 1 else counted(self.size, "node")
        length = f"{counted(self.samples, 'sample')} in {counted(len(self.runs), 'run')}"
        held = f"{nodes} with {abridged(self.variables)}: {length}"
        if self.dt is not None:
            step = f"{self.dt:g} {self.time_unit}".strip() + " apart"
        else:
            steps = np.concatenate([np.diff(times) for times in self.times])
            step = f"from {steps.min():g} to {steps.max():g} {self.time_unit}".strip() + " apart"
        inputs = [f"Measured inputs: {abridged(self.inputs)}."] if self.inputs else []
        return f"{held}, {'from a map' if self.discrete else step}.", *inputs, *self.reading

    def __repr__(self) -> str:
        return "<Series: " + " ".join(self.description()) + ">"

    def _check_names(self) -> None:
        shape = self.runs[0].shape
        for what, names, count in (("variable", self.variables, shape[2]), ("node", self.nodes, shape[1])):
            if names is not None and len(names) != count:
                raise ValueError(
                    f"{len(names)} {what} names were given, but the series has {count}: its shape is "
                    f"{shape}, read as (time, node, variable)"
                )
            check_distinct(f"{what} names", names or ())

    def _by_run(self, what: str, value: Any, many: bool) -> list[Any]:
        if not many:
            return [value]
        if not hasattr(value, "__len__") or len(value) != len(self.runs):
            raise ValueError(f"{what} must be a list with one entry for each of the {len(self.runs)} runs")
        return list(value)

    def _checked_masks(self, clamped: Any) -> list[np.ndarray]:
        is_by_run = len(clamped) == len(self.runs) and np.ndim(clamped[0]) > 0
        masks = []
        for mask, run in zip(clamped if is_by_run else [clamped] * len(self.runs), self.runs, strict=True):
            mask = real_array("clamped", mask)
            if mask.shape not in (run.shape[1:2], run.shape[:2]) or not np.isin(mask, (0, 1)).all():
                raise ValueError(
                    f"clamped must be true or false for each of the {self.size} nodes, or by (time, node); "
                    f"its shape is {mask.shape}"
                )
            masks.append(np.broadcast_to(mask > 0, run.shape[:2]))
        return masks

    def _checked_times(self, dt: Any, times: Any, many: bool) -> list[np.ndarray] | None:
        if times is None:
            if np.ndim(dt) == 0:
                return None
            steps = self._by_run("dt (for uneven steps, give times=)", dt, True)
            return [np.arange(len(run)) * positive_number("dt", h) for run, h in zip(self.runs, steps, strict=True)]
        if dt is not None:
            raise ValueError("give dt or times, not both")
        checked = [real_array("times", value).astype(float) for value in self._by_run("times", times, many)]
        for k, (moments, run) in enumerate(zip(checked, self.runs, strict=True)):
            if moments.shape != (len(run),):
                raise ValueError(
                    f"run {k} has {len(run)} samples, but its times have shape {moments.shape}; for nodes "
                    "sampled at different times, use netlaw.resample"
                )
            check_finite(f"the times of run {k}", moments, ["sample"])
            if (stalled := np.flatnonzero(np.diff(moments) <= 0)).size:
                raise ValueError(f"times must rise, but in run {k} sample {stalled[0] + 1} is not after the one before")
        return checked


def simulated_series(
    runs: list[np.ndarray],
    dt: float,
    variables: Sequence[str],
    discrete: bool,
    nodes: Sequence[str] | None,
    inputs: dict[str, list[np.ndarray]],
    start: float,
) -> Series:
    """A Series of runs that are known to be finite, without another pass over them."""
    series = Series(np.broadcast_to(0.0, (1, 1, len(variables))), dt, variables, discrete=discrete)
    series.runs = runs
    series.inputs = inputs
    series._start = start
    series.nodes = None if nodes is None else tuple(nodes)
    return series


def as_series(series: Any) -> Series:
    if isinstance(series, str | PathLike):
        raise TypeError(f"a series is needed, not a path; read it with netlaw.read_series({str(series)!r})")
    return series if isinstance(series, Series) else Series(series)


def checked_input(name: str, values: Any, samples: int, size: int, gaps: bool = False) -> np.ndarray:
    """A measured signal as (time, node); one that all nodes share is not repeated in memory."""
    array = real_array(f"input {name!r}", values)
    if array.shape not in ((samples,), (samples, size)):
        raise ValueError(
            f"input {name!r} has shape {array.shape}, but needs ({samples},) or ({samples}, {size}): (time, node)"
        )
    check_finite(f"input {name!r}", array, _AXES, gaps)
    return np.broadcast_to(array.reshape(samples, size if array.ndim == 2 else 1), (samples, size))


def arguments_of(
    runs: Sequence[Any], dt: Any, variables: Sequence[str] | None, what: str
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The arguments of a Series of labelled runs, and how those were read."""
    from netlaw._io.runs import aligned, times_of

    runs = aligned(runs, variables, what)
    first = runs[0]
    times = times_of(runs, dt)
    arguments = {
        "x": [run.x for run in runs],
        "dt": None if times else dt,
        "times": times,
        "variables": first.variables,
        "nodes": first.nodes,
        "inputs": {name: [run.inputs[name] for run in runs] for name in first.inputs},
        "discrete": first.discrete,
        "time_unit": first.time_unit if dt is None else "",
    }
    reading = [sentence for run in runs for sentence in run.reading]
    if dt is not None:
        reading.append("The step is the one given.")
    elif not times:
        reading.append("The step is taken as 1.")
    return arguments, tuple(dict.fromkeys(reading))


def _is_labelled(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("pandas", "xarray", "mne") and getattr(value, "ndim", 2) > 1


def _as_one_system(run: Any, count: int) -> Any:
    """(time, variable) as (time, 1, variable)."""
    shape = getattr(run, "shape", None) or (len(run), *np.shape(run[0]))
    return real_array("the series", run)[:, None] if tuple(shape[1:]) == (count,) else run


def _default_names(count: int) -> list[str]:
    return list("xyz"[:count]) if count <= 3 else [f"x{k + 1}" for k in range(count)]


def _checked_runs(given: Sequence[Any]) -> list[np.ndarray]:
    runs = [_checked_run(run, f"run {k}" if len(given) > 1 else "the series") for k, run in enumerate(given)]
    for k, run in enumerate(runs):
        if run.shape[1:] != runs[0].shape[1:]:
            raise ValueError(
                f"run {k} has shape {run.shape} and run 0 has {runs[0].shape}; runs are "
                "(time, node, variable) and may differ only in length"
            )
    return runs


def _checked_run(run: Any, what: str) -> np.ndarray:
    if isinstance(run, list | tuple) and len({np.shape(row) for row in run}) > 1:
        raise ValueError(f"{what} has rows of different lengths; a run is (time, node) or (time, node, variable)")
    array = real_array(what, run)
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"{what} has shape {array.shape}, but must be (time, node) or (time, node, variable), and not "
            "empty; give several runs as a list"
        )
    check_finite(what, array, _AXES, gaps=True)
    return array if array.ndim == 3 else array[:, :, None]


def _common_step(times: list[np.ndarray]) -> float | None:
    steps = np.concatenate([np.diff(moments) for moments in times])
    if not steps.size:
        return 1.0
    rounding = 4 * np.spacing(max(np.abs(moments).max() for moments in times))  # Large for seconds since 1970.
    return float(steps.mean()) if np.ptp(steps) <= 1e-6 * steps.mean() + min(rounding, 0.1 * steps.mean()) else None


def part_of(series: Series, start: int, stop: int) -> Series:
    """The samples from `start` up to `stop`, counted through the runs laid end to end, as views."""
    firsts = np.cumsum([0, *map(len, series.runs)])
    reached = np.flatnonzero((firsts[:-1] < stop) & (firsts[1:] > start))
    spans = {k: slice(max(0, start - firsts[k]), stop - firsts[k]) for k in reached.tolist()}
    part = copy(series)
    part.runs = [np.asarray(series.runs[k])[span] for k, span in spans.items()]
    part.inputs = {name: [runs[k][span] for k, span in spans.items()] for name, runs in series.inputs.items()}
    part._times = series._times and [series._times[k][span] for k, span in spans.items()]
    part.clamped = series.clamped and [series.clamped[k][span] for k, span in spans.items()]
    part._resume = None
    return part
