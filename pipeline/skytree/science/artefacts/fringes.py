"""A tile's binned image, and where it shows fringes: waves that run one way."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skytree.science.image.mesh import running_median
from skytree.science.image.transfer import HOST

PATCH = 16  # bins along the side of a square that is judged as one
LAGS = (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (2, -1), (2, -2), (1, -2)  # then at right angles
WAVY = 0.5  # by which the correlations of the bins' signs differ across those; 0.2 in noise


class Binned(NamedTuple):
    """level: the means of squares of pixels, NaN where they are blank.

    detail: those, less their running median.
    fringes: which of them lie among fringes.
    """

    level: np.ndarray
    detail: np.ndarray
    fringes: np.ndarray

    @classmethod
    def of(cls, level: np.ndarray) -> Binned:
        known = np.isfinite(level)
        detail = level - running_median(np.where(known, level, 0), known.astype(np.float32), HOST)
        return cls(level, detail, known & _are_wavy(detail))


def _are_wavy(detail: np.ndarray) -> np.ndarray:
    """Around sources all directions are alike, and one trail or one spiral arm fills no patches."""
    signs = (detail > 0).astype(np.int8) - (detail < 0)
    padded = np.pad(signs, [(2, 2 + -side % PATCH) for side in signs.shape])
    height, width = np.subtract(padded.shape, 4)
    middle, *moved = (
        padded[2 + dy : 2 + dy + height, 2 + dx : 2 + dx + width] for dy, dx in ((0, 0), *LAGS)
    )
    rows = (middle * np.array(moved)).reshape(-1, PATCH, width).sum(axis=1, dtype=np.int8)
    alike = rows.reshape(len(LAGS), height // PATCH, -1, PATCH).sum(axis=3) / PATCH**2
    waves = abs(np.subtract(*np.split(alike, 2))).max(axis=0) > WAVY
    waves &= ndimage.uniform_filter(waves * 1.0, 3) > 0.5
    return waves.repeat(PATCH, 0).repeat(PATCH, 1)[: len(signs), : signs.shape[1]]
