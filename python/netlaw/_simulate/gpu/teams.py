"""How the runs and nodes of a simulation are shared among a card's threads."""

import math
from typing import NamedTuple

WARP = 32
_SMALL = 512  # Nodes. One block steps so many sooner than a whole grid can wait for itself.


class Teams(NamedTuple):
    """Runs go in groups, whose lanes read the same links together."""

    are_blocks: bool  # One block for each group. Else one team, the whole grid, takes all groups.
    lanes: int
    groups: int

    @classmethod
    def of(cls, nodes: int, runs: int, processors: int) -> Teams:
        are_blocks = nodes <= _SMALL
        together = runs / processors if are_blocks else runs
        lanes = 2 ** math.ceil(math.log2(min(max(together, 1), WARP)))
        return cls(are_blocks, lanes, math.ceil(runs / lanes))

    @property
    def most_threads(self) -> int:
        """In a block."""
        return 512 if self.are_blocks else 256

    def launch(self, lines: int, resident: int) -> tuple[tuple[int], tuple[int]]:
        """The grid and the block. The blocks of one team must all be `resident` at once."""
        if self.are_blocks:
            return (self.groups,), (min(self.most_threads, WARP * math.ceil(lines * self.lanes / WARP)),)
        needed = math.ceil(self.groups * lines * self.lanes / self.most_threads)
        return (min(needed, resident),), (self.most_threads,)
