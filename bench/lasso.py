"""The cross-validated LASSO against scikit-learn and skglm, on the same folds and penalties.

A peer's tolerance is the loosest of a ladder at which its path meets netlaw's duality gap.
"""

import warnings

import netlaw as nl
import numpy as np
import skglm
from common import fastest, header, row
from sklearn.linear_model import LassoCV, lasso_path
from sklearn.model_selection import KFold

GAP = 1e-4


def worst_gap(x, y, penalties, coefficients):
    residuals = y - coefficients @ x.T
    shrink = np.minimum(1, len(y) * penalties / np.abs(residuals @ x).max(1))
    squares = (residuals**2).sum(1)
    primal = squares / 2 + len(y) * penalties * np.abs(coefficients).sum(1)
    return float((primal - shrink * (residuals @ y) + shrink**2 * squares / 2).max() / (y @ y))


def skglm_path(x, y, penalties, tolerance):
    model = skglm.Lasso(tol=tolerance, fit_intercept=False)
    return model.path(np.asfortranarray(x), y, penalties)[1].T


def cross_validated(path, x, y, penalties):
    ladder = 10.0 ** -np.arange(1, 16, 0.5)
    tolerance = next(t for t in ladder if worst_gap(x, y, penalties, path(x, y, penalties, t)) <= GAP)

    def call():
        for train, test in KFold(5).split(x):
            centre, level = x[train].mean(0), y[train].mean()
            coefficients = path(x[train] - centre, y[train] - level, penalties, tolerance)
            ((y[test] - level - coefficients @ (x[test] - centre).T) ** 2).mean(1)
        path(x, y, penalties, tolerance)

    return call


def contenders(n, p):
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    y = x[:, :10] @ rng.normal(0, 1, 10) + rng.standard_normal(n)
    x, y = x - x.mean(0), y - y.mean()
    ours = nl.kernels.lasso(x, y)
    penalties = ours.penalties
    assert worst_gap(x, y, penalties, ours.coefficients) <= GAP
    assert worst_gap(x, y, penalties, lasso_path(x, y, alphas=penalties, max_iter=10**5)[1].T) <= GAP

    def sklearn(precompute):
        return lambda: LassoCV(alphas=penalties, cv=5, precompute=precompute, max_iter=10**5).fit(x, y)

    return {
        "netlaw": lambda: nl.kernels.lasso(x, y),
        "default": sklearn("auto"),
        "Gram": sklearn(True),
        "no Gram": sklearn(False),
        "skglm": cross_validated(skglm_path, x, y, penalties),
    }


def main():
    warnings.simplefilter("ignore")
    peers = "scikit-learn", "with Gram", "without", "skglm"
    header(
        "LASSO, 5 folds and 100 penalties: seconds",
        "Size",
        "netlaw",
        *peers,
        "Fastest peer / netlaw",
        "scikit-learn / netlaw",
    )
    for n, p, rounds in ((5000, 80, 5), (500, 5000, 1), (200_000, 80, 1)):
        ours, *theirs = fastest(contenders(n, p), rounds).values()
        row(f"{n:,} x {p:,}", ours, *theirs, min(theirs) / ours, theirs[0] / ours)


if __name__ == "__main__":
    main()
