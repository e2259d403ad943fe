"""Columns of fluxes, positions and shapes for sources whose models are drawn on a frame."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skytree.catalog.flags import Flag
from skytree.core.exposure import BLANK, COSMIC, SATURATED
from skytree.science.calibration import Calibration
from skytree.science.fit.frame import Frame
from skytree.science.fit.measure.photometry import FITTED, SUMMED, sum_up, weigh
from skytree.science.fit.measure.stamps import segment
from skytree.science.fit.model import (
    E1,
    E2,
    EXTENDED,
    LOG_INDEX,
    LOG_RADIUS,
    PSF_XX,
    PSF_YY,
    X,
    Y,
    core_radii,
)
from skytree.science.fit.optics import optics_of
from skytree.science.fit.solver import new_problem

Columns = dict[str, np.ndarray]

BLENDED = 0.1
PIXEL_VARIANCE = 1 / 12
PROFILE_ERROR = 0.05  # of a galaxy's total flux: its unseen wings may not be those of its fit
LEFTOVER_SIGMAS = 2.5  # light that the model misses counts once it is this clearly there


def measure(
    frame: Frame,
    models: np.ndarray,
    states: np.ndarray,
    calibration: Calibration,
    apertures: Sequence[float],
    skies: np.ndarray | None = None,
) -> tuple[Columns, np.ndarray]:
    """The sources' columns, in the tile's units and pixels, and their segments, counted from 1.

    Sums are taken above `skies`, or else above the sky that is fitted with each source.
    """
    canvas, optics, count = frame.canvas, optics_of(calibration.psf), len(models)
    fitted, summed = np.zeros(count, FITTED), np.zeros(count, SUMMED)
    order = np.argsort(models[:, Y], stable=True)  # down the image, for the cache's sake
    weigh(canvas, models, states, order, optics, new_problem(), fitted)
    skies, radii = states["sky"].copy() if skies is None else skies, np.array(apertures, float)
    labels = segment(canvas, models, skies, order, optics)
    circles = np.zeros((count, len(radii), 2))
    sum_up(canvas, frame.defects, labels, models, skies, order, radii, optics, summed, circles)

    with np.errstate(invalid="ignore", divide="ignore"):
        growth = calibration.noise_growth(4 * np.pi * (core_radii(models) / 1.4) ** 2)
        columns = {
            "x": models[:, X] + frame.window.x0,
            "y": models[:, Y] + frame.window.y0,
            "xerr": fitted["xerr"] * growth,
            "yerr": fitted["yerr"] * growth,
            "snr": fitted["model"] / (fitted["model_error"] * growth),
            "spread": fitted["spread"] / fitted["psf"],
            "spread_error": fitted["spread_error"] / abs(fitted["psf"]),
            "flags": _flags(summed, _at_edge(frame, models, summed, calibration.shape)),
            **_shapes(models, summed),
        }
        fluxes = _fitted_fluxes(models, fitted, summed, growth, calibration)
        fluxes |= _summed_fluxes(models, summed, circles, radii, canvas.inverse_gain, calibration)
    for number, radius in enumerate(radii, start=1):
        columns[f"apcor{number}"] = 1 / _psf_share(models, radius, calibration)
    # A source with no good pixel under it has no flux, rather than that of its first guess.
    # A saturated star's is fitted to its wings, beyond the aperture.
    visible = (summed["auto_variance"] > 0) | (states["hole"] > 0)
    seen = np.where(visible, calibration.detector.unit, np.nan)
    for kind, (flux, error) in fluxes.items():
        columns[f"flux_{kind}"], columns[f"fluxerr_{kind}"] = flux * seen, error * seen
    return columns, labels


def _psf_share(models: np.ndarray, radius: np.ndarray, calibration: Calibration) -> np.ndarray:
    """The share of a star's light within a radius."""
    psf, variance = calibration.psf, (models[:, PSF_XX] + models[:, PSF_YY]) / 2
    return 1 - np.exp(-0.5 * (radius**2 / variance)[:, None] / psf.variances) @ psf.shares


