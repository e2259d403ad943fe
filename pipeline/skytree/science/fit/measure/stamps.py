"""A source alone: its own model plus the residual, so that no neighbour's light is in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import LANES, between, fetch, load, store, where
from skytree.science.fit.model import MIXTURE_SHAPE, Optics, X, Y, brightness, draw, mix, reach
from skytree.science.fit.samples import Canvas

ISOPHOTE = 0.5  # the edge of a segment, in units of the noise; at most half the source's peak
CLEAR_LIGHT = 3.0  # a pixel this bright belongs to a segment even where the model misses it


class Stamp(NamedTuple):
    """A square around a source. The model stands in for bad pixels and those beyond the edge."""

    x0: int
    y0: int
    light: np.ndarray
    own: np.ndarray
    variance: np.ndarray  # of the sky; zero where the model stands in


@kernel(fastmath=True)
def cut_out(canvas: Canvas, model: np.ndarray, sky: float, radius: float, optics: Optics) -> Stamp:
    half = int(radius) + 2
    x0, y0, side = round(model[X]) - half, round(model[Y]) - half, 2 * half + 1
    placed = model.copy()
    placed[X] -= x0
    placed[Y] -= y0
    own = np.zeros((side, side), np.float32)
    light, variance = np.empty((side, side), np.float32), np.empty((side, side), np.float32)
    draw(placed, optics, 1.0, own)
    height, width = canvas.image.shape
    for y in range(side):
        for x in range(0, side, LANES):
            at, kept = (y0 + y, x0 + x), between(0, side - x)
            seen = between(-x0 - x, (width - x0 - x) if 0 <= y0 + y < height else 0)
            fetch(canvas.residual, (y0 + y + 8, x0 + x))
            fetch(canvas.weight, (y0 + y + 8, x0 + x))
            weight, residual = load(canvas.weight, at, seen), load(canvas.residual, at, seen)
            left_over = where(weight > 0, residual - sky, 0)
            store(light, (y, x), load(own, (y, x), kept) + left_over, kept)
            store(variance, (y, x), where(weight > 0, 1 / weight, 0), kept)
    return Stamp(x0, y0, light, own, variance)


@inline
def isophote(model: np.ndarray, mixture: np.ndarray) -> float:
    return min(ISOPHOTE, abs(brightness(model, mixture, model[X], model[Y])) / 2)


@inline
def segment_reach(model: np.ndarray, mixture: np.ndarray) -> float:
    return reach(model, mixture, isophote(model, mixture) / 4, 1.5)


def segment(
    canvas: Canvas, models: np.ndarray, skies: np.ndarray, order: np.ndarray, optics: Optics
) -> np.ndarray:
    """At each pixel, 1 + the index of the brightest model whose isophote holds it, or 0."""
    labels, best = np.zeros(canvas.image.shape, np.int32), np.zeros(canvas.image.shape, np.float32)
    _claim(canvas, models, skies, order, optics, labels, best)
    return labels


@kernel
def _claim(
    canvas: Canvas,
    models: np.ndarray,
    skies: np.ndarray,
    order: np.ndarray,
    optics: Optics,
    labels: np.ndarray,
    best: np.ndarray,
) -> None:
    height, width = labels.shape
    room = np.empty(MIXTURE_SHAPE)
    for i in order:
        mixture = room[: mix(models[i], optics, room)]
        level = isophote(models[i], mixture)
        stamp = cut_out(canvas, models[i], skies[i], segment_reach(models[i], mixture), optics)
        side = len(stamp.own)
        left, right = max(-stamp.x0, 0), min(width - stamp.x0, side)
        for y in range(max(-stamp.y0, 0), min(height - stamp.y0, side)):
            owns, owners = stamp.own[y, left:], labels[stamp.y0 + y, stamp.x0 + left :]
            lights, bests = stamp.light[y, left:], best[stamp.y0 + y, stamp.x0 + left :]
            for x in range(right - left):
                lit = (owns[x] > level / 4) & (lights[x] > CLEAR_LIGHT)
                if ((owns[x] > level) | lit) & (owns[x] > bests[x]):
                    owners[x], bests[x] = i + 1, owns[x]
