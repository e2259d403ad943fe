"""The discs of saturated pixels at bright stars' centres.

Such a disc is masked, so its star's peaks are found on its rim. A fit that starts there may not
find its way back.
"""

from __future__ import annotations

import numpy as np

from skytree.core.exposure import SATURATED, Exposure

TURNS = np.exp(2j * np.pi * np.arange(12) / 12)
MOST_RADIUS = 40  # pixels
LONGEST_CHORD = 1.5  # times the median; a longer one runs along a bleed trail


def saturated_discs(exposure: Exposure, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the radius of the disc at each of (n, 2) places. A bleed trail has neither."""
    centres = places @ [1, 1j]
    for _ in range(3):
        rays = centres[:, None, None] + TURNS[:, None] * np.arange(1, MOST_RADIUS)
        is_full = exposure.mask_at(rays.real.ravel(), rays.imag.ravel()) & SATURATED > 0
        ahead = is_full.reshape(rays.shape).cumprod(axis=2).sum(axis=2)
        behind = np.roll(ahead, len(TURNS) // 2, axis=1)
        is_across = ahead + behind <= LONGEST_CHORD * np.median(ahead + behind, 1, keepdims=True)
        # The middle of each chord is the point on it that is nearest to the centre.
        centres = centres + ((ahead - behind) * is_across) @ TURNS / len(TURNS)
    return np.column_stack([centres.real, centres.imag]), np.median(ahead, axis=1)
