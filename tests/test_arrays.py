"""`skytree.extract` gives a run's rows, from whatever holds the pixels."""

import gc
import pickle
import re
import runpy
import shutil
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from astropy import nddata
from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable
from matplotlib import pyplot as plt
from photutils.psf import CircularGaussianPRF

import skytree
from emulator import fake_cupy
from sky_samples import FWHM, add_stars, moffat, noise
from skytree import demo, demo_bands
from skytree.science.fit.mixtures import blur_table
from skytree.survey.job import IDS_PER_TILE

REAL = Path(__file__).parents[2] / "shared/real"
needs_real_images = pytest.mark.skipif(not REAL.exists(), reason="needs ../shared/real")
IDS = {"id", "parent_id", "object_id"}
SHAPE = (160, 200)


def extract(data, **options):
    return skytree.extract(data, **{"method": "tree", "gain": 1.0} | options)


def run(folder, settings, **arrays):
    """Of arrays that are first written to files, under the names of their keys."""
    for key, array in arrays.items():
        fits.writeto(folder / f"{key}.fits", array)
    tile = {key: str(folder / f"{key}.fits") for key in arrays}
    settings = {"method": "tree", "input.gain": 1.0, "output.report": False} | settings
    return skytree.run({"tiles": [tile]}, settings, out=folder / "out", quiet=True)


def assert_same_rows(ours, expected):
    assert ours.colnames == expected.colnames and len(ours) > 10
    for name in IDS:
        np.testing.assert_array_equal(ours[name], expected[name] % IDS_PER_TILE, name)
    for name in {*ours.colnames} - IDS - {"tile"}:
        mine, theirs = (np.ma.getdata(table[name]) for table in (ours, expected))
        np.testing.assert_array_equal(mine, theirs, name)
        assert np.array_equal(*(np.ma.getmaskarray(table[name]) for table in (ours, expected)))


@pytest.fixture(scope="module")
def hdu():
    return demo.observe(demo.random_sky(SHAPE))


@pytest.fixture(scope="module")
def sigma():
    return np.tile(np.linspace(16, 24, SHAPE[1], dtype="f4"), (SHAPE[0], 1))


@pytest.fixture(scope="module")
def bad():
    mask = np.zeros(SHAPE, bool)
    mask[20:50, 100:140] = mask[:, 33] = True
    return mask


@pytest.fixture(scope="module")
def found(hdu):
    return extract(hdu)


@needs_real_images
def test_stripe_82_gives_the_rows_of_a_run(tmp_path, method):
    pixels = fits.getdata(REAL / "sdss_stripe82/frame-r-000094-1-0012.fits.bz2")[:800, :1000]
    mask = np.zeros(pixels.shape, np.uint8)
    mask[300:420, 500:560] = 1
    expected = run(tmp_path, {"method": method, "input.gain": 900}, image=pixels, mask=mask)
    found = skytree.extract(pixels, mask=mask, gain=900, method=method)
    assert_same_rows(found.catalog, expected.catalog)
    np.testing.assert_array_equal(found.segmentation.data, expected.segmentation().data)
    np.testing.assert_array_equal(found.model, expected.model())
    np.testing.assert_array_equal(found.psf(30, 700), expected.psf("image", 30, 700))


@pytest.mark.parametrize("seed", range(6))
def test_any_type_order_and_border_gives_the_rows_of_a_run(hdu, sigma, bad, tmp_path, seed):
    rng = np.random.default_rng(seed)
    image = hdu.data.clip(0, 30_000).astype([">f4", "f8", "u2", ">i2", "i4", "u8"][seed])
    image[:, : rng.integers(5, 20)] = 0
    image = np.asfortranarray(image) if rng.random() < 0.5 else image[::-1]
    files = {"image": image, "weight": sigma, "mask": bad.astype("i2") * 6}
    expected = run(tmp_path, {"input.weight_type": "rms", "input.mask_bits": "all"}, **files)
    assert_same_rows(extract(image, error=sigma, mask=files["mask"]).catalog, expected.catalog)


def test_an_hdu_is_read_as_its_file_is(hdu, tmp_path):
    scaled = fits.PrimaryHDU(hdu.data.clip(0, 30_000), hdu.header.copy())
    scaled.scale("int16", bscale=0.5, bzero=16_000)
    scaled.writeto(path := tmp_path / "scaled.fits")
    expected = skytree.run(path, {"method": "tree"}, out=tmp_path / "out", quiet=True).catalog
    assert np.isfinite(expected["ra"] + expected["mjd"] + expected["zeropoint"]).all()
    for raw in False, True:
        with fits.open(path, do_not_scale_image_data=raw) as hdus:
            catalog = skytree.extract(hdus[0], method="tree").catalog
        assert_same_rows(catalog, expected)


