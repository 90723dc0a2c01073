"""What `discover_flock` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
from scipy import sparse

from netlaw._discover.findings import Curve
from netlaw._discover.flock.estimate import fit_flock
from netlaw._discover.flock.filter import recent_states
from netlaw._discover.flock.kinematics import positions
from netlaw._discover.result import Discovery
from netlaw._model.formula import DEFAULT_LAYER, exact, read_back, rounded
from netlaw._model.law import Law
from netlaw._model.second_order import ARGUMENTS
from netlaw._model.series import Series, as_series
from netlaw._results.predictor import Plain
from netlaw._runtime.checks import whole_number
from netlaw._simulate.run import Diverged, simulate

_MOST_LINKS = 2_000_000  # Of the copies of a flock that are predicted at once.
_LEAD = 5  # In the picture, the law starts after a fifth of the sample, from which it takes its state.


@dataclass(frozen=True, repr=False)
class Flock(Discovery):
    """A law of second order as found. Beyond what every Discovery has:

    Attributes:
        kernels: Formulas for propulsion (of `speed`), cohesion and alignment (of `rho`), and noise.
        curves: The first three on the record, with their standard errors.
        radius: Beyond which neighbours are ignored.
        persistence: The noise's correlation time, or 0.
        diffusion: The mean variance that the noise adds to a velocity in unit time.

    >>> law = nl.laws.flock(propulsion=-1, cohesion=0.3, alignment=0, noise=1, dimension=1)
    >>> positions = nl.simulate(law, 1 - np.eye(5), [0, 0], dt=0.05, steps=8000, seed=0).runs[0][..., :1]
    >>> found = nl.discover_flock(nl.Series(positions, 0.05), delay=0, terms={"cohesion": 1, "alignment": []})
    >>> found.predict(nl.Series(positions[:50], 0.05), steps=2).shape
    (50, 5, 2)
    """

    kernels: Mapping[str, sympy.Expr] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)
    radius: float | None = None
    persistence: float = 0.0
    diffusion: float = 0.0

    _KIND = "flock"
    _TITLE = "The law of a flock"

    def transfer(self, series: Any, network: Any = None) -> Flock:
        """This law carried to another flock: only one factor a kernel, and the noise, are fitted anew."""
        terms = {name: [self.kernels[name]] for name in ARGUMENTS}
        return Flock(**fit_flock(series, network, radius=self.radius, delay=self.law.delay, terms=terms))

    def predict(self, series: Any, steps: int) -> np.ndarray:
        """(time, animal, variable): the law's noiseless state `steps` after each time, from the samples up to it.

        `series` is one run of positions. An animal that has been out of sight is NaN.
        """
        series = as_series(series)
        steps = whole_number("steps", steps, 0)
        if len(series.runs) > 1:
            raise ValueError(f"predict takes one run, not {len(series.runs)}")
        pasts = self._pasts(series)
        parts = np.array_split(pasts, math.ceil(len(pasts) * max(self._matrix.nnz, series.size) / _MOST_LINKS))
        return np.concatenate([self._ahead(part, self.law.noiseless(), steps) for part in parts if len(part)])

    def forecast(
        self, start: Any, steps: int, runs: int = 100, *, seed: int | None = None, inputs: Any = None
    ) -> Series:
        """Possible futures of all the law's variables, from the end of a Series of positions or from a full state."""
        if isinstance(start, Series) and len(start.variables) < len(self.law.variables):
            recent = Series(start.runs[-1][-200:], None, start.variables, times=start.times[-1][-200:])
            past = self._pasts(recent)[-1]
            if lost := np.flatnonzero(np.isnan(past).any((0, 2))).tolist():
                raise ValueError(f"animals {lost} are out of sight at the end of the series, so it cannot go on")
            start = Series(past, self.dt, self.law.variables, nodes=start.nodes)
        return super().forecast(start, steps, runs, seed=seed, inputs=inputs)

    def headline(self) -> str:
        lines = ["dv_i = [S(speed) v_i + sum_j A_ij (C(rho) r_ij + A(rho) v_ij)] dt + noise dW"]
        lines += [f"{name:<10} = {rounded(formula)}" for name, formula in self.kernels.items()]
        settings = {"radius": self.radius, "delay": self.law.delay, "persistence": self.persistence}
        return "\n".join(lines + [f"{name:<10} = {value:.4g}" for name, value in settings.items() if value])

    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        from netlaw._plot.flock import flock_panels

        r = self.sample
        lead = len(self.sample) // _LEAD
        try:
            simulated = self.forecast(Series(r[:lead], self.dt), len(r) - lead, 1, seed=2**40).runs[0]
        except Diverged as error:
            simulated = error.series.runs[0]
        except ValueError:  # Some animal is out of sight throughout.
            simulated = r[:0]
        networks = self.networks.curves if self.networks else {}
        trained = {name: networks[name](curve.argument) for name, curve in self.curves.items() if name in networks}
        return flock_panels(self.curves, trained, r[lead - 1 :], simulated[..., : r.shape[2]], self.dt)

    def _plain(self) -> dict[str, Any]:
        kernels = {name: exact(formula) for name, formula in self.kernels.items()}
        curves = {name: curve._asdict() for name, curve in self.curves.items()}
        return super()._plain() | {"kernels": kernels, "curves": curves}

    @staticmethod
    def _own_parts(content: Plain) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "kernels": {name: read_back(text) for name, text in content["kernels"].items()},
            "curves": {name: Curve(**curve) for name, curve in content["curves"].items()},
        }
        if content["networks"] is not None:
            from netlaw._discover.flock.neural import KernelNetworks

            parts["networks"] = KernelNetworks(**content["networks"])
        return parts

    @property
    def _matrix(self) -> sparse.csr_array:
        return self.network.layers[DEFAULT_LAYER]

    def _pasts(self, series: Series) -> np.ndarray:
        """(time, step, animal, variable): the states over the delay before each time."""
        record = positions(series)
        r = record.states
        dt = series.dt or record.dt
        shape = self.network.size, len(self.sensor_noise)
        if series.runs[0].shape[1:] != shape or abs(dt - self.dt) > 1e-3 * self.dt:
            raise ValueError(
                f"the law was fitted to (animal, axis) = {shape} at dt={self.dt:g}, but the series has shape "
                f"{series.runs[0].shape} and dt={dt:g}; carry the law over with transfer()"
            )
        if (
            series.nodes
            and self.network.nodes
            and set(series.nodes) == set(self.network.nodes)
            and series.nodes != self.network.nodes
        ):
            raise ValueError(f"the series must list the animals in the law's order: {list(self.network.nodes)}")
        ratio = self.sensor_noise["x"] ** 2 / (self.diffusion * dt**3 + 1e-300)
        states = recent_states(r, min(ratio, 1e6), self.persistence / dt, round(self.law.delay / dt))
        states /= dt ** np.arange(states.shape[3])[:, None]
        pasts = states.reshape(*states.shape[:3], -1)
        if self.persistence:
            # The filter gives the whole acceleration, of which the noise is what the forces leave.
            count = shape[1]
            total = pasts[:, -1, :, 2 * shape[1] :].copy()
            pasts[..., 2 * count :] *= 0
            following = self._ahead(pasts, self.law.noiseless(), 1, every=1)
            pasts[:, -1, :, 2 * count :] = total - (following - pasts[:, -1])[..., count : 2 * count] / dt
        return pasts

    def _ahead(self, pasts: np.ndarray, law: Law, steps: int, every: int | None = None) -> np.ndarray:
        """Runs each time's flock as a part of one large network."""
        every = every or int(min(self.substeps, 10))
        start = pasts.transpose(1, 0, 2, 3).reshape(pasts.shape[1], -1, pasts.shape[3])
        known = np.isfinite(start).all((0, 2))
        out = np.full(start.shape[1:], np.nan)
        if known.any():
            network = sparse.csr_array(sparse.kron(sparse.eye_array(len(pasts)), self._matrix, "csr"))[known][:, known]
            past = Series(start[:, known], self.dt, law.variables)
            out[known] = simulate(law, network, past, self.dt / every, steps * every, max(steps * every, 1)).runs[0][-1]
        return out.reshape(pasts[:, -1].shape)
