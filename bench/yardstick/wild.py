"""Systems as they occur, seen through instruments as they are: every system crossed with every sensor.

The dynamics are continuous (many small steps between samples). Nothing here is fitted by a setting of
its own: a method gets the samples, the step and, for laws, the network.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sympy
from scipy.signal import lfilter

from yardstick.problems import Array, Formulas

Range = tuple[float, float]


@dataclass(frozen=True)
class System:
    """dx = own dt + noise dW. In `own`, I stands for the sum over links of A_ij * coupling."""

    own: Formulas
    coupling: str
    noise: Formulas
    start: Range
    dt: float
    by_node: dict[str, Range] = field(default_factory=dict)
    signed: bool = False
    positive: bool = False  # Reflected at zero.


@dataclass(frozen=True)
class Draw:
    """One network of a system, with its nodes' constants."""

    system: System
    A: Array
    drift: Callable[[Array], Array]  # Of states (..., node, variable).
    noise: Callable[[Array], Array]


def draw(system: System, n: int, rng: np.random.Generator, degree: float = 3) -> Draw:
    A = (rng.random((n, n)) < rng.uniform(0.4, 1.6, (n, 1)) * degree / n) * rng.uniform(0.6, 1.4, (n, n))
    A *= (1 - np.eye(n)) * (np.where(rng.random(n) < 0.35, -1, 1) if system.signed else 1)
    constants = {name: rng.uniform(*span, n) for name, span in system.by_node.items()}
    here, there = [*system.own], [f"{v}_j" for v in system.own]
    symbols = {name: sympy.Symbol(name) for name in [*here, *there, *constants, "I"]}

    def compiled(texts: list[str], names: list[str]) -> Callable:
        return sympy.lambdify([symbols[s] for s in names], [sympy.sympify(t, symbols) for t in texts], cse=True)

    own, link = compiled([*system.own.values()], [*here, *constants, "I"]), compiled([system.coupling], here + there)
    amplitude, (i, j) = compiled([system.noise[v] for v in here], here), np.nonzero(A)
    to_target = (i[:, None] == np.arange(n)) * A[i, j][:, None]

    def stacked(parts: list, like: Array) -> Array:
        out = np.empty(like.shape)
        for k, part in enumerate(parts):
            out[..., k] = part
        return out

    def drift(x: Array) -> Array:
        s = [x[..., k] for k in range(len(here))]
        total = link(*(v[..., i] for v in s), *(v[..., j] for v in s))[0] @ to_target
        return stacked(own(*s, *constants.values(), total), x)

    return Draw(system, A, drift, lambda x: stacked(amplitude(*(x[..., k] for k in range(len(here)))), x))


def run(d: Draw, runs: int, samples: int, rng: np.random.Generator, noise: float = 1, substeps: int = 5) -> Array:
    """(run, time, node, variable), by Heun's rule for the drift and Euler's for the Itô noise."""
    x, h = rng.uniform(*d.system.start, (runs, len(d.A), len(d.system.own))), d.system.dt / substeps
    out = []
    for _ in range(samples):
        out.append(x)
        for _ in range(substeps):
            rate, kick = d.drift(x), noise * h**0.5 * d.noise(x) * rng.standard_normal(x.shape)
            ahead = x + h * rate + kick
            x = x + h / 2 * (rate + d.drift(abs(ahead) if d.system.positive else ahead)) + kick
            x = abs(x) if d.system.positive else x
    if not np.isfinite(x).all():
        raise FloatingPointError("this draw diverged; take another seed")
    return np.stack(out, 1)


# Sensors take and give (run, time, node, ...).


def _spread(x: Array) -> Array:
    return x.std((0, 1))


def _lagging(x: Array, keep: float) -> Array:
    return lfilter([1 - keep], [1, -keep], x - x[:, :1], axis=1) + x[:, :1]


def white(x: Array, rng: np.random.Generator, share: float = 0.05) -> Array:
    return x + share * _spread(x) * rng.standard_normal(x.shape)


def coloured(x: Array, rng: np.random.Generator) -> Array:
    """Errors of 5% that persist for a few samples."""
    return x + 0.05 * _spread(x) * lfilter([0.6], [1, -0.8], rng.standard_normal(x.shape), axis=1)


def sluggish(x: Array, rng: np.random.Generator) -> Array:
    """A sensor that follows with a time constant of about three samples, as a dye or an analogue filter does."""
    return white(_lagging(x, 0.7), rng, 0.01)


def cheap(x: Array, rng: np.random.Generator) -> Array:
    """Eight bits, and one sample in 500 is a glitch."""
    step = 8 * _spread(x) / 256
    return step * np.round((x + 5 * _spread(x) * rng.standard_normal(x.shape) * (rng.random(x.shape) < 0.002)) / step)


def slow(x: Array, rng: np.random.Generator) -> Array:
    """Each frame is the mean of eight samples, as a camera's is."""
    frames = x.shape[1] // 8
    return white(x[:, : 8 * frames].reshape(len(x), frames, 8, *x.shape[2:]).mean(2), rng, 0.01)


def crosstalk(x: Array, rng: np.random.Generator) -> Array:
    """Each channel picks up 15% of the two beside it."""
    return white(x + 0.15 * (np.roll(x, 1, 2) + np.roll(x, -1, 2)), rng, 0.02)


def wandering(x: Array, rng: np.random.Generator) -> Array:
    """Each baseline wanders, and all share one more wandering signal with gains of their own."""
    walks = np.cumsum(rng.standard_normal((*x.shape[:2], x.shape[2] + 1, *x.shape[3:])), 1) / x.shape[1] ** 0.5
    return white(x + _spread(x) * (walks[:, :, 1:] + 2 * rng.uniform(0.3, 1, x.shape[2:]) * walks[:, :, :1]), rng, 0.02)


