"""The pixels behind a finished run: its tiles' images, and the check images that it wrote."""

from __future__ import annotations

import math
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skytree.config import CHECK_IMAGES, load_config
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.discover import find_tiles
from skytree.io.names import named_in
from skytree.io.source import open_tile
from skytree.io.stamps import is_current, stamps_of
from skytree.io.tile import Tile
from skytree.io.write.reopen import reopened
from skytree.view.results import Results

IMAGE = "image"


class Images:
    """Reads windows of a run's tiles, which may reach beyond their edges.

    folder_of: gives the folder of a tile's check images, from its name.
    """

    def __init__(self, run: Results, folder_of: Callable[[str], Path]) -> None:
        self._run, self._folder_of = run, folder_of

    def name_of(self, tile: str | None) -> str:
        """The name of a finished tile; of the first, for None."""
        if tile is None:
            return next(iter(self._shapes))
        if tile in self._run.failed:
            raise SkytreeError(f"tile {tile} failed: {self._run.failed[tile]}")
        if tile not in self._shapes:
            some = ", ".join(list(self._shapes)[:3])
            raise SkytreeError(f"no tile is called {tile!r}; `tiles` has their names, as {some}")
        return str(tile)

    def whole(self, tile: str) -> Window:
        return Window.whole(self._shapes[tile])

    def read(self, tile: str, window: Window, kind: str = IMAGE) -> np.ndarray:
        """The image or a check image. Outside the tile it is NaN, or 0 for one of integers."""
        if self._run.record["config"]["cube"]:
            raise SkytreeError(f"{tile} is a cube, and only images can be read or drawn this way")
        inside = window.cut_to(self.whole(tile))
        if not all(inside.shape):
            raise SkytreeError(f"{window} lies outside tile {tile}")
        if kind == IMAGE:
            with open_tile(self.described(tile), self._scratch) as source:
                values = source.read(inside).data
        else:
            values = self._check_image(tile, kind, inside)
        if inside == window:
            return values
        padded = np.full(window.shape, np.nan if values.dtype.kind == "f" else 0, values.dtype)
        padded[inside.within(window).slices] = values
        return padded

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
        if found.shape != self._shapes[tile]:
            raise SkytreeError(f"{found.image}: has changed in shape since the run; run it again")
        if self._has_changed(found):
            warnings.warn(
                f"{found.image}: this file, its weights or its mask has changed in size or date "
                "since the run, so these may not be the pixels that were measured",
                stacklevel=4,
            )
        return found

    def _has_changed(self, tile: Tile) -> bool:
        if "inputs" in self._run.record:
            return stamps_of(tile) != self._run.record["inputs"].get(tile.name)
        folder = self._folder_of(tile.name)  # 0.1.0 recorded no stamps
        written = folder.stat().st_mtime_ns if folder.exists() else math.inf
        return any(modified > written for _, modified in stamps_of(tile))

    def _check_image(self, tile: str, kind: str, window: Window) -> np.ndarray:
        if kind not in CHECK_IMAGES:
            raise SkytreeError(
                f"no image is called {kind!r}: use {IMAGE}, {', '.join(CHECK_IMAGES)}"
            )
        if not self._path(tile, kind).exists():
            raise SkytreeError(
                f"{self._path(tile, kind)}: was not written; add {kind} to output.check_images"
            )
        with reopened(self._path(tile, kind), 0) as hdu:
            values = hdu.section[window.slices]
        return values.astype(values.dtype.newbyteorder("="))

    def _path(self, tile: str, kind: str) -> Path:
        return self._folder_of(tile) / f"{kind}.fits"

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        done = (row for row in self._run.tiles if row["status"] == "done")
        return {str(row["tile"]): (int(row["height"]), int(row["width"])) for row in done}

    @cached_property
    def _described(self) -> dict[str, Any]:
        config = load_config(self._run.record["config"])
        return {tile.name: tile for tile in find_tiles(config, named_in(self._run.tiles))}

    @cached_property
    def _scratch(self) -> Path:
        """Where compressed tiles are unpacked, once each; the run's folder may be read-only."""
        path = tempfile.mkdtemp(prefix="skytree-")
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return Path(path)
