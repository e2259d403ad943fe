"""Small FITS files for the tests of reading, and short ways to read them."""

import io
import tempfile
from pathlib import Path

import numpy as np
from astropy.io import fits

from skytree.config import load_config
from skytree.core.pixels import Window
from skytree.io.discover import find_tiles
from skytree.io.source import open_tile
from skytree.io.tile import FailedTile, Tile

SHAPE = (40, 56)
SKY = np.random.default_rng(0).normal(100, 5, SHAPE).astype("f4")
PIXEL = 0.4 / 3600
TAN = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.1, "CRVAL2": 42.2}
TAN |= {"CRPIX1": 20.0, "CRPIX2": 17.0, "CDELT1": -PIXEL, "CDELT2": PIXEL}
CD = {key: value for key, value in TAN.items() if "CDELT" not in key}
CD |= {"CD1_1": -0.8 * PIXEL, "CD1_2": 0.6 * PIXEL, "CD2_1": 0.6 * PIXEL, "CD2_2": 0.8 * PIXEL}


def hdu(data=SKY, cards=(), kind=fits.ImageHDU, **options):
    unit = kind(data, **options)
    for keyword, value in dict(cards).items():  # set afterwards, so that BSCALE scales nothing
        plain = len(keyword) <= 8 or keyword.startswith("HIERARCH")
        unit.header[keyword if plain else f"HIERARCH {keyword}"] = value
    return unit


def packed(*extensions, data=None, cards=()):
    buffer = io.BytesIO()
    fits.HDUList([hdu(data, cards, fits.PrimaryHDU), *extensions]).writeto(buffer)
    return buffer.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write(path, data=SKY, cards=()):
    return save(path, packed(data=data, cards=cards))


def write_extensions(path, *extensions, cards=()):
    return save(path, packed(*extensions, cards=cards))


def with_card(content, keyword, text):
    """The file with one card replaced by raw text."""
    start = content.index(f"{keyword:8}=".encode())
    return content[:start] + text.ljust(80).encode("latin-1") + content[start + 80 :]


def tiles_of(image, top=(), **settings):
    return find_tiles(load_config({"tiles": [{"image": image, **settings}], **dict(top)}))


def tile_of(image, top=(), **settings):
    (tile,) = tiles_of(image, top, **settings)
    assert isinstance(tile, Tile), tile.cause
    return tile


def cause_of(image, top=(), **settings):
    (tile,) = tiles_of(image, top, **settings)
    assert isinstance(tile, FailedTile)
    assert "\n" not in tile.cause
    return tile.cause


def pixels_of(tile):
    with tempfile.TemporaryDirectory() as scratch, open_tile(tile, Path(scratch)) as source:
        return source.read(Window.whole(tile.shape))
