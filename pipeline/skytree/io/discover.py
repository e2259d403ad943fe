"""From a config to its tiles. One bad file fails its own tile, and no other."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from skytree.config import Config, ImageSettings
from skytree.core.errors import SkytreeError
from skytree.io import patterns
from skytree.io.archives import roles
from skytree.io.describe import ImageFile, Request
from skytree.io.names import Named, name_tiles
from skytree.io.tile import FailedTile, Tile

MAX_SCAN_THREADS = 8
PACKED_SUFFIXES = (".gz", ".bz2", ".xz")
SIBLING_FINDERS = {
    "weight": roles.weight_siblings,
    "mask": roles.mask_siblings,
    "doubtful": roles.doubtful_mask_siblings,
}
Listing = Callable[[Path], frozenset[str]]


@dataclass(frozen=True)
class _Field:
    """One file in each band, the reference band's first, and the files that go with them."""

    name: str
    requests: tuple[Request, ...]
    companions: frozenset[Path]

    @property
    def path(self) -> Path:
        return self.requests[0].path


def find_tiles(config: Config, known: Sequence[Named] = ()) -> list[Tile | FailedTile]:
    """`describe_tiles`, each under its final name, which is its old one if it is `known`."""
    return name_tiles(describe_tiles(config), known)[0]


def describe_tiles(config: Config) -> list[Tile | FailedTile]:
    """Every tile, in the config's order, from headers alone. Names are not yet safe or unique.

    A glob that matches nothing raises `SkytreeError`. A file that serves as another's weights or
    mask is no tile itself, and one that is named twice is read once.
    """
    listing = cache(patterns.list_folder)
    fields = [field for entry in config.tiles for field in _fields(entry, config, listing)]
    if not fields:
        raise SkytreeError(
            f"`tiles` match only files in the output folder, {config.output.directory}"
        )
    companions = {path for field in fields for path in field.companions}
    fields = [field for field in fields if field.path not in companions] or fields
    distinct = {(f.name, *(request.settings for request in f.requests)): f for f in fields}
    fields = list(distinct.values())
    # Finding the later headers of a packed file means unpacking it, which threads do well.
    packed = any(field.path.suffix.lower() in PACKED_SUFFIXES for field in fields)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_SCAN_THREADS)) as pool:
        described = pool.map(_tiles, fields) if packed else map(_tiles, fields)
        return [tile for tiles in described for tile in tiles]


def _fields(entry: tuple[ImageSettings, ...], config: Config, listing: Listing) -> Iterator[_Field]:
    bands: list[tuple[str | None, ImageSettings]] = list(
        zip(config.bands or [None], entry, strict=True)
    )
    bands.sort(key=lambda pair: pair[0] != config.reference_band)
    band, settings = bands[0]
    assert settings.image is not None
    pattern = patterns.substitute(
        patterns.substitute(settings.image, "band", band), "tile", settings.name
    )
    pattern = patterns.split_hdu(pattern)[0]
    for match in patterns.find(pattern):
        if _is_our_output(match.path, pattern, config.output.directory):
            continue
        name = settings.name or match.tile or _name(match.path, settings.image, band)
        requests, companions = [], set[Path]()
        for index, (its_band, its_settings) in enumerate(bands):
            filled = _filled(its_settings, match, name, its_band)
            path = match.path if index == 0 else filled.image
            assert path is not None
            names = listing(path.parent)
            siblings = {key: finder(path, names) for key, finder in SIBLING_FINDERS.items()}
            if (head := f"{roles.stem(path)}.head") in names:
                siblings["header"] = [path.with_name(head)]
            its_psf = config.psf_of(its_band)
            psf, stars = (
                _psf_path(p, match, name, its_band) for p in (its_psf.image, its_psf.stars)
            )
            beside = {key: found[0] for key, found in siblings.items() if found}
            requests.append(
                Request(
                    path, replace(filled, image=path), beside, its_band, psf, config.cube, stars
                )
            )
            psf = psf and patterns.split_hdu(psf)[0]
            given = {
                p for p in (filled.weight, filled.mask, filled.sky, psf) if isinstance(p, Path)
            }
            companions |= given.union(*siblings.values()) - {path}
        yield _Field(name, tuple(requests), frozenset(companions))


