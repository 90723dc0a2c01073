import netlaw as nl
import numpy as np
import pandas
import pytest
from conftest import needs_data, random_network
from netlaw._reconstruct.drive import tones_in
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score, roc_auc_score
from yardstick import baselines, problems, scores


def linear(rng, size=12, steps=2000, delay=1):
    A = random_network(rng, size, 1, 2, 0.2, 0.3) * rng.choice([-1, 1], (size, size))
    x = rng.normal(size=(steps, size))
    for t in range(delay, steps):
        x[t] += 0.3 * x[t - 1] + A @ x[t - delay]
    return x, A


def assert_links(wiring, A):
    links = wiring.links().toarray()
    assert links[A != 0].all()
    assert (links & (A == 0)).sum() <= 0.15 * np.count_nonzero(A)


def neurons(rng, size=20, steps=400):
    A = 0.02 * random_network(rng, size, 1, 2)
    return nl.simulate(nl.laws.rulkov(), A, rng.uniform([-2, -2.95], [1, -2.75], (size, 2)), steps=steps).runs[0][
        ..., 0
    ], A


@pytest.mark.parametrize("delay", [1, 9])
def test_signed_weights_with_or_without_a_delay(delay, rng):
    x, A = linear(rng, delay=delay)
    wiring = nl.reconstruct(x)
    assert_links(wiring, A)
    np.testing.assert_allclose(wiring.weights[A != 0], A[A != 0], atol=0.1)


def test_a_hidden_variable_and_fewer_samples_than_pairs(rng):
    x, A = neurons(rng, 150, 250)
    assert nl.reconstruct(x).auroc(A) > 0.97


def test_trends_gaps_and_units_change_no_link(rng):
    x, A = linear(rng)
    x = (x + 20 * np.linspace(0, 1, len(x))[:, None] ** 2 * rng.normal(size=12)) * 10.0 ** rng.integers(-6, 7, 12)
    x[rng.random(x.shape) < 0.05] = np.nan
    assert_links(nl.reconstruct(nl.Series([x[:700], x[700:]], 1e-6)), A)


def test_many_short_runs_with_gaps(rng):
    x, A = linear(rng, steps=4000)
    x[rng.random(x.shape) < 0.2] = np.nan
    assert_links(nl.reconstruct(list(x.reshape(500, 8, 12))), A)


def test_several_variables_a_node(rng):
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "0.5*x", "y": "0.3*y + 0.2*x"}, {"y": "0.3*x_j"}, {"x": 1, "y": 1}, discrete=True)
    assert_links(nl.reconstruct(nl.simulate(law, A, 0, steps=1500, seed=0)), A)


def test_a_chain_has_no_shortcut_and_keeps_its_names():
    law = nl.Law({"x": "0.5*x"}, {"x": "0.6*x_j"}, {"x": 1}, discrete=True)
    x = nl.simulate(law, np.eye(3, k=-1), 0, steps=3000, seed=0).runs[0][..., 0]
    wiring = nl.reconstruct(pandas.DataFrame(x, columns=["a", "b", "c"]))
    assert sorted(map(tuple, wiring.table()[["source", "target"]].to_numpy())) == [("a", "b"), ("b", "c")]
    assert np.diff(wiring.coupling("a", "b", [0, 1]))[0] == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("memory", [[1], [1, -0.95], [1, -1.9, 0.98]])
@pytest.mark.parametrize("drive", [0, 1])
def test_independent_nodes_have_no_links_even_under_one_drive(memory, drive, rng):
    shared = drive * lfilter([1], [1, -0.8], rng.normal(size=1500))[:, None]
    assert nl.reconstruct(lfilter([1], memory, rng.normal(size=(1500, 14)) + shared, axis=0)).links().nnz == 0


def test_unlinked_oscillators_seen_through_noisy_sensors_have_no_links(rng):
    law = nl.Law({"x": "y", "y": "(1 - x**2)*y - w*x"}, None, {"y": 0.1}, {"w": rng.uniform(0.8, 1.2, 12)})
    x = nl.simulate(law, None, rng.normal(size=(12, 2)), 0.01, 20_000, 10, seed=0).runs[0][..., 0]
    assert nl.reconstruct(x + 0.05 * rng.normal(size=x.shape)).links().nnz == 0


@pytest.mark.parametrize("method", ["auto", "nips"])
def test_nodes_that_cannot_be_judged_are_named(method, rng):
    x, _ = linear(rng, steps=800)
    wiring = nl.reconstruct(np.column_stack([x, np.full(800, 0.1), x[:, 0], 3 * x[:, 1] + 1]), method)
    assert wiring.unjudged == {0: "duplicated", 1: "synchronised", 12: "constant", 13: "duplicated", 14: "synchronised"}
    assert np.isfinite(wiring.scores).all()
    links = wiring.links().toarray()
    assert not links[list(wiring.unjudged)].any() and not links[:, list(wiring.unjudged)].any()


