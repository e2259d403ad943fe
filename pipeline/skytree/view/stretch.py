"""From pixel values to greys that show the noise and the cores of galaxies at once."""

from __future__ import annotations

import math

import numpy as np

# In sigmas above the sky. Greys are linear below the knee, and white is the image's own top.
BLACK, KNEE, LOWEST_WHITE, HIGHEST_WHITE = -2.0, 3.0, 6.0, 2000.0
RESIDUAL_REACH = 15.0
WHITE_PERCENTILE = 99.9
SAMPLE_PIXELS = 100_000

Levels = tuple[float, float]  # the sky and the noise


def stretched(
    pixels: np.ndarray, levels: Levels | None = None, white: float | None = None
) -> np.ndarray:
    """Greys from 0 to 1, NaN where blank. What is not given is judged from the pixels."""
    sky, noise = levels or sky_and_noise(pixels)
    white = white or white_of(pixels, (sky, noise))
    first, last = np.arcsinh(np.array([BLACK, white]) / KNEE).tolist()
    return ((np.arcsinh((pixels - sky) / noise / KNEE) - first) / (last - first)).clip(0, 1)


def signed(residual: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """As `stretched`, but zero is mid grey, and too much model shows as well as too little."""
    _, noise = levels or sky_and_noise(residual)
    top = math.asinh(RESIDUAL_REACH / KNEE)
    return (0.5 + np.arcsinh(residual / noise / KNEE) / (2 * top)).clip(0, 1)


def sky_and_noise(pixels: np.ndarray) -> Levels:
    """From the pixels below the median, which sources leave alone."""
    sample = _sample(pixels)
    low, median = np.percentile(sample, [16, 50])
    return float(median), float(median - low or sample.std() or 1)


def white_of(pixels: np.ndarray, levels: Levels) -> float:
    """In sigmas above the sky."""
    top = np.percentile(_sample(pixels), WHITE_PERCENTILE)
    return float(np.clip((top - levels[0]) / levels[1], LOWEST_WHITE, HIGHEST_WHITE))


def _sample(pixels: np.ndarray) -> np.ndarray:
    sample = pixels.flat[:: pixels.size // SAMPLE_PIXELS + 1].astype(float)
    sample = sample[np.isfinite(sample)]
    return sample if sample.size else np.zeros(1)
