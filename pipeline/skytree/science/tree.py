"""`method: tree`: a whole catalog from the max-trees and the pixels, with nothing fitted.

The pixels stay on one device throughout, and only tables come back from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from maxtree_gpu.backend import Array, Backend
from skytree.catalog.flags import Flag
from skytree.core.exposure import Exposure
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.core.sources import Sources, by_family
from skytree.science.calibration import Calibration, noise_pyramids
from skytree.science.detect.noise import measure_scales
from skytree.science.detect.significance import Pyramid, scales_for
from skytree.science.detect.trees import FILTER_WIDTHS, build_trees, cuts
from skytree.science.extraction import Columns, Extraction, Runs
from skytree.science.image.exposure import expose
from skytree.science.measure.forced import photometer, shapes_of
from skytree.science.measure.peaks import widths
from skytree.science.measure.photometry import measure
from skytree.science.objects.attributes import describe_branches
from skytree.science.objects.forest import NONE, Forest, link
from skytree.science.objects.parts import find_wholes
from skytree.science.objects.segments import SCALE_BITS, paint, runs_of
from skytree.science.psf.profile import Psf

__all__ = ["ON_DEVICE", "calibrate", "cuts", "extract", "photometer", "shapes_of"]

ON_DEVICE = True
STARLIKE = 0.3  # in spread
WIDE = 2.0  # in PSF widths; beyond, the spread levels off


def calibrate(
    source: PixelSource, known: Calibration, false_per_megapixel: float, backend: Backend
) -> Calibration:
    scales = scales_for(known.psf.fwhm, FILTER_WIDTHS)
    if not known.detector.background.usable_pixels:
        return replace(known, scales=scales)
    pyramids = noise_pyramids(source, known.detector, backend)
    return known.with_scales(measure_scales(pyramids, scales, false_per_megapixel))


def extract(
    pixels: Pixels,
    window: Window,
    core: Window,
    calibration: Calibration,
    apertures: Sequence[float],
    backend: Backend,
) -> Extraction:
    exposure = expose(pixels, window, calibration.detector, backend)
    trees = build_trees(Pyramid.of(exposure), calibration.scales)
    forest = link(trees)
    wholes = find_wholes(forest, calibration.psf, exposure.inverse_gain)
    order, places = by_family(wholes)
    sources = _sources(forest, order, places[wholes])
    labels = paint(exposure, forest, places)
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = measure(exposure, labels, sources, calibration, apertures)
    attributes = describe_branches(forest, exposure, calibration)
    columns = _with_families(
        columns, {name: values[order] for name, values in attributes.items()}, sources
    )
    columns["fwhm"] = _fwhm(columns, calibration.psf)

    key, owned = columns["key"], core.holds(columns["peak_x"], columns["peak_y"])
    significance = trees[0].significance
    return Extraction(
        {name: values[owned] for name, values in columns.items()},
        core,
        exposure,
        calibration,
        cache(lambda: _runs(labels, exposure, core, key, sources)),
        key[columns["saturated_core"]],
        {"significance": lambda: significance, "residual": lambda: exposure.image * (labels == 0)},
    )


def _sources(forest: Forest, order: np.ndarray, wholes: np.ndarray) -> Sources:
    branches, central, coarsest = forest.branches, forest.central[order], forest.coarsest[order]
    return Sources(
        x=branches.x[central],
        y=branches.y[central],
        whole=wholes[order],
        scale=branches.scale[coarsest],
        fwhm=np.array([tree.scale.fwhm for tree in forest.trees])[branches.scale[central]],
        sky=branches.own_probe["under"][coarsest].astype(float),
        on_host=(forest.holders[:, order] != NONE).any(axis=0),
    )


def _with_families(measured: Columns, attributes: Columns, sources: Sources) -> Columns:
    """Both sets of columns, and what each source is to the others."""
    is_star = measured["saturated_core"] | (measured["spread"] < STARLIKE)
    part = np.where(is_star[sources.whole], np.int32(Flag.SPIKE), np.int32(Flag.KNOT))
    family = {
        "is_primary": sources.is_object,
        "parent_key": np.where(sources.is_object, 0, attributes["key"][sources.whole]),
        "flags": measured["flags"] | attributes["flags"] | part * ~sources.is_object,
        "point_only": np.zeros(len(sources), bool),
    }
    return measured | attributes | family


def _fwhm(columns: Columns, psf: Psf) -> np.ndarray:
    """From the spread, which counts no whole pixels; of a wide source, from its branch too."""
    ratio = widths(columns["spread"])
    narrow = (ratio < WIDE) & (columns["flags"] & Flag.DIFFUSE == 0)
    core = ratio * psf.fwhm_at(columns["x"], columns["y"])
    return np.where(narrow, core, np.fmax(core, columns["branch_fwhm"]))


def _runs(
    labels: Array, exposure: Exposure, core: Window, key: np.ndarray, sources: Sources
) -> Runs:
    values, lengths = runs_of(labels[core.within(exposure.window).slices], exposure.backend)
    number, scale = np.divmod(values, 1 << SCALE_BITS)
    return Runs(
        core,
        lengths,
        np.append(0, key[sources.whole])[number],
        np.append(0, key)[number],
        scale.astype(np.uint8),
    )
