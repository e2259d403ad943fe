"""A tile that is held in memory, taken through a survey's stages with no file and no worker."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from maxtree_gpu.backend import Device, is_on_gpu
from skytree.catalog.sources import band_columns
from skytree.config import Config
from skytree.core.errors import SkytreeError
from skytree.io.tile import Tile
from skytree.survey.cluster.devices import on_a_working_device, worthwhile
from skytree.survey.job import Effort, Job
from skytree.survey.tile import bands, chunks, images, process, rows

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class HeldTile:
    """A finished tile. `notes` are all that a survey would record of it."""

    job: Job
    detection: process.Detection
    notes: tuple[str, ...]

    @property
    def doubts(self) -> list[str]:
        """The notes, less those on null columns, which an array with no header always has."""
        return [note for note in self.notes if note not in rows.why_null(self.job.tile)]

    @cached_property
    def rows(self) -> Columns:
        columns = rows.catalog_rows(self.job, self.detection.sources)
        columns["tile"] = np.full(len(columns["id"]), self.job.tile.name)
        return columns | {"object_id": _object_ids(columns)}

    @property
    def summary(self) -> dict[str, Any]:
        """Its row of the TILES table."""
        primary = self.rows["class"][self.rows["is_primary"]]
        return rows.tile_summary(self.job.tile, self.detection.calibration.summary) | {
            "tile": self.job.tile.name,
            "status": "done",
            "notes": "; ".join(self.notes),
            "rows": len(self.rows["id"]),
            "primary": len(primary),
            "stars": np.count_nonzero(primary == "star"),
            "galaxies": np.count_nonzero(primary == "galaxy"),
        }

    def check_image(self, name: str) -> np.ndarray:
        calibration, pieces, sources = self.detection
        if name != chunks.SEGMENTATION and not pieces[0].check_image:  # as after pickling
            _, pieces, sources = process.detect(self.job, [calibration], Effort())
        return chunks.check_image(pieces, sources["key"], name, self.job.tile.shape)

    def measure(self, other: Tile, config: Config) -> tuple[Columns, tuple[str, ...]]:
        """The columns that `other` would have as a second band, and the notes on it."""
        tile = self.job.tile
        if not (tile.wcs and other.wcs) and other.shape != tile.shape:
            raise SkytreeError(
                f"data: has the shape {other.shape}, but the sources were found on {tile.shape}; "
                "images on different pixels need a WCS each"
            )
        job = replace(self.job, tile=replace(other, wcs=other.wcs or tile.wcs), config=config)
        return on_a_working_device(self._measure, job)

    def _measure(self, job: Job) -> tuple[Columns, tuple[str, ...]]:
        other = job.tile
        assert other.pixels is not None
        own = images.calibrate_band(job, other, other.pixels, other.pixels)
        first, second = images.matched([self.job.tile, other], [self.detection.calibration, own])
        _, pieces, sources = self.detection
        if job.config.method == "tree":  # whose apertures depend on the wider of the two PSFs
            again = replace(self.job, device=job.device)
            _, pieces, sources = process.detect(again, [first], Effort())
        targets = bands.targets_in(self.job, other, sources, pieces)
        measured = bands.measure(job, other, second, targets)
        columns = {
            column.name: rows.typed(column, measured.get(column.name), len(targets))
            for column in band_columns(job.config.photometry.apertures)
        }
        places = {"id": self.rows["id"], "x": targets.x, "y": targets.y}
        return places | columns, (*other.notes, *own.notes)


def extract_held(tile: Tile, config: Config, device: Device) -> HeldTile:
    """Pixels that are on a card stay there, unless the device is the CPU."""
    assert tile.pixels is not None
    if not is_on_gpu(tile.pixels.data):
        device = worthwhile(device, tile.pixels.data.size, workers=1)
    # With no check image but the segmentation, no stage touches either folder.
    return on_a_working_device(_extract, Job(tile, config, device, 0, Path(), Path()))


def _object_ids(rows: Columns) -> np.ndarray:
    """A primary row is its own object, and a part is its parent's. Ids here count from 1."""
    leads_to = np.append(0, np.where(rows["is_primary"], rows["id"], rows["parent_id"]))
    for _ in range(len(leads_to).bit_length()):  # each pass halves the depth of a family
        leads_to = leads_to[leads_to]
    return leads_to[1:]


def _extract(job: Job) -> HeldTile:
    effort = Effort()
    return HeldTile(job, process.detect(job, [], effort), tuple(effort.notes))
