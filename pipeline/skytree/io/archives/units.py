"""What BUNIT says of the pixels, in the spellings that observatories use."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import Enum, auto

from skytree.io.fits.header import Header

AB_OF_ONE_JANSKY = 8.9
JANSKY_PREFIXES = {"": 1.0, "M": 1e6, "m": 1e-3, "u": 1e-6, "n": 1e-9}
JANSKY_WORDS = {"mega": "M", "milli": "m", "micro": "u", "nano": "n"}
FACTOR = re.compile(
    r"10(?:\*\*|\^)\(?(?P<power>[+-]?\d\d?)\)?|(?P<number>\d+\.?\d*(e[+-]?\d\d?)?)", re.IGNORECASE
)


class Counts(Enum):
    """What an image's unit counts."""

    ADU = auto()
    ELECTRONS = auto()
    CALIBRATED = auto()


@dataclass(frozen=True)
class FluxUnit:
    """A flux of this magnitude, `per` pix, sr, beam or the like. Only janskys are always AB."""

    magnitude: float
    per: str = "pix"
    janskys: bool = True


def counted(header: Header) -> tuple[Counts, bool]:
    """What BUNIT counts, and whether per second. No unit at all is taken for ADU."""
    unit = re.sub(r"[\s_*^()]|(/|per)\s*pix(el)?", "", header.text("BUNIT").lower())
    unit, rate = re.subn(r"(/|per)s(ec(ond)?)?$|\.?s-1$|(?<=^c)ps$", "", unit)
    if re.fullmatch(r"e-?|el|(photo)?electrons?|photons?|ph", unit):
        return Counts.ELECTRONS, bool(rate)
    if re.fullmatch(r"|adus?|dn|c|cts?|counts?|data(numbers?|value)|unitless|unknown", unit):
        return Counts.ADU, bool(rate)
    return Counts.CALIBRATED, False


def flux_unit(header: Header) -> FluxUnit | None:
    """BUNIT, if it is some number of maggies or janskys."""
    text, factor = header.text("BUNIT"), 1.0
    if match := FACTOR.match(text):
        factor = float(match["number"] or f"1e{match['power']}")
        text = text[match.end() :]
    if not 0 < factor < math.inf:
        return None
    unit, offset = re.sub(r"[\s_*^()]", "", text).lstrip("."), -2.5 * math.log10(factor)
    pattern = r"(?:vega|ab)?(nano|n)?(magg(y|ie)|mgy)s?(/pix(el)?)?"
    if match := re.fullmatch(pattern, unit, re.IGNORECASE):
        return FluxUnit(offset + (22.5 if match[1] else 0.0), janskys=False)
    pattern = r"(mega|milli|micro|nano|[mun]?)(?:jy|janskys?)(?:/(\w+)|\.?(\w+)-1)?"
    if not (match := re.fullmatch(pattern, unit, re.IGNORECASE)):
        return None
    per = (match[2] or match[3] or "pix").lower().replace("pixel", "pix")
    prefix = JANSKY_WORDS.get(match[1].lower(), match[1].lower())
    if match[1] in ("M", "m"):  # case alone tells them apart, and some headers have only one
        prefix = "M" if per == "sr" else "m" if per == "beam" else match[1]
    return FluxUnit(offset + AB_OF_ONE_JANSKY - 2.5 * math.log10(JANSKY_PREFIXES[prefix]), per)
