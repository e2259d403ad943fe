"""Several bands, forced photometry and injection."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from scipy.spatial import KDTree

import skytree
from sky_samples import add_galaxy, add_stars, sersic, starry
from skytree import cli, demo, demo_bands
from skytree.core.pixels import Window
from skytree.flags import Flag
from skytree.survey import job

ROOT = Path(__file__).parents[3]
CHUNKED = {"compute.chunk_size": 300}


def run(config, out, overrides=()):
    """A chunk size is taken for the cells' side too, so that a small tile has several."""
    settings = {"output.report": False, **dict(overrides)}
    with mock.patch.object(job, "CELL_SIDE", settings.get("compute.chunk_size", job.CELL_SIDE)):
        return skytree.run(config, settings, out=out, quiet=True)


def values(column):
    return np.ma.filled(column, np.nan).astype(float)


def colour(table, blue, red, prefix="mag_total"):
    return values(table[f"{prefix}_{blue}"]) - values(table[f"{prefix}_{red}"])


def matched(truth, catalog):
    """The true sources that have a primary row, and those rows."""
    rows = catalog[catalog["is_primary"]]
    gaps, index = KDTree(np.c_[rows["ra"], rows["dec"]]).query(np.c_[truth["ra"], truth["dec"]])
    return truth[gaps < 0.4 / 3600], rows[index[gaps < 0.4 / 3600]]


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return demo_bands.write_bands(tmp_path_factory.mktemp("bands"))


@pytest.fixture(scope="module")
def truth(field):
    return Table.read(field.with_name("truth.csv"))


@pytest.fixture(scope="module")
def whole(field, method):
    return run(field, field.with_name(f"whole-{method}"), {"method": method})


@pytest.fixture(scope="module")
def summed(field, method):
    settings = {"method": method, "detection.band": "sum", **CHUNKED}
    return run(field, field.with_name(f"summed-{method}"), settings)


@pytest.mark.parametrize("detection", ["whole", "summed"])
@pytest.mark.parametrize(("kind", "faintest"), [("star", 17.5), ("galaxy", 18.0)])
def test_colours_are_unbiased_across_seeing(truth, whole, summed, detection, kind, faintest):
    catalog = (whole if detection == "whole" else summed).catalog
    known, rows = matched(truth[(truth["kind"] == kind) & (truth["mag"] < faintest)], catalog)
    assert len(rows) > 15
    for pair in ("gr", "ri"):
        assert abs(np.nanmedian(colour(rows, *pair) - colour(known, *pair, "mag"))) < 0.02


def test_sum_is_deeper_than_any_of_its_bands(summed):
    (tile,) = summed.tiles
    assert tile["depth_mag"] > max(tile[f"depth_mag_{band}"] for band in "gri") + 0.2
    assert tile["seeing_g"] / tile["seeing_r"] == pytest.approx(1.5, rel=0.05)


def test_sources_off_a_band_are_null_in_it_alone(whole):
    rows, wcs = whole.catalog, demo.WCS(fits.getheader(whole.directory.with_name("field-g.fits")))
    on_g = Window.whole(wcs.array_shape).holds(*wcs.world_to_pixel_values(rows["ra"], rows["dec"]))
    assert not on_g.all()
    assert (np.isfinite(values(rows["flux_total_g"])) == on_g).all()
    assert np.isfinite(values(rows["flux_total_r"])).mean() > 0.99


def test_chunks_and_workers_change_no_colour_and_the_run_resumes(field, whole, method, tmp_path):
    settings = CHUNKED | {"method": method, "compute.workers": 2}
    chunked = run(field, tmp_path, settings)
    one, other = matched(whole.catalog[whole.catalog["is_primary"]], chunked.catalog)
    assert len(one) > 0.98 * whole.record["primary"]
    change = values(one["flux_total_g"] - other["flux_total_g"]) / values(one["fluxerr_total_g"])
    assert np.nanquantile(abs(change), 0.95) < 0.2
    assert run(field, tmp_path, settings).record["reused"] == 1


def test_each_band_keeps_its_own_unit_and_a_blank_one_is_null(field, whole, method, tmp_path):
    for name in ("survey.yaml", "field-g.fits", "field-r.fits", "field-i.fits"):
        shutil.copy(field.with_name(name), tmp_path)
    with fits.open(tmp_path / "field-g.fits", "update") as (hdu,):
        hdu.data *= 1e-3
        hdu.header.update(BUNIT="adu", GAIN=1e3, MAGZERO=demo.ZEROPOINT - 7.5)
    with fits.open(tmp_path / "field-i.fits", "update") as (hdu,):
        hdu.data[:] = np.nan
    finished = run(tmp_path / "survey.yaml", tmp_path / "out", {"method": method})
    rows = finished.catalog
    assert rows["flux_total_g"].unit == "adu" != rows["flux_total_r"].unit
    assert np.nanmedian(abs(colour(rows, "g", "r") - colour(whole.catalog, "g", "r"))) < 0.002
    assert np.isnan(values(rows["flux_total_i"])).all()
    assert "band i: the image is blank" in finished.summary()


