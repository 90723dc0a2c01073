"""One step of a law, written as formulas for the core: a program for each stage of the scheme."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import sympy

from netlaw._engine.program import TIME, LinkSum, Program
from netlaw._engine.tape import if_positive, positive_part
from netlaw._model.formula import delayed
from netlaw._model.law import Law

STEP = "_dt"
ROOT_STEP = "_root_dt"
_HALF = sympy.Rational(1, 2)
_SIXTH = sympy.Rational(1, 6)
# Each stage's time within the step, and its weight. In these schemes a stage's state needs only the stage before.
SCHEMES = {
    "euler": ((0, 1),),
    "heun": ((0, _HALF), (1, _HALF)),
    "rk4": ((0, _SIXTH), (_HALF, 2 * _SIXTH), (_HALF, 2 * _SIXTH), (1, _SIXTH)),
}


class Delay(NamedTuple):
    """A variable as it was earlier, which is a field of its own. The field `lag` holds the delay in steps."""

    variable: str
    delay: sympy.Expr
    field: str
    lag: str


@dataclass(frozen=True)
class Step:
    stages: Sequence[tuple[Program, float]]  # With each one's time within the step.
    delays: Sequence[Delay]
    remembered: Sequence[str]  # The variables whose past is read.


class _Formulas:
    """A law as far as its programs depend on it: without its parameters' values."""

    def __init__(self, law: Law) -> None:
        self.law = law
        values = {name: getattr(value, "values", value) for name, value in law.parameters.items()}
        self.fields = tuple(name for name, value in values.items() if np.ndim(value))
        self.scalars = tuple(name for name in values if name not in self.fields)
        powers = [power for amplitude in chain(*law.noise_matrix) for power in amplitude.atoms(sympy.Pow)]
        exponents = {symbol.name for power in powers for symbol in power.exp.free_symbols}
        self.whole = frozenset(name for name in exponents & values.keys() if not np.any(values[name] % 1))
        coupling = tuple((layer, tuple(formulas.items())) for layer, formulas in law.coupling.items())
        formulas = tuple(law.own.items()), coupling, law.noise_matrix, law.delay, tuple(law.bounds.items())
        self._key = formulas, law.discrete, law.inputs, self.fields, self.scalars, self.whole

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Formulas) and self._key == other._key


def step_of(law: Law, scheme: str = "euler", lagged: tuple[int, ...] = (), clamped: tuple[str, ...] = ()) -> Step:
    """Prepared once for a law's formulas, whatever its parameters' values and its network.

    `lagged` numbers the layers whose links have delays, and `clamped` names the variables that some node has held.
    """
    return _prepare(_Formulas(law), scheme, lagged, clamped)


def clamp_fields(variable: str) -> tuple[str, str]:
    """The fields that say where a variable is held, and at what value."""
    return f"_held_{variable}", f"_level_{variable}"


