"""A PSF that no concentric Gaussians resemble, such as a defocused one, as copies of one profile.

A table can draw such a star. But a fit sees only Gaussians, and only they can blur a galaxy.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from skytree.science.psf.lookup import sample_offsets, sample_radii, taper
from skytree.science.psf.profile import Psf

LOBES, STEPS = 16, 30  # a row of `blur_table` must have room for one more
GROSS, BETTER = 0.2, 0.5  # the misfit that calls for lobes, and the share of it that they may leave
LIT = 0.05  # of the peak: the light on which they are placed
VARIANCES = np.array([0.8, 1.5, 4.0, 12.0, 40.0])  # of a lobe's profile, over its core's


def with_lobes_of(psf: Psf, star: np.ndarray, oversampling: int) -> Psf:
    """With lobes if this star, sampled as in a table, needs them; and else with none."""
    reach = len(star) // 2 // oversampling
    offsets = sample_offsets(reach, oversampling)

    def drawn(psf: Psf) -> np.ndarray:
        return psf.gaussians(*psf.middle, offsets, offsets[:, None]).ravel()

    plain = replace(psf, lobes=psf.lobes[:0])
    misfit = np.linalg.norm(drawn(plain) - star.ravel())
    if misfit < GROSS * np.linalg.norm(star):
        return plain

    xx, xy, yy = psf.covariance_at(*np.array(psf.middle)[:, None])[:, 0]
    lit, metric = star > LIT * star.max(), np.linalg.cholesky([[xx, xy], [xy, yy]])
    places = np.linalg.solve(metric, offsets[np.argwhere(lit)[:, ::-1]].T).T
    shares, centres, variance = _place(places, star[lit] / star[lit].sum())
    lobes = np.column_stack([shares, centres @ metric.T / np.sqrt(np.linalg.det(metric))])

    variances = variance * VARIANCES
    alone = (
        replace(psf, lobes=lobes, lobe_profile=np.array([one, variances]))
        for one in np.eye(len(VARIANCES))
    )
    each = np.array([drawn(one) for one in alone])
    # What they leave should hold no light, since a galaxy blurs it away.
    circle = taper(sample_radii(reach, oversampling), reach).ravel()
    design, wanted = np.column_stack([each, each @ circle]), np.append(star, star.ravel() @ circle)
    shares, left = nnls(design.T, wanted)
    lobed = replace(psf, lobes=lobes, lobe_profile=np.array([shares + 1e-6, variances]))
    return lobed if left < BETTER * misfit else plain


def _place(places: np.ndarray, light: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The shares, centres and one variance of round Gaussians, by expectation-maximisation.

    Each starts where there is the most light far from those before it.
    """
    centres, gaps = [], np.ones(len(places))
    for _ in range(LOBES):
        centres.append(places[(light**2 * gaps).argmax()])
        gaps = ((places[:, None] - centres) ** 2).sum(axis=-1).min(axis=1)
    middles, shares, variance = np.array(centres), np.full(LOBES, 1 / LOBES), light @ gaps
    for _ in range(STEPS):
        squares = ((places[:, None] - middles) ** 2).sum(axis=-1)
        owned = light[:, None] * softmax(np.log(shares) - squares / (2 * variance), axis=1)
        shares, variance = owned.sum(axis=0) + 1e-9, (owned * squares).sum() / 2
        middles = owned.T @ places / shares[:, None]
    return shares, middles, variance
