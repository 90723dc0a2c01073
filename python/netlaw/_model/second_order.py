"""A flock's three kernels, written out as a Law of positions and velocities."""

import sympy

from netlaw._model.formula import as_formula, at_source
from netlaw._model.law import Formula, Law
from netlaw._runtime.checks import positive_number, whole_number

RHO, SPEED, COMPONENT = sympy.symbols("rho speed v")
ARGUMENTS = {"propulsion": SPEED, "cohesion": RHO, "alignment": RHO}


def axes(dimension: int, prefix: str = "") -> list[sympy.Symbol]:
    return [sympy.Symbol(prefix + axis) for axis in "xyz"[:dimension]]


def as_kernel(formula: Formula, place: str, *arguments: sympy.Symbol) -> sympy.Expr:
    expr = as_formula(formula, place)
    if unknown := expr.free_symbols - set(arguments):
        raise ValueError(f"{place} may use {' and '.join(map(str, arguments))}, not {sorted(map(str, unknown))}")
    return expr


def forces(name: str, kernel: sympy.Expr, dimension: int, radius: float | None) -> list[sympy.Expr]:
    """By axis, the acceleration that a kernel gives: the animal's own, or that from one neighbour."""
    r = axes(dimension)
    v = axes(dimension, "v")
    # The tiny term keeps a kernel such as 1/rho from making NaN of a zero vector.
    if name == "propulsion":
        strength = kernel.xreplace({SPEED: sympy.sqrt(sum(u**2 for u in v) + 1e-60)})
        return [sympy.Mul(strength, u) for u in v]
    distance = sympy.sqrt(sum((at_source(u) - u) ** 2 for u in r) + 1e-60)
    strength = kernel.xreplace({RHO: distance})
    if radius is not None:
        strength *= sympy.Heaviside(radius - distance, evaluate=False)
    return [strength * (at_source(u) - u) for u in (r if name == "cohesion" else v)]


def flock(
    propulsion: Formula = "2*(1.5**2 - speed**2)",
    cohesion: Formula = "1.5*(1 - (rho/2)**3)/(1 + (rho/2)**6)",
    alignment: Formula = "exp(-rho/3)",
    noise: Formula = "v",
    *,
    dimension: int = 3,
    radius: float | None = None,
    delay: float = 0.0,
    persistence: float = 0.0,
) -> Law:
    """dv_i = [S(|v_i|) v_i + sum_j A_ij (C(rho) r_ij + A(rho) v_ij)] dt + noise dW, with r_ij = r_j - r_i.

    The variables are x, y, z, then vx, vy, vz. The defaults are LaGNA's flock, with a fifth of its noise.

    Args:
        propulsion: S, a formula of `speed`.
        cohesion: C, a formula of the distance `rho`.
        alignment: A, likewise.
        noise: The amplitude on each axis, a formula of `speed` and of that axis' velocity `v`.
        dimension: 1, 2 or 3.
        radius: Neighbours farther than this are ignored.
        delay: The time that it takes to react to a neighbour.
        persistence: If not 0, the noise is smoothed over this time, in the further variables ax, ay, az.

    Returns:
        The law of x, y, z, vx, vy, vz.

    >>> nl.laws.flock().own["x"]
    vx
    """
    dimension = whole_number("dimension", dimension, 1, 3)
    radius = None if radius is None else positive_number("radius", radius)
    own, cohesive, aligning = (
        forces(name, as_kernel(kernel, name, ARGUMENTS[name]), dimension, radius)
        for name, kernel in zip(ARGUMENTS, (propulsion, cohesion, alignment), strict=True)
    )
    r, v, a = (axes(dimension, prefix) for prefix in ("", "v", "a"))
    amplitude = as_kernel(noise, "noise", SPEED, COMPONENT).xreplace({SPEED: sympy.sqrt(sum(u**2 for u in v))})
    kicks = [amplitude.xreplace({COMPONENT: u}) for u in v]
    drift = dict(zip(r + v, v + own, strict=True))
    noises = dict(zip(v, kicks, strict=True))
    if persistence:
        rate = 1 / positive_number("persistence", persistence)
        drift |= {u: drift[u] + push for u, push in zip(v, a, strict=True)} | {push: -rate * push for push in a}
        noises = {push: rate * kick for push, kick in zip(a, kicks, strict=True)}
    coupling = {u.name: c + g for u, c, g in zip(v, cohesive, aligning, strict=True)}
    return Law({u.name: f for u, f in drift.items()}, coupling, {u.name: f for u, f in noises.items()}, delay=delay)