def counted(x: Array, rng: np.random.Generator) -> Array:
    """Poisson counts of about 200 a sample."""
    return rng.poisson(200 * np.exp(0.5 * np.clip((x - x.mean((0, 1))) / _spread(x), -4, 4))).astype(float)


LAW_SENSORS = {"clean": lambda x, rng: x, "white": white, "coloured": coloured, "sluggish": sluggish, "cheap": cheap}
WIRING_SENSORS = LAW_SENSORS | {"slow": slow, "crosstalk": crosstalk, "wandering": wandering, "counted": counted}

SYSTEMS = {
    # Sums of simple terms, with nodes alike.
    "duffing": System(
        {"x": "y", "y": "x - x**3 - 0.3*y + I"}, "0.15*(x_j - x)", {"x": "0.05", "y": "0.5"}, (-1.5, 1.5), 0.05
    ),
    "glycolysis": System(
        {"x": "-x + 0.08*y + x**2*y + I", "y": "0.6 - 0.08*y - x**2*y"},
        "0.1*(x_j - x)",
        {"x": "0.06*x", "y": "0.06*y"},
        (0.3, 2),
        0.08,
        positive=True,
    ),
    "contagion": System(
        {"x": "0.1 - 0.9*x + I"}, "0.4*(1 - x)*x_j", {"x": "0.25*sqrt(x)"}, (0.05, 0.9), 0.08, positive=True
    ),
    # Nodes that differ.
    "hopf": System(
        {"x": "(a - x**2 - y**2)*x - w*y + I", "y": "(a - x**2 - y**2)*y + w*x"},
        "0.15*(x_j - x)",
        {"x": "0.25", "y": "0.25"},
        (-1, 1),
        0.06,
        {"a": (0.2, 1), "w": (1, 2.5)},
    ),
    "species": System(
        {"x": "r*x - s*x**2 + I"},
        "-0.1*x*x_j",
        {"x": "0.3*x"},
        (0.2, 2),
        0.08,
        {"r": (0.8, 1.8), "s": (0.6, 1.4)},
        True,
        True,
    ),
    "grid": System(
        {"w": "p - d*w + I", "x": "w"},
        "0.4*sin(x_j - x)",
        {"w": "0.6", "x": "0.02"},
        (-2, 2),
        0.06,
        {"p": (-1, 1), "d": (0.3, 1)},
    ),
    # Terms that no fixed list holds.
    "holling": System(
        {"x": "x - 0.4*x**2 - 1.3*x*y/(0.7 + x) + I", "y": "0.8*x*y/(0.7 + x) - 0.4*y"},
        "0.1*(x_j - x)",
        {"x": "0.12*x", "y": "0.12*y"},
        (0.3, 2),
        0.12,
        positive=True,
    ),
    "mutualism": System(
        {"x": "0.4 - 0.3*x**2 + I"}, "0.6*x*x_j/(1 + 0.9*x + 0.4*x_j)", {"x": "0.4*x"}, (0.2, 3), 0.08, positive=True
    ),
    # A response to the summed input.
    "rates": System({"x": "-x + 2/(1 + exp(-2*(I - 0.4)))"}, "0.6*x_j", {"x": "0.6"}, (-1, 2), 0.08, signed=True),
}


@dataclass(frozen=True)
class LawCase:
    x: Array  # (run, time, node, variable), as the sensor gives it
    truth: Draw
    probes: Array  # (probe, node, variable): states that the nodes visited, but not together
    bound: float  # The law counts as recovered if its error is below this.

    def error(self, drift: Array) -> float:
        """Of a found drift at the probes: the RMS error over the true drift's spread, for the worst variable."""
        true = self.truth.drift(self.probes)
        return float(np.nan_to_num(np.sqrt(((drift - true) ** 2).mean((0, 1))) / true.std((0, 1)), nan=np.inf).max())


def law_case(system: System, sensor: str, seed: int, n: int = 20) -> LawCase:
    """10 runs of 1,000 samples. The sensor "noiseless" has no noise in the dynamics either: 50 runs of 100."""
    rng = np.random.default_rng(seed)
    truth = draw(system, n, rng)
    x = run(truth, 50, 100, rng, 0) if sensor == "noiseless" else run(truth, 10, 1000, rng)
    flat = x.reshape(-1, *x.shape[2:])
    probes = flat[rng.integers(len(flat), size=(200, n)), np.arange(n)]
    slack = 0.01 if sensor in ("clean", "noiseless") else 0.02
    bound = slack + (0 if sensor == "noiseless" else 2 * _limit(truth, probes, len(flat) * system.dt))
    return LawCase(LAW_SENSORS.get(sensor, LAW_SENSORS["clean"])(x, rng), truth, probes, bound)


def _limit(truth: Draw, probes: Array, duration: float) -> float:
    """About the error of an efficient fit that is told the form: five shared constants, and those by node."""
    system, n = truth.system, len(truth.A)
    unknowns = np.array([5 + n * len({*re.findall(r"\w+", f)} & {*system.by_node}) for f in system.own.values()])
    variance = unknowns * (truth.noise(probes) ** 2).mean((0, 1)) / (n * duration)
    return float((np.sqrt(variance) / truth.drift(probes).std((0, 1))).max())


def wiring_case(system: System, sensor: str, seed: int, n: int = 30, linked: bool = True) -> tuple[Array, float, Array]:
    """The first variable (run, time, node) in 4 runs of 4,000 samples, its step, and the network."""
    rng = np.random.default_rng(seed)
    truth = draw(system, n, rng, 3 * linked)
    x = WIRING_SENSORS[sensor](run(truth, 4, 4000, rng, substeps=3)[..., 0], rng)
    return x, system.dt * (4000 // x.shape[1]), truth.A
