"""What either method makes of one core of a tile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from maxtree_gpu.backend import Array
from skytree.catalog.flags import Flag
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.science.calibration import Calibration
from skytree.science.objects.segments import SCALE_BITS, runs_of

Columns = dict[str, np.ndarray]

# The mask image's bits, beside an exposure's own.
BRIGHT_STAR, ARTEFACT_BITS = 8, {16: Flag.TRAIL, 32: Flag.NEBULA, 64: Flag.GHOST}


class Runs(NamedTuple):
    """A core's pixels in reading order: for each run, its length and whose it is, by key or 0.

    source: the object or the part. scale: that of the branch that claimed it.
    """

    core: Window
    lengths: np.ndarray
    whole: np.ndarray
    source: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(
        cls, labels: Array, exposure: Exposure, core: Window, key: np.ndarray, whole: np.ndarray
    ) -> Runs:
        """From the labels of the exposure's window, and each source's key and object."""
        values, lengths = runs_of(labels[core.within(exposure.window).slices], exposure.backend)
        number, scale = np.divmod(values, 1 << SCALE_BITS)
        wholes, sources = np.append(0, key[whole])[number], np.append(0, key)[number]
        return cls(core, lengths, wholes, sources, scale.astype(np.uint8))

    def image(self, values: np.ndarray) -> np.ndarray:
        """Of a value for each run."""
        return np.repeat(values, self.lengths).reshape(self.core.shape)


@dataclass(frozen=True)
class Extraction:
    """The sources whose peaks lie in a core, and the core's check images.

    planes: gives the window's `significance`, at the first scale's binning, and its `residual`.
    """

    columns: Columns
    core: Window
    exposure: Exposure
    calibration: Calibration
    runs: Callable[[], Runs]
    saturated_keys: np.ndarray
    planes: Mapping[str, Callable[[], Array]]

    @property
    def segmentation(self) -> np.ndarray:
        """Each pixel's object, by its key."""
        runs = self.runs()
        return runs.image(runs.whole)

    def check_image(self, name: str) -> np.ndarray:
        """The core's sky, noise, significance, residual, depth or mask."""
        calibration, to_host = self.calibration, self.exposure.backend.to_host
        inner, unit = self.core.within(self.exposure.window).slices, calibration.detector.unit
        if name == "mask":
            stars = np.isin(self.segmentation, self.saturated_keys)
            flags = calibration.detector.artefacts.flags_at(*np.ogrid[self.core.slices][::-1])
            marks = {BRIGHT_STAR: stars} | {bit: flags & f for bit, f in ARTEFACT_BITS.items()}
            bits = sum(np.uint8(bit) * (marked > 0) for bit, marked in marks.items())
            return to_host(self.exposure.mask)[inner] | bits
        if name == "sky":
            return calibration.detector.background.sky_over(self.core).astype(np.float32)
        if name == "significance":
            binning = calibration.scales[0].binning
            return to_host(self.planes[name]()).repeat(binning, 0).repeat(binning, 1)[inner]
        weight = to_host(self.exposure.weight)[inner]
        weight = np.where(weight > 0, weight, np.nan)
        if name == "residual":
            return unit * np.where(weight > 0, to_host(self.planes[name]())[inner], np.nan)
        return (unit if name == "noise" else calibration.summary["depth"]) / np.sqrt(weight)
