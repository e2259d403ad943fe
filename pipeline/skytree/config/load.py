"""From a YAML file, a mapping or image paths to a `Config`, and back to a mapping."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from skytree.config import document
from skytree.config.document import Node
from skytree.config.schema import SECTIONS, SUM, Config, ImageSettings, Psf
from skytree.config.text import nearest, quoted
from skytree.config.tile_list import is_tile_list, read_tile_list
from skytree.config.values import NONE, PATH, Kind, Length
from skytree.core.errors import SkytreeError

PathLike = str | os.PathLike[str]
Source = Config | Mapping[str, Any] | PathLike | Sequence[PathLike]
Overrides = str | Iterable[str] | Mapping[str, Any] | None

CONFIG_SUFFIXES = {".yaml", ".yml", ".json"}
BAND_MARK = re.compile(r"\$band|\$\{band\}")


def load_config(source: Source, overrides: Overrides = ()) -> Config:
    """Read and check a config.

    source: a YAML file, a mapping of the same shape, images (files, folders, globs or lists of
        tiles), or a `Config`.
    overrides: `"compute.workers=4"` strings, or a mapping from such dotted keys to values.
        Their paths start at the working folder.
    """
    root = _root(source)
    for dotted, value in _override_nodes(overrides):
        root = _with_value(root, dotted.split("."), value)
    given = _checked_keys(root, ["tiles", "input", *_kinds(Config), *SECTIONS], "")
    sections = {
        name: section(**_values(section, given[name], f"{name}."))
        for name, section in SECTIONS.items()
        if name in given and section is not Psf
    }
    plain = {name: node for name, node in given.items() if name in _kinds(Config)}
    config = Config((), **_values(Config, root.holding(plain), ""), **sections)
    _check_bands(config, given)
    if "tiles" not in given:
        raise root.error("no `tiles`: list the images, as in `tiles: [data/*.fits]`")
    tiles = _tiles(given["tiles"], given.get("input", root.holding(None)), config.bands)
    output = replace(config.output, directory=config.output.directory.absolute())
    psfs = _psfs(given.get("psf", root.holding(None)), config.bands)
    band_psfs = psfs if len(set(psfs)) > 1 else ()
    return replace(config, tiles=tiles, output=output, psf=psfs[0], band_psfs=band_psfs)


def to_mapping(config: Config) -> dict[str, Any]:
    """The resolved config as plain values, fit for YAML or JSON, which loads back as it was."""
    mapping = {name: plain_value(getattr(config, name)) for name in _kinds(Config)}
    mapping["tiles"] = [_entry_mapping(entry, config.bands) for entry in config.tiles]
    for name, section in SECTIONS.items():
        values = getattr(config, name)
        mapping[name] = {key: plain_value(getattr(values, key)) for key in _kinds(section)}
    if config.band_psfs:
        mapping["psf"] |= _entry_mapping(config.band_psfs, config.bands)
    return mapping


def plain_value(value: Any) -> Any:
    """A key's value as a config would spell it."""
    if isinstance(value, tuple):
        return [plain_value(item) for item in value]
    if isinstance(value, Path | Length):
        return str(value)
    return NONE if value == math.inf else value


def _entry_mapping(entry: Sequence[Any], bands: tuple[str, ...]) -> dict[str, Any]:
    """Of one section for each band."""
    mapping = {}
    for name in _kinds(entry[0].__class__):
        values = [plain_value(getattr(settings, name)) for settings in entry]
        if any(value != values[0] for value in values):
            mapping[name] = dict(zip(bands, values, strict=True))
        elif values[0] is not None:
            mapping[name] = values[0]
    return mapping


@cache
def _kinds(section: type) -> dict[str, Kind]:
    return {key.name: key.metadata["kind"] for key in fields(section) if key.metadata}


def _root(source: Source) -> Node:
    if isinstance(source, Config):
        source = to_mapping(source)
    if isinstance(source, Mapping):
        return document.from_python(source)
    paths = _listed(source)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise SkytreeError(
            "config: must be a YAML file, a mapping or the paths of images, "
            f"not this {type(source).__name__}"
        )
    configs = [Path(path) for path in paths if Path(path).suffix.lower() in CONFIG_SUFFIXES]
    if not configs:
        return document.from_python({"tiles": [os.fspath(path) for path in paths]}, "arguments")
    if len(paths) > 1:
        raise SkytreeError(f"{configs[0]}: give one config or some images, not both")
    return document.from_file(Path(os.path.expanduser(configs[0])))  # noqa: PTH111


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _override_nodes(overrides: Overrides) -> Iterable[tuple[str, Node]]:
    if isinstance(overrides, Mapping):
        for name, value in overrides.items():
            yield str(name), document.from_python(value, str(name))
        return
    for override in map(str, [] if overrides is None or overrides == "" else _listed(overrides)):
        name, equals, text = (part.strip() for part in override.partition("="))
        where = f"--set {quoted(override)}"
        if not equals:
            raise SkytreeError(f"{where}: write KEY=VALUE, as in compute.workers=4")
        if text.startswith(("[", "{", '"', "'")) or text in document.NULLS:
            yield name, document.from_yaml(text, where, Path(), numbered=False)
        else:  # so that a path keeps its "#" or ": "
            yield name, Node(text, where, Path())


