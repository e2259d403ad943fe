"""The PSF's tables, measured on stars that GalSim draws through a telescope's pupil."""

import galsim
import numpy as np
import pytest

from sky_samples import Observation, add_stars, calibrate, lattice, moffat, noise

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


def test_one_bright_star_shows_its_spikes_and_not_its_neighbour():
    fluxes = np.where(np.arange(len(X)) == 44, 3e6, 400)
    light = light_of(X, Y, fluxes, lambda _: telescope(0))
    psf = calibrate(add_stars(light + noise(SHAPE), X[44] + 9, Y[44] + 22, 3000)).psf
    offsets = np.arange(-HALF, HALF + 1.0)
    ours, exact = psf.light(*psf.middle, offsets, offsets[:, None]), picture(telescope(0))
    radius = np.hypot(offsets, offsets[:, None])
    wings = (radius > 14) & (radius < 36)
    assert np.corrcoef((ours * radius**2)[wings], (exact * radius**2)[wings])[0, 1] > 0.8
    assert abs(ours - exact)[HALF + 22, HALF + 9] < 0.1 * 3000 * moffat(0) / 3e6


def test_a_transposed_image_has_the_transposed_psf(light):
    image, offsets = light + noise(SHAPE), np.arange(-HALF, HALF + 1.0)
    one, other = (
        calibrate(np.ascontiguousarray(pixels)).psf.light(224, 224, offsets, offsets[:, None])
        for pixels in (image, image.T)
    )
    assert abs(one - other.T).sum() < 1e-3


def test_stars_that_the_gaussians_fit_get_no_tables():
    psf = calibrate(add_stars(noise(SHAPE), X, Y, FLUXES / 4)).psf
    assert psf.trusted and not psf.core.reach and not psf.wings.reach
