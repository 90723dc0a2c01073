"""A series as the fits see it: its runs end to end, as (field, node, time)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netlaw._network import Network
from netlaw._series import Series

FEWEST_STEPS = 30
_STRETCHES = 5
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

    @property
    def fields(self) -> tuple[str, ...]:
        return self.variables + self.inputs

    @property
    def size(self) -> int:
        return self.states.shape[1]

    @cached_property
    def targets(self) -> np.ndarray:
        """(variable, node, time - 1): what the drift predicts: the rate of change, or the next state."""
        x = self.states[: len(self.variables)]
        targets = x[..., 1:].copy() if self.discrete else np.diff(x)
        targets /= self.steps
        # A stuck sensor or a clamped node does not follow the law, and would outweigh those that do.
        targets[~(np.fmax.reduce(x, 2) > np.fmin.reduce(x, 2))] = np.nan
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

    def excerpt(self, most: int) -> "Record":
        """At most about that many node-steps, in a few stretches spread over the record."""
        length = len(self.steps)
        width = max(8, most // self.size // _STRETCHES)
        if width * _STRETCHES >= length:
            return self
        times = (np.linspace(0, length - width, _STRETCHES).astype(int)[:, None] + np.arange(width + 1)).ravel()
        steps = np.append(self.steps, np.nan)[times]
        steps[width :: width + 1] = np.nan
        usable = None if self.usable is None else self.usable[:, np.minimum(times[:-1], length - 1)]
        return replace(self, states=self.states[..., times], steps=steps[:-1], usable=usable)

    def on(self, network: Network) -> "Record":
        """The same states on another network."""
        record = replace(self, network=network)
        vars(record).update({name: vars(self)[name] for name in ("targets", "filled", "sample") if name in vars(self)})
        return record


def as_record(series: Series, network: Network) -> Record:
    if network.size != series.size:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, node, variable), so {series.size} nodes, "
            f"but the network has shape {(network.size, network.size)}"
            + ("; the series looks transposed" if len(series.runs[0]) == network.size else "")
        )
    if sum(map(len, series.runs)) < min(series.size, 8):
        raise ValueError(
            f"the record is too short to fit: its shape is {series.runs[0].shape}, read as (time, node, variable). "
            "Is it transposed?"
        )
    x = (np.concatenate(series.runs) if len(series.runs) > 1 else series.runs[0]).T
    signals = [np.concatenate(runs).T[None] for runs in series.inputs.values()]
    states = np.concatenate([x, *signals], out=np.empty((len(x) + len(signals), *x.shape[1:])))
    gaps = [np.ones(len(times) - 1) if series.discrete else np.diff(times) for times in series.times]
    steps = np.concatenate([np.append(gap, np.nan) for gap in gaps])[:-1]

    complete = np.asarray(np.isfinite(states).all(0))
    usable = complete[:, :-1] & np.isfinite(steps)
    wrapped = []
    for name, values in zip(series.variables, states, strict=False):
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
            seen = np.isfinite(values)
            for trace, kept in zip(values, seen, strict=True):
                trace[kept] = np.unwrap(trace[kept])
            wrapped.append(name)

    record = Record(series.variables, tuple(series.inputs), states, steps, series.discrete, network, tuple(wrapped))
    if complete.all():
        return record
    spoiled = sum(abs(matrix) @ (~complete[:, :-1]).astype(float) for matrix in network.layers.values())
    if network.layers and (usable & (spoiled == 0)).sum() >= _SURVIVING * usable.sum():
        return record
    # A source that was hardly recorded cannot be bridged, so its targets are left out.
    unknown = (complete.mean(1) < 0.1).astype(float)
    for matrix in network.layers.values():
        usable[abs(matrix) @ unknown > 0] = False
    usable &= complete[:, 1:]
    if usable.sum() < FEWEST_STEPS:
        raise ValueError(
            "the record has too many gaps: hardly any step is complete at a node whose sources were recorded"
        )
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
