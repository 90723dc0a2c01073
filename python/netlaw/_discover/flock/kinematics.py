"""The velocities, accelerations and distances that a record of positions gives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.signal import lfilter
from scipy.spatial import KDTree

from netlaw._infer.record import Record, even_record, fill_gaps
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._model.network import Network, as_network
from netlaw._model.series import Series

BRIDGED = 8  # A neighbour's drop-out of up to this many samples is bridged. In a longer one it is absent.
MOST_ANIMALS = 3000  # Without a network.
_FEW = 40  # Animals among whom all pairs cost less than a search for the near ones.


@dataclass(frozen=True)
class Kinematics:
    """Step t runs over the samples t, t + 1 and t + 2. States are (position or velocity, node, step)."""

    record: Record  # Its runs are parted by a long drop-out.
    radius: float | None

    @property
    def r(self) -> np.ndarray:
        """(axis, node, time)"""
        return self.record.states

    @property
    def dt(self) -> float:
        return self.record.dt

    @property
    def network(self) -> Network:
        return self.record.network

    @property
    def dimension(self) -> int:
        return len(self.r)

    @cached_property
    def accelerations(self) -> np.ndarray:
        return np.diff(self.r, 2) / self.dt**2

    @cached_property
    def bridged(self) -> np.ndarray:
        return fill_gaps(self.r, self.record.steps, longest=BRIDGED)

    def states(self, theta: float) -> np.ndarray:
        """The mean state over each step. `theta` is (1 - 1/m) / 2 for m Euler steps a sample."""
        r = self.bridged[..., :-2]
        v = np.diff(self.bridged) / self.dt
        return np.concatenate([r + 2 * theta * self.dt * v[..., :-1], v[..., :-1] + theta * np.diff(v)])

    def foreseen(self, lag: int, gain: float = 1.0) -> np.ndarray:
        """Each step's state from the samples up to t + 1 - lag, with velocities smoothed at the rate `gain`."""
        v = np.diff(self.bridged[..., :-1]) / self.dt
        # A bridge is made from a later sample, so the velocities along it are not yet known.
        seen = np.isfinite(v + self.r[..., 1:-1])
        memory = [1, gain - 1 if gain < 1 else -1e-6]
        total, count = (lfilter([1], memory, values) for values in (np.where(seen, v, 0), seen))
        v = np.where(np.isfinite(v) & (count > 0), total / np.maximum(count, 1e-300), np.nan)
        latest = np.where(seen, self.bridged[..., 1:-1], self.bridged[..., :-2] + self.dt * v)
        return shifted(np.concatenate([latest + (lag - 1) * self.dt * v, v]), lag)

    def followed(self, reach: int) -> np.ndarray:
        """(node, step): whether the step was recorded, and the animal's track goes back `reach` steps before it."""
        breaks = np.isnan(self.bridged[0, :, :-2]).cumsum(1)
        unbroken = breaks == shifted(breaks - np.isnan(self.bridged[0, :, :-2]), reach)
        return unbroken & np.isfinite(self.accelerations[0])

    def steadiest(self, length: int) -> np.ndarray:
        """(axis, node, time): the last of the stretches of that length with the fewest drop-outs."""
        length = min(length, self.r.shape[2])
        missing = np.convolve(np.isnan(self.r[0]).sum(0), np.ones(length), "valid")
        start = len(missing) - 1 - missing[::-1].argmin()
        return self.r[..., start : start + length]

    def neighbours(self, states: np.ndarray) -> Network:
        """A network that holds every pair that interacts at any of these states."""
        size = self.network.size
        if self.radius is None or size <= _FEW:
            return self.network
        codes = [np.zeros(0, int)]
        for r in states[: self.dimension].T:
            present = np.flatnonzero(np.isfinite(r).all(1))
            first, second = present[KDTree(r[present]).query_pairs(self.radius, output_type="ndarray")].T
            codes += [first * size + second, second * size + first]
        ends = np.divmod(np.unique(np.concatenate(codes)), size)
        near = sparse.csr_array((np.ones(len(ends[0])), ends), shape=(size, size))
        return Network({DEFAULT_LAYER: sparse.csr_array(self.network.layers[DEFAULT_LAYER].multiply(near))}, size)

    @cached_property
    def visited(self) -> tuple[np.ndarray, np.ndarray]:
        """Samples of the speeds, and of the distances between neighbours."""
        rng = np.random.default_rng(0)
        states = self.states(0.5)
        steps = np.flatnonzero(np.isfinite(states[-1]).any(0))
        states = states[..., rng.permutation(steps)[: max(10, 20_000 // self.network.size)]]
        speeds = np.linalg.norm(states[self.dimension :], axis=0).ravel()
        return rng.permutation(speeds[speeds > 0])[:4000], rng.permutation(self._distances(states[..., :400]))[:4000]

    @cached_property
    def farthest(self) -> float:
        """About the largest distance between neighbours. However rare, it pulls hard on a fit."""
        extents = np.nan_to_num(np.fmax.reduce(self.r, 1) - np.fmin.reduce(self.r, 1)).sum(0)
        return float(np.append(self._distances(self.r[..., np.argsort(-extents)[:10]]), self.visited[1]).max(initial=0))

    def _distances(self, states: np.ndarray) -> np.ndarray:
        distances = [np.zeros(0)]
        for r in states[: self.dimension].transpose(2, 0, 1):
            target, source = self.neighbours(r[..., None]).layers[DEFAULT_LAYER].nonzero()
            few = np.random.default_rng(len(distances)).permutation(len(target))[:2000]
            distances.append(np.linalg.norm(r[:, source[few]] - r[:, target[few]], axis=0))
        rho = np.concatenate(distances)
        return rho[(rho > 0) & (rho < (self.radius or np.inf))]


def shifted(values: np.ndarray, steps: int) -> np.ndarray:
    """As they were that many steps before; NaN where there was no such step."""
    out = np.full(values.shape, np.nan)
    out[..., steps:] = values[..., : max(0, values.shape[-1] - steps)]
    return out


def positions(series: Series, network: Network | None = None) -> Record:
    """On an even grid, as one run."""
    if len(series.variables) > 3:
        raise ValueError(
            f"a flock is given by its positions alone, (time, animal, axis) with up to 3 axes, but the series has "
            f"shape {series.runs[0].shape}"
        )
    record = even_record(series, BRIDGED + 1, network)
    record = replace(record, inputs=(), clamped=None, states=record.states[: len(series.variables)])
    r = np.insert(record.states, np.repeat(record.ends[:-1], BRIDGED + 1).astype(int), np.nan, axis=2)
    r[:, np.isnan(r).any(0)] = np.nan
    return replace(record, states=r, steps=np.full(r.shape[2] - 1, series.dt or record.dt))


def kinematics_of(series: Series, network: object, radius: float | None) -> Kinematics:
    if network is None and series.size > MOST_ANIMALS:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, animal, axis), and the limit is "
            f"{MOST_ANIMALS:,} animals unless a network says who sees whom"
        )
    given = as_network(1 - np.eye(series.size) if network is None else network, series.nodes)
    if given.size != series.size or len(given.layers) > 1:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, animal, axis), so the network must be one "
            f"layer of shape {(series.size, series.size)}, not {len(given.layers)} of {(given.size, given.size)}"
        )
    (matrix,) = given.layers.values()
    return Kinematics(positions(series, Network({DEFAULT_LAYER: matrix}, given.size, given.nodes)), radius)
