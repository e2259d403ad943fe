"""Look, fit, subtract, and look again at what is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from skytree.science.detect.peaks import best_of_scales, find_peaks
from skytree.science.detect.significance import Pyramid, Scale, View
from skytree.science.fit.crowds import find_crowds
from skytree.science.fit.scene import Scene
from skytree.science.image.frame import Frame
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
        pyramid = Pyramid(frame.canvas, bridged=look == 0)
        views = [View(pyramid, scale, device) for scale in scales[:scale_count]]
        peaks = best_of_scales([find_peaks(view, index, look) for index, view in enumerate(views)])
        if look == 0:
            crowds = find_crowds(peaks, views[0].pedestal, psf)
        scene.rest_on(views[0].pedestal, PEDESTAL_TOLERANCE)
        scene.add(peaks, look, views[0].pedestal, crowds)
        if look == 0:  # the first pedestal held some of the sources' own light
            scene.rest_on(Pyramid(frame.canvas).pedestal(scales[0]), 0.0)
        scene.settle()
        scene.prune(min_snr, since_look=look)
        scene.settle()
        if look < len(looks) - 1:
            scene.unpair(pair_margin, since_look=look)
    pedestal = Pyramid(frame.canvas).pedestal(scales[0])
    scene.rest_on(pedestal, PEDESTAL_TOLERANCE)
    scene.settle()
    scene.rest_on(pedestal, 0.0)
    return scene
