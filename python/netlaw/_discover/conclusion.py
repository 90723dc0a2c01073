"""From the last fit to the result, with its checks and its caveats."""

from collections.abc import Iterator, Mapping

import numpy as np

from netlaw._discover import rewiring
from netlaw._discover.assembly import assemble
from netlaw._discover.confinement import confined
from netlaw._discover.diagnosis import rivals
from netlaw._discover.excerpts import steps_of
from netlaw._discover.fit import Fit
from netlaw._discover.joint import Rewired
from netlaw._discover.outcome import Outcome
from netlaw._discover.result import Discovery
from netlaw._discover.sample import sample_of
from netlaw._model.network import Network
from netlaw._model.series import Series
from netlaw._runtime.checks import abridged, node_name

_WRONG_NETWORK = (
    "nodes drive each other, but not along the given links. A[i, j] is the link j -> i: is the network "
    "transposed, or in another order? Leave it out to have it found"
)


def conclude(
    rewired: Rewired,
    outcome: Outcome,
    series: Series,
    given: Network | None,
    network: Network,
    unjudged: Mapping[int, str],
) -> Discovery:
    record = outcome.design.record
    law, estimates = assemble(record, network, outcome.finals, outcome.noises, outcome.covariances)
    law, simulated = confined(law, record, outcome.substeps)
    changes = ([], [], []) if given is None or given is network else rewiring.differences(given, network)
    unexplained = list(rewiring.describe(*changes))
    if rewired.hidden_links:
        unexplained.append(_WRONG_NETWORK)
    unexplained += outcome.unexplained
    ambiguities = list(_ambiguities(rewired.fit, outcome))
    dead = [k for k, reason in unjudged.items() if reason in ("constant", "hardly recorded")]
    is_one_system = series.size == 1 and given is None
    if given is None and not is_one_system:
        ambiguities += rewiring.doubts(network, rewired.links, unjudged)
    elif dead:
        names = abridged(node_name(record.network.nodes, k) for k in dead)
        ambiguities.append(f"the law of nodes that are constant or hardly recorded, which were left out: {names}")
    has_wiring = (given is None or any(changes)) and not is_one_system
    wiring = rewiring.as_wiring(network, rewired.links, unjudged, given) if has_wiring else None
    audit = [] if given is None or series.size == 1 else [_AUDITS[rewired.audited]]
    return Discovery(
        law=law,
        estimates=(*estimates, *outcome.starts),
        network=network if network.layers else wiring or network,
        dt=float(np.nanmedian(steps_of(series))),
        substeps=outcome.substeps,
        sensor=outcome.sensor,
        sensor_noise={
            name: outcome.sensor.deviation(name, x) for name, x in zip(series.variables, record.sample, strict=False)
        },
        unexplained=tuple(unexplained),
        ambiguities=tuple(ambiguities),
        wiring=wiring,
        missing_links=tuple(changes[0]),
        unsupported_links=tuple(changes[1]),
        reading=series.description(),
        time_unit=series.time_unit,
        checks=(outcome.check, *audit, simulated),
        sample=sample_of(outcome.design, outcome.residuals, series, record.variables),
    )


_AUDITS = {
    True: "Every pair of nodes was tested for a link that differs from the given network's.",
    False: "The given network was not checked, as the record is too short or too large for that.",
}


def _ambiguities(fit: Fit, outcome: Outcome) -> Iterator[str]:
    record = fit.design.record
    layers = list(record.network.layers)
    for name, other in record.ties:
        meaning = f"{name} is {other} one step earlier" if record.discrete else f"{other} is the rate of {name}"
        meaning = f"{other} adds to the rate of {name}" if name in record.loose else meaning
        yield f"a hidden variable from any transformation of it; here {meaning}"
    for k, layer in enumerate(layers):
        if record.network.layers[layer].nnz and fit.library.is_regular(k):
            yield (
                f"own terms from the part of the coupling ({layer}) that depends on the target alone, as all nodes "
                "have the same in-strength; the form with the fewest terms was taken"
            )
    for name, choice, final in zip(record.variables, fit.choices, outcome.finals, strict=False):
        for term, others in rivals(choice, final.equation.terms, layers):
            yield f"{term} from {' or '.join(others)}, in the drift of {name}"
