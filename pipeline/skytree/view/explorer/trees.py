"""The branches of a window's max-tree, with enough of each to draw it."""

from __future__ import annotations

import numpy as np

import maxtree_gpu
from skytree.science.psf.profile import FWHM_PER_SIGMA
from skytree.view.stretch import sky_and_noise

FRACTIONS = (0.85, 0.7, 0.5, 0.3, 0.15, 0.06, 0.02, 0.005)  # of a peak, at which areas are kept
FLOOR, LEAST_PEAK, LEAST_CONTRAST = 1.5, 3.0, 0.5  # in sigma


def branches_of(light: np.ndarray, fwhm: float) -> dict[str, np.ndarray]:
    """Of sky-subtracted pixels, through a Gaussian as wide as the PSF and in units of its noise.

    `x` and `y` are of the peak, in the window. `parent` is the branch that it joins, or -1.
    """
    sigma = fwhm / FWHM_PER_SIGMA
    steps = np.arange(-np.ceil(3 * sigma), np.ceil(3 * sigma) + 1)
    taps = np.exp(-0.5 * (steps / sigma) ** 2)
    smooth = maxtree_gpu.convolve(np.nan_to_num(light), taps / taps.sum(), device="cpu")
    _, noise = sky_and_noise(np.where(np.isnan(light), np.nan, smooth))
    tree = maxtree_gpu.max_tree(smooth / noise, connectivity=8, floor=FLOOR, device="cpu")
    found = tree.branches(
        min_peak=LEAST_PEAK, min_contrast=LEAST_CONTRAST, keep_islands=True, fractions=FRACTIONS
    )
    y, x = np.divmod(found.peak_pixel, light.shape[1])
    columns = {"x": x, "y": y, "parent": found.parent, "areaAt": found.area_at}
    columns |= {"peak": found.peak, "saddle": found.saddle, "area": found.area}
    return {name: values.astype("f4") for name, values in columns.items()}
