"""Nebulae and fringes: smooth light that sprawls, and has no centre as a galaxy or a halo has.

Where a tile has them, whatever goes on for ten PSF widths is sky, and its crests add to the noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import Kernels, vectors
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.profiles import BIN, median_of_nine, scatter
from skytree.science.image.mesh import Mesh, halve, running_mean, running_median
from skytree.science.image.transfer import HOST

KERNELS = Kernels(__file__)
WIDEST_CELL = 16  # pixels; with a wider one the lines would reach beyond a window's halo
LIT = 2.3  # times the scatter of the bins about their running median
# A filament's least area, in bins, and that area over the area of a disc as thick as it is.
LEAST_AREA, SPRAWL = 60, 4.5
ROUGH = 0.35  # the most that its bins scatter, as a share of its light. A crowd of stars has more
CORE, MOST_CORE = 5.0, 0.05  # a galaxy is so many times its median on such a share of its area
COARSE, NEAR = 8, 5  # bins along a cell of the map of nebulae, and cells along a neighbourhood
COVERED = 0.15  # the share of a neighbourhood that is filaments, in a nebula
BROAD = 4  # bins along a cell of the glow
MOST_OF_TILE = 0.4  # if they cover more, so does their glow
BIAS = 0.45  # of the highest median in pure noise, in the sigmas of a cell
DOUBT = 0.9  # the share of a crest that is added to the noise


@dataclass(frozen=True)
class Nebulae:
    """share: 1 where a tile has them, and 0 elsewhere. cell: pixels between the light's samples."""

    share: Mesh
    cell: int

    @property
    def note(self) -> str:
        return (
            f"nebulae or fringes cover {self.share.values.mean():.0%} of the image; there, light "
            f"over about {6 * self.cell} pixels long is taken for sky"
        )

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether any of their light is subtracted at each of these places in the tile."""
        x, y = np.broadcast_arrays(x, y)
        return self.share.at(x, y) > 0

    def subtract(self, exposure: Exposure) -> None:
        """From an exposure whose window starts on a multiple of the cell."""
        backend, window, cell = exposure.backend, exposure.window, self.cell
        binned: tuple[Array, Array] = exposure.image, exposure.weight
        for _ in range(cell.bit_length() - 1):
            binned = halve(*binned, backend)
        (y0, x0), (rows, columns) = (window.y0 // cell, window.x0 // cell), binned[0].shape
        in_cells = Mesh(self.share.values, self.share.cell // cell)
        share = in_cells.over(Window(y0, y0 + rows, x0, x0 + columns), backend)
        light, crest = (backend.xp.zeros(share.shape, np.float32) for _ in range(2))
        given = *binned, share, BIAS / cell
        backend.run(KERNELS.trace_filaments, vectors(share), *given, light, crest)
        whole, image = Window.whole(window.shape), exposure.image
        light_rows, grid = Mesh(light, cell).rows(whole, backend)
        crest_rows, _ = Mesh(running_mean(crest, backend), cell).rows(whole, backend)
        maps = light_rows, crest_rows, grid, exposure.inverse_gain, DOUBT
        backend.run(KERNELS.subtract, vectors(image), *maps, image, exposure.weight)


def find_nebulae(binned: Binned, fwhm: float) -> Nebulae | None:
    cell = min(max(2 ** round(math.log2(fwhm)), BIN // 2), WIDEST_CELL)
    planes = np.nan_to_num(binned.level), np.isfinite(binned.level).astype(np.float32)
    for _ in range((2 * cell // BIN).bit_length() - 1):
        planes = halve(*planes, HOST)
    level, weight = planes
    known = weight > 0
    filled = level if known.all() else np.where(known, level, running_median(level, weight, HOST))
    smooth = median_of_nine(filled)
    broad = running_median(*halve(*halve(smooth, weight, HOST), HOST), HOST)
    excess = np.where(known, smooth - Mesh(broad, BROAD).over(Window.whole(level.shape)), 0)
    roughness = abs(level - smooth)
    least = LIT * scatter(roughness[known])
    labels, _ = ndimage.label(excess > least, np.ones((3, 3)))
    labels *= (np.bincount(labels.ravel()) >= LEAST_AREA)[labels]
    filaments = binned.fringes[:: 2 * cell // BIN, :: 2 * cell // BIN].copy()
    if _covered(labels > 0).any():
        glow = ndimage.gaussian_filter(broad, 2)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            if box and _is_filament(inside := labels[box] == label, excess[box], roughness[box]):
                filaments[box] |= inside & ~_has_core(inside, box, excess, glow)
    if not (covered := _covered(filaments)).any():
        return None
    # Out past the glow that the filaments lie in.
    covered = ndimage.maximum_filter(covered, NEAR) | (covered.mean() > MOST_OF_TILE)
    share = ndimage.uniform_filter(covered.astype(np.float32), 3).round(3)
    return Nebulae(Mesh(share, 2 * cell * COARSE), cell)


def _shares(bins: np.ndarray) -> np.ndarray:
    """Of each coarse cell."""
    padded = np.pad(bins, [(0, -side % COARSE) for side in bins.shape])
    return (
        padded.reshape(len(padded) // COARSE, COARSE, -1, COARSE).sum(axis=1).sum(axis=2)
        / COARSE**2
    )


def _covered(filaments: np.ndarray) -> np.ndarray:
    """The coarse cells where these bins are dense, and those that they lead to from there."""
    shares = _shares(filaments)
    dense = ndimage.uniform_filter(shares, NEAR, mode="constant") > COVERED
    return ndimage.binary_propagation(dense, np.ones((3, 3)), dense | (shares > 0))


def _is_filament(inside: np.ndarray, light: np.ndarray, roughness: np.ndarray) -> bool:
    """Of the lit bins `inside` a box."""
    area, own = int(inside.sum()), light[inside]
    # In a disc, the mean distance to the edge is a third of the radius.
    depth = ndimage.distance_transform_edt(np.pad(inside, 1)).sum() / area - 0.5
    sprawls = area > SPRAWL * np.pi * (3 * depth) ** 2
    return bool(sprawls and np.median(roughness[inside] / own) < ROUGH)


def _has_core(
    inside: np.ndarray, box: tuple[slice, ...], excess: np.ndarray, glow: np.ndarray
) -> np.bool_:
    """Whether something far brighter lies among these bins, or at the top of the glow under them.

    So it does for the arms of a spiral, and for the halo of a star.
    """
    place = np.array([axis[inside].mean() for axis in np.mgrid[box]], int) // BROAD
    for _ in range(max(glow.shape)):
        corner = np.maximum(place - 1, 0)
        around = glow[corner[0] : place[0] + 2, corner[1] : place[1] + 2]
        if not around.max() > glow[tuple(place)]:
            break
        place = corner + np.unravel_index(around.argmax(), around.shape)
    top = tuple(slice(max(k - 3, 0) * BROAD, (k + 4) * BROAD) for k in place)
    level = CORE * np.median(excess[box][inside])
    return np.max([np.sum(excess[part] > level) for part in (box, top)]) > MOST_CORE * inside.sum()
