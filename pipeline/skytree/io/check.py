"""`skytree check`: what was understood of each file, and where each value came from."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from skytree.config import Config, Psf
from skytree.core.errors import SkytreeError
from skytree.io.archives.table import ARCHIVES
from skytree.io.discover import find_tiles
from skytree.io.fits.plane import Plane
from skytree.io.names import Named
from skytree.io.plausible import fwhm_in_pixels
from skytree.io.psf.files import given_psf
from skytree.io.psf.stars import given_stars
from skytree.io.source import tile_notes
from skytree.io.tables.positions import read_positions
from skytree.io.tables.reference import read_reference
from skytree.io.tile import FailedTile, Tile

CONSEQUENCES = {
    "wcs": "ra and dec will be null",
    "zeropoint": "magnitudes will be null; set `zeropoint`",
}


def check(config: Config, known: Sequence[Named] = ()) -> tuple[str, int]:
    """A report on every tile, and the exit status that a run would have on these headers."""
    lines, failed = [], 0
    tiles = find_tiles(config, known)
    for tile in tiles:
        try:
            lines += list(_report(tile, config))
        except SkytreeError as error:
            lines += [tile.name, _line("error", str(error))]
            failed += 1
        lines.append("")
    used = {name for t in tiles if isinstance(t, Tile) for b in t.bands for name in b.archives}
    lines += [f"{a.name}: rules from {'; '.join(a.sources)}" for a in ARCHIVES if a.name in used]
    if path := config.photometry.positions:
        positions = read_positions(path)
        lines.append(f"{path}: {len(positions.ids):,} positions, from {positions.origin}")
    if path := config.calibration.reference:
        lines += read_reference(path, config.bands).describe()
    lines.append(f"{len(tiles) - failed} of {len(tiles)} tiles can be read")
    return "\n".join(lines), 0 if not failed else 2 if failed == len(tiles) else 1


def _report(tile: Tile | FailedTile, config: Config) -> Iterator[str]:
    if isinstance(tile, FailedTile):
        raise SkytreeError(tile.cause)
    for band in (tile, *tile.other_bands):
        for length in config.photometry.apertures:
            band.in_pixels(length)
        psf = config.psf_of(band.band)
        if psf.fwhm:
            fwhm_in_pixels(band, psf.fwhm)
        yield f"{band.name}, band {band.band}" if band.band else band.name
        yield from _facts(band, psf)


def _facts(tile: Tile, psf: Psf) -> Iterator[str]:
    def fact(key: str, value: object, label: str = "") -> str:
        if value is not None:
            return _line(label or key, f"{value}  (from {tile.origins[key]})")
        consequence = f"; {CONSEQUENCES[key]}" if key in CONSEQUENCES else ""
        return _line(label or key, f"none  ({tile.origins[key]}{consequence})")

    yield _line("image", str(tile.image))
    yield _line("pixels", _storage(tile.image, cube=tile.spectral is not None))
    yield _line("archive", ", ".join(tile.archives) or "none known; the usual cards are read")
    yield fact("weight", tile.weight)
    if tile.weight:
        yield fact("weight_type", tile.weight_type)
    yield fact("mask", tile.mask)
    if tile.mask:
        yield fact("mask_rule", tile.mask_rule, "mask_bits")
    yield fact("wcs", _sky(tile))
    if axis := tile.spectral:
        first, last = axis.to_world([0, axis.channels - 1])
        yield _line(
            "spectrum", f"{axis.kind or 'channels'} from {first:.8g} to {last:.8g} {axis.unit}"
        )
    if tile.pixel_area:
        yield fact("pixel_area", tile.pixel_area)
    yield fact("unit", tile.unit)
    for key, form in (("zeropoint", ".4f"), ("gain", ".6g"), ("saturation", ".6g"), ("mjd", ".6f")):
        value = getattr(tile, key)
        yield fact(key, None if value is None else format(value, form))
        if key == "zeropoint" and tile.mag_system:
            yield _line("mag_system", tile.mag_system)
    pictures, doubts = given_psf(tile, psf.oversampling)
    if pictures:
        yield _line("psf", f"{tile.psf_image}, {pictures}  (from config)")
    if (stars := given_stars(tile)) is not None:
        yield _line("psf_stars", f"{len(stars):,} on this tile  (from {tile.psf_stars})")
    yield from (_line("note", note) for note in doubts)
    with tempfile.TemporaryDirectory() as scratch:
        yield from (_line("note", note) for note in tile_notes(tile, Path(scratch)))


def _line(label: str, text: str) -> str:
    return f"  {label:12} {text}".rstrip()


def _storage(plane: Plane, cube: bool) -> str:
    facts = [f"{plane.shape[1]} x {plane.shape[0]}{f' x {plane.planes}' if cube else ''}"]
    if plane.planes > 1 and not cube:
        facts.append(f"plane {plane.index} of {plane.planes}")
    facts.append(plane.stored_type.name)
    if (plane.bscale, plane.bzero) != (1, 0):
        facts.append(f"BSCALE {plane.bscale:g}, BZERO {plane.bzero:g}")
    extras = {
        f"BLANK {plane.blank}": plane.blank is not None,
        "asinh-scaled": plane.softening,
        "tile-compressed": plane.tile_compressed,
        str(plane.file.packing): plane.file.packing,
    }
    return ", ".join(facts + [text for text, holds in extras.items() if holds])


def _sky(tile: Tile) -> str | None:
    if tile.wcs is None:
        return None
    ra, dec = tile.wcs.to_icrs((tile.shape[1] - 1) / 2, (tile.shape[0] - 1) / 2)
    scale = f"{tile.wcs.pixel_scale:.4g} arcsec a pixel"
    return f"{tile.wcs.description}; {scale}; centre at ICRS {ra:.6f} {dec:+.6f}"
