"""Test problems with known answers, simulated in plain NumPy, apart from the product.

A[i, j] is the weight of the link j -> i. Every function takes a seed, so a method can be
scored on draws that it was not tuned to. The graphs of the papers are read from NETLAW_DATA if it has
them; otherwise a random graph with as many nodes and links stands in for each.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("NETLAW_DATA", Path(__file__).resolve().parents[3] / "shared/data"))
Array = np.ndarray
Formulas = dict[str, str]


@dataclass
class LawProblem:
    """Full states on a known network; the task is to find own, coupling and noise."""

    x: Array  # (time, node, variable)
    dt: float
    layers: dict[str, Array]  # one matrix per kind of link
    own: Formulas
    coupling: dict[str, Formulas]  # by layer
    noise: Formulas

    @property
    def variables(self) -> list[str]:
        return list(self.own)


@dataclass
class WiringProblem:
    """One scalar per node; the task is to find A."""

    x: Array  # (run, time, node)
    dt: float | None  # None for a map
    A: Array


def _random_links(n: int, count: int) -> tuple[Array, Array]:
    """Sources and targets, without self-links."""
    rng = np.random.default_rng(0)
    return tuple(rng.permutation(np.argwhere(1 - np.eye(n)))[:count].T)


def papers_graph(name: str) -> Array:
    """LaGNA's "g20", or its weighted "rossler20"."""
    if (path := DATA / f"graphs/{name}.csv").exists():
        return np.loadtxt(path, delimiter=",")
    source, target = _random_links(20, 100)
    A = np.zeros((20, 20))
    A[target, source] = 1 if name == "g20" else np.random.default_rng(0).uniform(0, 0.1, len(source))
    return A


def cortex_links() -> tuple[Array, Array]:
    if (path := DATA / "graphs/mouse_cortex.csv").exists():
        return tuple(np.loadtxt(path, int, delimiter=",", skiprows=1).T[:2])
    return _random_links(195, 214)


def fixed_in_degree(n: int, k: int, rng: np.random.Generator, low: float, high: float) -> Array:
    A = np.zeros((n, n))
    for i in range(n):
        A[i, rng.choice(np.delete(np.arange(n), i), k, replace=False)] = rng.uniform(low, high, k)
    return A


def with_sensor_noise(x: Array, fraction: float, seed: int) -> Array:
    """Add white noise whose sd is `fraction` of each variable's sd. Axes 0 and 1 are pooled."""
    return x + fraction * x.std((0, 1)) * np.random.default_rng([seed, 1]).standard_normal(x.shape)


# Laws


def euler_maruyama(
    layers: dict[str, Array],
    own: Formulas,
    coupling: dict[str, Formulas],
    noise: Formulas,
    x0: Array,
    dt: float,
    steps: int,
    rng: np.random.Generator,
) -> LawProblem:
    import sympy

    names = list(own)
    here, there = sympy.symbols(names), sympy.symbols([f"{v}_j" for v in names])
    local = dict(zip(names, here, strict=True))

    def compiled(text: str, args: list) -> Callable:
        return sympy.lambdify(args, sympy.sympify(text, local))

    F = [compiled(own[v], here) for v in names]
    S = [compiled(noise[v], here) for v in names]
    G = [
        (names.index(v), compiled(text, here + there), *np.nonzero(layers[name]), layers[name])
        for name, terms in coupling.items()
        for v, text in terms.items()
    ]
    x = np.empty((steps, *x0.shape))
    x[0] = x0
    for t in range(steps - 1):
        s, dW = x[t].T, rng.standard_normal(x0.shape) * dt**0.5
        for c in range(len(names)):
            x[t + 1, :, c] = s[c] + F[c](*s) * dt + S[c](*s) * dW[:, c]
        for c, g, i, j, A in G:
            x[t + 1, :, c] += dt * np.bincount(i, A[i, j] * g(*s[:, i], *s[:, j]), len(x0))
    if not np.isfinite(x).all():
        raise FloatingPointError("this draw diverged; take another seed")
    return LawProblem(x, dt, layers, own, coupling, noise)


def lorenz(seed: int, gamma: float = 1.0, steps: int = 10_000, substeps: int = 1) -> LawProblem:
    """With substeps > 1 the record is coarser than the simulation, as real records are."""
    rng = np.random.default_rng(seed)
    s = gamma**-0.5
    p = euler_maruyama(
        {"links": papers_graph("g20")},
        {
            "x": f"10*y - {10 + 2 / gamma}*x",
            "y": f"28*x - x*z - {1 + 2 / gamma}*y",
            "z": f"x*y - {8 / 3 + 4 / gamma}*z",
        },
        {"links": {"x": "x_j"}},
        {"x": f"{s}*Abs(x)", "y": f"{s}*Abs(28 - z)", "z": f"{s}*Abs(y)"},
        rng.uniform(0, 1, (20, 3)),
        0.01 / substeps,
        steps * substeps,
        rng,
    )
    p.x, p.dt = p.x[::substeps], 0.01
    return p


