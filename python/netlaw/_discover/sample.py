"""A small sample of a record that stays with its law, so that a picture needs no other file."""

from collections.abc import Sequence

import numpy as np

from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.excerpts import steps_of
from netlaw._discover.findings import Sample
from netlaw._infer.record import joined_states
from netlaw._model.series import Series, part_of

_ROWS = 20_000
_TRACED = 200_000  # Node-steps of the opening stretch.


def sample_of(design: Design, equations: Sequence[Equation], series: Series, variables: Sequence[str]) -> Sample:
    """With the variables in this order. Those that the series lacks have no equation, and are the record's last."""
    record = design.record
    rng = np.random.default_rng(0)
    fitted = np.flatnonzero(np.all([equation.weights > 0 for equation in equations if equation.samples], 0))
    node, time = np.divmod(rng.choice(fitted, min(len(fitted), _ROWS), replace=False), len(record.steps))
    order = [record.fields.index(name) for name in (*variables, *record.inputs)]
    states = record.filled[order]
    sources = np.zeros((len(record.network.layers), len(node), len(states)))
    weights = np.zeros((len(record.network.layers), len(node)))
    for k, matrix in enumerate(record.network.layers.values()):
        counts = np.diff(matrix.indptr)[node]
        link = (matrix.indptr[node] + rng.integers(np.maximum(counts, 1)))[counts > 0]
        sources[k, counts > 0] = states[:, matrix.indices[link], time[counts > 0]].T
        weights[k, counts > 0] = matrix.data[link]
    residuals = np.zeros((len(node), len(variables)))
    for equation in equations:
        residuals[:, order.index(equation.index)] = equation.residuals[node, time]
    length = min(max(10, _TRACED // series.size), 500)
    steps = steps_of(series)
    even = np.append(np.abs(steps[:length] / np.nanmedian(steps) - 1) < 0.5, False).argmin()
    is_measured = series.variables == tuple(variables)
    opening = (joined_states([part_of(series, 0, int(even) + 1)]) if is_measured else states[..., : even + 1]).T
    return Sample(states[:, node, time].T, residuals, record.steps[time], sources, weights, opening)
