"""Completeness and flux bias, from sources of known flux added to one of the user's tiles."""

from __future__ import annotations

import math
import numbers
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

from skytree import science
from skytree.config import Config
from skytree.config.text import os_cause, quoted
from skytree.config.values import integer, number
from skytree.core.errors import SkytreeError
from skytree.core.pixels import PixelSource, Window
from skytree.io.discover import find_tiles
from skytree.io.tables import csv_text
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import OwnedFolder
from skytree.science.injection import trials
from skytree.survey.cluster.devices import backend_for
from skytree.survey.job import Job, cores_of
from skytree.survey.register import remembered
from skytree.survey.tile import images

FILE_NAME = "injection.csv"
FROM_DEPTH = np.arange(-4, 1.1, 0.5)  # the default magnitudes, about that of a 5-sigma star
REGION, MOST_REGIONS = 1024, 8  # the side and number of the parts of a large tile that are tried
MOST_SOURCES, LARGEST_RADIUS, MAGNITUDE_RANGE = 1_000_000, 100.0, 20.0
MAD_TO_SIGMA = 1.4826
MEANINGS = {
    "mag": "Magnitude of the added sources: the tile's, or -2.5 log10(flux) with no zero point",
    "flux": "Their flux, in the tile's units",
    "injected": "How many were added",
    "recovered": "How many were found as primary rows",
    "completeness": "The share that was found",
    "flux_bias": "Median of flux_total over the true flux, less 1, of those found",
    "flux_scatter": "Standard deviation of that ratio, from its median absolute deviation",
    "as_star": "The share of those found whose p_star is over a half",
}


def recover(
    survey: Config,
    tile: str | None,
    magnitudes: float | Sequence[float] | None,
    count: int,
    r50: float,
    seed: int,
) -> Table:
    """Add sources to a tile and find them again. `skytree.inject` describes the arguments."""
    if survey.cube:
        raise SkytreeError("cube: sources can be injected into images only")
    given = None if magnitudes is None else _listed(magnitudes)
    most = MOST_SOURCES // len(FROM_DEPTH if given is None else given)
    count = integer(1, most).argument(count, "count")
    r50 = number(0, LARGEST_RADIUS).argument(r50, "r50")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise SkytreeError(f"seed: must be a whole number from 0 up, not {seed!r}")
    chosen, device = _choose(survey, tile), backend_for(survey.compute.device)
    with tempfile.TemporaryDirectory(prefix="skytree-") as scratch:
        job = Job(chosen, replace(survey, tiles=()), device, 0, Path(scratch), Path(scratch))
        layers = images.calibrate_layers(job)
        with images.open_detection(job, layers) as source:
            calibration = images.calibrate_detection(job, source, layers)
            mags = _magnitudes(chosen, calibration, given)
            fluxes = 10 ** (0.4 * ((chosen.zeropoint or 0.0) - mags))
            rng = np.random.default_rng(seed)
            steps = rng.permutation(np.repeat(np.arange(len(mags)), count))
            found = _try(job, source, calibration, fluxes[steps], r50, rng)

    rows = [
        (mag, flux, *_scores(found["flux_total"][steps == k] / flux, found["p_star"][steps == k]))
        for k, (mag, flux) in enumerate(zip(mags, fluxes, strict=True))
    ]
    meta = {"tile": chosen.name, "zeropoint": chosen.zeropoint, "r50": r50, "seed": seed}
    table = Table(rows=rows, names=list(MEANINGS), descriptions=list(MEANINGS.values()), meta=meta)
    for name in ("completeness", "flux_bias", "flux_scatter", "as_star"):
        table[name].format = ".3f"
    table["flux"].format = ".4g"
    return table


def describe(table: Table) -> str:
    """The result of `recover` as text."""
    r50, notes = table.meta["r50"], []
    kind = f"Discs of half-light radius {r50:g} pixels" if r50 else "Stars"
    if table.meta["zeropoint"] is None:
        notes.append("The tile has no zero point, so mag is -2.5 log10(flux).")
    lines = table.pformat(max_lines=-1, max_width=-1)
    return "\n".join([f"{kind} added to {table.meta['tile']}:", *lines, *notes])


def save(table: Table, directory: Path) -> Path:
    """Write the result of `recover` into a folder, and return the file's path."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with OwnedFolder(directory).writing(FILE_NAME) as path, path.open("wb") as file:
            file.write(csv_text.header_line(table.colnames))
            file.writelines(csv_text.lines([np.asarray(column) for column in table.itercols()]))
    except OSError as error:
        raise SkytreeError(f"{directory}: {os_cause(error)}") from None
    return directory / FILE_NAME


def _listed(magnitudes: float | Sequence[float]) -> np.ndarray:
    try:
        values = np.array(magnitudes, float).ravel()
    except (TypeError, ValueError):
        values = np.zeros(0)
    if not len(values):
        raise SkytreeError(f"magnitudes: must be one number or several, not {quoted(magnitudes)}")
    return values


def _choose(config: Config, name: str | None) -> Tile:
    tiles = find_tiles(config, remembered(config.output.directory))
    tile = next((tile for tile in tiles if name in (None, tile.name)), None)
    if tile is None:
        raise SkytreeError(f"tile: none is named {name!r}; the first is {tiles[0].name!r}")
    if isinstance(tile, FailedTile):
        raise SkytreeError(tile.cause)
    return tile


def _magnitudes(
    tile: Tile, calibration: science.Calibration, given: np.ndarray | None
) -> np.ndarray:
    if not calibration.summary["depth"] > 0:
        raise SkytreeError(f"{tile.image}: is blank or constant, so nothing can be added to it")
    depth = (tile.zeropoint or 0.0) - 2.5 * math.log10(calibration.summary["depth"])
    mags = round(2 * depth) / 2 + FROM_DEPTH if given is None else given
    if not (abs(mags - depth) <= MAGNITUDE_RANGE).all():
        raise SkytreeError(
            f"magnitudes: must be within {MAGNITUDE_RANGE:g} of the tile's depth, {depth:.1f}"
        )
    return mags


def _try(
    job: Job,
    source: PixelSource,
    calibration: science.Calibration,
    fluxes: np.ndarray,
    r50: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Share the sources among random regions of the tile by their usable area, and try them."""
    background = calibration.detector.background
    regions = [core for core in cores_of(source.shape, REGION) if background.good_pixels_in(core)]
    areas: dict[Window, int] = {}
    for index in rng.permutation(len(regions)):
        if len(areas) < MOST_REGIONS and (area := _usable(source, regions[index])):
            areas[regions[index]] = area
    ends = np.cumsum([*areas.values()]) * len(fluxes) // sum(areas.values())
    batches: list[dict[str, np.ndarray]] = []
    for core, share in zip(areas, np.split(fluxes, ends[:-1]), strict=True):
        window = calibration.window_around(core)
        place = source.read(window), window, core, calibration
        batches += trials(*place, share, radius=r50, rng=rng, device=job.device)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _usable(source: PixelSource, core: Window) -> int:
    return int(np.isfinite(source.read(core).data).sum())


def _scores(ratios: np.ndarray, p_star: np.ndarray) -> tuple[int, int, float, float, float, float]:
    found, classed = ratios[np.isfinite(ratios)], p_star[np.isfinite(p_star)]
    middle = float(np.median(found)) if len(found) else math.nan
    scatter = MAD_TO_SIGMA * float(np.median(abs(found - middle))) if len(found) > 1 else math.nan
    as_star = float(np.mean(classed > 0.5)) if len(classed) else math.nan
    return len(ratios), len(found), len(found) / len(ratios), middle - 1, scatter, as_star
