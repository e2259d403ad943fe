"""What the user says of a tile, in place of what would be measured."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skytree.core.pixels import PixelSource


@dataclass(frozen=True)
class Given:
    """Whatever is None is measured.

    sky: one level or a map of the tile's shape, in the tile's units.
    sky_scale: in pixels. Light that is wider counts as sky.
    noise: that of a blank pixel of typical weight, in the tile's units.
    threshold: in sigmas, through the finest filter.
    crowded: whether the sources are mostly stars, which blend.
    stars: (n, 2), the x and y of the only stars to measure the PSF on.
    artefacts: whether to look for trails, ghosts, nebulae and the readout's faults.
    stated_noise: of a pixel of weight 1, by the error map. It serves in a dense crowd.
    """

    sky: float | PixelSource | None = None
    sky_scale: float | None = None
    noise: float | None = None
    threshold: float | None = None
    crowded: bool | None = None
    stars: np.ndarray | None = None
    artefacts: bool = True
    stated_noise: float | None = None


NOTHING = Given()
