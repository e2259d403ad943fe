"""The sky and the noise, on images whose own are known."""

import numpy as np
import pytest

from sky_samples import (
    FWHM,
    STAR_NOISE,
    Observation,
    add_galaxy,
    add_stars,
    as_pixels,
    calibrate,
    lattice,
    noise,
    sersic,
    starry,
)
from skytree.core.pixels import Pixels, Window

SHAPE = (512, 512)
ZONES = np.s_[:, :100], np.s_[:280, 220:], np.s_[420:, 370:]  # well within three depths


def test_a_sloping_and_rolling_sky_is_followed_under_stars(method):
    y, x = np.indices(SHAPE)
    sky = 300 + 0.01 * x - 0.004 * y + 0.3 * np.sin(y / 150)
    places = lattice(SHAPE, 50)
    seen = Observation(add_stars(noise(SHAPE) + sky, *places, 600), method=method)
    assert (seen.check_image("sky") - sky).std() < 0.06
    # The stars add 0.24 to the mean, and their faint wings stay in the sky.
    assert abs((seen.check_image("sky") - sky).mean()) < 0.05
    assert seen.calibration.summary["noise"] == pytest.approx(1, abs=0.04)
    assert len(seen.at(*places)) >= len(seen.primary) - 4


UNEVEN_SKIES = {
    "vignetted": lambda x, y: 10 / (1 + (x**2 + y**2) / 4) ** 2,
    "bright corners": lambda x, y: 2 * (x**2 + y**2),
    "two amplifiers": lambda x, y: 0.4 * (x > 0),
}


@pytest.mark.parametrize("kind", UNEVEN_SKIES)
def test_an_uneven_sky_is_followed_and_noted_and_joins_no_star(kind, method):
    shape = (896, 1024)
    y, x = np.indices(shape)
    sky, places = UNEVEN_SKIES[kind](x / 512 - 1, y / 448 - 1), lattice(shape, 70)
    seen = Observation(add_stars(noise(shape) + sky, *places, 600), method=method)
    assert (seen.check_image("sky") - sky).std() < 0.06
    assert seen.at(*places)["flux_total"] == pytest.approx(600, rel=0.15)
    word = "steps" if kind == "two amplifiers" else "uneven"
    assert any(word in note for note in seen.calibration.notes)


@pytest.mark.parametrize(("index", "arms"), [(1, 0), (4, 0), (0.3, 0.3)])
def test_a_giant_that_runs_off_the_tile_is_not_taken_for_an_uneven_sky(index, arms):
    shape = (896, 1024)
    y, x = np.indices(shape) - 300
    disc = add_galaxy(np.zeros(shape), 300, 300, sersic(index, 110 + 300 * arms, 3e6, 0.9))
    image = starry(shape) + disc * (1 + arms * np.sin(2 * np.arctan2(y, x) + np.hypot(x, y) / 20))
    calibration = Observation(image, method="tree").calibration
    assert calibration.detector.background.large_sources
    assert not any("uneven" in note for note in calibration.notes)


@pytest.mark.parametrize(("index", "radius"), [(1, 35), (4, 25)])
def test_a_large_galaxy_leaves_no_bowl_and_keeps_its_light(index, radius, method):
    shape, flux = (640, 640), 100 * radius**2
    image = add_galaxy(starry(shape) + 50, 320, 320, sersic(index, radius, flux, 0.7))
    seen = Observation(image, method=method)
    assert abs(seen.check_image("sky") - 50).max() < 0.12
    # A sum of pixels misses the wings that lie under the noise: a sixth of an elliptical's light.
    missed = 0.18 if (method, index) == ("tree", 4) else 0.08
    assert 1 - missed < seen.at(320, 320)["flux_total"] / flux < 1.08


