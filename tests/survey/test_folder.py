"""A run folder that is added to, damaged, or left behind by its inputs."""

import os
import shutil
import warnings

import numpy as np
import pytest
from astropy.io import fits

import skytree
from skytree import demo
from skytree.cli import main
from skytree.survey import folder

SETTINGS = {"output.report": False, "photometry.positions": "places.csv"}
DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "longer": lambda content: content + b"\0",
    "garbled": lambda content: b"x" * 99 + content[99:],
    "zeroed": lambda content: content[:-200] + bytes(200),
    "a digit": lambda content: content.replace(b'"width": 96', b'"width": 97'),
}


def run():
    return skytree.run("n?/ccd.fits", SETTINGS, out="out", quiet=True)


def observe(path, seed, shape=(96, 96)):
    path.parent.mkdir(exist_ok=True)
    demo.observe(demo.random_sky(shape, seed=seed)).writeto(path, overwrite=True)


def products(out):
    return [(out / name).read_bytes() for name in ("catalog.fits", "catalog.csv", "forced.fits")]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder that was run, and a copy of it as it then was."""
    home = tmp_path_factory.mktemp("folder") / "home"
    home.mkdir()
    observe(home / "n1/ccd.fits", 1)
    observe(home / "n2/ccd.fits", 2)
    (home / "places.csv").write_text("x,y\n50,60\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        run()
    return home, shutil.copytree(home, home.with_name("spare"))


@pytest.fixture
def home(made, monkeypatch):
    home, spare = made
    shutil.rmtree(home)
    monkeypatch.chdir(shutil.copytree(spare, home))
    return home


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(("rows.bin", damage) for damage in ("cut", "longer", "garbled", "zeroed")),
        *(("forced.bin", "zeroed"), ("tile.json", "cut"), ("tile.json", "a digit")),
        ("segmentation.fits", "cut"),
    ],
)
def test_a_damaged_tile_is_done_again(home, name, damage):
    path, before = home / "out/tiles/n1_ccd" / name, products(home / "out")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    finished = run()
    assert finished.record["reused"] == 1 and not finished.failed
    assert products(home / "out") == before


def test_a_tiles_file_that_the_user_replaced_stops_the_run_and_nothing_is_lost(home):
    path, before = home / "out/tiles/n1_ccd/segmentation.fits", products(home / "out")
    fits.writeto(path, np.ones((3, 3)), overwrite=True)
    with pytest.raises(skytree.SkytreeError, match=r"segmentation\.fits: .*not be overwritten"):
        run()
    assert products(home / "out") == before and fits.getdata(path).shape == (3, 3)


@pytest.mark.parametrize("kept", [None, 0, 0.05, 0.5, 0.9, "the primary header"])
def test_a_missing_or_cut_catalog_is_named_and_a_new_run_mends_it(home, kept):
    path, before = home / "out/catalog.fits", products(home / "out")
    size = 2880 if isinstance(kept, str) else int((kept or 0) * len(before[0]))
    path.unlink() if kept is None else os.truncate(path, size)
    for table in ("catalog", "tiles"):
        with pytest.raises(skytree.SkytreeError, match=r"catalog\.fits: .*run the survey again"):
            getattr(skytree.open("out"), table)
    assert run().record["reused"] == 2 and products(home / "out") == before


def test_other_damaged_files_are_named_too(home):
    finished = skytree.open("out")
    os.truncate(home / "out/tiles/n1_ccd/segmentation.fits", 9000)
    with pytest.raises(skytree.SkytreeError, match=r"segmentation\.fits: truncated"):
        finished.segmentation()
    path = home / "out/forced.fits"
    path.write_bytes(path.read_bytes().replace(b"TFORM2 ", b"DAMAGED"))
    with pytest.raises(skytree.SkytreeError, match=r"forced\.fits: is damaged"):
        len(finished.forced)
    os.truncate(home / "out/run.json", 100)
    assert run().record["reused"] == 1


@pytest.mark.parametrize("register", ["kept", "lost", "cut"])
def test_added_and_removed_namesakes_change_no_id_and_redo_no_tile(home, capsys, register):
    before = skytree.open("out").catalog
    before = before[before["tile"] == "n2_ccd"]
    if register != "kept":
        path = home / "out" / folder.REGISTER
        path.unlink() if register == "lost" else os.truncate(path, 50)
    shutil.rmtree(home / "n1")
    after = run()
    assert after.record["reused"] == 1 and list(after.catalog["id"]) == list(before["id"])
    assert main(["check", "n2/ccd.fits", "--set", "output.directory=out"]) == 0
    assert capsys.readouterr().out.startswith("n2_ccd\n")
    observe(home / "n0/ccd.fits", 3)
    np.testing.assert_array_equal(skytree.open("out").image(), fits.getdata("n2/ccd.fits"))


def test_a_cutout_of_a_replaced_image_comes_with_a_warning_or_not_at_all(home):
    finished = skytree.open("out")
    source = finished.catalog[0]
    with warnings.catch_warnings(action="error"):
        finished.cutout(source)
    observe(home / "n1/ccd.fits", 3)
    for opened in (finished, skytree.open("out")):
        with pytest.warns(UserWarning, match=r"n1/ccd\.fits: .*changed") as warned:
            opened.cutout(source)
        assert warned[0].filename == __file__
    observe(home / "n1/ccd.fits", 3, (96, 64))
    with pytest.raises(skytree.SkytreeError, match="changed in shape"):
        finished.cutout(source)
    (home / "n1/ccd.fits").unlink()
    with pytest.raises(skytree.SkytreeError, match="no more"):
        finished.cutout(source)


def test_a_cutout_names_a_bad_argument(home):
    finished = skytree.open("out")
    for arguments, name in [([0], "source"), ([finished.catalog], "source"), ([{}, 2.5], "size")]:
        with pytest.raises(skytree.SkytreeError, match=f"^{name}: "):
            finished.cutout(*arguments)
