"""Weighs the models' evidence by held-out likelihood, and keeps pairs that only move together out of the links."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from netlaw._infer.scoring import log
from netlaw._reconstruct import linear, phases, products
from netlaw._reconstruct.default import Ranked
from netlaw._reconstruct.forms import Form, is_coarse
from netlaw._reconstruct.linear import Autoregression
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.phases import Phases
from netlaw._reconstruct.products import Products
from netlaw._reconstruct.validation import difference, losses_of
from netlaw._reconstruct.witness import Links, Witness
from netlaw._results.predictor import Units

# In twice the log-likelihood of a sample.
_DECISIVE = 0.5
_CLOSE = 0.05  # Models that differ by less see a record about equally well.
_FEW = 100  # Nodes. With more, a linear model is costly, and it cannot match a noiseless fit.
_MOST_DISSENT = 8.0  # In log odds.
_MIXED = 0.05  # A share that one channel picks up of another.


@dataclass(frozen=True)
class Verdict:
    model: str
    links: Links  # Weights are in the record's units, for each step.
    simultaneous: np.ndarray | None = None


def verdict(form: Form, units: Units, local: Ranked, judged: np.ndarray) -> Verdict:
    """The local linear models' evidence, with or in place of which stands that of a model of all nodes at once."""
    record, nuisances = Nuisances.split_off(form.record)
    if len(record.variables) > 1 or record.size > max(model.MOST_NODES for model in (linear, phases, products)):
        return Verdict("local", local.links)
    record, level = (replace(record, states=np.where(judged[:, None], r.states[:1], 0)) for r in (record, form.level))
    probes, ratios = [target.node for target in local.trial.targets], units.scales / units.scales.T

    def listed(witness: Witness, factors: np.ndarray = ratios) -> Links:
        links = witness._replace(weights=witness.weights * factors, errors=witness.errors * factors).listed()
        return Links(*(values[judged[links.targets] & judged[links.sources]] for values in links))

    def gain(name: str, residuals: np.ndarray) -> float:
        """Over the local models, on their held-out samples, less its own error."""
        loss = sum(difference(losses_of(local.on_held_out(residuals)), local.trial.losses))
        log.info("on held-out samples, the %s model gains %.3f over the local ones", name, -loss)
        return -loss if np.isfinite(loss) else -np.inf

    has_inputs = bool(len(nuisances.inputs))
    for reading in Phases.readings(form.level, units) if record.size <= phases.MOST_NODES and not has_inputs else ():
        if reading.is_promising and gain("phase", reading.fair_residuals(probes, len(local.training))) > 0:
            return Verdict("phases", listed(reading.witness(), units.scales))
    if record.size <= products.MOST_NODES and not has_inputs:
        polynomial = Products.of(level)
        if len(polynomial.rows) > 5 * record.size:
            residuals, count = polynomial.held_out_residuals(local.training, probes)
            if count >= len(probes) and gain("product", residuals) > _DECISIVE:
                return Verdict("products", listed(polynomial.witness()))
    if record.size > linear.MOST_NODES or (local.trial.noiseless and form.unmixing is None and record.size > _FEW):
        return Verdict("local", local.links)

    # Where the local models show no link, a baseline may have taken the links' slow effects with it.
    is_blind = not local.trial.gain and np.sum(local.links.neg_log_p > 2 * np.log(record.size)) < record.size / 3
    plain = Autoregression.of(level if is_blind else record, nuisances)
    lead = gain("linear", plain.held_out_residuals(local.training)[probes]) if plain.is_full else -_DECISIVE
    lead = np.inf if plain.is_full and is_coarse(form.level) else lead
    is_mixed = np.zeros((record.size, record.size), bool)
    if form.unmixing is not None:
        is_mixed = np.abs(form.unmixing - np.eye(record.size)) > _MIXED
        is_mixed |= is_mixed.T
    local_tests = _matrix(local.links, local.links.neg_log_p, record.size)
    if lead > -2 * _DECISIVE and form.unmixing is None and plain.has_fast_links(local_tests):
        model, links = "fast", listed(plain.fast_witness())
        lagged = _matrix(local.links, local.links.odds, record.size)[links.targets, links.sources]
        links = links._replace(odds=links.odds + plain.agreement() * lagged)
    else:
        model, links = "local", local.links
        share = max(float(expit(lead / _CLOSE)), 0.5 * (is_blind and lead > -4 * _CLOSE and plain.is_full))
        if share > 0.02:
            witness = plain.lagged_witness()
            if through_shocks := _through_shocks(plain, local.training):
                witness, share = through_shocks, 1.0
            model = "shocks" if through_shocks else "linear" if share > 0.5 else "local"
            links = _averaged(listed(witness), local.links, share, record.size)
        mixed = _undirected(links, is_mixed) | (lead > -2 * _DECISIVE and plain.maybe_mixed)
        doubtful = mixed[links.targets, links.sources]
        links = links._replace(
            neg_log_p=np.where(doubtful, 0, links.neg_log_p),
            odds=np.where(doubtful & (links.odds > 0), np.log1p(np.abs(links.odds)) - 2, links.odds),
        )
    directed = _matrix(links, links.neg_log_p, record.size) > np.log(20 * record.size)
    return Verdict(model, links, (plain.undirected_pairs() | is_mixed) & ~(directed | directed.T))


def _matrix(links: Links, values: np.ndarray, size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[links.targets, links.sources] = values
    return matrix


def _through_shocks(plain: Autoregression, training: np.ndarray) -> Witness | None:
    """The evidence of the moving-average form, if that predicts as well with far fewer links.

    A link through a source's shocks takes many through its states to imitate, and the other way round.
    """
    shocks = plain.on_shocks()
    squares = [np.nansum(model.held_out_residuals(training) ** 2, 1) + 1e-300 for model in (shocks, plain)]
    if np.mean(np.log(squares[0] / squares[1])) > _CLOSE:
        return None
    # The shocks are only estimates, and other sources make up for their errors (Pagan, 1984).
    other, own = (model.lagged_witness(beyond_errors=True) for model in (shocks, plain))
    fewer, more = (np.sum(found.neg_log_p > 2 * np.log(len(own.odds))) for found in (other, own))
    log.info("sources have %d clear links through their states, and %d through their shocks", more, fewer)
    return other if 0 < fewer < more - 2 * np.sqrt(more) else None


def _averaged(lagged: Links, local: Links, share: float, size: int) -> Links:
    """The odds are averaged, with this share for the linear model. The tests and estimates are the better model's."""
    main, other, share = (lagged, local, share) if share > 0.5 else (local, lagged, 1 - share)
    odds = _matrix(other, other.odds, size)[main.targets, main.sources]
    # A model that predicts worse may be sure of what is only its own misfit.
    odds = np.minimum(odds, np.maximum(main.odds, 0) + _MOST_DISSENT)
    return main._replace(odds=share * main.odds + (1 - share) * odds)


def _undirected(links: Links, is_mixed: np.ndarray) -> np.ndarray:
    """The mixed pairs whose evidence is not far stronger one way, as what is left of the mixing acts both ways."""
    sizes = np.sqrt(2 * _matrix(links, links.neg_log_p, len(is_mixed)))
    return is_mixed & (sizes < 2 * sizes.T + linear.CLEAR_LEAD)
