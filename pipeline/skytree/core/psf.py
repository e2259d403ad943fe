"""A PSF as pictures of a star: the form in which the user gives one, and gets one back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class PsfPictures:
    """The share of a star's flux in a pixel of the tile, by that pixel's offset from the star.

    This is the effective PSF of Anderson and King (2000), and of photutils. It is cubic between
    samples, bilinear between nodes, and constant beyond the outermost nodes.

    values: (len(y), len(x), height, width), a picture for each node.
    oversampling: the samples that span one pixel.
    centre: the x and y of the star, in samples.
    x, y: of the nodes, rising, in the tile's pixels.
    """

    values: np.ndarray
    oversampling: float
    centre: tuple[float, float]
    x: tuple[float, ...] = (0.0,)
    y: tuple[float, ...] = (0.0,)

    def __str__(self) -> str:
        rows, columns, height, width = self.values.shape
        grid = f", at {columns} x {rows} places" if rows * columns > 1 else ""
        return f"{width} x {height}, oversampling {self.oversampling:.4g}{grid}"

    def at(self, x: float, y: float) -> np.ndarray:
        """The picture of a star at this place of the tile."""
        rows, columns = (
            [np.interp(place, nodes, one) for one in np.eye(len(nodes))]
            for place, nodes in ((y, self.y), (x, self.x))
        )
        return np.tensordot(np.outer(rows, columns), self.values)
