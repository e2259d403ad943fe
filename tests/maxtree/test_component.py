import tracemalloc

import numpy as np
import pytest
from skimage import morphology

import maxtree_gpu
from maxtree_gpu import area_closing, area_opening, max_tree, min_tree
from maxtree_oracles import brute_force_parent, ranks

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
SHAPES = {2: [(1, 1), (1, 37), (37, 1), (2, 2), (19, 27)], 3: [(1, 1, 1), (9, 1, 5), (5, 9, 10)]}
CONNECTIVITIES = [(2, 4), (2, 8), (3, 6), (3, 26)]


def extreme_image(rng, dtype, shape=(11, 13)):
    """Full of ties, and of the neighbouring values that rounding would confuse."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [np.inf, info.max, 1 + info.eps, 1, info.smallest_subnormal, 0, np.nan]
        values = np.concatenate([np.array(values, dtype), -np.array(values, dtype)])
    elif dtype.kind == "b":
        values = np.array([False, True])
    else:
        info = np.iinfo(dtype)
        values = np.array([info.min, info.min + 1, 0, 1, 2, info.max - 1, info.max], dtype)
    return rng.choice(values, shape)


def test_a_small_tree_is_as_drawn(device):
    image = np.array([[1, 3, 3, 1], [1, 2, 1, 4]], np.uint8)
    tree = max_tree(image, device=device)
    assert tree.parent.dtype == np.int32
    assert tree.parent.tolist() == [[6, 2, 5, 6], [6, 6, -1, 6]]
    assert len(tree) == 4
    assert tree.root == 2
    assert tree.nodes.level.tolist() == [3, 2, 1, 4]
    assert tree.nodes.parent.tolist() == [1, 2, -1, 2]
    assert tree.node_of_pixel.tolist() == [[2, 0, 0, 2], [2, 1, 2, 3]]


@pytest.mark.parametrize(("ndim", "connectivity"), CONNECTIVITIES)
@pytest.mark.parametrize(("dtype", "levels"), [("u1", 1), ("u1", 3), ("u2", 9), ("u4", 2**32)])
def test_the_tree_equals_brute_force(device, rng, ndim, connectivity, dtype, levels):
    for shape in SHAPES[ndim]:
        image = rng.integers(levels, size=shape, dtype=dtype)
        tree = max_tree(image, connectivity=connectivity, device=device)
        np.testing.assert_array_equal(tree.parent, brute_force_parent(image, connectivity))


@pytest.mark.parametrize(("ndim", "connectivity"), CONNECTIVITIES)
def test_the_tree_equals_higras(device, rng, higra, ndim, connectivity):
    image = rng.integers(12, size=(30, 41) if ndim == 2 else (7, 11, 13)).astype(np.float32)
    steps = np.argwhere(np.ones((3,) * ndim)) - 1
    reach = np.abs(steps).sum(axis=1)
    steps = steps[reach > 0 if connectivity in (8, 26) else reach == 1]
    graph = higra.get_nd_regular_implicit_graph(image.shape, steps)
    theirs, levels = higra.component_tree_max_tree(graph, image)
    tree = max_tree(image, connectivity=connectivity, device=device)

    assert len(tree) == theirs.num_vertices() - image.size
    their_node = np.empty(len(tree), int)
    their_node[tree.node_of_pixel.ravel()] = theirs.parents()[: image.size]
    parent = np.where(tree.nodes.parent < 0, tree.root, tree.nodes.parent)
    assert (their_node[tree.node_of_pixel.ravel()] == theirs.parents()[: image.size]).all()
    assert (their_node[parent] == theirs.parents()[their_node]).all()
    assert (tree.nodes.level == levels[their_node]).all()
    assert (tree.nodes.area == higra.attribute_area(theirs)[their_node]).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_is_exact(device, rng, dtype):
    image = extreme_image(rng, dtype)
    tree = max_tree(image, device=device)
    np.testing.assert_array_equal(tree.parent, brute_force_parent(image))
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], image, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_min_tree_is_the_max_tree_upside_down_with_nan_at_the_root(device, rng, dtype):
    image = extreme_image(rng, dtype)
    tree = min_tree(image, device=device)
    upside_down = np.where(image != image, np.nan, -ranks(image))
    np.testing.assert_array_equal(tree.parent, brute_force_parent(upside_down))
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], image, strict=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("floor", [-np.inf, -1, -0.0, 0.3, 1, np.inf, np.nan])
def test_a_floor_gives_the_tree_of_fmax(device, rng, dtype, floor):
    image = extreme_image(rng, dtype)
    floored = np.fmax(image, floor)
    tree = max_tree(image, floor=floor, device=device)
    np.testing.assert_array_equal(tree.parent, brute_force_parent(floored))
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], floored, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u8", "i8"])
def test_a_floor_is_rounded_down_and_into_range_for_integers(device, rng, dtype):
    image, info = extreme_image(rng, dtype), np.iinfo(dtype)
    cases = {1.9: 1, -0.5: max(-1, info.min), -1e30: info.min, -np.inf: info.min, np.inf: info.max}
    for floor, rounded in (cases | {info.max - 1: info.max - 1}).items():
        floored = np.maximum(image, rounded)
        tree = max_tree(image, floor=floor, device=device)
        np.testing.assert_array_equal(tree.parent, brute_force_parent(floored))
        np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], floored, strict=True)


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_byte_order_strides_and_alignment_do_not_matter(device, rng, dtype):
    image = extreme_image(rng, dtype)
    unaligned = np.frombuffer(b"." + image.tobytes(), dtype, offset=1).reshape(image.shape)
    swapped = image.astype(image.dtype.newbyteorder())
    for form in (swapped, swapped.T, image.T, image[::-2, 1::3], unaligned):
        expected = brute_force_parent(form.astype(dtype))
        np.testing.assert_array_equal(max_tree(form, device=device).parent, expected)


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
def test_the_image_is_left_alone_and_may_change_under_its_tree(device, rng, dtype):
    image = rng.integers(9, size=(9, 9)).astype(dtype)
    original = image.copy()
    tree = max_tree(image, device=device)
    np.testing.assert_array_equal(image, original)
    image[:] = 0
    np.testing.assert_array_equal(tree.nodes.level[tree.node_of_pixel], original)


@pytest.mark.parametrize(("ndim", "connectivity"), CONNECTIVITIES)
def test_area_filters_equal_scikit_images(device, rng, ndim, connectivity):
    image = rng.integers(20, size=SHAPES[ndim][-1], dtype=np.uint8)
    reach = ndim if connectivity in (8, 26) else 1
    pairs = (area_opening, morphology.area_opening), (area_closing, morphology.area_closing)
    for ours, theirs in pairs:
        for area in (1, 2, 17):
            filtered = ours(image, area, connectivity=connectivity, device=device)
            np.testing.assert_array_equal(filtered, theirs(image, area, reach), strict=True)


def test_an_opening_larger_than_the_image_leaves_the_root(device):
    assert area_opening([[5, 2, 7]], 99, device=device).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    "build", [max_tree, min_tree, maxtree_gpu.alpha_tree, maxtree_gpu.tree_of_shapes]
)
def test_an_image_past_the_index_limit_is_refused_before_it_is_copied(build):
    huge = np.broadcast_to(np.float32(0), (2**16, 2**15))
    tracemalloc.start()
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        build(huge, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (np.zeros(4), {}, ValueError, "2-D or 3-D"),
        (np.zeros((0, 4)), {}, ValueError, "empty"),
        (np.zeros((2, 2), complex), {}, TypeError, "real numbers"),
        (np.ma.masked_equal(np.eye(2), 1), {}, ValueError, "masked"),
        (np.zeros((2, 2)), {"connectivity": 6}, ValueError, "4 or 8"),
        (np.zeros((2, 2, 2)), {"connectivity": 8}, ValueError, "6 or 26"),
        (np.zeros((2, 2)), {"threads": 0}, ValueError, "threads"),
        (np.zeros((2, 2)), {"device": "gpu"}, ValueError, "'auto', 'cpu' or 'cuda'"),
    ],
)
def test_bad_arguments_are_named(image, options, error, message):
    with pytest.raises(error, match=message):
        max_tree(image, **options)


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr("maxtree_gpu.cuda._look_for_cards", lambda: ((), "none is visible"))
    assert max_tree([[1]]).device == "cpu"
    with pytest.raises(maxtree_gpu.DeviceError, match="no GPU"):
        max_tree([[1]], device="cuda")


def test_a_device_array_gives_device_arrays(device, rng):
    image = rng.normal(size=(9, 9)).astype(np.float32)
    on_device = maxtree_gpu.to_device(image, device)
    tree = max_tree(on_device, device=device)
    for result in (
        tree.parent,
        tree.nodes.area,
        tree.filter(tree.nodes.area > 2),
        tree.labels([0]),
    ):
        assert type(result) is type(on_device)
    np.testing.assert_array_equal(maxtree_gpu.to_host(tree.parent), brute_force_parent(image))
