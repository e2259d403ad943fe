"""The CUDA back end. Importing it touches neither CuPy nor a card."""

from __future__ import annotations

import ctypes
import os
import sys
from dataclasses import replace
from functools import cache

import numpy as np

from maxtree_gpu.backend import Backend, DeviceError, resolve
from maxtree_gpu.component import max_tree
from maxtree_gpu.convolution import convolve
from maxtree_gpu.cuda.device import CudaBackend
from maxtree_gpu.cuda.plan import Plan

__all__ = ["Plan", "available", "backend", "card_bytes", "cards"]

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def cards() -> list[str]:
    """The names of the GPUs that this process can use: none without a driver, or without CuPy."""
    return list(_look_for_cards()[0])


def card_bytes() -> list[int]:
    """The whole memory of each of `cards()`."""
    if not cards():
        return []
    from maxtree_gpu.cuda import cupy_runtime

    return [cupy_runtime.card_bytes(card) for card in range(len(cards()))]


def available() -> bool:
    """Whether `backend()` has a card to run on. Never raises."""
    return bool(cards())


def backend(plan: Plan | None = None) -> CudaBackend:
    """The back end of CuPy's current card, to pass as `device=`.

    The first use of a card filters a small image and finds its tree and branches, there and on the
    CPU. Raises `DeviceError` if they differ, or if there is no card. A card that runs out of memory
    raises `MemoryError`.
    """
    names, why_not = _look_for_cards()
    if not names:
        raise DeviceError(f"no GPU can be used: {why_not}")
    from maxtree_gpu.cuda.cupy_runtime import current_card

    return replace(_checked_backend(current_card()), plan=plan or Plan())


def fault() -> str:
    """Why the card that is there cannot be used; empty if it can, or if there is none."""
    return _fault(os.getpid()) if available() else ""


@cache
def _fault(process: int) -> str:
    """Asked once in each process, since CUDA does not survive a fork."""
    try:
        backend()
    except (DeviceError, MemoryError) as error:
        return " ".join(str(error).split())
    return ""


@cache
def _look_for_cards() -> tuple[tuple[str, ...], str]:
    """Their names, and the reason to give if there are none."""
    try:
        ctypes.CDLL(_DRIVER)  # far quicker than importing CuPy only to learn the same
    except OSError:
        return (), "there is no NVIDIA driver"
    try:
        from maxtree_gpu.cuda.cupy_runtime import card_names

        return tuple(card_names()), "no card is visible"
    except ModuleNotFoundError:
        return (), "CuPy is not installed (it comes with the cuda12 or the cuda13 extra)"
    except Exception as error:  # a half-installed CUDA fails in many ways
        return (), " ".join(str(error).split())


@cache
def _checked_backend(card: int) -> CudaBackend:
    from maxtree_gpu.cuda.cupy_runtime import CupyRuntime

    candidate = CudaBackend(CupyRuntime(card))
    _compare_with_cpu(candidate, cards()[card])
    return candidate


def _compare_with_cpu(candidate: CudaBackend, card: str) -> None:
    expected = _test_results(resolve("cpu"), resolve("cpu"))
    try:
        found = _test_results(candidate, replace(candidate, plan=Plan(merge="connect")))
    except (DeviceError, MemoryError):
        raise
    except Exception as error:  # most often NVRTC or CUDA's headers are missing
        raise DeviceError(f"{card} cannot run the kernels: {error}") from error
    if not all(map(np.array_equal, found, expected)):
        raise DeviceError(
            f"{card} built a test tree that differs from the CPU's, so it will not be used; "
            "choose the device 'cpu', and please report this"
        )


def _test_results(backend: Backend, other_merge: Backend) -> list[np.ndarray]:
    # Several tiles, partly filled, with ties and a floor.
    keys = np.random.default_rng(0).integers(50, size=(70, 90), dtype=np.uint32)
    trees = [each.build(each.asarray(keys), 8, 1) for each in (backend, other_merge)]
    image = convolve(keys.astype(np.float32), np.array([0.3, 0.4, 0.3]), device=backend)
    peaks = max_tree(image, floor=27, device=backend, threads=1).branches(
        min_contrast=2, fractions=(0.9,)
    )
    table = [peaks.parent, peaks.saddle, peaks.area, peaks.area_at]
    return [*map(backend.to_host, (*trees, image, peaks.labels())), *table]
