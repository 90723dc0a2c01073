"""The default estimator: validated settings, a sparse fit for each target, and a ranking of all pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netlaw._infer.record import Record
from netlaw._reconstruct.alike import shared_law
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.ranking import log_factors, log_odds, sharpened
from netlaw._reconstruct.search import Search
from netlaw._reconstruct.sources import Sources
from netlaw._reconstruct.survey import Job, Survey
from netlaw._reconstruct.target import Evidence
from netlaw._reconstruct.validation import Trial, improves
from netlaw._reconstruct.windows import by_node
from netlaw._reconstruct.witness import Links
from netlaw._results.local_linear import link_effects, local_linear_predictor
from netlaw._results.predictor import Predictor, Units
from netlaw._results.wiring import LARGEST_DENSE
from netlaw._runtime.workers import Workers

_KEPT = 32  # Sources a node in a sparse result.
_ALIKE_WINDOW = 4
_ALIKE_WORK = 2e8  # Pair-samples up to which a shared law is tried.


@dataclass(frozen=True)
class Ranked:
    """The local linear models' evidence, and the trial on held-out samples that chose their settings."""

    links: Links
    settings: dict[str, Any]
    predictor: Predictor
    trial: Trial
    training: np.ndarray

    def on_held_out(self, residuals: np.ndarray) -> np.ndarray:
        """Residuals (probe, time) at the trial's held-out samples alone."""
        return np.where(np.isfinite(self.trial.losses), residuals, np.nan)


def default(
    record: Record, search: Search, units: Units, allowed: Allowed, workers: Workers, report: Callable[[float], None]
) -> Ranked:
    judged = allowed.judged
    threads = workers.local_threads
    chosen, for_weights, trial = search.run()
    most = None if record.size <= LARGEST_DENSE else _KEPT
    stages = tuple(chosen) if for_weights is chosen[-1] else (*chosen, for_weights)
    survey = Survey(record, allowed, stages, len(chosen) - 1, most)
    evidence, models = survey.run(workers, report)
    last = Sources(record, for_weights, judged, threads)
    found = evidence[len(chosen) - 1]
    if not found:
        raise ValueError("the record is too short, or has too many gaps: no node has a dozen complete steps")

    nodes, variables, sources_of = _pairs(found)
    vectors = np.concatenate([e.vectors for e in found.values()])
    factors, share = log_factors(vectors, threads)
    if len(chosen) > 1 and most is None:
        shorter = np.concatenate([evidence[0][job].vectors for job in found])
        factors = (factors + log_factors(shorter, threads)[0]) / 2
    estimated = [_with_estimates(e, evidence[-1][job]) for job, e in found.items()]
    weights, errors, delays, causes = _weights(last, estimated)
    odds = log_odds(factors, sources_of, share)
    has_few_links = sum(len(model["sources"]) for model in models.values()) < 2 * len(models)
    alike = _alike_scores(record, units, judged, allowed, search, threads) if has_few_links else None
    neg_log_p = np.concatenate([e.neg_log_p for e in found.values()])
    # Of a large network only the best pairs are kept, so they show no typical one.
    neg_log_p = sharpened(vectors, neg_log_p) if most is None else neg_log_p
    if alike is not None:
        odds = np.log(share) + 2 * alike[nodes, sources_of] + np.maximum(neg_log_p - 2 * np.log(record.size), 0)
    ratios = units.scales[nodes, variables] / units.scales[sources_of, causes.astype(int)]
    stability = np.concatenate([e.stability for e in found.values()])
    settings = chosen[-1]
    shown = {
        "windows": [stage.window for stage in chosen],
        "pieces": settings.pieces,
        "knots": settings.knots,
        "source_order": settings.source_order,
        "late_lags": list(settings.late_lags),
        "shared_course": settings.course is not None,
        "common_drive": settings.drive is not None,
        "shared_law": alike is not None,
    }
    step = 1.0 if record.discrete else record.dt
    predictor = local_linear_predictor(units, step, for_weights.reach, None, vars(last.model), list(models.values()))
    links = Links(nodes, sources_of, odds, neg_log_p, weights * ratios, errors * ratios, delays, stability)
    losses, alone = (search.at_all_times(values, np.nan) for values in (trial.losses, trial.alone))
    trial = replace(trial, losses=losses, alone=alone)
    return Ranked(links, shown, predictor, trial, search.at_all_times(search.training, True))


def _with_estimates(judged: Evidence, estimated: Evidence) -> Evidence:
    """The judged sources, with the estimates of the stage for the weights."""
    place = np.minimum(np.searchsorted(estimated.sources, judged.sources), len(estimated.sources) - 1)
    estimates = estimated.estimates[place] * (estimated.sources[place] == judged.sources)[:, None]
    return judged._replace(estimates=estimates, precision=estimated.precision)


def _pairs(found: dict[Job, Evidence]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, variables = np.repeat(np.array(list(found)), [len(e.sources) for e in found.values()], 0).T
    return nodes, variables, np.concatenate([e.sources for e in found.values()])


def _weights(sources: Sources, found: Sequence[Evidence]) -> np.ndarray:
    """(4, pair): the weight, its error, the delay, and the source's variable that acts.

    A faint link, or one seen through a long window, is measured along the links' common time course.
    """
    clear = np.concatenate([e.estimates[e.neg_log_p > 8] for e in found]).astype(float)
    course = None
    if len(clear) >= 3:
        unit = clear / np.linalg.norm(clear, axis=1, keepdims=True)
        course = np.linalg.eigh(unit.T @ unit)[1][:, -1]
    weights = []
    for evidence in found:
        estimates = evidence.estimates.astype(float)
        if course is not None:
            pull = evidence.precision @ course
            along = np.outer(estimates @ pull / (course @ pull), course)
            explained, whole = (((b @ evidence.precision) * b).sum(1) for b in (along, estimates))
            is_blurred = (explained > 0.5 * whole) & (sources.settings.window > 4)
            is_faint = evidence.neg_log_p < 3
            estimates = np.where((is_blurred | is_faint)[:, None], along, estimates)
        weights.append(link_effects(vars(sources.model), estimates, evidence.precision))
    return np.concatenate(weights, 1)


def _alike_scores(
    record: Record, units: Units, judged: np.ndarray, allowed: Allowed, search: Search, threads: int
) -> np.ndarray | None:
    """Scores from a law shared among nodes, if that predicts held-out samples better than their own fits."""
    nodes = np.flatnonzero(judged)
    (_, variables, length) = by_node(record.states).shape
    if variables > 1 or len(nodes) < 10 or len(nodes) ** 2 * length > _ALIKE_WORK or length > 10 * len(nodes):
        return None
    if any(trial.gain > 1 for trial in search.trials):
        return None
    trial = [trial for trial in search.trials if trial.settings.window <= _ALIKE_WINDOW][-1]
    window = trial.settings.window
    probes = [node for node, _ in search.probes]
    shared = shared_law(record, units, nodes, allowed, window, search.training, 2, threads)
    beats_own_fits = improves(trial.losses, shared.losses[probes], margin=0.1)
    if not (beats_own_fits and improves(shared.mean_field_losses, shared.losses, margin=0.1)):
        return None
    return shared_law(record, units, nodes, allowed, window, np.ones(length, bool), 6, threads).scores
