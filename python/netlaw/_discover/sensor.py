"""What a result says of the instrument."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from netlaw._discover.findings import Estimate
from netlaw._infer.estimation import Estimation
from netlaw._infer.scoring import Errors, Parameter
from netlaw._infer.sensors import kinds_of
from netlaw._infer.state_model import sensor_name

_DEVIATIONS = ("white", "relative", "coloured")  # The filter has their squares.
_MEANINGS = {
    "white": "white error with a standard deviation of",
    "relative": "relative error with a standard deviation of",
    "counts": "error as of counts, whose variance is the reading times",
    "coloured": "coloured error with a standard deviation of",
    "memory": "a correlation of that error between samples of",
    "keep": "a lag, which keeps of the last reading a share of",
    "instant": "a share of the instant, against the frame's mean, of",
}


@dataclass(frozen=True)
class Sensor:
    """The instrument, as inferred or stated.

    Attributes:
        kinds: Of "white", "relative", "counts", "coloured", "lagging", "averaged" and "glitches".
        estimates: Its constants by variable, with their standard errors.
        glitches: The share of samples that were left out as glitches.
        scales: By variable whose error differs among nodes, what multiplies its standard deviation at each.
    """

    kinds: tuple[str, ...] = ()
    estimates: tuple[Estimate, ...] = ()
    glitches: float = 0.0
    scales: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, fitted: Estimation, errors: Errors) -> Sensor:
        estimates = tuple(_estimates(fitted, errors))
        scales = {}
        for name in dict.fromkeys(estimate.variable for estimate in estimates):
            scale = fitted.parameters.get(sensor_name("scale", name))
            if scale and np.ptp(scale.value):
                scales[name] = np.sqrt(scale.value).tolist()
        return cls(kinds_of(fitted), estimates, float(fitted.glitches.mean()), scales)

    @classmethod
    def white(cls, deviations: Mapping[str, float]) -> Sensor:
        """From standard deviations by variable, whose own errors are not known."""
        estimates = tuple(Estimate(name, "sensor", "white", size, np.nan) for name, size in deviations.items() if size)
        return cls(("white",) if estimates else (), estimates)

    @property
    def response(self) -> str:
        """As a state model has it."""
        if {"lagging", "averaged"} & {*self.kinds}:
            return "lagging"
        return "coloured" if "coloured" in self.kinds else "prompt"

    def parameters(self, size: int) -> dict[str, Parameter]:
        """For a record of so many nodes. Other nodes than those that were fitted all get the mean error."""
        values = {sensor_name(e.term, e.variable): e.value ** (1 + (e.term in _DEVIATIONS)) for e in self.estimates}
        scales = {sensor_name("scale", name): np.square(s) for name, s in self.scales.items() if len(s) == size}
        return {name: Parameter(value, 1.0, free=False) for name, value in (values | scales).items()}

    def deviation(self, variable: str, readings: np.ndarray) -> float:
        """Of the error of measurement, over these readings."""
        sizes = {e.term: e.value for e in self.estimates if e.variable == variable}
        white, relative, counts, coloured = (
            sizes.get(term, 0.0) for term in ("white", "relative", "counts", "coloured")
        )
        return float(np.sqrt(white**2 + coloured**2 + np.mean((relative * readings) ** 2 + counts * np.abs(readings))))

    def sentences(self) -> list[str]:
        said = []
        for variable in dict.fromkeys(e.variable for e in self.estimates):
            parts = [
                f"{_MEANINGS[e.term]} {e.value:.3g}" + (f" +- {e.error:.2g}" if e.error > 0 else "")
                for e in self.estimates
                if e.variable == variable
            ]
            said.append(f"The sensor of {variable} has {', and '.join(parts)}.")
            if scales := self.scales.get(variable):
                said.append(f"By node, its error is {min(scales):.2g} to {max(scales):.2g} times that.")
        if "averaged" in self.kinds:
            said.append("Each sample is the mean over a frame.")
        if self.glitches:
            said.append(f"One sample in {1 / self.glitches:,.0f} is a glitch, and was left out.")
        return said

    def __str__(self) -> str:
        return " ".join(self.sentences()) or "The sensor shows no error."


def _estimates(fitted: Estimation, errors: Errors) -> Iterator[Estimate]:
    for variable in fitted.whole.record.variables:
        names = {term: sensor_name(term, variable) for term in _MEANINGS}
        shown = {
            term for term, name in names.items() if name in fitted.parameters and fitted.parameters[name].value > 0
        }
        for term, name in names.items():
            if term in shown and (term != "memory" or "coloured" in shown):
                value = float(fitted.parameters[name].value)
                error = float(errors.of[name])
                if term in _DEVIATIONS:
                    value **= 0.5
                    error /= 2 * value
                yield Estimate(variable, "sensor", term, value, error)
