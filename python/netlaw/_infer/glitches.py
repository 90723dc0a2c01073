"""Finds samples that the instrument got wrong: additive outliers (Fox, J. R. Stat. Soc. B 34, 350, 1972)."""

import numpy as np
from scipy.stats import chi2, poisson

from netlaw._infer.filter import Filter
from netlaw._infer.record import Record
from netlaw._infer.scoring import Parameters
from netlaw._infer.state_model import StateModel
from netlaw._infer.trace import Trace

_OUTLYING = 20  # A squared innovation that chance gives once in 100,000 samples.
# With a jump of the state left out, the next innovation has half its square. With a glitch left out, it has none.
_LASTING = 1 / 6
_SUDDEN = 10


def suspects(record: Record) -> np.ndarray:
    """(variable, node, time): samples far from both neighbours, which a first law had better not see."""
    x = record.filled[: len(record.variables)]
    steps = np.where(np.isnan(record.steps), np.nan, np.diff(x))
    padded = np.pad(steps, [(0, 0), (0, 0), (2, 2)], constant_values=np.nan)
    usual = np.nanquantile(abs(steps), 0.98, axis=(1, 2))
    found = np.zeros(x.shape, bool)
    # Only a sample beside a large step can be one.
    is_large = abs(padded) > 2.5 * usual[:, None, None]
    variable, node, time = np.nonzero(
        (is_large[..., 1:-2] | is_large[..., 2:-1]) & np.isfinite(record.states[: len(x)])
    )
    before, rise, fall, after = (padded[variable, node, time + k] for k in range(4))
    # At a run's end, the one step must dwarf the next, which no transient's does.
    rise, fall = (
        np.where(np.isnan(rise), -fall * (abs(fall) > _SUDDEN * abs(after)), rise),
        np.where(np.isnan(fall), -rise * (abs(rise) > _SUDDEN * abs(before)), fall),
    )
    peaks = np.where(rise * fall < 0, np.minimum(abs(rise), abs(fall)), 0)
    found[variable, node, time] = (peaks > 2.5 * usual[variable]) & (usual[variable] > 0)
    return found


def found_glitches(
    whole: Filter, suspected: np.ndarray, model: StateModel, parameters: Parameters, trace: Trace | None = None
) -> np.ndarray:
    """Samples that the law did not foresee, and after which the record goes on as if they had not been.

    `trace` is that of the record without the suspected samples, if it is at hand.
    """
    squares = _squares(whole, trace or whole.without(suspected).trace(model, parameters))
    outlying = squares > _OUTLYING
    first = outlying & ~suspected
    first[..., :-1] &= np.isfinite(squares[..., 1:])
    first[..., -1] = False
    first[..., 1:] &= ~(outlying & ~suspected)[..., :-1]
    if first.any():
        suspected = (suspected & outlying) | first
        squares = _squares(whole, whole.without(suspected).trace(model, parameters))
    following = np.zeros(squares.shape)
    following[..., :-1] = np.where(suspected, 0, np.nan_to_num(squares))[..., 1:]
    # A run's first sample has no forecast, so the suspicion of it stands.
    glitches = suspected & ~(squares <= _OUTLYING) & ~(following > _LASTING * squares)
    # Any long record has a few such samples. They are glitches if their number, or the largest, is beyond chance.
    expected = squares.size * chi2.sf(_OUTLYING, 1)
    largest = np.nan_to_num(squares[glitches], nan=np.inf).max(initial=0)
    chance = min(poisson.sf(glitches.sum() - 1, 10 * expected), squares.size * chi2.sf(largest / 2, 1))
    return glitches & (chance < 1e-3)


def _squares(whole: Filter, trace: Trace) -> np.ndarray:
    """Of the standardised innovations, those of the samples that are left out included."""
    with np.errstate(over="ignore", invalid="ignore"):  # A law that is far off may overflow.
        return (whole.record.states[: len(trace.readings)] - trace.readings) ** 2 / trace.variances
