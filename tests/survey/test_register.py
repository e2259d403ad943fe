"""A run folder's names and ids, as files come, go and move."""

import itertools
import shutil
from pathlib import Path

import pytest

from fits_samples import SKY, hdu, write, write_extensions
from skytree.config import load_config
from skytree.core.errors import SkytreeError
from skytree.io.discover import describe_tiles
from skytree.survey.folder import REGISTER
from skytree.survey.register import enrol


@pytest.fixture
def enrolled(tmp_path, monkeypatch):
    """Each tile's name and base of ids, in one folder. A file that is missing is made."""
    monkeypatch.chdir(tmp_path)
    levels = itertools.count()

    def enrolled(*tiles, **config):
        for tile in tiles:
            if isinstance(tile, str) and "$" not in tile and not Path(tile).exists():
                write(Path(tile), SKY + next(levels))
        named, records = enrol(tmp_path, describe_tiles(load_config({"tiles": tiles, **config})))
        bases = {name: record.id_base for name, record in records.items()}
        assert len(set(bases.values())) == len({name.lower() for name in bases}) == len(named)
        return [(tile.name, bases[tile.name]) for tile in named]

    return enrolled


def test_a_namesake_renames_no_tile_as_it_comes_or_goes(enrolled):
    (first,) = enrolled("n1/ccd.fits")
    second, again = enrolled("n2/ccd.fits", "n1/ccd.fits")
    assert again == first and (first[0], second[0]) == ("ccd", "n2_ccd")
    assert enrolled("n2/ccd.fits") == [second]


def test_names_that_ascii_lacks_stay_with_their_files(enrolled):
    (star,) = enrolled("星.fits")
    (moon,) = enrolled("月.fits")
    sun, *others = enrolled("日.fits", "月.fits", "星.fits")
    assert others == [moon, star] and [star[0], moon[0], sun[0]] == ["tile", "u6708", "u65e5"]


def test_numbered_namesakes_keep_their_numbers_in_any_order(enrolled):
    files = ["a b.fits", "a,b.fits", "a;b.fits"]
    first = enrolled(*files[1:])
    assert enrolled(*files)[1:] == first and enrolled(*files[:0:-1]) == first[::-1]


def test_another_file_may_take_a_free_name_but_never_its_ids(enrolled):
    ((name, first),) = enrolled("n1/ccd.fits")
    ((same, second),) = enrolled("n2/ccd.fits")
    assert name == same and first != second
    assert enrolled("n1/ccd.fits", "n2/ccd.fits") == [("n1_ccd", first), ("ccd", second)]


def test_a_file_keeps_its_ids_when_it_is_moved_rewritten_or_unreadable(enrolled):
    enrolled("old/n1/ccd.fits")
    before = enrolled("old/n1/ccd.fits", "old/n2/ccd.fits")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    assert enrolled("new/n1/ccd.fits", "new/n2/ccd.fits") == before
    write(Path("new/n1/ccd.fits"), SKY * 2)
    Path("new/n2/ccd.fits").write_bytes(b"")
    assert enrolled("new/n1/ccd.fits", "new/n2/ccd.fits") == before


def test_ccds_bands_and_the_configs_own_names_are_followed(enrolled):
    write_extensions(Path("mef.fits"), hdu(name="A"), hdu(name="B"))
    _, ccd = enrolled("mef.fits")
    assert enrolled({"image": "mef.fits", "hdu": "B"}) == [ccd]
    assert enrolled({"image": "mef.fits", "hdu": "B", "name": "mine"})[0][0] == "mine"
    write(Path("f-g.fits"), SKY + 1)
    write(Path("f-r.fits"), SKY + 2)
    assert enrolled("f-$band.fits", bands="g,r") == enrolled("f-$band.fits", bands="r,g")


def test_a_register_of_a_later_format_is_refused(enrolled):
    Path(REGISTER).write_text('{"format": 2}')
    with pytest.raises(SkytreeError, match="is in format 2"):
        enrolled("a.fits")
