"""Sums over a stamp: exact circles, and the growth curves behind Kron and Petrosian fluxes."""

from __future__ import annotations

import math

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.measure.stamps import Stamp

# A growth curve has a column for each radius, and these rows.
LIGHT, OWN, VARIANCE, AREA, MOMENT = range(5)
PETROSIAN_RATIO = 0.2
SHARED_RADIUS = 5.0  # nearer than this, pixels are few, so each is shared between two rings


@inline
def _under_arc(x: float, radius: float) -> float:
    return (x * math.sqrt(max(radius**2 - x * x, 0.0)) + radius**2 * math.asin(x / radius)) / 2


@inline
def _cross_lines(first: float, radius: float, lines: np.ndarray) -> None:
    """For the pixels' edges from `first` on: each one's offset and half chord, and the areas
    under the arc as far as those two.
    """
    for k in range(len(lines)):
        offset = min(max(first + k, -radius), radius)
        chord, under = math.sqrt(radius**2 - offset**2), _under_arc(abs(offset), radius)
        lines[k, 0], lines[k, 1], lines[k, 2] = offset, chord, under
        lines[k, 3] = math.pi / 4 * radius**2 - under + abs(offset) * chord


@inline
def _in_corner(column: np.ndarray, row: np.ndarray) -> float:
    """The circle's signed area in the rectangle from its centre to where two lines meet."""
    width, height, chord = abs(column[0]), abs(row[0]), row[1]
    area = width * height if width <= chord else chord * height + column[2] - row[3]
    return area if column[0] * row[0] >= 0 else -area


@kernel
def circle_sum(stamp: Stamp, x: float, y: float, radius: float) -> tuple[float, float]:
    """The light and the sky's variance in a circle, each pixel counted by its exact overlap."""
    x, y = x - stamp.x0, y - stamp.y0
    left, top = round(x - radius), round(y - radius)
    columns = np.empty((round(x + radius) - left + 2, 4))
    rows = np.empty((round(y + radius) - top + 2, 4))
    _cross_lines(left - 0.5 - x, radius, columns)
    _cross_lines(top - 0.5 - y, radius, rows)
    light = variance = 0.0
    for i in range(len(rows) - 1):
        before = _in_corner(columns[0], rows[i + 1]) - _in_corner(columns[0], rows[i])
        for j in range(len(columns) - 1):
            after = _in_corner(columns[j + 1], rows[i + 1]) - _in_corner(columns[j + 1], rows[i])
            light += (after - before) * stamp.light[top + i, left + j]
            variance += (after - before) * stamp.variance[top + i, left + j]
            before = after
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
    last, left, per_step = (steps - 0.5) * step, stamp.x0 - x, np.float32(1 / step)
    for row in range(len(stamp.light)):
        dy = row + stamp.y0 - y
        chord = (mean - e1) * last**2 - dy * dy
        if chord <= 0:
            continue
        ends = e2 * dy - math.sqrt(chord), e2 * dy + math.sqrt(chord)
        start = max(math.ceil(ends[0] / (mean - e1) - left), 0)
        count = min(math.ceil(ends[1] / (mean - e1) - left), len(places)) - start
        a, b, c = np.float32(mean - e1), np.float32(-2 * e2 * dy), np.float32((mean + e1) * dy * dy)
        for k in range(count):
            dx = np.float32(k) + np.float32(left + start)
            places[k] = min(np.sqrt(abs(dx * (a * dx + b) + c)), np.float32(last))
        lights, owns = stamp.light[row, start:], stamp.own[row, start:]
        variances = stamp.variance[row, start:]
        for k in range(count):
            radius = places[k]
            pixel, place = (lights[k], owns[k], variances[k], radius), radius * per_step
            if radius < SHARED_RADIUS:
                ring = np.uint32(place + 0.5)
                outer = place + 0.5 - ring
                _add_pixel(rings, ring, 1 - outer, pixel)
                _add_pixel(rings, np.uint32(ring + 1), outer, pixel)
            else:
                _add_pixel(rings, np.uint32(place + 1), 1.0, pixel)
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
