"""Chooses sources, each a group of columns, from a Gram matrix with the target last."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Groups:
    """Each source's effect given the chosen others."""

    chosen: list[int]
    estimates: np.ndarray  # (source, column)
    precisions: np.ndarray  # (source, column, column), for a residual variance of 1
    residual: float

    @property
    def gains(self) -> np.ndarray:
        """The residual square that each source removes."""
        return np.einsum("sa,sab,sb->s", self.estimates, self.precisions, self.estimates)


def given(gram: np.ndarray, width: int, chosen: Sequence[int]) -> Groups:
    index = np.arange(len(gram) - 1).reshape(-1, width)
    blocks = gram[index[:, :, None], index[:, None]]
    ridge = (1e-9 * np.einsum("saa->s", blocks)[:, None, None] / width + 1e-200) * np.eye(width)
    inside = index[list(chosen)].ravel()
    rows = gram[inside]
    inverse = np.linalg.inv(rows[:, inside] + np.diag(np.einsum("saa->sa", ridge[list(chosen)]).ravel()))
    fitted = inverse @ rows
    precisions = blocks + ridge - np.einsum("ksa,ksb->sab", rows[:, index], fitted[:, index])
    slopes = gram[-1] - fitted[:, -1] @ rows
    estimates = np.linalg.solve(precisions, slopes[index][..., None])[..., 0]
    if len(chosen):
        count = len(chosen)
        precisions[list(chosen)] = np.linalg.inv(np.einsum("sasb->sab", inverse.reshape(count, width, count, width)))
        estimates[list(chosen)] = fitted[:, -1].reshape(count, width)
    return Groups(list(chosen), estimates, precisions, max(float(slopes[-1]), 1e-14 * gram[-1, -1], 1e-300))


def effective_samples(groups: Groups, references: np.ndarray, samples: float) -> float:
    """How many independent samples the residual is worth.

    Smooth signals explain one another by chance. Most sources are no links, so the share that a
    typical one of the references explains measures that chance.
    """
    width = groups.estimates.shape[1]
    free = samples - width * len(groups.chosen)
    shares = groups.gains[[k for k in references if k not in groups.chosen]] / groups.residual
    if len(shares) < 4:
        return free
    typical = -np.log1p(-min(float(np.median(shares)), 0.999))
    # The median of a few is uncertain, and the benefit of the doubt goes to the plain count.
    return min(free, _median_chi2(width) / (typical + 1e-300) * (1 + 2 / np.sqrt(width * len(shares))))


def _median_chi2(width: int) -> float:
    return width * (1 - 2 / (9 * width)) ** 3


def select(
    gram: np.ndarray, width: int, start: Sequence[int], references: np.ndarray, samples: float, cost: float
) -> Groups:
    """Adds and removes sources while that gains `cost`, in twice the log-likelihood."""
    most, seen = int(samples / 2 // width), set()
    groups = given(gram, width, start[:most])
    while frozenset(groups.chosen) not in seen:
        seen.add(frozenset(groups.chosen))
        chosen, shares = groups.chosen, groups.gains / groups.residual
        if chosen:
            fewer = given(gram, width, [k for k in chosen if k != chosen[shares[chosen].argmin()]])
            if effective_samples(fewer, references, samples) * np.log(fewer.residual / groups.residual) < cost:
                groups = fewer
                continue
        shares[chosen] = 0
        if len(chosen) < most and shares.max(initial=0) > -np.expm1(
            -cost / effective_samples(groups, references, samples)
        ):
            groups = given(gram, width, [*chosen, int(shares.argmax())])
    return groups
