"""A close look at one or two tiles: their pixels, and what the model leaves of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from skytree.catalog.columns import Rows
from skytree.catalog.outlines import COLOURS
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.source import open_tile
from skytree.io.tables.rows import read_rows
from skytree.io.tile import Tile
from skytree.tile_model import TileModel
from skytree.view.report import figures
from skytree.view.report.outliers import Outlier
from skytree.view.windows import slid_inside, window_on

PICTURE_SIDE, MOST_OUTLINES = 512, 500
MOST_UNPACKED_BYTES = 32 << 20  # that a picture is worth


@dataclass(frozen=True)
class Example:
    """A tile that is shown. `levels` are its sky and noise."""

    title: str
    tile: Tile
    rows: Rows
    model: TileModel
    levels: tuple[float, float]


def choose(
    tiles: Rows, outliers: Sequence[Outlier], done: Mapping[str, tuple[Tile, Path]]
) -> list[Example]:
    """The tile with the median number of sources, and the one that stands out most, if any does."""
    ranked = [i for i in np.argsort(tiles["primary"], stable=True) if tiles["tile"][i] in done]
    chosen = {ranked[(len(ranked) - 1) // 2]: "a typical tile"}
    if outliers:
        chosen[outliers[0].index] = f"which stands out in {outliers[0].quantity}"
    examples = []
    for index, why in chosen.items():
        tile, path = done[tiles["tile"][index]]
        title = tile.name if len(done) == 1 else f"{tile.name}, {why}"
        levels = tiles["sky"][index], tiles["noise"][index]
        if levels[1] > 0:  # else it is blank
            model = TileModel.load(path.parent)
            examples.append(Example(title, tile, read_rows(path), model, levels))
    return examples


def pictures(examples: Sequence[Example], scratch: Path, *, residuals: bool) -> str:
    """The middle of each tile with its sources, and beside it the residual."""
    parts = []
    for example in examples:
        rows, window = example.rows, _middle(example.rows, example.tile.shape)
        if not (read := read_windows(example.tile, [window], scratch)):
            continue
        (pixels,) = read
        inside = window.holds(rows["x"], rows["y"])
        outlined = {name: values[inside] for name, values in rows.items()}
        shown = [figures.picture("Sources", pixels, window, example.levels, outlined)]
        if residuals:
            left = example.model.residual(pixels, rows, window)
            shown.append(
                figures.picture("Less the sky and the model", left, window, example.levels, None)
            )
        place = f"x {window.x0} to {window.x1}, y {window.y0} to {window.y1}"
        parts.append(f"<h3>{escape(example.title)} ({place})</h3>")
        parts.append(f'<div class="figures pictures">{"".join(shown)}</div>')
    key = " ".join(f'<span style="color:{c}">●&nbsp;{kind}</span>' for kind, c in COLOURS.items())
    more = "<code>skytree explore</code> on this folder shows every pixel and row."
    return f'{"".join(parts)}<p class="quiet">{key}. {more}</p>' if parts else ""


def _middle(rows: Rows, shape: tuple[int, int]) -> Window:
    """A square around the most central source, small enough for its outlines to be told apart."""
    if not len(rows["x"]):
        return Window.whole(shape).cut_to(Window(0, PICTURE_SIDE, 0, PICTURE_SIDE))
    central = np.hypot(*(rows[axis] - np.median(rows[axis]) for axis in "xy")).argmin()
    centre, side = {axis: rows[axis][central] for axis in "xy"}, PICTURE_SIDE
    while True:
        window = slid_inside(window_on(centre, side), shape)
        if window.holds(rows["x"], rows["y"]).sum() <= MOST_OUTLINES:
            return window
        side = side * 3 // 4


def read_windows(tile: Tile, windows: Sequence[Window], scratch: Path) -> list[np.ndarray]:
    """Nothing for a tile that is slow to unpack, or that is gone since it was processed."""
    unpacked = sum(
        (plane.file.end if plane.file.packing else 0)
        + plane.tile_compressed * plane.planes * np.prod(plane.shape) * plane.stored_type.itemsize
        for plane in tile.planes
    )
    if unpacked > MOST_UNPACKED_BYTES:
        return []
    try:
        with open_tile(tile, scratch) as source:
            return [source.read(window).data for window in windows]
    except SkytreeError:
        return []
