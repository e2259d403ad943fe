"""report.html: what needs attention and what was found, in one file that needs no network.

Every list in it is cut short and every plot is of a sample, so it is small for any survey.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style

from skytree.catalog.columns import Rows
from skytree.catalog.tiles import TILE_COLUMNS
from skytree.core.starless import NO_STARS_NOTE, starless_tiles
from skytree.io.tables.catalog_sample import sample_rows
from skytree.io.tile import Tile
from skytree.view import charts
from skytree.view.report import figures, psf
from skytree.view.report import tiles as close_up
from skytree.view.report.outliers import Outlier, depth_column, find_outliers, width_column
from skytree.view.stored import is_summed

Record = Mapping[str, Any]

PLOTTED = ("is_primary", "flags", "class", "mag_total", "flux_total", "r50", "p_star", "ra", "dec")
PLOTTED_OF_CUBES = ("channel", "snr", "ra", "dec")
MOST_ROWS = 20_000
MOST_LINES = 20  # of a table
MOST_NAMES = 5  # of tiles, in one cell
LONGEST_TEXT = 600
MOST_BANDS, COLOUR_SNR = 6, 10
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
    bands = record["config"]["bands"]
    plotted = PLOTTED_OF_CUBES if cubes else PLOTTED + tuple(_colour_columns(bands))
    rows, step = sample_rows(catalog, "CATALOG", plotted, MOST_ROWS)
    examples = [] if cubes else close_up.choose(tiles, outliers, done)
    with style.context("default"):  # whatever a notebook has chosen for its own plots
        sections = {
            "Needs attention": _attention(record, tiles, outliers),
            "Totals": _totals(record, tiles),
            "Sources and residuals": close_up.pictures(
                examples, path.parent, residuals=not is_summed(record)
            ),
            "The PSF": psf.sections(examples, path.parent, residuals=not is_summed(record)),
            "The catalog": _charts(_catalog_charts(rows, step, tiles, outliers), step),
            "Colours": _charts(_colour_charts(rows, bands), step),
            "The most variable objects": _variables(record),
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
        _alarm(starless_tiles(record["notes"])),
        *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
        "</html>\n",
    ]
    # A file's name may hold bytes that are no text in any encoding.
    path.write_text("\n".join(page), encoding="utf-8", errors="backslashreplace")


def _alarm(starless: Sequence[str]) -> str:
    if not starless:
        return ""
    return f'<p class="alarm"><b>No PSF for {_text(_names(starless))}:</b> {NO_STARS_NOTE}.</p>'


def _attention(record: Record, tiles: Rows, outliers: Sequence[Outlier]) -> str:
    odd = [
        (tiles["tile"][o.index], charts.TILE_LABELS.get(o.quantity, o.quantity), o.value, o.usual)
        for o in outliers
    ]
    parts = {
        "Failed tiles": _table(("Tile", "Cause"), list(record["failed"].items())),
        "Notes": _table(("Tiles", "Note"), [(_names(t), n) for n, t in record["notes"].items()]),
        "Tiles that stand out": _table(("Tile", "In", "Its value", "The median"), odd),
    }
    found = "".join(f"<h3>{title}</h3>{table}" for title, table in parts.items() if table)
    if not found:
        return '<p class="calm">Nothing: no tile failed, has a note or stands out.</p>'
    return f'<div class="attention">{found}</div>'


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


def _catalog_charts(
    rows: Rows, step: int, tiles: Rows, outliers: Sequence[Outlier]
) -> Iterator[charts.Chart]:
    if "channel" in rows:
        yield charts.lines(rows)
    else:
        yield charts.counts(rows, charts.survey_area(rows, tiles), step)
        yield from (charts.sizes(rows), charts.p_star(rows))
    yield charts.sky(rows)
    for column in (width_column(tiles), depth_column(tiles)) if len(tiles["tile"]) > 1 else ():
        odd = [outlier.index for outlier in outliers if outlier.quantity == column]
        yield charts.by_tile(tiles, column, np.isin(np.arange(len(tiles["tile"])), odd))


def _colour_columns(bands: Sequence[str]) -> Iterator[str]:
    for band in bands[:MOST_BANDS]:
        yield from (f"{kind}_total_{band}" for kind in ("mag", "flux", "fluxerr"))


def _colour_charts(rows: Rows, bands: Sequence[str]) -> Iterator[charts.Chart]:
    """Of neighbouring bands, and of the sources that are clear in each of them."""

    def clear_in(*some: str) -> Rows:
        snr = [rows[f"flux_total_{band}"] / rows[f"fluxerr_total_{band}"] for band in some]
        return {name: values[np.min(snr, axis=0) > COLOUR_SNR] for name, values in rows.items()}

    bands = bands[:MOST_BANDS]
    with np.errstate(all="ignore"):
        for blue, red in itertools.pairwise(bands):
            yield charts.colour_magnitude(clear_in(blue, red), blue, red)
        for three in zip(bands, bands[1:], bands[2:], strict=False):
            yield charts.colour_colour(clear_in(*three), *three, "total")


def _charts(drawn: Iterable[charts.Chart], step: int) -> str:
    shown = "".join(figures.chart(chart) for chart in list(drawn) if chart.points)
    sampled = f'<p class="quiet">Drawn from one row in {step:,}.</p>' if step > 1 else ""
    return shown and f'<div class="figures">{shown}</div>{sampled}'


def _variables(record: Record) -> str:
    if not (listed := record.get("most_variable")):
        return "" if listed is None else '<p class="quiet">None varies by over 3 sigma.</p>'
    forms = {"object_id": "d", "ra": ".6f", "dec": "+.6f"}
    lines = [[format(v, forms[k]) if k in forms else v for k, v in row.items()] for row in listed]
    return _table(list(listed[0]), lines)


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
