import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fits_samples import SHAPE, SKY, TAN, hdu, pixels_of, tile_of, write, write_extensions
from skytree.core.pixels import Window
from skytree.io.source import open_tile

SIP = TAN | {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}
SIP |= {"A_2_0": 1e-3, "B_0_2": -2e-3}
Y, X = np.indices(SHAPE)
# The derivative of u + A u² and of v + B v², about CRPIX.
AREA = (1 + 2e-3 * (X + 1 - TAN["CRPIX1"])) * (1 - 4e-3 * (Y + 1 - TAN["CRPIX2"]))
HST = {"TELESCOP": "HST", "INSTRUME": "ACS", "DETECTOR": "HRC"}
HRC_PIXEL = {"CDELT1": -0.028 / 3600, "CDELT2": 0.025 / 3600}


def frame(tmp_path, cards, primary, dq=True, **settings):
    planes = [hdu(SKY, cards, name="SCI"), hdu(np.ones(SHAPE), name="ERR")]
    planes += [hdu(np.zeros(SHAPE, "i2"), name="DQ")] * dq
    return tile_of(write_extensions(tmp_path / "a.fits", *planes, cards=primary), **settings)


@pytest.mark.parametrize(
    ("cards", "primary", "area"),
    [
        (SIP | {"IDCSCALE": 0.38}, HST, AREA * (0.4 / 0.38) ** 2),
        (SIP, HST, AREA),
        (TAN | HRC_PIXEL, HST, np.full(SHAPE, 1.12)),
        (SIP | {"BUNIT": "MJy/sr", "PIXAR_A2": 0.15}, {"TELESCOP": "JWST"}, AREA * 0.16 / 0.15),
    ],
)
def test_a_frames_pixels_and_errors_are_multiplied_by_their_areas(tmp_path, cards, primary, area):
    tile = frame(tmp_path, cards, primary)
    pixels = pixels_of(tile)
    assert_allclose(pixels.data, SKY * area, rtol=1e-5)
    assert_allclose(pixels.weight, area**-2, rtol=1e-5)
    assert "`pixel_area: false`" in tile.notes[0]


@pytest.mark.parametrize(
    ("cards", "primary", "options"),
    [
        (SIP, HST | {"NDRIZIM": 4}, {}),
        (SIP, HST | {"FLATCORR": "OMIT"}, {}),
        (SIP, HST, {"pixel_area": False}),
        (SIP, {}, {}),
        (TAN | HRC_PIXEL, HST, {"dq": False}),
    ],
)
def test_mosaics_raw_frames_and_other_cameras_are_left_alone(tmp_path, cards, primary, options):
    assert_array_equal(pixels_of(frame(tmp_path, cards, primary, **options)).data, SKY)


def test_a_frame_without_its_dq_is_known_by_its_name(tmp_path):
    tile = tile_of(write(tmp_path / "j1_flc.fits", SKY, TAN | HRC_PIXEL | HST))
    assert_allclose(pixels_of(tile).data, 1.12 * SKY, rtol=1e-5)


def test_any_frame_can_ask_for_it_and_saturates_by_its_stored_values(tmp_path):
    tile = frame(tmp_path, SIP, {}, pixel_area=True, saturation=105)
    whole, window = pixels_of(tile), Window(7, 31, 13, 50)
    assert_allclose(whole.data / SKY, AREA / AREA[19:21, 27:29].mean(), rtol=1e-4)
    assert_array_equal(whole.saturated, SKY >= 105)
    with open_tile(tile, tmp_path) as source:
        assert_array_equal(source.read(window).data, whole.data[window.slices])
