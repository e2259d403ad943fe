"""Whole runs on images whose headers are wrong."""

import shutil

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import skytree
from skytree import cli, demo, demo_bands
from skytree.survey.calibrate.stars import Stars

NO_REFERENCE = {"calibration.reference": None}


def run(survey, out, settings=()):
    usual = {"method": "tree", "output.report": False, "output.light_curves": False}
    return skytree.run(survey, usual | dict(settings), out=out, quiet=True)


def places(table):
    return SkyCoord(np.asarray(table["ra"]), np.asarray(table["dec"]), unit="deg")


def errors_by_tile(done, stars):
    """The median distance in arcseconds and the median magnitude error of each tile's stars."""
    errors = []
    for name in done.tiles["tile"]:
        rows = done.catalog[done.catalog["tile"] == name]
        nearest, gaps, _ = places(stars).match_to_catalog_sky(places(rows))
        errors.append(
            [np.median(gaps.arcsec), np.ma.median(rows["mag_total"][nearest] - stars["mag"])]
        )
    return np.array(errors).T


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return demo.write_series(tmp_path_factory.mktemp("series"), epochs=3, wcs_error=6)


@pytest.fixture(scope="module")
def stars(series):
    table = Table.read(series.with_name("reference.csv"))
    return table[table["mag"] < 17.5]


def test_a_reference_mends_positions_and_magnitudes_and_no_input(series, stars, tmp_path):
    inputs = {path: path.read_bytes() for path in series.parent.iterdir()}
    done = run(series, tmp_path)
    distances, mags = errors_by_tile(done, stars)
    assert distances.max() < 0.03 and abs(mags).max() < 0.01 and not done.record["notes"]
    tiles = done.tiles
    assert tiles["corrected"].all() and (tiles["matched_to"] == "reference").all()
    assert (tiles["matches"] > 20).all() and (tiles["position_scatter"] < 0.05).all()
    np.testing.assert_allclose(tiles["zeropoint"] - tiles["offset_mag"], demo.ZEROPOINT)
    row = done.catalog[0]
    header = fits.getheader(tmp_path / f"tiles/{row['tile']}/segmentation.fits")
    drawn = WCS(header).pixel_to_world(row["x"], row["y"])
    assert drawn.separation(places(done.catalog[:1])).mas < 1
    assert inputs == {path: path.read_bytes() for path in series.parent.iterdir()}


def test_a_second_run_reads_no_pixel_and_a_new_reference_counts(series, tmp_path, monkeypatch):
    first = run(series, tmp_path / "out").catalog["mag_total"]
    monkeypatch.setattr(Stars, "on", None)
    assert run(series, tmp_path / "out").record["reused"] == 3
    table = Table.read(series.with_name("reference.csv"))
    table["mag"] += 1
    table.write(tmp_path / "fainter.csv")
    second = run(series, tmp_path / "out", {"calibration.reference": tmp_path / "fainter.csv"})
    np.testing.assert_allclose(second.catalog["mag_total"], first + 1, atol=1e-4)


def test_a_reference_that_matches_nothing_changes_no_row_and_says_so(series, tmp_path):
    table = Table.read(series.with_name("reference.csv"))
    table["ra"] = table["ra"][::-1]
    table.write(tmp_path / "other.csv")
    image = series.with_name("epoch001.fits")
    done = run(image, tmp_path / "a", {"calibration.reference": tmp_path / "other.csv"})
    run(image, tmp_path / "b")
    assert (tmp_path / "a/catalog.csv").read_bytes() == (tmp_path / "b/catalog.csv").read_bytes()
    assert "too few of its stars match the reference" in done.summary()
    assert not done.tiles["corrected"][0]


