"""The sums of `method: tree` against photutils, SEP and the truth."""

import numpy as np
import pytest
import sep
from photutils.segmentation import SegmentationImage, SourceCatalog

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

SHAPE, RADII = (512, 512), (1.3, 4.0, 9.5)
X, Y = lattice(SHAPE, 100)
FLUX = 2e4


@pytest.fixture(scope="module")
def discs():
    """The image less its sky, all that was seen in it, and the rows of its well separated discs."""
    rng, image = np.random.default_rng(0), noise(SHAPE)
    for x, y in zip(X, Y, strict=True):
        shape = rng.uniform(0.4, 0.8), rng.uniform(0, 180)
        add_galaxy(image, x, y, sersic(1, rng.uniform(2.5, 5), FLUX, *shape), half=45)
    seen = Observation(image, method="tree", fwhm=FWHM, apertures=RADII)
    return image - seen.check_image("sky"), seen, seen.at(X, Y)


def test_circles_are_seps_with_exact_overlaps(discs):
    image, _, rows = discs
    for number, radius in enumerate(RADII, start=1):
        exact = sep.sum_circle(image, rows["x"], rows["y"], radius, subpix=0)[0]
        np.testing.assert_allclose(rows[f"flux_aper{number}"], exact, rtol=2e-3)


def test_segments_have_photutils_areas_fluxes_and_moments(discs):
    image, seen, rows = discs
    labels = np.select([seen.segmentation == key for key in rows["key"]], range(1, len(rows) + 1))
    theirs = SourceCatalog(image, SegmentationImage(labels))
    assert rows["area"].tolist() == theirs.area.value.tolist()
    np.testing.assert_allclose(rows["flux_iso"], theirs.segment_flux, rtol=5e-3)
    variances = np.linalg.eigvalsh(theirs.covariance.value)
    np.testing.assert_allclose(np.c_[rows["b"], rows["a"]], np.sqrt(variances), rtol=0.02)
    turn = (rows["theta"] - theirs.orientation.to_value("deg") + 90) % 180 - 90
    assert abs(turn).max() < 1


def test_a_disc_has_its_place_and_all_its_light(discs):
    rows = discs[2]
    assert np.hypot(rows["x"] - X, rows["y"] - Y).max() < 0.05
    for kind, tolerance in (("total", 0.06), ("auto", 0.05), ("petro", 0.04)):
        np.testing.assert_allclose(rows[f"flux_{kind}"], FLUX, rtol=tolerance, err_msg=kind)


def test_the_radii_of_a_round_disc_hold_their_shares_of_its_light():
    light = add_galaxy(np.zeros((256, 256)), 128, 128, sersic(1, 6, 5e4))
    row = Observation(starry() + light, method="tree").at(128, 128)
    held = sep.sum_circle(light, [128] * 2, [128] * 2, [row["r50"], row["r90"]], subpix=0)[0]
    np.testing.assert_allclose(held / 5e4, [0.5, 0.9], atol=0.04)


@pytest.mark.parametrize("blur", [0, 0.8], ids=["white", "correlated"])
def test_stars_scatter_as_their_errors_say(blur):
    (x, y), flux = lattice((768, 768), 32), 40 * STAR_NOISE
    image = add_stars(noise((768, 768), blur=blur), x, y, flux)
    rows = Observation(image, method="tree", fwhm=FWHM, apertures=[4]).at(x, y)
    for kind in ("psf", "aper1"):
        pulls = rows[f"flux_{kind}"] / rows[f"fluxerr_{kind}"].mean()
        assert pulls.std() == pytest.approx(1, abs=0.2), kind
    assert np.mean(rows["flux_psf"]) == pytest.approx(flux, rel=0.02)
    assert np.mean(rows["flux_aper1"] * rows["apcor1"]) == pytest.approx(flux, rel=0.03)
    assert np.std((rows["x"] - x) / rows["xerr"]) == pytest.approx(1, abs=0.3)


def test_a_neighbour_is_masked_out_of_a_galaxys_sums():
    alone = add_galaxy(starry(), 128, 128, sersic(1, 5, 5000))
    paired = add_stars(alone.copy(), 143, 131, 2000)
    one, other = (
        Observation(image, method="tree", apertures=[20]).at(128, 128) for image in (alone, paired)
    )
    for name in ("flux_total", "flux_aper1"):
        assert other[name] == pytest.approx(one[name], rel=0.06), name


def test_a_galaxy_on_a_brighter_ones_wings_is_flagged_and_its_error_covers_their_light():
    image = add_galaxy(starry(), 120, 128, sersic(1, 8, 6e4))
    row = Observation(add_galaxy(image, 138, 128, sersic(1, 6, 1e4)), method="tree").at(138, 128, 3)
    assert row["flags"] & Flag.BLENDED
    assert abs(row["flux_total"] - 1e4) < 2 * row["fluxerr_total"] < 1.2 * row["flux_total"]


def test_a_stars_width_is_its_psfs_even_beside_another():
    x, y = lattice(SHAPE, 40)
    image = add_stars(add_stars(noise(SHAPE), x, y, 3000), x[::5] + 2.2 * FWHM, y[::5], 6000)
    assert np.array(Observation(image, method="tree").at(x, y)["fwhm"]) == pytest.approx(FWHM, 0.15)


@pytest.mark.parametrize("radius", [2.0, 4.0, 9.0])
def test_a_gaussian_galaxy_has_its_width(radius):
    image = add_galaxy(starry(), 128, 128, sersic(0.5, radius, 1e5))
    row = Observation(image, method="tree").at(128, 128)
    profile = image[128, 128:] / image[128, 128]
    edge = np.argmax(profile < 0.5)
    half = np.interp(0.5, profile[[edge, edge - 1]], [edge, edge - 1])
    assert row["fwhm"] == pytest.approx(2 * half, rel=0.15)


def test_a_saturated_star_is_one_star_with_the_flux_of_its_wings():
    image = np.minimum(add_stars(starry(), 128.3, 127.6, 1e6), 3000)
    (star,) = Observation(image, method="tree", saturation=3000).near(128, 128, 50)
    assert star["class"] == "star" and star["flags"] & Flag.SATURATED
    assert star["flux_total"] == pytest.approx(1e6, rel=0.2)
