import multiprocessing

import netlaw as nl
import networkx
import numpy as np
import pytest
import sympy
from conftest import random_network
from netlaw._simulate.scheme import step_of
from scipy import sparse, stats


def normals(size, steps=1, **options):
    law = nl.Law({"x": 0}, noise={"x": 1}, discrete=True)
    return np.array(nl.simulate(law, None, np.zeros(size), steps=steps, **options).runs)[:, 1:, :, 0]


@pytest.mark.parametrize("size", [5, 40, 700])
@pytest.mark.parametrize(
    "coupling", ["x_j", "x_j - x", "sin(x_j - x - a)", "(1 - y)*tanh(k_j*x_j)", "exp(-(x_j - x)**2)*y_j + k*x"]
)
def test_a_step_is_the_naive_sum_over_links(coupling, size, rng):
    layers = {"p": random_network(rng, size, 0, 4, -1, 1), "q": random_network(rng, size)}
    layers["p"][0] = rng.normal(size=size)
    k, x0 = rng.random(size), rng.normal(size=(size, 2))
    law = nl.Law({"x": "-k*x", "y": "x*t"}, {"p": {"x": coupling}, "q": {"y": coupling}}, None, {"k": k, "a": 0.3})
    g = sympy.lambdify(sympy.symbols("x y k x_j y_j k_j a"), sympy.sympify(coupling))
    x = x0
    for step in range(3):
        pairs = g(x[:, :1], x[:, 1:], k[:, None], x[:, 0], x[:, 1], k, 0.3)
        drift = [-k * x[:, 0] + (layers["p"] * pairs).sum(1), x[:, 0] * 0.1 * step + (layers["q"] * pairs).sum(1)]
        x = x + 0.1 * np.stack(drift, 1)
    for runs in (1, 9):
        np.testing.assert_allclose(nl.simulate(law, layers, x0, 0.1, 3, runs=runs).runs[-1][-1], x, atol=1e-11)


def test_the_noise_is_philox_through_box_muller():
    # Random123's known answer for the counter 0 and the key 0.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], np.uint32).view(np.int32).astype(float)
    radii, angles = np.sqrt(-2 * np.log(np.abs(words[:2]) / 2**31)), np.pi * words[2:] / 2**31
    expected = np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])
    np.testing.assert_allclose(normals(64, seed=0)[0, 0, ::16], expected, atol=2e-6)


