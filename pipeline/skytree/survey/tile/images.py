"""A tile's images: each band with its own calibration, and the one that sources are found on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from skytree import science
from skytree.core.pixels import Pixels, PixelSource
from skytree.io.plausible import check_gain, check_mosaic, fwhm_in_pixels
from skytree.io.psf.files import given_psf
from skytree.io.source import open_tile, stated_noise
from skytree.io.tile import Tile
from skytree.science.image.stack import Layer, Recipe, Stack
from skytree.science.psf.pictures import pictures_of_sum
from skytree.survey.job import Job
from skytree.survey.tile.given import given_of, given_of_sum


def calibrate_layers(job: Job) -> list[science.Calibration]:
    """Each band's calibration, if the bands are to be summed or measured again; else none."""
    bands, layers = job.tile.bands if job.is_summed or job.remeasured_bands else (), []
    for band in bands:
        with open_tile(band, job.run_scratch) as source:
            layers.append(calibrate_band(job, band, source, source))
    return matched(bands, layers)


def matched(
    bands: Sequence[Tile], layers: Sequence[science.Calibration]
) -> list[science.Calibration]:
    """The bands' calibrations, each told of the widest PSF among them."""
    ratios = [_pixel_ratio(bands[0], band) for band in bands]
    seen = list(zip(layers, ratios, strict=True))
    widest = max((c.psf.fwhm / ratio for c, ratio in seen if c.summary["usable_pixels"]), default=0)
    return [replace(layer, widest_fwhm=widest * ratio) for layer, ratio in seen]


@contextmanager
def open_detection(job: Job, layers: Sequence[science.Calibration]) -> Iterator[PixelSource]:
    """The image that sources are found on, given the result of `calibrate_layers`."""
    with ExitStack() as files:
        bands = job.tile.bands if job.is_summed else [job.tile]
        sources = [files.enter_context(open_tile(band, job.run_scratch)) for band in bands]
        yield Stack(_recipe(job.tile, layers), sources) if job.is_summed else sources[0]


def calibrate_detection(
    job: Job,
    source: PixelSource,
    layers: Sequence[science.Calibration],
    uploaded: Pixels | None = None,
) -> science.Calibration:
    """Calibrate what `open_detection` gave. A sum has a gain and a PSF of its own.

    uploaded: all its pixels, if they have been read already.
    """
    if not job.is_summed:
        return layers[0] if layers else calibrate_band(job, job.tile, source, uploaded or source)
    recipe = _recipe(job.tile, layers)
    psfs = [job.config.psf_of(band.band) for band in job.tile.bands]
    is_given = all(psf.fwhm or psf.image for psf in psfs)
    is_pictured = is_given and recipe.layers and any(psf.image for psf in psfs)
    calibration = science.calibrate(
        uploaded or source,
        method=job.config.method,
        gain=recipe.gain,
        false_per_megapixel=job.config.detection.false_per_megapixel,
        fwhm=recipe.fwhm if is_given else None,
        psf_image=pictures_of_sum(recipe, source.shape) if is_pictured else None,
        given=given_of_sum(job, job.tile),
        device=job.device,
    )
    return replace(calibration, widest_fwhm=layers[0].widest_fwhm)


def carry_points(
    origin: Tile, band: Tile, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels of one band in another's. Bands without a WCS share their pixels."""
    if band is origin or not (origin.wcs and band.wcs and len(x)):
        return x, y
    return band.wcs.to_pixels(*origin.wcs.to_icrs(x, y))


def calibrate_band(
    job: Job, band: Tile, file: PixelSource, source: PixelSource
) -> science.Calibration:
    """`source` is the pixels of `file`, on the device if they have been sent there."""
    check_mosaic(band, file)
    psf, doubts = job.config.psf_of(band.band), check_gain(band, file)
    pictures, psf_doubts = given_psf(band, psf.oversampling)
    with given_of(job, band) as given:
        calibration = science.calibrate(
            source,
            method=job.config.method,
            gain=band.gain,
            saturation=band.saturation,
            false_per_megapixel=job.config.detection.false_per_megapixel,
            fwhm=fwhm_in_pixels(band, psf.fwhm) if psf.fwhm else None,
            psf_image=pictures,
            given=replace(given, stated_noise=stated_noise(file)),
            device=job.device,
        )
    return replace(calibration, notes=(*doubts, *psf_doubts, *calibration.notes))


def _recipe(first: Tile, calibrations: Sequence[science.Calibration]) -> Recipe:
    layers = [Layer(calibrations[0], None, 1.0, 1.0)]
    for band, calibration in zip(first.other_bands, calibrations[1:], strict=True):
        ratio, scale = _pixel_ratio(first, band), None
        if first.zeropoint is not None and band.zeropoint is not None:
            scale = 10 ** (0.4 * (first.zeropoint - band.zeropoint))
        layers.append(Layer(calibration, partial(carry_points, first, band), ratio, scale))
    return Recipe(layers)


def _pixel_ratio(first: Tile, band: Tile) -> float:
    """The side of the first band's pixels in another's."""
    return first.wcs.pixel_scale / band.wcs.pixel_scale if first.wcs and band.wcs else 1.0
