"""`method: model`: the trees propose peaks, and fitted models decide and measure."""

from skytree.science.fit.calibration import calibrate
from skytree.science.fit.extraction import extract
from skytree.science.fit.forced import photometer, shapes_of
from skytree.science.fit.peaks import cuts

__all__ = ["ON_DEVICE", "calibrate", "cuts", "extract", "photometer", "shapes_of"]

ON_DEVICE = False
