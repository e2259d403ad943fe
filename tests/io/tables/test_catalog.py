"""The writers, read back by astropy, Python's csv module and pyarrow."""

import csv
import io

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from skytree.catalog.columns import Column
from skytree.core.pixels import Window
from skytree.flags import Flag
from skytree.io.tables import catalog, csv_text
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.write.check_images import write_image

COLUMNS = [
    Column("id", "", "An id", "i8"),
    Column("name", "", "A name " + "that needs a long description " * 4, "str"),
    Column("flux", "nJy", "A flux, ± its error"),
    Column("size", "pix", "A size", "f4"),
    Column("good", "", "A truth value", "bool"),
]


def random_rows(count, seed=0):
    """Floats from random bits: every exponent, denormals and NaN."""
    rng = np.random.default_rng(seed)
    flux = rng.integers(0, 2**64, count, np.uint64).view("f8")
    size = rng.integers(0, 2**32, count, np.uint32).view("f4")
    return {
        "id": rng.integers(-(2**63), 2**63, count),
        "name": rng.choice(["a", "null", 'b,"c"', "],["], count),
        "flux": np.where(np.isnan(flux), np.nan, flux),
        "size": np.where(np.isnan(size), np.float32(np.nan), size),
        "good": rng.random(count) < 0.5,
    }


def parse(text):
    return list(csv.reader(io.StringIO(text.decode(), newline="")))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("ELECTRONS/S", "count/s"),
        ("e-/sec", "count/s"),
        ("DN", "adu"),
        ("JY/BEAM", "Jy/beam"),
        ("MJy/sr", "MJy/sr"),
        ("mJy", "mJy"),
        ("1e-17 erg/s/cm2", "1e-17 erg/(s cm2)"),
        ("nanomaggy", None),
        ("MJY/SR", None),
        ("Data Value (raw", None),
    ],
)
def test_astropy_reads_any_flux_unit_without_a_warning(tmp_path, written, read):
    columns, rows = [Column("flux", written, "A flux")], {"flux": np.ones(2)}
    catalog.write_fits(tmp_path / "c.fits", columns, [rows], {}, columns, rows)
    assert Table.read(tmp_path / "c.fits", hdu=1)["flux"].unit == read
    assert (written in fits.getval(tmp_path / "c.fits", "TCOMM1", 1)) == (read is None)


def test_a_table_read_back_describes_its_columns(tmp_path):
    rows = random_rows(3)
    catalog.write_fits(tmp_path / "c.fits", COLUMNS, [rows], {"name": 5}, COLUMNS, rows)
    table = catalog.read_table(tmp_path / "c.fits", "CATALOG")
    assert table["size"].description == "A size"
    assert table["name"].description == COLUMNS[1].meaning.strip()
    assert "TCOMM1" not in table.meta


def test_csv_reads_back_bit_for_bit():
    rows = random_rows(csv_text.ROWS_AT_A_TIME + 5)
    header, *cells = parse(csv_text.header_line(rows) + b"".join(csv_text.lines([*rows.values()])))
    got = dict(zip(header, zip(*cells, strict=True), strict=True))
    assert list(map(int, got["id"])) == rows["id"].tolist()
    assert list(got["name"]) == rows["name"].tolist()
    assert list(got["good"]) == list(map(str, rows["good"].tolist()))
    for name in ("flux", "size"):
        assert [cell == "" for cell in got[name]] == np.isnan(rows[name]).tolist()
        values = np.array([cell or "nan" for cell in got[name]], rows[name].dtype)
        np.testing.assert_array_equal(values, rows[name])


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@SUM(A1)", " =x", "\t=x", '=A1,"\n=B1'])
def test_text_never_becomes_a_formula(text):
    (line,) = csv_text.lines([np.array([text]), np.array([-1.5])])
    assert parse(line) == [["'" + text, "-1.5"]]


@pytest.mark.parametrize("counts", [(0,), (3, 0, catalog.ROWS_AT_A_TIME + 1)])
def test_fits_written_in_parts_is_one_valid_table(tmp_path, counts):
    parts = [random_rows(count, seed) for seed, count in enumerate(counts)]
    tiles = random_rows(2) | {"name": np.array(["é\n", ""])}
    catalog.write_fits(tmp_path / "c.fits", COLUMNS, parts, {"name": 5}, COLUMNS, tiles)
    with fits.open(tmp_path / "c.fits") as hdus:
        hdus.verify("exception")
        assert [hdu.name for hdu in hdus] == ["PRIMARY", "CATALOG", "TILES"]
        assert hdus[1].header["FLAG7"] == Flag(1 << 7).name
        assert hdus[1].header["TCOMM2"] == COLUMNS[1].meaning.strip()
        assert hdus[2].data["name"].tolist() == ["\\xe9\\n", ""]
        for name in parts[0]:
            expected = np.concatenate([part[name] for part in parts])
            assert np.array_equal(hdus[1].data[name], expected, equal_nan=name in ("flux", "size"))
    assert Table.read(tmp_path / "c.fits", hdu=1)["flux"].unit == "nJy"


def test_parquet_has_the_rows_with_nulls(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    parts = [random_rows(2000), random_rows(0)]
    catalog.write_parquet(tmp_path / "c.parquet", COLUMNS, parts)
    table = parquet.read_table(tmp_path / "c.parquet")
    assert table["size"].null_count == np.isnan(parts[0]["size"]).sum() > 0
    for name, values in parts[0].items():
        np.testing.assert_array_equal(table[name].to_numpy(), values)


@pytest.mark.parametrize("count", [0, 1, 13])
def test_stored_rows_come_back_as_they_were(tmp_path, count):
    rows = random_rows(count)
    write_rows(tmp_path / "rows", rows)
    for name, values in read_rows(tmp_path / "rows").items():
        np.testing.assert_array_equal(values, rows.pop(name), strict=True)
    assert not rows


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("piece", [(7, 5), (7, 99)])
def test_an_image_written_in_any_order_of_pieces_is_whole(tmp_path, dtype, piece):
    image = np.random.default_rng(0).uniform(0, 200, (20, 31)).astype(dtype)
    pieces = [(w, image[w.slices]) for w in Window.whole(image.shape).split(*piece)][::-1]
    wcs = WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CDELT1": 1e-4})
    write_image(tmp_path / "i.fits", image.shape, image.dtype, pieces, wcs.to_header(), {})
    with fits.open(tmp_path / "i.fits") as hdus:
        hdus.verify("exception")
        np.testing.assert_array_equal(hdus[0].data, image)
        assert hdus[0].header["CRVAL1"] == 10
