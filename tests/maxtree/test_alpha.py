import numpy as np
import pytest
from scipy import sparse

from maxtree_gpu import alpha_tree
from maxtree_oracles import higra_regions, regions_of

CASES = [
    ((1, 1), "u1", 3),
    ((1, 15), "u1", 4),
    ((15, 1), "i2", 4),
    ((12, 15), "u1", 2),
    ((12, 15), "u1", 256),
    ((12, 15), "f4", 9),
    ((9, 11), "i8", 1000),
    ((9, 11, 3), "u2", 5),
    ((9, 11, 2), "f8", 5),
]


def edges_of(image):
    """The two ends of each edge, and the largest difference across it."""
    index = np.arange(image.shape[0] * image.shape[1]).reshape(image.shape[:2])
    first = np.concatenate([index[:, :-1].ravel(), index[:-1].ravel()])
    second = np.concatenate([index[:, 1:].ravel(), index[1:].ravel()])
    bands = image.reshape(index.size, -1).astype(float)
    return first, second, np.abs(bands[first] - bands[second]).max(axis=1)


@pytest.mark.parametrize(("shape", "dtype", "levels"), CASES[1:])
def test_the_alpha_tree_equals_higras(device, rng, higra, shape, dtype, levels):
    image = rng.integers(levels, size=shape).astype(dtype)
    first, second, weights = edges_of(image)
    graph = higra.UndirectedGraph(shape[0] * shape[1])
    graph.add_edges(first, second)
    theirs, altitudes = higra.quasi_flat_zone_hierarchy(graph, weights)
    # A pixel alone in its flat zone is a node here, and only a leaf there.
    zones = [zone for zone in regions_of(alpha_tree(image, device=device)) if len(zone[0]) > 1]
    assert zones == higra_regions(theirs, altitudes, np.arange(graph.num_vertices()))


@pytest.mark.parametrize(("shape", "dtype", "levels"), CASES)
def test_a_cut_is_the_components_of_the_edges_within_alpha(device, rng, shape, dtype, levels):
    image = rng.integers(levels, size=shape).astype(dtype)
    first, second, weights = edges_of(image)
    tree, size = alpha_tree(image, device=device), shape[0] * shape[1]
    for alpha in (0, 1, 1.5, levels / 4, np.inf):
        within = weights <= alpha
        edges = np.ones(within.sum()), (first[within], second[within])
        _, expected = sparse.csgraph.connected_components(sparse.coo_array(edges, (size, size)))
        np.testing.assert_array_equal(tree.cut(alpha), expected.reshape(shape[:2]) + 1)


def test_the_alpha_tree_has_the_same_bits_on_every_device(device, rng):
    image = rng.integers(30, size=(17, 21)).astype(np.float32)
    ours, reference = alpha_tree(image, device=device), alpha_tree(image, device="cpu")
    np.testing.assert_array_equal(ours.nodes.parent, reference.nodes.parent)
    np.testing.assert_array_equal(ours.node_of_pixel, reference.node_of_pixel)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8"])
def test_differences_of_integers_do_not_wrap(device, dtype):
    info = np.iinfo(dtype)
    tree = alpha_tree(np.array([[info.min, info.max, info.max - 1]], dtype), device=device)
    assert sorted(tree.nodes.level.tolist()) == [0, 0, 0, 1, info.max - info.min]


def test_nan_joins_nothing_and_equal_infinities_are_flat(device):
    tree = alpha_tree(np.array([[np.inf, np.inf, np.nan, np.nan, 1, 2]], "f4"), device=device)
    assert tree.cut(np.inf).tolist() == [[1, 1, 2, 3, 4, 4]]
    assert np.isnan(tree.nodes.level[tree.root])
    with pytest.raises(ValueError, match="at least 0"):
        tree.cut(-1)
