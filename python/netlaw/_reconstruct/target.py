"""One target's regression: its own dynamics, and the few sources that improve on them."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtrc

from netlaw import _core
from netlaw._reconstruct.own import OwnModel, own_model, sample_weights, solve_ridge
from netlaw._reconstruct.sources import Sources
from netlaw._reconstruct.witness import PARTS
from netlaw._results.wiring import LARGEST_DENSE
from netlaw._runtime.threads import parallel_map

_ALL_TRIED = 160  # Sources with at most this many columns between them are all candidates.
_CANDIDATES = 16
_REFERENCES = 12
_MOST_PASSES = 5
_SHORTLIST = 256
_WHOLE_SCREENS = 2  # In a large network: one for the strong links, and one for those that these hid.
_BLOCKS = 60
_CACHED = 2048  # Rows whose columns are formed at once.
_TRUSTED = 1e-3  # Up to this share of the target's variance, a residual may be misfit and not noise.
_MISFIT_SHARE, _LINK_SHARE = 0.015, 0.03  # Of that, and of the strongest link, what a false one may gain.
_DRIVE_SHARE = 0.01


class Evidence(NamedTuple):
    """What a target's fit says of its sources."""

    sources: np.ndarray
    vectors: np.ndarray  # (source, column): standard normal where there is no link
    neg_log_p: np.ndarray  # -log p
    estimates: np.ndarray  # (source, column)
    precision: np.ndarray  # (column, column): that of a typical source's estimate
    stability: np.ndarray  # The share of the record's parts in which the effect has the same direction.


