"""What the formulas of one equation are made of: a term is a factor times a curve of a weighted sum of parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement

import numpy as np
import sympy

from netlaw._discover.library import Library
from netlaw._discover.terms import Term
from netlaw._engine.program import LinkSum
from netlaw._model.formula import names_in

_MOST_QUADRATIC = 4  # Linear parts whose products are parts too.
_MOST_PRODUCTS = 500
_ONE = sympy.S.One


@dataclass(frozen=True)
class Site:
    """The building blocks at a node, or on a link. `layers` holds None for a node."""

    layers: tuple[int | None, ...]
    linear: tuple[sympy.Expr, ...]
    parts: tuple[sympy.Expr, ...]
    factors: tuple[sympy.Expr, ...]

    @property
    def on_links(self) -> bool:
        return self.layers != (None,)


@dataclass(frozen=True)
class Grammar:
    """For the drift of `variable`, which has the `present` terms."""

    library: Library
    variable: str
    present: Sequence[Term]
    only_links: bool = False  # Whether new shapes are sought for the couplings alone.

    @cached_property
    def plain(self) -> list[Term]:
        """The terms without constants inside."""
        terms = [*self.present, *self.library.terms_for(self.variable)]
        return list(dict.fromkeys(term for term in terms if term.shape is None))

    @cached_property
    def layers(self) -> tuple[int, ...]:
        return tuple(sorted({term.layer for term in self.plain if term.layer is not None}))

    @cached_property
    def own(self) -> Site:
        fields = [u for name in self._names for u in self._coordinates(name)]
        linear = self._varying([*fields, *self._sums])
        quadratic = [a * b for a, b in combinations_with_replacement(fields[:_MOST_QUADRATIC], 2)]
        parts = self._varying([*linear, *quadratic])
        waves = [wave for name in self._names[:2] for wave in self._waves(name)]
        scaled = [fields[0] * total for total in self._sums[:2]]
        return Site((None,), linear, self._varying([*parts, *waves]), (_ONE, *self._varying([*parts, *waves, *scaled])))

    @cached_property
    def link(self) -> Site:
        names = [name for name in self._names if name in self.library.record.variables][:3]
        here = [u for name in names for u in self._coordinates(name)]
        linear = self._varying([*map(self.library.at_source, here), *here])
        parts = list(linear)
        factors = [_ONE, *linear]
        for name in names[:2]:
            u = self.library.bases[name]
            difference = self.library.at_source(u) - u
            if u in here:
                parts += [difference, difference**2, self.library.at_source(u) ** 2, u * self.library.at_source(u)]
                factors += [difference, u * self.library.at_source(u)]
            if waves := self._waves(name):
                parts += [*map(self.library.at_source, waves), sympy.cos(difference)]
                factors += [*waves, sympy.sin(difference)]
        return Site(self.layers, linear, self._varying(parts), (_ONE, *self._varying(factors[1:])))

    @property
    def sites(self) -> list[Site]:
        sites = [] if self.only_links else [self.own]
        return [*sites, self.link] if self.layers else sites

    def site_of(self, term: Term) -> Site:
        return self.own if term.layer is None else self.link

    def further_parts(self, term: Term) -> list[sympy.Expr]:
        """For its shape's argument. A difference of two ends stands alone, as it is a mix of them already."""
        present = term.shape.parts if term.shape else ()
        if any(map(_is_difference, present)):
            return []
        return [part for part in self.site_of(term).parts if part not in present and not _is_difference(part)]

    @cached_property
    def products(self) -> list[Term]:
        """Of two plain curves: of a node's fields, or of a link's two ends."""
        curves = [curve for name in self._names[:3] for curve in self._curves(name)]
        ends = [
            (a, (self.library.at_source(b), size))
            for a in self._curves(self.variable)
            for b, size in self._curves(self.variable)
        ]
        terms = [Term(a * b, complexity=m + n - 1) for (a, m), (b, n) in combinations(curves, 2)]
        terms += [Term(a * b, layer, complexity=m + n - 1) for (a, m), (b, n) in ends for layer in self.layers]
        terms += [Term(u, complexity=size) for u, size in curves]
        known = set(self.plain)
        terms = sorted((term for term in terms if term not in known), key=lambda term: term.complexity)
        return list(dict.fromkeys(terms))[:_MOST_PRODUCTS]

    @cached_property
    def _names(self) -> list[str]:
        """The fields, from those that the equation is likeliest to need."""
        used = names_in(term.formula for term in self.present)
        return sorted(self.library.bases, key=lambda name: (name != self.variable, name not in used))

    @cached_property
    def _sums(self) -> list[sympy.Expr]:
        """The inputs to which a node may respond: its sources' states, and the couplings that it seems to have."""
        if not self.library.has_responses:
            return []
        names = [name for name in self._names if name in self.library.record.variables][:3]
        sums = [
            LinkSum(k, self.library.at_source(u))
            for name in names
            for u in self._coordinates(name)
            for k in self.layers
        ]
        couplings = [term for term in self.present if term.layer is not None and term.shape is None]
        sums += [term.column for term in sorted(couplings, key=lambda term: term.complexity)[:2]]
        for term in self.present:
            sums += [part for part in (term.shape.parts if term.shape else ()) if part.func is LinkSum]
        return list(dict.fromkeys(total for total in sums if not total.args[1].is_number))

    def _coordinates(self, name: str) -> list[sympy.Expr]:
        return (self._waves(name) if self.library.record.is_angle(name) else []) or [self.library.bases[name]]

    def _waves(self, name: str) -> list[sympy.Expr]:
        """The sine and the cosine of a field that goes round, or that the law takes for an angle and fills a turn."""
        u = self.library.bases[name]
        waves = [wave for term in self.present for wave in term.formula.atoms(sympy.sin, sympy.cos)]
        is_turning = name in names_in(waves) and np.ptp(np.quantile(self.library.values(u), [0.1, 0.9])) > 1.5 * np.pi
        return [wave for wave, _ in self.library.waves_of(u)[:2] if is_turning or self.library.record.is_angle(name)]

    def _curves(self, name: str) -> Iterator[tuple[sympy.Expr, float]]:
        u = self.library.bases[name]
        values = self.library.values(u)
        if waves := self.library.waves_of(u)[:2]:
            (sine, size), (cosine, _) = waves
            yield from [*waves, (sine**2, size + 0.5), (sine / cosine, size + 1), (cosine / sine, size + 1)]
        if name in self.library.record.wrapped:
            return
        yield from [(u, 1.5), (u**2, 2.0)]
        if 0.3 < np.abs(values).max() < 300:
            yield u**2 / (1 + u**2), 3.5
            if values.min() >= 0:
                yield from [(u / (1 + u), 3.5), (sympy.exp(-u), 3.5)]
        if values.min() > 0:
            yield from [(1 / u, 3.0), (sympy.log(u), 3.5), (sympy.sqrt(u), 3.5)]
        elif values.max() > 0:
            yield sympy.Abs(u), 3.5

    def _varying(self, formulas: Sequence[sympy.Expr]) -> tuple[sympy.Expr, ...]:
        formulas = list(dict.fromkeys(formulas))
        values = self.library.table(formulas)
        is_varying = values.std(0) > 1e-9 * np.abs(values).max(0)
        return tuple(formula for formula, kept in zip(formulas, is_varying, strict=True) if kept)


def _is_difference(part: sympy.Expr) -> bool:
    return bool(part.is_Add and len(part.free_symbols) > 1)
