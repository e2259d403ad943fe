"""Dead pixels and fill values are masked, and cost no more than NaN does."""

import numpy as np
import pytest

from sky_samples import Observation, add_stars, lattice, noise

SHAPE = (384, 384)
X, Y = lattice(SHAPE, 32)
BORDER = np.pad(np.zeros((364, 364), bool), 10, constant_values=True)
FAULTS = {
    "a patch of -9999": (np.s_[100:120, 200:220], -9999),
    "a border of -1e30": (BORDER, -1e30),
    "a dead column": (np.s_[:, 130], 0),
    "a dead amplifier": (np.s_[300:, :190], -50),
    "padding at the sky's level": (np.s_[:, :150], 100.5),
    "a gap between chips, filled with the sky": (np.s_[:, 140:180], 100),
    "one dead pixel": (np.s_[64, 64], -500),
}


def sky():
    return add_stars(noise(SHAPE) + 100, X, Y, np.geomspace(100, 1e4, len(X)))


@pytest.mark.parametrize(("place", "value"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_the_catalog_that_nan_gives_and_is_counted(place, value, method):
    spoiled, blank = sky(), sky()
    spoiled[place], blank[place] = value, np.nan
    seen, expected = (Observation(image, method=method) for image in (spoiled, blank))
    assert seen.rows["key"].tolist() == expected.rows["key"].tolist()
    np.testing.assert_allclose(seen.rows["flux_total"], expected.rows["flux_total"], rtol=1e-3)
    (note,) = seen.calibration.notes
    count = np.isnan(blank).sum()
    assert note.startswith(
        "masked 1 bad column" if count == SHAPE[0] else f"masked {count:,} pixel"
    )
    assert not expected.calibration.notes


def test_the_negative_sources_of_a_difference_image_are_not_dead_pixels():
    seen = Observation(add_stars(sky(), X[:9] + 16, Y[:9] + 16, -3000), method="tree")
    assert not seen.calibration.notes and not seen.check_image("mask").any()
    assert len(seen.at(X, Y)) >= len(seen.primary) - 4


@pytest.mark.parametrize("sigma", [0.4, 0.7, 1, 3])
def test_whole_counts_with_little_noise_are_not_padding(sigma):
    counts = np.round(sigma * (sky() - 100) + 100).astype(np.float32)
    assert not Observation(counts, method="tree").check_image("mask").any()
