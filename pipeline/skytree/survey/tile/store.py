"""A finished tile's folder: writing it, and telling whether an earlier run's can be kept."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from skytree.io.write.owned import OwnedFolder
from skytree.survey.folder import FOLDER_FORMAT, FORCED_ROWS, TILE_RECORD, TILE_ROWS
from skytree.survey.job import Effort, Finished, Job
from skytree.tile_model import TILE_MODEL

PRIVATE = (TILE_ROWS, FORCED_ROWS, TILE_MODEL)  # for no other program, so a change is damage


def store_tile(job: Job, finished: Finished, drafts: Path) -> None:
    """Move a tile's files into its folder. The record goes first and comes back last."""
    record = {"format": FOLDER_FORMAT, **asdict(finished)}
    record["checksum"] = _checksum(record, drafts)
    (drafts / TILE_RECORD).write_text(json.dumps(record, indent=1))
    names = [*finished.files, TILE_RECORD]
    job.folder.mkdir(parents=True, exist_ok=True)
    folder = OwnedFolder(job.folder, private=(TILE_RECORD, *PRIVATE))
    folder.check_free(names)
    folder.remove([TILE_RECORD, *folder.names()])
    folder.sweep()
    folder.adopt({name: drafts / name for name in names})


def stored_tile(job: Job) -> Finished | None:
    """The tile as an earlier run left it, if that is whole and is what this job would make."""
    try:
        record = json.loads((job.folder / TILE_RECORD).read_text())
        if record["format"] != FOLDER_FORMAT or record["fingerprint"] != job.fingerprint:
            return None
        if record.pop("checksum") != _checksum(record, job.folder):
            return None
        del record["format"]
        finished = Finished(**record | {"effort": Effort(**record["effort"])})
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return finished if OwnedFolder(job.folder).holds(finished.files) else None


def _checksum(record: dict[str, Any], folder: Path) -> int:
    """Of all that a later run takes as it is. Damage need not change a file's size."""
    checksum = zlib.crc32(json.dumps(record).encode())
    for name in PRIVATE:
        if name in record["files"]:
            checksum = zlib.crc32((folder / name).read_bytes(), checksum)
    return checksum
