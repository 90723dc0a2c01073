"""What a user gets without this project: the published method, or a few lines of NumPy."""

from itertools import combinations_with_replacement

import numpy as np
import sympy

from yardstick.problems import Array, Formulas, LawProblem, WiringProblem


def monomials(z: Array, degree: int) -> Array:
    powers = (c for d in range(degree + 1) for c in combinations_with_replacement(range(z.shape[1]), d))
    return np.stack([z[:, list(c)].prod(1) for c in powers], 1)


def _delayed(p: WiringProblem, k: int, delay: int) -> tuple[Array, Array]:
    x = (p.x - p.x.mean((0, 1))) / p.x.std((0, 1))
    first, (_, T, n) = (k - 1) * delay + 1, x.shape
    z = np.stack([x[:, first - j * delay : T - 1 - j * delay].reshape(-1, n) for j in range(k)], 2)
    y = x[:, first + 1 :] - (0 if p.dt is None else x[:, first - 1 : -2])
    return z, y.reshape(-1, n)


def nips(p: WiringProblem, k: int, delay: int, own: int, source: int = 1, targets: range | None = None) -> Array:
    """NIPS as published: one dense least-squares problem a node; the norm of each source's coefficients."""
    z, y = _delayed(p, k, delay)
    n = y.shape[1]
    scores = np.zeros((n, n))
    for i in targets or range(n):
        others, mine = np.delete(np.arange(n), i), monomials(z[:, i], own)
        theirs = (z[:, others, :1] ** np.arange(1, source + 1)).reshape(len(y), -1)
        c = np.linalg.lstsq(np.hstack([mine, theirs]), y[:, i], rcond=None)[0]
        scores[i, others] = np.linalg.norm(c[mine.shape[1] :].reshape(n - 1, -1), axis=1)
    return scores


def granger(p: WiringProblem, lags: int = 2) -> Array:
    """Conditional linear Granger causality: the Wald statistic of each source's lags."""
    z, y = _delayed(WiringProblem(p.x, None, p.A), lags, 1)
    n = y.shape[1]
    X, y = (z - z.mean(0)).reshape(len(y), -1), y - y.mean(0)
    H = np.linalg.inv(X.T @ X + 1e-9 * len(y) * np.eye(n * lags))
    c = H @ X.T @ y
    blocks = [slice(j * lags, (j + 1) * lags) for j in range(n)]
    wald = np.stack([(c[b] * np.linalg.solve(H[b, b], c[b])).sum(0) for b in blocks], 1)
    return wald / ((y - X @ c) ** 2).sum(0)[:, None]


def oracle(p: LawProblem) -> tuple[Formulas, dict[str, Formulas]]:
    """The statistical limit on a clean record: weighted least squares given the true terms and noise."""
    here, there = sympy.symbols(p.variables), sympy.symbols([f"{v}_j" for v in p.variables])
    s, own, coupling = p.x[:-1].transpose(2, 0, 1), {}, {layer: {} for layer in p.layers}

    def terms(text: str) -> list[sympy.Expr]:
        return [t for t in sympy.Add.make_args(sympy.expand_mul(sympy.sympify(text))) if t != 0]

    for c, v in enumerate(p.variables):
        columns = [(own, t, sympy.lambdify(here, t)(*s) + 0 * s[0]) for t in terms(p.own[v])]
        for layer, A in p.layers.items():
            i, j = np.nonzero(A)
            to_target = (i[:, None] == np.arange(len(A))) * A[i, j][:, None]
            for t in terms(p.coupling[layer].get(v, "0")):
                columns.append(
                    (coupling[layer], t, sympy.lambdify(here + there, t)(*s[..., i], *s[..., j]) @ to_target)
                )
        w = 1 / (sympy.lambdify(here, sympy.sympify(p.noise[v]))(*s) + 1e-9 + 0 * s[0]).ravel()
        X = np.stack([column.ravel() * w for *_, column in columns], 1)
        fit = np.linalg.lstsq(X, np.diff(p.x[..., c], axis=0).ravel() / p.dt * w, rcond=None)[0]
        for (part, t, _), factor in zip(columns, fit, strict=True):
            part[v] = part.get(v, 0) + factor * t
    return own, coupling
