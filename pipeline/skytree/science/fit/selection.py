"""Keep or drop, one or two: both are settled by one penalised likelihood.

A source is worth the rise in chi-squared if it were left out and its host fitted again. It stays if
that exceeds the square of its least S/N: the threshold, or the error that a host's model may have.
"""

from __future__ import annotations

import numpy as np

from maxtree_gpu.kernels import empty_records, records_to_host, to_records
from skytree.science.fit.models import MODEL, is_starlike, mean_radii, places_of
from skytree.science.fit.overlaps import Overlaps, likeness, strongest
from skytree.science.fit.roughness import Roughness
from skytree.science.fit.scene import KERNELS, Scene

SPLIT_SIGMAS = (1.5, 3.0)  # of the roughness, by which two stars and two galaxies must beat one
SURE = 40.0  # a source of this S/N is not the leftover of a neighbour whose core it is outside of
MOST_HOST = 5.0  # in PSF widths; a sure host with a larger core could not take a guest's light
SAMPLED = 4.0  # in its own core's radii; farther out, a guest is lost in the blocks of a host's fit
CONCENTRIC, DISC_OFFSET = 0.35, 0.25  # of a core's radius: the smaller one's, and a disc's
HALO_RADII, HALO_CONTRAST = 1.7, 15.0  # in its core's radii; and the ratio of their S/N
GROWN = 10.0  # times its branch's contrast
MOST_DISC = 6.0  # times its nucleus's core; a wider model has only spread over the sky
LEAST_BULGE = 0.03  # of its disc's flux
# A galaxy that may be two sources: its radius in PSF widths, its ellipticity and its S/N.
MOST_PAIR_RADIUS, LEAST_PAIR_ELLIPTICITY, LEAST_PAIR_SNR = 3.0, 0.25, 7.5
GALAXY_PAIR_PENALTY = 3.0
MOST_PAIR_SHIFT = 0.5  # of its core. Two whose centroid is farther off have taken other light
CLEAR_SNR = 15.0


