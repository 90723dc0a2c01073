"""The predictor of local linear models of each node's own past, plus filters of its sources' past."""

from collections.abc import Sequence

import numpy as np
import sympy

from netlaw._results.predictor import RANGED, STANDARDISED, Block, Plain, Predictor, Stages, Units


def local_linear_predictor(
    units: Units,
    step: float,
    window: int,
    trend_degree: int | None,
    sources: Plain,
    targets: Sequence[Plain],
    first_variables: bool = False,
) -> Predictor:
    """From the arrays of the sources' columns, and of each fitted target's model of its change over a step.

    With `first_variables`, coupling functions join only those, as in saved format 1.
    """
    stages = Stages(units, window)
    columns = _source_columns(stages, sources)
    changes = {}
    for target, (own, of) in zip(targets, _own_terms(stages, targets), strict=True):
        coupling = (target["coupling"] @ sources["mixing"]).ravel()
        changes[target["node"], target["variable"]] = (
            np.append(own, coupling),
            np.append(of, columns[target["sources"]]),
        )
    following: list[Block] = []
    for place in np.ndindex(units.centres.shape):
        weights, of = changes.get(place, (np.zeros(0), np.zeros(0, int)))
        following.append((np.append(1, weights)[None], np.append(stages.samples[place][0], of)))
    stages.add("identity", following)
    basis, links, coefficients = _curves(units, step, sources, targets, first_variables)
    return Predictor(
        *units, window, trend_degree, stages.built, sources["low"], sources["high"], basis, links, coefficients
    )


def _source_columns(stages: Stages, sources: Plain) -> np.ndarray:
    """(node, column): each variable's filters, then Chebyshev polynomials of its last two samples."""
    smoothing = sources["smoothing"]
    (nodes, _, window) = stages.samples.shape
    filtered = stages.add("identity", [(smoothing, of) for of in stages.samples.reshape(-1, window)])
    columns = np.reshape(filtered, (nodes, -1))
    if sources["order"] == 1:
        return columns
    recent = stages.ranged("clip", stages.samples[..., :2], sources["low"][..., None], sources["high"][..., None])
    curved = stages.polynomials(recent, [sympy.chebyshevt(k, RANGED) for k in range(2, sources["order"] + 1)])
    return np.hstack([columns, np.moveaxis(curved, -1, 1).reshape(nodes, -1)])


