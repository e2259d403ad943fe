"""One image of a tile on its own, for the passes that come before and after its catalog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from skytree import science
from skytree.core.pixels import PixelSource, Window
from skytree.io.tile import Tile
from skytree.survey.job import Job, cores_of
from skytree.survey.tile import images

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Image:
    """An open image, with its sky, noise and PSF measured as a run measures them."""

    job: Job
    source: PixelSource
    calibration: science.Calibration

    def regions(self, side: int) -> list[Window]:
        """The pieces, up to this wide, that have usable pixels."""
        background = self.calibration.detector.background
        pieces = cores_of(self.source.shape, side) if background.usable_pixels else []
        return [piece for piece in pieces if background.good_pixels_in(piece)]

    def extractions(self, regions: Sequence[Window]) -> Iterator[science.Extraction]:
        for core in regions:
            window = self.calibration.window_around(core)
            given = self.source.read(window), window, core, self.calibration
            yield science.extract(*given, device=self.job.device)

    def extract(self, regions: Sequence[Window]) -> Columns:
        """The sources of these regions, as yet without classes."""
        parts = [extraction.columns for extraction in self.extractions(regions)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@contextmanager
def detection_image(job: Job) -> Iterator[Image]:
    """The one that the tile's sources are found on."""
    layers = images.calibrate_layers(job) if job.is_summed else []
    with images.open_detection(job, layers) as source:
        yield Image(job, source, images.calibrate_detection(job, source, layers))


@contextmanager
def band_image(job: Job, band: Tile) -> Iterator[Image]:
    with detection_image(replace(job, tile=replace(band, other_bands=()))) as image:
        yield image
