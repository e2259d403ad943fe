"""Which earlier image each one is matched to."""

from __future__ import annotations

import numpy as np

from skytree.core.sphere import cap_of, directions_of, gaps_between
from skytree.io.tile import Tile

GRID_SIDE = 5


def footprint(tile: Tile) -> np.ndarray:
    """A cap around the image; NaN if it has no WCS."""
    if not tile.wcs:
        return np.full(4, np.nan)
    x, y = np.meshgrid(*(np.linspace(-0.5, side - 0.5, GRID_SIDE) for side in tile.shape[::-1]))
    directions = directions_of(*tile.wcs.to_icrs(x.ravel(), y.ravel()))
    # The corners of a map of the whole sky are off it.
    return cap_of(directions) if np.isfinite(directions).all() else np.array([0, 0, 0, 1.0])


def partner_of(cap: np.ndarray, earlier: np.ndarray) -> int | None:
    """The first of the earlier caps that overlaps this one nearly as deeply as any does.

    So a series is all tied to its first exposure, rather than each to the last.
    """
    depths = np.nan_to_num(-gaps_between(earlier, cap))
    if not depths.max(initial=0) > 0:
        return None
    return int(np.argmax(depths >= 0.75 * depths.max()))
