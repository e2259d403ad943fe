"""One tile, from its pixels to its folder. These functions run on the workers.

A tile that fits one chunk is one task, `process_whole`. A larger one is `calibrate`, an `extract`
per chunk and `finish`, which hand their results on through the tile's scratch folder.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skytree import science
from skytree.io.owned import replacing
from skytree.io.psf import read_psf
from skytree.io.rows import write_rows
from skytree.io.source import open_tile
from skytree.pixels import PixelSource, Window
from skytree.survey import chunks, rows
from skytree.survey.folder import TILE_ROWS, store_tile
from skytree.survey.job import Effort, Finished, Job
from skytree.survey.overlaps import cap_around

CALIBRATION = "calibration"


def process_whole(job: Job) -> Finished:
    effort, whole = Effort(), Window.whole(job.tile.shape)
    job.scratch.mkdir(exist_ok=True)
    with effort.timing("read"), open_tile(job.tile, job.run_scratch) as source:
        pixels = source.read(whole)
    calibration = _calibrate(job, pixels, effort)
    pieces = chunks.extract(job, pixels, whole, calibration, effort)
    return _finish(job, calibration, pieces, effort)


def calibrate(job: Job) -> None:
    effort = Effort()
    job.scratch.mkdir(exist_ok=True)
    with open_tile(job.tile, job.run_scratch) as source:
        _put(job, CALIBRATION, (_calibrate(job, source, effort), effort))


def extract(job: Job, core: Window) -> None:
    effort = Effort()
    calibration, _ = _get(job, CALIBRATION)
    with open_tile(job.tile, job.run_scratch) as source:
        pieces = chunks.extract(job, source, core, calibration, effort)
    _put(job, chunks.name_of(core), (pieces, effort))


def finish(job: Job) -> Finished:
    calibration, effort = _get(job, CALIBRATION)
    pieces = []
    for core in job.cores:
        more_pieces, more_effort = _get(job, chunks.name_of(core))
        pieces += more_pieces
        effort.add(more_effort)
    return _finish(job, calibration, pieces, effort)


def _calibrate(job: Job, source: PixelSource, effort: Effort) -> science.Calibration:
    tile, fwhm = job.tile, job.config.psf.fwhm
    with effort.timing("calibrate"):
        calibration = science.calibrate(
            source,
            gain=tile.gain,
            saturation=tile.saturation,
            false_per_megapixel=job.config.detection.false_per_megapixel,
            fwhm=tile.in_pixels(fwhm) if fwhm else None,
            psf_image=read_psf(tile.psf_image) if tile.psf_image else None,
            device=job.device,
        )
    effort.notes.extend((*tile.notes, *rows.why_null(tile), *calibration.notes))
    return calibration


def _finish(
    job: Job, calibration: science.Calibration, pieces: Sequence[chunks.Chunk], effort: Effort
) -> Finished:
    """From the chunks' sources to the tile's files: whatever is put in `drafts` is kept."""
    drafts = Path(tempfile.mkdtemp(dir=job.scratch))
    with effort.timing("classify"):
        sources = science.classify(chunks.gather_sources(pieces), calibration)
    with effort.timing("sky positions"):
        catalog = rows.catalog_rows(job, sources)
        summary = rows.tile_summary(job.tile, calibration.summary)
    with effort.timing("write tile"):
        write_rows(drafts / TILE_ROWS, catalog)
        chunks.write_check_images(job, pieces, sources["key"], drafts)
    files = sorted(path.name for path in drafts.iterdir())
    cap = cap_around(catalog, summary)
    finished = Finished(job.tile.name, job.fingerprint, summary, cap, files, effort)
    store_tile(job, finished, drafts)
    return finished


def _put(job: Job, name: str, value: object) -> None:
    with replacing(job.scratch / name) as path:
        path.write_bytes(pickle.dumps(value))


def _get(job: Job, name: str) -> Any:
    return pickle.loads((job.scratch / name).read_bytes())
