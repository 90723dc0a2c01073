"""Single systems without noise in their dynamics, as ODEBench poses them (d'Ascoli et al., ICLR 2024)."""

import json
from pathlib import Path

import numpy as np
import sympy
from scipy.integrate import solve_ivp

from yardstick.problems import DATA, Array, Formulas

DT = 10 / 511
TEXTBOOK = {
    "cooling": ({"x": "1.1 - 0.4*x"}, [[9], [0.5]]),
    "logistic": ({"x": "0.9*x - 0.06*x**2"}, [[0.4], [24]]),
    "Gompertz": ({"x": "-0.5*x*log(x) + 0.8*x"}, [[0.2], [9]]),
    "saturation": ({"x": "0.5 - 1.4*x/(0.6 + x)"}, [[4], [0.02]]),
    "damped spring": ({"x": "y", "y": "-2.6*x - 0.3*y"}, [[1, 0], [-0.4, 2]]),
    "pendulum": ({"x": "y", "y": "-1.7*sin(x)"}, [[2.6, 0], [0.5, 1]]),
    "van der Pol": ({"x": "y", "y": "1.2*y - 1.2*x**2*y - x"}, [[0.3, 0], [-2.5, 1]]),
    "predator and prey": ({"x": "1.3*x - 0.7*x*y", "y": "0.4*x*y - 1.1*y"}, [[6, 1], [1.5, 3]]),
    "toggle switch": ({"x": "3/(1 + y**2) - x", "y": "3/(1 + x**2) - y"}, [[0.2, 0.1], [3, 4]]),
    "Lorenz": ({"x": "10*y - 10*x", "y": "28*x - y - x*z", "z": "x*y - 2.667*z"}, [[1, 2, 20], [-6, 3, 9]]),
}


def systems(path: Path = DATA / "odebench.json") -> dict[str, dict]:
    """ODEBench's, if the file is there; else the textbook ones."""
    if path.exists():
        return json.loads(path.read_text())
    return {name: {"rates": rates, "starts": starts} for name, (rates, starts) in TEXTBOOK.items()}


def _values(rates: Formulas, states: Array) -> Array:
    rate = sympy.lambdify(sympy.symbols([*rates]), [sympy.sympify(f) for f in rates.values()])
    return np.stack(np.broadcast_arrays(*rate(*states.T), states[:, 0])[:-1], 1)


def _terms(rates: Formulas) -> int:
    return sum(len(sympy.Add.make_args(sympy.expand_mul(sympy.sympify(f)))) for f in rates.values())


def record(system: dict, noise: float = 0) -> Array:
    """(run, time, 1, variable), at a solver's everyday tolerance. The error of measurement is relative."""
    rate = sympy.lambdify(sympy.symbols([*system["rates"]]), [sympy.sympify(f) for f in system["rates"].values()])
    times = DT * np.arange(512)
    runs = [
        solve_ivp(lambda _, u: rate(*u), (0, times[-1]), u0, "LSODA", times, rtol=1e-6, atol=1e-8).y.T
        for u0 in system["starts"]
    ]
    x = np.stack(runs)[:, :, None]
    return x * (1 + noise * np.random.default_rng(0).standard_normal(x.shape))


def recovered(system: dict, found: Formulas, tolerance: float = 0.01) -> bool:
    """No more terms than the truth, and each rate within `tolerance` RMS around the states visited."""
    rng, x = np.random.default_rng(0), record(system).reshape(-1, len(found))
    probes = np.clip(rng.choice(x, 200) + 0.3 * x.std(0) * rng.standard_normal((200, len(found))), x.min(0), x.max(0))
    true = _values(system["rates"], probes)
    errors = np.linalg.norm(_values(found, probes) - true, axis=0) / np.linalg.norm(true, axis=0)
    return bool(errors.max() <= tolerance) and _terms(found) <= _terms(system["rates"])
