"""The plain parts of a discovery."""

from typing import Any, NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A fitted number. `part` is "own", "noise", "variance", "covariance" or a layer's name."""

    variable: str
    part: str
    term: str
    value: float
    error: float


class Link(NamedTuple):
    source: Any
    target: Any
    layer: str
    weight: float


class Sample(NamedTuple):
    """Rows are steps of nodes, drawn at random."""

    states: np.ndarray  # (row, field)
    residuals: np.ndarray  # (row, variable): of the drift, held out
    steps: np.ndarray  # (row,)
    sources: np.ndarray  # (layer, row, field): the state at the source of one of the node's links
    weights: np.ndarray  # (layer, row): that link's; 0 if the node has none
    opening: np.ndarray  # (time, node, field): the record's first steps


class Curve(NamedTuple):
    """A kernel at evenly spaced quantiles of the speeds or distances visited."""

    argument: np.ndarray
    value: np.ndarray
    error: np.ndarray
