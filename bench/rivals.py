"""discover against SFI and PySINDy on the Lorenz network, its training step against PyTorch Geometric's, and
reconstruct against PCMCI."""

import contextlib
import io
import warnings
from itertools import combinations_with_replacement

import netlaw as nl
import numpy as np
import sympy
from common import fastest, header, problem, row, timed
from netlaw._discover.excerpts import excerpt
from netlaw._discover.library import Library
from netlaw._discover.terms import written_out
from netlaw._model.network import as_network
from yardstick import problems, scores

HERE, THERE = sympy.symbols("x y z"), sympy.symbols("x_j y_j z_j")
CUBIC = {
    "own": [sympy.Mul(*pick) for degree in range(4) for pick in combinations_with_replacement(HERE, degree)],
    "coupling": [u**power for u in THERE for power in (1, 2)],
}


def columns(p, terms):
    """(time, node, term), in NumPy: a function of the source alone takes one product with the matrix."""
    A, x = p.layers["links"], p.x.transpose(2, 0, 1)
    target, source = A.nonzero()
    ends, adder, found = [*x[..., target], *x[..., source]], A[target, source, None] * np.eye(len(A))[target], []
    for formula in terms["own"]:
        found.append(sympy.lambdify(HERE, formula)(*x) * np.ones(x[0].shape))
    for formula in terms["coupling"]:
        own, rest = formula.as_independent(*THERE, as_Add=False)
        if rest.free_symbols <= set(THERE):
            found.append(sympy.lambdify(HERE, own)(*x) * (sympy.lambdify(THERE, rest)(*x) * np.ones(x[0].shape) @ A.T))
        else:
            found.append(sympy.lambdify([*HERE, *THERE], formula)(*ends) @ adder)
    return np.stack(found, 2)


def sindy(p, terms):
    import pysindy

    table = columns(p, terms)[:-1]
    pysindy.STLSQ(threshold=0.3).fit(table.reshape(-1, table.shape[2]), np.diff(p.x, axis=0).reshape(-1, 3) / p.dt)


def pastis(x, dt, columns, polynomials=None):
    """SFI's documented route: the diffusion, the linear force, then PASTIS. Columns are (time, node, term)."""
    import jax.numpy as jnp
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.statefunc import make_basis
    from SFI.trajectory import time_series_extra

    record = TrajectoryCollection.from_arrays(
        X=x, dt=dt, extras_local={"terms": time_series_extra(jnp.asarray(columns))}
    )
    keys = {"extras_keys": ["terms"], "particle_extras": ["terms"]}
    basis = make_basis(
        lambda x, *, extras: extras["terms"], dim=x.shape[-1], rank=0, n_features=columns.shape[2], **keys
    )
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        inference = OverdampedLangevinInference(record)
        inference.compute_diffusion_constant()
        inference.infer_force_linear((basis if polynomials is None else polynomials & basis).vectorize(x.shape[-1]))
        inference.sparsify_force(criterion="PASTIS")
    return np.asarray(inference.force_coefficients_full)


def sfi(p):
    """It is handed the neighbours' sums."""
    from SFI.bases import monomials_up_to

    pastis(p.x, p.dt, columns(p, {"own": [], "coupling": CUBIC["coupling"]}), monomials_up_to(order=3, dim=3))


def laws():
    p = problem("lorenz", 100, gamma=1.0)
    series = nl.Series(p.x, p.dt)
    terms = Library(excerpt(series, as_network(p.layers))).terms
    default = {
        part: [written_out(t.formula, ()) for t in terms if (t.layer is None) == (part == "own")] for part in CUBIC
    }
    header(
        "discover, direct, on lorenz: seconds",
        "Library",
        "netlaw",
        "PySINDy",
        "PySINDy / netlaw",
        "SFI",
        "SFI / netlaw",
    )
    for title, library, given in (
        ("netlaw's default", default, None),
        ("Cubic, with linear and square sums", CUBIC, CUBIC),
    ):
        calls = {
            "netlaw": lambda given=given: nl.discover(series, p.layers, terms=given),
            "PySINDy": lambda library=library: sindy(p, library),
        }
        ours, theirs, *slow = fastest(calls | ({"SFI": lambda: sfi(p)} if given else {}), 2).values()
        count = sum(map(len, library.values()))
        row(f"{title}, {count} terms", ours, theirs, theirs / ours, *([slow[0], slow[0] / ours] if slow else ["", ""]))


def training():
    """The same three networks, loss and optimiser, on as many node-steps a batch. Batches are drawn within the time."""
    import torch
    from netlaw._discover import neural
    from netlaw._discover.networks import Modules
    from netlaw._infer.training import Descent

    torch.jit.script = lambda plain: plain  # PyTorch Geometric 2.8 calls it on import, and torch has dropped it.
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import MessagePassing

    p = problem("lorenz", 100, gamma=1.0)
    record = excerpt(nl.Series(p.x, p.dt), as_network(p.layers))
    modules = Modules(record.sample.mean((1, 2)), record.sample.std((1, 2)), np.zeros(3, bool), 3, 1)
    samples, rng = neural.Samples(record, modules, "cpu"), np.random.default_rng(0)

    class Geometric(MessagePassing):
        def message(self, x_i, x_j):
            return modules.g[0](torch.cat([x_i, x_j], 1))

        def forward(self, batch):
            root = modules.root(batch.x)
            left = batch.y - modules.f(batch.x) - self.propagate(batch.edge_index, x=batch.x) / 5
            whitened = torch.linalg.solve_triangular(root, left[..., None], upper=False)
            return (whitened.square().sum((1, 2)) / 2 + root.diagonal(0, 1, 2).log().sum(1)).mean()

    y, edges = (
        torch.tensor(np.diff(p.x, axis=0) / np.diff(p.x, axis=0).std((0, 1))).float(),
        torch.tensor(np.array(p.layers["links"].T.nonzero())),
    )
    graphs = [Data(x, edges, y=target) for x, target in zip(modules.encode(p.x[:-1]), y, strict=True)]
    model, loader = Geometric(aggr="add"), DataLoader(graphs, round(neural.BATCH / 20), shuffle=True)
    optimiser = torch.optim.Adam(modules.parameters(), 1e-3, fused=True)

    def geometric():
        for batch, _ in zip(loader, range(300), strict=False):
            optimiser.zero_grad()
            model(batch).backward()
            torch.nn.utils.clip_grad_norm_(modules.parameters(), 1.0, foreach=True)
            optimiser.step()

    def ours():
        descent = Descent(modules)
        for _ in range(300):
            descent.step(neural.loss(modules, samples.batch(rng.choice(len(samples.node), neural.BATCH))), 1e-3)

    first, second = (seconds / 0.3 for seconds in fastest({"netlaw": ours, "PyG": geometric}, 3).values())
    header("A training step of 512 node-steps: ms", "netlaw", "PyTorch Geometric", "Ratio")
    row(first, second, second / first)


def wirings():
    from peers import pcmci
    from scale import rulkov

    A, x = rulkov(100)
    p = problems.WiringProblem(x[None], None, A.toarray())
    (wiring, ours), (values, theirs) = timed(lambda: nl.reconstruct(x)), timed(lambda: pcmci(p))
    header("100 Rulkov maps, 2,000 samples", "netlaw, s", "AUROC", "PCMCI, s", "AUROC", "Ratio")
    row(ours, f"{wiring.auroc(A):.3f}", theirs, f"{scores.auroc(p.A, values):.3f}", theirs / ours)
