"""`skytree init`: a commented config for the user's files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from skytree.config import load_config
from skytree.config.sextractor import CarriedOver, carry_over
from skytree.config.template import comment, commented_config
from skytree.core.errors import SkytreeError
from skytree.io.discover import find_tiles
from skytree.io.fits.structure import scan
from skytree.io.tile import FailedTile, Tile

PLACEHOLDER = "data/*.fits"
REMARKED_FILES = 20


def init(images: Sequence[str], sextractor_config: Path | str | None = None) -> str:
    """The text of a config for these images, with the settings of a SExtractor config if given."""
    if not images and not sextractor_config:
        raise SkytreeError("name some images, or a SExtractor config with --from")
    tiles = find_tiles(load_config({"tiles": list(images)})) if images else []
    entries = _entries(tiles) or [(PLACEHOLDER, ["Put your own images here."])]
    if not sextractor_config:
        return commented_config(entries, {"version": 1})
    # To SExtractor, its config's gain and saturation are for headers that lack them.
    in_headers = frozenset(
        f"input.{key}"
        for key in ("gain", "saturation")
        if tiles and all(isinstance(t, Tile) and t.origins[key].isupper() for t in tiles)
    )
    carried = carry_over(Path(sextractor_config), in_headers)
    try:
        load_config({"tiles": PLACEHOLDER}, carried.values)
    except SkytreeError as error:
        raise SkytreeError(f"{sextractor_config}: {str(error).partition(': ')[2]}") from None
    text = commented_config(entries, {"version": 1} | carried.values)
    return text + "\n".join(_account(carried, Path(sextractor_config))) + "\n"


def _entries(tiles: list[Tile | FailedTile]) -> list[tuple[str, list[str]]]:
    """Each file once, with what was understood of its first tile."""
    remarks: dict[Path, list[str]] = {}
    for tile in tiles:
        if isinstance(tile, FailedTile):
            scan(tile.path)  # raises for a file that no setting can mend
            remarks[tile.path] = [f"To be settled: {tile.cause}"]
        elif tile.image.path not in remarks:
            remarks[tile.image.path] = _found(tile) if len(remarks) < REMARKED_FILES else []
    return [(str(path), lines) for path, lines in remarks.items()]


def _found(tile: Tile) -> list[str]:
    facts = [f"{tile.shape[1]} x {tile.shape[0]} pixels"]
    facts.append(f"{tile.wcs.pixel_scale:.3g} arcsec each" if tile.wcs else "no WCS")
    if tile.weight:
        facts.append(f"{tile.weight_type} in {tile.weight.path.name}{tile.weight.label}")
    if tile.mask:
        facts.append(f"mask in {tile.mask.path.name}{tile.mask.label}")
    for key in ("zeropoint", "gain", "saturation"):
        value = getattr(tile, key)
        facts.append(
            f"no {key}" if value is None else f"{key} {value:.6g} from {tile.origins[key]}"
        )
    return ["Found: " + "; ".join(facts) + ".", *tile.notes]


def _account(carried: CarriedOver, path: Path) -> list[str]:
    lines = ["", *comment(f"Carried over from {path.name}:")]
    lines += [line for remark in carried.remarks for line in comment(f"- {remark}")]
    lines += ["", *comment("Settings that no longer matter:")]
    for reason, names in carried.left.items():
        lines += comment(f"- {', '.join(names)}: {reason}.")
    return lines
