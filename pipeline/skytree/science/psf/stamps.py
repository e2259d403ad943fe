"""The pixel work of measuring a PSF, on the exposure's device."""

from __future__ import annotations

from typing import Any

import numpy as np

from maxtree_gpu.kernels import (
    LANES,
    Kernels,
    empty_records,
    fill_records,
    records_to_host,
    to_records,
)
from skytree.core.exposure import Exposure
from skytree.science.psf.profile import FWHM_PER_SIGMA, PROFILE_REACH

KERNELS = Kernels(__file__)
RING_EDGES = np.append(np.arange(0, 3, 0.15), np.geomspace(3, PROFILE_REACH, 20)).astype(np.float32)
# The Gaussian that best fits a source, the sky under it, and how many sigmas of it are stacked.
CORE = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "height", "log_sigma", "e1", "e2", "sky", "reach")),
        ("exposure", "i8"),
    ]
)


def new_cores(x: np.ndarray, y: np.ndarray, fwhm: Any, exposure: int) -> np.ndarray:
    """First guesses, at these pixels of the exposure with this index."""
    cores = np.zeros(len(x), CORE)
    cores["x"], cores["y"], cores["exposure"] = x, y, exposure
    cores["log_sigma"] = np.log(fwhm / FWHM_PER_SIGMA)
    return cores


def fit_cores(exposure: Exposure, guesses: np.ndarray) -> np.ndarray:
    """The cores by adaptive moments, in the tile's pixels. One that fails has no height."""
    given, count = (exposure.image, exposure.weight, _as_gaussians(exposure, guesses)), len(guesses)
    fits = fill_records(exposure.backend, KERNELS.fit_gaussians, count, count, *given)
    cores, (xx, xy, yy) = guesses.copy(), (fits[name].astype(float) for name in ("xx", "xy", "yy"))
    size = np.sqrt(np.where(fits["height"] > 0, xx * yy - xy**2, 1))
    cores["x"], cores["y"], cores["height"] = fits["x"], fits["y"], fits["height"]
    cores["x"] += exposure.window.x0
    cores["y"] += exposure.window.y0
    cores["log_sigma"], cores["e1"], cores["e2"] = np.log(size) / 2, (xx - yy) / 2 / size, xy / size
    return cores


def sum_sectors(exposure: Exposure, cores: np.ndarray) -> np.ndarray:
    """(stars, octants, rings): a `Sector` of stamps.cpp."""
    backend, record, rings = exposure.backend, KERNELS.records["Sector"], len(RING_EDGES) - 1
    local = cores.copy()
    local["x"] -= exposure.window.x0
    local["y"] -= exposure.window.y0
    sectors = empty_records(backend, (len(cores) * LANES, rings), record)
    sectors.fill(0)
    given = (
        exposure.image,
        exposure.weight,
        _as_gaussians(exposure, local),
        backend.asarray(RING_EDGES),
    )
    backend.run(KERNELS.sum_octants, len(cores), *given, sectors)
    return records_to_host(backend, sectors, record).reshape(len(cores), LANES, rings)


def core_radius(core: np.void, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How far pixels are from a core's centre, in units of its own ellipse."""
    dx, dy, e1, e2 = x - core["x"], y - core["y"], core["e1"], core["e2"]
    mean = np.sqrt(1 + e1**2 + e2**2)
    squared = (mean - e1) * dx**2 - 2 * e2 * dx * dy + (mean + e1) * dy**2
    return np.sqrt(squared) / np.exp(core["log_sigma"])


def _as_gaussians(exposure: Exposure, cores: np.ndarray) -> Any:
    size, e1, e2 = np.exp(2 * cores["log_sigma"]), cores["e1"], cores["e2"]
    mean = np.sqrt(1 + e1**2 + e2**2)
    xx, xy, yy = size * [mean + e1, e2, mean - e1]
    rest = {name: cores[name] for name in ("x", "y", "sky", "reach")}
    return to_records(exposure.backend, KERNELS.records["Gaussian"], xx=xx, xy=xy, yy=yy, **rest)
