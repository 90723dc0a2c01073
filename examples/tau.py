"""Fits the spread of tau pathology in mice, and scores it on regions, mice and times that were held out.

    python examples/tau.py DIR [--figure tau.png]

DIR holds regions.csv, pathology.csv, connectome.csv, distance.csv and injected.csv, as published with
LaGNA (Gao, Barzel and Yan, 2024). The score is Pearson's r of log pathology, over the regions whose
mean is above 0.
"""

import argparse
import json
from pathlib import Path

import netlaw as nl
import numpy as np

TIMES = np.array([1, 3, 6, 9])
GROUPS = [4, 3, 8, 7, 6, 5, 6, 4]  # At each time, the non-transgenic mice and then the LRRK2 G2019S ones.
MONTHS, MUTANT = np.repeat(np.repeat(TIMES, 2), GROUPS), np.repeat([False, True] * 4, GROUPS)
FOLDS = 10


def read(folder):
    """The pathology (mouse, region), the connectome (origin, end) as given and mirrored, distances and seeds."""
    names = (folder / "regions.csv").read_text(encoding="utf-8-sig").strip().split(",")
    parts = ("pathology", "connectome", "distance", "injected")
    pathology, given, distances, seeds = (np.loadtxt(folder / f"{part}.csv", delimiter=",") for part in parts)
    # The far side's rows are copies of the injected side's. A brain's two sides are mirror images.
    opposite = np.array([names.index({"i": "c", "c": "i"}[name[0]] + name[1:]) for name in names])
    far = np.array([name[0] == "c" for name in names])
    return pathology, given, np.where(far[:, None], given[opposite][:, opposite], given), distances, seeds


def score(predicted, mice):
    mean = mice.mean(0)
    return np.corrcoef(np.log(predicted[mean > 0]), np.log(mean[mean > 0]))[0, 1]


def show(title, values):
    print(f"{title:<58}" + "".join(f"{value:>7.2f}" for value in values), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--figure", type=Path, default="tau.png")
    arguments = parser.parse_args()
    pathology, given, mirrored, distances, seeds = read(arguments.folder)

    def fit(mice, values=pathology, connectome=mirrored, resamples=0, **options):
        links = {"retrograde": connectome, "anterograde": connectome.T}
        return nl.discover_spread(values[mice], MONTHS[mice], seeds, links, distances, resamples=resamples, **options)

    show("The paper's equation: R^2 in sample at month", TIMES)
    paper = fit(~MUTANT, connectome=given, model="paper")
    show("  coefficients by region", paper.correlations**2)
    show("  the same, for the mutant", fit(MUTANT, connectome=given, model="paper").correlations ** 2)
    show("  its neural form", fit(~MUTANT, connectome=given, model="paper", method="neural").correlations ** 2)
    show("  shared coefficients", fit(~MUTANT, connectome=given, model="paper-shared").correlations ** 2)
    show("  500 random seedings, as in the paper (median)", np.nanmedian(paper.null(refit=False) ** 2, 0))
    show("  500 random seedings, refitted (median)", np.nanmedian(paper.null() ** 2, 0))

    wild, mutant = fit(~MUTANT, resamples=100), fit(MUTANT, resamples=100)
    print(f"\nNon-transgenic mice. {wild}\n\nMutant mice. {mutant}\n")
    wild.plot().savefig(arguments.figure, dpi=100)
    shares = [
        np.append(f.parameters["rate, retrograde"], f.draws["rate, retrograde"])
        / sum(np.append(f.parameters[name], f.draws[name]) for name in ("rate, retrograde", "rate, anterograde"))
        for f in (wild, mutant)
    ]
    for title, share in zip(("non-transgenic", "mutant", "difference"), (*shares, shares[1] - shares[0]), strict=True):
        low, high = np.quantile(share[1:], [0.025, 0.975])
        print(f"Retrograde share of transport, {title}: {share[0]:.2f} (95%: {low:.2f} to {high:.2f})")

    show("\nThe default model: Pearson r of the logs at month".ljust(59), TIMES)
    show("  in sample, transport alone", wild.correlations)
    null = wild.null(99)
    show("  99 random seedings, refitted (95th percentile)", np.nanquantile(null, 0.95, axis=0))
    by_time = [~MUTANT & (time == MONTHS) for time in TIMES]

    halves = np.arange(len(MONTHS)) % 2 == 0
    tables = [(fit(~MUTANT & half).predict(), ~half) for half in (halves, ~halves)]
    scores = [
        [score(row, pathology[mice & rest]) for row, mice in zip(table, by_time, strict=True)] for table, rest in tables
    ]
    show("  held-out mice (two halves)", np.mean(scores, 0))
    show(
        "  held-out times",
        [score(fit(~MUTANT & ~mice).predict(t)[0], pathology[mice]) for t, mice in zip(TIMES, by_time, strict=True)],
    )

    twins = np.unique(pathology.T, axis=0, return_inverse=True)[1].ravel()
    folds, predicted = (
        (np.random.default_rng(1).permutation(twins.max() + 1) % FOLDS)[twins],
        np.zeros((2, 4, len(twins))),
    )
    for fold in range(FOLDS):
        found = fit(~MUTANT, np.where(folds == fold, np.nan, pathology))
        predicted[..., folds == fold] = np.array([found.predict(vulnerability=False), found.predict()])[
            ..., folds == fold
        ]
    alone, whole = (
        [score(row, pathology[mice]) for row, mice in zip(table, by_time, strict=True)] for table in predicted
    )
    show("  held-out regions, transport alone", alone)
    show("  held-out regions", whole)
    print(json.dumps({str(time): round(float(r), 3) for time, r in zip(TIMES, whole, strict=True)}))


if __name__ == "__main__":
    main()
