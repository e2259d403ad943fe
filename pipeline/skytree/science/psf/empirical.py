"""The PSF's look-up tables, from the tile's own stars.

Fit the stars, stack what the fits leave, add that to the tables, and repeat (Anderson and King
2000, PASP 112, 1360). Whatever the stack does not clearly show is left to the Gaussians.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from skytree.core.exposure import Exposure
from skytree.science.fit.models import new_models
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.psf.lobes import GROSS, with_lobes_of
from skytree.science.psf.lookup import (
    TAPER,
    Lookup,
    node_places,
    sample_offsets,
    sample_radii,
    taper,
)
from skytree.science.psf.profile import (
    FIRST_SHARES,
    FIRST_VARIANCES,
    Psf,
    position_terms,
    with_shares_of,
)
from skytree.science.psf.stack import PEERS, Equations, stack
from skytree.science.psf.wings import clean_wings, shared_detail

ROUNDS, SWEEPS = 4, 3
TEST_STARS, CORE_STARS, WING_STARS, SATURATED_STARS = 40, 240, 32, 12
NEGLIGIBLE = 0.012  # a misfit under this share of the light is less than stars differ by
STARS_PER_TERM, NODES = 10, 5  # the second, along each side of the tile, if the core varies
MOST_VARIATION = 0.2  # of the local light, from the middle of the tile to its edge
WING_REACH, MOST_WING_REACH = 64.0, 128  # in PSF widths, and in pixels
MOST_WINGS = 0.2  # of a star's flux
HALO_SHOWS = 2.0  # a halo is about 0.1 FWHM / r³ of the flux, and a ring shows 0.05 sigma
PEER_REACH = 0.5  # of the brightest star's halo. A star with less would add only its noise
SLIGHT, LEAST_WING_STARS = 0.1, 8  # a star with this share of a peer's flux has 1% of its weight
SHARED_NOISE = 0.5  # of a sample's variance, since it is interpolated between pixels
SATURATED_REACH = 2.5  # of a saturated star's fit, in its own half widths
FLUX_DOUBT = 0.5  # of a saturated star's first fit


def add_lookups(
    psf: Psf, exposures: Sequence[Exposure], stars: np.ndarray, saturated: np.ndarray
) -> Psf:
    """stars, saturated: cores, brightest first."""
    reach = psf.core_sampling[0]
    misfit = _misfit(psf, _place(exposures, psf, stars[:TEST_STARS]), reach)
    if misfit < NEGLIGIBLE and not len(saturated):
        return psf
    if misfit > GROSS:  # as for a defocused star, whose fit may have put any light in the wings
        psf = replace(psf, shares=FIRST_SHARES, variances=FIRST_VARIANCES)
        left, _ = _mean(
            stack(_settled(exposures, psf, stars[:TEST_STARS]), range(TEST_STARS), reach)
        )
        psf = with_lobes_of(psf, _sampled(psf.light, psf, reach) + left, 1)

    reach, oversampling = psf.core_sampling
    stars, saturated = stars[:CORE_STARS], saturated[:SATURATED_STARS]
    scenes = _place(exposures, psf, np.concatenate([saturated, stars]))
    clipped, count = len(saturated), len(saturated) + len(stars)
    terms = next(n for n in (6, 3, 1) if len(stars) >= STARS_PER_TERM * n or n == 1)
    wing_reach, peers = _wing_reach(psf, scenes, clipped, reach)
    inner = taper(sample_radii(reach, oversampling), reach)
    varying = np.zeros((*inner.shape, terms - 1))
    for round_ in range(ROUNDS):
        scenes = [_redrawn(scene, psf) for scene in scenes] if round_ else scenes
        for scene in scenes:
            scene.settle(SWEEPS)
        _anchor(psf, scenes, clipped, count, reach)
        equations = stack(scenes, range(count), reach, oversampling, terms, peers or PEERS)
        star, varying = _next_core(psf, varying, equations, reach)
        brightest, is_last = range(min(clipped + WING_STARS, count)), round_ == ROUNDS - 1
        halos = _halos(psf, scenes, brightest, wing_reach, peers, is_last) if peers else []
        borne_out = _borne_out(psf, scenes, brightest[clipped:]) if clipped and is_last else 1

        psf = with_lobes_of(with_shares_of(psf, star, oversampling), star, oversampling)
        core = inner * (star - _sampled(psf.gaussians, psf, reach, oversampling))
        wings, beyond = _next_wings(psf, halos, reach) if halos else (np.zeros((1, 1)), 0.0)
        far = (wings.sum() + beyond) * borne_out
        total = psf.mixture[0].sum() + core.sum() / oversampling**2 + far
        core, varying = core / total, varying / total
        psf = replace(
            psf,
            shares=psf.shares / total,
            lobe_profile=psf.lobe_profile / [[total], [1]],
            core=Lookup(_at_nodes(np.dstack([core, varying]), psf.tile_shape), oversampling),
            wings=Lookup((wings / total).astype(np.float32)[None, None]),
        )
        for scene in scenes:
            scene.models["flux"] *= total
    return psf


def _wing_reach(
    psf: Psf, scenes: Sequence[Scene], saturated: int, core_reach: int
) -> tuple[int, int]:
    """As far as a pupil's halo would show on the brightest few stars, and on how many.

    Farther out, a stack holds only their neighbours. Zero if it would hardly show on any.
    """
    fluxes = [np.where(scene.rows < saturated, np.inf, scene.models["flux"]) for scene in scenes]
    seen = np.cbrt(HALO_SHOWS * np.sort(np.concatenate(fluxes))[-PEERS:] * psf.fwhm)
    most = max(min(WING_REACH * psf.fwhm, MOST_WING_REACH), 2 * core_reach)
    seen = np.minimum(seen[seen > 2 * core_reach], most)
    seen = seen[seen > PEER_REACH * seen.max(initial=0)]
    return math.ceil(seen[0]) if len(seen) else 0, len(seen)


def _halos(
    psf: Psf, scenes: Sequence[Scene], stars: range, reach: int, peers: int, witnessed: bool
) -> list[np.ndarray]:
    """The stars' mean; and if it is to be witnessed, two views of it that share no neighbour.

    Those are each half of the stars. Or they are one star and itself turned by half, which far
    from its core leaves a pupil's pattern as it was.
    """
    light, fluxes = _sampled(psf.light, psf, reach), np.zeros(len(stars))
    for scene in scenes:
        is_one = scene.rows < len(stars)
        fluxes[scene.rows[is_one]] = scene.models["flux"][is_one]
    least = SLIGHT * np.sort(fluxes)[-peers:][0]
    stars = stars[: max(np.flatnonzero(fluxes >= least).max(initial=0) + 1, LEAST_WING_STARS)]

    def mean(rows: range, peers: int) -> np.ndarray:
        return light + _mean(stack(scenes, rows, reach, peers=peers))[0]

    whole = mean(stars, peers)
    if not witnessed:
        return [whole]
    if peers == 1:
        return [whole, whole, np.flip(whole)]
    return [whole, mean(stars[::2], peers - peers // 2), mean(stars[1::2], peers // 2)]


def _place(exposures: Sequence[Exposure], psf: Psf, cores: np.ndarray) -> list[Scene]:
    """The cores as points. Their `rows` are their indices."""
    # The flux that gives the light which adaptive moments found through their window.
    areas = 2 * np.pi * np.exp(2 * cores["log_sigma"]) / (psf.shares @ (2 / (1 + psf.variances)))
    scenes = [Scene(exposure, psf) for exposure in exposures]
    for index, scene in enumerate(scenes):
        (rows,) = np.nonzero(cores["exposure"] == index)
        here, window = cores[rows], scene.exposure.window
        models = new_models(psf, window, here["x"] - window.x0, here["y"] - window.y0)
        models["flux"] = areas[rows] * here["height"]
        levels = dict.fromkeys(("floor", "pedestal", "sky"), here["sky"])
        radius = SATURATED_REACH * np.exp(here["log_sigma"])
        scene.add(models, new_fits(models, point_only=1, least_radius=radius, **levels), rows)
    return scenes


def _settled(exposures: Sequence[Exposure], psf: Psf, cores: np.ndarray) -> list[Scene]:
    scenes = _place(exposures, psf, cores)
    for scene in scenes:
        scene.settle(SWEEPS)
    return scenes


def _anchor(psf: Psf, scenes: Sequence[Scene], saturated: int, count: int, reach: int) -> None:
    """Scale the saturated stars to agree with the others, wherever both kinds are measured.

    They alone show the wings. So any flux would fit them, and then set the wings' share.
    """
    if not saturated:
        return
    (bright, variance), (faint, doubt) = (
        _mean(stack(scenes, rows, reach)) for rows in (range(saturated), range(saturated, count))
    )
    star = _sampled(psf.light, psf, reach) + bright
    slope = star / (variance + doubt)
    excess = (slope * (faint - bright)).sum() / ((slope * star).sum() + FLUX_DOUBT**-2)
    for scene in scenes:
        (chosen,) = np.nonzero(scene.rows < saturated)
        models = scene.models[chosen]
        models["flux"] /= 1 + np.clip(excess, -FLUX_DOUBT, FLUX_DOUBT)
        scene.change(chosen, models)


def _borne_out(psf: Psf, scenes: Sequence[Scene], stars: range) -> float:
    """The most of the wings' spikes that these unsaturated stars may have, up to one.

    What only saturated stars show, such as a smear of their charge, is no part of a star's flux.
    """
    if not (reach := psf.wings.reach):
        return 1.0
    wings, rings = psf.wings.values[0, 0], sample_radii(reach, 1).astype(int)
    spikes = wings - _ring_means(wings, rings)[rings]
    left, variance = _mean(stack(scenes, stars, reach))
    pulls, expected = (left / variance**0.5).clip(-4, 4), spikes / variance**0.5
    # Neighbours are the noise, so it is measured in patches as large as they are.
    patches = ndimage.uniform_filter(pulls, side := math.ceil(2 * psf.fwhm))
    weight, doubt = (expected**2).sum() + 1e-9, side * patches.std()
    return float(np.clip(1 + (pulls * expected).sum() / weight + 2 * doubt / weight**0.5, 0, 1))


def _redrawn(scene: Scene, psf: Psf) -> Scene:
    fresh = Scene(scene.exposure, psf)
    fresh.add(scene.models, scene.fits, scene.rows)
    return fresh


def _sampled(
    light: Callable[..., np.ndarray], psf: Psf, reach: int, oversampling: int = 1
) -> np.ndarray:
    """`psf.light` or `psf.gaussians` in the middle of the tile, at a table's samples."""
    offsets = sample_offsets(reach, oversampling)
    return light(*psf.middle, offsets, offsets[:, None])


