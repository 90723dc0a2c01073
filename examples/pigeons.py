"""Fits a law to homing pigeons, and scores it on the last 30% of each flight.

    python examples/pigeons.py DIR [--figure pigeons.png]

DIR holds the tracks of Nagy, Ákos, Biro and Vicsek (Nature 464, 890, 2010), as hf<flight>_<bird>.csv.gz.
The score is R^2 of the change in horizontal velocity over 1.2 s, relative to the flock's mean. It is
predicted from GPS fixes up to the start of those 1.2 s: no filled-in row is ever given to a model.
"""

import argparse
import json
from pathlib import Path

import netlaw as nl
import numpy as np

# The birds that stay together, and the first and last time (in centiseconds) at which all are airborne.
FLIGHTS = {
    "hf1": ("ACDFHKL", 1786460, 1886460),
    "hf2": ("ABDHIJL", 2054260, 2157280),
    "hf3": ("ABCDHIJ", 2061440, 2170600),
    "hf4": ("ABCDHIJL", 2024420, 2128680),
}
DT, HORIZON, FITTED = 0.2, 6, 0.7
PAPER = {
    "propulsion": ["speed**2", 1],
    "cohesion": ["(rho/2 - 1)**3/(rho/2 + 1)**6", 1],
    "alignment": ["exp(-rho/3)", 1],
}


def read_flight(folder, flight):
    """The fixes (time, bird, axis) in metres, with NaN where a row was filled in."""
    birds, first, last = FLIGHTS[flight]
    fixes = np.full(((last - first) // 20, len(birds), 2), np.nan)
    for k, bird in enumerate(birds):
        rows = np.loadtxt(folder / f"{flight}_{bird}.csv.gz", delimiter=",")
        rows = rows[(rows[:, 0] >= first) & (rows[:, 0] < last) & (rows[:, 10] == 1)]
        fixes[np.round((rows[:, 0] - first) / 20).astype(int), k] = rows[:, 1:3]
    return fixes


def tracks(fixes):
    """Splined over single missing rows. Longer drop-outs stay gaps."""
    times = DT * np.arange(len(fixes))
    seen = np.isfinite(fixes[..., 0]).T
    return nl.resample([(times[kept], fixes[kept, k]) for k, kept in enumerate(seen)], DT, longest_gap=2.5, span="all")


def relative(values):
    return values - values.mean(1, keepdims=True)


def true_changes(fixes):
    r = np.full(fixes.shape, np.nan)
    whole = tracks(fixes)
    first = np.isfinite(fixes[..., 0]).any(1).argmax()
    r[first : first + len(whole.runs[0])] = whole.runs[0]
    v = np.gradient(r, DT, axis=0)
    return relative(v[HORIZON:-1] - v[: -HORIZON - 1])


def predicted_changes(found, fixes):
    series = nl.Series(fixes, DT)
    return relative(found.predict(series, HORIZON) - found.predict(series, 0))[: -HORIZON - 1, :, 2:4]


def plain_regression(found, fixes, truth, split):
    """Least squares on sums of exponential kernels, at the same states from the past alone."""
    state = found.predict(nl.Series(fixes, DT), 0)[: len(truth), :, :4]
    apart = state[:, None] - state[:, :, None]
    rho = np.linalg.norm(apart[..., :2], axis=3, keepdims=True)
    sums = [relative((np.exp(-rho / length) * apart).sum(2)) for length in (3, 10, 30)]
    x = np.stack([part for both in sums for part in np.split(both, 2, 2)], -1)
    rows = np.flatnonzero(np.isfinite(x.sum(3) + truth).all((1, 2))[: split - HORIZON - 2])
    return x @ np.linalg.lstsq(x[rows].reshape(-1, x.shape[3]), truth[rows].ravel())[0]


def score(predicted, truth, split):
    """Over the held-out times at which no bird is in a drop-out. A model without a prediction predicts 0."""
    rows = split + np.flatnonzero(np.isfinite(truth[split:]).all((1, 2)))
    return round(float(1 - np.sum((truth - np.nan_to_num(predicted))[rows] ** 2) / np.sum(truth[rows] ** 2)), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--figure", type=Path, default="pigeons.png", help="hf4's kernels, and its law's flock")
    arguments = parser.parse_args()

    scores, laws = {}, {}
    for flight in ("hf4", "hf1", "hf2", "hf3"):
        fixes = read_flight(arguments.folder, flight)
        split, truth = int(FITTED * len(fixes)), true_changes(fixes)
        early = tracks(fixes[:split])
        found = laws[flight] = nl.discover_flock(early)
        print(f"== {flight}\n{found}\n", flush=True)
        models = {
            "the law": found,
            "without interactions": nl.discover_flock(early, terms={"cohesion": [], "alignment": []}),
            "the paper's kernels": nl.discover_flock(early, terms=PAPER, delay=0),
            "the paper's kernels, delayed": nl.discover_flock(early, terms=PAPER),
            "hf4's law, rescaled": found if flight == "hf4" else laws["hf4"].transfer(early),
        }
        predictions = {name: predicted_changes(model, fixes) for name, model in models.items()}
        predictions["plain regression"] = plain_regression(found, fixes, truth, split)
        for name, predicted in predictions.items():
            scores.setdefault(name, {})[flight] = score(predicted, truth, split)
        if flight == "hf4":
            found.plot().savefig(arguments.figure, dpi=100)

    print(f"{'Held-out R^2':<30}" + "".join(f"{name:>8}" for name in (*FLIGHTS, "mean")))
    for name, values in scores.items():
        numbers = [values[flight] for flight in FLIGHTS]
        print(f"{name:<30}" + "".join(f"{value:>8.3f}" for value in (*numbers, np.mean(numbers))))
    print(json.dumps(dict(sorted(scores["the law"].items()))))


if __name__ == "__main__":
    main()
