"""One tile, from its pixels to its folder. These functions run on the workers.

A tile that fits one chunk is one task, `process_whole`. A larger one is `calibrate`, an `extract`
per chunk, a `remeasure` per band and `finish`, which hand their results on through the tile's
scratch folder.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skytree import science
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.io.psf.grids import write_grid
from skytree.io.source import tile_notes
from skytree.io.tables.rows import write_rows
from skytree.io.write.ldac import write_ldac
from skytree.io.write.owned import replacing
from skytree.io.write.regions import write_regions
from skytree.science.psf.pictures import pictures_of
from skytree.survey.folder import FORCED_ROWS, TILE_REGIONS, TILE_ROWS
from skytree.survey.job import Effort, Finished, Job
from skytree.survey.products.overlaps import cap_around
from skytree.survey.tile import chunks, forced, images, rows
from skytree.survey.tile.remeasure import Remeasured, remeasure_band
from skytree.survey.tile.store import store_tile
from skytree.tile_model import TileModel

CALIBRATION, LAYERS = "calibration", "layers"


class Detection(NamedTuple):
    """What was found on a tile, in its pixels. `sources` are in order of key."""

    calibration: science.Calibration
    pieces: list[chunks.Chunk]
    sources: dict[str, np.ndarray]


def process_whole(job: Job) -> Finished:
    if job.config.cube:
        from skytree.survey.tile.cube import process_cube  # images need none of what it loads

        return process_cube(job)
    effort = Effort()
    job.scratch.mkdir(exist_ok=True)
    with effort.timing("calibrate"):
        layers = images.calibrate_layers(job)
    calibration, pieces, sources = detect(job, layers, effort)
    bands = [remeasure_band(job, i, layers[i], sources, pieces) for i in job.remeasured_bands]
    return _finish(job, calibration, layers, pieces, sources, bands, effort)


def detect(job: Job, layers: Sequence[science.Calibration], effort: Effort) -> Detection:
    """Read a whole tile at once, calibrate it, and find, measure and class its sources."""
    whole = Window.whole(job.tile.shape)
    with images.open_detection(job, layers) as source:
        with effort.timing("read"):
            pixels = science.upload(source.read(whole), job.config.method, job.device)
        calibration = _calibrate(job, source, layers, effort, pixels)
    pieces = [chunks.extract(job, pixels, core, calibration, effort) for core in job.cores]
    return Detection(calibration, pieces, _classify(pieces, calibration, effort))


def calibrate(job: Job) -> None:
    effort = Effort()
    job.scratch.mkdir(exist_ok=True)
    with effort.timing("calibrate"):
        layers = images.calibrate_layers(job)
    with images.open_detection(job, layers) as source:
        _put(job, CALIBRATION, (_calibrate(job, source, layers, effort), effort))
    _put(job, LAYERS, layers)


def extract(job: Job, core: Window) -> None:
    effort = Effort()
    calibration, _ = _get(job, CALIBRATION)
    with images.open_detection(job, _get(job, LAYERS)) as source:
        piece = chunks.extract(job, source, core, calibration, effort)
    _put(job, chunks.name_of(core), (piece, effort))


def remeasure(job: Job, index: int) -> None:
    calibration, pieces, effort = _extracted(job)
    sources, layer = _classify(pieces, calibration, effort), _get(job, LAYERS)[index]
    _put(job, f"band{index}", remeasure_band(job, index, layer, sources, pieces))


def finish(job: Job) -> Finished:
    calibration, pieces, effort = _extracted(job)
    bands = [_get(job, f"band{index}") for index in job.remeasured_bands]
    sources = _classify(pieces, calibration, effort)
    return _finish(job, calibration, _get(job, LAYERS), pieces, sources, bands, effort)


def _extracted(job: Job) -> tuple[science.Calibration, list[chunks.Chunk], Effort]:
    calibration, effort = _get(job, CALIBRATION)
    pieces = []
    for core in job.cores:
        piece, more_effort = _get(job, chunks.name_of(core))
        pieces.append(piece)
        effort.add(more_effort)
    return calibration, pieces, effort


def _calibrate(
    job: Job,
    source: PixelSource,
    layers: Sequence[science.Calibration],
    effort: Effort,
    uploaded: Pixels | None = None,
) -> science.Calibration:
    tile = job.tile
    with effort.timing("calibrate"):
        calibration = images.calibrate_detection(job, source, layers, uploaded)
    effort.notes.extend(
        (*tile_notes(tile, job.run_scratch), *rows.why_null(tile), *calibration.notes)
    )
    return calibration


def _classify(
    pieces: Sequence[chunks.Chunk], calibration: science.Calibration, effort: Effort
) -> dict[str, np.ndarray]:
    with effort.timing("classify"):
        return science.classify(chunks.gather_sources(pieces), calibration)


def _finish(
    job: Job,
    calibration: science.Calibration,
    layers: Sequence[science.Calibration],
    pieces: Sequence[chunks.Chunk],
    sources: dict[str, np.ndarray],
    bands: Sequence[Remeasured],
    effort: Effort,
) -> Finished:
    """From the chunks' sources to the tile's files: whatever is put in `drafts` is kept."""
    drafts = Path(tempfile.mkdtemp(dir=job.scratch))
    with effort.timing("sky positions"):
        catalog = rows.catalog_rows(job, sources)
        summary = rows.tile_summary(job.tile, calibration.summary)
    for band in bands:
        catalog |= band.columns
        summary |= band.summary
        effort.add(band.effort)
    with effort.timing("write tile"):
        if forced_rows := [band.forced for band in bands if band.forced]:
            write_rows(drafts / FORCED_ROWS, forced.joined(forced_rows))
        write_rows(drafts / TILE_ROWS, catalog)
        TileModel.of(calibration).save(drafts)
        chunks.write_check_images(job, pieces, sources["key"], drafts)
        if job.config.output.regions:
            write_regions(drafts / TILE_REGIONS, catalog)
        if job.config.output.psf:
            _write_psfs(job, calibration, layers, drafts)
        if job.config.output.ldac:
            # PSFEx and SCAMP name their results after the catalog, so it is named after the tile.
            with images.open_detection(job, layers) as source:
                write_ldac(drafts / f"{job.tile.name}.ldac", job.tile, source, catalog, summary)
    files = sorted(path.name for path in drafts.iterdir())
    cap = cap_around(catalog, summary)
    finished = Finished(job.tile.name, job.fingerprint, summary, cap, files, effort)
    store_tile(job, finished, drafts)
    return finished


def _write_psfs(
    job: Job, calibration: science.Calibration, layers: Sequence[science.Calibration], folder: Path
) -> None:
    """That of the image on which sources were found, and each band's in its own pixels."""
    write_grid(folder / "psf.fits", pictures_of(calibration.psf))
    for band, layer in zip(job.tile.bands, layers, strict=False):
        if band.band:
            write_grid(folder / f"psf_{band.band}.fits", pictures_of(layer.psf))


def _put(job: Job, name: str, value: object) -> None:
    with replacing(job.scratch / name) as path:
        path.write_bytes(pickle.dumps(value))


def _get(job: Job, name: str) -> Any:
    return pickle.loads((job.scratch / name).read_bytes())
