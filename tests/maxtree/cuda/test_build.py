"""Every way of building gives the CPU's parent array, bit for bit."""

import numpy as np
import pytest

import emulator
from maxtree_gpu import cuda, max_tree
from maxtree_gpu.cuda import build

PLANS = {
    "skeleton": {"merge": "skeleton"},
    "skeleton unpruned": {"merge": "skeleton", "pruned": False},
    "connect": {"merge": "connect"},
    "published max": {"merge": "connect", "pruned": False},
    "published cas": {"merge": "connect", "pruned": False, "atomic": "cas"},
}
DIMENSIONS = {4: 2, 8: 2, 6: 3, 26: 3}


def assert_builds_as_cpu(backend, image, connectivity=None, floor=None):
    found, expected = (
        max_tree(image, connectivity=connectivity, floor=floor, device=device).parent
        for device in (backend, "cpu")
    )
    np.testing.assert_array_equal(found, expected)


def random_keys(rng, shape):
    """From nearly all ties to nearly none, with and without key 0, up to the greatest key."""
    dtype = rng.choice(["uint8", "uint16", "uint32"])
    levels = rng.choice([2, 4, 30, np.iinfo(dtype).max])
    lowest = rng.choice([0, 1, np.iinfo(dtype).max - levels + 1])
    return (lowest + rng.integers(levels, size=shape)).astype(dtype)


def snake(side):
    """One winding plateau that crosses every tile many times."""
    image = np.ones((side, side), np.uint16)
    image[::2] = image[1::4, -1] = image[3::4, 0] = 2
    return image


@pytest.mark.parametrize("connectivity", DIMENSIONS)
@pytest.mark.parametrize("plan", PLANS)
def test_any_tiling_on_any_schedule_gives_the_cpus_tree(make_backend, plan, connectivity):
    ndim = DIMENSIONS[connectivity]
    for seed in range(40):
        rng = np.random.default_rng(seed)
        depth, height, width = (int(side) for side in rng.choice([2, 4, 8], 3))
        tiling = {"tile": (height, width), "brick": (depth, height, width)}
        column_height = int(rng.choice([1, 2, height]))
        backend = make_backend(seed, column_height=column_height, **tiling, **PLANS[plan])
        keys = random_keys(rng, rng.integers(1, 28 if ndim == 2 else 11, ndim))
        assert_builds_as_cpu(backend, keys, connectivity)


@pytest.mark.parametrize("merge", ["skeleton", "connect"])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (1, 100),
        (100, 1),
        (32, 32),
        (33, 65),
        (95, 70),
        (1, 40, 40),
        (17, 18, 33),
        (40, 1, 1),
    ],
    ids=str,
)
def test_the_default_tiles_fit_any_shape(make_backend, merge, shape):
    rng = np.random.default_rng(sum(shape))
    for connectivity in (4, 8) if len(shape) == 2 else (6, 26):
        assert_builds_as_cpu(make_backend(merge=merge), random_keys(rng, shape), connectivity)


@pytest.mark.parametrize("merge", ["skeleton", "connect"])
@pytest.mark.parametrize(
    "image",
    [
        pytest.param(np.zeros((70, 70), np.uint8), id="all floor"),
        pytest.param(np.ones((70, 70), np.uint8), id="constant"),
        pytest.param(np.arange(4900, dtype=np.uint16).reshape(70, 70), id="ramp"),
        pytest.param(np.indices((70, 70)).sum(0).astype(np.uint8) % 2 + 1, id="checkerboard"),
        pytest.param(snake(70), id="snake"),
    ],
)
def test_degenerate_images_give_the_cpus_tree(make_backend, merge, image):
    for connectivity in (4, 8):
        assert_builds_as_cpu(make_backend(merge=merge), image, connectivity)


