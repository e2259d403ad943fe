import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from astropy.time import Time

from skytree import SkytreeError
from skytree.io.tables.reference import read_reference


@pytest.fixture
def read(tmp_path):
    def read(text, bands=()):
        (tmp_path / "stars.csv").write_text(text)
        return read_reference(tmp_path / "stars.csv", bands)

    return read


@pytest.mark.parametrize(("suffix", "form"), [("fits", None), ("vot", "votable"), ("ecsv", None)])
@pytest.mark.filterwarnings("ignore:.*distance overridden")
def test_stars_move_as_astropy_moves_them_even_by_the_pole(tmp_path, suffix, form):
    table = Table(
        {"ra": [10, 359.99999, 200.0], "dec": [-30, 60, 89.9999], "ref_epoch": [2016.0] * 3}
    )
    table["pmra"] = MaskedColumn([0.5, 3.0, -2.0], mask=[True, False, False], unit="arcsec/yr")
    table["pmdec"] = MaskedColumn([700.0, -900, 800], mask=[True, False, False], unit="mas/yr")
    table.write(path := tmp_path / f"gaia.{suffix}", format=form)
    when = Time(2001.5, format="jyear")
    moved = read_reference(path, ()).within(np.array([0, 0, 1.0]), 2, when.mjd)
    motions = {"pm_ra_cosdec": table["pmra"].filled(0), "pm_dec": table["pmdec"].filled(0)}
    start = SkyCoord(table["ra"] * units.deg, table["dec"] * units.deg, **motions, obstime="J2016")
    found = SkyCoord(moved["ra"], moved["dec"], unit="deg")
    assert found.separation(start.apply_space_motion(when)).mas.max() < 1
    assert found.separation(start).arcsec[1:].min() > 10


def test_only_the_stars_of_a_cap_are_taken_across_ra_zero(read):
    stars = read("ra,dec,mag\n359.99,0,11\n0.01,0.01,12\n0.2,0,13\n0,0.2,14\n180,0,15\n")
    assert sorted(stars.within(np.array([1.0, 0, 0]), 0.001, None)["mag_"]) == [11, 12]


def test_each_band_takes_its_own_column_and_never_gaias(read):
    stars = read("RA_ICRS,DE_ICRS,Gmag,rmag,mag_i,mag\n1,2,10,11,12,13\n", ("g", "r", "i"))
    mags = {name: values[0] for name, values in stars.columns.items() if "mag" in name}
    assert mags == {"mag_gaia": 10, "mag_r": 11, "mag_i": 12}
    assert "`mag_g`" in stars.notes[0]


def test_blanks_and_placeholders_are_no_magnitudes(read):
    stars = read("ra;dec;mag\n1;1;12,5\n1;2;\n1;3;99\n1;4;null\n1;5;-999\n")
    np.testing.assert_array_equal(stars.columns["mag_"], [12.5, *[np.nan] * 4])


def test_motions_without_an_epoch_are_taken_for_gaias_with_a_note(read):
    stars = read("ra,dec,pmra,pmdec\n1,2,3,4\n")
    assert stars.columns["epoch"] == 2016 and "2016" in stars.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "needs columns headed `ra` and `dec`"),
        ("ra,dec,mag\n1,2,3\n1,2,bright\n", "line 3: `mag` must be a number"),
        ("ra,dec,pmra,pmdec,epoch\n1,2,3,4,57388\n", "`epoch` must be a year"),
        ("ra,dec,pmra (km/s),pmdec\n1,2,3,4\n", "`pmra` must be in a unit such as mas/yr"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(read, text, message):
    with pytest.raises(SkytreeError, match=f"stars.csv.*{message}"):
        read(text)
