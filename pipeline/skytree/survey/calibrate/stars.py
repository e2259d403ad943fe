"""The bright, clean sources by which an image is matched to another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skytree.catalog.flags import Flag

if TYPE_CHECKING:
    from skytree.survey.tile.revisit import Image

LEAST_SNR, MOST_STARS = 10.0, 2000
UNFIT = Flag.SATURATED | Flag.MASKED | Flag.DIFFUSE
REGION = 1024


@dataclass(frozen=True)
class Stars:
    """Brightest first, in the image's pixels. Compact galaxies serve for positions too.

    mag: -2.5 log10(flux), of lone stars only; else NaN.
    """

    x: np.ndarray
    y: np.ndarray
    error: np.ndarray
    mag: np.ndarray
    magerr: np.ndarray
    fwhm: float

    def __len__(self) -> int:
        return len(self.x)

    @classmethod
    def among(cls, rows: Mapping[str, np.ndarray], fwhm: float) -> Stars:
        """Of a tile's rows, or of its classified sources."""
        with np.errstate(invalid="ignore", divide="ignore"):
            good = rows["is_primary"] & (rows["flags"] & UNFIT == 0) & (rows["flux_total"] > 0)
            good &= rows["flux_psf"] > LEAST_SNR * rows["fluxerr_psf"]
        (chosen,) = np.nonzero(good & np.isfinite(rows["x"] + rows["y"] + rows["xerr"]))
        chosen = chosen[np.argsort(-rows["flux_psf"][chosen], stable=True)[:MOST_STARS]]
        x, y, error, flux, fluxerr, p_star = (
            rows[name][chosen].astype(float)
            for name in ("x", "y", "xerr", "flux_total", "fluxerr_total", "p_star")
        )
        lone_star = ~(p_star < 0.5) & (rows["flags"][chosen] & Flag.BLENDED == 0)
        mag = np.where(lone_star, -2.5 * np.log10(flux), np.nan)
        return cls(x, y, error, mag, 2.5 / np.log(10) * fluxerr / flux, fwhm)

    @classmethod
    def on(cls, image: Image, most_regions: int) -> Stars:
        """Extracted from regions that are spread over the image."""
        from skytree import science

        fwhm, regions = image.calibration.summary["fwhm"], image.regions(REGION)
        if not regions:
            return cls(*np.zeros((5, 0)), fwhm)  # type: ignore[call-arg]
        # Steps of the golden ratio fall in no one row or column of a grid.
        spread = np.argsort(np.arange(len(regions)) * (5**0.5 - 1) / 2 % 1)[:most_regions]
        columns = image.extract([regions[index] for index in sorted(spread)])
        return cls.among(science.classify(columns, image.calibration), fwhm)
