"""Finds the constants inside terms: a grid gives the start, and Gauss-Newton steps the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy

from netlaw._discover.choose import choose, selection_of, solved
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.library import Library
from netlaw._discover.moments import Request, gather
from netlaw._discover.terms import FAMILIES, Shape, Term, shaped, shapes_of
from netlaw._infer.selection import solve_scaled

# One curve of the law: its argument, and the layers that share it (None is the node's own drift).
Slot = tuple[sympy.Expr, tuple[int | None, ...]]
_FAMILIES_TRIED = 4
_TRIAL_SAMPLES = 250_000


def free_constants(equation: Equation) -> list[tuple[Shape, int]]:
    return [(shape, which) for shape in shapes_of(equation.terms) for which in shape.free]


def columns_with_constants(equation: Equation) -> list[sympy.Expr]:
    """The drift's derivative by each coefficient, then by each free constant."""
    columns = [term.column for term in equation.terms]
    for shape, which in free_constants(equation):
        h = 1e-4 * shape.unit(which)
        up, down = shape.moved(which, h), shape.moved(which, -h)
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


def crowded_slots(equation: Equation) -> Iterator[tuple[Slot, list[Term]]]:
    """Arguments on which the equation spends a point of a grid, or several terms, with those terms."""
    found: dict[tuple[sympy.Expr, bool], list[Term]] = defaultdict(list)
    for term in equation.terms:
        for argument, _ in term.curves:
            found[argument, term.layer is None].append(term)
    for (argument, _), terms in found.items():
        curves = {term.formula / dict(term.curves)[argument] for term in terms}
        polynomial = all(term.formula.is_polynomial() for term in terms)
        gridded = any(term.shape and not term.shape.fitted for term in terms)
        if gridded or len(curves) > 1 + polynomial or not (polynomial or any(term.shape for term in terms)):
            yield (argument, tuple(dict.fromkeys(term.layer for term in terms))), terms


def with_shapes(design: Design, library: Library, equation: Equation, tried: set[frozenset[Term]]) -> Equation:
    """The equation with a fitted shape wherever one does better than the terms that imitate it."""
    variable = design.record.variables[equation.index]
    for _ in range(4):
        slots = [(slot, terms) for slot, terms in crowded_slots(equation) if frozenset(terms) not in tried]
        slots = [(slot, terms) for slot, terms in slots if not design.tolerance or slot[1] != (None,)]
        if not slots:
            break
        (argument, layers), members = max(slots, key=lambda item: len(item[1]))
        tried.add(frozenset(members))
        factors = list(dict.fromkeys([sympy.S.One, *(dict(term.curves)[argument] for term in members)]))
        shapes = _best_shapes(design, library, equation, (argument, layers), members, factors)
        if len(layers) > 1 and any(term.shape and term.shape.fitted for term in members):
            for layer in layers:
                apart = [term for term in members if term.layer == layer]
                shapes += _best_shapes(design, library, equation, (argument, (layer,)), apart, factors)[:1]
        # A shape may also serve in other layers, and times any variable.
        factors = list(
            dict.fromkeys([*factors, *(u for name, u in library.bases.items() if name not in design.record.wrapped)])
        )
        homes = [None] if layers == (None,) else range(len(design.record.network.layers))
        shapes += [shape.mirrored() for shape in shapes]
        pool = [
            shaped(shape, factor, layer) for shape in dict.fromkeys(shapes) for factor in factors for layer in homes
        ]
        equation = choose(design, [equation], [pool + library.terms_for(variable, 2.5)])[0].equation
        equation = fit_constants(design, equation, only_fitted=True)
    return equation


