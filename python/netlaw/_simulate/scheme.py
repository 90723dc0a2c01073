"""The Euler-Maruyama step of a law, written as formulas for the core."""

from functools import lru_cache

import numpy as np
import sympy

from netlaw._engine.program import TIME, LinkSum, Program
from netlaw._model.law import Law

STEP, ROOT_STEP = "_dt", "_root_dt"


def step_program(law: Law) -> Program:
    """Prepared once for a law's formulas, whatever its parameters' values and its network."""
    return _prepare(
        tuple(law.own.items()),
        tuple(tuple(formulas.items()) for formulas in law.coupling.values()),
        law.noise_matrix,
        law.discrete,
        law.inputs,
        bool(law.delay),
        tuple(name for name, value in law.parameters.items() if np.ndim(value)),
        tuple(name for name, value in law.parameters.items() if not np.ndim(value)),
    )


@lru_cache(maxsize=128)
def _prepare(
    own: tuple[tuple[str, sympy.Expr], ...],
    coupling: tuple[tuple[tuple[str, sympy.Expr], ...], ...],
    noise: tuple[tuple[sympy.Expr, ...], ...],
    discrete: bool,
    inputs: tuple[str, ...],
    delayed: bool,
    by_node: tuple[str, ...],
    shared: tuple[str, ...],
) -> Program:
    earlier = {name: f"_past{k}" for k, (name, _) in enumerate(own) if delayed}
    varying = (*(name for name, _ in own), *inputs, *earlier.values())
    seen = {sympy.Symbol(now + end): sympy.Symbol(past + end) for now, past in earlier.items() for end in ("", "_j")}
    draws = [f"_normal{k}" for k in range(len(noise[0]))]
    renamed = {sympy.Symbol(f"{name}_j"): sympy.Symbol(name) for name in shared}
    if "t" not in (*varying, *by_node, *shared):
        renamed[sympy.Symbol("t")] = TIME
    outputs = []
    for (name, drift), amplitudes in zip(own, noise, strict=True):
        drift += sum(
            LinkSum(k, g.xreplace(seen)) for k, layer in enumerate(coupling) for v, g in layer if v == name and g != 0
        )
        kick = sympy.Add(*(a * sympy.Symbol(draw) for a, draw in zip(amplitudes, draws, strict=True)))
        if discrete:
            following = drift + kick
        else:
            following = sympy.Symbol(name) + sympy.Symbol(STEP) * drift + sympy.Symbol(ROOT_STEP) * kick
        outputs.append(following.xreplace(renamed))
    return Program(outputs, varying, by_node, (*shared, STEP, ROOT_STEP), draws)
