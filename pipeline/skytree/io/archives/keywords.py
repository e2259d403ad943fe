"""The zero point, gain, saturation level and date that a header gives, in the image's units.

Each function returns the value, or None, and where it came from or why there is none.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto

from skytree.io.fits.header import Header

Found = tuple[float | None, str]

AB_OF_ONE_JANSKY = 8.9
AB_MINUS_ST_AT_ONE_ANGSTROM = 18.6921
ARCSEC_PER_RADIAN = math.degrees(3600)
MJD_ZERO = datetime(1858, 11, 17)
JD_OF_MJD_ZERO = 2400000.5
SECONDS_PER_DAY = 86400
JANSKY_PREFIXES = {"": 1.0, "M": 1e6, "m": 1e-3, "u": 1e-6, "n": 1e-9}
JANSKY_WORDS = {"mega": "M", "milli": "m", "micro": "u", "nano": "n"}
SOLID_ANGLES = {"sr": ARCSEC_PER_RADIAN**2, "arcsec2": 1.0}
ZEROPOINT_KEYS = (
    *("MAGZERO", "ABMAGZP", "ZPAB", "MAGZP", "MAG_ZP", "PHOTZP", "PHOT_ZP", "ZEROPT", "ZEROPNT"),
    *("ZEROPOINT", "ZP", "ZPT", "ZPMAG", "MAG_ZERO", "MAGZEROP", "SEXMGZPT"),
)
PER_SECOND_ZEROPOINT_KEYS = ("MAGZPT", "FPA.ZP")
# Pipelines write 0, 99 or −9999 for a failed calibration.
ZEROPOINT_RANGE = (1.0, 60.0)
VEGA_TELESCOPES = ("WISE", "2MASS", "VISTA", "UKIRT")
# Capture programs write these, and their GAIN is a camera's setting, not electrons per count.
CAMERA_KEYS = ("SWCREATE", "XPIXSZ", "BAYERPAT")
START_KEYS = ("MJD-OBS", "MJD-BEG", "EXPSTART", "MJD_OBS", "MJDOBS", "OBSMJD", "MJD-STR", "MJD")
MIDDLE_KEYS = ("MJD-AVG", "MJD-MID", "MJD_MEAN")


class Counts(Enum):
    """What an image's unit counts."""

    ADU = auto()
    ELECTRONS = auto()
    CALIBRATED = auto()


def counted(header: Header) -> tuple[Counts, bool]:
    """What BUNIT counts, and whether per second. No unit at all is taken for ADU."""
    unit = re.sub(r"[\s_*^()]|(/|per)\s*pix(el)?", "", header.text("BUNIT").lower())
    unit, rate = re.subn(r"(/|per)s(ec(ond)?)?$|\.?s-1$|(?<=^c)ps$", "", unit)
    if re.fullmatch(r"e-?|el|electrons?|photons?|ph", unit):
        return Counts.ELECTRONS, bool(rate)
    if re.fullmatch(r"|adus?|dn|c|cts?|counts?|data(numbers?|value)|unitless|unknown", unit):
        return Counts.ADU, bool(rate)
    return Counts.CALIBRATED, False


def zeropoint(header: Header, pixel_scale: float | None) -> Found:
    """The AB magnitude of one image unit. `pixel_scale` is in arcseconds."""
    if found := _from_unit(header, pixel_scale):
        return found
    vega = any(name in header.text("TELESCOP").upper() for name in VEGA_TELESCOPES)
    system = " (Vega, by this survey's custom; set `zeropoint` for AB)" if vega else ""
    if first := _first(header, ZEROPOINT_KEYS, *ZEROPOINT_RANGE):
        return first[0], first[1] + system
    if first := _first(header, ["FLUXMAG0"]):
        return 2.5 * math.log10(first[0]), first[1]
    flam, pivot = _first(header, ["PHOTFLAM"]), _first(header, ["PHOTPLAM"])
    if flam and pivot:
        st_zeropoint = -2.5 * math.log10(flam[0]) - 21.1
        ab = st_zeropoint - 5 * math.log10(pivot[0]) + AB_MINUS_ST_AT_ONE_ANGSTROM
        return _for_the_exposure(header, ab, "PHOTFLAM, PHOTPLAM")
    if first := _first(header, PER_SECOND_ZEROPOINT_KEYS, *ZEROPOINT_RANGE):
        value, origin = _for_the_exposure(header, *first)
        return value, origin + system
    return None, _absent(header, ZEROPOINT_KEYS)


def gain(header: Header) -> Found:
    """Electrons per image unit."""
    counts, rate = counted(header)
    if counts is Counts.CALIBRATED:
        return None, f"a detector's gain does not apply to {header.text('BUNIT')}"
    value, origin = (1.0, "BUNIT") if counts is Counts.ELECTRONS else _detector_gain(header)
    if value is None or not rate:
        return value, origin
    seconds = _first(header, ("EFFEXPTM", "EXPTIME", "XPOSURE", "EXPOSURE"))
    if not seconds or seconds[0] == 1:  # mosaics are normalised to one second
        return None, f"the unit is {header.text('BUNIT')}, and the exposure time is unknown"
    return value * seconds[0], f"{origin} times {seconds[1]}"


def saturation(header: Header, ceiling: float | None) -> Found:
    """The saturation level in image units. `ceiling` is the most that a pixel can store."""
    counts, rate = counted(header)
    if counts is Counts.CALIBRATED or rate:
        return None, f"a detector's level does not apply to {header.text('BUNIT')}"
    keys = ("SATURATE", "SATLEVEL", "SATURATION", "SATLEV", "SATURATA")
    if (first := _first(header, keys)) and first[0] <= (ceiling or math.inf):
        return first
    return (
        (ceiling, "the highest value that BITPIX holds")
        if ceiling
        else (None, _absent(header, keys))
    )


