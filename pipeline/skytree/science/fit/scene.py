"""The models of an exposure's sources, and how they are fitted in waves."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import Kernels, as_words, records_to_host
from skytree.core.exposure import Exposure
from skytree.science.detect.significance import LocalBackground, Pyramid
from skytree.science.fit.models import MODEL, core_radii, places_of
from skytree.science.fit.overlaps import Overlaps, colour, find_overlaps, likeness, widened
from skytree.science.fit.render import Canvas
from skytree.science.image.cores import TURNS
from skytree.science.psf.profile import Psf

KERNELS = Kernels(Path(__file__).with_name("waves.cpp"))
FIT = KERNELS.records["Fit"]
TOLERANCE = 0.5  # in chi-squared: a source that stands to gain less is not fitted again
GROWTH = 1.25  # a model that outgrows its samples by this much is fitted again
OWN_SHARE = 0.003  # of a fit's gain, that the next may add because blocks of pixels are not points
MOST_SKY_AREA = 400.0  # pixels. A larger source fits its own sky
# What a model leaves behind is coherent, so it counts in a filter for more than in one pixel.
LEFTOVER = 0.06
FITTED_RINGS = np.array([0.5, 0.75, 1])  # of a saturated star's `least_radius`


def new_fits(models: np.ndarray, **told: Any) -> np.ndarray:
    """Records of `FIT` for models that are yet to be fitted, with these values for its fields."""
    fits, core = np.zeros(len(models), FIT), core_radii(models)
    usual = {"core": core, "radius": 3 * core, "peak_width": core, "most_log_size": np.inf}
    told = usual | {"peak_x": models["x"], "peak_y": models["y"], "blending": 1} | told
    for name, values in told.items():
        fits[name] = values
    return fits


def _tabled(psf: Psf, least_radius: np.ndarray) -> np.ndarray:
    """`tabled` for fits in which each ring counts alike, since a bright model errs by a share."""
    rings = least_radius[:, None, None] * FITTED_RINGS[:, None] * TURNS
    gaussians, light = (
        of(*psf.middle, rings.real, rings.imag).sum(axis=2) for of in (psf.gaussians, psf.light)
    )
    shares = gaussians / np.maximum(light, gaussians).clip(1e-30) + 1e-3
    return np.maximum(shares.sum(axis=1) / (shares**2).sum(axis=1) - 1, 0)


class Scene:
    """Parallel arrays with a row for each source, and the image of their models.

    rows: each one's row in the table of branches that it was found in.
    unrest: how much chi-squared may fall if it is fitted again.
    """

    def __init__(self, exposure: Exposure, psf: Psf) -> None:
        self.exposure, self.psf, self.backend = exposure, psf, exposure.backend
        self.canvas = Canvas(exposure.window, psf, exposure.backend)
        self.models, self.fits = np.zeros(0, MODEL), np.zeros(0, FIT)
        self.rows, self.unrest = np.zeros(0, int), np.zeros(0)
        self._overlaps: Overlaps | None = None
        self._pedestal: LocalBackground | None = None
        self._floor = 0.0

    def __len__(self) -> int:
        return len(self.models)

    @property
    def overlaps(self) -> Overlaps:
        if self._overlaps is None:
            radius, core = self.fits["radius"], self.fits["core"]
            self._overlaps = find_overlaps(places_of(self.models), radius, core)
        return self._overlaps

    def arguments(self) -> tuple[Any, ...]:
        """The first seven of every kernel that fits."""
        exposure, canvas = self.exposure, self.canvas
        tables = (
            canvas.table,
            as_words(self.backend, self.models),
            as_words(self.backend, self.fits),
        )
        return exposure.image, exposure.weight, canvas.pixels, exposure.inverse_gain, *tables

    def indices(self, chosen: np.ndarray) -> Array:
        return self.backend.asarray(chosen.astype(np.int32))

    def downwards(self, chosen: np.ndarray) -> np.ndarray:
        """These indices in the order that suits a processor's cache."""
        return chosen[np.argsort(self.models["y"][chosen], stable=True)]

    def residual(self) -> Pyramid:
        return Pyramid(*self.canvas.residual(self.exposure, LEFTOVER), self.backend)

    def add(self, models: np.ndarray, fits: np.ndarray, rows: np.ndarray) -> None:
        if self._pedestal:
            fits["pedestal"], fits["structure"] = self._levels(self._pedestal, models)
            fits["sky"], fits["floor"] = fits["pedestal"] + fits["structure"], self._floor
        if not len(models):
            return
        self.canvas.add(models)
        self.models, self.fits = np.append(self.models, models), np.append(self.fits, fits)
        self.rows = np.append(self.rows, rows)
        self.unrest = np.append(self.unrest, np.full(len(models), np.inf))
        self._overlaps = None

    def change(self, chosen: np.ndarray, models: np.ndarray) -> None:
        self.canvas.replace(self.models[chosen], models)
        self.models[chosen] = models

    def restart(self, chosen: np.ndarray, models: np.ndarray) -> None:
        """Have some sources fitted afresh, from these models."""
        self.change(chosen, models)
        self.fits["snr"][chosen], self.unrest[chosen] = 0, np.inf

    def drop(self, unwanted: np.ndarray) -> None:
        self._disturb(self.overlaps, np.nan_to_num(self.fits["snr"] ** 2 * unwanted))
        self.canvas.remove(self.models[unwanted])
        kept, places = ~unwanted, np.cumsum(~unwanted) - 1
        i, j, distance = self.overlaps.among(kept)
        self._overlaps = Overlaps(places[i], places[j], distance)
        self.models, self.fits = self.models[kept], self.fits[kept]
        self.rows, self.unrest = self.rows[kept], self.unrest[kept]

    def reorder(self, order: np.ndarray) -> None:
        self.models, self.fits = self.models[order], self.fits[order]
        self.rows, self.unrest, self._overlaps = self.rows[order], self.unrest[order], None

    def rest_on(self, pedestal: LocalBackground) -> None:
        """Take a new estimate of what lies under the sources."""
        fits, self._pedestal = self.fits, pedestal
        floor = float(np.median(self.backend.to_host(pedestal.level.values)[::2, ::2]))
        self.unrest += (floor - self._floor) ** 2 * 2 * np.pi * fits["core"] ** 2
        fits["floor"] = self._floor = floor
        before = fits["pedestal"] + fits["structure"]
        fits["pedestal"], fits["structure"] = self._levels(pedestal, self.models)
        area = np.minimum(2 * np.pi * fits["core"] ** 2, MOST_SKY_AREA)
        self.unrest += (fits["pedestal"] + fits["structure"] - before) ** 2 * area

    def settle(self, most_sweeps: int) -> None:
        """Fit the sources until none stands to gain."""
        for _ in range(most_sweeps):
            self.refit(self.unrest > TOLERANCE)

    def refit(self, active: np.ndarray) -> None:
        """One sweep over the sources under a mask."""
        if not active.any():
            return
        if self.psf.wings.reach and (hollow := active & (self.fits["least_radius"] > 0)).any():
            self.fits["tabled"][hollow] = _tabled(self.psf, self.fits["least_radius"][hollow])
        pairs, radius = self.overlaps, self.fits["radius"]
        waves = colour(pairs.among(active), self.models["flux"])
        order = self.downwards(np.flatnonzero(active))
        order = order[np.argsort(waves[order], stable=True)]
        ends, on_device = np.cumsum(np.bincount(waves[order])), self.indices(order)
        *given, models, fits = self.arguments()
        fitted = models.copy()
        for start, end in zip([0, *ends], ends.tolist(), strict=False):
            wave = on_device[int(start) : end]
            self.backend.run(KERNELS.fit_wave, len(wave), *given, models, fits, wave, fitted)
            self.canvas.redraw(wave, models, fitted)
        self.models = records_to_host(self.backend, fitted, MODEL)
        self.fits = records_to_host(self.backend, fits, FIT)

        gain = np.where(active, np.maximum(np.nan_to_num(self.fits["gain"]), 0), 0)
        has_grown = self.fits["radius"] > GROWTH * radius
        self.unrest[active] = (OWN_SHARE * gain + 2 * TOLERANCE * has_grown)[active]
        # A source of a later wave has seen its neighbour's change already.
        has_seen = active[pairs.source] & (waves[pairs.source] > waves[pairs.neighbour])
        self._disturb(pairs.only(~has_seen), gain)
        if has_grown.any():
            self._overlaps = widened(
                pairs, has_grown, places_of(self.models), self.fits["radius"], self.fits["core"]
            )

    def _disturb(self, pairs: Overlaps, change: np.ndarray) -> None:
        """change: of each source's model, as a chi-squared."""
        felt = change[pairs.neighbour] * likeness(pairs, self.fits["core"])
        self.unrest += np.bincount(pairs.source, felt, len(self))

    def _levels(self, pedestal: LocalBackground, models: np.ndarray) -> list[np.ndarray]:
        meshes = pedestal.level, pedestal.structure
        return [mesh.at(models["x"], models["y"], self.backend) for mesh in meshes]
