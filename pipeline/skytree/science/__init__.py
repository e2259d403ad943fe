"""Arrays in, arrays out: sky, PSF, detection, deblending, measurement and classes."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from maxtree_gpu.backend import Backend, Device, resolve
from skytree.core.given import NOTHING, Given
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.core.psf import PsfPictures
from skytree.science.calibration import Calibration, measure_tile
from skytree.science.detect.trees import Cuts
from skytree.science.extraction import Columns, Extraction
from skytree.science.first_use import require_same_results
from skytree.science.fit.render import render
from skytree.science.image.transfer import to_device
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

MODULES = {"tree": "skytree.science.tree", "model": "skytree.science.model"}


class Method(Protocol):
    """A module that makes catalogs."""

    def extract(
        self,
        pixels: Pixels,
        window: Window,
        core: Window,
        calibration: Calibration,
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
        calibration: Calibration,
        targets: Targets,
        apertures: Sequence[float],
        backend: Backend,
    ) -> Columns:
        """The fluxes of targets that stay where they are. Fluxes keep their sign."""


def method_named(name: str) -> Method:
    return importlib.import_module(MODULES[name])


def upload(pixels: Pixels, method: str, device: Device) -> Pixels:
    """The pixels where a method wants them, so that no stage sends them again."""
    return to_device(pixels, _trusted(device))


def calibrate(
    source: PixelSource,
    *,
    method: str = "model",
    gain: float | None = None,
    saturation: float | None = None,
    false_per_megapixel: float = 5.0,
    fwhm: float | None = None,
    psf_image: PsfPictures | None = None,
    given: Given = NOTHING,
    device: Device = "auto",
) -> Calibration:
    known = measure_tile(
        source,
        _trusted(device),
        gain=gain,
        saturation=saturation,
        fwhm=fwhm,
        psf_image=psf_image,
        false_per_megapixel=false_per_megapixel,
        given=given,
    )
    if method == "tree" and len(known.psf.lobes):
        note = "the stars are far from Gaussian, so classes and PSF fluxes need method: model"
        known = replace(known, notes=(*known.notes, note))
    return replace(known, method=method)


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


def _trusted(device: Device) -> Backend:
    backend = resolve(device)
    require_same_results(backend)
    return backend
