"""An array as a plane of a FITS file that was never written."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType

import numpy as np

from maxtree_gpu.backend import Array, is_on_gpu, to_host
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.fits.header import Header
from skytree.io.fits.plane import Plane
from skytree.io.fits.structure import FitsFile, Hdu, Stored
from skytree.io.memory.containers import Contents
from skytree.io.source import PlaneReader


def module_of(array: Array) -> ModuleType:
    return importlib.import_module("cupy") if is_on_gpu(array) else np


class ArrayReader(PlaneReader):
    """Reads an argument's array on the device of `xp`. Its `file` is named after the argument."""

    def __init__(self, contents: Contents, shape: tuple[int, ...], xp: ModuleType) -> None:
        self.xp, self._shape, self._name = xp, shape, contents.name
        self._array, header = _as_stored(self._placed(contents.array), contents.header)
        self._blanks = [self._placed(module_of(b).asarray(b)) != 0 for b in contents.blanks]
        dtype = self._array.dtype
        bitpix = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
        hdu = Hdu(0, header, 0, 0, 0, shape[::-1], bitpix, tile_compressed=False)
        self.file = FitsFile(Stored(Path(contents.name), 0, 0, None, 0), (hdu,))
        self.plane = Plane.of(self.file, hdu)

    def stored(self, window: Window) -> Array:
        return self._array[window.slices]

    def values(self, window: Window) -> Array:
        values = super().values(window)
        for blank in self._blanks:
            values[blank[window.slices]] = np.nan
        return values

    def _placed(self, array: Array) -> Array:
        """One number stands for every pixel."""
        if array.shape not in ((), self._shape):
            raise SkytreeError(
                f"{self._name}: has the shape {array.shape}, but the image has {self._shape}"
            )
        if self.xp is np:
            return np.broadcast_to(to_host(array), self._shape)
        native = array if is_on_gpu(array) else array.astype(array.dtype.newbyteorder("="))
        return self.xp.broadcast_to(self.xp.asarray(native), self._shape)


def _as_stored(array: Array, header: Header) -> tuple[Array, Header]:
    """In one of FITS's types, which have no unsigned integers wider than a byte."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "u" and size > 1:
        top_bit = 1 << (8 * size - 1)
        scaling = Header.from_cards(["BSCALE  = 1", f"BZERO   = {top_bit}"])
        return (array ^ top_bit).view(f"i{size}"), scaling.over(header)
    if kind == "b":
        return array.astype(np.uint8), header
    if (kind, size) in (("i", 1), ("f", 2)):
        return array.astype(np.float32), header.without(("BSCALE", "BZERO"))
    return array if size <= 8 else array.astype(np.float64), header
