"""`skytree inject --all`, and what it shares with one tile's injection."""

import shutil

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from astropy_healpix import HEALPix

import skytree
from skytree import cli, demo
from skytree.core.pixels import Window
from skytree.survey.selection import trials

SIDE, OVERLAP, BLANK = 320, 80, 60
OPTIONS = ["--set", "method=tree", "--r50", "0", "--count", "60", "--magnitudes"]
OPTIONS += ["18", "19.5", "20.5", "21.5"]


def inject(folder, out, *options):
    return cli.main(["inject", str(folder), "--all", "--out", str(out), *options, *OPTIONS])


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """A deep tile with a blank strip, and one of twice the seeing that overlaps it."""
    folder, sky = tmp_path_factory.mktemp("tiles"), demo.random_sky((SIDE, 2 * SIDE - OVERLAP))
    sky.truth["flux"] *= np.where(sky.truth["kind"] == "star", 3, 0.3)
    deep = demo.observe(sky, Window(0, SIDE, 0, SIDE), fwhm=2.5)
    deep.data[:, :BLANK] = np.nan
    deep.writeto(folder / "deep.fits")
    demo.observe(sky, Window(0, SIDE, SIDE - OVERLAP, 2 * SIDE - OVERLAP), fwhm=4).writeto(
        folder / "soft.fits"
    )
    return folder


@pytest.fixture(scope="module")
def out(tiles, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert inject(tiles, out) == 0
    return out


def test_the_survey_is_its_tiles_by_the_area_that_each_is_deepest_on(out):
    survey, by_tile = (Table.read(out / "selection.fits", name) for name in ("SURVEY", "TILES"))
    deep, soft = by_tile["completeness"].reshape(2, -1)
    assert (
        list(survey["injected"]) == [120] * 4
        and deep[0] > 0.9 > deep[3]
        and deep[2] > soft[2] + 0.2
    )
    expected = np.average([deep, soft], axis=0, weights=[SIDE - BLANK, SIDE - OVERLAP])
    np.testing.assert_allclose(survey["completeness"], expected, atol=0.01)
    assert (Table.read(out / "selection.csv")["completeness"] == survey["completeness"]).all()


def test_the_map_counts_no_area_twice_and_knows_each_place(tiles, out):
    sky = Table.read(out / "selection_map.fits")
    pixels = SIDE * (2 * SIDE - OVERLAP - BLANK)
    assert sky["area"].sum() == pytest.approx(pixels * (demo.ARCSEC_PER_PIXEL / 60) ** 2, rel=0.02)
    assert np.average(sky["exposures"], weights=sky["area"]) == pytest.approx(
        1 + OVERLAP * SIDE / pixels, abs=0.02
    )
    centres = HEALPix(sky.meta["NSIDE"], sky.meta["ORDERING"], "icrs").healpix_to_skycoord(
        sky["PIXEL"]
    )
    x, _ = WCS(fits.getheader(tiles / "deep.fits")).world_to_pixel(centres)
    deep, soft = sky[x < SIDE - 70], sky[x > SIDE + 70]
    np.testing.assert_allclose(deep["seeing"], 2.6 * demo.ARCSEC_PER_PIXEL, rtol=0.15)
    np.testing.assert_allclose(soft["seeing"], 4 * demo.ARCSEC_PER_PIXEL, rtol=0.15)
    for name in ("depth_mag", "mag_50"):
        assert np.ma.median(deep[name]) - np.ma.median(soft[name]) == pytest.approx(0.47, abs=0.3)
    by_pixel = Table.read(out / "selection.fits", "PIXELS")
    at_its_magnitude = by_pixel["completeness"][by_pixel["mag"] == sky.meta["MAG"]]
    np.testing.assert_allclose(sky["completeness"], at_its_magnitude, rtol=1e-6)


def test_workers_give_the_same_files_and_a_second_run_adds_nothing(
    tiles, out, tmp_path, monkeypatch
):
    assert inject(tiles, tmp_path, "--workers", "2") == 0
    monkeypatch.setattr(trials, "try_sources", None)
    assert inject(tiles, tmp_path) == 0
    for name in ("selection.fits", "selection_map.fits"):
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()


def test_a_blank_tile_fails_alone_and_one_without_a_wcs_is_on_no_map(tiles, tmp_path, capsys):
    inputs, header = tmp_path / "in", fits.Header({"MAGZERO": demo.ZEROPOINT})
    inputs.mkdir()
    fits.writeto(inputs / "bare.fits", fits.getdata(tiles / "soft.fits"), header)
    fits.writeto(inputs / "blank.fits", np.ones((64, 64)), header)
    shutil.copy(tiles / "deep.fits", inputs / "unscaled.fits")
    fits.delval(inputs / "unscaled.fits", "MAGZERO")
    assert inject(inputs, tmp_path / "out") == cli.SOME_FAILED
    told = capsys.readouterr().out
    assert "blank or constant" in told and "has no zero point" in told and "on no map" in told
    assert sorted(path.name for path in tmp_path.glob("out/sel*")) == [
        "selection.csv",
        "selection.fits",
    ]


@pytest.mark.parametrize("options", [["--nside", "1000"], ["--nside", str(2**28)], ["--r50", "-1"]])
def test_a_bad_option_is_named(tiles, tmp_path, capsys, options):
    assert inject(tiles, tmp_path, *options) == cli.NOTHING_DONE
    assert f"skytree: {options[0][2:]}: must be" in capsys.readouterr().err


def test_added_stars_do_not_teach_the_classes_that_judge_them(tmp_path):
    demo.observe(demo.random_sky((512, 512))).writeto(image := tmp_path / "a.fits")
    options = {"overrides": {"method": "tree"}, "magnitudes": 20.3}
    (many,) = skytree.inject(image, count=400, **options)
    few = [skytree.inject(image, count=20, seed=seed, **options)[0] for seed in range(10)]
    found = [row["recovered"] for row in few]
    error = np.hypot(many["as_star_error"], 0.5 / np.sqrt(sum(found)))
    assert np.average([row["as_star"] for row in few], weights=found) == pytest.approx(
        many["as_star"], abs=3 * error
    )


def test_one_tile_takes_the_references_zero_point(tmp_path):
    survey = demo.write_series(tmp_path, epochs=1)
    settings = {"method": "tree", "output.report": False}
    table = skytree.inject(survey, settings, magnitudes=19, count=5)
    assert (
        table.meta["zeropoint"]
        == skytree.run(survey, settings, quiet=True).tiles["zeropoint"][0]
        < 28
    )
