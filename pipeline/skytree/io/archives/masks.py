"""Which values of a mask mean a bad pixel, and which a saturated one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from skytree.config.text import nearest
from skytree.io.fits.header import Header

ALL_BITS = 2**64 - 1
Bits = tuple[int | str, ...]


@dataclass(frozen=True)
class MaskRule:
    """Two sets of bits. Saturation wins, so that a star keeps its core.

    codes: the mask holds small codes rather than bits, and bit n here stands for code n.
    assumed: neither the config nor an observatory's convention gave the bits.
    """

    bad: int
    saturated: int = 0
    codes: bool = False
    assumed: bool = False

    def apply(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bad and the saturated pixels of an unsigned mask."""
        if self.codes:
            mask = np.uint64(1) << np.minimum(mask, 63).astype(np.uint64)
        width = int(np.iinfo(mask.dtype).max)
        saturated = mask & (self.saturated & width) != 0
        return (mask & (self.bad & width) != 0) & ~saturated, saturated

    def __str__(self) -> str:
        saturated = f"; saturated: {self._listed(self.saturated)}" if self.saturated else ""
        return f"bad: {self._listed(self.bad & ~self.saturated)}{saturated}"

    def _listed(self, bits: int) -> str:
        if bits >> 62 == 3:
            return "any other value but 0" if self.saturated else "any value but 0"
        values = [n if self.codes else 1 << n for n in range(64) if bits >> n & 1]
        return ", ".join(map(str, values)) or "nothing"


def _bits(*numbers: int) -> int:
    return sum(1 << number for number in numbers)


# Left usable: warm pixels (64), pixels flagged in a flat (512) and sinks (1024).
HUBBLE = MaskRule(bad=_bits(0, 1, 2, 3, 4, 5, 7, 12, 13, 14), saturated=_bits(8, 11))
# A ramp that saturated late still gives a good rate, so only DO_NOT_USE counts.
JWST = MaskRule(bad=_bits(0))
DECAM_CODES = MaskRule(bad=ALL_BITS - 1, saturated=_bits(3, 4), codes=True)
DECAM_BITS = MaskRule(bad=ALL_BITS, saturated=_bits(1, 6))
DECAM_CODES_SINCE = (3, 5)
# Left usable: near a star (32) or the edge, suspect, mended, and tape bumps (2048 and up).
DES = MaskRule(bad=_bits(0, 2, 3, 4, 7, 8, 9, 10), saturated=_bits(1, 6))
LEGACY_BANDS = {"g": (5, 2), "r": (6, 3), "z": (7, 4), "i": (15, 14)}  # ALLMASK and SATUR
RUBIN_BAD = ("BAD", "NO_DATA", "UNMASKEDNAN")  # cosmic rays are already interpolated over
RUBIN_SATURATED = ("SAT", "SATURATED")


def mask_rule(
    mask: Header, image: Header, bad: Bits | None, saturated: Bits | None
) -> tuple[MaskRule, str]:
    """The config's bits, else the observatory's, and whose they are. Raises ValueError."""
    names = _bit_names(mask)
    rule, origin = _convention(mask.over(image), image, names)
    if bad is None and saturated is None:
        return rule, origin
    bad_bits = rule.bad if bad is None else _chosen(bad, names, rule.codes)
    if saturated is None:  # the user may well count saturation as bad
        return MaskRule(bad_bits, rule.saturated & ~bad_bits, rule.codes), "config"
    return MaskRule(bad_bits, _chosen(saturated, names, rule.codes), rule.codes), "config"


def _bit_names(header: Header) -> dict[str, int]:
    """The names that Rubin's and the Legacy Surveys' masks give their bits."""
    names = {}
    for keyword in header:
        number = header.optional_number(keyword) if keyword.startswith("MP_") else None
        if number is not None and 0 <= number < 64:
            names[keyword.removeprefix("MP_")] = int(number)
        elif match := re.fullmatch(r"MBIT_([0-5]?\d)", keyword):
            names[header.text(keyword).upper()] = int(match[1])
    return names


def _convention(header: Header, image: Header, names: dict[str, int]) -> tuple[MaskRule, str]:
    telescope, extension = header.text("TELESCOP").upper(), header.text("EXTNAME").upper()
    if "NPRIMARY" in names or "MASKBITS" in (extension, header.text("IMTYPE").upper()):
        band = LEGACY_BANDS.get(image.text("FILTER")[:1].lower())
        rule = MaskRule(1 << band[0], 1 << band[1]) if band else MaskRule(0)
        return rule, "the Legacy Surveys' bits for this band"
    if names:
        bad, saturated = (
            _bits(*{names[name] for name in chosen if name in names})
            for chosen in (RUBIN_BAD, RUBIN_SATURATED)
        )
        return MaskRule(bad, saturated), "Rubin's mask planes"
    if telescope == "HST":
        return HUBBLE, "Hubble's DQ bits"
    if telescope in ("JWST", "ROMAN"):
        return JWST, "JWST's DO_NOT_USE bit"
    if extension == "MSK" and "DES_EXT" in header:
        return DES, "the Dark Energy Survey's bits"
    if header.text("PROCTYPE").upper() in ("INSTCAL", "RESAMPLED", "STACKED"):
        version = re.match(r"V(\d+)\.(\d+)", header.text("PLVER"))
        old = version and (int(version[1]), int(version[2])) < DECAM_CODES_SINCE
        if old and header.text("INSTRUME").upper() == "DECAM":
            return DECAM_BITS, "the DECam community pipeline's early bits"
        return DECAM_CODES, "the DECam community pipeline's codes"
    return MaskRule(ALL_BITS, assumed=True), "no known convention; choose with `mask_bits`"


def _chosen(chosen: Bits, names: dict[str, int], codes: bool) -> int:
    def bits(choice: int | str) -> int:
        if isinstance(choice, int):
            return (1 << min(choice, 63)) & ~1 if codes else choice
        if choice in ("ALL", "NONE"):
            return ALL_BITS - codes if choice == "ALL" else 0
        if choice not in names:
            close = nearest(choice, [name.lower() for name in names])
            cure = f"did you mean {close.upper()}?" if close else "give `mask_bits` as numbers"
            raise ValueError(f"the mask names no bit {choice}; {cure}")
        return 1 << names[choice]

    return reduce(or_, map(bits, chosen), 0)
