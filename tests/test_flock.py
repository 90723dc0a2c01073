import netlaw as nl
import numpy as np
import pytest
import sympy

KERNELS = {"propulsion": "1 - speed**2", "cohesion": "0.3", "alignment": "0.8*exp(-rho/2)"}


def fly(rng, size=8, steps=6000, network=None, substeps=1, scale=1, **options):
    law = nl.laws.flock(
        KERNELS["propulsion"], KERNELS["cohesion"], f"{scale}*{KERNELS['alignment']}", 1.0, dimension=2, **options
    )
    network = 1 - np.eye(size) if network is None else network
    start = rng.normal(size=(size, 4))
    return nl.simulate(law, network, start, 0.05 / substeps, steps * substeps, substeps, seed=0).runs[0][..., :2]


def assert_kernels(found, tolerance, scale=1):
    for name, (u, value, _) in found.curves.items():
        truth = sympy.lambdify(sympy.symbols("speed rho"), sympy.sympify(KERNELS[name]))(u, u) * np.ones(len(u))
        truth *= scale if name == "alignment" else 1
        assert np.linalg.norm(value - truth) < tolerance * np.linalg.norm(truth), name


@pytest.mark.parametrize(("options", "dimension"), [({}, 3), ({"radius": 1.5}, 2)])
def test_a_step_is_the_naive_sum_over_neighbours(options, dimension, rng):
    r, v = rng.normal(size=(2, 6, dimension))
    law = nl.laws.flock(noise=0, dimension=dimension, **options)
    following = nl.simulate(law, 1 - np.eye(6), np.hstack([r, v]), 0.01, 1).runs[0][1]
    apart = r - r[:, None]
    rho = np.linalg.norm(apart, axis=2, keepdims=True)
    pulls = 1.5 * (1 - (rho / 2) ** 3) / (1 + (rho / 2) ** 6) * apart + np.exp(-rho / 3) * (v - v[:, None])
    force = 2 * (2.25 - (v**2).sum(1, keepdims=True)) * v + (pulls * (rho < options.get("radius", np.inf))).sum(1)
    np.testing.assert_allclose(following, np.hstack([r + 0.01 * v, v + 0.01 * force]), atol=1e-12)


def test_a_delayed_coupling_sees_the_past_and_continues():
    law = nl.Law({"x": 0}, {"x": "-x_j"}, delay=0.3)
    x = [1.0] * 4
    for _ in range(20):
        x.append(x[-1] - 0.1 * x[-4])
    half = nl.simulate(law, [[1]], 1.0, 0.1, 10)
    rest = nl.simulate(law, [[1]], half, steps=10)
    np.testing.assert_allclose(np.append(half.runs[0], rest.runs[0][1:]), x[3:], atol=1e-14)


def test_differencing_biases_neither_friction_nor_noise(rng):
    found = nl.discover_flock(nl.Series(fly(rng, steps=30_000, substeps=10), 0.05))
    assert_kernels(found, 0.1)
    assert float(found.kernels["noise"]) == pytest.approx(1, rel=0.04)
    assert found.substeps > 3 and not found.law.delay


def test_errors_of_position_and_drop_outs(rng):
    r = fly(rng, steps=12_000)
    r += 0.005 * rng.normal(size=r.shape)
    r[rng.random(r.shape[:2]) < 0.02], r[:300, 0], r[-500:, 1] = np.nan, np.nan, np.nan
    found = nl.discover_flock(nl.Series(r, 0.05), delay=0)
    assert_kernels(found, 0.15)
    assert found.sensor_noise["x"] == pytest.approx(0.005, rel=0.1)


def test_a_reaction_delay_is_found(rng):
    found = nl.discover_flock(nl.Series(fly(rng, delay=0.15), 0.05))
    assert found.law.delay == pytest.approx(0.15)
    assert_kernels(found, 0.1)


def test_the_misfit_of_a_delay_does_not_hinge_on_rounding(rng, monkeypatch):
    misfits, lstsq = [], np.linalg.lstsq

    def watched(x, y, **options):
        solution = lstsq(x, y, **options)
        misfits.append(np.sum((y - x @ solution[0]) ** 2))
        return solution

    monkeypatch.setattr(np.linalg, "lstsq", watched)
    r = fly(rng, steps=1500, delay=0.15)
    for scale in (1, 1 + 1e-13):
        nl.discover_flock(nl.Series(scale * r, 0.05))
    np.testing.assert_allclose(*np.reshape(misfits, (2, -1)), rtol=1e-4)


def test_neighbours_in_a_given_network(rng):
    ring = sum(np.roll(np.eye(8), k, 1) for k in (1, -1, 3))
    assert_kernels(nl.discover_flock(nl.Series(fly(rng, network=ring), 0.05), ring, delay=0), 0.1)


def test_neighbours_within_a_radius(rng):
    assert_kernels(nl.discover_flock(nl.Series(fly(rng, 45, 1000, radius=1.5), 0.05), radius=1.5, delay=0), 0.15)


def test_a_law_is_carried_over_and_predicts_from_the_past_alone(rng):
    found = nl.discover_flock(nl.Series(fly(rng), 0.05), terms=KERNELS, delay=0)
    r = fly(rng, 6, scale=2)
    other = found.transfer(nl.Series(r, 0.05))
    assert_kernels(other, 0.1, scale=2)
    predicted = other.predict(nl.Series(r[:200], 0.05), 4)
    np.testing.assert_allclose(other.predict(nl.Series(r[:100], 0.05), 4), predicted[:100], atol=1e-9)
    assert np.abs(predicted[10:, :, :2] - r[14:204]).mean() < 0.5 * np.abs(r[10:200] - r[14:204]).mean()
    assert other.forecast(nl.Series(r, 0.05), 5, runs=2, seed=0).runs[1].shape == (6, 6, 4)


@pytest.mark.parametrize(
    ("r", "message"),
    [
        (np.zeros((10, 3, 2)), "too short"),
        (np.zeros((500, 3, 2)), "never|ever changes"),
        (np.zeros((500, 3, 6)), "positions alone"),
    ],
)
def test_bad_tracks_are_named(r, message):
    with pytest.raises(ValueError, match=message):
        nl.discover_flock(r)


def test_short_range_forces_of_a_flock_that_scatters(rng):
    law = nl.laws.flock("1 - speed**2", 0, "exp(-rho/2)", 0.3, dimension=2)
    together, apart = (
        nl.simulate(law, 1 - np.eye(8), rng.normal(size=(runs, 8, 4)) * [width, width, 1, 1], 0.05, steps, seed=0)
        for width, runs, steps in ((1, 10, 30), (300, 1, 6000))
    )
    found = nl.discover_flock(nl.Series([run[..., :2] for run in together.runs + apart.runs], 0.05), delay=0)
    assert float(found.kernels["alignment"].subs("rho", 2)) == pytest.approx(np.exp(-1), rel=0.15)
