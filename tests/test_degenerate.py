"""Records and networks at the edge of what can be judged."""

import netlaw as nl
import numpy as np
import pandas
import pytest
from conftest import assert_terms, random_network

CHAIN = np.eye(4, k=-1)
LAW = nl.Law({"x": "-x"}, {"x": "0.8*x_j"}, {"x": 0.5})


def chain_record(size=4):
    return nl.simulate(LAW, np.eye(size, k=-1), 0.1, 0.005, 120_000, 20, seed=0).runs[0][..., 0]


@pytest.mark.parametrize("level", [0, 2, np.nan])
def test_a_dead_node_is_named_and_left_out(level):
    x = chain_record()
    x[:, 3] = level
    found = nl.discover(nl.Series(x, 0.1, nodes="abcd"), CHAIN)
    assert_terms(found.law.own["x"], {"x": -1}, 0.1)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.8}, 0.15)
    assert float(found.law.noise["x"]) == pytest.approx(0.5, rel=0.03)
    assert any(note.endswith("left out: d") for note in found.ambiguities)


@pytest.mark.parametrize("network", [CHAIN.T, 0 * CHAIN])
def test_a_wrong_network_does_not_explain_the_record(network):
    assert not nl.discover(nl.Series(chain_record(), 0.1), network).explained


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_decay_without_noise(discrete, seed):
    law = nl.Law({"x": "0.5*x" if discrete else "-x"}, {"x": "0.2*x_j"}, discrete=discrete)
    found = nl.discover(nl.simulate(law, CHAIN, np.random.default_rng(seed).random(4), 0.1, 600), CHAIN)
    assert_terms(found.law.own["x"], {"x": 0.5 if discrete else -1}, 1e-6)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.2}, 1e-6)
    assert found.law.noise["x"] == 0


def test_a_map_without_noise_or_network():
    law = nl.Law({"x": "3.8*x*(1 - x)"}, {"x": "0.04*(x_j - x)"}, discrete=True)
    series = nl.simulate(law, CHAIN, [0.69, 0.75, 0.56, 0.64], steps=600)
    found = nl.discover(series)
    following = nl.simulate(found.law, found.wiring, series.runs[0][20], steps=1, seed=0).runs[0][1]
    np.testing.assert_allclose(following, series.runs[0][21], atol=1e-3)


def test_couplings_alone_as_terms():
    found = nl.discover(nl.Series(chain_record(), 0.1), terms=["x_j"])
    assert found.law.own["x"] == 0 and found.wiring.links().toarray()[CHAIN != 0].all()


def test_straight_lines_have_no_links(rng):
    wiring = nl.reconstruct(0.1 * np.arange(600)[:, None] + rng.random(4))
    assert wiring.links().nnz == 0 and len(wiring.unjudged) == 4


def test_links_as_a_table_and_as_ambiguous_tuples():
    law, links = nl.Law({"x": 0}, {"x": "x_j"}, discrete=True), [(0, 1), (1, 2)]
    table = pandas.DataFrame(links, columns=["source", "target"])
    np.testing.assert_array_equal(nl.simulate(law, table, [1, 0, 0], steps=2).runs[0][..., 0], np.eye(3))
    with pytest.raises(ValueError, match="list of tuples"):
        nl.simulate(law, links, 0, steps=1)


def test_an_edge_list_without_links(tmp_path):
    (tmp_path / "links.csv").write_text("source,target,weight,score\n")
    assert nl.read_network(tmp_path / "links.csv", 3).layers["links"].toarray().tolist() == [[0] * 3] * 3


def test_a_node_that_dies_out_under_multiplicative_noise(rng):
    A = random_network(rng, 20, 2, 4)
    A[6] = 0
    found = nl.discover(nl.simulate(nl.laws.sis(0.9, 1.2, 0.3), A, 0.5, 0.002, 200_000, 10, seed=0), A)
    assert_terms(found.law.own["x"], {"x": -1.2}, 0.03)
    assert_terms(found.law.coupling["links"]["x"], {"x_j": 0.9, "x*x_j": -0.9}, 0.05)
    assert found.sensor_noise == {"x": 0}


@pytest.mark.parametrize("discrete", [False, True])
def test_no_step_spans_a_pause(discrete):
    law = nl.Law({"x": "0.5*x" if discrete else "-x"}, {"x": "0.2*x_j"}, {"x": 0.5}, discrete=discrete)
    every, times = 1 if discrete else 20, 0.1 * np.arange(6001)
    x = nl.simulate(law, CHAIN, 0.1, 0.1 / every, 6000 * every, every, seed=0).runs[0]
    kept = np.arange(6001) % 40 < 20
    found = nl.discover(nl.Series(x[kept], times=times[kept], discrete=discrete), CHAIN, terms=["x", "x_j"])
    assert float(found.law.noise["x"]) == pytest.approx(0.5, rel=0.02)
    assert_terms(found.law.own["x"], {"x": 0.5 if discrete else -1}, 0.15)
