"""A tile's sky and noise maps, from one pass over its pixels."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import numpy as np
from scipy import ndimage

from skytree.core.pixels import PixelSource, Window
from skytree.science.fit.jit import inline, kernel
from skytree.science.image.mesh import Mesh, fill_gaps

CELL = 32  # pixels
BLOCK = 8  # a cell's level is the median of its blocks' means, which ignores small sources
STRIP_PIXELS = 1 << 22  # read at a time
CLIP, CLIPPED_VARIANCE = 3.0, 0.9707  # of a Gaussian whose cut at 3 sigma has converged
SAME_NOISE = 0.06  # cells this close to the tile's typical noise differ from it only by chance
DEPTH_STEP = 1.2
FAINTEST_SKY = 10.0  # in units of its own noise, as if it were a hundred electrons
SKY_SMOOTHING = 2.0  # cells
MIN_SKY_SHARE = 0.15  # the faintest such share of the tile is sky, whatever fills the frame
MIN_PLATEAU = 5  # pixels at the tile's highest value that show where it saturates
BRIGHTEST_CELLS = 64
MIN_EVEN_CELLS = 16
MIN_LARGE_CELLS, MAX_LARGE_REACH = 3, 544

# What `_summarise_strip` finds in each cell.
LEVEL, NOISE, WEIGHT, GOOD, PEAK, AT_PEAK, PEAK_WEIGHT = range(7)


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

    @property
    def usable_pixels(self) -> int:
        return int(self.good_pixels.sum())

    def sky_over(self, window: Window) -> np.ndarray:
        """The sky at each pixel, its slope carried on past the outermost cells' centres."""
        wider = Mesh(np.pad(self.sky.values, 1, "reflect", reflect_type="odd"), CELL)
        return wider.over(Window(*(end + CELL for end in astuple(window))))

    def good_pixels_in(self, window: Window) -> int:
        rows, columns = (slice(part.start // CELL, -(-part.stop // CELL)) for part in window.slices)
        return int(self.good_pixels[rows, columns].sum())


@inline
def _level_and_peak(
    values: np.ndarray, weights: np.ndarray, room: np.ndarray, cell: np.ndarray
) -> None:
    sums, counts, hefts, peaks, means, blocks = room[0], room[1], room[2], room[3], room[4], 0
    for x in range(CELL):
        hefts[x], peaks[x] = 0.0, -np.inf
    for top in range(0, CELL, BLOCK):
        for x in range(CELL):
            total, good, heft, peak = 0.0, 0.0, hefts[x], peaks[x]
            for y in range(BLOCK):
                at = np.uintp((top + y) * CELL + x)
                value, weight = values[at], weights[at]
                total, good = total + (value if weight > 0 else 0.0), good + (weight > 0)
                heft, peak = heft + weight, value if value > peak else peak
            sums[x], counts[x], hefts[x], peaks[x] = total, good, heft, peak
        for left in range(0, CELL, BLOCK):
            total = good = 0.0
            for x in range(left, left + BLOCK):
                total, good = total + sums[x], good + counts[x]
            if good:
                cell[GOOD] += good
                place, blocks = blocks, blocks + 1
                while place and means[place - 1] > total / good:
                    means[place], place = means[place - 1], place - 1
                means[place] = total / good
    if not blocks:
        return
    cell[LEVEL] = (means[blocks // 2] + means[(blocks - 1) // 2]) / 2
    highest = 0
    for x in range(CELL):
        cell[WEIGHT] += hefts[x] / cell[GOOD]
        highest = x if peaks[x] > peaks[highest] else highest
    cell[PEAK] = peak = peaks[highest]
    while values[highest] != peak:
        highest += CELL
    top_level, at_peak = peak - 0.002 * (peak - cell[LEVEL]), 0
    for i in range(CELL * CELL):
        at_peak += values[i] >= top_level
    cell[PEAK_WEIGHT], cell[AT_PEAK] = weights[highest], at_peak


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _pixel_noise(values: np.ndarray, weights: np.ndarray, squares: np.ndarray) -> float:
    """The twist of each 2×2 square holds the pixels' noise, and almost no source's light."""
    right, below, across = values[1:], values[CELL:], values[CELL + 1 :]
    for i in range(len(squares)):
        squares[i] = weights[i] * (values[i] - right[i] - below[i] + across[i]) ** 2 / 4
    for i in range(CELL - 1, len(squares), CELL):
        squares[i] = np.nan  # it wraps around
    variance = np.inf
    for _ in range(5):
        total, count, limit = 0.0, 0, CLIP**2 * variance
        for i in range(len(squares)):
            kept = squares[i] < limit
            total += squares[i] if kept else 0.0
            count += kept
        if total > 0:
            variance = total / count / CLIPPED_VARIANCE
    return math.sqrt(variance) if variance < np.inf else 0.0


@kernel
def _summarise_strip(data: np.ndarray, weight: np.ndarray, cells: np.ndarray) -> None:
    """Each cell is copied out whole, with NaN and no weight for a pixel that is bad or missing."""
    values, weights = np.empty(CELL * CELL), np.empty(CELL * CELL)
    room, squares = np.empty((5, CELL)), np.empty(CELL * (CELL - 1) - 1)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            height = min(CELL, data.shape[0] - row * CELL)
            width = min(CELL, data.shape[1] - column * CELL)
            for i in range(CELL * CELL if min(height, width) < CELL else 0):
                values[i], weights[i] = np.nan, 0.0
            for y in range(height):
                line, along = data[row * CELL + y, column * CELL :], values[y * CELL :]
                heft, beside = weight[row * CELL + y, column * CELL :], weights[y * CELL :]
                for x in range(width):
                    good = (abs(line[x]) < np.inf) & (heft[x] > 0) & (heft[x] < np.inf)
                    along[x], beside[x] = line[x] if good else np.nan, heft[x] if good else 0.0
            _level_and_peak(values, weights, room, cells[row, column])
            cells[row, column, NOISE] = _pixel_noise(values, weights, squares)


def _read_cells(source: PixelSource) -> np.ndarray:
    height, width = source.shape
    cells = np.zeros((-(-height // CELL), -(-width // CELL), 7))
    rows = CELL * max(STRIP_PIXELS // (CELL * width), 1)
    for strip in Window.whole(source.shape).split(rows, width):
        pixels = source.read(strip)
        weight = np.ones(strip.shape, np.float32) if pixels.weight is None else pixels.weight
        part = cells[strip.y0 // CELL : -(-strip.y1 // CELL)]
        data = np.require(pixels.data, np.result_type(pixels.data, "f4"), ["C", "W"])
        _summarise_strip(data, np.require(weight, "f4", ["C", "W"]), part)
    return np.moveaxis(cells, 2, 0)


def _noise_map(noise: np.ndarray, known: np.ndarray, light: np.ndarray) -> Mesh | None:
    """Cell noise relative to the typical, erring high beside a step; None if it is uniform."""
    # Crowded stars are rough too, but light adds no more noise than its own photons.
    bare = fill_gaps(noise, known & (light < 1))
    noise = np.minimum(noise, bare * np.sqrt(1 + np.maximum(light, 0) / FAINTEST_SKY))
    smooth = ndimage.median_filter(fill_gaps(noise, known), 3, mode="mirror")
    if np.mean(abs(smooth - 1) > SAME_NOISE) < 1e-3 and smooth.max() < DEPTH_STEP:
        return None
    highest = ndimage.maximum_filter(smooth, 3)
    smooth = np.where(highest > DEPTH_STEP * smooth, highest, smooth)
    return Mesh(np.where(abs(smooth - 1) < SAME_NOISE, 1.0, smooth), CELL)


def _lower_plane(level: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A plane through the fainter cells."""
    y, x = np.mgrid[: level.shape[0], : level.shape[1]]
    terms = np.stack([np.ones(level.shape), x - x[known].mean(), y - y[known].mean()], axis=-1)
    plane = np.full(level.shape, np.median(level[known]))
    for _ in range(4 if known.sum() >= 36 else 0):
        low = known & (level - plane <= np.median((level - plane)[known]))
        plane = terms @ np.linalg.lstsq(terms[low], level[low])[0]
    return plane


def _smooth_over_gaps(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Gaussian smoothing of the used cells that widens where it meets few of them."""
    result = np.full(values.shape, np.median(values[used]))
    for width in SKY_SMOOTHING * np.array([4, 2, 1]):
        total, share = (
            ndimage.gaussian_filter(plane, width, mode="constant")
            for plane in (np.where(used, values - result, 0), used.astype(float))
        )
        result += total / (share + 0.03)
    return result


def _sky(level: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sky under the cells, which rises from below and stops at sources; and those sources."""
    plane = sky = _lower_plane(level, known)
    steps = abs(np.diff(level, axis=1))[known[:, 1:] & known[:, :-1]]
    scatter = max(np.quantile(steps, 0.3) / 0.545 if steps.size else 0, 1 / CELL)
    for _ in range(4):
        excess = np.where(known, level - sky, 0)
        lit = excess > max(3.5 * scatter, np.quantile(excess[known], MIN_SKY_SHARE))
        # A source's faint wings go on beyond its isophote, by about the isophote's own radius.
        inside = ndimage.distance_transform_edt(np.pad(lit, 1))[1:-1, 1:-1]
        covered = lit.copy()
        for radius in (1, 2, 4):
            covered |= ndimage.maximum_filter(inside > radius, 2 * (2 * radius) + 1)
        used = known & ~covered
        if used.sum() < MIN_SKY_SHARE * known.sum():
            used = known & ~lit
        sky = plane + _smooth_over_gaps(level - plane, used)
    return sky, lit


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
    highest = cells[PEAK][cells[GOOD] > 0].max()
    at_top = (cells[GOOD] > 0) & (cells[PEAK] >= highest - 0.002 * (highest - level))
    piled_up = cells[AT_PEAK][at_top].max() >= MIN_PLATEAU and highest - level > 50 * noise
    return float(highest) if piled_up else None


def _is_even(noise: np.ndarray, level: float) -> bool:
    """Whether cells agree on a noise that is more than rounding, however wild the peaks are."""
    low, high = np.quantile(noise, [0.25, 0.75])
    return bool(len(noise) >= MIN_EVEN_CELLS and high < 2 * low and low > 1e-5 * abs(level))


def measure_background(source: PixelSource) -> Background | None:
    """None if the tile has no varying pixels to measure."""
    cells = _read_cells(source)
    known = cells[GOOD] >= cells[GOOD].max() / 4
    noisy = known & (cells[NOISE] > 0)
    if not noisy.any():
        return None
    weight_scale = 1 / float(np.median(cells[WEIGHT][noisy]))
    level = float(np.median(cells[LEVEL][noisy]))
    # A simulation may have no noise at all; then float32's own precision stands in for it.
    noise = float(np.median(cells[NOISE][noisy]) * np.sqrt(weight_scale))
    precision = 1e-7 * float((cells[PEAK] - cells[LEVEL])[noisy].max())
    noiseless = noise < precision and not _is_even(cells[NOISE][noisy], level)
    noise = 1e3 * precision if noiseless else noise

    levels = (cells[LEVEL] - level) / noise
    full = cells[GOOD] >= 0.9 * cells[GOOD].max()  # on a slope, a cut cell's level is off centre
    sky, lit = _sky(levels, full if full.sum() > known.sum() / 2 else known)
    relative = cells[NOISE] * np.sqrt(weight_scale) / noise
    noise_map = None if noiseless else _noise_map(relative, noisy, levels - sky)
    bright = noisy & (cells[PEAK] - cells[LEVEL] > 30 * noise)
    dips = cells[PEAK_WEIGHT][bright] < 0.9 * cells[WEIGHT][bright]
    return Background(
        level=level,
        sky=Mesh(sky, CELL),
        noise=noise,
        noise_map=noise_map,
        weight_scale=weight_scale,
        weights_hold_photons=bool(bright.any() and dips.mean() > 0.5),
        ceiling=_ceiling(cells, level, noise),
        good_pixels=cells[GOOD].astype(np.int16),
        brightest_cells=_brightest_cells(np.where(known, cells[PEAK], -np.inf), source.shape),
        large_sources=_large_sources(lit, source.shape),
    )
