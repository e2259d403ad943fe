"""Which sources to add, checked as the user gave it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skytree.config import Config
from skytree.config.text import quoted
from skytree.config.values import integer, number
from skytree.core.errors import SkytreeError
from skytree.io.tile import Tile

FROM_DEPTH = np.arange(-4, 1.1, 0.5)  # the default magnitudes, about that of a 5-sigma star
MOST_SOURCES, LARGEST_RADIUS, MAGNITUDE_RANGE = 1_000_000, 100.0, 20.0


@dataclass(frozen=True)
class Plan:
    """`count` sources on a tile for each radius and magnitude. A `kind` is one such pair.

    magnitudes: none until a depth is known, if the user gave none.
    """

    radii: tuple[float, ...]
    magnitudes: tuple[float, ...]
    count: int
    seed: int

    @property
    def kinds(self) -> list[tuple[float, float]]:
        return [(radius, mag) for radius in self.radii for mag in self.magnitudes]

    def about(self, depth: float) -> Plan:
        """With magnitudes that suit this depth, or an error if its own do not."""
        mags = self.magnitudes or tuple((round(2 * depth) / 2 + FROM_DEPTH).tolist())
        if not all(abs(mag - depth) <= MAGNITUDE_RANGE for mag in mags):
            raise SkytreeError(
                f"magnitudes: must be within {MAGNITUDE_RANGE:g} of the tile's depth, {depth:.1f}"
            )
        return replace(self, magnitudes=mags)


def checked_plan(
    survey: Config,
    magnitudes: float | Sequence[float] | None,
    count: int,
    radii: Sequence[float],
    seed: int,
) -> Plan:
    if survey.cube:
        raise SkytreeError("cube: sources can be injected into images only")
    given = () if magnitudes is None else _listed(magnitudes)
    sizes = sorted({number(0, LARGEST_RADIUS).argument(radius, "r50") for radius in radii})
    if not sizes:
        raise SkytreeError("r50: must be one number or several, not none")
    most = MOST_SOURCES // len(given or FROM_DEPTH) // len(sizes)
    count = integer(1, most).argument(count, "count")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise SkytreeError(f"seed: must be a whole number from 0 up, not {seed!r}")
    return Plan(tuple(sizes), given, count, int(seed))


def depth_of(tile: Tile, flux: float) -> float:
    """The magnitude of the tile's 5-sigma flux."""
    if not flux > 0:
        raise SkytreeError(f"{tile.image}: is blank or constant, so nothing can be added to it")
    return (tile.zeropoint or 0.0) - 2.5 * math.log10(flux)


def flux_of(tile: Tile, mag: np.ndarray) -> np.ndarray:
    return 10 ** (0.4 * ((tile.zeropoint or 0.0) - mag))


def _listed(magnitudes: float | Sequence[float]) -> tuple[float, ...]:
    try:
        values = np.array(magnitudes, float).ravel()
    except (TypeError, ValueError):
        values = np.zeros(0)
    if not len(values):
        raise SkytreeError(f"magnitudes: must be one number or several, not {quoted(magnitudes)}")
    return tuple(values.tolist())
