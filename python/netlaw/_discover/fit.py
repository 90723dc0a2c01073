"""The search by regression: weights, terms and shapes, in turn, until they settle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from netlaw._discover.choose import Choice, choose, refitted
from netlaw._discover.design import Design
from netlaw._discover.equation import Equation, with_residuals
from netlaw._discover.formulas import is_odd, with_formulas
from netlaw._discover.library import Library
from netlaw._discover.noise import Noise, NoiseFit, reweighted
from netlaw._discover.pairs import Pairs
from netlaw._discover.shapes import fit_constants
from netlaw._discover.terms import CONSTANT, Term, outline_of
from netlaw._infer.record import Record
from netlaw._model.network import Network

_MOST_ROUNDS = 5
_SCREENED, _SHORTLIST = 60_000, 40  # Node-steps, and terms.


@dataclass
class Fit:
    """The state of the search. `differing` names terms, with their equation's number, that differ by node."""

    design: Design
    library: Library
    equations: list[Equation]
    noises: list[Noise] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    tried: set[object] = field(default_factory=set)
    differing: frozenset[tuple[int, Term]] = frozenset()

    @property
    def outline(self) -> object:
        """What must stay the same over a round for the search to end."""
        return [({term.form for term in e.terms}, e.constants is None) for e in self.equations]

    @property
    def has_private_terms(self) -> bool:
        """Whether any but a constant differs by node."""
        return any(term != CONSTANT for _, term in self.differing)

    @property
    def residuals(self) -> np.ndarray:
        """(variable, node, step), NaN where a step is not fitted."""
        return np.array([np.where(e.weights > 0, e.residuals, np.nan) for e in self.equations])

    def on(self, record: Record) -> Fit:
        """The same law, with weights and residuals for another stretch of the record."""
        if record.states is self.design.record.states:
            return self
        design = self.design.on(record)
        return replace(self, design=design, equations=carried(design, self.equations, self.noises))

    def on_layers(self, layers: Mapping[str, sparse.csr_array], equations: Sequence[Equation]) -> Fit:
        """These equations, on another network."""
        record = self.design.record
        record = record.on(Network(layers, record.size, record.network.nodes))
        design = self.design.on(record)
        return replace(
            self,
            design=design,
            library=self.library.on(record),
            equations=with_residuals(design, equations),
            tried=set(),
        )

    def pairs(self) -> Pairs:
        return Pairs(self.design, self.equations)

    def reweight(self) -> None:
        self.noises = NoiseFit(self.design, self.equations, self.library.variance_terms()).variances()
        self.equations = reweighted(self.design, self.equations, self.noises)

    def refit(self) -> None:
        self.equations = refitted(self.design, self.equations)

    def select(self, complexity: float = np.inf, ranked: bool = False) -> None:
        libraries = [self.library.terms_for(v, complexity) for v in self.design.record.variables]
        samples = min(self.equations[0].samples, self.design.most or np.inf)
        if samples > 2.5 * _SCREENED and len(libraries[0]) > 3 * _SHORTLIST:
            # The moments' cost grows as the square of the terms, so a part of the record draws up a shortlist.
            part = replace(self.design, most=max(_SCREENED, int(samples) // 8))
            libraries = [_shortlist(choice) for choice in choose(part, self.equations, libraries, ranked)]
        self.choices = choose(self.design, self.equations, libraries, ranked)
        self.equations = [choice.equation for choice in self.choices]

    def shape(self, formulas: bool) -> None:
        """Fits the shapes' constants. With `formulas`, others are sought for equations that are in doubt."""
        formulas &= not (self.design.is_late or self.design.record.ties)
        for k, equation in enumerate(self.equations):
            equation = fit_constants(self.design, equation, only_fitted=True)
            outline = outline_of(k, equation.by_term)
            if formulas and outline not in self.tried and self._is_doubted(equation):
                equation = with_formulas(self.design, self.library, equation)
                self.tried |= {outline, outline_of(k, equation.by_term)}
            self.equations[k] = equation

    @property
    def is_doubted(self) -> bool:
        return any(map(self._is_doubted, self.equations))

    def _is_doubted(self, equation: Equation) -> bool:
        """While links are sought, only their coupling's shape matters."""
        if self.design.tolerance or self.design.record.filtered_targets is not None:
            couplings = [term for term in equation.terms if term.layer is not None]
            return any(not term.shape.fitted if term.shape else term.complexity > 3 for term in couplings)
        return is_odd(equation.by_term)

    def round(self, ranked: bool, formulas: bool = True) -> None:
        self.reweight()
        self.select(ranked=ranked)
        self.shape(formulas)

    def settle(self, ranked: bool, report: Callable[[float], None] | None = None) -> None:
        for turn in range(_MOST_ROUNDS):
            before = self.outline
            self.round(ranked)
            if report:
                report(1 - 0.5 ** (turn + 1))
            if self.outline == before:
                break


def _shortlist(choice: Choice) -> list[Term]:
    """The chosen terms, the runners-up and the simplest."""
    simplest = sorted(choice.candidates, key=lambda term: term.complexity)
    return list(dict.fromkeys([*simplest[:_SHORTLIST], *choice.equation.terms, *choice.runners_up[:_SHORTLIST]]))


def carried(design: Design, equations: Sequence[Equation], noises: Sequence[Noise]) -> list[Equation]:
    """A law that was fitted elsewhere, with the weights and residuals for this design's record."""
    evenly = with_residuals(design, [replace(e, weights=even_weights(design, e.index)) for e in equations])
    return reweighted(design, evenly, noises) if noises else evenly


def even_weights(design: Design, index: int) -> np.ndarray:
    record = design.record
    known = np.isfinite(record.targets[index]) & np.isfinite(record.states[..., :-1]).all(0)
    return np.where(known, record.steps, 0)


def first_fit(design: Design, library: Library, proposals: Sequence[Sequence[Term]] | None) -> Fit:
    """Unweighted: the proposed terms, or the two-phase choice among the simpler ones."""
    equations = [Equation(k, even_weights(design, k)) for k in range(len(design.record.variables))]
    if proposals is not None:
        equations = [replace(e, terms=tuple(terms)) for e, terms in zip(equations, proposals, strict=True)]
        return Fit(design, library, refitted(design, equations))
    # White residuals stand in for the real ones, whose persistence is not known yet.
    white = np.random.default_rng(0).standard_normal(equations[0].weights.shape)
    fit = Fit(design, library, [replace(e, residuals=white) for e in equations])
    fit.select(complexity=3, ranked=True)
    return fit
