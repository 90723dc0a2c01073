import netlaw as nl
import numpy as np
import pytest
from conftest import assert_terms, needs_data, random_network
from yardstick import problems

LAW = nl.Law({"x": "-2*x - x**3"}, {"x": "0.8*x_j"}, {"x": 1})


def test_the_network_and_the_law_from_the_series_alone(rng):
    A = random_network(rng, 12, 1, 3) * rng.choice([0.6, 1.4], (12, 12))
    A[[2, 7], [2, 7]] = 1
    series = nl.simulate(LAW, A, 0, 0.05, 30_000, seed=0)
    found = nl.discover(series)
    np.testing.assert_array_equal(found.wiring.links().toarray(), A != 0)
    scale = A[A != 0].mean()
    np.testing.assert_allclose(found.wiring.weights, A / scale, atol=0.25)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.8 * scale}, 0.05)
    again = nl.simulate(found.law, found.wiring, 0, 0.05, 30_000, seed=0)
    assert np.corrcoef(again.runs[0].ravel(), series.runs[0].ravel())[0, 1] > 0.99


def test_kinds_of_link_are_told_apart(rng):
    A, first = random_network(rng, 10, 2, 4), rng.random((10, 10)) < 0.6
    law = nl.Law({"x": "-2*x - x**3"}, {"p": {"x": "x_j"}, "q": {"x": "x*x_j"}}, {"x": 1})
    wiring = nl.discover(nl.simulate(law, {"p": A * first, "q": A * ~first}, 0, 0.05, 40_000, seed=0)).wiring
    assert {matrix.toarray().astype(bool).tobytes() for matrix in wiring.layers.values()} == {
        (A * kind != 0).tobytes() for kind in (first, ~first)
    }


def test_a_partly_wrong_network_is_repaired(rng):
    A = random_network(rng, 12, 2, 3)
    given = A.copy()
    missing, spurious = np.flatnonzero(A[3])[0], np.flatnonzero(A[5, 6:] == 0)[0] + 6
    given[3, missing], given[5, spurious] = 0, 1
    found = nl.discover(nl.simulate(LAW, A, 0, 0.05, 20_000, seed=0), given)
    assert [link[:2] for link in found.missing_links] == [(missing, 3)]
    assert [link[:2] for link in found.unsupported_links] == [(spurious, 5)]
    assert not found.explained
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.8}, 0.04)


@pytest.mark.parametrize("synchronised", [False, True])
def test_a_record_that_shows_no_network_says_so(synchronised):
    x = nl.simulate(LAW, np.zeros((8, 8)), 0, 0.05, 3000, seed=0).runs[0]
    found = nl.discover(nl.Series(x[:, [0] * 8] if synchronised else x, 0.05))
    assert found.wiring.links().nnz == 0
    assert len(found.wiring.unjudged) == 8 * synchronised
    assert any("identify" in note for note in found.ambiguities)
    assert nl.simulate(found.law, found.wiring, 0, 0.05, 5).size == 8


@needs_data
def test_the_optoelectronic_experiment_from_the_series_alone():
    p = problems.optoelectronic()
    found = nl.discover(nl.Series(p.x[0], discrete=True))
    np.testing.assert_array_equal(found.wiring.links().toarray(), p.A != 0)
    # Where the record lies, sin(2 x_j) falls, so the weights are negative.
    assert (found.wiring.table()["weight"] < 0).all()
    assert_terms(-found.law.coupling["links"]["x"], {"sin(2*x_j)": 0.0859, "sin(2*x)": -0.0859}, 0.1)


def test_links_of_a_short_record_whose_error_dominates():
    """Finite differences show next to nothing here: the error of a step is several times its drift."""
    rng = np.random.default_rng(3)
    A = np.roll(np.diag([-0.6, -0.6, 0.4, -0.6, 0.4]), 1, 1)
    law = nl.Law({"x": "r*x - x**2"}, {"x": "x*x_j"}, parameters={"r": rng.uniform(0.8, 1.5, 5)})
    runs = nl.simulate(law, A, rng.uniform(0.05, 2, (8, 5, 1)), 0.01, 400, 10, scheme="rk4").runs
    found = nl.discover(nl.Series([run * rng.lognormal(0, 0.05, run.shape) for run in runs], 0.1))
    assert found.wiring.auroc(A) == pytest.approx(1)
    np.testing.assert_allclose(
        found.wiring.weights * float(found.law.coupling["links"]["x"].subs({"x": 1, "x_j": 1})), A, atol=0.05
    )
    assert found.sensor.kinds == ("relative",)


def test_links_are_no_hidden_variable(rng):
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "w"}, {"x": "0.2*sin(x_j - x)"}, parameters={"w": rng.normal(2, 1, 8)})
    found = nl.discover(nl.simulate(law, A, rng.uniform(0, 6, 8), 0.02, 5000, 5, scheme="rk4"))
    assert found.law.variables == ("x",)
    np.testing.assert_array_equal(found.wiring.links().toarray(), A != 0)


def test_frequencies_by_node_are_no_links(rng):
    A = random_network(rng, 6, 1, 2)
    own = {"x": "-0.3*x - w*y", "y": "w*x - 0.3*y"}
    law = nl.Law(own, {"x": "0.3*x_j"}, {"x": 0.5, "y": 0.5}, {"w": rng.uniform(1, 3, 6)})
    found = nl.discover(nl.simulate(law, A, 0, 0.02, 25_000, 5, seed=0, scheme="heun"))
    np.testing.assert_array_equal(found.wiring.links().toarray(), A != 0)
    assert len(found.law.parameters) == 2


def test_links_of_locked_phases_show_in_a_noiseless_transient(rng):
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "w"}, {"x": "0.2*sin(x_j - x)"}, parameters={"w": rng.normal(2, 0.4, 8)})
    found = nl.discover(nl.simulate(law, A, rng.uniform(0, 6, 8), 0.02, 10_000, 5, scheme="rk4"))
    np.testing.assert_array_equal(found.wiring.links().toarray(), A != 0)