def _fitted_fluxes(
    models: np.ndarray,
    fitted: np.ndarray,
    summed: np.ndarray,
    growth: np.ndarray,
    calibration: Calibration,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """`fixed` is for a shape and place known from elsewhere, and `total` for ones fitted here."""
    noise = summed["leftover_variance"] * calibration.noise_growth(summed["leftover_area"]) ** 2
    kept = np.clip(np.nan_to_num(1 - LEFTOVER_SIGMAS**2 * noise / summed["leftover"] ** 2), 0, 1)
    wings = PROFILE_ERROR * models[:, EXTENDED] * fitted["model"]
    error = np.sqrt((fitted["free_error"] * growth) ** 2 + kept * noise + wings**2)
    return {
        "total": (fitted["free"] + kept * summed["leftover"], error),
        "fixed": (fitted["model"], fitted["model_error"] * growth),
        "psf": (fitted["psf"], fitted["psf_error"]),
    }


def _summed_fluxes(
    models: np.ndarray,
    summed: np.ndarray,
    circles: np.ndarray,
    radii: np.ndarray,
    inverse_gain: float,
    calibration: Calibration,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    seen = np.where(summed["area"] > 0, 1, np.nan)  # a brighter neighbour may own every pixel
    sums = {
        "iso": (seen * summed["iso"], summed["iso_variance"], summed["area"]),
        "auto": (summed["auto"], summed["auto_variance"], np.pi * summed["kron_radius"] ** 2),
        "petro": (
            summed["petro"],
            summed["petro_variance"],
            4 * np.pi * summed["petro_radius"] ** 2,
        ),
    }
    for k, radius in enumerate(radii):
        sums[f"aper{k + 1}"] = circles[:, k, 0], circles[:, k, 1], np.pi * radius**2
    fluxes = {}
    for kind, (light, variance, area) in sums.items():
        variance = variance * calibration.noise_growth(area) ** 2
        share = _psf_share(models, summed["kron_radius"], calibration) if kind == "auto" else 1
        fluxes[kind] = (
            light / share,
            np.sqrt(variance + np.maximum(light, 0) * inverse_gain) / share,
        )
    return fluxes


def _shapes(models: np.ndarray, summed: np.ndarray) -> Columns:
    xx, xy, yy = summed["xx"], summed["xy"], summed["yy"]
    mean, stretch = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    galaxy = np.where(models[:, EXTENDED] > 0, 1, np.nan)
    return {
        "area": summed["area"].astype(np.int32),
        "a": np.sqrt(np.maximum(mean + stretch, PIXEL_VARIANCE)),
        "b": np.sqrt(np.maximum(mean - stretch, PIXEL_VARIANCE)),
        "theta": np.degrees(np.arctan2(2 * xy, xx - yy) / 2),
        **{name: summed[name] for name in ("fwhm", "r50", "r90", "kron_radius", "petro_radius")},
        "blendedness": summed["blendedness"],
        "sersic_radius": galaxy * np.exp(models[:, LOG_RADIUS]),
        "sersic_index": galaxy * np.exp(models[:, LOG_INDEX]),
        "sersic_e1": galaxy * models[:, E1],
        "sersic_e2": galaxy * models[:, E2],
    }


def _at_edge(
    frame: Frame, models: np.ndarray, summed: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    x, y = models[:, X] + frame.window.x0 + 0.5, models[:, Y] + frame.window.y0 + 0.5
    return np.minimum.reduce([x, y, shape[1] - x, shape[0] - y]) < summed["kron_radius"]


def _flags(summed: np.ndarray, at_edge: np.ndarray) -> np.ndarray:
    defects = summed["defects"].astype(int)
    conditions = {
        Flag.BLENDED: summed["blendedness"] > BLENDED,
        Flag.SATURATED: defects & SATURATED > 0,
        Flag.MASKED: defects & (BLANK | COSMIC) > 0,
        Flag.EDGE: at_edge,
    }
    bits = np.array([int(flag) * holds for flag, holds in conditions.items()], np.int32)
    return np.bitwise_or.reduce(bits)
