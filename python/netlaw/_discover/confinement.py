"""Runs a found law beside its record, and keeps it within the record's range if it would leave that."""

import numpy as np

from netlaw._discover.result import simulated_substeps
from netlaw._infer.record import Record
from netlaw._model.law import Law, changed
from netlaw._simulate.run import Diverged, simulate

_SIMULATED = 400_000  # Node-steps, at the record's step.
_RUNS = 4
_MOST_SUBSTEPS = 10


def confined(law: Law, record: Record, substeps: float) -> tuple[Law, str]:
    """The law, with bounds if it needs them, and a sentence on how it ran."""
    if record.fitted:
        return law, "The law was not simulated beside the record, which is too large for that."
    x = record.filled[: len(law.variables)]
    run = max(record.runs, key=lambda run: run.stop - run.start)
    steps = max(1, min(run.stop - run.start - 1, _SIMULATED // _RUNS // record.size))
    every = min(simulated_substeps(substeps), _MOST_SUBSTEPS)
    signals = record.filled[len(x) :, :, run.start : run.start + steps]
    inputs = {name: np.repeat(values.T, every, 0) for name, values in zip(record.inputs, signals, strict=True)}
    low = x.min((1, 2))
    high = x.max((1, 2))
    try:
        runs = simulate(
            law,
            record.network if law.layers else None,
            x[..., run.start].T,
            record.dt / every,
            steps * every,
            every,
            _RUNS,
            0,
            inputs=inputs,
            threads=1,
        ).runs
        strays = np.abs(np.array(runs) - (low + high) / 2).max((0, 1, 2)) > 2 * (high - low)
    except Diverged:
        strays = np.ones(len(x), bool)
    # A phase has no range.
    strays &= (high > low) & ~np.isin(law.variables, record.wrapped)
    if not strays.any():
        return law, "Simulated beside the record, the law stays near its range."
    bounds = {name: (low[k], high[k]) for k, name in enumerate(law.variables) if strays[k]}
    bounded = changed(law, bounds=bounds)
    return (
        bounded,
        f"Simulated beside the record, the law left the range of {', '.join(bounds)}, so it has that range as bounds.",
    )
