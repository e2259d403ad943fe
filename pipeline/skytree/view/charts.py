"""The plots that notebooks and the report share, as plain numbers.

`rows` are columns of the catalog and `tiles` of the TILES table, with NaN for null.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from skytree.catalog.columns import Rows
from skytree.catalog.flags import Flag
from skytree.catalog.outlines import COLOURS

CLASSES = ("galaxy", "unknown", "star")  # in the order of drawing
INK, ALERT = "#44505c", "#d1342f"
MAGNITUDE_BIN = 0.5
SMALLEST_DOT, LARGEST_DOT = 1.3, 7.0
NAME_ROOM = 52  # characters that fit along the x axis
TILE_LABELS = {
    "seeing": "Seeing (arcsec)",
    "fwhm": "PSF width (pixels)",
    "depth_mag": "5σ depth (mag)",
    "depth": "5σ depth (flux)",
}


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    x: np.ndarray
    y: np.ndarray
    style: Literal["dots", "large dots", "line"] = "dots"

    def dot_size(self, crowd: int) -> float:
        """A diameter in points, which shrinks as more dots share the axes."""
        if self.style == "large dots":
            return LARGEST_DOT
        return float(np.clip(2 * LARGEST_DOT * max(crowd, 1) ** -0.25, SMALLEST_DOT, LARGEST_DOT))

    def shown(self, log_y: bool) -> np.ndarray:
        """Which points have a place on the axes."""
        return np.isfinite(self.x + self.y) & (self.y > (0 if log_y else -np.inf))


@dataclass(frozen=True)
class Chart:
    """`names` stand in for the numbers 1, 2... along x. `x_period` is where x's numbers wrap."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_y: bool = False
    flip_x: bool = False
    x_period: float | None = None
    names: tuple[str, ...] = ()

    @property
    def points(self) -> int:
        return sum(int(series.shown(self.log_y).sum()) for series in self.series)

    @property
    def names_fit(self) -> bool:
        return 0 < len(self.names) * (max(map(len, self.names), default=0) + 2) <= NAME_ROOM

    def wrapped(self, x: np.ndarray) -> np.ndarray:
        return x % self.x_period if self.x_period else x


def survey_area(rows: Rows, tiles: Rows) -> tuple[float, str]:
    """The usable area and its unit. Overlaps count once, going by the share of duplicate rows."""
    area, unit = np.nansum(tiles["usable_area"]) / 3600, "deg²"
    if not np.isfinite(tiles["usable_area"][tiles["usable_pixels"] > 0]).all():
        area, unit = tiles["usable_pixels"].sum() / 1e6, "megapixel"
    once, again = rows["is_primary"].sum(), np.count_nonzero(rows["flags"] & Flag.DUPLICATE)
    return area * once / (once + again) if once else area, unit


def counts(rows: Rows, area: tuple[float, str], weight: float = 1) -> Chart:
    """Number counts of the primary sources. Each row stands for `weight` of them."""
    magnitude, x_label = magnitudes(rows)
    counted = rows["is_primary"] & np.isfinite(magnitude)
    bins, place = np.unique(np.floor(magnitude[counted] / MAGNITUDE_BIN), return_inverse=True)
    groups = {"all": np.ones(len(place))} | {
        name: rows["class"][counted] == name for name in ("galaxy", "star")
    }
    series = []
    for name, members in groups.items():
        density = np.bincount(place, members, len(bins)) * weight / area[0] / MAGNITUDE_BIN
        centres = (bins + 0.5) * MAGNITUDE_BIN
        series.append(Series(name, COLOURS.get(name, INK), centres, density, "line"))
    return Chart("Number counts", x_label, f"per {area[1]} per mag", series, log_y=True)


def sizes(rows: Rows) -> Chart:
    magnitude, x_label = magnitudes(rows)
    series = _by_class(rows, magnitude, rows["r50"])
    return Chart("Size against magnitude", x_label, "r50 (pixels)", series, log_y=True)


def p_star(rows: Rows) -> Chart:
    magnitude, x_label = magnitudes(rows)
    series = _by_class(rows, magnitude, rows["p_star"])
    return Chart("Probability of being a star", x_label, "p_star", series)


def sky(rows: Rows) -> Chart:
    ra = rows["ra"]
    known = ra[np.isfinite(ra)]
    if len(known) and np.ptp((known + 180) % 360) < np.ptp(known) - 1:
        ra = (ra + 180) % 360 - 180  # a field across zero stays in one piece
    series = _by_class(rows, ra, rows["dec"])
    return Chart("On the sky", "ra (deg)", "dec (deg)", series, flip_x=True, x_period=360)


def lines(rows: Rows) -> Chart:
    """A cube's sources along its third axis."""
    series = [Series("", INK, rows["channel"], rows["snr"])]
    return Chart("Along the spectrum", "channel", "snr", series, log_y=True)


def by_tile(tiles: Rows, column: str, marked: np.ndarray | None = None) -> Chart:
    """One column of TILES along the survey. `marked` tiles are drawn to stand out."""
    number = np.arange(1, len(tiles["tile"]) + 1)
    values = np.where(tiles["status"] == "done", tiles[column], np.nan)
    series = [Series("", INK, number, values)]
    if marked is not None and marked.any():
        series.append(Series("stands out", ALERT, number[marked], values[marked], "large dots"))
    label, names = TILE_LABELS.get(column, column), tuple(tiles["tile"].tolist())
    return Chart(f"{label.partition(' (')[0]} by tile", "tile", label, series, names=names)


def colour_colour(rows: Rows, blue: str, middle: str, red: str, kind: str) -> Chart:
    first, second, third = (_band(rows, band, kind) for band in (blue, middle, red))
    series = _by_class(rows, first - second, second - third)
    title = f"Colours in {blue}, {middle} and {red}"
    return Chart(title, f"{blue} − {middle}", f"{middle} − {red}", series)


def colour_magnitude(rows: Rows, blue: str, red: str) -> Chart:
    first, second = (_band(rows, band, "total") for band in (blue, red))
    series = _by_class(rows, second, first - second)
    return Chart(f"{blue} − {red} against magnitude", red, f"{blue} − {red}", series)


def _band(rows: Rows, band: str, kind: str) -> np.ndarray:
    return magnitudes(rows, f"{kind}_{band}")[0]


def _by_class(rows: Rows, x: np.ndarray, y: np.ndarray) -> list[Series]:
    if "class" not in rows:  # a cube's sources have none
        return [Series("", INK, x, y)]
    members = {name: rows["is_primary"] & (rows["class"] == name) for name in CLASSES}
    return [Series(name, COLOURS[name], x[m], y[m]) for name, m in members.items() if m.any()]


def magnitudes(rows: Rows, kind: str = "total") -> tuple[np.ndarray, str]:
    """Instrumental ones where there is no zero point; and what to call them."""
    if np.isfinite(rows[f"mag_{kind}"]).any():
        return rows[f"mag_{kind}"], f"mag_{kind}"
    flux = np.where(rows[f"flux_{kind}"] > 0, rows[f"flux_{kind}"], np.nan)
    return -2.5 * np.log10(flux), f"−2.5 log flux_{kind}"
