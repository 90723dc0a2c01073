"""The working form of a series, which every estimator uses: its runs end to end, as (field, node, time)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from netlaw._model.network import Network
from netlaw._model.series import Series

_SHORTEST_STRETCH = 40
_MANY_TURNS = 30  # In radians.
_CROWDED = 4  # A step this many times shorter or longer than usual is left out of an uneven record.


@dataclass(frozen=True)
class Record:
    """A field is a variable or a measured input."""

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
    clamped: np.ndarray | None = None  # (node, time): samples that were held from outside
    times: np.ndarray | None = None  # (time,), if formulas may use them
    filtered_targets: np.ndarray | None = None  # the targets, if the states are a filter's
    ties: tuple[tuple[str, str], ...] = ()  # variables whose drift is another variable, as hidden ones are defined
    loose: tuple[str, ...] = ()  # those of them whose drift has further terms

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached copies of its states, which a worker can make again."""
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @property
    def fields(self) -> tuple[str, ...]:
        return self.variables + self.inputs

    @property
    def hidden(self) -> tuple[str, ...]:
        """Each tie defines one, and they come last."""
        return self.variables[len(self.variables) - len(self.ties) :]

    @property
    def size(self) -> int:
        return self.states.shape[1]

    @property
    def targeted(self) -> int:
        return self.fitted or self.size

    @cached_property
    def dt(self) -> float:
        """The usual step."""
        return float(np.nanmedian(self.steps))

    @cached_property
    def is_even(self) -> bool:
        return not np.any(np.abs(self.steps - self.dt) > 1e-6 * self.dt)

    @cached_property
    def ends(self) -> list[int]:
        """Where each run ends."""
        return [*(np.flatnonzero(np.isnan(self.steps)) + 1).tolist(), self.states.shape[2]]

    @property
    def runs(self) -> list[slice]:
        return [slice(start, end) for start, end in zip([0, *self.ends], self.ends, strict=False)]

    @property
    def typical_run(self) -> float:
        """The length of the run that a typical sample is in."""
        lengths = np.diff([0, *self.ends])
        return float(lengths @ lengths / lengths.sum())

    @property
    def clock(self) -> np.ndarray:
        return np.zeros(self.states.shape[2]) if self.times is None else self.times

    @cached_property
    def free(self) -> np.ndarray:
        """(node, time): the samples that follow the law. A stuck sensor's do not, and would outweigh the rest."""
        x = self.states[: len(self.variables)]
        follows = ~(np.fmin.reduce(x, 2) == np.fmax.reduce(x, 2)).any(0)
        follows[self.targeted :] = False
        free = np.broadcast_to(follows[:, None], x.shape[1:])
        return free if self.clamped is None else free & ~self.clamped

    @cached_property
    def targets(self) -> np.ndarray:
        """(variable, node, time - 1): what the drift predicts: the rate of change, or the next state."""
        if self.filtered_targets is not None:
            return self.filtered_targets
        x = self.states[: len(self.variables)]
        targets = x[..., 1:].copy() if self.discrete else np.diff(x)
        targets /= self.steps
        targets[:, ~self.free[:, 1:]] = np.nan
        if self.usable is not None:
            targets[:, ~self.usable] = np.nan
        return targets

    @cached_property
    def filled(self) -> np.ndarray:
        """The states with their gaps bridged within each run."""
        return fill_gaps(self.states, self.steps)

    @cached_property
    def held(self) -> np.ndarray:
        """The states with their gaps filled from earlier samples alone."""
        return fill_gaps(self.states, self.steps, causal=True)

    @cached_property
    def sample(self) -> np.ndarray:
        """(field, node, time) at a few moments spread over the record, for ranges and scales."""
        length = self.states.shape[2]
        moments = np.random.default_rng(0).choice(length, min(length, max(4, 20_000 // self.size)), replace=False)
        return self.filled[..., np.sort(moments)]

    @cached_property
    def step_squares(self) -> np.ndarray:
        """By variable, the mean square of a step."""
        steps = np.diff(self.filled[: len(self.variables)])[..., np.isfinite(self.steps)]
        return np.mean(steps**2, (1, 2)) + 1e-300

    def without(self, glitches: np.ndarray) -> Record:
        """With these samples (variable, node, time) as gaps."""
        if not glitches.any():
            return self
        states = self.states.copy()
        states[: len(glitches)][glitches] = np.nan
        return replace(self, states=states)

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

    def is_angle(self, name: str) -> bool:
        """Whether the field was recorded modulo a turn, or moves on through many turns."""
        if name in self.wrapped:
            return True
        x = self.filled[self.fields.index(name)]
        travel = np.mean([np.abs(x[:, run.stop - 1] - x[:, run.start]) for run in self.runs])
        swing = np.mean([x[:, run].std(1) for run in self.runs])
        return bool(travel > _MANY_TURNS and travel > 2.5 * swing)

    def thinned(self, most: int, stretches: int = 5) -> Record:
        """About so many node-steps at most, in a few stretches spread over the record."""
        length = self.states.shape[2]
        # Even a wide record gives two, which threads can share.
        stretches = int(np.clip(most // self.size // _SHORTEST_STRETCH, 2, stretches))
        width = max(_SHORTEST_STRETCH // 2, most // self.size // stretches)
        if width * stretches >= length:
            return self
        starts = np.linspace(0, length - width, stretches).astype(int)
        kept = (starts[:, None] + np.arange(width)).ravel()
        return replace(
            self,
            states=self.states[..., kept],
            steps=joined_steps([self.steps[start : start + width - 1] for start in starts]),
            clamped=None if self.clamped is None else self.clamped[:, kept],
            times=self.clock[kept],
        )

    def on(self, network: Network) -> Record:
        """The same states on another network."""
        record = replace(self, network=network)
        vars(record).update({name: vars(self)[name] for name in ("targets", "filled", "sample") if name in vars(self)})
        return record


def fill_gaps(states: np.ndarray, steps: np.ndarray, *, causal: bool = False, longest: int | None = None) -> np.ndarray:
    """Interpolates linearly within each run. A gap with a sample on one side takes that, and one with none the mean.

    Args:
        causal: Whether the sample after a gap counts as unknown.
        longest: If given, only gaps of up to so many samples, with one on both sides, are filled.
    """
    missing = np.isnan(states)
    if not missing.any():
        return states
    clock = np.append(0, np.nancumsum(steps))
    run = np.append(0, np.cumsum(np.isnan(steps)))
    filled = states.copy()
    for field, node in np.argwhere(missing.any(2)):
        trace = filled[field, node]
        gaps = np.flatnonzero(missing[field, node])
        seen = np.flatnonzero(~missing[field, node])
        if not len(seen):
            if longest is None:
                trace[:] = np.nansum(states[field]) / max(1, np.sum(~missing[field]))
            continue
        following = np.searchsorted(seen, gaps)
        before = seen.take(following - 1, mode="clip")
        after = seen.take(following, mode="clip")
        has_before = (before < gaps) & (run[before] == run[gaps])
        has_after = (after > gaps) & (run[after] == run[gaps]) & (not causal)
        between = has_before & has_after
        line = np.interp(clock[gaps], clock[seen], trace[seen])
        if longest is None:
            options = [line, trace[before], trace[after]]
            trace[gaps] = np.select([between, has_before, has_after], options, trace[seen].mean())
        else:
            trace[gaps] = np.where(between & (after - before <= longest + 1), line, np.nan)
    return filled


def joined_steps(steps: Sequence[np.ndarray]) -> np.ndarray:
    """The steps of several runs, with NaN from each run to the next."""
    return np.concatenate([np.append(part, np.nan) for part in steps])[:-1]


def joined_states(parts: Sequence[Series], nodes: Any = slice(None)) -> np.ndarray:
    """(field, node, time): these nodes in the runs of all parts, end to end."""
    runs = [run for part in parts for run in zip(part.runs, *part.inputs.values(), strict=True)]
    count = len(parts[0].variables)
    size = runs[0][0][:1, nodes].shape[1]
    states = np.empty((count + len(parts[0].inputs), size, sum(len(run[0]) for run in runs)))
    start = 0
    for x, *inputs in runs:
        span = slice(start, start + len(x))
        states[:count, :, span] = x[:, nodes].T
        for row, values in zip(states[count:], inputs, strict=True):
            row[:, span] = values[:, nodes].T
        start = span.stop
    return states


def joined_clamps(parts: Sequence[Series], nodes: Any = slice(None)) -> np.ndarray | None:
    """(node, time), likewise."""
    masks = [mask[:, nodes] for part in parts for mask in part.clamped or ()]
    return np.concatenate(masks).T if masks else None


def even_record(series: Series, longest: int, network: Network | None = None, or_uneven: bool = False) -> Record:
    """The fields at one step. Samples that skip whole steps leave a gap, cut to the `longest` rows.

    With `or_uneven`, times on no grid are taken as they are, and a pause starts a new run.
    """
    runs, by_run = _even_runs(series, longest, or_uneven)
    states = np.ascontiguousarray(np.concatenate(runs).T, float)
    states, clamped = (states[:-1], states[-1] == 1) if series.clamped else (states, None)
    steps = joined_steps(by_run)
    network = network or Network({}, series.size, series.nodes)
    return Record(series.variables, tuple(series.inputs), states, steps, series.discrete, network, clamped=clamped)


def _even_runs(series: Series, longest: int, or_uneven: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each as (time, node, field), with the clamps as a last field if there are any; and their steps."""
    extras = [*series.inputs.values(), *([series.clamped] if series.clamped else [])]
    whole = [np.dstack(parts) for parts in zip(series.runs, *extras, strict=True)] if extras else series.runs
    if series.dt:
        return whole, [np.full(len(run) - 1, series.dt) for run in whole]
    steps = np.concatenate([np.diff(times) for times in series.times])
    dt = float(np.median(steps[steps < 1.5 * steps.min()]))
    if np.abs(steps / dt - np.round(steps / dt)).max() > 0.05 or np.median(steps) > 1.5 * dt:
        if or_uneven:
            return _uneven_runs(whole, series.times, float(np.median(steps)))
        raise ValueError(
            f"this needs even steps, but they range from {steps.min():g} to {steps.max():g}; bring the "
            "channels onto one grid with netlaw.resample"
        )
    runs = []
    for run, times in zip(whole, series.times, strict=True):
        places = np.append(0, np.minimum(np.round(np.diff(times) / dt), longest + 1).cumsum()).astype(int)
        runs.append(np.full((places[-1] + 1, *run.shape[1:]), np.nan))
        runs[-1][places] = run
    return runs, [np.full(len(run) - 1, dt) for run in runs]


def _uneven_runs(
    runs: Sequence[np.ndarray], times: Sequence[np.ndarray], usual: float
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Without the samples that follow another so closely that their step is all noise."""
    kept = [np.diff(clock, prepend=-np.inf) > usual / _CROWDED for clock in times]
    steps = [np.diff(clock[rows]) for clock, rows in zip(times, kept, strict=True)]
    return [run[rows] for run, rows in zip(runs, kept, strict=True)], [
        np.where(part > _CROWDED * usual, np.nan, part) for part in steps
    ]


def in_fixed_order(record: Record) -> Record:
    """With its runs in an order that their content sets, so that no result depends on the order given."""
    runs = sorted(record.runs, key=lambda run: (run.stop - run.start, np.nansum(record.states[..., run] ** 2)))
    if runs == record.runs:
        return record
    order = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    return replace(
        record,
        states=record.states[..., order],
        steps=np.append(record.steps, np.nan)[order[:-1]],
        clamped=None if record.clamped is None else record.clamped[:, order],
    )
