"""The pixels that one fit sees, binned ever more coarsely outwards so that a giant costs little."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from maxtree_gpu.jit import inline, kernel

# Samples are columns: offsets from an origin, a value and its inverse variance.
DX, DY, VALUE, WEIGHT = range(4)
UNBINNED = 12  # half the side of the square of single pixels; blocks double at each doubling of it
MAX_SAMPLES = 3328  # that square and six rings of blocks, which reach 768 pixels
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
def weight_under_light(weight: float, light: float, inverse_gain: float, error: float) -> float:
    """A pixel's inverse variance with the photons of `light`, and a share of it as error."""
    return weight / (np.float32(1) + weight * light * (inverse_gain + error * error * light))


@inline
def add_block(
    canvas: Canvas,
    origin: tuple[int, int],
    dx: int,
    dy: int,
    side: int,
    error: float,
    sample: np.ndarray,
) -> bool:
    """Write one block's weighted means to `sample`; False if it holds no good pixel."""
    height, width = canvas.image.shape
    x0, y0 = origin[0] + dx, origin[1] + dy
    total = value = sum_x = sum_y = 0.0
    for y in range(max(y0, 0), min(y0 + side, height)):
        for x in range(max(x0, 0), min(x0 + side, width)):
            at = np.uint64(y), np.uint64(x)
            residual = canvas.residual[at]
            light = max(canvas.image[at] - min(residual, CLEARLY_LIGHT), 0.0)
            weight = weight_under_light(canvas.weight[at], light, canvas.inverse_gain, error)
            total += weight
            value += weight * residual
            sum_x += weight * (x - origin[0])
            sum_y += weight * (y - origin[1])
    if total > 0:
        inverse = 1 / total
        sample[DX], sample[DY] = sum_x * inverse, sum_y * inverse
        sample[VALUE], sample[WEIGHT] = value * inverse, total
    return total > 0


@kernel(fastmath=True, _nrt=False)
def gather(canvas: Canvas, x: int, y: int, radius: float, error: float, samples: np.ndarray) -> int:
    """Fill `samples` with the residual within `radius` of a pixel; return their number."""
    count, side, inner = 0, 1, 0
    while inner < radius:
        outer = UNBINNED * side
        end = min(outer, (int(radius) // side + 1) * side)
        middle = (side - 1) / 2
        for dy in range(-end, end, side):
            for dx in range(-end, end, side):
                done = -inner <= dx < inner and -inner <= dy < inner
                if not done and (dx + middle) ** 2 + (dy + middle) ** 2 <= radius * radius:
                    count += add_block(canvas, (x, y), dx, dy, side, error, samples[:, count])
        side, inner = 2 * side, outer
    return count
