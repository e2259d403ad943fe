"""Units in the FITS standard's spelling, the only one that astropy reads without a warning."""

from __future__ import annotations

import functools
import re
import warnings

from astropy import units

# What observatories write, whatever its case, and the standard's word for it.
SPELLINGS = {
    r"electrons?|e-|counts?|cts": "count",
    r"adus?|dn": "adu",
    r"(?<=/)(s|sec|second)": "s",
    r"(?<=/)pixels?": "pix",
    r"(?<=/)beam": "beam",
    r"(?<=/)sr": "sr",
    r"jy": "Jy",
}


@functools.cache
def fits_unit(text: str) -> str:
    """The unit as FITS spells it; empty if FITS has no such unit, as for nanomaggies."""
    for written, standard in SPELLINGS.items():
        text = re.sub(rf"(?<!\w)({written})(?![\w-])", standard, text, flags=re.IGNORECASE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", units.UnitsWarning)
        try:
            return units.Unit(text).to_string("fits")
        except ValueError:
            return ""
