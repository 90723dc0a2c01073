"""A law as sums of terms, in the form that the filter fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from netlaw._discover.assembly import Final
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation
from netlaw._discover.library import Library
from netlaw._discover.noise import Noise
from netlaw._discover.terms import CONSTANT, Drift, Shape, Term, outline_of, shapes_of, with_shapes
from netlaw._engine.program import LinkSum
from netlaw._engine.tape import positive_part
from netlaw._infer.filter import Filter
from netlaw._infer.scoring import Errors, Parameter, Parameters
from netlaw._infer.state_model import LEAST_VARIANCE, StateModel, lower_triangle
from netlaw._model.formula import at_source

type Pair = tuple[int, int]  # Two variables' numbers, the later one first.
_FLOOR = "_law_floor"
_OWN_SPREAD = 4  # In steps. Own terms cancel each other, so each may be larger than a step.
_NEARBY = 4  # Standard errors.
_SLIGHT = 3e-3  # Of the change in a constant that alters its shape fully.
_LEAST_SHARE = 1e-3  # Of the usual variance. No step weighs more than its inverse.


@dataclass(frozen=True)
class Hypothesis:
    """Coefficients by term: of each variable's drift (a number, or one a node), and of the noise's covariances."""

    drifts: tuple[Drift, ...]
    noises: Mapping[Pair, Mapping[sympy.Expr, float]]
    # Whether every pair has a weight. A prior then keeps each term by node about as large as a step.
    is_dense: bool = False

    @classmethod
    def of(cls, equations: Sequence[Equation], noises: Mapping[Pair, Mapping[sympy.Expr, float]]) -> Hypothesis:
        return cls(tuple(equation.by_term for equation in equations), noises)

    @property
    def outline(self) -> object:
        drifts = tuple(outline_of(k, drift) for k, drift in enumerate(self.drifts))
        return drifts, frozenset((pair, term) for pair, terms in self.noises.items() for term in terms)

    @property
    def differing(self) -> frozenset[tuple[int, Term]]:
        """The terms whose coefficients differ by node, each with its equation."""
        return frozenset((k, term) for k, drift in enumerate(self.drifts) for term, c in drift.items() if np.ndim(c))

    @property
    def has_private_terms(self) -> bool:
        """Whether any but a constant differs by node."""
        return any(term != CONSTANT for _, term in self.differing)

    def equations(self) -> list[Equation]:
        """Without samples, and with the mean of each coefficient that differs by node."""
        return [
            Equation(k, np.zeros(0), tuple(drift), np.array([np.mean(c) for c in drift.values()]))
            for k, drift in enumerate(self.drifts)
        ]

    def by_node_parts(self, design: Design) -> np.ndarray:
        """(variable, node, step): what coefficients by node add to the drifts of `equations`."""
        parts = np.zeros(design.record.targets.shape)
        for k, term in self.differing:
            values = self.drifts[k][term]
            (column,) = design.evaluate([term.column], design.record.filled[..., :-1])
            parts[k] += (values - values.mean())[:, None] * column
        return parts

    def posed(
        self, like: StateModel, library: Library, whole: Filter, trials: bool = False
    ) -> tuple[StateModel, Parameters]:
        """As a state model and its parameters. With `trials`, shapes are held, and zero coefficients only scored."""
        record = whole.record
        squares = np.append(record.step_squares, library.record.step_squares[len(record.variables) :])
        parameters: dict[str, Parameter] = {}
        drifts = []
        tried = []
        for k, square in enumerate(squares):
            drift, trial, own = self._posed_drift(k, library, np.sqrt(square) / record.dt, trials)
            drifts.append(drift)
            tried.append(trial)
            parameters |= own

        rows: list[list[sympy.Expr]] = [[] for _ in self.drifts]
        for a, b in lower_triangle(len(self.drifts)):
            least = LEAST_VARIANCE * np.sqrt(squares[a] * squares[b]) / record.dt
            entry, own = self._posed_noise((a, b), library, least)
            rows[a].append(entry)
            parameters |= own
        model = replace(
            like,
            variables=library.record.variables,
            drifts=tuple(drifts),
            diffusion=tuple(map(tuple, rows)),
            trials=tuple(tried) if trials else (),
            is_pinned=self.is_dense,
        )
        return model, parameters

    def _posed_drift(
        self, k: int, library: Library, rate: float, trials: bool
    ) -> tuple[sympy.Expr, sympy.Expr, Parameters]:
        """One equation, its terms that are only scored, and their parameters. `rate` is the size of its steps."""
        drift = self.drifts[k]
        parameters = {}
        formulas = {shape: shape.formula for shape in shapes_of(drift)}
        if not trials:
            for shape, names in self._shape_names(k):
                symbols = {which: sympy.Symbol(name) for which, name in names.items()}
                formulas[shape] = shape.with_constants(symbols).formula
                for which, name in names.items():
                    parameters[name] = Parameter(float(shape.constants[which]), shape.unit(which), steers=True)
        fitted: list[sympy.Expr] = []
        scored: list[sympy.Expr] = []
        for place, (term, value) in enumerate(drift.items()):
            parameter = Parameter(value, rate / _size(library, term.formula) / _strength(library, term), steers=True)
            if self.is_dense and np.ndim(value):
                spread = parameter.scale * (_OWN_SPREAD if term.layer is None else 1)
                parameter = replace(parameter, precision=spread**-2)
            if term == library.tie_of(library.record.variables[k]):
                parameter = parameter.held_at(1.0)
            name = drift_name(k, place)
            parameters[name] = parameter
            formula = term.factor * formulas[term.shape] if term.shape else term.factor
            column = formula if term.layer is None else LinkSum(term.layer, formula)
            part = scored if trials and not np.any(value) else fitted
            part.append(sympy.Symbol(name) * column)
        return sympy.Add(*fitted), sympy.Add(*scored), parameters

    def _posed_noise(self, pair: Pair, library: Library, least: float) -> tuple[sympy.Expr, Parameters]:
        """One entry of the covariance, and its parameters. A variance has a floor of `least` or more."""
        a, b = pair
        terms = self.noises.get(pair, {})
        usual = np.sqrt(self.usual_variance(library, a) * self.usual_variance(library, b))
        parameters = {}
        for place, (term, value) in enumerate(terms.items()):
            low = 0.0 if a == b and len(terms) == 1 and value >= 0 else -np.inf
            parameters[noise_name(pair, place)] = Parameter(value, (usual + least) / _size(library, term), low)
        total = sympy.Add(*(sympy.Symbol(name) * term for name, term in zip(parameters, terms, strict=True)))
        if a != b:
            return total, parameters
        floor = sympy.Symbol(f"{_FLOOR}{a}")
        varies = any(term != 1 and c for term, c in terms.items())
        parameters[floor.name] = Parameter(least + _LEAST_SHARE * usual if varies else least, 1.0, free=False)
        return floor + (positive_part(total - floor) if varies else total), parameters

    def at(self, parameters: Parameters) -> Hypothesis:
        """With the values that were fitted for the parameters of `posed`."""
        drifts = []
        for k, drift in enumerate(self.drifts):
            shapes = {
                shape: shape.with_constants({which: float(parameters[name].value) for which, name in names.items()})
                for shape, names in self._shape_names(k)
            }
            terms = with_shapes(drift, shapes)
            drifts.append({term: parameters[drift_name(k, place)].value for place, term in enumerate(terms)})
        noises = {
            pair: {term: float(parameters[noise_name(pair, place)].value) for place, term in enumerate(terms)}
            for pair, terms in self.noises.items()
        }
        return Hypothesis(tuple(drifts), noises)

    def without_idle_terms(self, errors: Errors) -> Iterator[Hypothesis]:
        """Each without one of the shared terms whose coefficient is within two errors of zero."""
        for k, drift in enumerate(self.drifts):
            for place, (idle, value) in enumerate(drift.items()):
                if not np.ndim(value) and abs(value) < 2 * errors.of[drift_name(k, place)]:
                    yield self.with_drift(k, {term: c for term, c in drift.items() if term != idle})

    def without_variable(self, variable: sympy.Symbol) -> Hypothesis:
        """Without the terms that read it, at either end of a link."""
        ends = variable, at_source(variable)
        drifts = tuple({term: c for term, c in drift.items() if not term.formula.has(*ends)} for drift in self.drifts)
        noises = {}
        for pair, terms in self.noises.items():
            noises[pair] = {term: c for term, c in terms.items() if not term.has(variable)}
        return replace(self, drifts=drifts, noises=noises)

    def with_drift(self, k: int, drift: Drift) -> Hypothesis:
        return replace(self, drifts=(*self.drifts[:k], drift, *self.drifts[k + 1 :]))

    def with_simpler_shapes(self, errors: Errors) -> Iterator[Hypothesis]:
        """Each with one of a shape's several terms left out, or with a constant at a plain value that is near."""
        for k, drift in enumerate(self.drifts):
            for shape, names in self._shape_names(k):
                members = [term for term in drift if term.shape == shape]
                if len(members) > 1:
                    for left in members:
                        yield self.with_drift(k, {term: c for term, c in drift.items() if term != left})
                for which, change, other in shape.simpler():
                    if abs(change) < _NEARBY * errors.of[names[which]] + _SLIGHT * shape.unit(which):
                        terms = with_shapes(drift, {shape: other})
                        yield self.with_drift(k, dict(zip(terms, drift.values(), strict=True)))

    def finals(self, errors: Errors) -> list[Final]:
        position = {name: place for place, name in enumerate(errors.shared)}
        padded = np.pad(errors.covariance, (0, 1))
        finals = []
        for k, (drift, equation) in enumerate(zip(self.drifts, self.equations(), strict=True)):
            names = [drift_name(k, place) for place in range(len(drift))]
            by_node = {
                term: (c, errors.of[name]) for name, (term, c) in zip(names, drift.items(), strict=True) if np.ndim(c)
            }
            names += [_shape_name(k, n, which) for n, shape in enumerate(shapes_of(drift)) for which in shape.free]
            places = np.array([position.get(name, -1) for name in names], int)
            finals.append(Final(equation, padded[np.ix_(places, places)], by_node))
        return finals

    def noise(self, pair: Pair, errors: Errors | None = None) -> Noise:
        """A variance that is one square is given by its root."""
        terms = self.noises.get(pair, {})
        if not any(terms.values()):
            return Noise()
        sizes = [float(errors.of[noise_name(pair, place)]) if errors else 0.0 for place in range(len(terms))]
        if pair[0] == pair[1] and len(terms) == 1:
            ((term, value),) = terms.items()
            base, power = term.as_base_exp()
            if value > 0 and (term == 1 or power == 2):
                return Noise((base,), (value**0.5,), (sizes[0] / (2 * value**0.5),), squared=True)
        return Noise(tuple(terms), tuple(terms.values()), tuple(sizes))

    def _shape_names(self, k: int) -> Iterator[tuple[Shape, dict[int, str]]]:
        for number, shape in enumerate(shapes_of(self.drifts[k])):
            if shape.fitted:
                yield shape, {which: _shape_name(k, number, which) for which in shape.free}

    def usual_variance(self, library: Library, k: int) -> float:
        terms = self.noises.get((k, k), {})
        return max(0.0, float(np.median(sum(c * library.values(term) for term, c in terms.items()))))


