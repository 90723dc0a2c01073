"""Each verb on two threads against one: on an idle machine, and while another process holds a core."""

import subprocess
import sys
from functools import partial

import netlaw as nl
import numpy as np
import scale
from common import fastest, header, row
from fitting import FITZHUGH
from yardstick import wild

BUSY = "while True: pass"


def jobs():
    lorenz, rng = nl.laws.lorenz(), np.random.default_rng(0)
    for size, steps in ((3000, 10_000), (30_000, 1000), (10**6, 30)):
        A, x0 = scale.network(size, 10, 0.1), rng.random((size, 3))
        yield f"`simulate`, {size:,} nodes", partial(nl.simulate, lorenz, A, x0, 0.001, steps, steps, seed=0)
    A, x0 = scale.network(80, 10, 0.1), rng.random((80, 3))
    yield "`simulate`, 256 runs of 80", partial(nl.simulate, lorenz, A, x0, 0.001, 2000, 2000, 256, seed=0)
    case = wild.law_case(wild.SYSTEMS["duffing"], "white", 0)
    series = nl.Series(list(case.x), case.truth.system.dt, ["x", "y"])
    own = {"x": "y", "y": "a*x - b*x**3 - c*y"}
    law = nl.Law(own, {"y": "k*(x_j - x)"}, {"y": "s"}, {"a": 2, "b": 2, "c": 1, "k": 0.3, "s": 1})
    yield "`fit`, Duffing", partial(nl.fit, law, series, case.truth.A)
    v = nl.simulate(FITZHUGH, None, rng.normal(size=(200, 2)), 0.01, 125_000, 25, seed=0, scheme="heun").runs[0][..., 0]
    potentials = nl.Series(v + rng.normal(0, 0.05, v.shape), 0.25, ["v"])
    yield "`fit`, one run of 200 neurons", partial(nl.fit, FITZHUGH, potentials, sensor="white")
    yield "`discover`, Duffing", partial(nl.discover, series, case.truth.A)
    yield "`reconstruct`, 1,000 maps", partial(nl.reconstruct, scale.rulkov(1000)[1])
    yield "`reconstruct`, 100 maps x 20,000", partial(nl.reconstruct, scale.rulkov(100, 20_000)[1])


def speedup(job):
    one, two = fastest({count: partial(job, threads=count) for count in (1, 2)}, 2).values()
    return one, one / two


def main(only=""):
    header("Two threads against one", "Job", "Seconds on one", "Speed on two", "With a core held")
    for title, job in jobs():
        if only in title:
            idle = speedup(job)
            with subprocess.Popen([sys.executable, "-c", BUSY]) as other:
                try:
                    row(title, *idle, speedup(job)[1])
                finally:
                    other.kill()
