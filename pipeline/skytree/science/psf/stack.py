"""Robust stacks of what the PSF leaves of some stars, made on their exposures' device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maxtree_gpu.kernels import LANES, Kernels, as_words
from skytree.science.fit.scene import Scene
from skytree.science.psf.profile import position_terms

KERNELS = Kernels(__file__)
MARGIN = 2  # pixels of a stamp beyond its table, so that every sample has pixels on both sides
PEERS = 3  # no star weighs more than the one of this rank, so that none decides alone
DENSE = 60  # stars; this many cover a pixel's phases, so each sample can take just the nearest


class Equations(NamedTuple):
    """Normal equations for each sample: (side, side, terms, terms) and (side, side, terms)."""

    matrix: np.ndarray
    right_side: np.ndarray


def stack(
    scenes: Sequence[Scene],
    rows: range,
    reach: int,
    oversampling: int = 1,
    terms: int = 1,
    peers: int = PEERS,
) -> Equations:
    """Of the stars with these `Scene.rows`, against the first `terms` position terms."""
    backend, side = scenes[0].backend, 2 * (reach + MARGIN) + 1
    tables = [_stars(scene, np.isin(scene.rows, rows)) for scene in scenes]
    most_flux = np.sort(np.concatenate(tables)["flux"])[-peers:][0]
    count, start = sum(map(len, tables)), 0
    values, weights = backend.xp.empty((2, count * side, side + LANES), np.float32)
    for scene, stars in zip(scenes, tables, strict=True):
        stars["trusted_flux"] = np.minimum(stars["flux"], most_flux)
        exposure, part = scene.exposure, slice(start, start := start + len(stars) * side)
        pixels = exposure.image, exposure.weight, scene.canvas.pixels, exposure.inverse_gain
        if len(stars):
            cut = *pixels, as_words(backend, stars), reach, side, values[part], weights[part]
            backend.run(KERNELS.cut_stamps, len(stars), *cut)

    samples, columns = 2 * reach * oversampling + 1, 2 * reach + 1
    lines, kinds = samples * oversampling, terms * (terms + 3) // 2
    sums = backend.xp.empty((kinds * lines, columns), np.float32)
    width = 0.6 if count >= DENSE and oversampling > 1 else 1.0
    given = values, weights, as_words(backend, np.concatenate(tables)), oversampling, reach, width
    backend.run(KERNELS.stack_stamps, lines * -(-columns // LANES), *given, terms, sums)

    by_phase = backend.to_host(sums).reshape(kinds, samples, oversampling, columns)
    planes = by_phase.transpose(1, 3, 2, 0).reshape(samples, -1, kinds)[:, :samples].astype(float)
    j, k = np.indices((terms, terms))
    starts = np.maximum(j, k) * (np.maximum(j, k) + 3) // 2
    return Equations(planes[..., starts + np.minimum(j, k)], planes[..., starts[0] + k[0] + 1])


def _stars(scene: Scene, chosen: np.ndarray) -> np.ndarray:
    models, window = scene.models[chosen], scene.exposure.window
    stars = np.zeros(len(models), KERNELS.records["Star"])
    for name in ("x", "y", "flux"):
        stars[name] = models[name]
    stars["sky"] = scene.fits["sky"][chosen]
    terms = position_terms(models["x"] + window.x0, models["y"] + window.y0, scene.psf.tile_shape)
    for k, term in enumerate(terms.T):
        stars[f"term{k}"] = term
    return stars
