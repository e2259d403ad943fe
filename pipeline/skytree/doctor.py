"""`skytree doctor`: what this machine offers, and whether its GPUs give the CPU's results."""

from __future__ import annotations

import importlib.metadata
import itertools
import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

import maxtree_gpu
from maxtree_gpu import cuda
from maxtree_gpu.backend import Device
from skytree import demo, science
from skytree.core.pixels import Pixels, Window
from skytree.survey.cluster import pool
from skytree.survey.cluster.devices import visible_gpus
from skytree.survey.job import code_version

LIBRARIES = ("numpy", "scipy", "astropy", "distributed")
# No multiple of any tile of the trees, and many tiles each way.
TRIAL_SHAPE = (301, 419)


def examine(say: Callable[[str], object]) -> bool:
    """Tell what was found; return whether all of it works."""
    gpus = visible_gpus()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES)
    cores, memory = pool.cores(), pool.memory()
    workers = pool.suitable_workers(cores, memory)
    say(f"skytree {code_version()}, Python {platform.python_version()}, {versions}")
    say(f"CPU: {cores} cores, {memory / 1e9:.0f} GB; a survey gets {workers} workers")
    healthy = _verdict("an area opening against SciPy", _cpu_matches_scipy, say)
    if not gpus:
        try:
            cuda.backend()
        except maxtree_gpu.DeviceError as why:
            say(f"GPU: {why}")
        return healthy
    import cupy

    for number, (gpu, card) in enumerate(zip(gpus, cuda.cards(), strict=True)):
        say(f"GPU {gpu}: {card}")
        with cupy.cuda.Device(number):
            healthy &= _card_matches_cpu(say)
    return healthy


def _card_matches_cpu(say: Callable[[str], object]) -> bool:
    """Run trees and the whole science on the current card and on the CPU, and compare every bit."""

    def same(trial: Callable[[Device], Any]) -> bool:
        pairs = zip(trial("cuda"), trial("cpu"), strict=True)
        return all(ours.tobytes() == theirs.tobytes() for ours, theirs in pairs)

    verdicts = [
        _verdict(f"{name} against the CPU", partial(same, trial), say)
        for name, trial in _trials(TRIAL_SHAPE)
    ]
    return all(verdicts)


def _trials(shape: tuple[int, int]) -> Iterator[tuple[str, Callable[[Device], Any]]]:
    image = demo.observe(demo.random_sky(shape)).data

    def trees(values: np.ndarray, device: Device) -> Iterator[np.ndarray]:
        for connectivity, floor in itertools.product((4, 8), (None, np.median(values))):
            tree = maxtree_gpu.max_tree(
                values, connectivity=connectivity, floor=floor, device=device
            )
            yield from (tree.parent, tree.nodes.area)

    def catalog(method: str, device: Device) -> list[np.ndarray]:
        pixels, whole = Pixels(image), Window.whole(shape)
        calibration = science.calibrate(pixels, method=method, gain=1.0, device=device)
        extraction = science.extract(pixels, whole, whole, calibration, device=device)
        return [*extraction.columns.values(), extraction.segmentation]

    yield "uint8 trees", partial(trees, (image / 4).clip(max=255).astype(np.uint8))
    yield "uint16 trees", partial(trees, image.clip(max=65535).astype(np.uint16))
    yield "float32 trees", partial(trees, ndimage.gaussian_filter(image, 1))
    for method in science.MODULES:
        yield f"a catalog of method {method}", partial(catalog, method)


def _cpu_matches_scipy() -> bool:
    least_area = 6
    image = np.random.default_rng(0).integers(0, 16, TRIAL_SHAPE).astype(np.float32)
    expected = np.zeros_like(image)
    for level in np.unique(image):
        labels, _ = ndimage.label(image >= level)
        expected[(labels > 0) & (np.bincount(labels.ravel()) >= least_area)[labels]] = level
    return np.array_equal(maxtree_gpu.area_opening(image, least_area, device="cpu"), expected)


def _verdict(name: str, holds: Callable[[], bool], say: Callable[[str], object]) -> bool:
    try:
        verdict = "same" if holds() else "DIFFERENT"
    except Exception as error:  # a broken driver is what a doctor is for
        verdict = f"FAILED with {type(error).__name__}: {error}"
    say(f"  {name}: {verdict}")
    return verdict == "same"
