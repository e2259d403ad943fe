import bz2
import gzip
import lzma
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from fits_samples import (
    SHAPE,
    SKY,
    TAN,
    hdu,
    packed,
    pixels_of,
    save,
    tile_of,
    write,
    write_extensions,
)
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io import source as source_module
from skytree.io.fits import unpack
from skytree.io.source import discard_unpacked, open_tile, read_cube
from skytree.io.zeros import BLANK_RUN, BLANK_RUN_AT_EDGE, in_long_runs

ROWS, COLUMNS = np.indices(SHAPE)
INTEGER_TYPES = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"]


@pytest.mark.parametrize("dtype", [*INTEGER_TYPES, "f4", "f8"])
def test_every_stored_type_reads_exactly(tmp_path, dtype):
    data = (SKY / 3).astype(dtype)
    if dtype in INTEGER_TYPES:
        data[0, :2] = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
    read = pixels_of(tile_of(write(tmp_path / "a.fits", data))).data
    assert_array_equal(read, data)
    assert read.dtype.isnative and read.flags.c_contiguous


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("scale", "zero"), [(0.25, 5000.0), (1, 32768), (-2e-21, 0), (1e-4, 1e7)])
def test_scaling_is_applied_and_blank_is_nan(tmp_path, kind, scale, zero):
    stored = np.where(COLUMNS < 3, -32768, SKY).astype("i2")
    cards = {"BSCALE": scale, "BZERO": zero, "BLANK": -32768}
    content = packed(hdu(stored, dict.fromkeys(("SLOT0", "SLOT1", "SLOT2"), 0), kind))
    for slot, card in enumerate(fits.Header(cards).cards):
        start = content.index(f"SLOT{slot}".encode())
        content = content[:start] + card.image.encode() + content[start + 80 :]
    read = pixels_of(tile_of(save(tmp_path / "a.fits", content))).data
    expected = np.where(COLUMNS < 3, np.nan, stored * float(scale) + zero)
    assert_allclose(read, expected, rtol=0, atol=abs(scale) / 100)


def test_pan_starrs_asinh_pixels_become_linear(tmp_path):
    stored = (2.5 / np.log(10) * np.arcsinh((SKY - 3) / (2 * 7))).astype("f4")
    tile = tile_of(write(tmp_path / "a.fits", stored, {"BSOFTEN": 7.0, "BOFFSET": 3.0}))
    assert_allclose(pixels_of(tile).data, SKY, rtol=1e-5)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_packed_file_is_known_by_its_content(tmp_path, pack):
    content = packed(hdu(name="SCI"), hdu(SKY / 10, name="ERR"))
    tile = tile_of(save(tmp_path / "a.dat", pack(content)))
    assert tile.weight.hdu == 2
    assert_array_equal(pixels_of(tile).data, SKY)


@pytest.mark.parametrize(
    ("method", "dtype"),
    [("RICE_1", "f4"), ("RICE_1", "u2"), ("GZIP_2", "f8"), ("HCOMPRESS_1", "i4"), ("PLIO_1", "i2")],
)
@pytest.mark.parametrize("shape", [SHAPE, (1, 1, *SHAPE)])
def test_tile_compression_reads_as_astropy_does(tmp_path, monkeypatch, method, dtype, shape):
    monkeypatch.setattr(unpack, "STRIP_PIXELS", 7 * SHAPE[1])
    data = SKY.astype(dtype)
    if dtype.startswith("f"):
        data[3, 4] = np.nan
    unit = hdu(data.reshape(shape), kind=fits.CompImageHDU, compression_type=method)
    path = write_extensions(tmp_path / "a.fits.fz", unit)
    assert_array_equal(pixels_of(tile_of(path)).data, fits.getdata(path).reshape(SHAPE))


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("shape", [(3, 40, 56), (1, 3, 40, 56), (3, 1, 40, 56), (3, 40, 56, 1)])
def test_a_plane_of_a_cube_is_found_among_degenerate_axes(tmp_path, kind, shape):
    cube = (SKY * np.arange(1, 4)[:, None, None]).astype("i4")
    path = write_extensions(tmp_path / "a.fits", hdu(cube.reshape(shape), kind=kind))
    assert_array_equal(pixels_of(tile_of(path, plane=2)).data, cube[2])


