"""Which PSF a tile gets: the user's, checked against the stars; or else the stars' own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skytree.core.exposure import Exposure
from skytree.core.psf import NO_STARS_NOTE, PsfPictures
from skytree.science.psf.given import psf_of_pictures
from skytree.science.psf.profile import Psf, psf_of_width
from skytree.science.psf.stars import measure_psf

# Either costs about a tenth of a star's PSF flux, or leaves a tenth of its peak behind.
WIDTHS_DIFFER, SHAPES_DIFFER = 0.12, 0.15  # in the log of the width; as `_misfit` gives it


def choose_psf(
    exposures: Sequence[Exposure],
    shape: tuple[int, int],
    fwhm: float | None,
    pictures: PsfPictures | None,
    notes: list[str],
) -> Psf:
    """For the tile that these exposures sample. Doubts are added to `notes`."""
    seen = measure_psf(exposures, shape)
    if pictures is not None:
        key, given = "psf.image", psf_of_pictures(pictures, shape)
    elif fwhm is not None:
        key, given = "psf.fwhm", psf_of_width(fwhm, shape, trusted=True)
    else:
        if not seen.trusted:
            notes.append(NO_STARS_NOTE)
        return seen
    if seen.trusted and (difference := _difference(given, seen)):
        notes.append(f"{key} {difference}, so classes and PSF fluxes are in doubt")
    return replace(given, mostly_stars=seen.mostly_stars)


def _difference(given: Psf, seen: Psf) -> str | None:
    if abs(math.log(given.fwhm / seen.fwhm)) > WIDTHS_DIFFER:
        return f"is {given.fwhm / seen.fwhm:.2f} times as wide as the stars are"
    if (misfit := _misfit(given, seen)) > SHAPES_DIFFER:
        return f"differs in shape from the stars by {misfit:.0%}"
    return None


def _misfit(given: Psf, seen: Psf) -> float:
    """The root mean square of what a fit for flux and place leaves of a star, over its own."""
    offsets = np.linspace(-3, 3, 49) * seen.fwhm
    model, star = (psf.light(*psf.middle, offsets, offsets[:, None]) for psf in (given, seen))
    design = np.reshape([model, *np.gradient(model)], (3, -1)).T
    left = star.ravel() - design @ np.linalg.lstsq(design, star.ravel())[0]
    return float(np.linalg.norm(left) / np.linalg.norm(star))
