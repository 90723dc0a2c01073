"""Sums inside formulas, delays, schemes, bounds, clamps and sweeps, against closed forms and SciPy."""

import netlaw as nl
import numpy as np
import pytest
import sympy
from conftest import random_network
from scipy import sparse, stats
from scipy.integrate import solve_ivp
from scipy.signal import periodogram
from scipy.special import factorial


def order(errors, steps):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize(("scheme", "expected"), [("euler", 1), ("heun", 2), ("rk4", 4)])
def test_each_scheme_has_its_order(scheme, expected, rng):
    A, B, x0 = random_network(rng, 6), random_network(rng, 6), rng.normal(size=(6, 2))
    law = nl.Law({"x": "y + sin(t)", "y": "-x + tanh(sum_j(x_j, a) - y*sum_j(exp(-(x_j - x)**2), b))"})

    def rate(t, u):
        x, y = u.reshape(6, 2).T
        return np.ravel([y + np.sin(t), -x + np.tanh(A @ x - y * (B * np.exp(-((x - x[:, None]) ** 2))).sum(1))], "F")

    exact = solve_ivp(rate, (0, 1), x0.ravel(), "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    ends = [nl.simulate(law, {"b": B, "a": A}, x0, 1 / n, n, scheme=scheme).runs[0][-1].ravel() for n in (25, 50, 100)]
    assert order(np.abs(ends - exact).max(1), [4, 2, 1]) == pytest.approx(expected, abs=0.15)
    np.testing.assert_allclose(law.drift([x0, x0], {"a": A, "b": B}, time=2)[1].ravel(), rate(2, x0), atol=1e-14)


def test_heun_is_ito_and_keeps_a_variance_at_coarse_steps():
    growth = nl.simulate(nl.Law({"x": 0}, None, {"x": "0.5*x"}), None, np.ones(10**5), 0.05, 20, scheme="heun", seed=0)
    assert growth.runs[0][-1].mean() == pytest.approx(1, abs=0.01)  # Stratonovich's is 1.13.
    rest = nl.simulate(nl.Law({"x": "-x"}, None, {"x": 1}), None, np.zeros(10**5), 0.2, 40, scheme="heun", seed=0)
    assert rest.runs[0][-1].var() == pytest.approx(0.5, rel=0.02)  # Euler's is 0.556.


def test_coupling_is_short_for_a_sum_which_noise_may_hold_too(rng):
    A, x0 = random_network(rng, 9), rng.random(9)
    short, long = (
        nl.Law({"x": "-x"}, {"x": "sin(x_j - x)"}, {"x": 1}),
        nl.Law({"x": "-x + sum_j(sin(x_j - x))"}, None, {"x": 1}),
    )
    np.testing.assert_array_equal(*(nl.simulate(law, A, x0, 0.1, 9, seed=0).runs for law in (short, long)))
    kicks = nl.simulate(nl.Law({"x": 0}, None, {"x": "sqrt(sum_j(x_j))"}), A, x0, 1.0, 1, runs=20_000, seed=0).runs
    np.testing.assert_allclose(np.var(kicks, 0)[1, :, 0], A @ x0, rtol=0.05)


@pytest.mark.parametrize(("scheme", "expected"), [("euler", 1), ("heun", 2), ("rk4", 2)])
@pytest.mark.parametrize("by_link", [False, True])
def test_a_delay_between_steps_converges_to_the_method_of_steps(scheme, expected, by_link):
    tau, k = 1 + 1 / 30, np.arange(4)
    exact = np.sum((-1.0) ** k * (3 - (k - 1) * tau) ** k / factorial(k))  # x' = -x(t - tau), from x = 1.
    law = nl.Law({"x": "-sum_j(x_j)" if by_link else "-x(t - tau)"}, parameters={"tau": tau})
    options = {"scheme": scheme, "delays": [[tau]] if by_link else None}
    errors = [
        abs(nl.simulate(law, [[1]], 1.0, 1 / n, 3 * n, **options).runs[0][-1].item() - exact) for n in (10, 40, 160)
    ]
    assert order(errors, [16, 4, 1]) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("scheme", ["heun", "rk4"])
def test_a_delay_far_below_a_step_is_none(scheme):
    laws = [nl.Law({"x": formula}) for formula in ("-x(t - 1e-12)**3", "-x**3")]
    np.testing.assert_allclose(*(nl.simulate(law, None, 1.0, 0.1, 20, scheme=scheme).runs for law in laws), atol=1e-10)


@pytest.mark.parametrize(("size", "runs"), [(7, 1), (7, 11), (1200, 1)])
def test_several_delays_and_delays_by_link_are_the_naive_ones(size, runs, rng):
    A, D, x0 = random_network(rng, size), rng.uniform(0, 0.6, (size, size)), rng.normal(size=(size, 2))
    law = nl.Law(
        {"x": "-y(t - 0.25) + sum_j(x_j)", "y": "x(t - 2*tau) + sum_j(sin(y_j(t - tau) - x(t - 0.1)))"},
        parameters={"tau": 0.17},
    )
    (i, j), states = A.nonzero(), [x0] * 12

    def at(delay, nodes, v):
        whole, share = np.divmod(delay / 0.1, 1)
        past, whole = np.array(states[::-1]), np.int64(whole)
        return (1 - share) * past[whole, nodes, v] + share * past[whole + 1, nodes, v]

    for _ in range(20):
        dx = -at(0.25, np.arange(size), 1) + np.bincount(i, at(D[i, j], j, 0))
        dy = at(0.34, np.arange(size), 0) + np.bincount(i, np.sin(at(D[i, j] + 0.17, j, 1) - at(0.1, i, 0)))
        states.append(states[-1] + 0.1 * np.column_stack([dx, dy]))
    found = nl.simulate(law, A, x0, 0.1, 20, runs=runs, threads=3, delays=sparse.csr_array(D * (A != 0)))
    np.testing.assert_allclose(found.runs[-1], states[11:], atol=1e-10)


@pytest.mark.parametrize(("size", "runs"), [(10, 9), (1500, 1)])
def test_a_delayed_run_continues_exactly_on_any_threads(size, runs, rng):
    A, D = 0.2 * random_network(rng, size), rng.uniform(0, 2, (size, size))
    law, x0 = nl.Law({"x": "y - x(t - 0.33)", "y": "-x + tanh(sum_j(y_j))"}, None, {"y": 0.3}), rng.random((size, 2))
    whole = nl.simulate(law, A, x0, 0.05, 100, runs=runs, seed=1, threads=1, scheme="heun", delays=D)
    first = nl.simulate(law, A, x0, 0.05, 25, 10, runs=runs, seed=1, threads=3, scheme="heun", delays=D)
    np.testing.assert_array_equal(nl.simulate(law, A, first, steps=75, delays=D).runs, np.array(whole.runs)[:, 25:])


def test_a_source_alone_can_be_delayed():
    law = nl.Law({"x": "1"}, {"x": "0.1*sin(x_j(t - 5) - x)"})
    x = nl.simulate(law, 1 - np.eye(2), [[0.0], [0.3]], dt=0.01, steps=40_000).runs[0][:, 0, 0]
    locked = (x[-1] - x[-10_001]) / 100
    assert locked == pytest.approx(1 - 0.1 * np.sin(5 * locked), abs=1e-6)


@pytest.mark.parametrize("scheme", ["euler", "heun"])
def test_reflected_diffusion_is_uniform_or_half_normal(scheme):
    law = nl.Law({"x": 0, "y": 0}, None, {"x": 1, "y": 1}, bounds={"x": (1, 3), "y": (0, None)})
    x, y = nl.simulate(law, None, np.tile([1.0, 0], (20_000, 1)), 0.05, 180, 180, seed=0, scheme=scheme).runs[0][-1].T
    assert stats.kstest(x, stats.uniform(1, 2).cdf).pvalue > 0.001 < stats.kstest(y, stats.halfnorm(0, 3).cdf).pvalue


@pytest.mark.parametrize("noise", ["0.25*sqrt(x)", "0.25*x**p"])
def test_a_root_in_the_noise_survives_its_boundary(noise):
    law = nl.Law({"x": "0.04 - x"}, None, {"x": noise}, {"p": 0.5})
    runs = np.array(nl.simulate(law, None, [0.04], dt=1 / 252, steps=252, runs=4000, seed=0).runs)
    assert runs.min() < 0 and runs[:, -1].mean() == pytest.approx(0.04, rel=0.05)


def test_a_whole_power_in_the_noise_is_no_root():
    law = nl.Law({"x": 0}, None, {"x": "x**p"}, {"p": 2})
    assert np.std(nl.simulate(law, None, -np.ones(5000), 1.0, 1, seed=0).runs[0][1]) == pytest.approx(1, rel=0.05)


def test_knock_outs_by_run(tmp_path):
    law, chain = nl.Law({"x": "1 - x + sum_j(x_j)"}), nl.Wiring(*[30 * np.eye(3, k=-1)] * 3, ("a", "b", "c"))
    series = nl.simulate(law, chain, 5.0, 0.1, 600, scheme="rk4", clamp=[{}, {"b": 0}, {0: {"x": 2}}])
    np.testing.assert_allclose([run[-1, :, 0] for run in series.runs], [[1, 31, 931], [1, 0, 1], [2, 61, 1831]])
    series.write(tmp_path / "s.csv")
    assert [mask[0].tolist() for mask in nl.read_series(tmp_path / "s.csv").clamped] == [
        [0, 0, 0],
        [0, 1, 0],
        [1, 0, 0],
    ]


@pytest.mark.parametrize("runs", [3, 19])
def test_a_sweep_is_its_single_runs(runs, rng):
    A, k, tau = random_network(rng, 5), rng.random((runs, 5)), rng.random(runs)
    law = nl.Law({"x": "-k*x(t - tau) + sum_j(tau*sin(k_j*x_j))"}, parameters={"k": 1, "tau": 1})
    swept = nl.simulate(law.with_parameters(k=nl.by_run(k), tau=nl.by_run(tau)), A, 1.0, 0.1, 30, scheme="heun").runs
    singles = [
        nl.simulate(law.with_parameters(k=a, tau=b), A, 1.0, 0.1, 30, scheme="heun").runs[0]
        for a, b in zip(k, tau, strict=True)
    ]
    np.testing.assert_allclose(swept, singles, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "abs(x*exp(-x))",
        "tan(pi/2 - x)",
        "abs(2**x*exp(sqrt(x)))",
        "atan(tan(pi/2 - x))",
        "sign(exp(x))*tan(x + pi/2)**2",
    ],
)
def test_formulas_that_sympy_rewrites(text, tmp_path):
    nl.Law({"x": text}).write(tmp_path / "law.toml")
    expected = eval(text, vars(np) | {"x": 0.7, "atan": np.arctan})
    assert nl.read_law(tmp_path / "law.toml").drift([[0.7]]).item() == pytest.approx(expected)