def _mean(equations: Equations) -> tuple[np.ndarray, np.ndarray]:
    """Of a stack against the constant term alone, and its variance."""
    variance = 1 / np.maximum(equations.matrix[..., 0, 0], 1)
    return equations.right_side[..., 0] * variance, variance


def _misfit(psf: Psf, scenes: Sequence[Scene], reach: int) -> float:
    """The root mean square of what the Gaussians clearly leave of the stars, over their own."""
    left, variance = _mean(stack(scenes, range(TEST_STARS), reach))
    light = _sampled(psf.gaussians, psf, reach)
    left -= light * (left * light).sum() / (light**2).sum()  # which is an error of flux
    return math.sqrt(max((left**2 - SHARED_NOISE * variance).sum(), 0) / (light**2).sum())


def _ring_means(values: np.ndarray, rings: np.ndarray) -> np.ndarray:
    return np.bincount(rings.ravel(), values.ravel()) / np.maximum(np.bincount(rings.ravel()), 1)


def _next_core(
    psf: Psf, varying: np.ndarray, equations: Equations, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean star; and (side, side, terms − 1), its coefficients of the other position terms."""
    oversampling, terms = len(varying) // 2 // reach, varying.shape[-1] + 1
    radius = sample_radii(reach, oversampling)
    gaussians, star = (_sampled(f, psf, reach, oversampling) for f in (psf.gaussians, psf.light))
    star -= varying @ position_terms(*psf.middle, psf.tile_shape)[1:terms]
    core, inner = np.dstack([star - gaussians, varying]), taper(radius, reach)
    looseness = np.where(np.arange(terms), MOST_VARIATION * (gaussians + abs(star))[..., None], 1)
    prior = 1 / (looseness + 1e-6) ** 2
    covariance = np.linalg.inv(equations.matrix + prior[..., None] * np.eye(terms))
    core += (covariance @ (equations.right_side - prior * core)[..., None])[..., 0]

    noise = SHARED_NOISE * np.diagonal(covariance, axis1=-2, axis2=-1)
    rings = np.rint(radius * oversampling).astype(int)
    level = _ring_means(core[..., 0], rings)[rings]
    core[..., 0] -= level
    for k in range(terms):
        core[..., k] *= _signal_share(core[..., k] ** 2, noise[..., k], 2 * radius / psf.fwhm)
    core[..., 0] += level * _signal_share(
        level**2, noise[..., 0] / (1 + 4 * radius), 2 * radius / psf.fwhm
    )

    # A star's flux does not depend on its place.
    star, varying = star * inner, core[..., 1:] * inner[..., None]
    varying -= star[..., None] * varying.sum(axis=(0, 1)) / star.sum()
    return gaussians + core[..., 0], varying


def _signal_share(power: np.ndarray, noise: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Wiener's filter, from the means in rings of unit width."""
    power, noise = (_ring_means(values, radius.astype(int)) for values in (power, noise))
    return np.interp(radius - 0.5, range(len(power)), np.maximum(1 - noise / (power + 1e-30), 0))


def _next_wings(psf: Psf, halos: Sequence[np.ndarray], core_reach: int) -> tuple[np.ndarray, float]:
    """The table takes over where the core's fades out.

    halos: as `_halos` gives them.
    """
    reach = len(halos[0]) // 2
    gaussians, radius = _sampled(psf.gaussians, psf, reach), sample_radii(reach, 1)
    excess, outer = np.array(halos) - gaussians, 1 - taper(radius, core_reach)
    wings, beyond = clean_wings(excess[0], gaussians, (1 - TAPER) * core_reach)
    # More light than any telescope scatters is that of the stars' surroundings.
    believed = MOST_WINGS / max((wings * outer).sum() + beyond, MOST_WINGS)
    if len(halos) > 1:
        wings += shared_detail((excess - wings) * outer, psf.fwhm) * taper(radius, reach)
        wings = np.maximum(wings, -gaussians)
    return believed * wings * outer, believed * beyond


def _at_nodes(core: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    count = {1: 1, 3: 2}.get(core.shape[-1], NODES)
    terms = position_terms(*node_places(count, count, shape), shape)[..., : core.shape[-1]]
    return np.tensordot(terms, core, (-1, -1)).astype(np.float32)
