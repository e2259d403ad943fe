"""Pixel areas, for frames whose flat field made the sky even while the pixels differ in size."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skytree.core.pixels import Window
from skytree.io.archives.convention import Archive
from skytree.io.archives.units import flux_unit
from skytree.io.archives.zeropoint import nominal_area
from skytree.io.fits.header import Header
from skytree.io.wcs.celestial import SkyWcs

DEGREE, NODES = 4, 9
FRAME_NAME = re.compile(r"_(fl[tc]|cr[jc])\.fits")
# A stated scale that is further than this from the WCS's, in area, is of other pixels.
PLAUSIBLE_RATIO = 1.4


@dataclass(frozen=True)
class PixelArea:
    """Each pixel's area over that of the zero point's: Σ cᵢⱼ (y / height)ⁱ (x / width)ʲ."""

    coefficients: tuple[tuple[float, ...], ...]
    shape: tuple[int, int]

    def over(self, window: Window) -> np.ndarray:
        return self._at(np.arange(window.y0, window.y1), np.arange(window.x0, window.x1))

    def __str__(self) -> str:
        areas = self._at(*(np.linspace(0, side - 1, NODES) for side in self.shape))
        return f"{areas.min():.3f} to {areas.max():.3f}"

    def _at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        height, width = self.shape
        return np.polynomial.polynomial.polygrid2d(
            rows / height, columns / width, self.coefficients
        )


def is_needed(header: Header, archives: Sequence[Archive], name: str, has_dq: bool) -> bool:
    """Whether a source's summed pixels depend on where it falls. Mosaics have no DQ or SIP."""
    if any(archive.resampled for archive in archives):
        return False
    distorted = header.text("CTYPE1").upper().endswith("-SIP")
    if _is_surface_brightness(header):
        return distorted
    flat_fielded = header.text("FLATCORR").upper() not in ("PERFORM", "OMIT")
    instrument = any(archive.undistorted_scale is not None for archive in archives)
    return instrument and flat_fielded and (distorted or has_dq or bool(FRAME_NAME.search(name)))


def pixel_area(
    header: Header, archives: Sequence[Archive], wcs: SkyWcs, shape: tuple[int, int]
) -> tuple[PixelArea, str] | None:
    """The WCS's areas, and what they are relative to; None if part of the tile is off the sky."""
    y, x = (grid.ravel() for grid in np.meshgrid(*[np.linspace(0, 1, NODES)] * 2))
    smooth = replace(wcs, lookup_cards="", lookup_tables=b"")  # as STScI's own maps are
    (a, b), (c, d) = np.moveaxis(smooth.jacobian(x * shape[1], y * shape[0]), 0, -1)
    if not np.all((areas := abs(a * d - b * c)) > 0):
        return None
    reference, origin = _reference(header, archives, wcs)
    terms = np.polynomial.polynomial.polyvander2d(y, x, [DEGREE, DEGREE])
    fit = np.linalg.lstsq(terms, areas / reference)[0].round(8).reshape(DEGREE + 1, -1)
    return PixelArea(tuple(map(tuple, fit.tolist())), shape), f"the WCS, over {origin}"


def _is_surface_brightness(header: Header) -> bool:
    unit = flux_unit(header)
    return unit is not None and unit.per in ("sr", "arcsec2")


def _reference(header: Header, archives: Sequence[Archive], wcs: SkyWcs) -> tuple[float, str]:
    """The square arcseconds of the pixel that the zero point is for."""
    central = wcs.pixel_scale**2
    if _is_surface_brightness(header):
        return nominal_area(header, wcs.pixel_scale).value or central, "the zero point's pixel"
    detector = header.text("DETECTOR").upper()
    sides = [(header.positive("IDCSCALE"), "IDCSCALE")]
    sides += [
        (archive.undistorted_scale.get(detector), f"the nominal pixel of {detector}")
        for archive in archives
        if archive.undistorted_scale
    ]
    for side, origin in sides:
        if side and 1 / PLAUSIBLE_RATIO < side**2 / central < PLAUSIBLE_RATIO:
            return side**2, origin
    if any(archive.undistorted_scale is not None for archive in archives):
        x, y = (header.number(card, 1.0) - 1 for card in ("CRPIX1", "CRPIX2"))
        if (area := float(abs(np.linalg.det(wcs.jacobian(x, y))))) > 0:
            return area, "the reference pixel"
    return central, "the central pixel"
