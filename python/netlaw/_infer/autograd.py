"""The core's edge aggregation as a differentiable torch function."""

from typing import Any

import torch

from netlaw import _core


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
