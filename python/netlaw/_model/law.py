"""The law that every node obeys."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import sympy
import tomli_w

from netlaw._io.atomic import writing
from netlaw._model.formula import MAX_LENGTH, as_formula, check_name, exact, read_back, rounded, typeset
from netlaw._model.network import DEFAULT_LAYER
from netlaw._runtime.checks import check_distinct, check_finite, positive_number, real_array

Formula: TypeAlias = str | float | sympy.Expr
PARTS = ("own", "coupling", "noise", "parameters", "discrete", "inputs", "delay")


class Law:
    """dx_i = [own(x_i) + sum_j A_ij coupling(x_i, x_j)] dt + noise(x_i) dW_i, in Itô's sense.

    For a map (`discrete=True`), the bracket plus noise times a standard normal is the next state.

    Args:
        own: A formula for each variable, as text or SymPy. Its order is the variables' order.
        coupling: Formulas by variable, or a dict of those by layer. `x_j` is x at the link's source.
        noise: By variable, the amplitude of its own noise, or a list of amplitudes: its row of a
            matrix over shared noise sources.
        parameters: By name, a number or one value a node.
        inputs: Names of measured signals that the formulas use. `t` is the time.
        delay: The coupling sees the variables of both ends as they were this long ago.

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
    ) -> None:
        if not _mapping("own", own):
            raise ValueError('own needs a formula for each variable, as in own={"x": "-x"}')
        self.variables = tuple(check_name("variable", name) for name in own)
        self.inputs = tuple(check_name("input", name) for name in ([inputs] if isinstance(inputs, str) else inputs))
        self.parameters = _checked_parameters(_mapping("parameters", parameters))
        self.discrete = bool(discrete)
        self.delay = positive_number("delay", delay) if delay != 0 else 0.0
        self._names = [*self.variables, *self.parameters, *self.inputs]
        check_distinct("the names of variables, parameters and inputs", self._names)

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
    def noise_matrix(self) -> tuple[tuple[sympy.Expr, ...], ...]:
        """Amplitudes by variable and independent noise source."""
        rows, zero = list(self.noise.values()), sympy.S.Zero
        if widths := [len(row) for row in rows if isinstance(row, tuple)]:
            return tuple(row if isinstance(row, tuple) else (zero,) * widths[0] for row in rows)
        noisy = [k for k, row in enumerate(rows) if row != 0]
        return tuple(tuple(row if k == source else zero for source in noisy) for k, row in enumerate(rows))

    def with_parameters(self, **values: Any) -> "Law":
        """The same law with other values of its parameters. It need not be prepared again."""
        if unknown := values.keys() - self.parameters.keys():
            raise ValueError(f"unknown parameters {sorted(unknown)}; the law has {list(self.parameters)}")
        law = copy(self)
        law.parameters = self.parameters | _checked_parameters(values)
        return law

    def noiseless(self) -> "Law":
        """The same law without its noise."""
        law = copy(self)
        law.noise = dict.fromkeys(self.variables, sympy.S.Zero)
        return law

    def latex(self) -> str:
        """The equations as an `aligned` environment, with numbers shortened."""
        at_ends = [*self.variables, *self.inputs, *(name for name, value in self.parameters.items() if np.ndim(value))]
        lines = []
        for v in self.variables:
            drift = [typeset(self.own[v], at_ends)]
            for layer, formulas in self.coupling.items():
                if formulas.get(v, 0) != 0:
                    kind = "" if layer == DEFAULT_LAYER else rf"^{{\text{{{re.sub('[^A-Za-z0-9 -]', ' ', layer)}}}}}"
                    drift.append(rf"\sum_j A{kind}_{{ij}} \left({typeset(formulas[v], at_ends)}\right)")
            row, name, unit = self.noise[v], typeset(sympy.Symbol(v), at_ends), r"\xi" if self.discrete else "dW"
            sources = enumerate(row, 1) if isinstance(row, tuple) else [(self.variables.index(v) + 1, row)]
            noise = "".join(
                rf" + \left({typeset(size, at_ends)}\right) {unit}_{{i,{k}}}" for k, size in sources if size != 0
            )
            total = " + ".join(drift)
            lines.append(
                f"{{{name}}}' &= {total}{noise}" if self.discrete else rf"d{name} &= \left[{total}\right] dt{noise}"
            )
        shared = {name: value for name, value in self.parameters.items() if not np.ndim(value)}
        lines += [
            f"{typeset(sympy.Symbol(name), ())} &= {typeset(sympy.Float(value), ())}" for name, value in shared.items()
        ]
        lines += [rf"\text{{delay}} &= {typeset(sympy.Float(self.delay), ())}"] * bool(self.delay)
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
            row, unit = self.noise[v], "N" if self.discrete else "dW"
            sources = enumerate(row, 1) if isinstance(row, tuple) else [(v, row)]
            noise = "".join(f" + ({rounded(amplitude)}) {unit}_{k}" for k, amplitude in sources if amplitude != 0)
            drift = " + ".join(parts)
            lines.append(f"{v}' = {drift}{noise}" if self.discrete else f"d{v} = [{drift}] dt{noise}")
        for name, value in self.parameters.items():
            by_node = np.ndim(value)
            shown = f"{np.min(value):.5g} to {np.max(value):.5g}, by node" if by_node else f"{value:.5g}"
            lines.append(f"{name} = {shown}")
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
        expr = as_formula(formula, place)
        for name in sorted(symbol.name for symbol in expr.free_symbols):
            at_source = name.endswith("_j") and name[:-2] in self._names
            if at_source and not linked:
                raise ValueError(f"{place}: {name} belongs to a link's source, so only a coupling can use it")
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


def _checked_parameters(parameters: Mapping[str, Any]) -> dict[str, float | np.ndarray]:
    checked: dict[str, float | np.ndarray] = {}
    for name, value in parameters.items():
        what = f"parameter {name!r}"
        array = real_array(what, value).astype(float)
        if array.ndim > 1:
            raise ValueError(f"{what} must be a number or one value a node, but its shape is {array.shape}")
        check_finite(what, array, ["node"])
        checked[check_name("parameter", name)] = array if array.ndim else float(array)
    return checked


def plain_parts(law: Law) -> dict[str, Any]:
    """The law's arguments as text, numbers, lists and dicts, for TOML and JSON."""

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: plain(value) for name, value in part.items()}
        if isinstance(part, tuple):
            return [plain(value) for value in part]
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
