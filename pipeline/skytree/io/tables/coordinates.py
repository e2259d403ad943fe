"""The unit and the frame of a table's `ra` and `dec`, from what its headings and metadata say."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from skytree.config.text import quoted
from skytree.io.tables.user_table import UserColumn

ICRS = "ICRS"
SPELLINGS = dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "hourangle")
SPELLINGS |= {"radians": "rad", "rads": "rad", "arcseconds": "arcsec", "arcminutes": "arcmin"}
YEAR = re.compile(r"([BJ]?)(?<![\d.])((?:18|19|20)\d\d(?:\.\d+)?)(?!\d)")
EPOCH = re.compile(r"\bEP(OCH)?\W*(?!1950|2000)J?[\d.]+")
# Hipparcos's and Gaia's. A heading that gives one of these means the epoch, and not an equinox.
ICRS_EPOCHS = (1991.25, 2015.0, 2015.5, 2016.0, 2017.5)
FIRST_FK5_YEAR = 1984
OF_DATE = re.compile(r"\bDATE|APPARENT|GAPPT|JNOW")


def degrees_per_unit(column: UserColumn) -> float | None:
    """The size of the angle that the column's unit or heading names, if either names one."""
    from astropy import units

    words = re.findall(r"[a-z]+", f"{column.unit} {column.heading}".lower())
    for word in (column.unit, *words):
        unit = units.Unit(SPELLINGS.get(word, word), parse_strict="silent")
        if unit.is_equivalent(units.deg):
            return unit.to(units.deg)
    return None


def frame_of(ra: UserColumn, dec: UserColumn, said_of_table: str) -> str:
    """Such as "ICRS" or "FK4 B1950". The headings count first, then descriptions, then the table.

    Raises ValueError where they leave it in doubt.
    """
    for frames in (
        (_frame(column.heading) for column in (ra, dec)),
        (_frame(column.description, prose=True) for column in (ra, dec)),
        map(_frame, [said_of_table]),
    ):
        if len(named := set(filter(None, frames))) > 1:
            raise ValueError(f"{quoted(ra.heading)} and {quoted(dec.heading)} differ in frame")
        if named:
            return named.pop()
    return ICRS


def to_icrs(ra: np.ndarray, dec: np.ndarray, frame: str) -> tuple[np.ndarray, np.ndarray]:
    if frame == ICRS:
        return ra % 360, dec
    from astropy.coordinates import SkyCoord

    system, equinox = frame.split()
    icrs: Any = SkyCoord(ra, dec, unit="deg", frame=system.lower(), equinox=equinox).icrs
    return icrs.ra.deg, icrs.dec.deg


def _frame(text: str, prose: bool = False) -> str | None:
    """The frame that this text names. J2000 is taken for ICRS, which is within 0.03 arcsec."""
    words = EPOCH.sub("", text.upper())
    years = {float(year): letter for letter, year in YEAR.findall(words)}
    year = next(iter(years), None)
    if ICRS in words or years.get(2000) in ("J", ""):
        return ICRS
    if (
        "FK4" in words
        or (year and years[year] == "B" and year < FIRST_FK5_YEAR)
        or years == {1950: ""}
    ):
        return f"FK4 B{year or 1950:g}"
    if "FK5" in words:
        return f"FK5 J{year:g}" if year else ICRS
    if not prose and (OF_DATE.search(words) or year not in (None, *ICRS_EPOCHS)):
        raise ValueError(
            f"{quoted(text.strip())} leaves the frame in doubt; name it in the headings, as in "
            "`RA (ICRS)` or `RA (FK5 J1975)`"
        )
    return None
