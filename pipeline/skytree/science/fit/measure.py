"""The columns of fitted sources, each measured with its neighbours' models subtracted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxtree_gpu.backend import Array
from skytree.catalog.flags import Flag
from skytree.core.exposure import SATURATED
from skytree.core.sources import Sources
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.fit.fluxes import describe
from skytree.science.fit.models import mean_radii, seen_ellipses, shape_columns
from skytree.science.fit.roughness import misfit, noise_chi2
from skytree.science.fit.scene import Scene
from skytree.science.measure import photometry
from skytree.science.measure.growth import follow_growth
from skytree.science.measure.photometry import Flux
from skytree.science.measure.stamps import Stamps
from skytree.science.objects.segments import sum_segments
from skytree.science.shapes import ellipticities

REACH_RADII = 4.6  # of a stamp, in half-light radii
PROFILE_ERROR = 0.05  # of a galaxy's total flux: its unseen wings may not be those of its fit
MISSED_SIGMAS = 2.5  # light that the model misses counts once it is this clearly there
# A galaxy's total is half its curve of growth's at this excess of `chi2`, or at this roughness. At
# the third, a fit has half failed: it says nothing of a source's PSF flux and spread either.
MISFIT, ROUGH, FAILED = 0.1, 0.03, 0.25
# A sum is half set aside at this blendedness and this log of its ratio to the model.
GUEST, APART = 0.1, 0.25
OVER_KRON = 0.95, 1.55  # the least and the most that a total may be
DIFFUSE_WIDTHS, DIFFUSE_SNR = 2.0, 8.0  # a diffuse source's least radius, and its most as a point
UNSETTLED = 9.0  # the chi-squared that a fit which has not converged still stands to gain


def measure_models(
    scene: Scene, fitted: Columns, calibration: Calibration, apertures: Sequence[float]
) -> Columns:
    """In the tile's units and pixels. `flux_fixed` is for a shape and place that are known."""
    models, stamps = scene.models, _stamps(scene, fitted["sky"])
    growth = follow_growth(stamps, stamps.sky, stamps.sky) | {
        "sky_variance": fitted["sky_variance"]
    }
    columns, fluxes = photometry.sum_apertures(stamps, growth, calibration, apertures)

    noise = calibration.noise_growth(2 * np.pi * ellipticities(*seen_ellipses(models))[0] ** 2)
    blending, point_noise = scene.fits["blending"], photometry.point_noise_growth(calibration)
    free = fitted["free"], fitted["free_error"] * noise * blending
    fluxes["total"] = _with_missed_light(free, growth, models["extended"], calibration)
    fluxes["fixed"] = fitted["fixed"], fitted["fixed_error"] * noise * blending
    fluxes["psf"] = fitted["psf"], fitted["psf_error"] * point_noise * blending
    is_saturated = scene.exposure.mask_at(stamps.x, stamps.y) & SATURATED > 0
    # A source with no usable pixel under it has no flux, rather than that of its first guess.
    is_seen = np.isfinite(growth["variance"]) | is_saturated
    columns |= photometry.in_units(fluxes, np.where(is_seen, calibration.detector.unit, np.nan))
    defects = fitted["defects"].astype(int)
    return (
        columns
        | shape_columns(models)
        | {
            **{name: fitted[name] for name in ("chi2", "sharpness", "blendedness")},
            "xerr": fitted["xerr"] * noise,
            "yerr": fitted["yerr"] * noise,
            "snr": fitted["fixed"] / (fitted["fixed_error"] * noise),
            "spread": fitted["probe"] / fitted["psf"],
            "spread_error": fitted["probe_error"] / abs(fitted["psf"]),
            "fwhm": 2 * fitted["half_width"],
            "flags": photometry.flags_of(fitted["blendedness"], defects, columns, calibration),
            "saturated_core": is_saturated,
        }
    )