def test_every_container_gives_the_rows_of_its_arrays(hdu, sigma, bad):
    pixels, wcs = hdu.data, WCS(hdu.header)
    expected = extract(pixels, error=sigma, mask=bad, wcs=wcs).catalog
    truth = wcs.pixel_to_world_values(expected["x"], expected["y"])
    np.testing.assert_allclose([expected["ra"], expected["dec"]], truth, atol=1e-9, rtol=0)
    uncertainty, wider = nddata.StdDevUncertainty(sigma), wcs.deepcopy()
    wider.wcs.crpix += 3
    for data, options in [
        (np.ma.array(pixels, mask=bad), {"error": sigma, "wcs": hdu.header}),
        (pixels, {"error": np.ma.array(sigma, mask=bad), "wcs": wcs}),
        (pixels * u.adu, {"error": sigma * u.adu, "mask": bad, "wcs": wcs}),
        (nddata.CCDData(pixels, uncertainty, bad, wcs, unit="adu"), {}),
        (nddata.NDData(pixels, uncertainty, wcs=wcs), {"mask": bad}),
        (pixels[None, None], {"error": uncertainty, "mask": bad, "wcs": dict(hdu.header)}),
        (nddata.NDDataRef(np.pad(pixels, 3), wcs=wider)[3:-3, 3:-3], {"error": sigma, "mask": bad}),
        (nddata.Cutout2D(pixels, (99.5, 79.5), SHAPE, wcs), {"error": sigma, "mask": bad}),
    ]:
        assert_same_rows(extract(data, **options).catalog, expected)


def test_each_kind_of_uncertainty_weighs_the_same_side(hdu, sigma):
    for data, options in [
        (hdu.data, {"weight": 1e-9 / sigma**2}),
        (nddata.NDData(hdu.data, nddata.VarianceUncertainty(sigma**2)), {}),
        (nddata.NDData(hdu.data, nddata.InverseVariance(sigma**-2)), {}),
    ]:
        expected = extract(hdu.data, error=sigma).noise
        np.testing.assert_allclose(extract(data, **options).noise, expected, rtol=1e-3)


def test_hubbles_lookup_tables_are_applied(hdu):
    wcs = WCS(hdu.header)
    table = DistortionLookupTable(np.full((4, 4), 3, "f4"), (1, 1), (1, 1), (64, 64))
    wcs.cpdis1 = wcs.cpdis2 = table
    rows = extract(hdu.data, wcs=wcs).catalog
    truth = wcs.all_pix2world(rows["x"], rows["y"], 0)
    np.testing.assert_allclose([rows["ra"], rows["dec"]], truth, atol=1e-8, rtol=0)


def test_a_unit_of_flux_gives_magnitudes_and_comes_back(hdu):
    data = hdu.data * u.uJy
    found = extract(data)
    rows = found.catalog[found.catalog["snr"] > 10]
    expected = rows["flux_total"].quantity.to_value(u.ABmag)
    np.testing.assert_allclose(rows["mag_total"], expected, atol=1e-4)
    assert u.allclose(found.residual, data - found.background - found.model, atol=0.01 * u.uJy)


def test_the_images_are_those_of_the_simulation(found, hdu, bad):
    # A quarter of the noise, since the large galaxy covers much of so small an image.
    assert np.median(found.background) == pytest.approx(demo.SKY_LEVEL, abs=5)
    assert np.median(found.noise) == pytest.approx(demo.SKY_LEVEL**0.5, rel=0.08)
    assert np.median(abs(found.residual) / hdu.data**0.5) == pytest.approx(0.674, rel=0.08)
    labelled = found.catalog[found.segmentation.labels - 1]
    assert np.array_equal(found.segmentation.areas, labelled["area"])
    assert np.array_equal(np.isnan(extract(hdu, mask=bad).residual), bad)


def test_the_stars_can_be_subtracted_and_the_galaxies_kept(found, hdu):
    rows = found.catalog[(found.catalog["snr"] > 50) & (found.catalog["blendedness"] < 0.02)]
    light = hdu.data - found.background
    left = light - found.model_of(found.catalog[found.catalog["class"] == "star"])
    peaks = tuple(np.round(rows[axis]).astype(int) for axis in "yx")
    assert {*rows["class"]} == {"star", "galaxy"}
    np.testing.assert_allclose(left[peaks] / light[peaks], rows["class"] == "galaxy", atol=0.15)


