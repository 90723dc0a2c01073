"""The default estimator's fitted model: its links' weights and functions, and its forecasts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netlaw._checks import whole_number
from netlaw._reconstruct.own import OwnModel
from netlaw._reconstruct.sources import Settings, SourceModel
from netlaw._reconstruct.traces import Traces
from netlaw._series import as_series


@dataclass(frozen=True)
class TargetModel:
    own: OwnModel
    coefficients: np.ndarray
    sources: np.ndarray
    coupling: np.ndarray  # (source, column)


def first_responses(model: SourceModel, estimates: np.ndarray, precision: np.ndarray | None = None) -> np.ndarray:
    """For estimates (..., column): the effect of a unit of the source, before the target answers it.

    A target's own past carries its earlier input, which later lags then cancel. So of the
    response over lags, only the peak of the first clear lobe is the link's own strength. With the
    estimates' precision, a lobe within three standard errors of zero is not clear.
    """
    variables, (count, straightening, smooth) = model.low.shape[1], model.straight_part
    # A curved coupling is its best straight line, and a rest.
    rotated, straight = estimates @ (model.mixing @ model.root.T), estimates @ straightening
    responses = straight.reshape(*straight.shape[:-1], variables, -1) @ model.smoothing
    # On a smooth signal the later lobes are high differences, and far larger than the first.
    sizes, clear = np.abs(responses), 0.02 if smooth else 0.25
    least = clear * sizes.max(-1, keepdims=True)
    if precision is not None:
        loadings = straightening.reshape(len(straightening), variables, -1) @ model.smoothing
        errors = np.sqrt(np.abs(np.einsum("avl,ab,bvl->vl", loadings, np.linalg.pinv(precision), loadings)))
        least = np.where((sizes > 3 * errors).any(-1, keepdims=True), np.maximum(least, 3 * errors), least)
    start = (sizes >= least).argmax(-1)[..., None]
    after = np.arange(responses.shape[-1]) >= start
    turned = np.cumsum(after & (responses * np.take_along_axis(responses, start, -1) <= 0), -1) > 0
    lobes = (responses * (after & ~turned)).reshape(*responses.shape[:-2], -1)
    linear = np.take_along_axis(lobes, np.abs(lobes).argmax(-1)[..., None], -1)[..., 0]
    return np.copysign(np.sqrt(linear**2 + (rotated[..., count:] ** 2).sum(-1)), linear)


@dataclass(frozen=True)
class LocalModel:
    traces: Traces
    settings: Settings
    sources: SourceModel
    targets: dict[tuple[int, int], TargetModel]  # By node and variable.

    def coupling(self, source: int, target: int, values: np.ndarray) -> np.ndarray:
        fit = self.targets.get((target, 0))
        if fit is None or source not in fit.sources:
            return np.zeros(values.shape)
        estimate = fit.coupling[list(fit.sources).index(source)]
        windows = np.zeros((1, self.traces.centres.shape[1], self.settings.reach, values.size + 1))
        u = np.append(0, (values.ravel() - self.traces.centres[source, 0]) / self.traces.scales[source, 0])
        if self.sources.order > 1:
            windows[0, 0, 0] = u
            effect = estimate @ self.sources.columns(windows, np.array([source]))[0]
        else:
            effect = first_responses(self.sources, estimate) * u
        unit = self.traces.scales[target, 0] / (1 if self.traces.discrete else self.traces.dt)
        return (unit * (effect[1:] - effect[0])).reshape(values.shape)

    def forecast(self, series: Any, steps: int) -> np.ndarray:
        series, level = as_series(series), 0.0
        past = self.traces.window(series, self.settings.reach)
        if self.settings.trend_degree is not None:
            # The trend is held where the series leaves it.
            whole = self.traces.window(series, len(series.runs[-1]))[..., ::-1]
            flat = replace(self.traces, x=whole, ends=[whole.shape[2]])
            rest = flat.detrended(self.settings.trend_degree).x
            past, level = rest[..., : -self.settings.reach - 1 : -1], (whole - rest)[..., -1]
        everyone, out = np.arange(len(past)), []
        for _ in range(whole_number("steps", steps, 1)):
            columns = self.sources.columns(past[..., None], everyone)[..., 0]
            following = past[..., 0].copy()
            for (node, variable), fit in self.targets.items():
                coordinates = fit.own.coordinates(past[node, :, : self.settings.window].reshape(-1, 1))
                change = fit.own.predict(fit.coefficients, coordinates, fit.own.gates(coordinates))[0]
                following[node, variable] += change + np.sum(fit.coupling * columns[fit.sources])
            past = np.concatenate([following[..., None], past[..., :-1]], 2)
            out.append((following + level) * self.traces.scales + self.traces.centres)
        return np.array(out)[..., 0] if past.shape[1] == 1 else np.array(out)
