"""What `discover` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from netlaw._discover.findings import Estimate, Link, Sample
from netlaw._model.law import Law, law_from_plain, plain_parts
from netlaw._model.network import Network
from netlaw._model.series import Series
from netlaw._results.predictor import Plain
from netlaw._results.result import Result
from netlaw._results.wiring import Wiring
from netlaw._runtime.checks import whole_number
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
        sensor_noise: By variable, the standard deviation of the errors of measurement.
        unexplained: What the law and the given network leave in the record.
        ambiguities: What the record cannot tell apart.
        wiring: The network as found, if none was given or the given one was repaired.
        missing_links: Links that the record shows and the given network lacks.
        unsupported_links: Given links that the record does not show.
        networks: The trained networks of `method="neural"`.
        sample: A small sample of the record, for `plot`.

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

    _KIND = "discovery"

    @property
    def explained(self) -> bool:
        """Whether the law, on the given network, explains the record."""
        return not self.unexplained

    def table(self) -> "pandas.DataFrame":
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
        """Possible futures at the record's step, from a state (node, variable) or a Series' last one.

        The mean over the runs is the forecast, and their spread its uncertainty.
        """
        every = simulated_substeps(self)
        if isinstance(start, Series):
            start = Series(start.runs[-1], None, start.variables, nodes=start.nodes, times=start.times[-1])
        inputs = {name: np.repeat(values, every, axis=0) for name, values in (inputs or {}).items()}
        total = whole_number("steps", steps, 0) * every
        return simulate(self.law, self.network, start, self.dt / every, total, every, runs, seed, inputs=inputs)

    def headline(self) -> str:
        return str(self.law)

    def notes(self) -> list[str]:
        lines = []
        if self.substeps > 1:
            finer = "continuously" if np.isinf(self.substeps) else f"in about {self.substeps:g} Euler steps"
            lines.append(f"Corrected for coarse sampling: the state moves {finer} between samples.")
        if noisy := [f"{name} {size:.3g}" for name, size in self.sensor_noise.items() if size]:
            lines.append(f"Corrected for sensor noise, of standard deviation {', '.join(noisy)}.")
        if self.wiring is not None:
            lines += [self.wiring.headline(), *self.wiring.notes()]
        if hasattr(self.networks, "misfit"):
            misfits = ", ".join(f"{part} {share:.1%}" for part, share in self.networks.misfit.items())
            lines.append(f"The trained networks differ from the formulas by: {misfits}.")
        if self.explained:
            lines.append("The law explains the record.")
        else:
            lines += [
                "The law does not explain the record; this is unexplained:",
                *(f"  - {f}" for f in self.unexplained),
            ]
        if self.ambiguities:
            lines += ["The record cannot tell:", *(f"  - {note}" for note in self.ambiguities)]
        return lines

    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        from netlaw._discover.pictures import Pictured, law_panels

        nodes = self.network.nodes
        rows = law_panels(
            Pictured(self.law, self.sample, self.networks, self.sensor_noise, self.dt, nodes, self.forecast)
        )
        return rows if self.wiring is None else rows + self.wiring._panels(truth, positions)

    def _plain(self) -> dict[str, Any]:
        network = {"layers": self.network.layers, "size": getattr(self.network, "size", 0), "nodes": self.network.nodes}
        return vars(self) | {
            "law": plain_parts(self.law),
            "network": None if self.network is self.wiring else network,
            "wiring": self.wiring and self.wiring._plain(),
            "networks": self.networks and self.networks.plain(),
            "sample": self.sample._asdict() if isinstance(self.sample, Sample) else self.sample,
            **{name: [row._asdict() for row in getattr(self, name)] for name in _ROWS},
        }

    @classmethod
    def _from_plain(cls, content: Plain) -> "Discovery":
        wiring = content["wiring"] and Wiring._from_plain(content["wiring"])
        restored = {
            "law": law_from_plain(content["law"]),
            "network": wiring if content["network"] is None else Network(**content["network"], as_is=True),
            "wiring": wiring,
            "unexplained": tuple(content["unexplained"]),
            "ambiguities": tuple(content["ambiguities"]),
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


def simulated_substeps(found: Discovery) -> int:
    """How many Euler steps to simulate for each step of the record."""
    return int(min(found.substeps, _CONTINUOUS_SUBSTEPS))