@pytest.mark.parametrize("unit", [1.0, 1e-22, 1e15])
@pytest.mark.parametrize(
    ("kind", "power"), [("rms", 1), ("variance", 2), ("inverse_variance", -2), ("weight", -2)]
)
def test_every_weight_type_becomes_an_inverse_variance(tmp_path, kind, power, unit):
    sigma = unit * (1 + COLUMNS / 20)
    values = sigma**power
    values[0, :4] = 0, -values[0, 1], np.nan, np.inf
    weight = write(tmp_path / "w.fits", values)
    pixels = pixels_of(tile_of(write(tmp_path / "a.fits"), weight=weight, weight_type=kind))
    assert pixels.weight.dtype == np.float32
    assert_allclose(pixels.weight[1:] / pixels.weight[1, 0], (unit / sigma[1:]) ** 2, rtol=1e-5)
    assert_array_equal(np.argwhere(np.isnan(pixels.data)), [[0, 0], [0, 1], [0, 2], [0, 3]])
    assert_array_equal(pixels.weight == 0, np.isnan(pixels.data))


def test_a_huge_rms_is_blank_even_over_most_of_the_tile(tmp_path):
    rms = np.where(COLUMNS < 45, 1e30, 5).astype("f4")
    path = write_extensions(tmp_path / "a.fits", hdu(name="SCI"), hdu(rms, name="RMS"))
    assert_array_equal(np.isnan(pixels_of(tile_of(path)).data), COLUMNS < 45)


def test_weights_of_all_zero_are_an_error_unless_the_image_is_blank_too(tmp_path):
    zeros = hdu(0 * SKY, name="ERR")
    with pytest.raises(SkytreeError, match="`weight: none`"):
        pixels_of(tile_of(write_extensions(tmp_path / "a.fits", hdu(name="SCI"), zeros)))
    blank = write_extensions(tmp_path / "b.fits", hdu(0 * SKY, name="SCI"), zeros)
    assert np.isnan(pixels_of(tile_of(blank)).data).all()


def test_a_mask_of_the_good_pixels_is_not_taken_for_one_of_the_bad(tmp_path):
    image, good = write(tmp_path / "a.fits"), write(tmp_path / "m.fits", (ROWS > 1).astype("u1"))
    with pytest.raises(SkytreeError, match="rejects nearly every pixel"):
        pixels_of(tile_of(image, mask=good))
    assert_array_equal(np.isnan(pixels_of(tile_of(image, weight=good)).data), ROWS <= 1)
    assert_array_equal(
        np.isnan(pixels_of(tile_of(image, mask=good, mask_bits="all")).data), ROWS > 1
    )


def test_a_saturated_pixel_keeps_its_value_though_it_has_no_weight(tmp_path):
    mask, weight = np.zeros(SHAPE, "i2"), np.ones(SHAPE, "f4")
    mask[5, 5], mask[6, 6], weight[5, 5] = 3, 1, 0
    extensions = hdu(name="SCI"), hdu(weight, name="WHT"), hdu(mask, name="DQ")
    pixels = pixels_of(
        tile_of(write_extensions(tmp_path / "a.fits", *extensions), saturated_bits=2)
    )
    assert pixels.data[5, 5] == SKY[5, 5] and pixels.weight[5, 5] > 0
    assert_array_equal(np.argwhere(pixels.saturated), [[5, 5]])
    assert_array_equal(np.argwhere(np.isnan(pixels.data)), [[6, 6]])


def test_a_border_of_zero_is_blank_but_a_zero_among_the_data_is_not(tmp_path):
    border = (COLUMNS + 3 * ROWS < 50) | (SHAPE[0] - 1 == ROWS)
    data = np.where(border, 0, np.round(SKY - 100))
    path = write(tmp_path / "a.fits", data.astype("i2"))
    far = ~ndimage.binary_dilation(border, iterations=3)
    read = pixels_of(tile_of(path)).data
    assert np.isnan(read[border]).all() and (data[far] == 0).sum() > 50
    assert_array_equal(read[far], data[far])
    assert_array_equal(pixels_of(tile_of(path, zero_is_blank=False)).data, data)
    assert_array_equal(np.isnan(pixels_of(tile_of(path, zero_is_blank=True)).data), data == 0)


@pytest.mark.parametrize("rate", [0.01, 0.3, 3])
def test_the_zeros_of_a_photon_count_image_are_data(tmp_path, rate):
    counts = np.random.default_rng(1).poisson(rate, (100, 100)).astype("i2")
    assert_array_equal(pixels_of(tile_of(write(tmp_path / "a.fits", counts))).data, counts)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (16, 15), (70, 60)])
