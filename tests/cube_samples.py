"""Simulated spectral cubes, and how well a catalog matches their truth."""

import numpy as np
from astropy.io import fits
from astropy.table import Table
from scipy import ndimage

STEP = -5.0  # km/s per channel
CARDS = {"CTYPE1": "RA---SIN", "CRVAL1": 60.0, "CRPIX1": 40.0, "CDELT1": -1e-3}
CARDS |= {"CTYPE2": "DEC--SIN", "CRVAL2": 30.0, "CRPIX2": 40.0, "CDELT2": 1e-3}
CARDS |= {"CTYPE3": "VRAD", "CRVAL3": 900.0, "CRPIX3": 1.0, "CDELT3": STEP, "CUNIT3": "km/s"}
CARDS |= {"BUNIT": "K"}
CELL = 32  # each source has a box of this side to itself


def simulate(shape=(64, 128, 128), *, seed=0, snr=(5, 40), beam=0.0):
    """Gaussian sources of many sizes in noise whose level differs threefold between channels.

    A source's `snr` is that of the filter matched to it, against the noise as it is correlated.
    """
    rng = np.random.default_rng(seed)
    noise = 0.02 * np.exp(0.25 * rng.normal(size=shape[0]))[:, None, None]
    point = np.zeros((1, 31, 31))
    point[0, 15, 15] = 1
    kept = np.linalg.norm(ndimage.gaussian_filter(point, (0, beam, beam)))
    cube = noise * ndimage.gaussian_filter(rng.normal(size=shape), (0, beam, beam), mode="wrap")
    cube /= kept
    rows, axes = [], np.ogrid[tuple(slice(side) for side in shape)]
    for cell in np.ndindex(*(side // CELL for side in shape)):
        place = CELL * (np.array(cell) + rng.uniform(0.3, 0.7, 3))
        along, across = rng.uniform(1, 4), np.hypot(rng.uniform(1, 3), beam)
        sigmas = along, across, across
        z, y, x = (
            np.exp(-0.5 * ((a - p) / s) ** 2) for a, p, s in zip(axes, place, sigmas, strict=True)
        )
        profile, wanted = z * y * x, np.exp(rng.uniform(*np.log(snr)))
        response = ndimage.gaussian_filter(profile / noise, (0, beam, beam)) / kept
        light = wanted * profile * np.linalg.norm(response) / np.sum((profile / noise) ** 2)
        cube += light
        rows.append((*place, along, wanted, light.sum()))
    truth = Table(rows=rows, names=("channel", "y", "x", "sigma", "snr", "flux"))
    return cube.astype("f4"), truth


def write(path, cube):
    fits.writeto(path, cube, fits.Header(CARDS))
    return path


def match(truth, rows, reach=4.0):
    """For each true source the index of its row, or -1."""
    true, found = (np.column_stack([t[k] for k in ("channel", "y", "x")]) for t in (truth, rows))
    gaps = np.linalg.norm(true[:, None] - found, axis=2)
    return np.where(gaps.min(axis=1) < reach, gaps.argmin(axis=1), -1)