def test_a_law_with_all_of_it_reads_back_and_prints(tmp_path, rng):
    own = {"x": "-\u00b5*x(t - tau - 1) + sum_j(x_j(t - 2*tau), 'gap junction')**2/9"}
    law = nl.Law(own, None, {"x": "sum_j(x_j, b)"}, {"tau": 0.1, "\u00b5": nl.by_run([1, 2])}, bounds={"x": (0, None)})
    law.write(tmp_path / "law.toml")
    again, layers = nl.read_law(tmp_path / "law.toml"), dict.fromkeys(law.layers, np.eye(2))
    np.testing.assert_array_equal(*(nl.simulate(one, layers, 0.5, 0.1, 20, seed=0).runs for one in (law, again)))
    assert str(again) == str(law) and r"\sum_j A^{\text{gap junction}}_{ij}" in law.latex()
    x, t = sympy.Function("x"), sympy.Symbol("t")
    assert nl.Law({"x": -x(t - 2)}).own == nl.Law({"x": "-x(t - 2)"}).own


@pytest.mark.parametrize(
    ("own", "options", "error", "message"),
    [
        ("x(t + 1)", {}, ValueError, r"own\['x'\]: the delay in x\(t \+ 1\).*not negative"),
        ("x(t - tau)", {}, ValueError, r"x\(t - tau\) is -1"),
        ("x(t - x)", {}, ValueError, "may use parameters"),
        ("x(t - 1e14)", {}, MemoryError, r"history for the delay in x\(t - 1e\+14\)"),
        ("sum_j(x_j)", {"delays": [[0, -2], [np.nan, 0]]}, ValueError, "link 1 -> 0 is -2"),
        ("sum_j(x_j)", {"delays": 1e14}, MemoryError, "delays="),
        ("sum_j(x_j)", {"delays": np.ones((3, 3))}, ValueError, r"\(3, 3\).*\(2, 2\)"),
        ("sum_j(sum_j(x_j))", {}, ValueError, "cannot hold another"),
        ("x_j + sum_j(x_j)", {}, ValueError, "only a coupling"),
        ("x", {"x0": [1, -3]}, ValueError, r"x of node 1 starts at -3 in run 0, outside its bounds \(0, inf\)"),
        ("x", {"clamp": {5: 0}}, ValueError, "node in clamp"),
        ("x", {"scheme": "rk4"}, ValueError, "without noise"),
    ],
)
def test_what_cannot_be_run_is_named(own, options, error, message):
    with pytest.raises(error, match=message):
        law = nl.Law({"x": own}, None, {"x": 1}, {"tau": -1}, bounds={"x": (0, None)})
        nl.simulate(law, [[0, 1], [0, 0]], **{"x0": 1.0, "dt": 0.1} | options)


