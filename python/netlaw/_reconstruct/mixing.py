"""Crosstalk: channels that pick each other up at once, so that their innovations agree and neither leads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netlaw._infer.record import Record, joined_steps
from netlaw._reconstruct import linear
from netlaw._reconstruct.linear import Autoregression
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._results.predictor import Units
from netlaw._runtime.log import log

_FRAMES = (1, 4, 12)  # Samples in a mean. In a smooth record's single steps, each channel's own error hides the mixing.
_MIXED = 0.1  # A typical node's largest correlation of innovations, beyond chance.
_ROUNDS = 12


def unmixings(record: Record, units: Units, judged: np.ndarray) -> Iterator[np.ndarray]:
    """Candidates, for standardised channels. Pick-up is taken to be mutual, in the record's units or in those."""
    if len(record.variables) > 1 or not 3 <= judged.sum() <= linear.MOST_NODES:
        return
    nodes = np.flatnonzero(judged)
    for frame in (frame for frame in _FRAMES if record.typical_run >= 16 * frame):
        model = Autoregression.of(*Nuisances.split_off(_in_frames(record, nodes, frame)))
        count = model.fitted.shape[1]
        if count < 10 * len(nodes):
            return
        correlations, sizes = model.together
        chance = np.sqrt(2 * np.log(len(nodes)) / count)
        strength = np.median(np.max(np.abs(correlations - np.eye(len(nodes))), 1)) - chance
        log.info(
            "in frames of %d, innovations agree by %.2f, and lead by %.1f errors", frame, strength, model.typical_lead
        )
        if strength < _MIXED:
            continue
        # What most pairs share is a common drive.
        is_shared = np.median(np.abs(correlations)) > max(strength / 2, _MIXED)
        if is_shared or model.typical_lead > linear.CLEAR_LEAD or (frame == 1 and model.has_fast_links()):
            return
        is_mixed = np.abs(model.partial) > max(1.5 * chance, _MIXED) * np.sqrt(count)
        for scales in (units.scales[nodes, 0], np.ones(len(nodes))):
            covariance = correlations * np.outer(sizes * scales, sizes * scales)
            unmixing = np.eye(record.size)
            unmixing[np.ix_(nodes, nodes)] = _mutual(covariance, is_mixed) * scales / scales[:, None]
            if np.isfinite(unmixing).all() and is_mixed.any():
                yield unmixing


def _mutual(covariance: np.ndarray, is_mixed: np.ndarray) -> np.ndarray:
    """The inverse of the symmetric M, with ones on its diagonal, under which the mixed pairs become uncorrelated."""
    mixing = np.eye(len(covariance))
    for _ in range(_ROUNDS):
        inverse = np.linalg.pinv(mixing, hermitian=True)
        left = inverse @ covariance @ inverse
        mixing += 0.7 * is_mixed * left / np.add.outer(np.diagonal(left), np.diagonal(left))
    return np.linalg.pinv(mixing, hermitian=True)


def _in_frames(record: Record, nodes: np.ndarray, frame: int) -> Record:
    """These nodes' means over so many samples."""
    counts = {(run.start, (run.stop - run.start) // frame) for run in record.runs if run.stop - run.start >= frame}
    parts = [record.held[:, nodes, start : start + count * frame] for start, count in sorted(counts)]
    states = np.concatenate([part.reshape(*part.shape[:2], -1, frame).mean(3) for part in parts], 2)
    steps = joined_steps([np.ones(count - 1) for _, count in sorted(counts)])
    return replace(record, states=states, steps=steps, clamped=None)
