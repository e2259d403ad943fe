"""The pixels that one fit sees, binned ever more coarsely outwards so that a giant costs little."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from maxtree_gpu.jit import inline, kernel

# Samples are columns: offsets from an origin, a value and its inverse variance.
DX, DY, VALUE, WEIGHT = range(4)
UNBINNED = 8  # half the side of the square of single pixels; blocks double at each doubling of it
MAX_SAMPLES = 1440  # that square and six rings of blocks, which reach 512 pixels; or one row of it
LANES = 16  # samples are padded to whole vectors
# No model is better than this share of its light, so a bright core cannot outvote all the rest.
# A large galaxy has a bulge, a bar or arms, and its flux is in its outskirts: its share is greater.
MODEL_ERROR, LARGE_MODEL_ERROR = 0.015, 0.4
LARGE = 24.0  # pixels: a fit over a greater radius is of a large source
CLEARLY_LIGHT = 4.0  # a pixel this far above the model, in units of the noise, is unmodelled light


class Canvas(NamedTuple):
    """A window's float32 planes, sky subtracted and in units of the typical noise.

    weight is the inverse variance of the sky alone, zero on a bad pixel; `residual` is the image
    less every model. `leftover` is the share of the models' light that a search counts as noise.
    """

    image: np.ndarray
    residual: np.ndarray
    weight: np.ndarray
    inverse_gain: float
    leftover: float


@inline
def weight_under_light(weight: Any, light: Any, inverse_gain: Any, error: Any) -> Any:
    """A pixel's inverse variance with the photons of `light`, and a share of it as error."""
    return weight / (np.float32(1) + weight * light * (inverse_gain + error * error * light))


@kernel(fastmath=True, _nrt=False)
def _sum_columns(
    canvas: Canvas,
    rows: tuple[int, int],
    x0: int,
    y: int,
    error: float,
    sums: np.ndarray,
    width: int,
) -> None:
    """Down each column from `x0`: the summed weight, and its products with residual and row."""
    for x in range(width):
        sums[DY, x] = sums[VALUE, x] = sums[WEIGHT, x] = 0
    inverse_gain, share = np.float32(canvas.inverse_gain), np.float32(error)
    for row in range(max(rows[0], 0), min(rows[1], len(canvas.image))):
        image, residual = canvas.image[row, x0:], canvas.residual[row, x0:]
        weights, dy = canvas.weight[row, x0:], np.float32(row - y)
        for x in range(width):
            light = max(image[x] - min(residual[x], np.float32(CLEARLY_LIGHT)), np.float32(0))
            weight = weight_under_light(weights[x], light, inverse_gain, share)
            sums[WEIGHT, x] += weight
            sums[VALUE, x] += weight * residual[x]
            sums[DY, x] += weight * dy


@inline
def _add_block(sums: np.ndarray, start: int, stop: int, dx: int, sample: np.ndarray) -> bool:
    """Write the weighted means of these columns to `sample`; False if they have no weight."""
    total = value = sum_x = sum_y = np.float32(0)
    for column in range(np.uint64(start), np.uint64(stop)):
        weight = sums[WEIGHT, column]
        total, sum_x = total + weight, sum_x + weight * (np.float32(column) + np.float32(dx))
        value, sum_y = value + sums[VALUE, column], sum_y + sums[DY, column]
    inverse = np.float32(1) / total
    sample[DX], sample[DY] = sum_x * inverse, sum_y * inverse
    sample[VALUE], sample[WEIGHT] = value * inverse, total
    return bool(total > 0)


@kernel(fastmath={"contract", "arcp"}, _nrt=False)
def gather(
    canvas: Canvas,
    x: int,
    y: int,
    radius: float,
    error: float,
    samples: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Fill `samples` with the residual within `radius` of a pixel; return their number."""
    count, side, inner = 0, 1, 0
    while inner < radius:
        outer = UNBINNED * side
        for dy in range(-outer, outer, side):
            chord = radius**2 - (dy + (side - 1) / 2) ** 2
            if chord <= 0:
                continue
            end = min(int(math.sqrt(chord) / side + 0.5) * side, outer)
            hollow = inner if -inner <= dy < inner else 0
            x0, x1 = max(x - end, 0), min(x + end, canvas.image.shape[1])
            if end <= hollow or x1 <= x0:
                continue
            _sum_columns(canvas, (y + dy, y + dy + side), x0, y, error, sums, x1 - x0)
            for dx in range(-end, end, side):
                start, stop = max(x + dx - x0, 0), min(x + dx + side, x1) - x0
                if stop > start and not -hollow <= dx < hollow:
                    count += _add_block(sums, start, stop, x0 - x, samples[:, count])
        side, inner = 2 * side, outer
    while count % LANES:
        samples[DX, count] = samples[DY, count] = samples[VALUE, count] = samples[WEIGHT, count] = 0
        count += 1
    return count
