"""Scores discover and reconstruct on default settings, a case on each core at a time.

    python bench/score.py [--full] [--seed N] [--only PATTERN] [GROUP ...]

The quick form takes each system with one sensor, and every fourth single ODE. The full one takes all.
"""

import argparse
import re
import signal
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import laws
import netlaw as nl
import numpy as np
import pandas
import wirings
from common import cached, header, problem, row, timed
from joblib import cpu_count
from netlaw._model.formula import rounded
from own_laws import BEYOND
from sklearn.metrics import average_precision_score
from yardstick import baselines, odes, problems, scores, wild

LAW_SENSORS = [*wild.LAW_SENSORS, "noiseless"]


def wild_law(system, sensor, seed, shown=False):
    case = wild.law_case((wild.SYSTEMS | BEYOND)[system], sensor, seed)
    series = nl.Series(list(case.x), case.truth.system.dt, list(case.truth.system.own))
    found, seconds = timed(lambda: nl.discover(series, case.truth.A, threads=1))
    error = case.error(found.law.drift(case.probes, found.network)) / case.bound
    verdicts = {
        "recovered": error <= 1,
        "explained": found.explained,
        "wrongly explained": error > 1.5 and found.explained,
    }
    law = {"law": "; ".join(map(rounded, found.law.drifts))} if shown else {}
    return {"error / bound": error, **verdicts, "network edited": found.wiring is not None, "seconds": seconds, **law}


def beyond_law(system, sensor, seed):
    return wild_law(system, sensor, seed, shown=True)


def ode(name, noise, seed):
    system = odes.systems()[name]
    series = nl.Series(list(odes.record(system, noise)), odes.DT, list(system["rates"]))
    found, seconds = timed(lambda: nl.discover(series, threads=1))
    rates = {v: str(f) for v, f in found.law.own.items()}
    recovered = rates.keys() == system["rates"].keys() and odes.recovered(system, rates, 0.05 if noise else 0.01)
    return {"recovered": recovered, "explained": found.explained, "seconds": seconds}


def papers_law(name, noise, seed):
    p = problem(name, seed)
    series = nl.Series(problems.with_sensor_noise(p.x, noise, seed), p.dt, p.variables)
    found, seconds = timed(lambda: nl.discover(series, p.layers, threads=1))
    error = laws.smape_of(p, "xy" if name == "hindmarsh_rose" else "xyz", found.law.own, found.law.coupling)
    return {"sMAPE": error, "recovered": error < laws.EXACT, "explained": found.explained, "seconds": seconds}


def wiring_scores(p):
    wiring, seconds = timed(lambda: nl.reconstruct(nl.Series(list(p.x), p.dt), threads=1))
    off = ~np.eye(len(p.A), dtype=bool)
    cut, true = wiring.links().toarray()[off], p.A[off] != 0
    found = {"model": wiring.settings.get("model"), "false links": np.sum(cut & ~true)}
    if true.any():
        found["false share"] = np.sum(cut & ~true) / max(cut.sum(), 1)
        found["links found"] = cut[true].mean()
        found["AUROC"] = scores.auroc(p.A, wiring.scores)
        found["average precision"] = wiring.average_precision(p.A)
        granger = (baselines.granger(p, lags)[off] for lags in (1, 2, 4, 8))
        found["Granger's at its best lag"] = max(average_precision_score(true, values) for values in granger)
    return found | {"seconds": seconds}


def wild_wiring(system, sensor, seed, linked=True):
    return wiring_scores(
        problems.WiringProblem(*cached(wild.wiring_case)(wild.SYSTEMS[system], sensor, seed, 30, linked))
    )


def wild_unlinked(system, sensor, seed):
    return wild_wiring(system, sensor, seed, linked=False)


def papers_wiring(title, _, seed):
    return wiring_scores(wirings.SIMULATED[title](seed) if title in wirings.SIMULATED else wirings.GIVEN[title]())


def groups(full):
    """By name, the function that scores a case, and the cases."""

    def crossed(systems, sensors, shift=0):
        if full:
            return list(product(systems, sensors))
        return [(system, list(sensors)[(k + shift) % len(sensors)]) for k, system in enumerate(systems)]

    titles = [*wirings.SIMULATED, *wirings.AT_HAND]
    return {
        "wild-laws": (wild_law, crossed(wild.SYSTEMS, LAW_SENSORS)),
        "beyond": (beyond_law, crossed(BEYOND, ["clean", "noiseless"])),
        "odes": (ode, crossed(list(odes.systems())[:: 1 if full else 4], [0, 0.01])),
        "papers-laws": (papers_law, crossed(["rossler_weighted", "lorenz", "hindmarsh_rose"][: 2 + full], [0, 0.1])),
        "wild-wirings": (wild_wiring, crossed(wild.SYSTEMS, wild.WIRING_SENSORS)),
        "wild-unlinked": (wild_unlinked, crossed(list(wild.SYSTEMS)[:: 1 if full else 3], wild.WIRING_SENSORS, 5)),
        "papers-wirings": (papers_wiring, crossed(titles[:: 1 if full else 4], [""])),
    }


def within(limit, function, *arguments):
    """The case's scores. One that fails or runs out of time is reported, and the others go on."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(limit)
    try:
        return function(*arguments)
    except KeyboardInterrupt:
        return {"failed": f"over {limit} s"}
    except (ValueError, ArithmeticError) as error:
        return {"failed": str(error)[:60]}
    finally:
        signal.alarm(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups(False)))
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the cases whose names match")
    parser.add_argument("--limit", type=int, help="seconds a case; 60, or 900 in the full form")
    options = parser.parse_args()
    limit = options.limit or (900 if options.full else 60)
    print(
        f"Seed {options.seed}; seconds on one core;",
        "the papers' graphs" if problems.DATA.is_dir() else "stand-in graphs",
    )
    with ProcessPoolExecutor(cpu_count(), get_context("spawn")) as pool:
        jobs = {}
        for group, (function, cases) in groups(options.full).items():
            for case in cases if group in (options.groups or [group]) else ():
                if re.search(options.only, name := " ".join(map(str, case))):
                    jobs.setdefault(group, {})[name] = pool.submit(within, limit, function, *case, options.seed)
        for group, futures in jobs.items():
            table = pandas.DataFrame.from_dict({name: job.result() for name, job in futures.items()}, "index")
            header(group, "Case", *table)
            for name, cells in table.iterrows():
                row(name, *cells.astype(object).fillna(""))
            row("all", *(summary(table[column].dropna(), len(table)) for column in table))


def summary(cells, cases):
    """A count of verdicts or failures, or a mean."""
    if isinstance(cells.iloc[0], str | bool | np.bool_):
        return f"{cells.astype(bool).sum()} of {cases}"
    return float(cells.mean())


if __name__ == "__main__":
    main()
