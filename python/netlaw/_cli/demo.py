"""`netlaw demo`: all three verbs on simulated networks, each result beside its truth."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sympy

import netlaw as nl

_NODES = 20


@contextmanager
def _section(title: str) -> Iterator[None]:
    print(f"\n== {title}", flush=True)
    start = time.perf_counter()
    yield
    print(f"({time.perf_counter() - start:.1f} s)", flush=True)


def _network(rng: np.random.Generator, size: int, least: int, most: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    for target, row in enumerate(matrix):
        row[rng.choice(np.delete(np.arange(size), target), rng.integers(least, most + 1), replace=False)] = 1
    return matrix


def _coefficients(formula: sympy.Expr, law: nl.Law) -> dict[sympy.Expr, float]:
    terms = sympy.expand(formula).subs(law.parameters).as_coefficients_dict()
    return {term: float(factor) for term, factor in terms.items() if factor}


def _beside(truth: nl.Law, found: nl.Discovery) -> None:
    print(f"{'':10}{'term':<12}{'true':>10}{'found':>10}")
    for v in truth.variables:
        parts = {
            "own": (truth.own[v], found.law.own[v]),
            "coupling": [sum(layer.get(v, 0) for layer in law.coupling.values()) for law in (truth, found.law)],
        }
        for part, formulas in parts.items():
            true, fitted = (_coefficients(formula, truth) for formula in formulas)
            for term in sorted({*true, *fitted}, key=str):
                print(f"{v + ' ' + part:<11}{term!s:<11}{true.get(term, 0):>10.4f}{fitted.get(term, 0):>10.4f}")
        true_noise = truth.noise[v].subs(truth.parameters).evalf(4)
        print(f"{v + ' noise':<11}true {true_noise}, found {found.law.noise[v].evalf(4)}")
    print("The law explains the record." if found.explained else "Unexplained: " + "; ".join(found.unexplained))


def _links_beside(truth: np.ndarray, wiring: nl.Wiring) -> None:
    links = wiring.links().toarray()
    for target in range(4):
        print(f"sources of node {target}: true {np.flatnonzero(truth[target])}, found {np.flatnonzero(links[target])}")
    right = (links & (truth != 0)).sum()
    wrong = (links & (truth == 0)).sum()
    print(f"{right} of {np.count_nonzero(truth)} true links and {wrong} false ones; AUROC {wiring.auroc(truth):.3f}")


def run(seed: int, threads: int | None) -> None:
    rng = np.random.default_rng(seed)
    law = nl.laws.lorenz()
    network = _network(rng, _NODES, 2, 7)
    with _section(f"simulate: {_NODES} noisy Lorenz systems with {int(network.sum())} links"):
        series = nl.simulate(law, network, rng.random((_NODES, 3)), 0.01, 10_000, seed=seed, threads=threads)
        print(f"{law}\n{series}")
    with _section("discover, direct: the law from the series and the network"):
        _beside(law, nl.discover(series, network, threads=threads))
    with _section("discover, neural: the same through three trained networks"):
        _beside(law, nl.discover(series, network, "neural", seed=seed, threads=threads))
    with _section("discover: the law and the network from the series alone"):
        found = nl.discover(series, threads=threads)
        _beside(law, found)
        assert found.wiring is not None
        _links_beside(network, found.wiring)
    with _section("reconstruct: the wiring of 30 bursting neurons from their potentials alone"):
        network = _network(rng, 30, 1, 3)
        start = rng.uniform([-2, -2.95], [1, -2.75], (30, 2))
        potentials = nl.simulate(nl.laws.rulkov(K=0.02), network, start, steps=1000, threads=threads).runs[0][..., 0]
        _links_beside(network, nl.reconstruct(potentials, threads=threads))
