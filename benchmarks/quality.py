"""How well skytree finds, measures and classes sources, at its defaults.

    python benchmarks/yardstick/fields.py FIELDS [--seed N]
    python benchmarks/quality.py FIELDS [--method tree] [--real FOLDER]

It prints the yardstick's figures, with a * on any that misses its target; the class errors with
and without the tree's attributes; and the false rate on pure noise. FOLDER holds the two SDSS
frames with their reference catalogs, and `compare.py`.
"""

from __future__ import annotations

import argparse
import json
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from astropy.io import fits
from astropy.table import Table
from scipy import ndimage

import skytree

YARDSTICK = Path(__file__).with_name("yardstick")
sys.path.insert(0, str(YARDSTICK))

from score import score  # noqa: E402
from targets import RULES, claims  # noqa: E402

RATES = (5, 20, 100)
REAL = {"sdss_stripe82": 1.5, "sdss_m2": 0.4}  # the matching radius, in arcseconds


def catalog_of(image: Path, method: str, **settings: float) -> Table:
    with tempfile.TemporaryDirectory() as work:
        overrides = {"method": method, "output.report": False}
        overrides |= {f"detection.{key}": value for key, value in settings.items()}
        return skytree.run(image, overrides, out=Path(work) / "run", quiet=True).catalog


def yardstick(fields: Path, method: str) -> None:
    best = json.loads((YARDSTICK / "best.json").read_text())
    cells, sizes = {}, []
    for field, peers in best.items():
        truth, catalog = (
            Table.read(fields / f"{field}.truth.csv"),
            catalog_of(fields / f"{field}.fits", method),
        )
        ours = score(truth, catalog)
        held = claims(RULES[method], field, ours, peers)
        missed = {claim.split()[0] for claim, holds in held.items() if not holds}
        for name in peers.keys() & ours.keys():
            cells[name, field] = f"{ours[name]:.3f}{'*' * (name in missed)} ({peers[name]:.3f})"
        with mock.patch("skytree.science.objects.classes.MAX_BRANCH_SHARE", 0):
            unaided = catalog_of(fields / f"{field}.fits", method)
        sizes.append(f"| {field} | {' | '.join(class_errors(truth, catalog, unaided))} |")
    print("| Ours (the peers' best) |", " | ".join(best), "|")
    for name in RULES["model"]:
        print(f"| {name} |", " | ".join(cells.get((name, field), "") for field in best), "|")
    print("\n| class_5, class_10 | area_ratio | p_star without it | p_star |", *sizes, sep="\n")
    print("\nblank:", catalog_of(fields / "blank.fits", method)["is_primary"].sum(), "primary rows")


def class_errors(truth: Table, catalog: Table, unaided: Table) -> list[str]:
    """At the best cut, over the sources whose branches reach down to half their peak."""
    known = ~np.ma.getmaskarray(catalog["area_ratio"])
    rows, errors = catalog[known], []
    for starlike in (-catalog["area_ratio"], unaided["p_star"], catalog["p_star"]):
        rows["p_star"] = starlike[known]
        figures = score(truth, rows)
        errors.append(f"{figures['class_5']:.3f}, {figures['class_10']:.3f}")
    return errors


def false_rates(method: str) -> None:
    print("\nFalse rows per megapixel, when asked for", RATES)
    noise = np.random.default_rng(0).normal(size=(3072, 3072)).astype("f4")
    for name, image in (("white", noise), ("correlated", ndimage.gaussian_filter(noise, 0.8))):
        with tempfile.TemporaryDirectory() as work:
            fits.writeto(path := Path(work) / "noise.fits", image)
            catalogs = (catalog_of(path, method, false_per_megapixel=rate) for rate in RATES)
            rows = [catalog["is_primary"].sum() for catalog in catalogs]
        print(f"  {name}:", ", ".join(f"{count * 1e6 / image.size:.1f}" for count in rows))


def real(folder: Path, method: str) -> None:
    compare = runpy.run_path(str(folder / "compare.py"))["compare"]
    for name, radius in REAL.items():
        catalog = catalog_of(next((folder / name).glob("frame-r-*")), method)
        print(name, compare(Table.read(folder / name / "reference.csv"), catalog, radius, [21, 22]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score skytree's catalogs.")
    parser.add_argument("fields", type=Path)
    parser.add_argument("--method", choices=RULES, default="model")
    parser.add_argument("--real", type=Path)
    arguments = parser.parse_args()
    yardstick(arguments.fields, arguments.method)
    false_rates(arguments.method)
    if arguments.real:
        real(arguments.real, arguments.method)
