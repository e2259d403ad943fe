"""Whether a given PSF width and gain can be true of a tile. Either, if wrong, ruins its catalog."""

from __future__ import annotations

import math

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


def _typical_step(source: PixelSource) -> float:
    """The median difference of neighbouring pixels that differ; NaN if none do.

    That is 0.95 σ for Gaussian noise, and one count where photons are sparse.
    """
    windows = list(Window.whole(source.shape).split(*SAMPLE_SHAPE))
    samples: list[np.ndarray] = []
    for index in np.random.default_rng(0).permutation(len(windows)):
        steps = abs(np.diff(to_host(source.read(windows[index]).data).astype(float)))
        if (steps := steps[steps > 0]).size:
            samples.append(steps)
        if len(samples) == SAMPLES:
            break
    return float(np.median(np.concatenate(samples))) if samples else math.nan
