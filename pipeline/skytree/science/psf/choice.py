"""Which PSF a tile gets: the user's, checked against the stars; or else the stars' own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.core.psf import PsfPictures
from skytree.core.starless import NO_STARS_NOTE
from skytree.science.psf.given import psf_of_pictures
from skytree.science.psf.profile import FWHM_PER_SIGMA, Psf, psf_of_width
from skytree.science.psf.stars import (
    DEFAULT_FWHM,
    GUESSED_SHARE,
    MIN_STARS,
    WELL_SAMPLED,
    follow_drift,
    measure_psf,
)

WIDTHS_DIFFER, SHAPES_DIFFER = 0.12, 0.15  # in the log of the width; as `_misfit` gives it
TOO_WIDE = 1.2
ENOUGH_STARS = 30
FEW_STARS_NOTE = (
    "the PSF rests on one or two stars, so classes and PSF fluxes are in doubt; "
    "check them in the report, or set psf.image"
)
SURE_FWHM = 2.0  # pixels; a narrower star's width depends on where in its pixel it falls


def choose_psf(
    exposures: Sequence[Exposure],
    shape: tuple[int, int],
    fwhm: float | None,
    pictures: PsfPictures | None,
    notes: list[str],
    places: np.ndarray | None = None,
) -> Psf:
    """For the tile that these exposures sample. Doubts are added to `notes`.

    places: (n, 2), of the stars that the user has chosen.
    """
    seen = _measure(exposures, shape, places, notes)
    if pictures is not None:
        key, given = "psf.image", psf_of_pictures(pictures, shape)
    elif fwhm is not None:
        key, given = "psf.fwhm", psf_of_width(fwhm, shape, trusted=True)
    else:
        if not seen.trusted:
            notes.append(NO_STARS_NOTE)
        elif seen.stars < MIN_STARS and places is None:
            notes.append(FEW_STARS_NOTE)
        return seen
    if difference := (_difference if seen.trusted else _excess_width)(given, seen):
        notes.append(f"{key} {difference}, so classes and PSF fluxes are in doubt")
    return replace(given, mostly_stars=seen.mostly_stars)


def windows_with(
    places: np.ndarray | None, usual: list[Window], shape: tuple[int, int]
) -> list[Window]:
    """Where to look for stars: the usual windows, or as many that hold more of the user's."""
    if places is None or sum(window.holds(*places.T).sum() for window in usual) == len(places):
        return usual
    side = max(max(window.shape) for window in usual)
    others = list(Window.whole(shape).split(side, side))
    counts = [window.holds(*places.T).sum() for window in others]
    best = np.sort(np.argsort(counts, stable=True)[-len(usual) :])
    return [others[k] for k in best if counts[k]]


def _measure(
    exposures: Sequence[Exposure],
    shape: tuple[int, int],
    places: np.ndarray | None,
    notes: list[str],
) -> Psf:
    if places is None:
        return measure_psf(exposures, shape)
    psf = measure_psf(exposures, shape, partial(_stars_at, places))
    if not psf.trusted:
        notes.append("no star of psf.stars on this tile is usable, so others were looked for")
        return measure_psf(exposures, shape)
    if psf.stars < min(len(places) / 2, ENOUGH_STARS):
        notes.append("most of psf.stars were not used: they are faint, blended or unlike the rest")
    return psf


def _stars_at(
    places: np.ndarray, cores: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The drift and the stars, among the cores that lie within their own width of a place."""
    distance = KDTree(places).query(np.column_stack([cores["x"], cores["y"]]))[0]
    chosen = cores[distance < FWHM_PER_SIGMA * np.exp(cores["log_sigma"])]
    if not len(chosen):
        return None
    return follow_drift(chosen, np.quantile(chosen["log_sigma"], 0.5, method="lower"), shape)


def _difference(given: Psf, seen: Psf) -> str | None:
    misfit, ratio = _misfit(given, seen), given.fwhm / seen.fwhm
    differs = misfit > SHAPES_DIFFER
    if abs(math.log(ratio)) > WIDTHS_DIFFER and (differs or seen.fwhm > SURE_FWHM):
        return f"is {ratio:.2f} times as wide as the stars are"
    return f"differs in shape from the stars by {misfit:.0%}" if differs else None


def _excess_width(given: Psf, guessed: Psf) -> str | None:
    """Without stars, nothing is narrower than a star all the same; cosmic rays aside."""
    smallest = guessed.fwhm / GUESSED_SHARE
    has_sources = guessed.fwhm != psf_of_width(DEFAULT_FWHM, guessed.tile_shape, trusted=False).fwhm
    if has_sources and smallest > WELL_SAMPLED and given.fwhm > TOO_WIDE * smallest:
        return f"is {given.fwhm / smallest:.2f} times as wide as the smallest bright sources are"
    return None


def _misfit(given: Psf, seen: Psf) -> float:
    """The root mean square of what a fit for flux and place leaves of a star, over its own."""
    offsets = np.linspace(-3, 3, 49) * seen.fwhm
    model, star = (psf.light(*psf.middle, offsets, offsets[:, None]) for psf in (given, seen))
    design = np.reshape([model, *np.gradient(model)], (3, -1)).T
    left = star.ravel() - design @ np.linalg.lstsq(design, star.ravel())[0]
    return float(np.linalg.norm(left) / np.linalg.norm(star))
