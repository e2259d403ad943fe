"""A tile's images: each band with its own calibration, and the one that sources are found on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from skytree import science
from skytree.config.schema import SUM
from skytree.core.pixels import PixelSource
from skytree.io.plausible import check_gain, fwhm_in_pixels
from skytree.io.psf import read_psf
from skytree.io.source import open_tile
from skytree.io.tile import Tile
from skytree.science.image.stack import Layer, Recipe, Stack
from skytree.survey.job import Job


def calibrate_band(job: Job, band: Tile) -> science.Calibration:
    with open_tile(band, job.run_scratch) as source:
        return _calibrate(job, band, source)


def calibrate_layers(job: Job) -> list[science.Calibration]:
    """The calibrations of the bands that are summed for detection; none if there is no sum."""
    summed = job.config.detection.band == SUM and job.tile.other_bands
    return [calibrate_band(job, band) for band in job.tile.bands] if summed else []


@contextmanager
def open_detection(job: Job, layers: Sequence[science.Calibration]) -> Iterator[PixelSource]:
    """The image that sources are found on, given the result of `calibrate_layers`."""
    with ExitStack() as files:
        bands = job.tile.bands if layers else [job.tile]
        sources = [files.enter_context(open_tile(band, job.run_scratch)) for band in bands]
        yield Stack(_recipe(job.tile, layers), sources) if layers else sources[0]


def calibrate_detection(
    job: Job, source: PixelSource, layers: Sequence[science.Calibration]
) -> science.Calibration:
    """Calibrate what `open_detection` gave. A sum has a gain and a PSF of its own."""
    if not layers:
        return _calibrate(job, job.tile, source)
    recipe, psf = _recipe(job.tile, layers), job.config.psf
    return science.calibrate(
        source,
        gain=recipe.gain,
        false_per_megapixel=job.config.detection.false_per_megapixel,
        fwhm=recipe.fwhm if psf.fwhm or psf.image else None,
        device=job.device,
    )


def carry_points(
    origin: Tile, band: Tile, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels of one band in another's. Bands without a WCS share their pixels."""
    if band is origin or not (origin.wcs and band.wcs and len(x)):
        return x, y
    return band.wcs.to_pixels(*origin.wcs.to_icrs(x, y))


def _calibrate(job: Job, band: Tile, source: PixelSource) -> science.Calibration:
    fwhm, doubts = job.config.psf.fwhm, check_gain(band, source)
    calibration = science.calibrate(
        source,
        gain=band.gain,
        saturation=band.saturation,
        false_per_megapixel=job.config.detection.false_per_megapixel,
        fwhm=fwhm_in_pixels(band, fwhm) if fwhm else None,
        psf_image=read_psf(band.psf_image) if band.psf_image else None,
        device=job.device,
    )
    return replace(calibration, notes=(*doubts, *calibration.notes))


def _recipe(first: Tile, calibrations: Sequence[science.Calibration]) -> Recipe:
    layers = [Layer(calibrations[0], None, 1.0, 1.0)]
    for band, calibration in zip(first.other_bands, calibrations[1:], strict=True):
        ratio = first.wcs.pixel_scale / band.wcs.pixel_scale if first.wcs and band.wcs else 1.0
        scale = None
        if first.zeropoint is not None and band.zeropoint is not None:
            scale = 10 ** (0.4 * (first.zeropoint - band.zeropoint))
        layers.append(Layer(calibration, partial(carry_points, first, band), ratio, scale))
    return Recipe(layers)
