"""IRAF's TNX and ZPX and the Digitized Sky Survey's plate solutions, rewritten as SIP.

wcslib reads only some of these, and crashes on a damaged one. Each is a polynomial in coordinates
that are linear in the pixels, so a polynomial in the pixels says exactly the same.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from skytree.io.fits.header import Cards, Header, UnreadableCard

PLAIN_PROJECTIONS = {"TNX": "TAN", "ZPX": "ZPN"}
BASES = {1: chebyshev.chebval2d, 2: legendre.legval2d, 3: polynomial.polyval2d}
POWERS = 3  # the one basis whose arguments are not scaled to ±1
NO_CROSS_TERMS, HALF_CROSS_TERMS = 0, 2
PIECE_LENGTH = 68
MAX_ORDER = 10
PLATE_ORDER = 5
FIT_REACH = 4096.0  # pixels; any would do, as the fit is exact


def iraf_cards(header: Header, matrix: np.ndarray) -> Cards:
    """SIP and projection cards from the WAT cards; `matrix` takes pixels to degrees."""
    texts = [_attributes(header, axis) for axis in (1, 2)]
    try:
        found = re.findall(r"projp(\d) *= *(\S+)", texts[1])
        parameters = {f"PV2_{number}": float(value) for number, value in found}
        surfaces = [_Surface(text) for text in texts]
        order = max(2, *(surface.degree for surface in surfaces))
        sip = _as_sip(lambda uv: [surface(*matrix @ uv) for surface in surfaces], matrix, order)
    except (ValueError, KeyError, ArithmeticError):
        raise UnreadableCard("the header's WAT cards hold no readable distortion") from None
    return sip | parameters


def plate_cards(header: Header) -> Cards:
    """A whole WCS from a plate solution, which takes millimetres to arcseconds."""

    def sexagesimal(prefix: str, letters: str) -> float:
        return sum(header.number(prefix + letter) / 60**n for n, letter in enumerate(letters))

    a, b = ([header.number(f"AMD{axis}{n}", 0.0) / 3600 for n in range(1, 14)] for axis in "XY")
    microns = np.array([header.number("XPIXELSZ"), header.number("YPIXELSZ")])
    millimetres = microns * [-1e-3, 1e-3]

    def beyond_linear(uv: np.ndarray) -> list[np.ndarray]:
        x, y = millimetres[:, None] * uv
        return [_plate_terms(a, x, y), _plate_terms(b, y, x)]

    try:
        with np.errstate(all="raise", under="ignore"):
            matrix = np.array([a[:2], b[1::-1]]) * millimetres
            centre = [header.number("PPO3"), header.number("PPO6")] / microns
        cards = _as_sip(beyond_linear, matrix, PLATE_ORDER)
    except (ValueError, ArithmeticError):
        raise UnreadableCard("the header's plate solution is not readable") from None
    sign = -1 if header.text("PLTDECSN") == "-" else 1
    cards |= {"CTYPE1": "RA---TAN-SIP", "CRVAL1": 15 * sexagesimal("PLTRA", "HMS")}
    cards |= {"CTYPE2": "DEC--TAN-SIP", "CRVAL2": sign * sexagesimal("PLTDEC", "DMS")}
    for i in (1, 2):
        cards[f"CRPIX{i}"] = float(centre[i - 1]) - header.number(f"CNPIX{i}") + 0.5
        cards |= {f"CD{i}_{j}": float(matrix[i - 1, j - 1]) for j in (1, 2)}
    return cards | {"RADESYS": "ICRS"}


def _plate_terms(coefficients: list[float], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    r2 = x * x + y * y
    terms = [x**0, x * x, x * y, y * y, r2, x**3, x * x * y, x * y * y, y**3, x * r2, x * r2**2]
    return np.dot(coefficients[2:], terms)


def _as_sip(correction: Callable[[np.ndarray], Any], matrix: np.ndarray, order: int) -> Cards:
    """The cards that add `correction(pixel offsets)`, in degrees, to `matrix @ offsets`."""
    u, v = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, order + 2)] * 2))
    with np.errstate(all="raise", under="ignore"):
        shifts = np.linalg.solve(matrix, correction(FIT_REACH * np.array([u, v])))
    if not np.isfinite(shifts).all():
        raise ValueError
    terms = [(p, q) for p in range(order + 1) for q in range(order + 1 - p)]
    fitted = np.linalg.lstsq(np.transpose([u**p * v**q for p, q in terms]), shifts.T)[0]
    cards: Cards = {"A_ORDER": order, "B_ORDER": order}
    for (p, q), pair in zip(terms, fitted, strict=True):
        cards[f"A_{p}_{q}"], cards[f"B_{p}_{q}"] = (pair / FIT_REACH ** (p + q)).tolist()
    return cards


def _attributes(header: Header, axis: int) -> str:
    """One axis's long string. A piece that is short has lost its trailing blanks."""
    fields = (header.fields[key] for key in sorted(header) if key.startswith(f"WAT{axis}_"))
    return "".join(
        field.partition("'")[2].partition("'")[0].ljust(PIECE_LENGTH) for field in fields
    )


class _Surface:
    """The correction to one axis: zero where there is none."""

    def __init__(self, attributes: str) -> None:
        given = re.search(r'(?:lng|lat)cor *= *"([^"]*)', attributes)
        numbers = [float(word) for word in (given[1] if given else "3 1 1 0 -1 1 -1 1 0").split()]
        self.kind, columns, rows, cross = map(int, numbers[:4])
        if not (0 < columns <= MAX_ORDER and 0 < rows <= MAX_ORDER):
            raise ValueError
        terms = [
            (m, n)
            for n in range(rows)
            for m in range(columns)
            if not (cross == NO_CROSS_TERMS and m and n)
            and not (cross == HALF_CROSS_TERMS and m + n >= max(columns, rows))
        ]
        self.limits, self.degree = numbers[4:8], max(map(sum, terms))
        self.coefficients = np.zeros((columns, rows))
        for term, value in zip(terms, numbers[8:], strict=True):
            self.coefficients[term] = value

    def __call__(self, xi: np.ndarray, eta: np.ndarray) -> np.ndarray:
        if self.kind != POWERS:
            xi_min, xi_max, eta_min, eta_max = self.limits
            xi = (2 * xi - xi_max - xi_min) / (xi_max - xi_min)
            eta = (2 * eta - eta_max - eta_min) / (eta_max - eta_min)
        return BASES[self.kind](xi, eta, self.coefficients)
