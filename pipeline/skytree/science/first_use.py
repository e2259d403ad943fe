"""A card must give the CPU's catalog of a small image before it is trusted with a survey."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from maxtree_gpu.backend import Backend, DeviceError
from skytree.core.pixels import Pixels, Window
from skytree.science import model, tree
from skytree.science.calibration import measure_tile
from skytree.science.image.transfer import HOST

SHAPE = (75, 101)  # no multiple of a vector or a cell


def require_same_results(backend: Backend) -> None:
    if backend.name != HOST.name and (fault := _fault(backend)):
        raise DeviceError(f"the card {fault}; choose the device 'cpu', and please report this")


@cache
def _fault(backend: Backend) -> str:
    expected = _results(HOST)
    try:
        found = _results(backend)
    except (DeviceError, MemoryError):
        raise
    except Exception as error:  # a kernel that this CUDA cannot compile or launch
        return f"cannot run the kernels that measure ({error})"
    same = all(np.array_equal(*pair, equal_nan=True) for pair in zip(found, expected, strict=True))
    return "" if same else "made a test catalog that differs from the CPU's"


def _results(backend: Backend) -> list[np.ndarray]:
    pixels, whole = Pixels(_stars_and_defects()), Window.whole(SHAPE)
    calibration = measure_tile(
        pixels,
        backend,
        gain=1.0,
        saturation=None,
        fwhm=None,
        psf_image=None,
        false_per_megapixel=5.0,
    )
    calibration = replace(calibration, widest_fwhm=calibration.psf.fwhm)
    found = (m.extract(pixels, whole, whole, calibration, (4.0,), backend) for m in (tree, model))
    return [array for e in found for array in (*e.columns.values(), e.segmentation)]


def _stars_and_defects() -> np.ndarray:
    rng, (y, x) = np.random.default_rng(0), np.indices(SHAPE)
    image = rng.normal(100, 10, SHAPE)
    for row, column in np.ndindex(3, 4):
        squared = (y - 12.3 - 25 * row) ** 2 + (x - 12.6 - 25 * column) ** 2
        image += rng.uniform(500, 2000) * (1 + squared / 7) ** -3
    image[30:33, 40:50], image[50, 25] = np.nan, 5000
    return image.astype(np.float32)
