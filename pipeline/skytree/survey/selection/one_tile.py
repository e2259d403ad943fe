"""Completeness and flux bias on one of the user's tiles, with nothing written."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

from skytree.catalog.selection import INJECTION_COLUMNS
from skytree.config import Config, Output
from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.discover import find_tiles
from skytree.io.tables import csv_text
from skytree.io.tables.reference import read_reference
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import OwnedFolder
from skytree.survey.calibrate.correct import correct_tiles
from skytree.survey.cluster.devices import backend_for
from skytree.survey.cluster.pool import Pool
from skytree.survey.cluster.progress import Progress
from skytree.survey.job import Job
from skytree.survey.register import remembered
from skytree.survey.selection.plan import checked_plan, depth_of, flux_of
from skytree.survey.selection.scores import as_table, score
from skytree.survey.selection.trials import REGION, try_sources
from skytree.survey.tile.revisit import detection_image

FILE_NAME = "injection.csv"
MOST_REGIONS = 8


def recover(
    survey: Config,
    tile: str | None,
    magnitudes: float | Sequence[float] | None,
    count: int,
    r50: float,
    seed: int,
) -> Table:
    """Add sources to a tile and find them again. `skytree.inject` describes the arguments."""
    plan = checked_plan(survey, magnitudes, count, [r50], seed)
    with tempfile.TemporaryDirectory(prefix="skytree-") as scratch:
        job, notes = _job_for(survey, tile, Path(scratch))
        with detection_image(job) as image:
            plan = plan.about(depth_of(job.tile, image.calibration.summary["depth"]))
            rng, regions = np.random.default_rng(plan.seed), image.regions(REGION)
            regions = [regions[i] for i in sorted(rng.permutation(len(regions))[:MOST_REGIONS])]
            found = try_sources(image, regions, image.extract(regions), plan, rng)

    mags = np.array(plan.magnitudes)
    values = score(found["kind"], len(mags), found) | {"mag": mags, "flux": flux_of(job.tile, mags)}
    meta = {"tile": job.tile.name, "zeropoint": job.tile.zeropoint, "r50": plan.radii[0]}
    table = as_table(INJECTION_COLUMNS, values, meta | {"seed": seed, "notes": notes})
    table["flux"].format = ".4g"
    return table


def describe(table: Table) -> str:
    """The result of `recover` as text. The errors are left to the file."""
    r50, notes = table.meta["r50"], [f"Note: {note}" for note in table.meta["notes"]]
    kind = f"Discs of half-light radius {r50:g} pixels" if r50 else "Stars"
    if table.meta["zeropoint"] is None:
        notes.append("The tile has no zero point, so mag is -2.5 log10(flux).")
    shown = table[[name for name in table.colnames if not name.endswith("_error")]]
    lines = shown.pformat(max_lines=-1, max_width=-1)
    return "\n".join([f"{kind} added to {table.meta['tile']}:", *lines, *notes])


def save(table: Table, directory: Path) -> Path:
    """Write the result of `recover` into a folder, and return the file's path."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with OwnedFolder(directory).writing(FILE_NAME) as path:
            csv_text.write(path, {name: np.asarray(table[name]) for name in table.colnames})
    except OSError as error:
        raise SkytreeError(f"{directory}: {os_cause(error)}") from None
    return directory / FILE_NAME


def _job_for(survey: Config, name: str | None, scratch: Path) -> tuple[Job, list[str]]:
    """The named tile, with the zero point that a run would give it; and notes on that."""
    tiles = find_tiles(survey, remembered(survey.output.directory))
    chosen = next((tile for tile in tiles if name in (None, tile.name)), None)
    if chosen is None:
        raise SkytreeError(f"tile: none is named {name!r}; the first is {tiles[0].name!r}")
    if isinstance(chosen, FailedTile):
        raise SkytreeError(chosen.cause)
    config, calibration = replace(survey, tiles=(), output=Output(scratch)), survey.calibration
    job = Job(chosen, config, backend_for(survey.compute.device), 0, scratch, scratch)
    if not (calibration.reference or calibration.align):
        return job, []
    earlier = tiles[: tiles.index(chosen)] if calibration.align else []
    jobs = [*(replace(job, tile=tile) for tile in earlier if isinstance(tile, Tile)), job]
    reference = (
        read_reference(calibration.reference, survey.bands) if calibration.reference else None
    )
    jobs, findings = correct_tiles(jobs, reference, Pool(), Progress(quiet=True))
    return jobs[-1], list(findings[chosen.name].notes)
