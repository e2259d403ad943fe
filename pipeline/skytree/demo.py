"""A small simulated survey with known truth: what `skytree demo` runs, and tests reuse."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy import fft, special

from skytree.core.pixels import Window
from skytree.io.write.owned import OwnedFolder

SKY_LEVEL = 400.0  # electrons per pixel; the gain is 1
ZEROPOINT = 28.0
ARCSEC_PER_PIXEL = 0.3
MOFFAT_BETA = 3.0
STARS_PER_MEGAPIXEL = 350
GALAXIES_PER_MEGAPIXEL = 650
# Stamps are drawn this much finer than the pixels, so that a galaxy's cusp keeps its light.
OVERSAMPLING = 3
TRANSIT_DEPTH = 0.01
SERIES_CONFIG = """\
tiles: [epoch*.fits]
calibration: {reference: reference.csv}
output: {directory: results}
"""


@dataclass(frozen=True)
class Sky:
    """A patch of sky on one grid of pixels, from which tiles are cut.

    truth: a row per source, with kind, x, y, ra, dec, flux, mag, and for galaxies r50 (pixels),
        sersic, axis_ratio and theta (degrees anticlockwise from +x).
    """

    shape: tuple[int, int]
    wcs: WCS
    truth: Table


def random_sky(shape: tuple[int, int], *, seed: int = 0, ra: float = 150.1) -> Sky:
    """Stars and galaxies at random, a large galaxy at the centre, and two close pairs."""
    rng = np.random.default_rng(seed)
    height, width = shape
    megapixels = height * width / 1e6

    def source(flux: float, r50: float = 0.0) -> list[float]:
        x, y = rng.uniform(4, width - 5), rng.uniform(4, height - 5)
        sersic = rng.choice([1.0, 1.0, 2.5])
        return [x, y, flux, r50, sersic, rng.uniform(0.35, 1), rng.uniform(-90, 90)]

    star_fluxes = 10 ** rng.uniform(3, 5.5, round(STARS_PER_MEGAPIXEL * megapixels))
    boosts = rng.uniform(0.005, 1, round(GALAXIES_PER_MEGAPIXEL * megapixels)) ** -1.0
    rows = [source(flux) for flux in star_fluxes]
    rows += [source(1300 * boost, 2 * boost**0.2 * rng.lognormal(0, 0.2)) for boost in boosts]
    rows.append([width / 2, height / 2, 6e5, 12, 1, 0.5, 30])
    for x, y, companion_r50 in ((0.25 * width, 0.3 * height, 0), (0.7 * width, 0.8 * height, 3)):
        rows += [[x, y, 4e4, 0, 1, 1, 0], [x + 6, y + 3, 2e4, companion_r50, 1, 0.7, 60]]

    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
    wcs.wcs.crval = [ra, 2.2]
    wcs.wcs.crpix = [width / 2, height / 2]
    wcs.wcs.cdelt = [-ARCSEC_PER_PIXEL / 3600, ARCSEC_PER_PIXEL / 3600]

    truth = Table(rows=rows, names=("x", "y", "flux", "r50", "sersic", "axis_ratio", "theta"))
    truth["kind"] = np.where(truth["r50"] > 0, "galaxy", "star")
    truth["ra"], truth["dec"] = wcs.pixel_to_world_values(truth["x"], truth["y"])
    truth["mag"] = ZEROPOINT - 2.5 * np.log10(truth["flux"])
    return Sky(shape, wcs, truth)


def observe(
    sky: Sky, window: Window | None = None, *, fwhm: float = 3.0, seed: int = 0
) -> fits.PrimaryHDU:
    """An exposure of one window of the sky: a Moffat PSF, photon noise and a full header."""
    window = window or Window.whole(sky.shape)
    light = np.full(window.shape, SKY_LEVEL)
    for source in sky.truth:
        half = int(5 * fwhm + 8 * source["r50"])
        row, column = round(source["y"]), round(source["x"])
        place = Window(row - half, row + half + 1, column - half, column + half + 1)
        in_window = place.within(window)
        seen = in_window.grown(0, window.shape)
        if min(seen.shape) > 0:
            light[seen.slices] += _stamp(source, place, fwhm)[seen.within(in_window).slices]
    header = sky.wcs[window.slices].to_header()
    header.update({"BUNIT": "electron", "GAIN": 1.0, "MAGZERO": ZEROPOINT, "MJD-OBS": 60000.0})
    counts = np.random.default_rng(seed).poisson(light)
    return fits.PrimaryHDU(counts.astype(np.float32), header)


def write_survey(directory: Path, *, size: int = 512, overlap: int = 64, seed: int = 0) -> Path:
    """Write four overlapping tiles, truth.csv and survey.yaml; return the path of the last."""
    sky = random_sky((2 * size - overlap,) * 2, seed=seed)
    directory.mkdir(parents=True, exist_ok=True)
    folder = OwnedFolder(directory)
    corners = itertools.product((0, size - overlap), repeat=2)
    for number, (y, x) in enumerate(corners, start=1):
        window = Window(y, y + size, x, x + size)
        exposure = observe(sky, window, fwhm=2.6 + 0.2 * number, seed=seed + number)
        with folder.writing(f"tile{number}.fits") as path:
            exposure.writeto(path)
    with folder.writing("truth.csv") as path:
        sky.truth.write(path, format="ascii.csv")
    with folder.writing("survey.yaml") as path:
        path.write_text("tiles:\n  - tile?.fits\noutput: {directory: ..}\n")
    return directory / "survey.yaml"


def write_series(
    directory: Path, *, epochs: int = 12, size: int = 384, wcs_error: float = 2.0, seed: int = 0
) -> Path:
    """Write exposures of one field, reference.csv, truth.csv and survey.yaml; return the last.

    Seeing, transparency and pointing vary. No header knows the transparency, and each one's WCS
    is off by about `wcs_error` arcseconds. In truth.csv, the star of kind `transit` dims by
    `TRANSIT_DEPTH` in the middle third of the exposures, and the `flare` shines only from then on.
    """
    rng, sky = np.random.default_rng(seed), random_sky((size, size), seed=seed)
    truth = sky.truth[sky.truth["r50"] < 10]
    truth["kind"] = truth["kind"].astype("U7")
    transit, flare = _loneliest_stars(truth, size)[:2]
    truth["kind"][[transit, flare]], truth["flux"][[transit, flare]] = (
        ("transit", "flare"),
        (3e5, 6e3),
    )
    truth["mag"] = ZEROPOINT - 2.5 * np.log10(truth["flux"])
    directory.mkdir(parents=True, exist_ok=True)
    folder = OwnedFolder(directory)
    for epoch in range(epochs):
        seen, wcs, pointing = truth.copy(), sky.wcs.deepcopy(), rng.uniform(-8, 8, 2)
        seen["x"] += pointing[0]
        seen["y"] += pointing[1]
        wcs.wcs.crpix += pointing + rng.normal(0, wcs_error / ARCSEC_PER_PIXEL / 2**0.5, 2)
        seen["flux"] *= rng.uniform(0.6, 1)
        seen["flux"][transit] *= 1 - TRANSIT_DEPTH * (3 * epoch // epochs == 1)
        since = 3 * epoch / epochs - 1
        seen["flux"][flare] *= np.exp(-3 * since) * (since >= 0)
        fwhm, noise = rng.uniform(2.5, 4), int(rng.integers(2**32))
        exposure = observe(Sky(sky.shape, wcs, seen), fwhm=fwhm, seed=noise)
        exposure.header.update({"EXPTIME": 60.0, "MJD-OBS": 60000 + epoch / 144})
        with folder.writing(f"epoch{epoch + 1:03}.fits") as path:
            exposure.writeto(path)
    tables = {"truth": truth, "reference": truth[truth["kind"] == "star"]["ra", "dec", "mag"]}
    for name, table in tables.items():
        with folder.writing(f"{name}.csv") as path:
            table.write(path, format="ascii.csv")
    with folder.writing("survey.yaml") as path:
        path.write_text(SERIES_CONFIG)
    return directory / "survey.yaml"


def _loneliest_stars(truth: Table, size: int) -> np.ndarray:
    """By their distance from any other source, or half that from an edge."""
    x, y = np.array(truth["x"]), np.array(truth["y"])
    gaps = np.sort(np.hypot(x - x[:, None], y - y[:, None]), axis=1)[:, 1]
    room = np.min([gaps, *(np.array([x, y, size - x, size - y]) / 2)], axis=0)
    return np.argsort(-room * (truth["kind"] == "star"))


def _stamp(source: Table.Row, place: Window, fwhm: float) -> np.ndarray:
    side = place.shape[0]
    steps = (np.arange(side * OVERSAMPLING) + 0.5) / OVERSAMPLING - 0.5
    dx, dy = place.x0 + steps - source["x"], (place.y0 + steps - source["y"])[:, None]
    if source["kind"] != "galaxy":
        fine = _moffat(dx, dy, fwhm)
    else:
        padded = (fft.next_fast_len(len(steps), real=True),) * 2
        spectrum = fft.rfft2(_sersic(dx, dy, source), padded) * _psf_spectrum(padded[0], fwhm)
        fine = fft.irfft2(spectrum, padded)[: len(steps), : len(steps)]
    stamp = fine.reshape(side, OVERSAMPLING, -1).sum(axis=1).reshape(side, side, -1).sum(axis=2)
    return source["flux"] * stamp / stamp.sum()


@functools.lru_cache(maxsize=32)
def _psf_spectrum(side: int, fwhm: float) -> np.ndarray:
    offsets = fft.fftfreq(side) * side / OVERSAMPLING
    return fft.rfft2(_moffat(offsets, offsets[:, None], fwhm))


def _moffat(dx: np.ndarray, dy: np.ndarray, fwhm: float) -> np.ndarray:
    core_radius = fwhm / (2 * np.sqrt(2 ** (1 / MOFFAT_BETA) - 1))
    return (1 + (dx**2 + dy**2) / core_radius**2) ** -MOFFAT_BETA


def _sersic(dx: np.ndarray, dy: np.ndarray, source: Table.Row) -> np.ndarray:
    angle, index = np.radians(source["theta"]), source["sersic"]
    along = dx * np.cos(angle) + dy * np.sin(angle)
    across = (dy * np.cos(angle) - dx * np.sin(angle)) / source["axis_ratio"]
    radius = np.sqrt(along**2 + across**2) / source["r50"]
    return np.exp(-special.gammaincinv(2 * index, 0.5) * radius ** (1 / index))
