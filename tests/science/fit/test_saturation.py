"""A saturated star is fitted as one, wherever on its hollow core the tree put its peak."""

import numpy as np
import pytest

from sky_samples import Observation, add_stars, starry
from skytree.science.fit import seeds

SHAPE, MIDDLE, SATURATION, FLUX = (384, 384), 192, 2000.0, 2e6


@pytest.mark.parametrize("offset", [(0, 0), (5, 1), (-3, 7)])
def test_its_place_and_flux_do_not_depend_on_its_peak(offset, monkeypatch):
    summits = seeds._summits

    def on_the_rim(forest):
        places = summits(forest)
        return places + np.outer(np.hypot(*(places - MIDDLE).T) < 3, offset)

    monkeypatch.setattr(seeds, "_summits", on_the_rim)
    image = add_stars(starry(SHAPE), MIDDLE + 0.3, MIDDLE - 0.2, FLUX).clip(max=SATURATION)
    (star,) = Observation(image, saturation=SATURATION).near(MIDDLE, MIDDLE, 40)
    assert np.hypot(star["x"] - MIDDLE - 0.3, star["y"] - MIDDLE + 0.2) < 0.1
    assert star["flux_total"] == pytest.approx(FLUX, rel=0.15)
