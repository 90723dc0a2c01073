"""Lays out a network on the card, as sliced ELLPACK with sorted rows (Kreutzer et al., SIAM J. Sci. Comput. 36, C401).

One thread sums a line of links. A node's row is one line, unless it is long: then whole pieces of it are lines of
their own, whose totals the node adds. Nodes are renumbered by their work, so that a warp's threads end together.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from scipy import sparse

from netlaw._simulate.gpu.teams import WARP

_PIECE = 128  # Links.
_THREADS = 256


class Layer(NamedTuple):
    """The struct of links.cu."""

    lines: int
    slices: cupy.ndarray
    lengths: cupy.ndarray
    first_pieces: cupy.ndarray
    targets: cupy.ndarray
    sources: cupy.ndarray
    weights: cupy.ndarray
    lags: cupy.ndarray | None
    totals: cupy.ndarray


def packed(members: Sequence[Any]) -> np.ndarray:
    """A struct that a kernel takes by value. Each member has eight bytes, and sequences are spelled out."""

    def word(member: Any) -> bytes:
        if isinstance(member, list | tuple):
            return b"".join(map(word, member))
        if isinstance(member, float):
            return np.float64(member).tobytes()
        return np.uint64(member.data.ptr if isinstance(member, cupy.ndarray) else member or 0).tobytes()

    content = word(members)
    return np.frombuffer(content, [("words", np.uint64, len(content) // 8)])


class Rows(NamedTuple):
    """A layer's compressed rows, each as its own line and its pieces."""

    matrix: sparse.csr_array
    starts: cupy.ndarray
    lengths: cupy.ndarray
    pieces: cupy.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Rows:
        starts = cupy.asarray(matrix.indptr, np.int32)
        degrees = starts[1:] - starts[:-1]
        pieces = cupy.maximum(degrees - 1, 0) // _PIECE
        return cls(matrix, starts[:-1], degrees - _PIECE * pieces, pieces)


def busiest_first(layers: Sequence[Rows]) -> cupy.ndarray:
    """The nodes' numbers, in the order that they have on the card."""
    return cupy.argsort(-sum(rows.lengths + rows.pieces for rows in layers)).astype(np.int32)


def arranged(
    rows: Rows, lags: np.ndarray | None, numbers: cupy.ndarray, totals: int, dtype: np.dtype, module: cupy.RawModule
) -> Layer:
    """With room for so many `totals` of each piece."""
    first_pieces = _offsets(rows.pieces[numbers]).astype(np.int32)
    pieces = cupy.arange(int(first_pieces[-1]), dtype=np.int32)
    targets = (cupy.searchsorted(first_pieces, pieces, "right") - 1).astype(np.int32)
    own_firsts = rows.starts[numbers]
    own_lengths = rows.lengths[numbers]
    piece_firsts = (own_firsts + own_lengths)[targets] + _PIECE * (pieces - first_pieces[targets])
    firsts = cupy.concatenate([own_firsts, piece_firsts])
    lengths = cupy.concatenate([own_lengths, cupy.full_like(pieces, _PIECE), cupy.zeros(-len(firsts) % WARP, np.int32)])
    slices = WARP * _offsets(lengths.reshape(-1, WARP).max(1))
    room = int(slices[-1])
    layer = Layer(
        len(firsts),
        slices,
        lengths,
        first_pieces,
        targets,
        cupy.empty(room, np.int32),
        cupy.empty(room, dtype),
        None if lags is None else cupy.empty(room),
        cupy.empty(totals * len(pieces), dtype),
    )
    places = cupy.empty_like(numbers)
    places[numbers] = cupy.arange(len(numbers), dtype=np.int32)
    sources = cupy.asarray(rows.matrix.indices, np.int32)
    weights = cupy.asarray(rows.matrix.data)
    arguments = packed(layer), firsts, places, sources, weights, cupy.asarray(() if lags is None else lags)
    module.get_function("arrange")((math.ceil(layer.lines / _THREADS),), (_THREADS,), arguments)
    return layer


def _offsets(counts: cupy.ndarray) -> cupy.ndarray:
    """Where each of so many begin, and the last end."""
    return cupy.concatenate([cupy.zeros(1, np.int64), counts.cumsum(dtype=np.int64)])
