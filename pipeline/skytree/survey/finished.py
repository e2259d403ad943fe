"""A finished run, as `skytree.run` and `skytree.open` return it."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.errors import SkytreeError
from skytree.io.catalog import read_table
from skytree.survey import folder

if TYPE_CHECKING:
    from astropy.table import Table

MOST_LINES_OF_A_KIND = 8


class Run:
    """A run's folder. Tables are read on first use.

    directory: the folder.
    record: its run.json, with the resolved config, versions, devices, times and notes.
    """

    def __init__(self, directory: Path, record: dict[str, Any]) -> None:
        self.directory, self.record = directory, record

    def __repr__(self) -> str:
        return f"<skytree run in {self.directory}: {self.record['rows']:,} rows>"

    @cached_property
    def catalog(self) -> Table:
        """Every row. Select `is_primary` for each real object once."""
        return read_table(self.directory / folder.CATALOG_FITS, "CATALOG")

    @cached_property
    def tiles(self) -> Table:
        """A row per tile, with its seeing, sky, noise, depth, usable area and counts."""
        return read_table(self.directory / folder.CATALOG_FITS, "TILES")

    @property
    def failed(self) -> dict[str, str]:
        """The name of each tile that failed, and why."""
        return self.record["failed"]

    def summary(self) -> str:
        """What the run found, what went wrong and where to look, in a few lines."""
        record = self.record
        notes = [
            f"Note ({tiles[0] if len(tiles) == 1 else f'{len(tiles)} tiles'}): {note}"
            for note, tiles in record["notes"].items()
        ]
        failures = [f"Failed ({name}): {cause}" for name, cause in self.failed.items()]
        reused = f" ({record['reused']:,} kept from before)" if record["reused"] else ""
        devices = ", ".join(sorted({name.partition(" on ")[0] for name in record["devices"]}))
        return "\n".join(
            [
                *_first_few(notes),
                *_first_few(failures),
                f"{record['tiles'] - len(self.failed):,} of {record['tiles']:,} tiles done{reused}"
                f" in {record['wall_seconds']['total']:.1f} s, by {record['workers']} ({devices}).",
                f"{record['primary']:,} sources: {record['stars']:,} stars and "
                f"{record['galaxies']:,} galaxies, in {record['rows']:,} rows.",
                f"Catalog: {self.directory / folder.CATALOG_FITS} (and .csv)",
            ]
        )


def open_run(directory: str | Path) -> Run:
    """The finished run in this folder."""
    path = Path(directory).expanduser().absolute() / folder.RUN_RECORD
    try:
        record = json.loads(path.read_text())
        version = record["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise SkytreeError(f"{path.parent}: holds no finished skytree run") from None
    if version != folder.FOLDER_FORMAT:
        raise SkytreeError(f"{path}: is in format {version}, which needs another skytree version")
    return Run(path.parent, record)


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LINES_OF_A_KIND
    if more <= 0:
        return lines
    return [*lines[:MOST_LINES_OF_A_KIND], f"...and {more:,} more in {folder.RUN_RECORD}"]
