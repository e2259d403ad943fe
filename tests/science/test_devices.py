"""The device must not change the catalog."""

import shutil

import numpy as np
import pytest

from emulator import fake_cupy
from maxtree_gpu import DeviceError, cuda
from sky_samples import Observation, as_pixels, calibrate
from skytree import demo
from skytree.config import CHECK_IMAGES

needs_emulator = pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")


def awkward_tile(shape):
    """With uneven weights, a saturated star, a cosmic ray, a dead column and a blank corner."""
    image = np.minimum(demo.observe(demo.random_sky(shape)).data, 4000)
    image[20, 70], image[:, 33], image[-9:, :14] = 3000, -9999, np.nan
    return image, np.tile(np.linspace(0.8, 1.2, shape[1]), (shape[0], 1))


def observe(image, weight, device, method):
    options = {"gain": 1.0, "saturation": 4000, "apertures": [3.5], "device": device}
    return Observation(as_pixels(image, weight), method=method, **options)


@pytest.fixture(params=[pytest.param("emulated", marks=needs_emulator), "cuda"])
def card(request):
    if request.param == "emulated":
        with fake_cupy.installed():
            yield "cuda"
    elif cuda.available():
        yield "cuda"
    else:
        pytest.skip("no GPU")


@pytest.mark.parametrize("shape", [(131, 203), (97, 77)])
def test_a_card_gives_the_cpus_rows_and_images_bit_for_bit(card, shape, method):
    ours, expected = (observe(*awkward_tile(shape), device, method) for device in (card, "cpu"))
    assert len(expected.rows) > 5
    for name in expected.rows.colnames:
        assert ours.rows[name].tobytes() == expected.rows[name].tobytes(), name
    np.testing.assert_array_equal(ours.segmentation, expected.segmentation)
    for name in set(CHECK_IMAGES) - {"segmentation"}:
        np.testing.assert_array_equal(ours.check_image(name), expected.check_image(name), name)


@needs_emulator
def test_a_card_that_measures_wrongly_is_refused_at_its_first_use():
    wrong = "light += overlap * (stamp", "light += 0.999f * overlap * (stamp"
    with fake_cupy.installed(edit=wrong), pytest.raises(DeviceError, match="differs from the CPU"):
        calibrate(np.zeros((64, 64)), method="tree", device="cuda")
