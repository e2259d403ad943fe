"""The survey's catalogs, joined from the tiles' rows one tile at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skytree.catalog.columns import Column
from skytree.config import Config
from skytree.io.tables import catalog, csv_text
from skytree.io.tile import FailedTile
from skytree.survey import folder
from skytree.survey.cluster.pool import Pool
from skytree.survey.job import Finished
from skytree.survey.objects.link import Part
from skytree.survey.products import layout
from skytree.survey.products.forced_table import write_forced
from skytree.survey.tile.rows import typed


def catalog_names(config: Config) -> list[str]:
    parquet = [folder.CATALOG_PARQUET] if config.output.parquet else []
    forced = [folder.FORCED_CSV, folder.FORCED_FITS] if config.photometry.positions else []
    return [*forced, folder.CATALOG_CSV, *parquet, folder.CATALOG_FITS]


def write_catalogs(
    config: Config,
    outcomes: Sequence[Finished | FailedTile],
    linked: Mapping[str, Part],
    pool: Pool,
    drafts: Path,
) -> dict[str, int]:
    """Write `catalog_names` into `drafts`, and count the rows, primaries, stars and galaxies."""
    tiles = [outcome for outcome in outcomes if isinstance(outcome, Finished)]
    parts = [linked[tile.name] for tile in tiles]
    declared = layout.survey_columns(config)
    names = [column.name for column in declared]
    texts = [
        pool.submit(partial(_write_text, part, names, drafts / f"{number}.csv"), number)
        for number, part in enumerate(parts)
    ]

    summaries = [tile.summary for tile in tiles]
    columns = layout.in_units(declared, summaries)
    tile_columns = layout.in_units(layout.tile_columns(config), summaries)
    counts, widths = _survey_parts(parts)
    summary = _tiles_table(tile_columns, outcomes, counts)
    catalog.write_fits(
        drafts / folder.CATALOG_FITS,
        columns,
        map(Part.rows, parts),
        widths,
        tile_columns,
        summary,
    )
    if config.output.parquet:
        catalog.write_parquet(drafts / folder.CATALOG_PARQUET, columns, map(Part.rows, parts))
    csv_text.join(drafts / folder.CATALOG_CSV, names, map(pool.result, texts))
    totals = {name: int(summary[name].sum()) for name in ("rows", "primary", "stars", "galaxies")}
    if config.photometry.positions:
        totals |= write_forced(config, tiles, summary, drafts)
    return totals


def _write_text(part: Part, names: Sequence[str], path: Path) -> Path:
    rows = part.rows()
    with path.open("wb") as file:
        file.writelines(csv_text.lines([rows[name] for name in names]))
    return path


def _survey_parts(parts: Sequence[Part]) -> tuple[dict[str, dict[str, int]], dict[str, int]]:
    """Each tile's counts, and the width that FITS needs for each column of text."""
    counts: dict[str, dict[str, int]] = {}
    widths: dict[str, int] = {}
    for part in parts:
        rows = part.rows()
        classes = rows["class"][rows["is_primary"]] if "class" in rows else np.array([], str)
        counts[part.name] = {
            "rows": len(rows["id"]),
            "primary": int(rows["is_primary"].sum()),
            "stars": int((classes == "star").sum()),
            "galaxies": int((classes == "galaxy").sum()),
        }
        for name, width in catalog.text_widths(rows).items():
            widths[name] = max(width, widths.get(name, 0))
    return counts, widths


def _tiles_table(
    columns: Sequence[Column],
    outcomes: Sequence[Finished | FailedTile],
    counts: Mapping[str, Mapping[str, int]],
) -> dict[str, np.ndarray]:
    def row(tile: Finished | FailedTile) -> dict[str, Any]:
        if isinstance(tile, FailedTile):
            return {"status": "failed", "file": str(tile.path), "notes": tile.cause}
        notes = "; ".join(tile.effort.notes)
        return {"status": "done", "notes": notes, **tile.summary, **counts[tile.name]}

    rows = [{"tile": tile.name, **row(tile)} for tile in outcomes]
    return {
        column.name: typed(column, [r.get(column.name, column.null) for r in rows], len(rows))
        for column in columns
    }
