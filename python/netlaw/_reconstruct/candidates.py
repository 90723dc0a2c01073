"""Chooses the model whose evidence counts, and keeps pairs that only move together out of its links."""

from dataclasses import dataclass, replace

import numpy as np

from netlaw._infer.record import Record
from netlaw._infer.scoring import log
from netlaw._reconstruct import linear, products
from netlaw._reconstruct.default import Ranked
from netlaw._reconstruct.linear import Autoregression
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.products import Products
from netlaw._reconstruct.validation import Trial, difference, held_out_losses
from netlaw._reconstruct.windows import detrended
from netlaw._reconstruct.witness import Links, Witness
from netlaw._results.predictor import Units

_DECISIVE = 0.5  # In twice the log-likelihood of a sample.
_TIED = 0.3  # With this share of steps zero, as for rare counts or rounding, no local variance holds.


@dataclass(frozen=True)
class Verdict:
    model: str
    links: Links  # Weights are in the record's units, for each step.
    simultaneous: np.ndarray | None = None


def verdict(record: Record, units: Units, nuisances: Nuisances, local: Ranked, judged: np.ndarray) -> Verdict:
    """The local linear models' evidence, unless a model of all nodes at once suits the record better."""
    if len(record.variables) > 1 or record.size > linear.MOST_NODES:
        return Verdict("local", local.links)
    record = detrended(record, local.settings["trend_degree"])
    record = replace(record, states=np.where(judged[:, None], record.states, 0))
    probes = [target.node for target in local.trial.targets]

    def listed(witness: Witness) -> Links:
        ratios = units.scales / units.scales.T
        links = witness._replace(weights=witness.weights * ratios, errors=witness.errors * ratios).listed()
        return Links(*(values[judged[links.targets] & judged[links.sources]] for values in links))

    if record.size <= products.MOST_NODES and not len(nuisances.inputs):
        polynomial = Products.of(record)
        if len(polynomial.rows) > 5 * record.size:
            residuals, count = polynomial.held_out_residuals(local.training, probes)
            if count >= len(probes) and _gain(residuals, local.trial, "product") > _DECISIVE:
                return Verdict("products", listed(polynomial.witness()))

    plain = Autoregression.of(record, nuisances)
    is_coarse = np.mean(np.diff(record.held[0, judged]) == 0) > _TIED
    gain = _gain(plain.held_out_residuals(local.training)[probes], local.trial, "linear") if plain.is_full else 0.0
    if not is_coarse and gain < -2 * _DECISIVE:
        return Verdict("local", local.links)
    if plain.is_fast and _agrees(plain, local.links):
        model, links = "fast", listed(plain.fast_witness())
    else:
        is_linear = plain.is_full and (is_coarse or gain > 0)
        model, links = ("linear", listed(plain.lagged_witness())) if is_linear else ("local", local.links)
        if is_linear and local.settings["common_drive"] and not is_coarse:
            links = _agreed(links, local.links, record.size)
        doubtful = plain.maybe_mixed[links.targets, links.sources]
        links = links._replace(
            neg_log_p=np.where(doubtful, 0, links.neg_log_p),
            odds=np.where(doubtful & (links.odds > 0), np.log1p(np.abs(links.odds)), links.odds),
        )
    directed = _clear(links, record.size, record.size)
    return Verdict(model, links, plain.undirected_pairs() & ~directed)


def _gain(residuals: np.ndarray, local: Trial, name: str) -> float:
    """Over the local models, in twice the log-likelihood of a held-out sample, less its own error."""
    losses = np.full(residuals.shape, np.nan)
    for out, row in zip(losses, residuals, strict=True):
        if (known := np.isfinite(row)).any():
            out[known] = held_out_losses(row[known])
    loss = sum(difference(losses, local.losses))
    log.info("on held-out samples, the %s model gains %.3f over the local ones", name, -loss)
    return -loss if np.isfinite(loss) else -np.inf


def _agreed(links: Links, local: Links, size: int) -> Links:
    """Only the local models allow for a hidden common drive, so a link needs their evidence too."""
    odds, neg_log_p = np.zeros((2, size, size))
    odds[local.targets, local.sources], neg_log_p[local.targets, local.sources] = local.odds, local.neg_log_p
    pairs = links.targets, links.sources
    return links._replace(odds=(links.odds + odds[pairs]) / 2, neg_log_p=np.minimum(links.neg_log_p, neg_log_p[pairs]))


def _clear(links: Links, size: int, tests: int) -> np.ndarray:
    """(node, node): the pairs with a link either way that is clear among so many tests."""
    clear = np.zeros((size, size), bool)
    clear[links.targets, links.sources] = links.neg_log_p > np.log(20 * tests)
    return clear | clear.T


def _agrees(plain: Autoregression, local: Links) -> bool:
    """Whether the pairs that move together are links: they have leads, or no other pairs show lagged links."""
    size = len(plain.fitted)
    pairs = np.triu(np.ones((size, size), bool), 1)
    leads, within = np.abs(plain.leads)[pairs], np.abs(plain.partial)[pairs]
    strongest = within >= np.sort(within)[-min(size, len(within))]
    lagged = _clear(local, size, size**2)[pairs]
    log.info(
        "the pairs that move together most lead by %.1f errors; %d others show lags",
        np.median(leads[strongest]),
        np.sum(lagged & ~strongest),
    )
    return bool(np.median(leads[strongest]) > linear.CLEAR_LEAD / 2 or np.sum(lagged & ~strongest) < size / 4)