@pytest.mark.parametrize("size", [7, 1000])
def test_the_noise_is_normal_and_independent(size):
    z = normals(size, 60_000 // size, runs=8, seed=1)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
    assert stats.kurtosis(z.ravel()) == pytest.approx(0, abs=0.03)
    for axis in range(3):
        assert abs(np.mean(z * np.roll(z, 1, axis))) < 4 / z.size**0.5


def test_strong_order_is_a_half_and_weak_order_is_one():
    law = nl.Law({"x": "x", "w": 0}, noise={"x": ["0.8*x"], "w": [1]})
    strong, weak, steps = [], [], np.array([16, 64, 256])
    for count in steps:
        x, w = nl.simulate(law, None, np.tile([1.0, 0], (40_000, 1)), 1 / count, count, count, seed=2).runs[0][-1].T
        error = x - np.exp(1 - 0.32 + 0.8 * w)
        strong.append(np.abs(error).mean())
        weak.append(abs(error.mean()))
    assert -np.polyfit(np.log(steps), np.log(strong), 1)[0] == pytest.approx(0.5, abs=0.08)
    assert -np.polyfit(np.log(steps), np.log(weak), 1)[0] == pytest.approx(1, abs=0.2)


def test_a_linear_network_has_the_covariance_of_its_lyapunov_equation(rng):
    from scipy.linalg import solve_discrete_lyapunov

    A = random_network(rng, 6, 1, 3, -0.4, 0.4)
    series = nl.simulate(nl.Law({"x": "-x"}, {"x": "x_j"}, {"x": 0.7}), A, 0, 0.05, 300, 300, runs=20_000, seed=3)
    expected = solve_discrete_lyapunov(np.eye(6) + 0.05 * (A - np.eye(6)), 0.49 * 0.05 * np.eye(6))
    np.testing.assert_allclose(np.cov(np.array(series.runs)[:, -1, :, 0].T), expected, atol=0.012)


def test_a_noise_matrix_gives_its_square():
    root = np.array([[1, 0.5, 0], [-0.3, 0, 2]])
    law = nl.Law({"x": 0, "y": 0}, noise=dict(zip("xy", root, strict=True)))
    ends = nl.simulate(law, None, np.zeros((100_000, 2)), 0.25, 4, seed=4).runs[0][-1]
    np.testing.assert_allclose(np.cov(ends.T), root @ root.T, atol=0.05)


@pytest.mark.parametrize(("size", "runs"), [(20, 1), (20, 19), (3000, 1), (300, 5), (70_000, 1)])
def test_a_seed_gives_the_same_bits_on_any_threads(size, runs, rng):
    A, x0 = (sparse.random_array((size, size), density=6 / size, rng=rng, format="csr") / 4, rng.random((size, 3)))
    one, *others = (nl.simulate(nl.laws.lorenz(), A, x0, 0.002, 50, 1, runs, 5, threads).runs for threads in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(one, other)
    np.testing.assert_allclose(one[0], nl.simulate(nl.laws.lorenz(), A, x0, 0.002, 50, seed=5).runs[0], rtol=1e-9)


def test_thinned_and_continued_runs_are_parts_of_the_whole(rng):
    law, A, x0 = nl.laws.rossler(), random_network(rng, 10), rng.random((10, 3))
    whole = np.array(nl.simulate(law, A, x0, 0.01, 100, runs=2, seed=6).runs)
    first = nl.simulate(law, A, x0, 0.01, 45, every=10, runs=2, seed=6)
    second = nl.simulate(law, A, first, steps=55, every=5)
    np.testing.assert_array_equal(first.runs, whole[:, :45:10])
    np.testing.assert_array_equal(second.runs, whole[:, 45::5])
    assert (first.dt, second.times[0][0]) == pytest.approx((0.1, 0.45))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("size", [300, 140_000])
@pytest.mark.parametrize(
    "coupling",
    [
        "sum_j(x_j)",
        "sum_j(tanh(x*x_j)) + sum_j(x_j/(1 + (x_j - x)**2))",
        "tanh(sum_j(1/x_j))",
        "sum_j(sin(x_j - x))",
        "tanh(sum_j(1/x_j)) + sum_j(sin(x_j - x))",
    ],
)
def test_a_long_run_with_hubs_has_the_bits_of_short_ones(coupling, size, dtype, rng):
    """Only a long run sums a sorted copy of the links. Node 0 stays at zero, so some sums are infinite."""
    targets = (size * rng.random(3 * size) ** 4).astype(int) * 7 % (size - 1) + 1
    sources = rng.integers(0, min(size, 1000), 3 * size)
    A = sparse.csr_array((rng.random(3 * size) / np.bincount(targets)[targets], (targets, sources)), (size, size))
    law, x0 = nl.Law({"x": f"-x + {coupling}"}, noise={"x": "0.1*x"}), np.append(0, 1 + rng.random(size - 1))
    short = nl.simulate(law, A, x0, 0.01, 12, 12, seed=0, dtype=dtype)
    long = nl.simulate(law, A, x0, 0.01, 24, 24, seed=0, dtype=dtype)
    assert np.array_equal(long.runs[0][-1], nl.simulate(law, A, short, steps=12, every=12).runs[0][-1])


def test_a_chain_has_one_direction_in_every_form():
    matrix = np.eye(3, k=-1)
    law = nl.Law({"x": 0}, {"x": "x_j"}, discrete=True)
    for network in (matrix, sparse.coo_array(matrix), networkx.DiGraph([(1, 2), (0, 1)]), {"links": matrix}):
        np.testing.assert_array_equal(nl.simulate(law, network, [1, 0, 0], steps=2).runs[0][..., 0], np.eye(3))


def test_inputs_drive_the_nodes():
    law = nl.Law({"x": "u"}, inputs=["u"])
    assert nl.simulate(law, None, [0, 1], 1.0, 3, inputs={"u": [1, 2, 3]}).runs[0][:, 1, 0].tolist() == [1, 2, 4, 7]


def test_an_overflow_names_its_place_and_keeps_the_record():
    with pytest.raises(nl.Diverged, match=r"variable y of node 1 .* time 10 ") as raised:
        nl.simulate(nl.Law({"x": "x", "y": "y*y"}, discrete=True), None, [[1, 1], [1, 2], [1, 0]], steps=50)
    assert raised.value.series.runs[0][:, 1, 1].tolist() == [2.0**2**k for k in range(10)]


def test_a_law_is_prepared_once():
    assert step_of(nl.laws.sis(sigma=0.1)) is step_of(nl.laws.sis(3.0, 0.5, 0.2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x0": np.ones((3, 4))}, ValueError, r"shape \(3, 4\).*need \(4, 3\)"),
        ({"x0": [1, np.inf, 0]}, ValueError, "x0 holds inf at variable 1"),
        ({"network": np.ones((4, 5))}, ValueError, "must be square"),
        ({"network": np.diag([1, 1, np.nan, 1])}, ValueError, "nan for the link 2 -> 2"),
        ({"network": {"a": np.eye(4), "b": np.eye(4)}}, ValueError, "layers"),
        ({"network": sparse.csr_array(([1.0], [9], [0, 1, 1, 1, 1]), (4, 4))}, ValueError, "malformed"),
        ({"dt": -1}, ValueError, "dt must be"),
        ({"steps": 10**13}, MemoryError, "every="),
        ({"law": nl.laws.lorenz(np.ones(3))}, ValueError, "'gamma' has 3 values"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        nl.simulate(**{"law": nl.laws.lorenz(), "network": np.eye(4), "x0": np.ones((4, 3)), "dt": 0.01} | options)


def _threaded_total(_):
    return float(normals(5000, 3, seed=0, threads=2).sum())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_fork_after_a_threaded_call_does_not_hang():
    total = _threaded_total(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(_threaded_total, [0]).get(30) == [total]
