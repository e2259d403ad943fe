"""The table of an exposure's sources, which passes from stage to stage."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sources:
    """Objects and their parts, in an exposure's pixels. Each object's parts come right after it.

    x, y: the peak.
    whole: the index of the object that a part belongs to; an object's is its own.
    scale: the index of the coarsest filter whose branch gives the source pixels.
    fwhm: of the narrowest filter that shows it well.
    sky: a first estimate of the level under it.
    on_host: whether it lies on the light of a brighter source.
    """

    x: np.ndarray
    y: np.ndarray
    whole: np.ndarray
    scale: np.ndarray
    fwhm: np.ndarray
    sky: np.ndarray
    on_host: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_object(self) -> np.ndarray:
        return self.whole == np.arange(len(self))


def by_family(whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that puts each object before its parts, and each source's place in that order."""
    order = np.argsort(2 * whole + (whole != np.arange(len(whole))), stable=True)
    return order, np.argsort(order)
