"""What all nodes share. Each node is a proxy for a hidden common drive, and would pass for a source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar

from netlaw._reconstruct.own import filters

_FACTORS = 2
_MEMORY = 24
_TONES = 3
_SHORTEST_RUN = 200  # In which a line is sought.
_SHARP = 20  # A line stands this many times above its neighbourhood.


@dataclass(frozen=True)
class Drive:
    """The leading patterns in some reference nodes' states, and in what their own models miss."""

    nodes: np.ndarray
    states: np.ndarray  # (reference, time)
    innovations: np.ndarray  # (reference, time), at the time of the sample that was not foreseen
    tones: np.ndarray  # (column, time): the sines and cosines of a periodic force
    present: bool = False  # Whether the others' innovations in the predicted step itself are used.

    def columns(self, node: int, rows: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
        """(column, row), without the node's own part. `starts` is where each row's run begins."""
        parts = [self.tones[:, rows]]
        for values in (self.states, self.innovations):
            others = values[self.nodes != node]
            loadings = np.linalg.eigh(others @ others.T)[1][:, ::-1][:, : _FACTORS if len(others) > 12 else 1]
            signals = loadings.T @ others
            if values is self.states:
                parts.append(filters(window, 4) @ signals[:, rows - np.arange(window)[:, None]])
                continue
            past = signals[:, np.maximum(rows - np.arange(_MEMORY)[:, None], starts)]
            parts += [past[:, :2], filters(_MEMORY, 4) @ past, *([signals[:, None, rows + 1]] if self.present else [])]
        return np.vstack([part.reshape(-1, len(rows)) for part in parts])


def tones_in(innovations: np.ndarray, runs: Sequence[slice]) -> np.ndarray:
    """(column, time): a wave and its quadrature for each sharp line that most nodes' residuals have in their spectra.

    The nodes give a periodic force only roughly, but a line's frequency is known to many digits.
    """
    longest = max(runs, key=lambda run: run.stop - run.start)
    length = longest.stop - longest.start
    waves = []
    left = innovations.copy()
    time = np.arange(innovations.shape[1])
    if length < _SHORTEST_RUN:
        return np.empty((0, len(time)))
    for _ in range(_TONES):
        power = np.median(np.abs(np.fft.rfft(left[:, longest], 2 * length)) ** 2, 0)
        contrast = power / (median_filter(power, 41, mode="mirror") + 1e-300)
        peak = int(np.argmax(power * (contrast > _SHARP)))
        if peak < 8 or contrast[peak] <= _SHARP:
            break

        def weakness(place: float) -> float:
            return -float(np.abs(left[:, longest] @ np.exp(-1j * np.pi * place / length * time[:length])).sum())

        place = minimize_scalar(weakness, bounds=(peak - 1, peak + 1), options={"xatol": 1e-3}).x
        wave = np.exp(1j * np.pi * place / length * time)
        reference = left[:, longest] @ wave[longest].conj()
        for run in runs:
            # Each run starts at its own phase of the force, but the nodes keep their lags behind it.
            amplitudes = left[:, run] @ wave[run].conj() / (run.stop - run.start)
            left[:, run] -= 2 * np.outer(amplitudes, wave[run]).real
            wave[run] *= np.exp(1j * np.angle(reference.conj() @ amplitudes))
        waves += [wave.real, wave.imag]
    return np.array(waves).reshape(len(waves), len(time))


def share_a_pattern(residuals: np.ndarray) -> bool:
    """Whether residuals (node, time) are more alike than independent ones would be."""
    unit = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300)
    edge = (1 + np.sqrt(len(unit) / max(int(unit.any(0).sum()), 1))) ** 2
    return bool(np.linalg.eigvalsh(unit @ unit.T)[-1] > 1.05 * edge)
