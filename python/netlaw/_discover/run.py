"""The `discover` verb."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from netlaw._discover.conclusion import conclude
from netlaw._discover.design import Design
from netlaw._discover.excerpts import check_shapes, excerpt, subnetwork_excerpt
from netlaw._discover.fit import first_fit
from netlaw._discover.joint import audit_network, find_network
from netlaw._discover.library import Library
from netlaw._discover.result import Discovery
from netlaw._infer.judging import unjudged_nodes
from netlaw._model.network import Network, as_network
from netlaw._model.series import as_series
from netlaw._runtime.checks import one_of, whole_number
from netlaw._runtime.threads import progress, serial_blas
from netlaw._runtime.workers import Workers

_SEARCHED = 1_200_000  # Node-steps on which terms are chosen. The refit uses all.


def discover(
    series: Any,
    network: Any = None,
    method: str = "direct",
    *,
    terms: Any = None,
    extra_terms: Any = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
) -> Discovery:
    """Find own, coupling and noise in dx_i = [own + sum_j A_ij coupling] dt + noise dW_i.

    The terms minimise an extended BIC (Chen and Chen, Biometrika 95, 759, 2008): the weighted misfit of the
    increments, plus a cost for each term. Sensor noise, coarse steps, gaps, phases and constants that differ by
    node are noticed and allowed for. There is no threshold to set.

    Args:
        series: A Series with every variable of every node.
        network: A[i, j] is the weight of the link j -> i: an array, a sparse array, a networkx
            graph, or a dict of those by layer. If None, it is found too.
        method: What proposes the terms. "direct" ranks them on the increments. "neural" (LaGNA)
            trains three networks and ranks them on those. Both end in the same refit.
        terms: The only candidates, as formulas: a list, in which those with a `_j` are couplings,
            or a dict with the lists "own" and "coupling".
        extra_terms: Candidates to add, in the same form.
        seed: For the neural training. The direct method always gives the same result.
        threads: By default, all that the process may use.
        device: Where torch trains.
        executor: Its workers share the refit on the whole record, by blocks of time. The result is the same.

    Returns:
        The law, its estimates with their errors, and whether it explains the record.

    Reference:
        Gao, Barzel and Yan, Nat. Commun. 15, 6029 (2024).

    >>> law = nl.Law({"x": "-x"}, {"x": "0.8*x_j"}, {"x": 0.5})
    >>> series = nl.simulate(law, np.eye(3, k=-1), 0, dt=0.1, steps=20_000, seed=0)
    >>> nl.discover(series, np.eye(3, k=-1)).table()["value"].round(1).tolist()
    [-1.0, 0.8, 0.5]
    """
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    seed, workers, series = whole_number("seed", seed, 0), Workers(threads, executor), as_series(series)
    threads = workers.local_threads
    given = None if network is None else as_network(network, series.nodes)
    links = given or Network({}, series.size, series.nodes)
    check_shapes(series, links)
    with serial_blas, progress("Finding the law") as shown:

        def report(fraction: float) -> None:
            shown(0.7 * fraction)

        record = excerpt(series, links, _SEARCHED) if given is None else subnetwork_excerpt(series, given, _SEARCHED)
        design, library = Design(record, threads), Library(record, terms, extra_terms)
        unjudged = unjudged_nodes(np.concatenate(list(record.states[: len(record.variables)]), 1))
        unjudged |= dict.fromkeys(record.unrecorded, "hardly recorded")
        barred = np.isin(np.arange(record.size), list(unjudged))

        if given is None:
            fit = first_fit(design, library, None)
            fit.correct()
            is_whole = record.states.shape[2] == sum(map(len, series.runs))
            rewired = find_network(fit, record if is_whole else excerpt(series, links), barred, report)
            design, library = Design(rewired.fit.design.record, threads), rewired.fit.library
        networks = proposals = None
        if neural:
            from netlaw._discover.neural import propose, train

            networks = train(design.record, seed, threads, device, report)
            proposals = propose(networks, library)
        if given is not None or neural or rewired.links is None:
            fit = first_fit(design, library, proposals)
            fit.settle(not neural, report)
            rewired = replace(rewired, fit=fit) if given is None else audit_network(fit, series, barred, report)

        found = conclude(rewired, series, given, unjudged, workers, lambda fraction: shown(0.7 + 0.3 * fraction))
    return replace(found, networks=networks.beside(found.law, rewired.fit.library)) if networks else found
