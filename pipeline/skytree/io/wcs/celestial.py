"""Between a tile's pixels and ICRS, whatever frame and distortion its header has."""

from __future__ import annotations

import io
import math
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skytree.io.fits.header import CARD_LENGTH, Cards, Header, UnreadableCard
from skytree.io.fits.structure import BLOCK, FitsFile, reading
from skytree.io.wcs.cards import LOOKUP, NoWcs, celestial_cards
from skytree.io.wcs.legacy import plate_cards

if TYPE_CHECKING:
    from astropy.io import fits

Pair = tuple[np.ndarray, np.ndarray]

LOOKUP_HDUS = ("WCSDVARR", "D2IMARR")
MAX_LOOKUP_BYTES = 8 << 20
SMALLEST_PIXEL = 1e-7  # arcseconds; a singular matrix leaves only rounding
PLATE_TOLERANCE = 10.0  # arcseconds, between a plate solution and its linear stand-in
NEWTON_STEPS = 12
INVERSE_TOLERANCE = 1e-5  # pixels
# Neither wcslib's parser nor one of its WCS objects is safe to share between threads.
WCSLIB = threading.RLock()


@dataclass(frozen=True)
class SkyWcs:
    """A celestial WCS. Pixels count from 0, and `ra` and `dec` are ICRS degrees.

    frame: the header's own, such as "Galactic" or "FK5 2000".
    pixel_scale: arcseconds, the root of a pixel's area at the tile's centre.
    """

    cards: str = field(repr=False)
    frame: str
    description: str
    pixel_scale: float = math.nan
    lookup_cards: str = field(default="", repr=False)
    lookup_tables: bytes = field(default=b"", repr=False)

    def to_icrs(self, x: ArrayLike, y: ArrayLike) -> Pair:
        """`ra` and `dec` of pixels; NaN for one that is off the sky."""
        longitude, latitude = self.to_native(*_pair(x, y))
        return _convert(longitude, latitude, self.frame, "ICRS")

    def to_pixels(self, ra: ArrayLike, dec: ArrayLike) -> Pair:
        """`x` and `y` of sky positions; NaN for one that the projection does not reach."""
        target = _convert(*_pair(ra, dec), "ICRS", self.frame)
        with WCSLIB:
            guide = _undistorted(self.cards)
            order = slice(None, None, 1 if guide.wcs.lng == 0 else -1)
            x, y = _apply(guide.wcs_world2pix, *target[order])
        # Newton's method on the forward mapping, which is all that most distortions define.
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_STEPS):
                east, north = _offsets(self.to_native(x, y), target)
                (a, b), (c, d) = _derivatives(self.to_native, x, y)
                dx, dy = np.array([d * east - b * north, a * north - c * east]) / (a * d - b * c)
                x, y = x + dx, y + dy
                if not np.any(unsettled := np.hypot(dx, dy) > INVERSE_TOLERANCE):
                    break
        return np.where(unsettled, np.nan, x), np.where(unsettled, np.nan, y)

    def jacobian(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """d(east, north) / d(x, y) in ICRS arcseconds per pixel, shaped (..., 2, 2)."""
        steps = _derivatives(self.to_icrs, *_pair(x, y))
        return np.moveaxis(steps, (0, 1), (-2, -1)) * math.degrees(3600)

    def header(self) -> fits.Header:
        """Cards for an image on the same pixels. Lookup tables, which need HDUs, are left out."""
        from astropy.io import fits

        return fits.Header.fromstring(self.cards)

    def to_native(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """Longitude and latitude in the header's own frame."""
        with WCSLIB:
            wcs = wcslib(self.cards + self.lookup_cards, self.lookup_tables)
            world = _apply(wcs.all_pix2world, x, y)
            return world[wcs.wcs.lng], world[wcs.wcs.lat]


def read_wcs(
    file: FitsFile, header: Header, axes: tuple[int, ...], shape: tuple[int, int], resampled: bool
) -> tuple[SkyWcs, list[str]]:
    """An image's WCS and notes on it. Raises `NoWcs` with the reason."""
    if "AMDX1" in header and "CTYPE1" not in header:
        return _plate(header, shape), []
    try:
        cards, kind, notes = celestial_cards(header, axes, file.hdus[0].header, resampled)
    except UnreadableCard as error:
        raise NoWcs(str(error)) from None
    year = f"{cards.get('EQUINOX', 2000):g}"
    system = "ICRS" if cards["RADESYS"] == "ICRS" else f"{cards['RADESYS']} {year}"
    frame = {"equatorial": system, "ecliptic": f"ecliptic {year}"}.get(kind, kind)
    wcs = SkyWcs(card_text(cards), frame, f"{str(cards['CTYPE1'])[5:]}, {frame}")
    lookup_cards = "".join(header.raw(LOOKUP))
    if any(word in lookup_cards for word in ("CPDIS", "D2IMDIS", "AXISCORR")):
        if tables := _lookup_tables(file):
            description = f"{wcs.description}, with lookup tables"
            wcs = SkyWcs(wcs.cards, frame, description, math.nan, lookup_cards, tables)
        else:
            notes.append("the WCS names distortion tables that the file lacks; they are left out")
    wcs = _with_scale(wcs, shape)
    # The plate is the exact solution, unless the image was cut or resampled since.
    if "AMDX1" in header and "A_ORDER" not in cards:
        with suppress(NoWcs):
            if _agree(plate := _plate(header, shape), wcs):
                return plate, notes
    return wcs, notes


def _plate(header: Header, shape: tuple[int, int]) -> SkyWcs:
    try:
        cards = plate_cards(header)
    except UnreadableCard as error:
        raise NoWcs(str(error)) from None
    return _with_scale(SkyWcs(card_text(cards), "ICRS", "DSS plate solution, ICRS"), shape)


def card_text(cards: Cards) -> str:
    """Cards of ours as header text, with every digit of the numbers."""
    values = (f"'{v:8}'" if isinstance(v, str) else f"{v!r:>20}".upper() for v in cards.values())
    return "".join(f"{k:8}= {v}".ljust(CARD_LENGTH) for k, v in zip(cards, values, strict=True))


def _with_scale(wcs: SkyWcs, shape: tuple[int, int]) -> SkyWcs:
    """Try the WCS out at the centre, or near it where an all-sky map has a hole."""
    fractions = np.array([0.5, 0.3, 0.7, 0.1, 0.9])
    y, x = (grid.ravel() for grid in np.meshgrid(*np.outer(np.array(shape) - 1, fractions)))
    try:
        with np.errstate(all="ignore"):
            (a, b), (c, d) = _derivatives(wcs.to_native, x, y)
            scales = math.degrees(3600) * np.sqrt(abs(a * d - b * c))
    except Exception as error:  # astropy raises anything from KeyError to MemoryError on bad cards
        lines = [line for line in str(error).splitlines() if line and not line.startswith("ERROR")]
        raise NoWcs(f"wcslib refuses it: {''.join(lines[:1])[:120]}") from None
    if not (usable := scales[scales > SMALLEST_PIXEL]).size:
        raise NoWcs("it puts the image nowhere on the sky")
    return replace(wcs, pixel_scale=float(usable[0]))


def _agree(first: SkyWcs, second: SkyWcs) -> bool:
    x, y = _pair([0, 100], [0, 100])
    here, there = first.to_icrs(x, y), second.to_icrs(x, y)
    return bool(np.all(math.degrees(3600) * np.hypot(*_offsets(here, there)) < PLATE_TOLERANCE))


def _derivatives(mapping: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """d(east, north) / d(x, y) in radians per pixel, shaped (2, 2, ...)."""
    xs, ys = np.array([x, x + 0.5, x - 0.5, x, x]), np.array([y, y, y, y + 0.5, y - 0.5])
    longitude, latitude = mapping(xs, ys)
    offsets = np.array(_offsets((longitude[0], latitude[0]), (longitude[1:], latitude[1:])))
    return offsets[:, ::2] - offsets[:, 1::2]


def _lookup_tables(file: FitsFile) -> bytes:
    """Hubble's distortion tables, as a small FITS file of their own."""
    hdus = [hdu for hdu in file.hdus if hdu.name in LOOKUP_HDUS]
    if not hdus or sum(hdu.data_end - hdu.start for hdu in hdus) > MAX_LOOKUP_BYTES:
        return b""
    primary = f"{'SIMPLE  =':29}T".ljust(CARD_LENGTH) + card_text({"BITPIX": 8, "NAXIS": 0})
    pieces = [f"{primary}END".ljust(BLOCK).encode()]
    with reading(file.path, file.stored.packing) as stream:
        for hdu in hdus:
            stream.seek(hdu.start)
            pieces.append(stream.read(hdu.data_end - hdu.start) + bytes(-hdu.data_end % BLOCK))
    return b"".join(pieces)


@lru_cache(maxsize=256)
def wcslib(cards: str, lookup_tables: bytes = b"") -> Any:
    from astropy.io import fits
    from astropy.wcs import WCS

    with warnings.catch_warnings(action="ignore"):
        tables = fits.open(io.BytesIO(lookup_tables)) if lookup_tables else None
        wcs = WCS(fits.Header.fromstring(cards), tables)
        wcs.wcs.set()
    return wcs


@lru_cache(maxsize=256)
def _undistorted(cards: str) -> Any:
    """The projection alone: wcslib's own inverse of a polynomial fails whole on one far point."""
    from astropy.wcs import WCS

    if "-TPV" not in cards:
        return wcslib(cards)
    full, plain = wcslib(cards).wcs, WCS(naxis=2)
    plain.wcs.ctype = [f"{name[:5]}TAN" for name in full.ctype]
    plain.wcs.crval, plain.wcs.crpix = full.crval, full.crpix
    plain.wcs.pc = full.get_cdelt()[:, None] * full.get_pc()
    plain.wcs.set()
    return plain


def _pair(first: ArrayLike, second: ArrayLike) -> Pair:
    a, b = np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float))
    return a, b


def _apply(mapping: Any, first: np.ndarray, second: np.ndarray) -> Pair:
    """One of wcslib's mappings, on the points that are finite."""
    result = np.full((2, *np.shape(first)), np.nan)
    if (finite := np.isfinite(first) & np.isfinite(second)).any():
        result[:, finite] = mapping(np.asarray(first)[finite], np.asarray(second)[finite], 0)
    return result[0], result[1]


def _offsets(origin: Pair, point: Pair) -> Pair:
    """How far east and north a nearby point is, in radians; sound at the poles and at ra = 0."""
    turn, start, end = np.radians(point[0] - origin[0]), np.radians(origin[1]), np.radians(point[1])
    north = np.sin(end - start) + 2 * np.cos(end) * np.sin(start) * np.sin(turn / 2) ** 2
    return np.cos(end) * np.sin(turn), north


def _convert(longitude: np.ndarray, latitude: np.ndarray, source: str, target: str) -> Pair:
    def transform(lon: np.ndarray, lat: np.ndarray, _origin: int) -> Pair:
        from astropy.coordinates import SkyCoord

        given = SkyCoord(lon, lat, unit="deg", frame=_frame(source))
        result = given.transform_to(_frame(target), merge_attributes=False).spherical
        return result.lon.deg, result.lat.deg

    if source == target:
        return longitude % 360, latitude
    return _apply(transform, longitude, latitude)


@lru_cache
def _frame(name: str) -> Any:
    from astropy import coordinates

    kind, _, year = name.partition(" ")
    frame, calendar = {
        "ICRS": (coordinates.ICRS, ""),
        "Galactic": (coordinates.Galactic, ""),
        "supergalactic": (coordinates.Supergalactic, ""),
        "FK5": (coordinates.FK5, "J"),
        "FK4": (coordinates.FK4, "B"),
        "FK4-NO-E": (coordinates.FK4NoETerms, "B"),
        "ecliptic": (coordinates.BarycentricMeanEcliptic, "J"),
    }[kind]
    return frame(equinox=calendar + year) if year else frame()
