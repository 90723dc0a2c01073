"""A law shared among nodes, for records too short to fit each node's own.

    x_i(t + 1) - x_i(t) = F(z_i) + sum over lags l of g_l(z_i) sum_j A_ij (x_j - x_i)(t - l)

F and the gains g come from all nodes at once, which leaves one unknown a pair. Starting from the
mean field, the gains and the links (all of one sign) are fitted in turn.
"""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.optimize import nnls

from netlaw._infer.record import Record
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.own import own_model, sample_weights, solve_ridge, whitening
from netlaw._reconstruct.validation import held_out_losses
from netlaw._reconstruct.windows import by_node, delayed
from netlaw._results.predictor import Units
from netlaw._runtime.threads import parallel_map

_PIECES = 40
_LAW_SAMPLES = 60_000
_SHRINKAGE = 1e-2


@dataclass(frozen=True)
class Alike:
    scores: np.ndarray  # (target, source), standardised
    losses: np.ndarray  # (node, time), held out
    mean_field_losses: np.ndarray  # The same, with every node linked to all alike.


def shared_law(
    record: Record,
    units: Units,
    nodes: np.ndarray,
    allowed: Allowed,
    window: int,
    training: np.ndarray,
    rounds: int,
    threads: int,
) -> Alike:
    # One scale for all, as one law holds in the record's units.
    x = by_node(record.states)[nodes, 0] * units.scales[nodes] + units.centres[nodes]
    z, rows = delayed(record, (x - np.nanmean(x)) / np.nanstd(x), [-1, *range(window)])
    known = np.isfinite(z).all(1)
    fitted = known & training[rows]
    mask = np.array([allowed(node)[nodes] for node in nodes])
    fit = _SharedFit(np.nan_to_num(z), fitted, mask, threads)
    for turn in range(rounds):
        fit.fit_law(3 if turn == 0 else 1)
        list(parallel_map(partial(fit.fit_links, is_first=turn == 0), range(len(nodes)), threads))

    losses = np.full((2, record.size, len(training)), np.nan)
    for k, (node, held_out) in enumerate(zip(nodes, known & ~fitted, strict=True)):
        if held_out.any():
            for out, residuals in zip(losses, (fit.residuals, fit.mean_field_residuals), strict=True):
                scaled = residuals[k, held_out] * np.nanstd(x) / units.scales[node, 0]
                out[node, rows[held_out]] = held_out_losses(scaled)
    everyone = np.zeros((record.size, record.size))
    everyone[np.ix_(nodes, nodes)] = fit.scores / (fit.scores[mask].std() + 1e-300)
    return Alike(everyone, *losses)


class _SharedFit:
    """Of windows (node, 1 + lag, row) that start with the next sample. `mask` says which pairs may be linked."""

    def __init__(self, windows: np.ndarray, fitted: np.ndarray, mask: np.ndarray, threads: int) -> None:
        self._mask = mask
        self._threads = threads
        self._fitted = fitted.ravel()
        self._y = windows[:, 0] - windows[:, 1]
        flat = _by_lag(windows[:, 1:])
        self._model = own_model(flat[:, self._fitted], 1, min(_PIECES, max(1, fitted.sum() // 500)))
        self._coordinates = self._model.coordinates(flat)
        self._gates = self._model.gates(self._coordinates)
        self._few = np.flatnonzero(fitted)[:: fitted.sum() // _LAW_SAMPLES + 1]
        self._own = self._model.columns(self._coordinates[:, self._few], self._gates[:, self._few])
        self._past = self._model.local @ windows[:, 1:]
        self._weights = self._fitted.astype(float)
        self._links = mask / len(mask)
        self.scores = np.zeros(mask.shape)
        self.residuals = self._y.copy()
        self.mean_field_residuals = self._y.copy()

    def fit_law(self, reweightings: int) -> None:
        """F and the gains, for the present links."""
        few = self._few
        y = self._y.ravel()
        inputs = _by_lag(np.tensordot(self._links - np.diag(self._links.sum(1)), self._past, 1))
        mixing = whitening(inputs)
        inputs = mixing @ inputs
        gated = (self._gates[:, None, few] * inputs[:, few]).reshape(-1, len(few))
        parts = np.array_split(np.vstack([self._own, gated, y[few]]), 4, 1)
        for _ in range(reweightings):
            roots = np.array_split(np.sqrt(self._weights[few]), 4)
            weighted = map(np.multiply, parts, roots, strict=True)
            gram = reduce(np.add, parallel_map(lambda part: part @ part.T, weighted, self._threads))
            coefficients = solve_ridge(gram[:-1, :-1], gram[:-1, -1])
            left = y - self._model.predict(coefficients, self._coordinates, self._gates)
            gains = coefficients[self._model.width :].reshape(-1, len(inputs)).T @ self._gates
            self._weights = sample_weights(left - (gains * inputs).sum(0), self._gates, self._fitted)
        self._left = left.reshape(self._y.shape)
        self._gains = (mixing.T @ gains).reshape(len(inputs), *self._y.shape)

    def fit_links(self, node: int, is_first: bool) -> None:
        """One node's, for the present law. The first law is that of the mean field."""
        gains = self._gains[:, node]
        sources = self._mask[node]
        weights = self._weights.reshape(self._y.shape)[node]
        pulls = np.einsum("lt,jlt->jt", gains, self._past[sources]) - (gains * self._past[node]).sum(0)
        # A node differs from the rest by a constant, and by a constant input.
        private = np.vstack([np.ones(len(weights)), gains[0]])
        both = np.vstack([pulls, self._left[node]])
        both -= solve_ridge(private * weights @ private.T, private * weights @ both.T).T @ private
        weighted = both * np.sqrt(weights)
        if not len(pulls) or not weighted[-1].any():
            return
        if is_first:
            self.mean_field_residuals[node] = both[-1] - self._links[node, sources] @ both[:-1]
        self._links[node, sources] = nnls(weighted[:-1].T, weighted[-1], maxiter=50 * len(pulls))[0]
        self.residuals[node] = both[-1] - self._links[node, sources] @ both[:-1]
        gram = weighted @ weighted.T
        shrunk = gram[:-1, :-1] + _SHRINKAGE * np.diag(np.diagonal(gram)[:-1])
        self.scores[node, sources] = solve_ridge(shrunk, gram[:-1, -1])


def _by_lag(windows: np.ndarray) -> np.ndarray:
    """From (node, lag, row) to (lag, all nodes' rows)."""
    return windows.swapaxes(0, 1).reshape(windows.shape[1], -1)
