"""An exposure on the host, with the residual that the models leave."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from skytree.core.pixels import Pixels, Window
from skytree.science.fit.samples import Canvas
from skytree.science.fit.saturation import PATCH_AREA, PATCH_EDGE
from skytree.science.image.exposure import NONLINEAR, expose
from skytree.science.image.transfer import HOST

if TYPE_CHECKING:
    from skytree.science.fit.calibration import FitCalibration

# What a model leaves behind is coherent, so it counts in a filter for more than in one pixel.
LEAST_LEFTOVER = 0.06


@dataclass(frozen=True)
class Frame:
    """A window on its way through the fits. `defects` is its exposure's mask."""

    window: Window
    canvas: Canvas
    defects: np.ndarray


def prepare(pixels: Pixels, window: Window, calibration: FitCalibration) -> Frame:
    if calibration.patched is not None:
        pixels = _with_patched_cores(pixels, window, calibration, calibration.patched)
    exposure = expose(pixels, window, calibration.detector, HOST)
    image, weight = exposure.image, exposure.weight
    canvas = Canvas(image, image.copy(), weight, exposure.inverse_gain, calibration.leftover)
    return Frame(window, canvas, exposure.mask)


def _with_patched_cores(
    pixels: Pixels, window: Window, calibration: FitCalibration, level: float
) -> Pixels:
    """The pixels, marked as saturated in the wide cores that come near this level."""
    detector = calibration.detector
    light, peak = (
        pixels.data - detector.background.sky_over(window),
        level - detector.background.level,
    )
    islands, _ = ndimage.label(light > PATCH_EDGE * peak)
    wide = np.bincount(islands.ravel()) > PATCH_AREA * (detector.sharpest or 0) ** 2
    cores = np.isin(islands, islands[(light > NONLINEAR * peak) & wide[islands]])
    return replace(
        pixels, saturated=cores if pixels.saturated is None else cores | pixels.saturated
    )
