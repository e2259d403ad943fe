"""Sources are the branches of a significance image's max-tree that stand clear of their saddles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

import maxtree_gpu
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.detect.trees import Cuts
from skytree.science.fit.search import significance as filtered

FLOOR = 2.0  # sigmas; the tree below it is noise, and leaving it out makes the rest cheap
MIN_CONTRAST = 1.5  # sigmas above the saddle; the fit has the last word on such a doubtful peak
MAX_ELLIPTICITY = 1.0  # of a first guess

PEAK = np.dtype(
    [
        ("column", "i8"),
        ("row", "i8"),
        ("x", "f8"),
        ("y", "f8"),
        ("scale", "i8"),  # the index of the filter, and its width
        ("filter_fwhm", "f8"),
        ("peak", "f8"),
        ("contrast", "f8"),
        ("branch_area", "f8"),
        ("half_area", "f8"),  # at half the peak; NaN if the branch has ended above that
        ("e1", "f8"),
        ("e2", "f8"),
    ]
)


def cuts(threshold: float) -> Cuts:
    return Cuts(min(FLOOR, threshold - 0.5), threshold, MIN_CONTRAST)


def branches_of(
    significance: Any, floor: float, min_peak: float, device: Any
) -> maxtree_gpu.Branches:
    tree = maxtree_gpu.max_tree(significance, connectivity=8, floor=floor, device=device)
    return tree.branches(min_peak=min_peak, min_contrast=0.0, fractions=(0.5,))


def find_peaks(pyramid: Pyramid, scale: Scale, index: int, look: int, device: Any) -> np.ndarray:
    """The significant branches at one scale, as `PEAK` records in unbinned pixels."""
    binning, threshold = scale.binning, scale.threshold
    # What later looks find at the finest scale is small, so its tree can do without low levels.
    floor = max(FLOOR, threshold - 1) if look and not index else cuts(threshold).floor
    significance = filtered(pyramid, scale, device)
    branches = branches_of(significance, floor, threshold, device)
    row, column = np.divmod(branches.peak_pixel, significance.shape[1])
    peaks = np.empty(len(branches), PEAK)
    peaks["column"], peaks["row"] = column * binning, row * binning
    peaks["x"], peaks["y"] = (column + 0.5) * binning - 0.5, (row + 0.5) * binning - 0.5
    peaks["scale"], peaks["filter_fwhm"] = index, scale.fwhm
    peaks["peak"], peaks["contrast"] = branches.peak, branches.contrast
    peaks["branch_area"] = branches.area * binning**2
    resolved = branches.peak / 2 > branches.saddle
    peaks["half_area"] = np.where(resolved, branches.area_at[:, 0] * binning**2, np.nan)
    xx, yy = branches.xx + 1 / 12, branches.yy + 1 / 12
    size = np.sqrt(xx * yy - branches.xy**2)
    for name, stretch in (("e1", (xx - yy) / 2), ("e2", branches.xy)):
        peaks[name] = np.clip(stretch / size, -MAX_ELLIPTICITY, MAX_ELLIPTICITY)
    return peaks[(branches.contrast >= MIN_CONTRAST) | (branches.saddle <= np.float32(floor))]


def best_of_scales(found: Sequence[np.ndarray]) -> np.ndarray:
    """One peak for each source: the one through the filter that shows it best."""
    peaks = np.concatenate(found)
    points = np.column_stack([peaks["x"], peaks["y"]])
    beaten = np.zeros(len(peaks), bool)
    coarse = np.flatnonzero(peaks["scale"] > 0)
    nearby = KDTree(points).query_ball_point(points[coarse], 0.8 * peaks["filter_fwhm"][coarse])
    scale, height, width = (peaks[name].tolist() for name in ("scale", "peak", "filter_fwhm"))
    for i, others in zip(coarse.tolist(), nearby, strict=True):
        finer = [j for j in others if scale[j] < scale[i]]
        # A wide filter also gathers the light of small sources; each adds this much at most.
        explained = sum(2 * height[j] * width[j] / width[i] for j in finer if scale[j] == 0)
        if any(height[j] > height[i] for j in finer) or (len(finer) > 2 and explained > height[i]):
            beaten[i] = True
        else:
            beaten[finer] = True
    return peaks[~beaten]
