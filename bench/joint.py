"""discover with the network withheld, or partly wrong."""

import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations
from multiprocessing import get_context

import netlaw as nl
import numpy as np
from common import header, problem, row, seeds, timed
from laws import exact, fit, smape_of, without_links
from yardstick import problems, scores


def matched(p, found):
    """The coupling under the truth's layer names and scales, and how many true links are in their kind."""
    layers = {name: matrix.toarray() for name, matrix in found.wiring.layers.items()}
    if len(layers) != len(p.layers):
        return found.law.coupling, 0
    names = max(
        permutations(layers),
        key=lambda order: sum(np.abs(layers[a] * p.layers[b]).sum() for a, b in zip(order, p.layers, strict=True)),
    )
    coupling, apart = {}, 0
    for name, (true_name, A) in zip(names, p.layers.items(), strict=True):
        scale = (layers[name] * A).sum() / (A * A).sum()
        coupling[true_name] = {v: scale * g for v, g in found.law.coupling.get(name, {}).items()}
        apart += np.count_nonzero(layers[name] * A)
    return coupling, apart


def withheld():
    header(
        "The network withheld: means",
        "System",
        "AUROC",
        "sMAPE",
        "True terms",
        "True links in their kind",
        "False links",
        "Seconds",
    )
    for name, noise in (("lorenz", 0), ("rossler_weighted", 0), ("hindmarsh_rose", 0), ("lorenz", 0.1)):
        results = []
        for seed in seeds(5):
            p = problem(name, seed, **({"gamma": 1.0} if name == "lorenz" else {}))
            series = nl.Series(problems.with_sensor_noise(p.x, noise, seed), p.dt)
            found, seconds = timed(lambda series=series: nl.discover(series))
            coupling, apart = matched(p, found)
            error = smape_of(p, "xy" if name == "hindmarsh_rose" else "xyz", found.law.own, coupling)
            A = sum(p.layers.values())
            false = np.sum(found.wiring.links().toarray() & (A == 0))
            results.append([scores.auroc(A, found.wiring.scores), error, apart / np.count_nonzero(A), false, seconds])
        auroc, errors, apart, false, seconds = np.array(results).T
        row(
            name + ", 10% sensor noise" * bool(noise),
            f"{auroc.mean():.3f}",
            errors.mean(),
            exact(errors),
            f"{apart.mean():.1%}",
            false.mean(),
            seconds.mean(),
        )


def partial():
    header("lorenz with 20% of links left out", "Seed", "Found of 20", "False", "sMAPE")
    for seed in seeds(5):
        p = problem("lorenz", seed, gamma=1.0)
        found, _ = fit(p, layers=without_links(p, 0.2, seed))
        right = sum(p.layers["links"][link.target, link.source] != 0 for link in found.missing_links)
        wrong = len(found.missing_links) - right + len(found.unsupported_links)
        row(seed, right, wrong, scores.smape(p, found.law.own, found.law.coupling))


def _kuramoto(seed):
    p = problem("kuramoto", seed)
    found, seconds = timed(lambda: nl.discover(nl.Series(p.x[0], p.dt)))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (f"{scores.auroc(p.A, found.wiring.scores):.4f}", found.law.coupling["links"]["x"].evalf(3), seconds, memory)


def kuramoto():
    header("kuramoto: 1,000 oscillators, 20,000 samples", "Seed", "AUROC", "Coupling", "Seconds", "Peak GB")
    for seed in seeds(5):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(seed, *pool.submit(_kuramoto, seed).result())


def experiment():
    p = problems.optoelectronic()
    x, split = p.x[0], 200
    whole, law = nl.discover(nl.Series(x, discrete=True)), nl.discover(nl.Series(x[:split], discrete=True))
    links = whole.wiring.links().toarray()
    silent = nl.Law(law.law.own, law.law.coupling, None, law.law.parameters, discrete=True)
    ours = np.array(nl.simulate(silent, law.wiring, x[split - 1 : -1, :, None], steps=1).runs)[:, 1, :, 0] - x[split:]
    light = np.sin(x[:-1] + np.pi / 4) ** 2
    columns = np.stack([np.ones_like(light), light, light @ problems.diffusive(p.A)], -1)
    constants = np.linalg.lstsq(columns[: split - 1].reshape(-1, 3), x[1:split].ravel())[0]
    nominal = columns[split - 1 :] @ constants - x[split:]
    header(
        "The optoelectronic experiment, from the series alone",
        "Of 118 directed links",
        "False",
        "Held-out RMS error",
        "Nominal law, refitted",
    )
    row((links & (p.A != 0)).sum(), (links & (p.A == 0)).sum(), *(np.sqrt(np.mean(e**2)) for e in (ours, nominal)))


def main():
    withheld()
    partial()
    kuramoto()
