import numpy as np
import pytest
from scipy import ndimage

from maxtree_gpu import convolution, convolve, to_host


def pass_along_x(image, taps):
    """The order of operations that every back end must keep."""
    radius, width = len(taps) // 2, image.shape[1]
    padded = np.pad(image, [(0, 0), (radius, radius)])
    result = taps[radius] * image
    for k in range(1, radius + 1):
        pair = padded[:, radius - k :][:, :width] + padded[:, radius + k :][:, :width]
        result = result + taps[radius + k] * pair
    return result


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (41, 2), (23, 37), (17, 141)])
@pytest.mark.parametrize("radius", [0, 1, 6])
@pytest.mark.parametrize("scale", [1, 1e-39])  # the second makes denormals
def test_convolution_is_specified_to_the_bit(device, rng, shape, radius, scale):
    image = (scale * rng.normal(size=shape)).astype(np.float32)
    taps = np.exp(-(np.arange(-radius, radius + 1) ** 2) / 9).astype(np.float32)
    expected = pass_along_x(pass_along_x(image, taps).T, taps).T
    assert to_host(convolve(image, taps, device=device)).tobytes() == expected.tobytes()


@pytest.mark.parametrize("radius", [0, 2, 9])
def test_the_bands_that_a_cpu_filters_leave_no_seam(rng, monkeypatch, radius):
    monkeypatch.setattr(convolution, "BAND_PIXELS", 1000)
    image = rng.normal(size=(163, 130)).astype(np.float32)
    taps = np.hamming(2 * radius + 1).astype(np.float32)
    expected = pass_along_x(pass_along_x(image, taps).T, taps).T
    assert convolve(image, taps, device="cpu").tobytes() == expected.tobytes()


def test_convolution_equals_scipys(device, rng):
    image, taps = rng.integers(99, size=(20, 30)).astype(">i2"), [1, -2, 5, -2, 1]
    expected = ndimage.convolve(image.astype(np.float32), np.outer(taps, taps), mode="constant")
    result = to_host(convolve(image, taps, device=device))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("taps", [[], [1, 1], [1, 2, 3], [[1]], [np.nan]])
def test_taps_must_be_odd_and_symmetric(taps):
    with pytest.raises(ValueError, match="symmetric"):
        convolve(np.ones((3, 3)), taps, device="cpu")
