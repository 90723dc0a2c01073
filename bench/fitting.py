"""Laws of others' records, and `fit` on models with hidden variables."""

import netlaw as nl
import numpy as np
from common import header, row, seeds, timed
from scipy.stats import ks_2samp
from yardstick import wild
from yardstick.problems import DATA

FITZHUGH = nl.Law(
    {"v": "v - v**3/3 - w + drive", "w": "rate*(v + a - b*w)"},
    noise={"v": "s"},
    parameters={"drive": 0.5, "rate": 0.08, "a": 0.7, "b": 0.8, "s": 0.1},
)
OUTBREAK = nl.Law(
    {"S": "-S*(beta*I + mixing*sum_j(I_j))/10000", "I": "S*(beta*I + mixing*sum_j(I_j))/10000 - gamma*I"},
    parameters={"beta": 0.9, "mixing": 0.05, "gamma": 0.5},
    bounds={"S": (0, None), "I": (0, None)},
)


def potential(rng):
    x = nl.simulate(FITZHUGH, None, [0, 0], 0.01, 50_000, 25, seed=int(rng.integers(2**31)), scheme="heun").runs[0]
    return nl.Series(x[..., :1] + rng.normal(0, 0.05, x[..., :1].shape), 0.25, ["v"]), None


def weekly_counts(rng):
    A = (rng.random((8, 8)) < 0.3) * (1 - np.eye(8))
    start = np.column_stack([np.full(8, 10_000), rng.uniform(5, 50, 8)])
    x = nl.simulate(OUTBREAK, A, start, 0.05, 800, 20, scheme="rk4").runs[0]
    return nl.Series(rng.poisson(x[..., 1:]).astype(float), 1, ["I"]), A


def fits(records=10):
    header("fit, from starts off by a factor of 3", "Model", "Records within 3 errors", "Named as lost", "Seconds")
    for title, law, make in (("FitzHugh-Nagumo", FITZHUGH, potential), ("SIR regions", OUTBREAK, weekly_counts)):
        within, lost, seconds = [], set(), []
        for rng in map(np.random.default_rng, range(records)):
            start = law.with_parameters(**{name: v * 3.0 ** rng.choice([-1, 1]) for name, v in law.parameters.items()})
            found, taken = timed(lambda: nl.fit(start, *make(rng)))  # noqa: B023
            fitted = [e for e in found.estimates if e.term in law.parameters]
            within.append(all(abs(e.value - law.parameters[e.term]) < 3 * e.error for e in fitted))
            lost |= {e.term for e in fitted if np.isinf(e.error)}
            seconds.append(taken)
        row(title, f"{sum(within)} of {records}", ", ".join(sorted(lost)), float(np.median(seconds)))


def laws():
    header("Others' records", "Record", "Law", "Explained", "Seconds")
    for name in ("nd2/gr", "nd2/lv", "nd2/sis", "nd2/cr"):
        data = np.load(DATA / f"{name}.npz")
        series = nl.Series(list(data["X"]), float(data["dt"]))
        found, seconds = timed(lambda: nl.discover(series, data.get("A")))  # noqa: B023
        row(name, "; ".join(str(found.law).splitlines()), found.explained, seconds)


def coverage(records=100):
    """Of the drift's coefficients and the noise, in continuous records of 20 nodes and 2,000 samples."""
    header("discover's 95% intervals", "Sensor", "Records with the true terms", "Their intervals that cover")
    system = wild.System({"x": "1.2*x - x**3 + I"}, "0.4*(x_j - x)", {"x": "0.8"}, (-1, 1), 0.08)
    truth = {("own", "x"): 1.2, ("own", "x**3"): -1, ("links", "-x + x_j"): 0.4, ("noise", "1"): 0.8}
    law = nl.Law({"x": "1.2*x - x**3"}, {"x": system.coupling}, {"x": 0.8})
    for sensor in ("white", "coloured"):
        covered = []
        for seed in seeds(records):
            rng = np.random.default_rng(seed)
            A = wild.draw(system, 20, rng).A
            x = nl.simulate(law, A, 0, system.dt / 40, 80_000, 40, seed=seed, scheme="heun").runs[0]
            series = nl.Series(wild.LAW_SENSORS[sensor](x[None], rng)[0], system.dt)
            found = {(e.part, e.term): e for e in nl.discover(series, A).estimates}
            if found.keys() == truth.keys():
                covered.append([abs(found[key].value - true) < 1.96 * found[key].error for key, true in truth.items()])
        row(sensor, f"{len(covered)} of {len(seeds(records))}", f"{np.mean(covered):.1%}")


