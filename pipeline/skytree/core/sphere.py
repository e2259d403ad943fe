"""Places on the sky as unit vectors, which have no pole and no seam. Angles are in degrees."""

from __future__ import annotations

import math

import numpy as np

ARCSEC = math.radians(1 / 3600)


def directions_of(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Shaped (..., 3)."""
    ra, dec = np.radians(ra), np.radians(dec)
    across = np.cos(dec)
    return np.stack([across * np.cos(ra), across * np.sin(ra), np.sin(dec)], axis=-1)


def angles_of(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`ra` and `dec` of vectors of any length."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def east_and_north(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return directions_of(ra + 90, 0 * dec), directions_of(ra, dec + 90)


def cap_of(directions: np.ndarray) -> np.ndarray:
    """A ball that holds these vectors: its centre, and then its radius."""
    centre = directions.mean(axis=0)
    return np.append(centre, np.linalg.norm(directions - centre, axis=1).max())


def gaps_between(caps: np.ndarray, cap: np.ndarray) -> np.ndarray:
    """From one cap's rim to each other's; negative where they overlap."""
    return np.linalg.norm(caps[..., :3] - cap[..., :3], axis=-1) - caps[..., 3] - cap[..., 3]
