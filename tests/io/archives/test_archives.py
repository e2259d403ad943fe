"""Each archive's headers, with the values that its documents give for them."""

import numpy as np
import pytest
from astropy.time import Time

from fits_samples import SHAPE, SKY, TAN, hdu, pixels_of, tile_of, tiles_of, write, write_extensions
from skytree.io.archives.table import ARCHIVES

VIS = {"TELESCOP": "Euclid", "INSTRUME": "VIS"}
NISP = {"TELESCOP": "Euclid", "INSTRUME": "NISP"}
VISTA = {"TELESCOP": "ESO-VISTA", "EXPTIME": 10.0, "MAGZPT": 23.0, "EXTINCT": 0.05}
UKIRT = {"TELESCOP": "UKIRT", "EXP_TIME": 10.0, "MAGZPT": 23.0, "EXTINCT": 0.1}
BOK = {"INSTRUME": "90prime", "PROCTYPE": "InstCal", "BUNIT": "ADU", "EXPTIME": 100.0}
ELIXIR = {"PHOT_C": 26.0, "PHOT_K": -0.1, "AIRMASS": 1.5, "EXPTIME": 100.0}
MEGACAM = ELIXIR | {"INSTRUME": "MegaPrime"}
ESO = {"PRODCATG": "SCIENCE.IMAGE", "PHOTZP": 28.2}
PS1 = {"HIERARCH FPA.ZP": 25.0, "EXPTIME": 100.0}
IRAC = {"INSTRUME": "IRAC", "BUNIT": "MJy/sr", "GAIN": 3.7, "EXPTIME": 10.0, "FLUXCONV": 0.1}
SDSS = {"ORIGIN": "SDSS", "BUNIT": "nanomaggy", "FILTER": "r", "CAMCOL": 2, "NMGY": 0.005}
SWARP = {"SOFTNAME": "SWarp", "EXPTIME": 600.0}
NOON = "2023-02-25T12:00:00"


@pytest.fixture
def read(tmp_path):
    return lambda cards, name="a", **settings: tile_of(
        write(tmp_path / f"{name}.fits", SKY, TAN | cards), **settings
    )


def test_every_entry_names_its_sources_and_the_bits_that_it_uses():
    assert all(archive.sources for archive in ARCHIVES)
    for mask in (archive.mask for archive in ARCHIVES if archive.mask and archive.mask.bits):
        assert set(f"{mask.bad or ''} {mask.saturated}".format(band="G").split()) <= set(mask.bits)


@pytest.mark.parametrize(
    ("cards", "zeropoint", "system"),
    [
        (VIS | {"BUNIT": "ADU", "MAGZEROP": "24.5", "EXPTIME": 100.0, "FLXSCALE": 0.9}, 29.5, "AB"),
        (VIS | {"BUNIT": "ADU/s", "MAGZEROP": 24.5, "EXPTIME": 100.0}, 24.5, "AB"),
        (NISP | {"BUNIT": "electron", "ZPAB": 29.8, "EXPTIME": 87.0}, 29.8, "AB"),
        ({"MAGZERO": 28.0, "MAGZERO_RMS": 0.02, "EXPTIME": 10.0}, 30.5, "AB"),
        ({"FLUXMAG0": 10**12.2, "MAGZERO": 28.0, "EXPTIME": 10.0}, 30.5, "AB"),
        ({"PROCTYPE": "InstCal", "MAGZERO": 30.0, "MAGZPT": 25.0, "EXPTIME": 100.0}, 30, "AB"),
        (BOK | {"MAGZERO": 20.5}, 25.5, "AB"),
        (BOK | {"MAGZERO": 25.5}, 25.5, "AB"),
        (PS1, 30, "AB"),
        ({"INSTRUME": "ZTF/MOSAIC", "MAGZP": 26.2, "EXPTIME": 30.0}, 26.2, "AB"),
        ({"L1ZP": 23.0, "EXPTIME": 100.0}, 28, "AB"),
        (MEGACAM, 30.95, "AB"),
        (MEGACAM | SWARP | {"MZP_AB": 30.0}, 30, "AB"),
        (ELIXIR | {"INSTRUME": "CFH12K"}, 30.95, "Vega"),
        (VISTA | {"ESO TEL AIRM START": 2.0, "ESO TEL AIRM END": 2.2}, 25.445, "Vega"),
        (UKIRT | {"AMSTART": 1.4, "AMEND": 1.6}, 25.45, "Vega"),
        ({"MAGZPT": 24.0, "EXTINCT": 0.1, "AIRMASS": 2.0, "EXPTIME": 10.0}, 26.4, "Vega"),
        (VISTA | {"MAGZPT": 30.0}, 30, "AB"),
        (ESO | {"PHOTSYS": "VEGA"}, 28.2, "Vega"),
        (ESO | VISTA | {"PHOTSYS": "AB"}, 28.2, "AB"),
        (ESO | {"PHOTZP": 0.0, "PHOTSYS": "AB"}, 0, "AB"),
        ({"ORIGIN": "2MASS", "MAGZP": 19.9}, 19.9, "Vega"),
        ({"UNW_VER": "1", "MAGZP": 22.5, "BUNIT": "nanomaggies"}, 22.5, "Vega"),
        ({"TELESCOP": "WISE", "MAGZP": 20.5, "BUNIT": "uJy"}, 23.9, "AB"),
        ({"ZP": (25.0, "zero point in Vega magnitudes")}, 25, "Vega"),
        ({"BUNIT": "10.0*nanoJansky", "ZP": 26.5}, 28.9, "AB"),
        ({"BUNIT": "10**-8 Jy"}, 28.9, "AB"),
        ({"MAGZEROP": 27.5, "FLXSCALE": 0.1}, 30, "AB"),
    ],
)
def test_the_zero_point_is_of_one_unit_and_names_its_system(read, cards, zeropoint, system):
    tile = read(cards)
    assert (tile.zeropoint, tile.mag_system) == (pytest.approx(zeropoint), system)