def _with_value(node: Node, keys: list[str], value: Node) -> Node:
    if not keys:
        return value
    if node.value is not None and not isinstance(node.value, dict):
        raise value.error(f"{quoted(keys[0])} is not inside a section (see `input` for tiles)")
    children = dict(node.value or {})
    children[keys[0]] = _with_value(children.get(keys[0], value.holding(None)), keys[1:], value)
    return node.holding(children)


def _checked_keys(node: Node, known: Iterable[str], prefix: str) -> dict[str, Node]:
    """The keys of a mapping, if all are known."""
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        what = f"`{prefix[:-1]}`" if prefix else "a config"
        raise node.error(f"{what} must hold keys and values, as in `{next(iter(known))}: ...`")
    for name, child in node.value.items():
        if name not in known:
            raise child.error(f"unknown key {quoted(prefix + name)}; {_cure(name, known, prefix)}")
    return node.value


def _cure(name: str, known: Iterable[str], prefix: str) -> str:
    """Name the key that was meant, which may belong to another section."""
    sections = {"input": ImageSettings, **SECTIONS}
    homes = {key: f"{home}.{key}" for home, of in sections.items() for key in _kinds(of)}
    homes |= {key: key for key in ("tiles", *_kinds(Config), *sections)}
    if name in homes.values() and "." in name:
        return f"write it as `{name.replace('.', ': {')}: ...}}`"
    homes |= {key: prefix + key for key in known}
    if close := nearest(name, homes):
        return f"did you mean `{homes[close]}`?"
    return f"the keys here are {', '.join(known)}"


def _values(section: type, node: Node, prefix: str) -> dict[str, Any]:
    kinds = _kinds(section)
    given = _checked_keys(node, kinds, prefix)
    return {
        name: kinds[name].read(child, prefix + name)
        for name, child in given.items()
        if child.value is not None
    }


def _check_bands(config: Config, given: dict[str, Node]) -> None:
    if len({band.lower() for band in config.bands} - {SUM}) < len(config.bands):
        raise given["bands"].error(
            f"`bands` name FITS columns, so they must differ by more than case, and none be '{SUM}'"
        )
    for_images = {
        "bands": config.bands,
        "photometry.positions": config.photometry.positions,
        "calibration.reference": config.calibration.reference,
        "calibration.align": config.calibration.align,
        "output.light_curves": config.output.light_curves,
        "detection.threshold": config.detection.threshold,
    }
    for name, value in for_images.items():
        if config.cube and value:
            raise given["cube"].error(f"`cube` and `{name}` cannot be used together")
    band = config.detection.band
    if band is not None and not (config.bands and band in (*config.bands, SUM)):
        bands = ", ".join(config.bands) or "not set"
        raise given["detection"].error(f"`detection.band` is {band}, but `bands` is {bands}")


def _psfs(node: Node, bands: tuple[str, ...]) -> tuple[Psf, ...]:
    return tuple(Psf(**values) for values in _values_by_band(Psf, node, bands, "psf."))


def _tiles(
    tiles: Node, defaults: Node, bands: tuple[str, ...]
) -> tuple[tuple[ImageSettings, ...], ...]:
    shared = _values_by_band(ImageSettings, defaults, bands, "input.")
    entries = []
    for item in tiles.value if isinstance(tiles.value, list) else [tiles]:
        if isinstance(item.value, str) and is_tile_list(item.value):
            path = PATH.read(item.holding(item.value.removeprefix("@")), "tiles")
            entries += read_tile_list(path)
        elif item.value is not None:
            entries.append(item)
    if not entries:
        raise tiles.error("`tiles` is empty")
    return tuple(_entry(entry, shared, bands) for entry in entries)


def _entry(
    node: Node, shared: list[dict[str, Any]], bands: tuple[str, ...]
) -> tuple[ImageSettings, ...]:
    if not isinstance(node.value, dict):
        # Where `input.image` gives the pattern, a bare word is a tile's name.
        node = node.holding({"name" if "image" in shared[0] else "image": node})
    own = _values_by_band(ImageSettings, node, bands, "")
    entry = tuple(ImageSettings(**(base | over)) for base, over in zip(shared, own, strict=True))
    if any(settings.image is None for settings in entry):
        raise node.error("this tile has no `image`" + (" for every band" if bands else ""))
    if any(settings.sky is not None and settings.sky_scale for settings in entry):
        raise node.error("`sky` and `sky_scale` cannot be used together")
    if any(settings.name != entry[0].name for settings in entry):
        raise node.error("a tile has one `name` for all its bands")
    marked = any(BAND_MARK.search(str(settings.image)) for settings in entry)
    if marked and not bands:
        raise node.error("`$band` is used, but `bands` is not set")
    if not marked and len({(s.image, s.hdu, s.plane) for s in entry}) < len(entry):
        raise node.error("two bands would read the same image: put `$band` in its path")
    return entry


def _values_by_band(
    section: type, node: Node, bands: tuple[str, ...], prefix: str
) -> list[dict[str, Any]]:
    """A section's values for each band: any key may be a mapping from bands to values."""
    given = _checked_keys(node, _kinds(section), prefix)
    if not bands:
        return [_values(section, node, prefix)]
    by_band: dict[str, dict[str, Node]] = {band: {} for band in bands}
    for name, child in given.items():
        spread = child.value if isinstance(child.value, dict) else dict.fromkeys(bands, child)
        for band, value in spread.items():
            if band not in bands:
                raise value.error(f"{quoted(band)} is not among `bands` ({', '.join(bands)})")
            by_band[band][name] = value
    return [_values(section, node.holding(nodes), prefix) for nodes in by_band.values()]
