"""`method: model`: the tree's objects, refined by fits that also uncover their faint neighbours.

The pixels stay on one device throughout, and only tables come back from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.core.pixels import Pixels, Window
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Pyramid
from skytree.science.detect.trees import build_trees, cuts
from skytree.science.extraction import Extraction, Runs
from skytree.science.fit.forced import photometer
from skytree.science.fit.measure import measure
from skytree.science.fit.models import shapes_of
from skytree.science.fit.refinement import Refinement
from skytree.science.fit.segments import gather_families
from skytree.science.image.exposure import expose
from skytree.science.objects.attributes import with_families
from skytree.science.objects.forest import link
from skytree.science.objects.parts import find_wholes

__all__ = ["cuts", "extract", "photometer", "shapes_of"]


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
    refined = Refinement(exposure, forest, wholes, calibration)
    refined.look_again()
    scene, (sources, attributes, labels) = refined.scene, gather_families(refined, forest)
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = measure(scene, labels, sources, calibration, apertures)
    columns = with_families(columns, attributes, sources.whole)

    key, owned = columns["key"], core.holds(columns["peak_x"], columns["peak_y"])
    significance = trees[0].significance
    return Extraction(
        {name: values[owned] for name, values in columns.items()},
        core,
        exposure,
        calibration,
        cache(lambda: Runs.of(labels, exposure, core, key, sources.whole)),
        key[columns["saturated_core"]],
        {
            "significance": lambda: significance,
            "residual": lambda: scene.canvas.residual(exposure, 0)[0],
        },
    )
