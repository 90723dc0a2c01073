"""A simulation's delays in steps, and the past that they read at its start."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._engine.program import values_of
from netlaw._model.formula import rounded
from netlaw._model.law import Law
from netlaw._model.network import Network, as_network
from netlaw._model.series import Series
from netlaw._runtime.checks import check_finite, first_place, node_name, real_array
from netlaw._simulate.scheme import Delay


def link_delays(delays: Any, law: Law, network: Network) -> dict[int, np.ndarray]:
    """By the number of each layer that has any, its links' delays in the order of its entries."""
    if delays is None:
        return {}
    found = {}
    for k, (given, matrix) in enumerate(
        zip(delays_by_layer(delays, law, network), network.layers.values(), strict=True)
    ):
        targets = np.repeat(np.arange(network.size), np.diff(matrix.indptr))
        values = checked_delays(
            _on_links(given, targets, matrix.indices, network), targets, matrix.indices, network.nodes
        )
        if values.any():
            found[k] = values
    return found


def delays_by_layer(delays: Any, law: Law, network: Network) -> list[Any]:
    """What the user gave for each of the network's layers."""
    names = law.layers if len(law.layers) == len(network.layers) else tuple(network.layers)
    if hasattr(delays, "layers"):
        delays = {name: Network({name: m}, delays.size, delays.nodes) for name, m in delays.layers.items()}
        delays = next(iter(delays.values())) if len(delays) == 1 else delays
    by_layer = delays if isinstance(delays, Mapping) and not sparse.issparse(delays) else dict.fromkeys(names, delays)
    if not names or not by_layer.keys() <= set(names):
        raise ValueError(f"delays= is for links, and the network's layers are {list(names)}, not {list(by_layer)}")
    return [by_layer.get(name, 0) for name in names]


def checked_delays(
    values: np.ndarray, targets: np.ndarray, sources: np.ndarray, nodes: Sequence[str] | None
) -> np.ndarray:
    if link := first_place(~((values >= 0) & (values < np.inf))):
        source, target = (node_name(nodes, end) for end in (sources[link], targets[link]))
        raise ValueError(
            f"the delay of the link {source} -> {target} is {values[link]:g}; it must be finite, and not negative"
        )
    return values


def _on_links(delays: Any, targets: np.ndarray, sources: np.ndarray, network: Network) -> np.ndarray:
    """Entries of pairs without a link are never read, so a matrix may hold anything there."""
    if isinstance(delays, Network) or sparse.issparse(delays) or hasattr(delays, "columns"):
        table = delays.fillna(0) if hasattr(delays, "columns") else delays
        (matrix,) = as_network(table, network.nodes).layers.values()
    else:
        matrix = real_array("delays", delays)
        matrix = matrix if matrix.ndim else np.broadcast_to(matrix, (network.size,) * 2)
    if matrix.shape != (network.size,) * 2:
        raise ValueError(
            f"delays has shape {matrix.shape}, but needs the network's, {(network.size,) * 2}: (target, source)"
        )
    return np.asarray(matrix[targets, sources], float) if len(targets) else np.zeros(0)


def formula_delay(delay: Delay, values: Mapping[str, Any]) -> np.ndarray:
    """Its value under these parameters: a number, (node,) or (run, node or 1)."""
    symbols = sorted(delay.delay.free_symbols, key=str)
    value = (
        values_of(delay.delay, *symbols)(*(values[s.name] for s in symbols))
        if symbols
        else np.array(float(delay.delay))
    )
    if not (value >= 0).all():
        raise ValueError(f"the delay in {place_of(delay)} is {value.min():g}, but must not be negative")
    return value


def place_of(delay: Delay) -> str:
    return f"{delay.variable}(t - {rounded(delay.delay)})"


def in_steps(delay: np.ndarray, dt: float) -> np.ndarray:
    """What is a whole number of steps but for rounding becomes one, and so reads a state exactly."""
    steps = delay / dt
    return np.where(np.abs(steps - np.round(steps)) <= 1e-9 * steps, np.round(steps), steps)


def first_past(x0: np.ndarray, earlier: Series | None, remembered: Sequence[int], length: int, dt: float) -> np.ndarray:
    """(run, time, node, remembered variable): the last so many steps, ending with x0."""
    past = np.empty((len(x0), length, x0.shape[1], len(remembered)))
    past[:] = x0[:, None][..., remembered]
    if earlier is None or length == 1:
        return past
    resume = earlier._resume
    if resume and resume.remembered == tuple(remembered) and resume.past.shape[1] >= length:
        past[:, :-1] = resume.past[:, -length:-1]
        return past
    windows = []
    for run, times in zip(earlier.runs, earlier.times, strict=True):
        end = resume.step * dt if resume else times[-1]
        place = np.interp(end - dt * np.arange(length - 1, 0, -1), times, np.arange(len(run)))
        share = (place % 1)[:, None, None]
        windows.append(
            ((1 - share) * run[place.astype(int)] + share * run[np.ceil(place).astype(int)])[..., remembered]
        )
    past[:, :-1] = windows
    check_finite("the series, over the law's delay,", past, ("run", "step", "node", "variable"))
    return past
