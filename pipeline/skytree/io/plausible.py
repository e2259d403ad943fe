"""Whether a tile's pixels, given PSF width and gain can be right. If not, its catalog is ruined."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from maxtree_gpu.backend import to_host
from skytree.config import Length
from skytree.core.errors import SkytreeError
from skytree.core.pixels import PixelSource, Window
from skytree.io.tile import Tile

# A pixel alone blurs by a variance of 1/12, which is a FWHM of 0.68 pixels.
LEAST_FWHM = 0.68
# Counts differ by whole electrons. Resampling makes the steps smaller, but not by this much.
LEAST_ELECTRONS, FEW_ELECTRONS = 1e-3, 0.1
MOST_ELECTRONS = 1e7  # the noise of 10¹⁴ a pixel
SAMPLE_SHAPE, SAMPLES = (32, 256), 4
MOSAIC, LEAST_SQUARES = 0.5, 1000  # a pattern's height in the pixels' sigmas; the 2×2 squares seen


def fwhm_in_pixels(tile: Tile, fwhm: Length) -> float:
    """The config's `psf.fwhm` on this tile, unless no star there could have that width."""
    pixels = tile.in_pixels(fwhm)
    if LEAST_FWHM <= pixels <= max(tile.shape) / 2:
        return pixels
    fault = "narrower than a pixel allows" if pixels < LEAST_FWHM else "over half the image"
    if fwhm.unit == "arcsec":
        hint = f"that is {pixels:.3g} pixels, and a bare number is in pixels"
    elif pixels < LEAST_FWHM:
        hint = f"if you mean arcseconds, write `{fwhm.value:g} arcsec`"
    else:
        hint = "give it in pixels, or as in `0.8 arcsec`"
    raise SkytreeError(f"{tile.image}: a `psf.fwhm` of {fwhm} is {fault}; {hint}")


def check_gain(tile: Tile, source: PixelSource) -> list[str]:
    """Notes on a doubtful gain. Raises for an impossible one.

    The test is the noise in electrons, which does not depend on the image's unit.
    """
    if tile.gain is None:
        return []
    electrons = tile.gain * _typical_step(source)
    gain = f"the gain of {tile.gain:.6g} (from {tile.origins['gain']})"
    cure = "set `input.gain` to the electrons per image unit, or to `none`"
    if electrons < LEAST_ELECTRONS:
        raise SkytreeError(
            f"{tile.image}: {gain} would make the noise {electrons:.1g} electrons a pixel; {cure}"
        )
    if electrons < FEW_ELECTRONS:
        return [f"{gain} looks too low for the noise, and may hide sources; {cure}"]
    if electrons > MOST_ELECTRONS:
        return [f"{gain} looks too high, so errors leave out the sources' own photons; {cure}"]
    return []


def check_mosaic(tile: Tile, source: PixelSource) -> None:
    """Raises for a colour camera's raw frame, whose level repeats every 2×2 pixels.

    Odd and even columns differ in many detectors, and so do rows. But no readout makes a
    chequerboard, and filters of three colours do unless the sky's green is the mean of the others.
    """
    squares = []
    for pixels in _samples(source):
        data = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
        a, b, c, d = (data[i::2, j::2].ravel() for i in (0, 1) for j in (0, 1))
        terms = np.array([a - b - c + d, a + b - c - d, a - b + c - d])
        squares.append(terms[:, np.isfinite(terms[0]) & (terms[0] != 0)])
    if not squares or (terms := np.hstack(squares)).shape[1] < LEAST_SQUARES:
        return
    middles = np.median(terms, axis=1)
    sigmas = 1.48 * np.median(abs(terms - middles[:, None]), axis=1)
    chequer, *stripes = abs(middles) > MOSAIC * sigmas
    # A slope differs between neighbouring rows and columns too, but has no chequerboard at all.
    if chequer or (all(stripes) and abs(middles[0]) > MOSAIC / 5 * sigmas[0]):
        raise SkytreeError(
            f"{tile.image}: the level repeats every 2×2 pixels, as in a colour camera's raw Bayer "
            "mosaic; debayer it or bin it 2×2 first"
        )


def _samples(source: PixelSource) -> Iterator[np.ndarray]:
    """A few small windows whose pixels vary."""
    windows = list(Window.whole(source.shape).split(*SAMPLE_SHAPE))
    order = np.random.default_rng(0).permutation(len(windows))
    every = (to_host(source.read(windows[index]).data).astype(float) for index in order)
    return islice((data for data in every if (abs(np.diff(data)) > 0).any()), SAMPLES)


def _typical_step(source: PixelSource) -> float:
    """The median difference of neighbouring pixels that differ; NaN if none do.

    That is 0.95 σ for Gaussian noise, and one count where photons are sparse.
    """
    steps = [abs(np.diff(data)) for data in _samples(source)]
    samples = [step[step > 0] for step in steps]
    return float(np.median(np.concatenate(samples))) if samples else math.nan
