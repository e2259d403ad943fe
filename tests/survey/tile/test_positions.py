import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fits_samples import PIXEL, SHAPE, SKY, TAN, tile_of, write
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.tables.positions import Positions
from skytree.io.wcs.celestial import SkyWcs
from skytree.survey.tile.positions import PositionIndex

WHOLE_SKY = {"CRVAL1": 0.0, "CRVAL2": 0.0, "CRPIX1": 28.5, "CRPIX2": 20.5}
WHOLE_SKY |= {"CDELT1": -6.4, "CDELT2": 4.4}


def index_of(**columns):
    columns = {name: np.array(values, float) for name, values in columns.items()}
    count = len(next(iter(columns.values())))
    return PositionIndex(Positions(np.arange(count).astype(str), **columns))


def test_the_sky_becomes_pixels_through_the_wcs(tmp_path):
    index, tile = index_of(ra=[10, 150.1], dec=[0, 42.2]), tile_of(write(tmp_path / "a", SKY, TAN))
    assert_allclose(index.on(tile, tile), [[1], [19], [16]])
    bare = tile_of(write(tmp_path / "b.fits"))
    with pytest.raises(SkytreeError, match="no WCS"):
        index.on(bare, bare)


@pytest.mark.parametrize(
    "cards",
    [
        {"CRVAL1": 0.0},
        {"CRVAL2": 90.0},
        {"CDELT1": -3.0, "CDELT2": 0.1},
        {"CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR", **WHOLE_SKY},
        {"CTYPE1": "RA---AIT", "CTYPE2": "DEC--AIT", **WHOLE_SKY},
    ],
)
def test_every_position_on_a_tile_is_found(tmp_path, cards):
    tile = tile_of(write(tmp_path / "a.fits", SKY, TAN | cards))
    ra, dec = tile.wcs.to_icrs(*np.random.default_rng(0).uniform(-5, 60, (2, 3000)))
    ra, dec = ra[np.isfinite(ra)], dec[np.isfinite(ra)]
    (inside,) = np.nonzero(Window.whole(SHAPE).holds(*tile.wcs.to_pixels(ra, dec)))
    assert len(inside) > 500
    assert_array_equal(index_of(ra=ra, dec=dec).on(tile, tile)[0], inside)


def test_pixels_beyond_the_reference_band_are_found_on_another(tmp_path):
    reference = tile_of(write(tmp_path / "r.fits", SKY, TAN))
    band = tile_of(write(tmp_path / "g.fits", SKY, TAN | {"CRPIX1": -480.0}))
    found = index_of(x=[10, 510], y=[5, 5]).on(band, reference)
    assert_allclose(found, [[1], [10], [5]], atol=1e-4)


def test_positions_far_from_a_tile_are_never_projected(tmp_path, monkeypatch):
    tile, projected = tile_of(write(tmp_path / "a.fits", SKY, TAN)), []
    to_pixels = SkyWcs.to_pixels
    monkeypatch.setattr(
        SkyWcs, "to_pixels", lambda wcs, ra, dec: (projected.extend(ra), to_pixels(wcs, ra, dec))[1]
    )
    ra = 150.1 + 100 * PIXEL * np.arange(10_000)
    assert index_of(ra=ra, dec=np.full(len(ra), 42.2)).on(tile, tile)[0].tolist() == [0]
    assert projected == [150.1]
