"""The user's table of the stars on which to measure the PSF."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.core.sphere import directions_of
from skytree.io.tables.positions import Positions, read_positions
from skytree.io.tile import Tile


def given_stars(tile: Tile) -> np.ndarray | None:
    """(n, 2): the x and y of those that lie on the tile. None if it has no such table."""
    if (path := tile.psf_stars) is None:
        return None
    table = _read(path, path.stat().st_mtime_ns if path.exists() else 0)
    if table.ra is not None and table.dec is not None and tile.wcs:
        near = _near(tile, directions_of(table.ra, table.dec))
        x, y = (
            tile.wcs.to_pixels(table.ra[near], table.dec[near]) if near.any() else np.zeros((2, 0))
        )
    elif table.x is not None and table.y is not None:
        x, y = table.x, table.y
    else:
        raise SkytreeError(f"{tile.image}: has no WCS, so `psf.stars` needs `x` and `y`")
    return np.column_stack([x, y])[Window.whole(tile.shape).holds(x, y)]


@lru_cache(maxsize=2)
def _read(path: Path, modified_ns: int) -> Positions:
    """One table may serve every tile of a survey."""
    return read_positions(path)


def _near(tile: Tile, directions: np.ndarray) -> np.ndarray:
    """Which lie in a circle around the tile. A distorted WCS folds far places back onto it."""
    assert tile.wcs
    height, width = tile.shape
    (middle,) = directions_of(*tile.wcs.to_icrs(np.full(1, width / 2), np.full(1, height / 2)))
    radius = np.radians(np.hypot(height, width) * tile.wcs.pixel_scale / 3600)
    return np.linalg.norm(directions - middle, axis=1) < radius
