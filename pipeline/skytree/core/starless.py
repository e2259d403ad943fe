"""The note on a tile whose PSF is a guess, which the terminal and the report single out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

NO_STARS_NOTE = (
    "too few stars to measure the PSF, so stars get no class, and the seeing, PSF fluxes and "
    "colours are guesses; set psf.fwhm or psf.image"
)


def starless_tiles(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Of a run's notes, each with its tiles: the tiles that have this one, with any band."""
    return [
        f"{tile} in {band}" if (band := note.partition(NO_STARS_NOTE)[0].rstrip(": ")) else tile
        for note, tiles in notes.items()
        if NO_STARS_NOTE in note
        for tile in tiles
    ]
