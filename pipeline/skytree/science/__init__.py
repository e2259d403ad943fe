"""Arrays in, arrays out: sky, PSF, detection, deblending, measurement and classes."""

from .calibration import Calibration, calibrate
from .classes import classify
from .declarations import COLUMNS, FLUXES
from .extraction import Extraction, extract
from .forced import photometer

__all__ = [
    "COLUMNS",
    "FLUXES",
    "Calibration",
    "Extraction",
    "calibrate",
    "classify",
    "extract",
    "photometer",
]
