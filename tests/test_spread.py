import netlaw as nl
import numpy as np
import pytest
from conftest import needs_data
from scipy.integrate import solve_ivp
from yardstick.problems import DATA

TIMES = np.repeat([2.0, 5.0, 9.0], 6)


def study(rng):
    """Snapshots, times, seeds and links, for transport at the rates 0.2 and 0.04 and growth at 0.4."""
    A = rng.lognormal(0, 1.5, (30, 30)) * (rng.random((30, 30)) < 0.2) * (1 - np.eye(30))
    links, seeds = {"forward": A, "backward": A.T}, np.eye(30)[0] + np.eye(30)[1]
    shares = [m / np.maximum(m.sum(1, keepdims=True), 1e-300) for m in links.values()]
    flow = sum(rate * (p - np.diag(p.sum(0))) for rate, p in zip((0.2, 0.04), shares, strict=True))
    x = solve_ivp(lambda _, x: 0.4 * x * (1 - x / 3) + flow @ x, (0, 9), seeds, t_eval=np.unique(TIMES), rtol=1e-8).y.T
    return (np.repeat(x, 6, 0) + 1e-4) * rng.lognormal(0, 0.15, (18, 30)), TIMES, seeds, links


def test_rates_are_found_and_unmeasured_regions_and_times_predicted(rng):
    snapshots, times, seeds, links = study(rng)
    hidden = np.where(np.arange(30) % 5 == 4, np.nan, snapshots)
    found = nl.discover_spread(hidden, times, seeds, links, resamples=20)
    table = found.table().set_index("parameter")
    for name, truth in {"rate, forward": 0.2, "rate, backward": 0.04, "growth": 0.4}.items():
        assert table.value[name] == pytest.approx(truth, rel=0.15)
        assert table.low[name] < table.value[name] < table.high[name]
    np.testing.assert_allclose(found.predict(9)[0, 4::5], snapshots[-6:, 4::5].mean(0), rtol=0.3)
    early = nl.discover_spread(snapshots[:12], times[:12], seeds, links, resamples=0)
    assert np.corrcoef(np.log(early.predict(9)[0]), np.log(snapshots[-6:].mean(0)))[0, 1] > 0.97
    assert (found.null(5).mean(1) < found.correlations.mean() - 0.1).all()


def test_a_network_learns_how_reach_depends_on_weight(rng):
    """With shared coefficients, only the right function of the weight fits; the published sigmoid rises instead."""
    weights, seeds = rng.uniform(0.2, 3, (60, 60)) * (1 - np.eye(60)), np.eye(60)[0]
    reach = np.exp(-((weights[:, 0] - 1.2) ** 2))
    snapshots = np.outer([1, 2, 4], reach)
    fixed, trained = (
        nl.discover_spread(snapshots, [1, 2, 3], seeds, weights, model="paper-shared", method=method)
        for method in ("direct", "neural")
    )
    np.testing.assert_allclose(trained.predict(), snapshots, atol=0.1)
    assert np.abs(fixed.predict() - snapshots).max() > 1


def test_the_papers_equation_by_region_is_the_best_table_of_rank_one(rng):
    snapshots, times, seeds, _ = study(rng)
    found = nl.discover_spread(snapshots, times, seeds, 1 - np.eye(30), model="paper")
    u, s, v = np.linalg.svd(snapshots.reshape(3, 6, 30).mean(1))
    np.testing.assert_allclose(found.predict(), s[0] * np.outer(u[:, 0], v[0]), rtol=1e-5)
    np.testing.assert_allclose(found.null(3), np.tile(found.correlations, (3, 1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, np.transpose, "animal, region"),
        (0, np.negative, "none negative"),
        (2, lambda _: ["CA1"], "CA1"),
        (3, lambda _: np.ones((3, 3)), "30, 30"),
    ],
)
def test_bad_studies_are_named(place, spoil, message, rng):
    arguments = list(study(rng))
    arguments[place] = spoil(arguments[place])
    with pytest.raises(ValueError, match=message):
        nl.discover_spread(*arguments)


@needs_data
def test_the_published_fit_to_tau():
    pathology, links, distances, seeds = (
        nl.read_table(DATA / f"tau/{name}.csv").to_numpy()
        for name in ("pathology", "connectome", "distance", "injected")
    )
    mice = np.r_[0:4, 7:15, 22:28, 33:39]
    times = np.repeat([1, 3, 6, 9], [4, 8, 6, 6])
    found = nl.discover_spread(pathology[mice], times, seeds[0], {"a": links, "b": links.T}, distances, model="paper")
    np.testing.assert_allclose(found.correlations**2, [0.33, 0.40, 0.95, 0.99], atol=0.06)
