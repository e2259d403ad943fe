"""The selection function of a whole survey: a task for each tile, kept so that it can resume."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from skytree.catalog.selection import BY_PIXEL_COLUMNS, BY_TILE_COLUMNS, SURVEY_COLUMNS
from skytree.config import Config
from skytree.config.values import integer
from skytree.io.tables import catalog, csv_text
from skytree.io.tile import FailedTile
from skytree.io.write.owned import OwnedFolder
from skytree.survey import cache
from skytree.survey.cluster.devices import on_a_working_device
from skytree.survey.cluster.launcher import Launcher
from skytree.survey.cluster.progress import Progress
from skytree.survey.cluster.tasks import on_each_tile
from skytree.survey.job import Effort, Job
from skytree.survey.selection import sky_map
from skytree.survey.selection.plan import Plan, checked_plan, depth_of
from skytree.survey.selection.scores import Columns, as_table, joined, pooled, score
from skytree.survey.session import Means, Session, open_session, require_some

SELECTION_FITS, SELECTION_CSV, SKY_MAP = "selection.fits", "selection.csv", "selection_map.fits"
USUAL_RADII = 0.0, 3.0


def measure_selection(
    config: Config,
    *,
    magnitudes: float | Sequence[float] | None,
    count: int,
    radii: Sequence[float],
    seed: int,
    nside: int | None = None,
) -> Table:
    """Write the three files, and return the survey's scores by size and magnitude.

    Its `meta` has the `files`, the `failed` tiles with their causes, and `notes`.
    """
    plan, progress = checked_plan(config, magnitudes, count, radii, seed), Progress(quiet=False)
    nside = None if nside is None else integer(1, sky_map.FINEST_NSIDE).argument(nside, "nside")
    names = [SELECTION_CSV, SELECTION_FITS, SKY_MAP]
    with Launcher(config.method) as launcher:
        means = Means(None, launcher, config.compute.device, progress)
        with open_session(config, means, names, lambda job: None, Effort()) as session:
            failed = {t.name: t for t in session.tiles if isinstance(t, FailedTile)}
            failed |= _without_zeropoint(session.jobs)
            grid = sky_map.Grid.suiting([job.tile for job in session.jobs], nside)
            depths = _kept_or_made(session, failed, _depth, "depths", (), Progress(quiet=True))
            plan = plan.about(float(np.median([depth["mag"] for depth in depths.values()])))
            task = partial(_try_tile, plan=plan, grid=grid)
            inputs = plan, grid and grid.cell_nside
            tiles = _kept_or_made(session, failed, task, "trials", inputs, progress)
            scores, written = _write(session.scratch, plan, grid, tiles)
            owned = OwnedFolder(config.output.directory)
            owned.remove(set(names) - set(written))
            owned.adopt({name: session.scratch / name for name in written})
    meta = {
        "tiles": len(tiles),
        "files": [config.output.directory / name for name in written],
        "failed": {name: tile.cause for name, tile in failed.items()},
        "notes": _notes(session),
    }
    return as_table(SURVEY_COLUMNS, scores, meta)


def describe(table: Table) -> str:
    """The result of `measure_selection` as text."""
    shown = table["r50", "mag", "injected"]
    for name in ("completeness", "flux_bias", "as_star"):
        pairs = zip(table[name], table[f"{name}_error"], strict=True)
        shown[name] = [f"{value:.3f} +- {error:.3f}" for value, error in pairs]
    return "\n".join(
        [
            f"Sources added to {table.meta['tiles']:,} tiles; r50 is in pixels, and 0 for stars:",
            *shown.pformat(max_lines=-1, max_width=-1),
            *(f"Note: {note}" for note in table.meta["notes"]),
            *(f"Failed ({name}): {cause}" for name, cause in table.meta["failed"].items()),
            *(f"Wrote {path}" for path in table.meta["files"]),
        ]
    )


def _without_zeropoint(jobs: Sequence[Job]) -> dict[str, FailedTile]:
    """Those whose magnitudes would not mean what the others' do."""
    tiles = [job.tile for job in jobs if job.tile.zeropoint is None]
    cause = "has no zero point, as the other tiles have; set input.zeropoint"
    failed = {t.name: FailedTile(t.name, t.image.path, f"{t.image}: {cause}") for t in tiles}
    return failed if len(tiles) < len(jobs) else {}


def _notes(session: Session) -> list[str]:
    notes = [note for findings in session.findings.values() for note in findings.notes]
    if all(job.tile.zeropoint is None for job in session.jobs):
        notes.append("no tile has a zero point, so mag is -2.5 log10(flux)")
    if not all(job.tile.wcs for job in session.jobs):
        notes.append("tiles with no WCS are on no map")
    return list(dict.fromkeys(notes))


