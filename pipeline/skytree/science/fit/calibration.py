"""What the fitter must know of a tile besides its calibration, from trial fits in a few windows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skytree.core.pixels import PixelSource
from skytree.science.calibration import Calibration, sample_windows
from skytree.science.detect.significance import scales_for
from skytree.science.fit.deblend import find_sources
from skytree.science.fit.family.knots import Field, survey_field
from skytree.science.fit.frame import LEAST_LEFTOVER, prepare
from skytree.science.fit.model import EXTENDED
from skytree.science.fit.noise import measure_leftover, measure_scales, sky_offset
from skytree.science.fit.saturation import patched_level
from skytree.science.fit.scene import Scene
from skytree.science.psf.profile import Psf

WINDOW, WINDOWS = 384, 4
TRIAL_LOOKS, TRIAL_THRESHOLD = (1, 2), 4.3
CLEAR_SNR = 15.0


@dataclass(frozen=True)
class FitCalibration(Calibration):
    """pair_margin: the chi-squared by which two stars must beat one galaxy on this tile.

    leftover: the share of a model's light that a search counts as noise.
    patched: the peak of a star whose saturated core was patched over, if the tile has any.
    """

    pair_margin: float = 0.0
    leftover: float = LEAST_LEFTOVER
    patched: float | None = None
    field: Field = field(default_factory=lambda: Field(np.zeros(0), 1.0))


def calibrate(
    source: PixelSource, known: Calibration, false_per_megapixel: float, device: Any
) -> FitCalibration:
    """With the sources subtracted, the sky and the noise are measured again."""
    known = FitCalibration(**vars(known))
    detector, psf, background = known.detector, known.psf, known.detector.background
    if not background.usable_pixels:
        return known
    if detector.saturation is None and psf.stars and detector.sharpest:
        known = replace(known, patched=patched_level(source, background, detector.sharpest))
    windows = sample_windows(background, source.shape, WINDOW, WINDOWS, symmetric=False)
    frames = [prepare(source.read(window), window, known) for window in windows]
    trial = [replace(scale, threshold=TRIAL_THRESHOLD) for scale in scales_for(psf.fwhm)]
    scenes = [find_sources(frame, psf, trial, 0.0, device, TRIAL_LOOKS) for frame in frames]
    background = replace(background, level=background.level + sky_offset(frames) * detector.unit)
    scales = measure_scales(frames, trial, false_per_megapixel, device)
    return replace(
        known,
        detector=replace(detector, background=background),
        leftover=measure_leftover(frames, trial[0]),
        pair_margin=_pair_margin(scenes, psf) if psf.trusted else math.inf,
        field=survey_field(scenes, scales[0].noise),
    ).with_scales(scales)


def _pair_margin(scenes: list[Scene], psf: Psf) -> float:
    """Twice the log odds against a compact, elongated source being two stars."""
    clear = np.concatenate([s.models[s.states["snr"] > CLEAR_SNR, EXTENDED] for s in scenes])
    area = sum(math.prod(scene.frame.window.shape) for scene in scenes)
    stars, galaxies = (clear == 0).sum() + 1, (clear > 0).sum() + 1
    odds = stars / galaxies * stars / area * math.pi * psf.fwhm**2
    return float(np.clip(-2 * math.log(odds) - 7, 1, 10))
