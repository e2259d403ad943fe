"""The image of a table of models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, as_words, vectors
from skytree.catalog.flags import Flag
from skytree.core.exposure import Exposure, nearest
from skytree.core.pixels import Window
from skytree.science.fit.mixtures import blur_table
from skytree.science.fit.models import new_models, shapes_of, without_flux
from skytree.science.image.transfer import HOST
from skytree.science.psf.lookup import Lookup
from skytree.science.psf.profile import Psf

KERNELS = Kernels(__file__)
STEPS_PER_SIGMA = 128  # mirrors model.h
CARD_TEAMS = 8  # that share the rows of one model
FAINTEST_FLUX, BRIGHTEST_FLUX = 1e4, 1e7  # in the unit that a catalog's rows are drawn in

# In the PSF's sigmas: the radii of galaxies that blur away the rings of its core, and its spikes.
BLURRING_SIZES = 1.0, 5.0


class Canvas:
    """The sum of some models, in a window's pixels and in units of the noise.

    Each is rounded to fixed point before it is added. So `pixels` depends on the models alone, to
    the bit, whatever was drawn and taken away before and in whatever order.
    """

    def __init__(self, window: Window, psf: Psf, backend: Backend) -> None:
        self.backend, self.pixels = backend, backend.xp.zeros(window.shape, np.int32)
        self.table = backend.asarray(blur_table(*psf.mixture).view(np.int32))
        self._lookups = [
            argument
            for lookup, size in zip((psf.core, psf.wings), BLURRING_SIZES, strict=True)
            for argument in _on_device(lookup, size, window, psf.tile_shape, backend)
        ]

    def add(self, models: np.ndarray) -> None:
        self.replace(without_flux(models), models)

    def remove(self, models: np.ndarray) -> None:
        self.replace(models, without_flux(models))

    def replace(self, before: np.ndarray, after: np.ndarray) -> None:
        if len(before):
            down = self.backend.asarray(np.argsort(after["y"], stable=True).astype(np.int32))
            self.redraw(down, as_words(self.backend, before), as_words(self.backend, after))

    def redraw(self, chosen: Array, before: Array, after: Array) -> None:
        """As `replace`, for some rows of tables that are on the device."""
        teams = 1 if self.backend.name == HOST.name else CARD_TEAMS
        given = chosen, before, after, self.table, *self._lookups, teams, self.pixels
        self.backend.run(KERNELS.redraw, len(chosen) * teams, *given)

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return nearest(self.pixels, x, y, self.backend) / STEPS_PER_SIGMA

    def residual(self, exposure: Exposure, error: float) -> tuple[Array, Array]:
        """And its weight, with the models' photons and a share `error` of their light as noise."""
        planes = [self.backend.xp.empty(self.pixels.shape, np.float32) for _ in range(2)]
        given = exposure.image, exposure.weight, self.pixels, exposure.inverse_gain, error
        self.backend.run(KERNELS.subtract, vectors(self.pixels), *given, *planes)
        return planes[0], planes[1]


def _on_device(
    lookup: Lookup, blurring_size: float, window: Window, tile: tuple[int, int], backend: Backend
) -> tuple[Any, ...]:
    """The fields of a `Lookup` of lookup.h."""
    rows, columns = lookup.values.shape[:2]
    nodes = window.x0, window.y0, (columns - 1) / tile[1], (rows - 1) / tile[0]
    layout = lookup.oversampling, lookup.reach, rows, columns, *nodes, blurring_size, lookup.edge
    return backend.asarray(lookup.by_phase), backend.asarray(lookup.ceilings), layout


def lookup_light(models: np.ndarray, psf: Psf, window: Window, radius: Any) -> np.ndarray:
    """What a `Canvas` draws of each model, within this radius of it, beyond its Gaussians."""
    u, v = psf.across(models["x"] + window.x0, models["y"] + window.y0)
    sizes = models["extended"] * np.exp(models["log_size"].astype(float))
    return models["flux"] * sum(
        lookup.within(u, v, radius) * (1 + (sizes / blurring) ** 2) ** -1.5
        for lookup, blurring in zip((psf.core, psf.wings), BLURRING_SIZES, strict=True)
        if lookup.reach
    )


def render(rows: Mapping[str, np.ndarray], psf: Psf, window: Window) -> np.ndarray:
    """The light of a catalog's rows on a window of their tile, in the unit of their fluxes.

    A part is left out, since its parent's flux holds it. A galaxy that was not fitted is drawn as
    an exponential disc, from `r50` and the shape of its segment. Only `x`, `y` and `flux_total`
    must be there.
    """
    columns = _Floats(rows)
    x, y, flux = columns["x"], columns["y"], columns["flux_total"]
    is_part = np.nan_to_num(columns["flags"]).astype(int) & (Flag.KNOT | Flag.SPIKE) > 0
    drawn = np.isfinite(x + y + flux) & (flux != 0) & ~is_part
    if not drawn.any():
        return np.zeros(window.shape, np.float32)
    shapes = shapes_of(columns)
    unfitted = np.isnan(columns["chi2"]) & np.isnan(shapes[:, 0]) & ~(columns["p_star"] > 0.5)
    shapes[unfitted] = _discs(columns, psf)[unfitted]
    models = new_models(psf, window, x[drawn] - window.x0, y[drawn] - window.y0, shapes[drawn])
    sizes = abs(flux[drawn])
    unit = max(np.quantile(sizes, 0.1) / FAINTEST_FLUX, sizes.max() / BRIGHTEST_FLUX)
    models["flux"] = flux[drawn] / unit
    canvas = Canvas(window, psf, HOST)
    canvas.add(models)
    return canvas.pixels.astype(np.float32) * np.float32(unit / STEPS_PER_SIGMA)


class _Floats(dict[str, np.ndarray]):
    """A table's columns as floats: NaN where they are masked, or the column is absent."""

    def __init__(self, rows: Mapping[str, np.ndarray]) -> None:
        self.rows = rows

    def __missing__(self, name: str) -> np.ndarray:
        if name not in self.rows.keys():  # noqa: SIM118 (a Table iterates over its rows)
            return np.full(len(self.rows["x"]), np.nan)
        return np.ma.filled(np.ma.asarray(self.rows[name], float), np.nan)


def _discs(columns: _Floats, psf: Psf) -> np.ndarray:
    """NaN for a source no larger than a star."""
    squared = columns["r50"] ** 2 - (0.6 * psf.fwhm) ** 2
    radius, ratio = np.sqrt(np.where(squared > 0, squared, np.nan)), columns["a"] / columns["b"]
    stretch = (ratio - 1 / ratio) / 2 * np.exp(2j * np.radians(columns["theta"]))
    return np.column_stack([radius, stretch.real, stretch.imag, np.ones(len(radius))])
