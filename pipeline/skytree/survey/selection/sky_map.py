"""The HEALPix map of a survey: its area, depth, seeing and completeness.

Each tile is sampled at the centres of small HEALPix cells. Where tiles overlap, a cell belongs to
the deepest, so that no area counts twice.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy import units
from astropy_healpix import HEALPix

from skytree.catalog.selection import MAP_COLUMNS
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.core.sphere import angles_of
from skytree.io.tables import catalog
from skytree.io.tile import Tile
from skytree.survey.calibrate.partners import footprint
from skytree.survey.selection.plan import Plan
from skytree.survey.selection.scores import Columns, joined, pooled, score
from skytree.survey.tile.rows import typed

PIXELS_ACROSS, CELLS_ACROSS = 3, 48  # a typical tile
FINEST_NSIDE = 1 << 29
RADIANS_AT_NSIDE_1 = math.sqrt(math.pi / 3)


@dataclass(frozen=True)
class Grid:
    """The `nside` of the map's pixels, and that of the cells that sample them."""

    nside: int
    cell_nside: int

    @classmethod
    def suiting(cls, tiles: Sequence[Tile], nside: int | None) -> Grid | None:
        """None if no tile has a WCS."""
        sides = [math.sqrt(math.prod(t.shape)) * t.wcs.pixel_scale for t in tiles if t.wcs]
        if not sides:
            return None
        across = math.log2(RADIANS_AT_NSIDE_1 / math.radians(float(np.median(sides)) / 3600))
        usual, finest = (
            min(1 << max(round(across + math.log2(count)), 0), FINEST_NSIDE)
            for count in (PIXELS_ACROSS, CELLS_ACROSS)
        )
        if nside is not None and (nside > finest or nside & (nside - 1)):
            raise SkytreeError(f"nside: must be a power of two, up to {finest} for tiles this wide")
        return cls(nside or usual, finest)

    @property
    def cells_per_pixel(self) -> int:
        return (self.cell_nside // self.nside) ** 2

    def cells_on(self, tile: Tile) -> Columns:
        """Each `cell` whose centre is on the tile, with its `x` and `y`."""
        assert tile.wcs
        cells, cap = HEALPix(self.cell_nside, "nested"), footprint(tile)
        radius = 2 * math.asin(cap[3] / 2) if cap[:3].any() else math.pi
        near = cells.cone_search_lonlat(*(angles_of(cap[:3]) * units.deg), radius * units.rad)
        x, y = tile.wcs.to_pixels(*(angle.deg for angle in cells.healpix_to_lonlat(near)))
        inside = Window.whole(tile.shape).holds(x, y)
        return {"cell": near[inside], "x": x[inside], "y": y[inside]}

    def cells_at(self, tile: Tile, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        assert tile.wcs
        places = tile.wcs.to_icrs(x, y) * units.deg
        return HEALPix(self.cell_nside, "nested").lonlat_to_healpix(*places)


def owned_cells(tiles: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    """Each usable cell once, with the `tile` that is deepest there, and how many cover it."""
    names = "cell", "depth_mag", "seeing"
    cells = joined(
        {name: tile[name] for name in names} | {"tile": np.full(len(tile["cell"]), number)}
        for number, tile in enumerate(tiles)
    )
    order = np.lexsort((-cells["depth_mag"], cells["cell"]))
    _, first, count = np.unique(cells["cell"][order], return_index=True, return_counts=True)
    return {name: values[order[first]] for name, values in cells.items()} | {"exposures": count}


def by_pixel(
    grid: Grid, plan: Plan, cells: Columns, trials: Sequence[Mapping[str, np.ndarray]]
) -> tuple[Columns, Columns]:
    """The map's columns but for completeness; and the scores of each kind in each of its pixels."""
    pixels, pixel, count = np.unique(
        cells["cell"] // grid.cells_per_pixel, return_inverse=True, return_counts=True
    )
    sky = {"PIXEL": pixels, "coverage": count / grid.cells_per_pixel}
    sky["area"] = count * HEALPix(grid.cell_nside).pixel_area.to_value("arcmin2")
    sky |= {n: np.bincount(pixel, cells[n]) / count for n in ("exposures", "depth_mag", "seeing")}

    kinds, parts = len(plan.kinds), []
    order = np.argsort(cells["tile"], stable=True)
    owned = np.split(
        pixel[order], np.cumsum(np.bincount(cells["tile"], minlength=len(trials)))[:-1]
    )
    for its_pixels, found in zip(owned, trials, strict=True):
        places, area = np.unique(its_pixels, return_counts=True)
        at = found["at"] // grid.cells_per_pixel
        inside = np.isin(at, pixels[places])
        group = np.searchsorted(pixels[places], at[inside]) * kinds + found["kind"][inside]
        scores = score(
            group, len(places) * kinds, {n: found[n][inside] for n in ("ratio", "p_star")}
        )
        group = (places[:, None] * kinds + np.arange(kinds)).ravel()
        parts.append(scores | {"group": group, "area": area.repeat(kinds)})
    rows = joined(parts)
    scores = pooled(rows["group"], len(pixels) * kinds, rows, rows["area"])
    radii, mags = np.tile(plan.kinds, (len(pixels), 1)).T
    return sky, scores | {"PIXEL": pixels.repeat(kinds), "r50": radii, "mag": mags}


def write_map(
    path: Path, grid: Grid, plan: Plan, sky: Columns, scores: Columns, survey: Columns
) -> None:
    """In HEALPix's own format for part of the sky, which `healpy.read_map` reads.

    The completeness is that at the magnitude where the survey's is nearest to a half.
    """
    steps, mags = len(plan.magnitudes), np.array(plan.magnitudes)
    curves = {n: v.reshape(len(sky["PIXEL"]), -1)[:, :steps] for n, v in scores.items()}
    step = int(np.argmin(abs(survey["completeness"][:steps] - 0.5)))
    values = sky | {n: curves[n][:, step] for n in ("completeness", "completeness_error")}
    values["mag_50"] = np.array([half_complete(mags, curve) for curve in curves["completeness"]])
    rows = {c.name: typed(c, values[c.name], len(sky["PIXEL"])) for c in MAP_COLUMNS}
    cards: catalog.Cards = [("EXTNAME", "MAP"), *healpix_cards(grid), ("MAG", mags[step])]
    cards += [("INDXSCHM", "EXPLICIT"), ("OBJECT", "PARTIAL")]
    with catalog.new_fits(path) as file:
        catalog.write_table(file, MAP_COLUMNS, [rows], {}, cards)


def healpix_cards(grid: Grid) -> catalog.Cards:
    return [
        ("PIXTYPE", "HEALPIX"),
        ("ORDERING", "NESTED"),
        ("COORDSYS", "C"),
        ("NSIDE", grid.nside),
    ]


def half_complete(mags: np.ndarray, completeness: np.ndarray) -> float:
    """Where a curve falls through a half, once it is made never to rise; else NaN."""
    from scipy.optimize import isotonic_regression

    order = np.argsort(-mags)
    order = order[np.isfinite(completeness[order])]
    if not len(order):
        return math.nan
    curve = isotonic_regression(completeness[order]).x
    return float(np.interp(0.5, curve, mags[order], left=math.nan, right=math.nan))
