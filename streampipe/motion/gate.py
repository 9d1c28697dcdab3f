"""Whether a source's picture has changed since the last frame that was let through."""

import math
from typing import Any

import cv2
import numpy as np

from streampipe.motion.cells import cells_of, changed_cells, count_marked
from streampipe.motion.clocks import Clocks, could_be_clocks
from streampipe.motion.luma import Luma
from streampipe.runtime.state import Item, PerSource

LONGEST_STILL_S = 4.0
_LEVELS = 9.0  # the least change of a cell that counts, at a sensitivity of 1


class Gate:
    def __init__(self, sensitivity: float) -> None:
        self._least_levels = _LEVELS / sensitivity
        self._clocks = Clocks()
        self._seen: Luma | None = None
        self._reference: Any = None  # its cells, with any clock kept up to date
        self._latest: Luma | None = None
        self._cells: Any = None  # of the latest

    def change(self, luma: Luma) -> float:
        """The share of cells that have changed. Frames must come in order."""
        before, cells_before = self._latest, self._cells
        self._latest, self._cells = luma, cells_of(luma.pixels)
        if self._seen is None or before is None or not (luma.has_view_of(self._seen) and luma.has_view_of(before)):
            return 1.0
        changed = changed_cells(self._cells, self._reference, self._least_levels)
        if could_be_clocks(changed):
            step = cv2.absdiff(self._cells, cells_before)
            for line in self._clocks.ticking_lines(changed, step, luma.time_s, luma.time_s - before.time_s):
                self._reference[line], changed[line] = self._cells[line], 0
        return count_marked(changed) / changed.size

    @property
    def has_reference(self) -> bool:
        return self._seen is not None

    def is_due(self, luma: Luma) -> bool:
        return luma.time_s - (self._seen.time_s if self._seen else -math.inf) >= LONGEST_STILL_S

    def is_still(self, luma: Luma) -> bool:
        return not self.change(luma) and not self.is_due(luma)

    def let_through(self) -> None:
        """The latest frame becomes the one to compare with."""
        self._seen, self._reference = self._latest, self._cells


def load_gate() -> None:
    """Compile it, or read it from the disk, before the clock starts."""
    cells = cells_of(np.zeros((2, 2), np.uint8))
    count_marked(changed_cells(cells, cells, _LEVELS))


class StillDropper:
    """For a pipeline with no model."""

    def __init__(self) -> None:
        self._gates = PerSource(lambda state: Gate(state.motion))

    def __call__(self, item: Item) -> bool:
        """Whether to drop it. A frame that has passed passes again."""
        luma, item.luma = item.luma, None
        if luma is None:
            return False
        gate = self._gates[item.state]
        is_changed = gate.change(luma) > 0
        item.has_moved = is_changed and gate.has_reference
        if is_changed or gate.is_due(luma):
            gate.let_through()
            return False
        return not item.state.keeps_still
