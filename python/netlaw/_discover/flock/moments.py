"""The moment conditions of a flock: its residual accelerations are independent of its past.

Velocity and acceleration are differences of the same samples, so least squares takes noise for
friction. The forces at the state foreseen from earlier samples serve as instruments instead.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy

from netlaw._discover.design import batch_sums
from netlaw._discover.flock.kinematics import Kinematics, shifted
from netlaw._discover.flock.spectrum import Spectrum
from netlaw._engine.program import LinkSum, Program
from netlaw._infer.grams import whitened
from netlaw._model.second_order import axes, forces
from netlaw._runtime.threads import parallel_map

type Basis = Mapping[str, Sequence[sympy.Expr]]  # By kernel, in the order of ARGUMENTS, the functions that it sums.
_BLOCK = 1 << 20  # Numbers in one block of columns.
_BATCH = 32


@lru_cache(maxsize=32)
def _program(functions: tuple[tuple[str, sympy.Expr], ...], dimension: int, radius: float | None) -> Program:
    present = sympy.Symbol("present_j")
    columns = [
        force if name == "propulsion" else LinkSum(0, force * present)
        for name, function in functions
        for force in forces(name, function, dimension, radius)
    ]
    return Program(columns, [*(u.name for u in (*axes(dimension), *axes(dimension, "v"))), "present"])


def columns(motion: Kinematics, basis: Basis, states: np.ndarray, own: bool) -> np.ndarray:
    """(function, axis, node, step): the forces of the animals' own kernel, or of the other two."""
    kernels = [name for name in basis if (name == "propulsion") == own]
    functions = tuple((name, function) for name in kernels for function in basis[name])
    if not functions:
        return np.zeros((0, motion.dimension, *states.shape[1:]))
    present = np.isfinite(states).all(0)
    fields = np.concatenate([np.where(present, states, 0), present[None]])
    network = motion.network if own else motion.neighbours(states)
    values = _program(functions, motion.dimension, motion.radius).evaluate(network, fields)
    return values.reshape(len(functions), motion.dimension, *present.shape)


