"""discover_flock on simulated flocks of 20 birds in 3-D, over 10,000 steps of 0.01."""

import netlaw as nl
import numpy as np
import sympy
from common import header, row, seeds, timed

KERNELS = {
    "propulsion": lambda speed: 2 * (1.5**2 - speed**2),
    "cohesion": lambda rho: 1.5 * (1 - (rho / 2) ** 3) / (1 + (rho / 2) ** 6),
    "alignment": lambda rho: np.exp(-rho / 3),
}


def fly(rng, width, runs, steps, substeps=1):
    """In plain NumPy, from a cloud of that width: positions and velocities (run, time, bird, axis)."""
    r, v = width * rng.standard_normal((runs, 20, 3)), rng.standard_normal((runs, 20, 3))
    dt, record = 0.01 / substeps, []
    for step in range(steps * substeps):
        if step % substeps == 0:
            record.append((r, v))
        apart = r[:, None] - r[:, :, None]
        rho = np.linalg.norm(apart, axis=3, keepdims=True)
        pulls = KERNELS["cohesion"](rho) * apart + KERNELS["alignment"](rho) * (v[:, None] - v[:, :, None])
        force = KERNELS["propulsion"](np.linalg.norm(v, axis=2, keepdims=True)) * v + pulls.sum(2)
        r, v = r + dt * v, v + dt * force + dt**0.5 * v * rng.standard_normal(v.shape)
    return np.array(record).transpose(1, 2, 0, 3, 4)


FLOCKS = {
    "tight": lambda rng: fly(rng, 0.5, 1, 10_000),
    # Cohesion repels beyond a distance of 2, so a flock stays spread over the kernels' range only briefly.
    "spread": lambda rng: fly(rng, 1.2, 100, 100),
    "spread, 10 substeps": lambda rng: fly(rng, 1.2, 100, 100, 10),
    "dispersing": lambda rng: fly(rng, 2.0, 1, 10_000),
}


def errors(found, r, v):
    """Each kernel's RMS error over its RMS, on the speeds and distances visited."""
    r, v = r[:, ::20], v[:, ::20]
    first, second = np.triu_indices(20, 1)
    visited = {"speed": np.linalg.norm(v, axis=3), "rho": np.linalg.norm(r[:, :, first] - r[:, :, second], axis=3)}
    for name, kernel in KERNELS.items():
        argument = "speed" if name == "propulsion" else "rho"
        u = visited[argument]
        yield np.linalg.norm(sympy.lambdify(argument, found.kernels[name])(u) - kernel(u)) / np.linalg.norm(kernel(u))


def main(names=FLOCKS):
    header(
        "discover_flock: median (and worst) RMS error", "Flock", "Method", "Position noise", "S", "C", "A", "Seconds"
    )
    for title in names:
        results = {}
        for seed in seeds(5):
            r, v = FLOCKS[title](rng := np.random.default_rng(seed))
            travel = np.linalg.norm(np.diff(r, axis=1), axis=3).mean()
            for share in (0, 0.1):
                series = nl.Series(list(r + share * travel * rng.standard_normal(r.shape)), 0.01)
                for method in ("direct", "neural")[: 1 + ("substeps" not in title)]:
                    found, seconds = timed(lambda series=series, method=method: nl.discover_flock(series, None, method))
                    results.setdefault((method, share), []).append([*errors(found, r, v), seconds])
        for (method, share), values in results.items():
            *shares, seconds = np.array(values).T
            row(title, method, share, *(f"{np.median(e):.1%} ({e.max():.1%})" for e in shares), np.median(seconds))
