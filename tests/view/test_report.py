"""report.html, read as a browser would."""

import base64
import io
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from scipy import ndimage

import skytree
from skytree import demo, demo_bands
from skytree.io.tables.catalog_sample import sample_rows
from skytree.view import report
from skytree.view.report.outliers import find_outliers

TILES = 5000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]
        self.texts += [value for name, value in attributes if name == "alt"]

    def handle_data(self, data):
        self.texts.append(data.strip())

    def greys(self, number):
        stored = base64.b64decode(self.addresses[number].partition(",")[2])
        return np.asarray(Image.open(io.BytesIO(stored)).convert("L"))


@pytest.fixture(scope="module")
def large(seen, tmp_path_factory):
    """The catalog of a survey of many tiles, made from a small one's rows. One tile is blurred."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "catalog.fits"
    with fits.open(seen.directory / "catalog.fits") as hdus:
        rows, tiles = (np.array(hdus[name].data) for name in ("CATALOG", "TILES"))
        rows, tiles = rng.choice(rows, 70_000), rng.choice(tiles, TILES)
        for name in "mag_total", "r50", "p_star", "ra", "dec":
            rows[name] += rng.normal(0, 0.2, len(rows))
        for name in "seeing", "depth_mag", "primary":
            tiles[name] = tiles[name].mean() + tiles[name].std() * rng.uniform(-2, 2, TILES)
        tiles["tile"][2:] = [f"t{number}" for number in range(2, TILES)]
        tiles["tile"][:2], tiles["seeing"][1] = ["tile1", "tile2"], 3.0
        tables = {"CATALOG": rows, "TILES": tiles}
        with path.open("wb") as file:
            file.write(hdus[0].header.tostring().encode())
            for name, table in tables.items():
                hdus[name].header["NAXIS2"] = len(table)
                file.write(hdus[name].header.tostring().encode() + table.tobytes())
                file.write(bytes(-file.tell() % 2880))
    return path


def test_the_report_has_the_runs_totals_and_plots_and_loads_nothing(seen):
    page = Page(seen.directory / "report.html")
    assert {"4 of 4", f"{seen.record['stars']}", "Number counts", "Seeing by tile"} <= {*page.texts}
    assert [address[:11] for address in page.addresses] == ["data:image/"] * 12
    assert not {"script", "link", "iframe"} & {*page.tags}
    assert "Report: " in seen.summary()


def test_the_residual_beside_a_tile_has_lost_its_sources(seen):
    page = Page(seen.directory / "report.html")
    assert "Less the sky and the model" in page.texts and "The PSF's pixels" in page.texts
    image, residual = (ndimage.uniform_filter(page.greys(n).astype(float), 9) for n in (0, 1))
    bright = image > 200
    assert bright.sum() > 100 and abs(np.median(residual[bright]) - np.median(residual)) < 40


def test_the_psf_has_its_stars_and_their_growth_curve_agrees_with_it(seen, monkeypatch, tmp_path):
    drawn = []
    monkeypatch.setattr(report.figures, "chart", lambda chart: drawn.append(chart) or "")
    done = {"tile1": (seen._images.described("tile1"), seen.directory / "tiles/tile1/rows.bin")}
    report.write_report(
        tmp_path / "report.html", seen.directory / "catalog.fits", seen.record, done
    )
    assert "Bright stars, and below each its residual" in Page(tmp_path / "report.html").texts
    psf, stars = next(chart for chart in drawn if chart.title == "Growth curve").series
    np.testing.assert_allclose(stars.y, psf.y[: len(stars.y)], atol=0.04)
    assert psf.y[0] < 0.2 and psf.y[-1] == pytest.approx(1, abs=0.02)


def test_a_band_with_no_stars_heads_the_report_and_ends_the_summary(tmp_path):
    stars = demo.observe(demo.random_sky((256, 256))).data
    fits.writeto(tmp_path / "field-r.fits", stars)
    fits.writeto(tmp_path / "field-u.fits", np.random.default_rng(0).normal(size=stars.shape))
    config = {"tiles": [tmp_path / "field-$band.fits"], "bands": ["r", "u"], "method": "tree"}
    run = skytree.run(config, {"psf.fwhm": {"r": 3}}, out=tmp_path / "out", quiet=True)
    assert run.summary().splitlines()[-1].startswith("WARNING (field in band u): too few stars")
    texts = Page(run.directory / "report.html").texts
    assert texts.index("No PSF for field in band u:") < texts.index("Needs attention")


def test_a_survey_of_three_bands_has_its_colours_drawn(tmp_path):
    run = skytree.run(demo_bands.write_bands(tmp_path, size=256), {"method": "tree"}, quiet=True)
    drawn = {"g − r against r", "r − i against i", "r − i against g − r"}
    assert drawn <= {*Page(run.directory / "report.html").texts}


def test_a_failed_tile_is_reported_first_and_its_name_stays_text(tmp_path):
    folder = tmp_path / "<b>M31 & é"
    folder.mkdir()
    fits.writeto(folder / "good.fits", demo.observe(demo.random_sky((200, 200))).data)
    (folder / "<i>bad.fits").write_text("no image")
    run = skytree.run(sorted(folder.iterdir()), out=folder / "<u>out", quiet=True)
    page = Page(run.directory / "report.html")
    assert {*run.failed.values(), str(run.directory), "1 of 2"} <= {*page.texts}
    assert "<i>bad" in "".join(run.failed.values()) and not {"i", "u"} & {*page.tags}
    assert "per megapixel per mag against −2.5 log flux_total" in page.texts
    assert page.texts.index(*run.failed.values()) < page.texts.index("1 of 2")


def test_a_cube_is_reported_along_its_spectrum(tmp_path):
    z, y, x = np.ogrid[-16:16, -24:24, -24:24]
    cube = np.random.default_rng(0).normal(size=(32, 48, 48)) + 9 * np.exp(
        -(x**2 + y**2 + z**2) / 8
    )
    fits.writeto(tmp_path / "cube.fits", cube.astype("f4"))
    run = skytree.run(tmp_path / "cube.fits", {"cube": True}, out=tmp_path / "out", quiet=True)
    assert "Along the spectrum" in Page(run.directory / "report.html").texts
    with pytest.raises(skytree.SkytreeError, match="is a cube"):
        run.image()


def test_the_report_chooses_no_plotting_back_end_and_goes_when_it_is_turned_off(seen, tmp_path):
    out = shutil.copytree(seen.directory, tmp_path / "out")
    (out / "report.html").unlink()
    script = f"""
