"""Which rows of which tiles are one object: a match of the whole survey, a patch of sky a task.

In a patch the tiles are taken in turn, and each one's detections are matched with the best so far
of every known object. So a field seen a thousand times costs a thousand matches, a task holds one
detection of each object, and a later tile changes no earlier row's `object_id`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.catalog.flags import Flag
from skytree.io.tables.rows import read_rows
from skytree.survey import folder
from skytree.survey.job import Finished
from skytree.survey.objects.patches import Patches, overlapping
from skytree.survey.products import overlaps

if TYPE_CHECKING:
    from skytree.survey.cluster.pool import Pool

LINK = np.dtype([("row", "i4"), ("object_id", "i8"), ("is_best", "?")])
DEEPEST_FAMILY = 8


@dataclass(frozen=True)
class Part:
    """One tile's rows, or those of them whose objects have one home.

    links: files of `LINK`. None for a tile that overlaps no other, whose objects are all its own.
    """

    name: str
    path: Path
    summary: Mapping[str, Any]
    cap: list[float] | None
    links: tuple[Path, ...] | None = None

    def members(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """A `LINK` for each detection of an object."""
        if self.links is not None:
            return np.concatenate([np.fromfile(path, LINK) for path in self.links])
        links = np.empty(np.count_nonzero(rows["is_primary"]), LINK)
        links["row"], links["is_best"] = np.flatnonzero(rows["is_primary"]), True
        links["object_id"] = rows["id"][links["row"]]
        return links

    def rows(self) -> dict[str, np.ndarray]:
        """As the catalog has them."""
        rows = read_rows(self.path)
        primary, flags = rows["is_primary"].copy(), rows["flags"].copy()
        object_ids = np.where(primary, rows["id"], 0)
        if self.links:
            links = self.members(rows)
            object_ids[links["row"]], primary[links["row"]] = links["object_id"], links["is_best"]
            flags[links["row"][~links["is_best"]]] |= int(Flag.DUPLICATE)
        # A knot or a spike is its parent's. Ids rise by one from row to row.
        (parts,) = np.nonzero(~rows["is_primary"] & (rows.get("parent_id", 0) > 0))
        for _ in range(DEEPEST_FAMILY * bool(len(parts))):
            object_ids[parts] = object_ids[rows["parent_id"][parts] - rows["id"][0]]
        names = np.broadcast_to(self.name, len(flags))
        return rows | {
            "is_primary": primary,
            "flags": flags,
            "tile": names,
            "object_id": object_ids,
        }


# The parts that hold every detection of the objects that were first seen in one patch or lone tile.
Home = list[Part]


def link_tiles(
    directory: Path, tiles: Sequence[Finished], pool: Pool, scratch: Path
) -> tuple[dict[str, Part], list[Home]]:
    """Each tile's part by its name, and every home. The earliest tiles come first."""
    parts = [
        Part(t.name, folder.tile_folder(directory, t.name) / folder.TILE_ROWS, t.summary, t.cap)
        for t in tiles
    ]
    by_tile, by_home = defaultdict[str, list[Path]](list), defaultdict[int, dict](dict)
    for name, home, path in _link(parts, pool, scratch):
        by_tile[name].append(path)
        by_home[home].setdefault(name, []).append(path)
    named, ranks = {p.name: p for p in parts}, {p.name: rank for rank, p in enumerate(parts)}
    homes = [[part] for part in parts if part.name not in by_tile]
    homes += [
        [
            replace(named[name], links=tuple(files[name]))
            for name in sorted(files, key=ranks.__getitem__)
        ]
        for _, files in sorted(by_home.items())
    ]
    return named | {n: replace(named[n], links=tuple(files)) for n, files in by_tile.items()}, homes


def _link(parts: Sequence[Part], pool: Pool, scratch: Path) -> list[tuple[str, int, Path]]:
    placed = [part for part in parts if part.cap]
    if len(placed) < 2:
        return []
    caps = np.array([part.cap for part in placed])
    (shared,) = np.nonzero(overlapping(caps))
    if not len(shared):
        return []
    patches = Patches.suiting(caps[shared])
    pending = [
        pool.submit(
            partial(_link_patch, patches, patch, [placed[i] for i in shared[held]], scratch)
        )
        for patch, held in sorted(patches.holding(caps[shared]).items())
    ]
    return [file for future in pending for file in pool.result(future)]


def _link_patch(
    patches: Patches, patch: int, parts: Sequence[Part], scratch: Path
) -> list[tuple[str, int, Path]]:
    """Write the links of the rows inside a patch, by tile and home. Its margin is matched too."""
    best, files = np.zeros(0, overlaps.DETECTION), []
    for number, part in enumerate(parts):
        rows = read_rows(part.path)
        new = overlaps.detections_of(rows, part.summary, number)
        new = new[patches.near(patch, new["direction"], 2 * overlaps.reach_of(new))]
        new["object_id"], new["home"] = rows["id"][new["row"]], patches.of(new["direction"])
        inside = new["home"] == patch
        best = _match(new, best, np.array(part.cap))
        for home in np.unique(new["home"][inside]).tolist():
            chosen = new[inside & (new["home"] == home)]
            links = np.zeros(len(chosen), LINK)
            links["row"], links["object_id"] = chosen["row"], chosen["object_id"]
            links.tofile(path := scratch / f"links-{patch}-{number}-{home}")
            files.append((number, home, path))

    winners = np.sort(best["tile"].astype(np.int64) << 32 | best["row"])
    for number, _, path in files:
        links = np.fromfile(path, LINK)
        keys = np.int64(number) << 32 | links["row"]
        links["is_best"] = winners[np.searchsorted(winners, keys) % len(winners)] == keys
        links.tofile(path)
    return [(parts[number].name, home, path) for number, home, path in files]


def _match(new: np.ndarray, best: np.ndarray, cap: np.ndarray) -> np.ndarray:
    """Give the new detections their objects, in place, and return each object's best detection."""
    (rivals,) = np.nonzero(overlaps.touching(best, cap))
    mine, theirs = overlaps.pairs(new, best[rivals])
    theirs = rivals[theirs]
    for name in ("object_id", "home"):
        new[name][mine] = best[name][theirs]
    wins = overlaps.beats(new[mine], best[theirs])
    best[theirs[wins]] = new[mine[wins]]
    return np.concatenate([best, np.delete(new, mine)])