def test_the_cut_keeps_its_false_discovery_rate():
    shares, found = [], []
    for seed in range(12):
        x, A = linear(np.random.default_rng(seed), steps=300)
        cut = nl.reconstruct(x).links(rate=0.1).toarray()
        shares.append(np.sum(cut & (A == 0)) / max(cut.sum(), 1))
        found.append(cut[A != 0].mean())
    assert np.mean(shares) <= 0.1 + 2 * np.std(shares) / len(shares) ** 0.5 and np.mean(found) > 0.6


def test_undirected_links_and_candidates(rng):
    x, A = linear(rng)
    both = nl.reconstruct(x, undirected=True)
    np.testing.assert_array_equal(both.scores, both.scores.T)
    assert_links(both, np.abs(A) + np.abs(A).T)
    possible = (A != 0) | (rng.random(A.shape) < 0.2)
    limited = nl.reconstruct(x, candidates=possible)
    assert not limited.scores[~possible].any()
    assert_links(limited, A)


@pytest.mark.parametrize("method", ["auto", "nips"])
def test_forecasts_follow_a_map(method, rng):
    law = nl.Law({"x": "3.7*x*(1 - x)"}, {"x": "0.02*(x_j - x)"}, discrete=True)
    x = nl.simulate(law, random_network(rng, 6, 1, 2), rng.uniform(0.3, 0.7, 6), steps=1500).runs[0][..., 0]
    np.testing.assert_allclose(nl.reconstruct(x[:-3], method).forecast(x[:-3], 3), x[-3:], atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        *({"basis": b} for b in ("polynomial", "legendre", "chebyshev", "fourier")),
        {"delays": [1, 3]},
        {"whole_network": True, "dimension": 2},
    ],
)
def test_every_form_of_nips_finds_a_curved_coupling(settings, rng):
    A = random_network(rng, 8, 1, 2)
    law = nl.Law({"x": "0.4*x"}, {"x": "0.5*sin(x_j)"}, {"x": 1}, discrete=True)
    wiring = nl.reconstruct(nl.simulate(law, A, 0, steps=8000, seed=0), "nips", **settings)
    assert wiring.auroc(A) > 0.99
    target, source = np.argwhere(A)[0]
    assert np.diff(wiring.coupling(source, target, [-1, 1]))[0] == pytest.approx(np.sin(1), abs=0.3)


def test_nips_chooses_the_embedding_of_a_circle(rng):
    x = np.sin(2 * np.pi * np.arange(4000)[:, None] / rng.uniform(39, 41, 3)) + 0.01 * rng.normal(size=(4000, 3))
    delays = nl.reconstruct(nl.Series(x, 0.1), "nips", own_order=1, source_order=1).settings["delays"]
    assert len(delays) in (2, 3) and 4 <= delays[1] <= 12


def test_nips_refuses_fewer_samples_than_unknowns(rng):
    with pytest.raises(ValueError, match="unknowns"):
        nl.reconstruct(rng.normal(size=(50, 40)), "nips")


def test_scores_and_cuts_agree_with_their_definitions(rng):
    A = random_network(rng, 30)
    scores = (np.round(2 * A + rng.normal(size=A.shape)) + 9) * (1 - np.eye(30))
    wiring, off = nl.Wiring(scores, scores), ~np.eye(30, dtype=bool)
    assert wiring.auroc(A) == pytest.approx(roc_auc_score(A[off], scores[off]))
    assert wiring.average_precision(A) == pytest.approx(average_precision_score(A[off], scores[off]))
    assert wiring.links(density=0.1).nnz == 87
    cut = min(
        np.unique(scores[off])[:-1],
        key=lambda c: sum(part.var() * part.size for part in (scores[off & (scores <= c)], scores[scores > c])),
    )
    np.testing.assert_array_equal(wiring.links("otsu").toarray(), scores > cut)


def test_uneven_times_name_the_way_and_resampling_follows_the_signal(rng):
    times = np.sort(rng.uniform(0, 50, (2, 900)))
    with pytest.raises(ValueError, match="resample"):
        nl.reconstruct(nl.Series(np.sin(times.T), times=times[0]), "nips")
    series = nl.resample({"a": (times[0], np.sin(times[0])), "b": (times[1], np.cos(times[1]))}, 0.2, longest_gap=30)
    grid = series.times[0]
    np.testing.assert_allclose(series.runs[0][..., 0], np.column_stack([np.sin(grid), np.cos(grid)]), atol=1e-3)


@needs_data
def test_the_optoelectronic_experiment():
    p = problems.optoelectronic()
    wiring = nl.reconstruct(p.x[0])
    assert scores.auroc(p.A, wiring.scores) >= 0.995
    assert (wiring.links().toarray() != (p.A != 0)).sum() <= 8


@pytest.mark.parametrize("dt", [None, 0.1])
def test_nips_has_the_strengths_of_the_baseline(dt, rng):
    x, A = linear(rng)
    series = nl.Series(list(x.reshape(2, 1000, 12)), dt, discrete=dt is None)
    ours = nl.reconstruct(series, "nips", delay=2, dimension=3, own_order=2, source_order=3).scores
    np.testing.assert_allclose(
        ours, baselines.nips(problems.WiringProblem(x.reshape(2, 1000, 12), dt, A), 3, 2, 2, 3), atol=1e-9
    )


