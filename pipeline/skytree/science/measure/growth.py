"""Curves of growth: the local sky, Kron and Petrosian fluxes, and radii."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.kernels import Kernels, empty_records, fill_records, points
from skytree.science.measure.stamps import Stamps

KERNELS = Kernels(__file__)
RINGS = 24
STRIP_PIXELS = 4096
LEAST_KRON_RADIUS = 1.3  # in PSF widths


def follow_growth(
    stamps: Stamps, least_sky: np.ndarray | float, most_sky: np.ndarray
) -> dict[str, np.ndarray]:
    """The fields of growth.cpp's `Growth`, with each source's sky held between two levels."""
    backend = stamps.exposure.backend
    half = stamps.reach * np.sqrt(np.sqrt(1 + stamps.e1**2 + stamps.e2**2) - stamps.e1)
    top, rows = np.ceil(stamps.y - half).astype(int), np.ceil(2 * half).astype(int) + 1
    counts = np.ceil(np.pi * stamps.reach**2 / STRIP_PIXELS).astype(int)
    firsts, target = np.append(0, np.cumsum(counts)), np.repeat(np.arange(len(stamps)), counts)
    piece = np.arange(len(target)) - firsts[target]
    start, stop = (top[target] + rows[target] * k // counts[target] for k in (piece, piece + 1))
    strips = stamps.table(KERNELS, "Strip", target=target, top=start, bottom=stop)

    rings = empty_records(backend, (len(target), RINGS), KERNELS.records["Ring"])
    variances = backend.xp.empty(len(target), np.float32)
    backend.run(
        KERNELS.sum_rings,
        len(target),
        *stamps.arguments(KERNELS),
        *stamps.subtracted,
        strips,
        rings,
        variances,
    )
    curves = stamps.table(
        KERNELS, "Strips", first=firsts[:-1], end=firsts[1:], least_sky=least_sky, most_sky=most_sky
    )
    given = rings, variances, curves, LEAST_KRON_RADIUS * stamps.psf.fwhm
    table = fill_records(backend, KERNELS.follow_curves, points(stamps.x), len(stamps), *given)
    return {name: table[name].astype(float) for name in table.dtype.names or ()}
