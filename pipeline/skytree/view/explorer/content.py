"""What the explorer shows, as values for JSON: windows of tiles, side by side, and their rows."""

from __future__ import annotations

import base64
import itertools
import math
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from skytree.catalog.columns import Rows
from skytree.catalog.flags import Flag
from skytree.catalog.outlines import COLOURS, ellipses, kinds
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.view import charts
from skytree.view.explorer.trees import FRACTIONS, branches_of
from skytree.view.images import IMAGE, MODEL, RESIDUAL, Images
from skytree.view.results import Columns
from skytree.view.stretch import signed, stretched, white_of
from skytree.view.windows import Range, window_of

WIDEST = 4096  # pixels of one tile, unless more are asked for
MOST_PIXELS, MOST_TILES = 2 * 2048**2, 36  # of several tiles
MOST_ROWS = 100_000
GAP = 0.06  # between tiles, in the largest one's sides
GREY_LEVELS, HUES = 96, 233  # 0 is blank, or the sky; more greys would only record the noise
LEAST_R50 = 0.2  # pixels; a smaller one is noise, and would stretch the axis
PRECISE = ("x", "y", "ra", "dec", "mjd")
SEGMENTS = "segmentation"


def gather(images: Images, tile: str | None, x: Range, y: Range) -> dict[str, Any]:
    notes: list[str] = []
    windows = _windows(images, tile, x, y, notes)
    corners = dict(zip(windows, _corners(list(windows.values())), strict=True))
    rows = _rows(images, windows, notes)
    shift = np.zeros((len(rows["x"]), 5))
    panels = []
    for name, window in windows.items():
        left, bottom = corners[name]
        shift[rows["tile"] == name, :2] = left - window.x0, bottom - window.y0
        panels.append({"left": left, "bottom": bottom} | _panel(images, name, window, notes))
    right = max(panel["left"] + panel["width"] for panel in panels)
    top = max(panel["bottom"] + panel["height"] for panel in panels)
    left, bottom = np.min(list(corners.values()), axis=0).tolist()
    outlines = dict(zip(("x", "y", "a", "b", "angle"), (ellipses(rows) + shift).T, strict=True))
    return {
        "extent": [left - 0.5, right - 0.5, bottom - 0.5, top - 0.5],
        "panels": panels,
        "notes": list(dict.fromkeys(notes)),
        "outlines": {name: _packed(values.astype("f4")) for name, values in outlines.items()},
        "kinds": _column(kinds({"class": rows["class"], "is_primary": _is_whole(rows)})),
        "colours": COLOURS,
        "columns": [_described(images, name, rows[name]) for name in rows],
        "plots": list(_plots(rows)),
        "flags": [[flag.value, flag.name, flag.meaning] for flag in Flag],
        "fractions": FRACTIONS,
    }


def _windows(
    images: Images, tile: str | None, x: Range, y: Range, notes: list[str]
) -> dict[str, Window]:
    names = [images.name_of(tile)] if tile is not None or x or y else images.names[:MOST_TILES]
    windows: dict[str, Window] = {}
    for name in map(images.name_of, names):
        whole = images.whole(name)
        window = window_of(whole.shape, x, y, WIDEST).cut_to(whole)
        if not all(window.shape):
            raise SkytreeError(f"x, y: that range lies outside tile {name}")
        if windows and sum(math.prod(w.shape) for w in (*windows.values(), window)) > MOST_PIXELS:
            break
        windows[name] = window
        if window != whole:
            place = f"x {window.x0} to {window.x1} and y {window.y0} to {window.y1}"
            notes.append(f"Only {place} of {name} are shown; choose with x and y.")
    if tile is None and len(windows) < len(images.names):
        count = f"{len(windows):,} of {len(images.names):,} tiles"
        notes.append(f"Only the first {count} are shown; choose another by its name.")
    return windows


def _corners(windows: list[Window]) -> Iterator[tuple[int, int]]:
    """One window stays in its tile's pixels. Several fill a square, from the bottom left."""
    if len(windows) == 1:
        yield windows[0].x0, windows[0].y0
        return
    across = math.ceil(math.sqrt(len(windows)))
    height, width = np.max([window.shape for window in windows], axis=0)
    gap = round(GAP * max(height, width))
    for number in range(len(windows)):
        yield number % across * int(width + gap), number // across * int(height + gap)


def _rows(images: Images, windows: dict[str, Window], notes: list[str]) -> Columns:
    """Those in the windows, the clearest first."""
    rows = Columns(images.results.catalog)
    tile, x, y = rows["tile"], rows["x"], rows["y"]
    inside = [(tile == name) & window.holds(x, y) for name, window in windows.items()]
    chosen = np.flatnonzero(np.any(inside, axis=0))
    if len(chosen) > MOST_ROWS:
        notes.append(f"The rows are a random sample: {MOST_ROWS:,} of {len(chosen):,}.")
        chosen = np.random.default_rng(0).choice(chosen, MOST_ROWS, replace=False)
    return rows.where(chosen[np.argsort(-rows["snr"][chosen], stable=True)])