@pytest.mark.parametrize("floor", [None, -1.0, 1.5, 99.0])
def test_floats_with_a_floor_give_the_cpus_tree(make_backend, rng, floor):
    image = rng.normal(size=(80, 75)).astype(np.float32)
    image.flat[rng.integers(image.size, size=200)] = [np.nan, np.inf, -np.inf, -0.0, 0.0] * 40
    assert_builds_as_cpu(make_backend(), image, 8, floor)


def test_the_largest_tile_fits_in_shared_memory(make_backend, rng):
    image = rng.normal(size=(70, 70)).astype(np.float32)
    assert_builds_as_cpu(make_backend(tile=(32, 64), column_height=1), image)


@pytest.mark.usefixtures("needs_compiler")
@pytest.mark.parametrize("schedule", ["coarse", "lock step"])
def test_no_thread_of_the_flatten_walks_a_long_plateau(monkeypatch, schedule):
    monkeypatch.setattr(build, "MAX_HOPS", 4)
    backend = emulator.backend(schedule=schedule, tile=(2, 2), column_height=2)
    assert_builds_as_cpu(backend, np.ones((1, 8192), np.uint16))
    flattens = [step for step in backend.runtime.work if step.name == "flatten"]
    assert 1 < len(flattens) <= 7  # log4 of the 4096 tiles, and one to see the end
    assert max(step.chain for step in flattens) <= 5


@pytest.mark.usefixtures("needs_compiler")
def test_the_deepest_trees_merge_in_no_more_steps_than_noise(rng):
    def chain(image, merge):
        backend = emulator.backend(schedule="lock step", merge=merge)
        assert_builds_as_cpu(backend, image.astype(np.float32))
        return sum(step.chain for step in backend.runtime.work)

    y, x = np.indices((128, 128))
    noise = chain(rng.normal(size=y.shape), "skeleton")
    for image in (128 * x + y, -np.hypot(y - 60.3, x - 70.6)):
        assert chain(image, "skeleton") <= noise < chain(image, "connect") / 10


@pytest.mark.usefixtures("needs_compiler")
@pytest.mark.parametrize(
    ("dtype", "merge", "kernel"),
    [
        ("uint8", "pruned connect", "connect_borders<uint8>"),
        ("int16", "skeleton", "bisect"),
        ("float32", "skeleton", "bisect"),
    ],
)
def test_a_tree_records_the_merge_that_ran(rng, dtype, merge, kernel):
    backend = emulator.backend()
    assert max_tree(rng.integers(99, size=(40, 40)).astype(dtype), device=backend).merge == merge
    assert kernel in [step.name for step in backend.runtime.work]


@pytest.mark.usefixtures("needs_compiler")
@pytest.mark.parametrize(
    ("shape", "faces", "diagonals"), [((128, 128), 4, 8), ((16, 32, 32), 6, 26)]
)
def test_pruning_makes_diagonals_cheap(rng, shape, faces, diagonals):
    image = rng.integers(1, 256, shape, np.uint8)

    def merge_loads(connectivity, pruned):
        backend = emulator.backend(schedule="lock step", pruned=pruned)
        max_tree(image, connectivity=connectivity, device=backend)
        return sum(step.loads for step in backend.runtime.work if "borders" in step.name)

    assert merge_loads(diagonals, pruned=True) < 1.5 * merge_loads(faces, pruned=True)
    assert merge_loads(diagonals, pruned=True) < 0.5 * merge_loads(diagonals, pruned=False)


@pytest.mark.parametrize(
    "plan",
    [
        {"merge": "fastest"},
        {"atomic": "min"},
        {"tile": (24, 32)},
        {"tile": (64, 64)},
        {"brick": (1, 16, 16)},
        {"column_height": 3},
        {"column_height": 0},
    ],
    ids=str,
)
def test_a_plan_that_the_kernels_cannot_follow_is_refused(plan):
    with pytest.raises(ValueError, match=r"merge|atomic|tile"):
        cuda.Plan(**plan)
