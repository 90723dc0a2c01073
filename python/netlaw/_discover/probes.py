"""Simple couplings with which a search for links can start, before any law for them is known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy import sparse

from netlaw._discover.fit import Fit
from netlaw._discover.links import LinkSearch
from netlaw._discover.pairs import couplings_of
from netlaw._discover.terms import Term
from netlaw._infer.record import Record
from netlaw._model.formula import DEFAULT_LAYER

_PROBED_NODES = 12
_EACH_PAIR = 4_000_000  # Node-steps. Beyond, a probe that is no sum of products takes seconds a node.


def with_new_layer(
    fit: Fit, whole: Record, barred: np.ndarray, probes: Iterable[tuple[int, Term]], groups: int, least: float
) -> Fit | None:
    """With an empty layer for the probe with which some nodes' new links gain most, if that is over `least`."""
    network = fit.design.record.network
    pairs = fit.on(whole.on(network)).pairs()
    empty = sparse.csr_array((network.size, network.size))
    taken = network.linked
    nodes = np.flatnonzero(~barred)
    nodes = nodes[np.unique(np.linspace(0, len(nodes) - 1, _PROBED_NODES).astype(int))]
    if network.size * len(whole.steps) > _EACH_PAIR:
        probes = [(index, term) for index, term in probes if pairs.is_separable({index: term.formula})]
    gains = dict.fromkeys(probes, 0.0)
    best = 0.0
    for group in (nodes[k::4] for k in range(min(groups, len(nodes)))):
        for index, term in gains:
            search = LinkSearch(pairs, [{index: term.formula}], [empty], barred, fit.design.threads)
            gains[index, term] += search.gain(group, taken)
        best = max(gains.values(), default=0)
        gains = {probe: gain for probe, gain in gains.items() if best < 100 or gain > 0.6 * best}
        if len(gains) == 1 and best > least:
            break
    if best <= least:
        return None
    index, term = max(gains, key=gains.__getitem__)
    equations = list(fit.equations)
    e = fit.equations[index]
    equations[index] = replace(
        e, terms=(*e.terms, replace(term, layer=len(network.layers))), coefficients=np.append(e.coefficients, 1)
    )
    return fit.on_layers(named([*network.layers.values(), empty]), equations)


def named(layers: Sequence[sparse.csr_array]) -> dict[str, sparse.csr_array]:
    return {f"kind{k}" if len(layers) > 1 else DEFAULT_LAYER: matrix for k, matrix in enumerate(layers, 1)}


def unlike_probes(fit: Fit) -> list[tuple[int, Term]]:
    """The simplest probes that do not resemble the present coupling."""
    (coupling,) = couplings_of(fit.equations, 1)
    values = fit.library.values

    def resembles(index: int, term: Term) -> bool:
        if index not in coupling:
            return False
        a, b = (v - v.mean() for v in (values(term.formula), values(coupling[index])))
        return bool(abs(a @ b) >= 0.6 * np.linalg.norm(a) * np.linalg.norm(b))

    unlike = [probe for probe in probes_for(fit) if not resembles(*probe)]
    return sorted(unlike, key=lambda probe: probe[1].complexity)[:16]


def probes_for(fit: Fit) -> Iterator[tuple[int, Term]]:
    """Each variable's number with each coupling to try on it: linear in any source, or a plain curve of its own."""
    for index, name in enumerate(fit.design.record.variables):
        own, source = sympy.symbols([name, f"{name}_j"])
        if fit.library.tie_of(name) and name not in fit.design.record.loose:
            continue
        for term in fit.library.couplings:
            if term.shape is None:
                plain = term.complexity <= 4.25 and term.formula.free_symbols <= {own, source}
            else:
                plain = term.factor == 1 and term.shape.argument.free_symbols == {source}
            if plain or term.complexity <= 1:
                yield index, term
