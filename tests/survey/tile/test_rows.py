import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from skytree.config import load_config
from skytree.io.discover import find_tiles
from skytree.survey import job
from skytree.survey.tile import rows


@pytest.mark.parametrize("frame", [("RA---TAN", "DEC--TAN"), ("GLON-TAN", "GLAT-TAN")])
def test_angles_and_errors_on_the_sky_agree_with_astropy(tmp_path, frame):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = frame, (359.999, 70)
    wcs.wcs.cd = np.array([[-0.8, 1.2], [0.6, 1.6]]) / 3600  # turned, with oblong pixels
    fits.writeto(tmp_path / "a.fits", np.ones((50, 50), "f4"), wcs.to_header())
    (tile,) = find_tiles(load_config(tmp_path / "a.fits"))
    rng = np.random.default_rng(0)
    (x, y), theta, errors = rng.uniform(0, 49, (2, 6)), rng.uniform(-90, 90, 6), (0.1, 0.3)
    sources = {"x": x, "y": y, "theta": theta, "xerr": 0 * x + errors[0], "yerr": 0 * x + errors[1]}
    sky = rows.on_the_sky(tile.wcs, sources)

    def icrs(x, y):
        return wcs.pixel_to_world(x, y).icrs

    here = icrs(x, y)
    assert SkyCoord(sky["ra"], sky["dec"], unit="deg").separation(here).arcsec.max() < 1e-4
    along = icrs(x + np.cos(np.radians(theta)), y + np.sin(np.radians(theta)))
    np.testing.assert_allclose(
        sky["position_angle"], here.position_angle(along).deg % 180, atol=0.01
    )
    dx, dy = rng.normal(0, errors, (6, 4000, 2)).T
    east, north = here.spherical_offsets_to(icrs(x + dx, y + dy))
    np.testing.assert_allclose(sky["raerr"], east.arcsec.std(axis=0), rtol=0.05)
    np.testing.assert_allclose(sky["decerr"], north.arcsec.std(axis=0), rtol=0.05)


def test_only_positive_fluxes_have_magnitudes():
    got = rows.magnitudes({"flux_a": np.array([100, 0, -5.0]), "fluxerr_a": np.ones(3)}, 25)
    np.testing.assert_allclose(got["mag_a"], [20, np.nan, np.nan])
    np.testing.assert_allclose(got["magerr_a"], [0.010857, np.nan, np.nan], rtol=1e-4)


def test_ids_are_unique_survive_a_spreadsheet_and_ignore_order():
    names = [f"tile{number}" for number in range(20_000)]  # enough for some hashes to collide
    bases = job.id_bases(names)
    assert len(set(bases.values())) == len(names)
    assert max(bases.values()) + job.IDS_PER_TILE <= 10**15
    assert bases == job.id_bases(reversed(names))
