"""Attributes, filters and labels, against each node's own mask."""

import math

import numpy as np
import pytest
from scipy import ndimage

from maxtree_gpu import max_tree, min_tree
from maxtree_oracles import region_masks


@pytest.mark.parametrize("shape", [(1, 1), (14, 19), (4, 6, 7)])
def test_attributes_are_those_of_each_region(device, rng, shape):
    image = rng.normal(size=shape).round(1).astype(np.float32)
    tree = max_tree(image, device=device)
    nodes = tree.nodes
    for node, mask in enumerate(region_masks(tree)):
        points = np.argwhere(mask)
        centred = points - points.mean(axis=0)
        (box,) = ndimage.find_objects(mask.astype(int))
        base = nodes.level[node if node == tree.root else nodes.parent[node]]
        assert nodes.area[node] == mask.sum()
        assert nodes.flux[node] == math.fsum(image[mask])
        assert nodes.peak[node] == image[mask].max()
        assert nodes.contrast[node] == float(image[mask].max()) - float(base)
        assert nodes.bbox[node].tolist() == [end for s in box for end in (s.start, s.stop)]
        np.testing.assert_allclose(nodes.centroid[node], points.mean(axis=0))
        covariance = centred.T @ centred / len(points)
        np.testing.assert_allclose(nodes.covariance[node], covariance, atol=1e-12)


def test_attributes_have_the_same_bits_on_every_device(device, rng):
    image = (rng.normal(size=(25, 31)) * 10.0 ** rng.integers(-44, 9, (25, 31))).astype(np.float32)
    ours, reference = (max_tree(image, device=where).nodes for where in (device, "cpu"))
    for name in ("parent", "level", "area", "flux", "centroid", "covariance", "bbox", "contrast"):
        assert getattr(ours, name).tobytes() == getattr(reference, name).tobytes(), name


def test_a_min_trees_peaks_are_its_pits(device):
    nodes = min_tree(np.array([[1, 9, 4, 6]], np.uint8), device=device).nodes
    assert nodes.peak.tolist() == [1, 1, 4, 4]
    assert nodes.contrast.tolist() == [8, 8, 2, 5]


def test_a_huge_or_undefined_value_spoils_only_the_sums_that_hold_it(device):
    tree = max_tree([[1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 0, 1]], device=device)
    values = [[1e300, 0, 1e-300, 2e-300, 0, np.inf, 0, np.inf, -np.inf, 0, np.nan, 0, -np.inf]]
    sums = np.delete(tree.sum(values), tree.root)
    np.testing.assert_allclose(sums, [1e300, 3e-300, np.inf, np.nan, np.nan, -np.inf], rtol=1e-15)


def test_moments_of_a_very_long_image_do_not_overflow():
    length = 5_000_000
    nodes = max_tree(np.zeros((1, length), np.uint8), device="cpu").nodes
    assert nodes.covariance[0, 1, 1] == pytest.approx((length**2 - 1) / 12, rel=1e-14)


def test_filters_and_labels_take_the_nearest_chosen_ancestor(device, rng):
    tree = max_tree(rng.integers(12, size=(15, 17)), device=device)
    masks, level = region_masks(tree), tree.nodes.level
    chosen = rng.permutation(len(tree))[: len(tree) // 4]
    labels, filtered = np.zeros(tree.shape, np.int32), np.full(tree.shape, level[tree.root])
    for index in np.argsort(level[chosen]):
        labels[masks[chosen[index]]] = index + 1
        filtered[masks[chosen[index]]] = level[chosen[index]]
    keep = np.isin(np.arange(len(tree)), chosen)
    np.testing.assert_array_equal(tree.labels(chosen), labels, strict=True)
    np.testing.assert_array_equal(tree.filter(keep), filtered, strict=True)
    assert not tree.labels([]).any()


def test_arguments_that_do_not_fit_the_tree_are_refused():
    tree = max_tree([[1, 2, 3]], device="cpu")
    for call, argument, message in [
        (tree.filter, [True], "3 booleans"),
        (tree.filter, [0, 1, 2], "3 booleans"),
        (tree.labels, [3], "from 0 to 2"),
        (tree.labels, [-1], "from 0 to 2"),
        (tree.labels, [True, False, True], "node numbers"),
        (tree.sum, [[1, 2]], r"shape \(1, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(argument)