def _own_terms(stages: Stages, targets: Sequence[Plain]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each target, the weights and the values whose sum is its own change."""
    projections = []
    bells = []
    for target in targets:
        lags = len(target["mean"]) // stages.samples.shape[1]
        window = np.append(0, stages.samples[target["node"], :, :lags])
        centring = np.hstack([-target["mean"], np.eye(len(window) - 1)])
        projections.append((np.vstack([target["local"], target["linear"]]) @ centring, window))
        bells.append((_distances_to_knots(target["knots"]), window))
    coordinates = stages.add("identity", projections)
    curves = stages.add("bell", bells)

    gating = [of[: target["centres"].shape[1]] for target, of in zip(targets, coordinates, strict=True)]
    squares = stages.add("monomials", [(2 * np.eye(len(of)), of) for of in gating])
    nearness = []
    lines = []
    for target, place, squared, of in zip(targets, gating, squares, coordinates, strict=True):
        centres = target["centres"]
        count = len(target["local"])
        slopes = np.column_stack([-(centres**2).sum(1), 2 * centres, -np.ones(centres.shape)])
        nearness.append((slopes / target["widths"][:, None], np.concatenate([[0], place, squared])))
        local = target["coefficients"][: len(centres) * (count + 1)].reshape(len(centres), -1)
        lines.append((local, np.append(0, of[:count])))
    gates = stages.add("softmax", nearness)
    pieces = stages.add("identity", lines)
    pairs = [(np.tile(np.eye(len(gate)), 2), np.append(gate, piece)) for gate, piece in zip(gates, pieces, strict=True)]
    gated = stages.add("monomials", pairs)

    terms = []
    for target, products, of, curve, (local, _) in zip(targets, gated, coordinates, curves, lines, strict=True):
        others = np.append(of[len(target["local"]) :], curve)
        weights = target["coefficients"][local.size : local.size + len(others)]
        terms.append((np.append(np.ones(len(products)), weights), np.append(products, others)))
    return terms


def _distances_to_knots(knots: np.ndarray) -> np.ndarray:
    """The map from 1 and a window to each lag's distance from each of its knots, in units of their reach."""
    lags, count = knots.shape
    if not count:
        return np.empty((0, lags + 1))
    reach = 2 * np.gradient(knots, axis=1) + 1e-9
    return np.column_stack([-knots.ravel(), np.eye(lags).repeat(count, 0)]) / reach.reshape(-1, 1)


def _curves(
    units: Units, step: float, sources: Plain, targets: Sequence[Plain], first_variables: bool
) -> tuple[list[sympy.Expr], np.ndarray, np.ndarray]:
    """The basis, links and coefficients of the coupling functions, each between the variables that it joins most."""
    targets = [target for target in targets if not (first_variables and target["variable"])]
    ends = np.array([(t["node"], source, t["variable"]) for t in targets for source in t["sources"]], np.int32).reshape(
        -1, 3
    )
    estimates = np.vstack([np.empty((0, len(sources["mixing"]))), *(target["coupling"] for target in targets)])
    effects, _, _, causes = link_effects(sources, estimates) if len(ends) else np.zeros((4, 0))
    causes = causes * (not first_variables)
    links = np.column_stack([ends[:, :2], causes]).astype(np.int32)
    basis = [STANDARDISED]
    coefficients = effects[:, None]
    if sources["order"] > 1:
        clipped = sympy.Min(sympy.Max(RANGED, -1), 1)
        basis += [sympy.chebyshevt(k, clipped) for k in range(2, sources["order"] + 1)]
        raw = estimates @ sources["mixing"]
        (filters, lags) = sources["smoothing"].shape
        variables = units.centres.shape[1]
        linear = raw[:, : variables * filters].reshape(len(raw), variables, filters) @ sources["smoothing"][:, 0]
        curved = raw[:, variables * filters :].reshape(len(raw), len(basis) - 1, variables, min(2, lags))[..., 0]
        coefficients = np.concatenate([linear[:, None], curved], 1)[np.arange(len(raw)), :, links[:, 2]]
    order = np.argsort(-np.linalg.norm(estimates, axis=1), kind="stable")  # A pair's strongest comes first.
    return basis, links[order], (coefficients * units.scales[ends[:, 0], ends[:, 2], None] / step)[order]


def link_effects(sources: Plain, estimates: np.ndarray, precision: np.ndarray | None = None) -> np.ndarray:
    """For estimates (link, column): the effect of a unit of the source, its error, its lag, and the acting variable.

    A target's own past carries its earlier input, which later lags then cancel. So of the
    response over lags, only the peak of the first clear lobe is the link's own strength. With the
    estimates' precision, a lobe within three standard errors of zero is not clear. The sign is that of
    the sum over all lags, where that is clear.
    """
    variables = sources["low"].shape[1]
    smoothing = sources["smoothing"]
    count = variables * len(smoothing)
    linear_root = sources["root"][:count, :count]
    rotation = sources["mixing"] @ sources["root"].T
    straightening = rotation[:, :count] @ np.linalg.pinv(linear_root).T
    smooth = np.linalg.cond(linear_root) >= 300
    # A curved coupling is its best straight line, and a rest.
    rotated = estimates @ rotation
    straight = estimates @ straightening
    responses = straight.reshape(*straight.shape[:-1], variables, -1) @ smoothing
    # On a smooth signal the later lobes are high differences, and far larger than the first.
    sizes = np.abs(responses)
    clear = 0.02 if smooth else 0.25
    least = clear * sizes.max(-1, keepdims=True)
    errors = np.zeros(responses.shape[1:])
    whole_errors = np.full(variables, np.inf)
    if precision is not None:
        loadings = straightening.reshape(len(straightening), variables, -1) @ smoothing
        covariance = np.einsum("avk,ab,bvl->vkl", loadings, np.linalg.pinv(precision), loadings)
        errors = np.sqrt(np.abs(np.einsum("vll->vl", covariance)))
        whole_errors = np.sqrt(np.abs(covariance.sum((1, 2))))
        least = np.where((sizes > 3 * errors).any(-1, keepdims=True), np.maximum(least, 3 * errors), least)
    start = (sizes >= least).argmax(-1)[..., None]
    after = np.arange(responses.shape[-1]) >= start
    turned = np.cumsum(after & (responses * np.take_along_axis(responses, start, -1) <= 0), -1) > 0
    lobes = (responses * (after & ~turned)).reshape(*responses.shape[:-2], -1)
    variable, lag = np.unravel_index(np.abs(lobes).argmax(-1), responses.shape[1:])
    links = np.arange(len(lobes))
    linear = responses[links, variable, lag]
    whole = responses[links, variable].sum(-1)
    sign = np.where(np.abs(whole) > 3 * whole_errors[variable], whole, linear)
    size = np.sqrt(linear**2 + (rotated[..., count:] ** 2).sum(-1))
    return np.array([np.copysign(size, sign), errors[variable, lag], lag + 1, variable])