def test_ready_made_laws_have_their_known_behaviour():
    def last(law, start, dt, steps, network=((0,),)):
        return nl.simulate(law, np.array(network), start, dt, steps, scheme="rk4").runs[0]

    assert np.hypot(*last(nl.laws.hopf(0.25), [1, 0], 0.05, 1000)[-1, 0]) == pytest.approx(0.5)
    angles = last(nl.laws.swing(np.array([0.5, -0.5]), 1.0), [0, 0], 0.05, 2000, 1 - np.eye(2))[-1, :, 0]
    assert angles[0] - angles[1] == pytest.approx(np.arcsin(0.5))
    spared = last(nl.laws.sir(0.15, 0.1), [1 - 1e-6, 1e-6, 0], 0.5, 2000, 1 - np.eye(2))[-1, 0, 0]
    assert np.log(spared) == pytest.approx(3 * (spared - 1), rel=1e-4)  # The final size, at R0 = 3.
    y = last(nl.laws.jansen_rit(), np.zeros(6), 0.001, 6000)[2000:, 0]
    frequencies, power = periodogram(y[:, 1] - y[:, 2], 1000)
    assert 9 < frequencies[power.argmax()] < 12  # The alpha rhythm.
    assert np.ptp(last(nl.laws.wilson_cowan(), [0.1, 0.1], 0.05, 4000)[-1000:, 0, 0]) > 0.1  # A limit cycle.


