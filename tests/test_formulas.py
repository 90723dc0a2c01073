import netlaw as nl
import numpy as np
import pytest
import sympy

FORMULAS = [
    "x + 2*y - x*y/3",
    "-x - y",
    "x**7 - y**-2 + x**2.5 + x**-0.5 + x**y + 2**x",
    "sin(x)*cos(y) + tan(x/2) + asin(x/3) + acos(y/3) + atan(x) + atan2(x, y - 1)",
    "sinh(x) - cosh(y) + tanh(x*y) + exp(-x) + log(y) + sqrt(x + y)",
    "Abs(x - y) + sign(x - 1) + floor(3*y) + Min(x, y, 1) + Max(x, 1) + Mod(5*x, y)",
    "Heaviside(x - y) + 1/(1 + exp(-4*(x - 1))) + pi",
    "a*x/(a + 1) - sqrt(a)*y + a**2 + x/a/y",
    "3",
    "y",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_engine_agrees_with_numpy(formula, rng):
    state = rng.uniform(0.2, 2, (301, 2))
    law = nl.Law({"x": formula, "y": "y"}, parameters={"a": 1.7}, discrete=True)
    expected = sympy.lambdify(sympy.symbols("x y a"), sympy.sympify(formula))(*state.T, 1.7)
    np.testing.assert_allclose(nl.simulate(law, None, state, steps=1).runs[0][1, :, 0], expected, rtol=1e-12)


def test_random_formulas_agree_with_numpy(rng):
    def grow(depth):
        if not depth:
            return rng.choice(["x", "y", "a", "0.5", "-2"])
        shape = rng.choice(["({} + {})", "({} - {})", "({} * {})", "({} / (2 + {}**2))", "sin({} * {})"])
        return shape.format(grow(depth - 1), f"({grow(rng.integers(depth))})")

    state = rng.normal(size=(20, 2))
    for _ in range(40):
        formula = grow(4)
        law = nl.Law({"x": formula, "y": "y"}, parameters={"a": -0.3}, discrete=True)
        expected = sympy.lambdify(sympy.symbols("x y a"), sympy.sympify(formula))(*state.T, -0.3)
        np.testing.assert_allclose(nl.simulate(law, None, state, steps=1).runs[0][1, :, 0], expected, atol=1e-10)


def test_sympys_own_names_are_plain_symbols():
    law = nl.Law({"S": "-beta*S*I", "I": "beta*S*I - gamma*I"}, parameters={"beta": 2, "gamma": 1})
    assert law.own["I"].free_symbols == set(sympy.symbols("S I beta gamma"))


def test_sympy_formulas_lose_their_assumptions():
    x = sympy.Symbol("x", positive=True)
    assert nl.Law({"x": x**2}).own["x"] == sympy.Symbol("x") ** 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + q", r"own\['x'\]: unknown symbol 'q'"),
        ("x_j", "only a coupling"),
        ("foo(x)", "unknown function 'foo'"),
        ("x +", "cannot read"),
        ("sin(x, x)", "wrong arguments"),
        ("x/0", "not a finite"),
        ("x.real", "holds only numbers"),
        ("9**9**9**9", "limit"),
        ("x+" * 6000 + "x", "limit"),
        ("sin(" * 60 + "x" + ")" * 60, "nested"),
    ],
)
def test_bad_formulas_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        nl.Law({"x": formula})


def test_code_in_a_formula_is_not_run(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(ValueError, match="holds only numbers"):
        nl.Law({"x": f"__import__('pathlib').Path({str(marker)!r}).touch()"})
    assert not marker.exists()
