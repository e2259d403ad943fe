"""Coarse grids against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from skytree.core.pixels import Window
from skytree.science.image.mesh import Mesh, fill_gaps, halve, running_median
from skytree.science.image.transfer import HOST

SHAPES = [(1, 1), (1, 9), (8, 1), (2, 3), (7, 12), (16, 33)]


def random_plane(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


@pytest.mark.parametrize("cell", [1, 4, 32])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_mesh_is_scipys_linear_zoom_through_any_window(shape, cell):
    mesh = Mesh(random_plane(shape), cell)
    exact = ndimage.zoom(mesh.values, cell, order=1, mode="nearest", grid_mode=True)
    height, width = exact.shape
    for window in (Window.whole(exact.shape), Window(height // 3, height, width // 2, width)):
        np.testing.assert_allclose(mesh.over(window), exact[window.slices], atol=1e-5)
    y, x = np.indices(exact.shape)
    np.testing.assert_allclose(mesh.at(x, y), exact, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_halving_takes_the_weighted_mean_of_each_block(shape):
    value, weight = random_plane(shape), np.maximum(random_plane(shape, seed=1), 0)
    light, total = (
        np.add.reduceat(np.add.reduceat(plane, range(0, shape[0], 2)), range(0, shape[1], 2), 1)
        for plane in (value * weight, weight)
    )
    exact = light / np.where(total > 0, total, 1), total
    np.testing.assert_allclose(halve(value, weight, HOST), exact, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 9), (3, 3), (7, 12), (16, 33)])
def test_the_running_median_is_scipys(shape):
    value = random_plane(shape)
    exact = ndimage.median_filter(value, 5, mode="mirror")
    np.testing.assert_array_equal(running_median(value, np.ones(shape, "f4"), HOST), exact)


def test_empty_cells_have_no_say_in_a_running_median():
    weight = (random_plane((20, 20)) > 0).astype("f4")
    median = running_median(np.where(weight > 0, 1, 1e6).astype("f4"), weight, HOST)
    assert (median[weight > 0] == 1).all()


def test_a_gap_takes_the_nearest_known_value():
    values = np.array([[1.0, 0, 0, 0, 0, 6]])
    assert fill_gaps(values, values > 0).tolist() == [[1, 1, 1, 6, 6, 6]]
