"""simulate against every peer, for four couplings on regular and hub-dominated graphs of 10 links a node.

Each peer is given the coupling already split into sums over the sources, where it can be. Compiling is not timed.
"""

import contextlib
import ctypes
import subprocess
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import netlaw as nl
import numba
import numpy as np
import torch
from common import fastest, header, row
from scipy import sparse

jax.config.update("jax_enable_x64", True)
ROOT, DT, SIGMA = Path(__file__).resolve().parents[1], 0.01, 0.5


class Model(NamedTuple):
    """In text that is both Python and C. `total` uses the sums a and c, and the node's own `sources` p and q."""

    own: str
    coupling: str
    sources: tuple[str, ...] = ()
    total: str = "a"


MODELS = {
    "linear": Model("-x", "u - x", ("u",), "a - strength*x"),
    "sine": Model("1", "sin(u - x)", ("sin(u)", "cos(u)"), "q*a - p*c"),
    "sigmoid": Model("-x", "1/(1 + exp(-4*u))", ("1/(1 + exp(-4*u))",)),
    "tanh of the difference": Model("-x", "tanh(u - x)"),
    "rational, of the difference": Model("-x", "(u - x)/(1 + (u - x)*(u - x))"),
}
NUMBA = """
def derive(first, last, now, fields):
    for i in range(first, last):
        u = now[i]
        {derive}

def advance(first, last, starts, sources, weights, strengths, now, fields, following, rng):
    for i in range(first, last):
        x, a, c = now[i], 0.0, 0.0
        for k in range(starts[i], starts[i + 1]):
            j = sources[k]
            {gather}
        strength, p, q = strengths[i], fields[i, 0], fields[i, -1]
        following[i] = x + {dt} * ({own} + {total}) + {noise} * rng.standard_normal()

def serial(graph, now, steps, rng):
    following, fields = np.empty_like(now), np.zeros((len(now), {count}))
    for _ in range(steps):
        derive(0, len(now), now, fields)
        advance(0, len(now), *graph, now, fields, following, rng)
        now, following = following, now
    return now

def by_nodes(starts, sources, weights, strengths, now, steps, rngs):
    following, fields = np.empty_like(now), np.zeros((len(now), {count}))
    work = starts + 10 * np.arange(len(starts))
    cuts = np.searchsorted(work, np.linspace(0, work[-1], len(rngs) + 1))
    for _ in range(steps):
        for part in prange(len(rngs)):
            derive(cuts[part], cuts[part + 1], now, fields)
        for part in prange(len(rngs)):
            rng = rngs[np.int64(part)]
            advance(cuts[part], cuts[part + 1], starts, sources, weights, strengths, now, fields, following, rng)
        now, following = following, now

def by_runs(starts, sources, weights, strengths, states, steps, rngs):
    for part in prange(len(rngs)):
        for run in range(np.int64(part), len(states), len(rngs)):
            serial((starts, sources, weights, strengths), states[run].copy(), steps, rngs[np.int64(part)])
"""


@cache
def graph(n, hubs):
    """With hubs, both ends of a link are drawn with a chance that falls as a power of their rank."""
    rng = np.random.default_rng(n)
    chances = rng.permutation(np.arange(1, n + 1) ** (-0.75 * hubs))
    sources = rng.choice(n, 10 * n, p=chances / chances.sum())
    targets = rng.choice(n, 10 * n, p=chances / chances.sum()) if hubs else np.repeat(np.arange(n), 10)
    A = sparse.csr_array((rng.uniform(0.5, 1.5, 10 * n), (targets.astype(np.int32), sources.astype(np.int32))), (n, n))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(A.sum(1), 1)) @ A).sorted_indices()


def numba_functions(model):
    sums = [f"{name} += weights[k] * fields[j, {k}]" for k, name in enumerate("ac"[: len(model.sources)])]
    if model.sources in ((), ("u",)):
        sums = [f"u = now[j]; a += weights[k] * ({(model.sources or [model.coupling])[0]})"]
    fills = [f"fields[i, {k}] = {source}" for k, source in enumerate(model.sources) if source != "u"]
    scope = vars(np) | {"np": np, "prange": numba.prange}
    text = {"derive": "; ".join(fills) or "pass", "gather": "; ".join(sums), "count": max(1, len(model.sources))}
    exec(NUMBA.format(**text, **model._asdict(), dt=DT, noise=SIGMA * DT**0.5), scope)
    for name in ("derive", "advance", "serial", "by_nodes", "by_runs"):
        scope[name] = numba.njit(fastmath=True, parallel=name.startswith("by_"), error_model="numpy")(scope[name])
    return scope


