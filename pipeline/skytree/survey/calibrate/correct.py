"""The pass before a run that gives each tile its fitted WCS and zero point.

Every later stage then takes the tile as if its header had said so. A tile is fitted to the
reference; or failing that, with `align`, to an earlier tile, and its bands to its first.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skytree.core.pixels import Window
from skytree.core.sphere import ARCSEC
from skytree.io.tables.reference import GAIA, Reference
from skytree.io.tile import Tile
from skytree.survey import cache
from skytree.survey.calibrate.offsets import in_band, solve_against
from skytree.survey.calibrate.partners import footprint, partner_of
from skytree.survey.calibrate.solution import Solution, Standards, reach_of, solve
from skytree.survey.calibrate.stars import Stars
from skytree.survey.cluster.devices import on_a_working_device
from skytree.survey.cluster.pool import Pool
from skytree.survey.cluster.progress import Progress
from skytree.survey.cluster.tasks import on_each_tile
from skytree.survey.job import Findings, Job

REFERENCE = "reference"  # also the name of its file in the scratch folder
MOST_REGIONS = 16
FEWEST_STARS = 5  # of a tile that others may be tied to


@dataclass(frozen=True)
class Fitted:
    """One image, corrected as far as it has been.

    entry: where its stars are kept; None if it has no WCS or cannot be read.
    """

    tile: Tile
    entry: Path | None = None
    star_count: int = 0
    columns: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def stars(self) -> Stars:
        assert self.entry
        arrays: dict[str, Any] = cache.load(self.entry)
        return Stars(fwhm=float(arrays.pop("fwhm")), **arrays)

    def noting(self, *notes: str) -> Fitted:
        return replace(self, notes=(*self.notes, *notes))

    def with_wcs(self, solution: Solution, matched_to: str) -> Fitted:
        columns = solution.without_zeropoint().columns
        columns |= {"matched_to": matched_to, "corrected": True}
        tile = replace(self.tile, wcs=solution.wcs)
        return replace(self, tile=tile, columns=self.columns | columns).noting(*solution.doubts())

    def with_zeropoint(self, solution: Solution | None, system: str | None) -> Fitted:
        if solution is None or solution.zeropoint is None:
            return self
        notes = tuple(note for note in self.tile.notes if "`zeropoint`" not in note)  # now settled
        tile = replace(self.tile, zeropoint=solution.zeropoint, mag_system=system, notes=notes)
        columns = {name: value for name, value in solution.columns.items() if "mag" in name}
        return replace(self, tile=tile, columns=self.columns | columns)


def correct_tiles(
    jobs: Sequence[Job], reference: Reference | None, pool: Pool, progress: Progress
) -> tuple[list[Job], dict[str, Findings]]:
    """The jobs with their tiles corrected, and what was done to each. The earliest come first."""
    if reference:
        reference.save(jobs[0].run_scratch / REFERENCE)
    found, failed = on_each_tile(jobs, lambda job: partial(_to_reference, job), pool, progress)
    tiles = [
        found.get(tile.name)
        or [
            Fitted(band).noting(f"not calibrated: {failed[tile.name].cause}") for band in tile.bands
        ]
        for tile in (job.tile for job in jobs)
    ]
    if jobs[0].config.calibration.align:
        tiles = _aligned(tiles, pool)
    _stars_cache(jobs[0]).keep_only({band.entry for bands in tiles for band in bands if band.entry})
    general = reference.notes if reference else ()
    return (
        [replace(job, tile=_joined(bands)) for job, bands in zip(jobs, tiles, strict=True)],
        {bands[0].tile.name: _findings(bands, general) for bands in tiles},
    )


def _stars_cache(job: Job) -> cache.Cache:
    return cache.Cache(job.config.output.directory, "stars")


def _to_reference(job: Job) -> list[Fitted]:
    """Find each band's stars, and fit them to the reference if there is one."""
    bands = [_with_stars(job, band) for band in job.tile.bands]
    if not job.config.calibration.reference:
        return bands
    reference = Reference.load(job.run_scratch / REFERENCE)
    return [_fit_to(reference, band) if band.entry else band for band in bands]


def _with_stars(job: Job, band: Tile) -> Fitted:
    from skytree.survey.tile.revisit import band_image

    if not band.wcs:
        return Fitted(band).noting("not calibrated: it has no WCS to start from")

    def extract(job: Job) -> dict[str, Any]:
        with band_image(job, band) as image:
            return vars(Stars.on(image, MOST_REGIONS))

    entry = _stars_cache(job).entry(job.fingerprint, band.band)
    stars = cache.load_or_make(entry, partial(on_a_working_device, extract, job))
    return Fitted(band, entry, len(stars["x"]))


