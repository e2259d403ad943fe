"""Knots that are told from the field's sources only by their numbers."""

import galsim
import numpy as np
import pytest

from sky_samples import Observation, add_galaxy, add_stars, lattice, sersic, starry
from skytree.flags import Flag

SHAPE, MIDDLE, RADIUS, FLUX = (640, 640), 320, 45, 1e5


def disc(seed, galaxies=True):
    image = add_galaxy(starry(SHAPE, seed), MIDDLE, MIDDLE, sersic(1, RADIUS, FLUX))
    for x, y in lattice(SHAPE, 58, seed).T if galaxies else ():
        if np.hypot(x - MIDDLE, y - MIDDLE) > 4 * RADIUS and 50 < y < SHAPE[0] - 50:
            add_galaxy(image, x, y, sersic(1, 3, 3000), half=24)
    return image


def on_disc(seed, count):
    """x, y and flux."""
    rng = np.random.default_rng(seed)
    places = RADIUS * rng.uniform(0.4, 1.8, count) * np.exp(2j * np.pi * rng.random(count))
    return MIDDLE + places.real, MIDDLE + places.imag, np.geomspace(60, 200, count)


@pytest.mark.parametrize("seed", range(3))
def test_many_faint_points_on_a_disc_are_its_knots(seed):
    x, y, flux = on_disc(seed, 40)
    seen = Observation(add_stars(disc(seed), x, y, flux))
    galaxy = seen.at(MIDDLE, MIDDLE)
    assert seen.match(x, y)[0].sum() <= 2
    assert (seen.rows[seen.rows["parent_key"] == galaxy["key"]]["flags"] & Flag.KNOT).sum() > 0
    assert galaxy["flux_total"] == pytest.approx(FLUX + flux.sum(), rel=0.1)


def test_a_few_are_the_fields():
    x, y = MIDDLE + np.array([[50, -55, 5], [10, 20, -60]])
    assert Observation(add_stars(disc(0), x, y, 150)).match(x, y)[0].all()


def test_on_a_tile_of_stars_many_are_a_cluster():
    x, y, flux = on_disc(0, 40)
    assert Observation(add_stars(disc(0, galaxies=False), x, y, flux)).match(x, y)[0].mean() > 0.7


def test_a_star_in_front_of_resolved_knots_is_an_object():
    image = add_stars(disc(0), MIDDLE + 60, MIDDLE, 400)
    for x, y, flux in zip(*on_disc(0, 40), strict=True):
        if np.hypot(x - MIDDLE - 60, y - MIDDLE) > 15:
            add_galaxy(image, x, y, sersic(1, 2, 3 * flux), half=15)
    assert Observation(image).at(MIDDLE + 60, MIDDLE)["class"] == "star"


def test_few_outer_knots_of_small_galaxies_are_objects(monkeypatch):
    image, places = starry(SHAPE), lattice((SHAPE[0] - 64, SHAPE[1]), 72) + np.array([[0], [32]])
    for seed, (x, y) in enumerate(places.T, 1):
        knots = galsim.RandomKnots(40, 6.0, flux=2500, rng=galsim.BaseDeviate(seed))
        add_galaxy(image, x, y, sersic(1, 6, 1e4) + knots, half=36)

    def pieces():
        seen = Observation(image)
        seen.at(*places, radius=3)
        return sum(len(seen.near(*place, 30)) - 1 for place in places.T)

    left = pieces()
    monkeypatch.setattr("skytree.science.fit.arms.OUTER_ROUGHNESS", 0)
    assert left < 0.75 * pieces()
