"""The CPU's tiles and threads, which images small enough for brute force would never reach."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

from maxtree_gpu import area_opening, max_tree
from maxtree_gpu.cpu.build import build
from maxtree_gpu.cpu.sort import MIN_ITEMS_PER_THREAD, sort_by_bits
from maxtree_gpu.cpu.stencil import find_edges, stencil
from maxtree_oracles import brute_force_parent


@pytest.mark.parametrize(("ndim", "connectivity"), [(2, 4), (2, 8), (3, 6), (3, 26)])
def test_tiles_of_any_size_merge_into_the_same_tree(rng, ndim, connectivity):
    for _ in range(250):
        shape = rng.integers(1, 20 if ndim == 2 else 8, ndim)
        lowest, levels = rng.integers(2), rng.choice([2, 3, 6, 40, 2**32 - 1])
        keys = rng.integers(lowest, lowest + levels, shape, np.uint32)
        parent = build(
            keys,
            diagonals=connectivity in (8, 26),
            threads=int(rng.integers(1, 4)),
            tile_positions=int(rng.choice([27, 36, 64, 125, 220])),
        )
        np.testing.assert_array_equal(parent, brute_force_parent(keys, connectivity))


@pytest.mark.parametrize("shape", [(508, 254), (300, 555), (1, 70_000), (70_000, 2), (76, 38, 41)])
@pytest.mark.parametrize("diagonals", [False, True])
def test_full_sized_tiles_equal_brute_force(rng, shape, diagonals):
    connectivity = {2: (4, 8), 3: (6, 26)}[len(shape)][diagonals]
    levels = rng.integers(2**32, size=6, dtype=np.uint32)
    checkerboard = np.indices(shape).sum(axis=0) % 2 + 1
    for image in (rng.choice(levels, shape), checkerboard.astype(np.uint8)):
        tree = max_tree(image, connectivity=connectivity, device="cpu")
        np.testing.assert_array_equal(tree.parent, brute_force_parent(image, connectivity))


def test_a_deep_tree_over_many_tiles_equals_higras_on_any_number_of_threads(rng, higra):
    image = ndimage.gaussian_filter(rng.normal(size=(600, 700)), 1).astype(np.float32)
    graph = higra.get_4_adjacency_implicit_graph(image.shape)
    theirs, _ = higra.component_tree_max_tree(graph, image)
    areas = higra.attribute_area(theirs)[theirs.parents()[: image.size]]
    first, *others = (max_tree(image, device="cpu", threads=threads) for threads in (1, 2, 5))
    np.testing.assert_array_equal(first.nodes.area[first.node_of_pixel].ravel(), areas)
    for tree in others:
        np.testing.assert_array_equal(tree.parent, first.parent)


def test_a_ramp_is_one_chain():
    ramp = np.arange(400 * 600, dtype=np.float32).reshape(400, 600)
    tree = max_tree(ramp, device="cpu")
    np.testing.assert_array_equal(tree.parent, ramp - 1)
    np.testing.assert_array_equal(tree.nodes.area, ramp.size - ramp.ravel())


@pytest.mark.parametrize("bits", [8, 16, 32])
@pytest.mark.parametrize("count", [0, 1, 3 * MIN_ITEMS_PER_THREAD + 2])
def test_the_merges_sort_is_numpys_stable_one(rng, count, bits):
    items = rng.choice(rng.integers(2**32, size=999, dtype=np.uint64) << 32, count)
    items |= rng.integers(2**32, size=count, dtype=np.uint64)
    expected = items[np.argsort(items >> 32 & 2**bits - 1, stable=True)]
    with ThreadPoolExecutor(3) as pool:
        found = sort_by_bits(items, 32, bits, lambda *job: list(pool.map(*job)), threads=3)
    np.testing.assert_array_equal(found, expected)


def test_callers_on_several_threads_share_no_scratch(rng):
    images = rng.integers(50, size=(6, 60, 300), dtype=np.uint8)
    with ThreadPoolExecutor(3) as pool:
        opened = list(pool.map(lambda image: area_opening(image, 9, device="cpu"), images))
    for image, result in zip(images, opened, strict=True):
        np.testing.assert_array_equal(result, morphology.area_opening(image, 9))


@pytest.mark.parametrize("shape", [(200, 200), (35, 35, 35)])
@pytest.mark.parametrize("diagonals", [False, True])
def test_pruning_leaves_few_edges_whatever_the_connectivity(rng, shape, diagonals):
    keys = np.pad(rng.integers(1, 2**32, shape, np.uint32), 1)
    around, edges = stencil(keys.shape, diagonals), np.zeros(keys.size, np.uint32)
    find_edges(keys.ravel(), around, around.neighbours, edges)
    assert np.bitwise_count(edges[keys.ravel() > 0]).mean() < 1.6  # unpruned, 2 to 13
