"""A PSF as the user gives it."""

from __future__ import annotations

import numpy as np

PsfPictures = np.ndarray
