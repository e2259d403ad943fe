"""Ghosts: a bright star's reflections, far out of focus, which are flat discs with sharp rims.

The binned image's sharp edges vote for the centres of their curves, as in Hough's transform. A
ghost's light is left in, since struts and vignetting make it uneven. Its pieces are not primary.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skytree.science.artefacts.fringes import Binned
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
MOST_OF_TILE, MOST_LEVEL = 0.5, 50.0  # beyond these it is the field of view, or a planet
PIECE_WIDTHS, PIECE_LEVEL = 2.0, 1.5  # a piece's least radius; its most light, over the ghost's


class Ghost(NamedTuple):
    """centre: x + iy. rim: the coefficients of `_harmonics`, in pixels. level: in tile units."""

    centre: complex
    rim: np.ndarray
    level: float

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        offset = x + 1j * y - self.centre
        inside = abs(offset) < (1 + 2 * SLACK) * self.rim[0] + BIN
        near = offset[inside]
        inside[inside] = abs(near) < _harmonics(np.angle(near)) @ self.rim + BIN
        return inside

    @property
    def note(self) -> str:
        middle = self.centre + complex(*self.rim[1:3])
        return (
            f"a ghost {2 * self.rim[0]:.0f} pixels wide lies at x, y = ({middle.real:.0f}, "
            f"{middle.imag:.0f}), so wide, faint rows there are not primary"
        )


class _Edges(NamedTuple):
    """In bins: each one's place, as x + iy; the way uphill; and its step, in the pixels' sigmas."""

    place: np.ndarray
    uphill: np.ndarray
    step: np.ndarray


def find_ghosts(level: np.ndarray, fwhm: float, noise: float) -> tuple[Ghost, ...]:
    """level: the binned image, in units of the tile's `noise`."""
    edges, known, ghosts = _edges(level), np.isfinite(level), list[Ghost]()
    least = max(LEAST_RADIUS, LEAST_WIDTHS * fwhm / BIN)
    for centre, radius in _candidates(edges, least, np.sqrt(MOST_OF_TILE * level.size / np.pi)):
        if (traced := _trace(edges, centre, radius, known)) is None:
            continue
        rim, on_it = traced
        step = float(np.median(edges.step[on_it]))
        if step < MOST_LEVEL:
            ghosts.append(Ghost(BIN * centre + (BIN - 1) / 2 * (1 + 1j), BIN * rim, step * noise))
        edges = _Edges(*(values[~on_it] for values in edges))
    return tuple(ghosts)


def without(ghosts: Sequence[Ghost], binned: Binned) -> Binned:
    """Blank where they lie, since a ring would pass for a filament."""
    y, x = (BIN * (np.arange(side) + 0.5) for side in binned.level.shape)
    is_clear = sum(ghost.holds(x, y[:, None]) for ghost in ghosts) == 0
    return Binned(
        np.where(is_clear, binned.level, np.nan), binned.detail, binned.fringes & is_clear
    )


def are_pieces(ghosts: Sequence[Ghost], columns: dict[str, np.ndarray], fwhm: float) -> np.ndarray:
    """The sources on a ghost that are far wider than a star, and no brighter than it is."""
    level = sum(ghost.level * ghost.holds(columns["x"], columns["y"]) for ghost in ghosts)
    is_faint = columns["flux_total"] < PIECE_LEVEL * level * 2 * np.pi * columns["r50"] ** 2
    return (level > 0) & is_faint & (columns["r50"] > PIECE_WIDTHS * fwhm)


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


def _harmonics(angle: np.ndarray) -> np.ndarray:
    """Whose sum is the radius of a rim that is a little off centre, and a little oval."""
    waves = [wave(k * angle) for k in (1, 2) for wave in (np.cos, np.sin)]
    return np.stack([np.ones_like(angle), *waves], axis=-1)


def _trace(
    edges: _Edges, centre: complex, radius: float, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The rim, and which edges lie on it; if they go most of the way around."""
    offset = edges.place - centre
    distance, angle = abs(offset), np.angle(offset)
    is_aimed = -(offset / edges.uphill).real > AIMED * distance
    terms, rim = _harmonics(angle), np.array([radius, 0, 0, 0, 0])
    on_it = is_aimed & (abs(distance - radius) < SLACK * radius + 1)
    for reach in SLACK * radius / 2 + 1, 1.5, 1.0:
        # An arc alone does not tell an oval, so the last terms are drawn towards zero.
        design = np.vstack([terms[on_it], np.eye(5)[3:]])
        rim = np.linalg.lstsq(design, np.append(distance[on_it], [0, 0]))[0]
        on_it = is_aimed & (abs(distance - terms @ rim) < reach)
        if on_it.sum() < LEAST_EDGES:
            return None

    count = max(round(np.pi * radius), 16)  # of sectors, each two bins long
    middles = 2 * np.pi * (np.arange(count) + 0.5) / count
    is_visible = _at(known * 1.0, centre + _harmonics(middles) @ rim * np.exp(1j * middles)) > 0
    is_traced = np.isin(np.arange(count), np.floor(angle[on_it] / (2 * np.pi) * count) % count)
    is_round = np.hypot(*rim[3:]) < SLACK * rim[0] and np.hypot(*rim[1:3]) < SLACK * rim[0]
    if is_round and is_visible.mean() > VISIBLE and is_traced[is_visible].mean() > TRACED:
        return rim, on_it
    return None
