"""The likelihood of a record under a state model, from a Gaussian filter for each node in the core."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from netlaw import _core
from netlaw._infer.record import Record
from netlaw._infer.scoring import Parameters, Scores
from netlaw._infer.state_model import (
    EULER,
    FINENESS,
    SENSOR_FIELDS,
    VARIANCES,
    StateModel,
    lower_triangle,
    moment_program,
    sensor_name,
)
from netlaw._infer.trace import Trace
from netlaw._model.network import Network

_PACK = 8  # Lanes in one copy of the network.
_GROUPS = 8
_PARTS = 16
_LEAST_PART = 4  # Nodes.
_HELD_PRODUCTS = 1 << 24
_VAGUE = 30  # A state that is not known yet has this many times the mean square of a step.
_WIDEST = 4  # Times the record's variance.
_NEAREST_ZERO = 3e-4  # Of a step. Nearer to zero, a ratio may bend within the state's own doubt.
_SHORTEST_STRETCH = 1000


@dataclass(frozen=True)
class Filter:
    """A record, made ready for the core.

    Args:
        bounds: The range of variables, where a law states it.
        restarts: Whether a long run may be filtered in stretches, to share it among threads.
    """

    record: Record
    threads: int
    bounds: Mapping[str, tuple[float, float]] | None = None
    restarts: bool = True

    def without(self, glitches: np.ndarray) -> Filter:
        return replace(self, record=self.record.without(glitches)) if glitches.any() else self

    def scores(self, model: StateModel, parameters: Parameters, by_node: bool = False, traced: bool = False) -> Scores:
        """With derivatives by the free parameters, from differences between lanes. Nodes are summed unless needed."""
        names = tuple(name for name, parameter in parameters.items() if parameter.free)
        changes = {}
        for name in names:
            parameter = parameters[name]
            size = 1e-5 * parameter.scale + 1e-7 * np.abs(parameter.value).max()
            changes[name] = size if np.all(parameter.value + size <= parameter.high) else -size
        by_node = by_node or any(parameters[name].by_node for name in names)
        products, totals, course = self._run(
            model, parameters, changes, by_node, len(model.variables) if traced else -1
        )
        lower = np.tril(products.sum(0) if by_node else products.sum((0, 1))[None])
        order = [*range(1, len(names) + 1), 0]
        sizes = np.array([*changes.values(), 1])
        with np.errstate(all="ignore"):
            parts = (lower + np.tril(lower, -1).swapaxes(2, 3))[..., order, :][..., order] / sizes / sizes[:, None]
        steering = [k for k, name in enumerate(names) if parameters[name].steers]
        parts[:, 1, steering] = parts[:, 1, :, steering] = 0
        trace = Trace.of(self._measured, course) if traced else None
        scores = Scores(names, parts, float(totals[..., 0].sum()), int(totals[..., 1].sum()), trace)
        return scores.with_priors(parameters) if any(parameters[name].precision for name in names) else scores

    def trace(self, model: StateModel, parameters: Parameters, moments: bool = False) -> Trace:
        """With the variables' means or, if `moments`, with all states, their covariances and transition matrices."""
        size = len(model.states(self.record.variables))
        traced = size + size * (size + 1) // 2 + size**2 if moments else len(model.variables)
        course = self._run(model, parameters, {}, traced=traced, transitions=moments)[2]
        return Trace.of(self._measured, course)

    @cached_property
    def stretches(self) -> np.ndarray:
        """(stretch, 2): the first sample of each, and the one after its last."""
        total = self.record.states.shape[2]
        longest = max(_SHORTEST_STRETCH, total // _GROUPS) if self.restarts else total
        ends = [
            np.linspace(run.start, run.stop, max(1, (run.stop - run.start) // longest) + 1).astype(np.int64)
            for run in self.record.runs
        ]
        return np.concatenate([np.stack([edges[:-1], edges[1:]], 1) for edges in ends])

    def _run(
        self,
        model: StateModel,
        parameters: Parameters,
        changes: Mapping[str, float],
        by_node: bool = False,
        traced: int = -1,
        transitions: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        record = self.record
        measured = record.variables
        copies = len(changes) // _PACK + 1
        program = moment_program(model, measured, record.inputs, record.discrete, transitions)
        lanes = self._lanes(model, parameters, changes, copies * _PACK)
        fields = {name: _in_copies(value, copies, record.size) for name, value in lanes.items()}
        channels = []
        for k, name in enumerate(measured):
            sensed = [len(model.variables) + k if model.response == kind else -1 for kind in ("lagging", "coloured")]
            first = program.given.index(sensor_name(SENSOR_FIELDS[0], name))
            channels.append((model.variables.index(name), sensed[0], sensed[1], first))
        starts, shifts = self._starts(model, lanes, copies * _PACK, transitions)
        # Threads share groups of stretches, or else parts of the nodes. Each of those has its own products.
        affordable = _HELD_PRODUCTS // (2 * (copies * _PACK) ** 2)
        groups = max(1, min(affordable // record.size**by_node, _GROUPS, len(self.stretches)))
        parts = 1 if groups > 1 else max(1, min(affordable, _PARTS, record.size // _LEAST_PART))
        return _core.filter(
            program.core,
            *program.bind(self._copied(copies), fields),
            channels,
            len(model.variables),
            program.given.index(EULER),
            model.euler,
            self._limits(model)[None],
            np.concatenate([self._samples, self._midpoints]) if model.is_pinned else self._samples,
            record.free[None].astype(float),
            np.array([[record.clock, np.append(record.steps, np.nan)]]),
            self.stretches,
            starts,
            shifts,
            groups,
            parts,
            by_node,
            traced,
            self.threads,
        )

    def _lanes(
        self, model: StateModel, parameters: Parameters, changes: Mapping[str, float], count: int
    ) -> dict[str, Any]:
        """Each field that the program needs, as a number or (lane, node or 1)."""
        measured = self.record.variables
        lanes: dict[str, Any] = {sensor_name(field, name): 0.0 for name in measured for field in SENSOR_FIELDS}
        lanes |= {EULER: 0.0, FINENESS: 1.0} | {sensor_name("per_widest", name): 0.0 for name in model.variables}
        for name, variance, square in zip(measured, self._variances, self.record.step_squares, strict=True):
            widest = len(measured) * (_WIDEST * variance + 2 * _VAGUE * square)
            lanes[sensor_name("per_widest", name)] = 1 / widest
        lanes |= {name: parameter.value for name, parameter in parameters.items()}
        for lane, (name, change) in enumerate(changes.items(), 1):
            lanes[name] = lanes[name] + change * (np.arange(count) == lane)[:, None]
        for name in measured:
            instant = lanes.get(sensor_name("instant", name), 0.0)
            lanes[sensor_name("prompt", name)] = instant * (1 - lanes[sensor_name("keep", name)])
            scale = lanes.get(sensor_name("scale", name), 1.0)
            lanes |= {sensor_name(field, name): scale * lanes[sensor_name(field, name)] for field in VARIANCES}
        return lanes

    def _starts(
        self, model: StateModel, lanes: Mapping[str, Any], count: int, transitions: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The moments (stretch, node, moment) before any sample, and what each lane adds to them (1, lane, moment)."""
        record = self.record
        size = len(model.states(record.variables))
        variance_of = [size + lower_triangle(size).index((k, k)) for k in range(size)]
        moments = variance_of[-1] + 1
        starts = np.zeros((len(self.stretches), record.size, moments + size**2 * transitions))
        shifts = np.zeros((1, count, starts.shape[2]))
        starts[..., moments:] = np.eye(size).ravel() if transitions else 0

        def from_parameter(moment: int, field: str, name: str) -> None:
            values = np.broadcast_to(lanes[sensor_name(field, name)], (count, record.size))
            starts[..., moment] = values[0]
            shifts[0, :, moment] = values[:, 0] - values[0, 0]

        for k, name in enumerate(model.variables):
            if name not in record.variables:
                from_parameter(k, "start", name)
                from_parameter(variance_of[k], "doubt", name)
        for channel, name in enumerate(record.variables):
            k = model.variables.index(name)
            sensed = len(model.variables) + channel
            starts[..., k] = record.filled[channel][:, self.stretches[:, 0]].T
            starts[..., variance_of[k]] = _VAGUE * self.record.step_squares[channel]
            if model.response == "coloured":
                from_parameter(variance_of[sensed], "coloured", name)
            if model.response == "lagging":
                starts[..., sensed] = (1 - np.ravel(lanes[sensor_name("prompt", name)])[0]) * starts[..., k]
                starts[..., variance_of[sensed]] = starts[..., variance_of[k]]
        return starts, shifts

    def _limits(self, model: StateModel) -> np.ndarray:
        """(3, state): the lowest and highest mean at which formulas are evaluated, and a vague variance."""
        states = model.states(self.record.variables)
        limits = np.tile([[-np.inf], [np.inf], [1.0]], len(states))
        for name, (low, high), square in zip(
            self.record.variables, self._ranges, self.record.step_squares, strict=True
        ):
            margin = (high - low) / 2
            lowest = max(low - margin, low / 2, _NEAREST_ZERO * square**0.5) if low >= 0 else low - margin
            limits[:, states.index(name)] = lowest, high + margin, _VAGUE * square
        for name, (low, high) in (self.bounds or {}).items():
            limits[:2, states.index(name)] = np.clip(limits[:2, states.index(name)], low, high)
        return limits

    @property
    def _measured(self) -> np.ndarray:
        return self.record.states[: len(self.record.variables)]

    @cached_property
    def _samples(self) -> np.ndarray:
        return np.concatenate([self._measured, self.record.filled[len(self._measured) :]])

    @cached_property
    def _midpoints(self) -> np.ndarray:
        """Of the measured variables, over the step that follows each sample."""
        x = self.record.filled[: len(self.record.variables)]
        return np.concatenate([(x[..., :-1] + x[..., 1:]) / 2, x[..., -1:]], 2)

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        return [(values.min(), values.max()) for values in self.record.filled[: len(self.record.variables)]]

    @cached_property
    def _variances(self) -> np.ndarray:
        return self.record.filled[: len(self.record.variables)].var((1, 2))

    @cached_property
    def _networks(self) -> dict[int, Network]:
        return {1: self.record.network}

    def _copied(self, copies: int) -> Network:
        if copies not in self._networks:
            network = self.record.network
            layers = {name: sparse.block_diag([matrix] * copies, "csr") for name, matrix in network.layers.items()}
            self._networks[copies] = Network(layers, copies * network.size, as_is=True)
        return self._networks[copies]


def _in_copies(value: Any, copies: int, size: int) -> Any:
    """From (lane, node) to (lane within a pack, node of all the copies). A number stays as it is."""
    if not np.ndim(value):
        return value
    by_copy = np.broadcast_to(value, (copies * _PACK, size)).reshape(copies, _PACK, size)
    return by_copy.swapaxes(0, 1).reshape(_PACK, copies * size)
