"""discover on further systems, which were written down before any was tried; and the coverage of its intervals."""

import netlaw as nl
import numpy as np
from common import header, row, seeds
from laws import exact, fit
from yardstick import baselines, problems, scores

# Own, coupling and noise; the step; and the range of the starting states.
SYSTEMS = {
    "double well": ({"x": "x - x**3"}, {"x": "0.3*(x_j - x)"}, {"x": "0.6"}, 0.02, (-1, 1)),
    "epidemic": ({"x": "-1.2*x"}, {"x": "0.9*x_j - 0.9*x*x_j"}, {"x": "0.3*x*(1 - x)"}, 0.02, (0.05, 0.9)),
    "competition": ({"x": "1.5*x - x**2"}, {"x": "-0.15*x*x_j"}, {"x": "0.3*x"}, 0.02, (0.2, 2)),
    "rate neurons": ({"x": "-x"}, {"x": "0.4*tanh(x_j)"}, {"x": "1.2"}, 0.02, (-1, 1)),
    "van der Pol": (
        {"x": "y", "y": "1.5*y - 1.5*x**2*y - x"},
        {"y": "0.2*(x_j - x)"},
        {"x": "0.2", "y": "0.5"},
        0.01,
        (-2, 2),
    ),
    "Brusselator": (
        {"x": "1 - 3.5*x + x**2*y", "y": "2.5*x - x**2*y"},
        {"x": "0.05*(x_j - x)"},
        {"x": "0.15*x", "y": "0.1*y"},
        0.01,
        (0.5, 3),
    ),
    "Goodwin": (
        {"x": "3/(1 + z**4) - 0.5*x", "y": "x - y", "z": "0.8*y - 0.7*z"},
        {"x": "0.08*y_j"},
        {v: f"0.3*{v}" for v in "xyz"},
        0.02,
        (0.3, 2),
    ),
    "two-mode laser": (
        {"a": "a - 2*b - a*c", "b": "2*a + b - b*c", "c": "a**2 + b**2 - c - 0.5*d", "d": "0.5*c - d"},
        {"a": "0.1*b_j"},
        {"a": "0.4", "b": "0.4", "c": "0.3", "d": "0.2"},
        0.01,
        (0, 1),
    ),
}


def draw(name, seed, size=20, steps=20_000):
    own, coupling, noise, dt, start = SYSTEMS[name]
    rng = np.random.default_rng(seed)
    A = (rng.random((size, size)) < 3 / size) * rng.uniform(0.5, 1.5, (size, size)) * (1 - np.eye(size))
    x = nl.simulate(nl.Law(own, coupling, noise), A, rng.uniform(*start, (size, len(own))), dt, steps, seed=seed).runs[
        0
    ]
    return problems.LawProblem(x, dt, {"links": A}, own, {"links": coupling}, noise)


def main(names=SYSTEMS):
    header("discover on further systems: medians", "System", "sMAPE", "Oracle", "Ratio", "True terms", "Seconds")
    for name in names:
        results = []
        for seed in seeds(10):
            p = draw(name, seed)
            found, seconds = fit(p)
            law = found.law.own, found.law.coupling
            results.append([scores.smape(p, *law), scores.smape(p, *baselines.oracle(p)), seconds])
        error, limit, seconds = np.median(results, 0).tolist()
        row(name, error, limit, error / limit, exact([r[0] - r[1] for r in results]), seconds)


def coverage():
    truth = {("own", "x"): 1.5, ("own", "x**2"): -1, ("links", "x*x_j"): -0.15, ("noise", "x"): 0.3}
    covered = []
    for seed in seeds(200):
        found = {(e.part, e.term): e for e in fit(draw("competition", seed, steps=3000))[0].estimates}
        covered.append(
            [key in found and abs(found[key].value - true) < 1.96 * found[key].error for key, true in truth.items()]
        )
    header(
        f"95% intervals over {len(covered)} records of the competition system", *(" ".join(key) for key in truth), "All"
    )
    row(*(f"{share:.1%}" for share in (*np.mean(covered, 0), np.mean(covered))))
