"""All of a tile's artefacts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.science.artefacts.fringes import Binned
from skytree.science.artefacts.ghosts import Ghost
from skytree.science.artefacts.nebulae import Nebulae
from skytree.science.artefacts.profiles import BIN, Reader
from skytree.science.artefacts.readout import Readout, find_readout
from skytree.science.artefacts.trails import Trail, find_trails
from skytree.science.image.transfer import to_device


@dataclass(frozen=True)
class Artefacts:
    """What is taken out of a tile's pixels before its sources are sought."""

    readout: Readout | None = None
    trails: tuple[Trail, ...] = ()
    nebulae: Nebulae | None = None
    ghosts: tuple[Ghost, ...] = ()

    @property
    def notes(self) -> list[str]:
        return [*(self.readout.notes if self.readout else ()), *(t.note for t in self.trails)]

    def mend(self, pixels: Pixels, window: Window, backend: Backend) -> Pixels:
        """A window's pixels on a device, without what the readout did to them."""
        pixels = to_device(pixels, backend)
        return self.readout.mend(pixels, window, backend) if self.readout else pixels

    def flags_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The catalog's flags for sources at these places in the tile."""
        flags = np.zeros(np.broadcast(x, y).shape, np.int32)
        for trail in self.trails:
            flags[trail.holds(x, y)] |= Flag.TRAIL
        for ghost in self.ghosts:
            flags[ghost.holds(x, y)] |= Flag.GHOST
        if self.nebulae:
            flags[self.nebulae.holds(x, y)] |= Flag.NEBULA
        return flags


def find_artefacts(reader: Reader, *, levels: bool) -> tuple[Artefacts, Binned]:
    """All but nebulae and ghosts, which need the PSF; and the binned image to look for those in.

    levels: whether stripes and steps are to be subtracted, as they are not from a given sky.
    """
    profiles = reader.profiles()
    if readout := find_readout(profiles, reader, levels):
        reader = replace(reader, mend=readout.mend)
        profiles = reader.profiles()
    binned = Binned.of(profiles.binned)
    trails = find_trails(binned, reader)
    whole = Window.whole(reader.source.shape)
    for trail in trails:
        pixels, light, _ = trail.pixels_in(whole)
        y, x = np.divmod(pixels, whole.shape[1])
        np.subtract.at(binned.level, (y // BIN, x // BIN), light / (reader.noise * BIN**2))
    return Artefacts(readout, trails), binned
