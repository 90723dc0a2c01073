"""The `reconstruct` verb."""

from concurrent.futures import Executor
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._infer.judging import unjudged_nodes
from netlaw._infer.record import even_record
from netlaw._io.checkpoints import Checkpoints
from netlaw._model.network import as_network
from netlaw._model.series import Series, as_series
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.default import default
from netlaw._reconstruct.nips import nips
from netlaw._reconstruct.windows import by_node, standardised
from netlaw._results.result import per_time
from netlaw._results.wiring import LARGEST_DENSE, Wiring
from netlaw._runtime.checks import one_of, whole_number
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
    squares. A link's score is the evidence that its source improves that fit.

    Args:
        series: A Series, or an array (time, node), of a flow or a map.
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
    series, workers = (
        as_series(series),
        Workers(threads, executor, None if checkpoint is None else Checkpoints(checkpoint)),
    )
    size, steps = series.size, sum(len(run) - 1 for run in series.runs)
    if size < 2 or steps < _FEWEST_STEPS:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, node, variable): {size} node(s) and {steps} "
            f"step(s) in all. A wiring needs 2 nodes and {_FEWEST_STEPS} steps"
            + (". Is it transposed?" if size > steps else "")
        )
    possible = _possible(candidates, series, undirected)
    record, units = standardised(even_record(series, 1))  # One missing row marks a pause of any length.
    unjudged = unjudged_nodes(by_node(record.states).reshape(size, -1))
    allowed = Allowed(~np.isin(np.arange(size), list(unjudged)), possible)

    def matrix(targets: np.ndarray, sources: np.ndarray, values: np.ndarray) -> Any:
        entries = sparse.csr_array((values, (targets, sources)), shape=(size, size))
        return entries.toarray() if size <= LARGEST_DENSE else entries

    def result(scores: Any, weights: Any, neg_log_p: Any, chosen: dict[str, Any], **more: Any) -> Wiring:
        names = {series.nodes[node] if series.nodes else node: reason for node, reason in unjudged.items()}
        more |= {"reading": series.description(), "remarks": _remarks(series, chosen, published)}
        return Wiring(scores, weights, neg_log_p, series.nodes, names, {"method": method} | chosen, **more)

    tested = allowed.pairs
    if not tested:
        return result(*(matrix(*np.zeros((2, 0), int), np.zeros(0)) for _ in range(3)), {})  # type: ignore[call-arg]
    if published:
        scores, weights, chosen, model = nips(record, units, allowed.judged, workers, **settings)
        mask = 1 if possible is None else possible.toarray()
        scores, weights = (
            (values + values.T) / 2 * mask if undirected else values * mask for values in (scores, weights)
        )
        return result(scores, weights, None, chosen, predictor=model)

    with progress("Finding the links") as report:
        ranked = default(record, units, allowed, whole_number("seed", seed, 0), workers, report)
    # A pair has one test for each variable of its target, and for each direction if undirected.
    ends = ranked.targets, ranked.sources
    if undirected:
        ends = np.minimum(*ends), np.maximum(*ends)
    pairs, which, tests = np.unique(ends[0] * size + ends[1], return_inverse=True, return_counts=True)
    best = np.lexsort((ranked.odds, which))[tests.cumsum() - 1]
    neg_log_p = np.zeros(len(pairs))
    np.maximum.at(neg_log_p, which, ranked.neg_log_p - np.log(tests[which]))
    odds, weights = ranked.odds[best], ranked.weights[best]
    if undirected and len(series.variables) == 1:
        odds, weights = np.bincount(which, ranked.odds), np.bincount(which, ranked.weights) / tests
    targets, sources = np.divmod(pairs, size)
    values = np.array([np.logaddexp(0, odds), weights, neg_log_p])
    if undirected:
        targets, sources, values = (np.append(targets, sources), np.append(sources, targets), np.tile(values, 2))
    matrices = [matrix(targets, sources, row) for row in values]
    return result(matrices[0], matrices[1], matrices[2], ranked.settings, tested=tested, predictor=ranked.predictor)


def _possible(candidates: Any, series: Series, undirected: bool) -> sparse.csr_array | None:
    if candidates is None:
        return None
    network = as_network(candidates, series.nodes)
    if network.size != series.size:
        raise ValueError(
            f"the series has shape {series.runs[0].shape}, read as (time, node, variable), but the candidates "
            f"have shape {(network.size, network.size)}"
        )
    total = sum(abs(matrix) + undirected * abs(matrix).T for matrix in network.layers.values())
    return sparse.csr_array(sparse.tril(total, -1) + sparse.triu(total, 1) > 0)


def _remarks(series: Series, settings: dict[str, Any], published: bool) -> tuple[str, ...]:
    is_map = series.discrete or settings.get("map")
    effect = "next value" if is_map else f"rate of change, {per_time(series.time_unit)}"
    size = "size of the effect" if published else "effect"
    remarks = [f"A weight is the {size} of one unit of the source on the target's {effect}."]
    if settings.get("common_drive"):
        remarks.append("What all nodes share was taken out.")
    if settings.get("trend_degree") is not None:
        remarks.append("A slow trend was taken out of each run.")
    if series.inputs:
        remarks.append("The measured inputs were not used, so they may pass for links.")
    return tuple(remarks)
