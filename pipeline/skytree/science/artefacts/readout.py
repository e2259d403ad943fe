"""What the readout leaves along rows and columns: stripes, steps, overscan and bad columns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Backend
from maxtree_gpu.kernels import Kernels, vectors
from skytree.core.pixels import Pixels, Window
from skytree.science.artefacts.profiles import RUN, Profiles, Reader, local_scatter, median, scatter
from skytree.science.artefacts.steps import find_blocks
from skytree.science.artefacts.unexposed import find_floor
from skytree.science.image.offsets import Offsets

KERNELS = Kernels(__file__)
MIN_RUNS = 4  # in a line, for its own level to be told from that of the sources on it
# Times the scatter between lines that their noise explains, and more by chance if they are few.
STRIPED, CHANCE = 1.15, 4.0
# Differences of this order leave nothing of a PSF, and over this share of 1/f noise.
SHARP_ORDER, SHARP_SHARE = 4, 0.3
LEAST_STRIPES = 0.05  # of the noise; fainter ones add under a tenth to that of the widest filter
STRIPE_SCALE = 129  # lines; what is wider is left to the sky
WILD_STRIPE = 5.0  # times the stripes' scatter; a higher one is a source that fills the line
MEDIAN_ERROR = 1.25  # over that of the mean
BAD_LEVEL, BAD_ERRORS = 1.0, 5.0  # the least offset of a bad line, in pixels' and its own sigmas
BAD_RUNS, SHARP = 3, 0.7  # its least length; and the share of its offset that its neighbours lack


@dataclass(frozen=True)
class Readout:
    """Offsets to subtract, the pixels that are of no use, and what the user is told of both.

    floor: in the tile's units; lower pixels were not exposed.
    """

    offsets: Offsets
    blank: tuple[Window, ...]
    floor: float
    notes: tuple[str, ...]

    def mend(self, pixels: Pixels, window: Window, backend: Backend) -> Pixels:
        """A device's pixels, less the offsets, and blank where they are bad."""
        # Rows come in a few bands that are alike.
        boxes = [box.cut_to(window) for box in self.blank if box.meets(window)]
        tops = np.unique([*self.offsets.tops, *(y for box in boxes for y in (box.y0, box.y1))])
        levels = self.offsets.across(tops, window)
        for box in boxes:
            levels[(tops >= box.y0) & (tops < box.y1), box.within(window).slices[1]] = np.nan
        rows = np.arange(window.y0, window.y1)
        bands = np.searchsorted(tops, rows, "right").astype(np.int32) - 1
        tables = np.ascontiguousarray(levels), bands, self.offsets.rows[rows]
        data = backend.xp.empty(window.shape, np.float64)
        given = pixels.data, *map(backend.asarray, tables), self.floor
        backend.run(KERNELS.mend, vectors(data), *given, data)
        return Pixels(data, pixels.weight, pixels.saturated)


def find_readout(profiles: Profiles, reader: Reader, levels: bool) -> Readout | None:
    """None if the tile has nothing of the kind. levels: whether to give any offsets."""
    floor, notes = -math.inf, []
    if (between := find_floor(profiles.binned)) is not None:
        floor = reader.level + reader.noise * between
        notes.append(f"masked the pixels below {floor:.5g} as unexposed")
        profiles = replace(reader, lowest=between).profiles()
    stripes = _stripes(profiles.rows), _stripes(profiles.columns)
    rows, columns = profiles.rows - stripes[0], profiles.columns - stripes[1]
    blocks, whole = (
        find_blocks(rows, columns, profiles.binned),
        Window(0, rows.shape[1], 0, columns.shape[1]),
    )
    bad = [Window(*across, *along).cut_to(whole) for along, across in _bad_lines(rows)]
    bad += [Window(*along, *across).cut_to(whole) for along, across in _bad_lines(columns)]

    for name, offsets in zip(("row", "column"), stripes, strict=True):
        if levels and offsets.any():
            notes.append(f"subtracted {name} stripes of {offsets.std():.2f} times the noise")
    if levels and (steps := np.ptp(blocks.offsets[~blocks.unexposed])):
        notes.append(f"levelled steps in the sky of up to {steps:.2f} times the noise")
    if pixels := sum(math.prod(box.shape) for box in blocks.unexposed_boxes):
        notes.append(f"masked {pixels:,} pixels as overscan or unexposed")
    if bad:
        notes.append(f"masked {len(bad):,} bad column{'s or rows' if bad[1:] else ' or row'}")
    by_row, by_column, by_block = (
        reader.noise * levels * values.astype(float) for values in (*stripes, blocks.offsets)
    )
    tops, lefts = (cuts[:-1] for cuts in blocks.cuts)
    found = Offsets(by_row, by_column, tops, lefts, by_block)
    return Readout(found, (*bad, *blocks.unexposed_boxes), floor, tuple(notes)) if notes else None


