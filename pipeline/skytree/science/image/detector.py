"""Measure what turns a tile's pixels into exposures: its sky, its noise and its defects."""

from __future__ import annotations

import math
from dataclasses import replace

from maxtree_gpu.backend import Array, Backend
from skytree.core.given import Given
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.profiles import Reader
from skytree.science.artefacts.search import Artefacts, find_artefacts
from skytree.science.image.background import (
    Background,
    dead_depth,
    is_padded,
    lacks_photons,
    measure_background,
)
from skytree.science.image.cells import summarise
from skytree.science.image.exposure import NONLINEAR, Detector, expose
from skytree.science.image.photons import counted_background, sky_photons


def measure_detector(
    source: PixelSource, backend: Backend, saturation: float | None, given: Given, notes: list[str]
) -> tuple[Detector, Binned | None] | None:
    """Once to find any defects, and then without them. None if the tile is blank.

    With the detector comes the binned image, if artefacts were sought.
    """
    cells = summarise(source, backend)
    if counted := counted_background(source, cells, given, backend):
        sky, photon = counted
        photons = (sky.noise / photon) ** 2
        notes.append(f"the sky has {photons:.2g} photons a pixel, so the thresholds are Poisson's")
        return Detector(
            sky, sky.noise, 1 / photon, saturation, sky_photons=photons, counts=True
        ), None
    if (background := measure_background(cells, source.shape, given)) is None:
        return None
    depth, padded = dead_depth(cells, background), is_padded(cells, background)
    ceiling, artefacts, binned = _saturation(background, saturation), Artefacts(), None
    if lacks_photons(cells):
        notes.append("most pixels hold one value, so the noise is not Gaussian; bin the image")
    elif given.artefacts:
        level, noise = background.level, background.noise
        highest = NONLINEAR * (ceiling - level) / noise if ceiling and ceiling > level else math.inf
        reader = Reader(source, backend, level, noise, highest, bool(depth or padded))
        artefacts, binned = find_artefacts(reader, levels=given.sky is None)
        notes += artefacts.notes
    photons, mend = sky_photons(cells, background), artefacts.mend
    if artefacts.readout:
        cells = summarise(source, backend, mend=mend)
        if (background := measure_background(cells, source.shape, given)) is None:
            return None
        depth = dead_depth(cells, background)
    detector = Detector(
        background, background.noise, dead_depth=depth, padded=padded, artefacts=artefacts
    )
    if depth or padded:

        def mask_of(pixels: Pixels, window: Window) -> Array:
            return expose(pixels, window, detector, backend).mask

        cells = summarise(source, backend, mask_of, mend)
        dead = background.usable_pixels - int(cells["good"].sum())
        if (background := measure_background(cells, source.shape, given)) is None:
            return None
        detector = replace(detector, background=background, unit=background.noise)
        if dead:
            notes.append(f"masked {dead:,} pixel{'s' * (dead > 1)} as dead or as fill values")
        else:
            detector = replace(detector, dead_depth=None, padded=False)
    if background.uneven:
        notes.append("the sky is uneven, so light over about 200 pixels wide is taken for sky")
    if artefacts.readout:  # its offsets blur the plateau, so the first ceiling stands
        background = replace(background, offsets=artefacts.readout.offsets)
    else:
        ceiling = _saturation(background, saturation)
    return replace(detector, background=background, saturation=ceiling, sky_photons=photons), binned


def _saturation(background: Background, stated: float | None) -> float | None:
    """The stated level, unless the pixels pile up below it."""
    return min((v for v in (background.ceiling, stated) if v is not None), default=None)
