"""What is measured again in a band, in that band's pixels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skytree.core.pixels import Window

SKY, OTHER = -1, -2


class Segments(NamedTuple):
    """Two images of a window.

    owner: each pixel's target, by its index; or SKY; or OTHER, for a source that is no target.
    scale: that of the branch that claimed it.
    """

    owner: np.ndarray
    scale: np.ndarray


def no_segments(window: Window) -> Segments:
    return Segments(np.full(window.shape, SKY), np.zeros(window.shape, np.uint8))


@dataclass(frozen=True)
class Targets:
    """shapes: a row for each, as its method's `shapes_of` gives them; NaN is a point.

    parents: the index of the target that each is a part of, or -1. A parent's fluxes include its
        parts'.
    probes: how many, at the end, are points at which no source was found.
    """

    x: np.ndarray
    y: np.ndarray
    shapes: np.ndarray
    parents: np.ndarray
    segments: Callable[[Window], Segments] = no_segments
    probes: int = 0

    def __len__(self) -> int:
        return len(self.x)

    def only(self, chosen: np.ndarray) -> Targets:
        """Those under a mask. A part whose parent is left out stands alone."""
        places = np.append(np.where(chosen, np.cumsum(chosen) - 1, OTHER), [OTHER, SKY])

        def segments(window: Window) -> Segments:
            owner, scale = self.segments(window)
            return Segments(places.astype(np.int32)[owner], scale)

        parents = np.maximum(places[self.parents[chosen]], -1)
        probes = int(chosen[len(self) - self.probes :].sum())
        x, y, shapes = self.x[chosen], self.y[chosen], self.shapes[chosen]
        return Targets(x, y, shapes, parents, segments, probes)

    def with_points(self, x: np.ndarray, y: np.ndarray) -> Targets:
        """These, and then some that have no shape, parent or segment."""
        return replace(
            self,
            x=np.append(self.x, x),
            y=np.append(self.y, y),
            shapes=np.vstack([self.shapes, np.full((len(x), self.shapes.shape[1]), np.nan)]),
            parents=np.append(self.parents, np.full(len(x), -1)),
            probes=self.probes + len(x),
        )
