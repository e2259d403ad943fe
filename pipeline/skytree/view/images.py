"""The pixels behind a catalog: each tile's image, its model and its check images."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from skytree.config import CHECK_IMAGES
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.tile_model import TileModel
from skytree.view.results import Columns, Results
from skytree.view.windows import window_on

if TYPE_CHECKING:
    from astropy.table import Row, Table

IMAGE, MODEL, RESIDUAL = "image", "model", "residual"
KINDS = (IMAGE, MODEL, *CHECK_IMAGES)


class Images(ABC):
    """Reads windows of the tiles, which may reach beyond their edges.

    method: the one that made the catalog.
    """

    def __init__(self, results: Results, method: str) -> None:
        self.results, self.method = results, method

    @abstractmethod
    def pixels(self, tile: str, window: Window) -> np.ndarray:
        """Of the image itself, inside its edges."""

    @abstractmethod
    def check_image(self, tile: str, window: Window, kind: str) -> np.ndarray:
        """Inside the tile's edges."""

    @abstractmethod
    def model_of(self, tile: str) -> TileModel: ...

    @property
    def names(self) -> list[str]:
        """Of the finished tiles."""
        return list(self._done)

    def name_of(self, tile: str | None) -> str:
        """The name of a finished tile; of the first, for None."""
        if tile is None:
            return self.names[0]
        if not isinstance(tile, str):
            raise SkytreeError(f"tile: must be a tile's name, not this {type(tile).__name__}")
        if tile not in self._done:
            some = ", ".join(self.names[:3])
            raise SkytreeError(f"no tile is called {tile!r}; `tiles` has their names, as {some}")
        return str(tile)

    def about(self, tile: str) -> Row:
        """Its row of the TILES table."""
        return self._done[tile]

    def whole(self, tile: str) -> Window:
        return Window(0, int(self.about(tile)["height"]), 0, int(self.about(tile)["width"]))

    def levels(self, tile: str, kind: str = IMAGE) -> tuple[float, float] | None:
        """The sky and the noise of the kinds that are in the image's units, to share a stretch."""
        sky, noise = (float(np.ma.filled(self.about(tile)[n], np.nan)) for n in ("sky", "noise"))
        known = kind in (IMAGE, MODEL, RESIDUAL) and noise > 0
        return (sky * (kind == IMAGE), noise) if known else None

    def rows_of(self, tile: str, rows: Table | None = None) -> Columns:
        """Those of a selection, or of the whole catalog, that are this tile's."""
        columns = Columns(self.results.catalog if rows is None else rows)
        return columns.where(columns["tile"] == tile) if "tile" in columns else columns

    def read(self, tile: str, window: Window, kind: str = IMAGE) -> np.ndarray:
        """One of `KINDS`. Outside the tile it is NaN, or 0 for an image of integers."""
        if kind not in KINDS:
            raise SkytreeError(f"no image is called {kind!r}: use {', '.join(KINDS)}")
        inside = window.cut_to(self.whole(tile))
        if not all(inside.shape):
            raise SkytreeError(f"{window} lies outside tile {tile}")
        if kind == IMAGE:
            values = self.pixels(tile, inside)
        elif kind == MODEL:
            values = self.light(tile, inside)
        else:
            values = self.check_image(tile, inside, kind)
        if inside == window:
            return values
        padded = np.full(window.shape, np.nan if values.dtype.kind == "f" else 0, values.dtype)
        padded[inside.within(window).slices] = values
        return padded

    def cutout(self, source: Row, size: int, kind: str) -> np.ndarray:
        window = window_on(source, size)
        return self.read(self.name_of(source["tile"]), window, kind)

    def light(self, tile: str, window: Window, rows: Table | None = None) -> np.ndarray:
        """The model image of some rows, or of all."""
        chosen = self.rows_of(tile, rows)
        if lacking := [name for name in ("x", "y", "flux_total") if name not in chosen]:
            raise SkytreeError(f"rows: a model needs the column {lacking[0]!r}")
        return self.model_of(tile).light(chosen, window)

    def residual(self, tile: str, window: Window) -> np.ndarray:
        """The image less the sky and the model."""
        return self.model_of(tile).residual(self.pixels(tile, window), self.rows_of(tile), window)

    def psf(self, tile: str, x: float | None, y: float | None) -> np.ndarray:
        """At a place on the tile; None is its middle."""
        place = []
        for name, value, side in zip("xy", (x, y), self.whole(tile).shape[::-1], strict=True):
            if value is None:
                value = (side - 1) / 2
            elif not (isinstance(value, numbers.Real) and np.isfinite(float(value))):
                raise SkytreeError(f"{name}: must be one number of pixels, not {value!r}")
            place.append(float(value))
        return self.model_of(tile).psf.stamp(*place)

    @cached_property
    def _done(self) -> dict[str, Row]:
        return {str(row["tile"]): row for row in self.results.tiles if row["status"] == "done"}
