"""The run folder: the names of its files, its lock and its scratch space."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import locket

from skytree.core.errors import SkytreeError
from skytree.io.write.owned import OwnedFolder

FOLDER_FORMAT = 1
CATALOG_FITS, CATALOG_CSV, CATALOG_PARQUET = "catalog.fits", "catalog.csv", "catalog.parquet"
FORCED_FITS, FORCED_CSV = "forced.fits", "forced.csv"
RUN_RECORD = "run.json"
REPORT = "report.html"
TILE_RECORD = "tile.json"
TILE_ROWS = "rows.bin"
TILE_REGIONS = "sources.reg"
FORCED_ROWS = "forced.bin"
POSITIONS = "positions.bin"  # in the scratch folder: the user's table, read once for all workers
REGISTER = ".skytree-tiles.json"
LOCK = ".skytree-lock"
SCRATCH = ".skytree-scratch"


def tile_folder(directory: Path, name: str) -> Path:
    if Path(name).name != name or name in ("", ".."):
        raise SkytreeError(f"tile name {name!r} would lead out of {directory}")
    return directory / "tiles" / name


@contextmanager
def occupied(directory: Path) -> Iterator[Path]:
    """Hold the folder against other runs, and give a scratch folder inside it."""
    if directory.exists() and not directory.is_dir():
        raise SkytreeError(f"{directory}: is a file, where the output folder should be")
    directory.mkdir(parents=True, exist_ok=True)
    # The system lets go of the lock when its holder dies, so a killed run blocks no other.
    lock = locket.lock_file(directory / LOCK, timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise SkytreeError(
            f"{directory}: another run is using this folder; wait for it, or choose another --out"
        ) from None
    try:
        _clean(directory)
        # Named afresh, so that a task left over from a killed run finds nowhere to write.
        scratch = directory / SCRATCH / uuid.uuid4().hex
        scratch.mkdir(parents=True)
        yield scratch
    finally:
        _clean(directory)
        lock.release()


def _clean(directory: Path) -> None:
    shutil.rmtree(directory / SCRATCH, ignore_errors=True)
    OwnedFolder(directory).sweep()
