"""Images of known stars and galaxies, drawn without the science's own models, and their catalogs.

The noise is 1 and there are no photons, so a flux is in units of the noise. The PSF is a Moffat
profile sampled at the pixels' centres. A star of flux `STAR_NOISE` is at one sigma.
"""

import galsim
import numpy as np
from astropy.table import Table, vstack
from scipy import ndimage
from scipy.spatial import KDTree

from skytree import science
from skytree.core.pixels import Pixels, Window

FWHM, BETA, STAR_NOISE = 3.2, 3.0, 6.2
NO_PHOTONS = 1e9  # a gain
LOOSE = galsim.GSParams(maxk_threshold=3e-3, folding_threshold=1e-2)


def moffat(radius, fwhm=FWHM, beta=BETA):
    """Of unit flux."""
    core = fwhm**2 / 4 / (2 ** (1 / beta) - 1)
    return (beta - 1) / (np.pi * core) * (1 + radius**2 / core) ** -beta


def noise(shape, seed=0, blur=0.0):
    """With `blur`, neighbouring pixels share their noise, as after resampling."""
    image = np.random.default_rng(seed).normal(size=shape)
    if blur:
        image = ndimage.gaussian_filter(image, blur, mode="wrap")
    return image / image.std()


def add_stars(image, x, y, flux, fwhm=FWHM, beta=BETA):
    for x0, y0, light, width in np.broadcast(x, y, flux, fwhm):
        half = int(width * (4 + abs(light) ** 0.25))
        box = Window(int(y0), int(y0) + 1, int(x0), int(x0) + 1).grown(half, image.shape)
        rows, columns = np.ogrid[box.slices]
        image[box.slices] += light * moffat(np.hypot(columns - x0, rows - y0), width, beta)
    return image


def sersic(index, radius, flux, axis_ratio=1.0, degrees=0.0):
    profile = galsim.Sersic(index, half_light_radius=radius, flux=flux)
    return profile.shear(q=axis_ratio, beta=degrees * galsim.degrees)


def add_galaxy(image, x, y, profile, half=None):
    """Drawn within `half` pixels of its centre, or on the whole image."""
    box = Window(int(y), int(y) + 1, int(x), int(x) + 1)
    box = box.grown(half or max(image.shape), image.shape)
    stamp = galsim.ImageD(*box.shape[::-1], scale=1, xmin=box.x0, ymin=box.y0)
    seen = galsim.Convolve(profile, galsim.Moffat(BETA, fwhm=FWHM), gsparams=LOOSE)
    image[box.slices] += seen.drawImage(stamp, center=(x, y), method="no_pixel").array
    return image


def lattice(shape, step, seed=0):
    """x and y of well separated places, at random within their pixels."""
    y, x = np.mgrid[
        step // 2 : shape[0] - step // 3 : step, step // 2 : shape[1] - step // 3 : step
    ]
    return np.array([x.ravel(), y.ravel()]) + np.random.default_rng(seed).uniform(
        -1, 1, (2, x.size)
    )


def starry(shape=(256, 256), seed=0):
    """Noise, and enough stars along the top and bottom edges to measure the PSF on."""
    x = np.tile(np.arange(20.3, shape[1] - 15, 27.2), 2)
    y = np.repeat([18.4, shape[0] - 19.7], len(x) // 2)
    return add_stars(noise(shape, seed), x, y, np.geomspace(500, 5000, len(x)))


def as_pixels(image, weight=None):
    return Pixels(image.astype("f4"), None if weight is None else weight.astype("f4"))


def calibrate(image, **options):
    pixels = image if isinstance(image, Pixels) else as_pixels(image)
    return science.calibrate(pixels, **{"gain": NO_PHOTONS, "device": "cpu"} | options)


class Observation:
    """All that the science makes of an image, in one chunk or in chunks of a given side."""

    def __init__(self, image, *, apertures=(), chunk=None, device="cpu", **options):
        pixels = image if isinstance(image, Pixels) else as_pixels(image)
        self.calibration = calibration = calibrate(pixels, device=device, **options)
        self.segmentation, parts = np.zeros(pixels.shape, np.int64), []
        side = chunk or max(pixels.shape)
        for core in Window.whole(pixels.shape).split(side, side):
            window = calibration.window_around(core)
            extraction = science.extract(
                pixels.read(window), window, core, calibration, apertures=apertures, device=device
            )
            self.segmentation[core.slices] = extraction.segmentation
            parts.append(Table(extraction.columns))
        self.check_image = extraction.check_image
        rows = vstack(parts)
        order = np.argsort(rows["key"])
        columns = {name: np.array(rows[name])[order] for name in rows.colnames}
        self.rows = Table(science.classify(columns, calibration))
        self.primary = self.rows[self.rows["is_primary"]]

    def near(self, x, y, radius):
        """The primary rows within a radius of one place."""
        return self.primary[np.hypot(self.primary["x"] - x, self.primary["y"] - y) < radius]

    def match(self, x, y, radius=1.5):
        """Which places have a primary row, and those rows."""
        tree = KDTree(np.column_stack([self.primary["x"], self.primary["y"]]))
        distance, row = tree.query(np.column_stack([x, y]))
        return distance < radius, self.primary[row[distance < radius]]

    def at(self, x, y, radius=1.5):
        """The primary row at each place, all of which must have one."""
        found, rows = self.match(np.atleast_1d(x), np.atleast_1d(y), radius)
        assert found.all(), f"{(~found).sum()} of {len(found)} sources are missing"
        return rows if np.ndim(x) else rows[0]
