"""The straight ridges of a binned image, by its Radon transform."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from maxtree_gpu.kernels import Kernels
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.profiles import BIN, scatter

KERNELS = Kernels(Path(__file__).with_name("trails.cpp"))
SHORTEST, LONGEST = 16, 256  # binned pixels. A longer ridge is found in parts, which bounds memory
CLIP = 2.0  # sigmas that one binned pixel counts for, so that no few sources make a line
LEAST_SIGMAS, LEAST_NARROW = 6.0, 5.0  # of the sum along a line, and of that above its flanks
FLANK = 2  # binned pixels


class Line(NamedTuple):
    """In unbinned pixels: `across = offset + slope * along`, for `along` from start to stop.

    steep: whether `along` is y, and not x.
    """

    steep: bool
    offset: float
    slope: float
    start: int
    stop: int


class Ridges:
    """What stands above its surroundings in a binned image, in clipped sigmas."""

    def __init__(self, binned: Binned) -> None:
        known = np.isfinite(binned.detail) & ~binned.fringes
        count, noise = max(int(known.sum()), 1), scatter(binned.detail) + 1e-9
        pulls = np.where(known, binned.detail / noise, 0).clip(-CLIP, CLIP)
        pulls = np.where(known, pulls - pulls.sum() / count, 0)
        self._pulls = pulls / np.sqrt((pulls**2).sum() / count + 1e-9)

    def candidates(self) -> list[Line]:
        """The clearest first. One ridge gives many, of several lengths."""
        found = []
        for steep, pulls in ((True, self._pulls), (False, self._pulls.T)):
            for top in range(0, len(pulls), LONGEST):
                for mirrored in (False, True):
                    found += _candidates(pulls[top : top + LONGEST], top, steep, mirrored)
        return [line for _, line in sorted(found, reverse=True)]

    def is_narrow(self, line: Line) -> bool:
        """Whether a line stands above both its flanks, as a chance row of galaxies does not."""
        on, *flanks = (self._view(line)[self._places(line, k)] for k in (0, -FLANK, FLANK))
        above = on.sum() - max(0, *(flank.sum() for flank in flanks))
        return bool(above > LEAST_NARROW * np.sqrt(len(on)))

    def forget(self, line: Line) -> None:
        for shift in (-1, 0, 1):
            self._view(line)[self._places(line, shift)] = 0

    def _view(self, line: Line) -> np.ndarray:
        return self._pulls if line.steep else self._pulls.T

    def _places(self, line: Line, shift: int) -> tuple[np.ndarray, np.ndarray]:
        height, width = self._view(line).shape
        along = np.arange(line.start // BIN, min(-(-line.stop // BIN), height))
        across = (line.offset + line.slope * (along + 0.5) * BIN) // BIN + shift
        return along, across.astype(int).clip(0, width - 1)


def _candidates(
    pulls: np.ndarray, first_row: int, steep: bool, mirrored: bool
) -> list[tuple[float, Line]]:
    """The clearest line across each group of 2ⁿ rows, within 45° of the columns on one side."""
    (height, width), found = pulls.shape, []
    rows = max(1 << (height - 1).bit_length(), SHORTEST)
    sums, spare = np.zeros((2, rows, width + rows), np.float32)
    sums[:height, :width] = pulls[:, ::-1] if mirrored else pulls
    for length in (2 << k for k in range(rows.bit_length() - 1)):
        KERNELS.join_lines(sums, length, width + length, spare)
        sums, spare = spare, sums
        for top in range(0, height if length >= SHORTEST else 0, length):
            shift, x = divmod(int(sums[top : top + length].argmax()), sums.shape[1])
            sigmas = float(sums[top + shift, x]) / min(length, height) ** 0.5
            if sigmas > LEAST_SIGMAS:
                slope = shift / (length - 1)
                x, slope = (width - 1 - x, slope) if mirrored else (x, -slope)
                start, stop = first_row + top, first_row + min(top + length, height)
                offset = (x + 0.5 - slope * (start + 0.5)) * BIN - (1 - slope) / 2
                found.append((sigmas, Line(steep, offset, slope, start * BIN, stop * BIN)))
    return found
