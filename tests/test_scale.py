"""Records and networks too large to be fitted at once, and what a host process may rely on."""

import os
import subprocess
import sys
import tracemalloc

import netlaw as nl
import numpy as np
import pytest
from conftest import assert_terms
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.excerpts import excerpt
from netlaw._discover.noise import NoiseFit
from netlaw._discover.terms import CONSTANT
from netlaw._model.network import Network
from scipy import sparse


def scattered(rng, size, links=3):
    """Its rows are not sorted, and its indices are 64 bits wide."""
    return sparse.csr_array(
        (rng.uniform(0.5, 1.5, size * links), rng.integers(size, size=size * links), links * np.arange(size + 1)),
        (size, size),
    )


def test_a_large_network_is_refitted_on_all_of_a_mapped_file(rng, tmp_path):
    A, level = scattered(rng, 6000), rng.normal(size=6000)
    law, before = nl.Law({"x": "c - x"}, {"x": "0.2*x_j"}, {"x": 0.5}, {"c": level}), A.indices.copy()
    x = nl.simulate(law, A, 10 * rng.normal(size=6000), 0.1, 300, seed=0).runs[0]
    np.save(tmp_path / "x.npy", x.astype(np.float32))
    found = nl.discover(nl.read_series(tmp_path / "x.npy", dt=0.1), A, terms=["1", "x", "x**2", "x_j"])
    # Least squares on everything, with a constant for each node.
    x = np.load(tmp_path / "x.npy")[..., 0].astype(float)
    columns = np.stack([x[:-1], x[:-1] @ A.T, np.diff(x, axis=0) / 0.1])
    *columns, y = (columns - columns.mean(1, keepdims=True)).reshape(3, -1)
    own, coupling = np.linalg.lstsq(np.transpose(columns), y)[0]
    assert_terms(found.law.own["x"], {"c_x": 1, "x": own}, 1e-4)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": coupling}, 1e-4)
    assert np.std(found.law.parameters["c_x"] - level) < 0.12
    np.testing.assert_array_equal(A.indices, before)


def test_many_short_traces_get_no_constants_of_their_own(rng):
    A = scattered(rng, 1500)
    found = nl.discover(nl.simulate(nl.laws.lorenz(), A, rng.random((1500, 3)), 0.01, 40, seed=0), A)
    assert not found.law.parameters and found.wiring is None
    assert_terms(found.law.own["y"], {"x": 28, "y": -3, "x*z": -1}, 0.03)


def test_a_long_thinned_run_has_flat_memory():
    law = nl.Law({"x": "-x"}, None, {"x": 1})
    nl.simulate(law, None, 0.0, 0.01, 1)
    tracemalloc.start()
    series = nl.simulate(law, None, 0.0, 0.01, 10**7, 10**4, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 and series.runs[0].var() == pytest.approx(0.5, rel=0.2)


def test_output_beyond_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="every="):
        nl.simulate(nl.Law({"x": "-x"}), None, np.zeros(10**5), 0.1, 10**9)


@pytest.mark.parametrize("order", ["torch, netlaw", "netlaw, torch"])
def test_one_cpu_beside_torch_leaves_the_process_as_it_was(order):
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("needs CPU affinity")
    code = f"""
import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import {order}, numpy as np, threadpoolctl
netlaw.reconstruct, netlaw.discover, netlaw.simulate
def state():
    threads = torch.get_num_threads(), threadpoolctl.threadpool_info(), os.listdir("/proc/self/task")
    return dict(os.environ), threads
before, ring = state(), np.roll(np.eye(2000), 1, 1)
series = netlaw.simulate(netlaw.laws.sis(sigma=0.1), ring, 0.5, 0.01, 50)
netlaw.reconstruct(series.runs[0][:, :4])
assert state() == before, (state(), before)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(
    "stated, spins", [({}, 5000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_waiting_threads_spin_briefly_unless_the_user_says_otherwise(stated, spins):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    code = f"import os, netlaw._core; assert os.environ.get('GOMP_SPINCOUNT') == {stated.get('GOMP_SPINCOUNT')!r}"
    env = others | stated | {"OMP_DISPLAY_ENV": "verbose"}
    shown = subprocess.run([sys.executable, "-c", code], check=True, env=env, capture_output=True, text=True).stderr
    if "GOMP_SPINCOUNT" not in shown:
        pytest.skip("this build does not use GCC's OpenMP")
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


@pytest.mark.parametrize("variant", ["avx2", "avx512"])
def test_each_build_of_the_core_agrees(variant, rng, tmp_path):
    from netlaw._core import baseline

    if variant not in baseline.faster_variants():
        pytest.skip(f"this installation or CPU has no {variant} core")
    code = """
import sys, netlaw as nl, numpy as np
x = nl.simulate(nl.laws.kuramoto(sigma=1), np.roll(np.eye(300), 1, 1), np.arange(300), 0.01, 40, seed=0).runs[0][..., 0]
out = np.append(x, nl.kernels.lasso(x[:, 1:9], x[:, 0], 5, tolerance=1e-10).coefficients)
"""
    for name in ("baseline", variant):
        ending = f"assert nl._core._module.__name__.endswith({name!r}); np.save(sys.argv[1], out)"
        command = [sys.executable, "-c", code + ending, tmp_path / name]
        subprocess.run(command, check=True, env=os.environ | {"NETLAW_CORE": name})
    np.testing.assert_allclose(np.load(tmp_path / f"{variant}.npy"), np.load(tmp_path / "baseline.npy"), atol=1e-4)


def test_the_noise_of_a_wide_record_is_fitted_at_many_moments(rng):
    """A few moments may all lie in a transient, and the formula then vanishes where the record goes later."""
    series = nl.Series(rng.normal(size=(301, 2000)))
    design = Design(excerpt(series, Network({}, 2000)), 1)
    equations = with_residuals(design, [Equation(0, np.ones((2000, 300)))])
    assert len(NoiseFit(design, equations, [CONSTANT])._steps) == 300
