"""A wiring's fitted model, in a form that does not depend on the estimator: stages of sparse maps.

Values start as 1 and the latest samples of every node. Each stage appends a function of a sparse matrix times
the values so far, and the last stage gives the next sample. Linear models, local ones, products of sources
and log-linear rates are all of this form.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.polynomial import legendre
from scipy import sparse
from scipy.signal import lfilter

from netlaw._engine.program import values_of
from netlaw._model.formula import as_formula
from netlaw._model.series import as_series
from netlaw._runtime.checks import one_of, whole_number

type Plain = Mapping[str, Any]
type Block = tuple[np.ndarray, Any]  # A dense matrix, and the numbers of the values that its columns stand for.
STANDARDISED, RANGED = sympy.symbols("u w")  # A source's value at unit variance, and with its range as [-1, 1].
_REMEMBERED = 5  # Times a baseline's memory.
_FLOOR = -60  # Of exponents: smaller powers would make denormal products, which are slow.
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "exp": np.exp,
    "sin": np.sin,
    "clip": lambda u: np.clip(u, -1, 1),
    "bell": lambda u: np.exp(np.maximum(-(u**2), _FLOOR)),
}


def baseline_of(x: np.ndarray, memory: int) -> np.ndarray:
    """(..., time + 1): the exponential mean of the samples before each. It starts at the mean of the first few."""
    start = x[..., :memory].mean(-1, keepdims=True)
    later = lfilter([1 / memory], [1, 1 / memory - 1], x - start)
    return start + np.concatenate([np.zeros(start.shape), later], -1)


class Units(NamedTuple):
    """(node, variable): a sample is its centre plus its scale times the standardised value."""

    centres: np.ndarray
    scales: np.ndarray


class Stage(NamedTuple):
    function: str
    matrix: sparse.csr_array
    groups: np.ndarray | None = None  # For "softmax", the first row of each group.

    def __call__(self, values: np.ndarray) -> np.ndarray:
        matrix = self.matrix
        if self.function == "monomials":
            return np.multiply.reduceat(values[matrix.indices] ** matrix.data, matrix.indptr[:-1])
        u = matrix @ values
        if self.groups is None:
            return _FUNCTIONS[self.function](u)
        sizes = np.diff(self.groups, append=len(u))
        shares = np.exp(np.maximum(u - np.maximum.reduceat(u, self.groups).repeat(sizes), _FLOOR))
        return shares / np.add.reduceat(shares, self.groups).repeat(sizes)


class Stages:
    """Builds stages. `samples[node, variable, lag]` is that sample's number among the values."""

    def __init__(self, units: Units, window: int) -> None:
        self.samples = 1 + np.arange(units.centres.size * window).reshape(*units.centres.shape, window)
        self.built: list[Stage] = []
        self._size = 1 + self.samples.size

    def add(self, function: str, blocks: Sequence[Block]) -> list[np.ndarray]:
        """Appends the blocks' rows as one stage, and returns the numbers of each block's new values."""
        starts = np.cumsum([0, *(len(matrix) for matrix, _ in blocks)])
        numbers = [np.arange(start, stop) for start, stop in pairwise(self._size + starts)]
        if not starts[-1]:
            return numbers
        if function == "monomials":  # A row without factors is the value 1.
            blocks = [(np.column_stack([~powers.any(1), powers]), np.append(0, of)) for powers, of in blocks]
        data = np.concatenate([matrix.ravel() for matrix, _ in blocks], dtype=float)
        columns = np.concatenate([np.tile(np.asarray(of, np.int32), len(matrix)) for matrix, of in blocks])
        widths = np.repeat([matrix.shape[1] for matrix, _ in blocks], np.diff(starts))
        rows = np.append(0, widths.cumsum()).astype(np.int32)
        matrix = sparse.csr_array((data, columns, rows), shape=(starts[-1], self._size))
        matrix.eliminate_zeros()
        self.built.append(Stage(function, matrix, np.unique(starts)[:-1] if function == "softmax" else None))
        self._size += matrix.shape[0]
        return numbers

    def ranged(self, function: str, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The function of these values, with each one's range from `low` to `high` taken as [-1, 1]."""
        width = np.maximum(high - low, 1e-300)
        offsets, slopes, values = np.broadcast_arrays(-(low + high) / width, 2 / width * (high > low), values)
        lines = zip(offsets.flat, slopes.flat, values.flat, strict=True)
        blocks = [(np.array([[offset, slope]]), [0, value]) for offset, slope, value in lines]
        return np.reshape(self.add(function, blocks), values.shape)

    def polynomials(self, values: np.ndarray, polynomials: Sequence[sympy.Expr]) -> np.ndarray:
        """(..., polynomial): those polynomials in RANGED, at each of the values."""
        by_power = [sympy.Poly(polynomial, RANGED).all_coeffs()[::-1] for polynomial in polynomials]
        count = max(map(len, by_power))
        matrix = np.array([row + [0] * (count - len(row)) for row in by_power], float)
        powers = self.add("monomials", [(np.arange(count)[:, None], [value]) for value in values.flat])
        return np.reshape(self.add("identity", [(matrix, of) for of in powers]), (*values.shape, -1))


@dataclass(frozen=True)
class Predictor:
    """docs/saved.md defines each field."""

    centres: np.ndarray
    scales: np.ndarray
    window: int
    trend_degree: int | None
    stages: Sequence[Stage]
    low: np.ndarray
    high: np.ndarray
    basis: Sequence[sympy.Expr]
    links: np.ndarray
    coefficients: np.ndarray
    baseline: int | None = None
    unmixing: np.ndarray | None = None

    def coupling(self, source: int, target: int, values: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero((self.links[:, 0] == target) & (self.links[:, 1] == source))
        if not len(rows):
            return np.zeros(values.shape)
        place = source, self.links[rows[0], 2]
        u = np.append(0, (values - self.centres[place]) / self.scales[place])
        w = (2 * u - self.low[place] - self.high[place]) / max(self.high[place] - self.low[place], 1e-300)
        effect = self.coefficients[rows[0]] @ [values_of(f, STANDARDISED, RANGED)(u, w) for f in self.basis]
        return (effect[1:] - effect[0]).reshape(values.shape)

    def forecast(self, series: Any, steps: int) -> np.ndarray:
        past, level = self._start(as_series(series).runs[-1])
        following = []
        for _ in range(whole_number("steps", steps, 1)):
            values = np.append(1, past)
            for stage in self.stages:
                values = np.append(values, stage(values))
            sample = values[-self.centres.size :].reshape(self.centres.shape)
            past = np.concatenate([sample[..., None], past[..., :-1]], 2)
            nodes = sample + level
            channels = nodes if self.unmixing is None else np.linalg.solve(self.unmixing, nodes)
            following.append(channels * self.scales + self.centres)
            level = level + sample / self.baseline if self.baseline else level
        return np.array(following)[..., 0] if past.shape[1] == 1 else np.array(following)

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"stages": [stage._asdict() for stage in self.stages], "basis": list(map(str, self.basis))}

    @classmethod
    def from_plain(cls, fields: Plain) -> Predictor:
        stages = [Stage(**stage) for stage in fields["stages"]]
        for stage in stages:
            one_of("a stage's function", stage.function, [*_FUNCTIONS, "monomials", "softmax"])
        basis = [as_formula(text, "a basis function") for text in fields["basis"]]
        return cls(**{**fields, "stages": stages, "basis": basis})

    def _start(self, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The window (node, variable, lag) less its trend, and the level at which the run leaves that trend."""
        length = self.window if self.trend_degree is None else max(len(run), self.window)
        length = max(length, min(len(run), _REMEMBERED * (self.baseline or 0)))
        has_gaps = bool(np.isnan(run[-length:]).any())
        if run.shape[1:] != self.centres.shape or len(run) < length or has_gaps:
            raise ValueError(
                f"a forecast starts from the last {length} samples, without gaps, of a series (time, node, variable) = "
                f"(any, {len(self.centres)}, {self.centres.shape[1]}), but this one has shape {run.shape}"
                + (" and gaps" if has_gaps else "")
            )
        x = ((run[-length:] - self.centres) / self.scales).transpose(1, 2, 0)
        x = x if self.unmixing is None else np.tensordot(self.unmixing, x, 1)
        if self.baseline:
            levels = baseline_of(x, self.baseline)
            return (x - levels[..., :-1])[..., ::-1][..., : self.window], levels[..., -1]
        trend = np.zeros(x.shape)
        if self.trend_degree is not None:
            basis = np.linalg.qr(legendre.legvander(np.linspace(-1, 1, length), self.trend_degree))[0]
            trend = x @ basis @ basis.T
        return (x - trend)[..., ::-1][..., : self.window], trend[..., -1]