def test_every_plot_of_a_run_is_drawn(found):
    plt.switch_backend("Agg")
    assert len(found.plot.sources().collections[0].get_offsets()) == len(found.catalog)
    for name in "segments", "counts", "sizes", "p_star", "sky", "tiles", "psf":
        assert getattr(found.plot, name)().has_data()
    brightest = found.catalog[found.catalog["peak"].argmax()]
    assert found.plot.tree(brightest).legends[0].texts[0].get_text().startswith("kept")
    assert len(found.plot.cutouts(found.catalog[:3], kind="residual").axes) == 3
    plt.close("all")


def test_another_image_is_measured_as_a_second_band_is(tmp_path, method):
    survey = demo_bands.write_bands(tmp_path, size=192)
    settings = {"photometry.apertures": ["1.5 arcsec"]}
    both = {"method": method, "bands": ["r", "g"], "output.report": False}
    expected = skytree.run(survey, both, quiet=True).catalog
    with fits.open(tmp_path / "field-r.fits") as r, fits.open(tmp_path / "field-g.fits") as g:
        found = skytree.extract(r[0], method=method, settings=settings)
        measured = found.measure(g[0])
        with pytest.raises(skytree.SkytreeError, match="need a WCS each"):
            found.measure(g[0].data)
    assert np.array_equal(measured["id"], found.catalog["id"])
    for name in measured.colnames[3:]:
        np.testing.assert_array_equal(np.array(measured[name]), np.array(expected[f"{name}_g"]))


def test_a_psf_may_be_a_width_an_image_a_file_or_a_model(tmp_path):
    image = add_stars(noise((96, 96)), 48.3, 40.6, 3000)
    stamp = moffat(np.hypot(*np.mgrid[-20:21, -20:21]))
    fits.writeto(tmp_path / "psf.fits", stamp)
    wcs = demo.random_sky((96, 96)).wcs
    angle = (FWHM * demo.ARCSEC_PER_PIXEL * u.arcsec).to(u.deg)
    for psf in FWHM, np.float32(FWHM), FWHM * u.pix, angle, 7 * stamp, tmp_path / "psf.fits":
        found = extract(image, psf=psf, wcs=wcs, gain=1e6)
        assert found.catalog["flux_psf"].max() == pytest.approx(3000, rel=0.03), psf
    with pytest.warns(UserWarning, match="`psf` is .* as wide as the smallest bright sources"):
        found = extract(image, psf=CircularGaussianPRF(fwhm=5), gain=1e6)
    assert found.tiles["fwhm"][0] == pytest.approx(5, rel=0.05)


def test_a_doubt_is_a_warning_that_names_the_argument():
    with pytest.warns(UserWarning) as caught:
        found = skytree.extract(noise((96, 96)), method="tree")
    told = " ".join(str(warning.message) for warning in caught)
    assert "set `psf`" in told and "set `gain`" in told and "WCS" not in told
    assert caught[0].filename == __file__ and any("WCS" in note for note in found.notes)
    with pytest.warns(UserWarning) as caught:
        extract(noise((96, 96)), mask=np.arange(96 * 96).reshape(96, 96) > 300)
    assert "invert it" in str(caught[0].message)


def test_threads_at_once_give_what_one_does(hdu, method):
    images = [np.roll(hdu.data, 17 * n, axis=1) for n in range(4)]

    def rows(image):
        return extract(image, wcs=hdu.header, method=method).catalog

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(rows, images))
    for image, catalog in zip(images, together, strict=True):
        assert_same_rows(catalog, rows(image))


def test_it_writes_nothing_starts_nothing_and_leaves_its_arguments_alone(hdu, bad, found):
    events, data = [], hdu.data.copy()
    listening = [True]

    def audit(event, args):
        writes = event == "open" and any(letter in str(args[1]) for letter in "wax+")
        if listening and (
            writes or event.startswith(("os.mkdir", "os.fork", "subproc", "socket.b"))
        ):
            events.append((event, args))

    sys.addaudithook(audit)
    result = extract(data, mask=bad)
    listening.clear()
    assert not events and np.array_equal(data, hdu.data)
    data[:] = 0
    assert np.array_equal(result.cutout(found.catalog[0], 1), found.cutout(found.catalog[0], 1))


