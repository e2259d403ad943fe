"""The noise and the thresholds, measured on what trial fits leave."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

import maxtree_gpu
from skytree.core.exposure import SATURATED
from skytree.science.detect.noise import (
    LEAST_NOISE,
    PATCH,
    even_limit,
    grown_noise,
    peaks_per_pixel,
    thresholds,
)
from skytree.science.detect.significance import Scale
from skytree.science.fit.frame import LEAST_LEFTOVER, Frame
from skytree.science.fit.peaks import branches_of
from skytree.science.fit.search import residual_pyramid, significance

QUIET = 1.0  # pixels under more modelled light than this, in units of the noise, are left out
BRIGHT_LIGHT, LEFTOVER_COHERENCE, MOST_LEFTOVER = 10.0, 2.0, 0.25
MIN_SKY_PIXELS = 5000
TAIL = 3.0  # sigmas: negative peaks beyond this are counted
PRIOR_PEAKS = 100.0  # the theory of smooth Gaussian fields counts for as much as this many
# Neighbouring scales see some of the same noise peaks, and the fit rejects some more.
SURVIVING_SHARE = 0.78


def _calm_patches(
    images: Sequence[np.ndarray], good: Sequence[np.ndarray], scale: Scale
) -> list[np.ndarray]:
    """Of the good pixels of these significance images, those in patches with nothing but noise."""
    side = math.ceil(PATCH * scale.fwhm / scale.binning)
    darks = []
    for image, where in zip(images, good, strict=True):
        dark = where & (image < 0)
        starts = [np.arange(0, length, side) for length in image.shape]
        squares, count = (
            np.add.reduceat(np.add.reduceat(plane, starts[1], 1, "f4"), starts[0], 0)
            for plane in (image * image * dark, dark)
        )
        darks.append(np.where(count > side**2 / 10, squares / np.maximum(count, 1), np.inf))
    limit = even_limit(darks)
    return [
        where & (dark <= limit).repeat(side, 0).repeat(side, 1)[: len(where), : where.shape[1]]
        for where, dark in zip(good, darks, strict=True)
    ]


def measure_leftover(frames: Sequence[Frame], scale: Scale) -> float:
    """The share of a bright model's light that a search must count as noise on this tile."""
    shares = []
    for frame in frames:
        image, residual, weight, inverse_gain, _ = frame.canvas
        pedestal = residual_pyramid(frame.canvas).background(scale)
        lit = (image - residual > BRIGHT_LIGHT) & (weight > 0)
        if (saturated := frame.defects & SATURATED > 0).any():  # its halo would outvote the rest
            lit &= ~ndimage.maximum_filter(saturated, round(2 * PATCH * scale.fwhm))
        y, x = np.nonzero(lit)
        light, sky = (
            image[y, x] - residual[y, x],
            pedestal.level.at(x, y) + pedestal.structure.at(x, y),
        )
        noise = np.sqrt(1 / weight[y, x] + inverse_gain * light)
        shares.append(((abs(residual[y, x] - sky) - noise) / light)[abs(sky) < QUIET])
    share = np.concatenate(shares)
    typical = np.quantile(share, 0.68) if len(share) > 500 else 0.0
    return float(np.clip(LEFTOVER_COHERENCE * typical, LEAST_LEFTOVER, MOST_LEFTOVER))


def _quiet_pixels(frame: Frame, step: int) -> np.ndarray:
    image, residual, weight = (plane[::step, ::step] for plane in frame.canvas[:3])
    return (image - residual < QUIET) & (weight > 0)


def sky_offset(frames: Sequence[Frame]) -> float:
    """The level that is left between the models: in a crowd, their wings had passed for sky."""
    values = np.concatenate([f.canvas.residual[::2, ::2][_quiet_pixels(f, 2)] for f in frames])
    if len(values) < MIN_SKY_PIXELS:
        return 0.0
    return float(values[abs(values - values.mean()) <= 4 * values.std()].mean())


def _spreads(values: np.ndarray) -> np.ndarray:
    """The clipped standard deviation, and the same of the values below the median alone."""
    values = values - np.median(values[::7])
    spreads = np.full(2, float(values.std()))
    for side, part in enumerate([values, values[values <= 0]]):
        squares = part * part
        for _ in range(3):
            spreads[side] = np.sqrt(squares[squares <= (3.5 * spreads[side]) ** 2].mean()) / 0.9968
    return spreads


def measure_scales(
    frames: Sequence[Frame], scales: Sequence[Scale], false_per_megapixel: float, device: Any
) -> tuple[Scale, ...]:
    """The scales with their noise and thresholds, from frames whose sources are subtracted.

    Sources too faint to find add to the noise of a flux, but only on the bright side. So errors
    come from the whole spread of the significance, and thresholds from its dark side.
    """
    pyramids = [residual_pyramid(frame.canvas) for frame in frames]
    noises: list[np.ndarray] = []
    for scale in scales:
        images = [maxtree_gpu.to_host(significance(p, scale, device)) for p in pyramids]
        if not noises:
            calm = _calm_patches(images, [_quiet_pixels(f, scale.binning) for f in frames], scale)
        step = scale.binning // scales[0].binning
        quiet = [where[::step, ::step] for where in calm]
        values = np.concatenate([image[where] for image, where in zip(images, quiet, strict=True)])
        area = len(values) * scale.binning**2
        samples = area / scale.area
        noise = _spreads(values) if samples > 2 else np.ones(2)
        if noises:
            noise = grown_noise(noises[-1], noise, samples)
        else:
            noise = np.maximum(noise, LEAST_NOISE)
            noise[1] *= _tail_stretch(images, quiet, scale, noise[1], area, device)
        noises.append(noise)

    heights = thresholds(scales, false_per_megapixel / SURVIVING_SHARE)
    return tuple(
        replace(scale, noise=float(whole), threshold=float(height * dark / whole))
        for scale, height, (whole, dark) in zip(scales, heights, noises, strict=True)
    )


def _tail_stretch(
    images: Sequence[np.ndarray],
    quiet: Sequence[np.ndarray],
    scale: Scale,
    noise: float,
    area: float,
    device: Any,
) -> float:
    """How much wider than `noise` the tail is, by the peaks in the negated image's tree."""
    count = 0
    for image, where in zip(images, quiet, strict=True):
        negated = image * np.float32(-1 / noise)
        branches = branches_of(negated, TAIL - 0.5, TAIL, device)
        count += int((where.ravel()[branches.peak_pixel] & (branches.contrast > 0.3)).sum())
    expected = area * peaks_per_pixel(scale, TAIL)
    # The count goes as this power of the tail's width.
    return float(((count + PRIOR_PEAKS) / (expected + PRIOR_PEAKS)) ** (1 / (TAIL**2 - 1)))
