"""The `discover` verb."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from netlaw._checks import one_of, whole_number
from netlaw._discover.conclusion import conclude
from netlaw._discover.design import Design
from netlaw._discover.fit import first_fit
from netlaw._discover.joint import audit_network, find_network
from netlaw._discover.library import Library
from netlaw._discover.recording import Recording
from netlaw._discover.result import Discovery
from netlaw._judging import unjudged_nodes
from netlaw._network import Network, as_network
from netlaw._series import as_series
from netlaw._work import progress, serial_blas
from netlaw._workers import Crew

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

    Sensor noise, coarse steps, gaps, phases and constants that differ by node are noticed and
    allowed for. There is no threshold to set.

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
    """
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    seed, crew, series = whole_number("seed", seed, 0), Crew(threads, executor), as_series(series)
    threads = crew.local_threads
    given = None if network is None else as_network(network, series.nodes)
    recording = Recording(series, given or Network({}, series.size, series.nodes))
    with serial_blas, progress("Finding the law") as shown:

        def report(fraction: float) -> None:
            shown(0.7 * fraction)

        record = recording.excerpt(_SEARCHED) if given is None else recording.sample(_SEARCHED)
        design, library = Design(record, threads), Library(record, terms, extra_terms)
        unjudged = unjudged_nodes(np.concatenate(list(record.states[: len(record.variables)]), 1))
        unjudged |= dict.fromkeys(record.unrecorded, "hardly recorded")
        barred = np.isin(np.arange(record.size), list(unjudged))

        if given is None:
            fit = first_fit(design, library, None)
            fit.correct()
            rewired = find_network(fit, recording.whole, barred, report)
            design, library = Design(rewired.fit.design.record, threads), rewired.fit.library
        networks = proposals = None
        if neural:
            from netlaw._discover.neural import propose, train

            networks = train(design.record, seed, threads, device, report)
            proposals = propose(networks, library)
        if given is not None or neural or rewired.links is None:
            fit = first_fit(design, library, proposals)
            fit.settle(not neural, report)
            rewired = replace(rewired, fit=fit) if given is None else audit_network(fit, recording, barred, report)

        found = conclude(rewired, recording, unjudged, crew, lambda fraction: shown(0.7 + 0.3 * fraction))
    return replace(found, networks=networks.beside(found.law, rewired.fit.library)) if networks else found
