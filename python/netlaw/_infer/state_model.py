"""A law and a sensor as the rates at which a node's mean and covariance change between samples."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, product

import sympy

from netlaw._engine.derivative import derivative
from netlaw._engine.program import TIME, Program
from netlaw._engine.tape import if_positive, positive_part
from netlaw._model.formula import names_in

# What the core takes of each measured variable, in its order.
SENSOR_FIELDS = ("white", "relative", "counts", "keep", "prompt", "memory", "coloured")
VARIANCES = ("white", "relative", "counts", "coloured")  # The field "scale" multiplies these, node by node.
LEAST_VARIANCE = 1e-8  # Of a step's square: about the error of integration.
FINENESS = "_fineness"  # The parameter whose root divides the steps of integration.
EULER = "_euler"  # The parameter that is 1/m if m Euler steps lie between samples.


@dataclass(frozen=True)
class StateModel:
    """dx = drifts dt + noise, where the noise's covariance is `diffusion` dt.

    Args:
        diffusion: Its lower triangle, by rows.
        response: The sensor's: "prompt", or with a further state for each measured variable, "coloured" or "lagging".
        euler: Whether one Euler step leads from each sample to the next.
        trials: Added to the drifts of the means alone. That serves to score terms whose coefficients are zero.
        is_pinned: Whether sources act by their samples instead of their means. No node's parameters then reach another
            node, so derivatives by node are exact.
    """

    variables: tuple[str, ...]
    drifts: tuple[sympy.Expr, ...]
    diffusion: tuple[tuple[sympy.Expr, ...], ...]
    response: str = "prompt"
    euler: bool = False
    trials: tuple[sympy.Expr, ...] = ()
    is_pinned: bool = False

    def states(self, measured: tuple[str, ...]) -> tuple[str, ...]:
        sensed = () if self.response == "prompt" else measured
        return (*self.variables, *(f"_sensed_{name}" for name in sensed))


def sensor_name(field: str, variable: str) -> str:
    return f"_{field}_{variable}_"


def lower_triangle(size: int) -> list[tuple[int, int]]:
    return [(a, b) for a in range(size) for b in range(a + 1)]


@lru_cache(maxsize=32)
def moment_program(
    model: StateModel, measured: tuple[str, ...], inputs: tuple[str, ...], discrete: bool, transitions: bool
) -> Program:
    """The rates of the means, the covariance's lower triangle and, if wanted, the step's transition matrix.

    The last output is the square of the fastest rate. This is the second-order filter of Jazwinski (1970).
    """
    states = [sympy.Symbol(name) for name in model.states(measured)]
    size = len(states)
    count = len(model.variables)
    free, step = sympy.symbols("_free _step")
    drifts = [drift - state if discrete else drift for drift, state in zip(model.drifts, states, strict=False)]
    pins = {f"{name}_j": sensor_name("pinned", name) for name in measured if model.is_pinned}
    drifts = [f.xreplace({sympy.Symbol(end): sympy.Symbol(f"{pin}_j") for end, pin in pins.items()}) for f in drifts]
    for name in measured[: size - count]:
        keep, prompt = (sympy.Symbol(sensor_name(field, name)) for field in ("keep", "prompt"))
        gathered = (1 - keep - prompt) * sympy.Symbol(name) / step
        drifts.append(gathered if model.response == "lagging" else sympy.S.Zero)
    jacobian = [[derivative(drift, state) for state in states] for drift in drifts]
    covariance = [[sympy.Symbol(f"_p{max(a, b)}_{min(a, b)}") for b in range(size)] for a in range(size)]

    def expected(formula: sympy.Expr) -> sympy.Expr:
        """Its mean over the state, to second order."""
        bends = ((derivative(derivative(formula, states[b]), states[c]), b, c) for b, c in lower_triangle(count))
        return sympy.Add(formula, *(bend * covariance[b][c] / (1 + (b == c)) for bend, b, c in bends))

    means = [_times(free, sympy.Add(expected(drift), *model.trials[a : a + 1])) for a, drift in enumerate(drifts)]

    # A node that is not seen for long could grow a covariance under which no expansion holds.
    per_widest = [sympy.Symbol(sensor_name("per_widest", name)) for name in model.variables]
    excess = sympy.Add(*(covariance[a][a] * inverse for a, inverse in enumerate(per_widest))) - 1
    is_growing = if_positive(excess, 0, free)
    stretched = _product(jacobian, covariance)
    twice = _product(jacobian, [list(column) for column in zip(*stretched, strict=True)]) if model.euler else None
    spreads = []
    for a, b in lower_triangle(size):
        noise = model.diffusion[a][b] if a < count else sympy.S.Zero
        noise += positive_part(expected(noise) - noise) if a == b and expected(noise) != noise else 0
        overshoot = _times(step, twice[a][b]) if twice else 0
        spreads.append(_times(is_growing, stretched[a][b] + stretched[b][a] + noise + overshoot))

    moments = [*states, *(covariance[a][b] for a, b in lower_triangle(size))]
    outputs = [*means, *spreads]
    if transitions:
        transition = [[sympy.Symbol(f"_t{a}_{b}") for b in range(size)] for a in range(size)]
        moments += [entry for row in transition for entry in row]
        outputs += [_times(free, entry) for row in _product(jacobian, transition) for entry in row]
    # This bounds the Jacobian's eigenvalues about as its norm would, whatever the variables' units.
    loops = [sympy.Abs(_times(jacobian[a][b], jacobian[b][a]), evaluate=False) for a, b in lower_triangle(count)]
    outputs.append(_times(free * sympy.Symbol(FINENESS), sympy.Add(*loops)))
    sensor = [sensor_name(field, name) for name, field in product(measured, SENSOR_FIELDS)]
    formulas = chain(model.drifts, model.trials, *model.diffusion)
    parameters = sorted(names_in(formulas) - {*model.variables, *inputs, TIME.name})
    fixed = dict.fromkeys([*sensor, EULER, FINENESS, *(inverse.name for inverse in per_widest), *parameters])
    return Program(
        outputs, [*(moment.name for moment in moments), free.name, step.name, *inputs, *pins.values()], list(fixed)
    )


def _times(a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
    """Left as two factors, so that the tape computes each once for all of its products."""
    return a * b if a.is_Number or b.is_Number else sympy.Mul(a, b, evaluate=False)


def _product(left: list[list[sympy.Expr]], right: list[list[sympy.Expr]]) -> list[list[sympy.Expr]]:
    columns = list(zip(*right, strict=True))
    return [[sympy.Add(*map(_times, row, column, strict=True)) for column in columns] for row in left]
