"""What `discover` and `fit` return."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from netlaw._discover.findings import Estimate, Link, Sample
from netlaw._discover.posing import as_found, filter_for
from netlaw._discover.sensor import Sensor
from netlaw._infer.filter import Filter
from netlaw._infer.scoring import Parameters
from netlaw._infer.smoother import smoothed
from netlaw._infer.state_model import StateModel
from netlaw._model.law import Law, law_from_plain, plain_parts
from netlaw._model.network import Network
from netlaw._model.series import Series, as_series, checked_input
from netlaw._results.predictor import Plain
from netlaw._results.result import Account, Result, per_time
from netlaw._results.wiring import Wiring
from netlaw._runtime.checks import whole_number
from netlaw._runtime.threads import thread_count
from netlaw._simulate.run import simulate

if TYPE_CHECKING:
    import pandas

_CONTINUOUS_SUBSTEPS = 50
_ROWS: dict[str, Any] = {"estimates": Estimate, "missing_links": Link, "unsupported_links": Link}


@dataclass(frozen=True, repr=False)
class Discovery(Result):
    """A law as found, and how far to trust it. Printing it shows all of this.

    Attributes:
        law: With numbers in it, ready for `simulate`.
        estimates: Every coefficient and inner constant, with its standard error.
        network: What the law was fitted on: the given network, repaired or found where need be.
        dt: The record's typical step.
        substeps: How many Euler steps of the law make one step of the record; inf if continuous.
        sensor: The instrument: its `kinds`, and its `estimates` with their errors.
        sensor_noise: By variable, the standard deviation of the errors of measurement.
        unexplained: What the law and the given network leave in the record.
        ambiguities: What the record cannot tell apart.
        wiring: The network as found, if none was given or the given one was repaired.
        missing_links: Links that the record shows and the given network lacks.
        unsupported_links: Given links that the record does not show.
        networks: The trained networks of `method="neural"`.
        sample: A small sample of the record, for `plot`.
        reading: What the record held, and how it was read.
        time_unit: The record's, if it is known.
        checks: What was checked, and what was not.

    >>> law = nl.Law({"x": "-x"}, {"x": "0.8*x_j"}, {"x": 0.5})
    >>> series = nl.simulate(law, np.eye(3, k=-1), 0, dt=0.1, steps=20_000, seed=0)
    >>> found = nl.discover(series, np.eye(3, k=-1), terms=["x", "x_j"])
    >>> found.explained, found.forecast(series, steps=5, runs=2).runs[0].shape
    (True, (6, 3, 1))
    """

    law: Law
    estimates: tuple[Estimate, ...]
    network: Any
    dt: float
    substeps: float = 1
    sensor_noise: Mapping[str, float] = field(default_factory=dict)
    unexplained: tuple[str, ...] = ()
    ambiguities: tuple[str, ...] = ()
    wiring: Wiring | None = None
    missing_links: tuple[Link, ...] = ()
    unsupported_links: tuple[Link, ...] = ()
    networks: Any = None
    sample: Any = None
    reading: tuple[str, ...] = ()
    time_unit: str = ""
    checks: tuple[str, ...] = ()
    sensor: Sensor = field(default_factory=Sensor)

    _KIND = "discovery"
    _TITLE = "The law of a record"

    @property
    def explained(self) -> bool:
        """Whether the law, on the given network, explains the record."""
        return not self.unexplained

    @property
    def by_networks(self) -> bool:
        """Whether `forecast` runs the trained networks, as they foresee an unexplained record better."""
        return not self.explained and (getattr(self.networks, "gain", None) or 0) > 0

    def table(self) -> pandas.DataFrame:
        """The estimates, with their 95% intervals."""
        import pandas

        table = pandas.DataFrame(self.estimates, columns=list(Estimate._fields))
        return table.assign(low=table["value"] - 1.96 * table["error"], high=table["value"] + 1.96 * table["error"])

    def forecast(
        self,
        start: Any,
        steps: int,
        runs: int = 100,
        *,
        seed: int | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Series:
        """Possible futures at the record's step, from a state (node, variable) or from the end of a Series.

        The mean over the runs is the forecast, and their spread its uncertainty.
        """
        if self.by_networks:
            return self._by_networks(start, whole_number("steps", steps, 0), runs, seed, inputs or {})
        every = simulated_substeps(self.substeps)
        if isinstance(start, Series):
            if (self.sensor.kinds and len(start.runs[-1]) > 1) or set(start.variables) < set(self.law.variables):
                start = self.states(start)
            start = Series(start.runs[-1], None, start.variables, nodes=start.nodes, times=start.times[-1])
        inputs = {name: np.repeat(values, every, axis=0) for name, values in (inputs or {}).items()}
        total = whole_number("steps", steps, 0) * every
        return simulate(self.law, self.network, start, self.dt / every, total, every, runs, seed, inputs=inputs)

    def _by_networks(self, start: Any, steps: int, runs: int, seed: int | None, inputs: Mapping[str, Any]) -> Series:
        law = self.law
        rng = np.random.default_rng(seed)
        network = self.network if self.networks.layers else None
        first = simulate(
            law,
            network if law.layers else None,
            start,
            self.dt,
            0,
            1,
            runs,
            inputs={name: np.asarray(values)[:0] for name, values in inputs.items()},
        )
        states = [np.array([run[-1] for run in first.runs])]
        signals = [checked_input(name, inputs[name], steps, first.size) for name in law.inputs]
        for step in range(steps):
            fields = np.dstack([states[-1], *(np.broadcast_to(u[step], states[-1].shape[:2]) for u in signals)])
            states.append(self.networks.stepped(fields, network, None if law.discrete else self.dt, rng))
        return Series(list(np.stack(states, 1)), self.dt, law.variables, discrete=law.discrete, nodes=first.nodes)

    def states(self, series: Any) -> Series:
        """The law's variables at the series' times, hidden ones too, as smoothed through the law and the sensor."""
        series = as_series(series)
        means = smoothed(*self._posed(series))
        runs = np.split(means, np.cumsum([len(run) for run in series.runs])[:-1])
        return Series(
            runs,
            None,
            self.law.variables,
            nodes=series.nodes,
            times=series.times,
            time_unit=series.time_unit,
            discrete=self.law.discrete,
        )

    def score(self, series: Any) -> float:
        """The mean log-likelihood of a sample of one variable at one node, given the samples before it."""
        masked, model, parameters = self._posed(as_series(series))
        scores = masked.scores(model, parameters)
        return -scores.deviance / (2 * scores.samples)

    def _posed(self, series: Series) -> tuple[Filter, StateModel, Parameters]:
        if max(map(len, series.runs)) < 2:
            raise ValueError("the law's states cannot be estimated from a single sample; give a run of two or more")
        network = self.law.network_for(self.network if self.law.layers else None, series.size, series.nodes)
        whole = filter_for(self.law, series, network, thread_count(None), substeps=self.substeps)
        return as_found(self.law, self.sensor, self.estimates, self.substeps, whole)

    def headline(self) -> str:
        return str(self.law)

    def _shown_tables(self) -> list[pandas.DataFrame]:
        """Values by node are one line of the law, and a picture."""
        table = self.table()
        by_node = tuple(f"{name}[" for name, value in self.law.parameters.items() if np.ndim(value))
        shared = table[[not term.startswith(by_node) for term in table["term"]]] if len(table) else table
        return [shared] if self.wiring is None else [shared, self.wiring.table()]

    def _account(self) -> Account:
        found = [] if self.law.discrete else [f"Rates are {per_time(self.time_unit)}."]
        if self.substeps > 1:
            finer = "continuously" if np.isinf(self.substeps) else f"in about {self.substeps:g} Euler steps"
            found.append(f"The state moves {finer} between samples, which was allowed for.")
        found += self.sensor.sentences()
        checked = list(self.checks)
        if hasattr(self.networks, "misfit"):
            misfits = ", ".join(f"{part} {share:.1%}" for part, share in self.networks.misfit.items())
            checked.append(f"The trained networks differ from the formulas by: {misfits}.")
        checked.append("The law explains the record." if self.explained else "The law does not explain the record.")
        if self.by_networks:
            checked.append("No formula fits as well as the trained networks, so forecasts come from those.")
        checked += [f"Unexplained: {finding}." for finding in self.unexplained]
        untold = [f"The record cannot tell {doubt}." for doubt in self.ambiguities]
        if self.wiring is not None:
            found.append(f"{self.wiring.headline()}.")
            untold += self.wiring._account().untold
        return Account(self.reading, found, checked, untold)

    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        from netlaw._discover.pictures import Pictured, law_panels

        nodes = self.network.nodes
        rows = law_panels(
            Pictured(
                self.law, self.sample, self.networks, self.sensor_noise, self.dt, self.time_unit, nodes, self.forecast
            )
        )
        return rows if self.wiring is None else rows + self.wiring._panels(truth, positions)

    def _plain(self) -> dict[str, Any]:
        network = {"layers": self.network.layers, "size": getattr(self.network, "size", 0), "nodes": self.network.nodes}
        return vars(self) | {
            "law": plain_parts(self.law),
            "network": None if self.network is self.wiring else network,
            "sensor": vars(self.sensor) | {"estimates": [row._asdict() for row in self.sensor.estimates]},
            "wiring": self.wiring and self.wiring._plain(),
            "networks": self.networks and self.networks.plain(),
            "sample": self.sample._asdict() if isinstance(self.sample, Sample) else self.sample,
            **{name: [row._asdict() for row in getattr(self, name)] for name in _ROWS},
        }

    @classmethod
    def _from_plain(cls, content: Plain) -> Discovery:
        wiring = content["wiring"] and Wiring._from_plain(content["wiring"])
        sensor = content["sensor"]
        restored = {
            "law": law_from_plain(content["law"]),
            "network": wiring if content["network"] is None else Network(**content["network"], as_is=True),
            "wiring": wiring,
            "sensor": Sensor(
                tuple(sensor["kinds"]),
                tuple(Estimate(**row) for row in sensor["estimates"]),
                sensor["glitches"],
                sensor["scales"],
            ),
            **{name: tuple(content[name]) for name in ("unexplained", "ambiguities", "reading", "checks")},
            **{name: tuple(kind(**row) for row in content[name]) for name, kind in _ROWS.items()},
        }
        return cls(**{**content, **restored, **cls._own_parts(content)})

    @staticmethod
    def _own_parts(content: Plain) -> dict[str, Any]:
        """The restored fields in which kinds of discovery differ."""
        parts = {"sample": content["sample"] and Sample(**content["sample"])}
        if content["networks"] is not None:
            from netlaw._discover.networks import TrainedNetworks

            parts["networks"] = TrainedNetworks.from_plain(content["networks"])
        return parts


def simulated_substeps(substeps: float) -> int:
    """How many Euler steps to simulate for each step of the record."""
    return int(min(substeps, _CONTINUOUS_SUBSTEPS))