@pytest.mark.parametrize(("size", "density"), [(40, 0.9), (40, 0.1), (3000, 0.003)])
@pytest.mark.parametrize("delays", [None, 0.035])
def test_single_precision_follows_double_on_the_same_noise(size, density, delays, rng):
    A = sparse.random_array((size, size), density=density, rng=rng) / (size * density)
    law = nl.Law({"x": "-x + tanh(sum_j(y_j))", "y": "x - y**3"}, {"y": "tanh(x_j - x)"}, {"x": 0.3})
    x0, options = rng.normal(size=(size, 2)), {"seed": 1, "scheme": "heun", "delays": delays}
    double = nl.simulate(law, A, x0, 0.01, 40, runs=19, **options)
    single = nl.simulate(law, A, x0, 0.01, 40, runs=19, dtype="float32", **options)
    assert single.runs[0].dtype == np.float32
    np.testing.assert_allclose(single.runs, double.runs, atol=2e-5)
    half = nl.simulate(law, A, x0, 0.01, 20, dtype=np.float32, **options)
    np.testing.assert_array_equal(nl.simulate(law, A, half, steps=20, delays=delays).runs[0], single.runs[0][20:])


@pytest.mark.parametrize("dtype", ["float16", int, "single precision"])
def test_other_precisions_are_refused(dtype):
    with pytest.raises(ValueError, match="dtype must be 'float64' or 'float32'"):
        nl.simulate(nl.Law({"x": "-x"}), None, 1.0, 0.1, dtype=dtype)
