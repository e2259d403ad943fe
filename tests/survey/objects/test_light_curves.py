"""Whole runs on a series of exposures, through the public interface."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.timeseries import TimeSeries
from matplotlib.figure import Figure

import skytree
from skytree import demo, demo_bands
from skytree.flags import Flag
from skytree.survey.objects import light_curves, remeasure

EPOCHS = 9
REAL = Path(__file__).parents[4] / "shared/real"
needs_real_images = pytest.mark.skipif(not REAL.is_dir(), reason="needs ../shared/real")


def run(survey, out, settings=()):
    usual = {"method": "tree", "output.report": False}
    return skytree.run(survey, usual | dict(settings), out=out, quiet=True)


def places(table):
    return SkyCoord(np.asarray(table["ra"]), np.asarray(table["dec"]), unit="deg")


def contents(done):
    names = "catalog.csv", "objects.csv", "objects.fits", "light_curves.fits"
    return [(done.directory / name).read_bytes() for name in names]


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return demo.write_series(tmp_path_factory.mktemp("series"), epochs=EPOCHS, wcs_error=0.1)


@pytest.fixture(scope="module")
def done(series, tmp_path_factory):
    """With no reference, so that only the steady stars can take out the clouds."""
    settings = {"calibration.reference": None, "output.report": True}
    return run(series, tmp_path_factory.mktemp("done"), settings)


@pytest.fixture(scope="module")
def known(series, done):
    """The objects of the true sources, with their `kind`."""
    truth = Table.read(series.with_name("truth.csv"))
    nearest, gaps, _ = places(truth).match_to_catalog_sky(places(done.objects))
    objects = done.objects[nearest]
    objects["kind"] = truth["kind"]
    return objects[gaps.arcsec < 0.5]


def test_every_object_is_one_row_with_one_primary_detection(done):
    rows, objects = done.catalog, done.objects
    primary = rows[rows["is_primary"]]
    assert dict(zip(primary["object_id"], primary["id"], strict=True)) == dict(
        objects["object_id", "source_id"].iterrows()
    )
    assert len(primary) == len(objects) == done.record["objects"]
    text = Table.read(done.directory / "objects.csv")
    assert text.colnames == objects.colnames and (text["ra"] == objects["ra"]).all()


def test_steady_stars_and_galaxies_scatter_by_their_errors(known):
    for kind in ("star", "galaxy"):
        assert 0.7 < np.ma.median(known["reduced_chi2"][known["kind"] == kind]) < 1.3
    assert np.mean(known["variability"][np.isin(known["kind"], ["star", "galaxy"])] > 4) < 0.03


def test_a_transit_of_one_percent_is_recovered(done, known):
    curve = done.light_curve(known["object_id"][known["kind"] == "transit"][0])
    flux, during = np.array(curve["flux"]), np.arange(EPOCHS) // 3 == 1
    error = np.mean(curve["fluxerr"].value / flux) * np.sqrt(1 / 3 + 1 / 6)
    assert error < 0.004
    assert 1 - flux[during].mean() / flux[~during].mean() == pytest.approx(0.01, abs=3 * error)


def test_a_flare_has_limits_before_it_begins_and_heads_the_report(done, known):
    (flare,) = known[known["kind"] == "flare"]
    curve = done.light_curve(flare["object_id"])
    assert isinstance(curve, TimeSeries) and flare["n_epochs"] < len(curve) == EPOCHS
    starts = 60000 + np.arange(EPOCHS) / 144
    np.testing.assert_allclose(curve.time.mjd, starts + 30 / 86400, rtol=0, atol=1e-8)
    before, peak = curve[:3], curve[3]
    assert (before["source_id"] == 0).all() and (abs(before["flux"]) < 4 * before["fluxerr"]).all()
    assert (before["mag_limit"].value > 20).all() and (before["flux_limit"] > 0).all()
    (row,) = done.catalog[done.catalog["id"] == peak["source_id"]]
    assert row["object_id"] == flare["object_id"] and row["tile"] == peak["tile"] == "epoch004"
    assert done.record["most_variable"][0]["object_id"] == flare["object_id"]
    assert f"<td>{flare['object_id']}</td>" in (done.directory / "report.html").read_text()
    ax = done.plot.light_curve(flare["object_id"], ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), curve["flux"].value)


def test_workers_blocks_and_a_resumed_run_change_no_byte(series, done, tmp_path, monkeypatch):
    settings = {"calibration.reference": None}
    assert contents(run(series, tmp_path, settings | {"compute.workers": 2})) == contents(done)
    monkeypatch.setattr(light_curves, "POINTS_AT_A_TIME", 100)
    measured, measure = [], remeasure._measure
    monkeypatch.setattr(
        remeasure, "_measure", lambda *a, **k: measured.append(1) or measure(*a, **k)
    )
    damaged = next(tmp_path.glob(".skytree-cache/light/*"))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert contents(run(series, tmp_path, settings)) == contents(done) and len(measured) == 1


def test_ids_are_kept_as_epochs_come_even_before_the_others(series, tmp_path):
    settings = {"output.light_curves": False}
    few = run(series.with_name("epoch00[34].fits"), tmp_path, settings).catalog
    grown = run(series.with_name("epoch00[1-5].fits"), tmp_path, settings)
    now = dict(grown.catalog["id", "object_id"].iterrows())
    assert [now[row] for row in few["id"]] == list(few["object_id"])
    assert np.ma.median(grown.objects["n_epochs"]) == 5
    with pytest.raises(skytree.SkytreeError, match=r"output\.light_curves: true"):
        grown.light_curve(few["object_id"][0])


def test_a_mosaic_has_light_curves_only_if_asked(survey, undisturbed, tmp_path):
    assert not (undisturbed.directory / "light_curves.fits").exists()
    asked = run(survey, tmp_path, {"output.light_curves": True})
    assert (asked.objects["n_points"] >= asked.objects["n_epochs"]).mean() > 0.98
    assert "exposure time is unknown" in asked.summary()
    run(survey, tmp_path)
    assert not (tmp_path / "light_curves.fits").exists(), "it would go stale"


def test_each_band_has_its_own_fluxes_and_points(tmp_path):
    demo_bands.write_bands(tmp_path / "a", size=256)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for path in (tmp_path / "b").glob("*.fits"):
        fits.setval(path, "MJD-OBS", value=60001.0)
    config = {"bands": ["r", "g"], "tiles": [str(tmp_path / "?/field-$band.fits")]}
    done = run(config, tmp_path / "out")
    stars = done.objects[(done.objects["class"] == "star") & (done.objects["flags"] == 0)]
    star = stars[stars["flux_psf"].argmax()]
    (row,) = done.catalog[done.catalog["id"] == star["source_id"]]
    curve = done.light_curve(star["object_id"])
    assert sorted(curve["band"]) == ["g", "g", "r", "r"]
    for band in "gr":
        assert star[f"mag_total_{band}"] == pytest.approx(row[f"mag_total_{band}"], abs=1e-4)
        np.testing.assert_allclose(
            curve["mag"][curve["band"] == band].value, row[f"mag_psf_{band}"], atol=0.02
        )


def test_exposures_without_a_wcs_a_date_or_a_measurement_are_told(series, tmp_path, monkeypatch):
    for number in (1, 2, 3):
        shutil.copy(series.with_name(f"epoch00{number}.fits"), tmp_path / f"{number}.fits")
    fits.delval(tmp_path / "2.fits", "MJD-OBS")
    fits.writeto(tmp_path / "4.fits", fits.getdata(tmp_path / "1.fits"))
    measure = remeasure._measure
    monkeypatch.setattr(
        remeasure, "_measure", lambda job, **k: 1 / (job.tile.name != "3") and measure(job, **k)
    )
    done = run(tmp_path / "?.fits", tmp_path / "out")
    _, undated, crashed, bare = done.tiles["notes"]
    assert "no date" in undated and "left out of the light" in crashed and "no light curve" in bare
    with pytest.warns(UserWarning, match="2 has no date"):
        curve = done.light_curve(done.objects["object_id"][done.objects["n_epochs"] == 3][0])
    assert list(curve["tile"]) == ["1"]
    alone = run(tmp_path / "4.fits", tmp_path / "bare", {"output.light_curves": True})
    assert not len(alone.light_curve(alone.objects["object_id"][0]))


@pytest.mark.parametrize("bad", [1, 2**70, "star", 1.5, None])
def test_an_unknown_object_is_named(done, bad):
    with pytest.raises(skytree.SkytreeError, match=r"^object_id: no object has"):
        done.light_curve(bad)


@needs_real_images
def test_the_flare_of_at2022tsd_is_among_the_most_variable_of_its_field(tmp_path):
    listed = Table(run(REAL / "ultraspec_series", tmp_path).record["most_variable"][:3])
    assert places(listed).separation(SkyCoord("03h20m10.86s +08d44m55.6s")).arcsec.min() < 1.5


@needs_real_images
def test_a_star_whose_core_the_pipeline_patched_is_no_variable(tmp_path):
    done = run(str(REAL / "vista_repeat/image_?.fits"), tmp_path, {"method": "model"})
    star = done.objects[np.ma.argmax(done.objects["flux_psf"])]
    assert (done.light_curve(star["object_id"])["flags"] & Flag.SATURATED).all()
    assert star["object_id"] not in [row["object_id"] for row in done.record["most_variable"]]
