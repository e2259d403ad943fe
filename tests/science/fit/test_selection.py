"""One primary row for each real object: knots, spikes and defects are flagged instead."""

import numpy as np
import pytest

from sky_samples import Observation, add_galaxy, add_stars, lattice, sersic, starry
from skytree.flags import Flag

SHAPE, MIDDLE, SATURATION = (384, 384), 192, 2000.0


@pytest.mark.parametrize("saturation", [SATURATION, None], ids=["given", "unknown"])
def test_a_saturated_star_with_a_bleed_trail_and_spikes_is_one_star(saturation):
    image = add_stars(starry(SHAPE), MIDDLE + 0.3, MIDDLE - 0.2, 1e6)
    dy, dx = np.indices(SHAPE) - MIDDLE
    across = np.minimum(abs(dx - dy), abs(dx + dy)) / np.sqrt(2)
    image += 2e4 * np.exp(-0.5 * (across / 1.3) ** 2) / (np.hypot(dx, dy) + 10) ** 2
    image[MIDDLE - 40 : MIDDLE + 35, MIDDLE - 1 : MIDDLE + 2] = SATURATION
    add_stars(image, MIDDLE + 60, MIDDLE + 8, 400)
    seen = Observation(np.minimum(image, SATURATION), saturation=saturation)

    star, bystander = seen.at([MIDDLE, MIDDLE + 60], [MIDDLE, MIDDLE + 8])
    around = seen.near(MIDDLE, MIDDLE, 150)
    shreds = around[~np.isin(around["key"], [star["key"], bystander["key"]])]
    # The yardstick allows 1.5 a star. None may be a piece of a spike or of the trail.
    assert len(shreds) <= 1 and (np.hypot(shreds["x"] - MIDDLE, shreds["y"] - MIDDLE) < 22).all()
    assert star["class"] == "star" and star["flags"] & Flag.SATURATED
    assert bystander["flux_total"] == pytest.approx(400, rel=0.1)
    parts = seen.rows[seen.rows["parent_key"] == star["key"]]
    assert len(parts) and (parts["flags"] & Flag.SPIKE).all()


def test_cosmic_rays_and_hot_pixels_give_no_primary_row():
    rng, image = np.random.default_rng(0), starry(SHAPE)
    y, x = np.mgrid[70:320:30, 40:350:30].reshape(2, -1)
    for number, height in enumerate(np.geomspace(12, 1e4, len(x))):
        steps, (dx, dy) = np.arange(number % 3 * 4 + 1), rng.uniform(-1, 1, 2)
        rows, columns = (y[number] + dy * steps).astype(int), (x[number] + dx * steps).astype(int)
        image[rows, columns] += height * rng.uniform(0.6, 1, len(steps))
    assert len(Observation(image).primary) == len(Observation(starry(SHAPE)).primary)


def test_a_cosmic_ray_on_a_star_is_not_counted_in_its_flux():
    image = add_stars(starry(), 128.3, 127.8, 1000)
    image[129, 131] += 800
    (star,) = Observation(image).near(128.3, 127.8, 20)
    assert star["flux_total"] == pytest.approx(1000, rel=0.04) and star["flags"] & Flag.MASKED


@pytest.mark.parametrize(
    "masked",
    [np.s_[128, 128], np.s_[127:130, 127:130], np.s_[126:129, 128:131], np.s_[:, 128:130]],
    ids=["pixel", "core", "half the core", "columns"],
)
@pytest.mark.parametrize("kind", ["star", "galaxy"])
def test_nan_in_a_core_neither_moves_nor_loses_the_source(kind, masked):
    image = starry()
    if kind == "star":
        add_stars(image, 128.3, 127.8, 4000)
    else:
        add_galaxy(image, 128.3, 127.8, sersic(1, 4, 4000, 0.6, 30), half=50)
    image[masked] = np.nan
    (row,) = Observation(image).near(128.3, 127.8, 25)
    assert np.hypot(row["x"] - 128.3, row["y"] - 127.8) < 0.15
    assert row["flags"] & Flag.MASKED and row["class"] == kind
    assert [row["flux_total"], row["flux_auto"]] == pytest.approx([4000, 4000], rel=0.07)


