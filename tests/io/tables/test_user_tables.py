import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import votable
from astropy.table import Table
from numpy.testing import assert_allclose

from fits_samples import save
from skytree.core.errors import SkytreeError
from skytree.io.tables.positions import read_positions

DESCRIBED = ["ascii.ecsv", "ascii.ipac", "fits", "votable"]


@pytest.mark.parametrize(
    "text",
    [
        "id,ra,dec\n007,150.5,-0.25\n",
        "\ufeffMy targets\r\n\r\nName;RA (deg);Dec (deg);\r\n007;150,5;−0,25;\r\n;;;\r\n",
        "# id  RAJ2000  DEJ2000\n007  10:02:00.0  -00:15:00\n",
        "ID\tra\tdec\tx\n007\t10h02m00s\t-0d15m00s\t3\n",
        "id,ra,dec\n007,150d30m00s,-0°15′00″\n",
        "id,ra,dec,x (arcsec),y (arcsec)\n007,150.5,-0.25,,\n",
        "id,RA (J2016.0),Dec (J2016.0)\n007,150.5,-0.25\n",
        "#VizieR\nID\tRAJ2000\tDEJ2000\n\tdeg\tdeg\n---\t---\t---\n007\t150.5\t-0.25\n",
    ],
)
def test_positions_are_read_as_people_write_them(tmp_path, text):
    positions = read_positions(save(tmp_path / "p.csv", text.encode()))
    assert (positions.ids.tolist(), *positions.ra, *positions.dec) == (["007"], 150.5, -0.25)


def test_a_fits_table_keeps_its_units_and_long_ids(tmp_path):
    columns = {"RA": np.radians([150.1]), "DEC": [42.2], "source_id": [2**60 + 1]}
    Table(columns, units={"RA": "rad"}).write(tmp_path / "p.fits")
    positions = read_positions(tmp_path / "p.fits")
    assert positions.ids.tolist() == [str(2**60 + 1)]
    assert_allclose([positions.ra, positions.dec], [[150.1], [42.2]])


@pytest.mark.parametrize("form", DESCRIBED)
@pytest.mark.parametrize(("ra_unit", "dec_unit"), [("rad", "rad"), ("hourangle", "arcsec")])
def test_a_tables_own_units_and_ids_are_kept(tmp_path, form, ra_unit, dec_unit):
    ra, dec = ([150.5, 3] * u.deg).to(ra_unit), ([-0.25, 4] * u.deg).to(dec_unit)
    table = Table({"id": ["#1", "007"], "ra": ra, "dec": dec})
    if ra_unit == "hourangle" and form in ("fits", "votable"):  # whose standards lack it
        table["ra"].unit = "h"
    table.write(tmp_path / "p", format=form)
    positions = read_positions(tmp_path / "p")
    assert positions.ids.tolist() == ["#1", "007"]
    assert_allclose([positions.ra, positions.dec], [[150.5, 3], [-0.25, 4]])


@pytest.mark.parametrize(
    "text",
    [
        "ra (h),dec (deg)\n12,-45\n",
        "RA [rad],Dec [radians]\n3.14159265359,-0.785398163397\n",
        "ra,dec\nhours,deg\n12,-45\n",
        "#   1 NUMBER  Id\n#   2 ALPHA_J2000  RA [deg]\n#   3 DELTA_J2000  Dec [deg]\n1 180 -45",
    ],
)
def test_units_in_headings_are_applied(tmp_path, text):
    positions = read_positions(save(tmp_path / "p.csv", text.encode()))
    assert_allclose([*positions.ra, *positions.dec], [180, -45])


def assert_is_3c273(path):
    positions = read_positions(path)
    assert_allclose([*positions.ra, *positions.dec], [187.277915, 2.052388], atol=1 / 3600, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        "RA (B1950),Dec (B1950)\n12:26:33.246,+02:19:43.29\n",
        "RA1950,DE1950\n186.638525,2.328692\n",
        "ra,dec,equinox\n186.638525,2.328692,1950.0\n",
        "RA (FK5 J1975),Dec\n186.95845,2.19054\n",
        "RA (J2000),Dec (J2000),equinox\n187.277915,2.052388,1950\n",
    ],
)
def test_the_frame_that_a_heading_names_becomes_icrs(tmp_path, text):
    assert_is_3c273(save(tmp_path / "p.csv", text.encode()))


def test_the_frame_in_a_tables_metadata_becomes_icrs(tmp_path):
    b1950 = {"ra": [186.638525], "dec": [2.328692]}
    Table(b1950, meta={"EQUINOX": 1950.0}).write(tmp_path / "card.fits")
    Table(b1950, descriptions={"ra": "Right ascension, B1950"}).write(tmp_path / "words.ecsv")
    Table({"place": SkyCoord(**b1950, unit="deg", frame="fk4")}).write(tmp_path / "object.ecsv")
    document = votable.from_table(Table(b1950))
    system = votable.tree.CooSys(ID="old", system="eq_FK4", equinox="B1950")
    document.resources[0].coordinate_systems.append(system)
    document.to_xml(str(tmp_path / "coosys.vot"))
    for path in tmp_path.iterdir():
        assert_is_3c273(path)


def test_an_id_may_begin_with_a_hash_and_a_comment_is_still_skipped(tmp_path):
    text = 'id,ra,dec\n#1,1,2\n# 2,3,4\n#seen, "badly\n#id,ra,dec\n"#3",5,6\n#b,7,8\n'
    assert read_positions(save(tmp_path / "p", text.encode())).ids.tolist() == ["#1", "#3", "#b"]
    assert read_positions(save(tmp_path / "p", b"ra,dec\n#1,2\n3,4\n")).ra.tolist() == [3]


@pytest.mark.parametrize("form", DESCRIBED)
def test_a_null_position_is_refused(tmp_path, form):
    Table({"x": np.ma.array([1, 2], mask=[0, 1]), "y": [3, 4]}).write(tmp_path / "p", format=form)
    with pytest.raises(SkytreeError, match="row 2: `x`"):
        read_positions(tmp_path / "p")


def test_sextractors_pixels_count_from_one(tmp_path):
    positions = read_positions(save(tmp_path / "p.txt", b"X_IMAGE Y_IMAGE\n1 11.5\n"))
    assert (*positions.x, *positions.y) == (0, 10.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "no columns headed"),
        ("ra,dec\n", "no rows"),
        ("ra,dec\n1,2\n3,95\n", "line 3: `dec` must be degrees"),
        ("ra,dec\n1,\n", "line 2: `dec`"),
        ("ra,dec\n1,5,2,5\n", "line 2: 4 values under 2 headings"),
        ("ra (h),dec\n25,5\n", "line 2: `ra` must be within ±360 degrees, in the unit"),
        ("x (deg),y (deg)\n1,5\n", "must be in pixels"),
        ("RA (J1975),Dec (J1975)\n1,5\n", "leaves the frame in doubt"),
        ("RA (of date),Dec\n1,5\n", "leaves the frame in doubt"),
        ("RA (B1950),Dec (J2000)\n1,5\n", "differ in frame"),
        ("ra,dec,equinox\n1,5,1950\n1,5,2000\n", "differ in `equinox`"),
        ('ra,dec,note\n1,5,"wide\n2,6,\n', "line 2: a double quote is never closed"),
        ("# %ECSV 1.0\nra dec\n1 5\n", "cannot be read"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, text, cause):
    with pytest.raises(SkytreeError, match=cause):
        read_positions(save(tmp_path / "p.csv", text.encode()))
