"""One image against one list of reference stars: the WCS and the zero point that fit them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skytree.core.sphere import ARCSEC, directions_of, east_and_north
from skytree.io.tile import Tile
from skytree.io.wcs.celestial import SkyWcs
from skytree.io.wcs.correct import corrected
from skytree.survey.calibrate.stars import Stars

REACH_ARCSEC, REACH_WIDTHS = 75.0, 10  # how far a WCS may be off; the greater holds
FEWEST_FOR_A_ZEROPOINT = 3
# A large correction meets the distortion elsewhere, so it is fitted again until it is this small.
MOST_PASSES, SETTLED = 4, 0.1  # PSF widths
# In PSF widths. A PSF flux that is taken this far from its star is 3% too low.
LARGE_OFFSET = 0.15
LARGE_SCATTER = 0.3
LARGE_MAG_OFFSET, LARGE_MAG_SCATTER = 0.1, 0.3


@dataclass(frozen=True)
class Standards:
    """Reference stars, brightest first. `mag` is NaN where it is not known."""

    ra: np.ndarray
    dec: np.ndarray
    mag: np.ndarray

    @classmethod
    def of(cls, tile: Tile, stars: Stars) -> Standards:
        assert tile.wcs
        return cls(*tile.wcs.to_icrs(stars.x, stars.y), stars.mag + (tile.zeropoint or 0))


@dataclass(frozen=True)
class Solution:
    """zeropoint: None if too few of the matches have magnitudes.

    columns: of the TILES table.
    move: the typical distance in PSF widths by which the matches are moved, if it is significant.
    scatter: in PSF widths.
    """

    wcs: SkyWcs
    zeropoint: float | None
    columns: dict[str, Any]
    move: float
    scatter: float

    def doubts(self) -> list[str]:
        """What the user should know if this is applied."""
        found = {
            "positions scatter by much of a PSF width about their fit, which is linear; "
            "the header's distortion may be wrong": self.scatter > LARGE_SCATTER,
            f"magnitudes scatter by over {LARGE_MAG_SCATTER} about their zero point; "
            "the bands may differ": self.columns.get("mag_scatter", 0) > LARGE_MAG_SCATTER,
        }
        return [doubt for doubt, holds in found.items() if holds]

    def without_zeropoint(self) -> Solution:
        columns = {name: v for name, v in self.columns.items() if "mag" not in name}
        return replace(self, zeropoint=None, columns=columns)


def reach_of(tile: Tile, stars: Stars) -> float:
    """In pixels."""
    assert tile.wcs
    return max(REACH_ARCSEC / tile.wcs.pixel_scale, REACH_WIDTHS * stars.fwhm)


def solve(tile: Tile, stars: Stars, standards: Standards, *, may_turn: bool) -> Solution | None:
    """None if too few stars match. `may_turn` also searches rotations and scales, at some cost."""
    from skytree.science import astrometry

    if not tile.wcs or min(len(stars), len(standards.ra)) < astrometry.FEWEST_MATCHES:
        return None
    centre = (np.array(tile.shape[::-1]) - 1) / 2

    def placed(wcs: SkyWcs, chosen: Any) -> np.ndarray:
        x, y = wcs.to_pixels(standards.ra[chosen], standards.dec[chosen])
        return x + 1j * y - complex(*centre)

    places, wanted = stars.x + 1j * stars.y - complex(*centre), placed(tile.wcs, slice(None))
    known = astrometry.resolved(wanted, stars.fwhm)
    reach = reach_of(tile, stars)
    guess = astrometry.find_pattern(places, wanted[known], reach, stars.fwhm, may_turn=may_turn)
    if guess is None:
        return None
    # The first pairs allow for the coarseness of the vote.
    wcs, after, radius = tile.wcs, wanted[known], max(stars.fwhm, reach / astrometry.MOST_CELLS)
    for _ in range(MOST_PASSES):
        if (match := astrometry.refine(places, stars.error, after, guess, radius)) is None:
            return None
        shift = np.array([match.affine.shift.real, match.affine.shift.imag])
        wcs = corrected(wcs, centre, shift, match.affine.matrix)
        mine, theirs = match.stars, known[match.references]
        if abs(match.affine(places[mine]) - places[mine]).max() < SETTLED * stars.fwhm:
            break
        after, guess, radius = placed(wcs, known), astrometry.Affine(), stars.fwhm
        known, after = known[np.isfinite(after)], after[np.isfinite(after)]

    after = placed(wcs, theirs)
    scatter = astrometry.scatter_of(after - places[mine])
    move = float(np.median(abs(after - wanted[theirs])))
    columns = _offsets(tile.wcs, wcs, centre)
    columns |= {"matches": len(mine), "position_scatter": scatter * wcs.pixel_scale}
    zeropoints, zeropoint = standards.mag[theirs] - stars.mag[mine], None
    if (usable := np.isfinite(zeropoints)).sum() >= FEWEST_FOR_A_ZEROPOINT:
        errors = stars.magerr[mine][usable]
        zeropoint, columns["mag_scatter"] = astrometry.robust_mean(zeropoints[usable], errors)
        if tile.zeropoint is not None:
            columns["offset_mag"] = zeropoint - tile.zeropoint
    move *= move > astrometry.CLIP * scatter / math.sqrt(len(mine))
    return Solution(wcs, zeropoint, columns, move / stars.fwhm, scatter / stars.fwhm)


def _offsets(old: SkyWcs, new: SkyWcs, centre: np.ndarray) -> dict[str, Any]:
    before, after = old.to_icrs(*centre), new.to_icrs(*centre)
    moved = (directions_of(*after) - directions_of(*before)) / ARCSEC
    east, north = (float(moved @ axis) for axis in east_and_north(*before))
    (a, b), (c, d) = new.jacobian(*centre) @ np.linalg.inv(old.jacobian(*centre))
    return {
        "offset_ra": east,
        "offset_dec": north,
        "offset_angle": math.degrees(math.atan2(b - c, a + d)),
        "offset_scale": math.sqrt(a * d - b * c) - 1,
    }
