"""The measurements and the anatomy of a spreading study, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlaw._model.network import as_network
from netlaw._runtime.checks import check_finite, real_array

MOST_REGIONS = 3000
DISTANCE = "distance"


@dataclass(frozen=True)
class Study:
    snapshots: np.ndarray  # (animal, region); NaN was not measured
    ages: np.ndarray  # (animal,): the time since seeding
    seeds: np.ndarray  # (region,)
    links: Mapping[str, np.ndarray]  # By kind, (target, source).
    distances: np.ndarray | None
    regions: tuple[str, ...] | None

    @property
    def times(self) -> np.ndarray:
        return np.unique(self.ages)

    @property
    def means(self) -> np.ndarray:
        """(time, region)"""
        member = self.ages == self.times[:, None]
        seen = np.isfinite(self.snapshots)
        counts = member.astype(float) @ seen
        return np.where(counts > 0, member @ np.where(seen, self.snapshots, 0) / np.maximum(counts, 1), np.nan)

    @property
    def logs(self) -> np.ndarray:
        """Of the means. A zero lies below detection, and is NaN."""
        means = self.means
        return np.log(np.where(means > 0, means, np.nan))

    @property
    def twins(self) -> np.ndarray:
        """A number for each region, shared by those that repeat one measurement."""
        return np.unique(np.nan_to_num(self.snapshots.T, nan=-1), axis=0, return_inverse=True)[1].ravel()


def correlations(predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Pearson's r for each row, over the entries that both have; NaN where one does not vary."""
    found = []
    for a, b in zip(predicted, measured, strict=True):
        a, b = (values[np.isfinite(a + b)] for values in (a, b))
        found.append(np.corrcoef(a, b)[0, 1] if len(a) > 2 and np.ptp(a) and np.ptp(b) else np.nan)
    return np.array(found)


def as_study(snapshots: Any, times: Any, seeds: Any, links: Any, distances: Any) -> Study:
    regions = tuple(map(str, snapshots.columns)) if hasattr(snapshots, "columns") else None
    values = real_array("snapshots", snapshots).astype(float)
    ages = real_array("times", times).astype(float)
    if values.ndim != 2 or ages.shape != values.shape[:1]:
        raise ValueError(
            f"snapshots must be (animal, region) and times (animal,), but their shapes are "
            f"{values.shape} and {ages.shape}"
        )
    if (size := values.shape[1]) > MOST_REGIONS:
        raise ValueError(f"there are {size:,} regions, and the limit is {MOST_REGIONS:,}")
    check_finite("snapshots", values, ("animal", "region"), gaps=True)
    check_finite("times", ages, ["animal"])
    if (values < 0).any() or not (ages > 0).all():
        raise ValueError("snapshots hold amounts, none negative, and times count from the seeding, all above 0")
    network = as_network(links, regions)
    regions = regions or network.nodes
    matrices = {name: matrix.toarray() for name, matrix in network.layers.items()}
    if distances is not None:
        if DISTANCE in matrices:
            raise ValueError(f"links has a kind named {DISTANCE!r}, which distances= adds; rename it")
        (matrices[DISTANCE],) = (matrix.toarray() for matrix in as_network(distances, regions).layers.values())
    for name, matrix in matrices.items():
        if matrix.shape != (size, size) or (matrix < 0).any() or not (matrix * (1 - np.eye(size))).any():
            raise ValueError(
                f"{name!r} has shape {matrix.shape}; for snapshots of shape {values.shape}, read as (animal, region), "
                f"it must be {(size, size)}, with some weights between regions and none negative"
            )
    apart = None if distances is None else matrices.pop(DISTANCE)
    study = Study(values, ages, _amounts(seeds, regions, size), matrices, apart, regions)
    if np.isfinite(study.logs).sum() < 20:
        raise ValueError(
            f"only {np.isfinite(study.logs).sum()} means of a region at a time are above 0; a fit needs 20"
        )
    return study


def _amounts(seeds: Any, regions: tuple[str, ...] | None, size: int) -> np.ndarray:
    if isinstance(seeds, list | tuple | set) and all(isinstance(name, str) for name in seeds):
        if unknown := sorted(set(seeds) - set(regions or ())):
            raise ValueError(f"the seeds {unknown} are not among the regions' names")
        seeds = [name in seeds for name in regions or ()]
    amounts = real_array("seeds", seeds).astype(float)
    if amounts.shape != (size,) or not (np.isfinite(amounts).all() and amounts.min() >= 0 < amounts.max()):
        raise ValueError(
            f"seeds must be the regions' names, or an amount for each of the {size} regions, some above 0; "
            f"their shape is {amounts.shape}"
        )
    return amounts
