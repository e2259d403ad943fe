"""Where stars are so dense that their light is a glow."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Backend
from skytree.science.image.mesh import Mesh
from skytree.science.psf.profile import Psf

GLOW = 1.0  # in units of the noise
REACH, MAX_AREA = 28, 26  # the half side searched, in PSF widths; the area per peak, in its square


def find_crowds(peaks: np.ndarray, level: Mesh, psf: Psf, backend: Backend) -> Mesh:
    """A map that is 1 in the heart of a star cluster, from its peaks and the level under them.

    There, whatever is not a point is a blend of points, and the glow is no source but their sky.
    """
    if not psf.mostly_stars:
        return Mesh(np.zeros((1, 1), np.float32), level.cell)
    glowing, fwhm = backend.to_host(level.values) > GLOW, psf.fwhm
    counts = np.zeros(glowing.shape)
    np.add.at(counts, tuple(peaks.astype(int).T[::-1] // level.cell), 1)
    side = 2 * round(REACH * fwhm / level.cell) + 1
    dense = ndimage.uniform_filter(counts, side) * MAX_AREA * fwhm**2 > level.cell**2
    broad = ndimage.uniform_filter(glowing.astype(float), side) > 0.5  # unlike one star's halo
    # In the very centre the peaks merge, and so look fewer.
    crowded = glowing & ndimage.maximum_filter(dense & broad, side)
    return Mesh(crowded.astype(np.float32), level.cell)
