"""Which sources are parts of others: a galaxy's knots, and a bright star's spikes and halo."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..flags import Flag
from .hosts import Hosts, find_hosts
from .knots import MAX_KNOT_SHARE, ZONES, Field, are_knots, is_large
from .model import EXTENDED, FLUX, LOG_RADIUS, X, Y, core_radii
from .scene import Scene

STARLIKE = 0.25  # a model this small, in PSF widths, is a star with the PSF a little off
CONCENTRIC = 0.35  # centres within this share of the smaller radius are one object's
BULGE = 0.03  # the least share of its disc's flux that a bulge has
# A model misses some of its source's light. For a fainter source to be taken for that miss, the
# light under it must be this many times its own peak: if it is extended, and if it is a point.
UNDER_PATCH, UNDER_POINT = 2.0, 4.0
UNDER_HALO = 0.5  # either, beside a very bright star
BRIGHT_STAR = 500.0  # its peak, in units of the noise
SPIKE_REACH = 5.0  # in radii of the star's model
SPIKE_SIGMAS, SPIKE_SHARE = 3.5, 0.15
SPIKY, SPIKY_CORE = 6, 0.03  # this many pieces of spike make a star, whatever its core looks like
CLUSTER = 60  # among stars, a glow with this many sources in its half-light radius is a cluster


@dataclass(frozen=True)
class Family:
    """Each source's primary ancestor, or -1; the flag that says why; and the saturated stars."""

    parent: np.ndarray
    flags: np.ndarray
    saturated: np.ndarray


def _on_spike(scene: Scene, star: int, near: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Which sources lie on a bright line through a star, one that would explain their peaks."""
    offset = (scene.points[near] - scene.points[star]) @ np.array([1, 1j])
    length = np.maximum(abs(offset), 1)
    along = np.concatenate([np.linspace(-1.1, -0.55, 24), np.linspace(0.5, 0.85, 16)])
    turn = np.minimum(2.5 * scene.psf.fwhm / length, 0.4)[:, None] * np.array([0, -1, 1])
    places = (offset[:, None] * np.exp(1j * turn))[:, :, None] * along
    y, x = places.imag + scene.models[star, Y], places.real + scene.models[star, X]
    values = ndimage.map_coordinates(scene.canvas.image, [y, x], order=1, cval=np.nan)
    line = np.sort(values[:, 0] - np.maximum(values[:, 1], values[:, 2]), axis=1)
    rows, seen = np.arange(len(near)), np.isfinite(line).sum(axis=1)
    # The greater of two noisy sides is this much above their level, on average.
    excess = line[rows, seen // 2] + 0.35
    independent = np.minimum(0.9 * length / len(along), 1) * seen
    scatter = (line[rows, 3 * seen // 4 - 1] - line[rows, seen // 4]) / 1.35
    noise = np.clip(1.25 * scatter, 1.2, 1.2 + excess) / np.sqrt(np.maximum(independent, 1))
    return (
        (excess > SPIKE_SIGMAS * noise)
        & (excess > SPIKE_SHARE * peaks)
        & (length > 2 * scene.psf.fwhm)
    )


def _missed_light(
    scene: Scene, hosts: Hosts, starlike: np.ndarray, bright_star: np.ndarray
) -> np.ndarray:
    """Which sources are only what their hosts' models fail to fit."""
    host, flux, radii = hosts.index, scene.models[:, FLUX], core_radii(scene.models)
    needed = np.select(
        [bright_star[host], ~starlike, ~starlike[host]],
        [UNDER_HALO, UNDER_PATCH, UNDER_POINT],
        np.inf,
    )
    outshone = (hosts.light > needed * hosts.peak) & (flux < MAX_KNOT_SHARE * flux[host])
    # A bulge's disc is fitted off centre by a share of its own size.
    comparable = (
        ~starlike & ~starlike[host] & (np.minimum(flux / flux[host], flux[host] / flux) > BULGE)
    )
    size = np.minimum(radii, radii[host])
    size = np.where(comparable, np.maximum(size, 0.7 * np.maximum(radii, radii[host])), size)
    gap = np.hypot(*(scene.points - scene.points[host]).T)
    return outshone | (gap < CONCENTRIC * np.maximum(size, scene.psf.fwhm))


def find_family(scene: Scene, field: Field) -> Family:
    """A parent always outranks its parts, by flux over radius, so there is no cycle."""
    models, points, saturated = scene.models, scene.points, scene.states["hole"] > 0
    if not len(scene):
        return Family(np.zeros(0, int), np.zeros(0, np.int32), saturated)
    radii, tree = core_radii(models), KDTree(points)
    rank = np.where(saturated, 1e9 + models[:, FLUX], models[:, FLUX] / radii)
    hosts = find_hosts(models, rank, scene.optics)
    starlike = models[:, EXTENDED] * np.exp(models[:, LOG_RADIUS]) < STARLIKE * scene.psf.fwhm
    bright, large = saturated | (hosts.peak > BRIGHT_STAR), is_large(scene)
    parent = np.where(_missed_light(scene, hosts, starlike, bright & starlike), hosts.index, -1)

    def strongest_first(chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen)[np.argsort(-rank[chosen], stable=True)]

    def weaker_within(index: int, radius: float) -> np.ndarray:
        near = np.array(tree.query_ball_point(points[index], radius))
        return near[rank[near] < rank[index]]

    for star in strongest_first(bright & ~large):
        near = weaker_within(star, SPIKE_REACH * hosts.reach[star])
        if parent[star] >= 0 or not len(near):
            continue
        gap = np.hypot(*(points[near] - points[star]).T)
        spike = _on_spike(scene, star, near, hosts.peak[near])
        if not starlike[star] and spike.sum() >= SPIKY:
            saturated[star] = starlike[star] = True
            spike |= hosts.light[near] + hosts.peak[near] > SPIKY_CORE * hosts.peak[star]
            spike &= (gap < hosts.reach[star] / 2) | _on_spike(scene, star, near, hosts.peak[near])
        if starlike[star]:
            halo = ~starlike[near] & (gap < radii[near] + hosts.reach[star] / 3 * large[near])
            parent[near[(spike | halo) & ~saturated[near]]] = star

    for galaxy in strongest_first(large):
        if parent[galaxy] < 0 or not starlike[parent[galaxy]]:
            near = weaker_within(galaxy, ZONES[-1] * radii[galaxy])
            knots = near[are_knots(scene, galaxy, near, hosts, field)]
            parent[knots[parent[knots] < 0]] = galaxy

    # The glow of a star cluster looks like a galaxy, but its stars are objects of their own.
    held = np.flatnonzero((parent >= 0) & large[parent] & ~large)
    if field.mostly_stars and len(held):
        crowd = tree.query_ball_point(points[parent[held]], radii[parent[held]], return_length=True)
        parent[held[crowd > CLUSTER]] = -1
    parent[saturated] = -1

    while (above := np.where(parent < 0, -1, parent[parent])).max() >= 0:
        parent = np.where(above < 0, parent, above)
    flags = np.where(starlike[parent], int(Flag.SPIKE), int(Flag.KNOT)) * (parent >= 0)
    return Family(parent, (flags | int(Flag.SATURATED) * saturated).astype(np.int32), saturated)
