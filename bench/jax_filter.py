"""`fit` beside the same Gaussian filter in JAX: FitzHugh-Nagumo units, from their potentials alone.

The peer takes one Runge-Kutta step a sample for mean and covariance, and Fisher scoring with forward derivatives.
"""

import jax
import jax.numpy as jnp
import netlaw as nl
import numpy as np
from common import fastest, header, row, timed
from fitting import FITZHUGH

jax.config.update("jax_enable_x64", True)
DT, ERROR = 0.25, 0.05


def rates(moments, p):
    v, w, vv, vw, ww = moments
    drive, rate, a, b, s, _ = p
    slope = 1 - v**2
    means = v - v**3 / 3 - v * vv - w + drive, rate * (v + a - b * w)
    spreads = 2 * (slope * vv - vw) + s**2, slope * vw - ww + rate * (vv - b * vw), 2 * rate * (vw - b * ww)
    return jnp.stack([*means, *spreads])


def innovations(logs, samples):
    """And their variances, each (time, node)."""
    p = jnp.exp(logs)

    def step(moments, sample):
        v, _, vv, vw, _ = moments
        innovation, variance = sample - v, vv + p[-1] ** 2
        moments += jnp.stack([vv * innovation, vw * innovation, -vv * vv, -vv * vw, -vw * vw]) / variance
        k1 = rates(moments, p)
        k2 = rates(moments + DT / 2 * k1, p)
        k3 = rates(moments + DT / 2 * k2, p)
        k4 = rates(moments + DT * k3, p)
        return moments + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4), (innovation, variance)

    start = jnp.array([0.0, 0, 1, 0, 1])[:, None] * jnp.ones(samples.shape[1])
    return jax.lax.scan(step, start, samples)[1]


def scoring(logs, samples):
    """The deviance, the score and the Fisher information."""
    (moved, widened), (innovation, variance) = jax.jacfwd(lambda u: (innovations(u, samples),) * 2, has_aux=True)(logs)
    of_mean = (moved / jnp.sqrt(variance)[..., None]).reshape(-1, len(logs))
    of_variance = (widened / variance[..., None]).reshape(-1, len(logs))
    standard = (innovation / jnp.sqrt(variance)).ravel()
    score = of_variance.T @ (standard**2 - 1) / 2 - of_mean.T @ standard
    information = of_mean.T @ of_mean + of_variance.T @ of_variance / 2
    return (standard**2).sum() + jnp.log(variance).sum(), score, information


def peer_fit(scores, start, samples):
    logs, damping = np.log(start), 1e-3
    deviance, score, information = scores(logs, samples)
    while score @ np.linalg.solve(information, score) > 0.05 and damping < 1e6:
        step = np.linalg.solve(information + damping * np.diag(np.diag(information)), score).clip(-1, 1)
        trial = scores(logs + step, samples)
        damping *= 10
        if trial[0] < deviance:
            logs, (deviance, score, information), damping = logs + step, trial, damping / 100
    return np.exp(logs)


def main():
    columns = "netlaw", "JAX", "JAX, with compiling", "JAX / netlaw", "With compiling", "Estimates apart, in errors"
    header("fit, from starts off by a factor of 1.5: seconds", "Units x samples", *columns)
    start = {name: value * 1.5 ** (-1) ** k for k, (name, value) in enumerate(FITZHUGH.parameters.items())}
    for size, count in ((1, 2000), (20, 2000), (200, 2000)):
        rng = np.random.default_rng(size)
        x = nl.simulate(FITZHUGH, None, rng.normal(size=(size, 2)), DT / 25, 25 * count, 25, seed=size, scheme="heun")
        samples = x.runs[0][..., 0] + rng.normal(0, ERROR, (count + 1, size))

        def ours(samples=samples):
            return nl.fit(FITZHUGH.with_parameters(**start), nl.Series(samples, DT, ["v"]), sensor="white")

        def theirs(samples=samples, scores=jax.jit(lambda *arguments: scoring(*arguments))):  # noqa: B008
            return peer_fit(scores, [*start.values(), 2 * ERROR], samples)

        (found, first), (values, cold) = timed(ours), timed(theirs)
        estimates = {e.term: e for e in found.estimates}
        apart = max(
            abs(estimates[name].value - v) / estimates[name].error for name, v in zip(start, values[:-1], strict=True)
        )
        seconds, warm = fastest({"netlaw": ours, "JAX": theirs}, 1).values()
        row(f"{size} x {count:,}", seconds, warm, cold, warm / seconds, cold / first, float(apart))