def _fit_to(reference: Reference, image: Fitted) -> Fitted:
    tile, stars, cap = image.tile, image.stars, footprint(image.tile)
    assert tile.wcs
    margin = np.nan_to_num(reach_of(tile, stars)) * tile.wcs.pixel_scale * ARCSEC
    near = reference.within(cap[:3], cap[3] + margin, tile.mjd)
    if "epoch" in near and tile.mjd is None:
        image = image.noting("it has no date, so proper motions are left out; set input.mjd")
    mag, system = near.get(f"mag_{tile.band or ''}"), REFERENCE
    gaia = near.get(f"mag_{GAIA}", np.full(len(near["ra"]), np.nan))
    if mag is None and tile.zeropoint is None and f"mag_{GAIA}" in near:
        mag, system = gaia, "Gaia G"
    order = np.argsort(gaia if mag is None else mag, stable=True)
    standards = Standards(
        near["ra"][order], near["dec"][order], (gaia if mag is None else mag)[order]
    )
    solution = solve(tile, stars, standards, may_turn=True)
    if solution is None:
        return image.noting("too few of its stars match the reference, so it is not fitted to it")
    if mag is None:
        return image.with_wcs(solution.without_zeropoint(), REFERENCE)
    if solution.zeropoint is None:
        image = image.noting("too few matched stars have magnitudes, so its zero point is kept")
    elif system != REFERENCE:
        image = image.noting("it had no zero point, so its magnitudes are tied to Gaia's G")
    return image.with_wcs(solution, REFERENCE).with_zeropoint(solution, system)


def _aligned(tiles: Sequence[list[Fitted]], pool: Pool) -> list[list[Fitted]]:
    """Tiles that the reference has fixed come first, so that the others can be tied to them."""
    order = sorted(range(len(tiles)), key=lambda index: not tiles[index][0].columns)
    caps = np.array([footprint(tiles[index][0].tile) for index in order])
    usable = np.array([tiles[index][0].star_count >= FEWEST_STARS for index in order])
    candidates = np.where(usable[:, None], caps, np.nan)
    pending: dict[int, Future[list[Fitted]]] = {}
    for rank, index in enumerate(order):
        other = partner_of(caps[rank], candidates[:rank])
        partner = None if other is None else pool.result(pending[order[other]])
        pending[index] = pool.submit(partial(_align, tiles[index], partner), rank)
    return [pool.result(pending[index]) for index in range(len(tiles))]


def _align(bands: list[Fitted], partner: list[Fitted] | None) -> list[Fitted]:
    if not all(band.entry for band in bands):
        return bands
    done: list[Fitted] = []
    for number, band in enumerate(bands):
        other, earlier = partner[number] if partner else None, None
        if other and not band.columns:
            earlier = solve_against(band.tile, band.stars, other.tile, other.stars, may_turn=True)
            band = band.with_zeropoint(earlier, other.tile.mag_system)
        if "corrected" in band.columns:
            pass
        elif number:
            first = done[0]
            solution = solve_against(band.tile, band.stars, first.tile, first.stars, may_turn=True)
            band = (
                band.with_wcs(solution.without_zeropoint(), first.tile.name)
                if solution
                else band.noting(
                    f"too few stars match band {first.tile.band}, so it is not aligned"
                )
            )
        elif other and earlier:
            band = band.with_wcs(earlier, other.tile.name)
        elif other and _share_ground(band, other):
            band = band.noting(
                "too few stars match the tile that it overlaps, so it is not aligned"
            )
        done.append(band)
    return done


def _share_ground(image: Fitted, other: Fitted) -> bool:
    """Caps may overlap where tiles only abut."""
    assert image.tile.wcs
    standards = Standards.of(other.tile, other.stars)
    x, y = image.tile.wcs.to_pixels(standards.ra, standards.dec)
    return bool(Window.whole(image.tile.shape).holds(x, y).any())


def _joined(bands: Sequence[Fitted]) -> Tile:
    facts = [(band.tile.wcs and band.tile.wcs.cards, band.tile.zeropoint) for band in bands]
    fingerprint = hashlib.sha256(repr((bands[0].tile.fingerprint, facts)).encode()).hexdigest()
    first, *others = (replace(band.tile, fingerprint=fingerprint) for band in bands)
    return replace(first, other_bands=tuple(others))


def _findings(bands: Sequence[Fitted], general: Sequence[str]) -> Findings:
    columns, notes = dict(bands[0].columns), list(general)
    for band in bands:
        columns |= in_band(band.columns, band.tile)
        notes += [f"band {band.tile.band}: {n}" if band.tile.band else n for n in band.notes]
    return Findings(columns, notes)