def test_a_result_can_come_back_from_another_process(hdu):
    found = extract(hdu, settings={"photometry.apertures": [1, 2] * u.arcsec})
    copy = pickle.loads(pickle.dumps(found))
    assert_same_rows(copy.catalog, found.catalog)
    assert np.array_equal(copy.noise, found.noise) and "flux_aper2" in copy.catalog.colnames


def test_a_dropped_result_frees_its_pixels_without_the_collector(hdu):
    gc.disable()
    try:
        found = extract(hdu)
        assert found.residual.shape == SHAPE and len(found.catalog) and found.plot
        pixels = weakref.ref(found._tile.pixels.data)
        del found
        assert pixels() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")
def test_a_cupy_array_stays_on_the_card(hdu, sigma, bad, method):
    pixels = hdu.data.clip(0, 60_000).astype("u2")
    pixels[:, :6] = 0
    expected = extract(pixels, error=sigma, mask=bad, method=method)
    with fake_cupy.installed() as cupy:
        data, error, mask = map(cupy.asarray, (pixels, sigma, bad))
        extract(data[:64, :64], psf=3)  # a card is tried out at its first use
        fake_cupy.traffic.reset()
        found = extract(data, error=error, mask=mask, method=method)
        mixtures = blur_table(
            np.ones(5), np.ones(5), np.ones((1, 3))
        ).nbytes  # the same for an image of any size
        moved = max({*fake_cupy.traffic.uploads, *fake_cupy.traffic.downloads} - {mixtures})
        assert fake_cupy.traffic.launches > 100 and moved < hdu.data.nbytes / 2
        assert isinstance(found.residual, cupy.ndarray)
        np.testing.assert_array_equal(cupy.asnumpy(found.residual), expected.residual)
    assert_same_rows(found.catalog, expected.catalog)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("a.fits", {}, "^data: .*skytree.run"),
        (fits.HDUList(), {}, "^data: is a list of HDUs"),
        (fits.PrimaryHDU(), {}, "^data: holds no pixels"),
        (None, {}, "^data: holds no pixels"),
        ({}, {}, "^data: .*not this dict"),
        ([[1, 2], [3]], {}, "^data: is no array"),
        (np.ones((3, 9, 9)), {}, r"^data: .*\(3, 9, 9\); choose one plane"),
        (np.ones((0, 9)), {}, "^data: must be a 2-D image"),
        (np.ones((9, 9), complex), {}, "^data: .*real numbers"),
        (np.ones((9, 9), bool), {}, "^data: .*`mask`"),
        (nddata.NDData(np.ones((9, 9)), nddata.UnknownUncertainty(np.ones((9, 9)))), {}, "unknown"),
        (..., {"error": np.ones((9, 9))}, r"^error: has the shape \(9, 9\)"),
        (..., {"error": 1, "weight": 1}, "not both"),
        (..., {"error": 0}, "^error: .*no positive value"),
        (..., {"error": noise((64, 64))}, "^error: .*negative"),
        (..., {"mask": "bad.fits"}, "^mask: "),
        (..., {"wcs": 3}, "^wcs: "),
        (..., {"psf": 0.1}, "`psf`.*narrower than a pixel"),
        (..., {"psf": np.ones(5)}, "^psf: must be a width"),
        (..., {"psf": -np.ones((5, 5))}, "^psf: .*positive"),
        (..., {"psf": 1 * u.arcsec}, "has no WCS"),
        (..., {"gain": -1}, "^gain: must"),
        (..., {"zeropoint": "AB"}, "^zeropoint: "),
        (..., {"method": "fast"}, "^method: .*model, tree"),
        (..., {"device": "tpu"}, "^device: "),
        (..., {"device": 0}, "^device: "),
        (..., {"settings": 3}, "^settings: "),
        (..., {"settings": {"output": {"ldac": True}}}, "`output.ldac` is for surveys"),
        (..., {"settings": {"apertures": [3]}}, "did you mean `photometry.apertures`"),
    ],
)
def test_a_bad_argument_is_named(data, options, message):
    with pytest.raises(skytree.SkytreeError, match=message):
        extract(noise((64, 64)) if data is ... else data, **options)


def test_the_benchmark_gives_a_ratio_and_the_memory(monkeypatch, capsys):
    benchmark = Path(__file__).parents[1] / "benchmarks/arrays.py"
    monkeypatch.setattr(sys, "argv", ["", "--side", "64", "--cutouts", "2", "--rounds", "1"])
    with warnings.catch_warnings():
        runpy.run_path(str(benchmark), run_name="__main__")
    assert re.search(r"ratio \d.*\nMemory over 2 cutouts: from \d", capsys.readouterr().out)
