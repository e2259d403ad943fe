"""The pixels that one fit sees, binned ever more coarsely outwards so that a giant costs little."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import (
    LANES,
    between,
    counting,
    fetch,
    filled,
    load,
    pair_sums,
    store,
    where,
)

# Samples are columns: offsets from an origin, a value and its inverse variance.
DX, DY, VALUE, WEIGHT = range(4)
# Half the side of the square of single pixels. Blocks double at each doubling of it, so that a
# row of blocks is always one vector.
UNBINNED = LANES // 2
FORESEEN = 12  # rows to each side of a source that are fetched ahead of its fit
MAX_SAMPLES = 1440  # that square and six rings of blocks, which reach 512 pixels; or one row of it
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


@inline
def _fetch_pixels(canvas: Canvas, y: int, x: int) -> None:
    fetch(canvas.image, (y, x))
    fetch(canvas.residual, (y, x))
    fetch(canvas.weight, (y, x))


@inline
def foresee(canvas: Canvas, x: int, y: int) -> None:
    """Start fetching the pixels around one, so that they are in the cache when their turn comes."""
    for row in range(y - FORESEEN, y + FORESEEN):
        _fetch_pixels(canvas, row, x - UNBINNED)
        _fetch_pixels(canvas, row, x + UNBINNED)


@inline
def _weighed(canvas: Canvas, row: int, left: int, wanted: Any, error: Any) -> tuple[Any, Any]:
    """The residual and the weight of a vector of pixels; both are zero where it is not `wanted`."""
    image, residual = (
        load(canvas.image, (row, left), wanted),
        load(canvas.residual, (row, left), wanted),
    )
    light = max(image - min(residual, CLEARLY_LIGHT), 0)
    weight = load(canvas.weight, (row, left), wanted)
    return residual, weight_under_light(weight, light, np.float32(canvas.inverse_gain), error)


@inline
def _append(samples: np.ndarray, count: int, sample: Any, start: int, stop: int) -> int:
    """Add lanes `start` to `stop` of a vector of samples to the `count` so far."""
    dx, dy, value, weight = sample
    kept = between(start, stop)
    store(samples, (DX, count - start), dx, kept)
    store(samples, (DY, count - start), dy, kept)
    store(samples, (VALUE, count - start), value, kept)
    store(samples, (WEIGHT, count - start), weight, kept)
    return count + max(stop - start, 0)


@inline
def _sum_columns(canvas: Canvas, x: int, y: int, dx: int, rows: Any, error: Any) -> Any:
    """Down a vector of columns: the weight times each offset, times the value, and alone."""
    wanted = between(-x - dx, canvas.image.shape[1] - x - dx)
    down = values = weights = filled(0)
    for row in rows:
        residual, weight = _weighed(canvas, row, x + dx, wanted, error)
        down, values, weights = (
            down + weight * (row - y),
            values + weight * residual,
            weights + weight,
        )
    return weights * (counting() + dx), down, values, weights


@inline
def _block_means(sums: np.ndarray, side: int) -> Any:
    """Add up the columns of each block, in place. A block with no weight is all zeros."""
    while side > 1:
        side //= 2
        for at in range(0, side * LANES, LANES):
            for k in range(4):
                pairs = pair_sums(load(sums, (k, 2 * at)), load(sums, (k, 2 * at + LANES)))
                store(sums, (k, at), pairs)
    weight = load(sums, (WEIGHT, 0))
    inverse = where(weight > 0, 1 / weight, 0)
    dx, dy, value = load(sums, (DX, 0)), load(sums, (DY, 0)), load(sums, (VALUE, 0))
    return dx * inverse, dy * inverse, value * inverse, weight


@inline
def _blocks_within(radius: float, dy: int, side: int) -> int:
    """How many blocks to each side, of the row that starts at `dy`, have their middles within."""
    chord = radius * radius - (dy + (side - 1) / 2) ** 2
    return min(int(math.sqrt(max(chord, 0.0)) / side + 0.5), UNBINNED)


@kernel(_nrt=False)
def gather(
    canvas: Canvas,
    x: int,
    y: int,
    radius: float,
    error: float,
    samples: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Fill `samples` with the residual within `radius` of a pixel; return their number.

    That is a whole number of vectors, and some samples may have no weight.
    """
    (height, width), share, middle, count = canvas.image.shape, np.float32(error), UNBINNED, 0
    for row in range(max(y - middle, 0), min(y + middle, height)):
        half = _blocks_within(radius, row - y, 1)
        start, stop = middle - min(half, x), middle + min(half, width - x)
        value, weight = _weighed(canvas, row, x - middle, between(start, stop), share)
        sample = counting() - middle, filled(row - y), value, weight
        count = _append(samples, count, sample, start, stop)

    side, inner = 2, UNBINNED
    while inner < radius:
        for dy in range(-2 * inner, 2 * inner, side):
            rows = range(max(y + dy, 0), min(y + dy + side, height))
            half, hollow = _blocks_within(radius, dy, side), middle // 2 * (-inner <= dy < inner)
            if half <= hollow or len(rows) == 0:
                continue
            for at in range(0, side * LANES, LANES):
                left, right = at - 2 * inner, at - 2 * inner + LANES
                near, far = max(left, -right), max(-left, right)
                needed = rows if near < half * side and far > hollow * side else range(0)
                across, down, values, weights = _sum_columns(canvas, x, y, left, needed, share)
                store(sums, (DX, at), across)
                store(sums, (DY, at), down)
                store(sums, (VALUE, at), values)
                store(sums, (WEIGHT, at), weights)
            sample = _block_means(sums, side)
            count = _append(samples, count, sample, middle - half, middle - hollow)
            count = _append(samples, count, sample, middle + hollow, middle + half)
        side, inner = 2 * side, 2 * inner
    nothing = filled(0)
    return _append(samples, count, (nothing, nothing, nothing, nothing), 0, -count % LANES)
