from contextlib import nullcontext

import numpy as np
import pytest

from fits_samples import SKY, TAN, pixels_of, tile_of, write
from skytree.config import Length
from skytree.core.errors import SkytreeError
from skytree.io.plausible import check_gain, check_mosaic, fwhm_in_pixels

SPARSE = np.random.default_rng(0).poisson(0.01, SKY.shape).astype("f4")
ONE_CORNER = np.pad(SKY, (0, 1000), constant_values=np.nan)


def notes_on(path, data, cards=(), **settings):
    tile = tile_of(write(path / "a.fits", data, cards), zero_is_blank=False, **settings)
    return check_gain(tile, pixels_of(tile))


@pytest.mark.parametrize(
    ("data", "gain"),
    [
        (SKY, 4),
        (SKY * 1e-20, 4e20),
        (SKY * 1e20, 4e-20),
        (SKY.astype("f8") * 1e-36, 4e36),
        (SPARSE, 1),
        (np.ones_like(SKY), 1e-9),
    ],
)
def test_a_true_gain_passes_in_any_unit(tmp_path, data, gain):
    assert notes_on(tmp_path, data, gain=gain) == []


@pytest.mark.parametrize(
    ("data", "cards", "gain", "origin"),
    [
        (SKY, {}, 1e-40, "config"),
        (ONE_CORNER, {}, 1e-40, "config"),
        (SKY, {"GAIN": 1e-6}, None, "GAIN"),
        (SKY * 1e-20, {"GAIN": 4.0}, None, "GAIN"),
    ],
)
def test_an_impossible_gain_is_refused_with_its_origin(tmp_path, data, cards, gain, origin):
    with pytest.raises(SkytreeError, match=rf"a\.fits: the gain .*from {origin}.*`input.gain`"):
        notes_on(tmp_path, data, cards, gain=gain)


@pytest.mark.parametrize(("gain", "doubt"), [(0.004, "too low"), (1e20, "too high")])
def test_a_doubtful_gain_is_noted(tmp_path, gain, doubt):
    (note,) = notes_on(tmp_path, SKY, gain=gain)
    assert doubt in note


def test_a_psf_width_is_judged_in_the_tiles_pixels(tmp_path):
    tile = tile_of(write(tmp_path / "a.fits", SKY, TAN))
    assert fwhm_in_pixels(tile, Length(0.8)) == 0.8
    assert fwhm_in_pixels(tile, Length(0.4, "arcsec")) == pytest.approx(1)
    for length, hint in [
        (Length(0.2), "write `0.2 arcsec`"),
        (Length(0.1, "arcsec"), "that is 0.25 pixels"),
        (Length(200), "over half the image"),
    ]:
        with pytest.raises(SkytreeError, match=f"`psf.fwhm`.*{hint}"):
            fwhm_in_pixels(tile, length)


@pytest.mark.parametrize(
    ("pattern", "is_mosaic"),
    [([[0, 3], [3, 1]], True), ([[5, 1], [0, 5]], True), ([[0, 4], [0, 4]], False)],
    ids=["RGGB", "GRBG", "odd and even columns"],
)
def test_a_colour_cameras_mosaic_is_refused(tmp_path, pattern, is_mosaic):
    data = np.random.default_rng(0).normal(100, 1, (128, 128)) + np.tile(pattern, (64, 64))
    tile = tile_of(write(tmp_path / "a.fits", data.astype("f4")))
    with pytest.raises(SkytreeError, match=r"a\.fits.*Bayer") if is_mosaic else nullcontext():
        check_mosaic(tile, pixels_of(tile))
