"""A tile's sky and noise maps, from the summaries of its cells."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Array, Backend
from skytree.core.errors import SkytreeError
from skytree.core.given import NOTHING, Given
from skytree.core.pixels import PixelSource, Window
from skytree.science.image.cells import CELL, strips
from skytree.science.image.mesh import Mesh, fill_gaps
from skytree.science.image.offsets import Offsets

DEAD_SIGMAS = 8.0  # noise never takes a pixel this far below the sky
SAME_NOISE = 0.06  # cells this close to the tile's typical noise differ from it only by chance
DEPTH_STEP, MOST_STEPS = 1.2, 0.7  # a ratio of neighbours' noise, and a share of the cells
FAINTEST_SKY = 10.0  # in units of its own noise, as if it were a hundred electrons
SKY_SMOOTHING = 2.0  # cells
MIN_SKY_SHARE = 0.15  # the faintest such share of the tile is sky, whatever fills the frame
SKY_ERRORS = 6.0  # times the excess of the sky over a quarter of its cells
MIN_TERRACE_CELLS = 200
TERRACE_CONTRAST = 3.0  # of its brightest tenth to its median: 1.8 for a dome, over 5 for a halo
TERRACE_ROUGHNESS = 2.0
UNEVEN_CELLS = 9  # the side of the running median that follows an uneven sky
FENCE = 10.0  # in the spread of the cells' levels
MIN_PLATEAU = 5  # pixels at the tile's highest value that show where it saturates
BRIGHTEST_CELLS = 64
CALM, CONFUSED = 0.15, 1.2  # how near to one, and how many times that, in `_is_confused`
MIN_EVEN_CELLS = 16
MOST_FLAT = 0.1  # of a cell's 2×2 blocks, by chance, if its noise is one count or more
MOST_MAP_VALUES = 1 << 22  # a larger map of the sky is binned, since every worker holds it
MIN_LARGE_CELLS, MAX_LARGE_REACH = 3, 544


@dataclass(frozen=True)
class Background:
    """The sky, and the noise from pixel to pixel.

    A pixel's noise is `noise` times `noise_map` over the root of its weight times `weight_scale`.
    """

    level: float
    sky: Mesh  # above `level`, in units of `noise`, so that float32 holds any units
    noise: float
    noise_map: Mesh | None
    weight_scale: float
    weights_hold_photons: bool
    ceiling: float | None  # where the pixels pile up at their highest value
    good_pixels: np.ndarray  # in each cell
    large_sources: tuple[Window, ...]  # all the light of whatever covers several cells
    brightest_cells: tuple[Window, ...] = ()
    uneven: bool = False  # the sky is far from a plane, so its map also takes up wide sources
    steps: Mesh | None = None  # 1 beside a step in the depth, where `noise_map` errs high
    is_confused: bool = False  # crowding hides the noise, so it is that which the weights state
    offsets: Offsets | None = None  # the readout's, which `sky` is measured without

    @property
    def usable_pixels(self) -> int:
        return int(self.good_pixels.sum())

    def sky_rows(self, window: Window, backend: Backend) -> tuple[Array, tuple[int, int]]:
        """As `Mesh.rows`."""
        return self._wider_sky.rows(self._shifted(window), backend)

    def sky_over(self, window: Window) -> np.ndarray:
        """The sky at each pixel, in the tile's units."""
        sky = self.level + self.noise * self._wider_sky.over(self._shifted(window)).astype(float)
        return sky + self.offsets.over(window) if self.offsets else sky

    def is_level(self, window: Window, backend: Backend) -> Array | bool:
        """Whether each pixel is away from steps in the depth, and so can show the true noise."""
        return True if self.steps is None else self.steps.over(window, backend) <= 0

    def _shifted(self, window: Window) -> Window:
        return Window(*(end + self.sky.cell for end in astuple(window)))

    @cached_property
    def _wider_sky(self) -> Mesh:
        """With a cell more all round, which carries its slope on to the tile's edge."""
        return Mesh(np.pad(self.sky.values, 1, "reflect", reflect_type="odd"), self.sky.cell)

    def good_pixels_in(self, window: Window) -> int:
        rows, columns = (slice(part.start // CELL, -(-part.stop // CELL)) for part in window.slices)
        return int(self.good_pixels[rows, columns].sum())


def _noise_map(
    noise: np.ndarray, known: np.ndarray, light: np.ndarray
) -> tuple[Mesh | None, Mesh | None]:
    """Cell noise relative to the typical, and the steps, beside which it errs high; or None."""
    # Crowded stars are rough too, but light adds no more noise than its own photons.
    bare = fill_gaps(noise, known & (light < 1))
    noise = np.minimum(noise, bare * np.sqrt(1 + np.maximum(light, 0) / FAINTEST_SKY))
    smooth = ndimage.median_filter(fill_gaps(noise, known), 3, mode="mirror")
    if np.mean(abs(smooth - 1) > SAME_NOISE) < 1e-3 and smooth.max() < DEPTH_STEP:
        return None, None
    highest = ndimage.maximum_filter(smooth, 3)
    is_step = highest > DEPTH_STEP * smooth
    smooth = np.where(is_step, highest, smooth)
    # Where the depth is nothing but steps, some of them must do.
    is_usable = 0 < ndimage.maximum_filter(is_step, 3)[known].mean() < MOST_STEPS
    steps = Mesh(is_step.astype(np.float32), CELL) if is_usable else None
    return Mesh(np.where(abs(smooth - 1) < SAME_NOISE, 1.0, smooth), CELL), steps


def _lower_surface(level: np.ndarray, known: np.ndarray, degree: int) -> np.ndarray:
    """A polynomial through the fainter cells."""
    y, x = (axis - axis[known].mean() for axis in np.indices(level.shape, float))
    terms = np.stack([x ** (n - k) * y**k for n in range(degree + 1) for k in range(n + 1)], -1)
    surface = np.full(level.shape, np.median(level[known]))
    for _ in range(4 if known.sum() >= 36 else 0):
        low = known & (level - surface <= np.median((level - surface)[known]))
        surface = terms @ np.linalg.lstsq(terms[low], level[low])[0]
    return surface


def _far_below(level: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Cells that are too low for any sky, beside their neighbours or in the whole tile.

    The sky is a mean that leaves out only what is brighter, so one such cell would drag it all.
    """
    low, middle = np.quantile(level[known], [0.25, 0.5])
    far = known & (level < low - FENCE * (middle - low) - DEAD_SIGMAS)
    around = ndimage.median_filter(fill_gaps(level, known & ~far), 5, mode="nearest")
    dips = np.quantile(abs(level - around)[known & ~far], 0.75)
    return far | (level < around - FENCE * dips - 1)


def _smooth_over_gaps(values: np.ndarray, used: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing of the used cells that widens where it meets few of them."""
    result = np.full(values.shape, np.median(values[used]))
    for width in sigma * np.array([4, 2, 1]):
        planes = np.array([np.where(used, values - result, 0), used], float)
        total, share = ndimage.gaussian_filter(planes, width, mode="constant", axes=(1, 2))
        result += total / (share + 0.03)
    return result


def _with_wings(lit: np.ndarray) -> np.ndarray:
    """A source's faint wings go on beyond its isophote, by about the isophote's own radius."""
    inside = ndimage.distance_transform_edt(np.pad(lit, 1))[1:-1, 1:-1]
    covered = lit.copy()
    for radius in (1, 2, 4):
        covered |= ndimage.maximum_filter(inside > radius, 2 * (2 * radius) + 1)
    return covered


def _lit(excess: np.ndarray, known: np.ndarray, scatter: float) -> np.ndarray:
    return known & (excess > max(3.5 * scatter, np.quantile(excess[known], MIN_SKY_SHARE)))


def _scatter(level: np.ndarray, known: np.ndarray) -> float:
    """Of the cells' levels on blank sky."""
    steps = abs(
        np.concatenate([np.diff(np.where(known, level, np.nan), axis=k).ravel() for k in (0, 1)])
    )
    steps = steps[np.isfinite(steps)]
    return max(np.quantile(steps, 0.3) / 0.545 if steps.size else 0, 1 / CELL)


def _rise(
    floor: np.ndarray, level: np.ndarray, known: np.ndarray, sigma: float = SKY_SMOOTHING
) -> tuple[np.ndarray, np.ndarray]:
    """The sky under the cells, which rises from a floor and stops at sources; and those sources."""
    sky, scatter = floor, _scatter(level, known)
    for _ in range(4):
        lit = _lit(level - sky, known, scatter)
        used = known & ~_with_wings(lit)
        if used.sum() < MIN_SKY_SHARE * known.sum():
            used = known & ~lit
        sky = floor + _smooth_over_gaps(level - floor, used, sigma)
    return sky, lit


def _has_terrace(excess: np.ndarray, lit: np.ndarray, known: np.ndarray) -> bool:
    """Whether some light is wide, level and as smooth as the rest of the sky.

    Vignetting, scattered light and an amplifier's offset are. A galaxy has a steep core, or arms.
    """
    labels, _ = ndimage.label(lit)
    wide = 1 + np.flatnonzero(np.bincount(labels.ravel())[1:] >= MIN_TERRACE_CELLS)
    if not wide.size:
        return False
    smooth = ndimage.median_filter(excess, 3)
    roughness = abs(ndimage.correlate(excess, [[1, -1], [-1, 1]]))
    for label in wide:
        region = labels == label
        middle, high = np.quantile(smooth[region], [0.5, 0.9])
        inside, outside = np.median(roughness[region]), np.median(roughness[known & ~region])
        if high < TERRACE_CONTRAST * middle and inside < TERRACE_ROUGHNESS * outside:
            return True
    return False


def _sky(level: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `_rise`, from a plane; or from a running median if the sky is uneven, which comes last."""
    sky, lit = _rise(_lower_surface(level, known, 1), level, known)
    if not _has_terrace(np.where(known, level - sky, 0), lit, known):
        return sky, lit, False
    dome = _lower_surface(level, known, 2)  # on a steep slope, a median would not pass over sources
    median = ndimage.median_filter(fill_gaps(level - dome, known), UNEVEN_CELLS, mode="nearest")
    return *_rise(dome + median, level, known), True


def _sky_of_scale(
    level: np.ndarray, known: np.ndarray, side: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `_rise`, from a running median this many cells wide; from a plane if few of them fit."""
    floor = _lower_surface(level, known, 1)
    if side < max(level.shape) / 2:
        step = int(side // UNEVEN_CELLS) + 1  # a wide median needs no more cells than a narrow one
        some = fill_gaps(level - floor, known)[::step, ::step]
        median = ndimage.median_filter(some, int(side / step) | 1, mode="nearest")
        places = np.indices(level.shape) / step
        floor = floor + ndimage.map_coordinates(median, places, order=1, mode="nearest")
    return _rise(floor, level, known, min(side, max(level.shape)) * SKY_SMOOTHING / UNEVEN_CELLS)


def _given_sky(sky: float | PixelSource, level: float, noise: float) -> Mesh:
    """In units of the noise, above a level. Blanks in a map take the nearest value."""
    if isinstance(sky, int | float):
        return Mesh(np.full((1, 1), (sky - level) / noise), CELL)
    cell, parts = 1, []
    while sky.shape[0] * sky.shape[1] > MOST_MAP_VALUES * cell**2 and cell < CELL:
        cell *= 2
    for strip in strips(sky.shape):
        values = (sky.read(strip).data.astype(float) - level) / noise
        values = np.pad(values, [(0, -side % cell) for side in values.shape], "edge")
        parts.append(values.reshape(len(values) // cell, cell, -1, cell).mean(axis=(1, 3)))
    values = np.concatenate(parts).astype(np.float32)
    if not np.isfinite(values).any():
        raise SkytreeError("input.sky: the map is blank")
    return Mesh(fill_gaps(values, np.isfinite(values)), cell)


def _at_cells(mesh: Mesh, shape: tuple[int, ...]) -> np.ndarray:
    y, x = (np.indices(shape) + 0.5) * CELL - 0.5
    return mesh.at(x, y)


def _choose_sky(
    levels: np.ndarray, known: np.ndarray, given: Given, level: float, noise: float
) -> tuple[Mesh, np.ndarray, bool]:
    """As `_sky`, unless the user knows better."""
    if given.sky is not None:
        mesh = _given_sky(given.sky, level, noise)
        excess = levels - _at_cells(mesh, levels.shape)
        return mesh, _lit(excess, known, _scatter(levels, known)), False
    if given.sky_scale is not None:
        sky, lit = _sky_of_scale(levels, known, given.sky_scale / CELL)
        return Mesh(sky, CELL), lit, False
    sky, lit, uneven = _sky(levels, known)
    return Mesh(sky, CELL), lit, uneven


def _large_sources(lit: np.ndarray, shape: tuple[int, int]) -> tuple[Window, ...]:
    labels, _ = ndimage.label(lit)
    areas = np.bincount(labels.ravel())[1:]
    windows = []
    for area, (rows, columns) in zip(areas, ndimage.find_objects(labels), strict=True):
        if area >= MIN_LARGE_CELLS:
            box = Window(
                *(CELL * end for end in (rows.start, rows.stop, columns.start, columns.stop))
            )
            size = max(box.shape)
            windows.append(box.grown(max(min(size, MAX_LARGE_REACH - size // 2), 0), shape))
    return tuple(windows)


def _brightest_cells(peaks: np.ndarray, shape: tuple[int, int]) -> tuple[Window, ...]:
    highest = np.argsort(-peaks, axis=None, stable=True)[:BRIGHTEST_CELLS]
    highest = highest[np.isfinite(peaks.flat[highest])]
    corners = CELL * np.column_stack(np.unravel_index(highest, peaks.shape))
    whole = Window.whole(shape)
    return tuple(Window(y, y + CELL, x, x + CELL).cut_to(whole) for y, x in corners.tolist())


def _ceiling(cells: np.ndarray, level: float, noise: float) -> float | None:
    highest = cells["peak"][cells["good"] > 0].max()
    at_top = (cells["good"] > 0) & (cells["peak"] >= highest - 0.002 * (highest - level))
    piled_up = cells["at_peak"][at_top].max() >= MIN_PLATEAU and highest - level > 50 * noise
    return float(highest) if piled_up else None


def _is_even(noise: np.ndarray, level: float) -> bool:
    """Whether cells agree on a noise that is more than rounding, however wild the peaks are."""
    low, high = np.quantile(noise, [0.25, 0.75])
    return bool(len(noise) >= MIN_EVEN_CELLS and high < 2 * low and low > 1e-5 * abs(level))


def _is_confused(noise: np.ndarray) -> bool:
    """Whether the calmest cells have the noise that their weights state, and most have far more."""
    calm, typical = np.quantile(noise, [0.1, 0.5])
    return bool(abs(calm - 1) < CALM and typical > CONFUSED * calm)


def dead_depth(cells: np.ndarray, background: Background) -> float | None:
    """How far below the sky, in sigmas, a pixel must be to be dead; None if none is that low.

    That is further than the noise can take it, and than the sky's own map may be wrong by.
    """
    sky = _at_cells(background.sky, cells.shape)
    level, lowest = (
        sky - (cells[name] - background.level) / background.noise for name in ("level", "lowest")
    )
    depth = DEAD_SIGMAS + SKY_ERRORS * max(float(np.quantile(level[cells["noise"] > 0], 0.75)), 0)
    return depth if (lowest[cells["good"] > 0] > depth).any() else None


def is_padded(cells: np.ndarray, background: Background) -> bool:
    """Whether some cells near the sky's level are flat, where the tile's noise allows none."""
    full = cells[cells["good"] >= cells["good"].max() / 4]
    share = full["flat"] / full["good"]
    noisy = full["noise"][share <= MOST_FLAT]
    faint = full["lowest"] < background.level + DEAD_SIGMAS * background.noise
    return bool(
        len(noisy) and _is_even(noisy, background.level) and (share[faint] > 2 * MOST_FLAT).any()
    )


def lacks_photons(cells: np.ndarray) -> bool:
    """Whether most pixels are at the lowest value, as with under one count in each."""
    cells = cells[cells["good"] > 0]
    depth = (cells["level"] - cells["lowest"]) * np.sqrt(cells["weight"])
    return bool(np.mean(depth <= 0.9 * cells["noise"]) > 0.5)


def measure_background(
    cells: np.ndarray, shape: tuple[int, int], given: Given = NOTHING
) -> Background | None:
    """None if the tile has no varying pixels to measure."""
    known = cells["good"] >= cells["good"].max() / 4
    if not cells["noise"].any():  # no 2×2 block is whole; the lowest pixel is about 3 sigma down
        cells["noise"] = (cells["level"] - cells["lowest"]) / 3 * np.sqrt(cells["weight"])
    noisy = known & (cells["noise"] > 1e-12 * abs(cells["level"]) * np.sqrt(cells["weight"]))
    if not noisy.any():
        return None
    weight_scale = 1 / float(np.median(cells["weight"][noisy]))
    level = float(np.median(cells["level"][noisy]))
    # A simulation may have no noise at all; then float32's own precision stands in for it.
    noise = float(np.median(cells["noise"][noisy]) * np.sqrt(weight_scale))
    precision = 1e-7 * float((cells["peak"] - cells["level"])[noisy].max())
    noiseless = noise < precision and not _is_even(cells["noise"][noisy], level)
    noise = 1e3 * precision if noiseless else noise

    bright = noisy & (cells["peak"] - cells["level"] > 30 * noise)
    dips = cells["peak_weight"][bright] < 0.9 * cells["weight"][bright]
    hold_photons = bool(bright.any() and dips.mean() > 0.5)
    stated = given.stated_noise or math.nan
    is_confused = hold_photons and _is_confused(cells["noise"][noisy] / stated)
    noise = stated * math.sqrt(weight_scale) if is_confused else noise

    levels = (cells["level"] - level) / noise
    full = (
        cells["good"] >= 0.9 * cells["good"].max()
    )  # on a slope, a cut cell's level is off centre
    known = known if noiseless else noisy  # where there is noise, a constant cell is no sky
    if (known & full).sum() > known.sum() / 2:
        known = known & full
    sky, lit, uneven = _choose_sky(levels, known & ~_far_below(levels, known), given, level, noise)
    relative = cells["noise"] * np.sqrt(weight_scale) / noise
    noise_map = steps = None
    if given.noise is None and not (noiseless or is_confused):
        noise_map, steps = _noise_map(relative, noisy, levels - _at_cells(sky, levels.shape))
    return Background(
        level=level,
        sky=sky,
        noise=noise,
        noise_map=noise_map,
        weight_scale=weight_scale,
        weights_hold_photons=hold_photons,
        is_confused=is_confused,
        ceiling=_ceiling(cells, level, noise),
        good_pixels=cells["good"].astype(np.int16),
        brightest_cells=_brightest_cells(np.where(noisy, cells["peak"], -np.inf), shape),
        large_sources=_large_sources(lit, shape),
        uneven=uneven,
        steps=steps,
    )