def community(rng):
    """10 species with rates of their own, in 5 runs of 50 uneven samples with 5% relative error."""
    A = (rng.random((10, 10)) < 0.2) * (1 - np.eye(10)) * rng.uniform(0.3, 0.6, (10, 10))
    A *= np.where(rng.random((10, 10)) < 0.7, -1, 0.7)
    rates = {"r": rng.uniform(0.6, 1.5, 10), "s": rng.uniform(0.8, 1.4, 10)}
    law = nl.Law({"x": "r*x - s*x**2"}, {"x": "x*x_j"}, parameters=rates)
    runs = nl.simulate(law, A, rng.uniform(0.05, 2, (5, 10, 1)), 0.01, 1000, scheme="rk4").runs
    kept = [np.append(0, np.cumsum(rng.integers(5, 21, 49))) for _ in runs]
    seen = [run[rows] * rng.lognormal(0, 0.05, (50, 10, 1)) for run, rows in zip(runs, kept, strict=True)]
    return nl.Series(seen, times=[0.01 * rows for rows in kept]), A


def knock_outs(rng):
    """10 genes, each knocked out in one run beside the wild type, with 2% relative error."""
    A = (rng.random((10, 10)) < 0.2) * (1 - np.eye(10)) * np.where(rng.random((10, 10)) < 0.35, -0.5, 1)
    law = nl.Law({"x": "c - x"}, {"x": "x_j**2/(1 + x_j**2)"}, parameters={"c": 0.3 - A.clip(max=0).sum(1)})
    clamps = [None, *({gene: 0} for gene in range(10))]
    series = nl.simulate(law, A, rng.uniform(0, 3, (11, 10, 1)), 0.025, 200, 10, scheme="rk4", clamp=clamps)
    seen = [run * rng.lognormal(0, 0.02, run.shape) for run in series.runs]
    return nl.Series(seen, series.dt, clamped=series.clamped), A


def withheld():
    header("Short records without their network", "Record", "AUROC", "Links cut", "False", "Signs right", "Seconds")
    for make, seed in ((make, seed) for make in (community, knock_outs) for seed in seeds(4)):
        series, A = make(np.random.default_rng(seed))
        found, seconds = timed(lambda: nl.discover(series))  # noqa: B023
        cut = found.wiring.links().toarray() & ~np.eye(10, dtype=bool)
        signs = np.sign(found.wiring.weights * A)[cut & (A != 0)]
        false = np.sum(cut & (A == 0))
        row(make.__name__, found.wiring.auroc(A), cut.sum(), false, f"{np.sum(signs > 0)} of {len(signs)}", seconds)


def animals():
    """A law from one half of the record is simulated from the other half's starts."""
    columns = "Law", "Explained", "Kolmogorov distance", "Between halves", "Autocorrelation off by", "Between halves"
    header("Real records, held out", "Record", *columns, "Seconds")
    for name, lags in (("fish/polarisation", 100), ("cells/migration", 30)):
        data = np.load(DATA / f"{name}.npz")
        x, dt = data["X"].reshape(*data["X"].shape[:2], 1, -1), float(data["dt"])
        halves = np.array_split(x, 2, 0 if len(x) > 1 else 1)
        found, seconds = timed(lambda: nl.discover(nl.Series(list(halves[0]), dt)))  # noqa: B023
        simulated = []
        for seed, run in enumerate(halves[1]):
            seen = run[np.isfinite(run).all((1, 2))]
            future = found.forecast(nl.Series(seen[:5], dt), len(run) - 1, 1, seed=seed).runs[0][..., : run.shape[2]]
            simulated.append(np.where(np.isnan(run), np.nan, future))
        others = np.array(simulated), halves[0]
        distances = [
            ks_2samp(other[..., 0].ravel(), halves[1][..., 0].ravel(), nan_policy="omit")[0] for other in others
        ]
        gaps = [np.abs(autocorrelation(other, lags) - autocorrelation(halves[1], lags)).max() for other in others]
        row(name, "; ".join(str(found.law).splitlines()), found.explained, *distances, *gaps, seconds)


def autocorrelation(x, lags):
    x = x - np.nanmean(x, (0, 1))
    return np.array([np.nanmean(x[:, lag:] * x[:, :-lag]) for lag in range(1, lags)]) / np.nanmean(x**2)
