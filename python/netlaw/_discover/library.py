"""The candidate terms for a record. Their constants follow its ranges, so units do not matter."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
import sympy

from netlaw._discover.rows import Rows
from netlaw._discover.terms import CONSTANT, SIGMOID, Shape, Term, shaped
from netlaw._engine.program import LinkSum, on_pairs
from netlaw._infer.record import Record
from netlaw._model.formula import as_formula, at_source, delayed, sum_j, with_names

MOST_TERMS = 3000
_MOST_MONOMIALS = 130
_FAR = 15  # Monomials of a variable this many deviations from zero are taken about its mean.
_ONE = sympy.S.One


class Library:
    """The default terms or those of `terms`, with those of `extra`.

    `pasts` names, by variable, the input that holds its earlier value, through which it acts on links.
    """

    def __init__(
        self, record: Record, terms: Any = None, extra: Any = None, pasts: Mapping[str, str] | None = None
    ) -> None:
        self.record = record
        self.pasts = dict(pasts or {})
        self._given = terms, extra
        self.open = terms is None  # Whether shapes beyond the listed terms may be fitted.
        self.has_responses = bool(record.network.layers)  # Links that are being sought must act one by one.
        self.bases: dict[str, sympy.Expr] = {}
        for name, values in zip(record.fields, record.sample, strict=True):
            mean = values.mean()
            spread = values.std()
            if (spread > 0 or name in record.variables) and name not in self.pasts.values():
                centre = round(mean, 1 - int(np.log10(spread))) if 0 < _FAR * spread < abs(mean) else 0
                self.bases[name] = sympy.Symbol(name) - sympy.Rational(str(centre))
        self._ends = self._sample_ends()
        self._values: dict[sympy.Expr, np.ndarray] = {}
        candidates = [*self._listed(extra), *(self._defaults() if self.open else self._listed(terms))]
        self.couplings = [term for term in candidates if term.layer is not None]  # Written for layer 0.
        self._own_terms = [term for term in candidates if term.layer is None]
        self.terms = self._on_layers()
        if not candidates:
            raise ValueError("terms is empty; list the candidates, or leave it out for the default library")
        if len(self.terms) > MOST_TERMS:
            raise ValueError(
                f"the library has {len(self.terms):,} terms, and the limit is {MOST_TERMS:,}; list fewer with terms="
            )

    def on(self, record: Record) -> Library:
        """The same terms on another network."""
        library = copy(self)
        library.record = record
        library._values = {formula: v for formula, v in self._values.items() if not formula.has(LinkSum)}
        library.terms = library._on_layers()
        return library

    def anew(self, record: Record) -> Library:
        """For a record with further variables."""
        library = Library(record, *self._given, self.pasts)
        library.has_responses = self.has_responses
        return library

    def at_source(self, formula: sympy.Expr) -> sympy.Expr:
        return self._delayed(at_source(formula))

    def _delayed(self, formula: sympy.Expr) -> sympy.Expr:
        return formula.xreplace({sympy.Symbol(f"{v}_j"): sympy.Symbol(f"{past}_j") for v, past in self.pasts.items()})

    def _on_layers(self) -> list[Term]:
        terms = list(self._own_terms)
        for layer, matrix in enumerate(self.record.network.layers.values()):
            if matrix.count_nonzero():
                terms += [replace(term, layer=layer) for term in self.couplings]
                if self.open and not self.is_regular(layer):
                    # Terms of the target alone act through its in-strength.
                    terms += [
                        Term(u, layer, complexity=2.5) for u in (_ONE, *(self.bases[v] for v in self.unwrapped()))
                    ]
        return list(dict.fromkeys(terms))

    def terms_for(self, variable: str, complexity: float = np.inf) -> list[Term]:
        terms = [t for t in self.terms if t.only in (None, variable) and t.complexity <= complexity]
        if (tie := self.tie_of(variable)) is None:
            return terms
        # A constant, or more of a hidden variable, would only transform that variable.
        hidden = sympy.symbols([name + end for name in self.record.hidden for end in ("", "_j")])
        further = [term for term in terms if term != CONSTANT and not term.formula.has(*hidden)]
        return [tie, *further] if variable in self.record.loose else [tie]

    def tie_of(self, variable: str) -> Term | None:
        """The term of its drift that defines a hidden variable, and so has the coefficient 1."""
        other = dict(self.record.ties).get(variable)
        return Term(sympy.Symbol(other)) if other else None

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the states (sample, field) at links' targets, and at their sources."""
        return self._ends

    def table(self, formulas: Sequence[sympy.Expr]) -> np.ndarray:
        """(sample, formula): their values on `ends`, or at its targets if they hold a sum over links."""
        columns = on_pairs([sympy.S.Zero if f.has(LinkSum) else f for f in formulas], self.record.fields, *self._ends)
        if summed := [k for k, formula in enumerate(formulas) if formula.has(LinkSum)]:
            rows = Rows.of(self.record, self.record.sample, *self._places)
            columns[:, summed] = rows.at_nodes([formulas[k] for k in summed]).T
        return columns

    def values(self, formula: sympy.Expr) -> np.ndarray:
        """A formula of a node, or of both ends of a link, on a sample of the record."""
        if formula not in self._values:
            self._values[formula] = self.table([formula])[:, 0]
        return self._values[formula]

    def is_regular(self, layer: int) -> bool:
        """Whether all nodes have one in-strength, so that no fit can tell own from coupling."""
        strengths = self.record.network.in_strength(layer)[: self.record.targeted]
        return bool(np.ptp(strengths) <= 1e-9 * np.abs(strengths).max())

    def variance_terms(self) -> list[Term]:
        """Candidates for the square of the noise."""
        plain = self.unwrapped()
        terms = list(self._monomials(plain, 2))
        for name, u in self.bases.items():
            if name in plain:
                terms += [Term(u**3, complexity=2.5), Term(u**4, complexity=3)]
                if np.ptp(np.sign(self.values(u))) == 2:
                    terms.append(Term(sympy.Abs(u), complexity=2.5))
            terms += [Term(f, complexity=c + 1) for f, c in self.waves_of(u)]
        return terms

    def _sample_ends(self) -> tuple[np.ndarray, np.ndarray]:
        record = self.record
        rng = np.random.default_rng(0)
        count = 8000
        target, source = rng.integers(record.size, size=(2, count))
        links = [matrix.tocoo() for matrix in record.network.layers.values() if matrix.nnz]
        if links:
            ends = np.concatenate([matrix.coords for matrix in links], axis=1)
            linked = ends[:, rng.integers(ends.shape[1], size=count * 3 // 4)]
            target[: linked.shape[1]], source[: linked.shape[1]] = linked
        moment = rng.integers(record.sample.shape[2], size=count)
        self._places = target, moment
        return record.sample[:, target, moment].T, record.sample[:, source, moment].T

    def unwrapped(self) -> list[str]:
        return [name for name in self.bases if name not in self.record.wrapped]

    def _monomials(self, names: Sequence[str], degree: int) -> Iterator[Term]:
        yield CONSTANT
        for size in range(1, degree + 1):
            for chosen in combinations_with_replacement(names, size):
                if size > 2 and set(chosen) & set(self.record.inputs):
                    continue
                powers = {self.bases[name]: power for name, power in Counter(chosen).items()}
                formula = sympy.Mul(*(u**power for u, power in powers.items()))
                curves = tuple((u, formula / u**power) for u, power in powers.items() if power > 1)
                # About an arbitrary centre, a polynomial needs all of its powers, so they cost hardly more than one.
                is_centred = all(u.is_Add for u in powers)
                yield Term(formula, complexity=1 + size / 20 if is_centred else min(size, 1 + size / 2), curves=curves)

    def waves_of(self, u: sympy.Expr, like: sympy.Expr | None = None) -> list[tuple[sympy.Expr, float]]:
        """Sines of u taken as radians, unless they would be straight lines over its range, or that of `like`."""
        values = self.values(u if like is None else like)
        if np.ptp(values) < 0.5:
            return []
        # Within less than a turn a sine is a cubic or a tanh, and is no plainer a guess. Rare excursions do not count.
        least = 2.5 if np.ptp(np.quantile(values, [0.005, 0.995])) > 2 * np.pi - 0.4 else 3.5
        u = u - u.as_coeff_Add()[0]
        return [(wave(k * u), least + (k - 1) / 2) for k in (1, 2) for wave in (sympy.sin, sympy.cos)]

    def _curves(self, u: sympy.Expr, few: bool = False) -> list[tuple[sympy.Expr | Shape, float]]:
        """Functions of u other than powers, with their complexity."""
        values = self.values(u)
        spread = values.std()
        largest = np.abs(values).max()
        if not spread > 1e-9 * largest:
            return []
        curves: list[tuple[sympy.Expr | Shape, float]] = [*self.waves_of(u)[: 1 if few else None]]
        if 0.3 < largest < 30:
            curves += [(sympy.tanh(u), 3.5), *([] if few else [(sympy.exp(u), 3.5)])]
        if np.abs(values).min() > 1e-3 * spread and np.ptp(np.sign(values)) == 0:
            curves.append((1 / u, 3.5))
        # A few sigmoids show that some shape is needed. Which one, and its constants, come later.
        for threshold in np.unique(np.quantile(values, [0.2, 0.8] if few else [0.1, 0.37, 0.63, 0.9])):
            curves.append((Shape(SIGMOID, (u,), (float(4 / spread), float(threshold)), (0, 1), False), 4))
        return curves

    def _terms(self, curves: Sequence[tuple[Any, float]], u: sympy.Expr, factor: sympy.Expr = _ONE) -> list[Term]:
        return [
            shaped(curve, factor, None)
            if isinstance(curve, Shape)
            else Term(factor * curve, complexity=complexity + (factor != 1), curves=((u, factor),))
            for curve, complexity in curves
        ]

    def _own(self) -> Iterator[Term]:
        plain = self.unwrapped()
        dimension = len(set(plain) - set(self.record.inputs))
        degree = max([2, *(k for k in (3, 4) if comb(dimension + k, k) <= _MOST_MONOMIALS)])
        yield from self._monomials(plain, degree)
        if degree < 3:
            for name in plain:
                yield from self._monomials([name], 3)
        for name, u in self.bases.items():
            if name not in plain:
                yield from self._terms(self.waves_of(u), u)
                if self.record.discrete:
                    yield Term(u)
                continue
            if name in self.record.hidden:
                continue
            values = self.values(u)
            curves = self._curves(u)
            if np.quantile(values, 0.02) < 0 < np.quantile(values, 0.98):
                curves.append((sympy.Abs(u), 3.5))
            elif values.min() > 0:
                curves += [(sympy.log(u), 4), (sympy.sqrt(u), 4)]
            if 0.3 < np.abs(values).max() < 1.4:
                curves.append((sympy.tan(u), 4))
            yield from self._terms([(curve, complexity + 2 * u.is_Add) for curve, complexity in curves], u)
            if name in self.record.inputs:
                for v in self.record.variables:
                    yield from self._terms(self.waves_of(self.bases[v])[:2], self.bases[v], u)
                    yield from self._terms(self.waves_of(u - self.bases[v])[:2], u - self.bases[v])

    def _defaults(self) -> Iterator[Term]:
        yield from self._own()
        for name in self.record.variables:
            yield from (replace(term, layer=0) for term in self._from_source(name))

    def _from_source(self, name: str) -> Iterator[Term]:
        """Couplings through one variable of the source."""
        u = self.bases[name]
        plain = self.unwrapped()
        source = self.at_source(u)
        difference = source - u
        if name in self.record.hidden:
            yield from (Term(source), Term(difference, complexity=1.25))
            return
        waves = self.waves_of(difference, like=u)
        yield from self._terms([(wave, complexity - 0.5) for wave, complexity in waves], difference)
        yield from (Term(self.at_source(wave) - wave, complexity=c + 0.25) for wave, c in self.waves_of(u))
        if name not in plain:
            yield from self._terms(self.waves_of(source), source)
            for wave, _ in self.waves_of(u)[:2]:
                yield from self._terms(self.waves_of(source)[:2], source, wave)
            return
        yield Term(source)
        yield Term(difference, complexity=1.25)
        yield Term(source**2 - u**2, complexity=2.75)
        yield from self._terms(
            [(difference**2, 3), (difference**3, 3), *self._curves(difference, few=True)], difference
        )
        yield from self._terms(self._curves(source * u, few=True)[:3], source * u)
        curves = [(source**2, 2), (source**3, 3), *self._curves(source)]
        yield from self._terms(curves, source)
        for other in (v for v in self.record.variables if v in plain):
            w = self.bases[other]
            yield Term(w * source, complexity=2)
            if other < name:
                yield Term(self.at_source(w) * source, complexity=2.5)
            if len(plain) <= 4 or other == name:
                yield from (replace(term, only=other) for term in self._terms(curves, source, w))

    def _listed(self, terms: Any) -> Iterator[Term]:
        """A user's terms: a list, in which those with a source's variable are couplings, or a dict by part."""
        if isinstance(terms, str):
            terms = [terms]
        parts = terms if isinstance(terms, Mapping) else {"any": [] if terms is None else terms}
        if isinstance(terms, Mapping) and (unknown := parts.keys() - {"own", "coupling"}):
            raise ValueError(f"terms are a list, or a dict with 'own' and 'coupling', not with {sorted(unknown)}")
        here = set(self.record.fields)
        for part, formulas in parts.items():
            formulas = [formulas] if isinstance(formulas, str) else list(formulas)
            if len(formulas) > MOST_TERMS:
                raise ValueError(f"{len(formulas):,} terms are listed, and the limit is {MOST_TERMS:,}")
            for given in formulas:
                formula = with_names(as_formula(given, f"the term {str(given)[:80]!r}"), here)
                if formula.has(sum_j, delayed):
                    raise ValueError(f"the term {given!r} holds a sum over links or a delay, which a term cannot")
                names = {symbol.name for symbol in formula.free_symbols}
                allowed = here if part == "own" else here | {f"{name}_j" for name in here}
                if names - allowed:
                    raise ValueError(f"the term {given!r} uses {sorted(names - allowed)}; it may use {sorted(allowed)}")
                if np.isfinite(self.values(formula)).mean() < 0.99:
                    raise ValueError(f"the term {given!r} is infinite or undefined on much of the record")
                yield Term(self._delayed(formula), 0 if part == "coupling" or names - here else None)
