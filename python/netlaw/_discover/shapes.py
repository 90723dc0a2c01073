"""Fits the constants inside terms to a record, by Gauss-Newton steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from netlaw._discover.choose import solved
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.moments import Request, gather
from netlaw._discover.terms import Shape, shapes_of, with_shapes
from netlaw._infer.grams import inverse_scaled


def free_constants(equation: Equation) -> list[tuple[Shape, int]]:
    return [(shape, which) for shape in shapes_of(equation.terms) for which in shape.free]


def columns_with_constants(equation: Equation) -> list[sympy.Expr]:
    """The drift's derivative by each coefficient, then by each free constant."""
    columns = [term.column for term in equation.terms]
    for shape, which in free_constants(equation):
        h = 1e-4 * shape.unit(which)
        up = shape.moved(which, h)
        down = shape.moved(which, -h)
        columns.append(
            sympy.Add(
                *(
                    float(c / (2 * h)) * (replace(term, shape=up).column - replace(term, shape=down).column)
                    for c, term in zip(equation.coefficients, equation.terms, strict=True)
                    if term.shape == shape
                )
            )
        )
    return columns


def fit_constants(design: Design, equation: Equation, *, only_fitted: bool = False, snap: bool = False) -> Equation:
    """Fits the shapes' constants with the coefficients. With `snap`, those that agree with a plain
    value (a whole exponent, a threshold of zero) take it and are fitted no more."""
    by_node = equation.constants is not None
    variance = equation.long_run_variance(design.batch)[1]
    moving = [shape.fitted or not only_fitted for shape, _ in free_constants(equation)]
    if not any(moving):
        return equation
    p = len(equation.terms)
    best = None
    damping = 1.0
    samples = 1
    for _ in range(15):
        constants = free_constants(equation)
        used = [*range(p), *(p + k for k, moves in enumerate(moving) if moves)]
        moments = gather(design, [Request(equation, columns_with_constants(equation))])[0]
        products = (moments.within_nodes() if by_node else moments).products
        fit = solved(equation, equation.terms, moments, range(p), by_node)
        left = products[:, -1] - products[:, :p] @ fit.coefficients
        # Steps at which a term overflows are left out of the moments, which is no better fit.
        samples = max(samples, moments.samples)
        misfit = left[-1] - fit.coefficients @ left[:p] if moments.samples == samples else np.inf
        if best is not None and not misfit < best[0]:
            damping /= 4
        else:
            inverse = inverse_scaled(products[np.ix_(used, used)])
            steps = (inverse @ products[used, -1])[p:]
            errors = np.sqrt(variance * np.abs(np.diagonal(inverse)))[p:]
            chosen = [constant for constant, moves in zip(constants, moving, strict=True) if moves]
            best = misfit, fit, chosen, steps, errors
            damping = min(1.0, 2 * damping)
        _, fit, chosen, steps, errors = best
        reach = max(abs(step) / shape.unit(which) for (shape, which), step in zip(chosen, steps, strict=True))
        if damping < 0.03 or reach < 1e-7 or np.all(np.abs(steps) < 0.2 * errors):
            break
        equation = moved(fit, chosen, steps * damping * min(1.0, 0.5 / reach))
        if len(free_constants(equation)) != len(moving):
            break
    equation = with_residuals(design, [moved(fit, chosen, 0 * steps)])[0]
    options = [
        (abs(change) / (error + 1e-6 * shape.unit(which)), shape.moved(which, 0), other)
        for (shape, which), error in zip(chosen, errors, strict=True)
        for k, change, other in shape.simpler()
        if snap and k == which
    ]
    if near := [option for option in options if option[0] < 3]:
        _, shape, other = min(near, key=lambda option: option[0])
        return fit_constants(design, replace(equation, terms=with_shapes(equation.terms, {shape: other})), snap=True)
    return equation


def moved(equation: Equation, constants: Sequence[tuple[Shape, int]], steps: np.ndarray) -> Equation:
    shapes: dict[Shape, Shape] = {}
    for (shape, which), step in zip(constants, steps, strict=True):
        shapes[shape] = shapes.get(shape, shape).moved(which, step)
    return replace(equation, terms=with_shapes(equation.terms, shapes))
