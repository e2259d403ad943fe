"""The `device` fixture runs a test on the CPU, on the emulated CUDA kernels and on a real GPU."""

import shutil

import numpy as np
import pytest

from emulator import fake_cupy
from maxtree_gpu import cuda
from maxtree_gpu.cuda.device import CudaBackend

# So that images small enough for brute force still have many borders.
SMALL_TILES = cuda.Plan(tile=(8, 8), brick=(2, 4, 4), column_height=4)


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def device(request):
    if request.param == "cuda" and not cuda.available():
        pytest.skip("no GPU")
    if request.param != "emulated":
        yield request.param
        return
    if shutil.which("g++") is None:
        pytest.skip("the emulator needs g++")
    with fake_cupy.installed():  # whose arrays, like CuPy's, refuse to mix with the host's
        from maxtree_gpu.cuda.cupy_runtime import CupyRuntime

        yield CudaBackend(CupyRuntime(0), SMALL_TILES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def higra():
    return pytest.importorskip("higra")
