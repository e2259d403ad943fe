"""One spectral cube's whole story, from voxels to columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from skytree.catalog.flags import Flag
from skytree.science.cube.cube_detection import Detections, detect
from skytree.science.cube.cube_noise import WhitenedCube, whiten

Columns = dict[str, np.ndarray]

VOXEL_VARIANCE = 1 / 12
FIT_STEPS = 24  # each halves what is left to go, for a Gaussian line with no gap


@dataclass(frozen=True)
class CubeSources:
    """Columns in voxels and the cube's own units, and a cube of 1 + each voxel's row, or 0."""

    columns: Columns
    segments: np.ndarray
    summary: dict[str, float]


def extract_cube(
    cube: np.ndarray, *, false_per_megapixel: float = 3.0, device: Any = "auto"
) -> CubeSources:
    """Find and measure the sources of a (channels, height, width) cube, NaN where blank.

    `false_per_megapixel` counts pixels of the sky, each with its whole spectrum. A cube with no
    noise to measure gives no columns.
    """
    whitened = whiten(cube)
    if whitened is None:
        return CubeSources({}, np.zeros(cube.shape, np.int32), {"usable_pixels": 0})
    pixels = int(whitened.weight.any(axis=0).sum())
    found = detect(whitened, false_per_megapixel * pixels / 1e6, device)
    summary = {
        "sky": float(np.median(whitened.baseline)),
        "noise": whitened.unit,
        "threshold": found.threshold,
        "usable_pixels": pixels,
    }
    return CubeSources(_measure(whitened, found), found.segments, summary)


def _measure(cube: WhitenedCube, found: Detections) -> Columns:
    sources, voxels = found.sources, np.flatnonzero(found.segments)
    owners, light = found.segments.ravel()[voxels] - 1, cube.light.ravel()[voxels].astype(float)

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(owners, values, len(sources))

    flux, size = total(light), total(None)
    shares = light / np.where(flux > 0, flux, np.nan)[owners]
    channels, *on_the_sky = np.unravel_index(voxels, cube.light.shape)
    dy, dx = (index - total(shares * index)[owners] for index in on_the_sky)
    xx, xy, yy = (total(shares * moment) for moment in (dx * dx, dx * dy, dy * dy))
    mean, stretch = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    channel, y, x = sources["place"].T
    count, span = len(sources), len(cube.light)
    spectra = np.bincount(owners * span + channels, light, count * span).reshape(count, span)
    at_peaks = cube.weight.reshape(span, -1)[:, sources["peak_voxel"] % cube.light[0].size]
    channel, sigma = _fit_lines(channel, spectra, blank=(at_peaks.T == 0) & (spectra == 0))
    error = np.sqrt(total(1 / cube.weight.ravel()[voxels])) * found.noise_growth(size)
    brightest = np.full(len(sources), -math.inf)
    np.maximum.at(brightest, owners, light)
    return {
        "x": x,
        "y": y,
        "channel": channel,
        "channel_sigma": sigma,
        "a": np.sqrt(np.maximum(mean + stretch, VOXEL_VARIANCE)),
        "b": np.sqrt(np.maximum(mean - stretch, VOXEL_VARIANCE)),
        "theta": np.degrees(np.arctan2(2 * xy, xx - yy) / 2),
        "voxels": size,
        "snr": sources["peak"],
        "contrast": sources["contrast"],
        "flux_sum": cube.unit * flux,
        "fluxerr_sum": cube.unit * error,
        "flux_peak": cube.unit * brightest,
        "flags": _flags(found.segments, cube.weight),
    }


def _fit_lines(
    first: np.ndarray, spectra: np.ndarray, blank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and sigma of the Gaussian that fits each segment's spectrum, by adaptive moments.

    The significance's own centroid would lean towards the quieter channels. In `blank` channels the
    Gaussian stands in for the data.
    """
    reach = np.sqrt(np.count_nonzero(spectra, axis=1) ** 2 * VOXEL_VARIANCE)  # a flat line's sigma
    centres, sigma = first, reach
    for _ in range(FIT_STEPS):
        offsets = np.arange(spectra.shape[1]) - centres[:, None]
        line = np.exp(-0.5 * (offsets / sigma[:, None]) ** 2)
        height = (spectra * line).sum(axis=1) / np.maximum((~blank * line**2).sum(axis=1), 1e-30)
        weights = np.where(blank, height[:, None] * line, spectra) * line
        total = weights.sum(axis=1)
        total[total <= 0] = np.inf
        shift, spread = ((weights * offsets**power).sum(axis=1) / total for power in (1, 2))
        centres = np.clip(centres + shift, first - reach, first + reach)
        sigma = np.sqrt(np.clip(2 * (spread - shift**2), VOXEL_VARIANCE, 2 * reach**2))
    return centres, sigma


def _flags(segments: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """What each segment touches: another segment, a blank voxel or a face of the cube."""
    flags = []
    for label, box in enumerate(ndimage.find_objects(segments), start=1):
        around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in box)
        own = segments[around] == label
        rim = ndimage.binary_dilation(own) & ~own
        ends = zip(box, segments.shape, strict=True)
        flags.append(
            Flag.BLENDED * bool(segments[around][rim].any())
            + Flag.MASKED * (not weight[around][rim].all())
            + Flag.EDGE * any(part.start == 0 or part.stop == side for part, side in ends)
        )
    return np.array(flags, np.int32)
