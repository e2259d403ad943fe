"""A catalog is of the sky, however the image is turned, scaled or cut into cells.

Neither the PSF nor the galaxies are of the fitter's family: the one is a pupil's with coma, under
turbulence, and the others are a bulge in a lopsided disc with knots.
"""

from functools import cache

import galsim
import numpy as np
import pytest

from sky_samples import LOOSE, NO_PHOTONS, Observation, noise
from skytree.core.pixels import Window

SHAPE, STAMP = (450, 900), 64
BRIGHT, AGREE = 20, 0.97  # of the rows above this S/N, this share must keep their fluxes


def galaxy(rng):
    radius = rng.uniform(2, 6)
    bulge = galsim.Spergel(-0.5, half_light_radius=radius / 3, flux=rng.uniform(0, 0.4))
    disc = galsim.Exponential(half_light_radius=radius).shift(*rng.normal(0, radius / 10, 2))
    knots = galsim.RandomKnots(12, radius, flux=0.2, rng=galsim.BaseDeviate(rng.integers(1, 9999)))
    return (bulge + disc + knots).shear(
        q=rng.uniform(0.3, 1), beta=rng.uniform(0, 3) * galsim.radians
    )


@cache
def sky():
    rng, image = np.random.default_rng(0), galsim.ImageD(noise(SHAPE), scale=1, xmin=0, ymin=0)
    optics = galsim.OpticalPSF(lam_over_diam=1.2, obscuration=0.3, coma1=0.15, astig2=0.1)
    seen = galsim.Convolve(optics, galsim.Kolmogorov(fwhm=2.5)).drawImage(nx=81, ny=81, scale=0.5)
    psf = galsim.InterpolatedImage(seen, gsparams=LOOSE)
    for number, (y, x) in enumerate(rng.uniform(0, SHAPE, (260, 2))):
        source = galsim.Convolve(galaxy(rng), psf, gsparams=LOOSE) if number % 2 else psf
        source = source.withFlux(10 ** rng.uniform(1.8, 4.2))
        stamp = source.drawImage(nx=STAMP, ny=STAMP, scale=1, center=(x, y), method="no_pixel")
        image[stamp.bounds & image.bounds] += stamp[stamp.bounds & image.bounds]
    return image.array


@cache
def plain(method):
    return Observation(sky(), method=method)


def agreeing(rows, other, x, y, unit=1.0, share=0.05, sigmas=1.0):
    """The share of rows that are at these places in the other catalog, with the same flux.

    That is to a share of it, or to some of its errors. The sky's cells do not turn or shift with
    the image, so the sky under a faint galaxy is measured on other pixels.
    """
    assert len(rows) > 100
    found, again = other.match(x, y, radius=0.5)
    change = abs(again["flux_total"] / unit - rows["flux_total"][found])
    allowed = np.maximum(sigmas * rows["fluxerr_total"], share * rows["flux_total"])[found]
    return (change < allowed).sum() / len(rows)


def bright_rows(seen):
    return seen.primary[seen.primary["snr"] > BRIGHT]


TURNS = {
    "left to right": (np.fliplr, lambda x, y: (SHAPE[1] - 1 - x, y)),
    "top to bottom": (np.flipud, lambda x, y: (x, SHAPE[0] - 1 - y)),
    "transposed": (np.transpose, lambda x, y: (y, x)),
}


@pytest.mark.parametrize("turn", TURNS)
def test_a_flipped_image_gives_the_same_sources(turn, method):
    (flip, moved), rows = TURNS[turn], bright_rows(plain(method))
    flipped = Observation(np.ascontiguousarray(flip(sky())), method=method)
    assert agreeing(rows, flipped, *moved(rows["x"], rows["y"])) >= AGREE
    assert len(flipped.primary) == pytest.approx(len(plain(method).primary), rel=0.03)


@pytest.mark.parametrize(("unit", "offset"), [(3.7e-5, 0), (1, -417.3), (911, 2e5)])
def test_other_units_and_another_sky_level_give_the_same_sources(unit, offset, method):
    rows = bright_rows(plain(method))
    scaled = Observation(unit * sky() + offset, method=method, gain=NO_PHOTONS / unit)
    # Rounding may decide whether a blend gets one more sweep, which is worth under a sigma.
    assert agreeing(rows, scaled, rows["x"], rows["y"], unit, share=0) == 1
    assert agreeing(rows, scaled, rows["x"], rows["y"], unit, share=0, sigmas=0.1) > 0.9
    assert len(scaled.primary) == pytest.approx(len(plain(method).primary), abs=1)


@pytest.mark.parametrize("side", [311, 450])
def test_a_border_between_cells_may_fall_anywhere(side, method, monkeypatch):
    monkeypatch.setattr("skytree.science.calibration.MAX_SIDE", 0)  # so that no window grows
    rows, cut = bright_rows(plain(method)), Observation(sky(), method=method, chunk=side)
    for core in Window.whole(SHAPE).split(side, side):
        assert cut.calibration.window_around(core).shape[1] < SHAPE[1], "there would be no seam"
    assert agreeing(rows, cut, rows["x"], rows["y"]) >= AGREE
    assert len(set(cut.rows["key"])) == len(cut.rows)
    assert len(cut.primary) == pytest.approx(len(plain(method).primary), rel=0.02)


def test_a_sky_that_is_shifted_in_its_tile_gives_the_same_sources(method):
    rows, (dx, dy) = bright_rows(plain(method)), (37, 21)
    shifted = np.pad(sky(), [(dy, 0), (dx, 0)], constant_values=np.nan)
    seen = Observation(shifted, method=method, chunk=480)
    assert agreeing(rows, seen, rows["x"] + dx, rows["y"] + dy) >= AGREE
