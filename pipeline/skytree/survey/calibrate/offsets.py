"""Offsets between epochs and between bands that are measured and reported, but not applied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.catalog.calibration import MATCH_BAND_COLUMNS
from skytree.core.pixels import Window
from skytree.io.tables.rows import read_rows
from skytree.io.tile import Tile
from skytree.survey.calibrate.partners import partner_of
from skytree.survey.calibrate.solution import (
    LARGE_MAG_OFFSET,
    LARGE_OFFSET,
    Solution,
    Standards,
    solve,
)
from skytree.survey.calibrate.stars import Stars
from skytree.survey.folder import TILE_ROWS
from skytree.survey.job import Findings, Finished, Job

if TYPE_CHECKING:
    from skytree.survey.cluster.pool import Pool
    from skytree.survey.tile.revisit import Image

BAND_REGIONS = 2
SHOULD_MATCH = 20  # sources on common ground
CURE = "set calibration.align: true, or calibration.reference"


def between_epochs(
    jobs: Sequence[Job], tiles: Mapping[str, Finished], pool: Pool
) -> dict[str, Findings]:
    """Each tile that is not corrected against an earlier one that it overlaps, by their rows."""
    done = [tiles[job.tile.name] for job in jobs]
    caps, pending = np.array([tile.cap for tile in done]), {}
    for index, tile in enumerate(done):
        other = partner_of(caps[index], caps[:index])
        if other is not None and not tile.summary.get("corrected"):
            pair = jobs[index], tile.summary["fwhm"], jobs[other], done[other].summary["fwhm"]
            pending[tile.name] = pool.submit(partial(_against_epoch, *pair), index)
    return {name: pool.result(future) for name, future in pending.items()}


def between_bands(image: Image, band: Tile, sources: Mapping[str, np.ndarray]) -> Findings:
    """One band against the sources of the tile's detection image."""
    job = image.job
    if not (job.tile.wcs and band.wcs):
        return Findings()
    stars, detected = Stars.on(image, BAND_REGIONS), Stars.among(sources, np.nan)
    standards = Standards.of(job.tile, detected)
    solution = solve(band, stars, standards, may_turn=False)
    notes = _notes(band, stars, standards, solution, f"band {job.tile.band}", "fluxes are too low")
    columns = solution.without_zeropoint().columns if solution else {}
    return Findings(in_band(columns, band), notes)


def in_band(columns: Mapping[str, Any], band: Tile) -> dict[str, Any]:
    wanted = [column.name for column in MATCH_BAND_COLUMNS if band.band]
    return {f"{name}_{band.band}": columns[name] for name in wanted if name in columns}


def solve_against(
    tile: Tile, stars: Stars, other: Tile, its_stars: Stars, *, may_turn: bool
) -> Solution | None:
    """As `solve`, with a zero point only if the other image's means the same."""
    solution = solve(tile, stars, Standards.of(other, its_stars), may_turn=may_turn)
    if solution and (other.zeropoint is None or differ_in_filter(tile, other)):
        return solution.without_zeropoint()
    return solution


def differ_in_filter(tile: Tile, other: Tile) -> bool:
    return bool(tile.filter and other.filter) and tile.filter != other.filter


def _against_epoch(job: Job, fwhm: float, earlier: Job, its_fwhm: float) -> Findings:
    tile, other = job.tile, earlier.tile
    stars = Stars.among(read_rows(job.folder / TILE_ROWS), fwhm)
    its_stars = Stars.among(read_rows(earlier.folder / TILE_ROWS), its_fwhm)
    solution = solve_against(tile, stars, other, its_stars, may_turn=False)
    standards, whose = Standards.of(other, its_stars), "the tile that it overlaps"
    notes = _notes(tile, stars, standards, solution, whose, "objects may be counted twice")
    if differ_in_filter(tile, other):
        notes.append(
            f"its filter is not that of {whose}, but objects mix their fluxes; list them in `bands`"
        )
    if solution is None:
        return Findings(notes=notes)
    if abs(solution.columns.get("offset_mag", 0)) > LARGE_MAG_OFFSET:
        notes.append(f"its zero point is over {LARGE_MAG_OFFSET} mag off that of {whose}; {CURE}")
    return Findings(solution.columns | {"matched_to": other.name}, notes)


def _notes(
    tile: Tile, stars: Stars, standards: Standards, solution: Solution | None, whose: str, harm: str
) -> list[str]:
    """The same words for every tile, so that the summary counts them. TILES has the figures."""
    assert tile.wcs
    if solution is not None:
        off = f"its WCS is over {LARGE_OFFSET} PSF widths off that of {whose} (see `offset_ra`)"
        return [f"{off}, so {harm}; {CURE}"] * (solution.move > LARGE_OFFSET)
    if len(stars) < SHOULD_MATCH:
        return []
    x, y = tile.wcs.to_pixels(standards.ra, standards.dec)
    if (inside := Window.whole(tile.shape).holds(x, y)).sum() < SHOULD_MATCH:
        return []
    x, y = x[inside], y[inside]
    common = Window(int(y.min()), int(y.max()), int(x.min()), int(x.max()))
    lost = common.holds(stars.x, stars.y).sum() >= SHOULD_MATCH
    return [f"its stars do not match those of {whose}, so {harm}; check the WCS"] * int(lost)
