"""A run's model image and PSF, against what the demo drew."""

import shutil

import numpy as np
import pytest
from astropy.io import fits

import skytree
from sky_samples import moffat
from skytree import demo


@pytest.fixture(scope="module")
def bare(seen, tmp_path_factory):
    """The same run, had it written no sky and no residual."""
    copy = shutil.copytree(seen.directory, tmp_path_factory.mktemp("bare") / "run")
    for kind in "sky", "residual":
        (copy / f"tiles/tile2/{kind}.fits").unlink()
    return skytree.open(copy)


def test_the_stored_sky_is_the_check_image(seen, bare):
    written = fits.getdata(seen.directory / "tiles/tile2/sky.fits")
    np.testing.assert_array_equal(bare.image("tile2", "sky"), written)


def test_the_model_leaves_little_but_photon_noise(bare):
    image, model = bare.image("tile2"), bare.model("tile2")
    residual = bare.image("tile2", "residual")
    np.testing.assert_allclose(residual, image - bare.image("tile2", "sky") - model, atol=0.01)
    lit = model > 50
    assert lit.sum() > 1000
    assert np.median(abs(residual / np.sqrt(image))[lit]) < 0.9  # noise alone gives 0.67
    assert np.median(abs((image - demo.SKY_LEVEL) / np.sqrt(image))[lit]) > 4


def test_the_models_of_the_stars_and_of_the_rest_add_up(seen):
    is_star = seen.catalog["class"] == "star"
    stars, rest = (seen.model("tile3", seen.catalog[some]) for some in (is_star, ~is_star))
    np.testing.assert_allclose(stars + rest, seen.model("tile3"), atol=1.0)
    inside = seen.catalog[is_star & (seen.catalog["tile"] == "tile3")]
    assert stars.sum() == pytest.approx(inside["flux_total"].sum(), rel=0.05)


def test_the_model_of_one_row_is_centred_on_it(seen):
    rows = seen.catalog[(seen.catalog["class"] == "star") & (seen.catalog["flags"] == 0)]
    model = seen.model(rows[0]["tile"], rows[0])
    y, x = ((axis * model).sum() / model.sum() for axis in np.indices(model.shape))
    assert (x, y) == pytest.approx((rows[0]["x"], rows[0]["y"]), abs=0.05)


def test_the_psf_is_the_one_that_the_tile_was_drawn_with(seen):
    stamp = seen.psf("tile4", 100.0, 200.0)
    half = len(stamp) // 2
    assert stamp.shape == (2 * half + 1,) * 2 and stamp.sum() == pytest.approx(1, abs=0.02)
    fine = (np.arange(5 * len(stamp)) + 0.5) / 5 - 0.5 - half
    truth = moffat(np.hypot(fine, fine[:, None]), fwhm=3.4).reshape(len(stamp), 5, -1, 5)
    assert abs(stamp - truth.mean(axis=(1, 3))).max() < 0.05 * stamp.max()
