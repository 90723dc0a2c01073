"""reconstruct's time against baselines.nips. That fits each node alone, so a few are timed and scaled to all."""

import netlaw as nl
import numpy as np
from common import header, problem, row, timed
from yardstick import baselines

DIMENSION, DELAY, OWN_ORDER, TIMED_NODES = 4, 10, 3, 20


def baseline(p):
    def run(count):
        return timed(lambda: baselines.nips(p, DIMENSION, DELAY, OWN_ORDER, targets=range(count)))

    (_, one), (strengths, many) = run(1), run(TIMED_NODES + 1)
    return strengths[:TIMED_NODES], one + (many - one) / TIMED_NODES * (len(p.A) - 1)


def published():
    p = problem("rossler", 100, runs=30, n=500)
    settings = {"dimension": DIMENSION, "delay": DELAY, "own_order": OWN_ORDER, "source_order": 1}
    wiring, ours = timed(lambda: nl.reconstruct(nl.Series(list(p.x), p.dt), "nips", **settings))
    strengths, theirs = baseline(p)
    difference = np.abs(wiring.scores[:TIMED_NODES] - strengths).max() / strengths.max()
    header(
        'method="nips", 500 nodes x 15,000 samples',
        "netlaw, s",
        "baselines.nips, s",
        "Ratio",
        "Largest relative difference",
    )
    row(ours, theirs, theirs / ours, difference)


def default():
    p = problem("rossler", 100, runs=20, n=400)
    wiring, ours = timed(lambda: nl.reconstruct(nl.Series(list(p.x), p.dt)))
    theirs = baseline(p)[1]
    header(
        "The default with its search, 400 nodes x 10,000 samples", "netlaw, s", "baselines.nips, s", "Share", "AUROC"
    )
    row(ours, theirs, ours / theirs, f"{wiring.auroc(p.A):.3f}")
