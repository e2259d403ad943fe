"""IRAF's TNX and ZPX distortions, which wcslib reads only in part, rewritten as SIP.

Both add a polynomial in the intermediate coordinates to those coordinates. They are linear in
the pixels, so a polynomial in the pixels of the same degree says exactly the same.
"""

from __future__ import annotations

import re

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from skytree.io.header import Header, UnreadableCard

PLAIN_PROJECTIONS = {"TNX": "TAN", "ZPX": "ZPN"}
BASES = {1: chebyshev.chebval2d, 2: legendre.legval2d, 3: polynomial.polyval2d}
POWERS = 3  # the one basis whose arguments are not scaled to ±1
NO_CROSS_TERMS, HALF_CROSS_TERMS = 0, 2
PIECE_LENGTH = 68
MAX_ORDER = 10
FIT_REACH = 4096.0  # pixels; any would do, as the fit is exact


def iraf_cards(header: Header, matrix: np.ndarray) -> dict[str, float | int | str]:
    """SIP and projection cards from the WAT cards; `matrix` takes pixels to degrees."""
    texts = [_attributes(header, axis) for axis in (1, 2)]
    try:
        cards: dict[str, float | int | str] = {
            f"PV2_{number}": float(value)
            for number, value in re.findall(r"projp(\d) *= *(\S+)", texts[1])
        }
        surfaces = [_Surface(text) for text in texts]
        order = max(2, *(surface.degree for surface in surfaces))
        u, v = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, order + 2)] * 2))
        xi, eta = matrix @ [u * FIT_REACH, v * FIT_REACH]
        shifts = np.linalg.solve(matrix, [surface(xi, eta) for surface in surfaces])
        terms = [(p, q) for p in range(order + 1) for q in range(order + 1 - p)]
        fitted = np.linalg.lstsq(np.transpose([u**p * v**q for p, q in terms]), shifts.T)[0]
    except (ValueError, KeyError, OverflowError):
        raise UnreadableCard("the header's WAT cards hold no readable distortion") from None
    for (p, q), pair in zip(terms, fitted, strict=True):
        cards[f"A_{p}_{q}"], cards[f"B_{p}_{q}"] = (pair / FIT_REACH ** (p + q)).tolist()
    return cards | {"A_ORDER": order, "B_ORDER": order}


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