def fused_loop(model, folder):
    names = {"OWN": model.own, "TOTAL": model.total} | {f"SOURCE{k}": b for k, b in enumerate(model.sources)}
    macros = [
        f"-D{name}={text}" for name, text in (names if model.sources else names | {"LINK": model.coupling}).items()
    ]
    flags = ["-std=c++17", "-O3", "-march=native", "-ffast-math", "-fno-builtin-sincos", "-fopenmp", "-fPIC", "-c"]
    out = Path(tempfile.mkdtemp(dir=folder)) / "fused"
    includes = [f"-I{ROOT / 'cpp'}", f"-I{ROOT / 'third_party/eigen'}"]
    subprocess.run(["c++", *flags, *includes, *macros, ROOT / "bench/fused.cpp", "-o", f"{out}.o"], check=True)
    subprocess.run(["c++", "-shared", "-fopenmp", f"{out}.o", "-o", out], check=True)
    run = ctypes.CDLL(str(out)).run
    run.argtypes = [*[ctypes.c_int64] * 3, *[ctypes.c_double] * 2, *[np.ctypeslib.ndpointer()] * 5, ctypes.c_int]
    return run


def array_drift(model, xp, product, by_target, sources, targets, weights, strength):
    """Of states (node, run)."""
    own, coupling, total, *parts = (
        compile(t, "", "eval") for t in (model.own, model.coupling, model.total, *model.sources)
    )
    functions = {name: getattr(xp, name) for name in ("sin", "cos", "exp", "tanh")}

    def drift(x):
        if not parts:
            sums = by_target(weights * eval(coupling, functions, {"u": x[sources], "x": x[targets]}))
            return eval(own, functions, {"x": x}) + sums
        fields = [eval(part, functions, {"u": x}) for part in parts]
        names = dict(zip("pq", fields, strict=False)) | dict(zip("ac", map(product, fields), strict=False))
        return eval(own, functions, {"x": x}) + eval(total, functions, names | {"x": x, "strength": strength})

    return drift


