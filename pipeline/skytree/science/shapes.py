"""Ellipses: from moments to axes, and from one image's pixels to another's."""

from __future__ import annotations

import numpy as np

PIXEL_VARIANCE = 1 / 12


def axes(xx: np.ndarray, xy: np.ndarray, yy: np.ndarray) -> dict[str, np.ndarray]:
    """The columns `a`, `b` and `theta` of these second moments."""
    mean, stretch = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return {
        "a": np.sqrt(np.maximum(mean + stretch, PIXEL_VARIANCE)),
        "b": np.sqrt(np.maximum(mean - stretch, PIXEL_VARIANCE)),
        "theta": np.degrees(np.arctan2(2 * xy, xx - yy) / 2),
    }


def ellipticities(xx: np.ndarray, xy: np.ndarray, yy: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean radius of these second moments, and (a/b − b/a)/2 times cos 2θ and sin 2θ."""
    size = np.sqrt(xx * yy - xy**2)
    return np.sqrt(size), (xx - yy) / 2 / size, xy / size


def carry_shapes(shapes: np.ndarray, jacobians: np.ndarray) -> np.ndarray:
    """Shapes on other pixels, given each one's 2 x 2 derivative of the new pixels by the old.

    A shape is a row of a radius, two ellipticities, and any numbers that do not change.
    """
    radius, e1, e2, *rest = shapes.T
    mean = np.sqrt(1 + e1**2 + e2**2)
    ellipses = np.moveaxis(radius**2 * np.array([[mean + e1, e2], [e2, mean - e1]]), -1, 0)
    (xx, xy), (_, yy) = np.moveaxis(jacobians @ ellipses @ jacobians.mT, 0, -1)
    return np.column_stack([*ellipticities(xx, xy, yy), *rest])