@lru_cache(maxsize=128)
def _prepare(formulas: _Formulas, scheme: str, lagged: tuple[int, ...], clamped: tuple[str, ...]) -> Step:
    law = formulas.law
    draws = [f"_normal{k}" for k in range(len(law.noise_matrix[0]))]
    kicks = [
        sympy.Add(*(_with_real_roots(a, formulas) * sympy.Symbol(draw) for a, draw in zip(row, draws, strict=True)))
        for row in law.noise_matrix
    ]
    delays, fields = _delays(law, [*law.drifts, *kicks])
    drifts = [law.for_engine(drift.xreplace(fields), TIME) for drift in law.drifts]
    kicks = [law.for_engine(kick.xreplace(fields), TIME) for kick in kicks]
    lagged_sums = [total for f in (*drifts, *kicks) for total in f.atoms(LinkSum) if total.args[0] in lagged]
    read = {symbol.name for total in lagged_sums for symbol in total.free_symbols}
    remembered = [v for v in law.variables if f"{v}_j" in read or any(delay.variable == v for delay in delays)]
    fixed = (*formulas.fields, *(delay.lag for delay in delays), *chain(*map(clamp_fields, clamped)))

    dt = sympy.Symbol(STEP)
    starts = totals = [sympy.Symbol(v) for v in law.variables]
    handed = list(law.variables)
    stages = []
    for k, (offset, weight) in enumerate(SCHEMES[scheme]):
        # The noise is that of the step's start alone, which keeps every scheme Itô's.
        noise = [sympy.Symbol(ROOT_STEP) * kick if k == 0 else 0 for kick in kicks]
        totals = [total + weight * dt * f + kick for total, f, kick in zip(totals, drifts, noise, strict=True)]
        carried: dict[str, sympy.Expr] = {}
        states = [f + kick for f, kick in zip(drifts, kicks, strict=True)] if law.discrete else totals
        if later := SCHEMES[scheme][k + 1 :]:
            states = [x + later[0][0] * dt * f + kick for x, f, kick in zip(starts, drifts, noise, strict=True)]
            carried = {f"_total_{v}": total for v, total in zip(law.variables, totals, strict=True)}
            if len(later) > 1:
                carried |= {f"_start_{v}": x for v, x in zip(law.variables, starts, strict=True)}
        outputs = [_constrained(law, v, x, v in clamped) for v, x in zip(law.variables, states, strict=True)]
        varying = (*handed, *law.inputs, *(delay.field for delay in delays))
        scalars = (*formulas.scalars, STEP, ROOT_STEP)
        program = Program([*outputs, *carried.values()], varying, fixed, scalars, draws if k == 0 else (), lagged)
        stages.append((program, float(offset)))
        handed = [*law.variables, *carried]
        starts, totals = ([sympy.Symbol(f"_{kind}_{v}") for v in law.variables] for kind in ("start", "total"))
    return Step(stages, delays, remembered)


def _delays(law: Law, formulas: Sequence[sympy.Expr]) -> tuple[list[Delay], dict[sympy.Expr, sympy.Symbol]]:
    """The distinct delayed variables, and the field that stands for each at either end."""
    found = {(past.args[0].name.removesuffix("_j"), past.args[1]) for f in formulas for past in f.atoms(delayed)}
    ordered = sorted(found, key=lambda pair: (law.variables.index(pair[0]), str(pair[1])))
    delays = [Delay(variable, delay, f"_past{k}", f"_lag{k}") for k, (variable, delay) in enumerate(ordered)]
    fields = {
        delayed(sympy.Symbol(delay.variable + end), delay.delay): sympy.Symbol(delay.field + end)
        for delay in delays
        for end in ("", "_j")
    }
    return delays, fields


def _with_real_roots(amplitude: sympy.Expr, formulas: _Formulas) -> sympy.Expr:
    """A root of a state counts as zero where a step has overshot (full truncation: Lord, Koekkoek and van Dijk)."""
    whole = {sympy.Symbol(name): sympy.Dummy(integer=True) for name in formulas.whole}

    def is_root(part: sympy.Expr) -> bool:
        if not part.is_Pow or part.exp.is_negative or part.exp.xreplace(whole).is_integer:
            return False
        if part.exp.is_number and float(part.exp).is_integer():
            return False
        is_constant = {symbol.name for symbol in part.base.free_symbols} <= formulas.law.parameters.keys()
        return not (is_constant or part.base.is_nonnegative)

    return amplitude.replace(is_root, lambda root: positive_part(root.base) ** root.exp)


def _constrained(law: Law, variable: str, x: sympy.Expr, clamped: bool) -> sympy.Expr:
    """Reflected at its bounds, and held where it is clamped. What overshoots both bounds stops at the second."""
    low, high = law.bounds.get(variable, (-np.inf, np.inf))
    if low > -np.inf:
        x = if_positive(low - x, 2 * low - x, x)
    if high < np.inf:
        x = if_positive(x - high, 2 * high - x, x)
    if high - low < np.inf:
        x = if_positive(low - x, sympy.Float(low), x)
    if clamped:
        held, level = map(sympy.Symbol, clamp_fields(variable))
        x = if_positive(held, level, x)
    return x