@pytest.mark.parametrize("weighted", [True, False])
def test_uneven_depth_is_mapped_and_brings_no_false_sources(weighted, method):
    sigma = np.ones(SHAPE)
    sigma[:, :150], sigma[350:, 300:] = 2.0, 0.6
    places = lattice(SHAPE, 60)
    image = add_stars(sigma * noise(SHAPE), *places, 40 * STAR_NOISE)
    seen = Observation(as_pixels(image, sigma**-2 if weighted else None), method=method)
    ratio = seen.check_image("noise") / sigma
    zones = [np.median(ratio[zone]) for zone in ZONES]
    assert np.ptp(zones) < 0.05
    assert not weighted or zones[0] == pytest.approx(1, abs=0.05)
    stars = seen.at(*places)
    assert len(seen.primary) <= len(stars) + 5
    shallow, usual = stars[stars["x"] < 100], stars[(stars["x"] > 220) & (stars["y"] < 280)]
    errors = [np.median(part["fluxerr_psf"]) for part in (shallow, usual)]
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.1)


@pytest.fixture(scope="module")
def small_field(method):
    image = add_galaxy(starry(), 120.3, 130.8, sersic(1, 4, 2000, 0.6, 40), half=50) + 20
    weight = np.tile(np.linspace(0.9, 1.1, 256), (256, 1))
    return image, weight, Observation(as_pixels(image, weight), method=method).rows


@pytest.mark.parametrize("scale", [1e-20, 7.0, 1e20])
def test_only_the_ratios_of_weights_matter(small_field, scale, method):
    image, weight, plain = small_field
    rows = Observation(as_pixels(image, scale * weight), method=method).rows
    for name in ("key", "x", "flux_total", "fluxerr_total"):
        np.testing.assert_allclose(rows[name], plain[name], rtol=1e-3)


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1e-30, 0, "f4"), (1e30, 0, "f4"), (1e-100, 0, "f8"), (1, -1e4, "f4"), (1, 1e10, "f8")],
)
def test_any_units_and_any_sky_level_give_the_same_catalog(
    small_field, unit, offset, dtype, method
):
    image, weight, plain = small_field
    pixels = Pixels((unit * image + offset).astype(dtype), weight.astype("f4"))
    rows = Observation(pixels, method=method, gain=1e9 / unit).rows
    assert rows["key"].tolist() == plain["key"].tolist()
    for name in ("flux_total", "fluxerr_total", "flux_auto"):
        assert (abs(rows[name] / unit - plain[name]) < 0.1 * plain["fluxerr_total"]).all(), name


def test_the_depth_is_the_flux_of_a_star_at_five_sigma(method):
    summary = Observation(3 * noise(SHAPE), method=method, fwhm=FWHM).calibration.summary
    star = add_stars(np.zeros((61, 61)), 30, 30, 1)
    assert summary["depth"] == pytest.approx(5 * 3 / np.linalg.norm(star), rel=0.04)


def test_a_steep_sky_is_followed_to_the_edge_of_a_cut_cell():
    y, x = np.mgrid[:400, :400]
    sky = 1000.0 + 20 * x + 5 * y
    pixels = np.random.default_rng(0).poisson(sky)
    background = calibrate(pixels).detector.background
    found = background.sky_over(Window.whole(sky.shape))
    assert np.max(abs(found - sky) / np.sqrt(sky)) < 0.5


@pytest.mark.parametrize(("counts", "noted"), [(0.2, True), (20, False)])
def test_a_tile_starved_of_photons_says_so(counts, noted):
    pixels = np.random.default_rng(0).poisson(counts, (256, 256))
    assert any("Poisson" in note for note in calibrate(pixels).notes) == noted


def test_an_image_whose_alternate_rows_are_blank_is_not_called_blank(method):
    image = 100 + 3 * noise(SHAPE)
    image[::2] = np.nan
    calibration = calibrate(image, method=method, fwhm=FWHM)
    assert not any("blank" in note for note in calibration.notes)
    assert calibration.summary["sky"] == pytest.approx(100, abs=0.2)
    assert calibration.summary["usable_pixels"] == image.size / 2
