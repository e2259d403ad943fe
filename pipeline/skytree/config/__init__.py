"""What the user asked for: typed, range-checked and with every path made absolute."""

from skytree.config.load import load_config, to_mapping
from skytree.config.schema import (
    CHECK_IMAGES,
    Compute,
    Config,
    Detection,
    ImageSettings,
    Output,
    Photometry,
    Psf,
    SkyCalibration,
)
from skytree.config.values import Length

__all__ = [
    "CHECK_IMAGES",
    "Compute",
    "Config",
    "Detection",
    "ImageSettings",
    "Length",
    "Output",
    "Photometry",
    "Psf",
    "SkyCalibration",
    "load_config",
    "to_mapping",
]