def find_redundant(
    scene: Scene, least_snr: np.ndarray, is_new: np.ndarray, is_later: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sources that a host could stand in for; and those hosts, which are set to be refitted.

    is_new: whether a source is yet to be weighed against its host.
    is_later: whether it was found after the tree's objects.
    """
    snr, core = scene.fits["snr"], scene.fits["core"]
    pairs = _guests_and_hosts(scene, scene.overlaps.among(snr > least_snr), is_later)
    (guest, host, _), is_redundant = pairs, _are_concentric(scene, pairs)
    is_redundant &= scene.fits["lumps"][guest] == 0
    doubtful = (is_new[guest] | is_new[host]) & ~is_redundant & (least_snr[guest] > 0)
    doubtful &= (core[host] < MOST_HOST * scene.psf.fwhm) | (snr[host] < SURE)
    doubtful &= pairs.distance < SAMPLED * core[guest]
    # The fit of a small host sees too little of a far wider guest to judge it.
    doubtful &= core[guest] < MOST_DISC * core[host]
    is_redundant[doubtful] = _worth(scene, pairs.only(doubtful)) < least_snr[guest[doubtful]] ** 2
    pairs = pairs.only(is_redundant & ~np.isin(host, guest[is_redundant]))
    _restart_hosts(scene, pairs)
    return pairs.source, pairs.neighbour


def find_halos(
    scene: Scene, is_later: np.ndarray, contrast: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sources that only spread around a brighter one, or along one side of it; and those.

    contrast: of each one's branch. A source that is fitted as far more has grown on another.
    """
    snr, core, (halo, host, distance) = scene.fits["snr"], scene.fits["core"], scene.overlaps
    is_halo = is_later[halo] & (distance < HALO_RADII * core[halo]) & (core[halo] > 2 * core[host])
    is_saturated = scene.fits["least_radius"] > 0  # so its S/N says little of its light
    is_halo &= is_saturated[host] | (snr[host] > HALO_CONTRAST * snr[halo])
    has_grown = (snr > SURE) & (snr > GROWN * contrast) & ~is_starlike(scene.models)
    has_grown &= scene.fits["lumps"] == 0
    # A point has no side of its own, so a galaxy that is clear of it stands alone.
    reach = core[halo] + (core * ~is_starlike(scene.models))[host]
    is_lobe = has_grown[halo] & (snr[host] > snr[halo]) & (distance < reach)
    pairs = scene.overlaps.only(is_halo | is_lobe)
    return pairs.only(strongest(pairs.source, snr[pairs.neighbour]))[:2]


def split(scene: Scene, roughness: Roughness, is_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where two sources fit clearly better than a galaxy, the brighter takes its place.

    Returns the indices of those galaxies, and the fainter sources' models.
    """
    models, snr, backend = scene.models, scene.fits["snr"], scene.backend
    is_suspect = is_new & (models["extended"] > 0) & (snr > LEAST_PAIR_SNR)
    is_suspect &= np.hypot(models["e1"], models["e2"]) > LEAST_PAIR_ELLIPTICITY
    is_suspect &= mean_radii(models) < MOST_PAIR_RADIUS * scene.psf.fwhm
    chosen = scene.downwards(np.flatnonzero(is_suspect))
    halves = empty_records(backend, (len(chosen), 4), MODEL)
    falls = backend.xp.empty((len(chosen), 2), np.float32)
    given = *scene.arguments(), scene.indices(chosen), halves, falls
    backend.run(KERNELS.try_splitting, len(chosen), *given)

    errors = np.multiply(SPLIT_SIGMAS, roughness[:2]) * snr[chosen, None]
    is_better = backend.to_host(falls) > errors**2 + [
        _star_pair_penalty(scene),
        GALAXY_PAIR_PENALTY,
    ]
    pairs = records_to_host(backend, halves, MODEL).reshape(-1, 2, 2)
    offsets = pairs["x"] + 1j * pairs["y"] - (places_of(models[chosen]) @ [1, 1j])[:, None, None]
    most = MOST_PAIR_SHIFT * scene.fits["core"][chosen, None] * pairs["flux"].sum(axis=2)
    is_better &= abs((offsets * pairs["flux"]).sum(axis=2)) < most
    (better,) = np.nonzero(is_better.any(axis=1))
    pairs = pairs[better, is_better[better].argmax(axis=1)]  # two stars, if both kinds would do
    brighter, fainter = np.take_along_axis(pairs, np.argsort(-pairs["flux"]), axis=1).T
    scene.restart(chosen[better], brighter)
    scene.fits[["peak_x", "peak_y"]][chosen[better]] = brighter[["x", "y"]]
    return chosen[better], fainter


def _guests_and_hosts(scene: Scene, pairs: Overlaps, is_later: np.ndarray) -> Overlaps:
    """Each doubtful source, with the stronger one whose core it most resembles."""
    snr, core, (guest, host, distance) = scene.fits["snr"], scene.fits["core"], pairs
    widest = np.maximum(core[host], DISC_OFFSET * core[guest])
    touches = distance < np.minimum(core[guest] + core[host], 2 * widest)
    doubtful = (snr[guest] < SURE) | (distance < core[host]) | is_later[guest]
    pairs = pairs.only(touches & doubtful & (snr[guest] < snr[host]))
    return pairs.only(
        strongest(pairs.source, likeness(pairs, core) + _are_concentric(scene, pairs))
    )


def _are_concentric(scene: Scene, pairs: Overlaps) -> np.ndarray:
    """Such a pair is a nucleus and its galaxy, or a star and its halo, however well it fits."""
    both = np.array([pairs.source, pairs.neighbour])
    core, flux = scene.fits["core"][both], scene.models["flux"][both]
    is_galaxy = ~is_starlike(scene.models)[both]
    is_bulge = is_galaxy.all(axis=0) & (flux.min(axis=0) > LEAST_BULGE * flux.max(axis=0))
    nearest = CONCENTRIC * np.maximum(core.min(axis=0), scene.psf.fwhm * is_galaxy.any(axis=0))
    return pairs.distance < np.maximum(nearest, is_bulge * DISC_OFFSET * core.max(axis=0))


def _worth(scene: Scene, pairs: Overlaps) -> np.ndarray:
    backend, count = scene.backend, len(pairs.source)
    listed = to_records(backend, KERNELS.records["Pair"], guest=pairs.source, host=pairs.neighbour)
    rises = backend.xp.empty(count, np.float32)
    backend.run(KERNELS.try_merging, count, *scene.arguments(), listed, rises)
    return backend.to_host(rises)


def _restart_hosts(scene: Scene, pairs: Overlaps) -> None:
    """A disc that was found after its nucleus is the better start for both."""
    flux, fits = scene.models["flux"], scene.fits
    guests, hosts, _ = pairs.only(strongest(pairs.neighbour, flux[pairs.source]))
    is_disc = (flux[guests] > flux[hosts]) & (fits["point_only"][hosts] == 0)
    is_disc &= fits["core"][guests] < MOST_DISC * fits["core"][hosts]
    starts = np.where(is_disc, guests, hosts)
    models = scene.models[starts]
    models[["x", "y"]] = scene.models[["x", "y"]][hosts]
    fits["most_log_size"][hosts] = np.maximum(*fits["most_log_size"][[hosts, starts]])
    scene.restart(hosts, models)


def _star_pair_penalty(scene: Scene) -> float:
    """Twice the log odds against a compact, elongated source being two stars."""
    if not scene.psf.trusted:
        return np.inf
    extended = scene.models["extended"][scene.fits["snr"] > CLEAR_SNR]
    stars, galaxies = np.sum(extended == 0) + 1, np.sum(extended) + 1
    odds = stars / galaxies * stars / scene.canvas.pixels.size * np.pi * scene.psf.fwhm**2
    return float(np.clip(-2 * np.log(odds) - 7, 1, 10))
