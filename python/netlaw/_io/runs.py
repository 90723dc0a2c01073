"""Runs with their labels, and how several sets of them become one series."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netlaw._runtime.checks import abridged, check_distinct, places_of, positive_number


class Run(NamedTuple):
    x: np.ndarray  # (time, node, variable)
    times: np.ndarray | None = None
    nodes: Sequence[str] | None = None
    variables: Sequence[str] | None = None


def _with_variables(run: Run, variables: Sequence[str], what: str) -> Run:
    """Names that the run has pick those variables, and new names rename all."""
    if {name.casefold() for name in variables} & {name.casefold() for name in run.variables or ()}:
        places = places_of(variables, run.variables or (), f"the list of variables for {what}")
        run = run if places.tolist() == list(range(run.x.shape[2])) else run._replace(x=run.x.take(places, 2))
    return run._replace(variables=variables)


def aligned(runs: Sequence[Run], variables: Sequence[str] | None, what: str) -> list[Run]:
    """With their nodes in the first one's order, and their variables too unless those are given."""
    runs = [_with_variables(run, variables, what) for run in runs] if variables else runs
    first, found = runs[0], []
    check_distinct(f"the node names of {what}", first.nodes or ())
    for run in runs:
        x = run.x
        for axis, kind, names, wanted in (
            (1, "nodes", run.nodes, first.nodes),
            (2, "variables", run.variables, first.variables),
        ):
            if list(names or ()) != list(wanted or ()):
                if len(names or ()) != len(wanted or ()):
                    raise ValueError(
                        f"the runs of {what} name different {kind}: "
                        f"({abridged(wanted or ())}) and ({abridged(names or ())})"
                    )
                x = x.take(places_of(wanted or (), names or (), f"the first run of {what}"), axis)
        found.append(first._replace(x=x, times=run.times))
    return found


def times_of(runs: Sequence[Run], dt: Any) -> list[np.ndarray] | None:
    """The runs' own times. A given `dt` is their usual step, so rows that were skipped stay gaps."""
    times = [run.times for run in runs if run.times is not None]
    if len(times) < len(runs) or np.ndim(dt):
        return None
    steps = np.concatenate([np.diff(moments) for moments in times])
    if not len(steps):
        return None
    if not steps.min() > 0:
        return times
    step = float(np.median(steps))
    even = []
    for moments in times:
        counts = np.round(np.diff(moments) / step)
        places = np.append(0, counts.cumsum())
        mean = (moments[-1] - moments[0]) / max(places[-1], 1)
        # Times that were rounded when they were written, such as 0.033, 0.067, 0.1, lie within that of a grid.
        on_grid = counts.all() and np.abs(moments[0] + mean * places - moments).max() <= 0.1 * step
        even.append(moments[0] + mean * places if on_grid else moments)
    if dt is None:
        return even
    step = float(np.quantile(np.concatenate([np.diff(moments) for moments in even]), 0.5, method="lower"))
    return [(moments - moments[0]) * (positive_number("dt", dt) / step) for moments in even]
