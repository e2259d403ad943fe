"""Calibration, objects and light curves, on real repeated images and on a simulated series.

    python benchmarks/epochs.py [vista] [ultraspec] [transit] [--method tree] [--real FOLDER]

FOLDER holds `vista_repeat` and `ultraspec_series`. A * marks a figure that misses its target.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import skytree
from skytree import demo
from skytree.flags import Flag

BRIGHT = 50  # in signal-to-noise ratio
AT2022TSD = SkyCoord("03h20m10.86s +08d44m55.6s")  # the series' target


def figure(name: str, value: float, low: float = -np.inf, high: float = np.inf) -> None:
    print(f"  {name}: {value:.4g}{'' if low <= value <= high else ' *'}")


def run(source: object, method: str, out: Path, **settings: object) -> skytree.Run:
    overrides = {"method": method, "output.report": False, "compute.workers": 1}
    overrides |= {key.replace("__", "."): value for key, value in settings.items()}
    return skytree.run(source, overrides, out=out, quiet=True)


def places(table: Table) -> SkyCoord:
    return SkyCoord(np.asarray(table["ra"]), np.asarray(table["dec"]), unit="deg")


def lone(table: Table, among: Table, arcsec: float) -> np.ndarray:
    return places(table).match_to_catalog_sky(places(among), 2)[1].arcsec > arcsec


def spoil(path: Path, copy: Path, rng: np.random.Generator) -> None:
    """Move the WCS by some arcseconds, turn it by up to 0.2 degrees, and change the zero point."""
    with warnings.catch_warnings(action="ignore"), fits.open(path) as hdus:
        data, header = hdus[1].data, hdus[1].header
        turn = np.radians(rng.uniform(-0.2, 0.2))
        matrix = WCS(header).wcs.cd @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
        centre = np.array(data.shape[::-1]) / 2
        before = WCS(header).wcs_pix2world([centre], 0)[0]
        header.update({f"CD{i + 1}_{j + 1}": matrix[i, j] for i in (0, 1) for j in (0, 1)})
        change = before - WCS(header).wcs_pix2world([centre], 0)[0]
        change += rng.choice([-1, 1], 2) * rng.uniform(2, 9, 2) / 3600
        header["CRVAL1"] += change[0]
        header["CRVAL2"] += change[1]
        header["MAGZPT"] += rng.choice([-1, 1]) * rng.uniform(0.2, 0.5)
        fits.writeto(copy, data, header, output_verify="ignore")


def vista(real: Path, method: str, work: Path) -> None:
    """The stars of one frame are the reference, and every other one is kept back to judge by."""
    first, *others = sorted((real / "vista_repeat").glob("*.fits"))
    rows = run(first, method, work / "first").catalog
    stars = rows[rows["is_primary"] & (rows["class"] == "star") & (rows["snr"] > 10)]
    stars = stars[stars["flags"] & (Flag.SATURATED | Flag.MASKED | Flag.EDGE) == 0]
    stars["mag"] = stars["mag_total"]
    stars["ra", "dec", "mag"][::2].write(work / "reference.csv")
    for number, path in enumerate(others):
        spoil(path, work / path.name, np.random.default_rng(number))
    tiles = [first, *(work / path.name for path in others)]
    done = run(tiles, method, work / "all", calibration__reference=work / "reference.csv")
    names = "tile matches offset_ra offset_dec offset_angle position_scatter offset_mag"
    done.tiles[names.split()].pprint_all()

    judges, bright = stars[1::2], stars[stars["snr"] > BRIGHT]
    rows = done.catalog[done.catalog["object_id"] > 0]
    rows = rows[rows["flags"] & (Flag.KNOT | Flag.SPIKE) == 0]
    ids = [set() for _ in bright]
    for name in done.tiles["tile"]:
        own = rows[rows["tile"] == name]
        nearest, gaps, _ = places(bright).match_to_catalog_sky(places(own))
        for star in np.flatnonzero(gaps.arcsec < 2):
            ids[star].add(own["object_id"][nearest[star]])
        if name != first.stem:
            nearest, gaps, _ = places(judges).match_to_catalog_sky(places(own))
            seen = gaps.arcsec < 2
            errors = (own["mag_total"][nearest] - judges["mag"])[seen]
            print(f"{name}, {seen.sum()} stars that the fit did not see:")
            figure("median distance, arcsec", np.median(gaps.arcsec[seen]), high=0.15)
            figure("median magnitude error", np.ma.median(errors), -0.02, 0.02)
            figure("median size of that error", np.ma.median(abs(errors)))
    figure(
        f"share of {len(ids)} bright stars with one id", np.mean([len(i) == 1 for i in ids]), 0.99
    )


def ultraspec(real: Path, method: str, work: Path) -> None:
    done = run(real / "ultraspec_series", method, work / "run")
    objects = done.objects
    objects = objects[np.argsort(-np.ma.filled(objects["variability"], -np.inf), stable=True)]
    with warnings.catch_warnings(action="ignore"):
        wcs = WCS(fits.getheader(done.tiles["file"][0]))
    objects["x"], objects["y"] = np.round(wcs.world_to_pixel(places(objects)), 1)
    print(objects["x", "y", "class", "flags", "n_epochs", "reduced_chi2", "variability"][:6])
    gaps = places(objects).separation(AT2022TSD).arcsec
    figure("rank of AT2022tsd", 1 + gaps.argmin() if gaps.min() < 2 else np.nan, high=3)

    ratios = []
    for star in objects[(objects["class"] == "star") & lone(objects, objects, 8)]:
        curve = done.light_curve(star["object_id"])
        if len(curve) >= 8 and 20 <= np.median(curve["flux"] / curve["fluxerr"]) <= 150:
            ratios.append(np.std(curve["flux"], ddof=1) / np.median(curve["fluxerr"]))
    figure(f"scatter over error of {len(ratios)} lone stars", np.median(ratios), 0.8, 1.3)


def transit(_: Path, method: str, work: Path) -> None:
    survey = demo.write_series(work / "input", epochs=30, size=512)
    done, truth = run(survey, method, work / "run"), Table.read(survey.with_name("truth.csv"))
    nearest, gaps, _ = places(truth).match_to_catalog_sky(places(done.objects))
    objects, kind = done.objects[nearest], np.where(gaps.arcsec < 0.5, truth["kind"], "")

    (star,) = objects[kind == "transit"]
    curve = done.light_curve(star["object_id"])
    flux, weight = np.array(curve["flux"]), np.array(curve["fluxerr"]) ** -2
    during = 3 * np.arange(len(curve)) // len(curve) == 1
    low, high = (np.average(flux[part], weights=weight[part]) for part in (during, ~during))
    error = np.sqrt(1 / weight[during].sum() + 1 / weight[~during].sum()) / high
    print(f"  depth: {1 - low / high:.4f} ± {error:.4f}")
    figure("its pull", (1 - low / high - demo.TRANSIT_DEPTH) / error, -2, 2)
    snr = objects["flux_psf"] / objects["fluxerr_psf"] / np.sqrt(objects["n_epochs"])
    for name, chosen in {
        "constant stars": kind == "star",
        "those of S/N over 100": (kind == "star") & (snr > 100),
        "galaxies": kind == "galaxy",
    }.items():
        chi2 = np.ma.median(objects["reduced_chi2"][chosen])
        figure(f"median reduced chi2 of {name} ({chosen.sum()})", chi2, 0.8, 1.3)
    ranked = np.sort(np.ma.filled(done.objects["variability"], 0))
    for name in ("flare", "transit"):
        figure(f"rank of the {name}", (ranked >= objects["variability"][kind == name]).sum())

    rows = done.catalog[done.catalog["object_id"] > 0]
    true_class = dict(
        zip(objects["object_id"][kind != ""], kind[kind != ""] != "galaxy", strict=True)
    )
    for name, table in {"detections": rows, "objects": done.objects}.items():
        table = table[np.isin(table["object_id"], list(true_class))]
        right = (table["p_star"] > 0.5) == [true_class[i] for i in table["object_id"]]
        figure(f"share of {name} in the wrong class", 1 - right.mean())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (vista, ultraspec, transit)}
    parser = argparse.ArgumentParser(description="Score calibration, objects and light curves.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--method", choices=("model", "tree"), default="model")
    parser.add_argument("--real", type=Path, help="without it, only the simulation runs")
    arguments = parser.parse_args()
    for part in arguments.parts or (parts if arguments.real else ["transit"]):
        print(f"\n{part}, method {arguments.method}")
        with tempfile.TemporaryDirectory() as folder:
            parts[part](arguments.real, arguments.method, Path(folder))
