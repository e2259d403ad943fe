"""The whole science, on images that nobody had in mind."""

import numpy as np
import pytest

from sky_samples import Observation, add_galaxy, add_stars, sersic, starry
from skytree.catalog.sources import FLUXES, MEASURED
from skytree.core.pixels import Pixels

CHECK_IMAGES = ("sky", "noise", "significance", "residual", "depth", "mask")


def test_every_declared_column_is_filled():
    rng, image = np.random.default_rng(0), starry((384, 420))
    add_stars(image, *rng.uniform(0, 384, (2, 60)), 10 ** rng.uniform(1.5, 4, 60))
    for x, y in rng.uniform(0, 384, (25, 2)):
        add_galaxy(image, x, y, sersic(1, rng.uniform(1.5, 5), 10 ** rng.uniform(2, 3.5)), half=30)
    add_galaxy(image, 200, 190, sersic(1, 22, 8e4, 0.6, 30), half=150)
    rows = Observation(image).rows
    assert {column.name for column in MEASURED} <= set(rows.colnames)
    for kind in FLUXES:
        known = rows["area"] > 0 if kind == "iso" else True
        assert (np.isfinite(rows[f"flux_{kind}"]) == known).all(), kind
        assert ((rows[f"fluxerr_{kind}"] > 0) == known).all(), kind


def stars(rng, shape, fwhm=3.0):
    x, y = rng.uniform(0, shape[1], 12), rng.uniform(0, shape[0], 12)
    return add_stars(np.zeros(shape), x, y, fwhm**2 * 10 ** rng.uniform(1, 3.5, 12), fwhm)


def sky(rng, shape, fwhm=3.0):
    return stars(rng, shape, fwhm) + rng.normal(size=shape)


def scattered(rng, image, share, values):
    return np.where(rng.random(image.shape) < share, rng.choice(values, image.shape), image)


def one_bright_pixel(rng, image):
    image.flat[rng.integers(image.size)] = 10 ** rng.uniform(1, 30)
    return image


AWKWARD = {
    "plain": sky,
    "mostly NaN": lambda rng, shape: scattered(rng, sky(rng, shape), 0.9, [np.nan]),
    "all NaN": lambda rng, shape: np.full(shape, np.nan),
    "infinite": lambda rng, shape: scattered(rng, sky(rng, shape), 0.05, [np.inf, -np.inf]),
    "huge": lambda rng, shape: 1e33 * sky(rng, shape),
    "tiny": lambda rng, shape: 1e-36 * sky(rng, shape),
    "fill values": lambda rng, shape: scattered(rng, sky(rng, shape), 0.002, [-1e30, 3e38]),
    "negative": lambda rng, shape: -sky(rng, shape),
    "constant": lambda rng, shape: np.full(shape, 7.0),
    "ramp": lambda rng, shape: np.indices(shape).sum(axis=0) * rng.random(),
    "noiseless": stars,
    "low counts": lambda rng, shape: rng.poisson(0.03 + stars(rng, shape) / 100),
    "one pixel in noise": lambda rng, shape: one_bright_pixel(rng, rng.normal(size=shape)),
    "one pixel alone": lambda rng, shape: one_bright_pixel(rng, np.zeros(shape)),
    "half clipped": lambda rng, shape: np.minimum(sky(rng, shape), 0.5),
    "all saturated": sky,
    "sharp": lambda rng, shape: sky(rng, shape, fwhm=1.2),
    "blurred": lambda rng, shape: sky(rng, shape, fwhm=15),
}
SHAPES = [(1, 1), (1, 200), (150, 1), (2, 2), (3, 3), (40, 7), (33, 65), (130, 129)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_image_gives_a_sound_catalog_and_no_warning(kind):
    for seed, shape in enumerate(2 * SHAPES):
        rng = np.random.default_rng([seed, *kind.encode()])
        weight = rng.uniform(-0.2, 2, shape).clip(0).astype("f4") if rng.random() < 0.3 else None
        saturated = np.ones(shape, bool) if kind == "all saturated" else None
        pixels = Pixels(AWKWARD[kind](rng, shape).astype("f4"), weight, saturated)
        fwhm = rng.choice([1.2, 3, 15]) if seed >= len(SHAPES) else None
        seen = Observation(pixels, apertures=(3,), fwhm=fwhm, gain=rng.choice([None, 2.0]))

        rows, case = seen.rows, (seed, shape)
        assert len(set(rows["key"])) == len(rows), case
        assert set(rows["parent_key"]) | set(seen.segmentation.flat) <= {0, *rows["key"]}, case
        for name, length in zip("yx", shape, strict=True):
            assert (abs(rows[name] - length / 2) < length / 2 + 5).all(), case
        assert not np.isinf(rows["flux_total"]).any(), case
        assert all(seen.check_image(name).shape == shape for name in CHECK_IMAGES), case


@pytest.mark.parametrize("value", [0.0, 7.0, np.nan])
def test_a_blank_image_has_no_rows_and_says_why(value):
    seen = Observation(np.full((50, 60), value))
    assert not len(seen.rows) and "blank or constant" in seen.calibration.notes[0]


def test_a_noiseless_image_gives_its_stars_and_no_more():
    x, y = np.array([[40.2, 100.7, 150.1, 60.5], [50.4, 140.9, 60.3, 160.6]])
    seen = Observation(add_stars(np.zeros((200, 200)), x, y, [1e3, 2e3, 4e3, 8e3]))
    assert len(seen.primary) == 4
    np.testing.assert_allclose(seen.at(x, y, 0.1)["flux_auto"], [1e3, 2e3, 4e3, 8e3], rtol=0.03)


def test_a_wild_pixel_does_not_cost_the_image_its_sources():
    image = starry()
    image[100, 100], image[150, 60] = 1e30, -1e30  # as some programs mark a bad pixel
    assert len(Observation(image).primary) == len(Observation(starry()).primary)
