"""`p_star` is a probability, whatever the mix of stars and galaxies."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from sky_samples import STAR_NOISE, Observation, add_galaxy, add_stars, lattice, noise, sersic
from skytree.science.objects import classes

SHAPE = (768, 768)


@pytest.mark.parametrize("star_share", [0.85, 0.15], ids=["star field", "galaxy field"])
def test_p_star_is_the_share_of_such_sources_that_are_stars(star_share, method):
    shape = (1408, 1408)  # for some 300 of the rarer class, whose purity is then known to 0.02
    rng, image, (x, y) = np.random.default_rng(0), noise(shape), lattice(shape, 26)
    is_star = rng.random(len(x)) < star_share
    flux = 6 * STAR_NOISE * rng.uniform(0.01, 1, len(x)) ** -1.0
    add_stars(image, x[is_star], y[is_star], flux[is_star])
    for i in np.flatnonzero(~is_star):
        radius, tilt = 1.5 * rng.lognormal(0, 0.35), (rng.uniform(0.4, 1), rng.uniform(0, 180))
        add_galaxy(image, x[i], y[i], sersic(1, radius, 1.3 * flux[i], *tilt), half=15)
    found, rows = Observation(image, method=method).match(x, y, radius=2)
    p_star, is_star = np.array(rows["p_star"]), is_star[found]

    assert found.mean() > 0.9
    gaps = np.bincount(np.digitize(p_star, [0.1, 0.3, 0.7, 0.9]), p_star - is_star)
    assert abs(gaps).sum() / len(rows) < 0.06
    assert is_star[rows["class"] == "star"].mean() > 0.85
    assert is_star[rows["class"] == "galaxy"].mean() < 0.15
    assert ((p_star > 0.5) == is_star)[rows["snr"] > 30].mean() > 0.97
    assert (rows["class"][rows["snr"] < 10] == "unknown").any()


def test_one_source_less_hardly_moves_the_others_when_only_a_sample_is_fitted(monkeypatch):
    monkeypatch.setattr(classes, "MAX_FITTED", 500)
    rng, count = np.random.default_rng(0), 2000
    snr = 5 / rng.uniform(0.01, 1, count)
    spread = rng.lognormal(0, 0.5, count) * (rng.random(count) < 0.8) + rng.normal(0, 5 / snr)
    sources = spread, 5 / snr, snr, 25 * np.sort(rng.choice(10**6, count, replace=False))
    fewer = classes.star_probability(*(column[1:] for column in sources))
    np.testing.assert_allclose(fewer, classes.star_probability(*sources)[1:], atol=0.01)


def test_the_likelihoods_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    snr = 5 / rng.uniform(0.01, 1, 300)
    populations = classes._Populations(rng.lognormal(-1, 1, 300) - 0.3, 5 / snr, snr)
    parameters = classes.PRIOR + classes.PRIOR_WIDTH * rng.normal(size=len(classes.PRIOR))
    slope = approx_fprime(parameters, lambda at: populations.evaluate(at)[1])
    np.testing.assert_allclose(populations.evaluate(parameters)[2], slope, rtol=1e-3, atol=1e-3)


def test_sources_classed_like_others_do_not_move_each_others_classes():
    rng, image, (x, y) = np.random.default_rng(1), noise(SHAPE), lattice(SHAPE, 40)
    add_stars(image, x, y, 6 * STAR_NOISE / rng.uniform(0.01, 1, len(x)))
    seen = Observation(image, method="tree")
    known = {name: np.array(seen.rows[name]) for name in seen.rows.colnames}
    few, many = (
        {name: values[np.arange(count) % 20] for name, values in known.items()}
        | {"spread": np.full(count, 0.6)}
        for count in (20, 2000)
    )
    p_star = [classes.classify(c, seen.calibration, like=known)["p_star"][:20] for c in (few, many)]
    np.testing.assert_allclose(*p_star, atol=1e-6)
    assert abs(classes.classify(many, seen.calibration)["p_star"][:20] - p_star[0]).max() > 0.1
