"""Laws of others' records, and `fit` on models with hidden variables."""

import netlaw as nl
import numpy as np
from common import header, row, timed
from yardstick.problems import DATA

FITZHUGH = nl.Law(
    {"v": "v - v**3/3 - w + drive", "w": "rate*(v + a - b*w)"},
    noise={"v": "s"},
    parameters={"drive": 0.5, "rate": 0.08, "a": 0.7, "b": 0.8, "s": 0.1},
)
OUTBREAK = nl.Law(
    {"S": "-S*(beta*I + mixing*sum_j(I_j))/10000", "I": "S*(beta*I + mixing*sum_j(I_j))/10000 - gamma*I"},
    parameters={"beta": 0.9, "mixing": 0.05, "gamma": 0.5},
    bounds={"S": (0, None), "I": (0, None)},
)


def potential(rng):
    x = nl.simulate(FITZHUGH, None, [0, 0], 0.01, 50_000, 25, seed=int(rng.integers(2**31)), scheme="heun").runs[0]
    return nl.Series(x[..., :1] + rng.normal(0, 0.05, x[..., :1].shape), 0.25, ["v"]), None


def weekly_counts(rng):
    A = (rng.random((8, 8)) < 0.3) * (1 - np.eye(8))
    start = np.column_stack([np.full(8, 10_000), rng.uniform(5, 50, 8)])
    x = nl.simulate(OUTBREAK, A, start, 0.05, 800, 20, scheme="rk4").runs[0]
    return nl.Series(rng.poisson(x[..., 1:]).astype(float), 1, ["I"]), A


def fits(records=10):
    header("fit, from starts off by a factor of 3", "Model", "Records within 3 errors", "Named as lost", "Seconds")
    for title, law, make in (("FitzHugh-Nagumo", FITZHUGH, potential), ("SIR regions", OUTBREAK, weekly_counts)):
        within, lost, seconds = [], set(), []
        for rng in map(np.random.default_rng, range(records)):
            start = law.with_parameters(**{name: v * 3.0 ** rng.choice([-1, 1]) for name, v in law.parameters.items()})
            found, taken = timed(lambda: nl.fit(start, *make(rng)))  # noqa: B023
            fitted = [e for e in found.estimates if e.term in law.parameters]
            within.append(all(abs(e.value - law.parameters[e.term]) < 3 * e.error for e in fitted))
            lost |= {e.term for e in fitted if np.isinf(e.error)}
            seconds.append(taken)
        row(title, f"{sum(within)} of {records}", ", ".join(sorted(lost)), float(np.median(seconds)))


def laws():
    header("Others' records", "Record", "Law", "Explained", "Seconds")
    for name in ("nd2/gr", "nd2/lv", "nd2/sis", "nd2/cr", "fish/polarisation", "cells/migration"):
        data = np.load(DATA / f"{name}.npz")
        series = nl.Series(list(data["X"]), float(data["dt"]))
        found, seconds = timed(lambda: nl.discover(series, data.get("A")))  # noqa: B023
        row(name, "; ".join(str(found.law).splitlines()), found.explained, seconds)
