"""The PSF: measured on stars, given by the user, or honestly unknown."""

import galsim
import numpy as np
import pytest

from sky_samples import (
    FWHM,
    Observation,
    add_galaxy,
    add_stars,
    calibrate,
    lattice,
    noise,
    sersic,
    starry,
)
from skytree.core.pixels import Window
from skytree.flags import Flag
from skytree.io.psf.pictures import pictures_from
from skytree.science import render

SHAPE = (512, 512)
X, Y = lattice(SHAPE, 64)
FLUXES = np.random.default_rng(0).permutation(np.geomspace(500, 5e4, len(X)))


def picture_of(psf):
    star = {"x": np.full(1, 40), "y": np.full(1, 40), "flux_total": np.ones(1)}
    return render(star, psf, Window.whole((81, 81)))


@pytest.mark.parametrize("fwhm", [1.9, 3.2, 7.0])
def test_the_width_is_measured_from_the_stars(fwhm):
    summary = calibrate(add_stars(noise(SHAPE), X, Y, FLUXES, fwhm)).summary
    assert summary["fwhm"] == pytest.approx(fwhm, rel=0.03)
    assert summary["psf_stars"] > len(X) / 2


def test_a_drift_of_the_seeing_is_followed():
    fwhm = FWHM * (1 + 0.1 * (X / 256 - 1) - 0.04 * (Y / 256 - 1))
    seen = Observation(add_stars(noise(SHAPE), X, Y, FLUXES, fwhm))
    np.testing.assert_allclose(seen.calibration.psf.fwhm_at(X, Y), fwhm, rtol=0.025)
    stars = seen.at(X, Y)
    assert (stars["class"] == "star").mean() > 0.95
    np.testing.assert_allclose(stars["flux_psf"], FLUXES, rtol=0.05)


@pytest.mark.parametrize("beta", [2.2, 3, 8])
def test_the_wings_are_the_stars_own(beta):
    psf = calibrate(add_stars(noise(SHAPE), X, Y, FLUXES, beta=beta)).psf
    exact = add_stars(np.zeros((81, 81)), 40, 40, 1e8, beta=beta) / 1e8
    radius = np.hypot(*np.mgrid[-40:41, -40:41])
    for limit in (2, 4, 8, 16):
        inside = radius <= limit
        assert picture_of(psf)[inside].sum() == pytest.approx(exact[inside].sum(), abs=0.015)


@pytest.fixture(scope="module")
def starless():
    rng, image = np.random.default_rng(1), noise(SHAPE)
    for x, y, flux in zip(X, Y, FLUXES / 3, strict=True):
        tilt = rng.uniform(0.3, 1), rng.uniform(0, 180)
        add_galaxy(image, x, y, sersic(1, 3 * rng.lognormal(0, 0.4), flux, *tilt), half=30)
    return image


def test_a_starless_field_says_so_and_makes_no_galaxy_a_star(starless):
    seen = Observation(starless)
    assert any("too few stars" in note for note in seen.calibration.notes)
    assert seen.match(X, Y, radius=2)[0].mean() > 0.95
    assert "star" not in seen.rows["class"] and (seen.rows["flags"] & Flag.NO_STARS).all()


@pytest.fixture(scope="module")
def with_small_galaxies(starless):
    image = starless.copy()
    for x, radius in (128, 0.5), (256, 0.9), (384, 1.3):
        add_galaxy(image, x, 128, sersic(1, radius, 250, 0.5, x), half=15)
    return image


def test_one_bright_star_as_small_as_any_source_gives_the_psf_with_a_note(with_small_galaxies):
    seen = Observation(add_stars(with_small_galaxies.copy(), 256.4, 320.7, 4000))
    assert seen.calibration.summary["fwhm"] == pytest.approx(FWHM, rel=0.02)
    assert any("one or two stars" in note for note in seen.calibration.notes)
    assert seen.at(256.4, 320.7)["class"] == "star"
    assert (seen.match(X, Y)[1]["class"] == "galaxy").mean() > 0.9


def test_that_star_outweighs_a_few_larger_galaxies_that_look_alike(starless):
    image = starless.copy()
    for x in range(64, 500, 64):
        add_galaxy(image, x, 128, sersic(1, 1.2, 3000), half=15)
    seen = Observation(add_stars(image, 256.4, 320.7, 4000))
    assert seen.at(256.4, 320.7)["class"] == "star" and seen.at(128, 128)["class"] == "galaxy"


