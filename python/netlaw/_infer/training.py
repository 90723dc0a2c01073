"""What the neural methods share: torch's settings, a batch's links, and descent with early stopping."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from threading import RLock
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.optim.adam import adam

from netlaw._infer.autograd import Summation, by_target

_STEPS_PER_CHECK = 200
_RATES = (1e-2, 3e-3, 1e-3, 2e-4)  # Each is used until the held-out loss stops improving.
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
_SETTINGS = RLock()


@contextmanager
def plain_torch() -> Iterator[None]:
    """Outside of the caller's inference mode and mixed precision."""
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def torch_settings(seed: int, threads: int) -> Iterator[None]:
    """Leaves torch's thread count and random state as the caller had them. They are global, so callers take turns."""
    with _SETTINGS:
        before = torch.get_num_threads()
        torch.set_num_threads(min(threads, 4))
        try:
            with torch.random.fork_rng(devices=[]), plain_torch(), torch.enable_grad():
                torch.default_generator.manual_seed(seed)
                yield
        finally:
            torch.set_num_threads(before)


def check_device(device: str) -> None:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"torch cannot use device={device!r} here: {error}") from None


def incoming(
    matrix: sparse.csr_array,
    nodes: np.ndarray,
    scale: float,
    device: str,
    kept: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[Summation, np.ndarray, np.ndarray]:
    """The sum over these nodes' links, and each link's place among the nodes and its source. `kept` picks by those."""
    counts = matrix.indptr[nodes + 1] - matrix.indptr[nodes]
    owner = np.repeat(np.arange(len(nodes)), counts)
    link = np.arange(len(owner)) + (matrix.indptr[nodes] - counts.cumsum() + counts)[owner]
    if kept is not None:
        chosen = kept(owner, matrix.indices[link])
        owner = owner[chosen]
        link = link[chosen]
    starts = np.searchsorted(owner, np.arange(len(nodes) + 1))
    return by_target(starts, matrix.data[link] * scale, device), owner, matrix.indices[link]


class Descent:
    """Adam with clipped gradients. The parameters become views of one vector, as small tensors cost by their number."""

    def __init__(self, modules: torch.nn.Module) -> None:
        self._parameters = list(modules.parameters())
        self._values = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self._values, self._parameters)
        self._moments = [[torch.zeros_like(self._values)] for _ in range(2)]
        self._steps = [self._values.new_zeros(())]

    def step(self, loss: torch.Tensor, rate: float) -> None:
        slopes = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([slope.reshape(-1) for slope in slopes])
        gradient /= gradient.norm().clamp(min=1)
        adam([self._values], [gradient], self._moments[0], self._moments[1], [], self._steps, lr=rate, **_ADAM)


def minimise(
    modules: torch.nn.Module,
    batch_loss: Callable[[], torch.Tensor],
    held_out_loss: Callable[[], torch.Tensor],
    checks: int,
    report: Callable[[float], None],
) -> None:
    """Leaves the modules as they were at the least held-out loss, over at most so many checks."""
    descent = Descent(modules)
    best = np.inf
    state = deepcopy(modules.state_dict())
    stage = 0
    stalls = 0
    for turn in range(checks):
        stage = max(stage, turn * len(_RATES) // checks)
        for _ in range(_STEPS_PER_CHECK):
            descent.step(batch_loss(), _RATES[stage])
        with torch.no_grad():
            loss = float(held_out_loss())
        stalls = 0 if loss < best - 1e-3 else stalls + 1
        if loss < best:
            best = loss
            state = deepcopy(modules.state_dict())
        if stalls == 3:
            stage = stage + 1
            stalls = 0
        if stage == len(_RATES):
            break
        report(0.8 * turn / checks)
    modules.load_state_dict(state)
