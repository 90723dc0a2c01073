import netlaw as nl
import numpy as np
import pytest
import sympy
from conftest import assert_terms, random_network
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.excerpts import excerpt
from netlaw._discover.library import Library
from netlaw._discover.neural import propose
from netlaw._discover.pairs import Pairs
from netlaw._model.network import as_network
from yardstick import problems, scores

WELL = nl.Law({"x": "x - x**3"}, {"x": "0.4*(x_j - x)"}, {"x": 0.7})
WELL_OWN, WELL_COUPLING = {"x": 1, "x**3": -1}, {"x_j": 0.4, "x": -0.4}


def record(law, size=20, dt=0.02, steps=10_000, every=1, seed=0, start=(0, 1), **options):
    rng = np.random.default_rng(seed)
    A = random_network(rng, size, 0, 4, 0.5, 1.5)
    x0 = rng.uniform(*start, (size, len(law.variables)))
    return nl.simulate(law, A, x0, dt / every, steps * every, every, seed=seed, **options), A


def assert_well(found, rel=0.06):
    assert_terms(found.law.own["x"], WELL_OWN, rel)
    assert_terms(found.law.coupling["links"]["x"], WELL_COUPLING, rel)


def value(formula, **point):
    return float(formula.subs(point))


def test_a_clean_record():
    series, A = record(WELL)
    found = nl.discover(series, A)
    assert_well(found)
    assert float(found.law.noise["x"]) == pytest.approx(0.7, rel=0.01)
    assert found.explained and found.substeps == 1 and found.sensor_noise == {"x": 0} and found.wiring is None
    assert "std. error" in str(found)
    assert str(nl.discover(series, A, threads=1)) == str(found)


def test_errors_are_those_of_ordinary_least_squares():
    series, A = record(WELL)
    x = series.runs[0][..., 0]
    columns = np.stack([x, x**3, x @ A.T - x * A.sum(1)], -1)[:-1].reshape(-1, 3)
    expected = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * 0.49 / 0.02)
    table = nl.discover(series, A, terms=["x", "x**3", "x_j - x"]).table()
    np.testing.assert_allclose(table["error"][:3], expected, rtol=0.05)


def test_intervals_cover_the_truth_at_their_rate():
    law, covered = nl.Law({"x": "0.5 - x"}, {"x": "0.2*x_j"}, {"x": 0.5}), []
    for seed in range(40):
        table = (
            nl.discover(*record(law, 8, 0.1, 2500, 4, seed, scheme="heun"), terms=["1", "x", "x_j"])
            .table()
            .set_index("term")
        )
        for term, true in {"x": -1, "x_j": 0.2}.items():
            covered.append(abs(table.value[term] - true) / table.error[term])
    # Of 80, 95% intervals hold fewer than 70 once in 500 times; those of half the width hold about 54.
    assert np.sum(np.less(covered, 1.96)) >= 70 and 42 <= np.sum(np.less(covered, 0.98)) <= 66


def test_a_self_link_under_a_difference_is_exactly_zero():
    """Its rounding error once passed for a column, and got a weight of 1e16."""
    series, A = record(WELL, steps=100)
    design = Design(excerpt(series, as_network(A)), 1)
    pairs = Pairs(design, with_residuals(design, [Equation(0, np.ones((20, 100)))]))
    values = pairs.values([sympy.sympify("0.40831*(x_j - x)")], 1, np.arange(3))[0]
    assert values.any(1).tolist() == [True, False, True]


def test_coarse_steps():
    found = nl.discover(*record(WELL, dt=0.1, every=50))
    assert_well(found, 0.04)
    assert found.substeps > 4


def test_sensor_noise(rng):
    series, A = record(WELL, steps=20_000)
    found = nl.discover(nl.Series(series.runs[0] + rng.normal(0, 0.1, series.runs[0].shape), 0.02), A)
    assert_well(found, 0.08)
    assert found.sensor_noise["x"] == pytest.approx(0.1, rel=0.03)
    assert float(found.law.noise["x"]) == pytest.approx(0.7, rel=0.03)


