"""Every kernel compiles for real cards, with NVRTC, as CuPy will compile it. Needs no GPU."""

import ctypes
import re
from pathlib import Path

import pytest

from maxtree_gpu.cuda import sources

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # which it always adds
LOCAL_MEMORY = re.compile(r"(\d+) bytes (?:stack frame|spill stores|spill loads)")
ROOT = Path(__file__).parents[3]
SHARED_WITH_THE_HOST = [
    pytest.param(path, id=path.name)
    for folder in ("maxtree_gpu", "pipeline", "tests/maxtree")
    for path in sorted((ROOT / folder).rglob("*.cpp"))
    if "for_each_item" in sources.text(path)
]
SPILLING_KERNEL = """
__global__ void __launch_bounds__(1024) spill(volatile int* cells) {
    int held[100];
    for (int i = 0; i < 100; ++i) held[i] = cells[i];
    for (int i = 0; i < 100; ++i) cells[i] = held[99 - i];
}
"""


@pytest.fixture(scope="module")
def nvrtc():
    pathfinder = pytest.importorskip("cuda.pathfinder", reason="NVRTC comes with the test extra")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("NVRTC comes with the test extra")


def compile_file(nvrtc, file, architecture, planted=""):
    """The compiler's log, and the PTX, of a file that is named as in `sources` or by its path."""
    program = ctypes.c_void_p()
    text = (sources.text(file) + planted).encode("ascii")  # CuPy writes in the locale's encoding
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, b"kernels.cu", 0, None, None)
    for kernel in sources.kernels().get(file, ()):
        nvrtc.nvrtcAddNameExpression(program, sources.expression(kernel).encode())
    options = (*sources.OPTIONS, *CUPY_OPTIONS, f"-arch={architecture}", "-Xptxas=-v")
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    log = fetch("ProgramLog")
    assert status == 0, log
    ptx = fetch("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log, ptx


def local_bytes(log):
    return [int(count) for count in LOCAL_MEMORY.findall(log)]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", sources.kernels())
def test_kernels_compile_without_a_warning_or_a_spill(nvrtc, file, architecture):
    log, _ = compile_file(nvrtc, file, architecture)
    assert "warning" not in log.lower(), log
    assert local_bytes(log) == [0, 0, 0] * len(sources.kernels()[file]), log


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", SHARED_WITH_THE_HOST)
def test_shared_kernels_compile_without_a_spill_and_round_as_the_host(nvrtc, path, architecture):
    log, ptx = compile_file(nvrtc, path, architecture)
    assert "warning" not in log.lower(), log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
    assert not re.findall(r"\b(?:fma|mad|\w+\.approx|div\.full)\S*\.f(?:32|64)", ptx)


def test_a_spill_would_be_seen(nvrtc):
    log, _ = compile_file(nvrtc, "nodes.cu", "sm_80", planted=SPILLING_KERNEL)
    assert any(local_bytes(log)), log


def test_floats_are_neither_flushed_nor_fused(nvrtc):
    _, ptx = compile_file(nvrtc, ROOT / "maxtree_gpu/convolution.cpp", "sm_80")
    arithmetic = set(re.findall(r"\b(?:add|mul|fma|mad)\S*\.f32", ptx))
    assert arithmetic == {"add.rn.f32", "mul.rn.f32"}
