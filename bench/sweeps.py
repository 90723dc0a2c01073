"""A sweep of the coupling's strength on a dense connectome, beside JAX, vbjax and neurolib.

The model is Wilson-Cowan with noise, and delays are whole steps. JAX and vbjax compute in float32 with the runs as
their last axis, and compiling is not timed. vbjax has only Heun's scheme, and neurolib only Euler's.
"""

from functools import partial

import jax
import jax.numpy as jnp
import netlaw as nl
import numpy as np
from common import fastest, header, row
from delays import connectome

SIZE, RUNS, DT, SIGMA, EVERY = 80, 256, 0.1, 0.01, 10
LAW = nl.Law(
    {
        "e": "(-e + (1 - e)*sigmoid(1.5*(16*e - 12*h + K*sum_j(e_j) - 2)))/2.5",
        "h": "(-h + (1 - h)*sigmoid(1.5*(15*e - 3*h - 3)))/3.75",
    },
    noise={"e": SIGMA, "h": SIGMA},
    parameters={"K": nl.by_run(np.linspace(0, 0.1, RUNS))},
)
STRENGTHS = np.linspace(0, 0.1, RUNS, dtype=np.float32)


def drift(x, linked):
    e, h = x
    excitation = jax.nn.sigmoid(1.5 * (16 * e - 12 * h + STRENGTHS * linked - 2))
    inhibition = jax.nn.sigmoid(1.5 * (15 * e - 3 * h - 3))
    return jnp.stack([(-e + (1 - e) * excitation) / 2.5, (-h + (1 - h) * inhibition) / 3.75])


def delayed_sum(A, past, slots):
    """`past` is (slot, node, run), and `slots` is (target, source)."""
    return (A[..., None] * past[slots, jnp.arange(SIZE)]).sum(1)


def jax_sweep(A, lags, steps, scheme):
    slots = 1 if lags is None else int(lags.max()) + 2

    def rates(x, ring, t):
        return drift(x, A @ x[0] if lags is None else delayed_sum(A, ring, (t - lags) % slots))

    def step(carry, key):
        x, ring, t = carry
        kick = SIGMA * DT**0.5 * jax.random.normal(key, x.shape, jnp.float32)
        first = rates(x, ring, t)
        guess = x + DT * first + kick
        x = guess if scheme == "euler" else x + DT / 2 * (first + rates(guess, ring, t + 1)) + kick
        return (x, ring.at[(t + 1) % slots].set(x[0]), t + 1), None

    def kept(carry, keys):
        carry = jax.lax.scan(step, carry, keys)[0]
        return carry, carry[0]

    @jax.jit
    def run(key):
        start = jnp.full((2, SIZE, RUNS), 0.05, jnp.float32), jnp.full((slots, SIZE, RUNS), 0.05, jnp.float32), 0
        return jax.lax.scan(kept, start, jax.random.split(key, (steps // EVERY, EVERY)))[1]

    return lambda: run(jax.random.key(0)).block_until_ready()


def vbjax_sweep(A, lags, steps):
    import vbjax

    past = 0 if lags is None else int(lags.max())
    if lags is None:
        loop = vbjax.make_sde(DT, lambda x, _: drift(x, A @ x[0]), SIGMA)[1]
    else:
        loop = vbjax.make_sdde(DT, past, lambda xs, x, t, _: drift(x, delayed_sum(A, xs[:, 0], t - lags)), SIGMA)[1]

    @jax.jit
    def run(key):
        buffer = jax.random.normal(key, (past + 1 + steps, 2, SIZE, RUNS), jnp.float32).at[: past + 1].set(0.05)
        states = loop(buffer[0], buffer[1:], None) if lags is None else loop(buffer, None)[1]
        return states[::EVERY]

    return lambda: run(jax.random.key(0)).block_until_ready()


def neurolib_run(A, lags, steps):
    """One run. Its sweeps give each core a process, so the time is scaled by the runs a core."""
    from neurolib.models.wc import WCModel

    model = WCModel(Cmat=A, Dmat=np.zeros_like(A) if lags is None else lags * DT * 20.0)
    model.params.update(dt=DT, duration=steps * DT, signalV=20.0, exc_ext=1.0, K_gl=0.05, sigma_ou=SIGMA)
    return model.run


def main():
    from joblib import cpu_count

    peers = "JAX", "vbjax", "neurolib"
    title = f"A sweep of {RUNS} runs on {SIZE} regions: ns a node and step"
    header(title, "Delays", "Scheme", "netlaw", "float32", *peers, "Fastest peer / netlaw", "/ float32")
    A, lengths = connectome(SIZE)
    for lags, steps in ((None, 2000), (1 + (100 * lengths).astype(np.int32), 500)):
        for scheme in ("euler", "heun"):
            delays = None if lags is None else DT * lags
            ours = partial(nl.simulate, LAW, A, [0.05, 0.05], DT, steps, EVERY, seed=0, scheme=scheme, delays=delays)
            calls = {"netlaw": ours, "float32": partial(ours, dtype="float32")}
            calls["JAX"] = jax_sweep(A.astype(np.float32), lags, steps, scheme)
            if scheme == "heun":
                calls["vbjax"] = vbjax_sweep(A.astype(np.float32), lags, steps)
            else:
                calls["neurolib"] = neurolib_run(A, lags, steps)
            ns = {name: 1e9 * seconds / (SIZE * RUNS * steps) for name, seconds in fastest(calls, 3).items()}
            ns |= {name: ns[name] * RUNS / cpu_count() for name in ns.keys() & {"neurolib"}}
            best = min(ns.get(peer, np.inf) for peer in peers)
            times = (ns.get(name, "") for name in ("netlaw", "float32", *peers))
            row("by link" if delays is not None else "none", scheme, *times, best / ns["netlaw"], best / ns["float32"])
