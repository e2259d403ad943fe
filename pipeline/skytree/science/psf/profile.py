"""The PSF: a sum of Gaussians that drifts over the tile, and look-up tables of what they lack."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import chndtr

from skytree.science.psf.lookup import TAPER, Lookup, sample_offsets, sample_radii, taper

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
# Radii and variances here are in units of the Gaussian that best fits the PSF's core.
PROFILE_REACH = 22.0
FIRST_VARIANCES = np.array([0.55, 1.3, 3.6, 11.0, 42.0])
FIRST_SHARES = np.array([0.25, 0.45, 0.22, 0.06, 0.02])
# Where stars say nothing of the wings, a Moffat profile of index 3 stands in, loosely.
MOFFAT_INDEX, MOFFAT_SCALE, MOFFAT_PEAK, PRIOR_LOOSENESS = 3.0, 4.6, 1.09, 3.0
FAINTEST_RING, ENCLOSED_ERROR = 0.002, 0.01  # of the core's peak, and of its flux
LEAST_CORE_REACH = 13  # pixels, since a sharp PSF is a pupil's, and has many rings
CORE_LEVEL = 0.1  # of the peak
SHARE_ERROR, SHARE_SCATTER = 0.002, 0.3  # of the flux; and of a share, about its first fit


def position_terms(x: Any, y: Any, shape: tuple[int, int]) -> np.ndarray:
    """The six terms of a quadratic over a tile."""
    u, v = 2 * np.asarray(x, float) / shape[1] - 1, 2 * np.asarray(y, float) / shape[0] - 1
    u, v = np.broadcast_arrays(np.clip(u, -1, 1), np.clip(v, -1, 1))
    return np.stack([np.ones_like(u), u, v, u * u - 1 / 3, u * v, v * v - 1 / 3], axis=-1)


@dataclass(frozen=True)
class Psf:
    """`drift` turns `position_terms` into the log of the core's sigma and its two ellipticities.

    `stars` is how many stars it was measured on. It is `trusted` to tell stars from galaxies if
    those were enough, or if the user gave it.

    The Gaussians alone are what blurs a galaxy. `core` adds a star's rings and its lopsidedness,
    and `wings` its spikes and halo. The whole has a flux of one, so `shares` may sum to less.

    If it has `lobes`, the Gaussians are a copy of `lobe_profile` at each of those, and the
    concentric ones only stand in for them where nothing is fitted. See `mixture`.
    """

    shares: np.ndarray
    variances: np.ndarray
    drift: np.ndarray
    tile_shape: tuple[int, int]
    stars: int
    trusted: bool
    mostly_stars: bool = False  # among the bright, isolated sources
    core: Lookup = field(default_factory=Lookup)
    wings: Lookup = field(default_factory=Lookup)
    lobes: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    lobe_profile: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))

    @property
    def mixture(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A profile's shares and variances; and each copy's share, dx and dy, in core sigmas."""
        if len(self.lobes):
            return self.lobe_profile[0], self.lobe_profile[1], self.lobes
        return self.shares, self.variances, np.array([[1.0, 0, 0]])

    @property
    def core_sampling(self) -> tuple[int, int]:
        if not len(self.lobes):
            return core_sampling(self.fwhm)
        extent = np.hypot(*self.lobes[:, 1:].T).max() * self.fwhm / FWHM_PER_SIGMA
        return core_sampling(self.fwhm * math.sqrt(self.lobe_profile[1, 0]), extent)

    @cached_property
    def _fwhm_per_sigma(self) -> float:
        radius = np.linspace(0, 4, 400)
        profile = radial_profile(self.shares, self.variances, radius)
        return 2 * float(np.interp(-profile[0] / 2, -profile, radius))

    @property
    def fwhm(self) -> float:
        """The typical width in pixels of the Gaussian that fits the core; lengths scale with it."""
        return FWHM_PER_SIGMA * float(np.exp(self.drift[0, 0]))

    @property
    def finest_fwhm(self) -> float:
        """The width of its finest detail, in pixels: no light from the sky is sharper."""
        finest = self.fwhm * math.exp(-math.asinh(math.hypot(*self.drift[0, 1:])) / 2)
        # A core falls into its first dark ring faster than a Gaussian does.
        steps = np.linspace(-1, 1, 17) * self.fwhm
        star = self.light(*self.middle, steps, steps[:, None])
        core = star > CORE_LEVEL * star.max()
        for dx, dy in (1, 0), (0, 1), (1, 1), (1, -1):
            sides = [
                self.light(*self.middle, steps + k * dx, steps[:, None] + k * dy) for k in (-1, 1)
            ]
            ratios = np.mean(sides, axis=0)[core] / star[core]
            fall = -math.log(np.clip(ratios.min(), 1e-6, 0.99))
            finest = min(finest, FWHM_PER_SIGMA * math.hypot(dx, dy) / math.sqrt(2 * fall))
        return finest

    def fwhm_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The true full width at half maximum, in pixels."""
        return self._fwhm_per_sigma * np.exp(
            position_terms(x, y, self.tile_shape) @ self.drift[:, 0]
        )

    def covariance_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(3, points): xx, xy and yy of the Gaussian that fits the core, in pixels."""
        log_sigma, e1, e2 = (position_terms(x, y, self.tile_shape) @ self.drift).T
        mean = np.sqrt(1 + e1**2 + e2**2)
        return np.exp(2 * log_sigma) * np.array([mean + e1, e2, mean - e1])

    @property
    def middle(self) -> tuple[float, float]:
        """Of the tile."""
        return self.tile_shape[1] / 2, self.tile_shape[0] / 2

    def across(self, x: Any, y: Any) -> tuple[Any, Any]:
        """How far these places lie across the tile, from zero to one."""
        return x / self.tile_shape[1], y / self.tile_shape[0]

    def gaussians(self, x: float, y: float, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """Their part of `light`."""
        xx, xy, yy = self.covariance_at(np.array([x]), np.array([y]))[:, 0]
        size = math.sqrt(xx * yy - xy**2)
        (shares, variances, lobes), light = self.mixture, np.zeros(np.broadcast(dx, dy).shape)
        for share, across, up in lobes * [1, math.sqrt(size), math.sqrt(size)]:
            u, v = dx - across, dy - up
            radius = np.sqrt(yy * u**2 - 2 * xy * u * v + xx * v**2) / size
            light += share * radial_profile(shares, variances, radius.ravel()).reshape(light.shape)
        return light / (2 * math.pi * size)

    def light(self, x: float, y: float, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """The share of the flux of a star at (x, y) in the pixels at these offsets from it."""
        core, wings = (table.at(*self.across(x, y), dx, dy) for table in (self.core, self.wings))
        return self.gaussians(x, y, dx, dy) + core + wings

    def ceiling(self, radius: np.ndarray) -> np.ndarray:
        """The most that its tables put in a pixel this far out. Beyond them, rings fall as r⁻³."""
        levels = np.zeros(len(radius))
        for table in (table for table in (self.core, self.wings) if table.reach):
            last = max(int((1 - TAPER) * table.reach), 1)
            within = table.ceilings[np.minimum(radius, last).astype(int)]
            is_outermost = table is self.wings or not self.wings.reach
            beyond = is_outermost * (last / np.maximum(radius, last)) ** 3
            levels = np.maximum(levels, within * np.where(radius < table.reach, 1, beyond))
        return levels

    def reach_at(self, x: float, y: float) -> int:
        """The radius in pixels to which it is known."""
        xx, _, yy = self.covariance_at(np.array([x]), np.array([y]))[:, 0]
        gaussians = math.ceil(PROFILE_REACH * math.sqrt(max(xx, yy)))
        return max(gaussians, self.core.reach, self.wings.reach)

    def stamp(self, x: float, y: float) -> np.ndarray:
        """A star of unit flux at this place of the tile, centred on an odd square of pixels."""
        offsets = np.arange(-self.reach_at(x, y), self.reach_at(x, y) + 1)
        return self.light(x, y, offsets, offsets[:, None])

    def share_within(self, radius: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the light of a star at each place."""
        xx, _, yy = self.covariance_at(x, y)
        shares, variances, lobes = self.mixture
        squares = (2 * radius**2 / (xx + yy))[:, None] / variances
        offsets = (lobes[:, 1:] ** 2).sum(axis=1)[:, None] / variances
        gaussians = lobes[:, 0] @ np.array([_inside(squares, one) @ shares for one in offsets])
        tables = (table for table in (self.core, self.wings) if table.reach)
        return gaussians + sum(table.within(*self.across(x, y), radius) for table in tables)

    def as_arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays |= {"core": self.core.values, "wings": self.wings.values}
        arrays["oversampling"] = self.core.oversampling, self.wings.oversampling
        arrays["edge"] = self.core.edge, self.wings.edge
        return {name: np.asarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Psf:
        values: dict[str, Any] = {k: v if v.ndim else v.item() for k, v in arrays.items()}
        values["tile_shape"] = tuple(arrays["tile_shape"].tolist())
        factors, edges = values.pop("oversampling").tolist(), values.pop("edge").tolist()
        for name, *layout in zip(("core", "wings"), factors, edges, strict=True):
            values[name] = Lookup(arrays[name], *layout)
        return cls(**values)


def _inside(squared_radius: np.ndarray, squared_offset: np.ndarray) -> np.ndarray:
    """The share of a round Gaussian in a circle that is off its centre; both in its sigmas."""
    if squared_offset.any():
        return chndtr(squared_radius, 2, squared_offset)
    return -np.expm1(-squared_radius / 2)


def core_sampling(fwhm: float, extent: float = 0.0) -> tuple[int, int]:
    """The reach in pixels, and the oversampling, of the table of a PSF's core.

    extent: how far off its centre lie lobes of this width.
    """
    reach = max(math.ceil(extent + 3.5 * fwhm) + 2, LEAST_CORE_REACH)
    return reach, min(math.ceil(math.sqrt(24 / (fwhm + 2 * extent))), 4)


def radial_profile(shares: np.ndarray, variances: np.ndarray, radius: np.ndarray) -> np.ndarray:
    # An exponential that underflows is many times slower.
    falls = np.minimum(np.outer(0.5 / variances, radius**2), 100)
    return (shares / variances) @ np.exp(-falls)


def moffat(radius: Any) -> Any:
    """The usual profile of a star, with a peak of one."""
    return (1 + radius**2 / MOFFAT_SCALE) ** -MOFFAT_INDEX


def fit_profile(
    radius: np.ndarray, height: np.ndarray, error: np.ndarray, *, sky_ring: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The shares and variances that fit a profile given relative to its core Gaussian's peak.

    The radii rise. `sky_ring` is the radius whose level was taken for the sky. With no data,
    the result is the Moffat profile that stands in.
    """
    knots = np.append(np.linspace(0, 3, 10), np.geomspace(3.4, PROFILE_REACH, 14))
    prior = MOFFAT_PEAK * moffat(knots)
    looseness = (PRIOR_LOOSENESS if len(radius) else 0.02) * prior + 2e-5
    radii = np.concatenate([radius, knots])
    wanted, errors = np.concatenate([height, prior]), np.concatenate([error, looseness])
    first = np.log(np.concatenate([1.4 * FIRST_SHARES, FIRST_VARIANCES]))
    count, measured = len(FIRST_SHARES), len(radius)
    # No sum of Gaussians has diffraction rings. It may stray by their height, not lose light.
    rings = np.maximum(
        height - np.minimum.accumulate(np.maximum(height, 0) + 3 * error) - 3 * error, 0
    )
    areas = (
        np.gradient(radius**2 / 2) if rings.max(initial=0) > FAINTEST_RING else np.zeros(measured)
    )
    enclosed_error = np.hypot(np.sqrt(np.cumsum((areas * error) ** 2)), ENCLOSED_ERROR)
    if areas.any():
        errors[:measured] += np.maximum.accumulate(rings[::-1])[::-1]

    tethers = np.repeat([3.0, 0.4], count)

    def terms(logs: np.ndarray) -> np.ndarray:
        """(radii, parameters): the model's slope by each log. The first `count` sum to it."""
        shares, variances = np.exp(logs[:count]), np.exp(logs[count:])
        exponents = 0.5 * np.append(radii, sky_ring or np.inf)[:, None] ** 2 / variances
        gaussians = np.exp(-exponents) * shares / variances
        slopes = np.hstack([gaussians, gaussians * (np.minimum(exponents, 1e3) - 1)])
        slopes[:measured] -= slopes[-1]
        return slopes[:-1]

    def weigh(change: np.ndarray) -> np.ndarray:
        """Columns of changes to the profile as pulls, and then as pulls on the enclosed light."""
        enclosed = np.cumsum(areas[:, None] * change[:measured], axis=0)
        return np.vstack([change / errors[:, None], enclosed / enclosed_error[:, None]])

    def misfit(logs: np.ndarray) -> np.ndarray:
        excess = terms(logs)[:, :count].sum(axis=1) - wanted
        return np.append(weigh(excess[:, None]), (logs - first) / tethers)

    def slopes(logs: np.ndarray) -> np.ndarray:
        return np.vstack([weigh(terms(logs)), np.diag(1 / tethers)])

    logs = least_squares(misfit, first, slopes, (first - 8, first + 3), ftol=1e-4, max_nfev=40).x
    order = np.argsort(logs[count:])
    shares = np.exp(logs[:count])[order]
    return shares / shares.sum(), np.exp(logs[count:])[order]


def with_shares_of(psf: Psf, star: np.ndarray, oversampling: int) -> Psf:
    """With the shares that best stand in for a star's core, sampled as in a table.

    What they leave should hold no light, since a galaxy blurs it away; and it should not show
    through a matched filter, since that is all that `method: tree` uses.
    """
    reach = len(star) // 2 // oversampling
    offsets, radius = sample_offsets(reach, oversampling), sample_radii(reach, oversampling)
    alone = (replace(psf, shares=one, lobes=psf.lobes[:0]) for one in np.eye(len(psf.shares)))
    each = np.array([p.gaussians(*psf.middle, offsets, offsets[:, None]).ravel() for p in alone])
    circles = [taper(radius, r).ravel() for r in np.geomspace(psf.fwhm / 2, reach, 8)]
    matched = psf.shares @ each
    tests = np.array([*circles, matched * oversampling**2 / (matched @ matched)])
    tests /= (
        oversampling**2 * np.array([*7 * [10 * SHARE_ERROR], SHARE_ERROR, SHARE_ERROR])[:, None]
    )
    tethers = 1 / (SHARE_SCATTER * psf.shares + SHARE_ERROR)
    design = np.vstack([tests @ each.T, np.diag(tethers)])
    shares = nnls(design, np.append(tests @ star.ravel(), tethers * psf.shares))[0]
    return replace(psf, shares=shares + 1e-6)


def psf_of_width(fwhm: float, tile_shape: tuple[int, int], *, trusted: bool) -> Psf:
    """A round Moffat profile."""
    nothing = np.zeros(0)
    shares, variances = fit_profile(nothing, nothing, nothing, sky_ring=None)
    psf = Psf(shares, variances, np.zeros((6, 3)), tile_shape, 0, trusted)
    psf.drift[0, 0] = np.log(fwhm / psf.fwhm_at(np.zeros(1), np.zeros(1))[0])
    return psf
