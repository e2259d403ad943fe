"""A cube's third axis."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from skytree.io.fits.header import Cards, Header, UnreadableCard
from skytree.io.wcs.celestial import WCSLIB, card_text

if TYPE_CHECKING:
    from astropy.io import fits

# The WCS papers' units for an axis with no CUNIT.
DEFAULT_UNITS = {"FREQ": "Hz", "WAVE": "m", "AWAV": "m", "ENER": "J", "WAVN": "m-1"}
DEFAULT_UNITS |= dict.fromkeys(("VELO", "VRAD", "VOPT", "FELO"), "m/s")
UNIT_SPELLINGS = {"hz": "Hz", "mhz": "MHz", "ghz": "GHz", "m/s": "m/s", "km/s": "km/s"}
NON_LINEAR = re.compile(r"FELO.*|[A-Z]{4}-(LOG|TAB|GR[IA]|[FWVA]2[FWVA])")
LONGEST_VALUE = 40


@dataclass(frozen=True)
class SpectralAxis:
    """Channels and their world coordinate.

    kind: the header's CTYPE, such as "VRAD"; empty where there is none.
    unit: the header's own, which `to_world` returns; empty for bare channel numbers.
    """

    channels: int
    kind: str
    unit: str
    cards: Cards = field(repr=False, hash=False)

    def to_world(self, channel: ArrayLike) -> np.ndarray:
        """The world coordinate of channels, whole or not, that count from 0."""
        channel = np.asarray(channel, float)
        if not NON_LINEAR.fullmatch(self.kind):
            value, pixel, step = (float(self.cards[f"{k}3"]) for k in ("CRVAL", "CRPIX", "CDELT"))
            return value + step * (channel + 1 - pixel)
        from astropy.wcs import WCS

        with WCSLIB, warnings.catch_warnings(action="ignore"):
            wcs = WCS(self.header()).sub([3])
            world = wcs.wcs_pix2world(channel.ravel(), 0)[0].reshape(channel.shape)
            return world * wcs.wcs.cunit[0].to(self.unit or wcs.wcs.cunit[0])

    def header(self) -> fits.Header:
        """The cards of axis 3, to add to `SkyWcs.header()`."""
        from astropy.io import fits

        return fits.Header.fromstring(card_text(self.cards))


def read_spectral_axis(header: Header, axis: int, channels: int, uses_cd: bool) -> SpectralAxis:
    """The axis with this number. Raises ValueError if its cards cannot be trusted.

    uses_cd: the celestial cards hold a CD matrix, beside which a lone CDELT would be ignored.
    """

    def text(keyword: str) -> str:
        return header.text(keyword).replace("'", "")[:LONGEST_VALUE]

    kind = text(f"CTYPE{axis}").upper()
    unit = text(f"CUNIT{axis}") or DEFAULT_UNITS.get(kind[:4], "")
    step = header.number(f"CD{axis}_{axis}", 0.0)
    step = step or header.number(f"CDELT{axis}", 0.0) * header.number(f"PC{axis}_{axis}", 1.0)
    value, pixel = header.number(f"CRVAL{axis}", 0.0), header.number(f"CRPIX{axis}", 0.0)
    if not step:
        kind, unit, value, pixel, step = "", "", 0.0, 1.0, 1.0
    unit = UNIT_SPELLINGS.get(unit.lower(), unit)
    cards: Cards = {
        "CTYPE3": kind,
        "CUNIT3": unit,
        "CRVAL3": value,
        "CRPIX3": pixel,
        "CDELT3": step,
    }
    cards |= {"CD3_3": step} if uses_cd else {}
    cards |= {"SPECSYS": text("SPECSYS")} if "SPECSYS" in header else {}
    for old, new in (("RESTFREQ", "RESTFRQ"), ("RESTFRQ", "RESTFRQ"), ("RESTWAV", "RESTWAV")):
        if rest := header.optional_number(old):
            cards[new] = rest
    spectral = SpectralAxis(channels, kind, unit, cards)
    try:
        spectral.to_world([0, channels - 1])
    except Exception:  # astropy raises anything from KeyError to MemoryError on bad cards
        raise UnreadableCard(f"its spectral axis, {kind} in {unit!r}, cannot be read") from None
    return spectral
