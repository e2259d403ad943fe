"""Each artefact is taken out and noted, and what only resembles one is left alone."""

import numpy as np
import pytest
from scipy import ndimage

from sky_samples import (
    Observation,
    add_galaxy,
    add_stars,
    calibrate,
    lattice,
    moffat,
    noise,
    sersic,
)
from skytree.core.given import Given
from skytree.flags import Flag

SHAPE = (576, 640)
ROWS, COLUMNS = np.indices(SHAPE)
X, Y = lattice(SHAPE, 48) + np.random.default_rng(1).uniform(-12, 12, (2, 156))
FLUXES = np.random.default_rng(2).permutation(np.geomspace(200, 5000, len(X)))
MOST_FALSE = 6  # the noise alone gives about two


def sky():
    return add_stars(noise(SHAPE) + 200, X, Y, FLUXES)


def off_line(degrees, x=COLUMNS, y=ROWS):
    return (y - 300) * np.cos(np.radians(degrees)) - (x - 310) * np.sin(np.radians(degrees))


def trail(degrees, height):
    return height * moffat(off_line(degrees), beta=2.5) / moffat(0, beta=2.5)


def filaments():
    clouds = ndimage.gaussian_filter(noise(SHAPE, 5), 24)
    return 20 * ndimage.gaussian_filter(np.exp(-((6 * clouds / clouds.std()) ** 2)), 5)


def bad_column():
    return 6.0 * (COLUMNS == 335) * (ROWS > 150)


