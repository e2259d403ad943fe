"""objects.fits and objects.csv, joined from a piece for each home."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.config import Config
from skytree.core.sphere import cap_of, directions_of
from skytree.io.tables import catalog, csv_text
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.write.owned import replacing
from skytree.survey.objects import files
from skytree.survey.objects.combine import combine
from skytree.survey.objects.link import Home
from skytree.survey.products import layout
from skytree.survey.tile.rows import typed

if TYPE_CHECKING:
    from skytree.survey.cluster.pool import Pool

CLASS_WIDTH = len("unknown")


@dataclass(frozen=True)
class Piece:
    """Some objects' rows, in the scratch folder; and beside them the same as CSV."""

    path: Path
    count: int

    @property
    def text(self) -> Path:
        return self.path.with_suffix(".csv")

    def rows(self) -> dict[str, np.ndarray]:
        return read_rows(self.path)

    def cap(self) -> np.ndarray:
        rows = self.rows()
        placed = np.isfinite(rows["ra"])
        directions = directions_of(rows["ra"][placed], rows["dec"][placed])
        return cap_of(directions) if placed.any() else np.full(4, np.nan)


def start_pieces(
    config: Config,
    homes: Sequence[Home],
    zeropoints: Mapping[str, float],
    pool: Pool,
    scratch: Path,
) -> list[Future[Piece]]:
    return [
        pool.submit(partial(_combined, config, home, zeropoints, scratch / f"objects-{n}.bin"), n)
        for n, home in enumerate(homes)
    ]


def write_piece(config: Config, values: Mapping[str, np.ndarray], path: Path) -> Piece:
    piece = Piece(path, len(values["object_id"]))
    rows = {
        c.name: typed(c, values.get(c.name), piece.count) for c in layout.object_columns(config)
    }
    with piece.text.open("wb") as file:
        file.writelines(csv_text.lines(list(rows.values())))
    with replacing(path) as draft:  # `values` may be mapped from the old file
        write_rows(draft, rows)
    return piece


def write_objects(
    config: Config, pieces: Sequence[Piece], summaries: Sequence[Mapping[str, Any]], drafts: Path
) -> dict[str, int]:
    """Write both files into `drafts`, and count the objects."""
    columns = layout.in_units(layout.object_columns(config), summaries)
    cards: catalog.Cards = [("EXTNAME", "OBJECTS"), ("RADESYS", "ICRS")]
    with catalog.new_fits(drafts / files.OBJECTS_FITS) as file:
        catalog.write_table(file, columns, map(Piece.rows, pieces), {"class": CLASS_WIDTH}, cards)
    names = [column.name for column in columns]
    csv_text.join(drafts / files.OBJECTS_CSV, names, (piece.text for piece in pieces))
    return {"objects": sum(piece.count for piece in pieces)}


def _combined(config: Config, home: Home, zeropoints: Mapping[str, float], path: Path) -> Piece:
    return write_piece(config, combine(home, zeropoints), path)
