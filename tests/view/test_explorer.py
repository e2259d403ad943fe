"""The explorer, used with a mouse in a real browser that has no network."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import skytree
from skytree import demo, demo_bands
from skytree.cli import main
from skytree.flags import Flag

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 60_000  # ms
expect.set_options(timeout=PATIENCE)


class Page:
    """`faults` are the console's errors and warnings, exceptions, and attempts to load anything."""

    def __init__(self, browser, path):
        self.tab = browser.new_page(offline=True, viewport={"width": 1300, "height": 950})
        self.faults = []
        self.tab.on("console", lambda m: m.type != "log" and self.faults.append(m.text))
        self.tab.on("pageerror", lambda error: self.faults.append(error.stack))
        self.tab.on("request", lambda r: r.url[:4] == "http" and self.faults.append(r.url))
        self.tab.goto(path.as_uri())
        self.frame = self.tab.frames[-1]
        self.frame.wait_for_selector("body.ready", timeout=PATIENCE)
        self.settle()

    def settle(self):
        for _ in range(4):
            self.frame.evaluate("new Promise(requestAnimationFrame)")

    def on_screen(self, plot, x, y):
        box = self.frame.locator(f"#{plot}").bounding_box()
        across, down = self.frame.evaluate(
            """([name, x, y]) => {
                const { frame } = Bokeh.index.roots.find((view) => view.model.name === name);
                return [frame.x_scale.compute(x), frame.y_scale.compute(y)];
            }""",
            [plot, float(x), float(y)],
        )
        return box["x"] + across, box["y"] + down

    def click(self, plot, x, y):
        self.tab.mouse.click(*self.on_screen(plot, x, y))

    def drag(self, plot, start, end):
        self.tab.mouse.move(*self.on_screen(plot, *start))
        self.tab.mouse.down()
        self.tab.mouse.move(*self.on_screen(plot, *end), steps=3)
        self.tab.mouse.up()
        self.settle()

    def drawn(self, source, *columns):
        script = """([name, columns]) => {
            const found = Bokeh.documents.map((one) => one.get_model_by_name(name)).find(Boolean);
            return columns.map((column) => [...found.data[column]]);
        }"""
        return np.array(self.frame.evaluate(script, [source, columns or ("x", "y")])).T

    def row(self):
        lines = self.frame.locator("#row tr").all_inner_texts()
        return {line.split("\t")[0]: line.split("\t")[1] for line in lines}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    pages = []

    def visit(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        pages.append(Page(browser, path))
        return pages[-1]

    yield visit
    for page in pages:
        page.tab.close()
        assert not page.faults


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    survey = demo.write_survey(tmp_path_factory.mktemp("explored") / "input", size=320)
    return skytree.run(survey, {"method": "tree", "output.report": False}, quiet=True)


def rows_of(run, tile):
    return run.catalog[run.catalog["tile"] == tile]


def places(rows):
    return np.array(sorted(zip(rows["x"], rows["y"], strict=True)))


def test_a_click_on_a_source_shows_its_row_flags_cutouts_and_branch(run, visit):
    page, rows = visit(run.explore("tile2").html), rows_of(run, "tile2")
    flagged = rows[rows["flags"] & Flag.DUPLICATE > 0]
    source = flagged[flagged["snr"].argmax()]
    page.click("sky", source["x"], source["y"])
    expect(page.frame.locator("#source-title")).to_contain_text(str(source["id"]))
    assert page.frame.locator("#source-title").inner_text().endswith(source["class"])
    shown = page.row()
    assert shown.keys() == {*rows.colnames} and shown["class"] == source["class"]
    assert float(shown["mag_total"]) == pytest.approx(source["mag_total"], abs=1e-3)
    assert float(shown["ra"]) == pytest.approx(source["ra"], abs=1e-7)
    assert Flag.DUPLICATE.meaning in page.frame.locator("#flags").inner_text()
    captions = page.frame.locator("#cutouts figcaption").all_inner_texts()
    assert captions == ["image", "model", "residual", "segmentation"]
    greys = page.frame.evaluate(
        """[...document.querySelectorAll("#cutouts canvas")].map((c) =>
            c.getContext("2d").getImageData(c.width >> 1, c.height >> 1, 1, 1).data[0])"""
    )
    assert min(greys[:2]) > 200
    (levels, *_) = page.frame.evaluate(
        """Bokeh.documents.map((d) => d.get_model_by_name("branches")).find(Boolean).data.ys"""
    )
    assert max(levels) == pytest.approx(source["peak"], rel=0.3)
    expected = [source["mag_total"], np.log10(source["r50"])]
    np.testing.assert_allclose(page.drawn("plot picked"), [expected], rtol=1e-5)


def test_a_box_in_the_plot_marks_its_rows_on_the_image_and_the_other_way(run, visit):
    page, rows = visit(run.explore("tile1").html), rows_of(run, "tile1")
    magnitude, size = np.array(rows["mag_total"]), np.log10(np.array(rows["r50"]))
    order = np.sort(magnitude)
    widest = 10 + np.diff(order[10:40]).argmax()  # so that a screen pixel decides nothing
    limit = order[widest : widest + 2].mean()
    page.drag("plot", (limit, size.max() + 0.02), (order[0] - 0.3, size.min() - 0.02))
    marked = np.array(sorted(map(tuple, page.drawn("sky selected"))))
    np.testing.assert_allclose(marked, places(rows[magnitude < limit]), atol=1e-3)

    page.frame.locator("#sky .bk-tool-icon-box-select").click()
    page.drag("sky", (160, 318), (1, 1))
    assert len(page.drawn("plot selected")) == pytest.approx(np.sum(rows["x"] < 160), abs=2)
    page.frame.locator("#clear").click()
    assert not len(page.drawn("sky selected"))


def test_a_click_in_the_plot_brings_the_source_into_view(run, visit):
    page, rows = visit(run.explore("tile1").html), rows_of(run, "tile1")
    source = rows[rows["mag_total"].argmin()]
    page.click("plot", source["mag_total"], np.log10(source["r50"]))
    expect(page.frame.locator("#source-title")).to_contain_text(str(source["id"]))
    page.settle()
    box = page.frame.locator("#sky").bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    assert page.on_screen("sky", source["x"], source["y"]) == pytest.approx(middle, abs=30)


def test_each_layer_changes_the_picture(run, visit):
    page, pictures = visit(run.explore().html), set()
    assert page.drawn("names", "text").ravel().tolist() == list(run.tiles["tile"])
    assert len(page.drawn("outlines")) == len(run.catalog)
    for control in "[value=image]", "[value=model]", "[value=residual]", "#show-segments":
        page.frame.locator(control).click()
        page.settle()
        pictures.add(page.frame.locator("#sky").screenshot())
    assert len(pictures) == 4


def test_of_very_many_rows_it_draws_a_sample_says_so_and_keeps_the_odd_one(run, visit):
    rng, many = np.random.default_rng(0), skytree.open(run.directory)
    rows = rows_of(run, "tile1")
    many.catalog = rows = rows[rng.integers(len(rows), size=100_000)]
    rows["x"], rows["y"] = rng.uniform(0, 319, (2, len(rows)))
    rows["mag_total"] = rng.normal(20, 1, len(rows))
    rows["id"][-1], rows["mag_total"][-1], rows["snr"][-1] = 42, 5, 1
    page = visit(many.explore("tile1").html)
    for status in "#sky-status", "#plot-status":
        expect(page.frame.locator(status)).to_contain_text("a sample")
        expect(page.frame.locator(status)).to_contain_text("of the 100,000 rows")
    assert len(page.drawn("outlines")) < 5000 and len(dots := page.drawn("dots")) < 20_000
    assert dots[:, 0].min() == 5
    page.click("plot", 5, np.log10(rows["r50"][-1]))
    expect(page.frame.locator("#source-title")).to_contain_text("Source 42,")


def test_in_a_notebook_it_plots_colours_and_a_users_text_stays_text(tmp_path, visit):
    name = "<img src=x onerror=alert(1)>&amp;\"'$$é"
    survey = demo_bands.write_bands(tmp_path, size=192)
    run = skytree.run(survey, {"method": "tree"}, out=tmp_path / name, quiet=True)
    run.catalog["x"].description = "</script><b>"
    page = visit(run.explore()._repr_html_())
    assert page.frame.locator("h1").inner_text() == f"skytree: {name}"
    assert not page.frame.locator("img, b").count()
    page.frame.locator("#plots").select_option("r − i against g − r")
    page.settle()
    colour = run.catalog["mag_total_g"] - run.catalog["mag_total_r"]
    assert page.drawn("dots")[:, 0].max() == pytest.approx(colour.max(), abs=1e-4)


def test_a_blank_array_has_an_explorer_too(visit):
    with pytest.warns(UserWarning, match="blank"):
        found = skytree.extract(np.ones((40, 60)), method="tree")
    page = visit(found.explore().html)
    page.click("sky", 20, 20)
    expect(page.frame.locator("#sky-status")).to_contain_text("0 rows in view")


def test_the_command_renews_its_own_page_and_spares_a_users(run, tmp_path, capsys):
    folder = shutil.copytree(run.directory, tmp_path / "run")
    for tile in "tile1", "tile2":
        assert main(["explore", str(folder), "--tile", tile]) == 0
        assert f'"name": "{tile}"' in (folder / "explore.html").read_text(encoding="utf-8")
    (folder / "explore.html").write_text("mine")
    assert main(["explore", str(folder)]) == 2 and "not be overwritten" in capsys.readouterr().err
    assert (folder / "explore.html").read_text() == "mine"


def test_it_says_what_it_leaves_out(run, monkeypatch):
    monkeypatch.setattr("skytree.view.explorer.content.MOST_PIXELS", 2 * 320**2)
    monkeypatch.setattr("skytree.view.explorer.content.MOST_ROWS", 50)
    html = run.explore().html
    assert "first 2 of 4 tiles" in html and "random sample: 50 of" in html
    assert "Only x 10 to 99 and y 0 to 320 of tile3" in run.explore("tile3", x=(10, 99)).html
    with pytest.raises(skytree.SkytreeError, match="outside tile tile1"):
        run.explore(x=(900, 950))
