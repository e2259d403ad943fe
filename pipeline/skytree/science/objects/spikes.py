"""Diffraction spikes: straight lines of light that run through a bright star."""

from __future__ import annotations

import numpy as np

from skytree.core.pixels import Window
from skytree.science.artefacts.profiles import median
from skytree.science.detect.trees import Tree

# Places on the line from a star through a source, in multiples of the source's offset; and the
# angles by which the line is turned for comparison. Most lie inwards, since a spike may end there.
ALONG = np.array([0.4, 0.55, 0.75, 1.25, -0.4, -0.55, -0.75, -1, -1.25])
ASIDE = np.exp(1j * np.radians([0, 22, -22]))
LEAST_SPIKE = 0.7  # sigmas, at the third lowest place: three standard errors above blank sky
# A source on a spike is higher than so many times it, plus these sigmas.
OWN_SHARE, OWN_SIGMAS = 2.0, 4.0
CONFUSED = 0.4  # of the typical difference between the two sides, for each e-fold of trials


def on_spikes(
    tree: Tree, places: np.ndarray, stars: np.ndarray, most: np.ndarray | float, misses: int = 2
) -> np.ndarray:
    """Whether the light at each place is that of a spike of the star paired with it.

    most: a bound on each source's own height, where the tree's may hold a neighbour's light.
    misses: at how many places a spike need not show.
    """
    offsets, centres = (places - stars) @ [1, 1j], stars @ [1, 1j]
    around = centres + offsets * (ASIDE[:, None] * ALONG)[..., None]
    levels = tree.probe(around.real.ravel(), around.imag.ravel())["significance"]
    shape = np.multiply(tree.labels.shape, tree.scale.binning)
    is_seen = Window.whole(shape).holds(around.real, around.imag)
    levels = np.where(is_seen, levels.reshape(around.shape), np.nan)
    aside, seen = median(np.vstack([*levels[1:]])), is_seen[0].sum(axis=0)
    # Other sources may lie at some of the places, but a spike lies at nearly all.
    low = np.sort(levels[0], axis=0)[misses * seen // len(ALONG), np.arange(len(places))]
    # In a cluster each place is tried against many stars, and some line of neighbours fits.
    _, place, trials = np.unique(places @ [1, 1j], return_inverse=True, return_counts=True)
    confusion = median(abs(levels[1] - levels[2]))
    least = np.fmax(LEAST_SPIKE, CONFUSED * np.log(trials[place]) * confusion)
    spike = median((levels[0] - aside) * ALONG[:, None] ** 2)  # it falls as r⁻²
    height = np.minimum(tree.probe(*places.T)["significance"] - aside, most + spike)
    return (np.minimum(low - aside, spike) > least) & (height < OWN_SHARE * spike + OWN_SIGMAS)
