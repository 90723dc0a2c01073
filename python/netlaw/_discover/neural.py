"""LaGNA: trains the three networks on the likelihood of each next state, then ranks terms on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from netlaw._discover.design import FOLDS
from netlaw._discover.library import Library
from netlaw._discover.networks import Modules, Perceptron, TrainedNetworks
from netlaw._discover.terms import Term
from netlaw._infer.autograd import Summation
from netlaw._infer.lasso import rank_columns
from netlaw._infer.record import Record
from netlaw._infer.selection import Selection, term_costs
from netlaw._infer.training import check_device, incoming, minimise, torch_settings

BATCH = 512
_MOST_CHECKS = 40
_SOLVED = 400_000  # Node-steps on which the readouts are solved.
# A network's output is smooth, so its many samples say as much about a formula as this few would.
_EFFECTIVE_SAMPLES = 60


@dataclass(frozen=True)
class _Batch:
    x: torch.Tensor
    targets: torch.Tensor
    root_steps: torch.Tensor  # Relative to the typical step.
    links: list[tuple[Summation, torch.Tensor]]  # By layer: the sum over links, and their ends' inputs.


class Samples:
    """The complete steps of a record, standardised. A batch costs the same on any size of network."""

    def __init__(self, record: Record, modules: Modules, device: str) -> None:
        self._record = record
        self._device = device
        self.node, self.time = np.nonzero(
            np.isfinite(record.targets).all(0) & np.isfinite(record.states[..., :-1]).all(0)
        )
        targets = record.targets[:, self.node, self.time].T
        self.centres = targets.mean(0)
        self.scales = targets.std(0) + 1e-300
        self.step = float(np.nanmedian(record.steps))
        self.strengths = np.array([abs(m).sum() / record.size or 1.0 for m in record.network.layers.values()])
        self._rows = self._tensor(
            np.column_stack([(targets - self.centres) / self.scales, (record.steps[self.time] / self.step) ** 0.5])
        )
        self._x = modules.encode(record.filled.T).flatten(0, 1).contiguous()

    def _take(self, table: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return table.index_select(0, torch.from_numpy(rows).to(self._device))

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self._device)

    def batch(self, rows: np.ndarray) -> _Batch:
        node = self.node[rows]
        start = self.time[rows] * self._record.size
        links = []
        for matrix, strength in zip(self._record.network.layers.values(), self.strengths, strict=True):
            summed, owner, source = incoming(matrix, node, 1 / strength, self._device)
            ends = np.column_stack([(start + node)[owner], start[owner] + source])
            links.append((summed, self._take(self._x, ends.ravel()).view(len(ends), 2 * self._x.shape[1])))
        values = self._take(self._rows, rows)
        return _Batch(self._take(self._x, start + node), values[:, :-1], values[:, -1:], links)


def _link_features(g: Perceptron, summed: Summation, ends: torch.Tensor) -> torch.Tensor:
    """The sums of what g's readout takes, and of 1 for its bias. As that is linear, it can follow the sum."""
    return torch.cat([summed(part) for part in (ends, g.hidden(ends), ends.new_ones(len(ends), 1))], 1)


def loss(modules: Modules, batch: _Batch) -> torch.Tensor:
    """The Gaussian negative log-likelihood of the next state."""
    drift = modules.f(batch.x)
    for g, (summed, ends) in zip(modules.perceptrons()[1:], batch.links, strict=True):
        drift = drift.addmm(_link_features(g, summed, ends), torch.cat([g.readout.weight.T, g.readout.bias[None]]))
    root = modules.root(batch.x)
    left = (batch.targets - drift) * batch.root_steps
    whitened = torch.linalg.solve_triangular(root, left[..., None], upper=False)
    return (whitened.square().sum((1, 2)) / 2 + root.diagonal(0, 1, 2).log().sum(1)).mean()


