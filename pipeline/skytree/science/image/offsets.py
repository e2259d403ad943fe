"""The part of a tile's level that the readout added, which no smooth map can follow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skytree.core.pixels import Window


class Offsets(NamedTuple):
    """In the tile's units: one for each row, one for each column, and one for each block.

    tops, lefts: the first row and the first column of each block in their grid.
    """

    rows: np.ndarray
    columns: np.ndarray
    tops: np.ndarray
    lefts: np.ndarray
    blocks: np.ndarray

    def across(self, rows: np.ndarray, window: Window) -> np.ndarray:
        """Along some rows of a window, without those rows' own offsets."""
        columns = np.arange(window.x0, window.x1)
        down = np.searchsorted(self.tops, rows, "right") - 1
        along = np.searchsorted(self.lefts, columns, "right") - 1
        return self.blocks[down][:, along] + self.columns[columns]

    def over(self, window: Window) -> np.ndarray:
        rows = np.arange(window.y0, window.y1)
        return self.across(rows, window) + self.rows[rows, None]