def test_more_columns_than_fits_holds_are_refused_at_once(tmp_path):
    config = {"bands": [f"b{n}" for n in range(60)], "tiles": ["$band.fits"]}
    with pytest.raises(skytree.SkytreeError, match="FITS allows 999"):
        run(config, tmp_path)


@pytest.mark.skipif(not (ROOT.parent / "shared/real").exists(), reason="needs ../shared/real")
def test_stars_of_stripe_82_trace_a_narrow_locus(tmp_path, method):
    (tmp_path / "data").symlink_to(ROOT.parent / "shared/real/sdss_stripe82")
    config = shutil.copy(ROOT / "configs/stripe82_gri.yaml", tmp_path)
    rows = run(config, tmp_path / "out", {"method": method}).catalog
    stars = rows[rows["is_primary"] & (rows["class"] == "star") & (rows["mag_total"] < 20)]
    g_r, r_i = colour(stars, "g", "r"), colour(stars, "r", "i")
    # The principal colour w of Ivezić et al. (2004) is zero along the blue part of the locus.
    w = (-0.227 * g_r + 0.567 * r_i + 0.05 - 0.002 * values(stars["mag_total_r"]))[g_r < 1.2]
    assert len(w) > 40 and 1.483 * np.nanmedian(abs(w - np.nanmedian(w))) < 0.025


def test_forced_photometry_measures_every_position_in_every_band(tmp_path, method):
    field = demo_bands.write_bands(tmp_path / "in")
    truth = Table.read(field.with_name("truth.csv"))
    inner = truth[Window(60, 450, 60, 450).holds(truth["x"], truth["y"])]
    galaxy = inner[inner["kind"] == "galaxy"]["flux"].argmax()
    galaxy = inner[inner["kind"] == "galaxy"][galaxy]
    companion = inner[(inner["flux"] == 2e4) & (inner["kind"] == "star")][0]  # 7 pixels from one
    grid = np.mgrid[70:450:25, 70:450:25].reshape(2, -1).T
    blank = grid[KDTree(np.c_[truth["x"], truth["y"]]).query(grid)[0] > 10]
    ra, dec = demo.random_sky((512, 512)).wcs.pixel_to_world_values(*blank.T)
    named = {"=galaxy": galaxy, "companion": companion, "again": companion}
    lines = [f"{name},{row['ra']},{row['dec']}" for name, row in named.items()]
    lines += ["far,10,-40", *(f"blank,{a},{d}" for a, d in zip(ra, dec, strict=True))]
    (tmp_path / "mine.csv").write_text("\n".join(["name,ra,dec", *lines]))

    settings = {"method": method, "photometry.positions": str(tmp_path / "mine.csv"), **CHUNKED}
    finished = run(field, tmp_path, settings)
    forced = finished.forced
    assert len(forced) == 3 * (len(lines) - 1) + 1
    for name, source in named.items():
        rows = forced[forced["id"] == name]
        assert sorted(rows["band"]) == ["g", "i", "r"]
        wanted = [source[f"mag_{band}"] for band in rows["band"]]
        # The tree masks the neighbour's core, but does not subtract its wings.
        blended = (rows["flags"] & Flag.BLENDED > 0) & (method == "tree")
        around = truth[np.hypot(truth["x"] - source["x"], truth["y"] - source["y"]) < 10]
        mags = np.array([around[f"mag_{band}"] for band in rows["band"]]).T
        wings = 0.03 * ((10 ** (0.4 * (wanted - mags))).sum(axis=0) - 1)
        assert (abs(rows["mag_total"] - wanted) < 0.12 + blended * wings).all()
        assert rows["source_id"][0] == matched(Table(source), finished.catalog)[1]["id"][0]

    empty = forced[forced["id"] == "blank"]
    pulls = values(empty["snr"])
    assert abs(pulls.mean()) < {"model": 0.25, "tree": 0.5}[method]  # its sky holds stars' wings
    assert pulls.std() == pytest.approx(1, abs=0.2)
    assert (empty["flux_limit"] >= 3 * empty["fluxerr_psf"]).all() and not empty["source_id"].any()
    assert finished.tiles["mag_system"][0] == finished.tiles["mag_system_r"][0] == "AB"
    depth = finished.tiles["depth_mag_r"][0] + 2.5 * np.log10(5 / 3)
    assert empty["mag_limit"][empty["band"] == "r"].max() == pytest.approx(depth, abs=0.2)

    (far,) = forced[forced["id"] == "far"]
    assert far["dec"] == -40 and far["flux_psf"] is np.ma.masked
    text = (tmp_path / "forced.csv").read_text()
    assert text.count("\n") == len(forced) + 1 and "\n'=galaxy," in text


