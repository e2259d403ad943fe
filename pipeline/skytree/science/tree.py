"""`method: tree`: a whole catalog from the max-trees and the pixels, with nothing fitted.

The pixels stay on one device throughout, and only tables come back from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.core.sources import Sources, by_family
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Pyramid
from skytree.science.detect.trees import build_trees, cuts
from skytree.science.extraction import Columns, Extraction, Runs
from skytree.science.image.exposure import expose
from skytree.science.measure.forced import photometer, shapes_of
from skytree.science.measure.peaks import widths
from skytree.science.measure.photometry import measure
from skytree.science.objects.attributes import describe_branches, with_families
from skytree.science.objects.forest import link
from skytree.science.objects.parts import find_wholes
from skytree.science.objects.segments import paint
from skytree.science.psf.profile import Psf

__all__ = ["cuts", "extract", "photometer", "shapes_of"]

WIDE = 2.0  # in PSF widths; beyond, the spread levels off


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
    sources = Sources(whole=places[wholes][order], **forest.describe(order))
    labels = paint(exposure, forest, places)
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = measure(exposure, labels, sources, calibration, apertures)
    attributes = describe_branches(forest, exposure, calibration)
    columns = with_families(
        columns, {name: values[order] for name, values in attributes.items()}, sources.whole
    )
    columns["fwhm"] = _fwhm(columns, calibration.psf)

    key, owned = columns["key"], core.holds(columns["peak_x"], columns["peak_y"])
    significance = trees[0].significance
    return Extraction(
        {name: values[owned] for name, values in columns.items()},
        core,
        exposure,
        calibration,
        cache(lambda: Runs.of(labels, exposure, core, key, sources.whole)),
        key[columns["saturated_core"]],
        {"significance": lambda: significance, "residual": lambda: exposure.image * (labels == 0)},
    )


def _fwhm(columns: Columns, psf: Psf) -> np.ndarray:
    """From the spread, which counts no whole pixels; of a wide source, from its branch too."""
    ratio = widths(columns["spread"])
    narrow = (ratio < WIDE) & (columns["flags"] & Flag.DIFFUSE == 0)
    core = ratio * psf.fwhm_at(columns["x"], columns["y"])
    return np.where(narrow, core, np.fmax(core, columns["branch_fwhm"]))
