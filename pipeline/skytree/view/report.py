"""report.html: what ran, what failed and what stands out, in one file that needs no network.

Every list in it is cut short and every plot is of a sample, so it is small for any survey.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from skytree.catalog.columns import Rows
from skytree.catalog.outlines import COLOURS
from skytree.catalog.tiles import TILE_COLUMNS
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.source import open_tile
from skytree.io.tables.catalog_sample import sample_rows
from skytree.io.tables.rows import read_rows
from skytree.io.tile import Tile
from skytree.view import charts, svg
from skytree.view.outliers import FEWEST_TILES, Outlier, depth_column, find_outliers, width_column
from skytree.view.windows import slid_inside, window_on

Record = Mapping[str, Any]

PLOTTED = ("is_primary", "flags", "class", "mag_total", "flux_total", "r50", "p_star", "ra", "dec")
PLOTTED_OF_CUBES = ("channel", "snr", "ra", "dec")
MOST_ROWS = 20_000
MOST_LINES = 20  # of a table
MOST_NAMES = 5  # of tiles, in one cell
LONGEST_TEXT = 600
PICTURE_SIDE, MOST_OUTLINES = 512, 500
MOST_UNPACKED_BYTES = 32 << 20  # that a picture is worth
# The page may load nothing and run nothing, whatever a file's name holds.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(
    path: Path, catalog: Path, record: Record, done: Mapping[str, tuple[Tile, Path]]
) -> None:
    """`record` is run.json, and `done` has each finished tile with the file of its rows.

    Compressed images are unpacked beside `path`.
    """
    tiles, _ = sample_rows(catalog, "TILES", [column.name for column in TILE_COLUMNS])
    outliers = find_outliers(tiles)
    directory = record["config"]["output"]["directory"]
    cubes = record["config"]["cube"]  # whose rows have no classes, sizes or outlines
    rows, step = sample_rows(catalog, "CATALOG", PLOTTED_OF_CUBES if cubes else PLOTTED, MOST_ROWS)
    sections = {
        "Failed tiles": _table(("Tile", "Cause"), list(record["failed"].items())),
        "Notes": _table(("Tiles", "Note"), [(_names(t), n) for n, t in record["notes"].items()]),
        "Sources on the image": "" if cubes else _pictures(tiles, outliers, done, path.parent),
        "The catalog": _charts(rows, step, tiles, outliers),
        "Tiles that stand out": _outliers(tiles, outliers),
        "Tiles": _tiles(tiles),
        "What ran": _what_ran(record),
    }
    page = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>skytree: {_text(Path(directory).name)}</title>",
        f"<style>{resources.files(__package__).joinpath('report.css').read_text()}</style>",
        f'<h1>skytree report</h1><div class="quiet">{_text(directory)}</div>',
        _totals(record, tiles),
        *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
        "</html>\n",
    ]
    # A file's name may hold bytes that are no text in any encoding.
    path.write_text("\n".join(page), encoding="utf-8", errors="backslashreplace")


def _totals(record: Record, tiles: Rows) -> str:
    failed = len(record["failed"])
    totals = {
        "Tiles done": f"{record['tiles'] - failed:,} of {record['tiles']:,}",
        "Sources": f"{record['primary']:,}",
    }
    if not record["config"]["cube"]:
        totals |= {"Stars": f"{record['stars']:,}", "Galaxies": f"{record['galaxies']:,}"}
    for column in width_column(tiles), depth_column(tiles):
        if len(known := tiles[column][np.isfinite(tiles[column])]):
            totals[charts.TILE_LABELS[column]] = _cell(np.median(known))
    boxes = [f"<div><b>{value}</b>{label}</div>" for label, value in totals.items()]
    if failed:
        boxes.insert(1, f'<div class="bad"><b>{failed:,}</b>Failed</div>')
    return f'<div class="totals">{"".join(boxes)}</div>'


def _pictures(
    tiles: Rows, outliers: Sequence[Outlier], done: Mapping[str, tuple[Tile, Path]], scratch: Path
) -> str:
    """The middle of the tile with the median number of sources, and of the oddest or fullest."""
    ranked = [i for i in np.argsort(tiles["primary"], stable=True) if tiles["tile"][i] in done]
    chosen = {ranked[(len(ranked) - 1) // 2]: "a typical tile"}
    if outliers:
        chosen[outliers[0].index] = f"which stands out in {outliers[0].quantity}"
    else:
        chosen.setdefault(ranked[-1], "which has the most sources")
    figures = []
    for index, why in chosen.items():
        tile, path = done[tiles["tile"][index]]
        rows = read_rows(path)
        window = _middle(rows, tile.shape)
        if (pixels := _pixels(tile, window, scratch)) is not None:
            title = tile.name if len(done) == 1 else f"{tile.name}, {why}"
            title += f" (x {window.x0} to {window.x1}, y {window.y0} to {window.y1})"
            figures.append(_figure(title, svg.draw_sources(pixels, window, rows, title)))
    key = " ".join(f'<span style="color:{c}">●&nbsp;{kind}</span>' for kind, c in COLOURS.items())
    pictures = f'<div class="figures pictures">{"".join(figures)}</div>'
    return f'{pictures}<p class="quiet">{key}</p>' if figures else ""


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


def _pixels(tile: Tile, window: Window, scratch: Path) -> np.ndarray | None:
    """None for a tile that is slow to unpack, or that is gone since it was processed."""
    unpacked = sum(
        (plane.file.end if plane.file.packing else 0)
        + plane.tile_compressed * plane.planes * np.prod(plane.shape) * plane.stored_type.itemsize
        for plane in tile.planes
    )
    if unpacked > MOST_UNPACKED_BYTES:
        return None
    try:
        with open_tile(tile, scratch) as source:
            return source.read(window).data
    except SkytreeError:
        return None


def _charts(rows: Rows, step: int, tiles: Rows, outliers: Sequence[Outlier]) -> str:
    if "channel" in rows:
        drawn = [charts.lines(rows), charts.sky(rows)]
    else:
        drawn = [charts.counts(rows, charts.survey_area(rows, tiles), step)]
        drawn += charts.sizes(rows), charts.p_star(rows), charts.sky(rows)
    for column in (width_column(tiles), depth_column(tiles)) if len(tiles["tile"]) > 1 else ():
        odd = [outlier.index for outlier in outliers if outlier.quantity == column]
        drawn.append(charts.by_tile(tiles, column, np.isin(np.arange(len(tiles["tile"])), odd)))
    figures = "".join(_figure(c.title, svg.draw_chart(c)) for c in drawn if c.points)
    sampled = f'<p class="quiet">Drawn from one row in {step:,}.</p>' if step > 1 else ""
    return figures and f'<div class="figures">{figures}</div>{sampled}'


def _outliers(tiles: Rows, outliers: Sequence[Outlier]) -> str:
    if (tiles["status"] == "done").sum() < FEWEST_TILES:
        return ""
    lines = [
        (tiles["tile"][o.index], charts.TILE_LABELS.get(o.quantity, o.quantity), o.value, o.usual)
        for o in outliers
    ]
    even = "<p>None does, in seeing, depth, sources per megapixel or usable share.</p>"
    return _table(("Tile", "In", "Its value", "The median"), lines) or even


def _tiles(tiles: Rows) -> str:
    columns = ["tile", width_column(tiles), depth_column(tiles), "sky", "noise", "psf_stars"]
    columns += "primary", "stars", "galaxies"
    lines = zip(*(tiles[name][tiles["status"] == "done"] for name in columns), strict=True)
    return _table([charts.TILE_LABELS.get(name, name) for name in columns], list(lines))


def _what_ran(record: Record) -> str:
    lines = {
        "Workers": record["workers"],
        "Devices": _names(record["devices"]),
        "Tiles kept from before": record["reused"],
        "Seconds": _pairs(record["wall_seconds"]),
        "Seconds, summed over tiles": _pairs(record["stage_seconds"]),
        "Versions": _pairs(record["versions"]),
    }
    settings = "\n".join(_text(line) for line in _settings(record["config"]))
    config = f"<details><summary>Config</summary><pre>{settings}</pre></details>"
    return _table((), list(lines.items())) + config


def _settings(config: Record) -> Iterator[str]:
    for key, value in config.items():
        if key == "tiles" and len(value) > MOST_NAMES:
            value = [*value[:MOST_NAMES], f"and {len(value) - MOST_NAMES:,} more"]
        yield f"{key}: {json.dumps(value, ensure_ascii=False)}"


def _table(head: Sequence[str], lines: Sequence[Iterable[Any]]) -> str:
    if not lines:
        return ""
    cells = ["".join(f"<th>{title}</th>" for title in head)]
    cells += ["".join(f"<td>{_cell(value)}</td>" for value in line) for line in lines[:MOST_LINES]]
    table = "<table>" + "\n".join(f"<tr>{line}</tr>" for line in cells if line) + "</table>"
    if (more := len(lines) - MOST_LINES) > 0:
        table += f'<p class="quiet">And {more:,} more: see the TILES table of catalog.fits.</p>'
    return table


def _figure(title: str, drawing: str) -> str:
    return f"<figure><figcaption>{_text(title)}</figcaption>{drawing}</figure>\n"


def _cell(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        digits = ",.0f" if 1e3 <= abs(float(value)) < 1e9 else "#.4g"
        return format(value, digits) if np.isfinite(value) else "–"
    return _text(value)


def _pairs(values: Record) -> str:
    return ", ".join(
        f"{k} {v:.1f}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items()
    )


def _names(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _text(text: str) -> str:
    return escape(text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…")
