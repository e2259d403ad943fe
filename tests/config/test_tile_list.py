import pytest

from skytree.config import load_config
from skytree.core.errors import SkytreeError


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "tiles.csv").write_bytes(text.encode(encoding))
        return [entry[0] for entry in load_config(tmp_path / "tiles.csv").tiles]

    return load


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,image,zeropoint,exptime\n0010,é a.fits,25.5,30\nNA,b.fits,,30\n", "utf-8"),
        ('"Tile";"File";"ZP (mag)";\r\n0010;é a.fits;25,5;\r\n;;;\r\nNA;b.fits;N/A;\r\n', "cp1252"),
        ("My image list\n\nName\tImage\tZero point\n0010\té a.fits\t25.5\nNA\tb.fits\n", "utf-16"),
        ('# name image zeropoint\n0010  "é a.fits"  2.55e1\n# skipped\nNA b.fits -', "utf-8-sig"),
        (
            'sep=,\n,name, image ,zeropoint,notes\n0,0010,é a.fits,25.5,"a\nb"\n1,NA,b.fits,,',
            "utf-8",
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(load, tmp_path, text, encoding):
    rows = [(tile.name, tile.image, tile.zeropoint) for tile in load(text, encoding)]
    assert rows == [("0010", tmp_path / "é a.fits", 25.5), ("NA", tmp_path / "b.fits", None)]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("#1,a.fits\n#old,b.fits\n#3,c.fits", ["#1", "#3"]),
        ("1,a.fits\n#2,b.fits\n3,c.fits", ["1", "3"]),
        ('1,a.fits\n"#2",b.fits\n"# bad, so left out",', ["1", "#2"]),
        ('# cloudy, "see the log\n1,a.fits\n2,b.fits', ["1", "2"]),
    ],
)
def test_a_name_that_begins_with_a_hash_is_told_from_a_comment(load, rows, names):
    assert [tile.name for tile in load(f"name,image\n{rows}")] == names


def test_a_plain_list_has_one_image_a_line(load):
    tiles = load('# the image list\r\nimage 1, b.fits  # good\r\n\r\n"c#2.fits"\r\n')
    assert [tile.image.name for tile in tiles] == ["image 1, b.fits", "c#2.fits"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,wieght\na,b\n", "unknown column 'wieght'; did you mean `weight`"),
        ("image,wht\na.fits,w.fits\n", "unknown column 'wht'"),
        ("image,gain\na,1\nb,x\n", "line 3: `gain` must be"),
        ("image,gain\na,1,5\n", "line 2: 3 values under 2 headings"),
        ("image;saturation\na;45,000\n", "line 2: `saturation` must be"),
        ("image,file\na,b\n", "two columns give `image`"),
        ("image,gain\n,2\n", "line 2: this tile has no `image`"),
        ("a.fits,w.fits\n", "line 1: .*needs a first line of headings"),
        ('image,notes\na,"thin cloud\nb,\n', "line 2: a double quote is never closed"),
        ("image\n", "the list is empty"),
    ],
)
def test_a_bad_list_names_the_place_and_the_cause(load, text, message):
    with pytest.raises(SkytreeError, match=rf"tiles\.csv.*{message}"):
        load(text)
