"""Finds the nodes whose links a record cannot show."""

import numpy as np

_FEWEST = 6
_MOMENTS = 2000
_ALIKE = 1e-6  # Traces whose changes differ by less than this share of their variance are one trace.


def unjudged_nodes(x: np.ndarray) -> dict[int, str]:
    """By node, the reason, for traces (node, time) in which NaN is a gap."""
    with np.errstate(invalid="ignore"):
        changes = np.diff(x, axis=1)
        seen = np.isfinite(changes)
        still = ~(np.abs(changes) > 1e-14 * np.abs(x[:, 1:])).any(1)
        straight = np.fmax.reduce(changes, 1) - np.fmin.reduce(changes, 1) <= 1e-13 * np.fmax.reduce(np.abs(x), 1)
    kinds = np.select([seen.sum(1) < _FEWEST, still, straight], ["hardly recorded", "constant", "a straight line"], "")
    reasons = {int(i): str(kinds[i]) for i in np.flatnonzero(kinds != "")}
    live = np.flatnonzero(kinds == "")
    if len(live) < 2:
        return reasons
    changes = changes[live][:, :: max(1, changes.shape[1] // _MOMENTS)]
    seen = np.isfinite(changes)
    centred = np.where(seen, changes, 0)
    centred = np.where(seen, centred - centred.sum(1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1), 0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    # Alike traces have alike projections, so only neighbours in that order need comparing.
    projections = np.abs(unit @ np.random.default_rng(0).standard_normal(unit.shape[1]))
    order = np.argsort(projections)
    reach = np.searchsorted(projections[order], projections[order] + 5 * _ALIKE**0.5)
    for place, (i, end) in enumerate(zip(order, reach, strict=True)):
        if int(live[i]) in reasons:
            continue
        near = order[place + 1 : end]
        for j in near[1 - (unit[near] @ unit[i]) ** 2 < _ALIKE]:
            same = np.array_equal(x[live[i]], x[live[j]], equal_nan=True)
            for node in (i, j):
                reasons.setdefault(int(live[node]), "duplicated" if same else "synchronised")
    return dict(sorted(reasons.items()))
