"""The `reconstruct` verb."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._infer.judging import unjudged_nodes
from netlaw._infer.record import Record, even_record, in_fixed_order
from netlaw._io.checkpoints import Checkpoints
from netlaw._model.network import as_network
from netlaw._model.series import Series, as_series
from netlaw._model.spikes import Spikes
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.candidates import verdict
from netlaw._reconstruct.default import default
from netlaw._reconstruct.forms import best_form
from netlaw._reconstruct.nips import nips
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.search import Search
from netlaw._reconstruct.synapses import MOST_UNITS, synapses
from netlaw._reconstruct.windows import by_node, standardised
from netlaw._reconstruct.witness import Links, by_pair, matrix_of
from netlaw._results.predictor import Units
from netlaw._results.result import per_time
from netlaw._results.wiring import Wiring
from netlaw._runtime.checks import counted, node_name, one_of, whole_number
from netlaw._runtime.threads import progress, serial_blas
from netlaw._runtime.workers import Workers

_FEWEST_STEPS = 16


@serial_blas
def reconstruct(
    series: Any,
    method: str = "auto",
    *,
    undirected: bool = False,
    candidates: Any = None,
    seed: int = 0,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    **settings: Any,
) -> Wiring:
    """Find which nodes drive which, from one measured variable a node, or several.

    Each node's next sample is regressed on its own past and on the past of a few sources, by weighted least
    squares. A link's score is the evidence that its source improves that fit. A model of all nodes at once
    takes its place where that suits the record better. Spikes are judged by their correlograms.

    Args:
        series: A Series, or an array (time, node), of a flow or a map; or Spikes.
        method: "auto" chooses its own settings by validation on the record, and gives p-values
            and signed weights. "nips" is the published least-squares estimator.
        undirected: Whether every link goes both ways.
        candidates: A network whose links are the only possible ones.
        seed: Picks the nodes on which the default method chooses its settings.
        threads: By default, all that the process may use.
        executor: Its workers share the target nodes, in blocks. The result is the same.
        checkpoint: A folder that keeps each finished block, so that the same call resumes from them.
        settings: For "nips" only. `delay` (in samples; by default from mutual information) and
            `dimension` (from false nearest neighbours), or a list of `delays`; `own_order` and
            `source_order` (3 each); `basis` ("polynomial", "legendre", "chebyshev" or "fourier");
            `whole_network`, which gives the sources delays too.

    Returns:
        Each pair's score, weight and p-value, and the fitted model.

    Reference:
        Singhal, Kiss and Li, PNAS Nexus, pgaf397.

    >>> law = nl.Law({"x": "-x"}, {"x": "0.8*x_j"}, {"x": 0.5})
    >>> series = nl.simulate(law, np.eye(3, k=-1), 0, dt=0.1, steps=20_000, seed=0)
    >>> nl.reconstruct(series).links().toarray().astype(int).tolist()
    [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    """
    published = one_of("method", method, ("auto", "nips")) == "nips"
    if settings and not published:
        raise TypeError(f"the default method chooses its own settings; {', '.join(settings)} may go with method='nips'")
    workers = Workers(threads, executor, None if checkpoint is None else Checkpoints(checkpoint))
    if isinstance(series, Spikes):
        if published:
            raise ValueError("method='nips' takes a Series, not spike times")
        return _of_spikes(series, _possible(candidates, series, undirected), undirected, workers.local_threads)
    series = as_series(series)
    size = series.size
    steps = sum(len(run) - 1 for run in series.runs)
    if size < 2 or steps < _FEWEST_STEPS:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, node, variable): {size} node(s) and {steps} "
            f"step(s) in all. A wiring needs 2 nodes and {_FEWEST_STEPS} steps"
            + (". Is it transposed?" if size > steps else "")
        )
    possible = _possible(candidates, series, undirected)
    # One missing row marks a pause of any length.
    whole, units = standardised(in_fixed_order(even_record(series, 1, or_uneven=not published)))
    record = Nuisances.split_off(whole)[0]
    units = Units(*(values[:, : len(series.variables)] for values in units))
    unjudged = unjudged_nodes(by_node(record.states).reshape(size, -1))
    allowed = Allowed(~np.isin(np.arange(size), list(unjudged)), possible)

    def described(chosen: dict[str, Any]) -> dict[str, Any]:
        return {
            "nodes": series.nodes,
            "unjudged": {node_name(series.nodes, node): reason for node, reason in unjudged.items()},
            "settings": {"method": method} | chosen,
            "reading": series.description(),
            "remarks": tuple(_remarks(series, chosen, published)),
        }

    if not allowed.pairs:
        nowhere = np.zeros(0, int)
        scores, weights, neg_log_p = (matrix_of(size, nowhere, nowhere, np.zeros(0)) for _ in range(3))
        return Wiring(scores, weights, neg_log_p, **described({}))
    if published:
        scores, weights, chosen, model = nips(record, units, allowed.judged, workers, **settings)
        mask = 1 if possible is None else possible.toarray()
        scores, weights = (
            (values + values.T) / 2 * mask if undirected else values * mask for values in (scores, weights)
        )
        return Wiring(scores, weights, predictor=model, **described(chosen))

    with progress("Finding the links") as report:
        seed = whole_number("seed", seed, 0)

        def search_of(form: Record) -> Search:
            threads = workers.local_threads
            return Search(*Nuisances.split_off(form), allowed, seed, threads, lambda share: report(0.3 * share))

        form, search = best_form(whole, units, allowed.judged, search_of)
        record = Nuisances.split_off(form.record)[0]
        ranked = default(record, search, units, allowed, workers, lambda share: report(0.3 + 0.7 * share))
    found = verdict(form, units, ranked, allowed.judged)
    step = 1.0 if record.discrete else record.dt
    links = by_pair(found.links, size, allowed, undirected)
    links = links._replace(weights=links.weights / step, errors=links.errors / step, delays=links.delays * step)
    chosen = {"model": found.model, **ranked.settings, "trial_mean": form.trial_mean, "glitches": form.glitches}
    chosen |= {"baseline": form.baseline, "unmixed": form.unmixing is not None}
    predictor = replace(ranked.predictor, baseline=form.baseline, unmixing=form.unmixing)
    return _wiring(links, size, allowed, found.simultaneous, predictor=predictor, **described(chosen))


def _of_spikes(spikes: Spikes, possible: sparse.csr_array | None, undirected: bool, threads: int) -> Wiring:
    if not 2 <= spikes.size <= MOST_UNITS:
        raise ValueError(f"a wiring needs the spikes of 2 to {MOST_UNITS:,} units, and these are of {spikes.size:,}")
    witness, together = synapses(spikes, threads)
    allowed = Allowed(np.ones(spikes.size, bool), possible)
    remarks = (
        "A weight is the number of spikes that one spike of the source adds to the target's. Delays are in seconds.",
        "What units share over more than about 10 ms was taken out.",
    )
    links = by_pair(witness.listed(), spikes.size, allowed, undirected)
    described = {"nodes": spikes.nodes, "settings": {"method": "auto", "model": "spikes"}, "remarks": remarks}
    return _wiring(links, spikes.size, allowed, together, reading=spikes.description(), **described)


def _wiring(links: Links, size: int, allowed: Allowed, together: np.ndarray | None, **described: Any) -> Wiring:
    matrices = {
        name: matrix_of(size, links.targets, links.sources, getattr(links, name))
        for name in ("weights", "neg_log_p", "errors", "delays", "stability")
    }
    scores = matrix_of(size, links.targets, links.sources, np.logaddexp(0, links.odds))
    simultaneous = None if together is None else sparse.csr_array(together)
    return Wiring(scores, tested=allowed.pairs, simultaneous=simultaneous, **matrices, **described)


def _possible(candidates: Any, series: Series | Spikes, undirected: bool) -> sparse.csr_array | None:
    if candidates is None:
        return None
    network = as_network(candidates, series.nodes)
    if network.size != series.size:
        raise ValueError(
            f"the record has {series.size} nodes, but the candidates have shape {(network.size, network.size)}"
        )
    linked = network.linked + network.linked.T if undirected else network.linked
    return sparse.csr_array(sparse.tril(linked, -1) + sparse.triu(linked, 1))


def _remarks(series: Series, settings: dict[str, Any], published: bool) -> Iterator[str]:
    is_map = series.discrete or settings.get("map")
    effect = "next value" if is_map else f"rate of change, {per_time(series.time_unit)}"
    size = "size of the effect" if published or settings.get("model") == "products" else "effect"
    if settings.get("model") == "phases":
        yield f"A weight is the amplitude of a sine of the phases' difference in the target's {effect}."
    else:
        yield f"A weight is the {size} of one unit of the source on the target's {effect}."
    if settings.get("model") == "fast":
        yield "Links act mostly within one sample, so they were found there, and directed by which end leads."
    if settings.get("trial_mean"):
        yield "The response that all trials share was taken out."
    if settings.get("common_drive") and settings.get("model") == "local":
        yield "What all nodes share was taken out."
    if memory := settings.get("baseline"):
        yield f"Each node's baseline, its mean over about the last {memory} samples, was taken out."
    if settings.get("unmixed"):
        yield "Channels pick each other up within a sample, which was undone."
    if count := settings.get("glitches"):
        yield f"{counted(count, 'sample')} looked like glitches, and were bridged."
    if series.inputs:
        yield "The measured inputs were " + ("not used, so they may pass for links." if published else "allowed for.")
    if series.clamped:
        yield "Clamped nodes were " + ("fitted like any other." if published else "taken as sources only.")
