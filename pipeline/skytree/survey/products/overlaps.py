"""Where tiles overlap on the sky, which detection of each object stays primary.

Tiles are taken in turn, and each one's detections are matched with those still standing in earlier
tiles, so that a patch seen a thousand times costs a thousand matches and not a million.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from skytree.catalog.flags import Flag
from skytree.survey.job import Finished

Columns = Mapping[str, np.ndarray]

ARCSEC = np.radians(1 / 3600)
# Tiles closer in depth than this are peers. The detections' own S/N is never compared: keeping the
# luckier of two would bias fluxes upwards.
MUCH_DEEPER_MAG = 0.5
DETECTION = np.dtype(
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
    """A circle that holds all that a tile's detections could match: its centre, then its radius."""
    detections = _detections(rows, summary, 0)
    if not len(detections):
        return None
    centre = detections["direction"].mean(axis=0)
    reach = np.linalg.norm(detections["direction"] - centre, axis=1) + _reach(detections)
    return [*centre.tolist(), float(reach.max())]


def find_duplicates(
    tiles: Sequence[Finished], rows_of: Callable[[Finished], Columns]
) -> list[np.ndarray]:
    """For each tile, its primary rows of which another tile has the better detection."""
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
        standing[index] = _detections(rows_of(tile), tile.summary, index)
        earlier = [standing[other] for other in touching.tolist() if other < index]
        if earlier:
            rivals = np.frombuffer(b"".join(detections.data for detections in earlier), DETECTION)
            losers = _losers(standing[index], _near(rivals, caps[index]))
            for other in np.unique(losers["tile"]).tolist():
                rows = losers["row"][losers["tile"] == other]
                beaten[other] += rows.tolist()
                standing[other] = standing[other][~np.isin(standing[other]["row"], rows)]
        for other in np.flatnonzero(last_needed == index).tolist():
            del standing[other]
    return [np.array(rows, np.int32) for rows in beaten]


def _detections(rows: Columns, summary: Mapping[str, Any], tile: int) -> np.ndarray:
    (chosen,) = np.nonzero(rows["is_primary"] & np.isfinite(rows["ra"] + rows["dec"]))
    detections = np.zeros(len(chosen), DETECTION)
    if not len(chosen):
        return detections
    ra, dec = np.radians(rows["ra"][chosen]), np.radians(rows["dec"][chosen])
    x, y, pixel = rows["x"][chosen], rows["y"][chosen], summary["pixel_scale"] * ARCSEC
    to_edges = [x, y, summary["width"] - 1 - x, summary["height"] - 1 - y]
    detections["direction"] = np.c_[np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)]
    detections["seeing"] = pixel * summary.get("fwhm", 1)
    detections["size"] = pixel * np.nan_to_num(rows["r50"][chosen])
    detections["margin"] = pixel * np.min(to_edges, axis=0)
    detections["depth"] = summary.get("depth_mag", np.nan)
    detections["cut"] = rows["flags"][chosen] & int(Flag.EDGE | Flag.MASKED)
    detections["tile"], detections["row"] = tile, chosen
    return detections


def _reach(detections: np.ndarray) -> np.ndarray:
    return np.maximum(detections["seeing"], detections["size"])


def _near(detections: np.ndarray, cap: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(detections["direction"] - cap[:3], axis=1)
    return detections[distances <= cap[3] + _reach(detections)]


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
