"""Every object that falls on a tile, measured there as a point. This runs on the workers."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from skytree.catalog.flags import Flag
from skytree.core.pixels import Window
from skytree.io.source import discard_unpacked
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.tile import Tile
from skytree.survey import cache
from skytree.survey.calibrate.solution import Standards, solve
from skytree.survey.calibrate.stars import MOST_STARS, Stars
from skytree.survey.cluster.devices import on_a_working_device
from skytree.survey.job import Job
from skytree.survey.objects.combine import to_common_scale
from skytree.survey.objects.link import Part
from skytree.survey.objects.table import Piece

Columns = dict[str, np.ndarray]

SPOILT = Flag.SATURATED | Flag.MASKED
CANDIDATES, LEAST_SNR = 300, 10.0  # for the ensemble, in one image
BAND_REGIONS = 4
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
    try:
        return [_visit(job, band, part, pieces, zeropoints) for band in job.tile.bands]
    finally:
        discard_unpacked(job.tile, job.run_scratch)


def _visit(
    job: Job,
    band: Tile,
    part: Part,
    pieces: Sequence[tuple[int, Piece]],
    zeropoints: Mapping[str, float],
) -> Visit:
    objects = _objects_on(band, pieces)
    places = hashlib.sha256(np.array([objects["ra"], objects["dec"]]).data).hexdigest()
    entry = light_cache(job.config.output.directory).entry(job.fingerprint, band.band, places)
    measure = partial(_measure, band=band, part=part, objects=objects)
    points = cache.load_or_make(entry, partial(on_a_working_device, measure, job))

    scale = to_common_scale(band.zeropoint, zeropoints[f"_{band.band}" if band.band else ""])
    points |= {name: scale * points[name] for name in ("flux", "fluxerr")}
    points |= {name: objects[name] for name in ("number", "object_id", "extent", "doubt")}
    points["source_id"] = _detections(part, objects["object_id"])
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
def _objects_on(band: Tile, pieces: Sequence[tuple[int, Piece]]) -> Columns:
    assert band.wcs
    height, width = band.shape
    near, parts = Window(-MARGIN, height + MARGIN, -MARGIN, width + MARGIN), []
    for first, piece in pieces:
        rows = piece.rows()
        (chosen,) = np.nonzero(near.holds(*band.wcs.to_pixels(rows["ra"], rows["dec"])))
        parts.append({name: v[chosen] for name, v in rows.items()} | {"number": first + chosen})
    objects = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    extent = np.nan_to_num(np.clip(1 - objects["flux_psf"] / objects["flux_total"], 0, 1))
    return objects | {
        "snr": objects["flux_psf"] / objects["fluxerr_psf"] / np.sqrt(objects["n_epochs"]),
        "extent": extent,
        "doubt": np.fmax(extent, objects["blendedness"]),
    }


def _measure(job: Job, band: Tile, part: Part, objects: Columns) -> Columns:
    """At the objects' mean places, to which the image's WCS is first fitted."""
    from skytree import science
    from skytree.science.targets import Targets
    from skytree.survey.tile import bands
    from skytree.survey.tile.revisit import band_image

    with band_image(job, band) as image:
        if band.band == job.tile.band and not job.is_summed:
            stars = Stars.among(read_rows(part.path), image.calibration.summary["fwhm"])
        else:
            stars = Stars.on(image, BAND_REGIONS)
    brightest = np.argsort(-objects["flux_psf"], stable=True)[: 2 * MOST_STARS]
    ra, dec = objects["ra"], objects["dec"]
    standards = Standards(ra[brightest], dec[brightest], np.full(len(brightest), np.nan))
    solution = solve(band, stars, standards, may_turn=False)
    wcs = solution.wcs if solution else band.wcs
    assert wcs
    x, y = wcs.to_pixels(ra, dec)
    unknown: Columns = defaultdict(lambda: np.full(len(x), np.nan))
    shapes = science.method_named(job.config.method).shapes_of(unknown)
    plain = replace(job.config, photometry=replace(job.config.photometry, apertures=()))
    targets = Targets(x, y, shapes, np.full(len(x), -1))
    found = unknown | bands.measure(replace(job, config=plain), band, image.calibration, targets)
    flags = np.nan_to_num(found["flags"]).astype(np.int32)
    return {
        "x": x,
        "y": y,
        "flux": found["flux_psf"],
        "fluxerr": found["fluxerr_psf"],
        "flags": flags,
    }


def _detections(part: Part, object_ids: np.ndarray) -> np.ndarray:
    """The `id` of each object's row in this tile, or 0."""
    rows = read_rows(part.path)
    links = part.members(rows)
    _, wanted, own = np.intersect1d(object_ids, links["object_id"], return_indices=True)
    ids = np.zeros(len(object_ids), np.int64)
    ids[wanted] = rows["id"][links["row"][own]]
    return ids
