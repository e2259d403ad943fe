import re
from pathlib import Path

import pytest

from fits_samples import SKY, TAN, hdu, save, write, write_extensions
from skytree.config import Length, load_config
from skytree.core.errors import SkytreeError
from skytree.io.check import check
from skytree.io.discover import find_tiles
from skytree.io.init import init

REAL = Path(__file__).parents[3] / "shared/real"
DEFAULT_SEX = """# Default configuration file
CATALOG_TYPE     FITS_LDAC      # NONE,ASCII,ASCII_HEAD
DETECT_THRESH    1.5            # <sigmas>
DEBLEND_MINCONT  0.005
PHOT_APERTURES   5, 12
SATUR_LEVEL      50000.0
MAG_ZEROPOINT    26.2
GAIN             4.0
WEIGHT_TYPE      MAP_RMS
WEIGHT_IMAGE     noise.fits
CHECKIMAGE_TYPE  -OBJECTS,APERTURES
FILTER_THRESH
"""


def test_check_gives_each_value_with_its_origin(tmp_path):
    extensions = hdu(SKY, TAN, name="SCI"), hdu(name="ERR")
    path = write_extensions(tmp_path / "a.fits", *extensions, cards={"MAGZERO": 30.0})
    text, status = check(load_config(path, ["input.gain=2"]))
    assert status == 0
    for line in (
        r"weight .*a\.fits\[2\]  \(from the HDU named ERR\)",
        r"wcs +TAN, ICRS; 0\.4 arcsec",
        r"zeropoint +30\.0000  \(from MAGZERO\)",
        r"gain +2  \(from config\)",
        r"mjd +none  \(not in the header\)",
    ):
        assert re.search(line, text)


def test_checks_status_is_that_of_a_run(tmp_path):
    good, bad = write(tmp_path / "a.fits"), save(tmp_path / "b.fits", b"")
    assert [check(load_config(paths))[1] for paths in ([good], [good, bad], [bad])] == [0, 1, 2]
    assert "no WCS" in check(load_config(good, ["photometry.apertures=1 arcsec"]))[0]
    assert check(load_config(good, ["psf.fwhm=0.2"]))[1] == 2


@pytest.mark.parametrize("name", ["a.fits", "#1: it's [é], no.fits"])
def test_init_gives_the_config_of_the_bare_images_even_with_every_key_uncommented(tmp_path, name):
    image = write(tmp_path / name, SKY, {"BUNIT": "x: [y"})
    text = init([str(image)])
    assert load_config(save(tmp_path / "s.yaml", text.encode())) == load_config(image)
    uncommented = re.sub(r"(?m)^( *)# (?!directory)(\w+:)", r"\1\2", text)
    assert uncommented.count("\n  workers:") == 1
    assert load_config(save(tmp_path / "s.yaml", uncommented.encode())) == load_config(image)


def test_init_refuses_a_missing_image(tmp_path):
    with pytest.raises(SkytreeError, match="no such file"):
        init([str(tmp_path / "a.fits")])


@pytest.mark.parametrize("between", [" ", " = ", "=", "\t= "])
def test_a_sextractor_config_is_carried_over_and_the_rest_accounted_for(tmp_path, between):
    settings = re.sub(r"(?m)^(\w+) +", rf"\1{between}", DEFAULT_SEX)
    text = init([], save(tmp_path / "default.sex", settings.encode()))
    config = load_config(save(tmp_path / "s.yaml", text.encode()))
    ((tile,),) = config.tiles
    assert (tile.zeropoint, tile.gain, tile.saturation) == (26.2, 4, None)
    assert (tile.weight, tile.weight_type) == (tmp_path / "noise.fits", "rms")
    assert config.photometry.apertures == (Length(2.5), Length(6))
    assert config.output.ldac and config.output.check_images == ("residual",)
    left = text.partition("no longer matter")[2]
    assert "DETECT_THRESH" in left and "DEBLEND_MINCONT" in left and "PHOT_APERTURES" not in left
    assert "without APERTURES" in text


def test_a_headers_gain_outranks_sextractors_as_it_did(tmp_path):
    image = write(tmp_path / "a.fits", SKY, {"GAIN": 2.0})
    text = init([str(image)], save(tmp_path / "default.sex", DEFAULT_SEX.encode()))
    assert load_config(save(tmp_path / "s.yaml", text.encode())).tiles[0][0].gain is None


def test_the_cards_that_sextractor_was_told_to_read_are_read(tmp_path):
    images = [
        str(write(tmp_path / "a.fits", SKY, {"GAIN": 2.0, "EFFGAIN": 90.0, "FULLWELL": 7e3})),
        str(write(tmp_path / "b.fits", SKY, {"GAIN": 2.0, "SATURATE": 6e4})),
    ]
    settings = "GAIN 4\nGAIN_KEY = EFFGAIN\nSATUR_KEY FULLWELL\nHEADER_SUFFIX .ahead"
    for given in (images, []):
        text = init(given, save(tmp_path / "default.sex", settings.encode()))
        a, b = find_tiles(load_config(save(tmp_path / "s.yaml", text.encode()), {"tiles": images}))
        assert (a.gain, a.saturation, b.gain, b.saturation) == (90, 7e3, 4, 6e4)
        assert not a.notes and "no positive FULLWELL" in b.notes[0]
        assert "HEADER_SUFFIX: only .head" in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tiles: a.fits", "not a SExtractor"),
        ("GAIN high", "line 1: GAIN"),
        ("GAIN -1", "gain"),
        ("MAG_ZEROPOINT 26,2", "line 1: MAG_ZEROPOINT must be one number"),
    ],
)
def test_a_bad_sextractor_config_is_named(tmp_path, text, cause):
    with pytest.raises(SkytreeError, match=rf"default\.sex.*{cause}"):
        init([], save(tmp_path / "default.sex", text.encode()))


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real images of ../shared")
@pytest.mark.parametrize(
    ("folder", "facts"),
    [
        ("decam_ccd", ["_oow_", "inverse_variance", "_ood_", "TPV", "29.9150"]),
        ("hst_47tuc", ["named ERR", "Hubble's DQ", "PHOTFLAM", "1.125", "Hubble: rules from"]),
        ("jwst_uds/uds-test-f444w_sci.fits", ["28.9000  (from BUNIT)", "ZP = 26.5"]),
        ("vista_repeat/image_1.fits", ["30.0000  (from MAGZPT)", "EXPTIME = 10"]),
        ("twomass_m17", ["archive      2MASS", "mag_system   Vega", "51300.391064"]),
        ("hst_xdf", ["f105w_rms", "f160w_rms", "2 of 2"]),
        ("irac_galactic", ["Galactic", "BUNIT and the pixel's area"]),
    ],
)
def test_check_understands_real_archive_files(folder, facts):
    text, status = check(load_config(REAL / folder))
    assert status == 0 and [fact for fact in facts if fact not in text] == []
