"""The other kernels against their CPU twins."""

import numpy as np
import pytest

import emulator
from maxtree_gpu import convolve, max_tree
from maxtree_gpu.backend import resolve
from maxtree_gpu.keys import float_keys

CPU = resolve("cpu")
REDUCTIONS = ("sum", "min", "max")


def call(backend, function, *arguments):
    """The result on the host, with array arguments moved to the back end first."""
    moved = (backend.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments)
    return backend.to_host(function(*moved))


def random_tree(rng, nodes, reach):
    """Parents and depths, numbered at random. A parent is at most `reach` nodes back."""
    parent = np.maximum(np.arange(nodes) - rng.integers(1, reach + 1, nodes), 0)
    depth = np.zeros(nodes, np.int64)
    for node in range(1, nodes):
        depth[node] = depth[parent[node]] + 1
    number = rng.permutation(nodes)
    order = np.argsort(number)
    return np.where(order == 0, -1, number[parent[order]]).astype(np.int32), depth[order]


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (41, 2), (37, 29), (15, 150)], ids=str)
@pytest.mark.parametrize("scale", [1.0, 1e-39])
def test_convolution_has_the_cpus_bits(make_backend, rng, shape, scale):
    backend = make_backend()
    image = (scale * rng.normal(size=shape)).astype(np.float32)
    for radius in (0, 1, 6):
        taps = rng.random(radius + 1, np.float32)[np.abs(np.arange(-radius, radius + 1))]
        found = backend.to_host(convolve(image, taps, device=backend))
        assert found.tobytes() == convolve(image, taps, device="cpu").tobytes()


@pytest.mark.parametrize("floor_key", [0, 0x4000_0000, 0x8000_0000, 0xFF80_0000])
def test_any_bits_make_the_keys_of_the_formula(make_backend, rng, floor_key):
    edges = [sign | rest for sign in (0, 1 << 31) for rest in (0, 1, 0x7F80_0000, 0x7F80_0001)]
    bits = np.concatenate([rng.integers(2**32, size=999), edges]).astype(np.uint32)
    image = bits.view(np.float32)
    keys = np.where(np.isnan(image), 0, np.where(bits > 1 << 31, ~bits, bits | 1 << 31))
    for backend in (make_backend(), CPU):
        found = backend.to_host(float_keys(backend, backend.asarray(image), floor_key))
        np.testing.assert_array_equal(found, np.maximum(keys, floor_key) - floor_key, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_nodes_are_numbered_as_on_the_cpu(make_backend, rng, dtype):
    backend, keys = make_backend(), rng.integers(9, size=(33, 47), dtype=dtype)
    parent = CPU.build(keys, 4, 1)
    found = backend.compact(backend.asarray(parent), backend.asarray(keys))
    for column, expected in zip(found, CPU.compact(parent, keys), strict=True):
        np.testing.assert_array_equal(backend.to_host(column), expected, strict=True)


@pytest.mark.parametrize("shape", [(0,), (1,), (700,), (9, 31)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
def test_take_is_numpys_indexing(make_backend, rng, dtype, shape):
    values = rng.integers(200, size=50).astype(dtype)
    index = rng.integers(-1, len(values), shape, dtype=np.int32)
    for backend in (make_backend(), CPU):
        found = call(backend, backend.take, values, index)
        np.testing.assert_array_equal(found, values[index], strict=True)


@pytest.mark.parametrize("items", [0, 1, 5000])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_contended_reductions_lose_nothing(make_backend, rng, reduction, items):
    backend = make_backend()
    index = rng.integers(3, size=items, dtype=np.int32)
    values = rng.integers(-(2**63), 2**63, items)
    expected = rng.integers(-9, 9, 4)
    target = backend.asarray(expected.copy())
    backend.reduce_at(target, backend.asarray(index), backend.asarray(values), reduction)
    {"sum": np.add, "min": np.minimum, "max": np.maximum}[reduction].at(expected, index, values)
    np.testing.assert_array_equal(backend.to_host(target), expected)


@pytest.mark.parametrize(("nodes", "reach"), [(1, 1), (2, 1), (257, 1), (900, 4), (900, 900)])
def test_queries_on_any_tree_agree_with_the_cpu(make_backend, rng, nodes, reach):
    backend = make_backend()
    parent, _ = random_tree(rng, nodes, reach)
    ours, theirs = backend.hierarchy(backend.asarray(parent)), CPU.hierarchy(parent)
    assert theirs.children().tolist() == [(parent == node).sum() for node in range(nodes)]
    queries = [
        ("children",),
        *(("accumulate", rng.integers(-(2**63), 2**63, nodes), how) for how in REDUCTIONS),
        *(("nearest", rng.random(nodes) < share) for share in (0, 0.01, 0.5)),
    ]
    for name, *arguments in queries:
        found = call(backend, getattr(ours, name), *arguments)
        np.testing.assert_array_equal(found, getattr(theirs, name)(*arguments), strict=True)


@pytest.mark.usefixtures("needs_compiler")
def test_no_query_walks_the_depth_of_the_tree(rng):
    backend, nodes = emulator.backend(schedule="lock step"), 20_000
    parent, depth = random_tree(rng, nodes, reach=1)
    hierarchy = backend.hierarchy(parent)
    assert hierarchy.accumulate(np.ones(nodes, np.int64), "sum").max() == nodes
    assert (hierarchy.nearest(parent < 0) == depth.argmin()).all()
    assert sum(step.chain for step in backend.runtime.work) < nodes / 20


@pytest.mark.usefixtures("needs_compiler")
def test_branches_walk_neither_a_deep_tree_nor_a_long_chain_of_branches():
    steps = np.arange(20_000, dtype=np.float32)[None]
    for image in (steps + 1, steps + 1 - 1.5 * (steps % 2) * (steps > 1)):
        backend = emulator.backend(schedule="lock step")
        tree = max_tree(image, floor=0, device=backend)
        backend.runtime.work.clear()
        found = tree.branches(min_contrast=9)
        assert found.area.tolist() == [image.size]
        assert (found.labels() == 1).all()
        assert sum(step.chain for step in backend.runtime.work) < image.size / 20
