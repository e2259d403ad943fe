"""A telescope far out of focus, whose stars GalSim draws as rings."""

import galsim
import numpy as np
import pytest

from sky_samples import LOOSE, Observation, calibrate, lattice, noise, sersic
from skytree import science
from skytree.core.pixels import Window
from skytree.science.psf.profile import Psf

SHAPE, FLUX = (448, 448), 6000
X, Y = lattice(SHAPE, 50)
IS_GALAXY = np.arange(len(X)) % 4 == 1
GALAXY = sersic(1, 4, FLUX, 0.6, 30)
PUPIL = galsim.OpticalPSF(lam_over_diam=0.8, obscuration=0.45, defocus=0.55, coma1=0.1)
RING = galsim.InterpolatedImage(
    galsim.Convolve(PUPIL, galsim.Gaussian(fwhm=2.2)).drawImage(
        nx=121, ny=121, scale=0.4, method="no_pixel"
    ),
    flux=1,
    gsparams=LOOSE,
)


def light_of(places, galaxies):
    image = galsim.ImageD(*SHAPE, scale=1, xmin=0, ymin=0)
    for place, is_galaxy in zip(places, galaxies, strict=True):
        source = galsim.Convolve(GALAXY, RING, gsparams=LOOSE) if is_galaxy else FLUX * RING
        stamp = source.drawImage(nx=64, ny=64, scale=1, center=place)
        image[stamp.bounds & image.bounds] += stamp[stamp.bounds & image.bounds]
    return image.array


@pytest.fixture(scope="module")
def seen():
    return Observation(light_of(zip(X, Y, strict=True), IS_GALAXY) + noise(SHAPE))


def test_each_ring_is_one_row_with_its_class_and_flux(seen):
    assert len(seen.calibration.psf.lobes) and len(seen.primary) <= len(X) + 3
    rows = seen.at(X, Y, radius=2)
    assert ((rows["class"] == "galaxy") == IS_GALAXY).all()
    np.testing.assert_allclose(rows["flux_total"], FLUX, rtol=0.1)


def test_galaxies_get_back_their_sizes_and_leave_no_rings(seen):
    radii = seen.at(X[IS_GALAXY], Y[IS_GALAXY], radius=2)["sersic_radius"]
    assert np.median(radii) == pytest.approx(4, rel=0.1)
    assert np.std(seen.check_image("residual")) < 1.02


def test_the_tree_method_says_that_it_cannot_class_rings():
    image = light_of(zip(X, Y, strict=True), IS_GALAXY) + noise(SHAPE)
    assert any("need method: model" in note for note in calibrate(image, method="tree").notes)


def test_the_kernels_draw_what_the_psf_says_and_it_sums_its_own_light(seen):
    psf, offsets = seen.calibration.psf, np.arange(-30.0, 31)
    star = {"x": np.full(1, 224.0), "y": np.full(1, 224.0), "flux_total": np.ones(1)}
    light = psf.light(224, 224, offsets, offsets[:, None])
    drawn = science.render(star, psf, Window(194, 255, 194, 255))
    assert abs(drawn - light).max() < 0.01 * light.max()
    for radius in 4.5, 7.5, 12.5:
        inside = light[np.hypot(offsets, offsets[:, None]) < radius].sum()
        assert psf.share_within(radius, star["x"], star["y"]) == pytest.approx(inside, abs=0.04)


def test_a_stored_psf_keeps_its_lobes_and_one_stored_without_any_opens(seen):
    psf = seen.calibration.psf
    arrays = psf.as_arrays()
    np.testing.assert_array_equal(Psf.from_arrays(arrays).stamp(9, 9), psf.stamp(9, 9))
    earlier = Psf.from_arrays({k: v for k, v in arrays.items() if not k.startswith("lobe")})
    assert earlier.fwhm == psf.fwhm and not len(earlier.lobes)
