"""Arrays in, arrays out: sky, PSF, detection, deblending, measurement and classes."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from maxtree_gpu.backend import Backend, Device, resolve
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.science.calibration import Calibration, measure_tile
from skytree.science.detect.trees import Cuts
from skytree.science.extraction import Columns, Extraction
from skytree.science.first_use import require_same_results
from skytree.science.fit.render import render
from skytree.science.image.transfer import HOST, to_device
from skytree.science.objects.classes import classify
from skytree.science.targets import Targets

__all__ = [
    "Calibration",
    "Extraction",
    "calibrate",
    "classify",
    "extract",
    "photometer",
    "render",
    "upload",
]

MODULES = {"tree": "skytree.science.tree", "model": "skytree.science.fit.method"}


class Method(Protocol):
    """A module that makes catalogs. Each is given calibrations of its own making."""

    ON_DEVICE: bool  # whether its pixels live on the device, or only its trees

    def calibrate(
        self, source: PixelSource, known: Calibration, false_per_megapixel: float, backend: Backend
    ) -> Calibration:
        """Add the scales' noise and thresholds, and whatever else the method must know."""

    def extract(
        self,
        pixels: Pixels,
        window: Window,
        core: Window,
        calibration: Any,
        apertures: Sequence[float],
        backend: Backend,
    ) -> Extraction:
        """Find and measure the sources of `core`, given the pixels of the window around it."""

    def cuts(self, threshold: float) -> Cuts:
        """Those of the finest tree, for a picture of it."""

    def shapes_of(self, sources: Columns) -> np.ndarray:
        """The `shapes` with which classified sources become `Targets`."""

    def photometer(
        self,
        pixels: Pixels,
        window: Window,
        calibration: Any,
        targets: Targets,
        apertures: Sequence[float],
        backend: Backend,
    ) -> Columns:
        """The fluxes of targets that stay where they are. Fluxes keep their sign."""


def method_named(name: str) -> Method:
    """Loaded when first wanted, since the fitter takes a second to import."""
    return importlib.import_module(MODULES[name])


def upload(pixels: Pixels, method: str, device: Device) -> Pixels:
    """The pixels where a method wants them, so that no stage sends them again."""
    return to_device(pixels, _pixel_backend(method, device))


def calibrate(
    source: PixelSource,
    *,
    method: str = "model",
    gain: float | None = None,
    saturation: float | None = None,
    false_per_megapixel: float = 5.0,
    fwhm: float | None = None,
    psf_image: np.ndarray | None = None,
    device: Device = "auto",
) -> Calibration:
    backend = _pixel_backend(method, device)
    known = measure_tile(
        source, backend, gain=gain, saturation=saturation, fwhm=fwhm, psf_image=psf_image
    )
    known = replace(known, method=method)
    return method_named(method).calibrate(source, known, false_per_megapixel, resolve(device))


def extract(
    pixels: Pixels,
    window: Window,
    core: Window,
    calibration: Calibration,
    *,
    apertures: Sequence[float] = (),
    device: Device = "auto",
) -> Extraction:
    method = method_named(calibration.method)
    return method.extract(pixels, window, core, calibration, apertures, resolve(device))


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    targets: Targets,
    *,
    apertures: Sequence[float] = (),
    device: Device = "auto",
) -> Columns:
    method = method_named(calibration.method)
    return method.photometer(pixels, window, calibration, targets, apertures, resolve(device))


def _pixel_backend(method: str, device: Device) -> Backend:
    backend = resolve(device) if method_named(method).ON_DEVICE else HOST
    require_same_results(backend)
    return backend
