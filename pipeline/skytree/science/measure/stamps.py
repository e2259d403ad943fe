"""What every measurement is given: the pixels, whose they are, and where and how far to look."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import Kernels, as_words, to_records
from skytree.core.exposure import Exposure
from skytree.science.fit.models import MODEL
from skytree.science.fit.render import lookup_light
from skytree.science.psf.profile import Psf

TARGET_FIELDS = ("x", "y", "e1", "e2", "reach", "sky", "first", "last", "scale")


@dataclass(frozen=True)
class Stamps:
    """An exposure, its labels, and the fields of a `Target` of stamp.h for each source.

    models, blurs: if the exposure is a residual, the sources' own models and their `Blur`s.
    """

    exposure: Exposure
    labels: Array
    psf: Psf
    x: np.ndarray
    y: np.ndarray
    e1: np.ndarray
    e2: np.ndarray
    reach: np.ndarray
    sky: np.ndarray
    first: np.ndarray
    last: np.ndarray
    scale: np.ndarray
    models: np.ndarray = field(default_factory=lambda: np.zeros(0, MODEL))
    blurs: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def in_tile(self) -> tuple[np.ndarray, np.ndarray]:
        return self.x + self.exposure.window.x0, self.y + self.exposure.window.y0

    @property
    def subtracted(self) -> tuple[Array, Array]:
        """The two arguments with which a kernel gives each source its own light back."""
        backend = self.exposure.backend
        blurs = backend.xp.empty((0, 0, 3), np.int32) if self.blurs is None else self.blurs
        return as_words(backend, self.models), blurs

    def tabled_light(self, radius: np.ndarray | float) -> np.ndarray | float:
        """What those kernels do not give back: each model's light from the PSF's tables."""
        if not len(self.models):
            return 0.0
        return lookup_light(self.models, self.psf, self.exposure.window, radius)

    def only(self, chosen: np.ndarray) -> Stamps:
        return replace(self, **{name: getattr(self, name)[chosen] for name in TARGET_FIELDS})

    def table(self, kernels: Kernels, record: str, **columns: Any) -> Array:
        """These columns as records on the exposure's device."""
        return to_records(self.exposure.backend, kernels.records[record], **columns)

    def arguments(self, kernels: Kernels) -> tuple[Array, ...]:
        """The first four of every kernel that measures."""
        targets = self.table(kernels, "Target", **{n: getattr(self, n) for n in TARGET_FIELDS})
        return self.exposure.image, self.exposure.weight, self.labels, targets


def own_numbers(places: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`first` and `last`, for sources at these places of an order in which parts follow wholes."""
    return places + 1, places + np.maximum(np.bincount(whole, minlength=len(whole)), 1)
