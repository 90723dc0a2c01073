"""The ready-made laws against closed forms, and against the yardstick's own simulations."""

import netlaw as nl
import numpy as np
import pytest
import sympy
from yardstick import problems

RING = np.roll(np.eye(6), 1, 1) + np.roll(np.eye(6), 2, 1)


@pytest.mark.parametrize(
    ("law", "level"),
    [
        (nl.laws.sis(infection=1.0, recovery=0.5), 1 - 0.5 / 2),
        (nl.laws.lotka_volterra(growth=1.5, K=-0.25), 1.0),
        (nl.laws.gene_regulation(K=1.25), 2.0),
    ],
)
def test_steady_states(law, level):
    np.testing.assert_allclose(nl.simulate(law, RING, 0.9, 0.02, 5000).runs[0][-1], level, rtol=1e-6)


def test_two_phase_oscillators_lock():
    law = nl.laws.kuramoto(omega=np.array([1.0, 2.0]))
    first, second = nl.simulate(law, 1 - np.eye(2), 0, 0.01, 3000).runs[0][-1, :, 0]
    assert second - first == pytest.approx(np.arcsin(0.5))


@pytest.mark.parametrize(
    ("name", "problem"), [("lorenz",) * 2, ("rossler", "rossler_weighted"), ("hindmarsh_rose",) * 2]
)
def test_formulas_are_the_yardsticks(name, problem, rng):
    law, truth = getattr(nl.laws, name)(), getattr(problems, problem)(0, steps=3)
    point = dict(zip(["x", "y", "z", "x_j"], rng.normal(size=4), strict=True)) | law.parameters
    pairs = [(law.own, truth.own), (law.noise, truth.noise), *((law.coupling[k], g) for k, g in truth.coupling.items())]
    for ours, theirs in pairs:
        for variable, formula in theirs.items():
            assert float(ours[variable].subs(point)) == pytest.approx(float(sympy.sympify(formula).subs(point)))


@pytest.mark.parametrize(
    ("law", "start", "period"),
    [
        (nl.laws.nickel(), [-3, 0.8], 13.85),
        (nl.laws.fitzhugh_nagumo(), [1, 0], 39.47),
        (nl.laws.clock_cells(), [2, 1, 1], 22.5),
    ],
)
def test_oscillators_have_their_periods(law, start, period):
    x = nl.simulate(law, np.zeros((1, 1)), start, period / 20_000, 400_000, 10).runs[0][20_000:, 0, 0]
    rises = np.flatnonzero((x[:-1] < x.mean()) & (x[1:] >= x.mean()))
    assert np.diff(rises).mean() / 2000 == pytest.approx(1, rel=0.01)


def test_rulkov_is_its_map():
    u, v = nl.simulate(nl.laws.rulkov(K=0.1), [[0, 1], [0, 0]], [[1, -3], [2, -3]], steps=1).runs[0][1, 0]
    assert (u, v) == pytest.approx((4.1 / 2 - 3 + 0.1, -3.002))
