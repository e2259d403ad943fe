"""Finding a card, and the code that calls CuPy: on a real card, and on a strict stand-in."""

import gc
import importlib
import subprocess
import sys
import threading

import numpy as np
import pytest

import maxtree_gpu
from emulator import fake_cupy
from maxtree_gpu import DeviceError, cuda, max_tree


@pytest.fixture
def stand_in(needs_compiler):
    with fake_cupy.installed() as module:
        yield module


@pytest.fixture(params=["stand-in", "cuda"])
def cupy(request):
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    if not cuda.available():
        pytest.skip("no GPU")
    return importlib.import_module("cupy")


def raiser(error):
    def fail(*args, **keywords):
        raise error

    return fail


def test_importing_touches_no_cuda():
    code = "import sys, maxtree_gpu.cuda; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("missing", ["driver", "CuPy", "card", "too old"])
def test_without_a_card_the_error_says_what_is_missing(stand_in, monkeypatch, missing):
    with monkeypatch.context() as patch:
        if missing == "driver":
            patch.setattr(cuda, "_DRIVER", "no-such-library.so")
        elif missing == "CuPy":
            patch.setitem(sys.modules, "cupy", None)
        else:
            count = raiser(RuntimeError("too\nold")) if missing == "too old" else lambda: 0
            stand_in.cuda.runtime.getDeviceCount = count
        assert cuda.available() is False
        assert cuda.cards() == []
        with pytest.raises(DeviceError, match=f"^no GPU can be used: .*{missing}"):
            cuda.backend()


def test_the_stand_in_is_as_strict_as_cupy(cupy):
    array = cupy.asarray(np.float32([1e-42, 1]))
    assert cupy.asnumpy(array.astype(np.float64)).tolist() == [0, 1]
    assert isinstance(array.max(), cupy.ndarray)
    for mix in (np.asarray, lambda array: array + np.ones(2)):
        with pytest.raises(TypeError):
            mix(array)


def test_auto_takes_a_card_and_it_is_checked_once(stand_in):
    assert cuda.cards() == [fake_cupy.CARD]
    assert max_tree(np.eye(511, dtype=np.uint8)).device == "cpu"
    assert max_tree(np.eye(512, dtype=np.uint8)).device == "cuda"
    assert max_tree(stand_in.asarray(np.eye(3))).device == "cuda"
    stand_in.empty = raiser(AssertionError("the card was checked again"))
    assert cuda.backend(cuda.Plan(merge="connect")).merge_name(np.uint32) == "pruned connect"


@pytest.mark.usefixtures("needs_compiler")
@pytest.mark.parametrize(
    "mistake",
    [
        ("other >= key : other > key", "other > key : other > key"),
        ("return a + b;", "return a - b;"),
        ("question.height(keys[other]) >= cut", "true"),
        ("if (is_unlisted(node)) node =", "if (false) node ="),
    ],
    ids=["tree", "filter", "areas", "labels"],
)
def test_a_card_that_gives_a_wrong_result_is_refused(mistake):
    with fake_cupy.installed(edit=mistake), pytest.raises(DeviceError, match="differs"):
        max_tree(np.eye(3), device="cuda")


def test_a_card_that_cannot_compile_is_refused(stand_in):
    stand_in.RawModule = raiser(OSError("libnvrtc is missing"))
    with pytest.raises(DeviceError, match="cannot run the kernels: libnvrtc is missing"):
        cuda.backend()
    with pytest.warns(RuntimeWarning, match="using the CPU.*libnvrtc is missing"):
        assert max_tree(np.eye(512, dtype=np.uint8)).device == "cpu"


@pytest.mark.parametrize(("status", "error"), [(2, MemoryError), (700, DeviceError)])
def test_the_drivers_failures_become_plain_errors(stand_in, status, error):
    stand_in.RawModule = raiser(fake_cupy.CUDAError(status))
    with pytest.raises(error):
        cuda.backend()


def test_an_array_on_another_card_is_refused(stand_in):
    image = stand_in.asarray(np.eye(3))
    image.device = type(image.device)(id=1)
    with pytest.raises(DeviceError, match="on GPU 1"):
        max_tree(image)


def test_device_arrays_give_device_arrays_with_no_copy_to_the_host(cupy, monkeypatch, rng):
    image = rng.normal(size=(50, 90)).astype(np.float32)
    cuda.backend()
    with monkeypatch.context() as patch:
        patch.setattr(cupy, "asnumpy", raiser(AssertionError("copied to the host")))
        tree = max_tree(cupy.asarray(image)[:, ::2])
        results = [tree.parent, tree.nodes.flux, tree.filter(tree.nodes.area >= 5)]
    assert all(isinstance(result, cupy.ndarray) for result in results)
    tree = max_tree(image[:, ::2], device="cpu")
    expected = [tree.parent, tree.nodes.flux, tree.filter(tree.nodes.area >= 5)]
    np.testing.assert_equal([cupy.asnumpy(result) for result in results], expected)


def test_a_table_of_branches_and_its_labels_cost_few_launches_and_three_waits(stand_in, rng):
    tree = max_tree(stand_in.asarray(rng.normal(size=(90, 100)).astype(np.float32)), floor=1)
    fake_cupy.traffic.reset()
    found = tree.branches(min_peak=2.5, min_contrast=1, keep_islands=True)
    found.labels()
    assert fake_cupy.traffic.waits == 3
    assert fake_cupy.traffic.launches <= 15
    assert 0 < sum(fake_cupy.traffic.downloads) < 80 * len(found)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_stream_gives_each_result_in_order(cupy, rng, count):
    images = rng.integers(999, size=(count, 40, 45)).astype(">u2")

    def through_one_buffer():
        buffer = np.empty((40, 45), ">u2")
        for buffer[...] in images:
            yield buffer

    found = cuda.backend().stream(lambda i: maxtree_gpu.area_opening(i, 6), through_one_buffer())
    np.testing.assert_equal(
        list(found), [maxtree_gpu.area_opening(image, 6, device="cpu") for image in images]
    )


def test_a_stream_reads_one_image_ahead_and_yields_one_behind(cupy):
    was_read, computed = [threading.Event() for _ in range(4)], []

    def images():
        for number, event in enumerate(was_read):
            event.set()
            yield np.full((2, 2), number)

    def function(image):
        number = len(computed)
        assert was_read[min(number + 1, 3)].wait(timeout=60)
        assert not any(event.is_set() for event in was_read[number + 2 :])
        computed.append(number)
        return image

    results = cuda.backend().stream(function, images())
    assert [(int(result[0, 0]), len(computed)) for result in results] == [
        (0, 2),
        (1, 3),
        (2, 4),
        (3, 4),
    ]


def test_a_copy_that_is_abandoned_in_a_cycle_of_garbage_is_waited_for(cupy):
    runtime, image = cuda.backend().runtime, np.arange(1e6)
    download = runtime.start_download(cupy.asarray(image))
    destination, download.cycle = download._destination, download
    del download
    gc.collect()
    np.testing.assert_array_equal(destination, image)


def test_a_bad_image_in_a_stream_comes_after_the_results_before_it(cupy):
    def images():
        yield np.eye(2)
        yield np.eye(3)
        raise OSError("unreadable")

    results = cuda.backend().stream(lambda image: image, images())
    assert [next(results).shape, next(results).shape] == [(2, 2), (3, 3)]
    with pytest.raises(OSError, match="unreadable"):
        next(results)
