"""reconstruct, by one and the same call, on NIPS's systems and on third-party benchmarks."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import netlaw as nl
import networkx
import numpy as np
import pandas
from common import header, problem, row, seeds, timed
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score
from yardstick import problems, scores
from yardstick.problems import DATA

PCMCI_NODES = 30  # Above this it takes many minutes a record.


def noisy(p, seed, share=0.05):
    return replace(p, x=problems.with_sensor_noise(p.x, share, seed))


def partly_hidden(p, seed):
    seen = np.sort(np.random.default_rng(seed).permutation(len(p.A))[: len(p.A) * 7 // 10])
    return replace(p, x=p.x[..., seen], A=p.A[np.ix_(seen, seen)])


def nickel_on(graph, seed):
    """The yardstick's nickel, with this graph in place of its own."""
    A = networkx.to_numpy_array(graph).T
    with patch.object(problems, "fixed_in_degree", lambda n, k, rng, low, high: A * rng.uniform(low, high, A.shape)):
        return problems.nickel(seed)


def packed(name):
    data = np.load(DATA / name)
    return problems.WiringProblem(data["X"].astype(float), 1.0, data["A"])


SIMULATED = {
    "rulkov_cortex, 250": lambda s: problem("rulkov_cortex", s, samples=250),
    "nickel, 3,500": lambda s: problem("nickel", s, runs=7),
    "nickel, 17,500": lambda s: problem("nickel", s, runs=35),
    "fitzhugh_nagumo, 3,000": lambda s: problem("fitzhugh_nagumo", s, runs=6),
    "rossler, 5,000": lambda s: problem("rossler", s),
    "rossler, 10,000, 5% noise": lambda s: noisy(problem("rossler", s, runs=20), s),
    "nickel, 10,000, 5% noise": lambda s: noisy(problem("nickel", s, runs=20), s),
    "clock_cells, one run": lambda s: problem("clock_cells", s),
    "nickel, 7,500, 30% hidden": lambda s: partly_hidden(problem("nickel", s), s),
    "nickel, 7,500, sensor exp(x/2)": lambda s: replace(p := problem("nickel", s), x=np.exp(p.x / 2)),
    "nickel, 7,500, ER": lambda s: nickel_on(networkx.gnm_random_graph(100, 400, s, directed=True), s),
    "nickel, 7,500, WS": lambda s: nickel_on(networkx.watts_strogatz_graph(100, 4, 0.2, s), s),
    "nickel, 7,500, BA": lambda s: nickel_on(networkx.barabasi_albert_graph(100, 2, s), s),
    **{
        f"nickel, 30 nodes, through {kind}": lambda s, kind=kind: problem("nickel", s, runs=35, n=30, through=kind)
        for kind in ("cover", "sum", "product", "square")
    },
    "nickel, 500 nodes, 7,500": lambda s: problem("nickel", s, n=500),
    "circuits, 0.02": lambda s: problem("circuits", s),
    "circuits, 0.005": lambda s: problem("circuits", s, coupling=0.005),
}
GIVEN = {
    "optoelectronic": problems.optoelectronic,
    "NetSim sim3": lambda: packed("netsim/sim3.npz"),
    **{f"DREAM3 Ecoli {k}": lambda k=k: packed(f"dream3/size100_Ecoli{k}.npz") for k in (1, 2)},
    **{f"DREAM4 {k}": lambda k=k: packed(f"dream4/size100_{k}.npz") for k in (1, 2)},
}
AT_HAND = GIVEN if DATA.is_dir() else {}


def reconstruct(p):
    return nl.reconstruct(nl.Series(list(p.x), p.dt))


def ranking(p, values):
    off = ~np.eye(len(p.A), dtype=bool)
    return scores.auroc(p.A, values), average_precision_score(p.A[off] != 0, values[off])


def measure(p):
    wiring, seconds = timed(lambda: reconstruct(p))
    links, true = wiring.links().toarray(), (p.A != 0) & ~np.eye(len(p.A), dtype=bool)
    fit = np.corrcoef(wiring.weights[true], p.A[true])[0, 1] ** 2 if np.ptp(p.A[true]) else np.nan
    return *ranking(p, wiring.scores), (links & true).sum(), true.sum(), (links & ~true).sum(), fit, seconds


