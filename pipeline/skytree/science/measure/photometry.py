"""The columns of sources, from sums over their pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from maxtree_gpu.backend import Array
from skytree.catalog.flags import Flag
from skytree.core.exposure import BLANK, COSMIC, SATURATED, Exposure
from skytree.core.sources import Sources
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.measure.apertures import sum_circles, sum_matched
from skytree.science.measure.growth import follow_growth
from skytree.science.measure.peaks import filter_peaks, find_centroids
from skytree.science.measure.stamps import Stamps, own_numbers
from skytree.science.objects.segments import sum_segments
from skytree.science.psf.profile import FWHM_PER_SIGMA
from skytree.science.shapes import axes

Flux = tuple[np.ndarray, np.ndarray]  # and its error

# A stamp's radius, in standard deviations of its segment's light; in that segment's radii; and its
# least, in PSF widths.
REACH_SIGMAS, REACH_RADII, LEAST_REACH = 7.0, 2.2, 3.5
MOST_REACH = 600.0  # pixels
ROUNDING = 0.3  # of the PSF's variance, added to the moments so that no sliver is too flat
LARGE = 60.0  # pixels: beyond this reach, the sky's map is a better guide than a ring on the wings
BLENDED = 0.1
OFF_EDGE = 2.0  # pixels: how far beyond the last one a centre may lie, as for a fit
BEYOND_KRON, PROFILE_ERROR = 0.07, 0.08  # a galaxy's light beyond its Kron ellipse, and its scatter
BLEND_ERROR = 0.5  # times the root of the blendedness: no mask hides a neighbour's wings
# A Gaussian window weighs a source's own photons less than a plain sum does.
CENTROID_PHOTONS, MATCHED_PHOTONS = 0.2, 0.7
KRON_NOISE = 1.35  # the ellipse follows the noise, and so adds to it
OUTER_SIGMAS, SKY_ERROR = 2.5, 0.02  # light beyond it counts once it is this clear of such a sky


def measure(
    exposure: Exposure,
    labels: Array,
    sources: Sources,
    calibration: Calibration,
    apertures: Sequence[float],
) -> Columns:
    """Every measured column, in the tile's units and pixels, and what `photometer` will need."""
    segments = sum_segments(exposure, labels, sources)
    stamps = _stamps(exposure, labels, sources, segments, calibration)
    columns, stamps, centroids = _sum_around_centroids(
        stamps, sources.fwhm, sources.on_host, calibration, apertures
    )

    columns |= segment_columns(
        segments, sources.sky - stamps.sky, columns["sky_variance"], exposure, calibration
    )
    unit = calibration.detector.unit
    window = np.maximum(sources.fwhm / calibration.psf.fwhm, 1) ** 2
    photons = (
        np.maximum(columns["flux_psf"] / unit, 0) * exposure.inverse_gain / calibration.psf.fwhm**2
    )
    error = np.sqrt(
        centroids["variance"] * (columns["variance"] + CENTROID_PHOTONS * photons / window)
    )
    error *= calibration.noise_growth(window * calibration.scales[0].area)
    columns |= {"xerr": error, "yerr": error}
    if calibration.widest_fwhm:
        matched = matched_flux(stamps, calibration)[0] * unit
        columns["aperture_factor"] = np.clip(
            np.nan_to_num(columns["flux_total"] / matched, nan=1), 1, 10
        )
    shape = {"reach": stamps.reach, "scale": sources.scale, "e1": stamps.e1, "e2": stamps.e2}
    return columns | shape


def measure_some(
    exposure: Exposure,
    labels: Array,
    sources: Sources,
    segments: Columns,
    calibration: Calibration,
    chosen: np.ndarray,
) -> Columns:
    """The fluxes and spreads that `measure` would give some of the sources."""
    stamps = _stamps(exposure, labels, sources, segments, calibration).only(chosen)
    given = sources.fwhm[chosen], sources.on_host[chosen], calibration, ()
    return _sum_around_centroids(stamps, *given)[0]


