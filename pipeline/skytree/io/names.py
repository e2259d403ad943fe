"""Tiles' names: safe, unique, and in one run folder the same from run to run."""

from __future__ import annotations

import hashlib
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skytree.io.tile import FailedTile, Tile

MAX_NAME_LENGTH = 120
MAX_FOLDERS_IN_NAME = 4
# The ways to write a name, plainest first: the folders in front, and whether it is spelt out.
FORMS = list(itertools.product(range(MAX_FOLDERS_IN_NAME + 1), (False, True)))
SAMPLE_BYTES = 8192


@dataclass(frozen=True)
class Named:
    """What a run folder remembers of one image.

    asked: the name that the file or the config gave it, before it was made safe and unique.
    digest: the file's `digest_of`, by which it is known after a move.
    id_base: a source's id is this plus its segment; 0 until it has one.
    arrival: the same for images that came to the folder together, and more for later ones.
    """

    name: str
    file: str
    hdu: int | None
    asked: str | None = None
    digest: str | None = None
    id_base: int = 0
    arrival: int = 0


def name_tiles(
    tiles: Sequence[Tile | FailedTile], known: Sequence[Named]
) -> tuple[list[Tile | FailedTile], list[Named]]:
    """The tiles under their final names, and their records, followed by the rest of `known`.

    Of two known tiles that once had the same name, the earlier in `known` keeps it.
    """
    places = _recognised(tiles, known)
    keepers: dict[str, int] = {}
    for index in sorted(places, key=places.__getitem__):
        keepers.setdefault(known[places[index]].name.lower(), index)
    kept = {index: known[places[index]].name for index in keepers.values()}
    names = _numbered(_parted(tiles, {record.name.lower() for record in known}), kept)
    records = []
    for index, (tile, name) in enumerate(zip(tiles, names, strict=True)):
        old = known[places[index]] if index in places else Named(name, "", None)
        hdu = tile.image.hdu if isinstance(tile, Tile) else old.hdu
        records.append(replace(old, name=name, file=str(_paths(tile)[0]), hdu=hdu, asked=tile.name))
    absent = sorted(set(range(len(known))) - set(places.values()))
    return [*map(_renamed, tiles, names)], [*records, *(known[place] for place in absent)]


def named_in(tiles_table: Iterable[Any]) -> list[Named]:
    """What the rows of a catalog's TILES table tell."""
    records = []
    for row in tiles_table:
        file = str(row["file"])
        with suppress(UnicodeError):
            file = file.encode().decode("unicode_escape")  # FITS holds only ASCII
        hdu = int(row["hdu"]) if row["status"] == "done" else None
        records.append(Named(str(row["tile"]), file, hdu))
    return records


def digest_of(path: Path) -> str | None:
    """A hash of a file's size, start and middle, which a copy keeps; None if it cannot be read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            size = path.stat().st_size
            with path.open("rb") as file:
                start = file.read(SAMPLE_BYTES)
                file.seek(size // 2)
                return hashlib.sha256(b"%d" % size + start + file.read(SAMPLE_BYTES)).hexdigest()[
                    :16
                ]
    return None


def safe_name(name: str, spelt_out: bool = False) -> str:
    """A name that is no path, option or spreadsheet formula, and that a FITS table can hold.

    spelt_out: write a character that ASCII lacks as its code point, such as `u661f`.
    """
    letters = "".join(
        f"u{ord(c):04x}" if spelt_out and not c.isascii() else c
        for c in unicodedata.normalize("NFKD", name)
        if not unicodedata.combining(c)
    )
    plain = re.sub(r"[^A-Za-z0-9_.+-]+|\.{2,}", "_", letters)[-MAX_NAME_LENGTH:]
    return plain.lstrip("._+-").rstrip("._") or "tile"


def _recognised(tiles: Sequence[Tile | FailedTile], known: Sequence[Named]) -> dict[int, int]:
    """For each tile that is known, its place in `known`."""
    clues: list[tuple[Callable[[Named], Any], Callable[[Path], Any]]] = [
        (lambda record: record.file, str),
        (lambda record: record.digest, digest_of),
        (lambda record: not record.digest and Path(record.file).name, lambda path: path.name),
    ]
    places: dict[int, int] = {}
    for of_record, of_path in clues:
        # In order of path on both sides, so that namesakes that moved together pair up rightly.
        free = sorted(set(range(len(known))) - set(places.values()))
        candidates = defaultdict(list)
        for place in sorted(free, key=lambda place: known[place].file):
            if clue := of_record(known[place]):
                candidates[clue].append(place)
        waiting = [index for index in range(len(tiles)) if candidates and index not in places]
        for index in sorted(waiting, key=lambda index: str(_paths(tiles[index])[0])):
            for same in (candidates.get(of_path(path), []) for path in _paths(tiles[index])):
                found = next((place for place in same if _suits(known[place], tiles[index])), None)
                if found is not None:
                    places[index] = found
                    same.remove(found)
                    break
    return places


def _suits(record: Named, tile: Tile | FailedTile) -> bool:
    """Whether a record of the tile's file is of its HDU, under the name that it still asks for."""
    if isinstance(tile, Tile) and record.hdu not in (None, *(b.image.hdu for b in tile.bands)):
        return False
    if record.asked is not None:
        return record.asked == tile.name
    names = record.name, re.sub(r"-\d+$", "", record.name)
    return any(_written(tile.name, Path(record.file), *form) in names for form in FORMS)


def _parted(tiles: Sequence[Tile | FailedTile], used: set[str]) -> list[str]:
    """Names that part namesakes by what they are, and so do not depend on the tiles' order."""
    paths = [_paths(tile)[0] for tile in tiles]
    names, depths = [safe_name(tile.name) for tile in tiles], [0] * len(tiles)
    for depth, spelt_out in FORMS[1:]:
        counts, folders = Counter(name.lower() for name in names), defaultdict(set)
        for name, path in zip(names, paths, strict=True):
            folders[name.lower()].add(path.parent)
        for index, (tile, path) in enumerate(zip(tiles, paths, strict=True)):
            name = names[index].lower()
            if spelt_out and (counts[name] > 1 or name in used):
                names[index] = _written(tile.name, path, depths[index], spelt_out)
            elif not spelt_out and len(folders[name]) > 1:
                names[index], depths[index] = _written(tile.name, path, depth, spelt_out), depth
    return names


def _numbered(wanted: Sequence[str], kept: dict[int, str]) -> list[str]:
    """The `kept` names, and for the other tiles those wanted, with a number where they repeat."""
    repeats = Counter(name.lower() for name in kept.values())
    taken = {*repeats, *(name.lower() for name in wanted)}
    names = []
    for index, base in enumerate(wanted):
        name = kept.get(index, base)
        if index not in kept:
            while repeats[base.lower()] and name.lower() in taken:
                repeats[base.lower()] += 1
                name = f"{base}-{repeats[base.lower()]}"
            repeats[base.lower()] = repeats[base.lower()] or 1
            taken.add(name.lower())
        names.append(name)
    return names


def _written(name: str, path: Path, depth: int, spelt_out: bool) -> str:
    folders = path.parent.parts[-depth:] if depth else ()
    return safe_name("_".join((*folders, name)), spelt_out)


def _paths(tile: Tile | FailedTile) -> list[Path]:
    return [band.image.path for band in tile.bands] if isinstance(tile, Tile) else [tile.path]


def _renamed(tile: Tile | FailedTile, name: str) -> Tile | FailedTile:
    if isinstance(tile, Tile):
        tile = replace(tile, other_bands=tuple(replace(b, name=name) for b in tile.other_bands))
    return replace(tile, name=name)
