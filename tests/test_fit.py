"""The filter's likelihood, `fit`, and what `discover` makes of instruments."""

from dataclasses import replace
from types import SimpleNamespace

import netlaw as nl
import numpy as np
import pytest
import sympy
from conftest import assert_terms, random_network
from netlaw._discover.pool import possible_noises
from netlaw._discover.posing import filter_for, held_parameters, model_of
from netlaw._engine.derivative import derivative
from netlaw._engine.program import values_of
from scipy.integrate import solve_ivp
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal
from yardstick import wild

DECAY = nl.Law({"x": "-k*x"}, noise={"x": "s"}, parameters={"k": 1.0, "s": 0.5})
WELL = nl.Law({"x": "x - x**3"}, {"x": "0.4*(x_j - x)"}, {"x": 0.7})
FITZHUGH = nl.Law(
    {"v": "v - v**3/3 - w + drive", "w": "rate*(v + a - 0.8*w)"},
    noise={"v": "s"},
    parameters={"drive": 0.5, "rate": 0.08, "a": 0.7, "s": 0.1},
)


def flow(law, A, start, dt, steps, seed=0, **options):
    return nl.simulate(law, A, start, dt / 10, steps * 10, 10, seed=seed, scheme="heun", **options)


def z_scores(found, law):
    return {e.term: (e.value - law.parameters[e.term]) / e.error for e in found.estimates if e.term in law.parameters}


@pytest.mark.parametrize("text", ["x**3*sin(x)", "abs(x)**1.5", "Max(x, 0.3*x**2)", "tanh(2*x)/(2 + cos(x))", "2**x"])
def test_derivatives_agree_with_differences(text, rng):
    formula, x, points = nl.Law({"x": text}).own["x"], sympy.Symbol("x"), rng.normal(size=50)
    values = values_of(formula, x)
    expected = (values(points + 1e-6) - values(points - 1e-6)) / 2e-6
    np.testing.assert_allclose(values_of(derivative(formula, x), x)(points), expected, rtol=1e-5, atol=1e-7)


def test_the_score_and_the_states_are_those_of_the_joint_gaussian(rng):
    x = flow(DECAY, None, 0, 0.2, 3000).runs[0] + rng.normal(0, 0.2, (3001, 1, 1))
    found = nl.fit(DECAY, nl.Series(x, 0.2), sensor="white")
    (k, s), y = found.law.parameters.values(), x[:300, 0, 0]
    signal = s**2 / (2 * k) * toeplitz(np.exp(-k * 0.2 * np.arange(300)))
    total = signal + found.sensor_noise["x"] ** 2 * np.eye(300)
    expected = multivariate_normal(cov=total).logpdf(y) - multivariate_normal(cov=total[0, 0]).logpdf(y[0])
    # The two differ in what they assume before the first sample.
    assert found.score(nl.Series(x[:300], 0.2)) == pytest.approx(expected / 299, abs=3e-3)
    smoothed = found.states(nl.Series(x[:300], 0.2)).runs[0][:, 0, 0]
    np.testing.assert_allclose(smoothed[10:], (signal @ np.linalg.solve(total, y))[10:], atol=1e-3)


def test_intervals_cover_under_white_error(rng):
    z = []
    for seed in range(40):
        x = flow(DECAY, None, np.zeros((4, 1)), 0.2, 500, seed).runs[0]
        found = nl.fit(DECAY, nl.Series(x + rng.normal(0, 0.1, x.shape), 0.2), sensor="white")
        z += z_scores(found, DECAY).values()
    assert np.sum(np.abs(z) < 1.96) >= 70 and 42 <= np.sum(np.abs(z) < 0.98) <= 66


def test_a_hidden_variable_from_a_poor_start(rng, tmp_path):
    x = flow(FITZHUGH, None, [0, 0], 0.25, 2000).runs[0]
    series = nl.Series(x[..., :1] + rng.normal(0, 0.05, (2001, 1, 1)), 0.25, ["v"])
    found = nl.fit(FITZHUGH.with_parameters(rate=0.24, a=0.25, s=0.3), series, fixed=["drive"])
    assert found.explained and np.abs([*z_scores(found, FITZHUGH).values()]).max() < 3
    assert np.std(found.states(series).runs[0][..., 1] - x[..., 1]) < 0.02
    assert found.forecast(series, 5, 2).variables == ("v", "w")
    found.save(tmp_path / "fit.netlaw")
    found.report(tmp_path / "fit.html")
    assert nl.load(tmp_path / "fit.netlaw").score(series) == found.score(series)


def test_parameters_that_make_up_for_each_other_are_named():
    law = nl.Law({"x": "-a*b*x"}, noise={"x": "s"}, parameters={"a": 1.0, "b": 2.0, "s": 1.0})
    (note,) = nl.fit(law, flow(DECAY, None, 0, 0.2, 2000)).ambiguities
    assert note.startswith("the value of a, b:")