def _best_shapes(
    design: Design,
    library: Library,
    equation: Equation,
    slot: Slot,
    members: Sequence[Term],
    factors: Sequence[sympy.Expr],
) -> list[Shape]:
    """For the families that suit the slot best, the fitted shape that replaces its terms."""
    argument, layers = slot
    variable = design.record.variables[equation.index]
    rest = [term for term in equation.terms if term not in members]
    rest = list(dict.fromkeys([*rest, *library.terms_for(variable, 1.5)]))
    if layers != (None,):
        # A line and a constant beside a coupling's shape would leave its constants loose.
        line = [*factors, *(u * factor for u in (argument, argument - library.bases[variable]) for factor in factors)]
        rest = [term for term in rest if term.layer not in layers or term.formula not in line]
    values = library.values(argument)
    grid = [
        Shape(family, argument, tuple(float(c) if c % 1 else int(c) for c in start), tuple(range(len(start))))
        for family in FAMILIES
        for start in family.starts(values)
    ]
    finite = np.isfinite(library.table([shape.formula for shape in grid])).all(0)
    grid = [shape for shape, kept in zip(grid, finite, strict=True) if kept]
    grid += [shape for shape in shapes_of(members) if shape.argument == argument and shape.free]
    groups = [[shaped(shape, factor, layer) for factor in factors for layer in layers] for shape in grid]
    pool = rest + [term for group in groups for term in group]
    few = replace(design, most=(design.most or _TRIAL_SAMPLES) // 2)
    moments = gather(few, [Request(equation, [term.column for term in pool])])[0]
    selection = selection_of(few, equation, pool, moments if equation.constants is None else moments.within_nodes())
    best: dict[str, tuple[float, Shape, list[int]]] = {}
    for k, shape in enumerate(grid):
        first = len(rest) + k * len(groups[0])
        support = selection.independent([*range(first, first + len(groups[0])), *range(len(rest))])
        residual = selection.residual(support)
        if residual < best.get(shape.family.name, (np.inf,))[0]:
            best[shape.family.name] = residual, shape, support

    shapes, design = [], replace(design, most=design.most or _TRIAL_SAMPLES)
    # With two constants, sigmoids and Hill functions fall between the grid's points: both are always tried.
    ranked = sorted(best.values(), key=lambda item: (item[1].family not in FAMILIES[:2], item[0]))
    for _, shape, support in ranked[:_FAMILIES_TRIED]:
        terms = tuple(pool[k] for k in support)
        trial = replace(equation, terms=terms, coefficients=selection.coefficients(support))
        others = set(shapes_of(rest))
        trial = fit_constants(design, trial, leave=others)
        # Spare terms blur the constants, so they are fitted again without them.
        lean = choose(design, [trial], [[]])[0].equation
        if set(shapes_of(lean.terms)) - others:
            trial = fit_constants(design, lean, leave=others, snap=True)
        shapes += [
            found for found in shapes_of(trial.terms) if found not in others and found.argument == shape.argument
        ]
    return shapes


def fit_constants(
    design: Design,
    equation: Equation,
    *,
    leave: set[Shape] | frozenset[Shape] = frozenset(),
    only_fitted: bool = False,
    snap: bool = False,
) -> Equation:
    """Fits the shapes' constants with the coefficients. With `snap`, those that agree with a plain
    value (a whole exponent, a threshold of zero) take it and are fitted no more."""
    by_node = equation.constants is not None
    variance = equation.long_run_variance(design.batch)[1]
    moving = [not (shape in leave or (only_fitted and not shape.fitted)) for shape, _ in free_constants(equation)]
    if not any(moving):
        return equation
    p, best, damping = len(equation.terms), None, 1.0
    for _ in range(15):
        constants = free_constants(equation)
        used = [*range(p), *(p + k for k, moves in enumerate(moving) if moves)]
        moments = gather(design, [Request(equation, columns_with_constants(equation))])[0]
        products = (moments.within_nodes() if by_node else moments).products
        fit = solved(equation, equation.terms, moments, range(p), by_node)
        left = products[:, -1] - products[:, :p] @ fit.coefficients
        misfit = left[-1] - fit.coefficients @ left[:p] if moments.samples else np.inf
        if best is not None and not misfit < best[0]:
            damping /= 4
        else:
            inverse = solve_scaled(products[np.ix_(used, used)], np.eye(len(used)))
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
    if snap:
        distances = [
            abs(float(shape.family.plain(*shape.constants)[which]) - shape.constants[which])
            / (error + 1e-6 * shape.unit(which))
            for (shape, which), error in zip(chosen, errors, strict=True)
        ]
        if min(distances) < 3:
            shape, which = chosen[int(np.argmin(distances))]
            shape = replace(shape, fitted=True, constants=shape.moved(which, 0).constants)
            return fit_constants(design, _with(equation, {shape: shape.snapped(which)}), leave=leave, snap=True)
    return equation


def moved(equation: Equation, constants: Sequence[tuple[Shape, int]], steps: np.ndarray) -> Equation:
    shapes: dict[Shape, Shape] = {}
    for (shape, which), step in zip(constants, steps, strict=True):
        shapes[shape] = shapes.get(shape, shape).moved(which, step)
    return _with(equation, shapes)


def _with(equation: Equation, shapes: dict[Shape, Shape]) -> Equation:
    terms = tuple(shaped(shapes[t.shape], t.factor, t.layer) if t.shape in shapes else t for t in equation.terms)
    return replace(equation, terms=terms)
