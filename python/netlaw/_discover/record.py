"""A series as the fits see it: its runs end to end, as (field, node, time)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netlaw._network import Network

FEWEST_STEPS = 30
_TURN = 2 * np.pi
_SURVIVING = 0.25  # If gaps in sources would leave less of the record than this, they are bridged.


@dataclass(frozen=True)
class Record:
    variables: tuple[str, ...]
    inputs: tuple[str, ...]
    states: np.ndarray  # (variable or input, node, time); NaN is a gap
    steps: np.ndarray  # (time - 1,): the time to the next sample; NaN between runs
    discrete: bool
    network: Network
    wrapped: tuple[str, ...] = ()  # variables that were recorded modulo a turn, and are unwrapped here
    usable: np.ndarray | None = None  # (node, time - 1): the steps to fit, if not all
    unrecorded: tuple[int, ...] = ()  # nodes that are nearly all gaps
    fitted: int | None = None  # how many nodes are fitted, if the rest are only their sources

    @property
    def fields(self) -> tuple[str, ...]:
        return self.variables + self.inputs

    @property
    def size(self) -> int:
        return self.states.shape[1]

    @property
    def targeted(self) -> int:
        return self.fitted or self.size

    @cached_property
    def targets(self) -> np.ndarray:
        """(variable, node, time - 1): what the drift predicts: the rate of change, or the next state."""
        x = self.states[: len(self.variables)]
        targets = np.diff(x)
        # A stuck sensor or a clamped node does not follow the law, and would outweigh those that do.
        still = ~((targets > 0) | (targets < 0)).any(2)
        targets = x[..., 1:].copy() if self.discrete else targets
        targets /= self.steps
        targets[still] = np.nan
        targets[:, self.targeted :] = np.nan
        if self.usable is not None:
            targets[:, ~self.usable] = np.nan
        return targets

    @cached_property
    def filled(self) -> np.ndarray:
        """The states with their gaps bridged within each run."""
        return _bridged(self.states, self.steps)

    @cached_property
    def sample(self) -> np.ndarray:
        """(field, node, time) at a few moments spread over the record, for ranges and scales."""
        length = self.states.shape[2]
        moments = np.random.default_rng(0).choice(length, min(length, max(4, 20_000 // self.size)), replace=False)
        return self.filled[..., np.sort(moments)]

    def complete_steps(self) -> np.ndarray:
        """(node, time - 1): the steps that start from a whole state."""
        return np.isfinite(self.states).all(0)[:, :-1] & np.isfinite(self.steps)

    def unwrap(self) -> None:
        for name in self.wrapped:
            values = self.states[self.variables.index(name)]
            if (seen := np.isfinite(values)).all():
                values[:] = np.unwrap(values)
                continue
            for trace, kept in zip(values, seen, strict=True):
                trace[kept] = np.unwrap(trace[kept])

    def on(self, network: Network) -> "Record":
        """The same states on another network."""
        record = replace(self, network=network)
        vars(record).update({name: vars(self)[name] for name in ("targets", "filled", "sample") if name in vars(self)})
        return record


def as_record(record: Record) -> Record:
    """Checked, with its phases unwrapped and its gaps bridged if need be."""
    usable, wrapped = record.complete_steps(), []
    for name, values in zip(record.variables, record.states, strict=False):
        changes = np.diff(values)[usable]
        changes = changes[np.isfinite(changes)]
        if changes.size < FEWEST_STEPS:
            raise ValueError(
                f"the record is too short to fit: it has {changes.size} complete steps of {name} over all nodes, "
                f"and needs at least {FEWEST_STEPS}"
            )
        if not changes.any():
            raise ValueError(f"variable {name} never changes, so it has no law to find; leave it out of the series")
        if _is_wrapped(values, changes):
            wrapped.append(name)
    record = replace(record, wrapped=tuple(wrapped))
    record.unwrap()

    gaps, layers = ~np.isfinite(record.states).all(0), record.network.layers.values()
    if not gaps.any():
        return record
    spoiled = sum(abs(matrix) @ gaps[:, :-1].astype(float) for matrix in layers)
    if layers and (usable & (spoiled == 0))[: record.targeted].sum() >= _SURVIVING * usable[: record.targeted].sum():
        return record
    record = with_gaps_bridged(record)
    if np.sum(record.usable) < FEWEST_STEPS:  # type: ignore[arg-type]
        raise ValueError(
            "the record has too many gaps: hardly any step is complete at a node whose sources were recorded"
        )
    return record


def with_gaps_bridged(record: Record) -> Record:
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
    jumps, middling = (sizes > 0.75 * _TURN).sum(), (np.abs(sizes - np.pi) < 0.25 * np.pi).sum()
    return bool(0.9 * _TURN < span < 1.25 * _TURN and jumps > 5 * middling)


def _bridged(states: np.ndarray, steps: np.ndarray) -> np.ndarray:
    missing = np.isnan(states)
    if not missing.any():
        return states
    # Runs are set so far apart that a gap at a run's end takes the nearest value in that run.
    clock = np.concatenate([[0], np.cumsum(np.nan_to_num(steps, nan=1e4 * np.nanmax(steps)))])
    filled = states.copy()
    for field, node in zip(*np.nonzero(missing.any(2)), strict=True):
        gaps, trace = missing[field, node], filled[field, node]
        trace[gaps] = np.nanmean(states[field]) if gaps.all() else np.interp(clock[gaps], clock[~gaps], trace[~gaps])
    return filled
