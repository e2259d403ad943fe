import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, StdDevUncertainty, VarianceUncertainty
from numpy.testing import assert_array_equal

from fits_samples import (
    SHAPE,
    SKY,
    TAN,
    cause_of,
    hdu,
    packed,
    pixels_of,
    save,
    tile_of,
    tiles_of,
    with_card,
    write,
    write_extensions,
)
from skytree.io.fits import structure
from skytree.io.tile import FailedTile

PLAIN = packed(data=SKY, cards=TAN | {"BSCALE": 1.5})
RUBIN = {"MP_BAD": 0, "MP_SAT": 1, "MP_CR": 3, "MP_DETECTED": 5, "MP_NO_DATA": 8}
DECAM = {"INSTRUME": "DECam", "PROCTYPE": "InstCal"}


def layout(tiles):
    return [(t.name, t.image.hdu, t.weight_type, *(p.hdu for p in t.planes[1:])) for t in tiles]


def named(*names):
    parts = (name.partition(",") for name in names)
    return [hdu(name=name, ver=int(version or 1)) for name, _, version in parts]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["SCI,1", "ERR,1", "DQ,1", "SCI,2", "ERR,2", "DQ,2", "D2IMARR", "WCSDVARR"],
            [("a_SCI1", 1, "rms", 2, 3), ("a_SCI2", 4, "rms", 5, 6)],
        ),
        (["SCI", "WHT", "CTX"], [("a", 1, "weight", 2)]),
        (["SCI", "VAR_POISSON", "ERR", "CON", "WHT", "VAR_FLAT"], [("a", 1, "rms", 3)]),
        (["IMAGE", "MASK", "VARIANCE"], [("a", 1, "variance", 3, 2)]),
        (["SCI", "MSK", "WGT_ME", "WGT"], [("a", 1, "inverse_variance", 4, 2)]),
        (["N1", "S7"], [("a_N1", 1, None), ("a_S7", 2, None)]),
        (["", ""], [("a_hdu1", 1, None), ("a_hdu2", 2, None)]),
        (["SCI", "ERR", "SCI", "ERR"], [("a_hdu1", 1, "rms", 2), ("a_hdu3", 3, "rms", 4)]),
        (
            ["DET1.SCI", "DET2.SCI", "DET2.RMS", "DET1.RMS"],
            [("a_DET1.SCI", 1, "rms", 4), ("a_DET2.SCI", 2, "rms", 3)],
        ),
    ],
)
def test_hdus_are_paired_by_the_observatories_names(tmp_path, names, expected):
    assert layout(tiles_of(write_extensions(tmp_path / "a.fits", *named(*names)))) == expected


@pytest.mark.parametrize(
    ("uncertainty", "kind"),
    [
        (StdDevUncertainty, "rms"),
        (VarianceUncertainty, "variance"),
        (InverseVariance, "inverse_variance"),
    ],
)
def test_astropys_ccddata_says_what_its_uncertainty_is(tmp_path, uncertainty, kind):
    CCDData(SKY, unit="adu", uncertainty=uncertainty(SKY), mask=SKY > 110).write(
        tmp_path / "a.fits"
    )
    tile = tile_of(tmp_path / "a.fits")
    assert tile.weight_type == kind
    assert_array_equal(np.isnan(pixels_of(tile).data), SKY > 110)


@pytest.mark.parametrize(
    ("image", "weight", "kind", "mask"),
    [
        ("c4d_1_ooi_z.fits.fz", "c4d_1_oow_z.fits.fz", "inverse_variance", "c4d_1_ood_z.fits.fz"),
        ("ls-1p2-image-g.fits", "ls-1p2-invvar-g.fits", "inverse_variance", "ls-1p2-maskbits.fits"),
        ("deep_sci.fits", "deep_rms.fits", "rms", "deep_dq.fits"),
        ("coadd.fits", "coadd.weight.fits", "weight", "coadd.flag.fits"),
    ],
)
def test_files_beside_an_image_are_its_planes_and_no_tiles(tmp_path, image, weight, kind, mask):
    for name in (image, weight, mask):
        write(tmp_path / name)
    tile = tile_of(tmp_path / "*")
    assert ([plane.path.name for plane in tile.planes], tile.weight_type) == (
        [image, weight, mask],
        kind,
    )
    assert len(tile_of(tmp_path / image, weight="none", mask="none").planes) == 1


