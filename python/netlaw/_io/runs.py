"""Runs with their labels, and how several sets of them become one series."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netlaw._io.table import Column
from netlaw._io.text import Header
from netlaw._runtime.checks import abridged, check_distinct, places_of, positive_number


class Layout(NamedTuple):
    """What the user says of a source. `read_series` documents each."""

    variables: Sequence[str] | None = None
    time: Column = None
    node: Column = None
    run: Column = None
    inputs: Sequence[str] = ()
    has_step: bool = False
    key: str | None = None
    axes: Sequence[str] | None = None
    header: Header = None
    encoding: str = "utf-8"


class Run(NamedTuple):
    x: np.ndarray  # (time, node, variable)
    times: np.ndarray | None = None
    nodes: Sequence[str] | None = None
    variables: Sequence[str] | None = None
    inputs: Mapping[str, np.ndarray] = {}  # (time,) or (time, node)
    time_unit: str = ""
    discrete: bool = False
    exact_times: bool = False  # Whether they must not be moved onto a grid.
    reading: Sequence[str] = ()  # How it was read, in sentences.

    def rows(self, which: Any) -> Run:
        inputs = {name: values[which] for name, values in self.inputs.items()}
        return self._replace(x=self.x[which], times=None if self.times is None else self.times[which], inputs=inputs)


def left_out(things: Sequence[str]) -> list[str]:
    return [f"Left out: {abridged(things, 12)}."] if things else []


def aligned(runs: Sequence[Run], variables: Sequence[str] | None, what: str) -> list[Run]:
    """With their nodes in the first one's order, and their variables too unless those are given."""
    runs = [_with_variables(run, variables, what) for run in runs] if variables else runs
    first = runs[0]
    found = []
    check_distinct(f"the node names of {what}", first.nodes or ())
    for run in runs:
        nodes = _order(run.nodes, first.nodes, "nodes", what)
        _order(list(run.inputs), list(first.inputs), "inputs", what)
        x = run.x[:, nodes][:, :, _order(run.variables, first.variables, "variables", what)]
        inputs = {name: values[:, nodes] if values.ndim > 1 else values for name, values in run.inputs.items()}
        found.append(run._replace(x=x, inputs=inputs, nodes=first.nodes, variables=first.variables))
    if len(units := {run.time_unit for run in runs} - {""}) > 1:
        raise ValueError(f"the runs of {what} have their times in different units: {abridged(sorted(units))}")
    return found


def _order(names: Sequence[str] | None, wanted: Sequence[str] | None, kind: str, what: str) -> Any:
    names = list(names or ())
    wanted = list(wanted or ())
    if len(names) != len(wanted):
        raise ValueError(f"the runs of {what} name different {kind}: ({abridged(wanted)}) and ({abridged(names)})")
    return slice(None) if names == wanted else places_of(wanted, names, f"the first run of {what}")


def _with_variables(run: Run, variables: Sequence[str], what: str) -> Run:
    """Names that the run has pick those variables, and new names rename all."""
    if {name.casefold() for name in variables} & {name.casefold() for name in run.variables or ()}:
        places = places_of(variables, run.variables or (), f"the list of variables for {what}")
        others = [f"the variable {name!r}" for k, name in enumerate(run.variables or ()) if k not in places]
        if places.tolist() != list(range(run.x.shape[2])):
            run = run._replace(x=run.x.take(places, 2), reading=[*run.reading, *left_out(others)])
    return run._replace(variables=variables)


def times_of(runs: Sequence[Run], dt: Any) -> list[np.ndarray] | None:
    """The runs' own times. A given `dt` is their usual step, so rows that were skipped stay gaps."""
    times = [run.times if run.exact_times else on_grid(run.times) for run in runs if run.times is not None]
    if 0 < len(times) < len(runs) and dt is None:
        raise ValueError("some runs have times and others have none; give the step of all as dt=")
    if len(times) < len(runs) or np.ndim(dt):
        return None
    steps = np.concatenate([np.diff(moments) for moments in times])
    if dt is None or not (steps > 0).all():
        return times
    if not len(steps):
        return None
    step = float(np.quantile(steps, 0.5, method="lower"))
    return [(moments - moments[0]) * (positive_number("dt", dt) / step) for moments in times]


def on_grid(times: np.ndarray) -> np.ndarray:
    """Times within a tenth of a step of an even grid, such as 0.033, 0.067, 0.1, are put on it."""
    steps = np.diff(times)
    if not len(steps) or not steps.min() > 0:
        return times
    counts = np.round(steps / np.median(steps))
    places = np.append(0, counts.cumsum())
    grid = times[0] + (times[-1] - times[0]) / places[-1] * places
    distance = np.abs(grid - times).max()
    rounding = 4 * np.spacing(np.abs(times).max())
    return grid if counts.all() and rounding < distance <= 0.1 * np.median(steps) else times
