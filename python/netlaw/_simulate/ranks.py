"""One network over the ranks of MPI. Each holds a block of consecutive nodes, and the links into them."""

import math
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from netlaw import _core
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._model.law import ByRun, Law, changed
from netlaw._model.network import Network, as_sparse
from netlaw._runtime.checks import real_array, whole_number
from netlaw._simulate.delays import checked_delays, delays_by_layer
from netlaw._simulate.integrate import Exchange, Group, Job, Runs

_VOTE_EVERY = 64  # Exchanges between the votes on whether to stop.


@contextmanager
def agreeing(comm: Any) -> Iterator[None]:
    """An error on any rank is raised on all, so that none waits for another. No collective may be called inside."""
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    try:
        sent = pickle.loads(pickle.dumps(failure))
    except Exception:
        sent = RuntimeError(repr(failure))
    for rank, received in enumerate(comm.allgather(sent)):
        if received is not None:
            first = failure if failure is not None and rank == comm.rank else received
            first.add_note(f"netlaw: this happened on rank {rank}")
            raise first


def rows_of(network: Any) -> dict[str, sparse.csr_array]:
    """By layer, from a matrix or a dict of those."""
    if network is None:
        return {}
    network = getattr(network, "layers", network)
    given = network if isinstance(network, Mapping) and not sparse.issparse(network) else {DEFAULT_LAYER: network}
    rows = {name: as_sparse(matrix, "with comm=, the network") for name, matrix in given.items()}
    if len({matrix.shape for matrix in rows.values()}) != 1:
        raise ValueError(f"all layers need one shape, but theirs are {[matrix.shape for matrix in rows.values()]}")
    return rows


