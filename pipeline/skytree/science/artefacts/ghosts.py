"""Ghosts: a bright star's reflections, far out of focus, which are flat discs or rings.

A ghost's median profile is subtracted. Struts and vignetting leave some of its light, so wide,
faint sources on it are not primary.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.profiles import BIN, scatter
from skytree.science.artefacts.rims import REACH, Rim, fit_harmonics, harmonics
from skytree.science.artefacts.trails import subtract_light

SECTORS, SEARCH = 36, 8  # in each, the rim is sought this many pixels to either side
MOST_SAMPLES = 1 << 18
MOST_LIGHT = 1.5  # times its step. More is that of a star at its centre
# Errors that are added to the noise: a share of its light, and in pixels. They are doubled, since
# they do not average out over a source.
MODEL_ERROR, RIM_ERROR = 0.15, 2.5
PIECE_WIDTHS = 2.0  # the least radius of a source that may be a piece of it


@dataclass(frozen=True)
class Ghost:
    """profile: its light in the tile's units, at each of these distances beyond its rim."""

    rim: Rim
    distances: np.ndarray
    profile: np.ndarray

    @property
    def note(self) -> str:
        centre = self.rim.centre
        return (
            f"subtracted a ghost {2 * self.rim.radius:.0f} pixels wide at x, y = "
            f"({centre.real:.0f}, {centre.imag:.0f}); wide, faint rows there are not primary"
        )

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.rim.beyond(x, y) < BIN

    def pixels_in(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of those that it may light, and how far each is beyond its rim."""
        (y, x), centre = np.ogrid[window.slices], self.rim.centre
        y, x = y[abs(y - centre.imag) < self.rim.extent], x[abs(x - centre.real) < self.rim.extent]
        beyond = self.rim.beyond(x, y[:, None])
        pixels = (y[:, None] - window.y0) * window.shape[1] + x - window.x0
        is_near = np.isfinite(beyond)
        return pixels[is_near], beyond[is_near]

    def subtract(self, exposure: Exposure, unit: float) -> None:
        pixels, beyond = self.pixels_in(exposure.window)
        near = beyond + RIM_ERROR * np.array([[0], [-1], [1]])
        light, inner, outer = np.interp(near, self.distances, self.profile / unit)
        variance = (2 * MODEL_ERROR * light) ** 2 + (inner - outer) ** 2
        subtract_light(exposure, pixels, light, variance)


def window_of(rim: Rim, shape: tuple[int, int]) -> Window:
    """That of a tile's pixels which holds a rim."""
    x, y = (round(v) for v in (rim.centre.real, rim.centre.imag))
    return Window(y, y + 1, x, x + 1).grown(math.ceil(abs(rim.shape).sum()) + REACH, shape)


def measure_ghost(rim: Rim, exposure: Exposure, unit: float) -> Ghost:
    """Its rim to a pixel, and its profile."""
    every = slice(None, None, math.ceil(math.sqrt(exposure.image.size / MOST_SAMPLES)))
    image, weight = (
        exposure.backend.to_host(plane[every, every]) for plane in (exposure.image, exposure.weight)
    )
    y, x = (axis[every, every][weight > 0] for axis in np.mgrid[exposure.window.slices])
    light = image[weight > 0].clip(-rim.step - 3, MOST_LIGHT * rim.step + 3)
    rim = _sharpened(_sharpened(rim, x, y, light), x, y, light)

    is_near = np.isfinite(beyond := rim.beyond(x, y))
    distances, rings = np.unique(beyond[is_near].round(), return_inverse=True)
    profile = ndimage.median(light[is_near], rings, np.arange(len(distances)))
    profile = ndimage.median_filter(profile, 5, mode="nearest").clip(max=MOST_LIGHT * rim.step)
    fading = np.clip(2 - 2 * distances / REACH, 0, 1)
    return Ghost(rim, distances, profile * fading * unit)


def _sharpened(rim: Rim, x: np.ndarray, y: np.ndarray, light: np.ndarray) -> Rim:
    """Moved, in each sector, by the share of the pixels beside it that are on its bright side."""
    beyond, turn = rim.beyond(x, y), np.angle(x + 1j * y - rim.centre) / (2 * np.pi) % 1
    sectors, shifts, angles = (turn * SECTORS).astype(int), [], []
    bands = [
        abs(beyond - middle) < half
        for middle, half in ((-1.5 * SEARCH, SEARCH / 2), (0, SEARCH), (1.5 * SEARCH, SEARCH / 2))
    ]
    for sector in range(SECTORS):
        here = sectors == sector
        inner, across, outer = (light[here & band] for band in bands)
        if len(inner) and len(across) and len(outer):
            low, high = outer.mean(), inner.mean()
            if high - low > rim.step / 2:
                shifts.append(SEARCH * (2 * (across.mean() - low) / (high - low) - 1))
                angles.append(2 * np.pi * (sector + 0.5) / SECTORS)
    terms, change, kept = harmonics(np.array(angles)), np.zeros(5), np.ones(len(shifts), bool)
    for _ in range(3 * bool(shifts)):  # without the sectors that sources spoil
        change = fit_harmonics(terms[kept], np.array(shifts)[kept], -rim.shape[3:])
        kept = abs(errors := shifts - terms @ change) <= 2.5 * scatter(errors)
    return rim._replace(shape=rim.shape + change).centred()


def without(ghosts: Sequence[Ghost], binned: Binned) -> Binned:
    """Blank where they lie, since a ring would pass for a filament."""
    y, x = (BIN * (np.arange(side) + 0.5) for side in binned.level.shape)
    is_clear = sum(ghost.holds(x, y[:, None]) for ghost in ghosts) == 0
    level = np.where(is_clear, binned.level, np.nan)
    return Binned(level, binned.detail, binned.fringes & is_clear)


def are_pieces(ghosts: Sequence[Ghost], columns: dict[str, np.ndarray], fwhm: float) -> np.ndarray:
    """The sources on a ghost that are far wider than a star, and fainter than it is."""
    level = sum(np.ptp(ghost.profile) * ghost.holds(columns["x"], columns["y"]) for ghost in ghosts)
    is_faint = columns["flux_total"] < level * 2 * np.pi * columns["r50"] ** 2
    return (level > 0) & is_faint & (columns["r50"] > PIECE_WIDTHS * fwhm)
