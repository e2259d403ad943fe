"""Everything that is measured once for a whole tile: sky, noise, PSF and thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from maxtree_gpu.backend import Array, Backend
from skytree.core.exposure import Exposure
from skytree.core.given import NOTHING, Given
from skytree.core.pixels import PixelSource, Window
from skytree.core.psf import PsfPictures
from skytree.science.artefacts.ghosts import Ghost, measure_ghost, window_of, without
from skytree.science.artefacts.nebulae import find_nebulae
from skytree.science.artefacts.rims import Rim, find_rims
from skytree.science.detect.noise import (
    false_rate,
    filtered_noise,
    for_photons,
    measure_scales,
    white_scales,
)
from skytree.science.detect.significance import MAX_CELL, Pyramid, Scale, scales_for
from skytree.science.detect.trees import FILTER_WIDTHS
from skytree.science.image.background import Background
from skytree.science.image.detector import measure_detector
from skytree.science.image.exposure import Detector, expose
from skytree.science.image.mesh import Mesh
from skytree.science.psf.choice import choose_psf, windows_with
from skytree.science.psf.profile import Psf, psf_of_width
from skytree.science.psf.stars import DEFAULT_FWHM

STAR_WINDOW, STAR_WINDOWS = 1024, 4  # the side, and how many, of the windows searched for stars
NOISE_WINDOW, NOISE_WINDOWS = 512, 4
HALO, HALO_WIDTHS = 128, 24  # in pixels and in PSF widths; the greater holds
MAX_SIDE = 3328  # that a window grows to; it bounds a worker's memory
SHARPEST, SHARPEST_GUESSED = 0.85, 0.7  # of the PSF's finest width, measured or not
MIN_SKY_SNR = 3.0  # a sky this far above zero is taken to be unsubtracted and to set the noise
NOISE_DISAGREES = 2.0  # a factor
ROUGH_FWHM = 4.7  # pixels: the filter through which the noise is judged before the PSF is known


@dataclass(frozen=True)
class Calibration:
    """The noise of `scales` is relative to the first one's, which is the detector's unit.

    method: the one that it was made for.
    widest_fwhm: of the PSFs of all the bands that are measured, in this image's pixels; else 0.
    known_noise: the noise is white and is not to be measured, as when the user gives it.
    """

    shape: tuple[int, int]
    detector: Detector
    psf: Psf
    scales: tuple[Scale, ...]
    notes: tuple[str, ...]
    method: str = "model"
    false_per_megapixel: float = 5.0
    widest_fwhm: float = 0.0
    known_noise: bool = False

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
            "gain": self.detector.gain or math.nan,
            "usable_pixels": background.usable_pixels,
            "psf_stars": psf.stars,
            "threshold": known * self.scales[0].threshold,
        }

    def noise_growth(self, area: np.ndarray) -> np.ndarray:
        """The noise of a sum over this many pixels, relative to what white pixels would give."""
        areas, noises = zip(*((scale.area, scale.noise) for scale in self.scales), strict=True)
        return np.interp(np.log(np.maximum(area, 1)), np.log(areas), noises)

    def scales_in(
        self, pyramids: Sequence[Pyramid], widths: tuple[float, ...], quiet: Array | None = None
    ) -> tuple[Scale, ...]:
        """Filters of so many PSF widths, with the noise and the thresholds of these images."""
        scales = scales_for(self.psf.fwhm, widths)
        if self.known_noise:
            scales = white_scales(scales, self.false_per_megapixel)
        else:
            most = 1.0 if self.detector.background.is_confused else math.inf
            scales = measure_scales(pyramids, scales, self.false_per_megapixel, quiet, most)
        return tuple(for_photons(scale, self.detector.sky_photons) for scale in scales)

    def window_around(self, core: Window) -> Window:
        """The pixels needed to extract a core's sources: a halo around it and any large source.

        A large source's fit depends in turn on those that overlap it, however long the chain.
        """
        halo = max(HALO, math.ceil(HALO_WIDTHS * self.psf.fwhm))
        limit = core.grown(max((MAX_SIDE - max(core.shape)) // 2, halo), self.shape)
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


def sample_windows(
    background: Background, shape: tuple[int, int], side: int, count: int, *, symmetric: bool = True
) -> list[Window]:
    """Windows of about `count` times side² good pixels, spread over the tile's usable part.

    Each next window is the one farthest from those already taken, starting in the middle. If
    `symmetric`, all that tie are taken, so that a transposed tile is sampled on the same pixels.
    """
    if background.usable_pixels > 8 * count * side**2 and side > NOISE_WINDOW:
        side, count = side // 2, 6 * count  # more and smaller, to follow a drift over a large tile
    windows = list(Window.whole(shape).split(side, side))
    good = np.array([background.good_pixels_in(window) for window in windows])
    usable = np.flatnonzero(good >= good.max() / 2)
    if good.sum() <= 1.3 * count * side**2:
        return [window for window, pixels in zip(windows, good, strict=True) if pixels]
    corners = np.array([(windows[i].y0, windows[i].x0) for i in usable])
    merit = -((len(corners) * corners - corners.sum(axis=0)) ** 2).sum(axis=1)
    chosen: list[int] = []
    while len(chosen) < min(count, len(usable)):
        chosen += np.flatnonzero(merit == merit.max())[: None if symmetric else 1].tolist()
        merit = ((corners[:, None] - corners[chosen]) ** 2).sum(axis=2).min(axis=1)
    return [windows[usable[i]] for i in sorted(chosen)]


def noise_pyramids(source: PixelSource, detector: Detector, backend: Backend) -> list[Pyramid]:
    """Of the windows in which the noise is measured."""
    return [
        Pyramid.of(exposure).only(detector.shows_noise(exposure.window, backend))
        for exposure in _exposures(source, detector, NOISE_WINDOW, NOISE_WINDOWS, backend)
    ]


def _exposures(
    source: PixelSource, detector: Detector, side: int, count: int, backend: Backend
) -> list[Exposure]:
    windows = sample_windows(detector.background, source.shape, side, count)
    return [expose(source.read(window), window, detector, backend) for window in windows]


def _ghost(rim: Rim, source: PixelSource, detector: Detector, backend: Backend) -> Ghost:
    window, in_sigmas = window_of(rim, source.shape), detector.background.noise / detector.unit
    exposure = expose(source.read(window), window, detector, backend)
    return measure_ghost(rim._replace(step=rim.step * in_sigmas), exposure, detector.unit)


def _empty(shape: tuple[int, int]) -> Calibration:
    # A weight scale of zero masks every pixel.
    nothing = Background(
        0.0, Mesh(np.zeros((1, 1)), MAX_CELL), 1.0, None, 0.0, False, None, np.zeros((1, 1)), ()
    )
    psf = psf_of_width(DEFAULT_FWHM, shape, trusted=False)
    note = "the image is blank or constant, so it has no sources"
    return Calibration(
        shape, Detector(nothing, 1.0), psf, scales_for(psf.fwhm, FILTER_WIDTHS), (note,)
    )


def measure_tile(
    source: PixelSource,
    backend: Backend,
    *,
    gain: float | None,
    saturation: float | None,
    fwhm: float | None,
    psf_image: PsfPictures | None,
    false_per_megapixel: float,
    given: Given = NOTHING,
) -> Calibration:
    notes: list[str] = []
    if (measured := measure_detector(source, backend, saturation, given, notes)) is None:
        return _empty(source.shape)
    detector, binned = measured
    background = detector.background
    unit = detector.unit
    if not (detector.counts or background.is_confused):
        rough = filtered_noise(noise_pyramids(source, detector, backend), Scale(ROUGH_FWHM)).width
        unit *= max(rough, 0.5)
    if background.is_confused:
        notes.append("sources crowd every part, so the noise is that of the error map")
    if given.noise and not 1 / NOISE_DISAGREES < given.noise / unit < NOISE_DISAGREES:
        notes.append(f"input.noise is {given.noise:.4g}, but the pixels show about {unit:.4g}")
    detector = replace(detector, unit=given.noise or unit)

    windows = sample_windows(background, source.shape, STAR_WINDOW, STAR_WINDOWS)
    windows = windows_with(given.stars, windows, source.shape)

    def psf_and_doubts() -> tuple[Psf, list[str]]:
        starry = [expose(source.read(window), window, detector, backend) for window in windows]
        doubts: list[str] = []
        return choose_psf(starry, source.shape, fwhm, psf_image, doubts, given.stars), doubts

    psf, doubts = psf_and_doubts()
    rims = find_rims(binned.level, psf.fwhm) if binned else ()
    if ghosts := tuple(_ghost(rim, source, detector, backend) for rim in rims):
        detector = replace(detector, artefacts=replace(detector.artefacts, ghosts=ghosts))
        psf, doubts = psf_and_doubts()  # since its wings may have taken in a ghost
    notes += [*doubts, *(ghost.note for ghost in ghosts)]
    # Only now, since tracing their light would take some of the PSF's wings.
    is_open = given.sky is None and given.sky_scale is None
    if is_open and binned and (nebulae := find_nebulae(without(ghosts, binned), psf.fwhm)):
        detector = replace(detector, artefacts=replace(detector.artefacts, nebulae=nebulae))
        notes.append(nebulae.note)
    if given.crowded is not None:
        psf = replace(psf, mostly_stars=given.crowded)
    gain = detector.gain or gain
    if gain is None and background.level > MIN_SKY_SNR * detector.unit:
        gain = background.level / detector.unit / detector.unit
    if background.weights_hold_photons:
        gain = None
    elif gain is None:
        notes.append(
            "no gain is known, so errors leave out the sources' own photons; set input.gain"
        )
    sharpest = (SHARPEST if psf.trusted else SHARPEST_GUESSED) * psf.finest_fwhm
    detector = replace(detector, gain=gain, sharpest=None if detector.counts else sharpest)
    if given.threshold is not None:
        false_per_megapixel = false_rate(scales_for(psf.fwhm, FILTER_WIDTHS), given.threshold)
    draft = Calibration(
        source.shape,
        detector,
        psf,
        (),
        tuple(notes),
        false_per_megapixel=false_per_megapixel,
        known_noise=given.noise is not None or detector.counts,
    )
    first, *others = draft.scales_in(noise_pyramids(source, detector, backend), FILTER_WIDTHS)
    scales = replace(first, threshold=given.threshold or first.threshold), *others
    return replace(
        draft,
        detector=replace(detector, unit=detector.unit * first.noise),
        scales=tuple(replace(scale, noise=scale.noise / first.noise) for scale in scales),
    )