def test_gaias_magnitudes_serve_only_an_image_with_no_zero_point(series, tmp_path):
    table = Table.read(series.with_name("reference.csv"))
    table.rename_column("mag", "phot_g_mean_mag")
    table.write(tmp_path / "gaia.csv")
    shutil.copy(series.with_name("epoch002.fits"), tmp_path / "bare.fits")
    fits.delval(tmp_path / "bare.fits", "MAGZERO")
    images = [series.with_name("epoch001.fits"), tmp_path / "bare.fits"]
    tiles = run(images, tmp_path / "out", {"calibration.reference": tmp_path / "gaia.csv"}).tiles
    assert tiles["corrected"].all() and list(tiles["mag_system"]) == ["AB", "Gaia G"]
    assert tiles["zeropoint"][0] == demo.ZEROPOINT and 27.4 < tiles["zeropoint"][1] < 28


def test_offsets_between_epochs_are_told_and_align_applies_the_same(series, tmp_path):
    told = run(series, tmp_path / "a", NO_REFERENCE)
    assert "WCS is over" in told.tiles["notes"][1] and "calibration.align" in told.summary()
    assert not told.tiles["corrected"].any() and np.ma.median(told.objects["n_epochs"]) == 1
    aligned = run(series, tmp_path / "b", NO_REFERENCE | {"calibration.align": True})
    assert list(aligned.tiles["corrected"]) == [False, True, True]
    assert not "".join(np.ma.filled(aligned.tiles["notes"][1:], ""))
    for name in ("offset_ra", "offset_dec", "offset_mag"):
        np.testing.assert_allclose(aligned.tiles[name][1:], told.tiles[name][1:], atol=0.005)
    bright = aligned.objects[aligned.objects["mag_total"] < 17]
    assert len(bright) > 10 and np.mean(bright["n_epochs"] == 3) > 0.85
    first, *others = (
        dict(rows["object_id", "mag_psf"].iterrows())
        for rows in aligned.catalog.group_by("tile").groups
    )
    stars = bright["object_id"][(bright["n_epochs"] == 3) & (bright["class"] == "star")]
    for mags in others:
        assert abs(np.median([mags[star] - first[star] for star in stars])) < 0.01


def test_a_tile_that_cannot_be_calibrated_is_noted_and_stops_no_other(series, tmp_path):
    first, second = series.with_name("epoch001.fits"), series.with_name("epoch002.fits")
    fits.writeto(tmp_path / "bare.fits", fits.getdata(first))
    fits.writeto(tmp_path / "blank.fits", 0 * fits.getdata(first) + 1, fits.getheader(first))
    images = [tmp_path / "blank.fits", tmp_path / "bare.fits", first, second]
    tiles = run(images, tmp_path / "out", {"calibration.align": True}).tiles
    assert "no WCS to start from" in tiles["notes"][1] and tiles["matched_to"][3] == "epoch001"


@pytest.mark.parametrize("band", ["r", "sum"])
def test_a_band_that_is_off_is_told_and_align_restores_its_flux(tmp_path, band):
    survey, settings = demo_bands.write_bands(tmp_path / "in", size=320), {"detection.band": band}
    right = run(survey, tmp_path / "right", settings)
    assert not right.record["notes"]
    path = survey.with_name("field-i.fits")
    fits.setval(path, "CRVAL2", value=fits.getval(path, "CRVAL2") + 0.6 / 3600)
    stars = right.catalog[(right.catalog["class"] == "star") & (right.catalog["snr"] > 40)]

    def kept(done):
        nearest, _, _ = places(stars).match_to_catalog_sky(places(done.catalog))
        return np.median(done.catalog["flux_total_i"][nearest] / stars["flux_total_i"])

    told = run(survey, tmp_path / "told", settings)
    assert "band i: its WCS is over" in told.summary() and kept(told) < 0.97
    aligned = run(survey, tmp_path / "aligned", settings | {"calibration.align": True})
    assert aligned.tiles["offset_dec_i"][0] == pytest.approx(-0.6, abs=0.03)
    assert kept(aligned) == pytest.approx(1, abs=0.005) and not aligned.record["notes"]


def test_check_says_what_the_reference_holds(series, capsys):
    assert cli.main(["check", str(series)]) == 0
    assert "reference stars, from ra and dec, mag" in capsys.readouterr().out
