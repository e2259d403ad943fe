"""Sources in cubes."""

import numpy as np
import pytest

import emulator
from cube_samples import match, simulate
from skytree.flags import Flag
from skytree.science.cube.cube import extract_cube
from skytree.science.cube.cube_noise import whiten

SMALL = (32, 64, 64)


def blob(channel, y, x, sigma=2.0):
    dz, dy, dx = (axis - at for axis, at in zip(np.indices(SMALL), (channel, y, x), strict=True))
    return np.exp(-0.5 * (dz**2 + dy**2 + dx**2) / sigma**2)


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=SMALL)


@pytest.mark.parametrize("beam", [0.0, 1.5])
def test_sources_above_8_sigma_are_found_with_few_false_rows(beam):
    cube, truth = simulate(seed=20, beam=beam, snr=(8, 40))
    rows = extract_cube(cube, device="cpu").columns
    index = match(truth, rows)
    found = index >= 0
    assert found.mean() >= 0.95
    assert len(rows["x"]) - found.sum() <= 0.05 * len(rows["x"])
    truth, index = truth[found], index[found]
    assert np.median(rows["flux_sum"][index] / truth["flux"]) == pytest.approx(1, abs=0.12)
    assert np.median(rows["channel_sigma"][index] / truth["sigma"]) == pytest.approx(1, abs=0.1)


def test_noise_and_baseline_are_measured_in_each_channel():
    rng = np.random.default_rng(1)
    sigmas, levels = rng.uniform(1, 6, SMALL[0]), rng.uniform(50, 90, SMALL[0])
    white = whiten(sigmas[:, None, None] * noise() + levels[:, None, None] + 60 * blob(9, 30, 30))
    np.testing.assert_allclose(white.channel_noise, sigmas, rtol=0.1)
    assert (abs(white.baseline - levels) < 0.15 * sigmas).all()


def test_loud_channels_and_loud_edges_give_no_sources():
    cube = noise() * (1 + 4 * (np.arange(64) / 64) ** 4)
    cube[11] *= 30
    cube[20], cube[21], cube[:, :9] = np.nan, 0, np.nan
    assert len(extract_cube(cube, device="cpu").columns["x"]) == 0


def test_two_sources_that_touch_share_their_light_fairly():
    lights = 40 * blob(16, 30, 26), 20 * blob(16, 30, 35)
    found = extract_cube(noise() + sum(lights), device="cpu")
    order = np.argsort(found.columns["x"])
    np.testing.assert_allclose(found.columns["x"][order], [26, 35], atol=0.4)
    np.testing.assert_allclose(found.columns["flux_sum"][order], np.sum(lights, (1, 2, 3)), 0.1)
    assert (found.columns["flags"] & Flag.BLENDED).all()
    assert found.segments[16, 30, [26, 35]].tolist() == (order + 1).tolist()


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("gap", [[16], [14], [12], [9], [15, 16], [11, 12, 13]], ids=str)
def test_blank_planes_neither_split_a_source_nor_leave_a_ghost_of_its_wing(axis, gap):
    cube = noise() + 25 * blob(16, 16, 16, 1.5)
    np.moveaxis(cube, axis, 0)[gap] = np.nan
    found = extract_cube(cube, device="cpu")
    place = [found.columns["y"], found.columns["x"]]  # a centroid, which leans away from a gap
    np.testing.assert_allclose(place, [[16], [16]], atol=0.8 * len(gap) if axis else 0.1)
    line = found.columns["channel"][0], found.columns["channel_sigma"][0]
    assert line == pytest.approx((16, 1.5), abs=0.15)
    assert not found.segments[np.isnan(cube)].any()
    assert np.isfinite(found.columns["fluxerr_sum"]).all()


def test_faint_wide_source_is_one_row():
    rows = extract_cube(noise(2) + 0.8 * blob(16, 30, 30, 4.0), device="cpu").columns
    assert rows["x"] == pytest.approx([30], abs=1.5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_units_change_nothing_but_fluxes(scale):
    cube = noise() + 9 * blob(16, 30, 30)
    plain, scaled = (extract_cube(c, device="cpu").columns for c in (cube, cube * scale))
    assert scaled["flux_sum"] / scale == pytest.approx(plain["flux_sum"], rel=1e-3)


@pytest.mark.parametrize("shape", [(2, 1, 1), (40, 2, 3), (2, 30, 30), (3, 1, 40)])
def test_tiny_cubes_of_noise_have_no_sources(shape):
    found = extract_cube(np.random.default_rng(0).normal(size=shape), device="cpu")
    assert found.segments.shape == shape and not found.segments.any()


def test_emulated_gpu_finds_the_same_segments():
    cube = (noise() + 9 * blob(16, 30, 30))[10:22, 18:42, 18:42]
    on_cpu, on_gpu = (extract_cube(cube, device=d).segments for d in ("cpu", emulator.backend()))
    assert on_cpu.any() and (on_cpu == on_gpu).all()