def _stripes(profile: np.ndarray) -> np.ndarray:
    """Each line's offset from those around it, if lines differ by more than their noise."""
    none, (runs, lines) = np.zeros(profile.shape[1], np.float32), profile.shape
    if runs < MIN_RUNS or lines < RUN:
        return none
    # Over a few lines, since neighbours may share their offsets. But some of the pattern must be
    # sharper than light can be, or it is that of sources in rows.
    ratio = _excess(profile[:, 4::2] - profile[:, :-4:2])
    sharp, least = _excess(np.diff(profile, SHARP_ORDER)), STRIPED + CHANCE / np.sqrt(lines)
    if not (ratio > least and sharp > max(least, SHARP_SHARE * ratio)):
        return none
    filled = np.where(np.isnan(profile), np.nan_to_num(median(profile, 1))[:, None], profile)
    smooth = [ndimage.median_filter(run, STRIPE_SCALE, mode="reflect") for run in filled]
    stripes = (1 - ratio**-2) * np.nan_to_num(median(profile - smooth))
    stripes = stripes.clip(-(most := WILD_STRIPE * scatter(stripes)), most)
    return stripes if stripes.std() > LEAST_STRIPES else none


def _excess(changes: np.ndarray) -> float:
    """The scatter of the changes that all runs share, over what their own noise would give."""
    common = median(changes)
    errors = MEDIAN_ERROR / np.sqrt(np.isfinite(changes).sum(axis=0).clip(1))
    own = scatter(np.diff(changes, axis=0)) / np.sqrt(2)
    return scatter((common - median(common)) / errors) / (own + 1e-9)


def _bad_lines(profile: np.ndarray) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """The pixels along and across each stretch that stands out more sharply than light can."""
    if len(profile) < BAD_RUNS or profile.shape[1] < RUN:
        return []
    # A line with the next but one on each side, so that two bad ones may be neighbours.
    padded = np.pad(profile, ((0, 0), (2, 2)), "reflect")
    before, after = padded[:, :-4], padded[:, 4:]
    excess = profile - profile.clip(np.minimum(before, after), np.maximum(before, after))
    least = np.maximum(BAD_LEVEL, BAD_ERRORS / math.sqrt(2) * local_scatter(after - profile))
    signs, found = np.sign(excess) * (abs(excess) > least), []
    for line in np.flatnonzero(abs(np.nansum(signs, axis=0)) >= BAD_RUNS).tolist():
        near, far = (median(profile[:, max(line - k, 0) : line + k + 1], 1) for k in (2, 8))
        sharp = abs(profile[:, line] - near) > SHARP * abs(profile[:, line] - far)
        bad = sharp & (signs[:, line] == np.sign(np.nansum(signs[:, line])))
        ends = np.flatnonzero(np.diff(np.r_[False, bad, False]))
        if len(ends) and (ends[1::2] - ends[::2]).max() >= BAD_RUNS:
            # It may reach half a run further, and sources may hide it on the way.
            along = max(RUN * int(ends[0]) - RUN // 2, 0), RUN * int(ends[-1]) + RUN // 2
            found.append((along, (line, line + 1)))
    return found
