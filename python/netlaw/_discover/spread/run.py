"""`discover` for a quantity that spreads, from a few snapshots."""

from dataclasses import replace
from typing import Any

import numpy as np

from netlaw._discover.spread.growth import Growth
from netlaw._discover.spread.paper import fit_table, published_reach
from netlaw._discover.spread.result import Spread
from netlaw._discover.spread.study import as_study
from netlaw._discover.spread.vulnerability import vulnerability
from netlaw._runtime.checks import one_of, whole_number
from netlaw._runtime.threads import progress, serial_blas, thread_count


def discover_spread(
    snapshots: Any,
    times: Any,
    seeds: Any,
    links: Any,
    distances: Any = None,
    *,
    model: str = "growth",
    method: str = "direct",
    resamples: int = 100,
    seed: int = 0,
    threads: int | None = None,
) -> Spread:
    """Fit how a quantity spreads from its seeds and grows, from animals that were each measured once.

    The default model minimises the squared error of the logs of each time's means.

    Args:
        snapshots: The amounts, (animal, region), as an array or a table with the regions' names.
            NaN was not measured, and is predicted.
        times: Each animal's time since seeding.
        seeds: The amount seeded in each region, or the seeded regions' names.
        links: A network, or a dict of them by kind. A[i, j] carries the quantity from j to i.
        distances: Between the regions, if it may also spread through space.
        model: "growth" has a few parameters and is integrated in time. "paper" is LaGNA's
            equation with coefficients by region, and "paper-shared" with one set for all.
        method: For the paper's models, "neural" trains a network for each kind's function of weight.
        resamples: For "growth", how often the animals of each time are resampled for the intervals.
        seed: For the resampling and the training.
        threads: For the training.

    Returns:
        The parameters with their intervals, and predictions for other times and regions.

    Reference:
        Gao, Barzel and Yan, Nat. Commun. 15, 6029 (2024), for the paper's models.

    >>> chain, seeds, months = np.eye(12, k=-1), np.eye(12)[0], [1, 2, 3]
    >>> snapshots = np.outer(months, 0.5 ** np.arange(12))
    >>> nl.discover_spread(snapshots, months, seeds, chain, resamples=0).predict([4]).shape
    (1, 12)
    """
    model = one_of("model", model, ("growth", "paper", "paper-shared"))
    seed = whole_number("seed", seed, 0)
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    resamples = whole_number("resamples", resamples, 0, 10**5)
    threads = thread_count(threads)
    if neural and model == "growth":
        raise ValueError("method='neural' goes with model='paper' or 'paper-shared'")
    study = as_study(snapshots, times, seeds, links, distances)
    if model != "growth":
        reach = published_reach(study)
        shared = model == "paper-shared"
        if neural:
            from netlaw._discover.spread.neural import trained_reach

            reach = trained_reach(study, shared, seed, threads)
        return Spread(model, study, equation=fit_table(study, reach, shared))

    growth = Growth(study)
    rng = np.random.default_rng(seed)
    draws = []
    groups = [np.flatnonzero(study.ages == time) for time in study.times]
    with serial_blas, progress("Resampling the animals") as report:
        parameters = growth.fit(study)
        factors, course = vulnerability(study, study.logs - growth.logs(parameters, study.seeds, study.times))
        # With one animal at every time, resampling would give intervals of no width.
        if max(map(len, groups)) > 1:
            for draw in range(resamples):
                # Drawing one animal fewer than there are makes the spread of a small group's mean unbiased.
                rows = np.concatenate([rng.choice(group, max(len(group) - 1, 1)) for group in groups])
                draws.append(
                    growth.fit(replace(study, snapshots=study.snapshots[rows], ages=study.ages[rows]), parameters)
                )
                report(draw / resamples)
    by_name = {name: np.array([draw[name] for draw in draws]) for name in parameters if draws}
    return Spread(model, study, parameters, by_name, factors, course)
