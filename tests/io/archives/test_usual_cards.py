import astropy.units as u
import numpy as np
import pytest
from astropy.time import Time

from fits_samples import SKY, TAN, tile_of, write

PIXEL_AREA = (0.4 * u.arcsec) ** 2
FLAM = {"PHOTFLAM": 1.3e-19, "PHOTPLAM": 5900.0, "PHOTZPT": -21.1, "EXPTIME": 60.0}
BEAM = 2 * np.pi * (3 / 2.35482) * (2 / 2.35482) * u.arcsec**2


def ab(flux):
    return flux.to_value(u.ABmag, u.spectral_density(5900 * u.AA))


@pytest.fixture
def read(tmp_path):
    return lambda cards, data=SKY, **settings: tile_of(
        write(tmp_path / "a.fits", data, TAN | cards), **settings
    )


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"MAGZERO": 30.0, "MAGZPT": 25.0, "EXPTIME": 100.0}, 30),
        ({"MAGZPT": 25.0, "EXPTIME": 100.0}, 30),
        ({"ZEROPT": "27.5"}, 27.5),
        ({"FLUXMAG0": 10**10.8}, 27),
        ({"BUNIT": "nanomaggies"}, 22.5),
        ({"BUNIT": "nJy"}, ab(1 * u.nJy)),
        ({"BUNIT": "microJy/pixel"}, ab(1 * u.uJy)),
        ({"BUNIT": "mJy"}, ab(1 * u.mJy)),
        ({"BUNIT": "MJy/sr"}, ab(u.MJy / u.sr * PIXEL_AREA)),
        ({"BUNIT": "MJY/SR"}, ab(u.MJy / u.sr * PIXEL_AREA)),
        ({"BUNIT": "MJy sr-1"}, ab(u.MJy / u.sr * PIXEL_AREA)),
        ({"BUNIT": "JY/BEAM", "BMAJ": 3 / 3600, "BMIN": 2 / 3600}, ab(u.Jy * PIXEL_AREA / BEAM)),
        (FLAM | {"BUNIT": "ELECTRONS/S"}, ab(1.3e-19 * u.erg / u.s / u.cm**2 / u.AA)),
        (FLAM | {"BUNIT": "ELECTRONS"}, ab(1.3e-19 / 60 * u.erg / u.s / u.cm**2 / u.AA)),
        ({"BUNIT": "Jy/beam"}, None),
        ({"MAGZERO": 0.0}, None),
        ({"MAGZP": -9999.0}, None),
        ({"PHOTZPT": -21.1}, None),
    ],
)
def test_the_zero_point_is_the_ab_magnitude_of_one_unit(read, cards, expected):
    assert read(cards).zeropoint == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"GAIN": 2.5}, 2.5),
        ({"GAIN": 2.5, "BUNIT": "ADU"}, 2.5),
        ({"GAINA": 4.0, "GAINB": 5.0}, 4.5),
        ({"CCDGAIN": 2, "BUNIT": "ELECTRONS"}, 1),
        ({"BUNIT": "e-/s", "EXPTIME": 500.0}, 500),
        ({"BUNIT": "electron s-1", "EXPTIME": 500.0}, 500),
        ({"BUNIT": "counts/sec", "GAIN": 2.0, "EXPTIME": 500.0}, 1000),
        ({"BUNIT": "ELECTRONS/S", "EXPTIME": 1.0}, None),
        ({"BUNIT": "MJy/sr", "GAIN": 3.7}, None),
        ({"BUNIT": "nanomaggy", "GAIN": 4.7}, None),
        ({"GAIN": 120, "XPIXSZ": 3.76}, None),
        ({"GAIN": 120, "EGAIN": 0.25}, 0.25),
        ({"GAIN": 0.0}, None),
        ({"GAIN": "High"}, None),
    ],
)
def test_the_gain_is_electrons_per_image_unit_or_none(read, cards, expected):
    assert read(cards).gain == expected


def test_saturation_is_in_image_units_or_none(read):
    assert read({"SATURATE": 45000}).saturation == 45000
    assert read({"SATURATE": 45000, "BUNIT": "nanomaggy"}).saturation is None
    assert read({}, SKY.astype("u2")).saturation == 65535


@pytest.mark.parametrize(
    ("cards", "moment"),
    [
        ({"MJD-OBS": 57828.25, "DATE-OBS": "2001-01-01"}, "2017-03-16T06:00:00"),
        ({"DATE-OBS": "2013-05-05T04:09:39.5Z"}, "2013-05-05T04:09:39.5"),
        ({"DATE-OBS": "2002-04-13", "TIME-OBS": "20:40:22"}, "2002-04-13T20:40:22"),
        ({"DATE-OBS": "05/04/87", "UT": " 9:27:27.00"}, "1987-04-05T09:27:27"),
        ({"JD": 2451545.0}, "2000-01-01T12:00:00"),
    ],
)
def test_the_date_is_read_in_its_usual_forms(read, cards, moment):
    assert read(cards).mjd == pytest.approx(Time(moment).mjd, abs=1e-7)


def test_the_config_overrides_the_header_and_says_so(read):
    tile = read({"MAGZERO": 30.0, "GAIN": 2.0, "SATURATE": 5e4}, zeropoint=25, gain="none")
    assert (tile.zeropoint, tile.gain, tile.saturation) == (25, None, 5e4)
    assert [tile.origins[key] for key in ("zeropoint", "saturation")] == ["config", "SATURATE"]


def test_a_vega_zero_point_is_pointed_out(read):
    assert "Vega" in read({"TELESCOP": "WISE", "MAGZP": 20.5}).notes[0]
