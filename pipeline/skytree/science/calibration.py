"""Everything that is measured once for a whole tile: sky, noise, PSF and thresholds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skytree.core.pixels import PixelSource, Window
from skytree.science.detect.noise import measure_leftover, measure_scales, rough_noise, sky_offset
from skytree.science.detect.significance import MAX_CELL, Scale, scales_for
from skytree.science.fit.deblend import find_sources
from skytree.science.fit.family.knots import Field, survey_field
from skytree.science.fit.model import EXTENDED
from skytree.science.fit.scene import Scene
from skytree.science.image.background import Background, measure_background
from skytree.science.image.frame import Detector, Frame, prepare
from skytree.science.image.mesh import Mesh
from skytree.science.image.saturation import patched_level
from skytree.science.psf.profile import Psf, psf_of_width
from skytree.science.psf.stars import DEFAULT_FWHM, measure_psf, psf_of_image

STAR_WINDOW, STAR_WINDOWS = 1024, 4  # the side, and how many, of the windows searched for stars
NOISE_WINDOW, NOISE_WINDOWS = 384, 4
TRIAL_LOOKS, TRIAL_THRESHOLD = (1, 2), 4.3
HALO, HALO_WIDTHS = 128, 24  # in pixels and in PSF widths; the greater holds
MAX_SIDE = 4480  # that a window grows to; it bounds a worker's memory
SHARPEST, SHARPEST_GUESSED = 0.85, 0.7  # of the PSF's typical width, measured or not
MIN_SKY_SNR = 3.0  # a sky this far above zero is taken to be unsubtracted and to set the noise
CLEAR_SNR = 15.0
ROUGH_FWHM = 4.7  # pixels: the filter through which the noise is judged before the PSF is known


@dataclass(frozen=True)
class Calibration:
    """`pair_margin` is the chi-squared by which two stars must beat one galaxy on this tile."""

    shape: tuple[int, int]
    detector: Detector
    psf: Psf
    scales: tuple[Scale, ...]
    pair_margin: float
    field: Field
    notes: tuple[str, ...]

    @property
    def summary(self) -> dict[str, float]:
        background, unit, psf = self.detector.background, self.detector.unit, self.psf
        overlaps = np.outer(psf.shares, psf.shares) / np.add.outer(psf.variances, psf.variances)
        noise_area = 2 * math.pi * math.exp(2 * psf.drift[0, 0]) / overlaps.sum()
        known = 1.0 if background.usable_pixels else math.nan
        return {
            "fwhm": known
            * float(psf.fwhm_at(np.array(self.shape[1] / 2), np.array(self.shape[0] / 2))),
            "sky": known
            * (background.level + background.noise * float(np.median(background.sky.values))),
            "noise": known * unit,
            "depth": known * 5 * unit * math.sqrt(noise_area),
            "usable_pixels": background.usable_pixels,
            "psf_stars": psf.stars,
            "threshold": known * self.scales[0].threshold,
        }

    def noise_growth(self, area: np.ndarray) -> np.ndarray:
        """The noise of a sum over this many pixels, relative to what white pixels would give."""
        areas, noises = zip(*((scale.area, scale.noise) for scale in self.scales), strict=True)
        return np.interp(np.log(np.maximum(area, 1)), np.log(areas), noises)

    def window_around(self, core: Window, max_side: int = MAX_SIDE) -> Window:
        """The pixels needed to extract a core's sources: a halo around it and any large source.

        A large source's fit depends in turn on those that overlap it, however long the chain.
        """
        halo = max(HALO, math.ceil(HALO_WIDTHS * self.psf.fwhm))
        limit = core.grown(max((max_side - max(core.shape)) // 2, halo), self.shape)
        window, before = core.grown(halo, self.shape), None
        while window != before:
            before = window
            for large in filter(before.meets, self.detector.background.large_sources):
                window = window.joined(large.grown(halo, self.shape).cut_to(limit))
        return _aligned(window, self.shape)


def _aligned(window: Window, shape: tuple[int, int]) -> Window:
    y1, x1 = (-(-end // MAX_CELL) * MAX_CELL for end in (window.y1, window.x1))
    y0, x0 = (start // MAX_CELL * MAX_CELL for start in (window.y0, window.x0))
    return Window(y0, y1, x0, x1).cut_to(Window.whole(shape))


def _sample_windows(
    background: Background, shape: tuple[int, int], side: int, count: int
) -> list[Window]:
    """Windows of about `count` times side² good pixels, spread over the tile's usable part."""
    if background.usable_pixels > 8 * count * side**2 and side > NOISE_WINDOW:
        side, count = side // 2, 6 * count  # more and smaller, to follow a drift over a large tile
    windows = list(Window.whole(shape).split(side, side))
    good = np.array([background.good_pixels_in(window) for window in windows])
    usable = np.flatnonzero(good >= good.max() / 2)
    if good.sum() <= 1.3 * count * side**2:
        return [window for window, pixels in zip(windows, good, strict=True) if pixels]
    # Each next window is the one farthest from those already taken, starting in the middle.
    corners = np.array([(windows[i].y0, windows[i].x0) for i in usable])
    chosen = [int(np.hypot(*(corners - corners.mean(axis=0)).T).argmin())]
    while len(chosen) < min(count, len(usable)):
        gaps = np.linalg.norm(corners[:, None] - corners[chosen], axis=2).min(axis=1)
        chosen.append(int(gaps.argmax()))
    return [windows[usable[i]] for i in sorted(chosen)]


