"""One delay of all links: a scan by regression proposes it, and the filter's likelihood judges and sharpens it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from netlaw._discover.findings import Estimate
from netlaw._discover.fit import Fit
from netlaw._discover.posing import held_for
from netlaw._discover.result import Discovery
from netlaw._discover.search import Search
from netlaw._engine.program import LinkSum
from netlaw._infer.estimation import CLEAR, Estimation
from netlaw._infer.grams import bordered, eliminated
from netlaw._infer.record import Record
from netlaw._infer.selection import Selection
from netlaw._model.formula import at_source, delayed
from netlaw._model.law import changed, substituted
from netlaw._model.past import earlier, with_pasts
from netlaw._model.series import Series
from netlaw._runtime.checks import unused_name
from netlaw._runtime.log import log

LONGEST = 64  # Samples.
_FIRST_LAGS = (2, 3, 5, 7, 10, 13, 17, 21, 26, 32, 39, 47, 55, 64)
_MOST_VARIABLES = 3
_REACH = 3  # Samples by which the scan may be off.


@dataclass(frozen=True)
class Delay:
    """A step is driven by its sources `lag` samples before its start."""

    lag: float
    pasts: dict[str, str]  # By variable, the name of the input that holds it so long before.
    unknown: float  # The samples at a run's start that follow from what was not recorded.
    error: float = np.nan

    def extended(self, series: Series) -> Series:
        dt = series.dt or 1.0
        return with_pasts(series, {past: (v, self.lag * dt) for v, past in self.pasts.items()}, self.unknown * dt)

    def judged(self, search: Search) -> Delay | None:
        """At the likelihood's maximum, to which the search is taken; None if no delay does as well."""
        fitted = search.fitted
        record = search.fitted.whole.record

        def deviance(other: Record) -> float:
            trial = Estimation.of(replace(fitted.whole, record=other), fitted.glitches, fitted.model, fitted.parameters)
            return (trial.deviance - fitted.deviance) / fitted.persistence

        deviances = {0: 0.0, **{change: deviance(self._moved(record, change)) for change in (-1, 1)}}
        while (best := min(deviances, key=deviances.__getitem__)) in (min(deviances), max(deviances)):
            if abs(best) == _REACH or self.lag + best <= 1:
                break
            further = best + (1 if best > 0 else -1)
            deviances[further] = deviance(self._moved(record, further))
        near = sorted(deviances, key=lambda change: abs(change - best))[:3]
        bend, slope, _ = np.polyfit(near, [deviances[change] for change in near], 2)
        change = float(np.clip(-slope / (2 * bend), best - 1, best + 1)) if bend > 0 else best
        gain = deviance(self._moved(record, None)) - deviances[best]
        log.info("a delay of %.2f samples gains %.1f", self.lag + change, gain)
        if not gain > 2 * CLEAR:
            return None
        search.extend(self._moved(record, change))
        return replace(self, lag=self.lag + change, error=float(bend**-0.5) if bend > 0 else np.inf)

    def _moved(self, record: Record, change: float | None) -> Record:
        """With a lag that is so much longer, or with none."""
        states = record.states.copy()
        for variable, past in self.pasts.items():
            values = states[record.fields.index(past)]
            if change is None:
                values[:] = states[record.fields.index(variable)]
            if change:
                for run in record.runs:
                    values[:, run] = earlier(values[:, run].T, np.arange(run.stop - run.start), change or 0).T
        return replace(record, states=states)

    def written_into(self, found: Discovery) -> Discovery:
        """A result on the extended series as one on the series itself."""
        delay = self.lag * found.dt + held_for(found.dt, found.substeps)
        law = found.law
        sample = found.sample
        sources = {sympy.Symbol(f"{past}_j"): delayed(sympy.Symbol(f"{v}_j"), delay) for v, past in self.pasts.items()}
        inputs = [name for name in law.inputs if name not in self.pasts.values()]
        estimates = list(found.estimates)
        for variable, past in self.pasts.items():
            estimates = [e._replace(term=e.term.replace(f"{past}_j", f"{variable}_j")) for e in estimates]
        estimates.append(Estimate("", "delay", "of all links", delay, self.error * found.dt))
        fields = [*law.variables, *law.inputs]
        kept = len(law.variables) + len(inputs)
        at_sources = [fields.index(self.pasts.get(name, name)) for name in fields[:kept]]
        sample = sample._replace(
            states=sample.states[:, :kept], sources=sample.sources[..., at_sources], opening=sample.opening[..., :kept]
        )
        law = changed(law, **substituted(law, sources), inputs=inputs)
        return replace(found, law=law, estimates=tuple(estimates), sample=sample)


