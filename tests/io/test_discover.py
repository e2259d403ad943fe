import os
import re

import pytest

from fits_samples import SKY, TAN, cause_of, hdu, tile_of, tiles_of, write, write_extensions
from skytree.config import Length, load_config
from skytree.core.errors import SkytreeError
from skytree.io.discover import find_tiles
from skytree.io.tile import FailedTile, Tile


@pytest.fixture
def names_for(tmp_path, monkeypatch):
    """Write these files, and give the names of a config's tiles."""
    monkeypatch.chdir(tmp_path)

    def names(files, **config):
        for file in files:
            write(tmp_path / file)
        return [tile.name for tile in find_tiles(load_config(config))]

    return names


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("run [2]/*.fits", ["a1", "a2", "b_1"]),
        ("run [2]/b[1].fits", ["b_1"]),
        ("run [2]/b[1]*", ["b_1"]),
        ("run [2]/a[!1].fits", ["a2"]),
        ("run [2]/a?.fits", ["a1", "a2"]),
        ("run [2]", ["a1", "a2", "b_1", "ete"]),
        ("**/c.fits", ["c"]),
        ("run [2]/a$tile.fits", ["1", "2"]),
    ],
)
def test_globs_and_literal_brackets_both_work(names_for, pattern, expected):
    files = ["a1.fits", "a2.fits", "b[1].fits", "été.FIT", "deep/er/c.fits", ".hidden.fits"]
    assert names_for([f"run [2]/{file}" for file in files], tiles=pattern) == expected


def test_a_glob_that_matches_nothing_stops_the_run_but_a_missing_file_fails_its_tile(tmp_path):
    good = write(tmp_path / "a.fits")
    with pytest.raises(SkytreeError, match=r"b\*\.fits: this pattern matches no file"):
        find_tiles(load_config([good, tmp_path / "b*.fits"]))
    missing, found = find_tiles(load_config([tmp_path / "b.fits", good]))
    assert isinstance(found, Tile) and isinstance(missing, FailedTile)
    assert "b.fits: no such file" in missing.cause


def test_namesakes_stay_apart_whatever_their_order(names_for):
    files = ["n1/x/a.fits", "n2/x/a.fits", "n2/y/A.fits", "b.fits"]
    names = names_for(files, tiles=files)
    assert names == ["n1_x_a", "n2_x_a", "y_A", "b"]
    assert names_for([], tiles=files[::-1]) == names[::-1]
    assert names_for(["b.fit", "b-2.fits"], tiles=["b.fits", "b.fit", "b-2.fits"]) == [
        "b",
        "b-3",
        "b-2",
    ]


def test_a_glob_leaves_out_what_an_earlier_run_wrote(names_for):
    assert names_for(["a.fits", "results/tiles/a.fits"], tiles="**/*.fits") == ["a"]
    assert names_for(["catalog.fits"], tiles="*.fits", output={"directory": "."}) == ["a"]


def test_a_file_named_twice_is_one_tile(names_for):
    assert names_for(["d/a.fits", "d/b.fits"], tiles=["d/*.fits", "d/../d/a.fits"]) == ["a", "b"]


@pytest.mark.parametrize(
    "name", ["../../up", "/abs", "=SUM(A1)", "-rf", "@x", "..", "星", "a" * 999]
)
def test_no_name_is_a_path_or_a_formula(tmp_path, name):
    ccds = hdu(cards={"EXTNAME": "../=x"}), hdu(name="b")
    for tile in tiles_of(write_extensions(tmp_path / "a.fits", *ccds), name=name):
        assert re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,130}", tile.name) and ".." not in tile.name


def test_tile_and_band_fill_every_path(tmp_path):
    for tile in ("0010", "0011"):
        for band in ("g", "y"):
            for kind in ("im", "w", "psf"):
                write(tmp_path / tile / f"{kind}_{band}.fits", SKY, TAN)
    config = {
        "bands": ["g", "y"],
        "detection": {"band": "y"},
        "psf": {"image": tmp_path / "$tile/psf_$band.fits"},
        "input": {"weight": tmp_path / "${tile}/w_$band.fits", "zeropoint": {"g": 25, "y": 26}},
    }
    pattern = tmp_path / "$tile/im_$band.fits"
    first, second = tiles_of(pattern, config)
    (other,) = second.other_bands
    assert (first.name, second.name, other.name) == ("0010", "0011", "0011")
    assert (second.band, second.zeropoint, other.band, other.zeropoint) == ("y", 26, "g", 25)
    paths = [other.image.path, other.weight.path, other.psf_image]
    assert paths == [tmp_path / "0011" / f"{kind}_g.fits" for kind in ("im", "w", "psf")]
    config["input"]["image"] = pattern
    assert find_tiles(load_config(config | {"tiles": ["0011"]})) == [second]


def test_wildcards_repeat_in_the_other_bands_and_the_weights(tmp_path):
    for name in ("f-g-1", "f-r-1", "f-g-2", "f-r-2", "w/g1", "w/r1", "w/g2", "w/r2"):
        write(tmp_path / f"{name}.fits")
    weight = tmp_path / "w/$band*.fits"
    _, tile = tiles_of(tmp_path / "f-$band-*.fits", {"bands": "g,r"}, weight=weight)
    assert tile.name == "f-2"
    assert [plane.path.stem for plane in tile.other_bands[0].planes] == ["f-r-2", "r2"]


def test_a_missing_or_unalignable_band_fails_the_tile(tmp_path):
    write(tmp_path / "g.fits", SKY, TAN)
    assert "r.fits: no such file" in cause_of(tmp_path / "$band.fits", {"bands": "g,r"})
    write(tmp_path / "r.fits")
    assert "cannot be aligned" in cause_of(tmp_path / "$band.fits", {"bands": "g,r"})


def test_the_fingerprint_follows_the_files_and_settings_alone(tmp_path):
    image, weight = write(tmp_path / "a.fits", SKY, TAN), write(tmp_path / "a_rms.fits")
    first = tile_of(image).fingerprint
    assert tile_of(tmp_path).fingerprint == first
    assert tile_of(image, zeropoint=20).fingerprint != first
    assert tile_of(image, weight_type="variance").fingerprint != first
    os.utime(weight, (1, 1))
    assert tile_of(image).fingerprint != first


def test_arcseconds_need_a_wcs(tmp_path):
    length = Length(2, "arcsec")
    assert tile_of(write(tmp_path / "a.fits", SKY, TAN)).in_pixels(length) == pytest.approx(5)
    with pytest.raises(SkytreeError, match="no WCS"):
        tile_of(write(tmp_path / "b.fits")).in_pixels(length)
