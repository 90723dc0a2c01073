"""Work on a GPU against the same on the CPU. Without CuPy, the simulation's kernels are built for this machine."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import host_cupy
import netlaw as nl
import numpy as np
import pytest
import torch
from conftest import assert_terms, random_network
from netlaw import _core
from netlaw._simulate.gpu.source import OPERATIONS
from scipy import sparse
from test_formulas import FORMULAS

HAS_CUPY = find_spec("cupy") is not None
needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")
on_card = partial(nl.simulate, device="cuda")


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    if not HAS_CUPY:
        monkeypatch.setitem(sys.modules, "cupy", host_cupy)


def assert_alike(*arguments, atol=1e-12, **options):
    ours, expected = (np.array(run(*arguments, seed=2**63 + 5, **options).runs) for run in (on_card, nl.simulate))
    assert ours.dtype == expected.dtype
    np.testing.assert_allclose(ours, expected, rtol=atol, atol=atol)


def with_hubs(rng, size):
    """Rows of every kind: empty, short, of whole pieces, and of pieces and a rest."""
    A = np.where(rng.random((size, size)) < 5 / size, rng.normal(size=(size, size)), 0)
    for row, links in zip(rng.permutation(size), [0, 127, 128, 129, 256, 257, size], strict=False):
        A[row] = rng.permutation(np.arange(size) < links) * rng.normal(size=size) / 10
    return sparse.csr_array(A)


def test_every_operation_is_the_cores(rng):
    assert set(OPERATIONS) == set(_core.OPERATIONS)
    own = {"x": "x", "y": "y"} | {f"z{k}": formula for k, formula in enumerate(FORMULAS)}
    law = nl.Law(own, parameters={"a": 1.7}, discrete=True)
    assert_alike(law, None, rng.uniform(0.2, 2, (301, len(own))), steps=1)


@pytest.mark.parametrize(("size", "runs"), [(1, 1), (20, 300), (256, 2), (257, 1), (700, 37)])
def test_the_noise_is_the_cores(size, runs):
    law = nl.Law({"x": 0, "y": 0, "z": 0}, None, {"x": 1, "y": 1, "z": 1}, discrete=True)
    assert_alike(law, None, np.zeros((size, 3)), steps=3, runs=runs, atol=5e-6)


@pytest.mark.parametrize(
    ("scheme", "size", "runs"), [("euler", 300, 1), ("heun", 300, 3), ("rk4", 700, 1), ("euler", 700, 35)]
)
def test_a_law_with_every_feature(scheme, size, runs, rng):
    own = {
        "x": "y + u*sin(t) + k*sum_j(sin(x_j - x), a) + sum_j(w_j*y_j - y, b)",
        "y": "-w*x(t - tau) + v + tanh(sum_j(x_j(t - 0.13)*x, a) - sum_j(exp(-(y_j - y)**2), b))",
    }
    parameters = {"k": nl.by_run(rng.random(runs)), "w": rng.random(size), "tau": rng.random(size)}
    law = nl.Law(own, parameters=parameters, inputs=["u", "v"], bounds={"y": (-1, 1)})
    layers = {"a": with_hubs(rng, size), "b": with_hubs(rng, size)}
    delays = {"a": rng.integers(0, 30, (size, size)) / 40}
    inputs = {"u": rng.random(23), "v": rng.random((23, size))}
    options = {"scheme": scheme, "delays": delays, "inputs": inputs, "clamp": {5: {"x": 0.5}}}
    assert_alike(law, layers, rng.random((runs, size, 2)), 0.05, 23, 4, **options, atol=1e-11)


@pytest.mark.parametrize("size", [80, 600])
def test_single_precision(size, rng):
    A, delays = rng.random((2, size, size))
    law = nl.laws.wilson_cowan(sigma=0.01).with_parameters(K=nl.by_run(np.linspace(0, 2 / size, 5)))
    assert_alike(law, A, [0.1, 0.1], 0.05, 5, scheme="heun", delays=delays / 5, dtype="float32", atol=2e-5)


@pytest.mark.parametrize("size", [300, 700])
def test_a_runs_bits_depend_on_neither_the_other_runs_nor_pauses(size, rng):
    A, x0 = with_hubs(rng, size), rng.random(size)
    law = nl.Law({"x": "-x"}, {"x": "sin(x_j - x)"}, {"x": 0.3})
    run = partial(on_card, law, A, dt=0.1, scheme="heun", delays=rng.random((size, size)))
    whole = run(x0, steps=16, seed=1).runs[0]
    np.testing.assert_array_equal(run(x0, steps=16, runs=300 if HAS_CUPY else 3, seed=1).runs[0], whole)
    first = run(x0, steps=7, every=3, seed=1)
    np.testing.assert_array_equal(run(run(first, steps=0), steps=9).runs[0], whole[7:])
    on_cpu = run(first, steps=9, device="cpu").runs[0]
    np.testing.assert_allclose(on_cpu, whole[7:], atol=1e-5)


@pytest.mark.parametrize("size", [9, 600])
def test_an_overflow_is_the_cores_also_in_a_later_launch(size):
    x0 = np.ones((2, size, 2))
    x0[1, [4, 7], 1] = 1e10
    errors = []
    for run in (on_card, nl.simulate):
        with pytest.raises(nl.Diverged) as caught:
            run(nl.Law({"x": "x", "y": "1.18*y"}, discrete=True), None, x0, steps=10_000, every=1000)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    np.testing.assert_allclose(*(error.series.runs for error in errors), rtol=1e-11)


def test_a_device_that_cannot_serve_is_named(monkeypatch):
    run = partial(nl.simulate, nl.Law({"x": "-x"}), None, 1.0, 0.1)
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        run(device="gpu")
    with pytest.raises(ValueError, match="cannot use device='cuda:99'"):
        run(device="cuda:99")
    with ThreadPoolExecutor() as pool, pytest.raises(ValueError, match="leave out executor="):
        run(device="cuda", executor=pool)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "netlaw._simulate.gpu.integrate")
    with pytest.raises(ImportError, match=r"extra \[cuda\]"):
        run(device="cuda")


@needs_card
@pytest.mark.parametrize("per_link", [False, True])
def test_sums_and_their_gradients_stay_on_the_card(per_link, rng):
    A = with_hubs(rng, 300)
    values = rng.normal(size=(A.nnz if per_link else 300, 2))
    found = []
    for device in ("cuda", "cpu"):
        tensor = torch.tensor(values, device=device, requires_grad=True)
        sums = nl.kernels.aggregate(A, tensor, per_link=per_link)
        assert sums.device == tensor.device
        found.append(torch.cat([sums, *torch.autograd.grad(sums.sin().sum(), tensor)]).detach().cpu())
    np.testing.assert_allclose(*found, atol=1e-12)


@needs_card
def test_training_agrees_with_the_cpus(rng):
    A = random_network(rng, 12)
    series = nl.simulate(nl.Law({"x": "x - x**3"}, {"x": "0.4*(x_j - x)"}, {"x": 0.7}), A, 0.5, 0.02, 30_000, seed=0)
    ours, expected = (nl.discover(series, A, method="neural", device=device) for device in ("cuda", "cpu"))
    assert_terms(ours.law.own["x"], {"x": 1, "x**3": -1}, 0.1)
    x = np.linspace(-1.3, 1.3, 30)[:, None]
    np.testing.assert_allclose(ours.networks.own(x), expected.networks.own(x), atol=0.05)
    np.testing.assert_allclose(ours.networks.coupling(x, -x), expected.networks.coupling(x, -x), atol=0.05)
