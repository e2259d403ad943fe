"""Which of the user's positions fall on a tile, at a cost that does not grow with the others."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.core.sphere import directions_of
from skytree.io.tables.positions import Positions
from skytree.io.tile import Tile
from skytree.survey.tile.images import carry_points

GRID_SIDE = 9  # the points each way that stand for an image's footprint


class PositionIndex:
    """The positions, with a k-d tree on the sky and one in pixels, each built when first needed."""

    def __init__(self, positions: Positions) -> None:
        self.positions = positions

    def on(self, band: Tile, reference: Tile) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that fall on a band, and their `x` and `y` there.

        A table's own `x` and `y` are in the pixels of the `reference` band.
        """
        given, (height, width) = self.positions, band.shape
        edges = (np.linspace(-0.5, side - 0.5, GRID_SIDE) for side in (width, height))
        grid_x, grid_y = np.meshgrid(*edges)
        if given.ra is not None and given.dec is not None and band.wcs:
            rows = _near(self._on_the_sky, directions_of(*band.wcs.to_icrs(grid_x, grid_y)))
            if not len(rows):  # inverting a WCS takes milliseconds, even for no point
                return rows, np.zeros(0), np.zeros(0)
            x, y = band.wcs.to_pixels(given.ra[rows], given.dec[rows])
        elif given.x is not None and given.y is not None:
            footprint = np.stack(carry_points(band, reference, grid_x, grid_y), axis=-1)
            rows = _near(self._in_pixels, footprint)
            x, y = carry_points(reference, band, given.x[rows], given.y[rows])
        else:
            raise SkytreeError(f"{band.image}: has no WCS, so the positions need `x` and `y`")
        inside = Window.whole(band.shape).holds(x, y)
        return rows[inside], x[inside], y[inside]

    @cached_property
    def _on_the_sky(self) -> KDTree:
        assert self.positions.ra is not None and self.positions.dec is not None
        return KDTree(directions_of(self.positions.ra, self.positions.dec), balanced_tree=False)

    @cached_property
    def _in_pixels(self) -> KDTree:
        return KDTree(np.c_[self.positions.x, self.positions.y], balanced_tree=False)


def _near(tree: KDTree, grid: np.ndarray) -> np.ndarray:
    """The points in a ball that holds this grid and whatever lies between its points."""
    if not np.isfinite(grid).all():  # as on a map of the whole sky, whose corners are off it
        return np.arange(tree.n)
    centre = grid[GRID_SIDE // 2, GRID_SIDE // 2]
    spacing = max(np.linalg.norm(np.diff(grid, axis=axis), axis=2).max() for axis in (0, 1))
    radius = np.linalg.norm(grid - centre, axis=2).max() + spacing
    return np.array(tree.query_ball_point(centre, radius, return_sorted=True), np.intp)
