"""Whole runs in this process."""

import json
import shutil
import warnings

import numpy as np
import pytest
from astropy.coordinates import SkyCoord, match_coordinates_sky
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import emulator
import skytree
from emulator import fake_cupy
from maxtree_gpu import DeviceError, cuda, placement
from skytree import demo, science
from skytree.config import CHECK_IMAGES, load_config
from skytree.core.pixels import Pixels, Window
from skytree.flags import Flag
from skytree.science.image import background
from skytree.survey import folder, job
from skytree.survey.cluster import devices

OVERLAP_DEC = 2.2, 30 * demo.ARCSEC_PER_PIXEL / 3600  # middle and half width of a shared strip


def run(source, out, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return skytree.run(source, {"output.report": False} | overrides, out=out, quiet=True)


def same_rows(one, other):
    texts = [(finished.directory / "catalog.csv").read_bytes() for finished in (one, other)]
    return texts[0] == texts[1]


def same_but_for_object_ids(one, other):
    """An object is named after the first tile that its folder saw it in."""
    ours, theirs = (
        [line.rpartition(",") for line in (r.directory / "catalog.csv").read_text().splitlines()]
        for r in (one, other)
    )
    assert ours[0][2] == "object_id"
    renamed = {(mine[2], its[2]) for mine, its in zip(ours, theirs, strict=True)}
    one_to_one = len(renamed) == len(dict(renamed)) == len({new for _, new in renamed})
    return one_to_one and [line[0] for line in ours] == [line[0] for line in theirs]


def coordinates(table):
    return SkyCoord(np.asarray(table["ra"]), np.asarray(table["dec"]), unit="deg")


@pytest.fixture
def inputs(survey, tmp_path):
    return shutil.copytree(survey.parent, tmp_path / "input")


def test_each_bright_star_is_one_primary_row_of_the_right_magnitude(survey, undisturbed):
    truth = Table.read(survey.with_name("truth.csv"))
    alone = match_coordinates_sky(coordinates(truth), coordinates(truth), 2)[1].arcsec > 3
    stars = truth[alone & (truth["kind"] == "star") & (truth["flux"] > 1e4)]
    rows = undisturbed.catalog
    near = coordinates(stars)[:, None].separation(coordinates(rows)[None]).arcsec < 0.3
    primary = near & np.asarray(rows["is_primary"])
    assert (primary.sum(axis=1) == 1).all()
    shared = abs(stars["dec"] - OVERLAP_DEC[0]) < OVERLAP_DEC[1]
    assert shared.any() and (near.sum(axis=1)[shared] >= 2).all()
    assert (rows["flags"][(near & ~primary).any(axis=0)] & Flag.DUPLICATE).all()
    assert abs(np.median(rows["mag_total"][primary.argmax(axis=1)] - stars["mag"])) < 0.05


def test_csv_and_parquet_hold_the_rows_of_the_fits_file(survey, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    finished = run(survey, tmp_path, output__parquet=True)
    text, arrow = (
        Table.read(tmp_path / "catalog.csv"),
        parquet.read_table(tmp_path / "catalog.parquet"),
    )
    assert text.colnames == arrow.column_names == finished.catalog.colnames
    for name, column in finished.catalog.columns.items():
        if column.dtype.kind == "f":
            expected, got = (
                np.ma.filled(c.astype(column.dtype), np.nan) for c in (column, text[name])
            )
        else:
            expected, got = np.asarray(column), np.asarray(text[name])
            got = got == "True" if column.dtype == bool else got
        np.testing.assert_array_equal(got, expected, name)
        np.testing.assert_array_equal(arrow[name].to_numpy(), expected, name)
    run(survey, tmp_path)
    assert not (tmp_path / "catalog.parquet").exists(), "it would go stale"


def test_the_tiles_table_and_the_record_describe_the_run(undisturbed):
    tiles, rows = undisturbed.tiles, undisturbed.catalog
    assert tiles["tile"].tolist() == ["tile1", "tile2", "tile3", "tile4"]
    assert tiles["rows"].tolist() == [(rows["tile"] == name).sum() for name in tiles["tile"]]
    assert tiles["primary"].sum() == rows["is_primary"].sum() == undisturbed.record["primary"]
    np.testing.assert_allclose(tiles["seeing"], 0.3 * np.array([2.8, 3, 3.2, 3.4]), rtol=0.15)
    np.testing.assert_allclose(tiles["noise"], np.sqrt(demo.SKY_LEVEL), rtol=0.1)
    np.testing.assert_allclose(tiles["usable_area"], (256 * 0.3 / 60) ** 2, rtol=0.01)
    assert rows["flux_total"].unit == "count"
    assert len(set(rows["id"])) == len(rows) and set(rows["parent_id"]) <= {0, *rows["id"]}
    record = skytree.open(undisturbed.directory).record
    assert record == json.loads(json.dumps(undisturbed.record))
    assert load_config(record["config"]).output.directory == undisturbed.directory
    assert record["devices"] and record["stage_seconds"]["extract"] > 0


def test_fluxes_have_no_unit_and_no_magnitudes_where_tiles_do_not_say(inputs, tmp_path):
    fits.writeto(inputs / "tile2.fits", fits.getdata(inputs / "tile2.fits"), overwrite=True)
    finished = run(inputs / "tile[12].fits", tmp_path / "out")
    rows = finished.catalog
    assert rows["flux_total"].unit is None
    assert (rows["ra"].mask == (rows["tile"] == "tile2")).all()
    assert rows["mag_total"].mask[rows["tile"] == "tile2"].all()
    assert "zero point" in finished.summary()


@pytest.mark.parametrize("chunk_size", [4096, 130])
def test_check_images_lie_on_the_tiles_sky_and_name_rows(
    survey, tmp_path, monkeypatch, chunk_size, method
):
    monkeypatch.setattr(job, "CELL_SIDE", chunk_size)
    settings = {"output__check_images": list(CHECK_IMAGES), "compute__chunk_size": chunk_size}
    rows = run(survey.with_name("tile1.fits"), tmp_path, method=method, **settings).catalog
    x, y = np.asarray(rows["x"]), np.asarray(rows["y"])
    images = {}
    for name in CHECK_IMAGES:
        images[name], header = fits.getdata(tmp_path / f"tiles/tile1/{name}.fits", header=True)
        assert images[name].shape == (256, 256)
        with warnings.catch_warnings(action="ignore"):
            assert WCS(header).pixel_to_world(x, y).separation(coordinates(rows)).mas.max() < 1
    bright = np.asarray(rows["snr"] > 20)
    under = images["segmentation"][*np.rint([y[bright], x[bright]]).astype(int).clip(0, 255)]
    assert np.mean(under == rows["segment"][bright]) > 0.9
    assert set(np.unique(images["segmentation"])) <= {0, *rows["segment"]}
    assert np.median(images["sky"]) == pytest.approx(demo.SKY_LEVEL, rel=0.01)


def test_the_chunk_size_changes_no_row(tmp_path, monkeypatch, method):
    monkeypatch.setattr(job, "CELL_SIDE", 300)
    demo.observe(demo.random_sky((600, 600), seed=3)).writeto(image := tmp_path / "a.fits")
    one, *others = (
        run(
            image, tmp_path / str(size), method=method, compute__chunk_size=size, compute__workers=1
        )
        for size in (4096, 250)
    )
    assert all(same_rows(one, other) for other in others)
    rows = one.catalog[one.catalog["is_primary"]]
    assert (np.hypot(rows["x"] - 300, rows["y"] - 300) < 4).sum() == 1, "where four cells meet"


def test_both_methods_write_the_same_columns_and_a_fits_own_are_null(survey, undisturbed, tmp_path):
    rows = run(survey, tmp_path, method="tree").catalog
    assert rows.colnames == undisturbed.catalog.colnames
    null = {name for name in rows.colnames if np.ma.getmaskarray(rows[name]).all()}
    null -= {name for name in null if np.ma.getmaskarray(undisturbed.catalog[name]).all()}
    assert null == {"sersic_radius", "sersic_index", "sersic_e1", "sersic_e2", "chi2", "sharpness"}


@pytest.fixture
def chained_giants(monkeypatch):
    """Every tile is said to have large sources that overlap, all along its diagonal."""
    chain = tuple(Window(at, at + 60, at, at + 60) for at in range(0, 1000, 50))
    monkeypatch.setattr(background, "_large_sources", lambda lit, shape: chain)


def test_a_window_follows_a_chain_of_large_sources_as_far_as_it_may(chained_giants, monkeypatch):
    calibration = science.calibrate(Pixels(demo.observe(demo.random_sky((1280, 1280))).data))
    corner, aside = Window(0, 64, 0, 64), Window(0, 64, 1216, 1280)
    assert calibration.window_around(corner) == Window(0, 1152, 0, 1152)
    monkeypatch.setattr("skytree.science.calibration.MAX_SIDE", 960)
    assert calibration.window_around(corner) == Window(0, 512, 0, 512)
    assert calibration.window_around(aside) == Window(0, 192, 1088, 1280)


def test_the_emulated_gpu_gives_the_cpus_catalog(tmp_path, method):
    survey = demo.write_survey(tmp_path / "input", size=96, overlap=24)
    card = emulator.backend()
    settings = {"method": method, "output.report": False}
    emulated = skytree.run(survey, settings, out=tmp_path / "gpu", device=card)
    assert card.runtime.work and emulated.record["devices"][0].startswith("cuda")
    assert len(emulated.catalog) > 20
    assert same_rows(emulated, run(survey, tmp_path / "cpu", method=method, compute__device="cpu"))


def test_a_gain_that_the_sky_implies_is_recorded(tmp_path, method):
    electrons = np.random.default_rng(0).poisson(900, (256, 256))
    fits.writeto(tmp_path / "a.fits", (electrons / 2.5).astype(np.float32))
    done = run(tmp_path / "a.fits", tmp_path / "out", method=method)
    assert done.tiles["gain"][0] == pytest.approx(2.5, rel=0.15)


def test_the_tree_method_sends_a_tile_up_once_and_brings_no_image_back(tmp_path):
    sky = demo.random_sky((384, 384))
    # Sparse, or the sums around the PSF's stars, 3 kB for each, would be as large as a plane.
    image = demo.observe(demo.Sky(sky.shape, sky.wcs, sky.truth[::3]))
    image.writeto(tmp_path / "a.fits")
    with fake_cupy.installed():
        cuda.backend()
        fake_cupy.traffic.reset()
        done = run(tmp_path / "a.fits", tmp_path / "out", method="tree", compute__device="cuda")
    assert len(done.catalog) > 20
    as_a_mask = image.data.size  # in bytes: the smallest whole plane
    assert [size for size in fake_cupy.traffic.uploads if size >= as_a_mask] == [image.data.nbytes]
    assert max(fake_cupy.traffic.downloads) < as_a_mask


@pytest.mark.parametrize("workers", [1, 2])
def test_a_real_gpu_gives_the_cpus_catalog(survey, tmp_path, workers, method):
    if not cuda.available():
        pytest.skip("no GPU")
    on_card = run(
        survey, tmp_path / "a", method=method, compute__device="cuda", compute__workers=workers
    )
    assert on_card.record["devices"][0].startswith("cuda")
    assert same_rows(on_card, run(survey, tmp_path / "b", method=method, compute__device="cpu"))


@pytest.mark.parametrize(("pixels", "device"), [(96**2, "cuda"), (96**2 + 1, "cpu")])
def test_auto_takes_a_gpu_only_for_enough_work(tmp_path, monkeypatch, pixels, device):
    monkeypatch.setattr(devices, "GPU_PIXELS_PER_WORKER", pixels)
    monkeypatch.setattr(placement, "MIN_GPU_PIXELS", 0)
    demo.observe(demo.random_sky((96, 96))).writeto(tmp_path / "small.fits")
    with fake_cupy.installed():
        finished = run(tmp_path / "small.fits", tmp_path / "out")
    assert finished.record["devices"][0].startswith(device)


@pytest.mark.parametrize(
    ("fault", "midway"),
    [(OSError("no NVRTC"), False), (MemoryError("full"), False), (DeviceError("ECC"), True)],
)
def test_auto_leaves_an_unusable_card_for_the_cpu(tmp_path, monkeypatch, fault, midway):
    def fail(*args, **options):
        raise fault

    monkeypatch.setattr(devices, "GPU_PIXELS_PER_WORKER", 0)
    monkeypatch.setattr(placement, "MIN_GPU_PIXELS", 0)
    demo.observe(demo.random_sky((96, 96))).writeto(tmp_path / "a.fits")
    with fake_cupy.installed() as cupy:
        if midway:
            cuda.backend()
        cupy.RawModule = cupy.empty = cupy.asarray = fail
        finished = run(tmp_path / "a.fits", tmp_path / "auto")
        with pytest.raises(skytree.SkytreeError, match=r"compute\.device|memory"):
            run(tmp_path / "a.fits", tmp_path / "cuda", compute__device="cuda")
    assert finished.record["devices"][0].startswith("cpu") and str(fault) in finished.summary()
    assert same_rows(finished, run(tmp_path / "a.fits", tmp_path / "cpu", compute__device="cpu"))


def test_a_doubtful_gain_is_told_in_the_summary(survey, tmp_path):
    finished = run(survey.with_name("tile1.fits"), tmp_path, input__gain=1e20)
    assert "the gain of 1e+20 (from config) looks too high" in finished.summary()


def test_a_rerun_redoes_only_what_changed(inputs, undisturbed, tmp_path):
    survey, out = inputs / "survey.yaml", tmp_path / "out"
    assert run(inputs / "tile[34].fits", out).record["reused"] == 0
    grown = run(survey, out)
    assert grown.record["reused"] == 2 and same_but_for_object_ids(grown, undisturbed)
    before = (out / "catalog.csv").read_bytes()
    assert run(survey, out, compute__chunk_size=999, compute__device="cpu").record["reused"] == 4
    (out / "tiles/tile1/segmentation.fits").unlink()
    (out / "tiles/tile2" / folder.TILE_ROWS).write_bytes(b"")
    mended = run(survey, out)
    assert mended.record["reused"] == 2 and (out / "catalog.csv").read_bytes() == before
    fits.setval(inputs / "tile3.fits", "MAGZERO", value=25.0)
    assert run(survey, out).record["reused"] == 3
    assert run(survey, out, input__zeropoint=20).record["reused"] == 0
    assert run(survey, out, input__zeropoint=20, photometry__apertures=[3]).record["reused"] == 0


def test_a_tile_that_crashes_stops_no_other_and_keeps_its_traceback(survey, tmp_path, monkeypatch):
    classify, calls = science.classify, iter(range(4))
    monkeypatch.setattr(science, "classify", lambda *args: (1 / next(calls), classify(*args))[1])
    finished = run(survey, tmp_path)
    assert finished.tiles["status"].tolist() == ["failed", "done", "done", "done"]
    assert "tile1.fits" in finished.failed["tile1"]
    assert "ZeroDivisionError" in finished.record["tracebacks"]["tile1"]
    assert set(finished.catalog["tile"]) == {"tile2", "tile3", "tile4"}


@pytest.mark.parametrize("name", ["catalog.csv", "run.json", "tiles/tile1/segmentation.fits"])
def test_a_foreign_file_is_never_overwritten(survey, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(skytree.SkytreeError, match="did not write"):
        run(survey.with_name("tile1.fits"), tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert not (tmp_path / "catalog.fits").exists()


@pytest.mark.parametrize("name", ["../../escape", "/tmp/..", "=1+1", ".."])
def test_a_tiles_name_neither_leaves_the_folder_nor_becomes_a_formula(survey, tmp_path, name):
    out = tmp_path / "a" / "out"
    run({"tiles": [{"image": str(survey.with_name("tile1.fits")), "name": name}]}, out)
    assert all(out in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert len(list(out.glob("tiles/*/tile.json"))) == 1
    assert ",=" not in (out / "catalog.csv").read_text()


def test_a_blank_tile_gives_an_empty_catalog_with_every_column(undisturbed, tmp_path, method):
    fits.writeto(tmp_path / "flat.fits", np.ones((40, 50), "f4"))
    finished = run(tmp_path / "flat.fits", tmp_path / "out", method=method)
    assert len(finished.catalog) == 0
    assert finished.catalog.colnames == undisturbed.catalog.colnames


def test_opening_a_folder_with_no_run_says_so(tmp_path):
    with pytest.raises(skytree.SkytreeError, match="no finished skytree run"):
        skytree.open(tmp_path)
