"""The `discover` verb."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netlaw._checks import abridged, one_of, whole_number
from netlaw._discover import rewiring
from netlaw._discover.assembly import assemble
from netlaw._discover.design import Design
from netlaw._discover.diagnosis import findings, is_exact, rivals
from netlaw._discover.fit import Fit, first_fit
from netlaw._discover.joint import audit_network, find_network
from netlaw._discover.library import Library
from netlaw._discover.noise import Noise, NoiseFit
from netlaw._discover.record import as_record
from netlaw._discover.refit import final_fit
from netlaw._discover.result import Discovery
from netlaw._discover.shapes import fit_constants
from netlaw._judging import unjudged_nodes
from netlaw._network import Network, as_network
from netlaw._series import as_series
from netlaw._work import progress, serial_blas, thread_count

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
    """
    neural = one_of("method", method, ("direct", "neural")) == "neural"
    seed, threads, series = whole_number("seed", seed, 0), thread_count(threads), as_series(series)
    given = None if network is None else as_network(network, series.nodes)
    whole = as_record(series, given or Network({}, series.size, series.nodes))
    with serial_blas, progress("Finding the law") as report:
        record = whole.excerpt(_SEARCHED)
        library, design = Library(record, terms, extra_terms), Design(record, threads)
        unjudged = unjudged_nodes(np.concatenate(list(record.states[: len(record.variables)]), 1))
        unjudged |= dict.fromkeys(whole.unrecorded, "hardly recorded")
        barred = np.isin(np.arange(record.size), list(unjudged))
        if given is None:
            fit = first_fit(design, library, None)
            fit.correct()
            rewired = find_network(fit, whole, barred, report)
            fit = rewired.fit
            design, library = Design(fit.design.record, threads), fit.library
        networks = None
        if neural:
            from netlaw._discover.neural import propose, train

            networks = train(design.record, seed, threads, device, report)
            fit = first_fit(design, library, propose(networks, library))
        elif given is not None:
            fit = first_fit(design, library, None)
        if given is not None or neural or rewired.links is None:
            fit.settle(not neural, report)
        if given is not None:
            rewired = audit_network(fit, whole, barred, report)
            fit = rewired.fit

        used = fit.design.record.network
        ambiguities = list(_ambiguities(fit))
        fit = fit.on(whole.on(used))
        design = fit.design
        finals = [final_fit(design, fit_constants(design, e, snap=True)) for e in fit.equations]
        equations = [final.equation for final in finals]
        noise_fit = NoiseFit(design, equations, fit.library.variance_terms(), samples=200_000)
        noises = [
            Noise() if is_exact(design, e) else noise for e, noise in zip(equations, noise_fit.variances(), strict=True)
        ]
        law, estimates = assemble(design.record, finals, noises, noise_fit.covariances(noises))
        unexplained = findings(design, [final.held_out for final in finals if not is_exact(design, final.equation)])

    missing, unsupported, reweighted = ([], [], []) if given is None else rewiring.differences(given, used)
    if given is None:
        ambiguities += rewiring.doubts(used, rewired.links, unjudged)
    elif silent := [used.nodes[k] if used.nodes else k for k, why in unjudged.items() if why in ("constant", "hardly recorded")]:
        ambiguities.append(f"the law of nodes that are constant or hardly recorded, which were left out: {abridged(silent)}")
    if rewired.hidden_links:
        unexplained.append(
            "nodes drive each other, but not along the given links. A[i, j] is the link j -> i: is the network "
            "transposed, or in another order? Leave it out to have it found"
        )
    rewired_at_all = given is None or missing or unsupported or reweighted
    return Discovery(
        law,
        tuple(estimates),
        used if used.layers else rewiring.as_wiring(used, None, {}, None),
        float(np.nanmedian(whole.steps)),
        round(1 / (1 - design.blend)) if design.blend < 0.99 else np.inf,
        dict(
            zip(whole.variables, np.pad(design.sensor, (0, len(equations) - len(design.sensor))).tolist(), strict=True)
        ),
        (*rewiring.describe(missing, unsupported, reweighted), *unexplained),
        tuple(ambiguities),
        rewiring.as_wiring(used, rewired.links, unjudged, given) if rewired_at_all else None,
        tuple(missing),
        tuple(unsupported),
        networks and networks.beside(law, fit.library),
    )


def _ambiguities(fit: Fit) -> Iterator[str]:
    record = fit.design.record
    layers = list(record.network.layers)
    for k, layer in enumerate(layers):
        if record.network.layers[layer].nnz and fit.library.is_regular(k):
            yield (
                f"own terms from the part of the coupling ({layer}) that depends on the target alone, as all nodes "
                "have the same in-strength; the form with the fewest terms was taken"
            )
    for name, choice in zip(record.variables, fit.choices, strict=False):
        for term, others in rivals(choice, layers):
            yield f"{term} from {' or '.join(others)}, in the drift of {name}"
    if not fit.blend_decided:
        yield "whether the state moves in Euler steps or continuously between samples; Euler steps were taken"
