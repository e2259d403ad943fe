"""The forms in which `table.py` states an archive's conventions."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from skytree.io.fits.header import Header

AB, VEGA = "AB", "Vega"
FILE_NAME = "FILE NAME"  # among marks, this stands for the name of the file

# Each keyword, which may end in `*`, has a value in which this pattern is found, in any case.
Marks = Mapping[str, str]


class Per(Enum):
    """What a zero point is the magnitude of."""

    UNIT = auto()  # one unit of the pixels
    COUNT_RATE = auto()  # one count a second: one unit, if the pixels are a rate
    UNIT_RATE = auto()  # one unit a second, even though the pixels are a rate


class Form(Enum):
    MAGNITUDE = auto()
    FLUX = auto()  # the flux of magnitude 0
    FLAM = auto()  # erg / s / cm² / Å, at the wavelength PHOTPLAM


@dataclass(frozen=True)
class ZeroPoint:
    """A card that gives a zero point.

    extinction: the card of magnitudes per airmass beyond 1, and the sign with which they add.
    scale: the card by which the pixels must be multiplied for the zero point to hold.
    lowest: anything less is no calibration; pipelines write 0 or −9999 for a failed one.
    deepest: no such camera has a higher zero point for one count a second, so a card that
        implies one has been rewritten, and is for one unit.
    system: where the card's own definition fixes it.
    """

    card: str
    per: Per = Per.UNIT
    form: Form = Form.MAGNITUDE
    extinction: tuple[str, int] | None = None
    scale: str | None = None
    lowest: float = 1.0
    deepest: float = math.inf
    system: str | None = None


@dataclass(frozen=True)
class Gain:
    """Electrons per count: the mean of these cards, or a table's entry under their values.

    counts_per_unit: for calibrated pixels, the cards and powers whose product this is.
    """

    cards: tuple[str, ...]
    table: Mapping[tuple[str, ...], float] | None = None
    counts_per_unit: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Date:
    """A card that gives a time.

    elapsed: the share of the exposure that has passed by then; None if its comment must tell.
    clock: the cards that may hold the time of day, where this one has only the day.
    zero, per_day: for a number, its value at MJD 0, and its increase in a day.
    """

    card: str
    elapsed: float | None = 0.0
    clock: tuple[str, ...] = ()
    zero: float = 0.0
    per_day: float = 1.0


@dataclass(frozen=True)
class Mask:
    """What a mask's bits mean. Those that are neither bad nor saturated are left usable.

    bits: the number of each name's bit, where the mask's header does not say.
    bad: names, in which `{band}` stands for the filter; None for every other bit.
    codes: the mask holds small codes rather than bits.
    saturated_if_bad: a pixel that is marked saturated but not bad has a good value.
    """

    title: str
    bits: Mapping[str, int]
    bad: str | None
    saturated: str
    codes: bool = False
    saturated_if_bad: bool = False


@dataclass(frozen=True)
class Archive:
    """What an archive or a program does that a header does not say.

    marks: a header is this archive's if any one of these sets holds.
    cards: what its headers leave out or have wrong.
    system: of its magnitudes.
    caution: said whenever its zero point is used.
    coadd: GAIN and SATURATE are in the pixels' own unit, and EXPTIME does not scale the pixels.
    resampled: no distortion is left in the pixels.
    undistorted_scale: set if flat-fielding leaves the pixels as surface brightness, while the zero
        point is for a pixel whose side is IDCSCALE. This has that side for each DETECTOR.
    weight_files, mask_files: a pattern in an image's name, and what replaces it in theirs.
    weight_types: a pattern in the name of a weight file, and what such a file holds.
    """

    name: str
    sources: tuple[str, ...]
    marks: tuple[Marks, ...]
    cards: Mapping[str, str] = field(default_factory=dict)
    zeropoints: tuple[ZeroPoint, ...] = ()
    system: str | None = None
    caution: str | None = None
    gains: tuple[Gain, ...] = ()
    dates: tuple[Date, ...] = ()
    mask: Mask | None = None
    coadd: bool = False
    resampled: bool = False
    undistorted_scale: Mapping[str, float] | None = None
    weight_files: Mapping[str, str] = field(default_factory=dict)
    mask_files: Mapping[str, str] = field(default_factory=dict)
    weight_types: Mapping[str, str] = field(default_factory=dict)

    def made(self, header: Header, file_name: str) -> bool:
        def holds(keyword: str, pattern: str) -> bool:
            if keyword.endswith("*"):
                return any(holds(key, pattern) for key in header if key.startswith(keyword[:-1]))
            value = file_name if keyword == FILE_NAME else header.text(keyword)
            return bool(value and re.search(pattern, value, re.IGNORECASE))

        return any(all(holds(*mark) for mark in marks.items()) for marks in self.marks)


@dataclass(frozen=True)
class Found:
    """A value or None, where it came from or why there is none, and doubts about it."""

    value: float | None
    origin: str
    notes: tuple[str, ...] = ()
    system: str | None = None


def bits(names: str) -> dict[str, int]:
    """The number of each name's bit, given in order from bit 0 with `-` for one to skip."""
    return {name: bit for bit, name in enumerate(names.split()) if name != "-"}
