"""Models as they are drawn, against GalSim."""

import galsim
import numpy as np
import pytest

from sky_samples import FWHM, add_galaxy, add_stars, moffat, sersic
from skytree import science
from skytree.core.pixels import Window
from skytree.flags import Flag
from skytree.science.fit.models import new_models
from skytree.science.fit.render import Canvas
from skytree.science.image.transfer import HOST
from skytree.science.psf.profile import Psf, psf_of_width

SHAPE = (161, 150)
PSF = psf_of_width(FWHM, SHAPE, trusted=True)


def drawn(window=None, **columns):
    rows = {name: np.atleast_1d(values) for name, values in columns.items()}
    return science.render(rows, PSF, window or Window.whole(SHAPE))


def test_a_star_is_the_psf():
    expected = add_stars(np.zeros(SHAPE), 70.3, 80.6, 3e-12)
    assert abs(drawn(x=70.3, y=80.6, flux_total=3e-12) - expected).max() < 0.015 * expected.max()
    stamp = PSF.stamp(70, 80)
    radius = np.hypot(*(np.indices(stamp.shape) - len(stamp) // 2))
    assert abs(stamp - moffat(radius)).max() < 0.015 * stamp.max()


@pytest.mark.parametrize("index", [0.7, 1, 2.2, 4])
@pytest.mark.parametrize("radius", [0.8, 3, 9])
def test_a_galaxy_is_galsims(index, radius):
    expected = add_galaxy(np.zeros(SHAPE), 70.3, 80.6, sersic(index, radius, 1e4, 0.5, 25))
    e = 0.75 * np.exp(2j * np.radians(25))
    shape = {
        "sersic_radius": radius,
        "sersic_e1": e.real,
        "sersic_e2": e.imag,
        "sersic_index": index,
    }
    ours = drawn(x=70.3, y=80.6, flux_total=1e4, **shape)
    assert abs(ours - expected).sum() < 0.04 * 1e4
    assert ours.max() == pytest.approx(expected.max(), rel=0.04)


def test_a_galaxy_that_was_not_fitted_is_drawn_from_its_radius():
    expected = add_galaxy(np.zeros(SHAPE), 70, 80, galsim.Exponential(half_light_radius=6, flux=1))
    ours = drawn(x=70, y=80, flux_total=1, r50=6.4, a=5, b=5, theta=0, p_star=0)
    assert abs(ours - expected).sum() < 0.05


def test_a_window_is_a_piece_of_the_whole_and_parts_are_left_out():
    rows = {"x": [20.5, 61.0, 64.0], "y": [30.0, 58.2, 70.0], "flux_total": [5.0, -2.0, 9.0]}
    window = Window(60, 100, 55, 90)
    np.testing.assert_allclose(drawn(window, **rows), drawn(**rows)[window.slices], atol=1e-5)
    assert drawn(**rows, flags=[0, 0, Flag.KNOT]).sum() == pytest.approx(3, rel=0.02)


def test_the_image_depends_on_the_models_alone_and_not_on_what_was_drawn_before():
    rng = np.random.default_rng(0)

    def random_models():
        shapes = rng.uniform([0.5, -1, -1, 0.5], [20, 1, 1, 6], (40, 4))
        models = new_models(PSF, Window.whole(SHAPE), *rng.uniform(-5, 165, (2, 40)), shapes)
        models["flux"], models["extended"] = 10 ** rng.uniform(1, 6, 40), rng.random(40) < 0.5
        return models

    first, second = random_models(), random_models()
    fresh, used = (Canvas(Window.whole(SHAPE), PSF, HOST) for _ in range(2))
    fresh.add(second[5:])
    used.add(first)
    used.replace(first, second[::-1])
    used.remove(second[:5])
    assert fresh.pixels.any()
    np.testing.assert_array_equal(used.pixels, fresh.pixels)


def test_a_psf_comes_back_from_its_arrays():
    back = Psf.from_arrays(PSF.as_arrays())
    assert (back.tile_shape, back.trusted) == (SHAPE, True)
    np.testing.assert_array_equal(back.stamp(3, 4), PSF.stamp(3, 4))
