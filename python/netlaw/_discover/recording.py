"""Takes Records out of a series, which may be a file far larger than memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._discover.record import Record, as_record
from netlaw._network import Network
from netlaw._series import Series

_STRETCHES = 5
_PAUSE = 10  # Usual steps.
_MOST_NODES = 4000  # Of a larger network, terms are chosen on some nodes and their sources.
_FEWEST_TARGETS = 100


@dataclass(frozen=True)
class Stretch:
    """Consecutive samples, as views of the series."""

    runs: list[list[np.ndarray]]  # By run: the states (time, node, variable), then each input (time, node).
    steps: np.ndarray

    def part(self, start: int, stop: int) -> "Stretch":
        """The steps from `start` up to `stop`, with the samples at both ends of each."""
        stop, runs = min(stop, len(self.steps)), []
        for k in range(*(np.searchsorted(self._starts, [start, stop], "right") - [1, 0])):
            span = slice(max(0, start - self._starts[k]), stop + 1 - self._starts[k])
            runs.append([array[span] for array in self.runs[k]])
        return Stretch(runs, self.steps[start:stop])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(run[0]) for run in self.runs)])

    def states(self, nodes: Any = slice(None)) -> np.ndarray:
        """(field, node, time)"""
        x, *inputs = self.runs[0]
        out, start = np.empty((x.shape[2] + len(inputs), x[:1, nodes].shape[1], len(self.steps) + 1)), 0
        for x, *inputs in self.runs:
            span, start = slice(start, start + len(x)), start + len(x)
            out[: x.shape[2], :, span] = x[:, nodes].T
            for row, values in zip(out[x.shape[2] :], inputs, strict=True):
                row[:, span] = values[:, nodes].T
        return out


class Recording:
    """A series' runs end to end."""

    def __init__(self, series: Series, network: Network) -> None:
        shape = series.runs[0].shape
        if network.size != series.size:
            raise ValueError(
                f"the series has shape {shape}, read as (time, node, variable), so {series.size} nodes, "
                f"but the network has shape {(network.size, network.size)}"
                + ("; the series looks transposed" if shape[0] == network.size else "")
            )
        self._series, self.network = series, network
        if sum(map(len, series.runs)) < min(series.size, 8):
            raise ValueError(
                f"the record is too short to fit: its shape is {shape}, read as (time, node, variable). "
                "Is it transposed?"
            )
        self.steps = np.concatenate([np.append(_steps(times, series.discrete), np.nan) for times in series.times])[:-1]
        runs = zip(series.runs, *series.inputs.values(), strict=True)
        self.stretch = Stretch([[np.asarray(array) for array in run] for run in runs], self.steps).part

    @property
    def node_steps(self) -> int:
        return len(self.steps) * self.network.size

    @cached_property
    def whole(self) -> Record:
        return self._record([self.stretch(0, len(self.steps))], self.network)

    def excerpt(self, most: int) -> Record:
        """At most about that many node-steps, in a few stretches spread over the record."""
        stretches = self._spread(most, self.network.size)
        return self.whole if len(stretches) == 1 else self._record(stretches, self.network)

    def sample(self, most: int) -> Record:
        """An excerpt; of a large network, at some nodes only, followed by their sources."""
        size = self.network.size
        if size <= _MOST_NODES or self.node_steps <= most:
            return self.excerpt(most)
        targets: list[int] = []
        sources, budget = set(), max(_MOST_NODES, most // len(self.steps) // 3)
        for node in np.random.default_rng(0).permutation(size)[: 4 * budget].tolist():
            ends = np.concatenate(
                [m.indices[m.indptr[node] : m.indptr[node + 1]] for m in self.network.layers.values()]
            )
            if len(ends) <= budget // 10 or len(targets) < 10:
                targets.append(node)
                sources.update([node, *ends.tolist()])
            if len(sources) >= budget * (1 if len(targets) >= _FEWEST_TARGETS else 3):
                break
        nodes = np.array([*sorted(targets), *sorted(sources - set(targets))])
        layers = {name: sparse.csr_array(m[nodes[: len(targets)]][:, nodes]) for name, m in self.network.layers.items()}
        for matrix in layers.values():
            matrix.resize(len(nodes), len(nodes))
        names = [self.network.nodes[k] if self.network.nodes else str(k) for k in nodes]
        return self._record(self._spread(most, len(nodes)), Network(layers, len(nodes), names), nodes, len(targets))

    def _spread(self, most: int, size: int) -> list[Stretch]:
        length, width = len(self.steps), max(8, most // size // _STRETCHES)
        if width * _STRETCHES >= length:
            return [self.stretch(0, length)]
        return [self.stretch(start, start + width) for start in np.linspace(0, length - width, _STRETCHES).astype(int)]

    def _record(
        self, stretches: list[Stretch], network: Network, nodes: Any = slice(None), fitted: int | None = None
    ) -> Record:
        steps = np.concatenate([np.append(stretch.steps, np.nan) for stretch in stretches])[:-1]
        states, series = Stretch([run for s in stretches for run in s.runs], steps).states(nodes), self._series
        return as_record(
            Record(series.variables, tuple(series.inputs), states, steps, series.discrete, network, fitted=fitted)
        )


def _steps(times: np.ndarray, discrete: bool) -> np.ndarray:
    """NaN for a map's skipped rows, and for a pause in a flow's record."""
    steps = np.diff(times)
    skipped = steps > (1.5 if discrete else _PAUSE) * (np.quantile(steps, 0.5, method="lower") if len(steps) else 0)
    return np.where(skipped, np.nan, 1.0 if discrete else steps)
