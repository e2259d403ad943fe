"""Look again, in what the models leave."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.detect.trees import Tree, build_tree
from skytree.science.fit.lumps import lumpy_hosts
from skytree.science.fit.models import is_starlike, places_of, seen_ellipses
from skytree.science.fit.overlaps import Overlaps, points_within, strongest
from skytree.science.fit.render import STEPS_PER_SIGMA
from skytree.science.fit.roughness import Roughness
from skytree.science.fit.scene import Scene
from skytree.science.objects.forest import Forest, link
from skytree.science.objects.parts import nth_peak
from skytree.science.objects.spikes import on_spikes

# In PSF widths. The first suits stars, whose wings make them broader than a Gaussian, and the
# smallest galaxies; a source midway between two scales loses 5% of its significance.
FILTER_WIDTHS = (1.2, 2.2, 4.4, 8.8, 17.6)
LIT = 1.0  # sigmas of modelled light; under more, the fits have taken up some of the noise
# A host's errors reach out to its core's radius times the root of their S/N over this, and at most
# to some radii of its fit.
LEAST_ERROR, HOST_REACH = 0.8, 3.0
ROUGHNESS_SIGMAS, STARS_SIGMAS = 5.0, 2.5
DISC_WIDTHS = 4.0  # a host with so wide a core may have knots, whatever the field around it
OWN_SHARE = 0.7  # of a host's measured roughness, the rest of which may be the guest's doing
LUMPY = 0.05  # on a rougher host, whatever is wider than a small galaxy is the host's own light
SPIKED_SNR, SPIKE_REACH = 2000.0, 120.0  # a star that may show spikes, to so many PSF widths
FAR_SPIKE = 40.0  # PSF widths
STREAK = 0.8  # the least ellipticity towards a star, that of an axis ratio of 1 in 3
SPECKLED_SNR, SPECKLE = 100.0, 3.0  # a star that may show rings; the margin on their height
TURNS, RINGS = 24, np.array([1, 0.8, 1.25])  # places around a host, and their relative distances
MOST_ECHO = 0.06  # of a star's S/N, at its core's radius; it falls as r⁻²
OWN_WIDTHS = 1.3  # within this many widths of a peak, the light is its own
# How many times it must exceed: the place opposite; the second highest on its own ring; the top
# fifth of all the places, bright or dark; and, on a host's light, the nth highest peak nearby.
OPPOSITE, ECHO, LUMPS, CONFUSION, NTH_PEAK = 1.8, 2.0, 3.3, 4.0, 6


def search_scales(scene: Scene, residual: Pyramid, calibration: Calibration) -> tuple[Scale, ...]:
    """With the sources gone there is less confusion, so the noise is measured again."""
    quiet = scene.canvas.pixels < round(LIT * STEPS_PER_SIGMA)
    quiet = quiet & calibration.detector.shows_noise(scene.exposure.window, scene.backend)
    return calibration.scales_in([residual], FILTER_WIDTHS, quiet)


def search(residual: Pyramid, scales: Sequence[Scale]) -> Forest:
    return link([build_tree(residual, scale, residual.background(scale).total) for scale in scales])


def host_errors(
    scene: Scene, forest: Forest, roughness: Roughness, image: Tree, is_crowded: np.ndarray
) -> np.ndarray:
    """The S/N up to which each of the residual's sources may be no more than a model's error.

    That is the greatest of: some sigmas of its host's roughness, times the light under it; its
    echoes around that host; and the confusion of other peaks there. image: a tree of the image.
    """
    scale = forest.height.argmax(axis=0)
    places = forest.branches.places[forest.at(scale)]
    (x, y), (guests, hosts) = places.T, _hosts(scene, places, roughness)
    among_stars = np.full(len(forest), scene.psf.mostly_stars)
    among_stars[guests[scene.fits["core"][hosts] > DISC_WIDTHS * scene.psf.fwhm]] = False
    # Among stars, smooth light is only a glow of fainter ones.
    light = np.maximum(scene.canvas.at(x, y), image.median.at(x, y, scene.backend) * ~among_stars)
    light[is_crowded] = 0
    typical, share = roughness.typical(scene.models[hosts]), np.zeros(len(forest))
    np.maximum.at(share, guests, np.maximum(OWN_SHARE * roughness.own(scene, hosts), typical))

    gain = forest.gains[scale, forest.at(scale)]
    errors = (
        np.where(among_stars, STARS_SIGMAS, ROUGHNESS_SIGMAS)
        * np.where(share > 0, share, roughness.galaxy)
        * light
        * gain
    )
    echoes = _echoes(forest, scale[guests], places[guests], scene, hosts)
    # Among stars, what is too high for the host to have left is other stars' residue.
    distance = np.linalg.norm(places[guests] - places_of(scene.models[hosts]), axis=1)
    most = MOST_ECHO * _signals(scene)[hosts] / (1 + (distance / scene.fits["core"][hosts]) ** 2)
    echoes *= ~is_crowded[guests] | (scene.fits["least_radius"][hosts] > 0)
    np.maximum.at(errors, guests, np.where(among_stars[guests], np.minimum(echoes, most), echoes))
    errors[(share > LUMPY) & (scale > 1)] = np.inf
    errors[find_spikes(scene, image, places, forest.snr)[0]] = np.inf
    errors[lumpy_hosts(scene, places) >= 0] = np.inf
    is_confused = (light > LIT) & ~among_stars
    return np.maximum(
        errors, CONFUSION * nth_peak(forest, forest.finest, is_confused, scene.psf, NTH_PEAK)
    )


def find_spikes(
    scene: Scene, image: Tree, places: np.ndarray, snr: np.ndarray | float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """The places that lie on a spike in a tree of the image, and the index of each one's star.

    snr: of the source at each, if it was measured without its neighbours.
    """
    star, place, distance = pairs = _spiked_stars(scene, places)
    most, centres = np.broadcast_to(snr, len(places))[place], places_of(scene.models[star])
    is_on = on_spikes(image, places[place], centres, most)
    # Far out, some line of neighbours fits. But a spike is plainer still near its star.
    far = is_on & (distance > FAR_SPIKE * scene.psf.fwhm)
    is_on[far] = on_spikes(image, (places[place[far]] + 2 * centres[far]) / 3, centres[far], 0)
    return _with_nearest_star(pairs.only(is_on))


def find_streaks(scene: Scene, image: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The sources whose models have grown along a spike, and the index of each one's star."""
    places, (xx, xy, yy) = places_of(scene.models), seen_ellipses(scene.models)
    star, guest, _ = pairs = _spiked_stars(scene, places)
    stretch, offset = (xx - yy + 2j * xy) / (xx + yy), (places[guest] - places[star]) @ [1, 1j]
    pairs = pairs.only((stretch[guest] * np.conj(offset) / offset).real > STREAK)
    # Such a shape is a spike's at any height, so more is asked of the spike.
    is_on = on_spikes(image, places[pairs.neighbour], places[pairs.source], 0, misses=1)
    return _with_nearest_star(pairs.only(is_on))


