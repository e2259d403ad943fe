"""Which sources are parts of others: a galaxy's knots, and a bright star's spikes and halo."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from skytree.catalog.flags import Flag
from skytree.science.fit.family.arms import gather_arms
from skytree.science.fit.family.hosts import find_hosts
from skytree.science.fit.family.knots import MAX_KNOT_SHARE, ZONES, Field, are_knots, is_large
from skytree.science.fit.family.spikes import in_halo, on_spike
from skytree.science.fit.model import EXTENDED, FLUX, LOG_RADIUS, core_radii
from skytree.science.fit.saturation import RIM
from skytree.science.fit.scene import Scene

STARLIKE = 0.25  # a model this small, in PSF widths, is a star with the PSF a little off
CONCENTRIC = 0.35  # centres within this share of the smaller radius are one object's
BULGE = 0.03  # the least share of its disc's flux that a bulge has
# A model misses some of its source's light. For a fainter source to be taken for that miss, the
# light under it must be this many times its own peak: if it is extended, and if it is a point.
UNDER_PATCH, UNDER_POINT = 2.0, 4.0
UNDER_HALO = 0.5  # beside a bright star
BRIGHT_STAR, RINGED_STAR = 500.0, 50.0  # peaks, in units of the noise, that show spikes and rings
SATURATED_RANK = 10.0  # the fit to a saturated star's wings may leave much of its light to others
SPIKE_REACH = 8.0  # in radii of the star's model
SPIKY, SPIKY_CORE = 6, 0.01  # this many pieces of spike make a star, whatever its core looks like
CLUSTER = 60  # among stars, a glow with this many sources in its half-light radius is a cluster


@dataclass(frozen=True)
class Family:
    """Each source's primary ancestor, or -1; the flag that says why; and the saturated stars."""

    parent: np.ndarray
    flags: np.ndarray
    saturated: np.ndarray


def find_family(scene: Scene, field: Field, device: Any) -> Family:
    if not len(scene):
        return Family(np.zeros(0, int), np.zeros(0, np.int32), np.zeros(0, bool))
    kin = _Kin(scene)
    kin.adopt_missed_light()
    kin.adopt_spikes_and_halos()
    kin.adopt_knots(field)
    gather_arms(scene, kin.parent, kin.hosts, kin.starlike, kin.rank, device)
    return kin.family()


class _Kin:
    """Parents as they are found. A parent outranks its parts, so there is never a cycle."""

    def __init__(self, scene: Scene) -> None:
        models, fwhm = scene.models, scene.psf.fwhm
        self.scene, self.points, self.flux = scene, scene.centres, models[:, FLUX]
        self.tree, self.radii, self.large = KDTree(self.points), core_radii(models), is_large(scene)
        self.saturated = scene.states["hole"] > 0
        self.starlike = models[:, EXTENDED] * np.exp(models[:, LOG_RADIUS]) < STARLIKE * fwhm
        self.rank = self.flux / self.radii * np.where(self.saturated, SATURATED_RANK, 1)
        self.hosts = find_hosts(models, self.rank, scene.optics)
        self.bright = self.saturated | (self.hosts.peak > BRIGHT_STAR)
        self.parent = np.full(len(scene), -1)

    def adopt_missed_light(self) -> None:
        """Sources that are only what their hosts' models fail to fit."""
        hosts, flux, radii, starlike = self.hosts, self.flux, self.radii, self.starlike
        host = hosts.index
        haloed = starlike[host] & (self.bright[host] | (hosts.peak[host] > RINGED_STAR) & ~starlike)
        needed = np.select(
            [haloed, ~starlike, ~starlike[host]], [UNDER_HALO, UNDER_PATCH, UNDER_POINT], np.inf
        )
        outshone = (hosts.light > needed * hosts.peak) & (flux < MAX_KNOT_SHARE * flux[host])

        # A bulge's disc is fitted off centre by a share of its own size.
        size = np.maximum(np.minimum(radii, radii[host]), self.scene.psf.fwhm)
        bulge = ~starlike & ~starlike[host] & (abs(np.log(flux / flux[host])) < -np.log(BULGE))
        size = np.where(bulge, np.maximum(size, 0.7 * np.maximum(radii, radii[host])), size)
        concentric = np.hypot(*(self.points - self.points[host]).T) < CONCENTRIC * size
        self.parent = np.where(concentric | (outshone & ~self.saturated), host, -1)

    def adopt_spikes_and_halos(self) -> None:
        scene, hosts, crowded = self.scene, self.hosts, self.scene.states["point_only"] > 0
        for star in self._strongest_first(self.bright & ~self.large):
            hole = scene.states["hole"][star]
            near = self._weaker_within(star, SPIKE_REACH * hosts.reach[star])
            rim = RIM * hole + 2 * scene.psf.fwhm if hole else 0.0
            on_rim = np.hypot(*(self.points[near] - self.points[star]).T) < rim
            near = near[on_rim | (~self.saturated[near] if hole else ~crowded[near])]
            if self.parent[star] >= 0 or not len(near):
                continue
            gap = np.hypot(*(self.points[near] - self.points[star]).T)
            part = on_spike(scene, star, near, hosts.peak[near])
            if not self.starlike[star] and part.sum() >= SPIKY:  # its core has been patched over
                self.saturated[star] = self.starlike[star] = True
                in_core = hosts.light[near] + hosts.peak[near] > SPIKY_CORE * hosts.peak[star]
                part |= in_core & (gap < hosts.reach[star] / 2)
            if self.starlike[star]:
                halo = ~self.starlike[near] & (gap < self.radii[near] + hosts.reach[star])
                halo |= (gap < hosts.reach[star]) & (hole > 0)
                part[halo] |= in_halo(scene, star, near[halo], self.radii[near[halo]])
                slight = self.flux[near] < MAX_KNOT_SHARE * self.flux[star]
                self.parent[near[part | (gap < np.where(slight, rim, RIM * hole))]] = star

    def adopt_knots(self, field: Field) -> None:
        parent = self.parent
        for galaxy in self._strongest_first(self.large):
            if parent[galaxy] < 0 or not self.starlike[parent[galaxy]]:
                near = self._weaker_within(galaxy, ZONES[-1] * self.radii[galaxy])
                knots = near[are_knots(self.scene, galaxy, near, self.hosts, self.starlike, field)]
                parent[knots[parent[knots] < 0]] = galaxy

        # The glow of a star cluster looks like a galaxy, but its stars are objects of their own.
        held = np.flatnonzero((parent >= 0) & self.large[parent] & ~self.large)
        if self.scene.psf.mostly_stars and len(held):
            glows = self.points[parent[held]], self.radii[parent[held]]
            parent[held[self.tree.query_ball_point(*glows, return_length=True) > CLUSTER]] = -1

    def family(self) -> Family:
        parent = np.where(self.saturated & ~self.saturated[self.parent], -1, self.parent)
        while (above := np.where(parent < 0, -1, parent[parent])).max() >= 0:
            parent = np.where(above < 0, parent, above)
        flags = np.where(self.starlike[parent], int(Flag.SPIKE), int(Flag.KNOT)) * (parent >= 0)
        flags |= int(Flag.SATURATED) * self.saturated
        return Family(parent, flags.astype(np.int32), self.saturated)

    def _strongest_first(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen)[np.argsort(-self.rank[chosen], stable=True)]

    def _weaker_within(self, index: int, radius: float) -> np.ndarray:
        near = np.array(self.tree.query_ball_point(self.points[index], radius), int)
        return near[self.rank[near] < self.rank[index]]
