"""The far wings of a PSF, from a noisy stack in which the brightest stars' neighbours still show.

Wings are a round halo and radial spikes. A neighbour is neither, so medians around the rings and
along the rays take it out.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from skytree.science.psf.lookup import sample_offsets, taper

RING_RATIO, RING_SAMPLES = 1.12, 4  # of neighbouring rings' radii; the samples across each
SECTORS = 12  # whose scatter is a ring's error
RAY_RINGS, SPIKE_SIGMAS = 5, 2.5
LOPSIDED = 1.3  # the most that a spike may have, over the one opposite
# The edge of a pupil diffracts light as r⁻³. Real rings stray from that by this share.
HALO_INDEX, HALO_SCATTER, HALO_SIGMAS = 3.0, 0.5, 2.0
DETAIL_WIDTHS, BY_CHANCE = 1.2, 0.3  # a patch, in PSF widths; the share of its power that may agree
MAD_TO_SIGMA = 1.483


def clean_wings(
    excess: np.ndarray, gaussians: np.ndarray, inner: float
) -> tuple[np.ndarray, float]:
    """What is real of the light in excess of the Gaussians, and the flux of it beyond the table.

    Both are squares of pixels around a star. Nothing within the radius `inner` is used.
    """
    reach = len(excess) // 2
    count = math.ceil(math.log(reach / inner) / math.log(RING_RATIO))
    radii = np.geomspace(inner, reach, count * RING_SAMPLES)
    rays = SECTORS * math.ceil(reach / 2)
    angles = 2 * np.pi * (np.arange(rays) + 0.5) / rays  # so a flipped image has the same sectors
    places = reach + radii[:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]
    polar, under = (
        ndimage.map_coordinates(v, places, order=1).reshape(count, RING_SAMPLES, -1).mean(axis=1)
        for v in (excess, gaussians)
    )
    rings, under = radii.reshape(count, -1).mean(axis=1), under.mean(axis=1)

    sectors = np.median(polar.reshape(count, SECTORS, -1), axis=-1)
    level = np.median(sectors, axis=1)
    error = 1.25 * _scatter(sectors - level[:, None]) / math.sqrt(SECTORS)
    squares = rings[:, None] ** 2
    spikes = _spikes((polar - level[:, None]) * squares) / squares
    halo = _halo(rings, level + under, error, under) - under

    offsets = sample_offsets(reach, 1)
    radius = np.hypot(offsets, offsets[:, None])
    ring = np.interp(radius, rings, np.arange(count))
    ray = (np.arctan2(offsets[:, None], offsets) * rays / (2 * np.pi) - 0.5) % rays
    flat = (spikes + halo[:, None]) * rings[:, None] ** HALO_INDEX
    cleaned = ndimage.map_coordinates(np.hstack([flat, flat[:, :1]]), [ring, ray], order=1)
    cleaned = cleaned / np.maximum(radius, inner) ** HALO_INDEX
    wings = cleaned * taper(radius, reach)
    beyond = 2 * np.pi * max(flat[-RAY_RINGS:].mean(), 0) / reach
    return wings, beyond + (cleaned - wings)[radius < reach].sum()


def shared_detail(stacks: np.ndarray, fwhm: float) -> np.ndarray:
    """The first stack's speckles, as far as the other two agree. A neighbour is in one.

    Neighbours' smooth light often coincides, so that must also show on both sides of the star.
    """

    def smoothed(planes: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(planes, DETAIL_WIDTHS * fwhm, axes=(1, 2))

    broad = smoothed(stacks)
    both, one, other = stacks - broad
    shared, power = smoothed(np.array([one * other, (one**2 + other**2) / 2]))
    views = broad[1:] - np.median(broad[1:], axis=(1, 2), keepdims=True)
    common = np.minimum(views, np.flip(views, (1, 2))).min(axis=0).clip(0)
    return common + both * np.clip(shared / (power + 1e-30) / BY_CHANCE - 1, 0, 1)


def _spikes(light: np.ndarray) -> np.ndarray:
    """What is radial of (rings, angles) of light, each ring scaled so that a spike is level.

    A strut's spike fades and returns, so along a ray that is lit as a whole less is asked. It also
    runs through the star, whereas a neighbour lies on one side.
    """
    short, long = (ndimage.median_filter(light, (n, 1), mode="mirror") for n in (3, RAY_RINGS))
    whole = np.median(light, axis=0, keepdims=True)
    rays = np.maximum(short * _clear_share(whole), long * _clear_share(long))
    return np.minimum(rays, LOPSIDED * np.roll(rays, rays.shape[1] // 2, axis=1))


def _clear_share(rays: np.ndarray) -> np.ndarray:
    """One where a ray is far above the others of its ring."""
    limits = SPIKE_SIGMAS * _scatter(rays)[:, None]
    return np.clip(2 - 2 * limits**2 / (rays**2 + 1e-30), 0, 1) * (rays > 0)


def _scatter(rows: np.ndarray) -> np.ndarray:
    return MAD_TO_SIGMA * np.median(abs(rows), axis=1) + 1e-12


def _halo(
    radius: np.ndarray, level: np.ndarray, error: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """The rings' true levels, from those that were measured above an unknown sky.

    They are taken to scatter about `least` plus a power law, if one is clearly there. That fixes
    the sky, and stands in for a ring that is too noisy.
    """
    design = np.column_stack([(radius / radius[0]) ** -HALO_INDEX, np.ones(len(radius))])
    halo = least
    for _ in range(4):
        scatter = HALO_SCATTER * halo
        spread = np.hypot(scatter, error)
        inverse = np.linalg.pinv(design / spread[:, None])
        height, sky = inverse @ ((level - least) / spread)
        doubt = HALO_SIGMAS**2 * (inverse[0] @ inverse[0])
        height = height - doubt / height if height > math.sqrt(doubt) else 0
        expected = least + height * design[:, 0]
        halo = np.maximum(expected + (level - sky - expected) * (scatter / spread) ** 2, 0)
    return halo
