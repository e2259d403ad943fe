"""The CPU's tiles and threads, which images small enough for brute force would never reach."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

from maxtree_gpu import area_opening, max_tree
from maxtree_gpu.cpu import build as building
from maxtree_gpu.cpu.build import build, default_threads
from maxtree_gpu.cpu.merge import MIN_ITEMS_PER_THREAD, sort_by_bits
from maxtree_gpu.cpu.tiling import tiling_of
from maxtree_gpu.kernels import Kernels
from maxtree_oracles import brute_force_parent

KERNELS = Kernels(__file__)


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
    tiles, edges = tiling_of(shape, diagonals, 2**16).tiles, np.zeros(keys.size + 8, np.uint32)
    KERNELS.find_edges(np.pad(keys.ravel(), (0, 8)), tiles.layout, *tiles.stencil, edges)
    assert 1 < np.bitwise_count(edges[np.flatnonzero(keys)]).mean() < 1.6  # unpruned, 2 to 13


@pytest.mark.parametrize("tile_positions", [36, 400])
def test_a_boundary_too_large_to_index_is_refused(rng, monkeypatch, tile_positions):
    keys = rng.integers(1, 999, (30, 30), np.uint32)
    expected, outcomes = brute_force_parent(keys, 4), set()
    for limit in range(1, 2000, 7):  # it runs out in the tiles, then at the borders, then not
        monkeypatch.setattr("maxtree_gpu.cpu.merge.MAX_PIXELS", limit)
        try:
            parent = build(keys, diagonals=False, threads=2, tile_positions=tile_positions)
            outcomes.add(np.array_equal(parent, expected))
        except ValueError as error:
            outcomes.add(str(error))
    assert outcomes == {True, "the tree has too many nodes on its tiles' borders to index"}


def test_a_variable_limits_the_threads_whenever_it_is_set(monkeypatch):
    pools = []
    monkeypatch.setattr(
        building, "ThreadPoolExecutor", lambda n: pools.append(n) or ThreadPoolExecutor(n)
    )
    for limit, threads in (("3", None), ("1", None), ("1", 2)):
        monkeypatch.setenv("NUMBA_NUM_THREADS", limit)
        max_tree(np.eye(600, dtype=np.uint8), device="cpu", threads=threads)
    assert pools == [3, 2]
    for wrong in ("0", "many"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", wrong)
        with pytest.raises(ValueError, match=f"NUMBA_NUM_THREADS must be .*'{wrong}'"):
            max_tree(np.eye(3), device="cpu")
    monkeypatch.delenv("NUMBA_NUM_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 4, 9}, raising=False)
    assert default_threads() == 3


def test_the_library_needs_no_numba():
    code = """
import sys
sys.modules["numba"] = None
from maxtree_gpu import *
image = convolve([[1, 2], [4, 3]], [1], device="cpu")
max_tree(image, device="cpu").branches().centroid
len(alpha_tree(image, device="cpu")), len(tree_of_shapes(image, device="cpu"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
