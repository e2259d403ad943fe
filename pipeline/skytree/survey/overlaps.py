"""Where tiles overlap on the sky, which sight of each object stays primary.

Tiles are taken in turn, and each one's sights are matched with those still standing in earlier
tiles, so that a patch seen a thousand times costs a thousand matches and not a million.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from skytree.flags import Flag
from skytree.survey.job import Finished

Columns = Mapping[str, np.ndarray]

ARCSEC = np.radians(1 / 3600)
# Tiles closer in depth than this are peers. The sights' own S/N is never compared: keeping the
# luckier of two would bias fluxes upwards.
MUCH_DEEPER_MAG = 0.5
SIGHT = np.dtype(
    [
        ("direction", "f8", 3),
        ("seeing", "f4"),  # radians, as are the next two
        ("size", "f4"),
        ("margin", "f4"),  # from the tile's nearest edge
        ("depth", "f4"),
        ("cut", "?"),  # by an edge or a mask
        ("tile", "i4"),
        ("row", "i4"),
    ]
)


def cap_around(rows: Columns, summary: Mapping[str, Any]) -> list[float] | None:
    """A circle that holds all that a tile's sights could match: its centre, then its radius."""
    sights = _sights(rows, summary, 0)
    if not len(sights):
        return None
    centre = sights["direction"].mean(axis=0)
    reach = np.linalg.norm(sights["direction"] - centre, axis=1) + _reach(sights)
    return [*centre.tolist(), float(reach.max())]


def find_duplicates(
    tiles: Sequence[Finished], rows_of: Callable[[Finished], Columns]
) -> list[np.ndarray]:
    """For each tile, its primary rows of which another tile has the better sight."""
    caps = np.array([tile.cap or [np.nan] * 4 for tile in tiles])
    beaten: list[list[int]] = [[] for _ in tiles]
    standing: dict[int, np.ndarray] = {}
    last_needed = np.full(len(tiles), -1)
    for index, tile in enumerate(tiles):
        gaps = np.linalg.norm(caps[:, :3] - caps[index, :3], axis=1) - caps[:, 3]
        touching = np.flatnonzero(gaps <= caps[index, 3])
        if len(touching) < 2:
            continue
        last_needed[index] = touching[-1]
        standing[index] = _sights(rows_of(tile), tile.summary, index)
        earlier = [standing[other] for other in touching.tolist() if other < index]
        if earlier:
            rivals = np.frombuffer(b"".join(sights.data for sights in earlier), SIGHT)
            losers = _losers(standing[index], _near(rivals, caps[index]))
            for other in np.unique(losers["tile"]).tolist():
                rows = losers["row"][losers["tile"] == other]
                beaten[other] += rows.tolist()
                standing[other] = standing[other][~np.isin(standing[other]["row"], rows)]
        for other in np.flatnonzero(last_needed == index).tolist():
            del standing[other]
    return [np.array(rows, np.int32) for rows in beaten]


def _sights(rows: Columns, summary: Mapping[str, Any], tile: int) -> np.ndarray:
    (chosen,) = np.nonzero(rows["is_primary"] & np.isfinite(rows["ra"] + rows["dec"]))
    sights = np.zeros(len(chosen), SIGHT)
    if not len(chosen):
        return sights
    ra, dec = np.radians(rows["ra"][chosen]), np.radians(rows["dec"][chosen])
    x, y, pixel = rows["x"][chosen], rows["y"][chosen], summary["pixel_scale"] * ARCSEC
    to_edges = [x, y, summary["width"] - 1 - x, summary["height"] - 1 - y]
    sights["direction"] = np.c_[np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)]
    sights["seeing"] = pixel * summary.get("fwhm", 1)
    sights["size"] = pixel * np.nan_to_num(rows["r50"][chosen])
    sights["margin"] = pixel * np.min(to_edges, axis=0)
    sights["depth"] = summary.get("depth_mag", np.nan)
    sights["cut"] = rows["flags"][chosen] & int(Flag.EDGE | Flag.MASKED)
    sights["tile"], sights["row"] = tile, chosen
    return sights


def _reach(sights: np.ndarray) -> np.ndarray:
    return np.maximum(sights["seeing"], sights["size"])


def _near(sights: np.ndarray, cap: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(sights["direction"] - cap[:3], axis=1)
    return sights[distances <= cap[3] + _reach(sights)]


def _losers(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The worse of each pair of mutual nearest neighbours that are one object."""
    from scipy.spatial import KDTree  # slow to import, and most small runs have no overlap

    if not len(old):
        return old
    distance, nearest_old = KDTree(old["direction"]).query(new["direction"])
    old = old[nearest_old]
    mutual = KDTree(new["direction"]).query(old["direction"])[1] == np.arange(len(new))
    # An edge can move a centre by the whole object's size; noise, by less than the smaller's.
    sizes = np.sort([new["size"], old["size"]], axis=0)
    size = np.where(new["cut"] | old["cut"], sizes[1], sizes[0])
    same = mutual & (distance <= np.max([new["seeing"], old["seeing"], size], axis=0))
    new, old = new[same], old[same]
    new_wins = np.select(
        [new["cut"] != old["cut"], abs(new["depth"] - old["depth"]) > MUCH_DEEPER_MAG],
        [old["cut"], new["depth"] > old["depth"]],
        new["margin"] > old["margin"],
    ).astype(bool)
    return np.concatenate([old[new_wins], new[~new_wins]])
