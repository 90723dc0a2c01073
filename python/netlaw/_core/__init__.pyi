from collections.abc import Callable, Sequence

import numpy as np

type _Progress = Callable[[float], None] | None

VARIANT: str
GHOSTS_FROM: int
OPERATIONS: list[str]

class Graph:
    def __init__(self, starts: np.ndarray, sources: np.ndarray, weights: np.ndarray, nodes: int, /) -> None: ...
    def apply(self, values: np.ndarray, transpose: bool, threads: int, /) -> np.ndarray: ...

class Tape:
    def __init__(
        self, code: Sequence[Sequence[int]], inputs: int, outputs: int, temporaries: int, constants: int, /
    ) -> None: ...

class Schedule:
    def __init__(self, first_step: int, steps: int, every: int, dt: float, seed: int, first_run: int) -> None: ...

class Program:
    def __init__(
        self,
        varying: int,
        fixed: int,
        noises: int,
        derive: Tape,
        field_sums: Sequence[tuple[int, int]],
        link_sums: Sequence[tuple[int, Tape]],
        combine: Tape,
        /,
    ) -> None: ...
    def evaluate(
        self,
        layers: Sequence[Graph],
        constants: Sequence[float],
        fixed: np.ndarray,
        states: np.ndarray,
        threads: int,
        /,
    ) -> np.ndarray: ...

class Stage:
    def __init__(
        self,
        program: Program,
        layers: tuple[Graph, ...],
        constants: Sequence[float],
        fixed: np.ndarray,
        offset: float,
        recalls: Sequence[tuple[int, int, int]],
        lags: Sequence[np.ndarray | None],
        /,
    ) -> None: ...

def simulate(
    stages: Sequence[Stage],
    schedule: Schedule,
    starts: np.ndarray,
    inputs: np.ndarray,
    remembered: Sequence[int],
    past: np.ndarray,
    out: np.ndarray,
    threads: int,
    progress: _Progress,
    first_node: int = 0,
    all_nodes: int = 0,
    exchange: Callable[[np.ndarray, bool], bool] | None = None,
) -> tuple[int, int, int, int] | None: ...

class LassoOptions:
    def __init__(
        self, penalties: np.ndarray, relative: bool, intercept: bool, tolerance: float, max_sweeps: int, threads: int
    ) -> None: ...

type _Path = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]

def lasso_rows(x: np.ndarray, y: np.ndarray, weights: np.ndarray, folds: int, options: LassoOptions, /) -> _Path: ...
def lasso_moments(moments: Sequence[np.ndarray], options: LassoOptions, /) -> _Path: ...
def delay_matrix(
    x: np.ndarray, ends: Sequence[int], lags: Sequence[int], threads: int, /
) -> tuple[np.ndarray, np.ndarray]: ...
def solve_nodes(
    sources: np.ndarray,
    z: np.ndarray,
    y: np.ndarray,
    node: np.ndarray,
    exponents: np.ndarray,
    threads: int,
    progress: _Progress,
    /,
) -> tuple[np.ndarray, np.ndarray]: ...

class Groups:
    chosen: list[int]
    estimates: np.ndarray
    precision: np.ndarray
    gains: np.ndarray
    residual: float

class GroupProblem:
    def __init__(self, gram: np.ndarray, width: int, references: Sequence[int], samples: float, /) -> None: ...
    def given(self, chosen: Sequence[int], /) -> Groups: ...
    def select(self, start: Sequence[int], cost: float, /) -> Groups: ...
    def freedoms(self, chosen: Sequence[int], /) -> np.ndarray: ...

def solve_ridge(gram: np.ndarray, right: np.ndarray, /) -> np.ndarray: ...
def k_means(points: np.ndarray, count: int, rounds: int, /) -> np.ndarray: ...
def sample_weights(residuals: np.ndarray, gates: np.ndarray, fitted: np.ndarray, /) -> np.ndarray: ...
def filter(
    program: Program,
    layers: Sequence[Graph],
    constants: Sequence[float],
    fixed: np.ndarray,
    channels: Sequence[tuple[int, int, int, int]],
    variables: int,
    euler: int,
    only_euler: bool,
    limits: np.ndarray,
    record: np.ndarray,
    free: np.ndarray,
    clock: np.ndarray,
    stretches: np.ndarray,
    starts: np.ndarray,
    shifts: np.ndarray,
    groups: int,
    parts: int,
    by_node: bool,
    traced: int,
    threads: int,
    /,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def correlograms(ticks: np.ndarray, units: np.ndarray, size: int, lags: int, threads: int, /) -> np.ndarray: ...
