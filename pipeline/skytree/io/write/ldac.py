"""A tile's primary sources as FITS_LDAC, in SExtractor's terms, for PSFEx and SCAMP."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from skytree import __version__
from skytree.catalog.columns import Rows
from skytree.catalog.flags import Flag
from skytree.core.pixels import PixelSource, Window
from skytree.io.fits import structure
from skytree.io.fits.header import CARD_LENGTH
from skytree.io.tables.catalog import FITS_BLOCK
from skytree.io.tile import Tile
from skytree.io.wcs.cards import WCS_KEYWORD

CHECK_IMAGES = ("segmentation", "sky")  # that the vignettes are cut from
# SExtractor's marks for a pixel to be ignored and for a magnitude that is unknown.
NO_PIXEL, NO_MAGNITUDE = -1e30, 99.0
# PSFEx's default model spans some five PSF widths, and is resampled from a wider vignette.
MIN_VIGNETTE, MAX_VIGNETTE, VIGNETTE_WIDTHS = 35, 129, 8
STRIP_ROWS = 128
FLAG_BITS = {Flag.BLENDED: 1 | 2, Flag.SATURATED: 4, Flag.EDGE: 8, Flag.MASKED: 16}
FLUXES = ("iso", "auto", "petro", "psf")
PHOTOMETRY_UNITS = {"flux": "count", "fluxerr": "count", "mag": "mag", "magerr": "mag"}
FORMS = {"f8": "D", "f4": "E", "i8": "K", "i4": "J", "i2": "I"}
NOT_CARRIED = re.compile(
    r"SIMPLE|XTENSION|Z?(BITPIX|NAXIS\d*|PCOUNT|GCOUNT)|T(FIELDS|FORM\d+|TYPE\d+)|"
    + WCS_KEYWORD.pattern
)


def write_ldac(
    path: Path, tile: Tile, source: PixelSource, rows: Rows, summary: Mapping[str, Any]
) -> None:
    """Write the catalog, in order of y. The tile's `CHECK_IMAGES` must lie beside `path`."""
    order = np.argsort(rows["y"], stable=True)
    primary = order[rows["is_primary"][order]]
    rows = {name: values[primary] for name, values in rows.items()}
    columns = _columns(rows)
    side = min(max(round(VIGNETTE_WIDTHS * summary.get("fwhm", 0)), MIN_VIGNETTE), MAX_VIGNETTE) | 1
    fields = [(name, v.dtype.newbyteorder(">"), v.shape[1:]) for name, (v, _) in columns.items()]
    layout = np.dtype([*fields, ("VIGNET", ">f4", (side, side))])
    units = {name: unit for name, (_, unit) in columns.items()}

    def records(some: np.ndarray, vignettes: np.ndarray) -> bytes:
        batch = np.empty(len(some), layout)
        for name, (values, _) in columns.items():
            batch[name] = values[some]
        batch["VIGNET"] = vignettes
        return batch.tobytes()

    # Written as bytes, since astropy would pad the cards with nulls, on which PSFEx crashes.
    cards = _image_cards(tile, summary)
    form, dim = f"{CARD_LENGTH * len(cards)}A", f"({CARD_LENGTH}, {len(cards)})"
    header_card = fits.Column("Field Header Card", form, dim=dim)
    with path.open("wb") as file:
        file.write(fits.PrimaryHDU().header.tostring().encode())
        _write_table(file, "LDAC_IMHEAD", [header_card], 1, ["".join(cards).encode()])
        batches = itertools.starmap(records, _vignettes(source, path.parent, rows, side))
        _write_table(file, "LDAC_OBJECTS", _fits_columns(layout, units), len(primary), batches)


def _write_table(
    file: BinaryIO, name: str, columns: list[fits.Column], count: int, content: Iterable[bytes]
) -> None:
    header = fits.BinTableHDU.from_columns(columns, name=name).header
    header["NAXIS2"] = count
    file.write(header.tostring().encode())
    file.writelines(content)
    file.write(bytes(-file.tell() % FITS_BLOCK))


