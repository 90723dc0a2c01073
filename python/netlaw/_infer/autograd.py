"""Sums over links as differentiable torch functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from netlaw import _core

type Summation = Callable[[torch.Tensor], torch.Tensor]


def by_target(starts: np.ndarray, weights: np.ndarray, device: str | torch.device) -> Summation:
    """From a row of values for each link to their weighted sums. Target i has the links from starts[i] on."""
    links = torch.arange(len(weights), device=device)
    offsets = torch.tensor(starts[:-1], dtype=torch.int64, device=device)
    factors = torch.tensor(weights, device=device)

    def summed(values: torch.Tensor) -> torch.Tensor:
        # Not index_add, whose order of additions on a GPU differs from call to call.
        return torch.nn.functional.embedding_bag(
            links, values, offsets, mode="sum", per_sample_weights=factors.to(values.dtype)
        )

    return summed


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
