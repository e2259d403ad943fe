"""Diffraction spikes: straight lines of light that run through a bright star."""

from __future__ import annotations

import numpy as np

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
    tree: Tree, places: np.ndarray, stars: np.ndarray, is_streak: bool = False
) -> np.ndarray:
    """Whether the light at each place is that of a spike of the star paired with it.

    is_streak: whether it is known to run towards that star, so that its height does not matter.
    Then the spike must show at all the places but one.
    """
    offsets, centres = (places - stars) @ [1, 1j], stars @ [1, 1j]
    around = (centres + offsets * (ASIDE[:, None] * ALONG)[..., None]).ravel()
    levels = tree.probe(around.real, around.imag)["significance"].reshape(
        len(ASIDE), len(ALONG), -1
    )
    on, aside = np.sort(levels[0], axis=0), np.median(np.vstack([*levels[1:]]), axis=0)
    # Other sources may lie at some of the places, but a spike lies at nearly all.
    # In a cluster each place is tried against many stars, and some line of neighbours fits.
    _, place, trials = np.unique(places @ [1, 1j], return_inverse=True, return_counts=True)
    confusion = np.median(abs(levels[1] - levels[2]), axis=0)
    least = np.maximum(LEAST_SPIKE, CONFUSED * np.log(trials[place]) * confusion)
    spike = np.median((levels[0] - aside) * ALONG[:, None] ** 2, axis=0)  # it falls as r⁻²
    is_spike = np.minimum(on[1 if is_streak else 2] - aside, spike) > least
    height = tree.probe(*places.T)["significance"] - aside
    return is_spike & (is_streak | (height < OWN_SHARE * spike + OWN_SIGMAS))
