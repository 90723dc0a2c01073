"""What `discover` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netlaw._checks import whole_number
from netlaw._law import Law
from netlaw._series import Series
from netlaw._simulate.run import simulate
from netlaw._wiring import Wiring

if TYPE_CHECKING:
    import pandas

_CONTINUOUS_SUBSTEPS = 50


class Estimate(NamedTuple):
    """A fitted number. `part` is "own", "noise", "variance", "covariance" or a layer's name."""

    variable: str
    part: str
    term: str
    value: float
    error: float


class Link(NamedTuple):
    source: Any
    target: Any
    layer: str
    weight: float


@dataclass(frozen=True, repr=False)
class Discovery:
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
        every = int(min(self.substeps, _CONTINUOUS_SUBSTEPS))
        if isinstance(start, Series):
            start = Series(start.runs[-1], None, start.variables, nodes=start.nodes, times=start.times[-1])
        inputs = {name: np.repeat(values, every, axis=0) for name, values in (inputs or {}).items()}
        total = whole_number("steps", steps, 0) * every
        return simulate(self.law, self.network, start, self.dt / every, total, every, runs, seed, inputs=inputs)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all of this to one file, which `netlaw.load` reads."""
        from netlaw._files.archive import save

        save(self, path)

    def equations(self) -> str:
        """The law as text."""
        return str(self.law)

    def __repr__(self) -> str:
        rows = [("variable", "part", "term", "estimate", "std. error")]
        rows += [(e.variable, e.part, e.term, f"{e.value:.5g}", f"{e.error:.2g}") for e in self.estimates]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [self.equations(), ""]
        lines += ["  ".join(f"{c:{side}{w}}" for c, side, w in zip(row, "<<<>>", widths, strict=True)) for row in rows]
        lines.append("")
        if self.substeps > 1:
            finer = "continuously" if np.isinf(self.substeps) else f"in about {self.substeps:g} Euler steps"
            lines.append(f"Corrected for coarse sampling: the state moves {finer} between samples.")
        if noisy := [f"{name} {size:.3g}" for name, size in self.sensor_noise.items() if size]:
            lines.append(f"Corrected for sensor noise, of standard deviation {', '.join(noisy)}.")
        if self.wiring is not None:
            lines.append(repr(self.wiring))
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
        return "\n".join(lines)
