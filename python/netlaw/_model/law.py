"""The law that every node obeys."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import sympy
import tomli_w

from netlaw._engine.program import LinkSum, compiled
from netlaw._io.atomic import writing
from netlaw._model.formula import (
    DEFAULT_LAYER,
    MAX_LENGTH,
    T,
    as_formula,
    check_name,
    delayed,
    exact,
    link_sum,
    link_sum_latex,
    read_back,
    rounded,
    sum_j,
    typeset,
    with_names,
)
from netlaw._model.network import Network, as_network
from netlaw._runtime.checks import check_distinct, check_finite, positive_number, real_array

type Formula = str | float | sympy.Expr
PARTS = ("own", "coupling", "noise", "parameters", "discrete", "inputs", "delay", "bounds")


@dataclass(frozen=True)
class ByRun:
    values: np.ndarray  # (run,) or (run, node)


def by_run(values: Any) -> ByRun:
    """Marks a parameter's values as one for each run, so that one call of `simulate` makes a sweep.

    Args:
        values: (run,), or (run, node).

    Returns:
        What `Law` and `with_parameters` take in place of a number.

    >>> law = nl.Law({"x": "-k*x"}, parameters={"k": nl.by_run([1, 2])})
    >>> [run[-1].item() for run in nl.simulate(law, None, 1.0, dt=0.25, steps=1).runs]
    [0.75, 0.5]
    """
    array = real_array("by_run", values).astype(float)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"by_run takes values (run,) or (run, node), but their shape is {array.shape}")
    check_finite("by_run", array, ["run", "node"])
    return ByRun(array)


class Law:
    """dx_i = [own(x_i) + sum_j A_ij coupling(x_i, x_j)] dt + noise(x_i) dW_i, in Itô's sense.

    For a map (`discrete=True`), the bracket plus noise times a standard normal is the next state.
    Any formula may hold `sum_j(g)` or `sum_j(g, layer)`, a sum over links, and `x(t - tau)`, a delayed variable.

    Args:
        own: A formula for each variable, as text or SymPy. Its order is the variables' order.
        coupling: Formulas by variable, or a dict of those by layer. `x_j` is x at the link's source.
            It is short for adding `sum_j(coupling)` to `own`.
        noise: By variable, the amplitude of its own noise, or a list of amplitudes: its row of a
            matrix over shared noise sources.
        parameters: By name, a number, one value a node, or `by_run(values)`.
        inputs: Names of measured signals that the formulas use. `t` is the time.
        delay: The coupling sees the variables of both ends as they were this long ago.
        bounds: By variable, the lowest and highest value, at which it is reflected. None is no bound.

    >>> law = nl.Law({"x": "-k*x"}, {"x": "x_j - x"}, {"x": 0.5}, {"k": 2})
    >>> law.coupling["links"]["x"]
    -x + x_j
    """

    def __init__(
        self,
        own: Mapping[str, Formula],
        coupling: Mapping[str, Any] | None = None,
        noise: Mapping[str, Formula | Sequence[Formula]] | None = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        discrete: bool = False,
        inputs: Iterable[str] = (),
        delay: float = 0.0,
        bounds: Mapping[str, Sequence[float | None]] | None = None,
    ) -> None:
        if not _mapping("own", own):
            raise ValueError('own needs a formula for each variable, as in own={"x": "-x"}')
        self.variables = tuple(check_name("variable", name) for name in own)
        self.inputs = tuple(check_name("input", name) for name in ([inputs] if isinstance(inputs, str) else inputs))
        self.parameters = _checked_parameters(_mapping("parameters", parameters))
        self.discrete = bool(discrete)
        self.delay = positive_number("delay", delay) if delay != 0 else 0.0
        self._names = [*self.variables, *self.parameters, *self.inputs]
        check_distinct(
            "the names of variables, parameters and inputs", (normalize("NFKC", name) for name in self._names)
        )
        self.bounds = {v: _checked_bounds(v, ends) for v, ends in self._items("bounds", _mapping("bounds", bounds))}

        self.own: dict[str, sympy.Expr] = {v: self._formula(f, f"own[{v!r}]") for v, f in self._items("own", own)}
        coupling = _mapping("coupling", coupling)
        if coupling and not all(isinstance(layer, Mapping) for layer in coupling.values()):
            coupling = {DEFAULT_LAYER: coupling}
        self.coupling: dict[str, dict[str, sympy.Expr]] = {
            layer: {
                v: self._formula(f, f"coupling[{layer!r}][{v!r}]", linked=True)
                for v, f in self._items("coupling", formulas)
            }
            for layer, formulas in coupling.items()
        }
        self.noise: dict[str, Any] = dict.fromkeys(self.variables, sympy.S.Zero)
        for v, row in self._items("noise", _mapping("noise", noise)):
            if isinstance(row, list | tuple | np.ndarray):
                self.noise[v] = tuple(self._formula(f, f"noise[{v!r}][{k}]") for k, f in enumerate(row))
            else:
                self.noise[v] = self._formula(row, f"noise[{v!r}]")
        if len({len(row) if isinstance(row, tuple) else None for row in self.noise.values() if row != 0}) > 1:
            raise ValueError("noise must be one formula a variable, or lists of one length: the rows of a matrix")

    @property
    def drifts(self) -> tuple[sympy.Expr, ...]:
        """By variable, its own formula plus its couplings as sums over links."""
        ends = [sympy.Symbol(v + end) for v in self.variables for end in ("", "_j")]
        drifts = dict(self.own)
        for layer, formulas in self.coupling.items():
            for v, formula in formulas.items():
                if self.delay:
                    earlier = {
                        past: delayed(past.args[0], past.args[1] + self.delay) for past in formula.atoms(delayed)
                    }
                    formula = formula.xreplace(earlier | {end: delayed(end, self.delay) for end in ends})
                drifts[v] += link_sum(formula, layer) if formula != 0 else 0
        return tuple(drifts.values())

    @property
    def layers(self) -> tuple[str, ...]:
        """The kinds of link that the formulas name."""
        formulas = [*self.own.values(), *(amplitude for row in self.noise_matrix for amplitude in row)]
        named = sorted({total.layer for formula in formulas for total in formula.atoms(sum_j)})
        return tuple(dict.fromkeys([*self.coupling, *named]))

    def drift(
        self, states: Any, network: Any = None, *, inputs: Mapping[str, Any] | None = None, time: float = 0.0
    ) -> np.ndarray:
        """The rate of change at these states, or a map's next state, without noise.

        Args:
            states: (..., node, variable). Delayed variables are taken to have had the same values.
            network: As for `simulate`.
            inputs: Each input's values, of a shape that broadcasts to (..., node).
            time: The value of `t`.

        Returns:
            (..., node, variable).

        >>> nl.Law({"x": "-x + sum_j(x_j)**2"}).drift([[1.0], [3.0]], [[0, 1], [0, 0]]).tolist()
        [[8.0], [-3.0]]
        """
        x = real_array("states", states)
        if x.ndim < 2 or x.shape[-1] != len(self.variables):
            raise ValueError(f"states must be (..., node, {len(self.variables)}), but their shape is {x.shape}")
        links = self.network_for(network, x.shape[-2])
        if links.size != x.shape[-2] or set(inputs or {}) != set(self.inputs):
            raise ValueError(
                f"the law needs states of {links.size} nodes and the inputs {list(self.inputs)}, "
                f"not {x.shape[-2]} and {list(inputs or {})}"
            )
        values = self.values_for(links.size, None) | {"_now": time}
        signals = [real_array(f"input {name!r}", (inputs or {})[name]) for name in self.inputs]
        fields = np.array(np.broadcast_arrays(*np.moveaxis(x, -1, 0), *signals), float)
        present = [drift.replace(delayed, lambda variable, _: variable) for drift in self.drifts]
        formulas = tuple(self.for_engine(formula, sympy.Symbol("_now")) for formula in present)
        fixed = tuple(name for name, value in values.items() if np.ndim(value))
        program = compiled(
            formulas, self.variables + self.inputs, fixed, tuple(name for name in values if name not in fixed)
        )
        drift = program.evaluate(links, fields.reshape(len(fields), -1, links.size).swapaxes(1, 2), values)
        return drift.T.reshape(*fields.shape[1:], -1)

    @property
    def noise_matrix(self) -> tuple[tuple[sympy.Expr, ...], ...]:
        """Amplitudes by variable and independent noise source."""
        rows = list(self.noise.values())
        zero = sympy.S.Zero
        if widths := [len(row) for row in rows if isinstance(row, tuple)]:
            return tuple(row if isinstance(row, tuple) else (zero,) * widths[0] for row in rows)
        noisy = [k for k, row in enumerate(rows) if row != 0]
        return tuple(tuple(row if k == source else zero for source in noisy) for k, row in enumerate(rows))

    def with_parameters(self, **values: Any) -> Law:
        """The same law with other values of its parameters. It need not be prepared again."""
        if unknown := values.keys() - self.parameters.keys():
            raise ValueError(f"unknown parameters {sorted(unknown)}; the law has {list(self.parameters)}")
        law = copy(self)
        law.parameters = self.parameters | _checked_parameters(values)
        return law

    def noiseless(self) -> Law:
        """The same law without its noise."""
        law = copy(self)
        law.noise = dict.fromkeys(self.variables, sympy.S.Zero)
        return law

    def for_engine(self, formula: sympy.Expr, time: sympy.Expr) -> sympy.Expr:
        """With layers by number, this in place of the time, and shared parameters alike at both ends."""
        shared = (name for name, value in self.parameters.items() if isinstance(value, float))
        renamed = {sympy.Symbol(f"{name}_j"): sympy.Symbol(name) for name in shared}
        if "t" not in self._names:
            renamed[T] = time
        layers = self.layers
        return formula.replace(sum_j, lambda g, layer: LinkSum(layers.index(str(layer)), g)).xreplace(renamed)

    def network_for(self, network: Any, size: int, nodes: Sequence[str] | None = None) -> Network:
        """The network with the law's layers, in the law's order. Without one, there are `size` nodes."""
        if network is None:
            if any(formula.has(sum_j) for formula in (*self.drifts, *chain(*self.noise_matrix))):
                raise ValueError("the law has a coupling, so it needs a network")
            return Network({}, size, nodes)
        given = as_network(network, nodes, as_is=True)
        layers = self.layers
        if not layers or tuple(given.layers) == layers:
            return given
        if len(layers) == 1 == len(given.layers) and DEFAULT_LAYER in (*layers, *given.layers):
            return given
        if given.layers.keys() != set(layers):
            raise ValueError(
                f"the law has the layers {list(layers)}, and the network has {list(given.layers)}; "
                "give the network as a dict with the law's layers"
            )
        return Network({layer: given.layers[layer] for layer in layers}, given.size, given.nodes, as_is=True)

    def values_for(self, size: int, runs: int | None) -> dict[str, Any]:
        """The parameters for so many nodes and runs: numbers, (node,), or (run, node or 1)."""
        values = {}
        for name, value in self.parameters.items():
            nodes = np.shape(value)
            if isinstance(value, ByRun):
                if len(value.values) != runs:
                    count = f"there are {runs}" if runs else "this takes one"
                    raise ValueError(f"parameter {name!r} has values for {len(value.values)} runs, but {count}")
                nodes = value.values.shape[1:]
                value = value.values.reshape(runs, -1)
            if nodes not in ((), (size,)):
                raise ValueError(f"parameter {name!r} has {nodes[0]} values, but there are {size} nodes")
            values[name] = value
        return values

    def latex(self) -> str:
        """The equations as an `aligned` environment, with numbers shortened."""
        at_ends = [*self.variables, *self.inputs, *(name for name, value in self.parameters.items() if np.ndim(value))]
        lines = []
        for v in self.variables:
            drift = [typeset(self.own[v], at_ends)]
            for layer, formulas in self.coupling.items():
                if formulas.get(v, 0) != 0:
                    drift.append(rf"{link_sum_latex(layer)} \left({typeset(formulas[v], at_ends)}\right)")
            row = self.noise[v]
            name = typeset(sympy.Symbol(v), at_ends)
            unit = r"\xi" if self.discrete else "dW"
            sources = enumerate(row, 1) if isinstance(row, tuple) else [(self.variables.index(v) + 1, row)]
            noise = "".join(
                rf" + \left({typeset(size, at_ends)}\right) {unit}_{{i,{k}}}" for k, size in sources if size != 0
            )
            total = " + ".join(drift)
            lines.append(
                f"{{{name}}}' &= {total}{noise}" if self.discrete else rf"d{name} &= \left[{total}\right] dt{noise}"
            )
        shared = {name: value for name, value in self.parameters.items() if isinstance(value, float)}
        lines += [
            f"{typeset(sympy.Symbol(name), ())} &= {typeset(sympy.Float(value), ())}" for name, value in shared.items()
        ]
        if self.delay:
            lines.append(rf"\text{{delay}} &= {typeset(sympy.Float(self.delay), ())}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def write(self, path: str | PathLike[str]) -> None:
        """As a TOML file that a person can edit, for `read_law` and `netlaw simulate`."""
        text = tomli_w.dumps({name: part for name, part in plain_parts(self).items() if part})
        if max(map(len, text.splitlines())) > MAX_LENGTH:
            raise ValueError(
                f"cannot write {path}: a formula has more than the {MAX_LENGTH:,} characters that a law file may have"
            )
        with writing(Path(path)) as file:
            file.write(text.encode())

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __str__(self) -> str:
        lines = []
        for v in self.variables:
            parts = [rounded(self.own[v])]
            for layer, formulas in self.coupling.items():
                if formulas.get(v, 0) != 0:
                    parts.append(f"sum_j {'A' if layer == DEFAULT_LAYER else layer}_ij ({rounded(formulas[v])})")
            row = self.noise[v]
            unit = "N" if self.discrete else "dW"
            sources = enumerate(row, 1) if isinstance(row, tuple) else [(v, row)]
            noise = "".join(f" + ({rounded(amplitude)}) {unit}_{k}" for k, amplitude in sources if amplitude != 0)
            drift = " + ".join(parts)
            lines.append(f"{v}' = {drift}{noise}" if self.discrete else f"d{v} = [{drift}] dt{noise}")
        for name, value in self.parameters.items():
            if isinstance(value, float):
                lines.append(f"{name} = {value:.5g}")
            else:
                values, kind = (value.values, "run") if isinstance(value, ByRun) else (value, "node")
                lines.append(f"{name} = {values.min():.5g} to {values.max():.5g}, by {kind}")
        lines += [f"{v} is reflected within [{low:g}, {high:g}]" for v, (low, high) in self.bounds.items()]
        if self.delay:
            lines.append(f"The coupling is delayed by {self.delay:.5g}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Law\n{self}>"

    def _items(self, part: str, formulas: Mapping[Any, Any]) -> list[tuple[str, Any]]:
        for name in formulas:
            if str(name) not in self.variables:
                raise ValueError(f"{part} has an entry for {name!r}, but the variables are {list(self.variables)}")
        return [(str(name), formula) for name, formula in formulas.items()]

    def _formula(self, formula: Any, place: str, linked: bool = False) -> sympy.Expr:
        expr = with_names(as_formula(formula, place), self._names)
        if linked and expr.has(sum_j):
            raise ValueError(f"{place} is summed over links already, so it cannot hold sum_j")
        for variable, delay in (past.args for past in expr.atoms(delayed)):
            if variable.name.removesuffix("_j") not in self.variables or "t" in self._names:
                raise ValueError(
                    f"{place}: only a variable can be delayed, as in x(t - 5) with t the time, and not {variable}"
                )
            if unknown := sorted({symbol.name for symbol in delay.free_symbols} - self.parameters.keys()):
                raise ValueError(f"{place}: the delay of {variable} may use parameters, and {unknown[0]!r} is none")
        unsummed = expr.xreplace({total: sympy.Dummy() for total in expr.atoms(sum_j)}).free_symbols
        for name in sorted(symbol.name for symbol in expr.free_symbols):
            at_source = name.endswith("_j") and name[:-2] in self._names
            if at_source and not linked and sympy.Symbol(name) in unsummed:
                raise ValueError(
                    f"{place}: {name} belongs to a link's source, so only a coupling or sum_j(...) can use it"
                )
            if not at_source and name not in (*self._names, "t"):
                raise ValueError(
                    f"{place}: unknown symbol {name!r}; known are {', '.join(self._names)} and the time t. "
                    f"A constant goes in parameters={{{name!r}: ...}}"
                )
        return expr


def _mapping(name: str, value: Any) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f'{name} must be a dict, such as {{"x": ...}}, not {type(value).__name__}')
    return value or {}


def _checked_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for name, value in parameters.items():
        if isinstance(value, Mapping) and list(value) == ["by_run"]:  # As a law file has it.
            value = by_run(value["by_run"])
        if isinstance(value, ByRun):
            checked[check_name("parameter", name)] = value
            continue
        what = f"parameter {name!r}"
        array = real_array(what, value).astype(float)
        if array.ndim > 1:
            raise ValueError(f"{what} must be a number or one value a node, but its shape is {array.shape}")
        check_finite(what, array, ["node"])
        checked[check_name("parameter", name)] = array if array.ndim else float(array)
    return checked


def _checked_bounds(variable: str, ends: Any) -> tuple[float, float]:
    if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
        raise ValueError(f"bounds[{variable!r}] must be a pair such as (0, None), not {ends!r}")
    given = [-np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]]
    low, high = real_array(f"bounds[{variable!r}]", given).tolist()
    if not low < high:
        raise ValueError(f"bounds[{variable!r}] must rise, but is ({low:g}, {high:g})")
    return low, high


def plain_parts(law: Law) -> dict[str, Any]:
    """The law's arguments as text, numbers, lists and dicts, for TOML and JSON."""

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: plain(value) for name, value in part.items()}
        if isinstance(part, tuple):
            return [plain(value) for value in part]
        if isinstance(part, ByRun):
            return {"by_run": part.values.tolist()}
        if isinstance(part, np.ndarray):
            return part.tolist()
        return exact(part) if isinstance(part, sympy.Expr) else part

    return {name: plain(getattr(law, name)) for name in PARTS}


def law_from_plain(parts: Mapping[str, Any]) -> Law:
    """The inverse of `plain_parts`, for formulas of any length that netlaw wrote."""

    def parsed(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {name: parsed(value) for name, value in part.items()}
        return [parsed(value) for value in part] if isinstance(part, list | tuple) else read_back(part)

    return Law(**{**parts, **{name: parsed(parts[name]) for name in ("own", "coupling", "noise")}})


def changed(law: Law, **parts: Any) -> Law:
    """The law with these of its arguments replaced."""
    return Law(**{name: getattr(law, name) for name in PARTS} | parts)


def substituted(law: Law, replaced: Mapping[Any, Any]) -> dict[str, Any]:
    """The law's formulas by part, with these replacements, as `changed` takes them."""

    def visit(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: visit(value) for name, value in part.items()}
        return [visit(value) for value in part] if isinstance(part, tuple) else part.xreplace(replaced)

    return {"own": visit(law.own), "coupling": visit(law.coupling), "noise": visit(law.noise)}