def test_a_periodic_force_is_found_to_its_phase_in_each_run(rng):
    phase = 0.31 * np.arange(2000) + np.repeat([0, 2], 1000)
    residuals = np.sin(phase + rng.uniform(0, 2, (12, 1))) + rng.normal(size=(12, 2000))
    tones = tones_in(residuals, [slice(0, 1000), slice(1000, 2000)])
    assert len(tones) == 2 and np.linalg.lstsq(tones.T, np.sin(phase))[1] < 0.01 * 1000
    assert not len(tones_in(rng.normal(size=(12, 2000)), [slice(0, 2000)]))


def relaxing(kicks, keep):
    return lfilter([1], [1, -keep], kicks, 0)


def autoregression(rng, A, steps, drive=0.0):
    x = rng.normal(size=(steps, len(A))) + drive
    for t in range(1, steps):
        x[t] += 0.5 * x[t - 1] + A @ x[t - 1]
    return x


def test_crosstalk_is_simultaneous_and_no_link(rng):
    x = relaxing(rng.normal(size=(4000, 10)), 0.9)
    wiring = nl.reconstruct(x + 0.3 * np.roll(x, 1, 1) + 0.3 * np.roll(x, -1, 1) + rng.normal(0, 0.5, x.shape))
    assert wiring.links().nnz <= 1 and wiring.simultaneous.toarray()[np.eye(10, k=1, dtype=bool)].all()
    assert "would have shown" in str(wiring)


def test_links_faster_than_a_sample_are_directed_by_their_lead(rng):
    x = relaxing(rng.normal(size=(8000, 10)), 0.7)
    for k in range(1, 10):
        x[1:, k] += 0.6 * x[1:, k - 1] + 0.2 * x[:-1, k - 1]
    wiring = nl.reconstruct(x)
    assert wiring.settings["model"] == "fast"
    np.testing.assert_array_equal(wiring.links().toarray(), np.eye(10, k=-1))


def test_a_product_of_sources(rng):
    x = solve_ivp(
        lambda _, u: (np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + 10,
        (0, 30),
        rng.random(7),
        t_eval=np.arange(5, 30, 0.04),
    ).y.T
    wiring = nl.reconstruct(nl.Series(x + rng.normal(0, 0.05, x.shape), 0.04))
    np.testing.assert_array_equal(wiring.links().toarray(), sum(np.roll(np.eye(7), k, 1) for k in (1, -1, -2)))


def test_inputs_and_the_mean_over_trials_are_no_links(rng):
    u = 3.0 * (rng.random(3000) < 0.05)
    x = autoregression(rng, np.zeros((8, 8)), 3000, np.column_stack([np.roll(u, lag) for lag in range(8)]))
    assert nl.reconstruct(x).links().nnz > 5 >= 5 * nl.reconstruct(nl.Series(x, inputs={"u": u})).links().nnz
    response = 4 * np.exp(-((np.arange(60)[:, None] - np.linspace(20, 35, 8)) ** 2) / 8)
    wiring = nl.reconstruct([autoregression(rng, np.zeros((8, 8)), 60, response) for _ in range(30)])
    assert wiring.settings["trial_mean"] and wiring.links().nnz <= 1


def test_a_clamped_node_is_no_target(rng):
    x = autoregression(rng, 0.3 * np.eye(4, k=-1), 3000)
    wiring = nl.reconstruct(nl.Series(x, clamped=[False, True, False, False]))
    assert wiring.table()["target"].sort_values().tolist() == [2, 3]


def test_the_order_of_runs_changes_nothing(rng):
    runs = [autoregression(rng, 0.1 * np.eye(6, k=-1), 300) for _ in range(4)]
    np.testing.assert_allclose(nl.reconstruct(runs).scores, nl.reconstruct(runs[::-1]).scores, rtol=1e-6)


def test_the_table_and_the_comparison_of_two_conditions(rng):
    A = 0.2 * np.eye(6, k=-1)
    first = nl.reconstruct(autoregression(rng, A, 6000))
    table = first.table()
    assert ((table.low < 0.2) & (table.high > 0.2)).sum() >= 4 and (table.high - table.low).max() < 0.08
    assert (table.delay == 1).all() and (table.stability == 1).all() and table.q.max() < 1e-6
    A[3, 2] = 0.4
    changed = first.compare(nl.reconstruct(autoregression(rng, A, 6000)))
    assert changed[["source", "target"]].to_numpy().tolist() == [[2, 3]]


def test_a_shortlist_of_sources_loses_no_link(rng, monkeypatch):
    x, A = linear(rng, 120, 1500)
    for name, value in (("default.LARGEST_DENSE", 100), ("target.LARGEST_DENSE", 100), ("target._SHORTLIST", 20)):
        monkeypatch.setattr(f"netlaw._reconstruct.{name}", value)
    assert_links(nl.reconstruct(x), A)