def accuracy(titles=(*SIMULATED, *AT_HAND)):
    header(
        "reconstruct: means",
        "Problem",
        "AUROC",
        "Average precision",
        "Links found",
        "False among those cut",
        "Weights r^2",
        "Seconds",
    )
    right = wrong = 0
    for title in titles:
        records = map(SIMULATED[title], seeds(5)) if title in SIMULATED else [GIVEN[title]()]
        auroc, precision, found, true, false, fit, seconds = np.mean([measure(p) for p in records], 0).tolist()
        shares = f"{found / true:.0%}", f"{false / max(found + false, 1):.1%}"
        row(title, f"{auroc:.3f}", f"{precision:.3f}", *shares, "" if np.isnan(fit) else f"{fit:.3f}", round(seconds))
        if title in SIMULATED:
            right, wrong = right + found, wrong + false
    print(f"\nOver the simulated problems, {wrong / (right + wrong):.1%} of the links cut at 5% are false.")


def beside_peers(titles=(*SIMULATED, *AT_HAND)):
    from peers import PEERS, pcmci

    header("Peers on each problem's first record: AUROC / average precision", "Problem", *PEERS, "PCMCI")
    for title in titles:
        p = SIMULATED[title](seeds(1)[0]) if title in SIMULATED else GIVEN[title]()
        if len(p.A) <= 300:
            methods = [*PEERS.values(), *[pcmci] * (len(p.A) <= PCMCI_NODES)]
            cells = ["{:.2f} / {:.2f}".format(*ranking(p, np.nan_to_num(method(p)))) for method in methods]
            row(title, *cells, *[""] * (len(p.A) > PCMCI_NODES))


def oscillators(rng, drive):
    law = nl.Law(
        {"x": "y", "y": "(1 - x**2)*y - w*x + a*sin(0.7*t)"},
        None,
        {"y": 0.1},
        {"w": rng.uniform(0.8, 1.2, 20), "a": drive},
    )
    return nl.simulate(law, None, rng.normal(size=(20, 2)), 0.01, 30_000, 10, seed=int(rng.integers(2**32))).runs[0]


def nulls():
    cases = {
        "van der Pol oscillators with noise": lambda rng: oscillators(rng, 0),
        "the same, with 5% sensor noise": lambda rng: problems.with_sensor_noise(oscillators(rng, 0), 0.05, 0),
        "the same, under one periodic force": lambda rng: oscillators(rng, 0.5),
        "linear nodes under one hidden, slow noise": lambda rng: lfilter(
            [1],
            [1, -0.6],
            rng.normal(size=(2000, 20))
            + np.outer(lfilter([1], [1, -0.9], rng.normal(size=2000)), rng.uniform(0.3, 1, 20)),
            axis=0,
        ),
    }
    header("Twenty unlinked nodes", "Record", "Records without a link")
    for title, make in cases.items():
        empty = [not nl.reconstruct(make(np.random.default_rng(seed))).links().nnz for seed in seeds(10)]
        row(title, f"{sum(empty)} of {len(empty)}")


def experiment():
    p = problems.optoelectronic()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "links.csv"
        command = [Path(sys.executable).with_name("netlaw"), "reconstruct", DATA / "optoelectronic17/series.csv"]
        _, command_seconds = timed(
            lambda: subprocess.run([*command, "--density", "1", "--out", out], check=True, capture_output=True)
        )
        links = pandas.read_csv(out)
    values = np.zeros_like(p.A)
    values[links["target"], links["source"]] = links["score"]
    wiring, seconds = timed(lambda: reconstruct(p))
    header("The optoelectronic experiment", "Interface", "AUROC", "Wrong pairs of 272", "Seconds")
    row(
        "nl.reconstruct",
        f"{scores.auroc(p.A, wiring.scores):.4f}",
        (wiring.links().toarray() != (p.A != 0)).sum(),
        seconds,
    )
    row("netlaw reconstruct", f"{scores.auroc(p.A, values):.4f}", "", command_seconds)


def main():
    accuracy()
    beside_peers()
