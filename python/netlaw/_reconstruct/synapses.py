"""Synapses from spike times: a sharp peak or trough in a pair's correlogram, a few milliseconds after zero."""

import numpy as np
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

from netlaw import _core
from netlaw._model.spikes import Spikes
from netlaw._reconstruct.calibration import null_scale
from netlaw._reconstruct.correlogram import Model, Tests
from netlaw._reconstruct.ranking import mixture_shares
from netlaw._reconstruct.witness import PARTS, Witness
from netlaw._runtime.threads import parallel_map

_BIN, _REACH, _COARSEST = 0.5e-3, 50e-3, 5e-3  # In seconds.
_OVERLAP = 4  # So many neighbouring kernels count as one test.
_SIZE_COST = 2.0  # What a link's log likelihood loses as its size is unknown.
MOST_UNITS = 3000
_PAIRS = 2048  # Tested at once.
_CHANCE = 1e-3  # Of so sharp a peak at zero, for any pair.


def synapses(spikes: Spikes, threads: int) -> tuple[Witness, np.ndarray]:
    """The evidence for each link, and which pairs fire within one bin of each other beyond chance."""
    ticks, width = _ticks(spikes.times - spikes.times[0])
    count = int(_REACH / width)
    size = spikes.size
    model = Model.of(width * np.arange(1 - count, count))

    def tested(part: slice, pairs: np.ndarray, refit: bool) -> Tests:
        counts = _core.correlograms(ticks[part], spikes.units[part], size, count, threads)
        blocks = np.array_split(pairs, len(pairs) // _PAIRS + 1)
        found = parallel_map(lambda block: model.tests(_both_ways(counts, block), refit), blocks, threads)
        return Tests(*map(np.concatenate, zip(*found, strict=True)))

    others = ~np.eye(size, dtype=bool)
    pairs = np.argwhere(others)
    tests = tested(slice(None), pairs, refit=True)
    odds, neg_log_p = _evidence(tests.z / null_scale(tests.scores))
    best = np.abs(tests.z).argmax(1)
    excess, errors = (values[np.arange(len(pairs)), best] for values in (tests.excess, tests.errors))

    likely = np.flatnonzero(neg_log_p > 2)
    edges = np.linspace(0, len(ticks), PARTS + 1).astype(int)
    parts = (tested(slice(*edges[k : k + 2]), pairs[likely], refit=False) for k in range(PARTS))
    signs = np.array([part.z[np.arange(len(likely)), best[likely]] for part in parts])
    stability = np.full(len(pairs), np.nan)
    stability[likely] = np.mean(signs * excess[likely] > 0, 0)

    def matrix(values: np.ndarray) -> np.ndarray:
        full = np.zeros((size, size))
        full[others] = values
        return full

    fired = np.bincount(spikes.units, minlength=size)[pairs[:, 1]]
    by_pair = odds, neg_log_p, excess / fired, errors / fired, model.latencies[best], stability
    together = tests.at_zero / null_scale(tests.at_zero) > norm.isf(_CHANCE / len(pairs))
    return Witness(*map(matrix, by_pair)), matrix(together) > 0


def _evidence(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From z (pair, kernel), the log odds and -log p. Each kernel and sign weighs as much as the pairs show it."""
    sided = np.hstack([z, -z])
    factors = np.maximum(sided, 0) ** 2 / 2 - _SIZE_COST
    shares = mixture_shares(factors)
    odds = logsumexp(factors + np.log(shares[1:] / shares[0]), 1)
    levels = np.minimum(_OVERLAP * shares[1:] / shares[1:].sum(), 1)
    return odds, np.max(np.log(levels) - log_ndtr(-sided), 1).clip(0)


def _ticks(times: np.ndarray) -> tuple[np.ndarray, float]:
    """Each spike's bin, and the bins' width. A bin holds a whole number of the recording's own steps."""
    gaps = np.diff(times)
    step = float(gaps[gaps > 1e-7].min(initial=np.inf))
    near = gaps[gaps < 100 * step] / step
    if len(near) < 20 or np.abs(near - np.round(near)).max() > 0.1:
        step = _BIN / 100
    if step > _COARSEST * 1.01:
        raise ValueError(
            f"the spike times are whole multiples of {step:g} s, too coarse to show synapses. Are they in seconds? "
            "If they are binned, give the counts as a Series"
        )
    width = step * max(1, round(_BIN / step))
    return np.floor((times + step / 2) / width).astype(np.int64), width


def _both_ways(counts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(pair, lag): the target's spikes by their lag after the source's."""
    after = counts[pairs[:, 1], pairs[:, 0]]
    before = counts[pairs[:, 0], pairs[:, 1]]
    return np.hstack([before[:, :0:-1], before[:, :1] + after[:, :1], after[:, 1:]]).astype(float)
