"""The binned samples that a fit sees, against a sum over each pixel."""

import numpy as np
import pytest

from skytree.science.fit.model import MAX_REACH
from skytree.science.fit.samples import (
    CLEARLY_LIGHT,
    LANES,
    MAX_SAMPLES,
    UNBINNED,
    WEIGHT,
    Canvas,
    gather,
)

ERROR, INVERSE_GAIN = 0.015, 0.02


def random_canvas(shape, masked, seed=0):
    rng = np.random.default_rng(seed)
    residual = rng.normal(0, 3, shape)
    weight = rng.uniform(0.5, 2, shape) * (rng.random(shape) >= masked)
    planes = (residual + rng.exponential(5, shape), residual, weight)
    return Canvas(*(plane.astype("f4") for plane in planes), INVERSE_GAIN, 0.06)


def brute_force(canvas, x, y, radius):
    """Each pixel joins a block; the blocks whose middles lie within the radius are samples."""
    dy, dx = (np.indices(canvas.image.shape) - np.array([y, x])[:, None, None]).reshape(2, -1)
    image, residual, weight = (plane.ravel().astype(float) for plane in canvas[:3])
    light = np.maximum(image - np.minimum(residual, CLEARLY_LIGHT), 0)
    distance = np.maximum(abs(dx + 0.5), abs(dy + 0.5))
    side = 2 ** np.ceil(np.log2(np.maximum(distance / UNBINNED, 1))).astype(int)
    left, top = dx // side * side, dy // side * side
    inside = np.hypot(left + side / 2, top + (side - 1) / 2) <= radius
    used = inside & (weight > 0) & ((side == 1) | (UNBINNED * side / 2 < radius))
    weight = 1 / (1 / weight[used] + INVERSE_GAIN * light[used] + (ERROR * light[used]) ** 2)
    order = (side[used] * 4096 + top[used] + 2048) * 4096 + left[used] + 2048
    block = np.unique(order, return_inverse=True)[1]
    total = np.bincount(block, weight)
    means = [np.bincount(block, weight * values[used]) / total for values in (dx, dy, residual)]
    return np.array([*means, total])


def gathered(canvas, x, y, radius):
    samples, sums = np.full((2, 4, MAX_SAMPLES), np.nan, np.float32)
    count = gather(canvas, x, y, radius, ERROR, samples, sums)
    assert count % LANES == 0 and count <= MAX_SAMPLES
    return samples[:, :count][:, samples[WEIGHT, :count] != 0]


@pytest.mark.parametrize("masked", [0, 0.3, 0.98])
@pytest.mark.parametrize("radius", [2.3, 7.9, 8.1, 21.7, 70.1])
def test_samples_are_the_weighted_means_of_their_blocks(radius, masked):
    canvas = random_canvas((90, 110), masked)
    for x, y in [(55, 45), (0, 0), (109, 89), (3, 80), (-2, 40), (50, 92), (-300, -300)]:
        exact = brute_force(canvas, x, y, radius)
        np.testing.assert_allclose(gathered(canvas, x, y, radius), exact, rtol=1e-4, atol=1e-4)


def test_the_largest_fit_has_room_for_its_samples():
    canvas = random_canvas((1040, 1040), 0)
    exact = brute_force(canvas, 520, 520, MAX_REACH)
    np.testing.assert_allclose(gathered(canvas, 520, 520, MAX_REACH), exact, rtol=1e-3, atol=1e-3)