import sys, pathlib, skytree
config = skytree.open({str(out)!r}).record["config"]
for wanted in True, False:
    run = skytree.run(config, {{"output.report": wanted}}, out={str(out)!r}, quiet=True)
    print((run.directory / "report.html").exists(), "matplotlib.pyplot" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.split() == ["True", "False", "False", "False"], printed.stderr


def test_a_report_of_thousands_of_tiles_is_small_and_names_the_odd_one(seen, large, tmp_path):
    names = [f"t{number}" for number in range(TILES)]
    record = seen.record | {
        "tiles": 2 * TILES,
        "failed": dict.fromkeys(names, "a long cause " * 500),
        "notes": {f"note {name}": names for name in names[:100]},
        "config": seen.record["config"] | {"tiles": [{"image": name} for name in names]},
    }
    done = {
        name: (seen._images.described(name), seen.directory / "tiles" / name / "rows.bin")
        for name in ("tile1", "tile2")
    }
    report.write_report(path := tmp_path / "report.html", large, record, done)
    assert path.stat().st_size < 1_000_000
    texts = Page(path).texts
    assert "tile2, which stands out in seeing (x 0 to 320, y 0 to 320)" in texts
    assert "Drawn from one row in 4." in texts


def test_a_sample_is_every_nth_row_as_astropy_reads_it(large):
    names = "is_primary", "class", "flags", "ra", "p_star"
    sample, step = sample_rows(large, "CATALOG", names, most=1100)
    expected = fits.getdata(large, "CATALOG")[::step]
    assert step == 64
    for name in names:
        np.testing.assert_array_equal(sample[name], expected[name])


def test_only_a_tile_far_beyond_the_surveys_scatter_stands_out(large):
    names = "status", "seeing", "depth_mag", "primary", "usable_pixels", "width", "height"
    tiles, _ = sample_rows(large, "TILES", names)
    tiles["primary"][7] *= 5
    found = {(outlier.index, outlier.quantity) for outlier in find_outliers(tiles)}
    assert found == {(1, "seeing"), (7, "sources per megapixel")}
