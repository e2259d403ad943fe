"""Whatever is done to a file, reading it ends in pixels or in a `SkytreeError`."""

import gzip
import random
import re

import numpy as np
import pytest
from astropy.io import fits

from fits_samples import CD, SKY, TAN, hdu, packed, pixels_of, save
from skytree.config import load_config
from skytree.core.errors import SkytreeError
from skytree.io.check import check
from skytree.io.discover import find_tiles
from skytree.io.tile import Tile

TRIALS = 150
FACTS = {"BUNIT": "ELECTRONS", "GAIN": 2.0, "EXPTIME": 9.0, "DATE-OBS": "2020-01-01T01:02:03"}
FACTS |= {"PHOTFLAM": 1e-19, "PHOTPLAM": 5e3, "SATURATE": 5e4, "EQUINOX": 2000.0, "RADESYS": "FK5"}
SIP = {
    "CTYPE1": "RA---TAN-SIP",
    "CTYPE2": "DEC--TAN-SIP",
    "A_ORDER": 2,
    "B_ORDER": 2,
    "A_2_0": 1e-5,
}
TPV = {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0, "PV1_4": 0.1}
SPECTRUM = {"CTYPE3": "FREQ-LOG", "CRVAL3": 1e9, "CDELT3": 1e6, "CRPIX3": 1.0, "CUNIT3": "Hz"}
SAMPLES = {
    "scaled": packed(
        data=SKY.astype("i2"), cards=TAN | FACTS | {"BSCALE": 2, "BZERO": 9, "BLANK": 0}
    ),
    "extensions": packed(
        hdu(SKY, CD | SIP | {"BUNIT": "MJy/sr"}, name="SCI", ver=1),
        hdu(name="ERR"),
        hdu(SKY.astype("u4") % 4, {"MP_BAD": 0, "MP_SAT": 1}, name="DQ"),
    ),
    "compressed": packed(hdu(SKY, CD | TPV, fits.CompImageHDU, dither_seed=1), cards=FACTS),
    "cube": packed(data=np.stack([SKY, SKY]), cards=TAN | SPECTRUM),
}
VALUES = ["", "0", "-1", "1", "3", "999", "1.5", "1E300", "-1E-300", "1E999", "9" * 40, "T", "NaN"]
VALUES += ["'", "''", "'x'", "(1, 2)", "é", "'RA---ZPN'", "'GLON-CAR'", "'IMAGE'", "'9999-99-99'"]


def damaged(content, rng):
    cards = [m.start() for m in re.finditer(rb"[A-Z][\w -]{7}= ", content) if m.start() % 80 == 0]
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, kind = rng.choice(cards), rng.random()
        if kind < 0.7:
            content[start + 10 : start + 80] = rng.choice(VALUES).ljust(70).encode("latin-1")
        elif kind < 0.8:
            content[start : start + 80] = b" " * 80
        elif kind < 0.9:
            content[start : start + 8] = content[(other := rng.choice(cards)) : other + 8]
        else:
            content[rng.randrange(len(content))] = rng.randrange(256)
    content = gzip.compress(content, 1) if rng.random() < 0.1 else content
    return content[: rng.randrange(len(content))] if rng.random() < 0.05 else content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_damaged_file_ends_in_pixels_or_in_one_clear_line(tmp_path, sample):
    rng, outcomes = random.Random(sample), []
    config = load_config({"tiles": tmp_path / "a.fits", "cube": sample == "cube"})
    for _ in range(TRIALS):
        save(tmp_path / "a.fits", damaged(SAMPLES[sample], rng))
        assert check(config)[1] in (0, 1, 2)
        for tile in find_tiles(config):
            try:
                if not isinstance(tile, Tile):
                    raise SkytreeError(tile.cause)
                pixels = pixels_of(tile)
            except SkytreeError as error:
                assert "a.fits" in str(error) and "\n" not in str(error)
                outcomes.append("refused")
            else:
                assert pixels.shape == tile.shape and not np.isinf(pixels.data).any()
                outcomes.append("read")
    assert min(outcomes.count("read"), outcomes.count("refused")) > TRIALS / 10