def _frames(source: PixelSource, detector: Detector, side: int, count: int) -> list[Frame]:
    windows = _sample_windows(detector.background, source.shape, side, count)
    return [prepare(source.read(window), window, detector) for window in windows]


def _rescaled(detector: Detector, factor: float) -> Detector:
    return replace(detector, unit=detector.unit * factor)


def _pair_margin(scenes: list[Scene], psf: Psf) -> float:
    """Twice the log odds against a compact, elongated source being two stars."""
    clear = np.concatenate([s.models[s.states["snr"] > CLEAR_SNR, EXTENDED] for s in scenes])
    area = sum(math.prod(scene.frame.window.shape) for scene in scenes)
    stars, galaxies = (clear == 0).sum() + 1, (clear > 0).sum() + 1
    odds = stars / galaxies * stars / area * math.pi * psf.fwhm**2
    return float(np.clip(-2 * math.log(odds) - 7, 1, 10))


def _starved_of_photons(data: np.ndarray) -> bool:
    values = data[np.isfinite(data)]
    return bool(len(values) and np.mean(values == values.min()) > 0.5)


def _empty(shape: tuple[int, int]) -> Calibration:
    nothing = Background(
        0.0, Mesh(np.zeros((1, 1)), MAX_CELL), 1.0, None, 1.0, False, None, np.zeros((1, 1)), ()
    )
    psf = psf_of_width(DEFAULT_FWHM, shape, trusted=False)
    note = "the image is blank or constant, so it has no sources"
    return Calibration(
        shape,
        Detector(nothing, 1.0, None, None, None),
        psf,
        scales_for(psf.fwhm),
        0.0,
        Field(np.zeros(0), 1.0),
        (note,),
    )


def calibrate(
    source: PixelSource,
    *,
    gain: float | None = None,
    saturation: float | None = None,
    false_per_megapixel: float = 5.0,
    fwhm: float | None = None,
    psf_image: np.ndarray | None = None,
    device: Any = "auto",
) -> Calibration:
    """Measure a tile. `gain` is in electrons per image unit and `fwhm` in pixels."""
    background = measure_background(source)
    if background is None:
        return _empty(source.shape)
    if saturation is None or (background.ceiling or math.inf) < saturation:
        saturation = background.ceiling
    detector = Detector(background, background.noise, None, saturation, None)
    probe = _frames(source, detector, NOISE_WINDOW, NOISE_WINDOWS)
    detector = _rescaled(detector, rough_noise(probe, Scale(ROUGH_FWHM), device))

    notes = []
    if _starved_of_photons(source.read(probe[0].window).data):
        notes.append("most pixels hold one value, so the noise is not Gaussian; bin the image")
    if psf_image is not None:
        psf = psf_of_image(psf_image, source.shape)
    elif fwhm is not None:
        psf = psf_of_width(fwhm, source.shape, trusted=True)
    else:
        psf = measure_psf(
            _frames(source, detector, STAR_WINDOW, STAR_WINDOWS), source.shape, device
        )
    if not psf.trusted:
        notes.append(
            "too few stars to measure the PSF, so classes are unknown; set psf.fwhm or psf.image"
        )
    if gain is None and background.level > MIN_SKY_SNR * detector.unit:
        gain = background.level / detector.unit / detector.unit
    if gain is None and not background.weights_hold_photons:
        notes.append(
            "no gain is known, so errors leave out the sources' own photons; set input.gain"
        )
    sharpest = (SHARPEST if psf.trusted else SHARPEST_GUESSED) * psf.fwhm
    if saturation is None and psf.stars:
        detector = replace(detector, patched=patched_level(source, background, sharpest))
    detector = replace(
        detector, gain=None if background.weights_hold_photons else gain, sharpest=sharpest
    )

    frames = _frames(source, detector, NOISE_WINDOW, NOISE_WINDOWS)
    trial = [replace(scale, threshold=TRIAL_THRESHOLD) for scale in scales_for(psf.fwhm)]
    scenes = [find_sources(frame, psf, trial, 0.0, device, TRIAL_LOOKS) for frame in frames]
    background = replace(background, level=background.level + sky_offset(frames) * detector.unit)
    detector = replace(detector, background=background, leftover=measure_leftover(frames, trial[0]))
    scales = measure_scales(frames, trial, false_per_megapixel, device)
    return Calibration(
        shape=source.shape,
        detector=_rescaled(detector, scales[0].noise),
        psf=psf,
        scales=tuple(replace(scale, noise=scale.noise / scales[0].noise) for scale in scales),
        pair_margin=_pair_margin(scenes, psf) if psf.trusted else math.inf,
        field=survey_field(scenes, scales[0].noise),
        notes=tuple(notes),
    )
