"""The pairs of nodes that may be linked."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Allowed:
    judged: np.ndarray  # By node, whether the record can show its links.
    possible: sparse.csr_array | None  # The user's candidates, without self-links.

    def __call__(self, target: int) -> np.ndarray:
        """By node, whether it may be a source."""
        sources = self.judged & (self.possible is None or self.possible[[target]].toarray()[0])
        sources[target] = False
        return sources

    @property
    def targets(self) -> np.ndarray:
        """The nodes that may have a source."""
        return np.flatnonzero(self.judged & (self.possible is None or self.possible @ self.judged.astype(float) > 0))

    @property
    def pairs(self) -> int:
        count = int(self.judged.sum())
        return count * (count - 1) if self.possible is None else self.possible[self.judged][:, self.judged].nnz
