"""A saturated star is fitted as one, wherever on its hollow core the tree put its peak."""

import numpy as np
import pytest

from sky_samples import Observation, add_galaxy, add_stars, sersic, starry
from skytree.catalog.flags import Flag
from skytree.science.fit import seeds

SHAPE, MIDDLE, SATURATION, FLUX = (384, 384), 192, 2000.0, 2e6


@pytest.mark.parametrize("offset", [(0, 0), (5, 1), (-3, 7)])
def test_its_place_and_flux_do_not_depend_on_its_peak(offset, monkeypatch):
    summits = seeds._summits

    def on_the_rim(forest):
        places = summits(forest)
        return places + np.outer(np.hypot(*(places - MIDDLE).T) < 3, offset)

    monkeypatch.setattr(seeds, "_summits", on_the_rim)
    image = add_stars(starry(SHAPE), MIDDLE + 0.3, MIDDLE - 0.2, FLUX).clip(max=SATURATION)
    (star,) = Observation(image, saturation=SATURATION).near(MIDDLE, MIDDLE, 40)
    assert np.hypot(star["x"] - MIDDLE - 0.3, star["y"] - MIDDLE + 0.2) < 0.1
    assert star["flux_total"] == pytest.approx(FLUX, rel=0.15)


@pytest.mark.parametrize("flux", [1.3e7, 2.6e7, 5e7])
def test_its_fit_settles_where_the_wings_table_outshines_the_gaussians(flux):
    image = add_stars(starry(SHAPE), MIDDLE + 0.4, MIDDLE, flux, beta=2.5).clip(max=SATURATION)
    (star,) = Observation(image, saturation=SATURATION).near(MIDDLE, MIDDLE, 30)
    assert np.hypot(star["x"] - MIDDLE - 0.4, star["y"] - MIDDLE) < 0.3
    assert 0.5 * flux < star["flux_total"] < 2 * flux and not star["flags"] & Flag.UNCONVERGED


def test_the_pixel_that_ends_a_bleed_trail_is_masked_with_it():
    image = add_stars(starry(SHAPE), MIDDLE, MIDDLE, FLUX).clip(max=SATURATION)
    image[MIDDLE - 60 : MIDDLE + 60, MIDDLE] = SATURATION
    image[[MIDDLE - 61, MIDDLE + 60], MIDDLE] = 0.4 * SATURATION
    seen = Observation(image, saturation=SATURATION)
    is_saturated = seen.check_image("mask")[:, MIDDLE] & 2 > 0
    assert np.flatnonzero(is_saturated).tolist() == list(range(MIDDLE - 61, MIDDLE + 61))
    assert len(seen.near(MIDDLE, MIDDLE, 80)) == 1


@pytest.mark.parametrize("distance", [45, 70])
def test_a_galaxy_on_its_halo_is_kept(distance):
    image = add_stars(starry(SHAPE), MIDDLE, MIDDLE, 10 * FLUX, beta=2.5)
    add_galaxy(image, MIDDLE + distance, MIDDLE + 9, sersic(1, 6, 6000, 0.6, 40), half=50)
    seen = Observation(image.clip(max=SATURATION), saturation=SATURATION)
    galaxy = seen.at(MIDDLE + distance, MIDDLE + 9)
    assert galaxy["class"] == "galaxy" and galaxy["flux_total"] == pytest.approx(6000, rel=0.25)
