"""discover on LaGNA's systems, clean and rough, beside an oracle that is told the true terms and noise."""

from dataclasses import replace

import netlaw as nl
import numpy as np
import sympy
from common import header, problem, row, seeds, timed
from yardstick import baselines, problems, scores

CLEAN = [
    *((f"lorenz, gamma = {gamma}", "lorenz", {"gamma": gamma}) for gamma in (1.0, 0.75, 0.5, 0.25)),
    ("rossler_weighted", "rossler_weighted", {}),
    ("hindmarsh_rose", "hindmarsh_rose", {}),
]
EXACT = 0.03  # A missing or extra term adds at least 1 / (number of terms) to sMAPE, which is more.


def fit(p, method="direct", x=None, layers=None):
    series = nl.Series(p.x if x is None else x, p.dt, p.variables)
    return timed(lambda: nl.discover(series, layers or p.layers, method))


def smape_of(p, variables, own, coupling):
    """Over the equations of some variables only."""
    kept = replace(p, own={v: f if v in variables else "0" for v, f in p.own.items()})
    kept.coupling = {
        layer: {v: g for v, g in formulas.items() if v in variables} for layer, formulas in p.coupling.items()
    }
    found = {layer: {v: g for v, g in formulas.items() if v in variables} for layer, formulas in coupling.items()}
    return scores.smape(kept, {v: own[v] for v in variables}, found)


def exact(errors):
    return f"{np.sum(np.array(errors) < EXACT)} of {len(errors)}"


def table(method, count, systems=CLEAN):
    header(f"discover, {method}: medians", "System", "sMAPE", "Oracle", "True terms", "Noise error", "Seconds")
    for title, name, options in systems:
        results, slow = [], []
        for seed in seeds(count):
            p = problem(name, seed, **options)
            (found, seconds), oracle = fit(p, method), baselines.oracle(p)
            answers = (found.law.own, found.law.coupling), oracle
            variables = "xy" if name == "hindmarsh_rose" else "xyz"
            results.append(
                [*(smape_of(p, variables, *a) for a in answers), scores.noise_error(p, found.law.noise), seconds]
            )
            slow.append([smape_of(p, "z", *a) for a in answers])
        error, limit, noise, seconds = np.median(results, 0).tolist()
        row(title + ", without z" * (variables == "xy"), error, limit, exact([r[0] for r in results]), noise, seconds)
        if variables == "xy":
            row(
                "its z equation",
                *np.median(slow, 0).tolist(),
                f"{np.sum(np.array(slow)[:, 0] < 0.3)} of {len(slow)}",
                "",
                "",
            )


def clean():
    table("direct", 10)


def neural():
    table("neural", 10)


def both_methods():
    header("lorenz by both methods", "Seed", "Direct sMAPE", "Seconds", "Neural sMAPE", "Seconds", "f", "g", "phi")
    for seed in seeds(5):
        p, cells = problem("lorenz", seed, gamma=1.0), []
        for method in ("direct", "neural"):
            found, seconds = fit(p, method)
            cells += [scores.smape(p, found.law.own, found.law.coupling), seconds]
        x, networks = p.x[::10], found.networks
        target, source = p.layers["links"].nonzero()

        def truth(formulas, x=x):
            return np.stack(sympy.lambdify(sympy.symbols("x y z"), sympy.sympify(list(formulas.values())))(*x.T)).T

        pairs = [
            (networks.own(x), truth(p.own)),
            (networks.coupling(x[:, target], x[:, source]), x[:, source] * [1, 0, 0]),
            (networks.noise(x), truth(p.noise)),
        ]
        row(seed, *cells, *(f"{np.linalg.norm(a - b) / np.linalg.norm(b):.1%}" for a, b in pairs))


def without_links(p, share, seed):
    A = p.layers["links"].copy()
    links = np.flatnonzero(A)
    A.flat[np.random.default_rng(seed).choice(links, round(share * len(links)), replace=False)] = 0
    return {"links": A}


def rough():
    header("discover on rough lorenz records: medians", "Record", "sMAPE", "True terms", "Said unexplained", "Seconds")
    cases = {
        "substeps=10": lambda p, seed: {},
        "10% sensor noise": lambda p, seed: {"x": problems.with_sensor_noise(p.x, 0.1, seed)},
        "30% sensor noise": lambda p, seed: {"x": problems.with_sensor_noise(p.x, 0.3, seed)},
        "5% of values missing": lambda p, seed: {
            "x": np.where(np.random.default_rng(seed).random(p.x.shape) < 0.05, np.nan, p.x)
        },
        "10% of links not given": lambda p, seed: {"layers": without_links(p, 0.1, seed)},
    }
    for title, spoil in cases.items():
        results = []
        for seed in seeds(10):
            p = problem("lorenz", seed, **({"substeps": 10} if "substeps" in title else {"gamma": 1.0}))
            found, seconds = fit(p, **spoil(p, seed))
            results.append([scores.smape(p, found.law.own, found.law.coupling), not found.explained, seconds])
        errors, flagged, seconds = np.array(results).T
        row(title, np.median(errors), exact(errors), f"{flagged.sum():.0f} of {len(errors)}", np.median(seconds))


def experiment():
    p = problems.optoelectronic()
    coupling = nl.discover(nl.Series(p.x[0], discrete=True), p.A).law.coupling["links"]["x"]
    x, source = (p.x[0][:, end] for end in p.A.nonzero())
    nominal = 0.171875 * (np.sin(source + np.pi / 4) ** 2 - np.sin(x + np.pi / 4) ** 2)
    error = sympy.lambdify(sympy.symbols("x x_j"), coupling)(x, source) - nominal
    header("The optoelectronic experiment, given its wiring", "Coupling", "RMS difference from nominal")
    row(coupling.evalf(3), f"{np.linalg.norm(error) / np.linalg.norm(nominal):.1%}")
