"""Fits forces and noise in turn, until the corrections for the record's roughness have settled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy

from netlaw._discover.flock.moments import Basis, Design, columns
from netlaw._discover.flock.spectrum import fit_spectrum, individual
from netlaw._discover.noise import Noise
from netlaw._infer.grams import deviations, inverse_scaled, whitened
from netlaw._infer.selection import Selection
from netlaw._model.second_order import COMPONENT, SPEED

_VARIANCE_TERMS = (sympy.S.One, COMPONENT**2, SPEED**2)
_GLITCH = 8.0  # Deviations beyond which a step is taken for a fault of the sensor.
_NOISE_SAMPLES = 300_000


@dataclass(frozen=True)
class Fit:
    design: Design
    noise: Noise  # Its variance per unit time.
    theta_decided: bool


def corrected(design: Design, kernels: Mapping[str, sympy.Expr]) -> Fit:
    """The design that suits the residuals of these kernels."""
    basis = {name: [kernel] for name, kernel in kernels.items()}
    residuals = design.residuals_of(basis)
    usual = np.nanquantile(np.abs(residuals), 0.95) / 2
    spread = (
        usual
        if design.variances is None
        else np.maximum(usual, 2 * usual * np.sqrt(design.variances / np.nanmean(design.variances)))
    )
    residuals[:, (np.abs(residuals) > _GLITCH * spread).any(0)] = np.nan
    spectrum, decided = fit_spectrum(residuals, _friction(design, basis))
    if not (decided or spectrum.sensor) or spectrum.theta != design.spectrum.theta:
        residuals = np.where(np.isnan(residuals), np.nan, replace(design, spectrum=spectrum).residuals_of(basis))
    design = replace(design, spectrum=spectrum, lag=spectrum.lag, residuals=residuals, variances=None, kernels=basis)
    noise, variances = _noise(design, residuals)
    weighted = replace(design, variances=variances)
    vars(weighted).update(states=design.states, instrument_states=design.instrument_states)
    return Fit(weighted, noise, decided)


def _friction(design: Design, basis: Basis) -> float:
    motion = design.motion
    states = design.states[..., :: max(1, design.states[0].size // 5000)]
    kick = np.zeros(states.shape)
    kick[motion.dimension :] = np.random.default_rng(0).choice([-1e-4, 1e-4], kick[motion.dimension :].shape)
    kick *= np.median(motion.visited[0]) * np.isfinite(states)
    change = sum(
        (columns(motion, basis, states + kick, own) - columns(motion, basis, states, own)).sum(0)
        for own in ((True,) if design.delay else (True, False))
    )
    rate = float(np.clip(-motion.dt * np.sum(change * kick[motion.dimension :]) / np.sum(kick**2), -0.5, 1.0))
    return rate / (1 + design.spectrum.theta * rate)


def _variance_columns(states: np.ndarray, blur: float) -> np.ndarray:
    squares = np.nan_to_num(states[len(states) // 2 :]) ** 2 - blur
    return np.array([np.ones(squares.shape), squares, np.broadcast_to(squares.sum(0), squares.shape)])


def _noise(design: Design, residuals: np.ndarray) -> tuple[Noise, np.ndarray]:
    """The noise's formula, and the variance of each whitened residual."""
    spectrum = design.spectrum
    dt = design.motion.dt
    process, sensor = spectrum.shares * [1 / dt, spectrum.sensor]
    squares = spectrum.whitened(np.nan_to_num(individual(residuals) if spectrum.persistence else residuals)) ** 2
    # The filter runs backwards, so it has not settled shortly before a gap.
    settled = design.fitted.copy()
    for ahead in range(1, 7 if spectrum.sensor else 1):
        settled[:, :-ahead] &= design.fitted[:, ahead:]
    settled = settled if settled.sum() > 0.1 * design.fitted.sum() else design.fitted
    rows = np.flatnonzero(np.broadcast_to(settled, squares.shape))
    rows = rows[:: len(rows) // _NOISE_SAMPLES + 1]
    foreseen = _variance_columns(design.instrument_states, 0.0)
    z, x = (values.reshape(3, -1)[:, rows] for values in (foreseen, _variance_columns(design.states, design.blur)))
    y = (squares.flat[rows] - sensor) / process
    level = max(float(y.mean()), 1e-3 * sensor / process, 1e-300)
    floor = (0.002, 0.05, 0.2)[design.lag] * level + sensor / process
    fitted = np.full(len(y), level)
    for _ in range(3):
        weighted = z * (level / (fitted + floor + 0.05 * level))
        rows_of = np.vstack([x, y]) * (level / (fitted + floor + 0.05 * level))
        conditions = whitened(weighted @ rows_of.T, weighted @ weighted.T)
        gram = conditions.T @ conditions / (rows_of[-1].var() + 1e-300) / (1 + 2 * spectrum.persistence)
        selection = Selection(gram, np.array([10.0, 14, 14]) + 2e-3 * gram[-1, -1], most=2)
        support = selection.search([[0], [1], [2]]) or [0]
        if (selection.coefficients(support) < 0).any():
            support = min(([k] for k in range(3)), key=selection.criterion)
        coefficients = np.maximum(selection.coefficients(support), 0)
        fitted = coefficients @ z[support]
    errors = deviations(inverse_scaled(gram[np.ix_(support, support)]))
    noise = Noise(tuple(_VARIANCE_TERMS[k] for k in support), tuple(coefficients.tolist()), tuple(errors.tolist()))
    variances = np.tensordot(coefficients, foreseen[support], 1) + floor
    return noise, variances / variances.mean()
