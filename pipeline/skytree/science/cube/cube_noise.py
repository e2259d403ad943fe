"""A cube's baseline and noise, by channel and by pixel, and its significance through a filter."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)
MEDIAN_TO_SIGMA = 1.4826  # from the median size of Gaussian noise
LAG = 2  # pixels: the curvature over this step sees a beam's noise and little of a cloud
EMPTY_CHANNELS = 0.1  # at least this share of the channels is taken to hold little emission
EMPTY_SHARE = 0.7  # a channel with less blank sky than this takes its baseline from others
FAINT_VEIL = 2.0  # sigmas: a higher level under a cube full of emission is a true baseline
BLUR = 1.5  # pixels: the sigma of the filter through which blank sky is told from emission
DARK_SIDE = 0.03, 0.3  # quantiles
MODE_STEPS = 8
MAP_SAMPLES = 1500  # voxels behind each value of the noise map
MAX_SAMPLES = 1 << 21
FILTER_REACH = 3.0  # sigmas


@dataclass(frozen=True)
class WhitenedCube:
    """Float32 cubes, both zero where blank.

    light: the cube less its baseline, in units of `unit`.
    weight: the inverse variance of `light`.
    channel_noise: in the cube's own units; NaN for a channel that is blank or constant.
    """

    light: np.ndarray
    weight: np.ndarray
    unit: float
    baseline: np.ndarray
    channel_noise: np.ndarray

    def significance(self, sigmas: tuple[float, float, float]) -> np.ndarray:
        """Through a Gaussian filter, in the sigmas that independent voxels would give.

        A blank voxel has zero, unless it lies in a gap that the filter reaches across.
        """
        signal, variance = self.light * self.weight, self.weight.copy()
        reaches = [math.ceil(FILTER_REACH * sigma) for sigma in sigmas]
        for axis, (sigma, reach) in enumerate(zip(sigmas, reaches, strict=True)):
            taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            ndimage.correlate1d(signal, taps, axis, signal, "constant")
            ndimage.correlate1d(variance, taps**2, axis, variance, "constant")
        blank = self.weight == 0
        signal[blank], variance[blank] = 0, 1
        signal /= np.sqrt(variance, out=variance)
        # As a wall, a flagged channel would cut a source in two, or cut off its wing as a ghost.
        for axis, reach in enumerate(reaches if blank.any() else ()):
            rows, length = math.prod(blank.shape[:axis]), blank.shape[axis]
            KERNELS.bridge_gaps(signal.reshape(rows, -1), blank.reshape(rows, -1), length, reach)
        return signal


def whiten(cube: np.ndarray) -> WhitenedCube | None:
    """None if no channel has any noise. `cube` is NaN where blank."""
    roughness = np.array([_roughness(channel) for channel in cube])
    (good,) = np.nonzero(roughness > 0)
    if not len(good):
        return None
    # Emission hardly roughens a channel, and leaves the dark side of some channels alone.
    darkness = [_dark_width(_blurred(cube[i])[1]) / roughness[i] for i in good]
    blurred_noise = np.quantile(darkness, EMPTY_CHANNELS) * roughness
    levels, widths, shares = np.array([_blank_sky(cube[i], blurred_noise[i]) for i in good]).T
    empty = shares >= min(EMPTY_SHARE, np.quantile(shares, 1 - EMPTY_CHANNELS))
    baseline = np.interp(np.arange(len(cube)), good[empty], levels[empty])
    noise = np.where(roughness > 0, roughness, np.nan)
    noise *= np.median((widths / roughness[good])[empty]) or 1.0
    unit = float(np.nanmedian(noise))
    if np.median(shares) < EMPTY_SHARE and 0 < np.median(baseline) < FAINT_VEIL * unit:
        baseline[:] = 0  # emission veils the whole cube, whose maker has set its zero

    light, weight = np.zeros(cube.shape, np.float32), np.zeros(cube.shape, np.float32)
    for index in good:
        seen = np.isfinite(cube[index])
        light[index][seen] = (cube[index][seen] - baseline[index]) / unit
        weight[index][seen] = (unit / noise[index]) ** 2
    weight /= _noise_map(light, weight) ** 2
    return WhitenedCube(light, weight, unit, baseline, noise)


def dark_noise(significance: np.ndarray) -> float:
    """The standard deviation of the noise, from the values below zero, which no source gives."""
    sample = significance.ravel()[:: significance.size // MAX_SAMPLES | 1]
    dark = sample[sample < 0]
    return -MEDIAN_TO_SIGMA * float(np.median(dark)) if len(dark) else 1.0


def _roughness(channel: np.ndarray) -> float:
    """The typical size of a channel's curvature; 0 if it is blank, constant or tiny."""
    planes = channel.astype(float), channel.astype(float).T
    curvatures = np.concatenate(
        [(p[2 * LAG :] - 2 * p[LAG:-LAG] + p[: -2 * LAG]).ravel() for p in planes]
    )
    curvatures = curvatures[np.isfinite(curvatures)]
    return _clipped_rms(curvatures) if len(curvatures) else 0.0


def _blurred(channel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A channel's good values, as they are and averaged with their neighbours."""
    seen = np.isfinite(channel)
    total, count = (
        ndimage.gaussian_filter(plane.astype(float), BLUR)[seen]
        for plane in (np.where(seen, channel, 0), seen)
    )
    return channel[seen].astype(float), total / count


def _dark_width(values: np.ndarray) -> float:
    low, high = np.quantile(values, DARK_SIDE)
    return float((high - low) / np.diff(ndtri(DARK_SIDE))[0])


def _blank_sky(channel: np.ndarray, blurred_noise: float) -> tuple[float, float, float]:
    """The level, the scatter and the share of the pixels at the blurred channel's lowest mode."""
    values, blurred = _blurred(channel)
    level = np.quantile(blurred, DARK_SIDE[1], method="nearest")
    blank = blurred == level
    for _ in range(MODE_STEPS):
        near = abs(blurred - level) <= 2 * blurred_noise
        blank = near if near.any() else blank
        level = blurred[blank].mean()
    return float(level), float(values[blank].std()), float(blank.mean())


def _clipped_rms(values: np.ndarray) -> float:
    """Unlike a median, it also serves values that are rounded to a few levels."""
    limit = 2.5 * np.quantile(abs(values), 0.8)  # 3.2 sigmas of a Gaussian
    return math.sqrt(np.mean(values[abs(values) <= limit] ** 2)) / 0.992


def _noise_map(light: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each pixel's noise relative to the typical one, from the steps along its spectrum."""
    variance = np.full(light.shape[1:], np.nan, np.float32)
    with warnings.catch_warnings(action="ignore"):  # of spectra that are all blank
        for y in range(light.shape[1]):
            white = np.where(weight[:, y] > 0, light[:, y] * np.sqrt(weight[:, y]), np.nan)
            variance[y] = np.nanmedian(abs(np.diff(white, axis=0)), axis=0) ** 2
    known = variance > 0
    if not known.any():
        return np.ones_like(variance)
    sigma = math.sqrt(MAP_SAMPLES / len(light) / (4 * math.pi))
    total, count = (
        ndimage.gaussian_filter(plane, sigma)
        for plane in (np.where(known, variance, 0), known.astype(np.float32))
    )
    smooth = np.divide(total, count, out=np.full_like(total, np.inf), where=count > 0)
    return np.sqrt(smooth / np.median(smooth[known]))