def segment_columns(
    segments: Columns,
    lift: np.ndarray | float,
    sky_variance: np.ndarray,
    exposure: Exposure,
    calibration: Calibration,
) -> Columns:
    """lift: how far the level that each segment was summed above is over its true sky."""
    area = segments["area"]
    light = np.where(area > 0, segments["flux"] + area * lift, np.nan)
    iso = _flux(light, segments["variance"] + sky_variance * area**2, area, exposure, calibration)
    shape = axes(segments["xx"], segments["xy"], segments["yy"])
    return (
        in_units({"iso": iso}, calibration.detector.unit) | shape | {"area": area.astype(np.int32)}
    )


def sum_stamps(
    stamps: Stamps, most_sky: np.ndarray, calibration: Calibration, apertures: Sequence[float]
) -> tuple[Columns, Stamps]:
    """The columns that need no segment of the source's own; and the stamps with their local sky."""
    growth = follow_growth(stamps, -np.inf, most_sky)
    stamps = replace(stamps, sky=growth["sky"])
    peaks = filter_peaks(stamps, growth["sky_variance"])
    columns, fluxes = sum_apertures(stamps, growth, calibration, apertures)
    fluxes["psf"] = peaks.flux, peaks.error * point_noise_growth(calibration)
    saturated = peaks.centre & SATURATED > 0
    total = _total(
        fluxes["auto"], growth, np.clip(np.nan_to_num(peaks.spread, nan=1), 0, 1), calibration
    )
    fluxes["total"] = tuple(np.where(saturated, fluxes["psf"], total))
    blendedness = np.maximum(peaks.blendedness, growth["blendedness"])
    columns |= {
        "spread": peaks.spread,
        "spread_error": peaks.spread_error,
        "blendedness": blendedness,
        "saturated_core": saturated,
        "flags": flags_of(blendedness, peaks.defects, columns, calibration),
    }
    # A source with no usable pixel in its core has no flux, rather than one of zero.
    unit = np.where(np.isnan(peaks.flux), np.nan, calibration.detector.unit)
    return columns | in_units(fluxes, unit), stamps


def sum_apertures(
    stamps: Stamps, growth: Columns, calibration: Calibration, apertures: Sequence[float]
) -> tuple[Columns, dict[str, Flux]]:
    """The places and radii; and the fluxes in ellipses and circles, in units of the noise."""
    psf, (x, y) = calibration.psf, stamps.in_tile

    def summed(light: np.ndarray, variance: np.ndarray, radius: np.ndarray | float) -> Flux:
        area, light = np.pi * np.square(radius), light + stamps.tabled_light(radius)
        return _flux(
            light, variance + growth["sky_variance"] * area**2, area, stamps.exposure, calibration
        )

    share = psf.share_within(growth["kron_radius"], x, y)
    kron, kron_error = summed(
        growth["kron"], growth["variance"] * growth["kron_area"], growth["kron_radius"]
    )
    fluxes = {
        "auto": (kron / share, kron_error / share),
        "petro": summed(
            growth["petro"], growth["variance"] * growth["petro_area"], 2 * growth["petro_radius"]
        ),
    }
    kept = ("r50", "r90", "kron_radius", "petro_radius", "variance", "sky_variance")
    columns = {"x": x, "y": y} | {name: growth[name] for name in kept}
    for number, radius in enumerate(apertures, start=1):
        circles = sum_circles(stamps, radius)
        fluxes[f"aper{number}"] = summed(circles["light"], circles["variance"], radius)
        columns[f"apcor{number}"] = 1 / psf.share_within(radius, x, y)
    return columns, fluxes


def in_units(fluxes: Mapping[str, Flux], unit: np.ndarray | float) -> Columns:
    return {
        f"{prefix}_{kind}": values * unit
        for kind, flux in fluxes.items()
        for prefix, values in zip(("flux", "fluxerr"), flux, strict=True)
    }


def point_noise_growth(calibration: Calibration) -> np.ndarray:
    """Over the area whose noise a PSF flux has."""
    return calibration.noise_growth(np.array(2.5 * calibration.psf.fwhm**2))


def matched_flux(stamps: Stamps, calibration: Calibration) -> Flux:
    """Through a Gaussian aperture of the source's own size, or else wider than any band's PSF."""
    least = np.sqrt(2) * max(calibration.widest_fwhm, calibration.psf.fwhm) / FWHM_PER_SIGMA
    sigma = np.maximum(stamps.reach / REACH_SIGMAS, least)
    sums = sum_matched(stamps, sigma)
    light = sums["light"].astype(float)
    noise = sums["variance"] * calibration.noise_growth(4 * np.pi * sigma**2) ** 2
    return light, np.sqrt(
        noise + MATCHED_PHOTONS * np.maximum(light, 0) * stamps.exposure.inverse_gain
    )