def test_a_forced_point_beside_a_galaxys_centre_has_none_of_its_light(tmp_path, method):
    image = starry((384, 384))
    for x in (130, 250):
        add_galaxy(image, x, 190, sersic(1, 8, 1e4))
    fits.writeto(tmp_path / "a.fits", add_stars(image, 250, 196, 250))
    (tmp_path / "mine.csv").write_text("x,y\n133,190\n130,196\n250,196\n")
    settings = {"method": method, "photometry.positions": str(tmp_path / "mine.csv")}
    forced = run(tmp_path / "a.fits", tmp_path / "out", settings).forced
    assert values(forced["flux_psf"]) == pytest.approx([0, 0, 250], abs=60)


def test_forced_pixels_need_no_wcs_and_old_results_do_not_linger(tmp_path):
    sky = demo.random_sky((200, 200))
    fits.writeto(tmp_path / "bare.fits", demo.observe(sky).data)
    (tmp_path / "mine.csv").write_text("x,y\n50,60\n50.6,60\n")
    settings = {"photometry.positions": str(tmp_path / "mine.csv")}
    on, beside = run(tmp_path / "bare.fits", tmp_path / "out", settings).forced
    assert on["id"] == "1" and on["flux_psf"] == pytest.approx(4e4, rel=0.1)
    assert 0.8 < beside["flux_psf"] / on["flux_psf"] < 1

    (tmp_path / "mine.csv").write_text("x,y\n5000,60\n")
    assert (
        "at 0 of 1 positions" in run(tmp_path / "bare.fits", tmp_path / "out", settings).summary()
    )
    (tmp_path / "mine.csv").write_text("x,y\n50,sixty\n")
    with pytest.raises(skytree.SkytreeError, match="line 2"):
        run(tmp_path / "bare.fits", tmp_path / "out", settings)
    run(tmp_path / "bare.fits", tmp_path / "out")
    assert not list((tmp_path / "out").glob("forced.*"))


def test_injected_stars_are_lost_at_the_tiles_depth(field, whole, method):
    magnitudes = whole.tiles["depth_mag"][0] + np.array([-3, 0, 2])
    bright, marginal, lost = skytree.inject(
        field, {"method": method}, magnitudes=magnitudes, count=100
    )
    assert bright["completeness"] > 0.93 and abs(bright["flux_bias"]) < 0.02
    assert bright["flux_scatter"] < 0.04 and bright["as_star"] > 0.9
    least = {"model": 0.45, "tree": 0.35}[method]  # the tree's finest filter is not a matched one
    assert least < marginal["completeness"] < 0.9 and marginal["flux_bias"] > bright["flux_bias"]
    assert lost["completeness"] < 0.05 and lost["injected"] == 100


def test_one_magnitude_needs_no_list(survey):
    (row,) = skytree.inject(survey, None, magnitudes=20, count=3)
    assert (row["mag"], row["injected"]) == (20, 3)


def test_inject_command_prints_and_saves_its_table(field, tmp_path, capsys):
    options = ["--magnitudes", "17", "--count", "20", "--r50", "3", "--out", str(tmp_path)]
    assert cli.main(["inject", str(field.with_name("field-r.fits")), *options]) == 0
    (row,) = Table.read(tmp_path / "injection.csv")
    assert row["completeness"] >= 0.9 and row["as_star"] < 0.1 and abs(row["flux_bias"]) < 0.05
    assert "Discs of half-light radius 3 pixels added to field-r" in capsys.readouterr().out


@pytest.mark.parametrize(
    "bad",
    [
        *({"tile": "none"}, {"count": 0}, {"r50": np.nan}, {"seed": -1}, {"magnitudes": [-300]}),
        *({"count": 2.5}, {"r50": None}, {"seed": "a"}, {"magnitudes": []}, {"magnitudes": "dim"}),
    ],
)
def test_inject_names_a_bad_argument(field, bad):
    with pytest.raises(skytree.SkytreeError, match=f"^{next(iter(bad))}: "):
        skytree.inject(field, **bad)
