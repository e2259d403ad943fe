"""The tiles that stand out from the rest of their survey."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skytree.catalog.columns import Rows

FEWEST_TILES = 5  # that say what is usual
SIGMAS = 4.0
SIGMA_PER_MAD = 1.4826
# In a very even survey, a few sigmas are nothing to look at. Relative, or in magnitudes.
LEAST_SCATTER = 0.04


@dataclass(frozen=True)
class Outlier:
    """One quantity of the tile in row `index` of TILES."""

    index: int
    quantity: str
    value: float
    usual: float
    sigmas: float


def find_outliers(tiles: Rows) -> list[Outlier]:
    """Values far from the median by the survey's own scatter, the farthest first."""
    with np.errstate(all="ignore"):
        pixels, sources = tiles["usable_pixels"], tiles["primary"]
        quantities = {
            name: (tiles[name], 0.0) for name in (width_column(tiles), depth_column(tiles))
        }
        quantities["sources per megapixel"] = 1e6 * sources / pixels, _poisson(sources)
        quantities["usable share"] = pixels / tiles["width"] / tiles["height"], 0.0
    found = []
    for name, (values, noise) in quantities.items():
        known = np.flatnonzero((tiles["status"] == "done") & np.isfinite(values))
        if len(known) < FEWEST_TILES:
            continue
        values, usual = values[known], float(np.median(values[known]))
        least = max(LEAST_SCATTER, noise) * (1 if name == "depth_mag" else abs(usual))
        scatter = max(SIGMA_PER_MAD * np.median(abs(values - usual)), least) or np.inf
        found += [
            Outlier(int(index), name, float(value), usual, float(abs(value - usual) / scatter))
            for index, value in zip(known, values, strict=True)
            if abs(value - usual) > SIGMAS * scatter
        ]
    return sorted(found, key=lambda outlier: -outlier.sigmas)


def width_column(tiles: Rows) -> str:
    """The PSF's width: on the sky, if any tile has a WCS."""
    return "seeing" if np.isfinite(tiles["seeing"]).any() else "fwhm"


def depth_column(tiles: Rows) -> str:
    """The depth: as a magnitude, if any tile has a zero point."""
    return "depth_mag" if np.isfinite(tiles["depth_mag"]).any() else "depth"


def _poisson(counts: np.ndarray) -> float:
    """The relative noise of a usual count."""
    return max(float(np.median(counts)), 1) ** -0.5
