"""Sharp, nearly round rims in the binned image, as a ghost has.

Edges vote for the centres of their curves, as in Hough's transform, and the best are traced.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skytree.science.artefacts.profiles import BIN, median_of_nine, scatter

EDGE_SIGMAS = 4.0
SHARP = 0.4  # of an edge's slope: two bins across it there is less, and two bins along it more
LEAST_RADIUS, LEAST_WIDTHS = 4.5, 5.0  # in bins, and in PSF widths
RATIO, SLACK = 1.1, 0.15  # of the radii that are tried; the share by which a rim may stray
LEAST_VOTES, MOST_TRIED = 1.0, 200  # the first, for each bin of radius
LEAST_EDGES = 21  # on a rim; a loop of a nebula may have nearly so many
AIMED = 0.9  # the cosine between an edge's slope and the way to its centre
# The shares of a rim that must be on the tile; and of that, that must show an edge.
VISIBLE, TRACED = 0.3, 0.55
MOST_OF_TILE, MOST_STEP = 0.5, 50.0  # beyond these it is the field of view, or a planet
REACH = 24  # pixels


class Rim(NamedTuple):
    """In pixels. centre: x + iy. shape: the coefficients of `harmonics`. step: in sigmas."""

    centre: complex
    shape: np.ndarray
    step: float

    @property
    def radius(self) -> float:
        return float(self.shape[0])

    @property
    def extent(self) -> float:
        """From its centre. Any place that is farther is over `REACH` beyond it."""
        return self.radius + abs(self.shape[1:]).sum() + 2 * REACH

    def centred(self) -> Rim:
        return Rim(self.centre + complex(*self.shape[1:3]), self.shape * [1, 0, 0, 1, 1], self.step)

    def beyond(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far outside it each place is, were it round; infinite if that is over `REACH`."""
        offset = x + 1j * y - self.centre
        is_near = abs(offset) < self.extent
        near, distance = offset[is_near], np.full(offset.shape, np.inf)
        distance[is_near] = self.radius * (abs(near) / (harmonics(np.angle(near)) @ self.shape) - 1)
        return np.where(distance < REACH, distance, np.inf)


class _Edges(NamedTuple):
    """In bins: each one's place, as x + iy; the way uphill; and its step, in the pixels' sigmas."""

    place: np.ndarray
    uphill: np.ndarray
    step: np.ndarray


def find_rims(level: np.ndarray, fwhm: float) -> Iterator[Rim]:
    """level: the binned image, in units of the pixels' noise."""
    edges, known = _edges(level), np.isfinite(level)
    least = max(LEAST_RADIUS, LEAST_WIDTHS * fwhm / BIN)
    for centre, radius in _candidates(edges, least, np.sqrt(MOST_OF_TILE * level.size / np.pi)):
        if (traced := _trace(edges, centre, radius, known)) is None:
            continue
        shape, on_it = traced
        if (step := float(np.median(edges.step[on_it]))) < MOST_STEP:
            yield Rim(BIN * centre + (BIN - 1) / 2 * (1 + 1j), BIN * shape, step).centred()
        edges = _Edges(*(values[~on_it] for values in edges))


def _edges(level: np.ndarray) -> _Edges:
    """Long steps between flats. The light of a star or a galaxy goes on falling, and curves."""
    smooth = median_of_nine(level)  # which keeps a step, and loses a star
    slope = (ndimage.sobel(smooth, 1) + 1j * ndimage.sobel(smooth, 0)) / 4
    y, x = np.nonzero(abs(slope) > EDGE_SIGMAS * scatter(slope.real))
    place, size = x + 1j * y, abs(slope[y, x])
    uphill = slope[y, x] / size
    around = place + np.outer([2, -2, 2j, -2j], uphill)
    across, along = (_at(slope, around) / uphill).real.reshape(2, 2, -1) / size
    is_step = (abs(across) < SHARP).all(axis=0) & (along > SHARP).all(axis=0)
    return _Edges(place[is_step], uphill[is_step], size[is_step])


def _at(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The nearest bins; NaN beyond the plane."""
    return ndimage.map_coordinates(plane, [places.imag, places.real], order=0, cval=np.nan)


def _candidates(edges: _Edges, least: float, most: float) -> Iterator[tuple[complex, float]]:
    """Centres and radii, first those with the most votes for their size."""
    found = []
    for radius in least * RATIO ** np.arange(np.log(most / least) / np.log(RATIO)):
        centres = edges.place + radius * edges.uphill
        # Overlapping squares, so that no cluster of votes is cut in four.
        for shift in 0, 0.5, 0.5j, 0.5 + 0.5j:
            cells = centres / max(2 * SLACK * radius, 2) + shift
            keys = (np.floor(cells.real).astype(int) << 32) + np.floor(cells.imag).astype(int)
            _, cell, votes = np.unique(keys, return_inverse=True, return_counts=True)
            for k in np.flatnonzero(votes > LEAST_VOTES * radius):
                found.append((votes[k] / radius, centres[cell == k].mean(), radius))
    found.sort(key=lambda candidate: -candidate[0])
    return (candidate[1:] for candidate in found[:MOST_TRIED])


def harmonics(angle: np.ndarray) -> np.ndarray:
    """Whose sum is the radius of a rim that is a little off centre, and a little oval."""
    waves = [wave(k * angle) for k in (1, 2) for wave in (np.cos, np.sin)]
    return np.stack([np.ones_like(angle), *waves], axis=-1)


def fit_harmonics(terms: np.ndarray, radii: np.ndarray, oval: np.ndarray) -> np.ndarray:
    """An arc alone does not tell an oval, so the last two are drawn towards `oval`."""
    return np.linalg.lstsq(np.vstack([terms, np.eye(5)[3:]]), np.append(radii, oval))[0]


def _trace(
    edges: _Edges, centre: complex, radius: float, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The rim, and which edges lie on it; if they go most of the way around."""
    offset = edges.place - centre
    distance, angle = abs(offset), np.angle(offset)
    is_aimed = -(offset / edges.uphill).real > AIMED * distance
    terms, rim = harmonics(angle), np.array([radius, 0, 0, 0, 0])
    on_it = is_aimed & (abs(distance - radius) < SLACK * radius + 1)
    for reach in SLACK * radius / 2 + 1, 1.5, 1.0:
        rim = fit_harmonics(terms[on_it], distance[on_it], np.zeros(2))
        on_it = is_aimed & (abs(distance - terms @ rim) < reach)
        if on_it.sum() < LEAST_EDGES:
            return None

    count = max(round(np.pi * radius), 16)  # of sectors, each two bins long
    middles = 2 * np.pi * (np.arange(count) + 0.5) / count
    is_visible = _at(known * 1.0, centre + harmonics(middles) @ rim * np.exp(1j * middles)) > 0
    is_traced = np.isin(np.arange(count), np.floor(angle[on_it] / (2 * np.pi) * count) % count)
    is_round = np.hypot(*rim[3:]) < SLACK * rim[0] and np.hypot(*rim[1:3]) < SLACK * rim[0]
    if is_round and is_visible.mean() > VISIBLE and is_traced[is_visible].mean() > TRACED:
        return rim, on_it
    return None
