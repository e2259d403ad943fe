"""From the arguments of `skytree.extract` to a tile that holds its pixels."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skytree.config import Config
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.archives.masks import mask_rule
from skytree.io.describe import NO_CARDS, ImageFile, Request
from skytree.io.fits.header import Header
from skytree.io.fits.structure import scan
from skytree.io.memory.containers import Contents, cards_of, unpack, unpack_noise
from skytree.io.memory.planes import ArrayReader, module_of
from skytree.io.memory.psf import pictures_of
from skytree.io.source import MOSTLY_MASKED, TileSource
from skytree.io.tile import Tile
from skytree.io.wcs.cards import LOOKUP, SIP, WCS_KEYWORD

NAME = "image"
FRAME_CARDS = re.compile(r"RADE(C)?SYS|EQUINOX|EPOCH|AMD[XY]\d+")


def tile_of(
    data: Any, error: Any, weight: Any, mask: Any, wcs: Any, psf: Any, config: Config
) -> Tile:
    """The tile that a file of these pixels and cards would be. Its pixels are a copy."""
    image, ((settings,),) = unpack(data, "data"), config.tiles
    shape, xp = _checked_shape(image), module_of(image.array)
    wcs = image.wcs if wcs is None else wcs
    header = image.header if wcs is None else _with_wcs(image.header, wcs)
    reader = ArrayReader(replace(image, header=header), shape, xp)
    request = Request(
        reader.file.path, settings, {}, psf_image=config.psf.image, psf_stars=config.psf.stars
    )
    opened = ImageFile(request, lambda path: reader.file if path == request.path else scan(path))
    tile = opened.tile(reader.file.hdus[0])
    tile = replace(_with_lookup_tables(tile, wcs), name=settings.name or NAME)

    weights = flags = None
    if noise := _noise_map(image, error, weight):
        weights = ArrayReader(noise[0], shape, xp)
        tile = replace(tile, weight=weights.plane, weight_type=noise[1])
    if mask is not None:
        flags = ArrayReader(unpack(mask, "mask"), shape, xp)
        tile = _with_mask(tile, flags, settings.mask_bits, settings.saturated_bits)
    pixels = TileSource(tile, Path(), reader, weights, flags).read(Window.whole(shape))
    pictures = None if psf is None else pictures_of(psf, config.psf.oversampling, tile.shape)
    return replace(tile, pixels=pixels, psf_pixels=pictures)


def _checked_shape(image: Contents) -> tuple[int, ...]:
    shape = image.array.shape
    if len(shape) != 2 or not all(shape):
        cure = "; choose one plane, as in `data[0]`" if len(shape) > 2 else ""
        raise SkytreeError(f"data: must be a 2-D image, not of shape {shape}{cure}")
    if image.array.dtype.kind == "b":
        raise SkytreeError("data: must be an image, not booleans; a mask goes in `mask`")
    return shape


def _noise_map(image: Contents, error: Any, weight: Any) -> tuple[Contents, str] | None:
    if error is not None and weight is not None:
        raise SkytreeError("error, weight: give one or the other, not both")
    if error is not None:
        return unpack_noise(error, "error", "rms")
    if weight is not None:
        return unpack_noise(weight, "weight", "weight")
    if image.uncertainty is not None:
        return unpack_noise(image.uncertainty, "data.uncertainty", "rms")
    return None


def _with_mask(tile: Tile, flags: ArrayReader, bad: Any, saturated: Any) -> Tile:
    """Unless the settings choose bits, every value but 0 is bad."""
    bad = ("ALL",) if bad is None else bad
    try:
        rule, _ = mask_rule(flags.file.hdus[0].header, NO_CARDS, "", bad, saturated)
    except ValueError as cause:
        raise SkytreeError(f"mask: {cause}") from None
    if bad == ("ALL",) and np.mean(flags.sample() != 0) > MOSTLY_MASKED:
        note = "the mask rejects nearly every pixel; if it marks the good ones, invert it"
        tile = replace(tile, notes=(*tile.notes, note))
    return replace(tile, mask=flags.plane, mask_rule=rule)


def _with_wcs(header: Header, wcs: Any) -> Header:
    """The header with this WCS in place of its own."""
    if isinstance(wcs, fits.Header | Mapping):
        given = cards_of(wcs)
    elif hasattr(wcs, "to_header"):
        given = cards_of((wcs.celestial if wcs.naxis > 2 else wcs).to_header(relax=True))
    else:
        raise SkytreeError(
            f"wcs: must be an astropy WCS or a FITS header, not this {type(wcs).__name__}; "
            "give `wcs={}` for none, or for a gwcs the header of its `to_fits_sip()`"
        )
    stale = {key for key in header if _is_wcs_card(key)}
    given = given.without({key for key in given if not _is_wcs_card(key)})
    return given.over(header.without(stale))


def _is_wcs_card(key: str) -> bool:
    return key.startswith("WAT") or any(p.fullmatch(key) for p in (WCS_KEYWORD, SIP, FRAME_CARDS))


def _with_lookup_tables(tile: Tile, wcs: Any) -> Tile:
    """Hubble's distortion tables, which an astropy WCS holds and its cards do not."""
    tables = (getattr(wcs, name, None) for name in ("cpdis1", "cpdis2", "det2im1", "det2im2"))
    if not (tile.wcs and any(tables)):
        return tile
    hdus, file = wcs.to_fits(relax=True), io.BytesIO()
    hdus.writeto(file)
    cards = "".join(cards_of(hdus[0].header).raw(LOOKUP))
    return replace(tile, wcs=replace(tile.wcs, lookup_cards=cards, lookup_tables=file.getvalue()))
