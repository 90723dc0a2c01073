"""One network over several MPI ranks. Run as a program, this file is what each rank does."""

import shutil
import subprocess
import sys
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest
from scipy import sparse


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_ranks_give_the_bits_of_one_machine_and_share_their_errors(ranks):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("needs the mpich wheel")
    done = subprocess.run([launcher, "-n", str(ranks), sys.executable, __file__], capture_output=True, timeout=300)
    assert done.stdout.count(b"agreed") == ranks, done.stderr.decode()[-3000:]


def own_nodes(comm, size):
    edges = np.round(size * np.linspace(0, 1, comm.size + 1) ** 1.3).astype(int)
    return slice(edges[comm.rank], edges[comm.rank + 1])


def assert_same(part, whole, own):
    assert len(part.runs) == len(whole.runs)
    for mine, all_nodes in zip(part.runs, whole.runs, strict=True):
        np.testing.assert_array_equal(mine, all_nodes[:, own])


def check_bits(comm, size):
    rng, own = np.random.default_rng(size), own_nodes(comm, size)
    A = sparse.random_array((size, size), density=min(0.5, 8 / size), rng=rng, format="csr")
    D = sparse.csr_array((rng.uniform(0, 0.2, A.nnz), A.indices, A.indptr), A.shape)
    x0, gains, pulses = rng.normal(size=(size, 2)), rng.uniform(1, 2, size), rng.normal(size=(23, size))
    own_rates = {"x": "y - x**3 + u", "y": "-k*x(t - 0.03) + tanh(sum_j(k_j*u_j*x_j))"}
    law = nl.Law(own_rates, {"x": "0.1*tanh(x_j - x) + sin(y_j)"}, {"x": 0.3, "y": "0.1*x"}, {"k": gains}, inputs=["u"])
    for scheme, delays, dtype in (("euler", None, None), ("heun", D, None), ("euler", D, "float32")):
        shared = {"every": 5, "seed": 7, "scheme": scheme, "clamp": {3: 0.5}, "steps": 23, "dtype": dtype}
        whole = nl.simulate(law, A, x0, 0.01, runs=2, delays=delays, inputs={"u": pulses}, **shared)
        mine = {"delays": None if delays is None else delays[own], "inputs": {"u": pulses[:, own]}, "comm": comm}
        own_law = law.with_parameters(k=gains[own])
        part = nl.simulate(own_law, A[own], x0[own], 0.01, runs=2, threads=2, **mine, **shared)
        assert_same(part, whole, own)
        later = nl.simulate(law, A, whole, delays=delays, inputs={"u": pulses}, **shared)
        assert_same(nl.simulate(own_law, A[own], part, **mine, **shared), later, own)


def check_a_whole_network_is_split(comm):
    ring, law = np.roll(np.eye(10), 1, 1), nl.Law({"x": "-x"}, {"x": "x_j"}, {"x": 1})
    part = nl.simulate(law, ring, np.arange(10.0), 0.1, 20, seed=0, comm=comm)
    gathered = np.concatenate(comm.allgather(part.runs[0]), 1)
    np.testing.assert_array_equal(gathered, nl.simulate(law, ring, np.arange(10.0), 0.1, 20, seed=0).runs[0])


def check_errors(comm):
    own, is_last = own_nodes(comm, 20), comm.rank == comm.size - 1
    law, rows = nl.Law({"x": "x**2"}, {"x": "0.01*x_j"}), np.roll(np.eye(20), 1, 1)[own]
    with pytest.raises(ValueError, match="x0"):
        nl.simulate(law, rows, np.nan if is_last else 0.0, 0.1, 10, comm=comm)
    with pytest.raises(ValueError, match="network"):
        nl.simulate(law, rows[:, : 20 - is_last], 0.0, 0.1, 10, comm=comm)
    x0 = 5.0 * (np.arange(20) == 19)
    with pytest.raises(nl.Diverged) as alone:
        nl.simulate(law, np.roll(np.eye(20), 1, 1), x0, 0.1, 1000)
    with pytest.raises(nl.Diverged) as together:
        nl.simulate(law, rows, x0[own], 0.1, 1000, comm=comm)
    assert (together.value.node, together.value.time) == (alone.value.node, alone.value.time)


if __name__ == "__main__":
    from mpi4py import MPI

    try:
        for nodes in (13, 300, 3000, *map(int, sys.argv[1:])):
            check_bits(MPI.COMM_WORLD, nodes)
        check_a_whole_network_is_split(MPI.COMM_WORLD)
        check_errors(MPI.COMM_WORLD)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        MPI.COMM_WORLD.Abort(1)
    print("agreed", flush=True)