def test_long_runs_are_an_opening_by_two_lines(shape):
    zero = np.random.default_rng(2).random(shape) < 0.93
    lines = np.ones((1, BLANK_RUN)), np.ones((BLANK_RUN, 1))
    beyond = BLANK_RUN - BLANK_RUN_AT_EDGE
    padded = np.pad(zero, beyond, constant_values=True)
    expected = ndimage.binary_opening(padded, lines[0]) | ndimage.binary_opening(padded, lines[1])
    assert_array_equal(in_long_runs(zero), expected[beyond:-beyond, beyond:-beyond])


def test_every_window_reads_as_the_same_part_of_the_whole(tmp_path, monkeypatch):
    rng = np.random.default_rng(3)
    data = np.where((COLUMNS + ROWS < 22) | (rng.random(SHAPE) < 0.05), 0, SKY)
    data[20, 30] = np.inf
    mask = hdu(rng.choice([0, 0, 0, 0, 1, 2], SHAPE).astype("u4"), name="DQ")
    rms = hdu(rng.uniform(-0.1, 9, SHAPE), name="ERR")
    path = write_extensions(tmp_path / "a.fits", hdu(data, name="SCI"), rms, mask)
    tile = pickle.loads(pickle.dumps(tile_of(path, saturated_bits=2)))
    whole = pixels_of(tile)
    assert np.isnan(whole.data[20, 30])
    monkeypatch.setattr(source_module, "STRIP_PIXELS", 100)
    for _ in range(40):
        window = Window(
            *(int(n) for size in SHAPE for n in np.sort(rng.choice(size + 1, 2, False)))
        )
        with open_tile(tile, tmp_path) as source:
            part = source.read(window)
        for name in ("data", "weight", "saturated"):
            assert_array_equal(getattr(part, name), getattr(whole, name)[window.slices])


def test_a_window_of_a_huge_tile_takes_memory_for_the_window_alone(tmp_path):
    header = fits.PrimaryHDU(SKY).header
    header.update(NAXIS1=20_000, NAXIS2=20_000)
    path = save(tmp_path / "huge.fits", header.tostring().encode())
    with path.open("r+b") as file:  # a sparse file
        file.seek(2880 + 4 * (20_000**2 - 1))
        file.write(np.array(7, ">f4").tobytes())
    with open_tile(tile_of(path), tmp_path) as source:
        tracemalloc.start()
        corner = source.read(Window(19_000, 20_000, 19_000, 20_000)).data
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert corner[-1, -1] == 7 and peak < 8 * corner.nbytes


def test_a_packed_file_is_unpacked_once_and_then_discarded(tmp_path, monkeypatch):
    tile = tile_of(save(tmp_path / "a.fits.gz", gzip.compress(packed(data=SKY))))
    calls, unpacked = [], unpack._unpacked
    monkeypatch.setattr(unpack, "_unpacked", lambda file: calls.append(file) or unpacked(file))

    def row(y):
        with open_tile(tile, tmp_path / "scratch") as source:
            return source.read(Window(y, y + 1, 0, SHAPE[1])).data[0]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(row, range(SHAPE[0]))), SKY)
    assert len(calls) == 1
    discard_unpacked(tile, tmp_path / "scratch")
    assert not list((tmp_path / "scratch").iterdir())


def test_a_gzip_stream_that_fails_its_checksum_is_not_read(tmp_path):
    content = bytearray(gzip.compress(packed(data=SKY), compresslevel=0))
    content[5000] ^= 1
    with pytest.raises(SkytreeError, match=r"a\.fits\.gz.*damaged"):
        pixels_of(tile_of(save(tmp_path / "a.fits.gz", content)))


def test_a_file_that_changes_during_the_run_is_an_error(tmp_path):
    tile = tile_of(write(tmp_path / "a.fits"))
    write(tmp_path / "a.fits", SKY[:10])
    with pytest.raises(SkytreeError, match="changed"):
        pixels_of(tile)


def test_a_cube_is_read_whole_with_a_flat_mask_on_every_channel(tmp_path):
    cube = SKY * np.arange(1, 6, dtype="f4")[:, None, None]
    axis = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 10.0, "CRPIX3": 2.0, "CDELT3": -0.5}
    extensions = hdu(cube[None], TAN | axis, name="SCI"), hdu((ROWS == 2).astype("u1"), name="MASK")
    tile = tile_of(write_extensions(tmp_path / "a.fits", *extensions), {"cube": True})
    assert_array_equal(read_cube(tile, tmp_path), np.where(ROWS == 2, np.nan, cube))
    assert (tile.spectral.unit, tile.spectral.channels) == ("km/s", 5)
    assert_allclose(tile.spectral.to_world([0, 2.5]), [10.5, 9.25])