def _columns(rows: Rows) -> dict[str, tuple[np.ndarray, str]]:
    """Each of SExtractor's parameters that skytree has a like of, with its unit."""
    x, y, a, b = rows["x"] + 1, rows["y"] + 1, rows["a"], rows["b"]
    error_major = np.fmax(rows["xerr"], rows["yerr"])
    error_minor = np.fmin(rows["xerr"], rows["yerr"])
    flags = sum(bits * (rows["flags"] & flag > 0) for flag, bits in FLAG_BITS.items())
    with np.errstate(all="ignore"):
        elongation, ellipticity = a / b, 1 - b / a
    table = [
        ("NUMBER", rows["segment"], "i4", ""),
        ("SKYTREE_ID", rows["id"], "i8", ""),
        ("X_IMAGE", x, "f4", "pixel"),
        ("Y_IMAGE", y, "f4", "pixel"),
        ("XWIN_IMAGE", x, "f8", "pixel"),
        ("YWIN_IMAGE", y, "f8", "pixel"),
        ("ERRAWIN_IMAGE", error_major, "f4", "pixel"),
        ("ERRBWIN_IMAGE", error_minor, "f4", "pixel"),
        ("ERRTHETAWIN_IMAGE", 90 * (rows["yerr"] > rows["xerr"]), "f4", "deg"),
        ("ALPHA_J2000", rows["ra"], "f8", "deg"),
        ("DELTA_J2000", rows["dec"], "f8", "deg"),
        ("A_IMAGE", a, "f4", "pixel"),
        ("B_IMAGE", b, "f4", "pixel"),
        ("THETA_IMAGE", rows["theta"], "f4", "deg"),
        ("ELONGATION", elongation, "f4", ""),
        ("ELLIPTICITY", ellipticity, "f4", ""),
        ("ISOAREA_IMAGE", rows["area"], "i4", "pixel**2"),
        ("FWHM_IMAGE", rows["fwhm"], "f4", "pixel"),
        ("FLUX_RADIUS", rows["r50"], "f4", "pixel"),
        ("SNR_WIN", rows["snr"], "f4", ""),
        ("CLASS_STAR", np.nan_to_num(rows["p_star"], nan=0.5), "f4", ""),
        ("FLAGS", flags, "i2", ""),
    ]
    apertures = [name.removeprefix("flux_") for name in rows if re.fullmatch(r"flux_aper\d+", name)]
    for prefix, unit in PHOTOMETRY_UNITS.items():
        table += [(f"{prefix}_{k}".upper(), rows[f"{prefix}_{k}"], "f4", unit) for k in FLUXES]
        if apertures:
            vector = np.column_stack([rows[f"{prefix}_{kind}"] for kind in apertures])
            table.append((f"{prefix.upper()}_APER", vector, "f4", unit))
    return {
        name: (_without_nulls(values, NO_MAGNITUDE if unit == "mag" else 0).astype(dtype), unit)
        for name, values, dtype, unit in table
    }


def _without_nulls(values: Any, stand_in: float) -> np.ndarray:
    """PSFEx and SCAMP know no nulls, and one NaN would spoil their sums."""
    return np.nan_to_num(values, nan=stand_in, posinf=stand_in, neginf=stand_in)


def _image_cards(tile: Tile, summary: Mapping[str, Any]) -> list[str]:
    """The image's cards, with the WCS as skytree read it and what SExtractor adds."""
    height, width = tile.shape
    header = fits.Header([("SIMPLE", True), ("BITPIX", -32), ("NAXIS", 2)])
    header.extend([("NAXIS1", width), ("NAXIS2", height), ("CREATOR", f"skytree {__version__}")])
    header.extend(tile.wcs.header() if tile.wcs else ())
    known = {
        "MJD-OBS": tile.mjd,
        "SEXGAIN": tile.gain or 0.0,
        "SEXBKGND": summary.get("sky", 0.0),
        "SEXBKDEV": summary.get("noise", 0.0),
        "SEXSATLV": tile.saturation,
        "SEXMGZPT": tile.zeropoint,
    }
    header.update({key: v for key, v in known.items() if v is not None and math.isfinite(v)})

    file = structure.scan(tile.image.path)
    cards = [card.image for card in header.cards]
    for card in file.full_header(file.hdus[tile.image.hdu]).raw(r"[\w -]{8}="):
        if (keyword := card[:8].strip()) not in header and not NOT_CARRIED.fullmatch(keyword):
            cards.append(card)
    return [*cards, "END".ljust(CARD_LENGTH)]


def _fits_columns(layout: np.dtype, units: Mapping[str, str]) -> list[fits.Column]:
    columns = []
    for name in layout.names or ():
        shape, form = layout[name].shape, FORMS[layout[name].base.str[1:]]
        dim = str(shape) if len(shape) > 1 else None
        columns.append(fits.Column(name, f"{math.prod(shape)}{form}", units.get(name), dim=dim))
    return columns


def _vignettes(
    source: PixelSource, folder: Path, rows: Rows, side: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Strip by strip, row numbers and their pixels above the sky, with neighbours left out."""
    height, width = source.shape
    x = np.floor(rows["x"] + 0.5).astype(int).clip(0, width - 1)
    y = np.floor(rows["y"] + 0.5).astype(int).clip(0, height - 1)
    half = side // 2
    segmentation, sky = (fits.open(folder / f"{name}.fits", memmap=False) for name in CHECK_IMAGES)
    with segmentation, sky:
        for strip in np.unique(y // STRIP_ROWS):
            some = np.flatnonzero(y // STRIP_ROWS == strip)
            padded = Window(y[some[0]] - half, y[some[-1]] + half + 1, -half, width + half)
            window = padded.grown(0, source.shape)
            inner, lines = window.within(padded).slices, window.slices[0]
            light, labels = np.full(padded.shape, np.nan, "f4"), np.zeros(padded.shape, "i4")
            light[inner] = source.read(window).data - sky[0].section[lines]
            labels[inner] = segmentation[0].section[lines]
            stamps, owners = (
                np.lib.stride_tricks.sliding_window_view(plane, (side, side))[
                    y[some] - y[some[0]], x[some]
                ]
                for plane in (light, labels)
            )
            others = (owners != 0) & (owners != rows["segment"][some, None, None])
            yield some, np.where(others | np.isnan(stamps), NO_PIXEL, stamps)
