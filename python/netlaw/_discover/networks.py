"""LaGNA's three networks: f for a node's own drift, g for the coupling and phi for the noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy
import torch
from torch import nn

from netlaw._discover.library import Library
from netlaw._engine.program import on_pairs
from netlaw._infer.record import Record
from netlaw._infer.training import plain_torch
from netlaw._model.formula import exact, read_back, sum_j
from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._runtime.checks import real_array

_COMPARED = 400_000  # Steps of nodes and of links.
NOISE_FLOOR = 0.04  # Of a step's deviation. It keeps the likelihood finite where the noise vanishes.


class Perceptron(nn.Module):
    """A linear readout of the inputs and of two hidden layers' output."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.width = width
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.readout = nn.Linear(inputs + width, outputs)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, self.hidden(x)], -1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.readout(self.features(x))


class Modules(nn.Module):
    """The networks, on standardised inputs and targets. Phases enter by their sine and cosine."""

    def __init__(
        self, centres: np.ndarray, scales: np.ndarray, phases: np.ndarray, variables: int, layers: int
    ) -> None:
        super().__init__()
        self.centres = centres
        self.scales = scales
        self.phases = phases
        self.variables = variables
        inputs = len(centres) + int(phases.sum())
        self.f = Perceptron(inputs, 64, variables)
        self.g = nn.ModuleList(Perceptron(2 * inputs, 32, variables) for _ in range(layers))
        self.phi = Perceptron(inputs, 32, variables * variables)
        with torch.no_grad():
            for part in (*self.perceptrons(), self.phi):
                part.readout.weight.mul_(0.1)
                part.readout.bias.zero_()
            self.phi.readout.bias.view(variables, variables).fill_diagonal_(1.0)

    def perceptrons(self) -> list[Perceptron]:
        """f, then each layer's g."""
        return [self.f, *(g for g in self.g if isinstance(g, Perceptron))]

    def encode(self, states: np.ndarray) -> torch.Tensor:
        """From (..., field)."""
        standard = np.where(self.phases, np.sin(states), (states - self.centres) / self.scales)
        inputs = np.concatenate([standard, np.cos(states[..., self.phases])], -1)
        return torch.from_numpy(inputs.astype(np.float32)).to(self.f.readout.weight.device)

    def root(self, x: torch.Tensor) -> torch.Tensor:
        """(..., variable, variable): the lower triangular root of the noise's covariance."""
        raw = self.phi(x).unflatten(-1, (self.variables, self.variables))
        return raw.tril(-1) + torch.diag_embed((raw.diagonal(0, -2, -1) ** 2 + NOISE_FLOOR**2).sqrt())


