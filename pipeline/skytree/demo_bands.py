"""The demo's sky in three bands, each with its own seeing and its own grid of pixels."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.table import Table

from skytree import demo
from skytree.core.pixels import Window
from skytree.io.write.owned import OwnedFolder

CONFIG = """\
bands: [g, r, i]
tiles:
  - field-$band.fits
detection: {band: r}
photometry: {apertures: [1.5 arcsec]}
output: {directory: results}
"""
BORDER = 40  # pixels around a band's image, in which sources that shine into it are drawn


@dataclass(frozen=True)
class Band:
    """seeing: in arcseconds. zoom: the side of a pixel in r's pixels. turn: in degrees."""

    seeing: float
    zoom: float
    turn: float


BANDS = {"g": Band(1.35, 1.25, 4.0), "r": Band(0.9, 1.0, 0.0), "i": Band(1.05, 0.9, -90.0)}


def write_bands(directory: Path, *, size: int = 512, seed: int = 0) -> Path:
    """Write field-g, -r and -i.fits, truth.csv and survey.yaml; return the path of the last.

    The truth has `mag_g`, `mag_r` and `mag_i`, and is in r's pixels, of which there are size².
    """
    sky = demo.random_sky((size, size), seed=seed)
    _add_colours(sky.truth, np.random.default_rng([seed, 1]))
    directory.mkdir(parents=True, exist_ok=True)
    folder = OwnedFolder(directory)
    for number, (name, band) in enumerate(BANDS.items(), start=1):
        seen = _seen_in(sky, name, band)
        window = Window(BORDER, seen.shape[0] - BORDER, BORDER, seen.shape[1] - BORDER)
        fwhm = band.seeing / (demo.ARCSEC_PER_PIXEL * band.zoom)
        with folder.writing(f"field-{name}.fits") as path:
            demo.observe(seen, window, fwhm=fwhm, seed=seed + number).writeto(path)
    with folder.writing("truth.csv") as path:
        sky.truth.write(path, format="ascii.csv")
    with folder.writing("survey.yaml") as path:
        path.write_text(CONFIG)
    return directory / "survey.yaml"


def _add_colours(truth: Table, rng: np.random.Generator) -> None:
    """Stars lie on a locus that bends up at its red end; galaxies form a cloud."""
    star, redness = truth["kind"] == "star", rng.uniform(0, 1, len(truth))
    cloud = rng.normal([0.8, 0.45], [0.3, 0.15], (len(truth), 2)).T
    locus = 0.3 + 1.15 * np.minimum(redness / 0.8, 1), 0.1 + 0.6 * redness + 0.6 * redness**8
    g_r, r_i = np.where(star, locus, cloud)
    truth["mag_g"], truth["mag_r"] = truth["mag"] + g_r, truth["mag"]
    truth["mag_i"] = truth["mag"] - r_i


def _seen_in(sky: demo.Sky, name: str, band: Band) -> demo.Sky:
    """The sky on a band's pixels, with a border."""
    side = round(sky.shape[0] / band.zoom) + 2 * BORDER
    cos, sin = np.cos(np.radians(band.turn)), np.sin(np.radians(band.turn))
    wcs, truth = sky.wcs.deepcopy(), sky.truth.copy()
    wcs.wcs.crpix = [side / 2, side / 2]
    wcs.wcs.pc = band.zoom * np.array([[cos, -sin], [sin, cos]])
    truth["x"], truth["y"] = wcs.world_to_pixel_values(truth["ra"], truth["dec"])
    truth["flux"] = 10 ** (0.4 * (demo.ZEROPOINT - truth[f"mag_{name}"]))
    truth["r50"] /= band.zoom
    truth["theta"] -= band.turn
    return demo.Sky((side, side), wcs, truth[Window.whole((side, side)).holds(*_places(truth))])


def _places(truth: Table) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(truth["x"]), np.asarray(truth["y"])
