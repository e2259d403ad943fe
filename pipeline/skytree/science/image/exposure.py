"""From a window's raw pixels to an `Exposure`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, vectors
from skytree.core.exposure import Exposure
from skytree.core.pixels import Pixels, Window
from skytree.science.artefacts.search import Artefacts
from skytree.science.image.background import DEAD_SIGMAS, Background
from skytree.science.image.transfer import or_empty, to_device
from skytree.science.psf.profile import FWHM_PER_SIGMA

KERNELS = Kernels(__file__)
NONLINEAR = 0.85  # the share of saturation above which a pixel is not trusted


@dataclass(frozen=True)
class Detector:
    """What turns a tile's pixels into exposures.

    unit: the noise that white pixels would need to match the tile's at the scale of the PSF.
    gain: electrons per image unit.
    sharpest: the least FWHM, in pixels, that light from the sky can have.
    dead_depth: how far below the sky a dead pixel lies, in the background's sigmas, if any does.
    padded: whether some of the tile holds one value in place of data.
    sky_photons: in each pixel, if they are so few that the noise is skewed.
    counts: whether the pixels are whole photons with no other noise.
    """

    background: Background
    unit: float
    gain: float | None = None
    saturation: float | None = None
    sharpest: float | None = None
    dead_depth: float | None = None
    padded: bool = False
    sky_photons: float = math.inf
    counts: bool = False
    artefacts: Artefacts = field(default_factory=Artefacts)

    def shows_noise(self, window: Window, backend: Backend) -> Array | bool:
        """Whether each pixel's weight is true. On a ghost it is lowered, to allow for errors."""
        is_true = self.background.is_level(window, backend)
        for ghost in self.artefacts.ghosts:
            is_true = is_true & backend.asarray(~ghost.holds(*np.ogrid[window.slices][::-1]))
        return is_true


def expose(pixels: Pixels, window: Window, detector: Detector, backend: Backend) -> Exposure:
    """Subtract the sky, scale to the noise, and mask and fill in the defects."""
    pixels = to_device(pixels, backend)
    exposure = _normalise(
        detector.artefacts.mend(pixels, window, backend), window, detector, backend
    )
    for trail in detector.artefacts.trails:
        trail.subtract(exposure, detector.unit)
    for ghost in detector.artefacts.ghosts:
        ghost.subtract(exposure, detector.unit)
    image, weight, mask, items = (
        exposure.image,
        exposure.weight,
        exposure.mask,
        vectors(pixels.data),
    )
    if detector.saturation is not None or pixels.saturated is not None:
        backend.run(KERNELS.mark_spills, items, image, weight, mask)
        backend.run(KERNELS.clear_masked, items, mask, image, weight)
    if detector.padded:
        backend.run(KERNELS.mark_padding, items, pixels.data, image, DEAD_SIGMAS, mask)
        backend.run(KERNELS.clear_masked, items, mask, image, weight)
    if detector.dead_depth is not None:
        sigmas = detector.dead_depth * detector.background.noise / detector.unit
        backend.run(KERNELS.mark_dead, items, pixels.data, image, weight, sigmas, mask)
        backend.run(KERNELS.clear_masked, items, mask, image, weight)
    if detector.sharpest is not None:
        falloff = math.exp(-0.5 * (FWHM_PER_SIGMA / detector.sharpest) ** 2)
        backend.run(KERNELS.mark_cosmic_rays, items, image, weight, falloff, mask)
        backend.run(KERNELS.clear_masked, items, mask, image, weight)
    if detector.artefacts.nebulae:
        detector.artefacts.nebulae.subtract(exposure)
    for direction in ((0, 1), (1, 0)):
        backend.run(KERNELS.fill_gaps, items, mask, *direction, image)
    return exposure


def _normalise(pixels: Pixels, window: Window, detector: Detector, backend: Backend) -> Exposure:
    background, saturation = detector.background, math.nan
    if detector.saturation is not None and detector.saturation > background.level:
        saturation = background.level + NONLINEAR * (detector.saturation - background.level)
    noise_rows = or_empty(None, np.float32, backend), (1, 0)
    if background.noise_map is not None:
        noise_rows = background.noise_map.rows(window, backend)
    image, weight, mask = (backend.xp.empty(window.shape, dtype) for dtype in ("f4", "f4", "u1"))
    per_unit = background.noise / detector.unit
    backend.run(
        KERNELS.normalise,
        vectors(pixels.data),
        pixels.data,
        or_empty(pixels.weight, np.float32, backend),
        or_empty(pixels.saturated, bool, backend),
        *background.sky_rows(window, backend),
        *noise_rows,
        (background.level, 1 / background.noise, saturation, per_unit, background.weight_scale),
        image,
        weight,
        mask,
    )
    inverse_gain = 0.0 if detector.gain is None else 1 / (detector.gain * detector.unit)
    return Exposure(window, backend, image, weight, mask, inverse_gain)
