"""A mask of no known convention must not silently delete the sources."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from fits_samples import hdu, pixels_of, tile_of, write, write_extensions
from skytree.config import load_config
from skytree.core.errors import SkytreeError
from skytree.io.check import check
from skytree.io.footprints import sample_windows
from skytree.io.source import tile_notes

SHAPE = (120, 150)
POINTS = np.zeros(SHAPE)
POINTS[15::30, 15::30] = np.linspace(2e3, 2e4, 20).reshape(4, 5)
STARS = ndimage.gaussian_filter(POINTS, 1.2)
NOISE = np.random.default_rng(0).normal(0, 3, SHAPE)
DETECTED, CLIPPED = STARS > 3, STARS > 1800
HOT = np.zeros(SHAPE, bool)
HOT[2::10, 2::30] = True


def masked(tmp_path, mask, image=STARS + NOISE + 1e4 * HOT, cards=()):
    planes = hdu(image, name="SCI"), hdu(mask.astype("i4"), cards, name="FLAGS")
    return write_extensions(tmp_path / "a.fits", *planes)


@pytest.mark.parametrize("cards", [{}, {"MSKN0005": "SOURCE", "MSKM0005": 32}])
def test_a_bit_that_covers_the_stars_is_ignored_and_the_others_are_not(tmp_path, cards):
    path = masked(tmp_path, 32 * DETECTED + 2 * CLIPPED + HOT, cards=cards)
    assert_array_equal(np.isnan(pixels_of(tile_of(path)).data), HOT | CLIPPED)
    (note,) = tile_notes(tile_of(path), tmp_path)
    assert "value 32 " in note and "`mask_bits`" in note and note in check(load_config(path))[0]
    assert np.isnan(pixels_of(tile_of(path, mask_bits="all")).data[DETECTED]).all()


def test_a_segmentation_map_is_ignored_whole(tmp_path):
    path = masked(tmp_path, ndimage.label(DETECTED)[0], STARS + NOISE)
    assert np.isfinite(pixels_of(tile_of(path)).data).all()


def test_a_mask_that_the_user_named_is_obeyed_with_a_note(tmp_path):
    mask = write(tmp_path / "stars.fits", DETECTED.astype("u1"))
    tile = tile_of(write(tmp_path / "a.fits", STARS + NOISE), mask=mask)
    assert_array_equal(np.isnan(pixels_of(tile).data), DETECTED)
    assert "those sources are lost" in tile_notes(tile, tmp_path)[0]


def test_hot_pixels_and_a_wild_patch_stay_masked_where_there_are_no_stars(tmp_path):
    bad = HOT.copy()
    bad[40:80, 20:130] = True
    tile = tile_of(masked(tmp_path, bad, np.where(bad, 1e3 * abs(NOISE), NOISE)))
    assert_array_equal(np.isnan(pixels_of(tile).data), bad)
    assert tile_notes(tile, tmp_path) == ()


@pytest.mark.parametrize("shape", [(1, 1), (385, 700), (5000, 1153)])
def test_the_samples_lie_apart_inside_the_tile(shape):
    covered = np.zeros(shape, "u1")
    for window in sample_windows(shape):
        assert window == window.grown(0, shape)
        covered[window.slices] += 1
    assert covered.max() == 1


def test_an_image_of_noise_is_not_taken_for_a_noise_map(tmp_path):
    write(tmp_path / "a.noise.fits", NOISE)
    with pytest.raises(SkytreeError, match=r"a\.noise\.fits.*negative.*`weight: none`"):
        pixels_of(tile_of(write(tmp_path / "a.fits", STARS + NOISE)))
