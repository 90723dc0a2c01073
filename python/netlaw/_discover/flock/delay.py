"""Finds the reaction delay: the one at which the forces best meet conditions that all delays share."""

from dataclasses import replace

import numpy as np

from netlaw._discover.flock.moments import Basis, Design, conditions_of, moments

_LONGEST = 40
_INSTRUMENT_LAGS = (0, 1, 2, 4, 7, 11, 16, 23, 31, 40)
_NODE_STEPS = 60_000
_EVIDENCE = 30.0
# The fitted kernel is among the columns, and the rest span it. Whitening magnifies what rounding leaves of
# that difference up to 10^6 times, and as one more regressor it would lower a misfit by about 1, at random.
_COLLINEAR = 1e-6


def reaction_delay(design: Design, basis: Basis) -> int:
    """In steps; 0 unless a delay does clearly better."""
    motion = design.motion
    design = replace(design, delay=0)
    everything = design.fitted.sum()
    lags = [
        lag
        for lag in _INSTRUMENT_LAGS
        if (design.fitted & motion.followed(lag)).sum() > max(0.6 * everything, 60 * lag)
    ]
    longest = min(max(lags, default=0), _LONGEST)
    own = len(basis["propulsion"])
    linked = sum(map(len, basis.values())) - own
    if not longest or not linked:
        return 0
    usable = design.fitted & motion.followed(longest)
    usable[:, :longest] = False
    stride = max(1, int(everything) // _NODE_STEPS)
    residuals = design.residuals
    assert residuals is not None

    def visit(span: slice) -> tuple[np.ndarray, int] | None:
        start = max(span.start, longest)
        stop = min(span.stop, usable.shape[1])
        if span.start // (span.stop - span.start) % stride or not usable[:, start:stop].any():
            return None
        span = slice(start, stop)
        reach = slice(start - longest, stop)
        x = design.regressors(basis, reach)
        z = design.instruments(basis, reach)

        def at(values: np.ndarray, delays: list[int]) -> list[np.ndarray]:
            return [
                values[:own, ..., longest:],
                *(values[own:, ..., longest - d : values.shape[3] - d] for d in delays),
            ]

        tail = np.array([motion.accelerations[..., span], residuals[..., span]])
        x = np.where(usable[:, span], np.concatenate([*at(x, list(range(longest + 1))), tail]), 0)
        return moments(np.concatenate(at(z, lags)) * design.weights[..., span], design.spectrum.whitened(x))

    blocks = [block for block in design.map(linked * 12, visit) if block]
    if not blocks:
        return 0
    conditions = conditions_of(blocks)
    misfits = []
    for delay in range(longest + 1):
        x = conditions[:, [*range(own), *range(own + delay * linked, own + (delay + 1) * linked)]]
        x = x / (np.linalg.norm(x, axis=0) + 1e-300)
        coefficients = np.linalg.lstsq(x, conditions[:, -1], rcond=_COLLINEAR)[0]
        misfits.append(np.sum((conditions[:, -1] - x @ coefficients) ** 2))
    best = int(np.argmin(misfits))
    return best if misfits[0] - misfits[best] > max(_EVIDENCE, 0.1 * misfits[0]) else 0
