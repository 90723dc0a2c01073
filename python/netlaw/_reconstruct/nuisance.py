"""What moves nodes from outside, and would pass for links: measured inputs, and the response that trials share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import f as fisher

from netlaw._infer.record import Record
from netlaw._reconstruct.own import filters

_SHARP_LAGS = 12
_LONGEST_LAG = 48
_SMOOTH_LAGS = 4
_FEWEST_TRIALS = 4
_MARKED = 1.5  # The mean over trials varies this many times as much as chance would have it.


@dataclass(frozen=True)
class Nuisances:
    inputs: np.ndarray  # (input, node, time), without gaps
    ends: tuple[int, ...]  # Of the runs.

    @classmethod
    def split_off(cls, record: Record) -> tuple[Record, Nuisances]:
        """The record without its inputs, and those."""
        count = len(record.variables)
        inputs = record.held[count:] if record.inputs else record.states[count:]
        return replace(record, inputs=(), states=record.states[:count]), cls(inputs, tuple(record.ends))

    def columns(self, node: int, rows: np.ndarray) -> np.ndarray:
        """(column, row): each input at the predicted sample and at recent ones, and smooth averages of older ones."""
        if not len(self.inputs):
            return np.empty((0, len(rows)))
        starts = np.append(0, self.ends)[np.searchsorted(self.ends, rows, "right")]
        sharp = min(_SHARP_LAGS, max(2, len(rows) // (20 * len(self.inputs))))
        lags = np.arange(-1, _LONGEST_LAG if sharp == _SHARP_LAGS else sharp - 1)
        past = self.inputs[:, node, np.maximum(rows - lags[:, None], starts)]
        older = [filters(len(lags) - sharp, _SMOOTH_LAGS) @ past[:, sharp:]] if len(lags) > sharp else []
        return np.concatenate([past[:, :sharp], *older], 1).reshape(-1, len(rows))


def without_trial_mean(record: Record) -> Record | None:
    """Less the mean over runs at each time since their start, if an analysis of variance of the steps shows one."""
    lengths = np.diff([0, *record.ends])
    if len(lengths) < _FEWEST_TRIALS:
        return None
    since = np.concatenate([np.arange(length) for length in lengths])
    counts = np.bincount(since)
    means = np.zeros((*record.states.shape[:2], len(counts)))
    for run in record.runs:
        means[..., : run.stop - run.start] += record.held[..., run] / counts[: run.stop - run.start]
    shared = means[..., since] * (counts[since] >= _FEWEST_TRIALS)
    within = np.isfinite(record.steps) & (counts[since[1:]] >= _FEWEST_TRIALS)
    between, left = (np.sum(np.diff(part)[..., within] ** 2, 2) for part in (shared, record.held - shared))
    times = int(np.sum(counts[1:] >= _FEWEST_TRIALS))
    freedoms = int(within.sum()) - times
    ratios = between / max(times, 1) / (left / max(freedoms, 1) + 1e-300)
    # Steps of a smooth trace are far from independent, so they count for few.
    chance = fisher.isf(1e-3 / ratios.size, max(times / 4, 1), max(freedoms, 4) / 4)
    is_shared = (ratios > max(_MARKED, chance)) & (left > 1e-3 * between)
    return replace(record, states=record.states - shared) if is_shared[: len(record.variables)].sum() >= 2 else None