def _is_our_output(path: Path, pattern: Path, output: Path) -> bool:
    """Whether a glob or a folder has caught what an earlier run wrote."""
    if path == pattern or output not in path.parents:
        return False
    return path == output / "catalog.fits" or output not in (pattern, *pattern.parents)


def _name(path: Path, pattern: Path, band: str | None) -> str:
    """The file's name, less the band where the pattern has one there."""
    name = roles.stem(path)
    if band and re.search(r"\$\{?band", pattern.name):
        word = re.escape(band)
        name = re.sub(rf"[-_.]{word}(?![^-_.])|^{word}([-_.]|$)", "", name, count=1)
    return name or path.parent.name


def _path(pattern: Path, match: patterns.Match, name: str, band: str | None) -> Path:
    return patterns.fill(patterns.substitute(pattern, "band", band), match, name)


def _psf_path(
    pattern: Path | None, match: patterns.Match, name: str, band: str | None
) -> Path | None:
    """It keeps any `[HDU]` at its end."""
    if pattern is None:
        return None
    file, hdu = patterns.split_hdu(pattern)
    path = _path(file, match, name, band)
    return path if hdu is None else Path(f"{path}[{hdu}]")


def _filled(
    settings: ImageSettings, match: patterns.Match, name: str, band: str | None
) -> ImageSettings:
    changes: dict[str, Any] = {}
    hdu_keys = {"image": "hdu", "weight": "weight_hdu", "mask": "mask_hdu", "sky": "sky_hdu"}
    for key, hdu_key in (hdu_keys | {"header": None}).items():
        if isinstance(pattern := getattr(settings, key), Path):
            pattern, hdu = patterns.split_hdu(pattern)
            changes[key] = _path(pattern, match, name, band)
            if hdu_key and hdu is not None:
                changes[hdu_key] = hdu
    return replace(settings, **changes)


def _tiles(field: _Field) -> list[Tile | FailedTile]:
    try:
        first, *others = files = [ImageFile(request) for request in field.requests]
        if odd := next((file for file in others if len(file.hdus) != len(first.hdus)), None):
            raise SkytreeError(
                f"{odd.file.path}: has {len(odd.hdus)} images, but {field.path.name} has "
                f"{len(first.hdus)}; choose one for each band with `hdu`"
            )
    except SkytreeError as error:
        return [FailedTile(field.name, field.path, str(error))]
    tiles: list[Tile | FailedTile] = []
    settings = first.settings
    for index, hdu in enumerate(first.hdus):
        parts = [field.name]
        if len(first.hdus) > 1 or (settings.name is None and not others):
            parts.append(first.layout.label(hdu))
        if settings.plane is not None and settings.name is None and not others:
            parts.append(f"plane{settings.plane}")
        name = "_".join(filter(None, parts))
        try:
            tiles.append(_joined(name, [file.tile(file.hdus[index]) for file in files]))
        except SkytreeError as error:
            tiles.append(FailedTile(name, field.path, str(error)))
    return tiles


def _joined(name: str, bands: list[Tile]) -> Tile:
    """The reference band's tile, holding the others."""
    first, *others = bands
    if odd := next((band for band in others if not _alignable(first, band)), None):
        raise SkytreeError(
            f"{odd.image}: cannot be aligned with {first.image.path.name}: bands need either a "
            "WCS each, or none and the same shape"
        )
    facts = [
        (replace(band, last_in_file=True), band.wcs and (band.wcs.cards, band.wcs.lookup_cards))
        for band in bands
    ]
    stamps = [_stamp(band.psf_image, "psf.image") for band in bands if band.psf_image]
    stamps += [_stamp(band.psf_stars, "psf.stars") for band in bands if band.psf_stars]
    fingerprint = hashlib.sha256(ascii((facts, stamps)).encode()).hexdigest()
    others = [replace(band, fingerprint=fingerprint) for band in others]
    return replace(first, name=name, fingerprint=fingerprint, other_bands=tuple(others))


def _alignable(first: Tile, other: Tile) -> bool:
    if first.wcs is None and other.wcs is None:
        return first.shape == other.shape
    return first.wcs is not None and other.wcs is not None


def _stamp(path: Path, key: str) -> tuple[int, int]:
    try:
        status = patterns.split_hdu(path)[0].stat()
    except OSError:
        raise SkytreeError(f"{path}: no such file, for `{key}`") from None
    return status.st_size, status.st_mtime_ns