def test_many_short_runs_with_gaps(rng):
    A = random_network(rng, 20, 0, 4)
    runs = np.array(nl.simulate(WELL, A, rng.normal(size=(500, 20, 1)), 0.05, 7, seed=1).runs)
    runs[rng.random(runs.shape) < 0.2] = np.nan
    assert_well(nl.discover(nl.Series(list(runs), 0.05), A), 0.15)


def test_runs_of_unequal_length_and_step(rng):
    A = random_network(rng, 20, 0, 4)
    runs = [nl.simulate(WELL, A, 0.5, dt, steps, seed=steps).runs[0] for dt, steps in ((0.01, 9000), (0.04, 4000))]
    assert_well(nl.discover(nl.Series(runs, [0.01, 0.04]), A))


@pytest.mark.parametrize(("unit", "clock"), [(1e6, 1e-6), (1e-6, 1e6)])
def test_units_only_rescale_coefficients(unit, clock):
    series, A = record(WELL)
    found = nl.discover(nl.Series(series.runs[0] * unit, 0.02 * clock), A)
    assert_terms(found.law.own["x"] * clock, {"x": 1, "x**3": -(unit**-2)}, 0.06)
    assert_terms(found.law.coupling["links"]["x"] * clock, WELL_COUPLING, 0.06)


def test_single_precision_with_a_large_offset():
    series, A = record(WELL)
    own = nl.discover(nl.Series((series.runs[0] + 1000).astype(np.float32), 0.02), A).law.own["x"]
    assert [value(own, x=1000 + x) for x in (-1.5, 0.5)] == pytest.approx([1.875, 0.375], rel=0.1)


def test_a_record_without_noise():
    law = nl.Law({"x": "y", "y": "(1 - x**2)*y - x"}, {"y": "0.1*(x_j - x)"})
    found = nl.discover(*record(law, size=8, dt=0.05, steps=1000, every=2000, start=(-3, 3)))
    assert_terms(found.law.own["y"], {"y": 1, "x**2*y": -1, "x": -1}, 0.005)
    assert_terms(found.law.own["x"], {"y": 1}, 0.005)
    assert found.explained


def test_a_map():
    found = nl.discover(
        *record(
            nl.Law({"x": "3.7*x*(1 - x)"}, {"x": "0.01*(x_j - x)"}, {"x": 0.002}, discrete=True),
            steps=500,
            start=(0.3, 0.7),
        )
    )
    assert_terms(found.law.own["x"], {"x": 3.7, "x**2": -3.7}, 0.002)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.01, "x": -0.01}, 0.02)
    assert found.law.discrete


@pytest.mark.parametrize("wrapped", [False, True])
def test_phases_with_a_lag_and_frequencies_of_their_own(wrapped, rng):
    omega = rng.normal(3, 1, 20)
    series, A = record(nl.laws.kuramoto(omega, 0.4, 0.6, 0.4), dt=0.05)
    found = nl.discover(nl.Series(series.runs[0] % (2 * np.pi) if wrapped else series.runs[0], 0.05), A)
    coupling = found.law.coupling["links"]["x"]
    assert len(sympy.Add.make_args(coupling)) == 1
    assert [value(coupling, x=1, x_j=u) for u in (1.6, 3)] == pytest.approx([0, 0.4 * np.sin(1.4)], abs=0.015)
    np.testing.assert_allclose(found.law.parameters["c_x"], omega, atol=0.08)


@pytest.mark.parametrize(
    ("coupling", "constants"),
    [
        ("sigmoid(7*(x_j - 0.6))", {"slope of sigmoid(x_j)": 7, "threshold of sigmoid(x_j)": 0.6}),
        ("4*x_j**2/(2.5**2 + x_j**2)", {"constant of hill(x_j)": 2.5}),
    ],
)
def test_constants_inside_terms(coupling, constants):
    found = nl.discover(*record(nl.Law({"x": "0.3 - x"}, {"x": coupling}, {"x": "0.4*x"}), steps=20_000))
    inner = {e.term: e for e in found.estimates if " of " in e.term}
    assert inner.keys() == constants.keys()
    for name, true in constants.items():
        assert abs(inner[name].value - true) < 3 * inner[name].error < 0.25 * true
    assert_terms(found.law.own["x"], {"1": 0.3, "x": -1}, 0.05)


