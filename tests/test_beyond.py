"""Formulas beyond the library, hidden variables and delays."""

import netlaw as nl
import numpy as np
import pytest
import sympy
from conftest import assert_terms, random_network
from netlaw._discover.expressions import curves
from netlaw._discover.terms import FAMILIES
from scipy.integrate import solve_ivp
from yardstick import wild


def flow(rates, starts, dt=0.05, samples=150):
    rate = sympy.lambdify(sympy.symbols(list(rates)), [sympy.sympify(formula) for formula in rates.values()])
    times = dt * np.arange(samples)
    runs = [
        solve_ivp(lambda _, u: rate(*u), times[[0, -1]], x0, "DOP853", times, rtol=1e-9, atol=1e-11).y.T
        for x0 in starts
    ]
    return nl.Series([run[:, None] for run in runs], dt, list(rates))


def assert_drift(found, law, states, network, rel):
    true = law.drift(states, network)
    assert np.abs(found.law.drift(states, network) - true).max() < rel * np.abs(true).max()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_family_has_the_slopes_of_its_differences(family):
    u = np.linspace(0.31, 2.9, 7)
    constants = np.array(family.starts(u)[-1:], float)
    value, *slopes = curves(family, u, constants)[:, 0]
    moved = [(u + 1e-7, constants), *((u, constants + 1e-7 * unit) for unit in np.eye(constants.shape[1]))]
    for slope, arguments in zip(slopes, moved, strict=True):
        np.testing.assert_allclose(slope, (curves(family, *arguments)[0, 0] - value) / 1e-7, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("rate", ["2*x*exp(-0.7*x) - 0.5*x", "0.4 - 1.3*x/(0.6 + x)", "0.3*x*log(2.5*x) - 0.2*x**2"])
def test_a_noiseless_formula_holds_far_beyond_its_record(rate):
    found = nl.discover(flow({"x": rate}, [[0.1], [1.0], [4.0]]))
    assert found.explained
    assert_drift(found, nl.Law({"x": rate}), np.linspace(0.02, 12, 30)[:, None, None], None, 2e-3)


def test_a_response_to_the_summed_input_is_no_difference_between_nodes(rng, tmp_path):
    A = random_network(rng, 12, 1, 4, 0.5, 1.5) * rng.choice([-1, 1], 12)
    law = nl.Law({"x": "-x + 2*sigmoid(1.5*(sum_j(x_j) - 0.4))"}, None, {"x": 0.6})
    series = nl.simulate(law, A, 0.5, dt=0.02, steps=24_000, every=5, seed=0, scheme="heun")
    found = nl.discover(series, A)
    assert found.explained and not found.law.parameters
    assert_drift(found, law, rng.permuted(series.runs[0][:200], axis=0), A, 0.1)
    found.save(tmp_path / "law")
    assert nl.load(tmp_path / "law").score(series) == pytest.approx(found.score(series))


def test_a_ratio_of_both_ends(rng):
    A, law = random_network(rng, 6, 1, 3), nl.Law({"x": "0.4 - 0.3*x**2"}, {"x": "x*x_j/(1 + 0.9*x + 0.4*x_j)"})
    series = nl.simulate(law, A, rng.uniform(0.1, 4, (20, 6, 1)), dt=0.05, steps=40, scheme="rk4")
    assert_drift(nl.discover(series, A), law, rng.uniform(0, 10, (50, 6, 1)), A, 2e-3)


@pytest.fixture(scope="module")
def oscillators():
    rng = np.random.default_rng(0)
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "y", "y": "x - x**3 - 0.3*y"}, {"y": "0.3*(x_j - x)"}, {"y": 0.5})
    x = nl.simulate(law, A, [0.5, 0], dt=0.01, steps=40_000, every=10, seed=0, scheme="heun").runs[0]
    return nl.Series(x[..., :1] + rng.normal(0, 0.03, x[..., :1].shape), 0.1), x[..., 1], A


