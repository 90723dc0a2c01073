"""One target's regression: its own dynamics, and the few sources that improve on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtrc

from netlaw._reconstruct.groups import Groups, effective_samples, given, select
from netlaw._reconstruct.own import OwnModel, own_model, sample_weights, solve_ridge
from netlaw._reconstruct.sources import Sources
from netlaw._work import parallel_map

_ALL_TRIED = 160  # Sources with at most this many columns between them are all candidates.
_CANDIDATES = 16
_REFERENCES = 12
_MOST_PASSES = 5
_BLOCKS = 60
_TRUSTED = 1e-3  # Up to this share of the target's variance, a residual may be misfit and not noise.
_MISFIT_SHARE, _LINK_SHARE = 0.015, 0.03  # Of that, and of the strongest link, what a false one may gain.
_DRIVE_SHARE = 0.01
_BATCH_BYTES = 1 << 28


@dataclass(frozen=True)
class Evidence:
    """What a target's fit says of its sources."""

    sources: np.ndarray
    vectors: np.ndarray  # (source, column): standard normal where there is no link
    surprises: np.ndarray  # -log p
    estimates: np.ndarray  # (source, column)
    precision: np.ndarray  # (column, column): that of a typical source's estimate


class Target:
    """The fit of one variable of one node. Only the `fitted` rows are used; the others are predicted."""

    def __init__(
        self, sources: Sources, node: int, variable: int, allowed: np.ndarray, training: np.ndarray | None = None
    ) -> None:
        self.sources, self.node, self.variable = sources, node, variable
        self.allowed = np.flatnonzero(allowed & (np.arange(len(allowed)) != node))
        own = sources.own(node)
        self.known = np.isfinite(own).all((0, 1))
        self.fitted = self.known if training is None else self.known & training[sources.rows]
        window = np.nan_to_num(own[:, 1:].reshape(-1, own.shape[2]))
        self.y = np.where(self.known, own[variable, 0] - own[variable, 1], 0)
        self.chosen: list[int] = []
        self.usable = self.fitted.sum() >= 4 * (len(window[:12]) + 2)
        if not self.usable:
            return
        pieces = max(1, min(sources.settings.pieces, self.fitted.sum() // (3 * min(len(window), 6) + 3)))
        self.model: OwnModel = own_model(window[:, self.fitted], len(own), pieces, sources.settings.knots)
        self._coordinates = self.model.coordinates(window)
        self._gates = self.model.gates(self._coordinates)
        self._common = sources.common(node)
        self.residuals = self._local_residuals()
        self._slopes: np.ndarray | None = None

    def _local_residuals(self) -> np.ndarray:
        """Of each local model fitted alone, which is cheap, and enough for the first weights."""
        z = self._coordinates[: len(self.model.local) + 1]
        products = (z[:, None] * np.vstack([z, self.y])).reshape(-1, len(self.y))
        residuals, weights = self.y, self.fitted.astype(float)
        for _ in range(2):
            grams = (self._gates @ (products * weights).T).reshape(-1, len(z), len(z) + 1)
            ridge = 1e-9 * grams[:, :1, :1].mean() * np.eye(len(z))
            residuals = self.y - (
                np.linalg.solve(grams[..., :-1] + ridge, grams[..., -1:])[..., 0].T @ self._gates * z
            ).sum(0)
            weights = sample_weights(residuals, self._gates, self.fitted)
        return residuals

    def start_from(self, chosen: Sequence[int]) -> None:
        """Takes sources that another fit chose, so that the weights are those of a model with them."""
        if self.usable and len(chosen):
            self.chosen = list(chosen)
            self.fit(np.sort(chosen), forced=True)

    def fit(self, candidates: np.ndarray, forced: bool = False) -> None:
        """Reweights, and chooses among the candidates; with `forced`, keeps the chosen."""
        self.weights = sample_weights(self.residuals, self._gates, self.fitted)
        self.candidates, width = candidates, self.sources.width
        self._own = self.model.width + len(self._common)
        rows = self._rows(candidates)
        gram, own = rows @ rows.T, self._own
        self._through_own = solve_ridge(gram[:own, :own], gram[:own, own:])
        self._gram = gram[own:, own:] - gram[own:, :own] @ self._through_own
        self._driven = 0.0
        if own > (split := self.model.width):
            undriven = gram[-1, -1] - gram[-1, :split] @ solve_ridge(gram[:split, :split], gram[:split, -1])
            self._driven = max(undriven - self._gram[-1, -1], 0)
        self._samples = max(self.fitted.sum() - own, 0.3 * self.fitted.sum())
        start = np.flatnonzero(np.isin(candidates, self.chosen)).tolist()
        self._references = np.flatnonzero(np.isin(candidates, self._sample()))
        if forced or not len(candidates):
            self.groups: Groups = given(self._gram, width, start)
        else:
            # Among a few sources many may be links, which hide each other until all are in.
            if len(candidates) == len(self.allowed) <= 32 and 3 * len(candidates) * width < self._samples and not start:
                start = list(range(len(candidates)))
            cost = chdtri(width, 0.1 / max(len(self.allowed), 10))
            self.groups = select(self._gram, width, start, self._references, self._samples, cost)
        self.chosen = candidates[self.groups.chosen].tolist()
        self.coupling = self.groups.estimates[self.groups.chosen]
        mix = np.zeros((len(candidates), width))
        mix[self.groups.chosen] = self.coupling
        self.coefficients = self._through_own @ np.append(-mix.ravel(), 1)
        self.residuals = self._left(self.coefficients, self.chosen)

    def _rows(self, candidates: np.ndarray) -> np.ndarray:
        """[own columns, common ones, the candidates', target], weighted."""
        root, split = np.sqrt(self.weights), self.model.width
        theirs = (
            self.sources.columns[candidates].reshape(-1, len(root)) if len(candidates) else np.empty((0, len(root)))
        )
        rows = np.empty((self._own + len(theirs) + 1, len(root)))
        self.model.columns(self._coordinates * root, self._gates, rows[:split])
        np.multiply(self._common, root, out=rows[split : self._own])
        np.multiply(theirs, root, out=rows[self._own : -1])
        rows[-1] = self.y * root
        return rows

    def _left(self, coefficients: np.ndarray, sources: Sequence[int]) -> np.ndarray:
        left = self.y - self.model.predict(coefficients, self._coordinates, self._gates)
        left -= coefficients[self.model.width :] @ self._common
        if sources:
            left -= np.tensordot(self.coupling, self.sources.columns[sources], 2)
        return left * self.known

    def residuals_alone(self) -> np.ndarray:
        """Without any source, under the same weights."""
        return self._left(self._through_own[:, -1], [])

    def _sample(self) -> np.ndarray:
        """All sources if they are few; else some at random, which show what a typical one does."""
        if len(self.allowed) * self.sources.width <= _ALL_TRIED or len(self.allowed) <= _REFERENCES:
            return self.allowed
        return np.random.default_rng(self.node).choice(self.allowed, _REFERENCES, replace=False)

    def first_candidates(self) -> np.ndarray:
        return np.union1d(self._sample(), self.chosen).astype(int)

    def screened(self, slopes: np.ndarray) -> np.ndarray:
        """The next candidates, from each source's products (node, column) with the weighted residual."""
        self._slopes = slopes[self.allowed].astype(float)
        gains = self._screen()[1] * ~np.isin(self.allowed, self.chosen)
        return np.union1d(self.allowed[np.argsort(-gains)[:_CANDIDATES]], self.first_candidates())

    def _typical_precision(self) -> np.ndarray:
        return self.groups.precisions.mean(0)

    def _screen(self) -> tuple[np.ndarray, np.ndarray]:
        """Every allowed source's estimate and gain: exact for the candidates, else as for a typical source."""
        assert self._slopes is not None
        estimates = np.linalg.solve(self._typical_precision(), self._slopes.T).T
        gains = (estimates * self._slopes).sum(1)
        exact = np.searchsorted(self.allowed, self.candidates)
        estimates[exact], gains[exact] = self.groups.estimates, self.groups.gains
        return estimates, np.maximum(gains, 0)

    def evidence(self, most: int | None, tested: bool) -> Evidence:
        """For the best `most` sources, or all. Small p-values are given only if `tested`."""
        estimates, gains = self._screen()
        width = estimates.shape[1]
        chosen = np.searchsorted(self.allowed, self.chosen)
        shares = np.minimum(gains / self.groups.residual, 0.999)
        shares[chosen] = gains[chosen] / (gains[chosen] + self.groups.residual)
        # A chosen source is judged as it would be on entering last.
        free = np.full(len(gains), effective_samples(self.groups, self._references, self._samples))
        for place, k in zip(chosen, self.groups.chosen, strict=True):
            without = given(self._gram, width, [other for other in self.groups.chosen if other != k])
            free[place] = effective_samples(without, self._references[self._references != k], self._samples)
        free = np.maximum(free - width, 1)
        statistics = -(free + width / 2) * np.log1p(-np.minimum(shares, 1 - 1e-15))
        kept = np.sort(np.argsort(-statistics)[:most])
        beyond = self._beyond_misfit(gains)[kept]
        surprises = _surprise(beyond * (free * shares / (1 - shares + 1e-15))[kept], width, free[kept])
        suspects = np.flatnonzero(tested & (surprises > 3.5) & np.isin(self.allowed[kept], self.candidates))
        unchecked = ~np.isin(np.arange(len(kept)), suspects)
        surprises[unchecked] = np.minimum(surprises[unchecked], 3.5)
        if len(suspects):
            surprises[suspects] = np.minimum(
                surprises[suspects], self._robust_surprises(self.allowed[kept][suspects], beyond[suspects])
            )
        values, axes = np.linalg.eigh(self._typical_precision())
        vectors = estimates[kept] @ (axes * np.sqrt(np.abs(values))) @ axes.T
        vectors *= (np.sqrt(statistics[kept]) / (np.linalg.norm(vectors, axis=1) + 1e-300))[:, None]
        return Evidence(
            self.allowed[kept],
            vectors.astype(np.float32),
            surprises,
            estimates[kept].astype(np.float32),
            self._typical_precision(),
        )

    def _beyond_misfit(self, gains: np.ndarray) -> np.ndarray:
        """The share of each gain that misfit cannot account for.

        With next to no noise, the residual is what the model gets wrong of the true links, and
        other sources explain a little of that however long the record is. So too with a common
        drive, which the other nodes give only roughly.
        """
        residual = self.groups.residual
        centred = self.y - self.weights @ self.y / self.weights.sum()
        misfit = min(residual, _TRUSTED * float(self.weights @ centred**2))
        second, first = np.sort(np.append(gains, 0))[-2:]
        tolerance = np.minimum(_MISFIT_SHARE * misfit, _LINK_SHARE * (second + (first - second) * (gains < first)))
        tolerance += self._driven * max(_DRIVE_SHARE, 0.25 / len(gains))
        return np.maximum(1 - np.sqrt(tolerance / (gains + 1e-300)), 0) ** 2

    def _robust_surprises(self, suspects: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """From the scatter between stretches of time, so that one coincidence does not make a link."""
        involved = np.union1d(suspects, self.chosen).astype(int)
        width, own = self.sources.columns.shape[1], self._own
        place = (np.searchsorted(self.candidates, involved)[:, None] * width + np.arange(width)).ravel()
        rows = self._rows(involved)
        left = (rows[own:-1] - self._through_own[:, place].T @ rows[:own]).reshape(len(involved), width, -1)
        flat = left.reshape(-1, left.shape[2])
        gram, residuals = flat @ flat.T, self.residuals * np.sqrt(self.weights)
        index, chosen = np.arange(len(flat)).reshape(-1, width), np.isin(involved, self.chosen)
        seen = np.flatnonzero(self.fitted)
        starts = seen[np.unique(np.linspace(0, len(seen), _BLOCKS + 4 * width, endpoint=False).astype(int))]
        surprises = []
        for k, share in zip(np.searchsorted(involved, suspects), beyond, strict=True):
            others = index[chosen & (np.arange(len(involved)) != k)].ravel()
            alone = (
                left[k] - solve_ridge(gram[np.ix_(others, others)], gram[np.ix_(others, index[k])]).T @ flat[others]
                if len(others)
                else left[k]
            )
            estimate = self.groups.estimates[np.searchsorted(self.candidates, involved[k])]
            effect = estimate @ alone
            pulls = np.add.reduceat(alone * (residuals if chosen[k] else residuals - effect), starts, axis=1)
            total = alone @ effect
            statistic = share * total @ solve_ridge(pulls @ pulls.T, total) * self._samples / len(seen)
            # Few stretches may carry nearly all of the information.
            shares = np.add.reduceat(effect**2, starts)
            free = max(shares.sum() ** 2 / ((shares**2).sum() + 1e-300), 2 * width + 2)
            surprises.append(_surprise(np.array([statistic * (free - width + 1) / free]), width, free - width + 1)[0])
        return np.array(surprises)


def _surprise(statistics: np.ndarray, width: int, free: np.ndarray | float) -> np.ndarray:
    return -np.log(np.maximum(fdtrc(width, free, statistics / width), 1e-300))


def batches(sources: Sources, count: int) -> list[np.ndarray]:
    """As many targets at a time as fit in a fixed memory."""
    each = 8 * len(sources.rows) * (sources.settings.pieces + 40) + 20 * sources.traces.size
    return np.array_split(np.arange(count), min(count, -(-count * each // _BATCH_BYTES)))


def fit_targets(targets: Sequence[Target], threads: int, gauging: bool = False) -> None:
    """Alternates between fitting each target on a few candidates and screening all sources for better ones.

    With `gauging`, the sources stay those that the targets started from.
    """
    pending = [(target, target.first_candidates()) for target in targets if target.usable and len(target.allowed)]
    for turn in range(1 if gauging else _MOST_PASSES):
        if not pending:
            break
        before = [set(target.chosen) for target, _ in pending]
        for _ in parallel_map(lambda job: job[0].fit(job[1], forced=gauging), pending, threads):
            pass
        columns = pending[0][0].sources.columns
        weighted = np.array([target.weights * target.residuals for target, _ in pending])
        sizes = np.abs(weighted).max(1, keepdims=True) + 1e-300
        unit = (weighted / sizes).astype(np.float32)
        parts = np.array_split(columns.reshape(-1, columns.shape[2]), -(-len(columns) // 256))
        slopes = np.concatenate(list(parallel_map(lambda part, r=unit: r @ part.T, parts, threads)), 1) * sizes  # type: ignore[misc]
        following = [
            (target, target.screened(row.reshape(len(columns), -1)))
            for (target, _), row in zip(pending, slopes, strict=True)
        ]
        pending = [
            job for job, chosen in zip(following, before, strict=True) if turn == 0 or set(job[0].chosen) != chosen
        ]
