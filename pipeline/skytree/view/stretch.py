"""From pixel values to greys that show the noise and the cores of galaxies at once."""

from __future__ import annotations

import numpy as np

BLACK, KNEE, WHITE = -2.0, 3.0, 150.0  # in sigmas above the sky; linear below the knee
SAMPLE_PIXELS = 100_000


def sky_and_noise(pixels: np.ndarray) -> tuple[float, float]:
    """The median, and the spread of the pixels below it, which sources leave alone."""
    sample = pixels.flat[:: pixels.size // SAMPLE_PIXELS + 1]
    sample = sample[np.isfinite(sample)].astype(float)
    if not sample.size:
        return 0.0, 1.0
    low, sky = np.percentile(sample, [16, 50])
    return float(sky), float(sky - low or sample.std() or 1)


def stretched(pixels: np.ndarray, levels: tuple[float, float] | None = None) -> np.ndarray:
    """Greys from 0 to 1, NaN where blank. `levels` are the sky and noise, if they are known."""
    sky, noise = levels or sky_and_noise(pixels)
    black, white = np.arcsinh(np.array([BLACK, WHITE]) / KNEE)
    return ((np.arcsinh((pixels - sky) / noise / KNEE) - black) / (white - black)).clip(0, 1)
