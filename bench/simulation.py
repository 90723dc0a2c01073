"""simulate against Numba, JAX and NumPy + SciPy, on a Lorenz network with 10 links a node."""

import jax
import jax.numpy as jnp
import netlaw as nl
import numba
import numpy as np
from common import fastest, header, row
from scipy import sparse

jax.config.update("jax_enable_x64", True)
DT, ROOT, LINKS = 0.001, 0.001**0.5, 10


@numba.njit(fastmath=True, inline="always")
def update(i, starts, sources, weights, now, following, a, b, c):
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total += weights[k] * now[0, sources[k]]
    x, y, z = now[0, i], now[1, i], now[2, i]
    following[0, i] = x + DT * (10 * y - 12 * x + total) + ROOT * abs(x) * a
    following[1, i] = y + DT * (28 * x - x * z - 3 * y) + ROOT * abs(28 - z) * b
    following[2, i] = z + DT * (x * y - 20 / 3 * z) + ROOT * abs(y) * c


@numba.njit(fastmath=True, nogil=True)
def numba_nodes(first, last, starts, sources, weights, now, following, rng):
    for i in range(first, last):
        a, b, c = rng.standard_normal(), rng.standard_normal(), rng.standard_normal()
        update(i, starts, sources, weights, now, following, a, b, c)


@numba.njit(fastmath=True)
def numba_serial(starts, sources, weights, now, steps, rng):
    following = np.empty_like(now)
    for _ in range(steps):
        for i in range(now.shape[1]):
            a, b, c = rng.standard_normal(), rng.standard_normal(), rng.standard_normal()
            update(i, starts, sources, weights, now, following, a, b, c)
        now, following = following, now
    return now


@numba.njit(fastmath=True, parallel=True)
def numba_threaded(starts, sources, weights, now, steps, rngs):
    """One Generator for each thread's share of the nodes."""
    following, n, parts = np.empty_like(now), now.shape[1], len(rngs)
    for _ in range(steps):
        for part in numba.prange(parts):
            first, last = n * part // parts, n * (part + 1) // parts
            numba_nodes(first, last, starts, sources, weights, now, following, rngs[np.int64(part)])
        now, following = following, now
    return now


def drift_and_noise(x, y, z, total, xp):
    drift = xp.stack([10 * y - 12 * x + total, 28 * x - x * z - 3 * y, x * y - 20 / 3 * z])
    return drift, xp.abs(xp.stack([x, 28 - z, y]))


def numpy_loop(A, state, steps):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        drift, noise = drift_and_noise(*state, A @ state[0], np)
        noise *= rng.standard_normal(state.shape)
        state = state + DT * drift + ROOT * noise
    return state


@jax.jit
def jax_loop(sources, weights, state, keys):
    def step(state, key):
        drift, noise = drift_and_noise(*state, (weights * state[0][sources]).sum(1), jnp)
        return state + DT * drift + ROOT * noise * jax.random.normal(key, state.shape), None

    return jax.lax.scan(step, state, keys)[0]


def contenders(n, steps):
    rng = np.random.default_rng(n)
    sources = np.sort(rng.integers(0, n - LINKS + 1, (n, LINKS), dtype=np.int32)) + np.arange(LINKS, dtype=np.int32)
    weights = rng.uniform(0.05, 0.15, (n, LINKS))
    A = sparse.csr_array((weights.ravel(), sources.ravel(), np.arange(n + 1, dtype=np.int32) * LINKS), (n, n))
    x0, law = rng.uniform(0, 1, (3, n)), nl.laws.lorenz()
    # Unsigned indices spare Numba its check for negative ones.
    graph = A.indptr.view(np.uint32), A.indices.view(np.uint32), A.data
    rngs = numba.typed.List(rng.spawn(numba.get_num_threads()))
    on_device = (
        jnp.asarray(sources),
        jnp.asarray(weights),
        jnp.asarray(x0),
        jax.random.split(jax.random.key(0), steps),
    )
    return {
        "netlaw": lambda: nl.simulate(law, A, x0.T, DT, steps, every=steps, seed=0),
        "Numba": lambda: numba_serial(*graph, x0.copy(), steps, rng),
        "Numba, threaded": lambda: numba_threaded(*graph, x0.copy(), steps, rngs),
        "JAX": lambda: jax_loop(*on_device).block_until_ready(),
        "NumPy": lambda: numpy_loop(A, x0, steps),
    }


def main():
    peers = "Numba", "Numba, threaded", "JAX", "NumPy"
    header("Simulation: ns a node and step", "Nodes", "netlaw", *peers, "Fastest peer / netlaw", "NumPy / netlaw")
    for n, steps in ((20, 50_000), (10**4, 1000), (10**5, 200), (10**6, 100)):
        ns = {name: 1e9 * t / n / steps for name, t in fastest(contenders(n, steps), rounds=4).items()}
        best = min(ns[peer] for peer in peers)
        row(f"{n:,}", *ns.values(), best / ns["netlaw"], ns["NumPy"] / ns["netlaw"])


if __name__ == "__main__":
    main()
