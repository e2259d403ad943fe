"""The weighted sum of several bands on the first one's pixels, made window by window."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from skytree.core.exposure import SATURATED
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.science.calibration import Calibration
from skytree.science.image.exposure import expose
from skytree.science.image.transfer import HOST

PixelMap = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

MAP_STEP = 32  # pixels between the points where a map is computed; it is linear in between
MARGIN = 16  # pixels beyond which a cubic spline feels nothing that float32 can hold
PIECE = 1024  # bounds the arrays of coordinates


@dataclass(frozen=True)
class Layer:
    """One band.

    from_first: takes the first band's pixels to this one's; None for the first.
    pixel_ratio: the side of the first band's pixels in this band's.
    flux_scale: turns this band's fluxes into the first band's; None where that is unknown.
    """

    calibration: Calibration
    from_first: PixelMap | None
    pixel_ratio: float
    flux_scale: float | None


class Recipe:
    """How the bands are averaged, in the first band's units. A blank band has no share.

    The shares give the highest signal-to-noise ratio to a point source of the same magnitude in
    every band. Bands whose flux scale is unknown are taken to be as deep as the first.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        depths = np.array([layer.calibration.summary["depth"] for layer in layers])
        self.used: list[int] = np.flatnonzero(depths > 0).tolist()
        self.layers, depths = [layers[index] for index in self.used], depths[self.used]
        given = np.array([layer.flux_scale or np.nan for layer in self.layers])
        self.scales = np.where(np.isnan(given), depths[:1] / depths, given)
        weights = (depths * self.scales) ** -2.0
        self.shares = weights / weights.sum()

    @property
    def gain(self) -> float | None:
        """Electrons per unit of the sum, if every band's gain is known."""
        gains = np.array([layer.calibration.detector.gain or np.nan for layer in self.layers])
        variance = float(np.sum(self.shares**2 * self.scales / gains))
        return 1 / variance if variance > 0 else None

    @property
    def fwhm(self) -> float | None:
        """The mean of the bands' PSF widths, in the first band's pixels."""
        widths = [layer.calibration.summary["fwhm"] / layer.pixel_ratio for layer in self.layers]
        return float(self.shares @ widths) if widths else None


@dataclass(frozen=True)
class Stack:
    """A `PixelSource`: the mean of the bands less their skies, wherever any has a pixel."""

    recipe: Recipe
    sources: Sequence[PixelSource]

    @property
    def shape(self) -> tuple[int, int]:
        return self.sources[0].shape

    def read(self, window: Window) -> Pixels:
        total, weight = np.zeros(window.shape), np.zeros(window.shape, np.float32)
        saturated, recipe = np.zeros(window.shape, bool), self.recipe
        for piece in window.split(PIECE, PIECE):
            place = piece.within(window).slices
            for k, layer in enumerate(recipe.layers):
                light, good, full = _resampled(layer, self.sources[recipe.used[k]], piece)
                total[place] += recipe.shares[k] * good * recipe.scales[k] * light
                weight[place] += recipe.shares[k] * good
                saturated[place] |= full
        total /= np.where(weight > 0, weight, np.nan)
        return Pixels(total, weight, saturated)


def _planes(layer: Layer, source: PixelSource, needed: Window) -> tuple[Window, list[np.ndarray]]:
    """A window with a margin, and there the light in units of the noise, weight and saturation."""
    window = needed.grown(MARGIN, source.shape)
    # Nebulae and ghosts are left in, for the sum's own calibration to find.
    detector = layer.calibration.detector
    detector = replace(detector, artefacts=replace(detector.artefacts, nebulae=None, ghosts=()))
    exposure = expose(source.read(window), window, detector, HOST)
    saturated = exposure.mask & SATURATED > 0
    return window, [exposure.image, exposure.weight + saturated, saturated]


def _resampled(
    layer: Layer, source: PixelSource, piece: Window
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A band's light, in its own units per pixel of the first, its weight and its saturation."""
    unit, shape = np.float64(layer.calibration.detector.unit), source.shape
    if layer.from_first is None:
        window, planes = _planes(layer, source, piece)
        light, weight, saturated = (plane[piece.within(window).slices] for plane in planes)
        return unit * light, weight, saturated

    x, y = mapped(layer.from_first, piece)
    seen = Window.whole(shape).holds(x, y)
    light, weight, saturated = np.zeros(x.shape), np.zeros(x.shape), np.zeros(x.shape, bool)
    if seen.any():
        x, y = x[seen], y[seen]
        needed = Window(int(y.min()), int(y.max()) + 1, int(x.min()), int(x.max()) + 1)
        window, (image, weights, full) = _planes(layer, source, needed)
        if layer.pixel_ratio > 1:  # so that every finer pixel counts, not just those sampled
            image = ndimage.gaussian_filter(image, math.sqrt((layer.pixel_ratio**2 - 1) / 12))
        at = np.array([y - window.y0, x - window.x0])
        light[seen] = ndimage.map_coordinates(image, at, order=3, mode="mirror")
        nearest = tuple(np.floor(at + 0.5).astype(int))
        weight[seen], saturated[seen] = weights[nearest], full[nearest]
    return unit * layer.pixel_ratio**2 * light, weight, saturated


def mapped(pixel_map: PixelMap, piece: Window) -> tuple[np.ndarray, np.ndarray]:
    """Where each pixel falls. The knots are fixed on the tile, whatever the piece."""
    rows, columns = (np.arange(part.start, part.stop) / MAP_STEP for part in piece.slices)
    knot_rows, knot_columns = (np.arange(int(v[0]), int(v[-1]) + 2) for v in (rows, columns))
    x, y = np.meshgrid(MAP_STEP * knot_columns, MAP_STEP * knot_rows)

    def spread(knots: np.ndarray) -> np.ndarray:
        for places in (rows, columns):
            below, share = places.astype(int) - int(places[0]), (places % 1)[:, None]
            knots = ((1 - share) * knots[below] + share * knots[below + 1]).T
        return knots

    mapped_x, mapped_y = pixel_map(x.ravel().astype(float), y.ravel().astype(float))
    return spread(mapped_x.reshape(x.shape)), spread(mapped_y.reshape(x.shape))
