"""A law shared among nodes, for records too short to fit each node's own.

    x_i(t + 1) - x_i(t) = F(z_i) + sum over lags l of g_l(z_i) sum_j A_ij (x_j - x_i)(t - l)

F and the gains g come from all nodes at once, which leaves one unknown a pair. Starting from the
mean field, the gains and the links (all of one sign) are fitted in turn.
"""

from dataclasses import dataclass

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
    z = np.nan_to_num(z)
    y, past, fitted = z[:, 0] - z[:, 1], z[:, 1:], known & training[rows]
    flat = past.transpose(1, 0, 2).reshape(window, -1)
    model = own_model(flat[:, fitted.ravel()], 1, min(_PIECES, max(1, fitted.sum() // 500)))
    coordinates = model.coordinates(flat)
    gates = model.gates(coordinates)
    few = np.flatnonzero(fitted)[:: fitted.sum() // _LAW_SAMPLES + 1]
    own = model.columns(coordinates[:, few], gates[:, few])
    past = model.local @ past
    mask = np.array([allowed(node)[nodes] for node in nodes])
    links, scores = mask / len(nodes), np.zeros(mask.shape)
    weights, residuals = fitted.ravel().astype(float), np.array([y, y])

    for turn in range(rounds):
        inputs = np.tensordot(links - np.diag(links.sum(1)), past, 1).transpose(1, 0, 2).reshape(window, -1)
        mixing = whitening(inputs)
        inputs = mixing @ inputs
        columns = np.vstack([own, (gates[:, None, few] * inputs[:, few]).reshape(-1, len(few)), y.ravel()[few]])
        for _ in range(3 if turn == 0 else 1):
            parts = np.array_split(np.arange(len(few)), 4)
            weighted = (columns[:, p[0] : p[-1] + 1] * np.sqrt(weights[few[p]]) for p in parts)
            gram = sum(parallel_map(lambda part: part @ part.T, weighted, threads))
            coefficients = solve_ridge(gram[:-1, :-1], gram[:-1, -1])  # type: ignore[index]
            left = y.ravel() - model.predict(coefficients, coordinates, gates)
            gains = coefficients[model.width :].reshape(-1, window).T @ gates
            weights = sample_weights(left - (gains * inputs).sum(0), gates, fitted.ravel())
        gains = (mixing.T @ gains).reshape(window, *y.shape)

        def node_links(
            i: int,
            first: bool = turn == 0,
            gains: np.ndarray = gains,
            left: np.ndarray = left,
            weights: np.ndarray = weights,
        ) -> None:
            pulls = np.einsum("lt,jlt->jt", gains[:, i], past[mask[i]]) - (gains[:, i] * past[i]).sum(0)
            # A node differs from the rest by a constant, and by a constant input.
            private = np.vstack([np.ones(y.shape[1]), gains[0, i]])
            both, w = np.vstack([pulls, left.reshape(y.shape)[i]]), weights.reshape(y.shape)[i]
            both -= solve_ridge(private * w @ private.T, private * w @ both.T).T @ private
            weighted = both * np.sqrt(w)
            if not len(pulls) or not weighted[-1].any():
                return
            if first:
                residuals[1, i] = both[-1] - links[i, mask[i]] @ both[:-1]
            links[i, mask[i]] = nnls(weighted[:-1].T, weighted[-1], maxiter=50 * len(pulls))[0]
            residuals[0, i] = both[-1] - links[i, mask[i]] @ both[:-1]
            gram = weighted @ weighted.T
            scores[i, mask[i]] = solve_ridge(
                gram[:-1, :-1] + _SHRINKAGE * np.diag(np.diagonal(gram)[:-1]), gram[:-1, -1]
            )

        for _ in parallel_map(node_links, range(len(nodes)), threads):
            pass

    losses = np.full((2, record.size, len(training)), np.nan)
    for k, (node, held_out) in enumerate(zip(nodes, known & ~fitted, strict=True)):
        for kind in range(2 if held_out.any() else 0):
            losses[kind, node, rows[held_out]] = held_out_losses(
                residuals[kind, k, held_out] * np.nanstd(x) / units.scales[node, 0]
            )
    everyone = np.zeros((record.size, record.size))
    everyone[np.ix_(nodes, nodes)] = scores / (scores[mask].std() + 1e-300)
    return Alike(everyone, *losses)
