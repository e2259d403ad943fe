"""Look, fit, subtract, and look again at what is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from skytree.science.detect.significance import Scale
from skytree.science.fit.crowds import find_crowds
from skytree.science.fit.frame import Frame
from skytree.science.fit.peaks import best_of_scales, find_peaks
from skytree.science.fit.scene import Scene
from skytree.science.fit.search import residual_pyramid
from skytree.science.psf.profile import Psf

# How many scales each look uses. Bright sources swamp the wide filters until they are subtracted.
# The count is fixed, so that what a source's neighbours are does not depend on the window.
LOOKS, CROWDED_LOOKS = (1, 5, 5), (1, 5, 5, 1, 1)
FIT_SLACK = 0.6  # a fitted model may see a source this many sigmas worse than the filter did
PEDESTAL_TOLERANCE = 0.05  # in units of the noise


def find_sources(
    frame: Frame,
    psf: Psf,
    scales: Sequence[Scale],
    pair_margin: float,
    device: Any,
    looks: Sequence[int] = (),
) -> Scene:
    """Every source of a frame, fitted; the frame's residual is left without them."""
    scene = Scene(frame, psf)
    looks = looks or (CROWDED_LOOKS if psf.mostly_stars else LOOKS)
    min_snr = scales[0].threshold - FIT_SLACK
    for look, scale_count in enumerate(looks):
        pyramid = residual_pyramid(frame.canvas, filled=look == 0)
        used = enumerate(scales[:scale_count])
        peaks = best_of_scales([find_peaks(pyramid, scale, k, look, device) for k, scale in used])
        under = pyramid.background(scales[0])
        if look == 0:
            crowds = find_crowds(peaks, under, psf)
        scene.rest_on(under, PEDESTAL_TOLERANCE)
        scene.add(peaks, look, under, crowds)
        if look == 0:  # the first pedestal held some of the sources' own light
            scene.rest_on(residual_pyramid(frame.canvas).background(scales[0]), 0.0)
        scene.settle()
        scene.prune(min_snr, since_look=look)
        scene.settle()
        if look < len(looks) - 1:
            scene.unpair(pair_margin, since_look=look)
    pedestal = residual_pyramid(frame.canvas).background(scales[0])
    scene.rest_on(pedestal, PEDESTAL_TOLERANCE)
    scene.settle()
    scene.rest_on(pedestal, 0.0)
    return scene