def test_sources_that_an_edge_cuts_are_flagged_and_keep_their_flux():
    x, y = np.array([[0.8, 254.3, 128, 30], [90, 160, 128, 128]])
    stars = Observation(add_stars(starry(), x, y, 2000)).at(x, y, radius=0.2)
    assert (stars["flags"] & Flag.EDGE > 0).tolist() == [True, True, False, False]
    np.testing.assert_allclose(stars["flux_total"], 2000, rtol=0.04)


def test_a_star_whose_saturated_core_was_patched_over_is_one_star():
    image = add_stars(starry(SHAPE), MIDDLE + 0.3, MIDDLE - 0.2, 2e6)
    core = image > 2000
    image[core] = 2000 * np.random.default_rng(0).uniform(1, 1.6, core.sum())
    (star,) = Observation(image).near(MIDDLE, MIDDLE, 20)
    assert star["class"] == "star" and star["flags"] & Flag.SATURATED
    assert np.hypot(star["x"] - MIDDLE, star["y"] - MIDDLE) < 1


def test_no_galaxy_grows_along_a_spike_beside_a_star():
    image = add_stars(starry(SHAPE), MIDDLE, MIDDLE, 1e6)
    y, x = np.indices(SHAPE) - MIDDLE
    turned = (x + 1j * y) * np.exp(-0.6j)
    for across in turned.real, turned.imag:
        image += np.exp(-0.5 * (across / 1.5) ** 2) * 100 / (1 + (abs(turned) / 20) ** 2)
    offsets = (np.array([85, 95, 105, 115]) + 3j) * 1j ** np.arange(4)
    beside = MIDDLE * (1 + 1j) + offsets * np.exp(0.6j)
    seen = Observation(add_stars(image, beside.real, beside.imag, 500).clip(max=3000))
    assert seen.match(beside.real, beside.imag, radius=2)[0].all()
    assert len(seen.near(MIDDLE, MIDDLE, 140)) - len(seen.near(MIDDLE, MIDDLE, 20)) == len(beside)


def test_the_far_end_of_a_spike_makes_no_rows():
    image = add_stars(starry(SHAPE), MIDDLE, MIDDLE, 1e6)
    y, x = np.indices(SHAPE) - MIDDLE
    turned = (x + 1j * y) * np.exp(-0.6j)
    height = 60 / (1 + (abs(turned) / 20) ** 2) * (abs(turned) < 120)
    for across in turned.real, turned.imag:
        image += np.exp(-0.5 * (across / 1.5) ** 2) * height
    seen = Observation(image.clip(max=3000))
    assert len(seen.near(MIDDLE, MIDDLE, 140)) == len(seen.near(MIDDLE, MIDDLE, 20))


def test_a_bright_close_pair_is_not_taken_for_a_patched_core():
    x, y = MIDDLE + np.array([-2.2, 2.2]), np.full(2, MIDDLE)
    rows = Observation(add_stars(starry(SHAPE), x, y, 1e5)).at(x, y)
    assert not (rows["flags"] & Flag.SATURATED).any()
    np.testing.assert_allclose(rows["flux_total"], 1e5, rtol=0.05)


def test_a_line_of_neighbours_far_from_a_saturated_star_is_no_spike():
    middle, offset = 384 + 384j, 280 * np.exp(0.3j)
    line = middle + offset * np.array([1, 0.4, 0.55, 0.75, 1.25, -0.4, -0.55, -0.75, -1, -1.25])
    image = add_stars(starry((768, 768)), line.real, line.imag, 120)
    seen = Observation(add_stars(image, 384, 384, 1e6).clip(max=SATURATION), saturation=SATURATION)
    assert seen.match(line.real, line.imag)[0].all()


def test_a_compact_galaxy_does_not_stand_in_for_a_dwarf_beside_it():
    image, (x, y) = starry((768, 768)), lattice((768, 768), 190)
    for x0, y0 in zip(x, y, strict=True):
        add_galaxy(image, x0, y0, sersic(0.7, 26, 1500), half=90)
        add_galaxy(image, x0 + 4, y0 + 14, sersic(1, 1.2, 450), half=20)
    seen = Observation(image)
    for x0, y0 in zip(x, y, strict=True):
        rows = seen.near(x0, y0, 26)
        fluxes = np.sort(rows["flux_total"][rows["snr"] > 5])  # a few noise peaks are rows too
        np.testing.assert_allclose(fluxes, [450, 1500], rtol=0.35)
