"""forced.fits and forced.csv, joined from the tiles' forced rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from skytree.catalog.sources import forced_columns
from skytree.config import Config
from skytree.io.tables import catalog, csv_text
from skytree.io.tables.positions import Positions
from skytree.io.tables.rows import read_rows
from skytree.survey import folder
from skytree.survey.job import Finished
from skytree.survey.products import layout
from skytree.survey.tile.rows import typed


def write_forced(
    config: Config, tiles: Sequence[Finished], tiles_table: Mapping[str, np.ndarray], drafts: Path
) -> dict[str, int]:
    """Write both files into `drafts`, the run's scratch folder; count the positions and misses."""
    positions, summaries = Positions.load(drafts / folder.POSITIONS), [t.summary for t in tiles]
    # Bands share the flux columns here, so a unit holds only if all of them agree.
    units = [{"unit": s[f"unit_{band}"]} for s in summaries for band in config.bands]
    columns = layout.in_units(forced_columns(config.photometry.apertures), units or summaries)
    paths = [
        folder.tile_folder(config.output.directory, t.name) / folder.FORCED_ROWS for t in tiles
    ]

    missed = np.ones(len(positions.ids), bool)
    held = {path: read_rows(path)["row"].copy() for path in paths}
    for rows in held.values():
        missed[rows] = False
    given = {"id": positions.ids, "ra": positions.ra, "dec": positions.dec}
    known = {name: values[missed] for name, values in given.items() if values is not None}
    leftover = {c.name: typed(c, known.get(c.name), int(missed.sum())) for c in columns}

    def parts() -> Iterator[Mapping[str, np.ndarray]]:
        yield from (read_rows(path) for path, rows in held.items() if len(rows))
        yield leftover

    widths: dict[str, int] = {}
    with (drafts / folder.FORCED_CSV).open("wb") as file:
        file.write(csv_text.header_line(column.name for column in columns))
        for part in parts():
            file.writelines(csv_text.lines([part[column.name] for column in columns]))
            for name, width in catalog.text_widths(part).items():
                widths[name] = max(width, widths.get(name, 1))
    tile_columns = layout.in_units(layout.tile_columns(config), summaries)
    catalog.write_fits(
        drafts / folder.FORCED_FITS, columns, parts(), widths, tile_columns, tiles_table
    )
    return {"positions": len(missed), "positions_missed": int(missed.sum())}