@dataclass(frozen=True)
class Design:
    """A flock's motion, and what is known of how it was recorded.

    Args:
        lag: Instruments end this many samples before a step's second one.
        delay: The reaction time, in steps.
        variances: (axis, node, step): the noise's variance in each step's acceleration, as foreseen.
        residuals: Those of the last fit, likewise. NaN leaves a step out.
        kernels: Those of the last fit.
    """

    motion: Kinematics
    threads: int
    spectrum: Spectrum
    lag: int
    delay: int = 0
    variances: np.ndarray | None = None
    residuals: np.ndarray | None = None
    kernels: Basis | None = None

    @cached_property
    def states(self) -> np.ndarray:
        return self.motion.states(self.spectrum.theta)

    @cached_property
    def instrument_states(self) -> np.ndarray:
        return self._foreseen(self.lag)

    @cached_property
    def seen_states(self) -> np.ndarray:
        """The states that the animals react to."""
        return shifted(self.states, self.delay) if self.delay else self.states

    @cached_property
    def seen_instrument_states(self) -> np.ndarray:
        if not self.delay or (self.delay > self.lag and not self.spectrum.sensor) or not self.lag:
            return self.seen_states if self.delay else self.instrument_states
        return shifted(self._foreseen(max(0, self.lag - self.delay)), self.delay)

    @cached_property
    def fitted(self) -> np.ndarray:
        """(node, step)"""
        fitted = self.motion.followed(self.delay) & np.isfinite(
            self.instrument_states[0] + self.seen_instrument_states[0]
        )
        fitted &= np.isfinite(self.seen_states[-1])
        return fitted if self.residuals is None else fitted & np.isfinite(self.residuals).all(0)

    @cached_property
    def weights(self) -> np.ndarray:
        if self.variances is None:
            return np.broadcast_to(self.fitted, self.motion.accelerations.shape)
        return np.where(self.fitted, 1 / self.variances, 0)

    @property
    def blur(self) -> float:
        """The variance of a velocity's error."""
        share = self.spectrum.theta
        return self.spectrum.sensor * self.motion.dt**2 * ((1 - share) ** 2 + (1 - 2 * share) ** 2 + share**2)

    def _foreseen(self, lag: int) -> np.ndarray:
        if not (lag or self.spectrum.sensor):
            return self.motion.states(0.0)
        memory = np.abs(self.spectrum.roots).max() if self.spectrum.sensor else 0
        states = self.motion.foreseen(lag, 1 - memory**2)
        if self.kernels is None or self.delay or not self.spectrum.sensor or not 0 < self.spectrum.friction < 0.8:
            return states
        # The law carries the smoothed velocities up to the present, and averages their errors over neighbours.
        count = self.motion.dimension
        span = lag + min(memory**2 / (1 - memory**2), 5)
        for part in np.array_split(states, states.size // _BLOCK + 1, 2):
            for _ in range(3):
                force = sum(columns(self.motion, self.kernels, part, own).sum(0) for own in (True, False))
                part[count:] += min(span / 3, 1 / self.spectrum.friction) * self.motion.dt * force
        return states

    def regressors(self, basis: Basis, span: slice) -> np.ndarray:
        """(function, axis, node, step), each unbiased for the true force's mean over the step."""
        motion = self.motion
        states = self.states[..., span]
        own = columns(motion, basis, states, True)
        # Sensors scatter a velocity, and its mean over a step hides some of its true scatter.
        hidden = 0 if self.spectrum.persistence or self.residuals is None else 2 * self.spectrum.theta / 3
        if excess := self.blur - hidden * self.spectrum.process * motion.dt**2:
            middle = own.copy()
            for kick in np.eye(len(states))[motion.dimension :, :, None, None] * abs(excess) ** 0.5:
                either = columns(motion, basis, states + kick, True) + columns(motion, basis, states - kick, True)
                own -= np.sign(excess) * (either / 2 - middle)
        return np.concatenate([own, columns(motion, basis, self.seen_states[..., span], False)])

    def instruments(self, basis: Basis, span: slice) -> np.ndarray:
        parts = (self.instrument_states, True), (self.seen_instrument_states, False)
        return np.concatenate([columns(self.motion, basis, states[..., span], own) for states, own in parts])

    def map[Result](self, width: int, function: Callable[[slice], Result]) -> Iterator[Result]:
        """The function of each block of steps, for so many columns."""
        dimension, size, length = self.motion.accelerations.shape
        steps = max(2, _BLOCK // (max(width, 8) * dimension * size * _BATCH)) * _BATCH
        spans = [slice(start, start + steps) for start in range(0, length, steps)]
        _ = self.weights
        return parallel_map(function, [span for span in spans if self.fitted[:, span].any()], self.threads)

    def residuals_of(self, basis: Basis) -> np.ndarray:
        """(axis, node, step): what the sum of these forces leaves; NaN where a step cannot be predicted."""
        everywhere = replace(self, variances=None)
        vars(everywhere).update(states=self.states, fitted=self.motion.followed(self.delay))
        residuals = np.full(self.motion.accelerations.shape, np.nan)
        for span, force in everywhere.map(3, lambda span: (span, self.regressors(basis, span).sum(0))):
            residuals[..., span] = self.motion.accelerations[..., span] - force
        residuals[:, ~(everywhere.fitted & np.isfinite(self.seen_states[-1]))] = np.nan
        return residuals

    def conditions(self, basis: Basis) -> np.ndarray:
        """(condition, function + 1): [X, y] times the instruments, recombined to unit variance."""

        def visit(span: slice) -> tuple[np.ndarray, int]:
            x = self.regressors(basis, span)
            z = (self.instruments(basis, span) if self.lag else x) * self.weights[..., span]
            y = self.motion.accelerations[..., span]
            tail = [y, y if self.residuals is None else self.residuals[..., span]]
            x = self.spectrum.whitened(np.where(self.fitted[:, span], np.concatenate([x, tail]), 0))
            return moments(z, x)

        width = sum(map(len, basis.values()))
        return conditions_of(list(self.map(width, visit)))


def moments(z: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, int]:
    """For instruments and [X, y, residual]: Z'[X, y] beside two estimates of its covariance, and how many batches."""
    scores = z * x[-1]
    sums = batch_sums(scores, _BATCH).reshape(len(z), -1)
    single = scores[..., ::4].reshape(len(z), -1)
    products = z.reshape(len(z), -1) @ x[:-1].reshape(len(x) - 1, -1).T
    return np.hstack([products, sums @ sums.T, 4 * single @ single.T]), int(sums.any(0).sum())


def conditions_of(blocks: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
    total = np.sum([block for block, _ in blocks], 0)
    batches = sum(count for _, count in blocks)
    count = len(total)
    products, summed, single = np.split(total, [-2 * count, -count], 1)
    # Few batches cannot give a covariance; then that of single steps, scaled up to theirs, stands in.
    prior = 4 * count / (4 * count + batches)
    ratio = np.median(np.diagonal(summed) / (np.diagonal(single) + 1e-300))
    return whitened(products, (1 - prior) * summed + prior * ratio * single)
