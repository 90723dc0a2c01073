"""A small sample of a record that stays with its law, so that a picture needs no other file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.recording import Recording

_ROWS = 20_000
_TRACED = 200_000  # Node-steps of the opening stretch.


@dataclass(frozen=True)
class Glimpse:
    """Rows are steps of nodes, drawn at random."""

    states: np.ndarray  # (row, field)
    residuals: np.ndarray  # (row, variable): of the drift, held out
    steps: np.ndarray  # (row,)
    sources: np.ndarray  # (layer, row, field): the state at the source of one of the node's links
    weights: np.ndarray  # (layer, row): that link's; 0 if the node has none
    opening: np.ndarray  # (time, node, field): the record's first steps


def glimpse_of(design: Design, equations: Sequence[Equation], recording: Recording) -> Glimpse:
    record, rng = design.record, np.random.default_rng(0)
    fitted = np.flatnonzero(np.all([equation.weights > 0 for equation in equations if equation.samples], 0))
    node, time = np.divmod(rng.choice(fitted, min(len(fitted), _ROWS), replace=False), len(record.steps))
    states = design.filled_anchors()
    sources, weights = (
        np.zeros((len(record.network.layers), len(node), len(states))),
        np.zeros((len(record.network.layers), len(node))),
    )
    for k, matrix in enumerate(record.network.layers.values()):
        counts = np.diff(matrix.indptr)[node]
        link = (matrix.indptr[node] + rng.integers(np.maximum(counts, 1)))[counts > 0]
        sources[k, counts > 0], weights[k, counts > 0] = (
            states[:, matrix.indices[link], time[counts > 0]].T,
            matrix.data[link],
        )
    residuals = np.array([equation.residuals[node, time] for equation in equations]).T
    length = min(max(10, _TRACED // recording.network.size), 500)
    even = np.append(np.abs(recording.steps[:length] / np.nanmedian(recording.steps) - 1) < 0.5, False).argmin()
    opening = recording.stretch(0, int(even)).states().T
    return Glimpse(states[:, node, time].T, residuals, record.steps[time], sources, weights, opening)
