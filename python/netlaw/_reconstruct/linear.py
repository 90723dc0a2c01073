"""The plain linear model: a vector autoregression, and what its innovations share within a sample."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import chi2, norm, rankdata

from netlaw._infer.grams import inverse_scaled, solve_scaled
from netlaw._infer.record import Record
from netlaw._reconstruct.calibration import inflation, neg_log_chi2, null_scale
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.ranking import log_factors, log_odds, sharpened
from netlaw._reconstruct.windows import delayed
from netlaw._reconstruct.witness import PARTS, Witness
from netlaw._runtime.log import log

MOST_NODES = 500
_MOST_LAGS = 6
_MOST_COLUMNS = 1200
_MOST_ROWS = 40_000
_FAST_SHARE = 0.1  # The least correlation of innovations that counts as moving together.
_MIXED = 0.15  # A typical node's largest correlation of innovations, beyond chance, if channels are mixed.
_WIDESPREAD = 0.15  # A factor spreads over more nodes than the inverse of this.
_CHANCE_EVIDENCE = 8.0  # In -log p, beyond the correction for all pairs.
_MOST_FACTORS = 4
_SURE = 1e-3
CLEAR_LEAD = 3.0  # A z-score.
_STAND_IN = 0.2  # The share of a node's strongest association that its errors can lend to another.


@dataclass(frozen=True)
class Autoregression:
    """Of one variable a node. Rows are weighted so that no stretch of large innovations dominates.

    Args:
        windows: (1 + lag, node, row): the sample to predict, then those before it, less the nuisances.
        fitted: (node, row): the samples that follow the law.
    """

    windows: np.ndarray
    fitted: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, record: Record, nuisances: Nuisances) -> Autoregression:
        size, length = record.states.shape[1:]
        lags = int(np.clip(min(record.typical_run // 8, length // (5 * size), _MOST_COLUMNS // size), 1, _MOST_LAGS))
        rows = delayed(record, record.held[0, 0], [-1, lags - 1])[1]
        kept = np.arange(len(rows)) // 500 % math.ceil(max(len(rows), 1) / _MOST_ROWS) == 0
        windows = np.empty((lags + 1, size, kept.sum()))
        rows = rows[kept]
        for node in range(size):
            windows[:, node] = delayed(record, record.held[0, node], [-1, *range(lags)])[0][:, kept]
            known = np.vstack([np.ones(len(rows)), nuisances.columns(node, rows)])
            windows[:, node] -= solve_scaled(known @ known.T, known @ windows[:, node].T).T @ known
        fitted = np.isfinite(record.states[0][:, rows + 1]) & record.free[:, rows + 1]
        return cls(windows, fitted, rows)

    @cached_property
    def own_innovations(self) -> np.ndarray:
        """(node, row): what each node's own past misses, at unit variance."""
        y = self.windows[0] * self.fitted
        past = self.windows[1:].swapaxes(0, 1) * self.fitted[:, None]
        left = y - (y[:, None] @ past.mT @ np.linalg.pinv(past @ past.mT, hermitian=True) @ past)[:, 0]
        return left / (left.std(1, keepdims=True) + 1e-300)

    @cached_property
    def roots(self) -> np.ndarray:
        """Of the rows' weights: the inverse of the innovations' mean square, as far as earlier ones foretell it."""
        sizes = np.mean(self.own_innovations**2, 0)
        recent = np.convolve(sizes, np.append(0, np.ones(8) / 8))[: len(sizes)]
        share = np.clip(2 * np.nan_to_num(np.corrcoef(rankdata(sizes), rankdata(recent))[0, 1]), 0, 0.85)
        return 1 / np.sqrt(1 - share + share * recent)

    @property
    def is_full(self) -> bool:
        """Whether there are samples enough to fit all sources at once."""
        return self.fitted.shape[1] > 2.5 * len(self.fitted)

    @cached_property
    def order(self) -> int:
        """By Akaike's criterion, with the cost of only as many sources as a node usually has."""
        size, count = self.fitted.shape
        criteria = []
        for lags in range(1, len(self.windows)):
            left = self._regression(lags, np.ones(count, bool))[2]
            unbiased = np.sum(left**2, 1) / max(count - lags * size, 1)
            criteria.append(count * np.log(unbiased + 1e-300).mean() + 2 * lags * min(size, 4))
        return int(np.argmin(criteria)) + 1

    @cached_property
    def _gram(self) -> np.ndarray:
        columns = (self.windows[1:] * self.roots).reshape(-1, len(self.roots))
        return columns @ columns.T

    def _regression(self, lags: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients (target, lag * source) from these rows, the Gram matrix's inverse, and all residuals."""
        columns = (self.windows[1 : 1 + lags] * self.roots).reshape(-1, len(self.roots))
        y = self.windows[0] * self.roots
        gram = self._gram[: len(columns), : len(columns)] - columns[:, ~rows] @ columns[:, ~rows].T
        inverse = inverse_scaled(gram)
        coefficients = (y * rows) @ columns.T @ inverse
        for node in np.flatnonzero((rows & ~self.fitted).mean(1) > 0.01):
            own = columns[:, rows & self.fitted[node]]
            coefficients[node] = solve_scaled(own @ own.T, own @ y[node, rows & self.fitted[node]])
        return coefficients, inverse, (y - coefficients @ columns) * self.fitted

    def held_out_residuals(self, training: np.ndarray) -> np.ndarray:
        """(node, time), from a fit on the training times; NaN at those."""
        rows = training[self.rows]
        residuals = np.full((len(self.fitted), len(training)), np.nan)
        left = np.where(self.fitted, self._regression(self.order, rows)[2] / self.roots, np.nan)
        residuals[:, self.rows[~rows]] = left[:, ~rows]
        return residuals

    @cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._regression(self.order, np.ones(len(self.roots), bool))

    @cached_property
    def _lagged(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's whitened effects by lag, its summed effect with that error, and the lag of the largest effect."""
        size = len(self.fitted)
        lags = self.order
        coefficients, inverse, left = self._fit
        coefficients, left = _beside_factors(coefficients, left)
        effects = coefficients.reshape(size, lags, size)
        blocks = np.einsum("ajbj->jab", inverse.reshape(lags, size, lags, size))
        counts = self.fitted.sum(1, keepdims=True)
        variances = (
            np.sum(left**2, 1, keepdims=True)
            / np.maximum(counts - lags * size, 1)
            * len(self.roots)
            / np.maximum(counts, 1)
        )
        # Where a source's surprises go with large residuals, as rare counts do, its effect is that much less sure.
        surprises = (self.own_innovations * self.roots) ** 2
        squares = left**2
        shared = sum(squares[:, k:] @ surprises[:, :-k].T for k in range(1, lags + 1)) / lags
        expected = np.outer(squares.mean(1), surprises.sum(1)) + 1e-300
        variances = variances * np.maximum(shared / expected, 1) + 1e-300
        values, axes = np.linalg.eigh(blocks)
        whitening = axes / np.sqrt(np.where(values > 0, values, np.inf))[:, None] @ axes.mT
        vectors = np.einsum("jab,ibj->ija", whitening, effects) / np.sqrt(variances)[..., None]
        sizes = effects**2 / (np.einsum("jaa->aj", blocks) + 1e-300)
        return (
            vectors * self.is_full,
            effects.sum(1),
            np.sqrt(variances * np.abs(blocks.sum((1, 2)))),
            sizes.argmax(1) + 1.0,
        )

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.sum(self._lagged[0] ** 2, 2)

    @cached_property
    def partial(self) -> np.ndarray:
        """The z-scores of the innovations' partial correlations within a sample. A short record adds its states'."""
        size, count = self.fitted.shape
        parts = [self.own_innovations * self.roots]
        if count < 10 * size:
            parts.append(self.windows[0] * self.roots)
        correlations = np.mean([_correlations(part) for part in parts], 0)
        precision = np.linalg.inv(correlations + (size / count + 1e-9) * np.eye(size))
        scales = np.sqrt(np.diagonal(precision))
        return -precision / np.outer(scales, scales) * np.sqrt(count) * (1 - np.eye(size))

    @cached_property
    def leads(self) -> np.ndarray:
        """The z-scores by which sources' innovations lead targets'. Mixing of channels leaves them at zero."""
        u = self.own_innovations * self.roots
        lagged = np.sum([u[:, k:] @ u[:, :-k].T for k in (1, 2)], 0)
        variance = np.sum([u[:, k:] ** 2 @ u[:, :-k].T ** 2 for k in (1, 2)], 0)
        return (lagged - lagged.T) / np.sqrt(variance + variance.T + 1e-300) * np.sign(self.partial)

    @property
    def together(self) -> tuple[np.ndarray, np.ndarray]:
        """The correlations of the nodes' own innovations, with large ones tamed, and those innovations' sizes."""
        tamed = self.own_innovations / np.sqrt(1 + np.mean(self.own_innovations**2, 0))
        return _correlations(tamed), np.mean(self.windows[0] * self.own_innovations, 1)

    @cached_property
    def strongest(self) -> np.ndarray:
        """(node, node): as many pairs as there are nodes, that move together most."""
        within = np.abs(self.partial)
        return within >= np.sort(within[self._others])[-min(2 * len(within), self._others.sum())]

    @property
    def typical_lead(self) -> float:
        return float(np.median(np.abs(self.leads[self.strongest])))

    @cached_property
    def maybe_mixed(self) -> np.ndarray:
        """The links whose ends move together markedly, more than over any lag, and with no sign of a direction."""
        count = len(self.roots)
        left = _beside_factors(self._fit[0], self._fit[2])[1] if self.is_full else self.own_innovations
        squares = _correlations(left) ** 2  # What most nodes share is a drive, and no mixing.
        # Mixing is the instrument's doing, so it shows at most nodes.
        closest = np.median(np.sqrt(np.max(squares * self._others, 1))) - np.sqrt(2 * np.log(len(squares)) / count)
        least = max(_FAST_SHARE**2 * count, chi2.isf(_SURE, 1))
        lagged = np.maximum(self._squares, self._squares.T)
        is_together = np.maximum(count * squares, self.partial**2) > np.maximum(least, lagged)
        sizes = np.sqrt(self._squares / inflation(self._squares[self._others], self.order))
        return is_together & (closest > _MIXED) & (self.leads < CLEAR_LEAD) & (sizes - sizes.T < CLEAR_LEAD)

    def has_fast_links(self, neg_log_p: np.ndarray | None = None) -> bool:
        """Whether the pairs that move together are the links: they have leads, or no other pairs show lags.

        That is by its own tests at lags, and by any of another model.
        """
        if not self._is_fast:
            return False
        return self.typical_lead > CLEAR_LEAD or all(map(self.agreement, [None, neg_log_p]))

    def agreement(self, neg_log_p: np.ndarray | None = None) -> float:
        """The share of the evidence at lags that lies in the pairs that move together; 0 if far more lies elsewhere."""
        neg_log_p = neg_log_chi2(self._squares, self.order) if neg_log_p is None else neg_log_p
        beyond = np.maximum(neg_log_p - 2 * np.log(len(self.fitted)), 0) * self._others
        # Crosstalk between nodes of different pace shows at lags too, but with either sign.
        is_together = (self.strongest | (self._within > CLEAR_LEAD)) & (self._lagged[1] * self.partial > 0)
        inside = float(beyond[is_together].sum())
        outside = float(beyond[~is_together].sum())
        log.info("at lags, the pairs that move together have an evidence of %.1f, and the others %.1f", inside, outside)
        if not outside < inside / 2 + _CHANCE_EVIDENCE:
            return 0.0
        return (inside + 1e-9) / (inside + outside + _CHANCE_EVIDENCE)

    def on_shocks(self) -> Autoregression:
        """The moving-average form, in which sources act through their innovations (Hannan and Rissanen, 1982)."""
        shocks = np.pad(self._fit[2] / self.roots, [(0, 0), (len(self.windows), 0)])
        past = [shocks[:, len(self.windows) - lag : -lag] for lag in range(1, len(self.windows))]
        return replace(self, windows=np.array([self.windows[0], *past]))

    @property
    def _is_fast(self) -> bool:
        """Whether the strongest pairs' evidence lies mostly within a sample."""
        strongest = len(self.fitted)
        within = np.sort(self.partial[self._others] ** 2)[-2 * strongest :]
        lagged = np.sort(self._squares[self._others])[-strongest:]
        chance = chi2.isf(1 / max(strongest, 4), self.order), chi2.isf(1 / max(strongest, 4), 1)
        stand_out = np.sort(self._within[self._others] ** 2)[-2 * strongest :].mean() > chance[1] + 1
        return bool(stand_out and within.mean() - chance[1] > (lagged.mean() - chance[0]) / 2)

    @cached_property
    def _within(self) -> np.ndarray:
        """The size of `partial`, where a typical pair has none. A shared factor leaves some in all pairs."""
        return np.abs(self.partial) / null_scale(self.partial[np.triu_indices(len(self.partial), 1)])

    @property
    def _others(self) -> np.ndarray:
        return ~np.eye(len(self.fitted), dtype=bool)

    def lagged_witness(self, beyond_errors: bool = False) -> Witness:
        """With `beyond_errors`, a link must gain more than the errors of its target's strongest source could lend."""
        vectors, weights, errors, delays = self._lagged
        others = self._others
        scale = inflation(self._squares[others], self.order)
        vectors = vectors[others] / np.sqrt(scale)
        odds, neg_log_p = np.zeros((2, *weights.shape))
        sizes = np.sqrt(self._squares / scale)
        beyond = np.maximum(sizes - beyond_errors * _STAND_IN * np.max(sizes * others, 1, keepdims=True), 0)
        neg_log_p[others] = sharpened(vectors, neg_log_chi2(beyond[others] ** 2, self.order))
        factors, share = log_factors(vectors)
        odds[others] = log_odds(factors, np.nonzero(others)[1], share)
        signs = []
        for part in range(PARTS):
            rows = np.arange(len(self.roots)) * PARTS // len(self.roots) == part
            effects = self._regression(self.order, rows)[0].reshape(len(weights), self.order, -1)
            signs.append(effects.sum(1) * weights > 0)
        return Witness(odds, neg_log_p, weights, errors * np.sqrt(scale), delays, np.mean(signs, 0))

    def fast_witness(self) -> Witness:
        """A link needs both a partial association within a sample, and a lead of its source."""
        within = self._within
        # A target's partners are weighed against its strongest, as each stands in a little for the others' errors.
        strongest = np.minimum.outer(within.max(1), within.max(1))
        beyond = np.maximum(within - _STAND_IN * strongest, 0)
        # Two sources of one target look opposed once it is allowed for, and their plain correlation gives that away.
        beyond *= self.partial * self.together[0] > 0
        # The lead is tested only for a node's few partners.
        neg_log_p = np.minimum(-np.log(2) - norm.logsf(beyond), np.log(len(within) / 4) - norm.logsf(self.leads))
        # The leads of the strongest pairs show how far any lead is more than noise.
        reliability = max(0.0, 1 - 1.5 / np.mean(self.leads.flat[np.argsort(within, None)[-2 * len(within) :]] ** 2))
        odds = within * (2 + np.tanh(reliability * self.leads / 2)) - np.log(len(within)) - 4
        u = self.own_innovations * self.roots
        parts = np.array_split(u, PARTS, 1)
        sizes = np.mean(self.windows[0] * self.own_innovations, 1)
        precision = np.linalg.pinv(_correlations(u), hermitian=True)
        ratios = np.outer(sizes, 1 / (sizes + 1e-300))
        weights = -precision / (np.diagonal(precision)[:, None] + 1e-300) * ratios
        stability = np.mean([-np.linalg.pinv(_correlations(part), hermitian=True) * weights > 0 for part in parts], 0)
        errors = np.abs(weights) / (within + 1e-9)
        return Witness(
            odds, np.maximum(neg_log_p, 0) * self._others, weights, errors, np.zeros(weights.shape), stability
        )

    def undirected_pairs(self) -> np.ndarray:
        """The pairs whose partial association within a sample is beyond chance."""
        within = self._within
        return (within > norm.isf(0.05 / self._others.sum())) & (
            np.abs(self.partial) > _FAST_SHARE * np.sqrt(len(self.roots))
        )


def _beside_factors(coefficients: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both, less what hidden factors account for.

    Each source foretells a factor a little, which shows at all targets in proportion to their loadings. A link shows
    at one, and so stands out from a robust fit of the loadings.
    """
    size, count = residuals.shape
    scales = residuals.std(1, keepdims=True) + 1e-300
    values, axes = np.linalg.eigh(_correlations(residuals))
    is_factor = (values > 1.5 * (1 + np.sqrt(size / count)) ** 2 * np.median(values)) & (
        np.sum(axes**4, 0) < _WIDESPREAD
    )
    loadings = axes[:, is_factor][:, ::-1][:, : min(size // 6, _MOST_FACTORS)]
    if not loadings.size:
        return coefficients, residuals
    # The sources whose own noise is least reveal a factor best, so a target may be corrected for it through them.
    revealing = loadings * np.diagonal(np.linalg.pinv(_correlations(residuals), hermitian=True))[:, None]
    effects = _beside(loadings, coefficients / scales).reshape(-1, size) * scales.T
    effects = (_beside(revealing, effects.T) / scales).T.reshape(size, -1)
    # Each of the three fits takes up a degree of freedom of the nodes for each factor.
    left = residuals - scales * loadings @ (loadings.T @ (residuals / scales))
    return effects * scales, left * (size / (size - loadings.shape[1])) ** 1.5


def _beside(patterns: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Each column of effects, less its fit to the patterns by least absolute deviations."""
    left = effects
    weights = np.ones(effects.shape)
    for _ in range(15):
        grams = np.einsum("ia,ic,ib->cab", patterns, weights, patterns)
        left = effects - patterns @ np.linalg.solve(grams, (patterns.T @ (weights * effects)).T[..., None])[..., 0].T
        weights = 1 / np.maximum(np.abs(left), np.median(np.abs(left), 0) + 1e-150)
    return left


def _correlations(rows: np.ndarray) -> np.ndarray:
    unit = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
    return unit @ unit.T
