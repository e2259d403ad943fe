"""How a source is drawn, alike in plots, in the report and in DS9: its ellipse and its colour."""

from __future__ import annotations

import numpy as np

from skytree.catalog.columns import Rows

NOT_PRIMARY = "not primary"
# Told apart with any colour vision, on a dark sky and on a white page.
COLOURS = {"star": "#2f9be0", "galaxy": "#ee8a1c", "unknown": "#1fb58a", NOT_PRIMARY: "#d670b8"}
SMALLEST_RADIUS = 3.0  # pixels; also for a source whose size is unknown
FLATTEST = 0.1


def kinds(rows: Rows) -> np.ndarray:
    """Each row's key in `COLOURS`."""
    return np.where(rows["is_primary"], rows["class"], NOT_PRIMARY)


def ellipses(rows: Rows) -> np.ndarray:
    """(rows, 5): x, y, the semi-axes and the angle in degrees.

    An ellipse holds 90% of the source's light, or has its segment's area if that is larger.
    """
    radius = np.fmax(rows["r90"], np.sqrt(rows["area"] / np.pi).clip(SMALLEST_RADIUS))
    with np.errstate(all="ignore"):
        squash = np.sqrt(np.nan_to_num(rows["b"] / rows["a"], nan=1).clip(FLATTEST, 1))
    angle = np.nan_to_num(rows["theta"])
    return np.column_stack([rows["x"], rows["y"], radius / squash, radius * squash, angle])
