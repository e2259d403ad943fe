import shutil

import pytest

import emulator
from maxtree_gpu import cuda


@pytest.fixture
def needs_compiler():
    if shutil.which("g++") is None:
        pytest.skip("the emulator needs g++")


@pytest.fixture(params=["emulated", "cuda"])
def make_backend(request):
    """`make_backend(seed, **plan)`: the kernels on a finely interleaved schedule, or on a card."""
    if request.param == "emulated":
        request.getfixturevalue("needs_compiler")
        return lambda seed=0, **plan: emulator.backend(seed, schedule="fine", **plan)
    if not cuda.available():
        pytest.skip("no GPU")
    return lambda seed=0, **plan: cuda.backend(cuda.Plan(**plan))
