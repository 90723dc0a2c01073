"""Laws with what nobody recorded: a hidden variable, or a delay of the links."""

import netlaw as nl
import numpy as np
import sympy
from common import header, row, seeds, timed
from yardstick import wild

OSCILLATORS = {
    "Duffing": wild.SYSTEMS["duffing"],
    "van der Pol": wild.System(
        {"x": "y", "y": "1.2*y - 1.2*x**2*y - x + I"}, "0.2*(x_j - x)", {"x": "0", "y": "0.5"}, (-2, 2), 0.06
    ),
    "FitzHugh-Nagumo": wild.System(
        {"x": "x - x**3/3 - y + 0.5 + I", "y": "0.08*(x + 0.7 - 0.8*y)"},
        "0.05*(x_j - x)",
        {"x": "0.1", "y": "0.02"},
        (-1.5, 1.5),
        0.25,
    ),
}
WILSON_COWAN = "-e + sigmoid(7*e - 6*h + 0.5*sum_j(e_j(t - tau)) - 1)", "-h + sigmoid(6*e - 3)"
HORIZON = 10  # Samples.


def true_law(system):
    own = {name: formula.replace("I", f"sum_j({system.coupling})") for name, formula in system.own.items()}
    return nl.Law(own, None, system.noise)


def first_variable(system, seed):
    """Through 5% noise: the record, one more for forecasts, that one's true course, and the network."""
    rng = np.random.default_rng(seed)
    truth = wild.draw(system, 20, rng)
    x = wild.run(truth, 12, 1000, rng)[..., :1]
    seen = wild.white(x, rng)
    return nl.Series(list(seen[:10]), system.dt), seen[10:], x[10:], truth.A


def forecast_error(found, seen, x, dt):
    errors = []
    for run, course in zip(seen, x, strict=True):
        for end in range(100, 1000, 50):
            futures = found.forecast(nl.Series(run[end - 100 : end], dt), HORIZON, 30, seed=0).runs
            errors.append(np.mean(futures, 0)[-1, :, 0] - course[end - 1 + HORIZON, :, 0])
    return float(np.sqrt(np.mean(np.square(errors))))


def worst_term(found, system):
    """The largest relative error of a coefficient, where the second variable is the rate of the first."""
    if system.own["x"] != "y" or len(found.law.variables) != 2:
        return ""
    name = found.law.variables[1]
    layers = found.law.coupling.values()
    mean = np.mean(abs(sum(found.network.layers.values())).data) if layers else 1
    drift = found.law.own[name] + sum(formulas.get(name, 0) for formulas in layers) * sympy.Symbol("linked") * mean
    true = sympy.sympify(system.own["y"].replace("I", f"linked*{system.coupling}").replace("y", name))
    terms, wanted = (sympy.expand(formula).as_coefficients_dict() for formula in (drift, true))
    return float(max(abs(terms[t] / wanted[t] - 1) for t in wanted)) if terms.keys() == wanted.keys() else "other terms"


def hidden(names=OSCILLATORS, withheld=(False, True)):
    columns = "Network", "Hidden", "Worst term", "Forecast / the true law's", "AUROC", "Explained", "Seconds"
    header("The first variable alone, through 5% noise", "System", *columns)
    for name, seed in ((name, seed) for name in names for seed in seeds(2)):
        system = OSCILLATORS[name]
        series, seen, x, A = first_variable(system, seed)
        least = forecast_error(nl.fit(true_law(system), series, A, sensor="white"), seen, x, system.dt)
        for is_withheld in withheld:
            found, seconds = timed(lambda: nl.discover(series, None if is_withheld else A))  # noqa: B023
            row(
                name,
                "found" if is_withheld else "given",
                len(found.law.variables) - 1,
                worst_term(found, system),
                forecast_error(found, seen, x, system.dt) / least,
                found.wiring.auroc(A) if is_withheld else "",
                found.explained,
                seconds,
            )


def needless(records=10):
    header("Systems of one variable, which need no hidden one", "Records", "With a hidden variable or a delay")
    wrong = 0
    for seed in seeds(records):
        system = wild.SYSTEMS[("contagion", "species", "mutualism", "rates")[seed % 4]]
        case = wild.law_case(system, list(wild.LAW_SENSORS)[seed % 5], seed)
        found = nl.discover(nl.Series(list(case.x), system.dt), case.truth.A)
        wrong += len(found.law.variables) > 1 or any(e.part == "delay" for e in found.estimates)
    row(len(seeds(records)), wrong)


def delayed(lags=(5, 12.5, 30)):
    header("Wilson-Cowan with one delay, in samples", "True", "Found", "Error", "Drift of e", "Explained", "Seconds")
    for lag, seed in zip(lags, seeds(len(lags)), strict=False):
        rng, dt = np.random.default_rng(seed), 0.1
        A = wild.draw(wild.SYSTEMS["rates"], 20, rng).A
        law = nl.Law(dict(zip("eh", WILSON_COWAN, strict=True)), None, {"e": 0.15, "h": 0.15}, {"tau": lag * dt})
        series = nl.simulate(law, abs(A), rng.random((20, 2)), dt / 10, 100_000, 10, seed=seed, scheme="heun")
        found, seconds = timed(lambda: nl.discover(series, abs(A)))  # noqa: B023
        delay = next(((e.value / dt, e.error / dt) for e in found.estimates if e.part == "delay"), ("", ""))
        row(lag, *delay, str(found.law).splitlines()[0], found.explained, seconds)
