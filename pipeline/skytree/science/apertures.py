"""Sums over a stamp: exact circles, and the growth curves behind Kron and Petrosian fluxes."""

from __future__ import annotations

import math

import numpy as np

from maxtree_gpu.jit import inline, kernel

from .stamps import Stamp

# A growth curve has a column for each radius, and these rows.
LIGHT, OWN, VARIANCE, AREA, MOMENT = range(5)
PETROSIAN_RATIO = 0.2
SHARED_RADIUS = 5.0  # nearer than this, pixels are few, so each is shared between two rings


@inline
def _under_arc(x: float, radius: float) -> float:
    return (x * math.sqrt(max(radius**2 - x * x, 0.0)) + radius**2 * math.asin(x / radius)) / 2


@inline
def _in_corner(x: float, y: float, radius: float) -> float:
    """The signed area of a circle within the rectangle from its centre to (x, y)."""
    width, height = min(abs(x), radius), min(abs(y), radius)
    full = min(math.sqrt(radius**2 - height**2), width)
    area = full * height + _under_arc(width, radius) - _under_arc(full, radius)
    return area if x * y >= 0 else -area


@kernel
def circle_sum(stamp: Stamp, x: float, y: float, radius: float) -> tuple[float, float]:
    """The light and the sky's variance in a circle, each pixel counted by its exact overlap."""
    light = variance = 0.0
    x, y = x - stamp.x0, y - stamp.y0
    for row in range(round(y - radius), round(y + radius) + 1):
        for column in range(round(x - radius), round(x + radius) + 1):
            dx, dy = abs(column - x), abs(row - y)
            share = 0.0
            if (dx + 0.5) ** 2 + (dy + 0.5) ** 2 <= radius**2:
                share = 1.0
            elif max(dx - 0.5, 0.0) ** 2 + max(dy - 0.5, 0.0) ** 2 < radius**2:
                for i in (-1, 1):
                    for j in (-1, 1):
                        share += i * j * _in_corner(dx + i / 2, dy + j / 2, radius)
            light += share * stamp.light[row, column]
            variance += share * stamp.variance[row, column]
    return light, variance


@inline
def _add_pixel(rings: np.ndarray, ring: np.uint32, share: float, pixel: tuple[float, ...]) -> None:
    light, own, variance, radius = pixel
    rings[ring, LIGHT] += share * light
    rings[ring, OWN] += share * own
    rings[ring, VARIANCE] += share * variance
    rings[ring, AREA] += share
    rings[ring, MOMENT] += share * light * radius


@kernel(fastmath=True)
def growth_curve(
    stamp: Stamp, x: float, y: float, ellipticity: tuple[float, float], step: float
) -> np.ndarray:
    """Sums within ellipses whose mean radii are 0, `step`, 2 `step`... out to the stamp's edge."""
    e1, e2 = ellipticity
    mean = math.sqrt(1 + e1 * e1 + e2 * e2)
    steps = int((len(stamp.light) // 2 - 1) / math.sqrt(mean + math.hypot(e1, e2)) / step) + 1
    rings, places = np.zeros((steps + 2, 5)), np.empty(len(stamp.light), np.float32)
    last, left = (steps - 0.5) * step, np.float32(stamp.x0 - x)
    for row in range(len(stamp.light)):
        dy = row + stamp.y0 - y
        a, b, c = np.float32(mean - e1), np.float32(-2 * e2 * dy), np.float32((mean + e1) * dy * dy)
        for column in range(len(places)):
            dx = np.float32(column) + left
            places[column] = np.sqrt(abs(dx * (a * dx + b) + c))
        lights, owns, variances = stamp.light[row], stamp.own[row], stamp.variance[row]
        for column in range(len(places)):
            radius = places[column]
            if radius >= last:
                continue
            pixel = lights[column], owns[column], variances[column], radius
            if radius < SHARED_RADIUS:
                ring, outer = int(radius / step + 0.5), (radius / step + 0.5) % 1
                _add_pixel(rings, np.uint32(ring), 1 - outer, pixel)
                _add_pixel(rings, np.uint32(ring + 1), outer, pixel)
            else:
                _add_pixel(rings, np.uint32(radius / step + 1), 1.0, pixel)
    curve = np.zeros((5, steps))
    for row in range(5):
        total = rings[0, row]
        for k in range(1, steps):
            total += rings[k, row]
            curve[row, k] = total
    return curve


@inline
def within(values: np.ndarray, place: float) -> float:
    """One row of a growth curve at a radius given in steps."""
    place = min(place, len(values) - 1.0)
    below = min(int(place), len(values) - 2)
    return values[below] + (place - below) * (values[below + 1] - values[below])


@inline
def radius_holding(light: np.ndarray, flux: float) -> float:
    """In steps; NaN if the curve never gets there."""
    for k in range(1, len(light)):
        if light[k] >= flux > 0:
            return k - (light[k] - flux) / (light[k] - light[k - 1])
    return np.nan


@kernel(_nrt=False)
def petrosian_radius(curve: np.ndarray, least: float) -> float:
    """In steps: where a ring is a fifth as bright as all within it (Blanton et al. 2001)."""
    light, area, before = curve[LIGHT], curve[AREA], np.nan
    last = (len(light) - 1) / 2
    for k in range(int(least) + 1, int(last) + 1):
        ring = within(light, 1.25 * k) - within(light, 0.8 * k)
        ring /= within(area, 1.25 * k) - within(area, 0.8 * k)
        ratio = ring * area[k] / light[k] if light[k] > 0 else 0.0
        if ratio < PETROSIAN_RATIO:
            return k - (PETROSIAN_RATIO - ratio) / (before - ratio) if before > ratio else float(k)
        before = ratio
    return last
