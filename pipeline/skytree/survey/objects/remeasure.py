"""Every object that falls on a tile, measured there as a point. This runs on the workers."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from skytree.catalog.flags import Flag
from skytree.catalog.objects import SPOILT
from skytree.config import Photometry
from skytree.core.pixels import Window
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.tile import Tile
from skytree.io.wcs.celestial import SkyWcs
from skytree.survey import cache
from skytree.survey.calibrate.solution import Standards, solve
from skytree.survey.calibrate.stars import MOST_STARS, Stars
from skytree.survey.cluster.devices import on_a_working_device
from skytree.survey.job import Effort, Job
from skytree.survey.objects.combine import to_common_scale
from skytree.survey.objects.link import Part
from skytree.survey.objects.table import Piece

if TYPE_CHECKING:
    from skytree.science.targets import Targets

Columns = dict[str, np.ndarray]

CANDIDATES, LEAST_SNR = 300, 10.0  # for the ensemble, in one image
FROM_FORCED = {"flux": "flux_psf", "fluxerr": "fluxerr_psf", "flags": "flags"}
MEASURED = "x", "y", *FROM_FORCED
SATURATED_REACH = 3.0  # PSF widths
MARGIN = 20  # pixels: an object just off the image may be on it once the WCS is refined


@dataclass(frozen=True)
class Visit:
    """The measurements of one image, by rising `number`, which is an object's row in objects.fits.

    candidates: those that may serve in the ensemble.
    """

    tile: Tile
    path: Path
    entry: Path
    candidates: Columns

    def points(self, start: int, stop: int) -> Columns:
        rows = read_rows(self.path)
        chosen = slice(*np.searchsorted(rows["number"], [start, stop]))
        return {name: values[chosen].copy() for name, values in rows.items()}


def light_cache(directory: Path) -> cache.Cache:
    return cache.Cache(directory, "light")


def visit_tile(
    job: Job, part: Part, pieces: Sequence[tuple[int, Piece]], zeropoints: Mapping[str, float]
) -> list[Visit]:
    """pieces: those that may reach the tile, each with the number of its first object."""
    on_bands = [_objects_on(band, part, pieces) for band in job.tile.bands]
    places = [
        hashlib.sha256(np.array([o["ra"], o["dec"], o["source_id"]]).data).hexdigest()
        for o in on_bands
    ]
    entry = light_cache(job.config.output.directory).entry(job.fingerprint, places)
    measure = partial(on_a_working_device, partial(_measure, on_bands=on_bands), job)
    measured = cache.load_or_make(entry, measure)
    visits = []
    for index, (band, objects) in enumerate(zip(job.tile.bands, on_bands, strict=True)):
        points = {name: measured[f"{name}{index}"] for name in MEASURED}
        visits.append(_visit(job, band, part, entry, objects, points, zeropoints))
    return visits


def _visit(
    job: Job,
    band: Tile,
    part: Part,
    entry: Path,
    objects: Columns,
    points: Columns,
    zeropoints: Mapping[str, float],
) -> Visit:
    from skytree.science.ensemble import traded_light

    suffix = f"_{band.band}" if band.band else ""
    scale = to_common_scale(band.zeropoint, zeropoints[suffix])
    points |= {name: scale * points[name] for name in ("flux", "fluxerr")}
    points |= {
        name: objects[name] for name in ("number", "object_id", "source_id", "extent", "doubt")
    }
    fwhm = part.summary.get(f"fwhm{suffix}", np.nan)
    points["fluxerr"] = np.hypot(
        points["fluxerr"],
        traded_light(
            points["x"], points["y"], objects[f"flux_psf{suffix}"], objects["extent"], fwhm
        ),
    )
    points["seeing"] = np.full(len(objects["ra"]), part.summary.get(f"seeing{suffix}", np.nan))
    measured = np.isfinite(points["flux"]) & (points["fluxerr"] > 0)
    path = job.run_scratch / f"light-{job.id_base}-{band.band}"
    write_rows(path, {name: values[measured] for name, values in points.items()})

    # Ranked by their means, since a choice by this image's own noise would bias its level.
    (fit,) = np.nonzero(measured & (points["flags"] & SPOILT == 0) & (objects["snr"] > LEAST_SNR))
    fit = fit[points["flux"][fit] > 3 * points["fluxerr"][fit]]
    fit = fit[np.argsort(-objects["flux_psf"][fit], stable=True)[:CANDIDATES]]
    wanted = "number", "flux", "fluxerr", "extent", "doubt"
    return Visit(band, path, entry, {name: points[name][fit] for name in wanted})


@np.errstate(invalid="ignore", divide="ignore")
def _objects_on(band: Tile, part: Part, pieces: Sequence[tuple[int, Piece]]) -> Columns:
    assert band.wcs
    height, width = band.shape
    near, parts = Window(-MARGIN, height + MARGIN, -MARGIN, width + MARGIN), []
    for first, piece in pieces:
        rows = piece.rows()
        (chosen,) = np.nonzero(near.holds(*band.wcs.to_pixels(rows["ra"], rows["dec"])))
        parts.append({name: v[chosen] for name, v in rows.items()} | {"number": first + chosen})
    objects = {name: np.concatenate([some[name] for some in parts]) for name in parts[0]}
    extent = np.nan_to_num(np.clip(1 - objects["flux_psf"] / objects["flux_total"], 0, 1))
    return objects | {
        "snr": objects["flux_psf"] / objects["fluxerr_psf"] / np.sqrt(objects["n_epochs"]),
        "source_id": _detections(part, objects["object_id"]),
        "extent": extent,
        "doubt": np.fmax(extent, objects["blendedness"]),
    }


def _measure(job: Job, on_bands: Sequence[Columns]) -> Columns:
    """Forced photometry at the objects' mean places, to which the tile's WCS is first fitted.

    The tile's own sources are found again, since their segments and shapes are not stored.
    """
    from skytree import science
    from skytree.survey.tile import bands, chunks, forced, images

    output = replace(job.config.output, check_images=(chunks.SEGMENTATION,), ldac=False)
    plain = replace(job.config, output=output, photometry=Photometry(apertures=()))
    job = replace(job, config=plain)
    layers = images.calibrate_layers(job)
    with images.open_detection(job, layers) as source:
        calibration = images.calibrate_detection(job, source, layers)
        pieces = [chunks.extract(job, source, core, calibration, Effort()) for core in job.cores]
    sources = science.classify(chunks.gather_sources(pieces), calibration)
    wcs = _fitted_wcs(job.tile, Stars.among(sources, calibration.summary["fwhm"]), on_bands[0])
    saturated = KDTree(np.c_[sources["x"], sources["y"]][sources["saturated_core"]])

    columns: Columns = {}
    for index, (band, objects) in enumerate(zip(job.tile.bands, on_bands, strict=True)):
        x, y = images.carry_points(job.tile, band, *wcs.to_pixels(objects["ra"], objects["dec"]))
        points = {name: np.full(len(x), np.nan) for name in MEASURED} | {"x": x, "y": y}
        if (inside := Window.whole(band.shape).holds(x, y)).any():
            own_rows = objects["source_id"] - job.id_base - 1
            detected = _moved(bands.targets_in(job, band, sources, pieces), own_rows, x, y)
            places = np.c_[x, y][inside]
            found = forced.measure_at(job, band, (layers or [calibration])[index], detected, places)
            for name, source_name in FROM_FORCED.items():
                points[name][inside] = found.get(source_name, np.nan)
        points["flags"] = np.nan_to_num(points["flags"]).astype(np.int32)
        if not layers:  # a core that was patched over shows only when its shape is fitted
            distance = saturated.query(np.c_[x, y][inside])[0]
            is_near = distance < SATURATED_REACH * calibration.summary["fwhm"]
            points["flags"][inside] |= np.int32(Flag.SATURATED) * is_near
        columns |= {f"{name}{index}": values for name, values in points.items()}
    return columns


def _moved(detected: Targets, row: np.ndarray, x: np.ndarray, y: np.ndarray) -> Targets:
    """With each object's own detection at the object's place, or it would count as a neighbour."""
    own, new_x, new_y = (row >= 0) & (row < len(detected)), detected.x.copy(), detected.y.copy()
    new_x[row[own]], new_y[row[own]] = x[own], y[own]
    return replace(detected, x=new_x, y=new_y)


def _fitted_wcs(tile: Tile, stars: Stars, objects: Columns) -> SkyWcs:
    assert tile.wcs
    chosen = np.argsort(-objects["flux_psf"], stable=True)[: 2 * MOST_STARS]
    standards = Standards(objects["ra"][chosen], objects["dec"][chosen], np.nan * chosen)
    solution = solve(tile, stars, standards, may_turn=False)
    return solution.wcs if solution else tile.wcs


def _detections(part: Part, object_ids: np.ndarray) -> np.ndarray:
    """The `id` of each object's row in this tile, or 0."""
    rows = read_rows(part.path)
    links = part.members(rows)
    _, wanted, own = np.intersect1d(object_ids, links["object_id"], return_indices=True)
    ids = np.zeros(len(object_ids), np.int64)
    ids[wanted] = rows["id"][links["row"][own]]
    return ids
