"""What `discover_spread` returns."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from netlaw._discover.spread.growth import Growth
from netlaw._discover.spread.paper import Table, fit_table
from netlaw._discover.spread.study import Study, correlations
from netlaw._model.law import Law
from netlaw._results.result import Account, Result
from netlaw._runtime.checks import abridged, real_array, whole_number
from netlaw._runtime.threads import progress, serial_blas

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Spread(Result):
    """How a quantity spreads and grows from its seeds.

    Attributes:
        model: "growth", "paper" or "paper-shared".
        parameters: Those of "growth"; rates are per unit of time.
        draws: By parameter, its value in each resampling of the animals.
        vulnerability: For "growth", the log of each region's factor beyond what transport explains.
        course: How much of that shows at each measured time.
        equation: For the paper's models, `coefficients` (kind, region) and the `course` T.

    >>> chain, seeds, months = np.eye(12, k=-1), np.eye(12)[0], [1, 2, 3]
    >>> snapshots = np.outer(months, 0.5 ** np.arange(12))
    >>> nl.discover_spread(snapshots, months, seeds, chain, model="paper").predict()[:, 1].round(6).tolist()
    [0.5, 1.0, 1.5]
    """

    model: str
    study: Study
    parameters: Mapping[str, float] = field(default_factory=dict)
    draws: Mapping[str, np.ndarray] = field(default_factory=dict)
    vulnerability: np.ndarray | None = None
    course: np.ndarray | None = None
    equation: Table | None = None

    _KIND = "spread"
    _TITLE = "The spread of a quantity"

    def predict(self, times: Any = None, *, vulnerability: bool = True) -> np.ndarray:
        """(time, region): the expected amounts, by default at the measured times."""
        measured = self.study.times
        times = measured if times is None else np.atleast_1d(real_array("times", times))
        if times.ndim != 1 or not ((times > 0) & (times <= 100 * measured[-1])).all():
            raise ValueError(f"times must be a list of numbers above 0 and up to {100 * measured[-1]:g}")
        if self.equation is not None:
            if not np.isin(times, measured).all():
                raise ValueError(
                    f"the paper's equation has a free factor for each of {measured}, and knows no other time"
                )
            return self.equation.values(self.study.seeds)[np.searchsorted(measured, times)]
        logs = Growth(self.study).logs(self.parameters, self.study.seeds, times)
        if vulnerability and self.vulnerability is not None and self.course is not None:
            logs += np.outer(np.interp(times, [0, *measured], [0, *self.course]), self.vulnerability)
        return np.exp(logs)

    @property
    def correlations(self) -> np.ndarray:
        """Pearson's r with the means at each time: of the amounts for the paper's models, else of the logs,
        without the regions' own factors."""
        return self._correlations(self.predict(vulnerability=False))

    def system(self) -> tuple[Law, Mapping[str, Any]]:
        """The law and the network of "growth", for `simulate`. The start is the seeds times the dose."""
        if self.equation is not None:
            raise ValueError("the paper's equation is no differential equation; the default model is")
        return Growth(self.study).system(self.parameters)

    def null(self, draws: int = 500, *, refit: bool = True, seed: int = 0) -> np.ndarray:
        """(draw, time): `correlations` with the seeds in random regions.

        With `refit=False` the coefficients stay those of the true seeds, as in the paper, which
        favours the true seeds whether or not they matter.
        """
        rng = np.random.default_rng(whole_number("seed", seed, 0))
        growth = Growth(self.study)
        found = []
        with serial_blas, progress("Moving the seeds") as report:
            for draw in range(whole_number("draws", draws, 1, 10**6)):
                study = replace(self.study, seeds=rng.permutation(self.study.seeds))
                if (table := self.equation) is not None:
                    table = fit_table(study, table.reach, self.model == "paper-shared") if refit else table
                    values = table.values(study.seeds)
                else:
                    parameters = growth.fit(study, self.parameters) if refit else self.parameters
                    values = np.exp(growth.logs(parameters, study.seeds, study.times))
                found.append(self._correlations(values))
                report(draw / draws)
        return np.array(found)

    def table(self) -> pandas.DataFrame:
        """The parameters with their 95% intervals; for the paper's models, the coefficients by region."""
        import pandas

        if self.equation is not None:
            table = pandas.DataFrame(self.equation.coefficients.T, columns=list(self.equation.kinds))
            return table.assign(region=self.study.regions or range(len(table)))[["region", *self.equation.kinds]]
        rows = [
            (name, value, *(np.quantile(self.draws[name], [0.025, 0.975]) if self.draws else (np.nan, np.nan)))
            for name, value in self.parameters.items()
        ]
        return pandas.DataFrame(rows, columns=["parameter", "value", "low", "high"])

    def headline(self) -> str:
        animals, regions = self.study.snapshots.shape
        return f"Spread over {regions} regions, fitted to {animals} animals with the model {self.model!r}"

    def _account(self) -> Account:
        fits = ", ".join(f"{r:.2f} at {time:g}" for time, r in zip(self.study.times, self.correlations, strict=True))
        study = self.study
        times = abridged(f"{time:g}" for time in study.times)
        read = f"{len(study.ages)} animals at the times {times}, with links of the kinds {abridged(study.links)}."
        found = [] if self.equation else ["Rates are per unit of those times."]
        checked = f"Pearson's r of the {'amounts' if self.equation else 'logs'}, in sample, is {fits}."
        untold = "Whether the seeds matter: null() compares the fit with those from random seeds."
        return Account([read], found, [checked], [untold])

    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        from netlaw._plot.spread import IN_A_ROW, growth_panel, regions_panel

        study = self.study
        model = self.predict(vulnerability=False)
        correlations = self.correlations
        regions = []
        for k in np.unique(np.linspace(0, len(study.times) - 1, IN_A_ROW).astype(int)):
            title = f"Time {study.times[k]:g}: r = {correlations[k]:.2f}"
            regions.append(partial(regions_panel, model[k], study.means[k], study.seeds > 0, title))
        times = study.times if self.equation else np.linspace(0, study.times[-1], 60)[1:]
        return [regions, [partial(growth_panel, study.ages, study.snapshots, times, self.predict(times))]]

    def _plain(self) -> dict[str, Any]:
        return vars(self) | {"study": vars(self.study), "equation": self.equation and vars(self.equation)}

    @classmethod
    def _from_plain(cls, content: Mapping[str, Any]) -> Spread:
        study = content["study"]
        table = content["equation"]
        study = Study(**study | {"regions": study["regions"] and tuple(study["regions"])})
        return cls(
            **{**content, "study": study, "equation": table and Table(**table | {"kinds": tuple(table["kinds"])})}
        )

    def _correlations(self, values: np.ndarray) -> np.ndarray:
        if self.equation is not None:
            return correlations(values, self.study.means)
        return correlations(np.log(values), self.study.logs)
