"""The `discover` verb."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from netlaw._discover.conclusion import conclude
from netlaw._discover.excerpts import check_shapes, for_regression
from netlaw._discover.hidden import stated_hidden
from netlaw._discover.job import Found, Job
from netlaw._discover.outcome import by_filter, by_regression
from netlaw._discover.pool import stated_by_node
from netlaw._discover.result import Discovery
from netlaw._discover.search import Stated
from netlaw._discover.stream import Stream
from netlaw._discover.withheld import without_network
from netlaw._infer.sensors import stated_kinds
from netlaw._model.network import Network, as_network
from netlaw._model.series import as_series
from netlaw._runtime.checks import one_of, positive_number, whole_number
from netlaw._runtime.threads import progress, serial_blas
from netlaw._runtime.workers import Workers


def discover(
    series: Any,
    network: Any = None,
    method: str = "direct",
    *,
    terms: Any = None,
    extra_terms: Any = None,
    sensor: Any = "auto",
    by_node: Any = "auto",
    hidden: Any = "auto",
    time_limit: float | None = 120,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
) -> Discovery:
    """Find own, coupling and noise in dx_i = [own + sum_j A_ij coupling] dt + noise dW_i.

    The terms minimise an extended BIC (Chen and Chen, Biometrika 95, 759, 2008): the deviance of a Gaussian
    filter's innovations, plus a cost for each term. The sensor, coarse steps, gaps, phases and coefficients that
    differ by node are noticed and allowed for. Where the library's terms misfit or are many, formulas beyond it
    are sought, and so are hidden variables and a delay of the links. There is no threshold to set.

    Args:
        series: A Series with one or more variables of every node.
        network: A[i, j] is the weight of the link j -> i: an array, a sparse array, a networkx
            graph, or a dict of those by layer. If None, it is found too.
        method: What proposes the terms. "direct" ranks them on the increments. "neural" (LaGNA)
            trains three networks and ranks them on those. Both end in the same refit.
        terms: The only candidates, as formulas: a list, in which those with a `_j` are couplings,
            or a dict with the lists "own" and "coupling".
        extra_terms: Candidates to add, in the same form.
        sensor: "auto", "none", or one or more of "white", "relative", "counts", "coloured", "lagging", "averaged"
            and "glitches".
        by_node: "auto", "none", or the terms whose coefficients differ by node, as formulas.
        hidden: "auto", "none", or the number of variables that a node has beside the measured ones.
        time_limit: The seconds after which no further formula or hidden variable is sought, or None. The result
            says if that cut the search short.
        seed: For the neural training. The direct method always gives the same result.
        threads: By default, all that the process may use.
        device: Where torch trains.
        executor: Its workers share the refit on the whole record, by blocks of time. The result is the same.

    Returns:
        The law, its estimates with their errors, and whether it explains the record.

    Reference:
        Gao, Barzel and Yan, Nat. Commun. 15, 6029 (2024).

    >>> law = nl.Law({"x": "-x"}, {"x": "0.8*x_j"}, {"x": 0.5})
    >>> series = nl.simulate(law, np.eye(3, k=-1), 0, dt=0.01, steps=400_000, every=10, seed=0)
    >>> nl.discover(series, np.eye(3, k=-1)).table()["value"].round(1).tolist()
    [-1.0, 0.8, 0.5]
    """
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    seed = whole_number("seed", seed, 0)
    workers = Workers(threads, executor)
    series = as_series(series)
    fields = series.variables + tuple(series.inputs)
    deadline = time.monotonic() + (np.inf if time_limit is None else positive_number("time_limit", time_limit))
    stated = Stated(stated_kinds(sensor), stated_by_node(by_node, fields), stated_hidden(hidden), deadline)
    given = None if network is None else as_network(network, series.nodes)
    check_shapes(series, given or Network({}, series.size))
    with serial_blas, progress("Finding the law") as shown:
        job = Job(series, given, stated, terms, extra_terms, workers.local_threads, lambda share: shown(0.7 * share))
        searched, networks = _searched(job, given is not None, (seed, device) if neural else None)
        rewired = searched.rewired
        search = searched.search
        delay = searched.delay
        whole = delay.extended(series) if delay else series
        record = rewired.fit.design.record
        links = given if given and record.fitted else record.network
        stream = Stream(whole, links, record.wrapped, workers, lambda share: shown(0.7 + 0.3 * share))
        outcome = by_regression(rewired.fit, stream) if search is None else by_filter(search, stream)
        found = replace(conclude(rewired, outcome, whole, given, links, job.unjudged), reading=series.description())
    if networks and not (search and search.hidden) and not delay:
        found = replace(
            found,
            networks=networks.beside(found.law, rewired.fit.library, for_regression(job.record).on(record.network)),
        )
    return delay.written_into(found) if delay else found


def _searched(job: Job, has_network: bool, training: tuple[int, str] | None) -> tuple[Found, Any]:
    """With the trained networks, if a seed and a device for them are given."""
    found = None if has_network else without_network(job)
    if training is None or (found and found.search and found.search.hidden):
        return found or job.on_network(None, None), None
    from netlaw._discover.neural import propose, train

    fit = found and found.rewired.fit
    record, library = (fit.design.record, fit.library) if fit else (for_regression(job.record), job.library)
    networks = train(record, training[0], job.threads, training[1], job.report)
    return job.on_network(found.rewired if found else None, propose(networks, library)), networks