def test_a_wrong_law_is_not_explained():
    assert not nl.fit(DECAY, flow(WELL, np.zeros((5, 5)), 0.5, 0.1, 4000)).explained


def test_a_found_law_is_fitted_to_a_second_record(rng):
    A = random_network(rng, 10, 0, 4)
    found = nl.discover(flow(WELL, A, 0.5, 0.05, 4000), A)
    other = nl.Law({"x": "2*x - x**3"}, {"x": "0.2*(x_j - x)"}, {"x": 0.7})
    again = nl.fit(found, flow(other, A, 0.5, 0.05, 8000))
    assert_terms(again.law.own["x"], {"x": 2, "x**3": -1}, 0.08)
    assert_terms(again.law.coupling["links"]["x"], {"x_j": 0.2, "x": -0.2}, 0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensor": "pink"}, "not 'pink'"),
        ({"fixed": ["q"]}, "fixed names 'q'"),
        ({"law": nl.Law({"x": "-y(t - 1)", "y": "x"})}, "only a measured variable can be delayed"),
        ({"law": nl.Law({"y": "-y"})}, "the series has the variable 'x'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        nl.fit(**{"law": DECAY, "series": flow(DECAY, None, 0, 0.2, 100)} | options)


@pytest.mark.parametrize(
    ("sensor", "kind"),
    [
        (lambda x, rng: x + lfilter([0.15], [1, -0.6], rng.normal(size=x.shape), 0), "coloured"),
        (lambda x, rng: lfilter([0.3], [1, -0.7], x, 0) + rng.normal(0, 0.01, x.shape), "lagging"),
        (lambda x, rng: np.where(rng.random(x.shape) < 0.001, -9999, x), "glitches"),
    ],
)
def test_the_sensor_is_inferred_and_the_law_is_right(sensor, kind, rng):
    A = random_network(rng, 10, 0, 4)
    found = nl.discover(nl.Series(sensor(flow(WELL, A, 0.0, 0.1, 10_000).runs[0], rng), 0.1), A)
    assert kind in found.sensor.kinds and found.explained and found.substeps == np.inf
    assert_terms(found.law.own["x"], {"x": 1, "x**3": -1}, 0.08)
    assert float(found.law.noise["x"]) == pytest.approx(0.7, rel=0.04)


def test_a_frames_mean_is_told_from_an_instant(rng):
    x = nl.simulate(DECAY, None, np.zeros((10, 1)), 0.01, 99_999, seed=0).runs[0]
    found = nl.fit(DECAY, nl.Series(x.reshape(-1, 25, 10, 1).mean(1), 0.25))
    assert "averaged" in found.sensor.kinds
    assert found.law.parameters == pytest.approx(DECAY.parameters, rel=0.05)


def test_relative_error_is_not_noise_of_the_dynamics(rng):
    def rates(_, u):
        return [0.55 * u[0] - 0.028 * u[0] * u[1], 0.024 * u[0] * u[1] - 0.8 * u[1]]

    x = solve_ivp(rates, (0, 40), [34, 6], t_eval=np.arange(0, 40, 0.25), rtol=1e-9).y.T
    found = nl.discover(
        nl.Series((x * rng.lognormal(0, 0.05, x.shape))[:, None], 0.25, ["h", "p"]), terms=["h", "p", "h*p"]
    )
    assert found.sensor.kinds == ("relative",) and not any(found.law.noise.values())
    assert_terms(found.law.own["h"], {"h": 0.55, "h*p": -0.028}, 0.05)


def test_coefficients_that_differ_by_node_are_found_before_the_network_is_doubted():
    case = wild.law_case(wild.SYSTEMS["hopf"], "noiseless", 3, n=8)
    found = nl.discover(nl.Series(list(case.x), 0.06, ["x", "y"]), case.truth.A)
    assert found.explained and found.wiring is None and not any(found.law.noise.values())
    assert case.error(found.law.drift(case.probes, case.truth.A)) < 0.002


def test_by_node_can_be_stated(rng):
    law = nl.Law({"x": "-k*x"}, noise={"x": 0.5}, parameters={"k": rng.uniform(0.5, 2, 6)})
    series, A = flow(law, None, 0, 0.1, 10_000), np.zeros((6, 6))
    (rates,) = nl.discover(series, A, by_node=["x"]).law.parameters.values()
    np.testing.assert_allclose(-rates, law.parameters["k"], atol=0.2)
    assert not nl.discover(series, A, by_node="none", terms=["x"]).law.parameters


def test_clamped_nodes_are_sources_only(rng):
    A = random_network(rng, 10, 1, 4)
    runs = [flow(WELL, A, 0.5, 0.05, 1500, node, clamp={node: 2.0}) for node in range(10)]
    series = nl.Series([run.runs[0] for run in runs], 0.05, clamped=list(np.eye(10, dtype=bool)))
    found = nl.discover(series, A)
    assert found.explained
    assert_terms(found.law.own["x"], {"x": 1, "x**3": -1}, 0.08)


def test_a_weight_has_the_sign_of_its_sources_effect(rng):
    A = random_network(rng, 8, 1, 3)
    law = nl.Law({"x": "-x"}, {"x": "-0.4*x_j"}, {"x": 0.5})
    wiring = nl.discover(flow(law, A, 0, 0.05, 20_000)).wiring
    assert wiring.auroc(A) > 0.99 and (wiring.table()["weight"] < 0).all()


def test_a_noiseless_saturation_ends_without_the_terms_that_imitated_it():
    law = nl.Law({"x": "0.6 - 1.5*x/(0.3 + x)"})
    series = nl.simulate(law, None, [[[0.01]], [[1]], [[3]]], 0.005, 990, 10, scheme="rk4")
    found = nl.discover(series)
    assert found.explained and len(sympy.Add.make_args(found.law.own["x"])) == 2
    np.testing.assert_allclose(found.law.drift([[0.1], [2.0]]), law.drift([[0.1], [2.0]]), rtol=1e-3)


@pytest.mark.parametrize("samples", [1, 4])
def test_a_forecast_starts_from_a_few_noisy_samples(samples):
    rng = np.random.default_rng(0)
    law = nl.Law({"x": "-k*x"}, noise={"x": "s"}, parameters={"k": 1.0, "s": 1.0})
    x = nl.simulate(law, None, 0.0, 0.01, 40_000, 10, seed=0).runs[0]
    found = nl.fit(law, nl.Series(x + rng.normal(0, 0.1, x.shape), 0.1), sensor="white")
    futures = found.forecast(nl.Series(np.full((samples, 1, 1), 1.0), 0.1), 10, 2000, seed=0).runs
    assert np.mean(futures, 0)[-1].item() == pytest.approx(np.exp(-1), abs=0.1)


def test_a_sensors_error_may_differ_by_node(rng, tmp_path):
    sizes = np.geomspace(0.1, 0.6, 8)
    x = flow(DECAY, None, np.zeros(8), 0.1, 3000).runs[0]
    series = nl.Series(x + sizes[:, None] * rng.normal(size=x.shape), 0.1)
    for found in (nl.fit(DECAY, series), nl.discover(series)):
        assert found.explained and found.sensor.kinds == ("white",)
        np.testing.assert_allclose(found.sensor_noise["x"] * np.array(found.sensor.scales["x"]), sizes, rtol=0.1)
    found.save(tmp_path / "law")
    assert nl.load(tmp_path / "law").score(series) == pytest.approx(found.score(series))
    assert not nl.fit(DECAY, nl.Series(x + 0.3 * rng.normal(size=x.shape), 0.1)).sensor.scales


def test_a_covariance_cannot_outlast_its_variances(rng):
    x, y = sympy.symbols("x y")
    states = rng.normal(size=(2, 1000))
    library = SimpleNamespace(values=lambda formula: values_of(formula, x, y)(*states))
    variances = {(0, 0): {x**2: 1.0}, (1, 1): {y**2: 1.0}}
    assert possible_noises(variances | {(1, 0): {sympy.S.One: 0.3}}, library) == variances
    assert (1, 0) in possible_noises(variances | {(1, 0): {x * y: -1.0}}, library)


def test_with_pinned_sources_a_nodes_parameter_reaches_no_other_node(rng):
    A, law = np.eye(3, k=-1), nl.Law({"x": "-k*x"}, {"x": "x_j"}, {"x": 0.1}, {"k": np.ones(3)})
    series = nl.Series(flow(law, A, 1, 0.1, 50).runs[0] + rng.normal(0, 0.1, (51, 3, 1)), 0.1)
    whole = filter_for(law, series, law.network_for(A, 3), 1)
    parameters = held_parameters(law, whole) | nl.fit(law, series, A, sensor="white").sensor.parameters(3)
    moved = parameters | {"k": parameters["k"].held_at(np.array([2.0, 1, 1]))}
    for is_pinned in (False, True):
        model = replace(model_of(law, "prompt"), is_pinned=is_pinned)
        before, after = (whole.trace(model, values).readings[0] for values in (parameters, moved))
        assert np.array_equal(before[1:], after[1:]) == is_pinned


@pytest.mark.parametrize("coupling", [None, {"v": "0.05*(v_j - v)"}])
def test_one_run_of_many_nodes_is_filtered_to_the_same_bits_on_any_threads(coupling, rng):
    law = nl.Law(FITZHUGH.own, coupling, {"v": "s"}, FITZHUGH.parameters)
    A = random_network(rng, 70, 2, 4) if coupling else None
    v = flow(law, A, rng.normal(size=(70, 2)), 0.25, 150).runs[0][..., 0]
    series = nl.Series(v + rng.normal(0, 0.05, v.shape), 0.25, ["v"])
    one, *others = (nl.fit(law, series, A, sensor="white", threads=threads).estimates for threads in (1, 2, 6))
    assert others == [one, one]
