"""What the config says of the sky, the noise, the threshold and crowding is used as it is."""

import numpy as np
import pytest
from astropy.io import fits

import skytree
from sky_samples import FWHM, add_galaxy, add_stars, lattice, noise, sersic, starry
from skytree.core.errors import SkytreeError
from skytree.science.image import background

SHAPE, SKY = (256, 320), 100.0
pytestmark = pytest.mark.filterwarnings("ignore:skytree")


def extract(image, **settings):
    return skytree.extract(image, psf=FWHM, settings={"method": "tree"} | settings)


@pytest.fixture(scope="module")
def filled_frame():
    return SKY + add_galaxy(noise(SHAPE), 150, 120, sersic(1, 90, 4e5))


@pytest.mark.parametrize("level", [SKY, 0, -3.5])
def test_a_level_is_the_sky_under_a_galaxy_that_fills_the_frame(filled_frame, level):
    image = filled_frame - SKY + level
    assert extract(image).background.mean() > level + 1
    np.testing.assert_allclose(extract(image, input={"sky": level}).background, level, atol=1e-4)


@pytest.mark.parametrize(("most_values", "error"), [(10**6, 1e-4), (6000, 0.15)])
def test_a_map_is_the_sky_even_if_binned(tmp_path, monkeypatch, most_values, error):
    monkeypatch.setattr(background, "MOST_MAP_VALUES", most_values)
    y, x = np.indices(SHAPE)
    sky = SKY + 5 * np.sin(x / 20) + y / 50
    fits.writeto(tmp_path / "sky.fits", sky)
    found = extract(starry(SHAPE) + sky, input={"sky": tmp_path / "sky.fits"})
    np.testing.assert_allclose(found.background, sky, atol=error)


def test_a_map_of_another_shape_is_refused(tmp_path):
    fits.writeto(tmp_path / "sky.fits", np.ones((8, 10)))
    with pytest.raises(SkytreeError, match=r"sky.fits.*this sky is 10 x 8 pixels"):
        extract(noise(SHAPE), input={"sky": tmp_path / "sky.fits"})


def test_the_scale_says_whether_wide_light_is_sky():
    y, x = np.indices((512, 512))
    hill = 2 * np.exp(-0.5 * (np.hypot(x - 250, y - 260) / 80) ** 2)
    narrow, wide = (
        extract(noise(hill.shape) + hill, input={"sky_scale": scale}).background[260, 250]
        for scale in (64, 2000)
    )
    assert narrow > 1.6 and wide < 0.2


def test_a_given_noise_sets_the_errors_and_is_doubted_if_far_off():
    measured, given = (extract(starry(SHAPE), input=keys) for keys in ({}, {"noise": 3}))
    np.testing.assert_allclose(given.noise, 3, rtol=1e-6)
    errors = [np.median(found.catalog["fluxerr_aper1"]) for found in (given, measured)]
    assert errors[0] / errors[1] == pytest.approx(3, rel=0.1)
    assert any("but the pixels show" in note for note in given.notes)


@pytest.mark.parametrize("method", ["tree", "model"])
def test_a_threshold_parts_the_stars_above_it_from_those_below(method):
    x, y = lattice(SHAPE, 40)
    snr = np.resize([8.0, 24.0], len(x))
    image = add_stars(noise(SHAPE), x, y, 6.2 * snr)
    usual, high = (
        len(extract(image, method=method, detection=keys).catalog)
        for keys in ({}, {"threshold": 15})
    )
    assert usual >= 0.95 * len(x) and high == len(x) // 2