def test_a_file_called_mask_is_pointed_out_but_not_used(tmp_path):
    write(tmp_path / "a_mask.fits")
    tile = tile_of(write(tmp_path / "a.fits"))
    assert tile.mask is None and "a_mask.fits is not used" in tile.notes[0]


def test_each_ccd_takes_its_namesake_from_a_weight_file(tmp_path):
    image = write_extensions(tmp_path / "a.fits", *named("N1", "N2"))
    weight = write_extensions(tmp_path / "w.fits", *named("S1", "N2", "N1"))
    assert [tile.weight.hdu for tile in tiles_of(image, weight=weight)] == [3, 2]
    unnamed = write_extensions(tmp_path / "u.fits", hdu(), hdu(), hdu())
    assert "set `weight_hdu`" in cause_of(image, hdu=1, weight=unnamed)
    assert tile_of(image, hdu=1, weight=unnamed, weight_hdu=3).weight.hdu == 3


@pytest.mark.parametrize(("selector", "index"), [(3, 3), ("sci,2", 3), (["SCI", 1], 1), ("ERR", 2)])
def test_an_hdu_is_chosen_by_number_or_name(tmp_path, selector, index):
    path = write_extensions(tmp_path / "a.fits", *named("SCI,1", "ERR,1", "SCI,2"))
    assert tile_of(path, hdu=selector).image.hdu == index
    assert tile_of(f"{path}[SCI,2]").image.hdu == 3


@pytest.mark.parametrize(
    ("cards", "settings", "values", "bad", "saturated"),
    [
        ({"TELESCOP": "HST"}, {}, [4, 64, 256, 260, 4096], [4, 4096], [256, 260]),
        ({"TELESCOP": "JWST"}, {}, [1, 2, 4, 2**31, 2**31 + 1], [1, 2**31 + 1], []),
        (RUBIN, {}, [1, 2, 8, 32, 256], [1, 256], [2]),
        (RUBIN, {"mask_bits": "cr, SAT"}, [1, 2, 8, 32], [2, 8], []),
        (DECAM | {"PLVER": "V4.8"}, {}, [1, 2, 3, 4, 5, 99], [1, 2, 5, 99], [3, 4]),
        (DECAM | {"PLVER": "V4.8"}, {"mask_bits": [1, 7]}, [1, 3, 5, 7], [1, 7], [3]),
        (DECAM | {"PLVER": "V3.1.2"}, {}, [1, 2, 4, 64], [1, 4], [2, 64]),
        ({"MBIT_0": "NPRIMARY", "FILTER": "r"}, {}, [1, 2, 4, 8, 32, 64], [64], [8]),
        ({}, {}, [1, 2**31], [1, 2**31], []),
        ({}, {"mask_bits": "0x80000004"}, [1, 4, 2**31], [4, 2**31], []),
        ({}, {"mask_bits": []}, [1, 4], [], []),
    ],
)
@pytest.mark.parametrize("dtype", ["u4", "i4", "f8"])
def test_mask_bits_follow_the_config_or_the_observatory(
    tmp_path, cards, settings, values, bad, saturated, dtype
):
    mask = np.resize([0, *values], SHAPE)
    extensions = hdu(name="SCI"), hdu(mask.astype(dtype), name="DQ")
    pixels = pixels_of(
        tile_of(write_extensions(tmp_path / "a.fits", *extensions, cards=cards), **settings)
    )
    assert np.unique(mask[np.isnan(pixels.data)]).tolist() == bad
    marked = [] if pixels.saturated is None else np.unique(mask[pixels.saturated]).tolist()
    assert marked == saturated


