"""Where tiles overlap on the sky, which detections are one object, and which is the better."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from skytree.catalog.flags import Flag
from skytree.core.sphere import ARCSEC, directions_of

Columns = Mapping[str, np.ndarray]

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
        ("object_id", "i8"),
        ("home", "i8"),  # the patch of sky in which the object was first seen
    ]
)


def cap_around(rows: Columns, summary: Mapping[str, Any]) -> list[float] | None:
    """A circle that holds all that a tile's detections could match: its centre, then its radius."""
    detections = detections_of(rows, summary, 0)
    if not len(detections):
        return None
    centre = detections["direction"].mean(axis=0)
    reach = np.linalg.norm(detections["direction"] - centre, axis=1) + reach_of(detections)
    return [*centre.tolist(), float(reach.max())]


def detections_of(rows: Columns, summary: Mapping[str, Any], tile: int) -> np.ndarray:
    """A tile's primary rows that have a place on the sky."""
    (chosen,) = np.nonzero(rows["is_primary"] & np.isfinite(rows["ra"] + rows["dec"]))
    detections = np.zeros(len(chosen), DETECTION)
    if not len(chosen):
        return detections
    x, y, pixel = rows["x"][chosen], rows["y"][chosen], summary["pixel_scale"] * ARCSEC
    to_edges = [x, y, summary["width"] - 1 - x, summary["height"] - 1 - y]
    detections["direction"] = directions_of(rows["ra"][chosen], rows["dec"][chosen])
    detections["seeing"] = pixel * summary.get("fwhm", 1)
    detections["size"] = pixel * np.nan_to_num(rows["r50"][chosen])
    detections["margin"] = pixel * np.min(to_edges, axis=0)
    detections["depth"] = summary.get("depth_mag", np.nan)
    detections["cut"] = rows["flags"][chosen] & int(Flag.EDGE | Flag.MASKED)
    detections["tile"], detections["row"] = tile, chosen
    return detections


def reach_of(detections: np.ndarray) -> np.ndarray:
    return np.maximum(detections["seeing"], detections["size"])


def touching(detections: np.ndarray, cap: np.ndarray) -> np.ndarray:
    """Which of them could match one inside this cap."""
    distances = np.linalg.norm(detections["direction"] - cap[:3], axis=1)
    return distances <= cap[3] + reach_of(detections)


def pairs(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices in each list of the mutual nearest neighbours that are one object."""
    from scipy.spatial import KDTree  # slow to import, and most small runs have no overlap

    if not (len(new) and len(old)):
        return np.zeros(0, int), np.zeros(0, int)
    distance, nearest = KDTree(old["direction"]).query(new["direction"])
    old = old[nearest]
    mutual = KDTree(new["direction"]).query(old["direction"])[1] == np.arange(len(new))
    # An edge can move a centre by the whole object's size; noise, by less than the smaller's.
    sizes = np.sort([new["size"], old["size"]], axis=0)
    size = np.where(new["cut"] | old["cut"], sizes[1], sizes[0])
    same = mutual & (distance <= np.max([new["seeing"], old["seeing"], size], axis=0))
    return np.flatnonzero(same), nearest[same]


def beats(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """For each pair, whether the new detection is the better."""
    return np.select(
        [new["cut"] != old["cut"], abs(new["depth"] - old["depth"]) > MUCH_DEEPER_MAG],
        [old["cut"], new["depth"] > old["depth"]],
        new["margin"] > old["margin"],
    ).astype(bool)
