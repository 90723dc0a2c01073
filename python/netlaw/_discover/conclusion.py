"""From the settled search to the result: the refit on the whole record, its checks and its caveats."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from netlaw._discover import rewiring
from netlaw._discover.assembly import assemble
from netlaw._discover.design import substeps_of
from netlaw._discover.diagnosis import findings, is_exact, rivals
from netlaw._discover.excerpts import steps_of
from netlaw._discover.fit import Fit
from netlaw._discover.joint import Rewired
from netlaw._discover.noise import Noise, NoiseFit
from netlaw._discover.refit import cross_validated, final_fits
from netlaw._discover.result import Discovery
from netlaw._discover.sample import sample_of
from netlaw._discover.shapes import fit_constants
from netlaw._model.network import Network
from netlaw._model.series import Series
from netlaw._runtime.checks import abridged
from netlaw._runtime.workers import Workers

_NOISE_SAMPLES = 200_000
_CHECKS = (
    "Each fifth of the time was predicted from the rest, and its residuals were tested for persistence and for "
    "dependence on the state and the time."
)
_WRONG_NETWORK = (
    "nodes drive each other, but not along the given links. A[i, j] is the link j -> i: is the network "
    "transposed, or in another order? Leave it out to have it found"
)


def conclude(
    rewired: Rewired,
    series: Series,
    given: Network | None,
    unjudged: Mapping[int, str],
    workers: Workers,
    report: Callable[[float], None],
) -> Discovery:
    fit = rewired.fit
    design, record = fit.design, fit.design.record
    network = given if given and record.fitted else record.network
    equations, held_out = zip(
        *(cross_validated(design, fit_constants(design, equation, snap=True)) for equation in fit.equations),
        strict=True,
    )
    exact = [is_exact(design, equation) for equation in equations]
    noise_fit = NoiseFit(design, equations, fit.library.variance_terms(), _NOISE_SAMPLES)
    noises = [Noise() if silent else noise for silent, noise in zip(exact, noise_fit.variances(), strict=True)]
    covariances = noise_fit.covariances(noises)
    del noise_fit
    finals = final_fits(fit, equations, series, network, workers, report)
    law, estimates = assemble(record, network, finals, noises, covariances)

    changes = ([], [], []) if given is None or given is network else rewiring.differences(given, network)
    unexplained = [*rewiring.describe(*changes), *[_WRONG_NETWORK] * rewired.hidden_links]
    unexplained += findings(design, [equation for equation, silent in zip(held_out, exact, strict=True) if not silent])
    ambiguities = list(_ambiguities(rewired.fit))
    dead = [k for k, reason in unjudged.items() if reason in ("constant", "hardly recorded")]
    is_one_system = series.size == 1 and given is None
    if given is None and not is_one_system:
        ambiguities += rewiring.doubts(network, rewired.links, unjudged)
    elif dead:
        names = abridged(record.network.nodes[k] if record.network.nodes else k for k in dead)
        ambiguities.append(f"the law of nodes that are constant or hardly recorded, which were left out: {names}")
    has_wiring = (given is None or any(changes)) and not is_one_system
    wiring = rewiring.as_wiring(network, rewired.links, unjudged, given) if has_wiring else None
    sensor = np.pad(design.sensor, (0, len(finals) - len(design.sensor)))
    return Discovery(
        law=law,
        estimates=tuple(estimates),
        network=network if network.layers else wiring or network,
        dt=float(np.nanmedian(steps_of(series))),
        substeps=substeps_of(design.theta),
        sensor_noise=dict(zip(record.variables, sensor.tolist(), strict=True)),
        unexplained=tuple(unexplained),
        ambiguities=tuple(ambiguities),
        wiring=wiring,
        missing_links=tuple(changes[0]),
        unsupported_links=tuple(changes[1]),
        reading=series.description(),
        time_unit=series.time_unit,
        checks=(_CHECKS,),
        sample=sample_of(design, held_out, series),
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
    if not fit.theta_decided:
        yield "whether the state moves in Euler steps or continuously between samples; Euler steps were taken"