def mjd(header: Header) -> Found:
    """The modified Julian date of the exposure's start, in the header's own time scale."""
    if first := _first(header, START_KEYS, 1, 1e5):
        return first
    if first := _first(header, ["TAI"], SECONDS_PER_DAY, 1e5 * SECONDS_PER_DAY):
        return first[0] / SECONDS_PER_DAY, first[1]
    for keyword in ("DATE-OBS", "DATE-BEG", "DATE_OBS"):
        if found := _from_date(header, keyword):
            return found
    if first := _first(header, ("JD", "JD-OBS"), JD_OF_MJD_ZERO, JD_OF_MJD_ZERO + 1e5):
        return first[0] - JD_OF_MJD_ZERO, first[1]
    return _first(header, MIDDLE_KEYS, 1, 1e5) or (None, _absent(header, (*START_KEYS, "DATE-OBS")))


def _first(
    header: Header, keywords: Iterable[str], low: float = 1e-40, high: float = 1e40
) -> tuple[float, str] | None:
    values = ((header.optional_number(keyword), keyword) for keyword in keywords)
    return next(((v, keyword) for v, keyword in values if v is not None and low <= v <= high), None)


def _absent(header: Header, keywords: Iterable[str]) -> str:
    unusable = (f"{key} = {header.text(key)!r} is not usable" for key in keywords if key in header)
    return next(unusable, "not in the header")


def _from_unit(header: Header, pixel_scale: float | None) -> Found | None:
    unit = re.sub(r"[\s_*^()]", "", header.text("BUNIT"))
    if match := re.fullmatch(r"(nano|n)?(magg(y|ie)|mgy)s?(/pix(el)?)?", unit, re.IGNORECASE):
        return (22.5 if match[1] else 0.0), "BUNIT"
    pattern = r"(mega|milli|micro|nano|[mun]?)(?:jy|jansky)(?:/(\w+)|\.?(\w+)-1)?"
    if not (match := re.fullmatch(pattern, unit, re.IGNORECASE)):
        return None
    per = (match[2] or match[3] or "pix").lower()
    prefix = JANSKY_WORDS.get(match[1].lower(), match[1].lower())
    if match[1] in ("M", "m"):  # case alone tells them apart, and some headers have only one
        prefix = "M" if per == "sr" else "m" if per == "beam" else match[1]
    magnitude = AB_OF_ONE_JANSKY - 2.5 * math.log10(JANSKY_PREFIXES[prefix])
    if per in ("pix", "pixel"):
        return magnitude, "BUNIT"
    area = SOLID_ANGLES.get(per)
    major, minor = _first(header, ["BMAJ"]), _first(header, ["BMIN"])
    if per == "beam" and major and minor:
        area = math.pi / (4 * math.log(2)) * major[0] * minor[0] * 3600**2
    nominal = _first(header, ["PIXAR_A2"])
    pixel_area = nominal[0] if nominal else pixel_scale and pixel_scale**2
    if not area or not pixel_area:
        return None, f"{unit} needs the area of a {'pixel' if area else per}"
    return magnitude - 2.5 * math.log10(pixel_area / area), "BUNIT and the pixel's area"


def _for_the_exposure(header: Header, per_second: float, origin: str) -> Found:
    counts, rate = counted(header)
    if rate:
        return per_second, origin
    if counts is Counts.CALIBRATED:
        return None, f"{origin} does not apply to {header.text('BUNIT')}"
    if seconds := _first(header, ("EXPTIME", "EXPOSURE", "EXP_TIME")):
        return per_second + 2.5 * math.log10(seconds[0]), f"{origin} and {seconds[1]}"
    if "BUNIT" not in header:
        return per_second, origin
    return None, f"{origin} is per second, and the exposure time is unknown"


def _detector_gain(header: Header) -> Found:
    camera = any(keyword in header for keyword in CAMERA_KEYS)
    keys = ["EGAIN"] if camera else ["EGAIN", "GAIN", "ATODGAIN", "CCDGAIN", "CELL.GAIN"]
    if first := _first(header, keys):
        return first
    amplifiers = _first(header, ["GAINA"]), _first(header, ["GAINB"])
    if amplifiers[0] and amplifiers[1]:
        return (amplifiers[0][0] + amplifiers[1][0]) / 2, "the mean of GAINA and GAINB"
    if camera and "GAIN" in header:
        return None, "GAIN is the camera's setting, and there is no EGAIN"
    return None, _absent(header, keys)


def _from_date(header: Header, keyword: str) -> Found | None:
    text, origin = header.text(keyword), keyword
    if old := re.fullmatch(r"(\d\d)/(\d\d)/(\d\d)", text):  # the standard's form until 1999
        text = f"19{old[3]}-{old[2]}-{old[1]}"
    if not (date := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:[T ](.*?)Z?)?", text)):
        return None
    clock = date[2]
    if not clock and (time := next((k for k in ("TIME-OBS", "UT", "UTC") if k in header), None)):
        clock, origin = header.text(time), f"{keyword} and {time}"
    try:
        moment = datetime.fromisoformat(date[1])
    except ValueError:
        return None
    if parts := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d?(?:\.\d*)?))?", clock or ""):
        seconds = 3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)
    else:
        seconds, origin = 0, f"{keyword}, which has no time of day"
    return (moment - MJD_ZERO) / timedelta(days=1) + seconds / SECONDS_PER_DAY, origin
