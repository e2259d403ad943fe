"""The images of a finished run, from its input files and its folder."""

from __future__ import annotations

import itertools
import math
import shutil
import sys
import tempfile
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skytree.config import load_config
from skytree.config.schema import SUM
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.discover import find_tiles
from skytree.io.names import named_in
from skytree.io.source import open_tile
from skytree.io.stamps import is_current, stamps_of
from skytree.io.tile import Tile
from skytree.io.write.reopen import reopened
from skytree.tile_model import TileModel
from skytree.view.images import RESIDUAL, Images
from skytree.view.results import StoredResults


def is_summed(record: Mapping[str, Any]) -> bool:
    """Whether the sources were found on a sum of bands, whose pixels are in no file."""
    return record["config"]["detection"]["band"] == SUM and len(record["config"]["bands"]) > 1


def _callers_level() -> int:
    """The `stacklevel` of the user's own line, however deep in skytree the warning is."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    return 1 + len(list(itertools.takewhile(lambda name: name.startswith("skytree."), modules)))


class StoredImages(Images):
    """folder_of: gives the folder of a tile's files, from its name."""

    def __init__(self, run: StoredResults, folder_of: Callable[[str], Path]) -> None:
        # The first release had one method, and did not name it.
        super().__init__(run, run.record["config"].get("method", "model"))
        self._record, self._folder_of = run.record, folder_of

    def name_of(self, tile: str | None) -> str:
        if isinstance(tile, str) and tile in self._record["failed"]:
            raise SkytreeError(f"tile {tile} failed: {self._record['failed'][tile]}")
        name = super().name_of(tile)
        if self._record["config"]["cube"]:
            raise SkytreeError(f"{name} is a cube, and only images can be read or drawn this way")
        return name

    def pixels(self, tile: str, window: Window) -> np.ndarray:
        with open_tile(self.described(tile), self._scratch) as source:
            return source.read(window).data

    def check_image(self, tile: str, window: Window, kind: str) -> np.ndarray:
        """As it was written; or else, for the sky and the residual, from the tile's model."""
        if (path := self._folder_of(tile) / f"{kind}.fits").exists():
            with reopened(path, 0) as hdu:
                values = hdu.section[window.slices]
            return values.astype(values.dtype.newbyteorder("="))
        if kind == RESIDUAL:
            return self.residual(tile, window)
        if kind == "sky":
            return self.model_of(tile).sky(window).astype(np.float32)
        raise SkytreeError(f"{path}: was not written; add {kind} to output.check_images")

    def model_of(self, tile: str) -> TileModel:
        return TileModel.load(self._folder_of(tile))

    def residual(self, tile: str, window: Window) -> np.ndarray:
        if is_summed(self._record):
            raise SkytreeError(
                f"tile {tile} is a sum of bands, which is not kept; for its residual, add "
                "residual to output.check_images"
            )
        return super().residual(tile, window)

    def described(self, tile: str) -> Tile:
        """The tile as its files are now, with a warning if they have changed since the run."""
        found = self._described.get(tile)
        if isinstance(found, Tile) and not is_current(found):
            del self._described
            found = self._described.get(tile)
        if not isinstance(found, Tile):
            raise SkytreeError(
                found.cause if found else f"the image of tile {tile} is there no more"
            )
        if found.shape != self.whole(tile).shape:
            raise SkytreeError(f"{found.image}: has changed in shape since the run; run it again")
        if self._has_changed(found):
            warnings.warn(
                f"{found.image}: this file, its weights or its mask has changed in size or date "
                "since the run, so these may not be the pixels that were measured",
                stacklevel=_callers_level(),
            )
        return found

    def _has_changed(self, tile: Tile) -> bool:
        if "inputs" in self._record:
            return stamps_of(tile) != self._record["inputs"].get(tile.name)
        folder = self._folder_of(tile.name)  # 0.1.0 recorded no stamps
        written = folder.stat().st_mtime_ns if folder.exists() else math.inf
        return any(modified > written for _, modified in stamps_of(tile))

    @cached_property
    def _described(self) -> dict[str, Any]:
        config = load_config(self._record["config"])
        return {tile.name: tile for tile in find_tiles(config, named_in(self.results.tiles))}

    @cached_property
    def _scratch(self) -> Path:
        """Where compressed tiles are unpacked, once each; the run's folder may be read-only."""
        path = tempfile.mkdtemp(prefix="skytree-")
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return Path(path)
