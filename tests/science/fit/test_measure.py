"""Fluxes, shapes and errors, against photutils, SEP and the truth."""

import numpy as np
import pytest
import sep
from astropy.stats import mad_std
from photutils.aperture import CircularAperture
from photutils.segmentation import SegmentationImage, SourceCatalog

from sky_samples import (
    FWHM,
    Observation,
    add_galaxy,
    add_stars,
    lattice,
    noise,
    sersic,
    starry,
)

SHAPE, RADII, FLUX = (512, 512), (0.4, 2.5, 7.3), 2e4
X, Y = lattice((384, 512), 128) + np.array([[0], [64]])
SIZES, AXIS_RATIOS, ANGLES = np.linspace([2.5, 0.9, -80], [6, 0.4, 85], len(X)).T


def galaxies(index):
    image = starry(SHAPE)
    for x, y, radius, *tilt in zip(X, Y, SIZES, AXIS_RATIOS, ANGLES, strict=True):
        add_galaxy(image, x, y, sersic(index, radius, FLUX, *tilt), half=90)
    return image


@pytest.fixture(scope="module")
def discs():
    image = galaxies(1)
    seen = Observation(image, apertures=RADII)
    return image - seen.check_image("sky"), seen.segmentation, seen.at(X, Y, radius=0.1)


def test_circles_hold_what_photutils_sums_by_exact_overlap(discs):
    image, _, rows = discs
    for number, radius in enumerate(RADII, start=1):
        circles = CircularAperture(np.column_stack([rows["x"], rows["y"]]), radius)
        exact = circles.do_photometry(image, method="exact")[0]
        # The local sky is the science's own, and may differ by a tenth of the noise.
        np.testing.assert_allclose(rows[f"flux_aper{number}"], exact, atol=0.1 * circles.area)


def test_segments_have_the_area_flux_and_moments_that_photutils_finds(discs):
    image, segmentation, rows = discs
    labels = sum((segmentation == key) * label for label, key in enumerate(rows["key"], start=1))
    names = ["area", "segment_flux", "semimajor_sigma", "semiminor_sigma", "orientation"]
    catalog = SourceCatalog(image, SegmentationImage(labels))
    if hasattr(catalog, "semimajor_axis"):  # their names since photutils 3
        names[2:4] = "semimajor_axis", "semiminor_axis"
    area, flux, a, b, theta = (np.array(getattr(catalog, name)) for name in names)
    assert rows["area"].tolist() == area.tolist()
    for name, exact in (("flux_iso", flux), ("a", a), ("b", b)):
        np.testing.assert_allclose(rows[name], exact, rtol=0.015)
    assert abs((rows["theta"] - theta + 90) % 180 - 90).max() < 0.5


def test_kron_fluxes_and_half_light_radii_are_those_of_sep(discs):
    image, _, rows = discs
    ellipses = [np.array(rows[name]) for name in "xyab"] + [np.radians(np.array(rows["theta"]))]
    kron = sep.kron_radius(image, *ellipses, 6.0)[0]
    flux = sep.sum_ellipse(image, *ellipses, 2.5 * kron)[0]
    np.testing.assert_allclose(rows["flux_auto"], flux, rtol=0.03)
    half = sep.flux_radius(image, *ellipses[:2], 6 * ellipses[2], 0.5, normflux=[FLUX] * len(X))[0]
    np.testing.assert_allclose(rows["r50"][:6], half[:6], rtol=0.04)  # the rounder ones


def test_discs_get_back_the_shapes_they_were_drawn_with(discs):
    rows = discs[2]
    ellipticity = (1 / AXIS_RATIOS - AXIS_RATIOS) / 2 * np.exp(2j * np.radians(ANGLES))
    np.testing.assert_allclose(rows["sersic_e1"] + 1j * rows["sersic_e2"], ellipticity, atol=0.05)
    np.testing.assert_allclose(rows["sersic_radius"], SIZES, rtol=0.04)
    np.testing.assert_allclose(rows["flux_total"], FLUX, rtol=0.025)
    np.testing.assert_allclose(rows["flux_petro"], FLUX, rtol=0.05)


def test_the_total_keeps_the_de_vaucouleurs_wings_that_a_kron_flux_loses():
    rows = Observation(galaxies(4)).at(X, Y, radius=0.1)
    assert np.median(rows["flux_auto"]) < 0.9 * FLUX
    assert np.median(rows["flux_total"]) == pytest.approx(FLUX, rel=0.04)
    np.testing.assert_allclose(rows["flux_total"], FLUX, rtol=0.08)


def test_a_corrected_aperture_holds_all_of_a_star_and_none_of_its_neighbour():
    x, y = [128.3, 136.1], [127.6, 130.2]
    stars = Observation(add_stars(starry(), x, y, [2000, 6000]), apertures=(3, 8)).at(x, y)
    for number in (1, 2):
        corrected = stars[f"flux_aper{number}"] * stars[f"apcor{number}"]
        np.testing.assert_allclose(corrected, [2000, 6000], rtol=0.03)
    np.testing.assert_allclose(stars["fwhm"], FWHM, rtol=0.03)


@pytest.mark.parametrize("blur", [0, 0.8], ids=["white", "correlated"])
def test_errors_are_the_scatter_of_blank_apertures_and_of_equal_stars(blur):
    shape, radii = (768, 768), (4, 6, 8)
    sky, (x, y) = noise(shape, blur=blur), lattice(shape, 40)
    stars = Observation(add_stars(sky.copy(), x, y, 400), apertures=radii).at(x, y)
    for number, radius in enumerate(radii, start=1):
        blank = CircularAperture(lattice(shape, 18).T[::-1], radius).do_photometry(sky)[0]
        assert np.median(stars[f"fluxerr_aper{number}"]) == pytest.approx(blank.std(), rel=0.15)
    for miss, error in [
        (stars["flux_psf"] - 400, stars["fluxerr_psf"]),
        (stars["flux_auto"] - 400, stars["fluxerr_auto"]),
        (stars["x"] - x, stars["xerr"]),
        (stars["y"] - y, stars["yerr"]),
    ]:
        assert mad_std(miss / error) == pytest.approx(1, abs=0.25), error.name


def test_errors_hold_the_sources_own_photons():
    gain, (x, y) = 2.5, lattice(SHAPE, 36)
    electrons = add_stars(np.full(SHAPE, 30.0), x, y, 8000)
    image = np.random.default_rng(0).poisson(electrons) / gain
    stars = Observation(image, gain=gain, apertures=(5,)).at(x, y)
    for kind in ("psf", "aper1"):
        error = np.median(stars[f"fluxerr_{kind}"])
        assert error == pytest.approx(stars[f"flux_{kind}"].std(), rel=0.2), kind
