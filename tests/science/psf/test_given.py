"""A given PSF draws and measures stars as photutils draws them."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from photutils.psf import GriddedPSFModel, ImagePSF

import skytree
from psf_samples import drawn, field, grid, lopsided
from sky_samples import FWHM, add_stars, calibrate, lattice, noise
from skytree.core.errors import SkytreeError
from skytree.core.given import Given
from skytree.core.pixels import Window
from skytree.io.memory.psf import pictures_of
from skytree.science.psf.choice import windows_with
from skytree.science.psf.given import psf_of_pictures

REAL = Path(__file__).parents[4] / "shared/real/psfs"
SHAPE, GAIN = (256, 256), 1e6
MODELS = {
    "plain": ImagePSF(lopsided()),
    "narrow": ImagePSF(lopsided(4, fwhm=1.5), oversampling=4),
    "wide": ImagePSF(lopsided(reach=60, fwhm=12)),
    "varying": grid((-100, 128, 900), (0, 256)),
}


def assert_one_row_each(catalog, x, y, light):
    """A peak of the noise is let pass, if it is far from them all."""
    is_near = np.hypot(catalog["x"][:, None] - x, catalog["y"][:, None] - y).min(axis=1) < 20
    rows = catalog[catalog["is_primary"] & (is_near | (catalog["snr"] > 6))]
    nearest = np.hypot(rows["x"][:, None] - x, rows["y"][:, None] - y).argmin(axis=0)
    assert sorted(nearest) == list(range(len(rows)))
    np.testing.assert_allclose(rows["flux_psf"][nearest], light, rtol=0.02)
    assert set(rows["class"]) == {"star"}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_star_is_drawn_as_given_at_any_place(model):
    psf = psf_of_pictures(pictures_of(model, None, SHAPE), SHAPE)
    for x, y in (20.3, 230.6), (170.5, 90.1):
        offsets, expected = np.arange(-12, 13), drawn(model, x, y, 12)
        star = psf.light(x, y, offsets - x % 1, offsets[:, None] - y % 1)
        assert abs(star - expected).sum() < 0.015
        assert psf.stamp(x, y).sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ["plain", "narrow", "varying"])
def test_stars_get_one_row_each_and_their_flux(name):
    image, *truth = field(MODELS[name])
    found = skytree.extract(image, psf=MODELS[name], gain=GAIN)
    assert not [note for note in found.notes if "psf" in note]
    assert_one_row_each(found.catalog, *truth)


@pytest.mark.skipif(not REAL.exists(), reason="needs ../shared/real")
@pytest.mark.parametrize(
    "name", ["psf-ceers-nrca5-f444w.fits", "STDPSF_NRCAL_F444W.fits", "PSFSTD_WFC3IR_F160W.fits"]
)
def test_a_space_telescopes_stars_get_one_row_each_and_their_flux(name):
    path = str(REAL / name)
    is_grid = "STD" in name
    model = GriddedPSFModel.read(path, format="stdpsf") if is_grid else ImagePSF(fits.getdata(path))
    image, *truth = field(model, (416, 416), 104, (2e3, 1e5), half=50)
    assert_one_row_each(skytree.extract(image, psf=path, gain=GAIN).catalog, *truth)


def test_a_pictures_negative_light_makes_no_rows_and_biases_no_flux():
    picture = lopsided()
    picture[:3] = picture[-3:] = -3e-5  # as where too much sky was taken from a stack
    image, x, y, light = field(ImagePSF(picture.clip(0)), fluxes=(1e4, 3e5))
    assert_one_row_each(skytree.extract(image, psf=picture, gain=GAIN).catalog, x, y, light)


@pytest.mark.parametrize(
    ("picture", "cause"),
    [(np.pad([[1.0]], 7), "narrower than a pixel"), (lopsided(reach=200, fwhm=80), "limit is 50")],
)
def test_a_picture_that_is_no_star_is_refused(picture, cause):
    with pytest.raises(SkytreeError, match=f"^psf: .*{cause}"):
        skytree.extract(noise((64, 64)), psf=picture)


@pytest.mark.parametrize(
    ("picture", "doubt"),
    [
        (lopsided(lobe=0.25), None),
        (lopsided(lobe=0.25, angle=3), "differs in shape"),
        (lopsided(lobe=0.25, fwhm=3.6), "times as wide"),
    ],
)
def test_a_picture_that_the_stars_contradict_is_noted(picture, doubt):
    image = field(ImagePSF(lopsided(lobe=0.25)))[0]
    notes = calibrate(image, psf_image=pictures_of(picture, None, SHAPE)).notes
    assert [doubt in note for note in notes] == ([True] if doubt else [])


def test_chosen_stars_outvote_a_tighter_sequence_of_other_sources():
    x, y = lattice(SHAPE, 50)
    image = add_stars(noise(SHAPE), x, y, 5e3, np.where(np.arange(len(x)) < 2, FWHM, 2 * FWHM))
    assert calibrate(image).summary["fwhm"] == pytest.approx(2 * FWHM, rel=0.03)
    chosen = calibrate(image, given=Given(stars=np.column_stack([x, y])[:2].round()))
    assert chosen.summary["fwhm"] == pytest.approx(FWHM, rel=0.03)
    assert chosen.psf.stars == 2 and not chosen.notes
    for nowhere in np.zeros((0, 2)), np.array([[50.0, 50.0]]):
        usual = calibrate(image, given=Given(stars=nowhere))
        assert usual.psf.stars > 2 and "no star of psf.stars" in usual.notes[0]


def test_a_large_tile_is_searched_where_the_chosen_stars_are():
    usual, places = [Window(1024, 2048, 1024, 2048)] * 2, np.array([[9.0, 9], [8000, 5000]])
    windows = windows_with(places, usual, (9000, 9000))
    assert [window.holds(*places.T).tolist() for window in windows] == [[1, 0], [0, 1]]


@pytest.fixture(scope="module")
def two_bands(tmp_path_factory):
    """A run on the sum of a band whose PSF is given oversampled, and of one whose is not."""
    folder = tmp_path_factory.mktemp("bands")
    for band, model in ("g", MODELS["narrow"]), ("r", MODELS["plain"]):
        fits.writeto(folder / f"field-{band}.fits", field(model)[0])
        fits.writeto(folder / f"psf-{band}.fits", model.data)
    config = {"tiles": [folder / "field-$band.fits"], "bands": ["g", "r"]}
    config["psf"] = {"image": folder / "psf-$band.fits", "oversampling": {"g": 4}}
    config["input"] = {"gain": GAIN, "zeropoint": 25}
    settings = {"detection.band": "sum", "output.psf": True, "output.report": False}
    return skytree.run(config, settings, out=folder / "out", quiet=True)


def test_each_band_has_its_own_psf_and_so_has_their_sum(two_bands):
    _, *truth = field(MODELS["plain"])
    assert_one_row_each(two_bands.catalog, *truth)
    rows = two_bands.catalog[two_bands.catalog["snr"] > 100]
    np.testing.assert_allclose(rows["flux_psf_g"], rows["flux_psf_r"], rtol=0.02)
    assert two_bands.record["config"]["psf"]["oversampling"] == {"g": 4, "r": None}
    for band, name in ("g", "narrow"), ("r", "plain"):
        model = GriddedPSFModel.read(str(two_bands.directory / f"tiles/field/psf_{band}.fits"))
        assert abs(drawn(model, 30.4, 50.8) - drawn(MODELS[name], 30.4, 50.8)).sum() < 0.015


def test_a_psf_from_chosen_stars_is_read_by_photutils_and_by_skytree(tmp_path):
    shape = (256, 384)
    image, x, y, _ = field(grid((0, 1500), (0, 256)), shape, 48, (3e3, 3e4), half=14)
    fits.writeto(tmp_path / "field.fits", image)
    Table({"x": x[1:], "y": y[1:]}).write(tmp_path / "field.csv")
    settings = {"psf.stars": tmp_path / "$tile.csv", "output.psf": True, "output.report": False}
    run = skytree.run(tmp_path / "field.fits", settings, out=tmp_path / "out", quiet=True)
    assert len(x) / 2 < run.tiles["psf_stars"][0] < len(x)
    path = str(run.directory / "tiles/field/psf.fits")
    again = skytree.extract(image, psf=path, gain=GAIN, method="tree")
    for place in (30, 220), (350, 40):
        stars = run.psf("field", *place), again.psf(*place)
        first, second = (s[len(s) // 2 - 8 :, len(s) // 2 - 8 :][:17, :17] for s in stars)
        assert abs(drawn(GriddedPSFModel.read(path), *place) - first).sum() < 0.005
        assert abs(second - first).sum() < 0.005
