"""reconstruct on real recordings whose wiring nobody knows."""

import netlaw as nl
import numpy as np
from common import header, row, timed
from scipy.stats import spearmanr
from yardstick.problems import DATA


def agreement(first, second):
    off = ~np.eye(len(first.scores), dtype=bool)
    return float(spearmanr(first.scores[off], second.scores[off])[0]), first.links().multiply(second.links()).nnz


def main():
    x = nl.read_series(DATA / "scn/scn1.csv.gz").runs[0]
    positions = np.loadtxt(DATA / "scn/scn1_positions.csv.gz", delimiter=",")
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    parts = {
        "without TTX": [x[:90], x[234:]],
        "without TTX, first half": [x[:90], x[234:285]],
        "without TTX, second half": [x[285:]],
        "under TTX": [x[90:234]],
    }
    header("Clock cells (Abel et al., 2016)", "Hours", "Links", "Their median length / that of all pairs", "Seconds")
    found = {}
    for title, runs in parts.items():
        found[title], seconds = timed(lambda runs=runs: nl.reconstruct(runs))
        links = found[title].links().toarray()
        row(
            title,
            links.sum(),
            float(np.median(distances[links]) / np.median(distances)) if links.any() else "",
            seconds,
        )
    header("Their agreement", "Between", "Rank correlation of scores", "Links in common")
    row("the halves", *agreement(found["without TTX, first half"], found["without TTX, second half"]))
    row("without and under TTX", *agreement(found["without TTX"], found["under TTX"]))

    x = np.load(DATA / "air_quality/pm25.npy")
    whole, seconds = timed(lambda: nl.reconstruct(x))
    halves = [nl.reconstruct(half) for half in np.array_split(x, 2)]
    header(
        "Air quality, 36 stations with gaps",
        "Links",
        "Common drive found",
        "Links in each half",
        "Rank correlation",
        "In common",
        "Seconds",
    )
    row(
        whole.links().nnz,
        whole.settings["common_drive"],
        [half.links().nnz for half in halves],
        *agreement(*halves),
        seconds,
    )
