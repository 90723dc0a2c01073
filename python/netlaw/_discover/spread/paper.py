"""LaGNA's equation for tau, in which only the seeds' direct neighbours receive anything.

    y_i(t) = T(t) [b0_i x0_i + sum over kinds k of bk_i sum_j g_k(w_ij) x0_j]

g is a sigmoid of a link's weight, and exp(D) of the nearness D = 1 / ln(distance^2) where that is
at least 0.11. T is free at each time. With coefficients by region the model is a table of rank one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from netlaw._discover.spread.study import DISTANCE, Study

_LEAST_NEARNESS = 0.11


@dataclass(frozen=True)
class Table:
    """A fit of the equation."""

    kinds: tuple[str, ...]  # "seed", then the kinds of link
    reach: np.ndarray  # (kind, target, source): g of each link
    coefficients: np.ndarray  # (kind, region)
    course: np.ndarray  # T

    def values(self, seeds: np.ndarray) -> np.ndarray:
        """(time, region)"""
        return np.outer(self.course, (self.coefficients * (self.reach @ seeds)).sum(0))


def link_weights(study: Study) -> dict[str, np.ndarray]:
    weights = {"seed": np.eye(len(study.seeds)), **study.links}
    if study.distances is not None:
        nearness = np.where(study.distances > 1, 0.5 / np.log(np.maximum(study.distances, 1.001)), 0)
        weights[DISTANCE] = nearness * (nearness >= _LEAST_NEARNESS)
    return weights


def published_reach(study: Study) -> np.ndarray:
    functions = {"seed": np.sign, DISTANCE: np.exp}
    return np.array([(w > 0) * functions.get(kind, expit)(w) for kind, w in link_weights(study).items()])


def fit_table(study: Study, reach: np.ndarray, shared: bool) -> Table:
    """Least squares, for T and the coefficients in turn. A region's own are the least that fit it."""
    x = reach @ study.seeds
    means = study.means
    known = np.isfinite(means)
    y = np.nan_to_num(means)
    course = study.times.copy()
    for _ in range(200):
        weights = course**2 @ known
        level = course @ y / np.maximum(weights, 1e-300)
        if shared:
            coefficients = np.linalg.lstsq((x * weights**0.5).T, level * weights**0.5)[0][:, None] * np.ones_like(x)
        else:
            coefficients = x * level / np.maximum((x**2).sum(0), 1e-300)
        level = (coefficients * x).sum(0)
        course, before = y @ level / np.maximum(known @ level**2, 1e-300), course
        if np.allclose(course, before, rtol=1e-9, atol=0):
            break
    return Table(tuple(link_weights(study)), reach, coefficients, course)
