"""Weighs the models' evidence by held-out likelihood, and keeps pairs that only move together out of the links."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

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
from netlaw._runtime.log import log

# In twice the log-likelihood of a sample.
_DECISIVE = 0.5
_CLOSE = 0.05  # Models that differ by less see a record about equally well.
_FEW = 100  # Nodes. With more, a linear model is costly, and it cannot match a noiseless fit.
_MOST_DISSENT = 8.0  # In log odds.
_SLIGHT_SHARE = 0.02  # Of the evidence, which is not worth a fit.
_MIXED = 0.05  # A share that one channel picks up of another.


@dataclass(frozen=True)
class Verdict:
    model: str
    links: Links  # Weights are in the record's units, for each step.
    simultaneous: np.ndarray | None = None


def verdict(form: Form, units: Units, local: Ranked, judged: np.ndarray) -> Verdict:
    """The local linear models' evidence, with or in place of which stands that of a model of all nodes at once."""
    size = form.record.size
    if len(form.record.variables) > 1 or size > max(model.MOST_NODES for model in (linear, phases, products)):
        return Verdict("local", local.links)
    rivals = _Rivals(form, units, local, judged)
    if not form.record.inputs and (found := rivals.by_phases() or rivals.by_products()):
        return found
    if size > linear.MOST_NODES or (local.trial.noiseless and form.unmixing is None and size > _FEW):
        return Verdict("local", local.links)
    return rivals.by_autoregression()


class _Rivals:
    """The models of all nodes at once, each beside the local ones on their held-out samples."""

    def __init__(self, form: Form, units: Units, local: Ranked, judged: np.ndarray) -> None:
        self._form = form
        self._units = units
        self._local = local
        self._judged = judged
        self._size = len(judged)
        self._probes = [target.node for target in local.trial.targets]
        record, self._nuisances = Nuisances.split_off(form.record)
        self._record = replace(record, states=np.where(judged[:, None], record.states[:1], 0))
        self._level = replace(record, states=np.where(judged[:, None], form.level.states[:1], 0))

    def by_phases(self) -> Verdict | None:
        if self._size > phases.MOST_NODES:
            return None
        length = len(self._local.training)
        for reading in Phases.readings(self._form.level, self._units):
            if reading.is_promising and self._gain("phase", reading.fair_residuals(self._probes, length)) > 0:
                return Verdict("phases", self._listed(reading.witness(), per_radian=True))
        return None

    def by_products(self) -> Verdict | None:
        if self._size > products.MOST_NODES:
            return None
        polynomial = Products.of(self._level)
        if len(polynomial.rows) <= 5 * self._size:
            return None
        residuals, count = polynomial.held_out_residuals(self._local.training, self._probes)
        is_better = count >= len(self._probes) and self._gain("product", residuals) > _DECISIVE
        return Verdict("products", self._listed(polynomial.witness())) if is_better else None

    def by_autoregression(self) -> Verdict:
        local = self._local
        size = self._size
        # Where the local models show no link, a baseline may have taken the links' slow effects with it.
        is_blind = not local.trial.gain and np.sum(local.links.neg_log_p > 2 * np.log(size)) < size / 3
        plain = Autoregression.of(self._level if is_blind else self._record, self._nuisances)
        lead = self._lead_of(plain)
        is_close = lead > -2 * _DECISIVE
        is_mixed = self._mixed_pairs()
        local_tests = _matrix(local.links, local.links.neg_log_p, size)
        if is_close and self._form.unmixing is None and plain.has_fast_links(local_tests):
            model = "fast"
            links = self._listed(plain.fast_witness())
            lagged = _matrix(local.links, local.links.odds, size)[links.targets, links.sources]
            links = links._replace(odds=links.odds + plain.agreement() * lagged)
        else:
            least = 0.5 if is_blind and lead > -4 * _CLOSE and plain.is_full else 0.0
            model, links = self._at_lags(plain, max(float(expit(lead / _CLOSE)), least))
            links = _doubted(links, _undirected(links, is_mixed) | (is_close and plain.maybe_mixed))
        directed = _matrix(links, links.neg_log_p, size) > np.log(20 * size)
        return Verdict(model, links, (plain.undirected_pairs() | is_mixed) & ~(directed | directed.T))

    def _at_lags(self, plain: Autoregression, share: float) -> tuple[str, Links]:
        """The leading model, and the evidence with this share for the linear one."""
        if share <= _SLIGHT_SHARE:
            return "local", self._local.links
        if through_shocks := _through_shocks(plain, self._local.training):
            return "shocks", _averaged(self._listed(through_shocks), self._local.links, 1.0, self._size)
        links = _averaged(self._listed(plain.lagged_witness()), self._local.links, share, self._size)
        return "linear" if share > 0.5 else "local", links

    def _lead_of(self, plain: Autoregression) -> float:
        if not plain.is_full:
            return -_DECISIVE
        if is_coarse(self._form.level):
            return np.inf
        return self._gain("linear", plain.held_out_residuals(self._local.training)[self._probes])

    def _mixed_pairs(self) -> np.ndarray:
        if self._form.unmixing is None:
            return np.zeros((self._size, self._size), bool)
        is_mixed = np.abs(self._form.unmixing - np.eye(self._size)) > _MIXED
        return is_mixed | is_mixed.T

    def _gain(self, name: str, residuals: np.ndarray) -> float:
        """Over the local models, less its own error."""
        loss = sum(difference(losses_of(self._local.on_held_out(residuals)), self._local.trial.losses))
        log.info("on held-out samples, the %s model gains %.3f over the local ones", name, -loss)
        return -loss if np.isfinite(loss) else -np.inf

    def _listed(self, witness: Witness, per_radian: bool = False) -> Links:
        """The judged pairs, in the record's units."""
        scales = self._units.scales
        factors = scales if per_radian else scales / scales.T
        links = witness._replace(weights=witness.weights * factors, errors=witness.errors * factors).listed()
        kept = self._judged[links.targets] & self._judged[links.sources]
        return Links(*(values[kept] for values in links))


def _doubted(links: Links, is_mixed: np.ndarray) -> Links:
    """The mixed pairs pass no test, and rank below the other links."""
    doubtful = is_mixed[links.targets, links.sources]
    odds = np.where(doubtful & (links.odds > 0), np.log1p(np.abs(links.odds)) - 2, links.odds)
    return links._replace(neg_log_p=np.where(doubtful, 0, links.neg_log_p), odds=odds)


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
    main, other = (lagged, local) if share > 0.5 else (local, lagged)
    share = max(share, 1 - share)
    odds = _matrix(other, other.odds, size)[main.targets, main.sources]
    # A model that predicts worse may be sure of what is only its own misfit.
    odds = np.minimum(odds, np.maximum(main.odds, 0) + _MOST_DISSENT)
    return main._replace(odds=share * main.odds + (1 - share) * odds)


def _undirected(links: Links, is_mixed: np.ndarray) -> np.ndarray:
    """The mixed pairs whose evidence is not far stronger one way, as what is left of the mixing acts both ways."""
    sizes = np.sqrt(2 * _matrix(links, links.neg_log_p, len(is_mixed)))
    return is_mixed & (sizes < 2 * sizes.T + linear.CLEAR_LEAD)
