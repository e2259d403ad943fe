"""The bits of the catalog's `flags` column."""

from __future__ import annotations

from enum import IntFlag


class Flag(IntFlag):
    """Each bit, declared once with its meaning."""

    meaning: str

    def __new__(cls, value: int, meaning: str) -> Flag:
        flag = int.__new__(cls, value)
        flag._value_, flag.meaning = value, meaning
        return flag

    BLENDED = 1 << 0, "Neighbours give over a tenth of the light at the source"
    SATURATED = 1 << 1, "The core holds saturated pixels"
    MASKED = 1 << 2, "The core holds blank or masked pixels, which were made up for"
    EDGE = 1 << 3, "The tile's edge cuts the Kron aperture"
    COSMIC_RAY = 1 << 4, "Sharper than the PSF: a cosmic ray or a hot pixel; not primary"
    SPIKE = 1 << 5, "A spike, bleed trail or halo of the star `parent_id`; not primary"
    KNOT = 1 << 6, "A part of the galaxy `parent_id`; not primary"
    DUPLICATE = 1 << 7, "Another tile has the primary detection of this object"
    DIFFUSE = 1 << 8, "Clear only at a scale much coarser than the PSF"
    UNCOVERED = 1 << 9, "Found only once brighter neighbours were subtracted (`method: model`)"
    NO_STARS = (
        1 << 10,
        "The tile has too few stars to measure its PSF, so only plain galaxies have a class",
    )
    UNCONVERGED = 1 << 11, "The fit was still moving when it was stopped (`method: model`)"
    TRAIL = 1 << 12, "Lies on a satellite's trail, which was subtracted"
    NEBULA = 1 << 13, "Lies among nebulae or fringes, where wide light was taken for sky"
    GHOST = 1 << 14, "Lies on a ghost, which was subtracted; not primary if it may be a piece of it"