def _spiked_stars(scene: Scene, places: np.ndarray) -> Overlaps:
    """Pairs of a bright star and a place that its spikes may reach."""
    is_saturated, fwhm = scene.fits["least_radius"] > 0, scene.psf.fwhm
    snr = np.where(is_saturated, np.inf, _signals(scene) * is_starlike(scene.models))
    (stars,) = np.nonzero(snr > SPIKED_SNR)
    reach = fwhm * np.minimum(5 * np.sqrt(snr[stars] / SPIKED_SNR), SPIKE_REACH)
    star, place, distance = points_within(places_of(scene.models[stars]), reach, places)
    return Overlaps(stars[star], place, distance).only(distance > fwhm)


def _with_nearest_star(pairs: Overlaps) -> tuple[np.ndarray, np.ndarray]:
    star, place, _ = pairs.only(strongest(pairs.neighbour, -pairs.distance))
    return place, star


def find_speckles(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The sources that are no higher than a star's rings and spikes are there; and those stars."""
    models, psf = scene.models, scene.psf
    (stars,) = np.nonzero(_are_stars(scene) & (_signals(scene) > SPECKLED_SNR))
    reach = psf.fwhm * np.minimum(np.sqrt(_signals(scene)[stars]), SPIKE_REACH)
    star, guest, distance = points_within(places_of(models[stars]), reach, places_of(models))
    star, peak = stars[star], models["flux"] / (np.pi * scene.fits["core"] ** 2)
    # Rings and spikes are thin, so less of their height is left across a wider source.
    xx, xy, yy = seen_ellipses(models)
    peak *= np.maximum(np.sqrt((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)) / psf.fwhm, 1)
    excess = SPECKLE * models["flux"][star] * psf.ceiling(distance) / np.maximum(peak[guest], 1e-3)
    (on,) = np.nonzero((excess > 1) & (models["flux"][guest] < models["flux"][star] / SPECKLE**2))
    chosen = on[strongest(guest[on], excess[on])]
    return guest[chosen], star[chosen]


def _are_stars(scene: Scene) -> np.ndarray:
    return (scene.fits["least_radius"] > 0) | is_starlike(scene.models)


def _signals(scene: Scene) -> np.ndarray:
    """About the S/N that each source would have, were its model exact."""
    return scene.models["flux"] / (3 * scene.fits["core"])


def _echoes(
    forest: Forest, scale: np.ndarray, places: np.ndarray, scene: Scene, hosts: np.ndarray
) -> np.ndarray:
    """The level that each source must pass, given those at other places as far from its hosts.

    Rings, spikes, bars and arms recur around their host, and a neighbour does not.
    """
    turned, echoes = _turned(places, scene.models[hosts]), np.zeros(len(places))
    for k, tree in enumerate(forest.trees):
        if (here := scale == k).any():
            around = turned[here]
            levels = tree.probe(*around.reshape(-1, 2).T)["significance"].reshape(around.shape[:-1])
            gaps = np.linalg.norm(around - around[:, :1, :1], axis=-1)
            levels[gaps < OWN_WIDTHS * np.hypot(tree.scale.fwhm, scene.psf.fwhm)] = 0
            echo = np.sort(levels[:, 0])[:, -2]
            lumps = np.sort(abs(levels).reshape(len(levels), -1))[:, -len(RINGS) * TURNS // 5]
            opposite = levels[:, :, TURNS // 2].max(axis=1)
            echoes[here] = np.max([OPPOSITE * opposite, ECHO * echo, LUMPS * lumps], axis=0)
    return echoes


def _hosts(scene: Scene, places: np.ndarray, roughness: Roughness) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a place and a host: that whose spikes would be highest there, or whose halo."""
    errors = _signals(scene) * roughness.typical(scene.models) / LEAST_ERROR
    (bright,) = np.nonzero(errors > 1)
    models, core, radius = scene.models[bright], scene.fits["core"][bright], scene.fits["radius"]
    reach = np.minimum(HOST_REACH * radius[bright], core * np.sqrt(errors[bright]))
    host, place, distance = points_within(places_of(models), reach, places)
    level, falloff = (models["flux"] / core**2)[host], 1 / (1 + (distance / core[host]) ** 2)
    chosen = np.union1d(strongest(place, level * falloff), strongest(place, level * falloff**2))
    return place[chosen], bright[host[chosen]]


def _turned(places: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """(places, rings, turns, 2): each place, and others along its host's isophotes."""
    (xx, xy, yy), centres = seen_ellipses(hosts), places_of(hosts)[:, None, None]
    dx, dy = (offset := places - places_of(hosts)).T
    across = np.array([xy * dx - xx * dy, yy * dx - xy * dy]) / np.sqrt(xx * yy - xy**2)
    angles = np.linspace(0, 2 * np.pi, TURNS, endpoint=False)[:, None]
    ring = offset[:, None] * np.cos(angles) + across.T[:, None] * np.sin(angles)
    return centres + ring[:, None] * RINGS[:, None, None]
