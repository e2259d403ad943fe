import pickle
import warnings

import numpy as np
import pytest
from astropy.coordinates import BarycentricMeanEcliptic, SkyCoord
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable
from numpy.testing import assert_allclose

from fits_samples import (
    CD,
    PIXEL,
    SKY,
    TAN,
    hdu,
    packed,
    save,
    tile_of,
    tiles_of,
    with_card,
    write,
    write_extensions,
)

X, Y = np.array([0.0, 55, 20.3, 900]), np.array([0.0, 39, 7.7, -700])
SIP = CD | {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}
SIP |= {"A_2_0": 2e-5, "A_1_1": -1e-5, "B_0_2": 3e-5}
TPV = CD | {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0}
TPV |= {"PV1_0": 1e-4, "PV1_4": 0.06, "PV1_7": 0.9, "PV2_6": 0.04}
PC = TAN | {"PC1_1": 0.8, "PC1_2": -0.6, "PC2_1": 0.6, "PC2_2": 0.8}
ZPN = CD | {"CTYPE1": "RA---ZPN", "CTYPE2": "DEC--ZPN", "PV2_1": 1.0, "PV2_3": 44.0}
DSS = {"PLTRAH": 10, "PLTRAM": 3, "PLTRAS": 5.0, "PLTDECSN": "-", "PLTDECD": 20, "PLTDECM": 1}
DSS |= {"PLTDECS": 3.0, "XPIXELSZ": 25.28, "YPIXELSZ": 25.28, "CNPIX1": 5000, "CNPIX2": 6000}
DSS |= {f"PPO{n}": 177e3 * (n in (3, 6)) for n in range(1, 7)}
DSS |= {
    f"AMD{a}{n}": {1: 67.2, 2: 0.1, 3: -9.0, 4: 1e-5, 9: 2e-6, 12: 1e-6}.get(n, 0.0)
    for a in "XY"
    for n in range(1, 21)
}


def projected(code):
    return TAN | {"CTYPE1": f"RA---{code}", "CTYPE2": f"DEC--{code}"}


def iraf(code, surface, parameters=""):
    cards = CD | {"CTYPE1": f"RA---{code}", "CTYPE2": f"DEC--{code}"}
    for axis, name in ((1, "ra lngcor"), (2, "dec latcor")):
        text = f'wtype={code.lower()} {parameters}axtype={name} = "{surface} "'
        cards |= {f"WAT{axis}_{n // 68 + 1:03}": text[n : n + 68] for n in range(0, len(text), 68)}
    return cards


TNX = iraf("TNX", "3. 4. 4. 2. -1. 1. -1. 1. 0.0001 0.002 0.003 0.02 -0.004 0.01 0.1 0.03 0.2 0.1")


def without(cards, *keywords):
    return {key: value for key, value in cards.items() if key not in keywords}


def by_astropy(header):
    with warnings.catch_warnings(action="ignore"):
        return WCS(fits.Header(header)).pixel_to_world(X, Y).icrs


def assert_at(wcs, expected):
    offsets = SkyCoord(*wcs.to_icrs(X, Y), unit="deg").separation(expected)
    assert offsets.arcsec.max() < 1e-5


