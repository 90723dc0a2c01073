"""LaGNA for flocks: a network for each kernel and one for the noise, on the paper's combined loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from netlaw._discover.flock.moments import Design
from netlaw._discover.networks import NOISE_FLOOR, Perceptron
from netlaw._infer.autograd import Summation
from netlaw._infer.training import check_device, incoming, minimise, plain_torch, torch_settings
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._model.second_order import ARGUMENTS

_WIDTH = 16
_LINKS = 4096  # In a batch.


@dataclass(frozen=True)
class KernelNetworks:
    """The trained networks. Each takes (log u - centre) / spread, and its output is times a scale."""

    weights: Mapping[str, Mapping[str, np.ndarray]]
    scales: Mapping[str, tuple[float, float, float]]

    def kernel(self, name: str, u: np.ndarray) -> np.ndarray:
        """Propulsion at these speeds, or cohesion or alignment at these distances."""
        with plain_torch(), torch.random.fork_rng(devices=[]), torch.no_grad():
            network = Perceptron(1, _WIDTH, 1).float()
            network.load_state_dict({key: torch.from_numpy(value) for key, value in self.weights[name].items()})
            return _kernel(network, self.scales[name], torch.tensor(u, dtype=torch.float32)[..., None])[..., 0].numpy()

    def plain(self) -> dict[str, Mapping]:
        return {"weights": self.weights, "scales": self.scales}

    @property
    def curves(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        return {name: partial(self.kernel, name) for name in self.scales}


def _kernel(network: nn.Module, scales: tuple[float, float, float], u: torch.Tensor) -> torch.Tensor:
    centre, spread, size = scales
    return size * network(((u.clamp(min=1e-30).log() - centre) / spread).clamp(-5, 5))


def train(design: Design, seed: int, device: str, report: Callable[[float], None]) -> KernelNetworks:
    """On the states foreseen from the past, whose errors are not those of the accelerations."""
    check_device(device)
    motion = design.motion
    count = design.motion.dimension
    rng = np.random.default_rng(seed)
    matrix = motion.network.layers[DEFAULT_LAYER]
    (time, node) = np.nonzero(design.fitted.T)
    size = float(np.sqrt(np.nanmean(motion.accelerations**2)))
    targets = design.spectrum.whitened(np.nan_to_num(motion.accelerations) * design.fitted)
    targets = (targets * np.poly(design.spectrum.roots).real.sum() / size).T[time, node]
    own = design.instrument_states.T
    seen = design.seen_instrument_states.T
    speed = float(np.median(motion.visited[0]))

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(device)

    def batch(rows: np.ndarray) -> tuple:
        def near(owner: np.ndarray, source: np.ndarray) -> np.ndarray:
            return seen[time[rows][owner], source] - seen[time[rows], node[rows]][owner]

        def kept(owner: np.ndarray, source: np.ndarray) -> np.ndarray:
            return np.sum(near(owner, source)[:, :count] ** 2, 1) < (motion.radius or np.inf) ** 2

        summed, owner, source = incoming(matrix, node[rows], 1.0, device, kept)
        return tensor(own[time[rows], node[rows], count:]), summed, tensor(near(owner, source)), tensor(targets[rows])

    rows = rng.permutation(len(node))[: int(np.clip(_LINKS * motion.network.size / max(matrix.nnz, 1), 32, 512))]
    _, summed, between, _ = batch(rows)
    totals = summed(between).square().mean(0).cpu().numpy()
    units = {"propulsion": speed, "cohesion": totals[:count].mean() ** 0.5, "alignment": totals[count:].mean() ** 0.5}
    scales = {}
    for name in ARGUMENTS:
        logs = np.log(motion.visited[name != "propulsion"])
        if len(logs) and units[name]:
            scales[name] = float(logs.mean()), float(logs.std() + 1e-9), float(0.3 / units[name])
    step = motion.dt * size / speed  # A unit of acceleration, as a share of the speed that it adds in a step.

    with torch_settings(seed, design.threads):
        nets = nn.ModuleDict({name: Perceptron(1, _WIDTH, 1) for name in scales} | {"noise": Perceptron(2, _WIDTH, 1)})
        nets.to(device, torch.float32)

        def loss(v: torch.Tensor, summed: Summation, between: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
            rho = between[:, :count].norm(dim=1, keepdim=True)
            speeds = v.norm(dim=1, keepdim=True)
            force = _kernel(nets["propulsion"], scales["propulsion"], speeds) * v
            parts = zip(("cohesion", "alignment"), between.split(count, 1), strict=True)
            if pulls := [_kernel(nets[name], scales[name], rho) * part for name, part in parts if name in scales]:
                force = force + summed(sum(pulls[1:], pulls[0]))
            amplitude = nets["noise"](torch.stack([v.abs(), speeds.expand_as(v)], -1) / speed)[..., 0] + 1
            variance = amplitude**2 + NOISE_FLOOR**2
            squares = (a - force) ** 2
            # Over one step, the errors of velocity and of position are multiples of the acceleration's.
            errors = squares * (1 + step**2 + step**2 / 4)
            return ((squares / variance + variance.log()) / 2 + 0.1 * errors).mean()

        fitted, held_out = np.split(np.arange(len(node)), [len(node) * 9 // 10])
        check = batch(rng.permutation(held_out)[: 20 * len(rows)])
        minimise(nets, lambda: loss(*batch(rng.choice(fitted, len(rows)))), lambda: loss(*check), 16, report)
    weights = {name: {key: t.cpu().numpy() for key, t in net.state_dict().items()} for name, net in nets.items()}
    return KernelNetworks(weights, {name: (c, s, factor * size) for name, (c, s, factor) in scales.items()})
