"""Galaxies that no one model fits, gathered by the nesting of the smoothed image's tree."""

from __future__ import annotations

from typing import Any

import numpy as np

import maxtree_gpu
from skytree.science.fit.family.hosts import Hosts
from skytree.science.fit.family.knots import RIVALLED, is_large
from skytree.science.fit.scene import Scene
from skytree.science.image.mesh import halve, running_median
from skytree.science.image.transfer import HOST

HALVINGS = 2  # then a median over 20 pixels, which stars and knots do not survive
FAINTEST, NUCLEUS = 0.5, 10.0  # levels of a galaxy's edge and centre, in units of the noise
OWN_SUMMIT = 4.0  # a galaxy of its own rises to this many times its saddle; an arm does not
MIN_KNOTS = 60


def gather_arms(
    scene: Scene,
    parent: np.ndarray,
    hosts: Hosts,
    starlike: np.ndarray,
    rank: np.ndarray,
    device: Any,
) -> None:
    """Give all the patches of each very knotty galaxy to the source at its summit, in place."""
    large = is_large(scene)
    knot = (parent >= 0) & large[parent]
    if knot.sum() < MIN_KNOTS:
        return
    binned, cell = (scene.canvas.image, scene.canvas.weight), 2**HALVINGS
    for _ in range(HALVINGS):
        binned = halve(*binned, HOST)
    smooth = running_median(*binned, HOST)
    tree = maxtree_gpu.max_tree(smooth, connectivity=8, floor=FAINTEST, device=device)
    branches = tree.branches(min_peak=NUCLEUS, min_contrast=0.0, fractions=())
    summits = np.flatnonzero(branches.peak > OWN_SUMMIT * branches.saddle)
    labels = maxtree_gpu.to_host(tree.labels(branches.node[summits]))

    columns, rows = (scene.points // cell).astype(int).T
    at = rows.clip(0, smooth.shape[0] - 1), columns.clip(0, smooth.shape[1] - 1)
    label = labels[at]
    patch = (
        large | (smooth[at] > RIVALLED * hosts.peak) | np.isin(np.arange(len(scene)), parent[knot])
    )
    for galaxy in np.flatnonzero(np.bincount(label[knot])[1:] >= MIN_KNOTS):
        row, column = np.divmod(branches.peak_pixel[summits[galaxy]], smooth.shape[1])
        central = np.flatnonzero((np.hypot(rows - row, columns - column) < 4) & ~starlike)
        if len(central):
            nucleus = central[np.argmax((rank * hosts.peak)[central])]
            parent[(label == galaxy + 1) & patch] = parent[central] = nucleus
            parent[nucleus] = -1