def drift_name(k: int, place: int) -> str:
    return f"_law_drift{k}_{place}"


def noise_name(pair: Pair, place: int) -> str:
    return f"_law_noise{pair[0]}_{pair[1]}_{place}"


def _shape_name(k: int, number: int, which: int) -> str:
    return f"_law_shape{k}_{number}_{which}"


def without_law(parameters: Parameters) -> dict[str, Parameter]:
    """Those of the sensor and the steps."""
    return {name: parameter for name, parameter in parameters.items() if not name.startswith("_law_")}


def with_floors_of(rival: Parameters, parameters: Parameters) -> Parameters:
    """With the rival's floors of the variance, where they are near. Else a node at rest would favour the lower."""
    floors = [name for name in rival.keys() & parameters.keys() if name.startswith(_FLOOR)]
    near = [name for name in floors if rival[name].value / 4 < parameters[name].value < 4 * rival[name].value]
    return {**parameters, **{name: rival[name] for name in near}}


def _size(library: Library, formula: sympy.Expr) -> float:
    return float(np.sqrt(np.nanmean(library.values(formula) ** 2))) or 1.0


def _strength(library: Library, term: Term) -> float:
    if term.layer is None:
        return 1.0
    matrix = list(library.record.network.layers.values())[term.layer]
    return float(abs(matrix).sum() / matrix.shape[0]) or 1.0
