"""Draws build/curves.png: AUROC on a Rössler network against samples, sensor noise and embedding dimension."""

from pathlib import Path

import matplotlib.pyplot as plt
import netlaw as nl
import numpy as np
from common import seeds
from yardstick import problems

NODES = 30


def full_state(seed, runs):
    """The yardstick's rossler, with all three variables kept: (run, time, node, variable)."""
    rng = np.random.default_rng(seed)
    A = 0.02 * problems.fixed_in_degree(NODES, 4, rng, 0.5, 1.5)
    L, w = problems.diffusive(A), rng.uniform(0.9, 1.1, NODES)

    def f(s):
        x, y, z = s
        return np.stack([-w * y - z + x @ L, w * x + 0.2 * y, 0.2 + z * (x - 5.7)])

    x0 = rng.uniform([-8, -8, 0], [8, 8, 0.5], (runs, NODES, 3)).transpose(2, 0, 1)
    return np.moveaxis(problems.record(f, x0, 0.06, 500, 3), 0, -1), A


def main():
    x, A = full_state(seeds(1)[0], 10)

    def auroc(x, method="auto", **settings):
        return nl.reconstruct(nl.Series(list(x), 0.06), method, **settings).auroc(A)

    methods = {
        "default, x alone": lambda x: auroc(x[..., 0]),
        "published NIPS, x alone": lambda x: auroc(x[..., 0], "nips", source_order=1),
        "least squares, full state": lambda x: auroc(x, "nips", dimension=1, own_order=2, source_order=1),
    }
    runs, noises, dimensions = np.array([1, 2, 4, 10]), np.array([0, 0.01, 0.05, 0.2]), range(1, 8)
    _, axes = plt.subplots(1, 3, figsize=(11, 3.3), sharey=True, layout="constrained")
    for k, (label, method) in enumerate(methods.items()):
        by_samples = [method(x[:count]) for count in runs]
        axes[0].plot(500 * runs, by_samples, "o-", label=label)
        axes[1].plot(100 * noises, [method(problems.with_sensor_noise(x, share, 0)) for share in noises], "o-")
        if "NIPS" in label:
            axes[2].plot(
                dimensions,
                [auroc(x[..., 0], "nips", dimension=d, source_order=1) for d in dimensions],
                "o-",
                color=f"C{k}",
            )
        else:
            axes[2].axhline(by_samples[-1], color=f"C{k}", linestyle="-" if k == 0 else "--")
    axes[0].set(xlabel="samples", ylabel="AUROC")
    axes[1].set(xlabel="sensor noise, % (5,000 samples)")
    axes[2].set(xlabel="embedding dimension of NIPS (5,000 samples)")
    axes[0].legend(frameon=False, fontsize="small")
    plt.savefig(Path(__file__).resolve().parents[1] / "build/curves.png", dpi=90)
