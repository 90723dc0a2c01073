"""Synapses from spike times: a sharp peak or trough in a pair's correlogram, a few milliseconds after zero.

What units share, such as bursts and rhythms, makes the correlogram's slow part, and is fitted by a spline. This is the
model of Kobayashi et al. (Nat. Commun. 10, 4468, 2019), with the kernel's shape averaged over by its evidence.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import logsumexp, xlogy
from scipy.stats import norm

from netlaw import _core
from netlaw._model.spikes import Spikes
from netlaw._reconstruct.calibration import null_scale
from netlaw._reconstruct.witness import PARTS, Witness
from netlaw._runtime.threads import parallel_map

# In seconds. These are the time scales of chemical synapses.
_BIN, _REACH, _KNOT = 0.5e-3, 50e-3, 10e-3
_LATENCIES, _DECAYS = np.arange(0.25e-3, 5e-3, _BIN), (1e-3, 3e-3)
_TESTS = 5  # Kernels overlap, so they count as so many tests of a pair.
_SHARED = 0.8e-3
_COARSEST = 5e-3
MOST_UNITS = 3000
_PAIRS = 4096  # Tested at once.
_CHANCE = 1e-3  # Of so sharp a peak at zero, for any pair.


@dataclass(frozen=True)
class _Shapes:
    lags: np.ndarray
    spline: np.ndarray  # (lag, basis function)
    kernels: np.ndarray  # (kernel, lag), each of sum 1
    latencies: np.ndarray

    @property
    def tested(self) -> np.ndarray:
        """Every other latency is enough to show a synapse. The rest serve to measure it."""
        return np.isin(self.latencies, _LATENCIES[::2])


def synapses(spikes: Spikes, threads: int) -> tuple[Witness, np.ndarray]:
    """The evidence for each link, and which pairs fire within one bin of each other beyond chance."""
    ticks, width = _ticks(spikes.times - spikes.times[0])
    count, size = int(_REACH / width), spikes.size
    shapes = _shapes(width * np.arange(1 - count, count))
    fired = np.bincount(spikes.units, minlength=size)

    def tested(part: slice, pairs: np.ndarray) -> np.ndarray:
        counts = _core.correlograms(ticks[part], spikes.units[part], size, count, threads)
        blocks = np.array_split(pairs, len(pairs) // _PAIRS + 1)
        return np.concatenate(
            list(parallel_map(lambda block: _tests(_both_ways(counts, block), shapes), blocks, threads)), 1
        )

    others = ~np.eye(size, dtype=bool)
    pairs = np.argwhere(others)
    z, excess, errors, fits = tested(slice(None), pairs)
    together, z = z[:, -1], z[:, :-1][:, shapes.tested]
    z /= null_scale(z)
    best = np.abs(z).argmax(1)
    rows = np.arange(len(pairs))
    neg_log_p = np.maximum(-norm.logsf(np.abs(z[rows, best])) - np.log(2 * _TESTS), 0)
    # Size and latency are those of the kernel that fits best, among those of that sign.
    best = (np.sign(z[rows, best])[:, None] * fits[:, :-1]).argmax(1)
    odds = logsumexp(z**2 / 2, 1) - np.log(z.shape[1])

    likely = np.flatnonzero(neg_log_p > 2)
    edges = np.linspace(0, len(ticks), PARTS + 1).astype(int)
    signs = [
        tested(slice(*edges[k : k + 2]), pairs[likely])[1][np.arange(len(likely)), best[likely]] for k in range(PARTS)
    ]
    stability = np.full(len(pairs), np.nan)
    stability[likely] = np.mean(np.array(signs) * excess[likely, best[likely]] > 0, 0)

    def matrix(values: np.ndarray) -> np.ndarray:
        full = np.zeros((size, size))
        full[others] = values
        return full

    per_spike = 1 / fired[pairs[:, 1]]
    witness = Witness(
        matrix(odds - np.log(size)),
        matrix(neg_log_p),
        matrix(excess[rows, best] * per_spike),
        matrix(errors[rows, best] * per_spike),
        matrix(shapes.latencies[best]),
        matrix(stability),
    )
    return witness, matrix(together / null_scale(together)) > norm.isf(_CHANCE / len(pairs))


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


def _shapes(lags: np.ndarray) -> _Shapes:
    spacing = max(_KNOT, 4 * (lags[1] - lags[0]))
    ends = np.ceil(lags[-1] / spacing) + 3
    spline = BSpline.design_matrix(lags, spacing * np.arange(-ends, ends + 1), 3).toarray()
    kernels = []
    for latency, decay in product(_LATENCIES, _DECAYS):
        since = np.maximum(lags - latency, 0) / decay
        kernels.append(np.exp(-since) - np.exp(-4 * since))
    return _Shapes(
        lags, spline, np.array(kernels) / np.sum(kernels, 1, keepdims=True), np.repeat(_LATENCIES, len(_DECAYS))
    )


def _both_ways(counts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(pair, lag): the target's spikes by their lag after the source's."""
    after, before = counts[pairs[:, 1], pairs[:, 0]], counts[pairs[:, 0], pairs[:, 1]]
    return np.hstack([before[:, :0:-1], before[:, :1] + after[:, :1], after[:, 1:]]).astype(float)


def _tests(counts: np.ndarray, shapes: _Shapes) -> np.ndarray:
    """(4, pair, kernel + 1): the signed root of the deviance, the excess of spikes, its error, and its score.

    The last kernel is the bin at zero, which says nothing of a synapse: sorters lose spikes there, or count one twice.
    """
    zero = (shapes.lags == 0).astype(float)
    hat = shapes.spline @ np.linalg.pinv(shapes.spline)
    baseline = np.maximum(counts @ hat, 0.3 * counts.mean(1, keepdims=True)) + 0.01
    # A peak around zero comes from an input that both share, and one before it from the reverse link.
    width = shapes.lags[1] - shapes.lags[0]
    centred = np.exp(-((shapes.lags / _SHARED) ** 2) / 2) if width < _SHARED else zero
    reverse = shapes.kernels[shapes.tested, ::-1]
    found = []
    for kernel in shapes.kernels:
        # Each baseline has false troughs of its own beside a peak, so a kernel must stand out from both.
        plain = _test(counts, baseline, kernel, np.column_stack([shapes.spline, zero]))
        guarded = _test(counts, baseline, kernel, np.column_stack([shapes.spline, zero, centred, reverse.T]))
        plain[0] = np.clip(plain[0], np.minimum(guarded[0], 0), np.maximum(guarded[0], 0))
        found.append(plain)
    return np.transpose([*found, _test(counts, baseline, zero, shapes.spline)], (1, 2, 0))


def _test(counts: np.ndarray, baseline: np.ndarray, kernel: np.ndarray, known: np.ndarray) -> np.ndarray:
    contrast = kernel - known @ np.linalg.lstsq(known, kernel)[0]
    contrast /= contrast @ kernel
    excess, variance = counts @ contrast, baseline @ contrast**2
    # As a Poisson count of the same mean and variance, whose deviance is nearer to normal than its excess is.
    level = baseline @ kernel / (kernel @ kernel)
    change = np.maximum(excess / level, -1)
    deviance = 2 * (xlogy(1 + change, 1 + change) - change) * level**2 / variance
    error = np.sqrt(variance * np.maximum(1 + change, 0.25))
    return np.array([np.sign(excess) * np.sqrt(np.maximum(deviance, 0)), excess, error, excess / np.sqrt(variance)])
