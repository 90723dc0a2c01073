"""reconstruct on records as instruments and experiments leave them."""

import netlaw as nl
import numpy as np
import pytest
from conftest import assert_terms, needs_data, random_network
from scipy.signal import lfilter
from yardstick.problems import DATA


def assert_cut(wiring, A, found=0.9):
    cut = wiring.links().toarray()
    assert cut[A != 0].mean() >= found and cut[A == 0].sum() <= 1 + 0.15 * cut.sum()


@pytest.fixture
def relaxing(rng):
    A = random_network(rng, 14, 1, 2) * rng.choice([-1, 1], 14)
    law = nl.Law({"x": "-x"}, {"x": "0.5*tanh(x_j)"}, {"x": 1})
    return nl.simulate(law, A, 0, dt=0.02, steps=60_000, every=5, seed=0).runs[0][..., 0], A


def test_crosstalk_is_undone(relaxing):
    x, A = relaxing
    mixed = nl.Series(x + 0.2 * (np.roll(x, 1, 1) + np.roll(x, -1, 1)), 0.1)
    wiring = nl.reconstruct(mixed)
    assert wiring.settings["unmixed"] and wiring.simultaneous[0, 1] + wiring.simultaneous[1, 2] > 0
    assert_cut(wiring, A, 0.8)
    assert np.abs(wiring.forecast(mixed, 1)[0] - mixed.runs[0][-1, :, 0]).max() < 0.4


def test_wandering_baselines_are_no_links(relaxing, rng, tmp_path):
    x, A = relaxing
    walks = 0.05 * np.cumsum(rng.normal(size=x.shape) + rng.normal(size=(len(x), 1)), 0)
    series = nl.Series(x + walks, 0.1)
    wiring = nl.reconstruct(series)
    assert wiring.settings["baseline"]
    assert_cut(wiring, A)
    wiring.save(tmp_path / "wiring")
    assert np.abs(nl.load(tmp_path / "wiring").forecast(series, 30)[-1] - walks[-1]).max() < 1.5


def test_glitches_are_bridged(relaxing, rng):
    x, A = relaxing
    is_glitch = rng.random(x.shape) < 0.002
    wiring = nl.reconstruct(nl.Series(np.where(is_glitch, -99, x), 0.1))
    assert wiring.settings["glitches"] == pytest.approx(is_glitch.sum(), rel=0.05)
    assert_cut(wiring, A)


def test_uneven_times_are_taken_as_they_are(rng):
    A = random_network(rng, 10, 1, 2)
    x = nl.simulate(nl.Law({"x": "-x"}, {"x": "0.4*x_j"}, {"x": 1}), A, 0, dt=0.005, steps=200_000, seed=0).runs[0]
    kept = np.cumsum(rng.integers(10, 35, 8000))
    wiring = nl.reconstruct(nl.Series(x[kept], times=0.005 * kept + rng.uniform(0, 0.002, len(kept))))
    assert_cut(wiring, A)
    assert np.median(wiring.weights[A != 0]) == pytest.approx(0.4, rel=0.2)


@pytest.mark.parametrize("measured", ["phase", "rate"])
def test_links_between_phases(rng, measured):
    A = random_network(rng, 12, 1, 2)
    law = nl.Law({"w": "p - w", "x": "w"}, {"w": "0.4*sin(x_j - x)"}, {"w": 0.5}, {"p": rng.uniform(-2, 2, 12)})
    if measured == "phase":
        law = nl.Law({"x": "p"}, {"x": "0.4*sin(x_j - x)"}, {"x": 0.4}, {"p": rng.uniform(1, 5, 12)})
    x = nl.simulate(law, A, 0, dt=0.01, steps=60_000, every=10, seed=0).runs[0][..., 0]
    wiring = nl.reconstruct(nl.Series(x % (2 * np.pi) if measured == "phase" else x, 0.1))
    assert wiring.settings["model"] == "phases"
    assert_cut(wiring, A)
    assert np.median(wiring.weights[A != 0]) == pytest.approx(0.4, rel=0.2)


def test_a_smooth_oscillation_is_no_trend(rng):
    A = 0.03 * random_network(rng, 12, 1, 2)
    starts = rng.uniform([-8, -8, 0], [8, 8, 0.5], (12, 12, 3))
    law = nl.Law(
        {"x": "-w*y - z", "y": "w*x + 0.2*y", "z": "0.2 + z*(x - 5.7)"},
        {"x": "x_j - x"},
        None,
        {"w": rng.uniform(0.9, 1.1, 12)},
    )
    runs = nl.simulate(law, A, starts, dt=0.02, steps=1500, every=3, scheme="rk4").runs
    assert nl.reconstruct(nl.Series([x[..., 0] + rng.normal(0, 0.25, x.shape[:2]) for x in runs], 0.06)).auroc(A) > 0.95


def test_links_through_shocks_are_not_ranked_with_their_echoes(rng):
    A, shocks = random_network(rng, 15, 0, 2), rng.normal(size=(4000, 15))
    x = shocks + 0.6 * np.roll(shocks, 1, 0) @ A.T
    assert_cut(nl.reconstruct(x), A)


def test_two_sources_of_a_fast_link_are_not_linked(rng):
    rain = lfilter([1], [1, -0.7], rng.normal(size=(8000, 9)), 0)
    A, x = np.zeros((9, 9)), rain.copy()
    for target, sources in ((2, [0, 1]), (5, [3, 4]), (8, [6, 7])):
        A[target, sources] = 1
        x[:, target] += (0.7 * x[:, sources] + 0.3 * np.roll(x[:, sources], 1, 0)).sum(1)
    assert_cut(nl.reconstruct(x), A, 0.8)


@needs_data
@pytest.mark.parametrize(
    ("name", "coupling", "by_node"),
    [
        ("lv", {"x*x_j": -1}, {"k1": ("alpha", 1), "k2": ("theta", -1)}),
        ("sis", {"x_j": 1, "x*x_j": -1}, {"k1": ("delta", -1)}),
    ],
)
def test_others_noiseless_records_give_their_constants_by_node(name, coupling, by_node):
    data = np.load(DATA / f"nd2/{name}.npz")
    law = nl.discover(nl.Series(list(data["X"]), float(data["dt"])), data["A"]).law
    assert_terms(law.coupling["links"]["x"], coupling, 0.001)
    assert law.parameters.keys() == by_node.keys()
    for symbol, (key, sign) in by_node.items():
        np.testing.assert_allclose(law.parameters[symbol], sign * data[key].ravel(), rtol=0.01)
