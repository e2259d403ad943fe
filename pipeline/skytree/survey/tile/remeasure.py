"""What follows detection, one band at a time: the band's own columns, and forced photometry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skytree import science
from skytree.io.source import open_tile, tile_notes
from skytree.survey.calibrate.offsets import between_bands
from skytree.survey.job import Effort, Job
from skytree.survey.tile import bands, forced, rows
from skytree.survey.tile.bands import Columns
from skytree.survey.tile.chunks import Chunk
from skytree.survey.tile.revisit import Image


@dataclass(frozen=True)
class Remeasured:
    """One band's additions to the catalog, to the tile's summary and to the forced rows."""

    columns: Columns
    summary: dict[str, Any]
    forced: Columns | None
    effort: Effort


def remeasure_band(
    job: Job,
    index: int,
    calibration: science.Calibration,
    sources: Columns,
    pieces: Sequence[Chunk],
) -> Remeasured:
    """Measure the band with this index."""
    band, effort = job.tile.bands[index], Effort()
    if index:
        notes = *tile_notes(band, job.run_scratch), *rows.why_null(band), *calibration.notes
        effort.notes.extend(f"band {band.band}: {note}" for note in notes)
    elif job.is_summed:  # the tile's own notes are then those of the sum
        effort.notes.extend(f"band {band.band}: {note}" for note in calibration.notes)
    detected = bands.targets_in(job, band, sources, pieces)
    columns, summary, forced_rows = {}, {}, None
    if band.band:
        with effort.timing("bands"):
            columns = bands.band_rows(job, band, calibration, detected)
            summary = bands.band_summary(band, calibration)
    if index:
        with effort.timing("offsets"), open_tile(band, job.run_scratch) as source:
            found, doubts = between_bands(Image(job, source, calibration), band, sources)
        summary |= found
        effort.notes.extend(f"band {band.band}: {doubt}" for doubt in doubts)
    if job.config.photometry.positions:
        with effort.timing("forced photometry"):
            forced_rows = forced.forced_rows(job, band, calibration, detected)
    return Remeasured(columns, summary, forced_rows, effort)
