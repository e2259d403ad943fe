"""Mixtures of Gaussians against GalSim, and their slopes against finite differences."""

import galsim
import numba
import numpy as np
import pytest

from sky_samples import FWHM, add_galaxy, add_stars, sersic
from skytree.science.fit import lanes
from skytree.science.fit import model as m
from skytree.science.fit.optics import optics_of, point_models
from skytree.science.fit.profiles import INDICES, VARIANCES, sersic_weights
from skytree.science.fit.solver import differentiate, new_problem
from skytree.science.psf.profile import psf_of_width

SHAPE = (121, 121)
PSF = psf_of_width(FWHM, SHAPE, trusted=True)


def model_of(x, y, flux, index=None, radius=1.0, axis_ratio=1.0, degrees=0.0):
    model = point_models(PSF, np.array([x]), np.array([y]))[0]
    model[m.FLUX] = flux
    if index:
        e = (1 / axis_ratio - axis_ratio) / 2 * np.exp(2j * np.radians(degrees))
        model[[m.EXTENDED, m.E1, m.E2]] = 1, e.real, e.imag
        model[[m.LOG_RADIUS, m.LOG_INDEX]] = np.log([radius, index])
    return model


def drawn(model, shape=SHAPE):
    image = np.zeros(shape, np.float32)
    m.draw(model, optics_of(PSF), 1.0, image)
    return image


def test_the_fast_gaussian_is_within_a_ten_thousandth_of_its_peak():
    squares = np.append(np.linspace(0, 45, 901), [1e3, 1e30]).astype("f4")
    # It is only for kernels to call.
    from_python = numba.njit(lambda square: lanes.total(m.gaussian(lanes.filled(square))))
    values = [from_python(square) / lanes.LANES for square in squares]
    np.testing.assert_allclose(values, np.exp(-squares.astype(float) / 2), atol=1e-4)


@pytest.mark.parametrize("rung", [0, 2, 4, 6])
def test_a_mixture_encloses_the_light_that_its_sersic_profile_does(rung):
    radius, profile = np.geomspace(0.1, 8, 20), galsim.Sersic(INDICES[rung], half_light_radius=1)
    enclosed = (1 - np.exp(-(radius[:, None] ** 2) / 2 / VARIANCES)) @ sersic_weights()[rung]
    exact = [profile.calculateIntegratedFlux(r) for r in radius]
    np.testing.assert_allclose(enclosed, exact, atol=0.01)


def test_a_point_model_is_a_moffat_star():
    exact = add_stars(np.zeros(SHAPE), 60.3, 59.6, 1e5)
    image = drawn(model_of(60.3, 59.6, 1e5))
    assert abs(image - exact).max() < 0.015 * exact.max()
    assert image.sum() == pytest.approx(1e5, rel=0.005)


@pytest.mark.parametrize(
    "shape",
    [(0.5, 3, 1, 0), (1, 0.8, 0.7, 100), (1, 6, 0.3, 30), (2.5, 4, 0.6, -50), (4, 5, 0.8, 10)],
)
def test_a_drawn_galaxy_is_the_one_that_galsim_draws(shape):
    index, radius, *tilt = shape
    exact = add_galaxy(np.zeros(SHAPE), 60.3, 59.6, sersic(index, radius, 1e5, *tilt))
    image = drawn(model_of(60.3, 59.6, 1e5, *shape))
    assert abs(image - exact).max() < 0.07 * exact.max()  # the price of `MERGE_RATIO`
    assert abs(image - exact).sum() < 0.04 * exact.sum()
    assert image.sum() == pytest.approx(exact.sum(), rel=0.005)


@pytest.mark.parametrize(("x", "y"), [(0.2, 3), (39.4, 29.5), (-6, 12), (20, 34), (-900, 900)])
def test_an_edge_only_cuts_a_model(x, y):
    cut = drawn(model_of(x, y, 1e4, 1, 4, 0.5, 20), (30, 40))
    whole = drawn(model_of(x + 40, y + 40, 1e4, 1, 4, 0.5, 20))
    np.testing.assert_allclose(cut, whole[40:70, 40:80], atol=m.FAINTEST_DRAWN)


def slopes_of(model, samples):
    problem, count = new_problem(), samples.shape[1]
    problem.samples[:, :count] = samples
    differentiate(model, optics_of(PSF), problem, count, problem.slopes[:7])
    return problem.slopes[:7, :count]


@pytest.mark.parametrize("shape", [(0.8, 2.1, 0.5, 25), (1.5, 5, 0.9, -70), (3.7, 3.3, 0.35, 130)])
def test_slopes_are_those_of_finite_differences(shape):
    model, samples = model_of(0.3, -0.4, 100, *shape), np.zeros((4, 625), np.float32)
    samples[:2] = np.mgrid[-12:13, -12:13].reshape(2, -1)
    slopes = slopes_of(model, samples)
    np.testing.assert_allclose(
        100 * slopes[m.FLUX].reshape(25, 25).T,
        drawn(model_of(12.3, 11.6, 1e6, *shape), (25, 25)) / 1e4,
        atol=1e-4,
    )
    for parameter in range(m.X, 7):
        step = 1e-3 * np.eye(m.MODEL_SIZE)[parameter]
        above, below = (100 * slopes_of(model + s, samples)[m.FLUX] for s in (step, -step))
        numeric = (above - below) / 2e-3
        assert abs(slopes[parameter] - numeric).max() < 0.02 * abs(numeric).max(), parameter
