"""Tables of models, as records of model.h, and the catalog's columns that describe them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from maxtree_gpu.kernels import Kernels
from skytree.core.pixels import Window
from skytree.science.fit.mixtures import LOG_INDICES, LOG_SIZES
from skytree.science.psf.profile import Psf

MODEL = Kernels(Path(__file__).with_name("render.cpp")).records["Model"]
TYPICAL_INDEX = 1.4  # mirrors solver.h
STARLIKE = 0.6  # a model of this size is a star with the PSF a little off
SHAPE_COLUMNS = ("sersic_radius", "sersic_e1", "sersic_e2", "sersic_index")


def new_models(
    psf: Psf, window: Window, x: np.ndarray, y: np.ndarray, shapes: np.ndarray | None = None
) -> np.ndarray:
    """Without flux, at these pixels of a window. A shape is a row of `SHAPE_COLUMNS`, or of NaN."""
    models, shapes = (
        np.zeros(len(x), MODEL),
        np.full((len(x), 4), np.nan) if shapes is None else shapes,
    )
    models["x"], models["y"], models["extended"] = x, y, np.isfinite(shapes).all(axis=1)
    core = psf.covariance_at(x + window.x0, y + window.y0)
    models["psf_xx"], models["psf_xy"], models["psf_yy"] = core
    known = np.where(models["extended"][:, None], shapes, [1, 0, 0, TYPICAL_INDEX])
    radius, models["e1"], models["e2"], index = known.T
    models["log_size"] = np.log(np.maximum(radius / psf_sigmas(models), math.exp(LOG_SIZES[0])))
    models["log_index"] = np.clip(np.log(index), *LOG_INDICES[[0, -1]])
    return models


def shapes_of(sources: Mapping[str, np.ndarray]) -> np.ndarray:
    """Sérsic profiles, free of the PSF. Likely stars are points."""
    shapes = np.column_stack([sources[name] for name in SHAPE_COLUMNS]).astype(float)
    shapes[sources["p_star"] > 0.5] = np.nan
    return shapes


def shape_columns(models: np.ndarray) -> dict[str, np.ndarray]:
    values = mean_radii(models), models["e1"], models["e2"], np.exp(models["log_index"])
    return dict(zip(SHAPE_COLUMNS, np.where(models["extended"], values, np.nan), strict=True))


def psf_sigmas(models: np.ndarray) -> np.ndarray:
    return (models["psf_xx"].astype(float) * models["psf_yy"] - models["psf_xy"] ** 2) ** 0.25


def mean_radii(models: np.ndarray) -> np.ndarray:
    """At half the light, before the PSF blurs them; zero for points."""
    return models["extended"] * np.exp(models["log_size"].astype(float)) * psf_sigmas(models)


def is_starlike(models: np.ndarray) -> np.ndarray:
    return (models["extended"] == 0) | (models["log_size"] < math.log(STARLIKE))


def seen_ellipses(models: np.ndarray) -> np.ndarray:
    """(3, models): xx, xy and yy of the ellipse that holds about half of each one's light."""
    e1, e2 = models["e1"], models["e2"]
    mean = np.sqrt(1 + e1**2 + e2**2)
    psf = np.array([models["psf_xx"], models["psf_xy"], models["psf_yy"]])
    return mean_radii(models) ** 2 * np.array([mean + e1, e2, mean - e1]) + 2 * psf


def core_radii(models: np.ndarray) -> np.ndarray:
    """About the half-light radius along the major axis, as seen."""
    xx, xy, yy = seen_ellipses(models)
    return np.sqrt((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy))


def elliptical_radii(models: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Of these places, in units of the ellipses of `seen_ellipses`."""
    (xx, xy, yy), (dx, dy) = seen_ellipses(models), (places - places_of(models)).T
    return np.sqrt((yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2))


def places_of(models: np.ndarray) -> np.ndarray:
    return np.column_stack([models["x"], models["y"]]).astype(float)


def without_flux(models: np.ndarray) -> np.ndarray:
    dark = models.copy()
    dark["flux"] = 0
    return dark
