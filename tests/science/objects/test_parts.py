"""What is taken for an object, and what for a part of one."""

import numpy as np
import pytest

from sky_samples import FWHM, Observation, add_galaxy, add_stars, sersic, starry
from skytree.flags import Flag


def spiral(seed):
    rng, image = np.random.default_rng(seed), starry((384, 384), seed)
    add_galaxy(image, 192, 192, sersic(1, 22, 2e5, 0.9))
    for radius, angle in zip(rng.uniform(10, 40, 25), rng.uniform(0, 2 * np.pi, 25), strict=True):
        x, y = 192 + radius * np.cos(angle), 192 + radius * np.sin(angle)
        add_galaxy(image, x, y, sersic(1, 1.5, 2000 * np.exp(-radius / 13)), half=15)
    return image


@pytest.mark.parametrize("seed", range(3))
def test_a_knotty_disc_is_one_object_whose_knots_name_it(seed, method):
    seen = Observation(spiral(seed), method=method)
    (galaxy,) = seen.near(192, 192, 60)
    knots = seen.rows[seen.rows["parent_key"] == galaxy["key"]]
    assert len(knots) > 5 and (knots["flags"] & Flag.KNOT).all()
    assert (seen.segmentation[knots["peak_y"], knots["peak_x"]] == galaxy["key"]).all()
    assert galaxy["flux_total"] == pytest.approx(2.1e5, rel=0.1)


def test_a_bright_star_in_front_of_that_disc_is_an_object(method):
    seen = Observation(add_stars(spiral(0), 215.2, 180.4, 8000), method=method)
    assert len(seen.near(192, 192, 60)) == 2
    assert seen.at(215.2, 180.4)["flux_psf"] == pytest.approx(8000, rel=0.1)


@pytest.mark.parametrize(("widths", "ratio"), [(1.8, 1.0), (2.5, 0.2)])
def test_two_stars_with_a_saddle_between_them_are_two_objects(widths, ratio, method):
    x, y = 128.2 + widths * FWHM * np.array([[0, 0.8], [0, 0.6]])
    seen = Observation(add_stars(starry(), x, y, [1500, 1500 * ratio]), method=method)
    assert len(seen.near(128, 128, 25)) == 2
    pair = seen.at(x, y, radius=0.5)
    np.testing.assert_allclose(pair["flux_psf"], [1500, 1500 * ratio], rtol=0.15)


def test_the_spikes_of_a_bright_star_are_its_parts(method):
    y, x = np.mgrid[:256, :256] - 128.0
    along, across = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    spikes = 4000 / (100 + along**2) * (1 + 0.6 * np.cos(along / 1.6)) * np.exp(-(across**2) / 4)
    seen = Observation(add_stars(starry() + spikes, 128, 128, 1e6), method=method)
    (star,) = seen.near(128, 128, 80)
    parts = seen.rows[seen.rows["parent_key"] == star["key"]]
    assert len(parts) >= 4 and (parts["flags"] & Flag.SPIKE).all()
