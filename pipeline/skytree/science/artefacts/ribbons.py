"""The pixels beside a line, and how the line is followed through them to its ends."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage

from skytree.science.artefacts.lines import Line
from skytree.science.artefacts.profiles import Reader, median, scatter

REACH, FLANK = 24, 10  # pixels to each side of the line, and the outer ones that show the sky
PIECE = 16  # pixels along it, whose median ignores a star
READ = 256  # pixels along it that are read at a time
SEARCH = 12  # pixels by which its ends may be off
FILTER = 1.5  # pixels: the sigma of the smoothing across it
FADED = 0.35  # of its typical height: where it ends
LEAST_PIECES, CURVED_PIECES = 6, 40
MOST_ROUNDS = 8


class Ribbon(NamedTuple):
    """A whole number of pieces.

    light: (along, 2 REACH + 1), above the sky beside it, about the pixel nearest to its crest.
    """

    along: np.ndarray
    crest: np.ndarray
    light: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        """Of each pixel from the crest."""
        return (np.round(self.crest) - self.crest)[:, None] + np.arange(-REACH, REACH + 1)


def follow(line: Line, reader: Reader) -> Ribbon | None:
    """Centre on the ridge, and lengthen it for as long as it goes on. None if there is none."""
    path, start, stop = Polynomial([line.offset, line.slope]), line.start, line.stop
    side = reader.source.shape[not line.steep]
    for round_ in range(MOST_ROUNDS):
        margin = (stop - start) * (round_ > 0)
        ribbon = _read(reader, line.steep, path, max(start - margin, 0), min(stop + margin, side))
        if (found := _centre(ribbon, SEARCH if round_ == 0 else 3, start, stop)) is None:
            return None
        path, *ends = found
        if round_ and ends[1] - ends[0] <= stop - start + PIECE:
            return _read(
                reader, line.steep, path, max(ends[0] - PIECE, 0), min(ends[1] + PIECE, side)
            )
        start, stop = ends
    return None


def _read(reader: Reader, steep: bool, path: Polynomial, start: int, stop: int) -> Ribbon:
    along = start + np.arange(-(-(stop - start) // PIECE) * PIECE)
    across = np.round(path(along)).astype(int)[:, None] + np.arange(-REACH, REACH + 1)
    places = np.array(np.broadcast_arrays(along[:, None], across))[:: 1 if steep else -1]
    light = np.vstack([reader.at(*places[:, k : k + READ]) for k in range(0, len(along), READ)])
    low, high = (
        median(flank.reshape(-1, PIECE * FLANK), 1)
        for flank in (light[:, :FLANK], light[:, -FLANK:])
    )
    # A source on one flank must not count as sky.
    sky = np.fmin((low + high) / 2, np.fmin(low, high) + 0.15)
    return Ribbon(along, path(along), light - sky.repeat(PIECE)[:, None])


def _centre(
    ribbon: Ribbon, search: int, start: int, stop: int
) -> tuple[Polynomial, int, int] | None:
    """A better path, and the ends of the ridge that lies mostly between these two."""
    pieces = median(ribbon.light.reshape(-1, PIECE, 2 * REACH + 1), 1)
    known = np.isfinite(pieces[:, REACH])
    pieces = ndimage.gaussian_filter1d(np.nan_to_num(pieces), FILTER, axis=1)
    middles, each = ribbon.along.reshape(-1, PIECE).mean(axis=1), np.arange(len(pieces))
    seed = known & (middles > start) & (middles < stop)
    if seed.sum() < LEAST_PIECES:
        return None

    # The straight shift that meets the most light, where no one piece counts for much.
    ends = np.mgrid[-search : search + 1, -search : search + 1].reshape(2, -1, 1)
    shifts = REACH + np.round(ends[0] + (ends[1] - ends[0]) * each / len(each)).astype(int)
    cap = np.quantile(pieces[seed].max(axis=1), 0.5)
    shift = shifts[np.minimum(pieces, cap)[each, shifts].sum(axis=1).argmax()]
    heights = pieces[each, shift]
    if not (typical := np.quantile(heights[seed], 0.6)) > 0:
        return None
    # The stretch with the greatest sum of evidence. Blank pieces say next to nothing.
    evidence = np.where(known, (heights / typical).clip(-0.5, 1) - FADED, -0.01)
    running = np.r_[0, np.cumsum(evidence)]
    last = int((running - np.minimum.accumulate(running)).argmax())
    first = int(running[: last + 1].argmin())

    # Each piece's own summit near there, by a parabola; then a path through those that agree.
    nearby = shift[:, None] + np.arange(-2, 3)
    shift = nearby[each, pieces[each[:, None], nearby].argmax(axis=1)]
    before, top, after = (pieces[each, shift + k] for k in (-1, 0, 1))
    summits = (
        shift - REACH + ((after - before) / (4 * top - 2 * (before + after) + 1e-9)).clip(-1, 1)
    )
    summits = summits + np.round(ribbon.crest).reshape(-1, PIECE).mean(axis=1)
    used = within = known & (each >= first) & (each < last)
    for _ in range(4):
        if used.sum() < LEAST_PIECES:
            return None
        path = Polynomial.fit(middles[used], summits[used], 1 + (used.sum() >= CURVED_PIECES))
        errors = summits - path(middles)
        used = within & (abs(errors) < 2.5 * scatter(errors[within]) + 0.01)
    return path, int(ribbon.along[0]) + PIECE * first, int(ribbon.along[0]) + PIECE * last