def scanned(fit: Fit, series: Series) -> Delay | None:
    """The lag at which sources explain the steps best, if they beat the present ones and those add little."""
    record = fit.design.record
    longest = min(LONGEST, int(record.typical_run) // 3)
    if longest < 2 or series.dt is None or not record.network.link_count:
        return None
    scan = _Scan(fit, series.variables[:_MOST_VARIABLES], longest)
    present = scan.criterion(0)
    criteria = {lag: scan.criterion(lag) for lag in _FIRST_LAGS if lag <= longest}
    best = min(criteria, key=criteria.__getitem__)
    if present - criteria[best] < CLEAR:
        return None
    near = range(max(1, best * 4 // 5 - 1), min(longest, best * 6 // 5 + 1) + 1)
    criteria |= {lag: scan.criterion(lag) for lag in near if lag not in criteria}
    best = min(criteria, key=criteria.__getitem__)
    gain = present - criteria[best]
    added = criteria[best] - scan.criterion(best, with_present=True)
    log.info("sources %d samples earlier gain %.1f over present ones, which add %.1f", best, gain, added)
    if best < 2 or added > gain / 3:
        return None
    pasts = {name: unused_name(f"{name}_past", record.fields) for name in series.variables}
    return Delay(best, pasts, best + _REACH)


class _Scan:
    """Regresses the steps on a node's own terms, and on a few summed sources, alone or times its state."""

    def __init__(self, fit: Fit, variables: Sequence[str], longest: int) -> None:
        design = fit.design
        record = fit.design.record
        library = fit.library
        coordinates = []
        for name in variables:
            u = library.bases[name]
            coordinates += [sympy.sin(u), sympy.cos(u)] if library.record.is_angle(name) else [u]
        since = np.concatenate([np.arange(run.stop - run.start) for run in record.runs])[:-1]
        self._nodes, self._times = np.nonzero(np.isfinite(record.targets).all(0) & (since >= longest))
        layers = range(len(record.network.layers))
        x = record.filled
        self._sums = design.evaluate([LinkSum(k, at_source(u)) for k in layers for u in coordinates], x)
        self._factors = self._taken(design.evaluate([sympy.S.One, *coordinates], x))
        own = [term for term in library.terms if term.layer is None and term.complexity <= 2.5][:40]
        own += [term for equation in fit.equations for term in equation.terms if not term.column.has(LinkSum)]
        targets_alone = [LinkSum(k, u) for k in layers for u in (sympy.S.One, *coordinates)]
        known = self._taken(design.evaluate([*(term.column for term in own), *targets_alone], x))
        self._fixed = np.nan_to_num(np.vstack([self._taken(record.targets), known, self._columns(0)]))
        self._gram = self._fixed @ self._fixed.T
        self._targets = list(range(len(record.variables)))
        self._known = list(range(len(self._targets), len(self._targets) + len(known)))

    def criterion(self, lag: int, with_present: bool = False) -> float:
        """Of the best few columns at this lag, over all equations."""
        columns = self._columns(lag)
        gram = bordered(self._gram, self._fixed, columns)
        offered = list(range(len(self._gram) - len(columns) * with_present, len(gram)))
        left = eliminated(gram, self._known, [*offered, *self._targets])
        total = 0.0
        costs = np.full(len(offered), 2 * CLEAR)
        for target in range(len(offered), len(left)):
            kept = [*range(len(offered)), target]
            selection = Selection(left[np.ix_(kept, kept)], costs, len(self._times), floor=1e-6)
            total += selection.criterion(selection.search([[]], thorough=False))
        return total

    def _taken(self, values: np.ndarray, lag: int = 0) -> np.ndarray:
        return values.reshape(len(values), -1).take(self._nodes * values.shape[2] + self._times - lag, 1)

    def _columns(self, lag: int) -> np.ndarray:
        return (self._taken(self._sums, lag)[:, None] * self._factors).reshape(-1, len(self._times))