def array_peers(model, A, x0, steps):
    import torchsde

    n, links = A.shape[0], A.tocoo()
    ends, strength = (links.col, links.row, links.data[:, None]), A.sum(1)[:, None]
    adder = sparse.csr_array((np.ones(A.nnz), np.arange(A.nnz), A.indptr))
    numpy_drift, rng = array_drift(model, np, A.__matmul__, adder.__matmul__, *ends, strength), np.random.default_rng(0)

    def numpy_loop():
        x = x0.T.copy()
        for _ in range(steps):
            x += DT * numpy_drift(x) + SIGMA * DT**0.5 * rng.standard_normal(x.shape)

    @jax.jit
    def jax_loop(x, sources, targets, weights, strength, dense):
        def by_target(values):
            return jax.ops.segment_sum(values, targets, n, indices_are_sorted=True)

        product = dense.__matmul__ if n < 100 else lambda field: by_target(weights * field[sources])
        drift = array_drift(model, jax.numpy, product, by_target, sources, targets, weights, strength)

        def step(x, key):
            return x + DT * drift(x) + SIGMA * DT**0.5 * jax.random.normal(key, x.shape), None

        return jax.lax.scan(step, x, jax.random.split(jax.random.key(0), steps))[0]

    on_device = [jax.numpy.asarray(a) for a in (x0.T, *ends, strength, A.toarray() if n < 100 else np.zeros(1))]
    matrices = [torch.sparse_csr_tensor(m.indptr, m.indices, m.data, m.shape) for m in (A, adder)]
    torch_drift = array_drift(model, torch, *(m.__matmul__ for m in matrices), *map(torch.tensor, (*ends, strength)))

    class Equation:
        noise_type, sde_type = "diagonal", "ito"
        f = staticmethod(lambda t, x: torch_drift(x.T).T)
        g = staticmethod(lambda t, x: torch.full_like(x, SIGMA))

    few = max(2, min(steps // 4, 200))  # torchsde takes long, and as long for every step.
    span = torch.tensor([0, few * DT], dtype=torch.float64)
    return {
        "JAX": (lambda: jax_loop(*on_device).block_until_ready(), 1),
        "NumPy": (numpy_loop, 1),
        "torchsde": (lambda: torchsde.sdeint(Equation(), torch.tensor(x0), span, method="euler", dt=DT), steps / few),
    }


def jitcsde_peer(model, A, x0, steps):
    """Its step adapts; it is let grow to ours, at tolerances that reject none."""
    import symengine
    from jitcsde import jitcsde, y

    def at(text, **names):
        return eval(text, vars(symengine).copy(), names)

    links, drift = A.tocoo(), [at(model.own, x=y(i)) for i in range(A.shape[0])]
    for i, j, weight in zip(links.row.tolist(), links.col.tolist(), links.data.tolist(), strict=True):
        drift[i] += weight * at(model.coupling, x=y(i), u=y(j))
    solver = jitcsde(drift, [SIGMA] * len(drift), additive=True, verbose=False)
    solver.compile_C(simplify=False)
    solver.set_integration_parameters(atol=1e6, rtol=1e6, first_step=DT, max_step=DT)

    def run():
        solver.set_initial_value(x0[0])
        solver.integrate(steps * DT)

    return run, len(x0)


def contenders(model, compiled, fused, n, hubs, runs, steps):
    """By name, a call and the factor that scales its time to the whole job."""
    rng = np.random.default_rng(n)
    A, x0 = graph(n, hubs), rng.random((runs, n))
    law = nl.Law({"x": model.own}, {"x": model.coupling.replace("u", "x_j")}, {"x": SIGMA})
    A.indptr, A.indices = A.indptr.astype(np.int32), A.indices.astype(np.int32)
    # Unsigned indices spare Numba its check for negative ones.
    arrays, threads = (A.indptr.view(np.uint32), A.indices.view(np.uint32), A.data, A.sum(1)), numba.get_num_threads()
    rngs = numba.typed.List(rng.spawn(threads))
    calls = {
        "netlaw": lambda: nl.simulate(law, A, x0[..., None], DT, steps, steps, seed=0),
        "C++": lambda: fused(n, runs, steps, DT, SIGMA * DT**0.5, *arrays, x0.copy(), threads),
        "Numba": lambda: compiled["serial"](arrays, x0[0].copy(), steps, rng),
    }
    if runs > 1:
        calls["Numba"] = lambda: compiled["by_runs"](*arrays, x0, steps, rngs)
    elif n > 100:
        calls["Numba"] = lambda: compiled["by_nodes"](*arrays, x0[0].copy(), steps, rngs)
    shorter = max(2, steps // (50 if n > 10**5 else 10))
    slow = {
        name: (call, factor * steps / shorter) for name, (call, factor) in array_peers(model, A, x0, shorter).items()
    }
    return (
        {name: (call, 1) for name, call in calls.items()}
        | slow
        | ({"JiTCSDE": jitcsde_peer(model, A, x0, steps)} if n < 100 else {})
    )


def main(names=MODELS):
    warnings.simplefilter("ignore")
    peers = "Numba", "JAX", "NumPy", "torchsde", "JiTCSDE"
    header(
        "Simulation: ns a node and step",
        "Coupling",
        "Graph",
        "netlaw",
        *peers,
        "Fused C++",
        "Fastest peer / netlaw",
        "netlaw / C++",
    )
    jobs = {
        "20 nodes": (20, False, 1, 100_000),
        "1,000 runs of 20": (20, False, 1000, 500),
        "10^4, regular": (10**4, False, 1, 1000),
        "10^4, hubs": (10**4, True, 1, 1000),
        "10^6, regular": (10**6, False, 1, 100),
        "10^6, hubs": (10**6, True, 1, 100),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # JiTCSDE would build the project.
        for name in names:
            built = MODELS[name], numba_functions(MODELS[name]), fused_loop(MODELS[name], folder)
            for title, (n, hubs, runs, steps) in jobs.items():
                calls = contenders(*built, n, hubs, runs, steps)
                fast = fastest(
                    {peer: call for peer, (call, _) in calls.items() if peer not in peers[1:]}, 1 if n > 10**5 else 4
                )
                times = fast | fastest({peer: call for peer, (call, _) in calls.items() if peer in peers[1:]}, 1)
                ns = {peer: 1e9 * seconds * calls[peer][1] / (n * runs * steps) for peer, seconds in times.items()}
                ratios = min(ns.get(peer, np.inf) for peer in peers) / ns["netlaw"], ns["netlaw"] / ns["C++"]
                row(name, title, ns["netlaw"], *(ns.get(peer, "") for peer in peers), ns["C++"], *ratios)
