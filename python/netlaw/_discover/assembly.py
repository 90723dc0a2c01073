"""Writes fitted equations and noises as a Law and a list of estimates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from netlaw._discover.equation import Equation
from netlaw._discover.findings import Estimate
from netlaw._discover.noise import Noise
from netlaw._discover.shapes import free_constants
from netlaw._discover.terms import CONSTANT, Term, with_named_sums, written_out
from netlaw._infer.grams import deviations
from netlaw._infer.record import Record
from netlaw._model.formula import rounded
from netlaw._model.law import Law
from netlaw._model.network import Network
from netlaw._runtime.checks import unused_name


@dataclass(frozen=True)
class Final:
    """One variable's drift as last fitted."""

    equation: Equation  # Only its terms and coefficients hold.
    covariance: np.ndarray  # Of the coefficients, then the shapes' free constants.
    by_node: Mapping[Term, tuple[np.ndarray, np.ndarray]]  # The coefficients that differ, and their errors.


def node_estimates(
    variable: str, part: str, name: str, values: np.ndarray, errors: np.ndarray, network: Network
) -> list[Estimate]:
    numbers = zip(network.nodes or range(network.size), values.tolist(), errors.tolist(), strict=True)
    return [Estimate(variable, part, f"{name}[{node}]", value, error) for node, value, error in numbers]


def assemble(
    record: Record,
    network: Network,
    finals: Sequence[Final],
    noises: Sequence[Noise],
    covariances: Mapping[tuple[int, int], Noise],
) -> tuple[Law, list[Estimate]]:
    layers = list(record.network.layers)
    own: dict[str, sympy.Expr] = dict.fromkeys(record.variables, sympy.S.Zero)
    coupling: dict[str, dict[str, sympy.Expr]] = {layer: {} for layer in layers}
    parameters: dict[str, np.ndarray] = {}
    estimates = []
    by_node = []
    for name, final, noise in zip(record.variables, finals, noises, strict=True):
        for term, (values, errors) in final.by_node.items():
            symbol = unused_name(f"c_{name}" if term == CONSTANT else f"k{len(parameters) + 1}", record.fields)
            part = own if term.layer is None else coupling[layers[term.layer]]
            part[name] = part.get(name, 0) + sympy.Symbol(symbol) * written_out(term.formula, layers)
            parameters[symbol] = values
            by_node += node_estimates(
                name, "own" if term.layer is None else layers[term.layer], symbol, values, errors, network
            )
        for layer, formula, label, value, error in _parts(final, layers):
            if formula is not None:
                part = own if layer is None else coupling[layers[layer]]
                part[name] = part.get(name, 0) + (1 if value == 1 else value) * written_out(formula, layers)
            estimates.append(Estimate(name, "own" if layer is None else layers[layer], label, value, error))
        estimates += noise.estimates(name, "noise" if noise.squared else "variance")
    for (a, b), noise in covariances.items():
        estimates += noise.estimates(f"{record.variables[a]}, {record.variables[b]}", "covariance")
    estimates += by_node
    amplitudes: list[Any] = _root(noises, covariances) if covariances else [noise.amplitude for noise in noises]
    by_variable = dict(zip(record.variables, amplitudes, strict=True))
    return Law(own, coupling, by_variable, parameters, discrete=record.discrete, inputs=record.inputs), estimates


def _parts(final: Final, layers: Sequence[str]) -> Iterator[tuple[int | None, sympy.Expr | None, str, float, float]]:
    """Layer, formula (None for a constant inside one), label, value and error of each fitted number."""
    equation = final.equation
    covariance = final.covariance
    errors = deviations(covariance).tolist()
    # SymPy writes sin(x_j - x) as -sin(x - x_j).
    signs, plain = (
        zip(*(term.formula.as_coeff_Mul() for term in equation.terms), strict=True) if equation.terms else ((), ())
    )
    shared = {k: term for k, term in enumerate(equation.terms) if term not in final.by_node}
    position = {(term.layer, plain[k]): k for k, term in shared.items()}
    for k, term in shared.items():
        waves: list[Any] = [None]
        if plain[k].func in (sympy.sin, sympy.cos):
            waves = [position.get((term.layer, wave(*plain[k].args))) for wave in (sympy.sin, sympy.cos)]
        if None in waves:
            label = rounded(with_named_sums(term.formula, layers))
            yield term.layer, term.formula, label, float(equation.coefficients[k]), errors[k]
        elif k == waves[0]:
            # A sine and a cosine of one angle are one sine with a phase.
            factors = np.array([float(signs[place]) for place in waves])
            (a, b) = equation.coefficients[waves] * factors
            block = covariance[np.ix_(waves, waves)] * np.outer(factors, factors)
            size = float(np.copysign(np.hypot(a, b), a))
            phase = float(np.arctan(b / a))
            along = np.array([a, b]) / size
            across = np.array([-b, a]) / size**2
            formula = sympy.sin(plain[k].args[0] + phase)
            yield term.layer, formula, rounded(formula), size, float(np.sqrt(along @ block @ along))
            yield (term.layer, None, f"phase in {rounded(formula)}", phase, float(np.sqrt(across @ block @ across)))
    for (shape, which), error in zip(free_constants(equation), errors[len(equation.terms) :], strict=True):
        layer = next(term.layer for term in equation.terms if term.shape == shape)
        parts = [rounded(with_named_sums(part, layers)) for part in shape.parts]
        names = [*shape.family.constants, *(f"weight of {part} in the argument" for part in parts[1:])]
        argument = f"{parts[0]} + ..." if len(parts) > 1 else parts[0]
        label = f"{names[which]} of {shape.family.name}({argument})"
        yield layer, None, label, float(shape.constants[which]), error


def _root(variances: Sequence[Noise], covariances: Mapping[tuple[int, int], Noise]) -> list[list[sympy.Expr]]:
    """The lower triangular matrix whose square is the covariance. A record cannot tell its rotations apart."""
    rows: list[list[sympy.Expr]] = []
    for b, variance in enumerate(variances):
        row = [sympy.S.Zero] * len(variances)
        for a in range(b):
            left = (covariances[a, b].total if (a, b) in covariances else 0) - sum(
                rows[a][k] * row[k] for k in range(a)
            )
            if left != 0:
                row[a] = left / (rows[a][a] if rows[a][a].is_number and rows[a][a] else sympy.Max(rows[a][a], 1e-150))
        rest = sum(entry**2 for entry in row)
        row[b] = sympy.sqrt(sympy.Max(variance.variance - rest, 0)) if rest != 0 else variance.amplitude
        rows.append(row)
    return rows