@pytest.mark.parametrize(
    ("cards", "zeropoint", "named"),
    [
        ({"BUNIT": "10*nJy", "ZP": 26.5}, 28.9, "BUNIT ZP"),
        ({"MAGZERO": 30.0, "ZEROPT": 25.0}, 30, "MAGZERO ZEROPT"),
        ({"ZP": 25.0, "EXPTIME": 300.0}, 25, "ZP EXPTIME"),
        ({"BUNIT": "MJy/sr", "PIXAR_A2": 0.001}, 22.4619, "PIXAR_A2 WCS"),
        (VISTA | {"MAGZPT": 30.0}, 30, "MAGZPT EXPTIME"),
        (VISTA, 25.5, "MAGZPT EXTINCT"),
        (BOK | {"MAGZERO": 20.5}, 25.5, "MAGZERO EXPTIME"),
        (MEGACAM | SWARP, None, "PHOT_C EXPTIME"),
        (ESO | {"FLUXCAL": "UNCALIBRATED"}, None, "PHOTZP FLUXCAL"),
        (VIS | {"BUNIT": "ADU", "MAGZEROP": 24.5}, None, "MAGZEROP exposure"),
    ],
)
def test_a_doubtful_zero_point_names_both_cards_until_it_is_settled(read, cards, zeropoint, named):
    tile = read(cards)
    assert tile.zeropoint == pytest.approx(zeropoint, abs=1e-3)
    assert all(word in tile.notes[0] for word in (*named.split(), "`zeropoint`"))
    settled = read(cards, zeropoint=27)
    assert (settled.zeropoint, settled.mag_system, settled.notes) == (27, "AB", ())


@pytest.mark.parametrize(
    "cards", [{"MAGZERO": 30.0}, PS1, MEGACAM, SWARP | {"MAGZERO": 30.0}, SDSS]
)
def test_a_sure_zero_point_has_no_note(read, cards):
    assert read(cards).notes == ()


@pytest.mark.parametrize(
    ("own", "solved", "zeropoint"),
    [
        ({}, "FLXSCALE= 0.1\nMAGZEROP= 27.5", 30),
        ({"MAGZERO": 29.0}, "FLXSCALE= 1E-12\nMAGZEROP= 0.0", 30),
        ({"MAGZEROP": 30.0}, "FLXSCALE= 0.9\nMAGZEROP= 0.0", 30),
        ({}, "FLXSCALE= 0.01\nMAGZEROP= 0.0", None),
        ({"MAGZEROP": 30.0}, "MAGZEROP= 25.0", 25),
    ],
)
def test_scamps_zero_point_goes_with_its_flux_scale(read, tmp_path, own, solved, zeropoint):
    (tmp_path / "a.head").write_text(f"{solved}\nEND\n")
    assert read(own).zeropoint == pytest.approx(zeropoint)