def test_a_round_cosmic_ray_is_not_taken_for_that_star(with_small_galaxies):
    assert not calibrate(add_stars(with_small_galaxies.copy(), 256, 320, 4000, 1.6)).psf.trusted


def test_a_lone_faint_star_is_too_few_but_sets_off_the_galaxies(starless):
    seen = Observation(add_stars(starless.copy(), 40.3, 42.6, 600))
    assert seen.at(40.3, 42.6)["class"] == "unknown"
    assert np.mean(seen.match(X, Y, radius=2)[1]["class"] == "galaxy") > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_barely_resolved_galaxies_are_not_taken_for_the_stars(seed):
    rng, image = np.random.default_rng(seed), noise(SHAPE, seed)
    for x, y in lattice(SHAPE, 26).T:
        radius, flux = 1.5 * rng.lognormal(0, 0.35), 50 / rng.uniform(0.01, 1)
        tilt = rng.uniform(0.4, 1), rng.uniform(0, 180)
        add_galaxy(image, x, y, sersic(1, radius, flux, *tilt), half=15)
    assert not calibrate(image).psf.trusted


@pytest.mark.parametrize(
    "given",
    [
        {"fwhm": FWHM},
        {"psf_image": pictures_from(add_stars(np.zeros((31, 31)), 15, 15, 7e3), 1, "")},
    ],
)
def test_a_given_psf_tells_a_lone_star_from_the_galaxies(starless, given):
    seen = Observation(add_stars(starless.copy(), 256.4, 255.7, 1000), **given)
    assert not seen.calibration.notes
    assert seen.calibration.summary["fwhm"] == pytest.approx(FWHM, rel=0.02)
    star = seen.at(256.4, 255.7)
    assert star["class"] == "star" and star["flux_total"] == pytest.approx(1000, rel=0.03)
    assert (seen.match(X, Y)[1]["class"] == "galaxy").mean() > 0.9


def test_a_given_width_that_the_smallest_galaxies_contradict_is_noted(starless):
    (note,) = calibrate(starless, fwhm=2.5 * FWHM, method="tree").notes
    assert "as wide as the smallest bright sources" in note
    assert not calibrate(noise(SHAPE), fwhm=2.5 * FWHM, method="tree").notes


def test_a_psf_with_diffraction_rings_keeps_their_light():
    image = noise((400, 400))
    x, y = lattice(image.shape, 50)
    airy = galsim.Airy(lam_over_diam=2.2, obscuration=0.3, flux=3000)
    for x0, y0 in zip(x, y, strict=True):
        stamp = galsim.ImageD(400, 400, scale=1, xmin=0, ymin=0)
        box = stamp[galsim.BoundsI(int(x0) - 22, int(x0) + 22, int(y0) - 22, int(y0) + 22)]
        airy.drawImage(box, center=galsim.PositionD(x0, y0))
        image += stamp.array
    seen = Observation(image)
    assert np.median(seen.at(x, y)["flux_total"]) == pytest.approx(3000, rel=0.08)


@pytest.mark.parametrize(("fwhm", "doubted"), [(FWHM, False), (1.5 * FWHM, True)])
def test_a_given_width_that_the_stars_contradict_is_noted(fwhm, doubted):
    notes = calibrate(starry(), fwhm=fwhm, method="tree").notes
    assert any("psf.fwhm is 1.4" in note for note in notes) == doubted


@pytest.mark.parametrize("seed", range(3))
def test_stars_are_found_among_far_more_compact_galaxies(seed):
    rng, image = np.random.default_rng(seed), noise((768, 768), seed)
    x, y = lattice(image.shape, 26)
    is_star, flux = rng.random(len(x)) < 0.15, 37 / rng.uniform(0.01, 1, len(x))
    add_stars(image, x[is_star], y[is_star], flux[is_star])
    for i in np.flatnonzero(~is_star):
        radius, tilt = 1.5 * rng.lognormal(0, 0.35), (rng.uniform(0.4, 1), rng.uniform(0, 180))
        add_galaxy(image, x[i], y[i], sersic(1, radius, 1.3 * flux[i], *tilt), half=15)
    summary = calibrate(image).summary
    assert summary["psf_stars"] > 20 and summary["fwhm"] == pytest.approx(FWHM, rel=0.03)