def _panel(images: Images, tile: str, window: Window, notes: list[str]) -> dict[str, Any]:
    """One tile's layers and tree. A layer that cannot be had is left out, with a note."""
    planes = {IMAGE: images.read(tile, window)}
    for kind in MODEL, RESIDUAL, "sky", SEGMENTS:
        try:
            planes[kind] = images.read(tile, window, kind)
        except SkytreeError as error:
            if kind != "sky":  # which only levels the tree
                notes.append(f"No {kind}: {str(error).rpartition(os.sep)[2]}.")
    sky, noise = images.levels(tile) or (0.0, 1.0)
    light = planes[IMAGE] - planes.pop("sky", sky)
    layers = {SEGMENTS: _hues(planes.pop(SEGMENTS))} if SEGMENTS in planes else {}
    # One stretch for both, so that a model looks like its source.
    white = white_of(planes[IMAGE], (sky, noise))
    for kind, pixels in planes.items():
        levels = sky * (kind == IMAGE), noise
        greys = signed(pixels, levels) if kind == RESIDUAL else stretched(pixels, levels, white)
        layers[kind] = np.nan_to_num(1.5 + greys * (GREY_LEVELS - 1)).astype("u1")
    fwhm = float(np.ma.filled(images.about(tile)["fwhm"], 3.0))
    return {
        "name": tile,
        "height": window.shape[0],
        "width": window.shape[1],
        "fwhm": fwhm,
        "layers": {kind: _packed(values) for kind, values in layers.items()},
        "branches": {name: _packed(v) for name, v in branches_of(light / noise, fwhm).items()},
    }


def _is_whole(rows: Rows) -> np.ndarray:
    """Each tile is shown apart, so a source keeps its class's colour though another saw it too."""
    return rows["is_primary"] | (rows["flags"] & Flag.DUPLICATE > 0)


def _hues(labels: np.ndarray) -> np.ndarray:
    return np.where(labels > 0, labels % HUES + 1, 0).astype("u1")


def _plots(rows: Rows) -> Iterator[dict[str, Any]]:
    """Each with its axes' labels and values."""
    magnitude = charts.magnitudes(rows)
    size = np.log10(np.maximum(rows["r50"], LEAST_R50)), "log r50 (pixels)"
    axes = {"Size against magnitude": (magnitude, size)}
    axes["p_star against magnitude"] = magnitude, (rows["p_star"], "p_star")
    if "chi2" in rows and (rows["chi2"] > 0).any():
        chi2 = np.where(rows["chi2"] > 0, rows["chi2"], np.nan)
        axes["χ² against magnitude"] = magnitude, (np.log10(chi2), "log chi2")
    prefix = "flux_total_"
    bands = [name.removeprefix(prefix) for name in rows if name.startswith(prefix)]
    in_band = {band: charts.magnitudes(rows, f"total_{band}")[0] for band in bands}
    colours = [(in_band[a] - in_band[b], f"{a} − {b}") for a, b in itertools.pairwise(bands)]
    axes |= {f"{colour[1]} against magnitude": (magnitude, colour) for colour in colours}
    axes |= {f"{b[1]} against {a[1]}": (a, b) for a, b in itertools.pairwise(colours)}
    for title, ((x, x_label), (y, y_label)) in axes.items():
        values = {"x": _packed(x.astype("f4")), "y": _packed(y.astype("f4"))}
        yield {"title": title, "xLabel": x_label, "yLabel": y_label, **values}


def _described(images: Images, name: str, values: np.ndarray) -> dict[str, Any]:
    column = images.results.catalog[name]
    if values.dtype.kind == "f" and name not in PRECISE:
        with np.errstate(over="ignore"):
            values = values.astype("f4")
    about = {"name": name, "unit": str(column.unit or ""), "meaning": column.description or ""}
    return about | _column(values)


def _column(values: np.ndarray) -> dict[str, Any]:
    """Text and booleans are places in a list of words. A double holds an id's 15 digits."""
    if values.dtype.kind in "fiu":
        return {"values": _packed(values if values.dtype.kind == "f" else values.astype("f8"))}
    words, places = np.unique(values, return_inverse=True)
    return {"values": _packed(places.astype("i4")), "words": [str(word) for word in words.tolist()]}


def _packed(values: np.ndarray) -> dict[str, str]:
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    deflated = zlib.compress(little.tobytes(), level=1)
    return {"dtype": little.dtype.name, "deflated": base64.b64encode(deflated).decode()}
