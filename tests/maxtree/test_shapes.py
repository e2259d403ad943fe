import numpy as np
import pytest

from maxtree_gpu import tree_of_shapes
from maxtree_oracles import higra_regions, regions_of


def test_a_hole_is_a_child_of_the_ring_around_it(device):
    image = np.full((5, 7), 4, np.uint8)
    image[1:4, 1:4], image[2, 2], image[2, 5] = 9, 4, 1
    tree = tree_of_shapes(image, device=device)
    ring, hole, pit = tree.node_of_pixel[2, [1, 2, 5]]
    assert len(tree) == 4
    assert tree.nodes.parent[[hole, ring, pit]].tolist() == [ring, tree.root, tree.root]
    assert tree.nodes.area[[hole, ring, pit, tree.root]].tolist() == [1, 9, 1, 35]
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], image, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (8, 2), (11, 14)])
@pytest.mark.parametrize(("dtype", "levels"), [("u1", 2), ("i2", 5), ("f4", 1000)])
def test_the_tree_of_shapes_equals_higras(device, rng, higra, shape, dtype, levels):
    for border in (0, levels // 2, levels / 2 + 0.25, -3):
        image = rng.integers(levels, size=shape).astype(dtype)
        padded = np.pad(image.astype(float), 1, constant_values=border)
        theirs, altitudes = higra.component_tree_tree_of_shapes_image2d(padded, padding="none")
        pixels = np.pad(np.arange(image.size).reshape(shape), 1, constant_values=-1)
        ours = regions_of(tree_of_shapes(image, border, device=device))
        assert ours == higra_regions(theirs, altitudes, pixels.ravel())


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_the_negated_image_has_the_same_shapes(device, rng, dtype):
    for levels in (3, 8, 1000):
        image = rng.integers(levels, size=(9, 12)).astype(dtype)
        negated = regions_of(tree_of_shapes(-image, device=device))
        expected = sorted((pixels, -level) for pixels, level in negated)
        assert regions_of(tree_of_shapes(image, device=device)) == expected


def test_the_tree_of_shapes_has_the_same_bits_on_every_device(device, rng):
    image = rng.integers(30, size=(17, 21))
    ours, reference = tree_of_shapes(image, device=device), tree_of_shapes(image, device="cpu")
    np.testing.assert_array_equal(ours.nodes.parent, reference.nodes.parent)
    np.testing.assert_array_equal(ours.node_of_pixel, reference.node_of_pixel)


@pytest.mark.parametrize(
    ("image", "median"),
    [
        ([[1, 1, 1], [1, 99, 8], [8, 8, 8]], 4.5),
        ([[1, 5]], 3),
        ([[np.nan, 2.0, 7.0, 3.0]], 3),
        ([[np.nan]], np.nan),
        ([[True, False]], 0.5),
    ],
)
def test_the_border_is_the_median_of_the_edge(image, median):
    tree = tree_of_shapes(image, device="cpu")
    np.testing.assert_equal(tree.nodes.level[tree.root], median)
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], image)
