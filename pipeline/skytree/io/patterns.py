"""Paths with wildcards, `$tile` and `$band`."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from skytree.config.text import system_name
from skytree.core.errors import SkytreeError
from skytree.io.archives.roles import stem

WILDCARD = re.compile(r"(\$tile|\$\{tile\}|\*\*/|\*+|\?|\[[^]/]+\])")
TILE_MARKS = ("$tile", "${tile}")
HDU_SUFFIX = re.compile(r"(.+\.\w+)\[([\w ,.-]+)\]")


@dataclass(frozen=True)
class Match:
    """A file that a pattern names, what `$tile` stood for, and what each wildcard did."""

    path: Path
    tile: str | None = None
    wildcards: tuple[str, ...] = ()


def substitute(pattern: Path, mark: str, value: str | None) -> Path:
    """Replace `$mark` and `${mark}`, if there is a value."""
    if value is None or "$" not in str(pattern):
        return pattern
    return Path(re.sub(rf"\${mark}|\$\{{{mark}\}}", lambda _: system_name(value), str(pattern)))


def split_hdu(path: Path) -> tuple[Path, int | str | None]:
    """Part `image.fits[SCI,2]` into a file and an HDU."""
    match = HDU_SUFFIX.fullmatch(path.name)
    if not match or os.path.lexists(path):
        return path, None
    return path.with_name(match[1]), int(match[2]) if match[2].isdecimal() else match[2]


def find(pattern: Path) -> list[Match]:
    """The files that a path names, in order. A plain path is returned even if it is missing."""
    if os.path.isdir(pattern):  # noqa: PTH112  (Path's raises on a name that is too long)
        names = sorted(n for n in list_folder(pattern) if stem(n) != n and not n.startswith("."))
        if not names:
            raise SkytreeError(f"{pattern}: this folder holds no FITS file")
        return [Match(pattern / name) for name in names]
    folder, pieces = _split(pattern)
    if len(pieces) == 1:
        return [Match(pattern)]
    # Brackets may be a set of characters or a part of the name, so the glob is the wider one.
    wide = "".join(
        glob.escape(piece) if index % 2 == 0 else piece if piece in ("?", "**/") else "*"
        for index, piece in enumerate(pieces)
    )
    found = glob.glob(re.sub(r"\*{2,}(?!/)", "*", wide), root_dir=folder, recursive=True)  # noqa: PTH207
    expression, marks = _expression(pieces), pieces[1::2]
    matches = []
    for name in sorted(found):
        if (match := expression.fullmatch(Path(name).as_posix())) and not (folder / name).is_dir():
            taken = list(zip(marks, match.groups(), strict=True))
            tile = next((text for mark, text in taken if mark in TILE_MARKS), None)
            others = tuple(text for mark, text in taken if mark not in TILE_MARKS)
            matches.append(Match(folder / name, tile, others))
    if not matches and all(mark.startswith("[") for mark in marks):
        return [Match(pattern)]
    if not matches:
        raise SkytreeError(f"{pattern}: this pattern matches no file")
    return matches


def fill(pattern: Path, match: Match, tile: str) -> Path:
    """The path that goes with a match: `$tile` is its name, and the wildcards repeat its own."""
    folder, pieces = _split(substitute(pattern, "tile", tile))
    if len(pieces) // 2 == len(match.wildcards):
        pieces[1::2] = match.wildcards
    return folder / "".join(pieces)


def list_folder(folder: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return frozenset()


def _split(pattern: Path) -> tuple[Path, list[str]]:
    """The part that exists just as it is written, and the rest as text and wildcards in turn."""
    if not WILDCARD.search(str(pattern)):
        return pattern, [""]
    folder = next(path for path in (pattern, *pattern.parents) if os.path.lexists(path))
    return folder, WILDCARD.split(pattern.relative_to(folder).as_posix())


def _expression(pieces: list[str]) -> re.Pattern[str]:
    parts, named = [], False
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            parts.append(re.escape(piece))
        elif piece in TILE_MARKS:
            parts.append("((?P=tile))" if named else "(?P<tile>[^/]+)")
            named = True
        elif piece.startswith("["):
            characters = re.sub(r"\\[Zz]$", "", fnmatch.translate(piece))
            parts.append(f"({re.escape(piece)}|{characters})")
        else:
            parts.append({"?": "([^/])", "**/": "((?:.*/)?)"}.get(piece, "([^/]*)"))
    return re.compile("".join(parts))
