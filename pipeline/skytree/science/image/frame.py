"""A window's pixels made ready: sky removed, scaled to the noise, and defects masked."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skytree.core.pixels import Pixels, Window
from skytree.science.fit.jit import inline, kernel, trailing_zeros
from skytree.science.fit.lanes import LANES, between, bits, load
from skytree.science.fit.model import FWHM_PER_SIGMA
from skytree.science.fit.samples import Canvas
from skytree.science.image.background import Background

BLANK, SATURATED, COSMIC = 1, 2, 4  # the bits of `Frame.defects`
NONLINEAR = 0.85  # the share of saturation above which a pixel is not trusted
PATCH_EDGE = 0.2  # a patched core reaches down to this share of its peak
PATCH_AREA = 5.0  # and covers this many squares of the sharpest width; a star covers about two
MAX_HOLE = 128  # the widest gap that is bridged, in pixels
WILDEST = 1e9  # in units of the noise; no detector has such a range, so it is a fill value
BRIGHT = 5.0  # in units of the noise
TOO_SHARP = 0.6  # a cosmic ray's neighbours hold less than this share of what a star's would
SHARPNESS_SIGMAS = 4.5
# What a model leaves behind is coherent, so it counts in a filter for more than in one pixel.
LEAST_LEFTOVER = 0.06


@dataclass(frozen=True)
class Detector:
    """What turns a tile's pixels into a `Frame`.

    unit: the noise that white pixels would need to match the tile's at the scale of the PSF.
    gain: electrons per image unit.
    patched: the peak of a star whose saturated core was patched over, if the tile has any.
    sharpest: the least FWHM, in pixels, that light from the sky can have.
    """

    background: Background
    unit: float
    gain: float | None
    saturation: float | None
    sharpest: float | None
    leftover: float = LEAST_LEFTOVER
    patched: float | None = None


@dataclass(frozen=True)
class Frame:
    """A window on its way through the science. A bad pixel has no weight, and a guessed value."""

    window: Window
    canvas: Canvas
    defects: np.ndarray


@inline
def _is_sharp(image: np.ndarray, weight: np.ndarray, x: int, y: int, falloff: float) -> bool:
    for dx, dy in ((1, 0), (0, 1), (1, 1), (1, -1)):
        if weight[y - dy, x - dx] > 0 and weight[y + dy, x + dx] > 0:
            ratio = falloff ** (dx * dx + dy * dy)
            expected, sides = (
                ratio * image[y, x],
                (image[y - dy, x - dx] + image[y + dy, x + dx]) / 2,
            )
            noise = math.sqrt((ratio**2 + 0.5) / weight[y, x])
            if sides < TOO_SHARP * expected and expected - sides > SHARPNESS_SIGMAS * noise:
                return True
    return False


@inline
def _list_bright(image: np.ndarray, weight: np.ndarray, y: int, columns: np.ndarray) -> int:
    """The bright pixels of a row, less its two ends."""
    count, end = 0, image.shape[1] - 1
    for left in range(1, end, LANES):
        inside = between(0, end - left)
        light = max(load(image, (y, left), inside), 0)
        bright = bits(light * light * load(weight, (y, left), inside) > BRIGHT**2)
        while bright:
            columns[count] = left + trailing_zeros(bright)
            count, bright = count + 1, bright & (bright - 1)
    return count


@kernel
def _mark_cosmic_rays(
    image: np.ndarray, weight: np.ndarray, falloff: float, defects: np.ndarray
) -> None:
    """Mark pixels that stand further above their neighbours than the PSF allows."""
    bright = np.empty(image.shape[1], np.int64)
    for y in range(1, image.shape[0] - 1):
        count = _list_bright(image, weight, y, bright)
        for x in bright[:count]:
            if _is_sharp(image, weight, x, y, falloff):
                for row in range(y - 1, y + 2):
                    for column in range(x - 1, x + 2):
                        if image[row, column] * math.sqrt(weight[row, column]) > 2:
                            defects[row, column] |= COSMIC


@inline
def _bridge(values: np.ndarray, defects: np.ndarray, at: int) -> float:
    """A guess at a bad pixel from the two ends of its gap along one line; inf if it has none."""
    low = high = at
    while defects[low] and low > max(at - MAX_HOLE, 0):
        low -= 1
    while defects[high] and high < min(at + MAX_HOLE, len(values) - 1):
        high += 1
    if defects[low] or defects[high]:
        return np.inf
    rim = min(values[low], values[high])
    # A dome over a star's lost core leaves it one peak, in the middle.
    return rim * (1 + (at - low) * (high - at) / (high - low)) if rim > BRIGHT else min(rim, 0.0)


@kernel
def _fill_holes(image: np.ndarray, weight: np.ndarray, defects: np.ndarray) -> None:
    """Take the weight from bad pixels, and bridge those that lie inside a bright source."""
    for y in range(image.shape[0]):
        skip_to, worst = 0, np.uint8(0)
        for x in range(image.shape[1]):
            worst = max(worst, defects[y, x])
        if not worst:
            continue
        for x in range(image.shape[1]):
            if defects[y, x]:
                image[y, x] = weight[y, x] = 0
                across = _bridge(image[y], defects[y], x) if x >= skip_to else np.inf
                if across == np.inf and x >= skip_to:  # a blank region, not a hole
                    skip_to = x + 1
                    while skip_to < image.shape[1] and defects[y, skip_to]:
                        skip_to += 1
                if 0 < across < np.inf:
                    image[y, x] = max(min(across, _bridge(image[:, x], defects[:, x], y)), 0)


@kernel
def _normalise(
    data: np.ndarray, scales: np.ndarray, image: np.ndarray, weight: np.ndarray, defects: np.ndarray
) -> None:
    """Turn `image` from the sky into the pixels above it, and mark those that are unusable."""
    level, noise, stretch, limit = scales[0], scales[1], np.float32(scales[2]), scales[3]
    for y in range(len(data)):
        for x in range(data.shape[1]):
            value = (np.float32((data[y, x] - level) / noise) - image[y, x]) * stretch
            usable = (abs(value) < WILDEST) & (weight[y, x] > 0) & (weight[y, x] < np.inf)
            image[y, x] = value
            defects[y, x] = BLANK * (not usable) | SATURATED * (data[y, x] >= limit)


def prepare(pixels: Pixels, window: Window, detector: Detector) -> Frame:
    background, limit = detector.background, math.nan
    if pixels.weight is None:
        weight = np.ones(window.shape, np.float32)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            weight = pixels.weight / np.float32(1 / background.weight_scale)
    if background.noise_map is not None:
        weight /= background.noise_map.over(window) ** 2
    if detector.saturation is not None and detector.saturation > background.level:
        limit = background.level + NONLINEAR * (detector.saturation - background.level)

    data = np.require(pixels.data, np.result_type(pixels.data, "f4"), ["C", "W"])
    image, defects = background.sky_over(window), np.empty(window.shape, np.uint8)
    with np.errstate(over="ignore"):
        scales = background.level, background.noise, background.noise / detector.unit, limit
        _normalise(data, np.array(scales, data.dtype), image, weight, defects)
    if pixels.saturated is not None:
        defects[pixels.saturated] |= SATURATED
    if detector.patched is not None and detector.sharpest is not None:
        peak = (detector.patched - background.level) / detector.unit
        islands, _ = ndimage.label(image > PATCH_EDGE * peak)
        wide = np.bincount(islands.ravel()) > PATCH_AREA * detector.sharpest**2
        defects[np.isin(islands, islands[(image > NONLINEAR * peak) & wide[islands]])] |= SATURATED
    if detector.sharpest is not None:
        np.copyto(weight, 0, where=defects > 0)
        falloff = math.exp(-0.5 * (FWHM_PER_SIGMA / detector.sharpest) ** 2)
        _mark_cosmic_rays(image, weight, falloff, defects)
    _fill_holes(image, weight, defects)

    inverse_gain = 0.0 if detector.gain is None else 1 / (detector.gain * detector.unit)
    return Frame(
        window, Canvas(image, image.copy(), weight, inverse_gain, detector.leftover), defects
    )
