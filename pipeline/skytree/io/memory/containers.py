"""The arrays and cards inside whatever holds a user's image."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits

from maxtree_gpu.backend import Array, is_on_gpu
from skytree.core.errors import SkytreeError
from skytree.io.fits.header import Header

IMAGE_HDUS = (fits.PrimaryHDU, fits.ImageHDU, fits.CompImageHDU)
SCALING_CARDS = ("BSCALE", "BZERO", "BLANK", "ZBLANK")
UNCERTAINTIES = {"std": "rms", "var": "variance", "ivar": "inverse_variance"}  # astropy's words


@dataclass(frozen=True)
class Contents:
    """Of the argument called `name`. The arrays are the caller's own, on the host or a card.

    blanks: boolean arrays that are true where the container itself masks a pixel.
    header: its cards, with its unit as BUNIT.
    """

    name: str
    array: Array
    blanks: tuple[Array, ...]
    header: Header
    wcs: Any = None
    uncertainty: Any = None


def unpack(given: Any, name: str) -> Contents:
    """Of an array, masked array, Quantity, image HDU, NDData or Cutout2D."""
    if isinstance(given, str | os.PathLike):
        raise SkytreeError(f"{name}: must be an array; for a file, use `skytree.run`")
    if isinstance(given, fits.HDUList):
        raise SkytreeError(f"{name}: is a list of HDUs; give one of them, such as `hdus['SCI']`")
    is_hdu = isinstance(given, IMAGE_HDUS)
    is_container = is_hdu or (hasattr(given, "data") and hasattr(given, "wcs"))
    inner = given.data if is_container else given
    array = _numbers(getattr(inner, "unmasked", inner), name)
    # Read after the data, since astropy drops an HDU's scaling cards once it has applied them.
    header = cards_of(given.header if is_hdu else getattr(given, "meta", None))
    if not (is_hdu and array.dtype.kind != "f"):
        header = header.without(SCALING_CARDS)
    if unit := getattr(given, "unit", None) or getattr(inner, "unit", None):
        header = Header.from_cards([f"BUNIT   = '{unit}'"]).over(header)
    masks = (getattr(holder, "mask", None) for holder in ([given, inner][: 1 + is_container]))
    blanks = tuple(mask for mask in masks if mask is not None and mask is not np.ma.nomask)
    wcs, uncertainty = (getattr(given, part, None) for part in ("wcs", "uncertainty"))
    return Contents(name, array, blanks, header, _fits_wcs(wcs), uncertainty)


def unpack_noise(given: Any, name: str, weight_type: str) -> tuple[Contents, str]:
    """With its `weight_type`, which one of astropy's uncertainties knows for itself."""
    if not hasattr(given, "uncertainty_type"):
        return unpack(given, name), weight_type
    if given.uncertainty_type not in UNCERTAINTIES:
        raise SkytreeError(f"{name}: is of unknown type; give its array as `error` or `weight`")
    return unpack(given.array, name), UNCERTAINTIES[given.uncertainty_type]


def _fits_wcs(wcs: Any) -> Any:
    """Slicing an NDData wraps its WCS, though a FITS one can slice itself."""
    sliced: Any = getattr(wcs, "low_level_wcs", None)
    whole: Any = getattr(sliced, "_wcs", None)
    return whole[tuple(sliced._slices_array)] if hasattr(whole, "to_header") else wcs


def cards_of(meta: Any) -> Header:
    """Of a FITS header, or of the numbers and words in any other mapping."""
    if isinstance(meta, fits.Header):
        with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
            return Header.from_cards([card.image for card in meta.cards])
    items = meta.items() if isinstance(meta, Mapping) else ()
    return Header((), {str(k).upper(): _field(v) for k, v in items if np.isscalar(v)})


def _field(value: Any) -> str:
    return "'{}'".format(str(value).replace("'", "''"))


def _numbers(values: Any, name: str) -> Array:
    if values is None:
        raise SkytreeError(f"{name}: holds no pixels")
    try:
        array = (importlib.import_module("cupy") if is_on_gpu(values) else np).asarray(values)
    except (TypeError, ValueError) as error:
        raise SkytreeError(f"{name}: is no array ({error})") from None
    if array.dtype.kind not in "buif":
        what = f"this {type(values).__name__}" if array.dtype.kind == "O" else array.dtype
        raise SkytreeError(f"{name}: must be an array of real numbers, not {what}")
    return array.squeeze() if sum(side > 1 for side in array.shape) == 2 else array
