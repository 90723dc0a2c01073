"""Time and memory of each verb at one size and at ten times that, on one thread and on all, and from the command line.

Every job runs in a new process. Memory is the peak of what it adds, without mapped files; it needs Linux.
"""

import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import netlaw as nl
import numpy as np
from common import header, row, timed
from scipy import sparse


def network(size, links, weight):
    rng = np.random.default_rng(size)
    sources = rng.integers(1, size, (size, links), np.int32)
    sources += np.arange(size, dtype=np.int32)[:, None]
    sources %= size
    starts = links * np.arange(size + 1, dtype=np.int32)
    return sparse.csr_array(
        (rng.uniform(0.8 * weight, 1.2 * weight, size * links), sources.ravel(), starts), (size, size)
    )


def measured(call):
    """The result, seconds, and added GB."""

    def resident():
        return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024e-9

    def watch():
        while not done.wait(0.02):
            readings.append(resident())

    readings, done = [resident()], threading.Event()
    threading.Thread(target=watch).start()
    try:
        return *timed(call), max(readings) - readings[0]
    finally:
        done.set()


def apart(job, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def _simulate(size, threads):
    A, x0, law = network(size, 10, 0.1), np.random.default_rng(0).random((size, 3)), nl.laws.lorenz()
    nl.simulate(law, np.eye(2), 0, 0.01, 1)
    _, seconds, memory = measured(lambda: nl.simulate(law, A, x0, 0.001, 20, 20, seed=0, threads=threads))
    held = (A.data.nbytes + A.indices.nbytes + A.indptr.nbytes + x0.nbytes) / 1e9
    return seconds, memory, f"{(held + memory) / held:.2f} x the graph and state"


def _record(path, size, steps):
    x0 = np.random.default_rng(0).random((size, 3))
    nl.simulate(nl.laws.lorenz(), network(size, 10, 0.5), x0, 0.01, steps, seed=0).write(path)


def _discover(path, method, threads):
    discover, A = nl.discover, network(np.load(path, "r").shape[1], 10, 0.5)
    found, seconds, memory = measured(lambda: discover(nl.read_series(path, dt=0.01), A, method, threads=threads))
    truth = {"xx": -12, "xy": 10, "xx_j": 1, "yx": 28, "yx*z": -1, "yy": -3, "zx*y": 1, "zz": -20 / 3}
    terms = {e.variable + e.term: e.value for e in found.estimates if e.part in ("own", "links")}
    worst = max(abs(terms[key] / true - 1) for key, true in truth.items()) if terms.keys() == truth.keys() else 1
    return seconds, memory, f"worst coefficient off by {worst:.3%}"


def rulkov(size, samples=2000):
    A, start = network(size, 4, 0.025), np.random.default_rng(0).uniform([-2, -2.95], [1, -2.75], (size, 2))
    return A, nl.simulate(nl.laws.rulkov(), A, start, steps=samples - 1).runs[0][..., 0].copy()


def _reconstruct(size, threads):
    reconstruct, (A, x) = nl.reconstruct, rulkov(size)
    wiring, seconds, memory = measured(lambda: reconstruct(x, threads=threads))
    return seconds, memory, f"AUROC {wiring.auroc(A):.4f}"


def _table(title):
    header(title, "Job", "Threads", "Seconds", "Added GB", "Result")


def simulate():
    _table("simulate: Lorenz, 10 links a node, 20 steps")
    for size, threads in ((10**6, 1), (10**6, None), (10**7, None)):
        row(f"{size:,} nodes", threads or "all", *apart(_simulate, size, threads))


def discover():
    _table("discover: Lorenz, 10 links a node, from a mapped file")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "x.npy"
        for size, steps, jobs in (
            (20, 10**4, [("direct", None), ("neural", None)]),
            (10**4, 1000, [("direct", None)]),
            (10**5, 100, [("direct", None)]),
            (10**5, 1000, [("direct", None), ("direct", 1), ("neural", None)]),
        ):
            apart(_record, path, size, steps)
            for method, threads in jobs:
                row(
                    f"{method}, {size:,} nodes x {steps:,} steps",
                    threads or "all",
                    *apart(_discover, path, method, threads),
                )


def reconstruct():
    _table("reconstruct: Rulkov maps, 4 links a node, 2,000 samples")
    for size, threads in ((1000, None), (10**4, None), (10**4, 1)):
        row(f"{size:,} nodes", threads or "all", *apart(_reconstruct, size, threads))


def vast():
    _table("reconstruct: Rulkov maps, 4 links a node, 2,000 samples")
    row("100,000 nodes", "all", *apart(_reconstruct, 10**5, None))


def _long():
    reconstruct, A = nl.reconstruct, network(20, 3, 1.0)
    law = nl.Law({"x": "y", "y": "x - x**3 - 0.3*y"}, {"y": "0.15*(x_j - x)"}, {"x": 0.05, "y": 0.5})
    x = nl.simulate(law, A, [0.5, 0], 0.01, 10**6, 5, seed=0).runs[0][..., 0].copy()
    wiring, seconds, memory = measured(lambda: reconstruct(nl.Series(x, 0.05)))
    return seconds, memory, f"AUROC {wiring.auroc(A):.4f}"


def long():
    _table("reconstruct: Duffing oscillators")
    row("20 nodes x 200,000 samples", "all", *apart(_long))


def _spikes(size):
    """Each unit adds a spike to one other's for every twenty of its own."""
    reconstruct, rng = nl.reconstruct, np.random.default_rng(0)
    times, units = rng.uniform(0, 3600, 18_000 * size), rng.integers(size, size=18_000 * size)
    echoes = times[::20] + rng.uniform(0.0015, 0.003, len(times[::20]))
    record = nl.Spikes(np.append(times, echoes), np.append(units, (units[::20] + 1) % size))
    wiring, seconds, memory = measured(lambda: reconstruct(record))
    return seconds, memory, f"AUROC {wiring.auroc(np.roll(np.eye(size), 1, 0)):.4f}"


def spikes():
    _table("reconstruct: an hour of spikes at 5 Hz")
    row("400 units", "all", *apart(_spikes, 400))


def _rank(size=4 * 10**6, links=10, steps=20):
    """Lorenz nodes whose sources lie within 1,000 places. The memory includes the rank's rows and starts."""
    from mpi4py import MPI

    comm, law = MPI.COMM_WORLD, nl.laws.lorenz()
    own = np.array_split(np.arange(size), comm.size)[comm.rank]
    nl.simulate(law, np.eye(2), 0, 0.01, 1)

    def job():
        rng = np.random.default_rng(comm.rank)
        sources = (own[:, None].astype(np.int32) + rng.integers(-1000, 1000, (len(own), links), np.int32)) % size
        starts = links * np.arange(len(own) + 1, dtype=np.int32)
        rows = sparse.csr_array((rng.uniform(0.08, 0.12, sources.size), sources.ravel(), starts), (len(own), size))
        x0 = rng.random((len(own), 3))
        return timed(lambda: nl.simulate(law, rows, x0, 0.001, steps, steps, seed=0, threads=1, comm=comm))[1]

    seconds, _, memory = measured(job)
    seconds, memory = (max(comm.allgather(value)) for value in (seconds, memory))
    if comm.rank == 0:
        row(comm.size, seconds, memory)


def ranks():
    header("simulate with comm=: 4,000,000 Lorenz nodes, 20 steps, one thread a rank", "Ranks", "Seconds", "GB a rank")
    for count in (1, 2, 4):
        launcher = Path(sys.prefix) / "bin/mpiexec"
        subprocess.run(
            [launcher, "-n", str(count), sys.executable, "-c", "import scale; scale._rank()"],
            cwd=Path(__file__).parent,
            check=True,
        )


def commands():
    header("The command line, from start to end", "Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        nl.laws.lorenz().write(Path(folder) / "law.toml")
        for size in (20, 2000):
            links = network(size, 5, 0.5).tocoo()
            table = np.column_stack([links.col, links.row, links.data])
            np.savetxt(Path(folder) / f"links{size}.csv", table, "%g", ",", header="source,target,weight", comments="")
        np.savetxt(Path(folder) / "rulkov1000.csv", rulkov(1000)[1], "%.9g", ",")
        for line in (
            "--help",
            "simulate law.toml --network links20.csv --dt 0.01 --steps 10000 --seed 0 --out x20.csv",
            "discover x20.csv --network links20.csv",
            "discover x20.csv --network links20.csv --report x.html",
            "simulate law.toml --network links2000.csv --dt 0.01 --steps 1000 --seed 0 --out x2000.csv",
            "simulate law.toml --network links2000.csv --dt 0.01 --steps 1000 --seed 0 --out x2000.npz",
            "discover x2000.csv --network links2000.csv",
            "discover x2000.npz --network links2000.csv",
            "reconstruct rulkov1000.csv --out links.csv",
            "demo",
        ):
            start = time.perf_counter()
            subprocess.run(
                [Path(sys.executable).with_name("netlaw"), *line.split()], cwd=folder, check=True, capture_output=True
            )
            row(f"`netlaw {line}`", time.perf_counter() - start)
