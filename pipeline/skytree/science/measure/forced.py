"""Photometry at given positions, with the apertures and masks of the detection image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.core.sources import by_family
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.image.exposure import expose
from skytree.science.measure.peaks import filter_peaks
from skytree.science.measure.photometry import (
    LARGE,
    LEAST_REACH,
    matched_flux,
    point_noise_growth,
    sum_stamps,
)
from skytree.science.measure.stamps import Stamps, own_numbers
from skytree.science.objects.segments import label_of
from skytree.science.psf.profile import FWHM_PER_SIGMA
from skytree.science.targets import Targets

POINT_SCALE = 1
MIRROR_REACH = 2.0  # in a stamp's radii: nearer to a host's centre, a ring is no guide to the sky
ASYMMETRY = 0.1  # of a host's light


def shapes_of(sources: Columns) -> np.ndarray:
    """A likely star has no `aperture_factor`, since its total is its PSF flux."""
    factor = np.where(sources["p_star"] > 0.5, np.nan, sources.get("aperture_factor", np.nan))
    return np.column_stack([*(sources[name] for name in ("reach", "e1", "e2", "scale")), factor])


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    targets: Targets,
    apertures: Sequence[float],
    backend: Backend,
) -> Columns:
    """`flux_total` is a point's PSF flux; else the PSF-matched flux times `aperture_factor`."""
    count, psf, segments = len(targets), calibration.psf, targets.segments(window)
    whole = np.where(targets.parents < 0, np.arange(count), targets.parents)
    places, x, y = by_family(whole)[1], targets.x - window.x0, targets.y - window.y0
    first, last = own_numbers(places, whole)

    # A position that is no source of the catalog takes the segment under it for its own.
    reach, e1, e2, scale, factor = targets.shapes.T
    height, width = window.shape
    host = segments.owner[
        np.round(y).astype(int).clip(0, height - 1), np.round(x).astype(int).clip(0, width - 1)
    ]
    (guests,) = np.nonzero(np.isnan(reach) & (host >= 0))
    first[guests], last[guests] = first[whole[host[guests]]], last[whole[host[guests]]]

    labels = label_of(
        np.append(places, [count, -1]).astype(np.int32)[segments.owner], segments.scale
    )
    stamps = Stamps(
        expose(pixels, window, calibration.detector, backend),
        backend.asarray(labels.astype(np.int32)),
        psf,
        x,
        y,
        e1=np.nan_to_num(e1),
        e2=np.nan_to_num(e2),
        reach=np.where(np.isnan(reach), LEAST_REACH * psf.fwhm, reach),
        sky=np.zeros(count),
        first=first,
        last=last,
        scale=np.nan_to_num(scale, nan=POINT_SCALE),
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        columns, stamps = sum_stamps(
            stamps, np.where(stamps.reach > LARGE, 0, np.inf), calibration, apertures
        )
        is_near = np.hypot(x - x[host], y - y[host])[guests] < MIRROR_REACH * stamps.reach[guests]
        near = guests[is_near]
        mirrored = _less_host(stamps.only(near), x[host[near]], y[host[near]], calibration)
    known = np.isfinite(mirrored["flux_psf"])
    for name, values in mirrored.items():
        columns[name][near[known]] = values[known]
    extended = np.isfinite(factor) & np.isfinite(columns["flux_psf"])
    matched = matched_flux(stamps.only(extended), calibration)
    for prefix, values in zip(("flux", "fluxerr"), matched, strict=True):
        columns[f"{prefix}_total"] = columns[f"{prefix}_psf"].copy()
        columns[f"{prefix}_total"][extended] = values * factor[extended] * calibration.detector.unit
    columns["flags"][guests] |= Flag.BLENDED
    return columns


def _less_host(guests: Stamps, x: np.ndarray, y: np.ndarray, calibration: Calibration) -> Columns:
    """Points' PSF fluxes, less those at the points opposite them across their hosts' centres."""
    nothing = np.zeros(len(guests))
    guests = replace(guests, sky=nothing)
    opposite = replace(guests, x=2 * x - guests.x, y=2 * y - guests.y)
    here, there = filter_peaks(guests, nothing), filter_peaks(opposite, nothing)
    # The opposite point sees some of the guest's own light too.
    apart = np.hypot(guests.x - x, guests.y - y) / calibration.psf.fwhm * FWHM_PER_SIGMA
    factor = calibration.detector.unit / -np.expm1(-(apart**2))
    noise = np.hypot(here.error, there.error) * point_noise_growth(calibration)
    return {
        "flux_psf": factor * (here.flux - there.flux),
        "fluxerr_psf": factor * np.hypot(noise, ASYMMETRY * there.flux),
        "blendedness": np.where(here.flux > 0, np.clip(there.flux / here.flux, 0, 1), np.nan),
    }