def rossler_weighted(seed: int, steps: int = 20_000) -> LawProblem:
    rng = np.random.default_rng(seed)
    return euler_maruyama(
        {"links": papers_graph("rossler20")},
        {"x": "-y - z", "y": "x + 0.2*y", "z": "0.2 + x*z - 5.7*z"},
        {"links": {"x": "0.5*(x_j - x)"}},
        {v: f"0.1*Abs({v})" for v in "xyz"},
        rng.uniform(0, 1, (20, 3)),
        0.01,
        steps,
        rng,
    )


def hindmarsh_rose(seed: int, steps: int = 50_000) -> LawProblem:
    rng = np.random.default_rng(seed)
    A = papers_graph("g20")
    excites = np.isin(np.arange(20), [0, 1, 2, 3, 4, 8, 9, 11, 13, 15])
    gate = "/(1 + exp(-10*(x_j - 1)))"
    return euler_maruyama(
        {"excitatory": A * excites, "inhibitory": A * ~excites},
        {"x": "y - x**3 + 3*x**2 - z + 3.24", "y": "1 - 5*x**2 - y", "z": "0.02*x + 0.032 - 0.005*z"},
        {"excitatory": {"x": "(0.3 - 0.15*x)" + gate}, "inhibitory": {"x": "(-0.225 - 0.15*x)" + gate}},
        {v: f"0.1*Abs({v})" for v in "xyz"},
        rng.uniform(0, 1, (20, 3)),
        0.01,
        steps,
        rng,
    )


# Wirings


def record(f: Callable[[Array], Array], state: Array, dt: float, samples: int, substeps: int) -> Array:
    """RK4 from state (variable, run, node); returns every variable as (variable, run, time, node)."""
    out, h = [], dt / substeps
    for _ in range(samples):
        out.append(state)
        for _ in range(substeps):
            a = f(state)
            b = f(state + h / 2 * a)
            c = f(state + h / 2 * b)
            state = state + h / 6 * (a + 2 * b + 2 * c + f(state + h * c))
    return np.stack(out, 2)


def diffusive(A: Array) -> Array:
    """x @ diffusive(A) is the sum over j of A[i, j] * (x_j - x_i)."""
    return (A - np.diag(A.sum(1))).T


def on_cycle(
    unit: Callable[[Array], Array], start: list[float], period: float, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """States at random phases of an isolated unit's limit cycle."""
    cycle = record(unit, np.array(start)[:, None, None], period / 500, 4000, 1)[:, 0, -500:, 0]
    return cycle[:, rng.integers(0, 500, shape)]


# Inputs to de/dt from the potential e and the unobserved oxide cover c. All but the first involve c.
NICKEL_COUPLINGS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "potential": lambda e, c, A: e @ diffusive(A),
    "cover": lambda e, c, A: 10 * c @ diffusive(A),
    "sum": lambda e, c, A: (e + 10 * c) @ diffusive(A),
    "product": lambda e, c, A: (e * c) @ diffusive(A),
    "square": lambda e, c, A: 5 * (c * c) @ diffusive(A),
}


def nickel(seed: int, runs: int = 15, n: int = 100, through: str = "potential") -> WiringProblem:
    """Runs of 5 cycles, 100 samples a cycle."""
    rng = np.random.default_rng(seed)
    A = 0.005 * fixed_in_degree(n, 4, rng, 0.5, 1.5)
    drive, capacity = NICKEL_COUPLINGS[through], rng.uniform(0.0095, 0.0105, n)

    def f(s: Array, coupled: bool = True) -> Array:
        e, cover = s
        E = np.exp(e)
        h = np.sqrt(E) / (1 + 1600 * E)
        de = (15 - e) / 20 - (1600 * h + 0.3 * E) * (1 - cover)
        dc = h * (1 - cover) - 6e-5 * 1600 * E**2 * cover / (1.6 + E)
        return np.stack([de + drive(e, cover, A), dc / capacity] if coupled else [de, dc / 0.01])

    x0 = on_cycle(lambda s: f(s, False), [-3, 0.8], 13.85, (runs, n), rng)
    return WiringProblem(record(f, x0, 0.1385, 500, 4)[0], 0.1385, A)


def rulkov_cortex(seed: int, samples: int = 1000) -> WiringProblem:
    rng = np.random.default_rng(seed)
    source, target = cortex_links()
    A = np.zeros((195, 195))
    A[target, source] = rng.uniform(0.8, 1.2, len(source))
    A *= 0.1 / A.sum(1).max()
    L, u, v, out = diffusive(A), rng.uniform(-2, 1, 195), rng.uniform(-2.95, -2.75, 195), []
    for _ in range(samples):
        out.append(u)
        u, v = 4.1 / (1 + u * u) + v + u @ L, v - 0.001 * u - 0.001
    return WiringProblem(np.array(out)[None], None, A)