class Share:
    """This rank's nodes, and the ghosts: the other ranks' nodes that its links read."""

    def __init__(self, comm: Any, rows: Mapping[str, sparse.csr_array], size: int) -> None:
        """`size` serves where there are no rows."""
        self._comm = comm
        shapes = comm.allgather(next((matrix.shape for matrix in rows.values()), (size, 0)))
        counts = [shape[0] for shape in shapes]
        self.total = shapes[0][1]
        self._is_whole = comm.size > 1 and set(shapes) == {(self.total, self.total)}
        if self._is_whole:
            counts = [len(range(rank, self.total, comm.size)) for rank in range(comm.size)]
        self.total = self.total or sum(counts)
        if min(counts) < 1 or sum(counts) != self.total or len({shape[1] for shape in shapes}) > 1:
            raise ValueError(
                "with comm=, each rank gives its own rows of the network, (own nodes, all nodes), in the order of the "
                f"ranks and with at least one node each; but their shapes are {shapes}"
            )
        edges = np.cumsum([0, *counts])
        self.first = int(edges[comm.rank])
        self.size = counts[comm.rank]
        self._own = slice(self.first, self.first + self.size)
        self._rows = {name: matrix[self._own] if self._is_whole else matrix for name, matrix in rows.items()}
        outside = [m.indices[(m.indices < self.first) | (m.indices >= self._own.stop)] for m in self._rows.values()]
        self._ghosts = np.unique(np.concatenate([np.zeros(0, np.int64), *outside]))
        self._first_ghost = math.ceil(self.size / _core.GHOSTS_FROM) * _core.GHOSTS_FROM
        wanted = np.split(self._ghosts, np.searchsorted(self._ghosts, edges[1:-1]))
        asked = comm.alltoall(wanted)
        self._sent = np.concatenate(asked) - self.first
        self._sources = {rank: len(nodes) for rank, nodes in enumerate(wanted) if len(nodes)}
        self._targets = {rank: len(nodes) for rank, nodes in enumerate(asked) if len(nodes)}
        self._neighbours: Any = None
        self._exchanges = 0

    def __enter__(self) -> Share:
        self._neighbours = self._comm.Create_dist_graph_adjacent(list(self._sources), list(self._targets))
        return self

    def __exit__(self, *_: object) -> None:
        self._neighbours.Free()

    @property
    def blank(self) -> dict[str, sparse.csr_array] | None:
        """The layers, on its own nodes and without links."""
        return {name: sparse.csr_array((self.size, self.size)) for name in self._rows} or None

    def own(self, values: Any, axis: int = -1) -> Any:
        """Values for all nodes along this axis become those for its own. Others stay as they are."""
        if isinstance(values, ByRun):
            return ByRun(self.own(values.values)) if values.values.ndim > 1 else values
        if np.ndim(values) < -axis or np.shape(values)[axis] != self.total:
            return values
        return np.asarray(values).swapaxes(axis, 0)[self._own].swapaxes(axis, 0)

    def own_starts(self, x0: np.ndarray, law: Law) -> np.ndarray:
        return self.own(x0, -1 if x0.ndim == len(law.variables) == 1 else -2)

    def own_law(self, law: Law) -> Law:
        return changed(law, parameters={name: self.own(value) for name, value in law.parameters.items()})

    def own_clamp(self, clamp: Any) -> Any:
        """Nodes are given by their number in the whole network."""
        if isinstance(clamp, list | tuple):
            return [self.own_clamp(held) for held in clamp]
        if not isinstance(clamp, Mapping):
            return clamp
        held = {whole_number("with comm=, a node in clamp", node, 0, self.total - 1): v for node, v in clamp.items()}
        return {node - self.first: value for node, value in held.items() if 0 <= node - self.first < self.size}

    def link_delays(self, delays: Any, law: Law) -> list[np.ndarray]:
        """By layer, in the order of its entries."""
        found = []
        for rows, given in zip(self._ordered(law), delays_by_layer(delays, law, self._named(law)), strict=True):
            matrix = sparse.csr_array(given) if sparse.issparse(given) else real_array("delays", given)
            matrix = matrix if matrix.ndim else np.broadcast_to(matrix, rows.shape)
            matrix = matrix[self._own] if matrix.shape == (self.total,) * 2 else matrix
            if matrix.shape != rows.shape:
                raise ValueError(f"delays has shape {matrix.shape}, but needs that of this rank's rows, {rows.shape}")
            targets = np.repeat(np.arange(self.size), np.diff(rows.indptr))
            values = np.asarray(matrix[targets, rows.indices], float) if rows.nnz else np.zeros(0)
            found.append(checked_delays(values, targets + self.first, rows.indices, None))
        return found

    def widened(self, job: Job, group: Group, link_lags: Mapping[int, np.ndarray]) -> tuple[Job, Group]:
        """With the ghosts after its own nodes."""
        size = self._first_ghost + len(self._ghosts)
        layers = {
            name: self._renumbered(rows, size)
            for name, rows in zip(job.network.layers, self._ordered(job.law), strict=False)
        }
        values = dict(job.values)
        for name in sorted(name for name, value in values.items() if np.ndim(value)):
            own = np.broadcast_to(values[name], (*np.shape(values[name])[:-1], self.size))
            values[name] = self._with_ghosts(own, -1, name in job.law.parameters or name.startswith("_lag"))
        drive = job.drive
        if self._comm.allreduce(int(drive.shape[1] > 1 or (self.size == 1 and drive.shape[2] > 0))):
            drive = self._with_ghosts(np.broadcast_to(drive, (len(drive), self.size, drive.shape[2])), 1)
        length = max(self._comm.allgather(group.past.shape[1]))
        past = np.pad(
            group.past,
            [(0, 0), (length - group.past.shape[1], 0), (0, 0), (0, 0)],
            "edge" if group.past.size else "constant",
        )
        network = Network(layers, size, as_is=True)
        exchange = Exchange(self.first, self.total, self._exchange)
        wide = replace(job, network=network, values=values, link_lags=link_lags, drive=drive, exchange=exchange)
        return wide, group._replace(past=self._with_ghosts(past, 2))

    def narrowed(self, runs: Runs) -> Runs:
        """With the first overflow of any rank, whose node is numbered in the whole network."""
        overflow = runs.overflow and (*runs.overflow[:2], runs.overflow[2] + self.first, runs.overflow[3])
        first = min(filter(None, self._comm.allgather(overflow)), default=None)
        return runs._replace(past=runs.past[:, :, : self.size], overflow=first)

    def _named(self, law: Law) -> Network:
        return law.network_for(self.blank, self.size)

    def _ordered(self, law: Law) -> list[sparse.csr_array]:
        """The rows of the layers that the law uses, in its order."""
        names = list(self._named(law).layers)
        return [self._rows[name] if name in self._rows else next(iter(self._rows.values())) for name in names]

    def _renumbered(self, rows: sparse.csr_array, size: int) -> sparse.csr_array:
        """Each row's links stay in their order, so that its sum keeps its bits."""
        sources = (rows.indices - self.first).astype(np.int32)
        is_ghost = (rows.indices < self.first) | (rows.indices >= self._own.stop)
        sources[is_ghost] = self._first_ghost + np.searchsorted(self._ghosts, rows.indices[is_ghost])
        starts = np.pad(rows.indptr, (0, size - self.size), "edge").astype(np.int32)
        return sparse.csr_array((rows.data, sources, starts), (size, size))

    def _with_ghosts(self, values: np.ndarray, axis: int, is_read: bool = True) -> np.ndarray:
        own = np.moveaxis(values, axis, 0)
        wide = np.zeros((self._first_ghost + len(self._ghosts), *own.shape[1:]))
        wide[: self.size] = own
        if is_read and wide.size:
            self._swap(wide[self._sent], wide[self._first_ghost :])
        return np.ascontiguousarray(np.moveaxis(wide, 0, axis))

    def _swap(self, sent: np.ndarray, received: np.ndarray) -> None:
        """Both have a row for each node."""
        width = int(np.prod(sent.shape[1:]))
        counts = ([count * width for count in side.values()] for side in (self._targets, self._sources))
        self._neighbours.Neighbor_alltoallv([sent, next(counts)], [received, next(counts)])

    def _exchange(self, states: np.ndarray, has_overflowed: bool) -> bool:
        received = np.empty((len(self._ghosts), len(states)), states.dtype)
        self._swap(np.ascontiguousarray(states[:, self._sent].T), received)
        states[:, self._first_ghost : self._first_ghost + len(received)] = received.T
        self._exchanges += 1
        return self._exchanges % _VOTE_EVERY == 0 and bool(self._comm.allreduce(int(has_overflowed)))
