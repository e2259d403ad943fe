"""A run folder's memory of the images that it has seen, so that no id changes hands."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skytree.core.errors import SkytreeError
from skytree.io.names import Named, digest_of, name_tiles, named_in
from skytree.io.tables.catalog import first_ids, read_table
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import replacing
from skytree.survey.folder import CATALOG_FITS, REGISTER
from skytree.survey.job import IDS_PER_TILE, id_bases

REGISTER_FORMAT = 1


def enrol(
    directory: Path, tiles: Sequence[Tile | FailedTile]
) -> tuple[list[Tile | FailedTile], dict[str, Named]]:
    """Name the tiles, and give each name its ids and its arrival. The folder must be locked."""
    known = remembered(directory)
    named, records = name_tiles(tiles, known)
    now = 1 + max((record.arrival for record in known), default=-1)
    present, absent = records[: len(named)], records[len(named) :]
    new = id_bases((r.name for r in present if not r.id_base), (r.id_base for r in records))
    digest = functools.cache(digest_of)
    present = [r if r.id_base else replace(r, id_base=new[r.name], arrival=now) for r in present]
    present = [replace(r, digest=digest(Path(r.file)) or r.digest) for r in present]
    with replacing(directory / REGISTER) as path:
        entries = [vars(record) for record in (*present, *absent)]
        path.write_text(json.dumps({"format": REGISTER_FORMAT, "tiles": entries}))
    return named, {record.name: record for record in present}


def remembered(directory: Path) -> list[Named]:
    """The register; or where it is missing or damaged, what the folder's catalog tells."""
    path = directory / REGISTER
    try:
        stored = json.loads(path.read_text())
        if (version := stored["format"]) != REGISTER_FORMAT:
            raise SkytreeError(
                f"{path}: is in format {version}, which needs another skytree version"
            )
        return [Named(**entry) for entry in stored["tiles"]]
    except (OSError, ValueError, KeyError, TypeError):
        return _from_catalog(directory / CATALOG_FITS)


def _from_catalog(path: Path) -> list[Named]:
    try:
        tiles = read_table(path, "TILES")
        records, ids = named_in(tiles), first_ids(path, tiles["rows"].tolist())
    except (SkytreeError, LookupError):
        return []
    return [
        replace(record, digest=digest_of(Path(record.file)), id_base=first - first % IDS_PER_TILE)
        for record, first in zip(records, ids, strict=True)
    ]
