"""Photometry at given positions, with the apertures and masks of the detection image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.core.sources import by_family
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.image.exposure import expose
from skytree.science.measure.photometry import LARGE, LEAST_REACH, matched_flux, sum_stamps
from skytree.science.measure.stamps import Stamps
from skytree.science.objects.segments import label_of
from skytree.science.targets import Targets

POINT_SCALE = 1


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
    first = places + 1
    last = first + np.maximum(np.bincount(whole, minlength=count) - 1, 0)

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
    extended = np.isfinite(factor) & np.isfinite(columns["flux_psf"])
    matched = matched_flux(stamps.only(extended), calibration)
    for prefix, values in zip(("flux", "fluxerr"), matched, strict=True):
        columns[f"{prefix}_total"] = columns[f"{prefix}_psf"].copy()
        columns[f"{prefix}_total"][extended] = values * factor[extended] * calibration.detector.unit
    columns["flags"][guests] |= Flag.BLENDED
    return columns
