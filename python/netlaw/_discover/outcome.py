"""The last fit of the chosen terms on the whole record: by regression where that is exact, and else by the filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from netlaw._discover.assembly import Final
from netlaw._discover.design import Design
from netlaw._discover.diagnosis import filter_findings, findings, imitations, innovation_equations, unsettled
from netlaw._discover.equation import ROUNDING, Equation
from netlaw._discover.findings import Estimate
from netlaw._discover.fit import Fit
from netlaw._discover.noise import Noise, NoiseFit
from netlaw._discover.posing import start_estimates
from netlaw._discover.refit import cross_validated, final_fits
from netlaw._discover.search import Search
from netlaw._discover.sensor import Sensor
from netlaw._discover.shapes import fit_constants
from netlaw._discover.stream import Stream
from netlaw._infer.estimation import Estimation
from netlaw._infer.scoring import Maximum, errors_at, maximise, stepped
from netlaw._infer.sensors import cautious_errors

_NOISE_SAMPLES = 200_000
_LATE = "the search ran out of time, and this is its best law so far"
_TESTED = "were tested for persistence and for dependence on the state and the time."


@dataclass(frozen=True)
class Outcome:
    """`residuals` are equations on `design`, for pictures. `covariances` are by pair of variables, in order."""

    finals: list[Final]
    noises: list[Noise]
    covariances: Mapping[tuple[int, int], Noise]
    design: Design
    residuals: list[Equation]
    unexplained: list[str]
    check: str
    substeps: float = 1
    sensor: Sensor = field(default_factory=Sensor)
    starts: Sequence[Estimate] = ()  # Of hidden variables.


def by_regression(fit: Fit, stream: Stream) -> Outcome:
    design = fit.design
    pairs = [cross_validated(design, fit_constants(design, equation, snap=True)) for equation in fit.equations]
    equations, held_out = (list(part) for part in zip(*pairs, strict=True))
    exact = [equation.leaves(design) < 10 * ROUNDING for equation in equations]
    noise_fit = NoiseFit(design, equations, fit.library.variance_terms(), _NOISE_SAMPLES)
    noises = [Noise() if is_exact else noise for is_exact, noise in zip(exact, noise_fit.variances(), strict=True)]
    covariances = noise_fit.covariances(noises)
    del noise_fit
    noisy = [equation for equation, is_exact in zip(held_out, exact, strict=True) if not is_exact]
    unexplained = [*findings(design, noisy), *imitations(design.record.variables, noisy)]
    if unexplained and design.is_late:
        unexplained.append(_LATE)
    check = f"Each fifth of the time was predicted from the rest, and the residuals {_TESTED}"
    return Outcome(final_fits(fit, equations, stream), noises, covariances, design, held_out, unexplained, check)


def by_filter(search: Search, stream: Stream) -> Outcome:
    search.finish()
    fitted = search.fitted
    record = search.fitted.whole.record
    is_whole = record.states.shape[1:] == (stream.network.size, stream.series.samples)
    maximum = fitted.maximum if is_whole else _on_all(fitted, stream)
    hypothesis = search.hypothesis.at(maximum.parameters)
    errors = cautious_errors(fitted) if is_whole else errors_at(maximum)
    variables = fitted.model.variables
    noisy = np.flatnonzero(~fitted.by_state(fitted.exact)).tolist()
    noises = [hypothesis.noise((k, k), errors) if k in noisy else Noise() for k in range(len(variables))]
    covariances = {
        (b, a): hypothesis.noise((a, b), errors) for a, b in hypothesis.noises if a != b and a in noisy and b in noisy
    }
    equations = hypothesis.equations()
    unexplained = [*filter_findings(fitted), *imitations(variables, equations)]
    if noisy:
        unexplained += unsettled(fitted)
        if not search.settled:
            unexplained.append("the search for terms did not settle")
        if search.cut_short:
            unexplained.append(_LATE)
    return Outcome(
        hypothesis.finals(errors),
        noises,
        covariances,
        *innovation_equations(fitted),
        unexplained,
        f"The filter's innovations {_TESTED}",
        fitted.substeps,
        Sensor.of(replace(fitted, maximum=maximum), errors),
        start_estimates(variables, maximum.parameters, errors.of),
    )


def _on_all(fitted: Estimation, stream: Stream) -> Maximum:
    """From an excerpt's maximum, one step of scoring is as good as many (Le Cam). Unseen nodes need more."""
    score = partial(stream.scores, fitted.model, has_glitches=bool(fitted.glitches.any()))
    size = stream.network.size
    parameters = dict(fitted.parameters)
    targeted = fitted.whole.record.targeted
    unseen = [name for name, p in parameters.items() if p.by_node and targeted != size]
    if unseen:
        parameters |= {
            name: replace(parameters[name], value=np.full(size, parameters[name].value[:targeted].mean()))
            for name in unseen
        }
        return maximise(score, parameters, 1.0, 6)
    scores = score(parameters)
    return Maximum(stepped(parameters, scores, 0.0)[0], scores, True)
