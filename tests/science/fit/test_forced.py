"""Fluxes at given places, on images drawn by GalSim."""

import galsim
import numpy as np
import pytest

from skytree import science
from skytree.core.pixels import Pixels, Window
from skytree.io.psf.pictures import pictures_from
from skytree.science.shapes import carry_shapes
from skytree.science.targets import Targets

SIDE, FWHM, NOISE = 192, 3.5, 5.0
PSF = galsim.Moffat(beta=3, fwhm=FWHM)
POINT = [np.nan] * 4


def observe(*sources):
    """Each source is x, y and a GalSim profile."""
    image = galsim.Image(SIDE, SIDE, scale=1, xmin=0, ymin=0)
    for x, y, profile in sources:
        galsim.Convolve(profile, PSF).drawImage(image, center=(x, y), add_to_image=True)
    return image.array + np.random.default_rng(0).normal(100, NOISE, (SIDE, SIDE)).astype("f4")


def star(x, y, flux):
    return x, y, galsim.DeltaFunction(flux=flux)


def photometer(image, x, y, saturation=None, shapes=None, parents=None, **options):
    pixels, psf = Pixels(image), PSF.drawImage(nx=61, ny=61, scale=1).array.astype(float)
    calibration = science.calibrate(
        pixels, gain=1e4, saturation=saturation, psf_image=pictures_from(psf, 1, ""), device="cpu"
    )
    shapes = np.tile(POINT, (len(x), 1)) if shapes is None else shapes
    parents = np.full(len(x), -1) if parents is None else parents
    targets = Targets(np.array(x, float), np.array(y, float), shapes, parents)
    return science.photometer(pixels, Window.whole(image.shape), calibration, targets, **options)


def test_close_stars_keep_their_own_fluxes():
    x, y, flux = [60.2, 62.8, 130], [70.4, 70.9, 120], [6e4, 2e4, 1e4]
    measured = photometer(observe(*map(star, x, y, flux)), x, y)
    np.testing.assert_allclose(measured["flux_total"], flux, rtol=0.04)


def test_blank_sky_gives_signed_fluxes_that_scatter_as_their_errors_say():
    x, y = np.mgrid[10:190:12, 10:190:12].reshape(2, -1)
    measured = photometer(observe(), x, y)
    pulls = measured["flux_psf"] / measured["fluxerr_psf"]
    assert abs(pulls.mean()) < 0.2 and pulls.std() == pytest.approx(1, abs=0.15)
    assert not (measured["blendedness"] < -1e-3).any()


def test_saturated_star_is_measured_by_its_wings():
    image = np.minimum(observe(star(90, 100, 5e6)), 3000)
    measured = photometer(image, [90], [100], saturation=3000)
    assert measured["flux_total"] == pytest.approx([5e6], rel=0.15)


def test_parent_holds_the_light_of_its_parts():
    image = observe(
        (90, 100, galsim.Exponential(half_light_radius=6, flux=1e5)), star(99, 104, 1e4)
    )
    shapes = np.array([POINT, [6, 0, 0, 1]])
    apart, joined = (
        photometer(image, [99, 90], [104, 100], shapes=shapes, parents=parents, apertures=[40])
        for parents in (None, np.array([1, -1]))
    )
    np.testing.assert_allclose(apart["flux_total"], [1e4, 1e5], rtol=0.03)
    np.testing.assert_allclose(joined["flux_total"], [1e4, 1.1e5], rtol=0.03)
    assert joined["flux_aper1"][1] - apart["flux_aper1"][1] == pytest.approx(1e4, rel=0.03)


def test_a_stars_parts_neither_add_to_its_light_nor_take_from_it():
    image = observe(star(90, 100, 1e5), star(130, 100, 5e4))
    measured = photometer(image, [90, 92, 130], [100, 101, 100], parents=np.array([-1, 0, 0]))
    assert measured["flux_total"][0] == pytest.approx(1e5, rel=0.02)


def test_carried_shape_is_that_of_the_transformed_galaxy():
    jacobian = np.array([[0.5, -1.1], [0.9, 0.7]])
    ratio = 0.4
    galaxy = galsim.Gaussian(half_light_radius=4).shear(q=ratio, beta=30 * galsim.degrees)
    stretch = (1 / ratio - ratio) / 2
    shape = [4, stretch * np.cos(np.pi / 3), stretch * np.sin(np.pi / 3), 0.5]
    radius, e1, e2, index = carry_shapes(np.array([shape]), jacobian[None])[0]

    moved = galaxy.transform(*jacobian.ravel()).drawImage(scale=1, method="no_pixel")
    moments = moved.FindAdaptiveMom()
    assert radius == pytest.approx(moments.moments_sigma * np.sqrt(2 * np.log(2)), rel=1e-3)
    distortion = np.array([e1, e2]) / np.sqrt(1 + e1**2 + e2**2)
    assert distortion == pytest.approx([moments.observed_shape.e1, moments.observed_shape.e2], 1e-2)
    assert index == 0.5