def test_layers_couple_any_variables_under_correlated_noise(rng):
    layers = {"p": random_network(rng, 20, 0, 3), "q": random_network(rng, 20, 0, 3)}
    law = nl.Law(
        {"u": "-2*u + v", "v": "-2*v"}, {"p": {"u": "0.5*v_j"}, "q": {"v": "-0.4*u_j"}}, {"u": [1, 0], "v": [0.6, 0.5]}
    )
    found = nl.discover(nl.simulate(law, layers, 0, 0.02, 10_000, seed=1), layers).law
    assert_terms(found.coupling["p"]["u"], {"v_j": 0.5}, 0.1)
    assert_terms(found.coupling["q"]["v"], {"u_j": -0.4}, 0.1)
    np.testing.assert_allclose(np.array(found.noise_matrix, float), [[1, 0], [0.6, 0.5]], atol=0.02)


def test_a_measured_input(rng):
    law = nl.Law({"x": "-x + 0.8*u"}, {"x": "0.2*x_j"}, {"x": 0.3}, inputs=["u"])
    found = nl.discover(*record(law, steps=5000, inputs={"u": np.repeat(rng.normal(size=(50, 20)), 100, 0)}))
    assert_terms(found.law.own["x"], {"x": -1, "u": 0.8}, 0.03)


def test_a_term_that_the_library_lacks_is_reported_and_can_be_added():
    series, A = record(nl.Law({"x": "-x + Mod(3*x, 2)"}, {"x": "0.1*x_j"}, {"x": 0.7}))
    assert not nl.discover(series, A).explained
    found = nl.discover(series, A, extra_terms=["Mod(3*x, 2)"])
    assert found.explained
    assert_terms(found.law.own["x"], {"x": -1, "Mod(3*x, 2)": 1}, 0.05)


def test_a_regular_network_is_named_as_ambiguous(rng):
    A = random_network(rng, 20, 3, 3)
    found = nl.discover(nl.simulate(WELL, A, 0.5, 0.02, 5000, seed=0), A)
    assert any("same in-strength" in note for note in found.ambiguities)


def test_a_found_law_forecasts():
    series, A = record(WELL)
    mean = np.mean(nl.discover(series, A).forecast(series, 25, runs=2000, seed=0).runs, 0)
    expected = np.mean(nl.simulate(WELL, A, series.runs[0][-1], 0.02, 25, runs=2000, seed=1).runs, 0)
    np.testing.assert_allclose(mean, expected, atol=0.06)


def test_the_neural_method():
    series, A = record(WELL, steps=20_000)
    found = nl.discover(series, A, "neural")
    (proposed,) = propose(found.networks, Library(excerpt(series, found.network)))
    # The search would reach the law from any start, so the networks' own proposals are checked apart.
    assert {(str(term.formula), term.layer) for term in proposed} >= {("x", None), ("x**3", None), ("-x + x_j", 0)}
    assert len(proposed) <= 6
    assert_well(found)
    x = np.linspace(-1.3, 1.3, 9)[:, None]
    np.testing.assert_allclose(found.networks.own(x), x - x**3, atol=0.15)
    np.testing.assert_allclose(found.networks.coupling(x, -x), -0.8 * x, atol=0.1)
    np.testing.assert_allclose(found.networks.noise(x), 0.7, rtol=0.05)


@pytest.mark.parametrize(
    ("x", "size", "message"),
    [
        (np.arange(20.0).reshape(5, 4), 4, "too short"),
        (np.ones((100, 4)), 4, "x never changes"),
        (np.zeros((4, 100)), 4, r"\(4, 100, 1\).*\(4, 4\).*transposed"),
        (np.full((100, 4), np.inf), 4, "inf at time 0, node 0"),
    ],
)
def test_bad_records_are_named(x, size, message):
    with pytest.raises(ValueError, match=message):
        nl.discover(x, np.eye(size))


def test_the_lorenz_benchmark():
    p = problems.lorenz(3)
    law = nl.discover(nl.Series(p.x, p.dt), p.layers).law
    assert scores.smape(p, law.own, law.coupling) <= 0.002
    assert scores.noise_error(p, law.noise) <= 0.02
