"""The PSF of a tile that is shown, and how well it fits that tile's stars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from skytree.catalog.flags import Flag
from skytree.catalog.outlines import COLOURS
from skytree.core.pixels import Window
from skytree.view import drawing
from skytree.view.charts import Chart, Series
from skytree.view.report import figures
from skytree.view.report.tiles import Example, read_windows
from skytree.view.stretch import signed, stretched
from skytree.view.windows import window_on

MOST_STARS, ACROSS, LEAST_SNR = 8, 4, 20
STAMP_WIDTHS, GROWTH_WIDTHS = 5, 12  # the radii, in PSF widths, of a stamp and of the growth curve


@dataclass(frozen=True)
class _Star:
    """Its pixels, less the sky and every other source; and those less its own model too."""

    light: np.ndarray
    residual: np.ndarray
    radius: np.ndarray
    flux: float


def sections(examples: Sequence[Example], scratch: Path, *, residuals: bool) -> str:
    parts = []
    for example in examples:
        psf = example.model.psf
        origin = f"measured on {psf.stars:,} stars" if psf.stars else "as given"
        title = f"At the middle, {origin if psf.trusted else 'as guessed'}"
        shown = figures.psf_stamp(title, psf.stamp(*psf.middle), psf.fwhm)
        if psf.trusted and drawing.is_clean_star(example.rows).any():
            whole = Window.whole(example.tile.shape)
            shown += figures.psf_stars("Bright stars over the tile", example.rows, whole)
        if psf.trusted:
            stars = _stars(example, scratch) if residuals else []
            shown += figures.chart(_growth(example, stars))
            shown += _stamps(stars, example.levels[1]) if stars else ""
        parts.append(f'<h3>{escape(example.title)}</h3><div class="figures">{shown}</div>')
    return "".join(parts)


def _stars(example: Example, scratch: Path) -> list[_Star]:
    """The brightest that lie well inside the tile, those with no neighbour first."""
    rows, model = example.rows, example.model
    half, (height, width) = round(STAMP_WIDTHS * model.psf.fwhm), example.tile.shape
    inner = Window(half, height - half, half, width - half).holds(rows["x"], rows["y"])
    clear = (rows["class"] == "star") & rows["is_primary"] & (rows["snr"] > LEAST_SNR)
    usable = inner & clear & (rows["flags"] & int(Flag.SATURATED) == 0)
    order = np.lexsort([-rows["flux_psf"], ~drawing.is_clean_star(rows)])
    chosen = order[usable[order]][:MOST_STARS]
    windows = [window_on({axis: rows[axis][k] for axis in "xy"}, 2 * half + 1) for k in chosen]
    read = read_windows(example.tile, windows, scratch)
    stars = []
    for k, window, pixels in zip(chosen, windows, read, strict=False):
        x, y, flux = (float(rows[name][k]) for name in ("x", "y", "flux_total"))
        (near,) = np.nonzero(
            np.hypot(rows["x"] - x, rows["y"] - y) < half + model.psf.reach_at(x, y)
        )
        residual = model.residual(pixels, {n: v[near] for n, v in rows.items()}, window)
        dy, dx = np.ogrid[window.slices]
        light = residual + flux * model.psf.light(x, y, dx - x, dy - y)
        stars.append(_Star(light, residual, np.hypot(dx - x, dy - y), flux))
    return stars


def _growth(example: Example, stars: Sequence[_Star]) -> Chart:
    psf = example.model.psf
    x, y = psf.middle
    offsets = np.arange(-(reach := round(GROWTH_WIDTHS * psf.fwhm)), reach + 1)
    radii, radius = np.arange(reach) + 0.5, np.hypot(offsets, offsets[:, None])
    model = _enclosed(psf.light(x, y, offsets, offsets[:, None]), radius, radii)
    series = [Series("The PSF", "#66727e", radii, model, "line")]
    if stars:
        radii = radii[: len(stars[0].light) // 2]
        each = [_enclosed(star.light / star.flux, star.radius, radii) for star in stars]
        label = f"Median of {len(stars)} stars" if len(stars) > 1 else "One star"
        series.append(Series(label, COLOURS["star"], radii, np.median(each, axis=0), "large dots"))
    return Chart("Growth curve", "Radius (pixels)", "Share of the flux", series)


def _enclosed(light: np.ndarray, radius: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """A pixel on a circle's edge counts in part."""
    inside = np.clip(radii[:, None] + 0.5 - radius.ravel(), 0, 1)
    return inside @ np.nan_to_num(light).ravel()


def _stamps(stars: Sequence[_Star], noise: float) -> str:
    """Rows of stars, each with a row of their residuals below it."""
    side, levels = len(stars[0].light) + 1, (0.0, noise)
    sheet = np.ones((2 * side * -(-len(stars) // ACROSS), side * min(len(stars), ACROSS)))
    for index, star in enumerate(stars):
        row, column = divmod(index, ACROSS)
        greys = stretched(star.light, levels), signed(star.residual, levels)
        for top, grey in zip((2 * row * side, (2 * row + 1) * side), greys, strict=True):
            sheet[top : top + side - 1, column * side : (column + 1) * side - 1] = grey[::-1]
    return figures.sheet("Bright stars, and below each its residual", sheet)