@pytest.mark.parametrize(
    ("cards", "name", "gain"),
    [
        (SWARP | {"BUNIT": "ADU/s", "GAIN": 900.0}, "a", 900),
        (SWARP | {"BUNIT": "nJy", "GAIN": 0.5}, "a", 0.5),
        (ESO | {"BUNIT": "ADU/s", "EXPTIME": 600.0, "GAIN": 900.0}, "a", 900),
        ({"TELESCOP": "TESS", "BUNIT": "electrons/s", "EXPOSURE": 0.0165}, "a", 1425.6),
        ({"BUNIT": "e-/s", "EXPTIME": (2.0, "[min] time on source")}, "a", 120),
        (BOK, "a", 100),
        (SDSS, "a", 920),
        (PS1 | {"CELL.GAIN": 1.05}, "a", 1.05),
        (IRAC, "a_cbcd", 370),
        (IRAC, "a_maic", None),
    ],
)
def test_the_gain_is_scaled_once_and_in_seconds(read, cards, name, gain):
    assert read(cards, name).gain == pytest.approx(gain)


def test_a_coadds_saturation_is_in_its_own_unit_and_a_detectors_is_not(read):
    assert read(SWARP | {"BUNIT": "ADU/s", "SATURATE": 90.0}).saturation == 90
    assert read(BOK | {"SATURATE": 52250.0}).saturation is None


@pytest.mark.parametrize(
    ("cards", "moment"),
    [
        ({"DATE-AVG": "2023-02-25T12:00:15", "EXPTIME": 30.0}, NOON),
        ({"INSTRUME": "HSC", "MJD-OBS": 51544.4993, "MJD": 60000.5}, NOON),
        ({"TELESCOP": "JWST", "MJD-OBS": 60000.0, "EXPSTART": 60000.5}, NOON),
        ({"TELESCOP": "WISE", "MJD_OBS": 60000.5, "EXPTIME": 8.0}, "2023-02-25T11:59:56"),
        ({"INSTRUME": "ULTRASPEC", "MJDUTC": 60000.5, "EXPTIME": 30.0}, "2023-02-25T11:59:45"),
        ({"ORIGIN": "2MASS", "UT_DATE": "990502", "UT": "09:23:07.9"}, "1999-05-02T09:23:07.9"),
        ({"ORIGIN": "2MASS", "UT_DATE": "000502", "UT": "09:23:07.9"}, "2000-05-02T09:23:07.9"),
        ({"ORIGIN": "SDSS", "TAI": 60000.5 * 86400}, NOON),
        ({"MJD_MIN": 60000.5, "MJD_MEAN": 60100.0}, NOON),
        ({"JD": (2460001.0, "Time at end of exposure"), "EXPTIME": 60}, "2023-02-25T11:59:00"),
    ],
)
def test_the_date_is_the_exposures_start(read, cards, moment):
    tile = read(cards)
    assert tile.mjd == pytest.approx(Time(moment).mjd, abs=1e-7) and not tile.notes


def test_dates_that_disagree_are_both_named(read):
    (note,) = read({"MJD-OBS": 59759.4, "MJD-BEG": 59894.1}).notes
    assert all(word in note for word in ("MJD-OBS", "MJD-BEG", "`mjd`"))


PLANES = {"MSKN0000": "BAD", "MSKM0000": 1, "MSKN0001": "SATURATED", "MSKM0001": 2}
PLANES |= {"MSKN0002": "DETECTED", "MSKM0002": 4, "MSKN0003": "NO_DATA", "MSKM0003": 8}


