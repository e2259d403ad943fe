"""Which sources are parts of others: a galaxy's knots, and a bright star's spikes and halo."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from maxtree_gpu.jit import kernel

from ..flags import Flag
from .model import (
    E1,
    E2,
    EXTENDED,
    FLUX,
    LOG_RADIUS,
    MIXTURE_SHAPE,
    Optics,
    X,
    Y,
    brightness,
    core_radii,
    mix,
    reach,
)
from .scene import Scene

HOST_LEVEL = 0.1  # a model fainter than this, in units of the noise, hosts nothing
CONCENTRIC = 0.45  # centres within this share of the smaller radius are one object's
# A model misses some of a real galaxy's light. How many times brighter than a source its host must
# be for the source to be that miss: if the source is extended, and if it is a point.
OUTSHINES_PATCH, OUTSHINES_POINT = 1.0, 4.0
LARGE_GALAXY = 2.0  # half-light radius in PSF widths
KNOT_ZONES = (0.0, 1.6, 2.6, 3.6)  # in half-light radii
MAX_KNOT_SHARE, KNOT_FLUX_RANGE, KNOT_EXCESS = 0.1, 2.0, 2.5
CLUSTER_STARS, CLUSTER_SHARE = 40, 0.1  # this many points, with this share of a glow's light
BRIGHT_STAR, SPIKE_REACH = 1000.0, 2.5  # its peak in units of the noise; in radii of its halo
SPIKE_SIGMAS, SPIKE_SHARE = 3.5, 0.25


@dataclass(frozen=True)
class Field:
    """The fluxes of the sources in an area clear of large galaxies, sorted."""

    fluxes: np.ndarray
    area: float

    def density(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (
            np.searchsorted(self.fluxes, high) - np.searchsorted(self.fluxes, low) + 1
        ) / self.area


@dataclass(frozen=True)
class Family:
    """Each source's primary ancestor, -1 for a primary source; and the flag that says why."""

    parent: np.ndarray
    flags: np.ndarray


@kernel
def _hosts(models: np.ndarray, optics: Optics, host: np.ndarray, lights: np.ndarray) -> None:
    """For models sorted by y: the greater one that shines most at each centre.

    `lights` takes its light there, the model's own peak, and the model's reach.
    """
    room = np.empty(MIXTURE_SHAPE)
    for i in range(len(models)):
        model = models[i]
        mixture = room[: mix(model, optics, room)]
        radius = lights[2, i] = reach(model, mixture, HOST_LEVEL)
        lights[1, i] = brightness(model, mixture, model[X], model[Y])
        for step in (-1, 1):
            j = i + step
            while 0 <= j < len(models) and abs(models[j, Y] - model[Y]) < radius:
                if abs(models[j, X] - model[X]) < radius and models[j, FLUX] < model[FLUX]:
                    light = brightness(model, mixture, models[j, X], models[j, Y])
                    if light > lights[0, j]:
                        host[j], lights[0, j] = i, light
                j += step


