"""simulate on a GPU beside JAX on the same card, and training there beside the CPU.

Both start from arrays on the host and end with them. Compiling is not timed. JAX takes its fastest of several forms.
"""

import os
from functools import partial

import jax
import jax.numpy as jnp
import netlaw as nl
import numpy as np
import sweeps
from common import fastest, header, problem, row, timed
from couplings import graph
from jax.experimental.sparse import BCSR
from simulation import DT, drift_and_noise

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_bcoo_cusparse_lowering", True)
LAWS = {"Lorenz": nl.laws.lorenz(), "tanh of the difference": nl.Law({"x": "-x"}, {"x": "tanh(x_j - x)"}, {"x": 0.5})}
UNROLLED = 10


def jax_forms(name, A, x0, steps, dtype):
    size = A.shape[0]
    coupling = (lambda x, source: source) if name == "Lorenz" else (lambda x, source: jnp.tanh(source - x))

    def by_segments(x, sources, weights, targets):
        return jax.ops.segment_sum(weights * coupling(x[targets], x[sources]), targets, size, indices_are_sorted=True)

    def by_cusparse(x, sources, weights, starts):
        return BCSR((weights, sources, starts), shape=A.shape) @ x

    def by_padded_rows(x, sources, weights):
        return (weights * coupling(x, x[sources])).sum(0)

    @partial(jax.jit, static_argnums=0)
    def loop(summed, state, links):
        def step(state, key):
            total = summed(state[0], *links)
            drift, noise = drift_and_noise(*state, total, jnp) if name == "Lorenz" else (total - state, 0.5)
            return state + DT * drift + DT**0.5 * noise * jax.random.normal(key, state.shape, dtype), None

        return jax.lax.scan(step, state, jax.random.split(jax.random.key(0), steps), unroll=UNROLLED)[0]

    sources, weights, degrees = A.indices.astype(np.int32), A.data.astype(dtype), np.diff(A.indptr)
    forms = {by_segments: (sources, weights, A.tocoo().row.astype(np.int32))}
    if name == "Lorenz":
        forms[by_cusparse] = sources, weights, A.indptr.astype(np.int32)
    if degrees.max() <= 2 * degrees.mean():
        depths = np.arange(degrees.max())[:, None]
        links = np.minimum(A.indptr[:-1] + depths, A.nnz - 1)
        forms[by_padded_rows] = sources[links], weights[links] * (depths < degrees)
    state = np.ascontiguousarray(x0.T, dtype)
    return {form.__name__: lambda form=form: np.asarray(loop(form, state, forms[form])) for form in forms}


def graphs():
    columns = "Law", "Nodes", "Graph", "dtype", "Steps", "netlaw", "JAX", "Its form", "JAX / netlaw"
    header("One run on a GPU, 10 links a node: microseconds a step", *columns)
    jobs = [(name, 10**6, hubs, "float64", 5000) for name in LAWS for hubs in (False, True)]
    jobs += [("Lorenz", 10**6, False, "float32", 5000), ("Lorenz", 10**4, True, "float64", 20_000)]
    for name, size, hubs, dtype, steps in jobs:
        A, law = graph(size, hubs), LAWS[name]
        x0 = np.random.default_rng(0).random((size, len(law.variables)))
        ours = partial(nl.simulate, law, A, x0, DT, steps, steps, seed=0, dtype=dtype, device="cuda")
        times = fastest({"netlaw": ours} | jax_forms(name, A, x0, steps, dtype), 1)
        times = {form: 1e6 * seconds / steps for form, seconds in times.items()}
        mine = times.pop("netlaw")
        form = min(times, key=times.get)
        kind = "hubs" if hubs else "regular"
        row(name, f"{size:,}", kind, dtype, f"{steps:,}", mine, times[form], form, times[form] / mine)


def sweep():
    columns = "Delays", "Scheme", "Steps", "netlaw", "float32", "JAX, float32", "JAX / netlaw", "/ float32"
    header(f"A sweep of {sweeps.RUNS} runs on {sweeps.SIZE} regions, on a GPU: microseconds a step", *columns)
    for delays, A, lags, steps, scheme, ours in sweeps.jobs(5):
        calls = {dtype: partial(ours, dtype=dtype, device="cuda") for dtype in ("float64", "float32")}
        for unroll in (1, UNROLLED):
            peer = sweeps.jax_sweep(A.astype(np.float32), lags, steps, scheme, unroll)
            calls[unroll] = lambda peer=peer: np.asarray(peer())
        double, single, *theirs = (1e6 * seconds / steps for seconds in fastest(calls, 2).values())
        row(delays, scheme, f"{steps:,}", double, single, min(theirs), min(theirs) / double, min(theirs) / single)


def training():
    header("The neural method on 20 Lorenz nodes", "Device", "Seconds", "Terms", "Misfit of f, g and phi")
    p = problem("lorenz", 100, gamma=1.0)
    for device in ("cuda", "cpu"):
        found, seconds = timed(partial(nl.discover, nl.Series(p.x, p.dt), p.layers, method="neural", device=device))
        misfits = ", ".join(f"{misfit:.4f}" for misfit in found.networks.misfit.values())
        row(device, seconds, len(found.table()), misfits)