def test_a_hidden_rate_is_found_with_its_law(oscillators, tmp_path):
    series, rate, A = oscillators
    found = nl.discover(series, A)
    assert found.law.variables == ("x", "x_rate") and found.explained
    assert_terms(found.law.own["x_rate"], {"x": 1, "x**3": -1, "x_rate": -0.3}, 0.1)
    assert_terms(found.law.coupling["links"]["x_rate"], {"x_j": 0.3, "x": -0.3}, 0.1)
    assert np.std(found.states(series).runs[0][..., 1] - rate) < 0.2 * rate.std()
    assert "x_rate is the rate of x" in str(found)
    found.report(tmp_path / "law.html")


def test_no_variable_is_hidden_if_that_is_stated_or_time_runs_out(oscillators):
    series, _, A = oscillators
    short = nl.Series(series.runs[0][:500], 0.1)
    assert nl.discover(short, A, terms=["x", "x_j"], hidden="none").law.variables == ("x",)
    late = nl.discover(short, A, time_limit=1e-3)
    assert late.law.variables == ("x",) and "ran out of time" in " ".join(late.unexplained)
    with pytest.raises(ValueError, match="hidden must be"):
        nl.discover(short, A, hidden="some")


def test_a_lagging_sensor_is_no_hidden_variable(rng):
    x = nl.simulate(nl.Law({"x": "x - x**3"}, None, {"x": 0.7}), None, np.zeros(6), 0.02, 20_000, 5, seed=0).runs[0]
    for t in range(1, len(x)):
        x[t] = 0.6 * x[t - 1] + 0.4 * x[t]
    found = nl.discover(nl.Series(x + rng.normal(0, 0.01, x.shape), 0.1), np.zeros((6, 6)))
    assert found.law.variables == ("x",) and "lagging" in found.sensor.kinds


def test_a_map_gets_its_last_value():
    henon = nl.Law({"x": "1 - 1.4*x**2 + 0.3*y", "y": "x"}, noise={"x": 0.003}, discrete=True)
    x = nl.simulate(henon, None, [0.1, 0.1], steps=2000, seed=0).runs[0][..., :1]
    found = nl.discover(nl.Series(x, discrete=True))
    assert_terms(found.law.own["x"], {"1": 1, "x**2": -1.4, "x_before": 0.3}, 0.01)


def test_a_delay_of_the_links_is_found(rng, tmp_path):
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "-x"}, {"x": "0.4*x_j(t - 1.23)"}, {"x": 1})
    series = nl.simulate(law, A, 0, dt=0.01, steps=50_000, every=10, seed=0)
    found = nl.discover(series, A)
    (delay,) = (estimate for estimate in found.estimates if estimate.part == "delay")
    assert delay.value == pytest.approx(1.23, abs=0.07) and found.explained and not found.law.inputs
    assert found.score(series) == pytest.approx(nl.fit(law, series, A).score(series), abs=1e-3)
    assert found.forecast(series, steps=3, runs=2).runs[0].shape == (4, 8, 1)
    found.report(tmp_path / "law.html")


def test_networks_forecast_where_no_formula_fits(tmp_path):
    import torch

    law = nl.Law({"x": "0.7*cos(4*x)"}, noise={"x": 0.3}, discrete=True)
    series = nl.simulate(law, None, 0, steps=5000, seed=0)
    with torch.inference_mode(), torch.autocast("cpu"):
        found = nl.discover(series, method="neural", terms=["x"])
        found.save(tmp_path / "law")
        futures = nl.load(tmp_path / "law").forecast([[0.0]], steps=1, runs=400, seed=0)
    assert found.by_networks and "forecasts come from those" in str(found)
    assert np.mean(futures.runs, 0)[1].item() == pytest.approx(0.7, abs=0.1)


