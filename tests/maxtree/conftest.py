"""The `device` fixture runs a test on the CPU, on the emulated CUDA kernels and on a real GPU."""

import shutil

import numpy as np
import pytest

from maxtree_gpu import cuda


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def device(request):
    if request.param == "cuda" and not cuda.available():
        pytest.skip("no GPU")
    if request.param == "emulated":
        if shutil.which("g++") is None:
            pytest.skip("the emulator needs g++")
        import emulator

        # Small tiles, so that images small enough for brute force still have many borders.
        return emulator.backend(tile=(8, 8), brick=(2, 4, 4), column_height=4)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def higra():
    return pytest.importorskip("higra")
