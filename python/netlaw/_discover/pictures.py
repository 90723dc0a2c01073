"""A found law beside its record.

A function of several variables is drawn along the one that it follows most closely. The formula, the
trained network and the record are all averaged over the same samples in each bin of that variable.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy
from matplotlib.axes import Axes
from scipy.stats import binned_statistic_2d, norm

from netlaw._discover.findings import Sample
from netlaw._engine.program import on_pairs
from netlaw._model.formula import delayed, sum_j
from netlaw._model.law import Law
from netlaw._plot.panels import FORMULA, NETWORK, RECORD, Panel, literal, time_label
from netlaw._runtime.checks import node_name
from netlaw._simulate.run import Diverged

_BINS = 20
_VARIABLES = 4
_COUPLINGS = 3


@dataclass(frozen=True)
class Pictured:
    """What the pictures need of a discovery."""

    law: Law
    sample: Sample
    networks: Any
    sensor_noise: Mapping[str, float]
    dt: float
    time_unit: str
    nodes: Sequence[str] | None
    forecast: Callable[..., Any]


def law_panels(found: Pictured) -> list[list[Panel]]:
    law = found.law
    shown = range(min(len(found.law.variables), _VARIABLES))

    def by_variable(draw: Callable[..., None]) -> list[Panel]:
        return [partial(draw, found, v) for v in shown]

    couplings: list[Panel] = [
        partial(_coupling, found, k, law.variables.index(name))
        for k, formulas in enumerate(law.coupling.values())
        for name, formula in formulas.items()
        if formula != 0
    ]
    own, noise, traces = map(by_variable, (_own, _noise, _trajectory))
    by_node: list[Panel] = [
        partial(_by_node, name, values, found.nodes) for name, values in law.parameters.items() if np.ndim(values)
    ]
    if len(shown) == 1:
        return [own + couplings[:_COUPLINGS] + noise, [*traces, partial(_residuals, found), *by_node[:2]]]
    rows: list[list[Panel]] = [
        own,
        [*couplings[:_COUPLINGS], partial(_field, found)],
        [*noise, partial(_residuals, found)],
        traces,
    ]
    return [*rows, by_node[:_VARIABLES]] if by_node else rows


def _by_node(name: str, values: Any, nodes: Sequence[str] | None, axes: Axes) -> None:
    axes.plot(values, "o", color=FORMULA, markersize=4 if len(values) < 100 else 1)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if nodes and len(nodes) <= 24:
        axes.set_xticks(range(len(nodes)), [literal(node, 10) for node in nodes], fontsize="x-small", rotation=90)
    axes.set(xlabel="node", title=f"{literal(name)} by node")


def _fields(found: Pictured) -> list[str]:
    return [*found.law.variables, *found.law.inputs]


def _values(found: Pictured, formulas: Sequence[sympy.Expr], sources: np.ndarray | None = None) -> np.ndarray:
    """(row, formula) on the sample. Nodes' own constants are at their mean, and sums over links and the time at 0."""
    formulas = [
        found.law.for_engine(sympy.sympify(f).replace(sum_j, lambda *_: sympy.S.Zero), sympy.S.Zero) for f in formulas
    ]
    formulas = [formula.replace(delayed, lambda symbol, _: symbol) for formula in formulas]
    numbers = {
        sympy.Symbol(name + end): float(np.mean(value))
        for name, value in found.law.parameters.items()
        for end in ("", "_j")
    }
    x = found.sample.states
    return on_pairs(
        [sympy.sympify(f.xreplace(numbers)) for f in formulas], _fields(found), x, x if sources is None else sources
    )


def _variances(found: Pictured) -> np.ndarray:
    return _values(found, [sympy.Add(*(entry**2 for entry in row)) for row in found.law.noise_matrix])


