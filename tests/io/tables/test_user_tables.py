import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from fits_samples import SKY, save, write
from skytree.core.errors import SkytreeError
from skytree.io.psf import read_psf
from skytree.io.tables.positions import read_positions


@pytest.mark.parametrize(
    "text",
    [
        "id,ra,dec\n007,150.5,-0.25\n",
        "\ufeffMy targets\r\n\r\nName;RA (deg);Dec (deg);\r\n007;150,5;−0,25;\r\n;;;\r\n",
        "# id  RAJ2000  DEJ2000\n007  10:02:00.0  -00:15:00\n",
        "ID\tra\tdec\tx\n007\t10h02m00s\t-0d15m00s\t3\n",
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
        ("ra (h),dec\n1,5\n", "must be in degrees"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, text, cause):
    with pytest.raises(SkytreeError, match=cause):
        read_positions(save(tmp_path / "p.csv", text.encode()))


@pytest.mark.parametrize(("side", "centre"), [(25, 12), (24, 12), (24, 11.5)])
def test_a_psf_is_centred_on_an_odd_grid_and_sums_to_one(tmp_path, side, centre):
    def gaussian(side, centre):
        profile = np.exp(-0.5 * ((np.arange(side) - centre) / 2) ** 2)
        return np.outer(profile, profile) / profile.sum() ** 2

    psf = read_psf(write(tmp_path / "psf.fits", 7 * gaussian(side, centre)))
    assert_allclose(psf, gaussian(25, 12), atol=2e-3 * psf.max())


@pytest.mark.parametrize(
    ("data", "cards", "cause"),
    [
        (-SKY, {}, "positive"),
        (SKY[:1], {}, "one image of 3"),
        (SKY, {"OVERSAMP": 4}, "oversampled"),
    ],
)
def test_an_unusable_psf_is_refused(tmp_path, data, cards, cause):
    with pytest.raises(SkytreeError, match=cause):
        read_psf(write(tmp_path / "psf.fits", data, cards))
