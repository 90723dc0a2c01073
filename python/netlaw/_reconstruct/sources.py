"""The settings of the default estimator, and the columns that every target shares under them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from netlaw._infer.record import Record
from netlaw._reconstruct.drive import Drive
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.own import filters, whitening
from netlaw._reconstruct.windows import by_node, delayed, spread
from netlaw._runtime.threads import parallel_map

SHARP_WINDOW = 6  # Up to this, each lag of a source is a column; beyond, a few smooth averages are.
_FILTERS = 4
_CHUNK = 1 << 18  # Numbers in the windows that are held at once.
_MODELLED = 20_000  # Rows of a node from which the columns' whitening is found.
_MULTIPLIED = 256  # Nodes in one product.


@dataclass(frozen=True)
class Settings:
    window: int = 1  # How many past samples of a node predict its next one.
    pieces: int = 1  # Local linear models in a node's own dynamics.
    knots: int = 0  # Of a curve for each own lag, beside those.
    source_order: int = 1  # The degree of the coupling functions.
    late_lags: tuple[int, ...] = ()  # Further lags of the sources, for links that act with a delay.
    course: tuple[float, ...] | None = None  # One mix of a source's columns that serves every link.
    drive: Drive | None = None  # What all nodes share, if that is taken out.
    nuisances: Nuisances | None = None  # Measured inputs, if there are any.

    @property
    def reach(self) -> int:
        return max([self.window, *(lag + 1 for lag in self.late_lags)])


@dataclass(frozen=True)
class SourceModel:
    """Turns windows (node, variable, lag, row) into columns (node, column, row), alike for all nodes."""

    smoothing: np.ndarray  # (filter, lag)
    order: int
    low: np.ndarray  # (node, variable)
    high: np.ndarray
    mixing: np.ndarray  # Whitens the columns, as lags of a smooth signal differ very little.
    root: np.ndarray  # The triangular root of the raw columns' covariance; the linear ones are first.

    def raw(self, windows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        parts = [self.smoothing @ windows[:, :, : self.smoothing.shape[1]]]
        if self.order > 1:
            low = self.low[nodes, :, None, None]
            high = self.high[nodes, :, None, None]
            recent = windows[:, :, : min(2, self.smoothing.shape[1])]
            u = np.clip((2 * recent - low - high) / np.maximum(high - low, 1e-300), -1, 1)
            parts += list(np.moveaxis(chebyshev.chebvander(u, self.order)[..., 2:], -1, 0))
        return np.concatenate([part.reshape(len(windows), -1, windows.shape[3]) for part in parts], 1)

    def columns(self, windows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return self.mixing @ self.raw(windows, nodes)


class Sources:
    """Every node's columns as a source, at the rows that have a whole window and a next sample."""

    def __init__(self, record: Record, settings: Settings, judged: np.ndarray, threads: int) -> None:
        self._threads = threads
        self.record = record
        self.settings = settings
        self._judged = judged
        self.clamped = np.broadcast_to(False if record.clamped is None else record.clamped, record.states.shape[1:])
        self._lags = [-1, *range(settings.reach)]
        held = by_node(self.record.held)
        self.rows = delayed(self.record, held[0, 0], [-1, settings.reach - 1])[1]
        smoothing = filters(settings.window, _FILTERS if settings.window > SHARP_WINDOW else SHARP_WINDOW)
        late = np.eye(settings.reach)[[lag for lag in settings.late_lags if lag >= settings.window]]
        self._smoothing = np.vstack([np.pad(smoothing, ((0, 0), (0, settings.reach - settings.window))), late])

    @cached_property
    def model(self) -> SourceModel:
        held = by_node(self.record.held)
        model = SourceModel(self._smoothing, self.settings.source_order, held.min(2), held.max(2), np.eye(0), np.eye(0))
        few = spread(np.flatnonzero(self._judged), 8)
        stride = len(self.rows) // _MODELLED + 1
        raw = np.concatenate([model.raw(self._windows(held[[k]])[:, :, 1:, ::stride], np.array([k])) for k in few])
        raw = np.hstack(list(raw - raw.mean(2, keepdims=True)))
        mixing = whitening(raw)
        if self.settings.course is not None:
            mixing = np.array([self.settings.course]) @ mixing
        return replace(model, mixing=mixing, root=np.linalg.qr(raw.T / np.sqrt(raw.shape[1])).R)

    @property
    def width(self) -> int:
        return len(self.model.mixing)

    @cached_property
    def columns(self) -> np.ndarray:
        """(node, column, row), in single precision, which is ample once they are whitened."""
        held = by_node(self.record.held)
        size = self.record.size
        out = np.empty((size, len(self.model.mixing), len(self.rows)), np.float32)

        def fill(nodes: np.ndarray) -> None:
            out[nodes] = self.model.columns(self._windows(held[nodes])[:, :, 1:], nodes)

        parts = min(size, math.ceil(size * self.settings.reach * held[0].size / _CHUNK))
        list(parallel_map(fill, np.array_split(np.arange(size), parts), self._threads))
        return out

    def products(self, residuals: np.ndarray, threads: int) -> np.ndarray:
        """(target, column, node): every source's products with these rows."""
        sizes = np.abs(residuals).max(1, keepdims=True) + 1e-300
        unit = (residuals / sizes).astype(np.float32)
        out = np.empty((len(residuals), self.width, self.record.size))

        def fill(first: int) -> None:
            part = self.columns[first : first + _MULTIPLIED]
            products = unit @ part.reshape(-1, part.shape[2]).T * sizes
            out[..., first : first + _MULTIPLIED] = products.reshape(len(unit), len(part), -1).mT

        list(parallel_map(fill, range(0, len(self.columns), _MULTIPLIED), threads))
        return out

    def products_of(self, nodes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """(column, node): these sources' products with one row."""
        size = np.abs(residuals).max() + 1e-300
        columns = self.columns[nodes].reshape(-1, len(residuals))
        return (columns @ (residuals / size).astype(np.float32)).reshape(len(nodes), -1).T * size

    def release(self) -> None:
        """Frees the largest arrays, which are made again if they are needed."""
        for name in ("columns", "innovations"):
            vars(self).pop(name, None)

    def own(self, node: int) -> np.ndarray:
        """(variable, lag, row): the next sample, then the window, with gaps as NaN."""
        return self._windows(by_node(self.record.states)[node])[:, : self.settings.window + 1]

    def common(self, node: int) -> np.ndarray:
        """(column, row): the measured inputs, and what the other nodes share."""
        drive = self.settings.drive
        nuisances = self.settings.nuisances
        columns = nuisances.columns(node, self.rows) if nuisances else np.empty((0, len(self.rows)))
        if drive is not None:
            starts = np.append(0, self.record.ends)[np.searchsorted(self.record.ends, self.rows, "right")]
            columns = np.vstack([columns, drive.columns(node, self.rows, starts, self.settings.window)])
        if not np.ptp(columns, axis=1).any():
            return columns[:0]
        columns -= columns.mean(1, keepdims=True)
        return whitening(columns) @ columns

    @cached_property
    def innovations(self) -> np.ndarray:
        """(node, time): what a linear model of its own past misses of each node's first variable."""
        out = np.zeros_like(by_node(self.record.held)[:, 0], np.float32)
        lags = list(range(min(5, max(2, int(self.record.typical_run) // 4))))

        def fill(nodes: np.ndarray) -> None:
            z, rows = delayed(self.record, by_node(self.record.held)[nodes, 0], lags)
            z -= z.mean(2, keepdims=True)
            gram = z @ z.mT
            left = z[:, 0] - (gram[:, :1, 1:] @ np.linalg.pinv(gram[:, 1:, 1:], hermitian=True) @ z[:, 1:])[:, 0]
            out[nodes[:, None], rows] = left / (left.std(1, keepdims=True) + 1e-300)

        judged = np.flatnonzero(self._judged)
        parts = min(len(judged), math.ceil(len(judged) * len(lags) * out.shape[1] / _CHUNK))
        list(parallel_map(fill, np.array_split(judged, parts), self._threads))
        return out

    def _windows(self, values: np.ndarray) -> np.ndarray:
        return delayed(self.record, values, self._lags)[0]
