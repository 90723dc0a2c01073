"""What all nodes share. Each node is a proxy for a hidden common drive, and would pass for a source."""

from dataclasses import dataclass

import numpy as np

from netlaw._reconstruct.own import filters

_FACTORS = 2
_MEMORY = 24


@dataclass(frozen=True)
class Drive:
    """The leading patterns in some reference nodes' states, and in what their own models miss."""

    nodes: np.ndarray
    states: np.ndarray  # (reference, time)
    surprises: np.ndarray  # (reference, time), at the time of the sample that was not foreseen
    present: bool = False  # Whether the others' surprises in the predicted step itself are used.

    def columns(self, node: int, rows: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
        """(column, row), without the node's own part. `starts` is where each row's run begins."""
        parts = []
        for values in (self.states, self.surprises):
            others = values[self.nodes != node]
            loadings = np.linalg.eigh(others @ others.T)[1][:, ::-1][:, : _FACTORS if len(others) > 12 else 1]
            signals = loadings.T @ others
            if values is self.states:
                parts.append(filters(window, 4) @ signals[:, rows - np.arange(window)[:, None]])
                continue
            past = signals[:, np.maximum(rows - np.arange(_MEMORY)[:, None], starts)]
            parts += [past[:, :2], filters(_MEMORY, 4) @ past, *([signals[:, None, rows + 1]] if self.present else [])]
        return np.vstack([part.reshape(-1, len(rows)) for part in parts])


def share_a_pattern(residuals: np.ndarray) -> bool:
    """Whether residuals (node, time) are more alike than independent ones would be."""
    unit = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300)
    edge = (1 + np.sqrt(len(unit) / max(int(unit.any(0).sum()), 1))) ** 2
    return bool(np.linalg.eigvalsh(unit @ unit.T)[-1] > 1.05 * edge)
