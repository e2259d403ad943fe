"""A finished run's images and plots."""

import gzip
import shutil

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import Cutout2D

import skytree
from skytree import demo
from skytree.config import CHECK_IMAGES
from skytree.core.pixels import Window
from skytree.science.detect.trees import Cuts
from skytree.view import branches, charts


def points(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_a_cutout_is_astropys_even_at_the_edge(seen):
    pixels = fits.getdata(seen.directory / "input/tile2.fits")
    assert np.array_equal(seen.image("tile2"), pixels)
    rows = seen.catalog[seen.catalog["tile"] == "tile2"]
    for row in rows[[rows["x"].argmin(), rows["y"].argmax(), len(rows) // 2]]:
        theirs = Cutout2D(pixels, (row["x"], row["y"]), 61, mode="partial")
        assert np.array_equal(seen.cutout(row, 61), theirs.data, equal_nan=True)


def test_outlines_lie_on_their_sources_pixels(seen):
    ax = seen.plot.sources("tile4", x=(40, 300), y=(100, 250))
    (image,), (outlines,) = ax.images, ax.collections
    assert image.get_extent() == [39.5, 299.5, 99.5, 249.5]
    column, row = np.round(outlines.get_offsets().T).astype(int)
    grey = image.get_array().data
    assert len(row) > 10 and np.median(grey[row - 100, column - 40]) > np.percentile(grey, 95)


def test_counts_add_up_to_the_sources_over_the_area_that_the_tiles_cover(seen):
    density = points(seen.plot.counts())["all"][:, 1].sum() * charts.MAGNITUDE_BIN
    covered = ((2 * 320 - 64) * demo.ARCSEC_PER_PIXEL / 3600) ** 2
    assert density * covered == pytest.approx(seen.record["primary"], rel=0.1)


def test_charts_show_the_primary_rows_of_a_selection_by_class(seen):
    rows = seen.catalog[seen.catalog["snr"] > 20]
    stars = rows[rows["is_primary"] & (rows["class"] == "star")]
    for plot, x, y in (
        (seen.plot.sizes, "mag_total", "r50"),
        (seen.plot.p_star, "mag_total", "p_star"),
        (seen.plot.sky, "ra", "dec"),
    ):
        assert np.array_equal(points(plot(rows))["star"], np.c_[stars[x], stars[y]])
    assert np.array_equal(seen.plot.tiles("seeing").lines[0].get_ydata(), seen.tiles["seeing"])


def test_a_field_across_ra_zero_stays_in_one_piece():
    rows = {"ra": np.array([359.9, 0.1]), "dec": np.zeros(2), "is_primary": np.ones(2, bool)}
    chart = charts.sky(rows | {"class": np.array(["star", "star"])})
    assert np.ptp(chart.series[0].x) == pytest.approx(0.2)
    assert chart.wrapped(chart.series[0].x) == pytest.approx([359.9, 0.1])


@pytest.mark.parametrize("kind", CHECK_IMAGES)
def test_every_check_image_is_drawn(seen, kind):
    assert seen.plot.image("tile1", kind).images[0].get_array().shape == (320, 320)


def test_cutouts_stop_at_64_and_say_so(seen):
    figure = seen.plot.cutouts(seen.catalog[:70], size=15, label="class")
    assert [ax.get_title() for ax in figure.axes] == seen.catalog["class"][:64].tolist()
    assert figure.get_suptitle() == "The first 64 of 70"


def test_each_branch_gets_the_verdict_that_its_heights_earn():
    significance = np.zeros((3, 16), "f4")
    significance[1] = [0, 30, 20, 20.5, 10, 15, 0, 3, 0, 9, 0, 0, 0, 0, 0, 8]
    rows = {"x": np.array([5.2, 1.1]), "y": np.ones(2), "class": np.array(["galaxy", "star"])}
    rows["is_primary"] = np.ones(2, bool)
    found = branches.trace(significance, Window.whole((3, 16)), rows, Cuts(2, 5, 1.5), fwhm=1.5)
    assert [(b.x, b.saddle, b.joins, b.verdict) for b in found] == [
        (1, 2, None, "kept: star"),
        (3, 20, 0, branches.TOO_SHALLOW),
        (5, 10, 0, "kept: galaxy"),
        (9, 2, None, branches.NO_ROW),
        (15, 2, None, branches.OUTSIDE),
        (7, 2, None, branches.TOO_LOW),
    ]
    assert found[0].areas.tolist() == [1, 3, 5]


def test_the_tree_of_a_bright_star_keeps_it(seen):
    stars = seen.catalog[seen.catalog["is_primary"] & (seen.catalog["class"] == "star")]
    (legend,) = seen.plot.tree(stars[stars["snr"].argmax()], 15).legends
    assert legend.texts[0].get_text() == "kept: star"


def test_a_packed_image_with_no_header_and_no_sources_can_be_looked_at(tmp_path):
    fits.writeto(tmp_path / "flat.fits", pixels := np.full((30, 40), 7, "f4"))
    (tmp_path / "bare.fits.gz").write_bytes(gzip.compress((tmp_path / "flat.fits").read_bytes()))
    run = skytree.run(tmp_path / "bare.fits.gz", out=tmp_path / "out", quiet=True)
    assert np.array_equal(run.image(), pixels)
    assert not run.segmentation().labels.size
    for name in "sources", "segments", "counts", "sizes", "p_star", "sky", "tiles", "psf":
        getattr(run.plot, name)().figure.canvas.draw()
    (tmp_path / "bare.fits.gz").unlink()
    with pytest.raises(skytree.SkytreeError, match=r"bare\.fits\.gz"):
        skytree.open(tmp_path / "out").image()


def test_mistakes_are_told_in_a_line(seen, tmp_path):
    copy = skytree.open(shutil.copytree(seen.directory, tmp_path / "copy"))
    (copy.directory / "tiles/tile1/noise.fits").unlink()
    (copy.directory / "tiles/tile2/model.npz").write_bytes(b"PK")
    for mistake, words in (
        (lambda: copy.image("tile9"), "no tile is called 'tile9'"),
        (lambda: copy.image("tile1", "background"), "no image is called 'background'"),
        (lambda: copy.image("tile1", "noise"), "add noise to output.check_images"),
        (lambda: copy.model("tile2"), "model.npz: is damaged"),
        (lambda: copy.model("tile1", [1, 2]), "rows: must be a selection"),
        (lambda: copy.model("tile1", copy.catalog["x", "y"]), "needs the column 'flux_total'"),
        (lambda: copy.psf(100, 100), "tile: must be a tile's name"),
        (lambda: copy.psf("tile1", np.nan, 3), "x: must be one number"),
        (lambda: copy.plot.image(x=5), "x: must be a range"),
        (lambda: copy.plot.sources(x=(900, 950)), "outside tile tile1"),
        (lambda: copy.plot.cutouts(copy.catalog[:0]), "no rows"),
        (lambda: copy.plot.colours("g", "r", "i"), "no column 'mag_total_g'"),
        (lambda: copy.plot.tiles("notes"), "not a number"),
    ):
        with pytest.raises(skytree.SkytreeError, match=words):
            mistake()
