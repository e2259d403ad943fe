"""The notebooks run as they stand, and can be read without being run."""

import runpy
from pathlib import Path

import nbformat
import pytest

REFRESH = runpy.run_path(str(Path(__file__).parents[2] / "notebooks/refresh.py"))
each_notebook = pytest.mark.parametrize("path", REFRESH["NOTEBOOKS"], ids=lambda path: path.stem)
LARGEST_BYTES = 500_000
REAL = Path(__file__).parents[3] / "shared/real"
IMAGES = {
    "stripe82": ("sdss_stripe82/frame-r-000094-1-0012.fits.bz2", {"method": "tree"}),
    "jwst": ("jwst_uds/uds-test-f444w_sci.fits", {"input.zeropoint": 28.9, "psf.fwhm": 4}),
}
FOR_ANY_IMAGE = [path for path in REFRESH["NOTEBOOKS"] if "SETTINGS = " in path.read_text()]


def pictures_by_cell(notebook):
    return [
        sum(kind.startswith("image/") for output in cell.outputs for kind in output.get("data", ()))
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, so that the later notebooks resume the first one's run."""
    return tmp_path_factory.mktemp("notebooks")


@each_notebook
def test_a_notebook_runs_and_draws_the_pictures_that_it_stores(path, folder, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    stored = pictures_by_cell(nbformat.read(path, as_version=4))
    assert sum(stored) >= 4
    assert pictures_by_cell(REFRESH["execute"](path, folder)) == stored


@pytest.mark.skipif(not REAL.exists(), reason="needs ../shared/real")
@pytest.mark.parametrize("image", IMAGES)
def test_the_notebooks_for_any_image_run_on_a_real_one(image, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    file, settings = IMAGES[image]
    assert len(FOR_ANY_IMAGE) >= 4
    for path in FOR_ANY_IMAGE:
        notebook = REFRESH["execute"](path, tmp_path, PATH=str(REAL / file), SETTINGS=settings)
        assert sum(pictures_by_cell(notebook)) >= 4
    assert not (tmp_path / "skytree-demo").exists()


@each_notebook
def test_a_stored_notebook_is_small(path):
    assert path.stat().st_size < LARGEST_BYTES
