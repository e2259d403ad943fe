"""A WCS with a fitted correction, written into its own cards so that other tools can read it."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from skytree.io.fits.header import CARD_LENGTH, Cards
from skytree.io.wcs.celestial import WCSLIB, SkyWcs, card_text, wcslib

LINEAR = re.compile(r"(CD|PC)\d_\d|(CDELT|CROTA|CRPIX|CRVAL|CUNIT)\d")
# In these the reference point is the optical axis, about which the distortion is fixed.
ZENITHAL = {"TAN", "TPV", "ZPN", "SIN", "ARC", "STG", "ZEA", "AZP", "AIR"}
NEAR_POLE = 89.0
POINTING_STEPS = 3


def corrected(wcs: SkyWcs, centre: np.ndarray, shift: np.ndarray, matrix: np.ndarray) -> SkyWcs:
    """The WCS that puts pixel `p` about where this one puts `centre + shift + matrix (p - centre)`.

    A shift is taken as an error of pointing, so that a distortion stays on its pixels. Away from
    the centre the result then differs at second order, which another fit takes up.
    """
    with WCSLIB:
        old = wcslib(wcs.cards)
        cd, crpix, crval = old.pixel_scale_matrix @ matrix, old.wcs.crpix, old.wcs.crval.copy()
        axes, projection = [old.wcs.lng, old.wcs.lat], old.wcs.ctype[0][5:8]
    scale = wcs.pixel_scale * float(np.sqrt(abs(np.linalg.det(matrix))))
    if projection not in ZENITHAL or abs(crval[axes[1]]) > NEAR_POLE:
        crpix = 1 + centre + np.linalg.solve(matrix, crpix - 1 - centre - shift)
        return replace(wcs, cards=_cards(wcs, cd, crpix, crval), pixel_scale=scale)
    wanted = np.ravel(wcs.to_native(*(centre + shift)[:, None]))
    for _ in range(POINTING_STEPS):
        trial = replace(wcs, cards=_cards(wcs, cd, crpix, crval))
        crval[axes] += (wanted - np.ravel(trial.to_native(*centre[:, None])) + 180) % 360 - 180
    return replace(wcs, cards=_cards(wcs, cd, crpix, crval), pixel_scale=scale)


def _cards(wcs: SkyWcs, cd: np.ndarray, crpix: np.ndarray, crval: np.ndarray) -> str:
    linear: Cards = {}
    for i in (1, 2):
        linear |= {f"CRVAL{i}": float(crval[i - 1]), f"CRPIX{i}": float(crpix[i - 1])}
        linear |= {f"CUNIT{i}": "deg"} | {f"CD{i}_{j}": float(cd[i - 1, j - 1]) for j in (1, 2)}
    cards = re.findall(f".{{{CARD_LENGTH}}}", wcs.cards)
    return "".join(card for card in cards if not LINEAR.match(card)) + card_text(linear)