def clock_cells(seed: int, runs: int = 1, n: int = 300) -> WiringProblem:
    """Runs of 8 days, a sample every 20 minutes, from scattered phases to synchrony."""
    rng = np.random.default_rng(seed)
    A = np.zeros((n, n))
    for i in range(n):
        for offset in range(1, 5):
            j = rng.integers(n) if rng.random() < 0.2 else (i + offset) % n
            A[i, j], A[j, i] = rng.random(2) < 0.5
    for hub in rng.choice(n, 5, replace=False):
        A[rng.choice(n, 30, replace=False), hub] = 1
    np.fill_diagonal(A, 0)
    A *= 0.1
    L, rate = diffusive(A), rng.uniform(0.78, 0.88, n)

    def f(s: Array, coupled: bool = True) -> Array:
        m, p, q = s
        drive = np.maximum(0, rate + m @ L) if coupled else 0.83
        shuttle = 0.417 * p - 0.5 * q
        dm = drive / (1 + q**4) - 0.421 * m / (0.5 + m)
        return np.stack([dm, 0.417 * m - 1.167 * p / (0.13 + p) - shuttle, shuttle])

    x0 = on_cycle(lambda s: f(s, False), [2, 1, 1], 22.5, (runs, n), rng)
    return WiringProblem(record(f, x0, 1 / 3, 576, 4)[0], 1 / 3, A)


def rossler(seed: int, runs: int = 10, n: int = 100) -> WiringProblem:
    """Runs of 500 samples, about 100 a turn."""
    rng = np.random.default_rng(seed)
    A = 0.02 * fixed_in_degree(n, 4, rng, 0.5, 1.5)
    L, w = diffusive(A), rng.uniform(0.9, 1.1, n)

    def f(s: Array) -> Array:
        x, y, z = s
        return np.stack([-w * y - z + x @ L, w * x + 0.2 * y, 0.2 + z * (x - 5.7)])

    x0 = rng.uniform([-8, -8, 0], [8, 8, 0.5], (runs, n, 3)).transpose(2, 0, 1)
    return WiringProblem(record(f, x0, 0.06, 500, 3)[0], 0.06, A)


def fitzhugh_nagumo(seed: int, runs: int = 10, n: int = 100) -> WiringProblem:
    """Runs of 5 cycles, 100 samples a cycle."""
    rng = np.random.default_rng(seed)
    A = 0.005 * fixed_in_degree(n, 4, rng, 0.5, 1.5)
    L, current = diffusive(A), rng.uniform(0.45, 0.6, n)

    def f(s: Array, coupled: bool = True) -> Array:
        v, w = s
        drive = current + v @ L if coupled else 0.5
        return np.stack([v - v**3 / 3 - w + drive, 0.08 * (v + 0.7 - 0.8 * w)])

    x0 = on_cycle(lambda s: f(s, False), [1, 0], 39.47, (runs, n), rng)
    return WiringProblem(record(f, x0, 0.3947, 500, 4)[0], 0.3947, A)


def circuits(seed: int, coupling: float = 0.02) -> WiringProblem:
    """A simulated stand-in for the 28 electronic Rössler circuits: undirected, 2% sensor noise, 25 samples a turn."""
    rng = np.random.default_rng(seed)
    A = np.triu(rng.random((28, 28)) < 0.11, 1) * coupling
    A += A.T
    L, w = diffusive(A), rng.uniform(0.97, 1.03, 28)

    def f(s: Array) -> Array:
        y, x, z = s
        return np.stack([w * x + 0.2 * y + y @ L, -w * y - z, 0.2 + z * (x - 5.7)])

    x0 = rng.uniform([-8, -8, 0], [8, 8, 0.5], (3, 28, 3)).transpose(2, 0, 1)
    return WiringProblem(with_sensor_noise(record(f, x0, 0.24, 10_000, 8)[0], 0.02, seed), 0.24, A)


def kuramoto(seed: int, n: int = 1000, samples: int = 20_000) -> WiringProblem:
    """Unwrapped phases of dx = (omega_i + sum_j A_ij sin(x_j - x)) dt + 0.5 dW."""
    rng = np.random.default_rng(seed)
    A = 0.2 * fixed_in_degree(n, 5, rng, 0.5, 1.5)
    (i, j), omega = np.nonzero(A), rng.normal(3, 1.5, n)
    weight, x = A[i, j], np.empty((samples, n))
    x[0] = rng.uniform(0, 2 * np.pi, n)
    for t in range(samples - 1):
        drift = omega + np.bincount(i, weight * np.sin(x[t, j] - x[t, i]), n)
        x[t + 1] = x[t] + 0.05 * drift + 0.5 * 0.05**0.5 * rng.standard_normal(n)
    return WiringProblem(x[None], 0.05, A)


def optoelectronic() -> WiringProblem:
    """A real experiment: 17 nodes, 264 steps, wiring known."""
    x, A = (np.loadtxt(DATA / f"optoelectronic17/{name}.csv", delimiter=",") for name in ("series", "adjacency"))
    return WiringProblem(x[None], None, A)
