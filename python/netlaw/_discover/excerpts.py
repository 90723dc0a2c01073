"""Takes records out of a series, which may be a file far larger than memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._infer.record import Record, joined_clamps, joined_states, joined_steps
from netlaw._model.network import Network
from netlaw._model.series import Series, part_of
from netlaw._runtime.checks import node_name

FEWEST_STEPS = 18
_TURN = 2 * np.pi
_SURVIVING = 0.25  # If gaps in sources would leave less of the record than this, they are bridged.
_STRETCHES = 5
_PAUSE = 10  # Usual steps.
_MOST_NODES = 4000  # Of a larger network, terms are chosen on some nodes and their sources.
_FEWEST_TARGETS = 100


def check_shapes(series: Series, network: Network) -> None:
    shape = series.runs[0].shape
    if network.size != series.size:
        raise ValueError(
            f"the series has shape {shape}, read as (time, node, variable), so {series.size} nodes, "
            f"but the network has shape {(network.size, network.size)}"
            + ("; the series looks transposed" if shape[0] == network.size else "")
        )
    if series.samples < min(series.size, 8):
        raise ValueError(
            f"the record is too short to fit: its shape is {shape}, read as (time, node, variable). Is it transposed?"
        )


def steps_of(series: Series) -> np.ndarray:
    """Through all runs; NaN between them, for a map's skipped rows, and for a pause in a flow's record."""
    by_run = []
    for times in series.times:
        steps = np.diff(times) if series.dt is None else np.full(len(times) - 1, series.dt)
        usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0
        skipped = steps > (1.5 if series.discrete else _PAUSE) * usual
        by_run.append(np.where(skipped, np.nan, 1.0 if series.discrete else steps))
    return joined_steps(by_run)


def excerpt(
    series: Series, network: Network, most: int = 2**62, nodes: Any = slice(None), fitted: int | None = None
) -> Record:
    """At most about that many node-steps, in a few stretches spread over the series."""
    steps = steps_of(series)
    width = max(8, most // network.size // _STRETCHES)
    spans = [(0, len(steps))]
    if width * _STRETCHES < len(steps):
        spans = [(start, start + width) for start in np.linspace(0, len(steps) - width, _STRETCHES).astype(int)]
    parts = [part_of(series, start, stop + 1) for start, stop in spans]
    steps = joined_steps([steps[start:stop] for start, stop in spans])
    return _unwrapped(replace(record_of(parts, steps, network, nodes), fitted=fitted))


def record_of(parts: Sequence[Series], steps: np.ndarray, network: Network, nodes: Any = slice(None)) -> Record:
    first = parts[0]
    return Record(
        first.variables,
        tuple(first.inputs),
        joined_states(parts, nodes),
        steps,
        first.discrete,
        network,
        clamped=joined_clamps(parts, nodes),
        times=np.concatenate([times for part in parts for times in part.times]),
    )


def subnetwork_excerpt(series: Series, network: Network, most: int) -> Record:
    """An excerpt; of a large network, at some nodes only, followed by their sources."""
    length = series.samples - 1
    if network.size <= _MOST_NODES or length * network.size <= most:
        return excerpt(series, network, most)
    targets: list[int] = []
    sources: set[int] = set()
    budget = max(_MOST_NODES, most // length // 3)
    for node in np.random.default_rng(0).permutation(network.size)[: 4 * budget].tolist():
        ends = np.concatenate([m.indices[m.indptr[node] : m.indptr[node + 1]] for m in network.layers.values()])
        if len(ends) <= budget // 10 or len(targets) < 10:
            targets.append(node)
            sources.update([node, *ends.tolist()])
        if len(sources) >= budget * (1 if len(targets) >= _FEWEST_TARGETS else 3):
            break
    nodes = np.array([*sorted(targets), *sorted(sources - set(targets))])
    layers = {name: sparse.csr_array(m[nodes[: len(targets)]][:, nodes]) for name, m in network.layers.items()}
    for matrix in layers.values():
        matrix.resize(len(nodes), len(nodes))
    names = [str(node_name(network.nodes, k)) for k in nodes]
    return excerpt(series, Network(layers, len(nodes), names), most, nodes, len(targets))


def check_fittable(record: Record) -> None:
    for name, changes in zip(record.variables, _changes(record), strict=True):
        if changes.size < FEWEST_STEPS:
            raise ValueError(
                f"the record is too short to fit: it has {changes.size} complete steps of {name} over all nodes, "
                f"and needs at least {FEWEST_STEPS}"
            )
        if not changes.any():
            raise ValueError(f"variable {name} never changes, so it has no law to find; leave it out of the series")


def _changes(record: Record) -> list[np.ndarray]:
    """By variable, over its complete steps."""
    usable = record.complete_steps()
    by_variable = (np.diff(values)[usable] for values in record.states[: len(record.variables)])
    return [changes[np.isfinite(changes)] for changes in by_variable]


def _unwrapped(record: Record) -> Record:
    parts = zip(record.variables, record.states, _changes(record), strict=False)
    wrapped = [name for name, values, changes in parts if changes.size and _is_wrapped(values, changes)]
    record = replace(record, wrapped=tuple(wrapped))
    record.unwrap()
    return record


def for_regression(record: Record) -> Record:
    """With its gaps bridged, if leaving out the steps that they spoil would leave too little."""
    usable = record.complete_steps()
    gaps = ~np.isfinite(record.states).all(0)
    layers = record.network.layers.values()
    if not gaps.any():
        return record
    spoiled = sum(abs(matrix) @ gaps[:, :-1].astype(float) for matrix in layers)
    if layers and (usable & (spoiled == 0))[: record.targeted].sum() >= _SURVIVING * usable[: record.targeted].sum():
        return record
    record = _with_gaps_bridged(record)
    if np.sum(record.usable) < FEWEST_STEPS:  # type: ignore[arg-type]
        raise ValueError(
            "the record has too many gaps: hardly any step is complete at a node whose sources were recorded"
        )
    return record


def _with_gaps_bridged(record: Record) -> Record:
    """A node's own gaps are still not fitted."""
    complete = np.isfinite(record.states).all(0)
    usable = record.complete_steps() & complete[:, 1:]
    # A source that was hardly recorded cannot be bridged, so its targets are left out.
    unknown = (complete.mean(1) < 0.1).astype(float)
    for matrix in record.network.layers.values():
        usable[abs(matrix) @ unknown > 0] = False
    return replace(record, states=record.filled, usable=usable, unrecorded=tuple(np.flatnonzero(unknown).tolist()))


def _is_wrapped(values: np.ndarray, changes: np.ndarray) -> bool:
    """Whether the values fill one turn, and jump across it but otherwise move in small steps."""
    span = np.nanmax(values) - np.nanmin(values)
    sizes = np.abs(changes)
    jumps = (sizes > 0.75 * _TURN).sum()
    middling = (np.abs(sizes - np.pi) < 0.25 * np.pi).sum()
    return bool(0.9 * _TURN < span < 1.25 * _TURN and jumps > 5 * middling)