@pytest.mark.parametrize(
    ("cards", "usable", "bad", "saturated"),
    [
        (VIS, [64, 0x1040000], [1, 257], [9]),
        (NISP, [0x8800], [1, 129], [1025]),
        (NISP | {"MSK_FLAG_SATUR": 11, "MSK_FLAG_INVALID": 0}, [1024], [1], [2049]),
        (PLANES, [4], [1, 8], [2, 6]),
        ({"INSTRUME": "WFPC2"}, [256, 1024], [2, 512, 2048], [8]),
        ({"INSTRUME": "WFC3", "DETECTOR": "IR"}, [2048, 8192], [4, 32], [256]),
        ({"INSTRUME": "WFC3", "DETECTOR": "UVIS"}, [64], [4, 8192], [256, 2048]),
        ({"TELESCOP": "JWST"}, [2, 4], [1], [3]),
        ({"DES_EXT": "MASK"}, [32, 2048], [1, 16], [6, 64]),
        (PS1, [0x1000, 0x4000], [8, 0x2000], [0x20]),
        ({"INSTRUME": "ZTF/MOSAIC"}, [2, 2050, 4096], [1, 512], [258]),
        ({"L1ZP": 23.0}, [], [1, 4, 8], [2]),
        ({"TELESCOP": "WISE"}, [256], [1, 512, 2**28], [2**10, 2**18]),
    ],
)
def test_a_masks_bits_are_read_as_its_archive_means(tmp_path, cards, usable, bad, saturated):
    mask = np.resize([0, *usable, *bad, *saturated], SHAPE).astype("i4")
    path = write_extensions(
        tmp_path / "a.fits", hdu(name="SCI"), hdu(mask, name="MSK"), cards=cards
    )
    pixels = pixels_of(tile_of(path))
    assert np.unique(mask[np.isnan(pixels.data)]).tolist() == bad
    assert np.unique(mask[pixels.saturated]).tolist() == saturated


def test_no_number_in_a_mask_is_bad_only_where_any_value_is(tmp_path):
    planes = hdu(name="SCI"), hdu(np.where(SKY > 105, np.nan, 0), name="MASK")
    known = pixels_of(tile_of(write_extensions(tmp_path / "a.fits", *planes, cards=PS1)))
    assert np.isfinite(known.data).all() and not known.saturated.any()
    unknown = pixels_of(tile_of(write_extensions(tmp_path / "b.fits", *planes)))
    assert np.array_equal(np.isnan(unknown.data), SKY > 105)


def test_a_mask_from_elsewhere_is_not_silently_read_by_the_images_convention(read, tmp_path):
    own = write(tmp_path / "mine.fits", np.zeros(SHAPE, "u1"))
    assert "`mask_bits: all`" in read(PS1, mask=own).notes[0]
    assert read(PS1, mask=own, mask_bits="all").notes == ()


CELL = "rings.v3.skycell.1234.056.stk.g.unconv"


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("c4d_1_oki_z c4d_1_oow_z c4d_1_ood_z", "inverse_variance"),
        (f"{CELL} {CELL}.wt {CELL}.mask", "variance"),
        ("ztf_1_q3_sciimg ztf_1_q3_mskimg", None),
        ("u2ou0101t_c0m u2ou0101t_c1m", None),
        ("0100a-w1-int-1b 0100a-w1-unc-1b 0100a-w1-msk-1b", "rms"),
        ("unwise-1497p015-w1-img-m unwise-1497p015-w1-invvar-m", "inverse_variance"),
        ("I1_1_cbcd I1_1_cbunc I1_1_bimsk", "rms"),
        ("I1_1_maic I1_1_munc", "rms"),
        ("v1_st v1_st_conf", "weight"),
        ("a a.noise", "rms"),
    ],
)
def test_an_archives_files_find_each_other(tmp_path, names, kind):
    paths = [write(tmp_path / f"{name}.fits") for name in names.split()]
    tile = tile_of(tmp_path / "*")
    assert ([plane.path for plane in tile.planes], tile.weight_type) == (paths, kind)


def test_bands_in_one_file_take_their_own_noise_maps(tmp_path):
    names = "VIS_FLUX", "VIS_RMS", "NIR_Y_FLUX", "NIR_Y_RMS"
    path = write_extensions(tmp_path / "a.fits", *(hdu(name=name) for name in names))
    assert [tile.weight.hdu for tile in tiles_of(path)] == [2, 4]


def test_leftover_sip_is_ignored_though_only_the_primary_header_says_drizzled(tmp_path):
    sci = hdu(SKY, TAN | {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3}, name="SCI")
    tile = tile_of(write_extensions(tmp_path / "a.fits", sci, cards={"NDRIZIM": 4}))
    assert "A_ORDER" not in tile.wcs.cards