def measure(
    scene: Scene,
    labels: Array,
    sources: Sources,
    calibration: Calibration,
    apertures: Sequence[float],
) -> Columns:
    """Every measured column of sources that were found on this exposure."""
    exposure, fitted = scene.exposure, describe(scene, np.arange(len(scene)))
    columns = measure_models(scene, fitted, calibration, apertures)
    on_lumps = scene.fits["lumps"] > 0
    sources = replace(
        sources, sky=np.where(on_lumps, sources.sky, fitted["sky"] + fitted["others"])
    )
    segments = sum_segments(exposure, labels, sources)
    columns |= photometry.segment_columns(
        segments, 0, columns["sky_variance"], exposure, calibration
    )

    # Where no Sérsic profile describes the pixels, its wings are a worse guess than a plain sum.
    excess, has_segment = misfit(fitted, noise_chi2(fitted)), segments["area"] > 0
    roughness = np.sqrt(excess / fitted["signal"])
    failed = _step(roughness / FAILED) * has_segment * (not scene.psf.mostly_stars)
    is_galaxy = scene.models["extended"] * has_segment
    rough = np.maximum(_step(excess / MISFIT) * _step(roughness / ROUGH) * is_galaxy, failed)
    failed, rough = (np.maximum(share, on_lumps * has_segment) for share in (failed, rough))
    chosen = rough > 0.01
    summed = photometry.measure_some(exposure, labels, sources, segments, calibration, chosen)
    trust = _trust_in_sums(summed["flux_total"], columns, chosen)
    for share in (failed, rough):
        share[chosen] *= np.maximum(trust, on_lumps[chosen])
    _blend(columns, summed, chosen, rough, "flux_total", "fluxerr_total")
    _hold_to_kron(columns, (scene.models["extended"] > 0) & ~on_lumps)
    _blend(columns, summed, chosen, failed, "flux_psf", "fluxerr_psf")
    _blend(columns, summed, chosen, failed, "spread", "spread_error")
    for name in ("x", "y", "blendedness"):
        columns[name][chosen] += failed[chosen] * np.nan_to_num(
            summed[name] - columns[name][chosen]
        )

    is_faint = columns["flux_psf"] < DIFFUSE_SNR * columns["fluxerr_psf"]
    is_diffuse = is_faint & (mean_radii(scene.models) > DIFFUSE_WIDTHS * scene.psf.fwhm)
    columns["flags"] |= np.int32(Flag.DIFFUSE) * is_diffuse
    columns["flags"] |= np.int32(Flag.UNCONVERGED) * (
        (scene.unrest > UNSETTLED) & sources.is_object
    )
    return columns | {"point_only": scene.fits["point_only"] > 0}


def _trust_in_sums(sums: np.ndarray, columns: Columns, chosen: np.ndarray) -> np.ndarray:
    """A guest's sum that is far from its model has gained or lost its host's light."""
    model = columns["flux_total"][chosen]
    apart = np.nan_to_num(abs(np.log(sums / model)), nan=np.inf, posinf=np.inf)
    is_guest = _step(columns["blendedness"][chosen] / GUEST)
    return np.maximum(1 - is_guest * _step(apart / APART), ~(model > 0))


def _hold_to_kron(columns: Columns, chosen: np.ndarray) -> None:
    """A Kron ellipse holds most of any galaxy, so a total far from its flux is not the galaxy's."""
    total, kron = columns["flux_total"], columns["flux_auto"]
    held = np.where(chosen & (kron > 0), np.clip(total, *np.outer(OVER_KRON, kron)), total)
    columns["fluxerr_total"] = np.hypot(columns["fluxerr_total"], (total - held) / 2)
    columns["flux_total"] = held


def _stamps(scene: Scene, sky: np.ndarray) -> Stamps:
    """On the residual, where there is nothing to mask."""
    exposure, models, nothing = scene.exposure, scene.models, np.zeros(len(scene), int)
    radius, e1, e2 = ellipticities(*seen_ellipses(models))
    least = photometry.LEAST_REACH * scene.psf.fwhm
    return Stamps(
        replace(exposure, image=scene.canvas.residual(exposure, 0)[0]),
        scene.backend.xp.empty((0, 0), np.int32),
        scene.psf,
        models["x"].astype(float),
        models["y"].astype(float),
        e1=e1,
        e2=e2,
        reach=np.clip(REACH_RADII * radius, least, photometry.MOST_REACH),
        sky=sky,
        first=nothing,
        last=nothing,
        scale=nothing,
        models=models,
        blurs=scene.canvas.table,
    )


def _with_missed_light(
    model: Flux, growth: Columns, extended: np.ndarray, calibration: Calibration
) -> Flux:
    """The model's flux, with what its curve of growth has more or less, once that is clear."""
    (flux, error), area = model, growth["outer_area"]
    missed = np.nan_to_num(growth["outer"] - growth["outer_model"])
    noise = np.nan_to_num(growth["variance"] * area * calibration.noise_growth(area) ** 2)
    kept = np.clip(np.nan_to_num(1 - MISSED_SIGMAS**2 * noise / missed**2), 0, 1)
    wings = PROFILE_ERROR * extended * flux
    return flux + kept * missed, np.sqrt(error**2 + kept * noise + wings**2)


def _step(x: np.ndarray) -> np.ndarray:
    """Smoothly from 0 at zero to 1 at two."""
    t = np.clip(np.nan_to_num(x / 2), 0, 1)
    return t * t * (3 - 2 * t)


def _blend(
    columns: Columns, other: Columns, chosen: np.ndarray, share: np.ndarray, name: str, error: str
) -> None:
    """Pass from one measurement to the other. Between them, their difference is a doubt too."""
    share = share[chosen] * np.isfinite(other[name] + other[error])
    change, widening = (np.nan_to_num(other[k] - columns[k][chosen]) for k in (name, error))
    columns[name][chosen] += share * change
    doubt = np.sqrt(share * (1 - share)) * change
    columns[error][chosen] = np.hypot(columns[error][chosen] + share * widening, doubt)