def test_a_rate_by_node_does_not_leak_into_the_coupling(rng):
    """Where x has a coefficient by node, x_j - x and x_j are one term."""
    A = random_network(rng, 12, 2, 8, 1, 1)
    rates = rng.uniform(0.5, 4, 12)
    law = nl.Law({"x": "-r*x"}, {"x": "(1 - x)*x_j"}, parameters={"r": rates})
    found = nl.discover(nl.simulate(law, A, rng.random((12, 1)), 0.001, 1000, 10, scheme="rk4"), A)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 1, "x*x_j": -1}, 0.01)
    np.testing.assert_allclose(found.law.parameters["k1"], -rates, rtol=0.01)


def test_a_neurons_slow_current_is_found_from_its_potential(rng):
    A = random_network(rng, 6, 1, 2)
    own = {"x": "x - x**3/3 + y", "y": "-0.08*x - 0.064*y - 0.024"}
    law = nl.Law(own, {"x": "0.05*(x_j - x)"}, {"x": 0.1, "y": 0.02})
    x = nl.simulate(law, A, rng.uniform(-1, 1, (6, 2)), 0.025, 30_000, 10, seed=0, scheme="heun").runs[0][..., :1]
    found = nl.discover(nl.Series(x + rng.normal(0, 0.05, x.shape), 0.25), A)
    assert found.explained and "x_drive adds to the rate of x" in str(found)
    assert_terms(found.law.own["x"], {"x": 1, "x**3": -1 / 3, "x_drive": 1}, 0.05)
    assert_terms(found.law.own["x_drive"], {"x": -0.08, "x_drive": -0.064, "1": -0.024}, 0.1)


def test_a_node_that_dies_out_changes_no_term(rng):
    A = random_network(rng, 10, 2, 4)
    A[0] = 0
    law = nl.Law({"x": "-1.2*x"}, {"x": "0.9*x_j*(1 - x)"}, {"x": "0.3*x*(1 - x)"})
    found = nl.discover(nl.simulate(law, A, 0.5, 0.02, 15_000, seed=0), A)
    assert found.explained
    assert_terms(found.law.own["x"], {"x": -1.2}, 0.06)


def test_networks_stand_beside_a_response_to_the_summed_input(rng):
    A = random_network(rng, 6, 1, 3, 0.5, 1.5) * rng.choice([-1, 1], 6)
    law = nl.Law({"x": "tanh(2*sum_j(x_j))"}, None, {"x": 0.3}, discrete=True)
    found = nl.discover(nl.simulate(law, A, 0.5, steps=600, seed=0), A, "neural")
    assert "sum_j" in str(found.law.own["x"]) and found.networks.misfit.keys() == {"noise"}


def test_a_curve_that_is_all_but_straight_does_not_stand_for_a_polynomial():
    case = wild.law_case(wild.SYSTEMS["hopf"], "clean", 1000)
    found = nl.discover(nl.Series(list(case.x), case.truth.system.dt), case.truth.A)
    assert all(formula.is_polynomial() for formula in found.law.own.values())


def test_a_hidden_variable_does_not_replace_a_lagging_sensor_and_a_response():
    case = wild.law_case(wild.SYSTEMS["rates"], "sluggish", 1200)
    found = nl.discover(nl.Series(list(case.x), case.truth.system.dt), case.truth.A)
    assert found.law.variables == ("x",) and "lagging" in found.sensor.kinds


def test_a_hidden_rate_may_act_on_another_measured_variable(rng):
    law = nl.Law({"x": "v", "z": "v - z", "v": "(1 - x**2)*v - x"}, noise={"z": 0.05, "v": 0.2})
    run = nl.simulate(law, None, rng.uniform(-1, 1, (1, 3)), 0.01, 30_000, 10, seed=0, scheme="heun").runs[0][..., :2]
    found = nl.discover(nl.Series(run + rng.normal(0, 0.02, run.shape), 0.1, ["x", "z"]), hidden=1)
    assert_terms(found.law.own["z"], {"x_rate": 1, "z": -1}, 0.05)
    assert_terms(found.law.own["x_rate"], {"x": -1, "x_rate": 1, "x**2*x_rate": -1}, 0.05)
