"""The verbs on real pools of processes, which these tests start on this machine."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest
from conftest import random_network
from netlaw._runtime.threads import serial_blas
from threadpoolctl import threadpool_info, threadpool_limits

LAW = nl.Law({"x": "-x"}, {"x": "0.4*x_j"}, {"x": 0.5})
A = random_network(np.random.default_rng(0), 24, 1, 2)


@cache
def record(steps):
    return nl.simulate(LAW, A, 0.1, 0.1, steps, seed=0)


def results(executor):
    return {
        "simulate": np.array(nl.simulate(LAW, A, 0.1, 0.1, 50, runs=20, seed=3, executor=executor).runs),
        "discover": nl.discover(record(40_000), A, terms=["x", "x**2", "x_j"], executor=executor)
        .table()[["value", "error"]]
        .to_numpy(),
        "reconstruct": nl.reconstruct(record(600), executor=executor).scores,
        "nips": nl.reconstruct(record(600), "nips", dimension=1, delay=1, executor=executor).scores,
    }


@pytest.fixture(scope="module")
def local():
    return results(None)


def assert_equal(found, local):
    for verb, values in local.items():
        np.testing.assert_array_equal(found[verb], values, verb)


def test_a_dask_cluster_gives_the_local_results(local):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert_equal(results(client.get_executor()), local)


def test_an_mpi_pool_gives_the_local_results(local, tmp_path):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("needs the mpich wheel")
    command = [launcher, "-n", "3", sys.executable, "-m", "mpi4py.futures", __file__, tmp_path / "found.npz"]
    # Ranks that wait by spinning would starve the others on a small machine.
    subprocess.run(
        command,
        check=True,
        timeout=300,
        env=os.environ | {"MPI4PY_FUTURES_BACKOFF": "0.01", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    with np.load(tmp_path / "found.npz") as found:
        assert_equal(found, local)


class Watched(ProcessPoolExecutor):
    """Counts the bytes that it sends, and kills a worker in place of one task."""

    def __init__(self, fatal=None):
        super().__init__(2, multiprocessing.get_context("spawn"))
        self.sent, self.fatal = [], fatal

    def submit(self, function, *arguments):
        self.sent.append(len(pickle.dumps(arguments)))
        return super().submit(os._exit, 1) if len(self.sent) == self.fatal else super().submit(function, *arguments)


def test_a_record_travels_about_once():
    with Watched() as pool:
        nl.discover(record(400_000), A, terms=["x", "x_j"], executor=pool)
    assert 1 < sum(pool.sent) / record(400_000).runs[0].nbytes < 1.15


def test_a_killed_worker_gives_an_error_and_no_result():
    with Watched(fatal=12) as pool, pytest.raises(BrokenProcessPool) as caught:
        nl.simulate(LAW, A, 0.1, 0.1, 50, runs=64, executor=pool)
    assert "no result" in caught.value.__notes__[0]


def test_a_reconstruction_resumes_from_its_own_finished_blocks(local, tmp_path):
    nl.reconstruct(record(600), checkpoint=tmp_path)
    first, *others = sorted(tmp_path.iterdir())
    first.unlink()
    written = [path.stat().st_mtime_ns for path in others]
    np.testing.assert_array_equal(nl.reconstruct(record(600), checkpoint=tmp_path).scores, local["reconstruct"])
    assert len(others) == 2 and first.exists() and [path.stat().st_mtime_ns for path in others] == written
    nl.reconstruct(record(500), checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 6


def test_calls_from_several_threads_give_the_local_results(local):
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(results, [None] * 2):
            assert_equal(found, local)


def test_blas_is_bounded_and_restored_from_any_thread():
    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = counts()
        pool.submit(serial_blas.__enter__).result()
        inside = counts()
        serial_blas.__exit__()
        assert set(inside) == {1} and counts() == before


if __name__ == "__main__":
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor() as pool:
        np.savez(sys.argv[1], **results(pool))
