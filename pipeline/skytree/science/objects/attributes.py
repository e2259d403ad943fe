"""The columns that a source's branches give by themselves."""

from __future__ import annotations

import numpy as np

from skytree.catalog.flags import Flag
from skytree.core.exposure import Exposure
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.objects.forest import Forest
from skytree.science.objects.segments import SCALE_BITS
from skytree.science.shapes import PIXEL_VARIANCE, ellipticities

DIFFUSE_SCALE = 2
MOST_ELLIPTICITY = 1.4
STARLIKE = 0.3  # in spread


def describe_branches(
    forest: Forest, exposure: Exposure, calibration: Calibration
) -> dict[str, np.ndarray]:
    """Of each source's finest branch. Its peak's place in the tile is the source's `key`."""
    branches, finest, window = forest.branches, forest.finest, exposure.window
    # The middle of a binned pixel may lie beyond the image's edge.
    places = np.minimum(branches.places[finest], np.subtract(window.shape[::-1], 1))
    (x, y), scale = (places + np.array([window.x0, window.y0])).T, branches.scale[finest]
    width = forest.widths[scale]
    seen = 4 / np.pi * branches.half_area[finest]
    best = forest.height.argmax(axis=0)
    level = forest.snr / np.maximum(forest.gains[best, forest.at(best)], 1)
    return {
        "key": keys_at(x, y, scale, calibration.shape),
        "peak_x": x.astype(np.int64),
        "peak_y": y.astype(np.int64),
        "flags": np.int32(Flag.DIFFUSE) * (scale >= DIFFUSE_SCALE)
        | calibration.detector.artefacts.flags_at(x, y),
        # Through its own filter, a Gaussian's photons count as 4/3 of the flat level that it gives.
        "snr": forest.snr / np.sqrt(1 + 4 / 3 * level * exposure.inverse_gain),
        "filter_fwhm": width,
        "peak": branches.peak[finest],
        "contrast": (branches.peak - branches.saddle)[finest],
        "branch_area": branches.area[finest],
        "branch_ellipticity": _ellipticities(forest)[finest],
        "branch_fwhm": np.sqrt(np.maximum(seen - width**2, 1)),
        "area_ratio": seen / (calibration.psf.fwhm_at(x, y) ** 2 + width**2),
    }


def keys_at(x: np.ndarray, y: np.ndarray, scale: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return 1 + (y.astype(np.int64) * shape[1] + x.astype(np.int64) << SCALE_BITS | scale)


def with_families(measured: Columns, attributes: Columns, whole: np.ndarray) -> Columns:
    """Both sets of columns, and what each source is to the others."""
    is_star, is_object = (
        measured["saturated_core"] | (measured["spread"] < STARLIKE),
        whole == np.arange(len(whole)),
    )
    part = np.where(is_star[whole], np.int32(Flag.SPIKE), np.int32(Flag.KNOT))
    family = {
        "is_primary": is_object,
        "parent_key": np.where(is_object, 0, attributes["key"][whole]),
        "flags": measured["flags"] | attributes["flags"] | part * ~is_object,
    }
    return {"point_only": np.zeros(len(whole), bool)} | attributes | measured | family


def _ellipticities(forest: Forest) -> np.ndarray:
    xx, xy, yy = np.hstack([tree.moments() for tree in forest.trees])
    _, e1, e2 = ellipticities(xx + PIXEL_VARIANCE, xy, yy + PIXEL_VARIANCE)
    return np.minimum(np.hypot(e1, e2), MOST_ELLIPTICITY)
