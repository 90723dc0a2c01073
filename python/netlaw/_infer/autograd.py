"""Sums over links as differentiable torch functions: the core's on a CPU, and torch's own on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from netlaw import _core

type Summation = Callable[[torch.Tensor], torch.Tensor]


def by_target(starts: np.ndarray, weights: np.ndarray, device: str | torch.device) -> Summation:
    """From a row of values for each link to their weighted sums. Target i has the links from starts[i] on."""
    if torch.device(device).type != "cuda":
        graph = _core.Graph(starts, np.arange(len(weights)), weights, len(weights))
        return lambda values: Aggregate.apply(values, graph, False, 1)
    offsets = torch.tensor(starts, dtype=torch.int64, device=device)
    factors = torch.tensor(weights[:, None], device=device)
    # index_add would add in another order each time, and the same seed would give other networks.
    return lambda values: torch.segment_reduce(values * factors.to(values.dtype), "sum", offsets=offsets, unsafe=True)


class Aggregate(torch.autograd.Function):
    """A @ values, or A.T @ values. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, graph: _core.Graph, transpose: bool, threads: int) -> torch.Tensor:
        ctx.reverse = graph, not transpose, threads
        sums = graph.apply(values.detach().cpu().contiguous().numpy(), transpose, threads)
        return torch.from_numpy(sums).to(values.device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return Aggregate.apply(gradient, *ctx.reverse), None, None, None
