"""Satellite trails: lines of even light, far longer than they are wide.

A trail is one cross-section, scaled by a running median of its brightness. Both are medians, so
the sources on it keep their light. Whatever flicker is left over is added to the noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from maxtree_gpu.kernels import Kernels, points
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.lines import Line, Ridges
from skytree.science.artefacts.profiles import Reader, median, scatter
from skytree.science.artefacts.ribbons import PIECE, REACH, Ribbon, follow

KERNELS = Kernels(__file__)
MOST_TRAILS = 30
MOST_FAILURES, FAILURES_AREA = 4, 1 << 16  # lines that are tried in vain, in so many binned pixels
SLENDER, CROSSING = 35.0, 15.0  # its least length in its own widths; and if it runs off both ends
EVEN = 2.5  # the most that its brighter parts outshine its median
STAR, TAPER = 10.0, 0.5  # over a spike's median height: its top, and its interquartile range
BEADS, SKEW = 0.12, 3.0  # such a share of its length is above the median by so many times that
LEAST_SIGMAS = 6.0
STEP = 0.25  # pixels between the samples of a cross-section
SMOOTHING = 65  # pixels along it, of the running median of a bright one
PRECISION = 0.1  # of the noise; a fainter trail's median is made long enough to reach it
MODEL_ERROR = 0.1  # of its light, which is added to the noise
FAINTEST = 0.05  # of its crest; pixels with less of its light are not marked


@dataclass(frozen=True)
class Trail:
    """For each pixel along it from `start`: where its crest is, and its height in the tile's units.

    steep: whether it runs along y, and not x.
    section: its light over its height, at every STEP from -REACH to REACH.
    flicker: the variance that it adds at its crest, over the sky's, for each pixel too.
    """

    steep: bool
    start: int
    crest: np.ndarray
    height: np.ndarray
    section: np.ndarray
    flicker: np.ndarray

    @cached_property
    def _offsets(self) -> np.ndarray:
        return STEP * np.arange(len(self.section)) - REACH

    @property
    def note(self) -> str:
        (lit,) = np.nonzero(self.height)
        ends = [(self.start + k, round(self.crest[k])) for k in lit[[0, -1]].tolist()]
        first, last = (end[::-1] if self.steep else end for end in ends)
        return f"subtracted a trail or streak from x, y = {first} to {last}"

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether it lay on each of these places in the tile."""
        along, across = (y, x) if self.steep else (x, y)
        index = np.round(along).astype(int) - self.start
        offset = across - self.crest[index.clip(0, len(self.crest) - 1)]
        lit = np.interp(offset, self._offsets, self.section, 0, 0) > FAINTEST
        return lit & (index >= 0) & (index < len(self.crest))

    def pixels_in(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat indices in the window; and there its light, and the variance of its flicker."""
        across = np.round(self.crest).astype(int)[:, None] + np.arange(-REACH, REACH + 1)
        along = np.broadcast_to(self.start + np.arange(len(across))[:, None], across.shape)
        share = np.interp(across - self.crest[:, None], self._offsets, self.section, 0, 0)
        y, x = (along, across) if self.steep else (across, along)
        kept = window.holds(x, y) & (share != 0)
        pixels = (y[kept] - window.y0) * window.shape[1] + x[kept] - window.x0
        # The seeing also moves it from side to side.
        flicker = ndimage.maximum_filter1d(share.clip(0), 3) * self.flicker[:, None]
        return pixels, (share * self.height[:, None])[kept], flicker[kept]

    def subtract(self, exposure: Exposure, unit: float) -> None:
        pixels, light, flicker = self.pixels_in(exposure.window)
        subtract_light(exposure, pixels, light / unit, flicker + (MODEL_ERROR * light / unit) ** 2)


def subtract_light(
    exposure: Exposure, pixels: np.ndarray, light: np.ndarray, variance: np.ndarray
) -> None:
    """From some distinct pixels, by their flat indices; and add to their variance."""
    if len(pixels):
        backend, amounts = exposure.backend, (v.astype("f4") for v in (light, variance))
        given = map(backend.asarray, (pixels.astype(np.int32), *amounts))
        backend.run(KERNELS.subtract, points(pixels), *given, exposure.image, exposure.weight)


def find_trails(binned: Binned, reader: Reader) -> tuple[Trail, ...]:
    """Each line of the binned image is followed in the pixels, the clearest first."""
    ridges, trails, known = Ridges(binned), list[Trail](), -1
    failures = MOST_FAILURES * -(-binned.level.size // FAILURES_AREA)
    while known < len(trails) < MOST_TRAILS:  # one trail may have hidden another
        known = len(trails)
        for line in filter(ridges.is_narrow, ridges.candidates()):
            if not failures:
                return tuple(trails)
            ridges.forget(line)
            if ribbon := follow(line, reader):
                ridges.forget(_chord(line.steep, ribbon))
            trail = _model(ribbon, line.steep, reader) if ribbon else None
            if trail and not any(_are_one(trail, other) for other in trails):
                trails.append(trail)
            else:
                failures -= 1
    return tuple(trails)


def _chord(steep: bool, ribbon: Ribbon) -> Line:
    slope, offset = np.polyfit(ribbon.along, ribbon.crest, 1)
    return Line(steep, offset, slope, int(ribbon.along[0]), int(ribbon.along[-1]))


def _are_one(trail: Trail, other: Trail) -> bool:
    places = trail.crest, trail.start + np.arange(len(trail.crest))
    return bool(other.holds(*places[:: 1 if trail.steep else -1]).mean() > 0.25)


def _model(ribbon: Ribbon, steep: bool, reader: Reader) -> Trail | None:
    """None if the line is a galaxy, a spike or a row of sources."""
    light, offsets = ribbon.light, ribbon.offsets
    grid = np.arange(-REACH, REACH + STEP, STEP)
    heights = np.ones(len(light))
    for _ in range(2):
        measured = _section(light / heights[:, None], offsets, grid)
        if not measured.max() > 0:
            return None
        section = measured / measured.max()
        width = STEP * np.sum(section > 0.5)
        each, error = _heights(light, np.interp(offsets, grid, section))
        pieces = median(each.reshape(-1, PIECE), 1)
        typical, spread = float(median(pieces)), scatter(np.diff(pieces)) / np.sqrt(2)
        if not typical > LEAST_SIGMAS * spread / np.sqrt(len(pieces)):
            return None
        if _is_spike(pieces, typical, spread) or _is_beaded(each, width):
            return None
        length = max(SMOOTHING, 12 * width, (1.25 * error / PRECISION) ** 2 * 4 / max(typical, 0.3))
        span = int(min(length, len(each) - 2 * PIECE)) | 1
        each = np.where(np.isnan(each), typical, each)
        heights = ndimage.median_filter(each, span, mode="mirror")
        heights = heights.clip(typical / 10)
    stretch = 1 + np.mean(np.diff(ribbon.crest)) ** 2  # of its length over its width, by its slant
    ends = [(ribbon.along[k], ribbon.crest[k])[:: 1 if steep else -1] for k in (0, -1)]
    crosses = all(min(*end, *np.subtract(reader.source.shape, end)) < 2 * PIECE for end in ends)
    lit = _lit_part(each / np.maximum(heights, typical))
    if stretch * len(each[lit]) < (CROSSING if crosses else SLENDER) * width:
        return None
    if np.quantile(heights, 0.9) > EVEN * typical:
        return None
    # Through a filter as long as it is wide, which is how sources are sought.
    smoothed = ndimage.uniform_filter1d(each - heights, window := round(2 * width) + 1)
    flicker = max((scatter(smoothed) / error) ** 2 * window - 1, 0)
    heights[lit] = ndimage.median_filter(each[lit], span, mode="mirror").clip(typical / 10)
    # An end is blurred and the model's is not, so the noise is raised around it.
    places = np.arange(len(each))
    is_end = np.minimum(abs(places - lit.start), abs(places - lit.stop)) < 1.5 * width
    heights[: lit.start] = heights[lit.stop :] = 0
    variance = 2 * flicker + is_end * typical**2
    return Trail(
        steep, int(ribbon.along[0]), ribbon.crest, heights * reader.noise, section, variance
    )


def _lit_part(shares: np.ndarray) -> slice:
    """To the pixel, from each one's share of the full height. The ends are in the outer pieces."""
    first, last = (
        int(np.r_[0, np.cumsum(part[: 3 * PIECE].clip(0, 1) - 0.5)].argmin())
        for part in (shares, shares[::-1])
    )
    return slice(first, len(shares) - last)


def _is_spike(pieces: np.ndarray, typical: float, spread: float) -> bool:
    """Whether the light rises all the way to a star, by more than the pieces' own spread."""
    low, high, top = np.nanquantile(pieces, [0.25, 0.75, 1])
    return bool(top > STAR * typical and high - low - 1.35 * spread > TAPER * typical)


def _is_beaded(heights: np.ndarray, width: float) -> bool:
    """Whether much of a line is far above the rest, as a row of sources is."""
    smooth = ndimage.uniform_filter1d(heights[np.isfinite(heights)], round(width) + 1)
    low, middle, high = np.quantile(smooth, [BEADS, 0.5, 1 - BEADS])
    return bool(high - middle > SKEW * max(middle - low, middle))


def _section(light: np.ndarray, offsets: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The median light at each offset, out to where it is lost in the noise."""
    # All of a column's pixels have the same phase, so columns are grouped by it.
    phases = np.round(offsets[:, REACH] / STEP).astype(int)
    places, values = [], []
    for phase in np.unique(phases):
        if (here := phases == phase).sum() > len(phases) * STEP / 4:
            places.append(offsets[here].mean(axis=0))
            values.append(median(light[here]))
    place, value = np.ravel(places), np.nan_to_num(np.ravel(values))
    order = np.argsort(place)
    section = np.interp(grid, place[order], value[order])
    noise = scatter(np.diff(value[order])) / np.sqrt(2)
    smooth = ndimage.gaussian_filter1d(section, 0.7 / STEP)
    section = np.where(
        smooth > 20 * noise, section, ndimage.gaussian_filter1d(section, 0.35 / STEP)
    )
    labels, _ = ndimage.label(smooth > noise / 4)
    return section * (labels == labels[len(grid) // 2]) * (labels > 0)


def _heights(light: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """The least-squares height of each column, and its error on bare sky."""
    shares = np.where(np.isnan(light), 0, shares)
    norms = (shares**2).sum(axis=1)
    norms = np.where(norms > norms.max() / 4, norms, np.nan)
    # Noise may be shared between pixels, so the error is read from the same sum made off the trail.
    flat = np.nan_to_num(light)
    heights, aside = (
        (np.roll(flat, shift, axis=1) * shares).sum(axis=1) / norms for shift in (0, 2 * REACH // 3)
    )
    smoothed = ndimage.uniform_filter1d(np.nan_to_num(aside), 5)
    return heights, max(scatter(smoothed) * np.sqrt(5), 1e-3)
