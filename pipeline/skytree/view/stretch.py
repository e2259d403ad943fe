"""From pixel values to greys that show the noise and the cores of galaxies at once."""

from __future__ import annotations

import numpy as np

# In sigmas above the sky. Greys are linear below the knee, and white is the image's own top.
BLACK, KNEE, LOWEST_WHITE, HIGHEST_WHITE = -2.0, 3.0, 6.0, 2000.0
WHITE_PERCENTILE = 99.9
SAMPLE_PIXELS = 100_000


def stretched(pixels: np.ndarray, levels: tuple[float, float] | None = None) -> np.ndarray:
    """Greys from 0 to 1, NaN where blank. `levels` are the sky and noise, if they are known."""
    sample = pixels.flat[:: pixels.size // SAMPLE_PIXELS + 1].astype(float)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return np.full(pixels.shape, np.nan)
    low, median, top = np.percentile(sample, [16, 50, WHITE_PERCENTILE])
    # Sources leave the pixels below the median alone.
    sky, noise = levels or (median, median - low or sample.std() or 1)
    white = np.clip((top - sky) / noise, LOWEST_WHITE, HIGHEST_WHITE)
    first, last = np.arcsinh(np.array([BLACK, white]) / KNEE)
    return ((np.arcsinh((pixels - sky) / noise / KNEE) - first) / (last - first)).clip(0, 1)
