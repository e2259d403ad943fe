"""The noise at each filter scale, and the threshold that lets through a given rate of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

import maxtree_gpu

from .detect import branches_of
from .frame import Frame
from .model import FWHM_PER_SIGMA
from .significance import Pyramid, Scale, View

QUIET = 1.0  # pixels under more modelled light than this, in units of the noise, are left out
TAIL = 3.0  # sigmas: negative peaks beyond this are counted
PRIOR_PEAKS = 20.0  # the theory of smooth Gaussian fields counts for as much as this many
GROWTH_SPREAD = 0.05  # how much the noise is expected to change from one scale to the next
# Neighbouring scales see some of the same noise peaks, and the fit rejects some more.
SURVIVING_SHARE = 0.75
WIDE_MARGIN = 0.25  # sigmas more for each doubling past the second scale, as the sky is not flat


def rough_noise(frames: Sequence[Frame], scale: Scale, device: Any) -> float:
    """The noise through a filter, from the dark side of images that still hold their sources."""
    values = []
    for frame in frames:
        view = View(Pyramid(frame.canvas), scale, device, relief=False)
        good = view.pyramid.binned(scale.binning)[1][::2, ::2] > 0
        values.append(maxtree_gpu.to_host(view.significance)[::2, ::2][good])
    dark = np.concatenate(values)
    if len(dark) < 4 * scale.area / scale.binning**2:
        return 1.0
    low, high = np.quantile(dark, [0.03, 0.3])
    return max(float((high - low) / (ndtri(0.3) - ndtri(0.03))), 0.5)


def peaks_per_pixel(scale: Scale, height: Any) -> Any:
    """Peaks above a height in filtered white noise (Bond and Efstathiou 1987)."""
    sigma = scale.fwhm / FWHM_PER_SIGMA
    return height * np.exp(-(height**2) / 2) / (2 * sigma**2 * (2 * math.pi) ** 1.5)


def _quiet_pixels(frame: Frame, view: View) -> np.ndarray:
    step = view.scale.binning
    image, residual, weight = (plane[::step, ::step] for plane in frame.canvas[:3])
    return (image - residual < QUIET) & (weight > 0)


def _clipped_std(values: np.ndarray) -> float:
    spread = float(values.std())
    for _ in range(3):
        spread = float(values[abs(values) <= 3.5 * spread].std()) / 0.9968
    return spread


def measure_scales(
    frames: Sequence[Frame], scales: Sequence[Scale], false_per_megapixel: float, device: Any
) -> tuple[Scale, ...]:
    """The scales with their noise and thresholds, from frames whose sources are subtracted."""
    pyramids = [Pyramid(frame.canvas) for frame in frames]
    measured: list[Scale] = []
    excess = 1.0
    for scale in scales:
        views = [View(pyramid, scale, device) for pyramid in pyramids]
        quiet = [_quiet_pixels(frame, view) for frame, view in zip(frames, views, strict=True)]
        images = [maxtree_gpu.to_host(view.significance) for view in views]
        values = np.concatenate([image[where] for image, where in zip(images, quiet, strict=True)])
        area = len(values) * scale.binning**2
        samples = area / scale.area
        noise = _clipped_std(values) if samples > 2 else 1.0
        if measured:
            trust = 1 / (1 + 1 / (4 * max(samples, 1e-9) * GROWTH_SPREAD**2))
            noise = measured[-1].noise + trust * max(noise - measured[-1].noise, 0)
        else:
            noise = max(noise, 0.1)
            excess = _excess_of_peaks(views, quiet, noise, area * peaks_per_pixel(scale, TAIL))
        measured.append(replace(scale, noise=noise))

    heights = np.linspace(2.5, 9, 651)
    margins = [WIDE_MARGIN * max(index - 1, 0) for index in range(len(scales))]
    rate = sum(peaks_per_pixel(s, heights + m) for s, m in zip(scales, margins, strict=True))
    rate *= 1e6 * excess * SURVIVING_SHARE
    threshold = float(np.interp(-math.log(false_per_megapixel), -np.log(rate), heights))
    return tuple(
        replace(scale, threshold=threshold + margin)
        for scale, margin in zip(measured, margins, strict=True)
    )


def _excess_of_peaks(
    views: Sequence[View], quiet: Sequence[np.ndarray], noise: float, expected: float
) -> float:
    """The peaks in the negated image's tree, over the number that white noise would have."""
    count = 0
    for view, where in zip(views, quiet, strict=True):
        branches = branches_of(view.significance * np.float32(-1 / noise), TAIL, view.device, 0.5)
        count += int(where.ravel()[branches.peak_pixel].sum())
    return (count + PRIOR_PEAKS) / (expected + PRIOR_PEAKS)
