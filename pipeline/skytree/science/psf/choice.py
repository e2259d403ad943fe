"""Which PSF a tile gets: the user's, checked against the stars; or else the stars' own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from skytree.core.exposure import Exposure
from skytree.core.psf import PsfPictures
from skytree.science.psf.profile import Psf, psf_of_width
from skytree.science.psf.stars import measure_psf, psf_of_image

DISAGREES = 0.2  # in the log of the width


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
        key, given = "psf.image", psf_of_image(pictures, shape)
    elif fwhm is not None:
        key, given = "psf.fwhm", psf_of_width(fwhm, shape, trusted=True)
    else:
        if not seen.trusted:
            notes.append(
                "too few stars to measure the PSF, so classes are unknown, and the seeing and "
                "PSF fluxes are guesses; set psf.fwhm or psf.image"
            )
        return seen
    if seen.trusted and abs(math.log(given.fwhm / seen.fwhm)) > DISAGREES:
        notes.append(
            f"{key} is {given.fwhm / seen.fwhm:.2f} times as wide as the stars are, "
            "so classes and PSF fluxes are in doubt"
        )
    return replace(given, mostly_stars=seen.mostly_stars)
