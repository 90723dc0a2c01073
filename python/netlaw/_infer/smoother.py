"""States given the whole record, by the backward pass of Rauch, Tung and Striebel (AIAA J. 3, 1445, 1965)."""

import numpy as np

from netlaw._infer.filter import Filter
from netlaw._infer.scoring import Parameters
from netlaw._infer.state_model import StateModel, sensor_name


def smoothed(masked: Filter, model: StateModel, parameters: Parameters) -> np.ndarray:
    """(time, node, variable): the means, hidden variables included."""
    record = masked.record
    trace = masked.trace(model, parameters, moments=True)
    size = len(model.states(record.variables))
    (foreseen, doubts, transitions), (means, covariances, _) = (
        _unpacked(part.T, size) for part in (trace.before, trace.after)
    )
    leaving, arriving = _sensor_maps(record.variables, model, parameters)
    crossed = covariances[:-1] @ (arriving @ transitions[1:] @ leaving).swapaxes(2, 3)
    sizes = np.sqrt(np.abs(np.einsum("tnkk->tnk", doubts[1:])))[..., None] + 1e-150
    scales = sizes * sizes.swapaxes(2, 3)
    gains = crossed @ (np.linalg.inv(doubts[1:] / scales + 1e-10 * np.eye(size)) / scales)
    gains[~record.free[:, 1:].T] = 0
    gains[masked.stretches[1:, 0] - 1] = 0
    for time in reversed(range(len(gains))):
        means[time] += np.einsum("nab,nb->na", gains[time], means[time + 1] - foreseen[time + 1])
    return means[..., : len(model.variables)]


def _unpacked(moments: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means, covariances and transition matrices."""
    means, triangle, transitions = np.split(moments, [size, moments.shape[2] - size**2], 2)
    covariances = np.empty((*means.shape, size))
    rows, columns = np.tril_indices(size)
    covariances[..., rows, columns] = covariances[..., columns, rows] = triangle
    return means.copy(), covariances, transitions.reshape(covariances.shape)


def _sensor_maps(measured: tuple[str, ...], model: StateModel, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """What the sensor does to the states just after a sample, and just before the next."""
    size = len(model.states(measured))
    leaving = np.eye(size)
    arriving = np.eye(size)
    for state, name in zip(range(len(model.variables), size), measured, strict=False):
        found = (parameters.get(sensor_name(field, name)) for field in ("keep", "memory", "instant"))
        keep, memory, instant = (parameter.value if parameter else 0.0 for parameter in found)
        leaving[state, state] = keep + memory
        arriving[state, model.variables.index(name)] = instant * (1 - keep)
    return leaving, arriving
