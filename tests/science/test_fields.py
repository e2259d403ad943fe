"""Whole fields, within loose bounds: the yardstick's simulations and real images."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from scipy import ndimage
from scipy.spatial import KDTree

from sky_samples import Observation, as_pixels
from skytree.config import load_config
from skytree.core.pixels import Window
from skytree.io.discover import find_tiles
from skytree.io.source import open_tile

ROOT = Path(__file__).parents[2]
YARDSTICK, REAL = ROOT / "benchmarks/yardstick", ROOT.parent / "shared/real"
needs_real_images = pytest.mark.skipif(not REAL.exists(), reason="needs ../shared/real")


def test_a_simulated_survey_field_is_found_measured_and_classed():
    fields, score = (runpy.run_path(YARDSTICK / name) for name in ("fields.py", "score.py"))
    hdus, truth = fields["render"](fields["WIDE"], 768, np.random.default_rng(31))
    pixels = as_pixels(hdus["SCI"].data, hdus["WHT"].data)
    figures = score["score"](truth, Observation(pixels, gain=1.0, saturation=6e4).rows)
    assert figures["f1"] > 0.88 and figures["blends"] > 0.55
    assert figures["flux_off"] < 0.15 and figures["nulls"] == 0 and figures["offset"] < 0.2
    assert figures["star_bias"] < 0.04 and figures["galaxy_bias"] < 0.04
    assert 0.7 < figures["star_pull"] < 1.5 and 0.7 < figures["galaxy_pull"] < 1.5
    assert figures["class_fixed"] < 0.1 and figures["miscalibration"] < 0.05


def observe(name, scratch):
    (tile,) = find_tiles(load_config(str(REAL / name)))
    with open_tile(tile, scratch) as source:
        pixels = source.read(Window.whole(source.shape))
    return tile, Observation(pixels, gain=tile.gain, saturation=tile.saturation).primary


@needs_real_images
def test_an_sdss_frame_agrees_with_the_deeper_stripe_82_catalog(tmp_path):
    tile, rows = observe("sdss_stripe82/frame-r-000094-1-0012.fits.bz2", tmp_path)
    rows["ra"], rows["dec"] = tile.wcs.to_icrs(rows["x"], rows["y"])
    rows["mag_auto"] = tile.zeropoint - 2.5 * np.log10(abs(rows["flux_auto"]))
    reference = Table.read(REAL / "sdss_stripe82/reference.csv")
    figures = runpy.run_path(REAL / "compare.py")["compare"](reference, rows, 1.5, [21])
    assert figures["found"] >= 650 and figures["rows"] <= 1040
    assert figures["to 21"]["alike"] >= 0.95 and abs(figures["to 21"]["mag_offset"]) < 0.05


@needs_real_images
def test_m51_is_one_row_that_holds_most_of_the_light(tmp_path):
    rows = observe("m51/M51.fits", tmp_path)[1]
    image = fits.getdata(REAL / "m51/M51.fits").astype(float)
    light = (image - np.quantile(image, 0.1)).sum()
    spiral = rows["flux_total"].max()
    assert 0.5 * light < spiral < 1.2 * light and spiral > 0.8 * rows["flux_total"].sum()
    assert (rows["x"] < image.shape[1] + 2).all() and (rows["y"] < image.shape[0] + 2).all()


@needs_real_images
@pytest.mark.parametrize(
    "name", ["ultraspec_series/aus1219_014_141.subc.fits", "dragonfly_halos/cutout.fits"]
)
def test_no_clear_sources_total_is_far_from_its_kron_flux(name, tmp_path):
    rows = observe(name, tmp_path)[1]
    rows = rows[(rows["snr"] > 15) & ~rows["saturated_core"]]
    assert len(rows) > 30 and (abs(np.log(rows["flux_total"] / rows["flux_auto"])) < 1).all()


@needs_real_images
def test_stars_of_47_tuc_are_not_taken_for_its_giants_spikes(tmp_path):
    name = "hst_47tuc/j8bt06nyq_flt.fits"
    rows, image = observe(name, tmp_path)[1], fits.getdata(REAL / name).astype(float)
    core = ndimage.median_filter(image, 2) - ndimage.median_filter(image, 11)
    y, x = np.nonzero((core == ndimage.maximum_filter(core, 9)) & (core > 300) & (core < 2000))
    distance = KDTree(np.c_[rows["x"], rows["y"]]).query(np.c_[x, y] - 0.5)[0]
    assert len(x) > 100 and np.mean(distance < 1.5) > 0.85


@needs_real_images
def test_no_compact_galaxy_of_abell_2744_is_taken_for_a_saturated_star(tmp_path):
    for path in REAL.glob("jwst_a2744/*stamp.fits"):
        rows = observe(path.relative_to(REAL), tmp_path)[1]
        assert len(rows) > 200 and not rows["saturated_core"].any()


@needs_real_images
def test_a_coadds_star_that_bled_is_one_saturated_row(tmp_path):
    rows = observe("cfhtls_w3/CFHTLS-test_i.fits", tmp_path)[1]
    (star,) = rows[np.hypot(rows["x"] - 191, rows["y"] - 165) < 15]
    assert star["saturated_core"] and star["class"] == "star"
