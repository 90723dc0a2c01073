"""Edge lists as sparse layers."""

import re
from collections.abc import Sequence

import numpy as np
import pandas
from scipy import sparse

from netlaw._io.table import Table
from netlaw._runtime.checks import abridged, places_of, spelling

_SOURCES = ("source", "from", "pre")
_TARGETS = ("target", "to", "post")
_WEIGHTS = ("weight", "weights", "w", "strength", "synapses")
_KINDS = ("kind", "layer", "type")
_IGNORED = ("", "index", "id", "label", "score")


def link_ends(table: Table) -> list[int] | None:
    """The columns of source and target, if the table is an edge list."""
    source = table.column(*_SOURCES)
    target = table.column(*_TARGETS)
    if table.header is None and table.shape[1] in (2, 3) and table.shape[0] != table.shape[1]:
        return [0, 1]
    return None if source is None or target is None else [source, target]


def link_layers(
    table: Table, ends: list[int], nodes: Sequence[str] | int | None, unnamed: str
) -> tuple[dict[str, sparse.csr_array], Sequence[str] | None]:
    """By kind, on these nodes or so many; and their names. Links of no kind are in the layer `unnamed`."""
    cells = np.column_stack([table.texts(k) for k in ends])
    if (cells == "").any():
        raise table.error(int((cells == "").any(1).argmax()), "the link needs a source and a target")
    places, size, names = _numbered(cells, nodes, table.name)
    weights = _weights(table, ends)
    kinds = pandas.Series(unnamed, range(len(cells)))
    if (column := table.column("sign")) is not None:
        weights = np.abs(weights) * _signs(table, column)
    if (column := table.column(*_KINDS)) is not None:
        kinds = pandas.Series(table.texts(column), dtype=str)
    # Gephi says there which links go both ways.
    back = np.flatnonzero((kinds.str.lower() == "undirected") & (places[:, 0] != places[:, 1]))
    kinds = kinds.where(~kinds.str.lower().isin(["directed", "undirected", ""]), unnamed)
    spellings = (
        kinds.groupby(kinds.map({kind: spelling(kind) for kind in kinds.unique()}).to_numpy(), sort=False)
        .transform("first")
        .to_numpy()
    )
    places = np.concatenate([places, places[back, ::-1]])
    weights = np.append(weights, weights[back])
    spellings = np.append(spellings, spellings[back])
    layers = {}
    for kind in dict.fromkeys(spellings) or [unnamed]:
        rows = spellings == kind
        layers[kind] = sparse.csr_array((weights[rows], (places[rows, 1], places[rows, 0])), (size, size), float)
    used = [*ends, *(table.column(*names) for names in (_WEIGHTS, _KINDS, ["sign"]))] if table.header else range(3)
    table.notes += [table.title(k) for k in range(table.shape[1]) if k not in used]
    return layers, names


def _numbered(
    cells: np.ndarray, nodes: Sequence[str] | int | None, what: str
) -> tuple[np.ndarray, int, Sequence[str] | None]:
    """Each end's number, how many nodes there are, and their names."""
    codes, labels = pandas.factorize(cells.ravel())
    numbers = pandas.to_numeric(labels, errors="coerce").astype(float)
    # Numbers far above the count of those used are names, such as those of a database.
    largest = 1e15 if nodes else 1000 + 100 * len(labels)
    whole = all(0 <= number < 1e15 and number.is_integer() for number in numbers)
    whole &= numbers.max(initial=0) <= largest
    if not whole and isinstance(nodes, int):
        raise ValueError(f"{what} names its nodes ({abridged(labels)}), but the series does not")
    if whole and (nodes is None or isinstance(nodes, int)):
        index = numbers.astype(int)
        size = nodes or int(index.max(initial=0)) + 1
        if len(index) and index.max() == size and index.min() > 0:  # They can only be counted from 1.
            index -= 1
        if index.max(initial=0) >= size:
            raise ValueError(f"{what} has the node {index.max()}, but there are {size}, numbered from 0")
        return index[codes].reshape(-1, 2), size, None
    names = list(labels) if nodes is None or isinstance(nodes, int) else nodes
    if whole and not set(labels) <= set(names):
        labels = numbers.astype(int).astype(str).tolist()
    return places_of(list(labels), names, what)[codes].reshape(-1, 2), len(names), names


def _weights(table: Table, ends: list[int]) -> np.ndarray:
    column = table.column(*_WEIGHTS) if table.header else 2 if table.shape[1] > 2 else None
    if column is None:
        known = [*ends, *(table.column(name) for name in (*_KINDS, *_IGNORED, "sign"))]
        for k, label in enumerate(table.header or ()):
            if k not in known and table.shape[0] and table.is_numeric(k) and table.texts(k).any():
                raise ValueError(f"{table.name} has numbers headed {label!r}; head them weight, or leave them out")
        return np.ones(table.shape[0])
    weights = table.numbers([column])[:, 0]
    if np.isnan(weights).any():
        raise table.error(int(np.isnan(weights).argmax()), "the link needs a finite weight")
    return weights


def _signs(table: Table, column: int) -> np.ndarray:
    signs = []
    for row, cell in enumerate(table.texts(column)):
        word = cell.lower().replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"\+|\+?1(\.0*)?|pos\w*|exc\w*|activ\w*", word):
            signs.append(1)
        elif re.fullmatch(r"-|-1(\.0*)?|neg\w*|inh\w*|repr\w*", word):
            signs.append(-1)
        else:
            raise table.error(row, f"the sign {cell!r} is neither + nor -")
    return np.array(signs)
