"""What is found, and what is not invented."""

import numpy as np
import pytest

from sky_samples import (
    FWHM,
    STAR_NOISE,
    Observation,
    add_galaxy,
    add_stars,
    lattice,
    noise,
    sersic,
    starry,
)
from skytree.flags import Flag


@pytest.mark.parametrize("blur", [0, 0.8], ids=["white", "correlated"])
@pytest.mark.parametrize(("rate", "side"), [(5, 2048), (30, 1024), (150, 640)])
def test_pure_noise_gives_the_false_rate_asked_for(rate, side, blur, method):
    image = noise((side, side), rate, blur)
    seen = Observation(image, method=method, fwhm=FWHM, false_per_megapixel=rate)
    expected = rate * side**2 / 1e6
    assert expected / 2 <= len(seen.primary) <= 2 * expected


@pytest.mark.parametrize(("snr", "least", "most"), [(2, 0, 0.05), (7, 0.95, 1)])
def test_stars_are_found_from_a_little_above_the_threshold(snr, least, most, method):
    places = lattice((400, 400), 28)
    image = add_stars(noise((400, 400)), *places, snr * STAR_NOISE)
    seen = Observation(image, method=method, fwhm=FWHM)
    assert least <= seen.match(*places, radius=2)[0].mean() <= most


def test_a_faint_star_is_uncovered_on_the_slope_of_a_bright_one():
    light = add_stars(np.zeros((256, 256)), [128, 134], 128, [1e4, 400])
    assert (np.diff(light[128, 128:145]) < 0).all(), "it must have no peak of its own"
    seen = Observation(starry() + light)
    bright, faint = seen.at([128, 134], [128, 128], radius=0.7)
    assert len(seen.near(128, 128, 25)) == 2
    assert bright["flux_total"] == pytest.approx(1e4, rel=0.02)
    assert faint["flux_total"] == pytest.approx(400, rel=0.15)
    assert faint["flags"] & Flag.BLENDED and not bright["flags"] & Flag.BLENDED


def test_a_faint_star_is_found_on_the_slope_of_an_elliptical(method):
    image = add_galaxy(starry(), 128, 128, sersic(4, 10, 4e4, 0.8))
    seen = Observation(add_stars(image, 142.3, 133.6, 30 * STAR_NOISE), method=method)
    assert len(seen.near(128, 128, 50)) == 2
    star = seen.at(142.3, 133.6)
    assert star["flags"] & Flag.BLENDED
    if method == "model":  # only a fit takes the host's light out of it
        assert star["flux_psf"] == pytest.approx(30 * STAR_NOISE, rel=0.2)


@pytest.mark.parametrize(("widths", "ratio"), [(1.0, 1.0), (1.3, 0.4), (2.0, 0.1)])
def test_a_close_pair_is_two_stars_with_their_own_fluxes(widths, ratio):
    x, y = 128.2 + widths * FWHM * np.array([[0, 0.8], [0, 0.6]])
    seen = Observation(add_stars(starry(), x, y, [1500, 1500 * ratio]))
    assert len(seen.near(128, 128, 25)) == 2
    pair = seen.at(x, y, radius=0.5)
    np.testing.assert_allclose(pair["flux_total"], [1500, 1500 * ratio], rtol=0.1)


def test_a_dwarf_far_below_the_noise_of_a_pixel_is_one_diffuse_galaxy(method):
    light = add_galaxy(np.zeros((384, 384)), 190, 200, sersic(0.7, 24, 900, 0.8))
    assert light.max() < 0.5
    (dwarf,) = Observation(starry((384, 384)) + light, method=method).near(190, 200, 40)
    assert np.hypot(dwarf["x"] - 190, dwarf["y"] - 200) < 6
    assert dwarf["flags"] & Flag.DIFFUSE and dwarf["class"] == "galaxy"
    assert dwarf["flux_total"] == pytest.approx(900, rel=0.25)


def test_hundreds_of_touching_stars_are_each_found(method):
    x, y = lattice((160, 160), 8) + 48
    seen = Observation(add_stars(starry(), x, y, 1000), method=method, fwhm=FWHM)
    assert len(seen.at(x, y, radius=0.5)) == 400
    assert len(seen.primary) < 400 + 18 + 10
