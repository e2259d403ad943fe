"""A first model for each source of a forest, and the bounds that its branches set on the fit."""

from __future__ import annotations

import numpy as np

from skytree.core.exposure import SATURATED
from skytree.science.fit.models import TYPICAL_INDEX, new_models, psf_sigmas
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.objects.forest import NONE, Forest
from skytree.science.psf.profile import FWHM_PER_SIGMA

WINGS = 1.15  # a source's flux over that of the Gaussian that fits its core
MOST_WIDTH = 2.0  # of a first model, in widths of the filter that shows it best
RESOLVED = 1.7  # a source starts as a galaxy if its area is this many times a star's
MOST_RADIUS = 170.0  # pixels: a third of the farthest that a fit reaches
CLEAR_SNR = 15.0  # below it a branch is too noisy to bound a size
LIT = 0.7  # sigmas of smooth light under a faint source that make it a guest
FREE_GROWTH = 3.0  # how many times larger than its branches a source that is no guest may grow
SATURATED_REACH = 2.5  # of a saturated star's fit, in radii of its branch at half the peak


def seed(
    forest: Forest, scene: Scene, is_crowded: np.ndarray, on_host: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Models as large and as bright as their highest branches say, and what their fits are told."""
    exposure, psf = scene.exposure, scene.psf
    branches, scale = forest.branches, forest.height.argmax(axis=0)
    best, (x, y) = forest.at(scale), _summits(forest).T
    is_saturated = exposure.mask_at(x, y) & SATURATED > 0
    point_only = is_saturated | is_crowded

    # These three are squares of widths at half the peak.
    star, filter_ = psf.fwhm**2, forest.widths[scale] ** 2
    own = np.nan_to_num(4 / np.pi * branches.half_area[best], nan=2 * filter_) - filter_
    own = np.minimum(own, MOST_WIDTH**2 * filter_)
    excess = np.where((own > RESOLVED * star) & ~point_only, own - star, np.nan)
    shapes = np.column_stack([0.6 * np.sqrt(excess), 0 * x, 0 * x, np.full(len(x), TYPICAL_INDEX)])
    models = new_models(psf, exposure.window, x, y, shapes)
    area = 2 * np.pi * (star + np.nan_to_num(excess) + filter_) / FWHM_PER_SIGMA**2
    models["flux"] = WINGS * area * forest.snr / np.maximum(forest.gains[scale, best], 1e-3)

    core = np.sqrt(np.nan_to_num(branches.half_area[forest.finest]) / np.pi)
    largest = np.log(_largest_radii(forest, on_host) / psf_sigmas(models))
    return models, new_fits(
        models,
        point_only=point_only,
        least_radius=is_saturated * SATURATED_REACH * core,
        peak_width=np.maximum(forest.widths[branches.scale[forest.central]], psf.fwhm),
        most_log_size=np.maximum(largest, models["log_size"]),
    )


def _summits(forest: Forest) -> np.ndarray:
    """Each source's peak, to a fraction of a pixel by a parabola along each axis."""
    branches, central = forest.branches, forest.central
    places, steps = branches.places[central], np.array([[-1, 0], [0, -1], [1, 0], [0, 1]])
    for k, tree in enumerate(forest.trees):
        here = branches.scale[central] == k
        around = (places[here, None] + tree.scale.binning * steps).reshape(-1, 2)
        before, after = tree.probe(*around.T)["significance"].reshape(-1, 2, 2).swapaxes(0, 1)
        curvature = np.maximum(2 * branches.peak[central[here], None] - before - after, 1e-6)
        places[here] += tree.scale.binning * np.clip((after - before) / 2 / curvature, -0.5, 0.5)
    return places


def _largest_radii(forest: Forest, on_host: np.ndarray | bool) -> np.ndarray:
    """A guest is no larger than its own branches, or it would grow to take what its host leaves."""
    branches, scales = forest.branches, np.arange(len(forest.trees))[:, None]
    is_own = (forest.own != NONE) & (scales <= branches.scale[forest.coarsest])
    extent = np.sqrt((branches.area[forest.own] * is_own).max(axis=0) / np.pi)
    smooth = branches.probes["median"][-1, forest.finest]
    is_guest = (forest.holders != NONE).any(axis=0) & (
        (forest.snr > CLEAR_SNR) | (abs(smooth) > LIT)
    )
    is_guest |= on_host
    bound = np.hypot(extent, forest.widths[forest.height.argmax(axis=0)])
    return np.minimum(bound * np.where(is_guest, 1, FREE_GROWTH), MOST_RADIUS)