def _sum_around_centroids(
    stamps: Stamps,
    fwhm: np.ndarray,
    on_host: np.ndarray,
    calibration: Calibration,
    apertures: Sequence[float],
) -> tuple[Columns, Stamps, np.ndarray]:
    centroids = find_centroids(stamps, np.maximum(fwhm, calibration.psf.fwhm))
    height, width = stamps.exposure.window.shape
    x, y = (
        centroids[name].astype(float).clip(-OFF_EDGE, side - 1 + OFF_EDGE)
        for name, side in (("x", width), ("y", height))
    )
    stamps = replace(stamps, x=x, y=y)
    most_sky = np.where((stamps.reach > LARGE) & ~on_host, 0, np.inf)
    return *sum_stamps(stamps, most_sky, calibration, apertures), centroids


def _stamps(
    exposure: Exposure, labels: Array, sources: Sources, segments: Columns, calibration: Calibration
) -> Stamps:
    fwhm, (first, last) = calibration.psf.fwhm, own_numbers(np.arange(len(sources)), sources.whole)
    xx, xy, yy = (np.nan_to_num(segments[name]) for name in ("xx", "xy", "yy"))
    xx, yy = (moment + ROUNDING * (fwhm / FWHM_PER_SIGMA) ** 2 for moment in (xx, yy))
    size = np.sqrt(xx * yy - xy**2)
    reach = np.maximum(
        REACH_SIGMAS * np.sqrt(size), REACH_RADII * np.sqrt(segments["area"] / np.pi)
    )
    return Stamps(
        exposure,
        labels,
        calibration.psf,
        sources.x,
        sources.y,
        e1=(xx - yy) / 2 / size,
        e2=xy / size,
        reach=np.clip(reach, LEAST_REACH * fwhm, MOST_REACH),
        sky=sources.sky,
        first=first,
        last=last,
        scale=sources.scale,
    )


def _flux(
    light: np.ndarray,
    variance: np.ndarray,
    area: np.ndarray,
    exposure: Exposure,
    calibration: Calibration,
) -> Flux:
    """With an error that holds its photons, and the noise's correlation over so many pixels."""
    photons = np.maximum(light, 0, dtype=float) * exposure.inverse_gain
    return light.astype(float), np.sqrt(variance * calibration.noise_growth(area) ** 2 + photons)


def _total(auto: Flux, growth: Columns, extent: np.ndarray, calibration: Calibration) -> Flux:
    """The Kron flux with a galaxy's usual wings, or with its own where they are clearly more."""
    flux, error = auto
    wings, area = BEYOND_KRON * extent * flux, growth["outer_area"] - growth["kron_area"]
    excess = growth["outer"] - flux - wings
    noise = growth["variance"] * (
        area * calibration.noise_growth(area) ** 2 + (SKY_ERROR * area) ** 2
    )
    kept = extent * np.where(excess > 0, np.clip(1 - OUTER_SIGMAS**2 * noise / excess**2, 0, 1), 0)
    flux = flux + wings + kept * excess
    doubt = (PROFILE_ERROR * extent) ** 2 + BLEND_ERROR**2 * growth["blendedness"]
    return flux, np.sqrt((KRON_NOISE * error) ** 2 + kept * noise + doubt * flux**2)


def flags_of(
    blendedness: np.ndarray, defects: np.ndarray, columns: Columns, calibration: Calibration
) -> np.ndarray:
    """defects: the mask's bits in each source's core."""
    (height, width), x, y = calibration.shape, columns["x"] + 0.5, columns["y"] + 0.5
    conditions = {
        Flag.BLENDED: blendedness > BLENDED,
        Flag.SATURATED: defects & SATURATED > 0,
        Flag.MASKED: defects & (BLANK | COSMIC) > 0,
        Flag.EDGE: np.minimum.reduce([x, y, width - x, height - y]) < columns["kron_radius"],
    }
    return np.bitwise_or.reduce([np.int32(flag) * holds for flag, holds in conditions.items()])
