"""Laws that no library holds: both methods beside PySINDy, SFI and Operon, on clean records of wild.py.

The peers get each node's variables, and the sums of its sources' first variable and of its differences from them.
"""

import netlaw as nl
import numpy as np
from common import header, row, seeds, timed
from rivals import pastis
from yardstick import wild

OPERON_ROWS, OPERON_SECONDS = 40_000, 15


def features(x, A):
    total = x[..., 0] @ A.T
    return np.concatenate([x, total[..., None], (total - x[..., 0] * A.sum(1))[..., None]], -1)


def steps(case):
    table = features(case.x[:, :-1], case.truth.A)
    rates = np.diff(case.x, axis=1) / case.truth.system.dt
    return table.reshape(-1, table.shape[-1]), rates.reshape(-1, rates.shape[-1])


def at_probes(case, predict):
    table = features(case.probes, case.truth.A)
    return np.reshape(predict(table.reshape(-1, table.shape[-1])), case.probes.shape)


def ours(case, method):
    series = nl.Series(list(case.x), case.truth.system.dt, list(case.truth.system.own))
    found = nl.discover(series, case.truth.A, method)
    return found.law.drift(case.probes, found.network)


def sindy(case):
    """Cubic terms, at the threshold that is best for the truth, which flatters it."""
    import pysindy

    table, rates = steps(case)
    library = pysindy.PolynomialLibrary(3).fit(table)
    fits = [
        pysindy.STLSQ(threshold).fit(np.asarray(library.transform(table)), rates)
        for threshold in (0.003, 0.01, 0.03, 0.1)
    ]
    drifts = [at_probes(case, lambda rows, fit=fit: np.asarray(library.transform(rows)) @ fit.coef_.T) for fit in fits]
    return min(drifts, key=case.error)


def sfi(case):
    """Cubic terms of the variables and linear ones of the sums, pruned by PASTIS."""
    from sklearn.preprocessing import PolynomialFeatures

    def columns(x):
        table = features(x, case.truth.A)
        flat = table.reshape(-1, table.shape[-1])
        own, sums = PolynomialFeatures(3).fit_transform(flat[:, :-2]), flat[:, -2:]
        return np.hstack([own, sums, sums * flat[:, :1], sums[:, :1] ** 2]).reshape(*table.shape[:-1], -1)

    dimension = case.x.shape[-1]
    x, terms = (np.concatenate(list(part), 1) for part in (case.x, columns(case.x)))
    coefficients = pastis(x, case.truth.system.dt, terms)
    # Whichever way its coefficients are laid out.
    layouts = coefficients.reshape(-1, dimension), coefficients.reshape(dimension, -1).T
    return min((columns(case.probes) @ layout for layout in layouts), key=case.error)


def operon(case):
    from pyoperon.sklearn import SymbolicRegressor

    table, rates = steps(case)
    rows = np.random.default_rng(0).permutation(len(table))[:OPERON_ROWS]
    settings = {
        "allowed_symbols": "add,sub,mul,div,exp,tanh,constant,variable",
        "max_length": 25,
        "optimizer_iterations": 3,
    }
    fits = [
        SymbolicRegressor(**settings, population_size=300, max_time=OPERON_SECONDS, n_threads=2, random_state=0).fit(
            table[rows], rate[rows]
        )
        for rate in rates.T
    ]
    return at_probes(case, lambda rows: np.column_stack([fit.predict(rows) for fit in fits]))


METHODS = {
    "direct": lambda case: ours(case, "direct"),
    "neural": lambda case: ours(case, "neural"),
    "PySINDy": sindy,
    "SFI": sfi,
    "Operon": operon,
}


def main():
    header("Laws beyond the library: the drift's error over the bound, and seconds", "System", *METHODS)
    for name, seed in ((name, seed) for name in ("holling", "mutualism", "rates") for seed in seeds(1)):
        case, cells = wild.law_case(wild.SYSTEMS[name], "clean", seed), []
        for method in METHODS.values():
            drift, seconds = timed(lambda: method(case))  # noqa: B023
            cells.append(f"{case.error(drift) / case.bound:.2f} in {seconds:.1f} s")
        row(name, *cells)
