"""Blank borders of zero, told from pixels whose value happens to be zero."""

from __future__ import annotations

import numpy as np

# Even where a quarter of the pixels are zero, chance makes a run this long once in 10**9.
BLANK_RUN = 16
BLANK_RUN_AT_EDGE = 5  # the corners of a rotated frame are narrow
# Where other values come in shorter runs than this, zeros are so common that they are data.
SHORTEST_MEAN_RUN = 4.0


def in_long_runs(zero: np.ndarray) -> np.ndarray:
    """Which marked pixels lie in a row or column of at least `BLANK_RUN` marked pixels.

    A run that reaches the edge needs only `BLANK_RUN_AT_EDGE`.
    The answer at a pixel depends only on those nearer than `BLANK_RUN`, so windows agree.
    """
    return _in_long_columns(zero) | _in_long_columns(zero.T).T


def zeros_are_counts(rows: np.ndarray) -> bool:
    """Whether these rows look like a few photons on an empty detector."""
    lit = np.isfinite(rows) & (rows != 0)
    ends = np.count_nonzero(lit[:, :-1] & (rows[:, 1:] == 0))
    return bool(np.count_nonzero(lit) < SHORTEST_MEAN_RUN * ends)


def _in_long_columns(zero: np.ndarray) -> np.ndarray:
    """An opening along the columns, by shifts of doubling length."""
    steps = [1 << power for power in range(BLANK_RUN.bit_length() - 1)]
    beyond = BLANK_RUN - BLANK_RUN_AT_EDGE
    starts = padded = np.pad(zero, ((beyond, beyond), (0, 0)), constant_values=True)
    for step in steps:
        starts = starts[:-step] & starts[step:]
    covered = np.zeros_like(padded)
    covered[: len(starts)] = starts
    for step in steps:
        covered[step:] |= covered[:-step].copy(order="K")
    return covered[beyond:-beyond]
