"""Where no light fell: a flat floor far below the sky, with a sharp edge and no sources."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from skytree.science.artefacts.profiles import BIN, scatter

DEEP = 8.0  # sigmas below the sky, so that half way down no pixel of the sky is lost
FLAT, LEAST_BINS = 2.0, 30  # the floor's range in sigmas, and its least area
SOURCE, FEWER = 6.0, 0.25  # a source in the bins' sigmas; the floor's share of them over the sky's


def find_floor(binned: np.ndarray) -> float | None:
    """The level that parts unexposed pixels from the sky, whatever shape they make."""
    known = binned[np.isfinite(binned)]
    if len(known) < 4 * LEAST_BINS:
        return None
    ranks = [LEAST_BINS // 3, LEAST_BINS, -len(known) // 10]
    lower, floor, high = np.partition(known, ranks)[ranks]
    if high - floor < DEEP or floor - lower > FLAT:
        return None
    dark = binned < floor + FLAT
    if not ndimage.binary_erosion(dark, border_value=1).any():  # a dead column darkens its bins
        return None
    # A bin on the edge is half lit, and the next one shows the sky.
    edge = ndimage.binary_dilation(dark, np.ones((3, 3)))
    beyond = binned[ndimage.binary_dilation(edge, np.ones((3, 3))) & ~edge & np.isfinite(binned)]
    if not len(beyond) or (sky := np.quantile(beyond, 0.1)) - floor < DEEP:
        return None
    between = float(floor + sky) / 2
    # If most of the tile is dark, that is the sky, and the rest is a planet or a dense crowd.
    return between if np.mean(known < between) < 0.5 and is_empty(binned, dark) else None


def is_empty(binned: np.ndarray, region: np.ndarray) -> bool:
    """Whether these bins have far fewer sources than the others, unlike a shallower exposure."""
    inside = ndimage.binary_erosion(ndimage.binary_closing(region, iterations=2), border_value=1)
    outside = ~ndimage.binary_dilation(region, iterations=3)
    sides = np.fmax(np.roll(binned, 2, 0), np.roll(binned, -2, 0))
    peaks = binned - sides > SOURCE * np.fmax(scatter(np.diff(binned)[outside[:, 1:]]), 1 / BIN)
    expected = peaks[outside].sum() * inside.sum() / max(outside.sum(), 1)
    return bool(peaks[inside].sum() <= FEWER * expected + 1)
