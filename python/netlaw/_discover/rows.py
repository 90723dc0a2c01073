"""Some steps of some nodes, each with its incoming links, on which formulas are evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from scipy import sparse

from netlaw._engine.program import LinkSum, compiled, on_pairs
from netlaw._infer.record import Record


@dataclass(frozen=True)
class Rows:
    fields: tuple[str, ...]
    states: np.ndarray  # (row, field)
    targets: np.ndarray  # (link, field)
    sources: np.ndarray
    layers: tuple[sparse.csr_array, ...]  # (row, link): the weights.

    @classmethod
    def of(cls, record: Record, states: np.ndarray, nodes: np.ndarray, times: np.ndarray) -> Rows:
        """From states (field, node, time), on the record's network."""
        picked = [matrix[nodes].tocoo() for matrix in record.network.layers.values()]
        rows, sources = np.concatenate([np.zeros((2, 0), int), *(matrix.coords for matrix in picked)], 1)
        firsts = np.cumsum([0, *(matrix.nnz for matrix in picked)])
        layers = tuple(
            sparse.csr_array((matrix.data, (matrix.row, first + np.arange(matrix.nnz))), (len(nodes), len(rows)))
            for matrix, first in zip(picked, firsts, strict=False)
        )
        own = states[:, nodes, times].T
        return cls(record.fields, own, own[rows], states[:, sources, times[rows]].T, layers)

    def first(self, count: int) -> Rows:
        layers = [matrix[:count] for matrix in self.layers]
        links = np.concatenate([np.zeros(0, int), *(matrix.indices for matrix in layers)])
        ends = self.targets[links], self.sources[links]
        return Rows(self.fields, self.states[:count], *ends, tuple(matrix[:, links] for matrix in layers))

    def at_links(self, formulas: Sequence[sympy.Expr]) -> np.ndarray:
        """(formula, link)"""
        if not (formulas and len(self.targets)):
            return np.zeros((len(formulas), len(self.targets)))
        return on_pairs(formulas, self.fields, self.targets, self.sources).T

    def at_nodes(self, formulas: Sequence[sympy.Expr]) -> np.ndarray:
        """(formula, row). The formulas may hold sums over links."""
        sums = sorted({total for formula in formulas for total in formula.atoms(LinkSum)}, key=sympy.default_sort_key)
        names = {total: sympy.Symbol(f"_total{k}") for k, total in enumerate(sums)}
        summands = self.at_links([total.args[1] for total in sums])
        totals = [self.layers[int(total.args[0])] @ values for total, values in zip(sums, summands, strict=True)]
        outputs = tuple(formula.xreplace(names) for formula in formulas)
        program = compiled(outputs, (*self.fields, *(name.name for name in names.values())))
        return program.evaluate(None, np.vstack([self.states.T, *totals])[:, None])[:, 0]
