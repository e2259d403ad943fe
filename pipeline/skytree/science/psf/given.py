"""From a user's pictures of a star to a `Psf` that draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import correlate1d

from maxtree_gpu.backend import resolve
from skytree.core.errors import SkytreeError
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.core.psf import PsfPictures
from skytree.science.psf.empirical import MOST_WING_REACH
from skytree.science.psf.lobes import with_lobes_of
from skytree.science.psf.lookup import Lookup, node_places, sample_offsets, sample_radii, taper
from skytree.science.psf.profile import (
    PROFILE_REACH,
    Psf,
    fit_profile,
    moffat,
    position_terms,
    with_shares_of,
)
from skytree.science.psf.stamps import RING_EDGES, core_radius, fit_cores, new_cores

MOST_NODES = 7  # along each side of the tile
NODE_TOLERANCE = 0.05  # of the distance between nodes
WING_SAMPLES_PER_FWHM, MOST_WING_SAMPLES = 5, 1 << 20
MOST_IN_A_PIXEL = 0.9  # of the flux
MOST_FWHM = 50.0  # pixels
SAMPLES_PER_FWHM = 8  # at which a core is fitted


class _Star:
    """The picture at one place of the tile."""

    def __init__(self, pictures: PsfPictures, x: float, y: float) -> None:
        from scipy.interpolate import RectBivariateSpline  # slow to load, and seldom needed

        self.place, self.picture = (x, y), pictures.at(x, y)
        self.axes = [
            (np.arange(side) - centre) / pictures.oversampling
            for side, centre in zip(self.picture.shape, pictures.centre[::-1], strict=True)
        ]
        ky, kx = (min(side - 1, 3) for side in self.picture.shape)
        self._spline = RectBivariateSpline(*self.axes, self.picture, kx=ky, ky=kx)

    def covers(self, offsets: np.ndarray, margin: float = 0) -> np.ndarray:
        return np.outer(
            *(abs(offsets - offsets.clip(*axis[[0, -1]])) <= margin for axis in self.axes)
        )

    def continued(self, offsets: np.ndarray) -> np.ndarray:
        """As `light`, but with the picture's edge carried on outside it."""
        return self._spline(offsets, offsets)

    def light(self, offsets: np.ndarray) -> np.ndarray:
        """On a square of these offsets in pixels; zero outside the picture."""
        return self.continued(offsets) * self.covers(offsets)


def psf_of_pictures(pictures: PsfPictures, shape: tuple[int, int]) -> Psf:
    """Gaussians that fit the pictures over a tile of this shape, and tables of the rest."""
    nodes = _node_count(pictures.y, shape[0]), _node_count(pictures.x, shape[1])
    x, y = node_places(*nodes, shape)
    stars = [[_Star(pictures, across, up) for across in x[0]] for up in y[:, 0]]
    middle = _Star(pictures, shape[1] / 2, shape[0] / 2)
    fwhm = _rough_fwhm(middle.picture, pictures.oversampling)
    cores = np.concatenate([_core(star, fwhm) for row in stars for star in row])
    shares, variances = fit_profile(*_profile(middle, _core(middle, fwhm)[0]), sky_ring=None)
    psf = Psf(shares, variances, _drift(cores, x, y, shape), shape, 0, trusted=True)

    reach, oversampling = psf.core_sampling
    sampled = middle.light(sample_offsets(reach, oversampling))
    psf = with_lobes_of(with_shares_of(psf, sampled, oversampling), sampled, oversampling)
    core = _table(psf, stars, reach, oversampling, lambda radius: taper(radius, reach))
    return replace(psf, core=core, wings=_wings(psf, stars, core))