class Target:
    """The fit of one variable of one node. Only the `fitted` rows are used; the others are predicted."""

    def __init__(
        self, sources: Sources, node: int, variable: int, allowed: np.ndarray, training: np.ndarray | None = None
    ) -> None:
        self.sources = sources
        self.node = node
        self.variable = variable
        self.allowed = np.flatnonzero(allowed)
        self._listed = self.allowed  # Those that are scored: in a large network, the most promising.
        own = sources.own(node)
        self.known = np.isfinite(own).all((0, 1)) & ~sources.clamped[node, sources.rows + 1]
        self.fitted = self.known if training is None else self.known & training[sources.rows]
        window = np.where(self.known, own[:, 1:].reshape(-1, own.shape[2]), 0)
        self.y = np.where(self.known, own[variable, 0] - own[variable, 1], 0)
        self.chosen: list[int] = []
        self._count = int(self.fitted.sum())
        self.usable = self._count >= 4 * (len(window[:12]) + 2)
        if not self.usable:
            return
        pieces = max(1, min(sources.settings.pieces, self._count // (3 * min(len(window), 6) + 3)))
        self.model: OwnModel = own_model(window[:, self.fitted], len(own), pieces, sources.settings.knots)
        self._coordinates = self.model.coordinates(window)
        self._gates = self.model.gates(self._coordinates)
        self._common = sources.common(node)
        self._spans = [slice(first, first + _CACHED) for first in range(0, len(self.y), _CACHED)]
        self.residuals = self._local_residuals()
        self._slopes: np.ndarray | None = None

    def _local_residuals(self) -> np.ndarray:
        """Of each local model fitted alone, which is cheap, and enough for the first weights."""
        z = self._coordinates[: len(self.model.local) + 1]
        residuals = self.y
        weights = self.fitted.astype(float)
        columns = np.vstack([z, self.y])
        for _ in range(2):
            grams = np.zeros((len(self._gates), len(z), len(columns)))
            for span in self._spans:
                products = (z[:, None, span] * weights[span]) * columns[:, span]
                grams += (self._gates[:, span] @ products.reshape(grams[0].size, -1).T).reshape(grams.shape)
            ridge = 1e-9 * grams[:, :1, :1].mean() * np.eye(len(z))
            slopes = np.linalg.solve(grams[..., :-1] + ridge, grams[..., -1:])[..., 0]
            residuals = self.y - (slopes.T @ self._gates * z).sum(0)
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
        self.candidates = candidates
        width = self.sources.width
        self._own = self.model.width + len(self._common)
        gram = reduce(np.add, (rows @ rows.T for rows in self._rows(candidates)))
        own = self._own
        self._through_own = solve_ridge(gram[:own, :own], gram[:own, own:])
        left = gram[own:, own:] - gram[own:, :own] @ self._through_own
        self._driven = 0.0
        if self.sources.settings.drive and own > (split := self.model.width):
            undriven = gram[-1, -1] - gram[-1, :split] @ solve_ridge(gram[:split, :split], gram[:split, -1])
            self._driven = max(undriven - left[-1, -1], 0)
        self._samples = max(self._count - own, 0.3 * self._count)
        listed = candidates.tolist()
        start = [k for k, source in enumerate(listed) if source in self.chosen]
        references = [k for k, source in enumerate(listed) if source in self._sample] if listed else []
        self._problem = _core.GroupProblem(left, width, references, self._samples)
        if forced or not listed:
            self.groups = self._problem.given(start)
        else:
            # Among a few sources many may be links, which hide each other until all are in.
            if len(listed) == len(self.allowed) <= 32 and 3 * len(listed) * width < self._samples and not start:
                start = list(range(len(listed)))
            self.groups = self._problem.select(start, chdtri(width, 0.1 / max(len(self.allowed), 10)))
        places = self.groups.chosen
        self.chosen = [listed[k] for k in places]
        self.coupling = self.groups.estimates[places]
        mix = np.zeros(len(left))
        mix[:-1].reshape(-1, width)[places] = -self.coupling
        mix[-1] = 1
        self.coefficients = self._through_own @ mix
        self.residuals = self._left(self.coefficients, self.chosen)

    def _rows(self, candidates: np.ndarray) -> Iterator[np.ndarray]:
        """[own columns, common ones, the candidates', target], weighted, for each span in turn."""
        split = self.model.width
        count = len(candidates) * self.sources.width
        for span in self._spans:
            root = np.sqrt(self.weights[span])
            rows = np.empty((self._own + count + 1, len(root)))
            self.model.columns(self._coordinates[:, span], self._gates[:, span], rows[:split], root)
            np.multiply(self._common[:, span], root, out=rows[split : self._own])
            if count:
                columns = self.sources.columns[candidates, :, span].reshape(count, -1)
                np.multiply(columns, root, out=rows[self._own : -1])
            rows[-1] = self.y[span] * root
            yield rows

    def _left(self, coefficients: np.ndarray, sources: Sequence[int]) -> np.ndarray:
        left = self.y - self.model.predict(coefficients, self._coordinates, self._gates)
        if len(self._common):
            left -= coefficients[self.model.width :] @ self._common
        if sources:
            left -= self.coupling.ravel() @ self.sources.columns[sources].reshape(-1, len(left))
        return left * self.known

    def residuals_alone(self) -> np.ndarray:
        """Without any source, under the same weights."""
        return self._left(self._through_own[:, -1], [])

    @cached_property
    def _sample(self) -> set[int]:
        """All sources if they are few; else some at random, which show what a typical one does."""
        if len(self.allowed) * self.sources.width <= _ALL_TRIED or len(self.allowed) <= _REFERENCES:
            return set(self.allowed.tolist())
        return set(np.random.default_rng(self.node).choice(self.allowed, _REFERENCES, replace=False).tolist())

    def candidates_with(self, promising: Sequence[int] = ()) -> np.ndarray:
        return np.array(sorted({*promising, *self._sample, *self.chosen}), int)

    def screened(self, slopes: np.ndarray) -> np.ndarray:
        """The next candidates, from each source's products (column, node) with the weighted residual."""
        if len(self.allowed) > LARGEST_DENSE:
            gains = np.einsum("cs,cs->s", np.linalg.inv(self.groups.precision) @ slopes, slopes)
            self._listed = np.union1d(self.allowed[_largest(gains[self.allowed], _SHORTLIST)], self.candidates)
        return self._following(slopes[:, self._listed])

    def screened_again(self) -> np.ndarray:
        """The same, among the sources that were listed before."""
        self._listed = np.union1d(self._listed, self.candidates)
        return self._following(self.sources.products_of(self._listed, self.weights * self.residuals))

    def _following(self, slopes: np.ndarray) -> np.ndarray:
        self._slopes = slopes
        gains = self._screen()[1]
        gains[np.searchsorted(self._listed, self.chosen)] = 0
        return self.candidates_with(self._listed[_largest(gains, _CANDIDATES)].tolist())

    def _screen(self) -> tuple[np.ndarray, np.ndarray]:
        """Every listed source's estimate and gain: exact for the candidates, else as for a typical source."""
        assert self._slopes is not None
        estimates = np.linalg.inv(self.groups.precision) @ self._slopes
        gains = np.einsum("cs,cs->s", estimates, self._slopes)
        exact = np.searchsorted(self._listed, self.candidates)
        estimates[:, exact] = self.groups.estimates.T
        gains[exact] = self.groups.gains
        return estimates.T, np.maximum(gains, 0)

    def evidence(self, most: int | None, tested: bool) -> Evidence:
        """For the best `most` sources, or all. Small p-values are given only if `tested`."""
        estimates, gains = self._screen()
        width = estimates.shape[1]
        chosen = np.searchsorted(self._listed, self.chosen)
        shares = np.minimum(gains / self.groups.residual, 0.999)
        shares[chosen] = gains[chosen] / (gains[chosen] + self.groups.residual)
        freedoms = np.maximum(self._problem.freedoms(self.groups.chosen) - width, 1)
        free = np.full(len(gains), freedoms[-1])
        free[chosen] = freedoms[:-1]
        statistics = -(free + width / 2) * np.log1p(-np.minimum(shares, 1 - 1e-15))
        kept = np.sort(_largest(statistics, most or len(gains)))
        beyond = self._beyond_misfit(gains[kept], len(self.allowed))
        shares = shares[kept]
        free = free[kept]
        neg_log_p = _f_test(beyond * free * shares / (1 - shares + 1e-15), width, free)
        tried = self.candidates.take(np.searchsorted(self.candidates, self._listed[kept]), mode="clip")
        suspect = tested & (neg_log_p > 3.5) & (tried == self._listed[kept])
        neg_log_p = np.where(suspect, neg_log_p, np.minimum(neg_log_p, 3.5))
        suspects = np.flatnonzero(suspect)
        stability = np.full(len(kept), np.nan, np.float32)
        if len(suspects):
            robust, stability[suspects] = self._by_stretches(self._listed[kept][suspects], beyond[suspects])
            neg_log_p[suspects] = np.minimum(neg_log_p[suspects], robust)
        values, axes = np.linalg.eigh(self.groups.precision)
        vectors = estimates[kept] @ (axes * np.sqrt(np.abs(values))) @ axes.T
        vectors *= (np.sqrt(statistics[kept]) / (np.linalg.norm(vectors, axis=1) + 1e-300))[:, None]
        return Evidence(
            self._listed[kept],
            vectors.astype(np.float32),
            neg_log_p,
            estimates[kept].astype(np.float32),
            self.groups.precision.copy(),
            stability,
        )

    def _beyond_misfit(self, gains: np.ndarray, sources: int) -> np.ndarray:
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
        tolerance += self._driven * max(_DRIVE_SHARE, 0.25 / sources)
        return np.maximum(1 - np.sqrt(tolerance / (gains + 1e-300)), 0) ** 2

    def _by_stretches(self, suspects: np.ndarray, beyond: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """-log p of a Wald test with a HAC covariance, so that one coincidence makes no link; and the stability."""
        involved = sorted({*suspects.tolist(), *self.chosen})
        width = self.sources.width
        own = self._own
        tried = np.searchsorted(self.candidates, involved)
        through_own = self._through_own[:, (tried[:, None] * width + np.arange(width)).ravel()].T
        left = np.hstack([rows[own:-1] - through_own @ rows[:own] for rows in self._rows(np.array(involved))])
        gram = left @ left.T
        residuals = self.residuals * np.sqrt(self.weights)
        index = np.arange(len(left)).reshape(-1, width)
        chosen = np.array([k in self.chosen for k in involved])
        # Each suspect's columns, less what the chosen others explain of them.
        places = np.searchsorted(involved, suspects)
        mixes = np.zeros((len(suspects), width, len(left)))
        for mix, k in zip(mixes, places, strict=True):
            mix[:, index[k]] = np.eye(width)
            if len(others := index[chosen & (np.arange(len(involved)) != k)].ravel()):
                mix[:, others] = -solve_ridge(gram[others][:, others], gram[others][:, index[k]]).T
        alone = (mixes.reshape(-1, len(left)) @ left).reshape(len(suspects), width, -1)
        effects = self.groups.estimates[tried[places], None] @ alone
        seen = np.flatnonzero(self.fitted)
        starts = seen[np.unique(np.linspace(0, len(seen), _BLOCKS + 4 * width, endpoint=False).astype(int))]
        pulls = np.add.reduceat(alone * (residuals - effects * ~chosen[places, None, None]), starts, axis=2)
        totals = (alone @ effects.mT)[..., 0]
        squares = [total @ solve_ridge(spread, total) for total, spread in zip(totals, pulls @ pulls.mT, strict=True)]
        # Few stretches may carry nearly all of the information.
        shares = np.add.reduceat(effects[:, 0] ** 2, starts, axis=1)
        free = np.maximum(shares.sum(1) ** 2 / ((shares**2).sum(1) + 1e-300), 2 * width + 2)
        statistics = beyond * squares * self._samples / len(seen)
        agreement = effects[:, 0] * (residuals + effects[:, 0] * chosen[places, None])
        stability = np.mean(np.add.reduceat(agreement, seen[np.arange(PARTS) * len(seen) // PARTS], axis=1) > 0, 1)
        return _f_test(statistics * (free - width + 1) / free, width, free - width + 1), stability


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))


def _f_test(statistics: np.ndarray, width: int, free: np.ndarray | float) -> np.ndarray:
    return -np.log(np.maximum(fdtrc(width, free, statistics / width), 1e-300))


def fit_targets(targets: Sequence[Target], threads: int, fixed_sources: bool = False) -> None:
    """Alternates between fitting each target on a few candidates and screening all sources for better ones.

    With `fixed_sources`, the sources stay those that the targets started from.
    """
    pending = [(target, target.candidates_with()) for target in targets if target.usable and len(target.allowed)]
    for turn in range(1 if fixed_sources else _MOST_PASSES):
        if not pending:
            break
        before = [set(target.chosen) for target, _ in pending]
        for _ in parallel_map(lambda job: job[0].fit(job[1], forced=fixed_sources), pending, threads):
            pass
        following = _screened([target for target, _ in pending], turn, threads)
        pending = [
            job for job, chosen in zip(following, before, strict=True) if turn == 0 or set(job[0].chosen) != chosen
        ]


def _screened(targets: Sequence[Target], turn: int, threads: int) -> list[tuple[Target, np.ndarray]]:
    """Each with its next candidates."""
    sources = targets[0].sources
    # The whole screen's cost follows the nodes, however few of them a target allows.
    if turn >= _WHOLE_SCREENS and sources.record.size > LARGEST_DENSE:
        candidates = parallel_map(Target.screened_again, targets, threads)
    else:
        slopes = sources.products(np.array([target.weights * target.residuals for target in targets]), threads)
        candidates = parallel_map(lambda k: targets[k].screened(slopes[k]), range(len(targets)), threads)
    return list(zip(targets, candidates, strict=True))
