"""Where one image's pixels are stored, and how stored numbers become physical ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.io.fits.header import Header, UnreadableCard
from skytree.io.fits.structure import BITPIX_TYPES, MAX_UNPACKED_BYTES, FitsFile, Hdu, Stored

MAX_SIDE = 200_000
MAX_PIXELS = 2**32
TOP_BIT = -(2.0**63)
SCALING_CURE = "mend it, or override it in a file named by `header`"


@dataclass(frozen=True)
class Plane:
    """A 2-D image in an HDU that holds `planes` of them; this is number `index`.

    softening: Pan-STARRS's BSOFTEN and BOFFSET, for pixels stored as inverse hyperbolic sines.
    """

    file: Stored
    hdu: int
    label: str
    data_start: int
    tile_compressed: bool
    shape: tuple[int, int]
    planes: int
    index: int
    bitpix: int
    bscale: float
    bzero: float
    blank: int | None
    softening: tuple[float, float] | None

    @classmethod
    def of(cls, file: FitsFile, hdu: Hdu, index: int = 0, header: Header | None = None) -> Plane:
        """A plane of this HDU, scaled by its own header or by the one given."""
        header = header or hdu.header
        label = f"[{hdu.index}]" if len(file.images) > 1 or hdu.index else ""
        height, width = hdu.shape
        if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
            raise SkytreeError(
                f"{file.path}{label}: too large at {width:,} x {height:,} pixels; "
                f"the limits are {MAX_SIDE:,} a side and {MAX_PIXELS:,} in all"
            )
        unpacked = math.prod(hdu.lengths) * abs(hdu.bitpix) // 8
        if hdu.tile_compressed and unpacked > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES >> 30
            raise SkytreeError(
                f"{file.path}{label}: too large: it would unpack to over {limit} GiB"
            )
        try:
            scaling = _scaling(header, hdu.bitpix)
        except UnreadableCard as error:
            raise SkytreeError(f"{file.path}{label}: {error}; {SCALING_CURE}") from None
        place = (file.stored, hdu.index, label, hdu.data_start, hdu.tile_compressed)
        return cls(*place, hdu.shape, hdu.planes, index, hdu.bitpix, *scaling)

    def __str__(self) -> str:
        return f"{self.path}{self.label}"

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def stored_type(self) -> np.dtype:
        return np.dtype(BITPIX_TYPES[self.bitpix])

    @property
    def ceiling(self) -> float | None:
        """The highest value that 8- or 16-bit pixels can hold."""
        if self.bitpix not in (8, 16) or self.bscale < 0 or self.softening:
            return None
        highest = np.iinfo(self.stored_type).max
        return float(
            self.physical(np.array([highest - (self.blank == highest)], self.stored_type))[0]
        )

    @property
    def physical_type(self) -> type[np.floating]:
        """float32 where that holds every value to well within the stored precision."""
        modest = 1e-30 < abs(self.bscale) < 1e30 and abs(self.bzero) <= 2**17 * abs(self.bscale)
        return np.float32 if self.bitpix in (8, 16, -32) and modest else np.float64

    def physical(self, stored: np.ndarray) -> np.ndarray:
        """Native floats wide enough to lose nothing, with NaN for BLANK."""
        values = stored.astype(self.physical_type)
        if self.bitpix == 64 and self.bzero == 2.0**63 and self.bscale == 1:
            values = self.bits(stored).astype(np.float64)  # adding 2**63 to floats would round
        elif self.bscale != 1 or self.bzero != 0:
            values *= self.bscale
            values += self.bzero
        if self.softening:
            softness, offset = self.softening
            values = offset + 2 * softness * np.sinh(values * (0.4 * math.log(10)))
        if self.blank is not None:
            values[stored == self.blank] = np.nan
        return values

    def bits(self, stored: np.ndarray) -> np.ndarray:
        """A mask's values as unsigned integers.

        A value that is no number has the top bit alone, so it is bad only if all bits are.
        """
        if self.bitpix > 0 and self.bscale == 1 and self.bzero in (0, 2 ** (self.bitpix - 1)):
            bits = stored.astype(f"u{self.bitpix // 8}")
            return bits ^ bits.dtype.type(int(self.bzero)) if self.bzero else bits
        values = np.nan_to_num(self.physical(stored), nan=TOP_BIT, posinf=TOP_BIT, neginf=TOP_BIT)
        return np.ceil(values).astype(np.int64).view(np.uint64)


def _scaling(
    header: Header, bitpix: int
) -> tuple[float, float, int | None, tuple[float, float] | None]:
    if (bscale := header.number("BSCALE", 1.0)) == 0:
        raise UnreadableCard("the header's BSCALE is zero")
    blank = None
    if bitpix > 0 and (keyword := next((k for k in ("BLANK", "ZBLANK") if k in header), None)):
        blank = header.integer(keyword)
    elif bitpix > 8 and any(header.text(k) == "ZBLANK" for k in header if k.startswith("TTYPE")):
        blank = -(2 ** (bitpix - 1))  # what astropy writes where each tile has its own blank
    softening = None
    if "BSOFTEN" in header:
        softening = header.number("BSOFTEN"), header.number("BOFFSET", 0.0)
    return bscale, header.number("BZERO", 0.0), blank, softening
