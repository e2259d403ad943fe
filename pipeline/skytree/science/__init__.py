"""Arrays in, arrays out: sky, PSF, detection, deblending, measurement and classes."""

from skytree.science.calibration import Calibration, calibrate
from skytree.science.fit.extraction import Extraction, extract
from skytree.science.fit.forced import photometer
from skytree.science.objects.classes import classify

__all__ = ["Calibration", "Extraction", "calibrate", "classify", "extract", "photometer"]
