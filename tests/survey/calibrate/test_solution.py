"""Stars placed by astropy through a true WCS, against a header that is wrong."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from skytree.config import load_config
from skytree.io.discover import find_tiles
from skytree.survey.calibrate.solution import Standards, solve
from skytree.survey.calibrate.stars import Stars

SIDE, SCALE = 1000, 0.3 / 3600
PLAIN = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 0.001, "CRVAL2": 40.0}
PLAIN |= {"CRPIX1": 480.0, "CRPIX2": 530.0, "CD1_1": -SCALE, "CD2_2": SCALE, "CD1_2": 0.0}
PLAIN |= {"CD2_1": 0.0}
HEADERS = {
    "plain": {},
    "by the pole": {"CRVAL2": -89.97},
    "SIP": {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 3}
    | {"A_3_0": 6e-8, "B_1_2": -5e-8, "A_1_1": 1e-5},
    "TPV, off axis": {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "CRPIX1": 9000.0}
    | {"PV1_1": 1.0, "PV2_1": 1.0, "PV1_7": 0.01, "PV2_9": 0.01},
    "Galactic CAR": {"CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR", "CRVAL1": 18.0, "CRVAL2": 0.0},
    "axes swapped": {"CTYPE1": "DEC--TAN", "CTYPE2": "RA---TAN", "CRVAL1": 40.0, "CRVAL2": 3.0},
}


@pytest.mark.parametrize("name", HEADERS)
@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_a_wcs_an_arcminute_off_is_mended_in_cards_that_astropy_reads(tmp_path, name):
    rng, cards = np.random.default_rng(0), PLAIN | HEADERS[name]
    x, y = rng.uniform(0, SIDE - 1, (2, 80))
    true = WCS(fits.Header(cards)).pixel_to_world(x, y).icrs
    wrong = cards | {"CRVAL1": cards["CRVAL1"] + 35 / 3600, "CD1_2": 0.002 * SCALE}
    wrong |= {"CRVAL2": cards["CRVAL2"] + 45 / 3600, "CD2_1": 0.002 * SCALE}
    fits.writeto(tmp_path / "a.fits", np.zeros((SIDE, SIDE), "u1"), fits.Header(wrong))
    (tile,) = find_tiles(load_config(tmp_path / "a.fits"))
    mag, small = rng.uniform(-14, -9, len(x)), np.full(len(x), 0.01)
    stars = Stars(rng.normal(x, 0.01), rng.normal(y, 0.01), small, mag, small, fwhm=3.0)

    solution = solve(tile, stars, Standards(true.ra.deg, true.dec.deg, mag + 27), may_turn=True)
    assert SkyCoord(*solution.wcs.to_icrs(x, y), unit="deg").separation(true).arcsec.max() < 0.01
    assert WCS(solution.wcs.header()).pixel_to_world(x, y).separation(true).arcsec.max() < 0.01
    assert solution.zeropoint == pytest.approx(27) and solution.columns["matches"] >= 78
    before, after = (WCS(fits.Header(c)).pixel_to_world(499.5, 499.5).icrs for c in (wrong, cards))
    east, north = (angle.arcsec for angle in before.spherical_offsets_to(after))
    assert solution.columns["offset_ra"] == pytest.approx(east, abs=0.01)
    assert solution.columns["offset_dec"] == pytest.approx(north, abs=0.01)
    was, now = (
        wcs.pixel_to_world(499.5, 499.5).icrs.position_angle(wcs.pixel_to_world(499.5, 500).icrs)
        for wcs in (WCS(fits.Header(wrong)), WCS(fits.Header(cards)))
    )
    assert solution.columns["offset_angle"] == pytest.approx(
        (now - was).wrap_at("180d").deg, abs=0.005
    )