def train(record: Record, seed: int, threads: int, device: str, report: Callable[[float], None]) -> TrainedNetworks:
    check_device(device)
    rng = np.random.default_rng(seed)
    sample = record.sample
    phases = np.array([record.is_angle(name) for name in record.fields])
    with torch_settings(seed, threads):
        spreads = sample.std((1, 2))
        shape = len(record.variables), len(record.network.layers)
        modules = Modules(sample.mean((1, 2)), np.where(spreads > 0, spreads, 1), phases, *shape).to(
            device, torch.float32
        )
        samples = Samples(record, modules, device)
        order = np.argsort(samples.time, kind="stable")
        fitted, held_out = np.split(order, [len(order) * 9 // 10])
        check = samples.batch(rng.permutation(held_out)[:20_000])
        minimise(
            modules,
            lambda: loss(modules, samples.batch(rng.choice(fitted, BATCH))),
            lambda: loss(modules, check),
            _MOST_CHECKS,
            report,
        )
        _solve_readouts(modules, samples, rng.permutation(order)[:_SOLVED])
    layers = tuple(record.network.layers)
    return TrainedNetworks(
        modules.cpu(), layers, samples.centres, samples.scales, samples.scales * samples.step**0.5, samples.strengths
    )


@torch.no_grad()
def _solve_readouts(modules: Modules, samples: Samples, rows: np.ndarray) -> None:
    """Replaces the last layers of f and g by their Bayesian solution.

    Gradient steps leave noise in directions that the record barely sees, such as what g does with
    the target alone. Here each input, and each hidden layer, has a prior variance that the
    evidence sets (MacKay's rule), so the parts that the record does not need vanish.
    """
    grams: np.ndarray | float = 0.0
    for part in np.array_split(rows, math.ceil(len(rows) / 10_000)):
        batch = samples.batch(part)
        blocks = [torch.cat([modules.f.features(batch.x), batch.x.new_ones(len(part), 1)], 1)]
        for g, (summed, ends) in zip(modules.perceptrons()[1:], batch.links, strict=True):
            blocks.append(_link_features(g, summed, ends))
        features = torch.cat(blocks, 1).double()
        roots = batch.root_steps / modules.root(batch.x).norm(dim=2)
        weighted = [
            torch.cat([features, y[:, None]], 1) * root[:, None]
            for y, root in zip(batch.targets.T, roots.T, strict=True)
        ]
        grams = grams + np.array([(columns.T @ columns).cpu().numpy() for columns in weighted])

    networks = modules.perceptrons()
    groups: list[int] = []
    for network in networks:
        first = max(groups, default=-1) + 1
        inputs = network.inputs
        width = network.width
        groups += [*range(first, first + inputs), *[first + inputs] * width, first + inputs + 1]
    for v, gram in enumerate(np.asarray(grams)):
        weights = torch.from_numpy(_relevant(gram, np.array(groups), modules.f.readout.in_features + 1))
        for network, values in zip(networks, weights.split([n.readout.in_features + 1 for n in networks]), strict=True):
            network.readout.weight[v] = values[:-1]
            network.readout.bias[v] = values[-1]


def _relevant(gram: np.ndarray, groups: np.ndarray, own: int) -> np.ndarray:
    """The posterior mean. Groups after the first `own` columns are dropped unless the evidence needs them."""

    def posterior(precisions: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        for _ in range(25):
            prior = precisions[groups]
            system = gram[:-1, :-1] + np.diag(prior)
            covariance = np.linalg.inv(system)
            mean = covariance @ gram[:-1, -1]
            determined = np.bincount(groups, 1 - prior * np.diagonal(covariance))
            updated = np.clip(determined / (np.bincount(groups, mean**2) + 1e-300), 1e-3, 1e14)
            precisions = np.where((precisions < 1e14) & (determined > 1e-6), updated, 1e14)
        return mean @ gram[:-1, -1] - np.linalg.slogdet(system)[1] + np.log(prior).sum(), mean, precisions

    evidence, mean, precisions = posterior(np.ones(groups.max() + 1))
    while True:
        alive = [group for group in np.unique(groups[own:]) if precisions[group] < 1e14]
        trials = [posterior(np.where(np.arange(len(precisions)) == group, 1e14, precisions)) for group in alive]
        best = max(trials, key=lambda trial: trial[0], default=None)
        if best is None or best[0] < evidence - 12:
            return mean
        evidence, mean, precisions = best


def propose(networks: TrainedNetworks, library: Library) -> list[list[Term]]:
    """The two phases on each network's output: a LASSO ranks the terms, and they are added while they help."""
    x, source = library.ends()
    outputs: dict[int | None, np.ndarray] = {None: networks.own(x)}
    outputs |= {k: networks.coupling(x, source, layer) for k, layer in enumerate(networks.layers)}
    proposals: list[list[Term]] = [[] for _ in library.record.variables]
    for layer, output in outputs.items():
        terms = [term for term in library.terms if term.layer == layer]
        columns = library.table([term.formula for term in terms])
        usable = np.isfinite(columns).all(0) & columns.any(0)
        for v, name in enumerate(library.record.variables):
            kept = [k for k in np.flatnonzero(usable) if terms[k].only in (None, name)]
            if not kept or output[:, v].std() < 1e-6 * networks.drift_scales[v]:
                continue
            grams = np.array(
                [fold.T @ fold for fold in np.array_split(np.column_stack([columns[:, kept], output[:, v]]), FOLDS)]
            )
            costs = term_costs(np.array([terms[k].complexity for k in kept]), _EFFECTIVE_SAMPLES)
            selection = Selection(grams.sum(0), costs, _EFFECTIVE_SAMPLES, most=10)
            proposals[v] += [terms[kept[k]] for k in selection.search([selection.in_order(rank_columns(grams))])]
    return proposals