def _bins(u: np.ndarray) -> np.ndarray:
    low, high = np.quantile(u, [0.005, 0.995])
    edges = np.linspace(low, high, min(_BINS, max(3, len(u) // 25)) + 1)
    return np.unique(np.searchsorted(edges[1:-1], u), return_inverse=True)[1]


def _means(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(bins, values) / np.bincount(bins)


def _binned(
    axes: Axes,
    along: dict[str, np.ndarray],
    formula: np.ndarray,
    record: np.ndarray,
    network: np.ndarray | None,
    root: bool = False,
) -> None:
    def spread(name: str) -> float:
        bins = _bins(along[name])
        return round(
            float(_means(bins, formula)[bins].var() / (formula.var() + 1e-12 * np.mean(formula**2) + 1e-300)), 2
        )

    def shown(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(values, 0)) if root else values

    name = max(along, key=spread)
    bins = _bins(along[name])
    u = _means(bins, along[name])
    mean = _means(bins, record)
    left = record - formula
    error = 1.96 * np.sqrt(np.maximum(_means(bins, left**2) - _means(bins, left) ** 2, 0) / np.bincount(bins))
    bars = shown(mean) - shown(mean - error), shown(mean + error) - shown(mean)
    axes.errorbar(u, shown(mean), bars, fmt="o", color=RECORD, markersize=3, linewidth=1, label="record")
    axes.plot(u, shown(_means(bins, formula)), color=FORMULA, label="formula")
    if network is not None:
        axes.plot(u, shown(_means(bins, network)), "--", color=NETWORK, label="network")
    axes.set_xlabel(name)


def _states(found: Pictured, first: int) -> dict[str, np.ndarray]:
    return {_fields(found)[first]: found.sample.states[:, first]} | dict(
        zip(_fields(found), found.sample.states.T, strict=True)
    )


def _own(found: Pictured, v: int, axes: Axes) -> None:
    name = found.law.variables[v]
    x = found.sample.states
    formula = _values(found, [found.law.own[name]])[:, 0]
    network = found.networks.own(x)[:, v] if found.networks else None
    _binned(axes, _states(found, v), formula, formula + found.sample.residuals[:, v], network)
    axes.set_title(f"Own {'map' if found.law.discrete else 'drift'} F of {name}")


def _coupling(found: Pictured, k: int, v: int, axes: Axes) -> None:
    sample = found.sample
    name = found.law.variables[v]
    layer = list(found.law.coupling)[k]
    kind = f" ({literal(layer)})" if len(found.law.coupling) > 1 else ""
    axes.set_title(f"Coupling G into {name}{kind}")
    if (linked := sample.weights[k] != 0).sum() < 2:
        return
    x = sample.states[linked]
    source = sample.sources[k, linked]
    weights = sample.weights[k, linked]
    formula = _values(found, [found.law.coupling[layer][name]], sample.sources[k])[linked, 0]
    along: dict[str, np.ndarray] = {}
    for field, here, there in zip(_fields(found), x.T, source.T, strict=True):
        along |= {f"{field}_j": there, f"{field}_j - {field}": there - here}
        if np.ptp(there - here) > 2 * np.pi:
            along[f"{field}_j - {field}, modulo a turn"] = (there - here + np.pi) % (2 * np.pi) - np.pi
    network = found.networks.coupling(x, source, layer)[:, v] if found.networks else None
    _binned(axes, along, formula, formula + sample.residuals[linked, v] * weights / np.mean(weights**2), network)


def _sensor_variances(found: Pictured) -> np.ndarray:
    """(row, variable): about what sensors add to a step's variance per unit time."""
    return (
        2 * np.square([found.sensor_noise.get(name, 0.0) for name in found.law.variables]) / found.sample.steps[:, None]
    )


def _noise(found: Pictured, v: int, axes: Axes) -> None:
    sample = found.sample
    squares = sample.residuals[:, v] ** 2 * sample.steps - _sensor_variances(found)[:, v]
    network = found.networks.noise(sample.states)[:, v] ** 2 if found.networks else None
    _binned(axes, _states(found, v), _variances(found)[:, v], squares, network, root=True)
    axes.set_title(f"Noise amplitude of {found.law.variables[v]}")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def _field(found: Pictured, axes: Axes) -> None:
    first, second = found.law.variables[:2]
    x = found.sample.states[:, :2]
    formula = _values(found, [found.law.own[first], found.law.own[second]])
    formula -= x * found.law.discrete
    columns = [*x.T, *formula.T, *(formula + found.sample.residuals[:, :2]).T]
    counts, means = (binned_statistic_2d(*x.T, columns, kind, 14).statistic for kind in ("count", "mean"))
    u, v, *arrows = means[:, counts[0] >= min(10, counts.max())]
    scale = np.quantile(np.hypot(arrows[0] / np.ptp(x[:, 0]), arrows[1] / np.ptp(x[:, 1])), 0.9) * 10 or 1.0
    for parts, colour, label, width in ((arrows[2:], "0.6", "record", 0.008), (arrows[:2], FORMULA, "formula", 0.004)):
        axes.quiver(u, v, *parts, color=colour, label=label, width=width, angles="xy", scale_units="xy", scale=scale)
    axes.set(xlabel=first, ylabel=second, title="Force field of F")


def _residuals(found: Pictured, axes: Axes) -> None:
    sample = found.sample
    edges = np.linspace(-5, 5, 41)
    squares = sample.residuals**2 * sample.steps[:, None]
    variances = _variances(found) + _sensor_variances(found)
    variances += np.where(variances.any(0), 1e-4 * variances.mean(0), squares.mean(0)) + 1e-300
    for name, z in zip(
        found.law.variables[:_VARIABLES], (np.sign(sample.residuals) * np.sqrt(squares / variances)).T, strict=False
    ):
        axes.hist(np.clip(z, -5, 5), edges.tolist(), density=True, histtype="step", label=literal(name))
    axes.plot(edges, norm.pdf(edges), ":", color=RECORD, label="normal")
    axes.set(xlabel="residual / its deviation", title="Held-out residuals")


def _trajectory(found: Pictured, v: int, axes: Axes) -> None:
    x = found.sample.opening
    count = len(found.law.variables)
    x = x[np.isfinite(x).all(2).sum(1).argmax() :]
    node = int(np.isfinite(x).all(2).sum(0).argmax())
    axes.plot(found.dt * np.arange(len(x)), x[:, node, v], color=RECORD, linewidth=1, label="record")
    low, high = np.quantile(np.append(found.sample.states[:, v], x[:, node, v][np.isfinite(x[:, node, v])]), [0, 1])
    filled = np.where(np.isnan(x), found.sample.states.mean(0), x)
    inputs = {name: filled[:-1, :, count + k] for k, name in enumerate(found.law.inputs)}
    try:
        future = found.forecast(filled[0, :, :count], len(x) - 1, 2, seed=2**40, inputs=inputs)
    except Diverged as error:
        future = error.series
    for k, run in enumerate(future.runs):
        axes.plot(
            found.dt * np.arange(len(run)),
            run[:, node, v],
            color=FORMULA,
            linewidth=0.7,
            alpha=0.7,
            label=None if k else "the law",
        )
    bottom, top = axes.get_ylim()
    if top - bottom > 10 * (high - low) > 0:  # A run that diverges would flatten the rest.
        axes.set_ylim(2 * low - high, 2 * high - low)
    nodes = found.nodes
    axes.set(
        xlabel=time_label(found.time_unit),
        title=f"{found.law.variables[v]} of node {literal(node_name(nodes, node))}, from one start",
    )
