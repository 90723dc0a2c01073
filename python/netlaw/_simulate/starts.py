"""Where a simulation's runs start, and which of their nodes are held."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netlaw._model.law import ByRun, Law
from netlaw._model.network import Network
from netlaw._runtime.checks import abridged, check_finite, first_place, node_name, places_of, real_array, whole_number


def implied_size(law: Law, x0: np.ndarray) -> int:
    """The number of nodes, where no network gives it."""
    if x0.ndim > 1 and x0.shape[-2] > 1:
        return x0.shape[-2]
    if x0.ndim == 1 and x0.size > 1 and len(law.variables) == 1:
        return x0.size
    in_a_run = [value.values[0] if isinstance(value, ByRun) else value for value in law.parameters.values()]
    return max([1, *(len(value) for value in in_a_run if np.ndim(value))])


def implied_runs(law: Law, x0: np.ndarray, clamp: Any) -> int:
    counts = [len(value.values) for value in law.parameters.values() if isinstance(value, ByRun)]
    return max([len(x0) if x0.ndim == 3 else 1, len(clamp) if isinstance(clamp, list | tuple) else 1, *counts])


def starts_of(x0: np.ndarray, size: int, dimension: int, runs: int) -> np.ndarray:
    """x0 as (run, node, variable)."""
    shape = x0.shape
    runs = whole_number("runs", runs, 1, 2**32 - 1)
    if dimension == 1 and shape == (size,):
        x0 = x0[:, None]
    if x0.shape not in ((), (dimension,), (size, dimension), (1, size, dimension), (runs, size, dimension)):
        raise ValueError(
            f"x0 has shape {shape}, but {size} nodes with {dimension} variables need ({size}, {dimension}): "
            f"(node, variable), or ({runs}, {size}, {dimension}) for a start of its own in each run"
        )
    check_finite("x0", x0, ("run", "node", "variable")[3 - x0.ndim :])
    return np.broadcast_to(x0, (runs, size, dimension))


def check_bounds(law: Law, x0: np.ndarray, network: Network) -> None:
    for variable, (low, high) in law.bounds.items():
        values = x0[..., law.variables.index(variable)]
        if place := first_place((values < low) | (values > high)):
            run, node = place
            raise ValueError(
                f"{variable} of node {node_name(network.nodes, node)} starts at {values[run, node]:g} "
                f"in run {run}, outside its bounds ({low:g}, {high:g})"
            )


def clamp_levels(clamp: Any, law: Law, network: Network, runs: int) -> np.ndarray | None:
    """(run or 1, node, variable): the values that are held, and NaN for those that are free."""
    if not clamp:
        return None
    by_run = clamp if isinstance(clamp, list | tuple) else [clamp]
    if len(by_run) not in (1, runs) or not all(isinstance(held or {}, Mapping) for held in by_run):
        raise ValueError(f"clamp must be a dict such as {{node: value}}, or a list of those for the {runs} runs")
    levels = np.full((len(by_run), network.size, len(law.variables)), np.nan)
    for run, held in zip(levels, by_run, strict=True):
        for node, value in (held or {}).items():
            what = f"clamp[{node!r}]"
            variables = places_of(list(value), law.variables, what) if isinstance(value, Mapping) else slice(None)
            values = real_array(what, list(value.values()) if isinstance(value, Mapping) else value)
            check_finite(what, values, ["variable"])
            if values.shape not in ((), run[0, variables].shape):
                raise ValueError(
                    f"{what} must be a number, one for each of {abridged(law.variables)}, or a dict by variable"
                )
            run[_number(node, network), variables] = values
    return levels


def _number(node: Any, network: Network) -> int:
    if isinstance(node, str) and network.nodes:
        return int(places_of([node], network.nodes, "clamp")[0])
    if isinstance(node, str):
        raise ValueError(f"clamp names the node {node!r}, but the network's nodes have no names; give its number")
    return whole_number("a node in clamp", node, 0, network.size - 1)