def _kept_or_made(
    session: Session,
    failed: dict[str, FailedTile],
    task: Callable[[Job], dict[str, Any]],
    kind: str,
    inputs: object,
    progress: Progress,
) -> dict[str, Columns]:
    """The arrays that a task gives for each tile. `failed` gains those for which it gives none."""
    jobs = [job for job in session.jobs if job.tile.name not in failed]
    kept = cache.Cache(jobs[0].config.output.directory, kind)
    entries = {job.tile.name: kept.entry(job.fingerprint, inputs) for job in jobs}

    def cached(job: Job) -> Callable[[], Columns]:
        make = partial(on_a_working_device, task, job)
        return partial(cache.load_or_make, entries[job.tile.name], make)

    results, more_failed = on_each_tile(jobs, cached, session.pool, progress)
    failed |= more_failed
    require_some([*results, *failed.values()])
    kept.keep_only(entries.values())
    return results


def _depth(job: Job) -> dict[str, float]:
    from skytree.survey.tile.revisit import detection_image

    with detection_image(job) as image:
        return {"mag": depth_of(job.tile, image.calibration.summary["depth"])}


def _try_tile(job: Job, plan: Plan, grid: sky_map.Grid | None) -> dict[str, Any]:
    """The tile's trials, its usable `area`, and the depth and seeing of its usable cells."""
    from skytree.survey.selection.trials import REGION, try_sources
    from skytree.survey.tile.revisit import detection_image

    tile, nothing = job.tile, np.zeros(0, int)
    cells = grid.cells_on(tile) if grid and tile.wcs else dict.fromkeys(("cell", "x", "y"), nothing)
    x, y, depth = cells["x"], cells["y"], np.full(len(cells["cell"]), np.nan)
    with detection_image(job) as image:
        summary, regions, own = image.calibration.summary, image.regions(REGION), []
        plan.about(depth_of(tile, summary["depth"]))
        for core, extraction in zip(regions, image.extractions(regions), strict=True):
            inside = core.holds(x, y)
            at = (
                np.floor(v[inside] + 0.5).astype(int) - v0 for v, v0 in ((y, core.y0), (x, core.x0))
            )
            depth[inside] = extraction.check_image("depth")[tuple(at)]
            own.append(extraction.columns)
        rng = np.random.default_rng([plan.seed, job.id_base])
        found: dict[str, Any] = try_sources(image, regions, joined(own), plan, rng)
    usable, scale = depth > 0, tile.wcs.pixel_scale if tile.wcs else 1.0
    places = found.pop("x"), found.pop("y")
    return found | {
        "at": grid.cells_at(tile, *places) if grid and tile.wcs else np.full(len(places[0]), -1),
        "area": summary["usable_pixels"] * scale**2,
        "cell": cells["cell"][usable],
        "depth_mag": (tile.zeropoint or 0.0) - 2.5 * np.log10(depth[usable]),
        "seeing": scale * image.calibration.psf.fwhm_at(x[usable], y[usable]),
    }


def _write(
    drafts: Path, plan: Plan, grid: sky_map.Grid | None, tiles: Mapping[str, Columns]
) -> tuple[Columns, list[str]]:
    """The survey's scores, and the names of the files."""
    kinds, trials = len(plan.kinds), list(tiles.values())
    radii, mags = np.array(plan.kinds).T
    labels = {"r50": radii, "mag": mags, "kind": np.arange(kinds)}
    by_tile = joined(
        score(found["kind"], kinds, found) | labels | {"tile": np.full(kinds, name)}
        for name, found in tiles.items()
    )
    area = np.array([found["area"] for found in trials], float)
    cells = sky_map.owned_cells(trials)
    if mapped := bool(grid and len(cells["cell"])):
        owned = np.bincount(cells["tile"], minlength=len(trials))
        covered = np.array([len(found["cell"]) for found in trials])
        area *= np.where(covered > 0, owned / np.maximum(covered, 1), 1)
    survey = pooled(by_tile["kind"], kinds, by_tile, area.repeat(kinds)) | labels

    csv_text.write(drafts / SELECTION_CSV, {c.name: survey[c.name] for c in SURVEY_COLUMNS})
    with catalog.new_fits(drafts / SELECTION_FITS) as file:
        catalog.write_table(file, SURVEY_COLUMNS, [survey], {}, [("EXTNAME", "SURVEY")])
        widths = catalog.text_widths(by_tile)
        catalog.write_table(file, BY_TILE_COLUMNS, [by_tile], widths, [("EXTNAME", "TILES")])
        if grid and mapped:
            sky, by_pixel = sky_map.by_pixel(grid, plan, cells, trials)
            cards = [("EXTNAME", "PIXELS"), *sky_map.healpix_cards(grid)]
            catalog.write_table(file, BY_PIXEL_COLUMNS, [by_pixel], {}, cards)
            sky_map.write_map(drafts / SKY_MAP, grid, plan, sky, by_pixel, survey)
    return survey, [SELECTION_CSV, SELECTION_FITS, *[SKY_MAP] * mapped]
