"""One spectral cube, from its voxels to its folder. This runs on a worker, as one task."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skytree.catalog.cubes import CUBE_COLUMNS
from skytree.core.errors import SkytreeError
from skytree.io.fits.units import fits_unit
from skytree.io.source import read_cube
from skytree.io.tables.rows import write_rows
from skytree.io.tile import Tile
from skytree.io.wcs.spectral import SpectralAxis
from skytree.io.write.cubes import write_cube
from skytree.science.cube.cube import extract_cube
from skytree.science.psf.profile import FWHM_PER_SIGMA
from skytree.survey.cluster import pool
from skytree.survey.cluster.devices import backend_for, device_name
from skytree.survey.folder import TILE_ROWS
from skytree.survey.job import Effort, Finished, Job
from skytree.survey.tile import rows
from skytree.survey.tile.chunks import SEGMENTATION
from skytree.survey.tile.store import store_tile

BYTES_PER_VOXEL = 64  # at least; a cube full of emission takes several times more


def process_cube(job: Job) -> Finished:
    tile, axis, effort = job.tile, job.tile.spectral, Effort(devices=[device_name(job.device)])
    assert axis is not None
    _require_memory(tile, axis.channels * job.pixels)
    job.scratch.mkdir(exist_ok=True)
    with effort.timing("read"):
        cube = read_cube(tile, job.run_scratch)
    with effort.timing("extract"):
        rate = job.config.detection.false_per_megapixel
        found = extract_cube(cube, false_per_megapixel=rate, device=backend_for(job.device))
    effort.notes.extend((*tile.notes, *_notes(job, blank=not found.columns)))

    drafts = Path(tempfile.mkdtemp(dir=job.scratch))
    with effort.timing("write tile"):
        write_rows(drafts / TILE_ROWS, _catalog_rows(job, axis, found.columns))
        if SEGMENTATION in job.config.output.check_images:
            write_cube(drafts / f"{SEGMENTATION}.fits", found.segments, tile, SEGMENTATION)
    summary = rows.tile_summary(tile, {"fwhm": math.nan, "depth": math.nan, **found.summary})
    summary |= {"channels": axis.channels, "unit_spectral": axis.unit}
    summary["unit_integrated"] = _product(tile.unit, axis.unit)
    files = sorted(path.name for path in drafts.iterdir())
    finished = Finished(tile.name, job.fingerprint, summary, None, files, effort)
    store_tile(job, finished, drafts)
    return finished


def _require_memory(tile: Tile, voxels: int) -> None:
    if voxels * BYTES_PER_VOXEL > (memory := pool.memory()):
        raise SkytreeError(
            f"{tile.image}: a cube is searched whole, which for {voxels:,} voxels needs more than "
            f"this machine's {memory / 2**30:.0f} GiB of memory; cut it into smaller cubes"
        )


def _catalog_rows(
    job: Job, axis: SpectralAxis, sources: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    count = len(sources.get("channel", ()))
    segments = np.arange(1, count + 1)
    values: dict[str, Any] = {**sources, "id": job.id_base + segments, "segment": segments}
    values |= {"mjd": job.tile.mjd, "is_primary": True}
    if count:
        channel = sources["channel"]
        step = abs(axis.to_world(channel + 0.5) - axis.to_world(channel - 0.5))
        values["spectral_centre"] = axis.to_world(channel)
        values["spectral_width"] = FWHM_PER_SIGMA * step * sources["channel_sigma"]
        values["flux_total"] = step * sources["flux_sum"]
        values["fluxerr_total"] = step * sources["fluxerr_sum"]
        if job.tile.wcs:
            values["ra"], values["dec"] = job.tile.wcs.to_icrs(sources["x"], sources["y"])
    declared = (column for column in CUBE_COLUMNS if column.name != "tile")
    return {column.name: rows.typed(column, values.get(column.name), count) for column in declared}


def _notes(job: Job, blank: bool) -> Iterator[str]:
    output = job.config.output
    if blank:
        yield "the cube is blank or constant, so it has no sources"
    if job.tile.wcs is None:
        yield "no celestial WCS, so ra and dec are null"
    if output.regions or output.ldac or set(output.check_images) - {SEGMENTATION}:
        yield "a cube gets no regions, no LDAC and no check image but its segmentation"


def _product(one: str | None, other: str) -> str:
    """Two units multiplied; empty if either is unknown."""
    known = fits_unit(one or "")
    return fits_unit(f"{known} {fits_unit(other)}") if known else ""
