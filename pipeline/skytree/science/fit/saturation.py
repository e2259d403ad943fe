"""Saturated stars: one peak for each, however its flat core and bleed trail break up."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skytree.core.exposure import SATURATED
from skytree.core.pixels import PixelSource
from skytree.science.image.background import Background

MAX_HOLE = 128  # the widest core, in pixels
PATCH_EDGE = 0.2  # a patched core reaches down to this share of its peak
PATCH_AREA = 5.0  # and covers this many squares of the sharpest width; a star covers about two
# Another saturated star on the same trail has wings of its own, and so a deep saddle.
OWN_CONTRAST, OWN_PEAK = 0.7, 0.1
RIM = 2.2  # in core radii: within this and a PSF width, light is the saturated star's
# A star whose saturated core was patched over is very bright, too wide, and steep-sided.
PATCHED_PEAK, PATCHED_SKIRT = 1000.0, 2.8


def patched_level(source: PixelSource, background: Background, fwhm: float) -> float | None:
    """The lowest peak among the brightest stars whose saturated cores were patched over."""
    levels = []
    for cell in background.brightest_cells:
        window = cell.grown(MAX_HOLE // 2, source.shape)
        light = np.nan_to_num(source.read(window).data - background.level)
        peak = light[cell.within(window).slices].max()
        if peak > PATCHED_PEAK * background.noise:
            top, skirt = (
                _island(light, s * peak, light == peak) for s in (PATCH_EDGE, PATCH_EDGE / 4)
            )
            wide, steep = len(top) > PATCH_AREA * fwhm**2, len(skirt) < PATCHED_SKIRT * len(top)
            if wide and steep and top.max() == peak:
                levels.append(background.level + float(peak))
    return min(levels, default=None)


def _island(light: np.ndarray, level: float, seed: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(light >= level)
    return light[labels == labels[seed][0]]


def saturated_cores(peaks: np.ndarray, defects: np.ndarray, fwhm: float) -> np.ndarray:
    """The radius of the saturated core at each peak, or zero.

    The peaks are highest first. Each core's own is moved, in place, to the core's middle.
    """
    holes, seen = np.zeros(len(peaks)), np.zeros(len(peaks), bool)
    pixels = np.column_stack(np.divmod(np.flatnonzero(defects & SATURATED > 0), defects.shape[1]))
    if not len(pixels):
        return holes
    places = np.column_stack([peaks["y"], peaks["x"]])
    distance, nearest = KDTree(pixels).query(places, distance_upper_bound=fwhm)
    suspects = np.flatnonzero(np.isfinite(distance))
    rows, columns = pixels[nearest[suspects]].T
    for i, y, x in zip(suspects, rows, columns, strict=True):
        if seen[i] and peaks["contrast"][i] < OWN_CONTRAST * peaks["peak"][i]:
            continue
        y0, x0 = max(y - MAX_HOLE, 0), max(x - MAX_HOLE, 0)
        labels, _ = ndimage.label(defects[y0 : y + MAX_HOLE, x0 : x + MAX_HOLE] & SATURATED)
        core = labels == labels[y - y0, x - x0]
        on_it = ndimage.map_coordinates(core.view("u1"), [rows - y0, columns - x0], order=0) > 0
        box = [
            slice(max(s.start - 1, 0), s.stop + 1) for s in ndimage.find_objects(core.view("u1"))[0]
        ]
        depth = ndimage.distance_transform_edt(core[*box])
        y0, x0 = y0 + box[0].start, x0 + box[1].start
        if not seen[i]:
            middle = np.argwhere(depth > 0.6 * depth.max()).mean(axis=0)
            peaks["y"][i], peaks["x"][i] = np.round(16 * middle) / 16 + np.array([y0, x0])
        seen[suspects[on_it]] = True
        if peaks["peak"][i] > OWN_PEAK * peaks["peak"][suspects[on_it]].max():
            holes[i] = depth.max()
    return holes


def on_a_rim(peaks: np.ndarray, centres: np.ndarray, holes: np.ndarray, fwhm: float) -> np.ndarray:
    """Which peaks lie so close to a saturated core that they are its own light."""
    close = np.zeros(len(peaks), bool)
    for (x, y), hole in zip(centres[holes > 0], holes[holes > 0], strict=True):
        close |= np.hypot(peaks["x"] - x, peaks["y"] - y) < RIM * hole + fwhm
    return close
