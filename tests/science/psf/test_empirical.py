"""The PSF's tables, measured on stars that GalSim draws through a telescope's pupil."""

import galsim
import numpy as np
import pytest

from sky_samples import Observation, add_stars, calibrate, lattice, noise

SHAPE, HALF = (448, 448), 48
X, Y = lattice(SHAPE, 45)
FLUXES = np.random.default_rng(0).permutation(np.geomspace(3e2, 3e4, len(X)))


def telescope(coma):
    """With rings, four spikes, and a lopsided core."""
    pupil = {"obscuration": 0.33, "nstruts": 4, "strut_angle": 20 * galsim.degrees}
    optics = galsim.OpticalPSF(lam_over_diam=2.0, coma1=coma, trefoil1=0.04, **pupil)
    return galsim.Convolve(optics, galsim.Gaussian(sigma=0.6))  # the detector's blur


def picture(profile, dx=0.0, dy=0.0):
    return profile.drawImage(nx=2 * HALF + 1, ny=2 * HALF + 1, scale=1, offset=(dx, dy)).array


def light_of(x, y, fluxes, profile_at):
    image = np.zeros(np.add(SHAPE, 2 * HALF))
    for x0, y0, flux in zip(x, y, fluxes, strict=True):
        box = tuple(slice(int(v), int(v) + 2 * HALF + 1) for v in (y0, x0))
        image[box] += flux * picture(profile_at(x0), x0 % 1, y0 % 1)
    return image[HALF:-HALF, HALF:-HALF]


@pytest.fixture(scope="module")
def light():
    left, right = telescope(-0.04), telescope(0.04)
    return light_of(X, Y, FLUXES, lambda x: (1 - x / SHAPE[1]) * left + x / SHAPE[1] * right)


@pytest.fixture(scope="module")
def seen(light):
    return Observation(light + noise(SHAPE), apertures=(2.5,))


def test_rings_and_spikes_make_few_rows_and_their_light_is_the_stars(seen, light, monkeypatch):
    monkeypatch.setattr("skytree.science.psf.empirical.NEGLIGIBLE", np.inf)
    without_tables = Observation(light + noise(SHAPE))
    assert len(seen.primary) - len(X) < (len(without_tables.primary) - len(X)) / 10
    stars = seen.at(X, Y)
    assert (stars["class"] == "star").mean() > 0.95
    # The halos overlap, so the sky takes their last twentieth.
    assert np.median(stars["flux_psf"] / FLUXES) == pytest.approx(0.96, abs=0.04)


def test_the_coma_is_followed_across_the_tile(seen):
    core = (slice(HALF - 6, HALF + 7),) * 2
    offsets = np.arange(-6.0, 7)
    for x, coma in (0, -0.04), (SHAPE[1], 0.04):
        star = seen.calibration.psf.light(x, 224, offsets, offsets[:, None])
        right, wrong = (picture(telescope(c))[core] for c in (coma, -coma))
        assert abs(star - right).sum() < 0.4 * abs(star - wrong).sum()


def test_an_aperture_holds_the_light_of_the_tables_too(seen, light):
    from photutils.aperture import CircularAperture

    stars = seen.at(X, Y)
    circles = CircularAperture(np.column_stack([stars["x"], stars["y"]]), 2.5)
    ratios = stars["flux_aper1"] / circles.do_photometry(light)[0]
    assert np.median(ratios) == pytest.approx(1, abs=0.005)


def test_stars_that_the_gaussians_fit_get_no_tables():
    psf = calibrate(add_stars(noise(SHAPE), X, Y, FLUXES / 4)).psf
    assert psf.trusted and not psf.core.reach and not psf.wings.reach
