"""Kernels with one source: the same bits on every device, compiler and instruction set."""

import shutil

import numpy as np
import pytest

import emulator
from maxtree_gpu import DeviceError
from maxtree_gpu.backend import resolve
from maxtree_gpu.kernels import Kernels, compiler, empty_records, host, records_to_host, vectors

KERNELS = Kernels(__file__)
needs_gcc = pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")


def describe(device, image):
    backend, line = resolve(device), KERNELS.records["Line"]
    lines = empty_records(backend, len(image), line)
    backend.run(KERNELS.describe_rows, len(image), backend.asarray(image), lines)
    return records_to_host(backend, lines, line)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (40, 5), (3, 8), (70, 61)])
def test_sums_over_lanes_are_right_and_have_the_hosts_bits(device, rng, shape, dtype):
    image = rng.normal(size=shape).astype(dtype)
    lines = describe(device, image)
    np.testing.assert_allclose(lines["total"], image.sum(axis=1), atol=1e-5)
    np.testing.assert_array_equal(lines["highest"], image.astype("f4").max(axis=1, initial=0))
    np.testing.assert_array_equal(lines["positive"], (image > 0).any(axis=1))
    assert lines.tobytes() == describe("cpu", image).tobytes()


def test_the_gaussian_is_numpys_and_atomics_lose_nothing(device, rng):
    backend, image = resolve(device), rng.uniform(-25, 25, (37, 43)).astype("f4")
    result, count = backend.xp.empty(image.shape, "f4"), backend.xp.zeros(1, "i4")
    backend.run(KERNELS.bell, vectors(image), backend.asarray(image), 2, result, count)
    np.testing.assert_allclose(backend.to_host(result), np.exp(-abs(image)), rtol=1e-5)
    assert backend.to_host(count) == (image > 0).sum()


@pytest.mark.parametrize("cxx", [None, pytest.param("g++", marks=needs_gcc)])
def test_every_compiler_and_instruction_set_gives_the_same_bits(rng, tmp_path, monkeypatch, cxx):
    if cxx:
        monkeypatch.setenv("CXX", cxx)
    kernel, image = KERNELS.bell, rng.normal(size=(9, 35)).astype("f4")
    copy, count = tmp_path / "copy.cpp", np.zeros(1, "i4")
    shutil.copy(kernel.path, copy)
    kernel(image, 3, expected := np.empty_like(image), count)
    for instructions in (i for i in compiler.INSTRUCTION_SETS if i <= host.instruction_set()):
        bell = host.bind(copy, kernel.name, kernel.parameters, instructions)
        bell(image, 3, result := np.empty_like(image), count)
        assert result.tobytes() == expected.tobytes()


def test_an_edited_header_is_compiled_again_and_the_old_library_goes(tmp_path):
    source, narrowest = tmp_path / "answer.cpp", compiler.INSTRUCTION_SETS[0]
    source.write_text('#include "arrays.h"\n#include "n.h"\nKERNEL f(Span<int> n) { n[0] = N; }')
    built = []
    for number in (1, 1, 2):
        (tmp_path / "n.h").write_text(f"constexpr int N = {number};")
        built.append(compiler.build(source, narrowest))
    assert built[0] == built[1] != built[2]
    assert list(built[2].parent.iterdir()) == [built[2]]


def test_with_no_compiler_the_error_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    (tmp_path / "lost.cpp").write_text("KERNEL f(int n) {}")
    host.instruction_set()
    with pytest.raises(DeviceError, match=r"lost\.cpp: cannot be compiled.*no-such-compiler"):
        Kernels(tmp_path / "lost.py").f(1)


def test_a_variable_narrows_the_instruction_set(monkeypatch):
    choose, narrowest = host.instruction_set.__wrapped__, compiler.INSTRUCTION_SETS[0]
    monkeypatch.setenv("MAXTREE_GPU_ISA", narrowest)
    assert choose() == narrowest
    monkeypatch.setenv("MAXTREE_GPU_ISA", "avx3")
    with pytest.raises(DeviceError, match=r"MAXTREE_GPU_ISA must be one of .*not 'avx3'"):
        choose()


@pytest.mark.parametrize(
    "wrong", [np.ones((4, 4)), np.ones((4, 8), "f4")[:, ::2], np.ones(4, "f4")]
)
def test_an_array_that_a_kernel_would_misread_is_refused(wrong):
    with pytest.raises(TypeError, match="image must be a contiguous Plane of float32"):
        KERNELS.bell(wrong, 1, np.empty((4, 4), "f4"), np.zeros(1, "i4"))


@needs_gcc
def test_the_emulator_catches_a_stray_store_and_a_team_that_splits_up():
    backend, image = emulator.backend(), np.ones((4, 9), "f4")
    with pytest.raises(emulator.KernelFault, match="outside its arrays"):
        backend.run(KERNELS.bell, vectors(image), image, 1, image[:3].copy(), np.zeros(1, "i4"))
    with pytest.raises(emulator.KernelFault, match="exchange"):
        backend.run(KERNELS.disagree, 1, np.zeros(1, "f4"))
