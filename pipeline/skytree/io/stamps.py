"""The sizes and dates of a tile's files, which show that one has been replaced."""

from __future__ import annotations

from skytree.io.tile import Tile


def stamps_of(tile: Tile) -> list[list[int]]:
    """Those of its image, weights and mask when it was described, as JSON holds them."""
    return [[plane.file.size, plane.file.modified_ns] for plane in tile.planes]


def is_current(tile: Tile) -> bool:
    """Whether the files are still as they were when the tile was described."""
    try:
        statuses = [plane.path.stat() for plane in tile.planes]
    except OSError:
        return False
    return [[status.st_size, status.st_mtime_ns] for status in statuses] == stamps_of(tile)