ARTEFACTS = {
    "a faint trail": (lambda: trail(-21, 1.5), "trail"),
    "a bright, steep trail": (lambda: trail(74, 30), "trail"),
    "two trails": (lambda: trail(10, 4) + trail(135, 8), "trail"),
    "stripes along rows": (lambda: 0.5 * noise((SHAPE[0], 1), 3), "row stripes"),
    "stripes along columns": (lambda: 0.5 * noise(SHAPE[1], 3), "column stripes"),
    "four amplifiers": (lambda: np.array([0, 3, -1, 1.5])[COLUMNS // 160], "steps"),
    "a bad column": (bad_column, "1 bad column"),
    "fringes": (lambda: 1.5 * np.sin(off_line(30) / 7 + np.sin(COLUMNS / 150)), "fringes"),
}


@pytest.mark.parametrize(("light", "words"), ARTEFACTS.values(), ids=ARTEFACTS)
def test_an_artefact_is_noted_makes_no_rows_and_leaves_the_stars_their_light(light, words, method):
    seen = Observation(sky() + light(), method=method)
    assert any(words in note for note in seen.calibration.notes)
    found, rows = seen.match(X, Y)
    assert found.mean() > 0.97 and len(seen.primary) - len(rows) <= MOST_FALSE
    assert np.quantile(abs(rows["flux_psf"] / FLUXES[found] - 1), 0.9) < 0.1  # noise gives 0.04


@pytest.mark.parametrize(
    "dark", [COLUMNS < 24, np.hypot(COLUMNS - 320, ROWS - 288) > 340], ids=["overscan", "corners"]
)
def test_pixels_that_no_light_reached_are_masked(dark, method):
    seen = Observation(np.where(dark, 170 + 0.3 * noise(SHAPE, 4), sky()), method=method)
    np.testing.assert_array_equal(seen.check_image("mask") > 0, dark)
    assert len(seen.primary) - len(seen.match(X, Y, radius=3)[1]) <= MOST_FALSE


def test_filaments_make_few_rows(method):
    seen, left = (
        Observation(sky() + filaments(), method=method, given=Given(artefacts=sought))
        for sought in (True, False)
    )
    found, rows = seen.match(X, Y)
    assert found.mean() > 0.97 and (rows["flags"] & Flag.NEBULA).all()
    assert len(seen.primary) - len(rows) < (len(left.primary) - len(left.match(X, Y)[1])) / 2
    assert np.median(rows["flux_psf"] / FLUXES[found]) == pytest.approx(1, abs=0.1)


def test_rows_and_pixels_on_a_trail_are_flagged():
    seen = Observation(add_stars(sky() + trail(40, 5), 310, 300, 2000), method="tree")
    assert seen.at(310, 300)["flags"] & Flag.TRAIL
    flagged = seen.rows[seen.rows["flags"] & Flag.TRAIL > 0]
    assert abs(off_line(40, flagged["x"], flagged["y"])).max() < 7
    marked, distance = seen.check_image("mask") & 16 > 0, abs(off_line(40))
    assert marked[distance < 2].mean() > 0.95 and not marked[distance > 7].any()


def ghost(radius, level, x=330, y=270):
    """The pupil, out of focus: a little oval and vignetted, with a hole and four struts."""
    z = (COLUMNS - x + 1j * (ROWS - y)) * np.exp(0.5j) / radius
    lit = (np.hypot(z.real, z.imag / 0.94) < 1) & (abs(z) > 0.35)
    lit &= np.minimum(abs(z.real), abs(z.imag)) > 0.02
    return level * ndimage.gaussian_filter(lit * (1 + 0.2 * z.real), 1.3)


@pytest.mark.parametrize("given", [(60, 1.5), (150, 0.8), (110, 2, 590, 200), (150, 12)])
def test_a_ghost_is_flagged_makes_few_rows_and_leaves_the_sources_their_light(given, method):
    light = ghost(*given)
    seen = Observation(add_galaxy(sky() + light, 360, 280, sersic(1, 8, 3e4)), method=method)
    assert sum("a ghost" in note for note in seen.calibration.notes) == 1
    found, rows = seen.match(X, Y)
    assert found.mean() > 0.97 and len(seen.primary) - len(rows) - 1 <= MOST_FALSE
    assert np.quantile(abs(rows["flux_psf"] / FLUXES[found] - 1), 0.9) < 0.1
    assert seen.at(360, 280)["flux_total"] == pytest.approx(3e4, rel=0.15)

    marked, gap = seen.check_image("mask") & 64 > 0, ndimage.distance_transform_edt(light < 0.2)
    assert marked[gap == 0].all() and not marked[gap > 0.4 * given[0]].any()
    is_flagged = seen.rows["flags"] & Flag.GHOST > 0
    assert marked[seen.rows["peak_y"], seen.rows["peak_x"]].tolist() == is_flagged.tolist()


def test_artefacts_are_left_in_if_the_user_says_so():
    seen = Observation(sky() + trail(40, 5), method="tree", given=Given(artefacts=False))
    assert not seen.calibration.notes and len(seen.primary) > len(X) + MOST_FALSE


def test_chunks_give_the_whole_tiles_rows():
    image = sky() + trail(25, 5) + ARTEFACTS["stripes along rows"][0]() + filaments()
    whole, chunked = (Observation(image, method="tree", chunk=side).rows for side in (None, 192))
    assert chunked["key"].tolist() == whole["key"].tolist()
    np.testing.assert_allclose(chunked["flux_total"], whole["flux_total"], rtol=1e-3)


def spiral():
    radius, angle = np.hypot(COLUMNS - 320, ROWS - 288), np.arctan2(ROWS - 288, COLUMNS - 320)
    disc = add_galaxy(np.zeros(SHAPE), 320, 288, sersic(1, 70, 1e6))
    return sky() + disc * (1 + 0.8 * np.sin(2 * angle + 6 * np.log1p(radius)))


LOOKALIKES = {
    "a plain sky": sky,
    "an edge-on galaxy": lambda: add_galaxy(sky(), 320, 288, sersic(1, 22, 2e5, 0.08, 30)),
    "a spiral": spiral,
    "a grid of stars": lambda: add_stars(noise(SHAPE), *lattice(SHAPE, 32), 3000),
    "a close grid of stars": lambda: add_stars(noise(SHAPE), *lattice(SHAPE, 16), 250),
    "a planet": lambda: noise(SHAPE) + 500 * (np.hypot(COLUMNS - 320, ROWS - 288) < 150),
}


@pytest.mark.parametrize("image", LOOKALIKES.values(), ids=LOOKALIKES)
def test_what_only_looks_like_an_artefact_is_left(image):
    artefacts = calibrate(image(), method="tree").detector.artefacts
    assert not (artefacts.notes or artefacts.nebulae)


@pytest.mark.parametrize("rate", [0.02, 0.3, 2])
def test_sparse_photons_make_no_rows_and_stars_keep_their_counts(rate, method):
    light = add_stars(np.full(SHAPE, float(rate)), X, Y, FLUXES)
    seen = Observation(np.random.default_rng(0).poisson(light), method=method)
    assert any("Poisson" in note for note in seen.calibration.notes)
    found, rows = seen.match(X, Y)
    assert found.mean() > 0.97 and len(seen.primary) - len(rows) <= MOST_FALSE
    assert np.median(rows["flux_psf"] / FLUXES[found]) == pytest.approx(1, abs=0.04)
