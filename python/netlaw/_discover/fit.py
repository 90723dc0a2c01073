"""The loop that both methods share: weights, corrections and terms, in turn, until they settle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from netlaw._discover.choose import Choice, choose, refitted
from netlaw._discover.design import Design
from netlaw._discover.equation import ROUNDING, Equation, with_residuals
from netlaw._discover.library import Library
from netlaw._discover.noise import Noise, NoiseFit, reweighted
from netlaw._discover.pairs import Pairs
from netlaw._discover.roughness import along_step, observed, with_sensor_noise, with_theta
from netlaw._discover.shapes import fit_constants, with_shapes
from netlaw._discover.terms import Term
from netlaw._infer.record import Record
from netlaw._model.network import Network

_MOST_ROUNDS = 5


@dataclass
class Fit:
    """The state of the search."""

    design: Design
    library: Library
    equations: list[Equation]
    noises: list[Noise] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    theta_decided: bool = True
    tried: set[frozenset[Term]] = field(default_factory=set)

    @property
    def outline(self) -> object:
        """What must stay the same over a round for the search to end."""
        terms = [
            {(t.factor, t.layer, t.shape and (t.shape.family.name, t.shape.argument)) for t in equation.terms}
            for equation in self.equations
        ]
        by_node = [equation.constants is None for equation in self.equations]
        return terms, by_node, bool(self.design.theta), self.design.predicted is None

    def on(self, record: Record) -> "Fit":
        """The same law and corrections, with weights and residuals for another stretch of the record."""
        if record.states is self.design.record.states:
            return self
        design = replace(self.design, record=record, predicted=None, defect=None)
        design, equations = carried(design, self.equations, self.noises, self.design.predicted is not None)
        return replace(self, design=design, equations=equations)

    def on_layers(self, layers: Mapping[str, sparse.csr_array], equations: Sequence[Equation]) -> "Fit":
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

    def correct(self) -> None:
        """Weights the steps and corrects for the record's roughness, with the terms as they are."""
        if all(equation.leaves(self.design) < ROUNDING for equation in self.equations):
            self.reweight()
            return
        was_noisy = self.design.predicted is not None
        for attempt in range(2):
            if not was_noisy or attempt:
                self.reweight()
                self.refit()
            self.design = with_sensor_noise(self.design, self.equations)
            if self.design.predicted is None:
                break
            if not was_noisy and not attempt:
                # Weights that were fitted as if the record were clean follow the sensors' noise.
                self.equations = [replace(e, weights=even_weights(self.design, e.index)) for e in self.equations]
            self.refit()
        if self.design.tolerance:
            return
        self.design, self.equations, self.theta_decided = with_theta(self.design, self.library, self.equations)
        self.equations = with_residuals(self.design, self.equations)

    def select(self, complexity: float = np.inf, ranked: bool = False) -> None:
        libraries = [self.library.terms_for(v, complexity) for v in self.design.record.variables]
        self.choices = choose(self.design, self.equations, libraries, ranked)
        self.equations = [choice.equation for choice in self.choices]

    def shape(self) -> None:
        if self.library.open:
            fitted = [fit_constants(self.design, e, only_fitted=True) for e in self.equations]
            self.equations = [with_shapes(self.design, self.library, e, self.tried) for e in fitted]

    def round(self, ranked: bool) -> None:
        self.correct()
        self.select(ranked=ranked)
        self.shape()

    def settle(self, ranked: bool, report: Callable[[float], None] | None = None) -> None:
        for turn in range(_MOST_ROUNDS):
            before = self.outline
            self.round(ranked)
            if report:
                report(1 - 0.5 ** (turn + 1))
            if self.outline == before:
                break


def carried(
    design: Design, equations: Sequence[Equation], noises: Sequence[Noise], noisy: bool
) -> tuple[Design, list[Equation]]:
    """A law that was fitted elsewhere, with the corrections, weights and residuals for this design's record."""
    if noisy:
        design = observed(design, equations)
    evenly = [replace(e, weights=even_weights(design, e.index)) for e in equations]
    weighted = reweighted(design, with_residuals(design, evenly), noises)
    if not design.theta:
        return design, weighted
    design = replace(design, defect=along_step(design, weighted)[1])
    return design, with_residuals(design, weighted)


def even_weights(design: Design, index: int) -> np.ndarray:
    known = np.isfinite(design.targets[index]) & np.isfinite(design.instrument_states[..., :-1]).all(0)
    return np.where(known, design.record.steps, 0)


def first_fit(design: Design, library: Library, proposals: Sequence[Sequence[Term]] | None) -> Fit:
    """Unweighted and uncorrected: the proposed terms, or the two-phase choice among the simpler ones."""
    equations = [Equation(k, even_weights(design, k)) for k in range(len(design.record.variables))]
    if proposals is not None:
        equations = [replace(e, terms=tuple(terms)) for e, terms in zip(equations, proposals, strict=True)]
        return Fit(design, library, refitted(design, equations))
    # White residuals stand in for the real ones, whose persistence is not known yet.
    white = np.random.default_rng(0).standard_normal(equations[0].weights.shape)
    fit = Fit(design, library, [replace(e, residuals=white) for e in equations])
    fit.select(complexity=3, ranked=True)
    return fit
