"""Lopsided PSFs with a ring, as photutils' models, and fields of stars that those draw."""

import numpy as np
from astropy.nddata import NDData
from photutils.psf import GriddedPSFModel

from sky_samples import lattice, moffat, noise


def lopsided(oversampling=1, reach=16, fwhm=3.0, lobe=0.1, angle=0.0):
    """A picture of unit flux, with a lobe of this share in the direction of `angle`."""
    steps = np.arange(-round(reach * oversampling), round(reach * oversampling) + 1) / oversampling
    z = (steps + 1j * steps[:, None]) / fwhm
    light = moffat(abs(z), 1, 4) + lobe * moffat(abs(z - 1.5 * np.exp(1j * angle)), 1, 4)
    light += 0.002 * np.exp(-4 * (abs(z) - 2.5) ** 2)
    return light / light.sum() * oversampling**2


def grid(x, y, oversampling=4):
    """Its width grows with x and its lobe turns with y."""
    places = [(across, up) for up in y for across in x]
    data = [lopsided(oversampling, 12.5, 2.6 + a / 2000, angle=u / 500) for a, u in places]
    meta = {"grid_xypos": places, "oversampling": oversampling}
    return GriddedPSFModel(NDData(np.array(data), meta=meta))


def drawn(model, x, y, half=8):
    """A star of unit flux, on the pixels around it."""
    model = model.copy()
    model.x_0, model.y_0 = x, y
    return model(
        *np.mgrid[int(y) - half : int(y) + half + 1, int(x) - half : int(x) + half + 1][::-1]
    )


def field(model, shape=(256, 256), step=64, fluxes=(1e3, 1e4), half=24):
    """The image; and the stars' x, y and drawn light."""
    (x, y), image, light = lattice(shape, step), noise(shape), []
    for x0, y0, flux in zip(x, y, np.geomspace(*fluxes, len(x)), strict=True):
        star = flux * drawn(model, x0, y0, half)
        image[int(y0) - half : int(y0) + half + 1, int(x0) - half : int(x0) + half + 1] += star
        light.append(star.sum())
    return image, x, y, np.array(light)
