"""Undoes what the instrument and the experiment did to a record, where each node then foresees itself better.

Each form is judged by one score: the held-out likelihood of the record as it was given, under a model without links.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from netlaw._infer.glitches import suspects
from netlaw._infer.record import Record, fill_gaps
from netlaw._reconstruct.mixing import unmixings
from netlaw._reconstruct.nuisance import without_trial_mean
from netlaw._reconstruct.search import Search
from netlaw._reconstruct.validation import difference, improves
from netlaw._results.predictor import Units, baseline_of
from netlaw._runtime.log import log

_MEMORIES = (256, 64, 16)  # Of a baseline, in samples.
_TIED = 0.3  # With this share of steps zero, as for rare counts or rounding, no local variance holds.
_LOOKED_AT = 2000  # Samples.
_LEAST_GAIN, _SLIGHT = 2e-3, 0.05  # In twice the log-likelihood of a sample.


@dataclass(frozen=True)
class Form:
    """The record to fit, and what was done to it. `level` is that record with its baselines still in."""

    record: Record
    level: Record
    glitches: int = 0
    trial_mean: bool = False
    unmixing: np.ndarray | None = None  # (node, node): from the channels to the nodes.
    baseline: int | None = None
    cost: float = 0.0  # What its losses lack of those of the record as it was given.


def best_form(
    record: Record, units: Units, judged: np.ndarray, search_of: Callable[[Record], Search]
) -> tuple[Form, Search]:
    """With its search for settings. A plain model proposes the form, and the best that the search finds must agree."""
    glitches = _glitches(record)
    if glitches.any():
        bridged = fill_gaps(record.without(glitches).states, record.steps)
        record = replace(record, states=np.where(np.isnan(record.states), np.nan, bridged))
    form = given = Form(record, record, int(glitches.sum()))
    search = search_of(record)
    # An instrument's faults come with noise. Without it, any filter lends a model more past, and blurs the links.
    if search.is_noiseless:
        return form, search
    losses = search.own_losses()

    def take_best(name: str, options: Iterator[Form], errors: float) -> None:
        nonlocal form, losses
        before = losses
        best = 0.0
        for option in options:
            other = search_of(option.record).own_losses() + option.cost
            gain = difference(before, other)[0]
            log.info("%s gains %.4f a sample", name, gain)
            if gain > best and improves(before, other, errors, _LEAST_GAIN):
                form = option
                losses = other
                best = gain

    take_best("taking out the mean over trials", _without_trial_mean(form), errors=2.0)
    # Mixing is proposed only where it is beyond doubt, so undoing it need not gain clearly.
    take_best("unmixing the channels", _unmixed(form, units, judged), errors=0.0)
    take_best("taking out a baseline", _without_baseline(form), errors=1.0)
    if form is given:
        return form, search
    other = search_of(form.record)
    is_worse = improves(other.least_losses() + form.cost, search.least_losses(), margin=_SLIGHT)
    return (given, search) if is_worse else (form, other)


def is_coarse(record: Record) -> bool:
    """Whether most steps are zero, as for rare counts or coarse rounding."""
    steps = np.diff(record.held[0, :200])
    moving = steps[steps.any(1)]
    return bool(moving.size and np.mean(moving == 0) > _TIED)


def _glitches(record: Record) -> np.ndarray:
    """Samples far from both neighbours, unless they leave a trace, as spikes do."""
    # Where a sample says little of the next, a glitch cannot be told from a kick.
    x = record.filled[: len(record.variables), :, :_LOOKED_AT]
    spreads = np.median(np.abs(x - np.median(x, 2, keepdims=True)), (1, 2))
    is_persistent = (np.median(np.abs(np.diff(x)), (1, 2)) < spreads)[:, None, None]
    found = suspects(record) & is_persistent & (not is_coarse(record))
    found[..., [0, -1]] = False
    variable, node, time = np.nonzero(found)
    before, peak, after = (record.filled[variable, node, time + k] for k in (-1, 0, 1))
    usual = 1.5 * np.median(np.abs(np.diff(x)), (1, 2))[variable] + 1e-300
    traces = np.clip(np.sign(peak - before) * (after - before) / usual, -5, 5)
    return found & bool(len(time) and abs(traces.mean()) < 0.2 + 3 * max(traces.std(), 1) / np.sqrt(len(time)))


def _without_trial_mean(form: Form) -> Iterator[Form]:
    if deviations := without_trial_mean(form.record):
        # The mean holds each trial's own noise too, which flatters the deviations by so much.
        yield replace(
            form, record=deviations, level=deviations, trial_mean=True, cost=-np.log1p(-1 / len(deviations.ends))
        )


def _unmixed(form: Form, units: Units, judged: np.ndarray) -> Iterator[Form]:
    record = form.record
    for unmixing in unmixings(record, units, judged):
        states = record.states.copy()
        states[0] += (unmixing - np.eye(record.size)) @ record.held[0]
        unmixed = replace(record, states=states)
        volume = np.linalg.slogdet(unmixing)[1] / judged.sum()
        yield replace(form, record=unmixed, level=unmixed, unmixing=unmixing, cost=form.cost - 2 * volume)


def _without_baseline(form: Form) -> Iterator[Form]:
    """A baseline is made of earlier samples alone, so that what is left is as hard to foresee as the record."""
    record = form.record
    count = len(form.record.variables)
    for memory in (memory for memory in _MEMORIES if record.typical_run > 8 * memory and not is_coarse(record)):
        states = record.states.copy()
        for run in record.runs:
            states[:count, :, run] -= baseline_of(record.held[:count, :, run], memory)[..., :-1]
        yield replace(form, record=replace(record, states=states), baseline=memory)
