"""The neural form of LaGNA's equation for tau: a network of the link's weight for each kind's g."""

import numpy as np
import torch

from netlaw._discover.networks import Perceptron
from netlaw._discover.spread.paper import link_weights
from netlaw._discover.spread.study import Study
from netlaw._infer.training import minimise, plain_torch, torch_settings


def trained_reach(study: Study, shared: bool, seed: int, threads: int) -> np.ndarray:
    """(kind, target, source): the networks' values, trained with T and the coefficients on the squared error."""
    own, *weights = link_weights(study).values()
    logs = [np.log(w + (w == 0)) for w in weights]
    standard = [
        (u - u[w > 0].mean()) / (u[w > 0].std() + 1e-9) if w.any() else u for u, w in zip(logs, weights, strict=True)
    ]
    inputs, linked = (torch.tensor(np.array(a), dtype=torch.float32) for a in (standard, np.array(weights) > 0))
    seeded = torch.tensor(np.flatnonzero(study.seeds))
    means = study.means
    x0 = torch.tensor(study.seeds / study.seeds.max(), dtype=torch.float32)
    known = torch.tensor(np.isfinite(means))
    y = torch.tensor(means / np.sqrt(np.nanmean(means**2)), dtype=torch.float32)[known]
    with torch_settings(seed, threads):
        networks = torch.nn.ModuleList(Perceptron(1, 16, 1) for _ in weights).float()
        numbers = torch.nn.ParameterList(
            [
                torch.full((len(weights) + 1, 1 if shared else len(own)), 0.1),
                torch.tensor(study.times / study.times[-1]).float(),
            ]
        )

        def reach(sources: torch.Tensor) -> torch.Tensor:
            values = [g(u[:, sources, None])[..., 0] for g, u in zip(networks, inputs, strict=True)]
            return torch.nn.functional.softplus(torch.stack(values)) * linked[..., sources]

        def loss() -> torch.Tensor:
            level = (numbers[0] * torch.cat([x0[None], reach(seeded) @ x0[seeded]])).sum(0)
            return (torch.outer(numbers[1], level)[known] - y).square().mean()

        minimise(torch.nn.ModuleList([networks, numbers]), loss, loss, 8, lambda _: None)
        with plain_torch(), torch.no_grad():
            return np.concatenate([own[None], reach(torch.arange(len(own))).numpy()])