def test_sloppy_cards_that_are_not_needed_cost_nothing(tmp_path):
    cards = ["OBJECT  = NGC 3079", "FILTER  = 'R", "gain = 2.5", "SEEING  = NaN", "T= 5 / °C\0"]
    content = packed(data=SKY, cards={f"SLOT{n}": 0 for n in range(len(cards))})
    for number, card in enumerate(cards):
        content = with_card(content, f"SLOT{number}", card)
    tile = tile_of(save(tmp_path / "a.fits", content[: 2880 + SKY.nbytes]))
    assert tile.gain == 2.5
    assert_array_equal(pixels_of(tile).data, SKY)


def resized(content, width, height):
    content = with_card(content, "NAXIS1", f"NAXIS1  = {width}")
    return with_card(content, "NAXIS2", f"NAXIS2  = {height}")


REFUSALS = {
    "empty": (b"", "is empty"),
    "text": (b"Your link has expired.\n" * 200, "not a FITS file"),
    "picture": (b"\x89PNG" + bytes(3000), "a PNG picture"),
    "cut in the data": (PLAIN[:5000], "truncated"),
    "cut in a later header": (packed(hdu(), hdu())[: 2880 * 6 + 200], "truncated"),
    "cut gzip": (gzip.compress(PLAIN)[:3000], "truncated"),
    "cut and then packed": (gzip.compress(PLAIN[:5000]), "truncated"),
    "table": (packed(fits.BinTableHDU(np.zeros(3, [("x", "f4")]))), "no 2-D image, only tables"),
    "spectrum": (packed(data=SKY[0]), "a 1-D array"),
    "colour": (packed(data=np.ones((3, 4, 5), "u1")), r"colour cube.*input\.plane.*`cube: true`"),
    "scale": (with_card(PLAIN, "BSCALE", "BSCALE  = 1,5"), "BSCALE is '1,5'.*`header`"),
    "bitpix": (with_card(PLAIN, "BITPIX", "BITPIX  = 12"), "BITPIX is 12"),
    "negative axis": (resized(PLAIN, -5, 4), "impossible length"),
    "bomb": (gzip.compress(resized(PLAIN, 10**6, 10**6)), "too large"),
    "long": (resized(PLAIN, 300_000, 1) + bytes(1_200_000), "too large"),
    "weights": (packed(hdu(name="SCI"), hdu(SKY[1:], name="WHT")), "56 x 39.*`weight: none`"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=rf"a\.fits.*{cause}"):
        raise ValueError(cause_of(save(tmp_path / "a.fits", content)))


def test_a_header_file_settles_an_unreadable_scale(tmp_path):
    path = save(tmp_path / "a.fits", REFUSALS["scale"][0])
    tile = tile_of(path, header=save(tmp_path / "fix.txt", b"BSCALE = 2\r\n"))
    assert_array_equal(pixels_of(tile).data, 2 * SKY)


def test_too_many_hdus_or_cards_are_refused(tmp_path):
    extension = fits.ImageHDU().header.tostring().encode()
    many = save(tmp_path / "a.fits", PLAIN + extension * structure.MAX_HDUS)
    assert "limit of 2,000 HDUs" in cause_of(many)
    endless = gzip.compress(PLAIN[:80] + b" " * 80 * (structure.MAX_CARDS + 100), 1)
    assert "no END within the limit" in cause_of(save(tmp_path / "b.fits", endless))


def test_one_bad_ccd_leaves_the_others(tmp_path):
    path = write_extensions(tmp_path / "a.fits", hdu(), hdu(np.ones((2, 4, 4), "f4")), hdu())
    assert [isinstance(tile, FailedTile) for tile in tiles_of(path)] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "gain"),
    [
        ("MAGZERO = 25".ljust(80) + "GAIN    = 3".ljust(80) + "END".ljust(2720), 3),
        ("  MAGZERO = 25\n  GAIN = 3\n  END\t\n", 3),
        ("GAIN 3\n", None),
    ],
    ids=["no line ends", "indented", "no cards"],
)
def test_a_header_file_is_read_in_any_layout_or_said_to_be_unused(tmp_path, text, gain):
    (tmp_path / "a.head").write_text(text)
    tile = tile_of(write(tmp_path / "a.fits"))
    assert tile.gain == gain and ("is not used" in tile.notes[0]) == (gain is None)