PLATE_STAND_IN = TAN | {"CRPIX1": 1.0, "CRPIX2": 1.0, "CDELT1": -4.72e-4, "CDELT2": 4.72e-4}
PLATE_STAND_IN |= {"CRVAL1": 151.7754, "CRVAL2": -20.4881}
STANDARD = {
    "CDELT": TAN,
    "CD": CD,
    "PC": PC,
    "CROTA": TAN | {"CROTA2": 31.0},
    "SIP": SIP,
    "TPV": TPV,
    "ZPN": ZPN,
    "TNX": TNX,
    "DSS": DSS,
    **{code: projected(code) for code in ("SIN", "NCP", "CAR", "AIT", "GLS", "ZEA")},
    "declination first": TAN | {"CTYPE1": "DEC--TAN", "CTYPE2": "RA---TAN", "CRVAL1": -30.0},
    "across zero": TAN | {"CRVAL1": 0.0},
    "at the pole": TAN | {"CRVAL2": 89.9999},
    "Galactic": TAN | {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"},
    "B1950": TAN | {"EQUINOX": 1950.0},
    "FK5 of date": TAN | {"RADESYS": "FK5", "EQUINOX": 2015.5},
    "arcseconds": TAN | {"CUNIT1": "arcsec", "CUNIT2": "arcsec", "CDELT1": -0.4, "CDELT2": 0.4},
}
SLOPPY = {
    "numbers in quotes": ({k: str(v) for k, v in SIP.items()}, SIP),
    "unit spelt out": (TAN | {"CUNIT1": "DEGREE", "CUNIT2": "Degrees"}, TAN),
    "plate and its stand-in": (DSS | PLATE_STAND_IN, DSS),
    "plate left after resampling": (DSS | TAN, TAN),
    "lower case": (TAN | {"CTYPE1": "ra---tan", "CTYPE2": "dec--tan"}, TAN),
    "EPOCH": (TAN | {"EPOCH": 1950.0}, STANDARD["B1950"]),
    "lettered equinox": (TAN | {"EQUINOX": "B1950"}, STANDARD["B1950"]),
    "RADECSYS": (TAN | {"RADECSYS": "FK4"}, STANDARD["B1950"]),
    "old PC names": ({k.replace("PC", "PC00").replace("_", "00"): v for k, v in PC.items()}, PC),
    "TAN with PV": (TPV | {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}, TPV),
    "SIP and PV": (TPV | SIP, SIP),
    "SIP without its suffix": (SIP | CD, SIP),
    "SIP left after drizzling": (SIP | CD | {"NDRIZIM": 4}, CD),
    "PROJP": (without(ZPN, "PV2_1", "PV2_3") | {"PROJP1": 1.0, "PROJP3": 44.0}, ZPN),
    "CD with stale CDELT": (CD | {"CDELT1": 2.0, "CDELT2": 2.0, "CROTA2": 5.0}, CD),
    "CD with a unit PC": (CD | {"PC1_1": 1.0, "PC2_2": 1.0}, CD),
    "solved again": (PC | {"CDELT1": 1e-3} | CD | {"HISTORY": "by Astrometry.net"}, CD),
    "axes that the image lacks": (TAN | {"WCSAXES": 3, "CTYPE3": "FREQ", "CD3_3": 0.0}, TAN),
}


@pytest.mark.parametrize("cards", STANDARD.values(), ids=STANDARD)
def test_a_standard_wcs_agrees_with_astropy_both_ways(tmp_path, cards):
    wcs = pickle.loads(pickle.dumps(tile_of(write(tmp_path / "a.fits", SKY, cards)).wcs))
    expected = by_astropy(cards)
    assert_at(wcs, expected)
    assert_allclose(wcs.to_pixels(expected.ra.deg, expected.dec.deg), [X, Y], atol=1e-3)
    assert by_astropy(wcs.header()).separation(expected).arcsec.max() < 1e-5


@pytest.mark.parametrize(("sloppy", "meant"), SLOPPY.values(), ids=SLOPPY)
def test_a_sloppy_wcs_reads_as_it_was_meant(tmp_path, sloppy, meant):
    assert_at(tile_of(write(tmp_path / "a.fits", SKY, sloppy)).wcs, by_astropy(meant))


@pytest.mark.parametrize(
    ("prefix", "frame"), [("E", BarycentricMeanEcliptic()), ("S", "supergalactic")]
)
def test_ecliptic_and_supergalactic_axes_end_as_icrs(tmp_path, prefix, frame):
    cards = TAN | {"CTYPE1": f"{prefix}LON-TAN", "CTYPE2": f"{prefix}LAT-TAN"}
    expected = SkyCoord(*WCS(fits.Header(TAN)).all_pix2world(X, Y, 0), unit="deg", frame=frame)
    assert_at(tile_of(write(tmp_path / "a.fits", SKY, cards)).wcs, expected.icrs)


@pytest.mark.parametrize("basis", [1, 2])
def test_irafs_scaled_polynomials_correct_the_intermediate_coordinates(tmp_path, basis):
    cards = iraf("ZPX", f"{basis} 3 1 0 -0.1 0.3 -1 1 0 0 1e-4", "projp1=1.0 projp3=44.0 ")
    matrix = WCS(fits.Header(ZPN)).pixel_scale_matrix
    scaled = ((matrix @ [X - 19, Y - 16])[0] - 0.1) / 0.2
    correction = 1e-4 * (2 * scaled**2 - 1 if basis == 1 else 1.5 * scaled**2 - 0.5)
    dx, dy = np.linalg.solve(matrix, [correction, correction])
    expected = WCS(fits.Header(ZPN)).pixel_to_world(X + dx, Y + dy)
    assert_at(tile_of(write(tmp_path / "a.fits", SKY, cards)).wcs, expected)


def test_a_fortran_exponent_is_a_number(tmp_path):
    content = with_card(packed(data=SKY, cards=TAN), "CRVAL1", "CRVAL1  = 1.501D+02")
    assert_at(tile_of(save(tmp_path / "a.fits", content)).wcs, by_astropy(TAN))


def test_hubbles_lookup_tables_are_applied(tmp_path):
    truth = WCS(fits.Header(SIP))
    table = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype("f4")
    truth.cpdis1, truth.cpdis2, truth.det2im1 = (
        DistortionLookupTable(table * sign, (1, 1), (1, 1), (8, 8)) for sign in (1, -1, 0.5)
    )
    primary, *tables = truth.to_fits(relax=True)
    image = fits.ImageHDU(SKY, primary.header, name="SCI")
    wcs = tile_of(write_extensions(tmp_path / "a.fits", image, *tables)).wcs
    assert_at(wcs, truth.pixel_to_world(X, Y))
    assert by_astropy(SIP).separation(truth.pixel_to_world(X, Y)).arcsec.max() > 0.05


def test_the_sky_axes_may_follow_a_degenerate_one(tmp_path):
    cards = {f"{key[:-1]}{int(key[-1]) + 1}": value for key, value in TAN.items()}
    path = write(tmp_path / "a.fits", SKY[..., None], cards | {"CTYPE1": "STOKES"})
    assert_at(tile_of(path).wcs, by_astropy(TAN))


def test_one_image_inherits_the_primary_wcs_but_several_do_not(tmp_path):
    assert_at(tile_of(write_extensions(tmp_path / "a.fits", hdu(), cards=TAN)).wcs, by_astropy(TAN))
    several = tiles_of(write_extensions(tmp_path / "b.fits", hdu(), hdu(), cards=TAN))
    assert [tile.wcs for tile in several] == [None, None]


def test_a_scamp_header_replaces_each_ccds_solution(tmp_path):
    solutions = [TPV, TPV | {"CRVAL1": 151.0}]
    text = "".join(fits.Header(s).tostring("\n", padding=False) + "\n" for s in solutions)
    (tmp_path / "a.head").write_text(text)
    path = write_extensions(tmp_path / "a.fits", hdu(SKY, PC), hdu(SKY, SIP))
    for tile, solution in zip(tiles_of(path), solutions, strict=True):
        assert_at(tile.wcs, by_astropy(solution))
    assert_at(tiles_of(path, header="none")[0].wcs, by_astropy(PC))


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        (without(TAN, "CDELT1", "CDELT2"), "no pixel scale"),
        (without(PC, "CDELT1", "CDELT2"), "no pixel scale"),
        (without(TAN, "CRVAL2"), "CRVAL2 is missing"),
        (TAN | {"CRPIX1": "1,5"}, "CRPIX1 is '1,5'"),
        (CD | {"CD1_1": 1.0, "CD1_2": 1.0, "CD2_1": 1.0, "CD2_2": 1.0}, "nowhere on the sky"),
        (projected("XYZ"), "wcslib refuses"),
        (TAN | {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN"}, "not fixed on the sky"),
        (TAN | {"RADESYS": "GAPPT"}, "GAPPT"),
    ],
)
def test_a_broken_wcs_is_none_and_says_why(tmp_path, cards, reason):
    tile = tile_of(write(tmp_path / "a.fits", SKY, cards))
    assert tile.wcs is None and reason in tile.notes[0]


@pytest.mark.parametrize("cards", [TAN, SIP, TPV, TNX], ids=["TAN", "SIP", "TPV", "TNX"])
def test_no_far_position_lands_on_the_tile(tmp_path, cards):
    wcs = tile_of(write(tmp_path / "a.fits", SKY, cards)).wcs
    rng = np.random.default_rng(0)
    ra, dec = (
        np.r_[150.1, np.nan, rng.uniform(0, 360, 500)],
        np.r_[42.2, 0, rng.uniform(-90, 90, 500)],
    )
    x, y = wcs.to_pixels(ra, dec)
    assert np.flatnonzero(np.hypot(x, y) < 100).tolist() == [0]


def test_the_jacobian_points_east_and_north_in_icrs(tmp_path):
    wcs = tile_of(write(tmp_path / "a.fits", SKY, CD)).wcs
    assert_allclose(wcs.jacobian([19], [16]), [[[-0.32, 0.24], [0.24, 0.32]]], atol=1e-6)
    assert wcs.pixel_scale == pytest.approx(PIXEL * 3600)
    galactic = tile_of(write(tmp_path / "b.fits", SKY, STANDARD["Galactic"])).wcs
    here, above = SkyCoord(*galactic.to_icrs(19, [16, 17]), unit="deg")
    east, north = galactic.jacobian(19, 16)[:, 1]
    assert np.degrees(np.arctan2(east, north)) % 360 == pytest.approx(
        here.position_angle(above).deg, abs=1e-3
    )
    assert galactic.jacobian([], []).shape == (0, 2, 2)


def test_a_non_linear_spectral_axis_keeps_the_headers_unit(tmp_path):
    axis = {
        "CTYPE3": "WAVE-LOG",
        "CUNIT3": "Angstrom",
        "CRVAL3": 4000.0,
        "CRPIX3": 1.0,
        "CD3_3": 40.0,
    }
    tile = tile_of(write(tmp_path / "a.fits", np.ones((4, 5, 6), "f4"), CD | axis), {"cube": True})
    assert_allclose(tile.spectral.to_world([0, 3]), 4000 * np.exp([0, 0.03]))
    whole = WCS(tile.wcs.header() + tile.spectral.header())
    assert whole.all_pix2world(0, 0, 3, 0)[2] == pytest.approx(4000e-10 * np.exp(0.03))
