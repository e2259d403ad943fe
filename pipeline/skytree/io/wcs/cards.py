"""A header's celestial WCS, rewritten as the clean two-axis cards that wcslib reads rightly.

Given the whole header, wcslib skips a number in quotes and takes a missing scale for one degree.
"""

from __future__ import annotations

import re

import numpy as np

from skytree.io.fits.header import ABSENT, Cards, Header
from skytree.io.wcs.legacy import PLAIN_PROJECTIONS, iraf_cards

FRAMES = {
    ("RA", "DEC"): "equatorial",
    ("GLON", "GLAT"): "Galactic",
    ("ELON", "ELAT"): "ecliptic",
    ("SLON", "SLAT"): "supergalactic",
}
SYSTEMS = {"ICRS": "ICRS", "ICRF": "ICRS", "FK5": "FK5", "J2000": "FK5", "FK4": "FK4"}
SYSTEMS |= {"B1950": "FK4", "FK4-NO-E": "FK4-NO-E"}
J2000: Cards = {"RADESYS": "FK5", "EQUINOX": 2000.0}
FK5_SINCE = 1984.0
UNITS = {"deg": "deg", "arcm": "arcmin", "arcs": "arcsec", "mas": "mas", "rad": "rad"}
SIP = re.compile(r"(AP?|BP?)_(ORDER|\d+_\d+)")
MAX_SIP_ORDER = 20
LOOKUP = r"(CPDIS|DP|D2IMDIS|D2IM|CPERR|D2IMERR)[12]? *=|AXISCORR"
WCS_KEYWORD = re.compile(
    r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CPDIS|D2IMDIS|PROJP)\d|(CD|PC|PV)\d+(_\d+)?|(LON|LAT)POLE"
)


class NoWcs(ValueError):
    """Why a header gives no celestial coordinates."""


def celestial_cards(
    header: Header, axes: tuple[int, ...], primary: Header, resampled: bool
) -> tuple[Cards, str, list[str]]:
    """The WCS of two axes as clean cards, its kind of frame, and notes."""
    system = _system(header.over(primary))
    if system == J2000:  # in an observatory's primary header alone, this is a habit and means ICRS
        system = _system(header)
    types = [header.text(f"CTYPE{axis}").upper() for axis in axes[:2]]
    parts = [re.fullmatch(r"([A-Z]+)-+([A-Z]{3})(-SIP)?", text) for text in types]
    if not (parts[0] and parts[1]):
        raise NoWcs(f"its axes are {' and '.join(types)}" if all(types) else ABSENT)
    names, projection = (parts[0][1], parts[1][1]), parts[0][2]
    if not (frame := FRAMES.get(names) or FRAMES.get(names[::-1])):
        raise NoWcs(f"its axes are {' and '.join(types)}, which are not fixed on the sky")
    notes: list[str] = []
    cards = _reference_point(header, axes) | _matrix(header, axes, notes) | system
    distortion = _sip(header, bool(parts[0][3]), resampled, notes)
    parameters = _parameters(header, axes, latitude=1 if names[::-1] in FRAMES else 2)
    if projection in ("TAN", "TPV") and _is_polynomial(parameters):
        # SCAMP wrote TAN before TPV had a name. SIP beside it describes the same distortion.
        projection, parameters = ("TAN", {}) if distortion else ("TPV", parameters)
    if projection in PLAIN_PROJECTIONS:
        matrix = _as_array(
            cards, "CD" if any(key.startswith("CD1") for key in cards) else "PC", cards
        )
        projection, distortion = PLAIN_PROJECTIONS[projection], iraf_cards(header, matrix)
    for number, name in enumerate(names, 1):
        cards[f"CTYPE{number}"] = f"{name:-<5}{projection}{'-SIP' if distortion else ''}"
    return cards | parameters | distortion, frame, notes


def _reference_point(header: Header, axes: tuple[int, ...]) -> Cards:
    cards: Cards = {}
    for number, axis in enumerate(axes[:2], 1):
        cards[f"CRVAL{number}"] = header.number(f"CRVAL{axis}")
        cards[f"CRPIX{number}"] = header.number(f"CRPIX{axis}")
        given = header.text(f"CUNIT{axis}").lower() or "deg"
        if not (unit := next((UNITS[word] for word in UNITS if given.startswith(word)), None)):
            raise NoWcs(f"CUNIT{axis} is {given!r}, which is no angle")
        cards[f"CUNIT{number}"] = unit
    return cards | {key: header.number(key) for key in ("LONPOLE", "LATPOLE") if key in header}