def _light_of_hosts(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(scene.models[:, Y], stable=True)
    host, lights = np.full(len(scene), -1), np.zeros((3, len(scene)))
    _hosts(scene.models[order], scene.optics, host, lights)
    place = np.argsort(order)
    return np.where(host < 0, -1, order[host])[place], lights[:, place]


def _large_galaxies(scene: Scene) -> np.ndarray:
    """Greatest first."""
    radius = scene.models[:, EXTENDED] * np.exp(scene.models[:, LOG_RADIUS])
    large = np.flatnonzero(radius > LARGE_GALAXY * scene.psf.fwhm)
    return large[np.argsort(-scene.models[large, FLUX], stable=True)]


def _half_light_radii_from(galaxy: np.ndarray, points: np.ndarray) -> np.ndarray:
    dx, dy = (points - galaxy[[X, Y]]).T
    mean = np.sqrt(1 + galaxy[E1] ** 2 + galaxy[E2] ** 2)
    squared = (mean - galaxy[E1]) * dx**2 - 2 * galaxy[E2] * dx * dy + (mean + galaxy[E1]) * dy**2
    return np.sqrt(squared) / np.exp(galaxy[LOG_RADIUS])


def survey_field(scenes: list[Scene], unit: float) -> Field:
    """The field around these scenes' large galaxies, its fluxes divided by `unit`."""
    fluxes, area = [], 1.0
    for scene in scenes:
        weight = scene.canvas.weight
        rows, columns = np.nonzero(weight[::8, ::8])
        points = np.vstack([scene.points, 8 * np.column_stack([columns, rows])])
        clear = np.ones(len(points), bool)
        for galaxy in scene.models[_large_galaxies(scene)]:
            clear &= _half_light_radii_from(galaxy, points) > KNOT_ZONES[-2]
        fluxes.append(scene.models[clear[: len(scene)], FLUX] / unit)
        area += max(64 * clear[len(scene) :].sum(), weight.size / 10)
    return Field(np.sort(np.concatenate(fluxes)), area)


def _members(scene: Scene, index: int, near: np.ndarray, field: Field) -> tuple[np.ndarray, bool]:
    """The sources that crowd on a galaxy far more than their like do in the field.

    Also says whether they are the stars of a cluster, and the galaxy its glow.
    """
    galaxy, flux = scene.models[index], scene.models[near, FLUX]
    distance = _half_light_radii_from(galaxy, scene.points[near])
    crowd = np.zeros(len(near), bool)
    for inner, outer in zip(KNOT_ZONES, KNOT_ZONES[1:], strict=False):
        zone = (distance >= inner) & (distance < outer) & (flux < MAX_KNOT_SHARE * galaxy[FLUX])
        low, high = flux[zone] / KNOT_FLUX_RANGE, flux[zone] * KNOT_FLUX_RANGE
        ranked = np.sort(flux[zone])
        alike = np.searchsorted(ranked, high) - np.searchsorted(ranked, low) - 1
        area = np.pi * (outer**2 - inner**2) * np.exp(2 * galaxy[LOG_RADIUS])
        crowd[zone] = alike > KNOT_EXCESS * field.density(low, high) * area + 1
    point = (scene.models[near, EXTENDED] == 0) & (distance < KNOT_ZONES[-1])
    is_cluster = point.sum() >= CLUSTER_STARS and flux[point].sum() > CLUSTER_SHARE * galaxy[FLUX]
    return near[crowd], bool(is_cluster and crowd.sum() >= CLUSTER_STARS)


def _on_spike(scene: Scene, star: int, near: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Which sources lie on a bright line through a star, one that would explain their peaks."""
    offset = (scene.points[near] - scene.points[star]) @ np.array([1, 1j])
    along = np.concatenate([np.linspace(-1.1, -0.55, 24), np.linspace(0.5, 0.85, 16)])
    turn = np.minimum(2.5 * scene.psf.fwhm / abs(offset), 0.4)[:, None] * np.array([0, -1, 1])
    places = (offset[:, None] * np.exp(1j * turn))[:, :, None] * along
    y, x = places.imag + scene.models[star, Y], places.real + scene.models[star, X]
    line, *sides = np.moveaxis(ndimage.map_coordinates(scene.canvas.image, [y, x], order=1), 1, 0)
    excess = np.median(line - np.mean(sides, axis=0), axis=1)
    noise = 1.2 / np.sqrt(np.minimum(len(along), 0.9 * abs(offset)))
    return (excess > SPIKE_SIGMAS * noise) & (excess > SPIKE_SHARE * peaks)


def find_family(scene: Scene, field: Field) -> Family:
    models, points, count = scene.models, scene.points, len(scene)
    if not count:
        return Family(np.zeros(0, int), np.zeros(0, np.int32))
    host, (host_light, peak, reaches) = _light_of_hosts(scene)
    extended, radii, tree = models[:, EXTENDED] > 0, core_radii(models), KDTree(points)
    starlike = ~extended | (np.exp(models[:, LOG_RADIUS]) < 0.25 * scene.psf.fwhm)

    outshone = host_light > peak * np.where(starlike, OUTSHINES_POINT, OUTSHINES_PATCH)
    gap = np.hypot(*(points - points[host]).T)
    concentric = gap < CONCENTRIC * np.minimum(radii, radii[host])
    parent = np.where(concentric | (outshone & ~(starlike & starlike[host])), host, -1)

    in_cluster = np.zeros(count, bool)
    for galaxy in _large_galaxies(scene):
        near = np.array(tree.query_ball_point(points[galaxy], KNOT_ZONES[-1] * radii[galaxy]))
        if len(near) > 2 and not in_cluster[galaxy]:
            members, is_cluster = _members(scene, galaxy, near, field)
            if is_cluster:
                in_cluster[near] = True
            else:
                members = members[(parent[members] < 0) & ~in_cluster[members]]
                parent[members] = galaxy
    parent[in_cluster & (radii < LARGE_GALAXY * scene.psf.fwhm)] = -1

    for star in np.flatnonzero(starlike & ((peak > BRIGHT_STAR) | (scene.states["hole"] > 0))):
        near = np.array(tree.query_ball_point(points[star], SPIKE_REACH * reaches[star]))
        near = near[models[near, FLUX] < models[star, FLUX]]
        inside = np.hypot(*(points[near] - points[star]).T) < radii[near]
        halo = inside & ~starlike[near]
        parent[near[halo | _on_spike(scene, star, near, peak[near])]] = star
        parent[star] = -1

    # Every parent has more flux than its child, so this climb ends.
    while (above := np.where(parent < 0, -1, parent[parent])).max() >= 0:
        parent = np.where(above < 0, parent, above)
    flags = np.where(starlike[parent], int(Flag.SPIKE), int(Flag.KNOT)) * (parent >= 0)
    return Family(parent, flags.astype(np.int32))
