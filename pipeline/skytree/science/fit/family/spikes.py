"""What a bright star puts on the image besides its PSF. All of it is symmetric about the star."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from skytree.science.fit.scene import Scene

# Where a line is sampled, in units of the suspect's offset: opposite it, and short of it.
ALONG = np.concatenate([np.linspace(-1.1, -0.55, 24), np.linspace(0.5, 0.85, 16)])
BESIDE = 2.5  # the two lines that it is held against are this many PSF widths away
MEDIAN_NOISE = 1.2  # of that comparison, per sample
SIGMAS, SHARE = 3.5, 0.15  # a spike is this sure, and this share of the suspect's peak
PIECES, FAINT = 3, 8.0  # this many pieces fix a spike's line, and fainter sources on it join them
HALO_SYMMETRY = 0.6


def _offsets(scene: Scene, star: int, near: np.ndarray) -> np.ndarray:
    return (scene.points[near] - scene.centre_of(star)) @ np.array([1, 1j])


def _image_at(scene: Scene, star: int, offsets: np.ndarray) -> np.ndarray:
    x, y = scene.centre_of(star)
    places = [offsets.imag + y, offsets.real + x]
    return ndimage.map_coordinates(scene.canvas.image, places, order=1, cval=np.nan)


def on_spike(scene: Scene, star: int, near: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Which sources lie on a bright line through a star, one that would explain their peaks."""
    offset, fwhm = _offsets(scene, star, near), scene.psf.fwhm
    length = np.maximum(abs(offset), 1)
    turn = np.minimum(BESIDE * fwhm / length, 0.4)[:, None] * np.array([0, -1, 1])
    values = _image_at(scene, star, (offset[:, None] * np.exp(1j * turn))[:, :, None] * ALONG)
    line = np.sort(values[:, 0] - values[:, 1:].mean(axis=1), axis=1)
    rows, seen = np.arange(len(near)), np.isfinite(line).sum(axis=1)
    excess = line[rows, seen // 2]
    noise = np.full(len(near), MEDIAN_NOISE)
    if not scene.states["hole"][star]:  # it may have no spikes, so a crowd's roughness counts too
        noise = np.maximum(noise, line[rows, 3 * seen // 4 - 1] - line[rows, seen // 4])
    noise /= np.sqrt(np.maximum(np.minimum(0.9 * length / len(ALONG), 1) * seen, 1))
    peaks = np.minimum(peaks, _image_at(scene, star, offset))
    sure = (excess > SIGMAS * noise) & (excess > SHARE * peaks) & (length > 2 * fwhm)

    # Most telescopes' spikes make a cross, so the line at right angles counts too.
    turned = offset[:, None] * (offset / length)[sure].conj()
    aside = np.minimum(abs(turned.imag), abs(turned.real))
    in_line = ((aside < fwhm / 2) & (length[:, None] < 2 * length[sure])).sum(axis=1) >= PIECES
    return sure | (in_line & (scene.states["snr"][near] < FAINT))


def in_halo(scene: Scene, star: int, near: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Which of these extended sources have as much light opposite them, across the star."""
    ring = np.exp(2j * np.pi * np.arange(12) / 12)
    patch = _offsets(scene, star, near)[:, None] + radii[:, None] / 2 * ring
    here, opposite = (np.nan_to_num(_image_at(scene, star, side * patch)) for side in (1, -1))
    return np.median(opposite, axis=1) > HALO_SYMMETRY * np.median(here, axis=1)