def _matrix(header: Header, axes: tuple[int, ...], notes: list[str]) -> Cards:
    """The linear part, as CD, as PC with CDELT, or as CDELT with CROTA."""

    def elements(kind: str) -> Cards:
        return {
            f"{kind}{row}_{column}": header.number(keyword)
            for row, i in enumerate(axes[:2], 1)
            for column, j in enumerate(axes[:2], 1)
            for keyword in (f"{kind}{i:03}{j:03}", f"{kind}{i:02}_{j:02}", f"{kind}{i}_{j}")
            if keyword in header
        }

    def per_axis(kind: str) -> Cards:
        keywords = {f"{kind}{number}": f"{kind}{axis}" for number, axis in enumerate(axes[:2], 1)}
        return {new: header.number(old) for new, old in keywords.items() if old in header}

    cd, pc = elements("CD"), elements("PC")
    scales = per_axis("CDELT")
    if any(cd.values()) and (not pc or _prefers_cd(header, cd, pc, scales, notes)):
        return cd
    if len(scales) < 2 and np.isclose(abs(np.linalg.det(_as_array(pc, "PC", scales))), 1, 0.01):
        raise NoWcs("the header gives no pixel scale")
    if not pc and len(scales) < 2:
        raise NoWcs("the header gives the pixel scale of only one axis")
    return scales | (pc or per_axis("CROTA"))


def _prefers_cd(header: Header, cd: Cards, pc: Cards, scales: Cards, notes: list[str]) -> bool:
    """Choose between two matrices, one of which some program failed to remove."""
    by_cd, by_pc = _as_array(cd, "CD", {}), _as_array(pc, "PC", scales)
    if np.allclose(by_cd, by_pc, rtol=0, atol=1e-6 * np.abs(by_cd).max()):
        return True
    if np.isclose(abs(np.linalg.det(by_pc)), 1, 0.01):  # PC alone holds no scale
        return True
    solved = any("astrometry.net" in card.lower() for card in header.cards)
    choice = "CD is used, which astrometry.net writes" if solved else "PC is used, as wcslib does"
    notes.append(f"the header's PC and CD matrices disagree; {choice}")
    return solved


def _as_array(elements: Cards, kind: str, scales: Cards) -> np.ndarray:
    return np.array(
        [
            [
                float(elements.get(f"{kind}{i}_{j}", kind == "PC" and i == j))
                * float(scales.get(f"CDELT{i}", 1))
                for j in (1, 2)
            ]
            for i in (1, 2)
        ]
    )


def _parameters(header: Header, axes: tuple[int, ...], latitude: int) -> Cards:
    cards: Cards = {}
    for keyword in header:
        if old := re.fullmatch(r"PROJP(\d)", keyword):
            cards.setdefault(f"PV{latitude}_{old[1]}", header.number(keyword))
        elif (match := re.fullmatch(r"PV(\d)_(\d\d?)", keyword)) and int(match[1]) in axes[:2]:
            cards[f"PV{axes.index(int(match[1])) + 1}_{int(match[2])}"] = header.number(keyword)
    return cards


def _is_polynomial(parameters: Cards) -> bool:
    """Whether both axes have a linear term, which no parameter of a plain TAN is."""
    return bool(parameters.get("PV1_1") and parameters.get("PV2_1"))


def _sip(header: Header, declared: bool, resampled: bool, notes: list[str]) -> Cards:
    if "A_ORDER" not in header or "B_ORDER" not in header:
        return {}
    if not declared and resampled:
        notes.append("SIP coefficients are ignored: the image is resampled and CTYPE lacks -SIP")
        return {}
    if not declared:
        notes.append("SIP coefficients are applied, as astropy does, though CTYPE lacks -SIP")
    cards: Cards = {}
    for keyword in filter(SIP.fullmatch, header):
        cards[keyword] = (header.integer if keyword.endswith("ORDER") else header.number)(keyword)
        if keyword.endswith("ORDER") and not 0 <= int(cards[keyword]) <= MAX_SIP_ORDER:
            raise NoWcs(f"{keyword} is not from 0 to {MAX_SIP_ORDER}")
    # astropy drops a first-order polynomial, but reads it as a second-order one.
    return cards | {key: max(int(cards[key]), 2) for key in ("A_ORDER", "B_ORDER")}


def _system(header: Header) -> Cards:
    """RADESYS and EQUINOX, each standing in for the other as the second WCS paper says."""
    given = (header.text("RADESYS") or header.text("RADECSYS")).upper()
    if given and given not in SYSTEMS:
        raise NoWcs(f"RADESYS is {given!r}, which is not a fixed frame that skytree knows")
    year = re.fullmatch(r"[JB]?([12]\d{3}(\.\d*)?)", header.text("EQUINOX").upper())
    equinox = float(year[1]) if year else header.optional_number("EQUINOX")
    if equinox is None and not given:
        equinox = header.optional_number("EPOCH")
    if equinox is not None and not 1000 <= equinox <= 3000:
        equinox = None
    system = SYSTEMS.get(given) or (
        "ICRS" if not equinox else "FK4" if equinox < FK5_SINCE else "FK5"
    )
    if system == "ICRS":
        return {"RADESYS": system}
    return {"RADESYS": system, "EQUINOX": equinox or (2000.0 if system == "FK5" else 1950.0)}
