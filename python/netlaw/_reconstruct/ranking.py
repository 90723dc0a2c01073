"""Turns each pair's test into the odds of a link, with a prior that is learned from all pairs.

Links of one network tend to act alike: with one time course, mostly one sign, and from a few hubs.
"""

import numpy as np
from scipy.special import chdtri, expit, log_ndtr, logsumexp

from netlaw._reconstruct.calibration import null_scale
from netlaw._runtime.threads import parallel_map

_SIZES = np.array([1.5, 4.0, 15.0, 100.0])  # Of a link's effect, in standard errors.
_ALONG = 0.8
_FITTED = 200_000
_CACHED = 20_000  # Pairs that are worked on at once.
_HUB_PRIOR = 2.0  # Links' worth of belief that a source is like the others.


def leading_direction(vectors: np.ndarray) -> np.ndarray:
    """The direction that the strongest pairs' vectors share."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    bounded = vectors * np.minimum(1, 8 / (lengths + 1e-30))
    strong = bounded[lengths[:, 0] >= np.quantile(lengths, 0.9)]
    return np.linalg.eigh(strong.T @ strong)[1][:, -1]


def log_factors(vectors: np.ndarray, threads: int = 1) -> tuple[np.ndarray, float]:
    """Each pair's log Bayes factor for a link, and the share of pairs that are linked."""
    direction = leading_direction(vectors)
    width = vectors.shape[1]
    shrink = _SIZES**2 / (1 + _SIZES**2)
    cost = np.log1p(_SIZES**2)

    def by_kind(part: np.ndarray) -> np.ndarray:
        """(pair, kind of link): along the direction, against it, or in any; in each size."""
        along = (part @ direction)[:, None].astype(float)
        square = (part.astype(float) ** 2).sum(1, keepdims=True)
        sided = [
            (along**2 * shrink - cost) / 2 + np.log(2) + log_ndtr(sign * along * np.sqrt(shrink)) for sign in (1, -1)
        ]
        return np.hstack([*sided, (square * shrink - width * cost) / 2])

    shares = mixture_shares(by_kind(vectors[:: len(vectors) // _FITTED + 1]))
    kinds = np.log(shares[1:] / shares[1:].sum())
    parts = np.array_split(vectors, len(vectors) // _CACHED + 1)
    factors = parallel_map(lambda part: logsumexp(by_kind(part) + kinds, 1), parts, threads)
    return np.concatenate(list(factors)), float(1 - shares[0])


def mixture_shares(factors: np.ndarray) -> np.ndarray:
    """The shares of no link and of each kind, by EM, from log Bayes factors (pair, kind of link)."""
    logs = np.pad(factors[:: len(factors) // _FITTED + 1], ((0, 0), (1, 0)))
    likelihoods = np.exp(logs - logs.max(1, keepdims=True))
    shares = np.append(0.9, np.full(factors.shape[1], 0.1 / factors.shape[1]))
    for _ in range(60):
        shares = shares * (1 / (likelihoods @ shares) @ likelihoods) + 0.2
        shares /= shares.sum()
    return shares


def log_odds(factors: np.ndarray, sources: np.ndarray, share: float) -> np.ndarray:
    """With each source's own prior: the share of its other pairs that seem linked."""
    share = float(np.clip(share, 1e-4, 0.5))
    pairs = np.bincount(sources)[sources]
    prior = np.full(len(factors), share)
    for _ in range(5):
        chances = expit(factors + np.log(prior / (1 - prior)))
        prior = (np.bincount(sources, chances)[sources] - chances + _HUB_PRIOR) / (pairs - 1 + _HUB_PRIOR / share)
    return factors + np.log(prior / (1 - prior))


def sharpened(vectors: np.ndarray, neg_log_p: np.ndarray) -> np.ndarray:
    """Weighted Bonferroni tests, most of whose level goes to the time course and the sign that clear links have.

    Each vector is first cut to the length that its p-value allows.
    """
    width = vectors.shape[1]
    lengths = np.linalg.norm(vectors, axis=1) + 1e-30
    allowed = np.sqrt(chdtri(width, np.exp(-np.minimum(neg_log_p, 600))))
    along = vectors @ leading_direction(vectors) * np.minimum(1, allowed / lengths)
    clear = along[neg_log_p > np.log(len(along))]
    rising = np.clip((np.sum(clear > 0) + 2) / (len(clear) + 4), 0.1, 0.9)
    directed = -log_ndtr(-np.abs(along) / null_scale(along)) + np.log(np.where(along > 0, rising, 1 - rising))
    if width > 1:
        directed = np.maximum(directed + np.log(_ALONG), neg_log_p + np.log(1 - _ALONG))
    return np.maximum(directed, 0)
