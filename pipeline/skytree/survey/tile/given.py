"""What the config says of a tile in place of measuring it, in the science's terms."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from skytree.core.given import Given
from skytree.core.pixels import PixelSource
from skytree.io.fits.plane import Plane
from skytree.io.psf.stars import given_stars
from skytree.io.source import open_tile
from skytree.io.tile import Tile
from skytree.survey.job import Job


@contextmanager
def given_of(job: Job, band: Tile) -> Iterator[Given]:
    """A map of the sky stays open meanwhile."""
    with ExitStack() as files:
        sky: Plane | PixelSource | float | None = band.sky
        if isinstance(sky, Plane):
            as_tile = Tile("sky", sky, zero_is_blank=False, pixel_area=band.pixel_area)
            sky = files.enter_context(open_tile(as_tile, job.run_scratch))
        yield replace(given_of_sum(job, band), sky=sky, sky_scale=band.sky_scale, noise=band.noise)


def given_of_sum(job: Job, first: Tile) -> Given:
    """For a sum of bands, whose skies have come off already."""
    detection = job.config.detection
    has_sky = first.sky is not None or first.sky_scale is not None
    return Given(
        sky=0.0 if has_sky else None,
        threshold=detection.threshold,
        crowded=detection.crowded,
        stars=given_stars(first),
        artefacts=detection.artefacts,
    )