@dataclass(frozen=True)
class TrainedNetworks:
    """The trained networks, in the record's units. States are (..., variable), followed by any inputs.

    Attributes:
        misfit: For own, each layer and noise, the RMS difference between the formula and the
            network on the record, relative to the network's RMS.
        gain: The log-likelihood that they gain over the formulas, for a step of a variable that was held out.
    """

    modules: Modules
    layers: tuple[str, ...]
    drift_centres: np.ndarray
    drift_scales: np.ndarray
    noise_scales: np.ndarray
    strengths: np.ndarray  # Each layer's mean absolute in-strength, by which its sums are divided.
    misfit: dict[str, float] = field(default_factory=dict)
    # For a layer whose nodes all have one in-strength: that, the fields, and the formulas that settle what is own.
    conventions: dict[str, tuple[float, tuple[str, ...], list[sympy.Expr]]] = field(default_factory=dict)
    gain: float | None = None

    def own(self, x: Any) -> np.ndarray:
        """f(x_i)"""
        x = self._states(x)
        drift = self._run(self.modules.f, x) * self.drift_scales + self.drift_centres
        return drift + sum(strength * self._of_target(layer, x) for layer, (strength, *_) in self.conventions.items())

    def coupling(self, x: Any, source: Any, layer: str | None = None) -> np.ndarray:
        """g(x_i, x_j), in the first layer unless one is named."""
        layer = self.layers[0] if layer is None and self.layers else layer
        if layer not in self.layers:
            raise ValueError(f"there is no layer {layer!r}; the layers are {list(self.layers)}")
        x, source = np.broadcast_arrays(self._states(x), self._states(source))
        return self._message(layer, x, source) - (self._of_target(layer, x) if layer in self.conventions else 0)

    def noise(self, x: Any) -> np.ndarray:
        """Each variable's amplitude: the root of the diagonal of phi phi^T."""
        return np.linalg.norm(self.noise_matrix(x), axis=-1)

    def noise_matrix(self, x: Any) -> np.ndarray:
        """phi(x_i), as (..., variable, source)."""
        return self._run(self.modules.root, self._states(x)) * self.noise_scales[:, None]

    def beside(self, law: Law, library: Library, steps: Record) -> TrainedNetworks:
        """With the formulas' convention for regular layers, and compared with the formulas on the record's `steps`."""
        record = library.record
        numbers = {sympy.Symbol(name): sympy.Float(np.mean(value)) for name, value in law.parameters.items()}
        own = [formula.xreplace(numbers) for formula in law.own.values()]
        couplings = {
            layer: [law.coupling.get(layer, {}).get(v, sympy.S.Zero).xreplace(numbers) for v in law.variables]
            for layer in self.layers
        }
        conventions = {
            layer: (float(record.network.in_strength(k)[0]), record.fields, couplings[layer])
            for k, layer in enumerate(self.layers)
            if library.is_regular(k)
        }
        settled = replace(self, conventions=conventions)
        x, source = library.ends()
        variances = [sympy.Add(*(entry**2 for entry in row)) for row in law.noise_matrix]
        pairs = {}
        # A response to a sum over links has no own part and no coupling to compare.
        if not any(formula.has(sum_j) for formula in own):
            pairs = {"own": (settled.own(x), library.table(own))}
            pairs |= {name: (settled.coupling(x, source, name), library.table(g)) for name, g in couplings.items()}
        pairs["noise"] = settled.noise(x), np.sqrt(library.table(variances))
        misfit = {part: float(np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-300)) for part, (a, b) in pairs.items()}
        return replace(settled, misfit=misfit, gain=self._gain(law, steps))

    def drift(self, x: np.ndarray, network: Network) -> np.ndarray:
        """Of states (..., node, field)."""
        drift = self._run(self.modules.f, x) * self.drift_scales + self.drift_centres
        for layer in self.layers:
            links = network.layers[layer].tocoo()
            messages = self._message(layer, x[..., links.row, :], x[..., links.col, :]) * links.data[:, None]
            np.add.at(np.moveaxis(drift, -2, 0), links.row, np.moveaxis(messages, -2, 0))
        return drift

    def stepped(self, x: np.ndarray, network: Network, dt: float | None, rng: np.random.Generator) -> np.ndarray:
        """The variables one step of the record later. A map has no `dt`."""
        roots = self.noise_matrix(x)
        kicks = np.einsum("...ab,...b->...a", roots, rng.standard_normal(roots.shape[:-1]))
        if dt is None:
            return self.drift(x, network) + kicks
        return x[..., : kicks.shape[-1]] + dt * self.drift(x, network) + dt**0.5 * kicks

    def _gain(self, law: Law, record: Record) -> float | None:
        """On the last tenth of the time."""
        if record.fitted:
            return None
        length = len(record.steps)
        links = record.network.link_count
        times = np.arange(length * 9 // 10, length)[:: 1 + length // 10 * (record.size + links) // _COMPARED]
        x = record.filled.T[times]
        targets = record.targets.T[times]
        count = len(law.variables)
        inputs = {name: x[..., count + k] for k, name in enumerate(record.inputs)}
        formulas = law.drift(x[..., :count], record.network if law.layers else None, inputs=inputs)
        squares = [np.nanmean((targets - drift) ** 2, (0, 1)) for drift in (formulas, self.drift(x, record.network))]
        return float(np.mean(np.log((squares[0] + 1e-300) / (squares[1] + 1e-300))) / 2)

    def plain(self) -> dict[str, Any]:
        modules = self.modules
        weights = {name: tensor.cpu().numpy() for name, tensor in modules.state_dict().items()}
        conventions = {
            layer: {"strength": strength, "fields": fields, "formulas": [exact(formula) for formula in formulas]}
            for layer, (strength, fields, formulas) in self.conventions.items()
        }
        inputs = {"centres": modules.centres, "scales": modules.scales, "phases": modules.phases}
        return vars(self) | inputs | {"weights": weights, "conventions": conventions}

    @classmethod
    def from_plain(cls, content: Mapping[str, Any]) -> TrainedNetworks:
        layers = tuple(content["layers"])
        inputs = [content[name] for name in ("centres", "scales", "phases")]
        outputs = [content[name] for name in ("drift_centres", "drift_scales", "noise_scales", "strengths")]
        with plain_torch(), torch.random.fork_rng(devices=[]):
            modules = Modules(inputs[0], inputs[1], inputs[2], len(outputs[0]), len(layers)).float()
        modules.load_state_dict({name: torch.from_numpy(values) for name, values in content["weights"].items()})
        conventions = {
            layer: (entry["strength"], tuple(entry["fields"]), [read_back(text) for text in entry["formulas"]])
            for layer, entry in content["conventions"].items()
        }
        return cls(
            modules,
            layers,
            outputs[0],
            outputs[1],
            outputs[2],
            outputs[3],
            content["misfit"],
            conventions,
            content["gain"],
        )

    def _states(self, x: Any) -> np.ndarray:
        x = real_array("a state", x)
        if x.shape[-1:] != self.modules.centres.shape:
            raise ValueError(f"states must be (..., {len(self.modules.centres)}), but their shape is {x.shape}")
        return x

    def _run(self, network: Any, *states: np.ndarray) -> np.ndarray:
        with plain_torch(), torch.no_grad():
            return network(torch.cat([self.modules.encode(x) for x in states], -1)).cpu().numpy().astype(float)

    def _message(self, layer: str, x: np.ndarray, source: np.ndarray) -> np.ndarray:
        k = self.layers.index(layer)
        return self._run(self.modules.g[k], x, source) * self.drift_scales / self.strengths[k]

    def _of_target(self, layer: str, x: np.ndarray) -> np.ndarray:
        """What the network's coupling has beyond the formula's, with the source at the mean state."""
        source = np.broadcast_to(self.modules.centres, x.shape)
        _, fields, formulas = self.conventions[layer]
        return self._message(layer, x, source) - on_pairs(formulas, fields, x, source)
