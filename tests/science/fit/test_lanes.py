"""Vectors inside kernels, against NumPy."""

import numba
import numpy as np
import pytest

from skytree.science.fit import lanes
from skytree.science.fit.lanes import LANES, between, load, store


@pytest.fixture
def planes():
    return np.random.default_rng(0).normal(size=(2, 40)).astype("f4")


def test_arithmetic_mixes_vectors_with_numbers_of_any_type(planes):
    @numba.njit
    def compute(planes, out):
        a, b = load(planes, (0, 3)), load(planes, (1, 5))
        a += 1
        store(out, (0, 0), (2.5 - a) * b / np.float32(3) + lanes.counting())
        store(out, (1, 0), lanes.where(a > b, min(a, 1.2), max(0, b)))
        store(out, (2, 0), lanes.pair_sums(a, b))
        return lanes.total(b), lanes.bits(a < b)

    out = np.empty((3, LANES), "f4")
    total, bits = compute(planes, out)
    a, b = planes[0, 3:19] + 1, planes[1, 5:21]
    exact = [
        (2.5 - a) * b / 3 + np.arange(LANES),
        np.where(a > b, np.minimum(a, 1.2), np.maximum(b, 0)),
        np.append(a, b).reshape(-1, 2).sum(axis=1),
    ]
    np.testing.assert_allclose(out, exact, atol=1e-5)
    assert total == pytest.approx(b.sum(), abs=1e-5)
    assert bits == (a < b) @ 2 ** np.arange(LANES)


@numba.njit
def copy_part(planes, x, start, stop, whole, part):
    vector = load(planes, (1, x), between(start, stop))
    store(whole, (0,), vector)
    store(part, (1, x), vector, between(start, stop))


@pytest.mark.parametrize(("x", "start", "stop"), [(0, -9, 99), (-5, 5, 9), (37, 0, 3), (9, 7, 2)])
def test_a_mask_keeps_to_its_lanes(planes, x, start, stop):
    whole, part = np.ones(LANES, "f4"), np.full_like(planes, np.nan)
    copy_part(planes, x, start, stop, whole, part)
    kept = np.arange(max(start, 0), min(stop, LANES))
    assert np.flatnonzero(whole).tolist() == kept.tolist()
    assert whole[kept].tolist() == planes[1, x + kept].tolist() == part[~np.isnan(part)].tolist()


@pytest.mark.parametrize("unfit", [np.zeros((2, 40)), np.zeros((2, 80), "f4")[:, ::2]])
def test_an_array_that_would_be_misread_does_not_compile(unfit):
    with pytest.raises(numba.TypingError):
        numba.njit(lambda array: lanes.total(load(array, (0, 0))))(unfit)


def test_aligned_zeros_start_on_a_whole_vector():
    arrays = [lanes.aligned_zeros(rows, 48) for rows in range(1, 20)]
    assert {array.ctypes.data % (4 * LANES) for array in arrays} == {0}