def _wings(psf: Psf, stars: Sequence[Sequence[_Star]], core: Lookup) -> Lookup:
    """From where the core's table fades to the pictures' corners, as finely as is cheap."""
    corner = math.hypot(*(abs(axis).max() for axis in stars[0][0].axes))
    reach = min(math.ceil(corner) + 1, MOST_WING_REACH)
    pixels = len(stars) * len(stars[0]) * (2 * reach) ** 2
    wanted = math.ceil(WING_SAMPLES_PER_FWHM / psf.fwhm)
    oversampling = min(wanted, core.oversampling, math.isqrt(MOST_WING_SAMPLES // pixels) or 1)
    end = reach if corner > reach else math.inf
    return _table(
        psf, stars, reach, oversampling, lambda r: (1 - taper(r, core.reach)) * taper(r, end)
    )


def _table(
    psf: Psf,
    stars: Sequence[Sequence[_Star]],
    reach: int,
    oversampling: int,
    share: Callable[[np.ndarray], np.ndarray],
) -> Lookup:
    """Of what the Gaussians lack, this share by radius. They alone go on where a picture ends."""
    offsets = sample_offsets(reach, oversampling)
    excess = np.array(
        [
            [s.continued(offsets) - psf.gaussians(*s.place, offsets, offsets[:, None]) for s in row]
            for row in stars
        ]
    )
    # Bilinear interpolation adds a twelfth of the second differences, on average.
    excess -= sum(correlate1d(excess, [1, -2, 1], axis) for axis in (2, 3)) / 12
    star = stars[0][0]
    window = share(sample_radii(reach, oversampling)) * star.covers(offsets, 1 / oversampling)
    edge = float(max(abs(axis).max() for axis in star.axes))
    return Lookup((excess * window).astype(np.float32), oversampling, edge)


def _node_count(given: tuple[float, ...], side: int) -> int:
    """The fewest even nodes along the tile that have one at each of the given nodes on it."""
    if len(given) == 1:
        return 1
    shares = np.clip(np.divide(given, side), 0, 1)
    for count in range(2, MOST_NODES):
        steps = shares * (count - 1)
        if abs(steps - steps.round()).max() < NODE_TOLERANCE:
            return count
    return MOST_NODES


def _rough_fwhm(picture: np.ndarray, oversampling: float) -> float:
    """From the area above half the peak."""
    fwhm = math.sqrt(4 / math.pi * (picture >= picture.max() / 2).sum()) / oversampling
    if picture.max() > MOST_IN_A_PIXEL:
        raise SkytreeError("psf.image: its star is narrower than a pixel; check psf.oversampling")
    if fwhm > MOST_FWHM:
        raise SkytreeError(
            f"psf.image: its star is {fwhm:.0f} pixels wide, and the limit is {MOST_FWHM:.0f}; "
            "check psf.oversampling"
        )
    return fwhm


def _core(star: _Star, fwhm: float) -> np.ndarray:
    """The Gaussian that fits it, in pixels from the star's centre, as an array of one `CORE`."""
    step, half = fwhm / SAMPLES_PER_FWHM, 6 * SAMPLES_PER_FWHM
    light = star.light(np.arange(-half, half + 1) * step).astype(np.float32)
    planes = light, np.ones_like(light), np.zeros(light.shape, np.uint8)
    picture = Exposure(Window.whole(light.shape), resolve("cpu"), *planes, 0.0)
    core = fit_cores(picture, new_cores(np.full(1, half), np.full(1, half), SAMPLES_PER_FWHM, 0))
    if not core["height"].all():
        raise SkytreeError("psf.image: it does not show one star")
    core["x"], core["y"] = 0, 0  # where the Gaussians will be drawn
    core["log_sigma"] += math.log(step)
    return core


def _profile(star: _Star, core: np.void) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The radii, heights and errors of its rings, for `fit_profile`."""
    offsets = math.exp(core["log_sigma"]) * np.linspace(-PROFILE_REACH, PROFILE_REACH, 221)
    covered = star.covers(offsets)
    radius = core_radius(core, offsets, offsets[:, None])[covered]
    rings = np.digitize(radius, RING_EDGES)
    used = np.flatnonzero(counts := np.bincount(rings)[: len(RING_EDGES)])
    radius, height = (
        np.bincount(rings, values)[used] / counts[used]
        for values in (radius, star.light(offsets)[covered] / core["height"])
    )
    return radius, height, (0.005 * moffat(radius) + 1e-5) * np.sqrt(1 + radius)


def _drift(cores: np.ndarray, x: np.ndarray, y: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """With only the terms that so many nodes fix."""
    rows, columns = x.shape
    used = np.array([True, columns > 1, rows > 1, columns > 2, min(columns, rows) > 1, rows > 2])
    shapes = np.column_stack([cores[name] for name in ("log_sigma", "e1", "e2")])
    drift = np.zeros((6, 3))
    drift[used] = np.linalg.lstsq(position_terms(x.ravel(), y.ravel(), shape)[:, used], shapes)[0]
    return drift
